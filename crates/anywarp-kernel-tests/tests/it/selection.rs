//! `select` with marker types.

use anywarp::Result;
use anywarp::kernel::Marker;
use anywarp::prelude::*;

#[gpu]
trait Step {
    fn step<T: Number>(x: T) -> T;
}

#[gpu]
struct Double;

#[gpu]
impl Step for Double {
    fn step<T: Number>(x: T) -> T {
        x + x
    }
}

#[gpu]
struct Square;

#[gpu]
impl Step for Square {
    fn step<T: Number>(x: T) -> T {
        x * x
    }
}

#[gpu]
struct Row<'a, T> {
    data: &'a mut [T],
}

#[gpu_kernel(
    block_size = 1,
    blocks = 1,
    instances = [<u32, Double, 1>, <u32, Square, 1>, <u32, Square, 2>, <f32, Double, 1>],
)]
fn repeat<T: Number, S, const TIMES: u32>(row: Row<'_, T>)
where
    S: Step,
{
    for _ in 0..TIMES {
        row.data[0] = S::step(row.data[0]);
    }
}

#[anywarp::test]
fn a_marker_chooses_an_instance(device: Device) -> Result<()> {
    let run = |step: Marker, times: u32| {
        let mut x = device.alloc_from(&[3u32])?;
        repeat::select(step, times).launch::<u32>(&device, Arg::<Row<u32>> { data: &mut x })?;
        Ok::<_, anywarp::Error>(x.to_host()?[0])
    };
    assert_eq!(run(Marker::of::<Double>(), 1)?, 6);
    assert_eq!(run(Marker::of::<Square>(), 1)?, 9);
    assert_eq!(run(Marker::of::<Square>(), 2)?, 81);
    let error = run(Marker::of::<Double>(), 2).unwrap_err().to_string();
    assert!(error.contains("Double, 2>; its `instances`"), "{error}");
    Ok(())
}

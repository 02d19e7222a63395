//! The user's `macro_rules!` in GPU code.

use anywarp::Result;
use anywarp::prelude::*;

use super::output;

mod definitions {
    use anywarp::gpu;

    #[gpu]
    macro_rules! sum {
        () => { 0 };
        ($first:expr $(, $rest:expr)*) => { $first + sum!($($rest),*) };
    }
    pub(super) use sum;
}

use self::definitions::sum;

#[gpu]
macro_rules! plus_one {
    ($value:expr) => {{
        let x = 1;
        $value + x
    }};
}

#[gpu]
macro_rules! declare {
    ($name:ident = $value:expr) => {
        let x = $value;
        let $name = x * 2;
    };
}

#[gpu]
macro_rules! word {
    () => {
        u32
    };
}

#[gpu]
macro_rules! small {
    () => {
        0 | 1
    };
}

#[gpu]
struct Metres(u32);

#[gpu]
struct Seconds(u32);

#[gpu]
macro_rules! with_doubling {
    ($($unit:ident),*) => {$(
        impl $unit {
            fn doubled(&self) -> u32 {
                self.0 * 2
            }
        }
    )*};
}

#[gpu]
with_doubling!(Metres, Seconds);

#[gpu]
fn in_every_position(out: &mut [u32]) {
    let x: word!() = 10;
    out[0] = plus_one!(x);
    out[1] = sum!(1, 2, plus_one!(x)) * 2;
    declare!(y = x + 1);
    out[2] = x + y;
    assert!(sum!(x, 1) * 2 == 22);
    out[3] = match out[3] {
        small!() => 7,
        _ => 8,
    };
    out[4] = Metres(2).doubled() + Seconds(3).doubled();

    let stride = 3;
    macro_rules! set {
        ($row:expr, $value:expr) => {
            let x = $value;
            out[$row * stride - 1] = x
        };
    }
    set! { 1 + 1, x + 5 }
    for row in 3..4usize {
        set!(row, x);
    }
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn every_position(out: &mut [u32]) {
    in_every_position(out);
}

#[anywarp::test]
fn a_macro_keeps_its_hygiene_and_grouping(device: Device) -> Result<()> {
    let out = output::<9>(&device, |out| every_position::launch(&device, out))?;
    assert_eq!(out, [11, 28, 32, 7, 10, 15, 0, 0, 10]);
    Ok(())
}

#[gpu_kernel]
mod with_own_macros {
    use anywarp::prelude::*;

    use super::sum;

    macro_rules! constants {
        ($($name:ident = $value:expr),*) => { $(const $name: u32 = $value;)* };
    }

    constants!(A = 1, B = sum!(A, 2));

    #[gpu_kernel(block_size = sum!(A, B), blocks = 1)]
    pub(super) fn count(out: &mut [u32]) {
        out[thread_idx_x()] = B;
    }
}

#[anywarp::test]
fn a_kernel_modules_macro_needs_no_mark(device: Device) -> Result<()> {
    let out = output::<5>(&device, |out| with_own_macros::count::launch(&device, out))?;
    assert_eq!(out, [3, 3, 3, 3, 0]);
    Ok(())
}

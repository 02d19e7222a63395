//! The kernels of `tests/refused/all_at_once.rs`, changed as their errors advise.

use anywarp::Result;
use anywarp::prelude::*;

#[gpu]
const SCALE: f32 = 3.0;

#[gpu]
fn rows_of(x: &[f32]) -> &[f32] {
    x
}

#[gpu]
trait Weight {
    fn widen(self) -> f32;
}

#[gpu]
impl Weight for f32 {
    fn widen(self) -> f32 {
        self + 1.0
    }
}

#[gpu]
trait Halve {
    fn halve(self) -> Self;
}

#[gpu]
impl Halve for f32 {
    fn halve(self) -> Self {
        self * 0.5
    }
}

#[gpu]
fn halved<T: Halve>(x: T) -> T {
    x.halve()
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn while_typing(x: &[f32], y: &mut [f32], n: u32) {
    fn wide_product(a: u32, b: u32) -> u32 {
        ((a as u64 * b as u64) >> 32) as u32
    }

    let scale = SCALE * 3.0;
    let list = [x[0], x[1]];
    for (i, value) in rows_of(x).iter().enumerate() {
        y[i] = value * scale.sqrt() + list[1] + halved(x[i]);
        let letter = b'a';
        y[n] += x.get(n).map_or(0.0, |it| it * letter as u32 as f32);
    }
    y[wide_product(n, n)] += 1.0;
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn while_lowering(x: &[f32], y: &mut [f32], n: u32) {
    let tile = shared_mem![f32; 8];
    let first = if n > 0 { x[0] } else { tile[0] };
    if x[0] < 0.0 {
        println!("{:.6}", x[0]);
    }
    let mut count = 0u32;
    count += 1;
    y[thread_idx_x()] = first + count as f32;
    y[thread_idx_x()] += warp_reduce_sum(1.0);
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn in_the_signature(scale: f32, pairs: &[[u32; 2]], y: &mut [f32]) {
    y[pairs[0][1]] = scale * SCALE;
}

#[gpu_kernel(block_size = 1, blocks = 1, instances = [<f32>])]
fn in_a_bound<W: Weight + Number>(w: &[W], y: &mut [f32]) {
    y[0] = w[0].widen();
}

#[anywarp::test]
fn the_advice_leads_to_working_kernels(device: Device) -> Result<()> {
    let x = device.alloc_from(&[2.0f32, 4.0])?;
    let mut y = device.alloc_zeros(32)?;
    while_typing::launch(&device, &x, &mut y, 1)?;
    assert_eq!(y.to_host()?[..2], [12.0, 18.0 + 4.0 * 97.0]);
    while_lowering::launch(&device, &x, &mut y, 1)?;
    assert_eq!(y.to_host()?, [35.0; 32]);
    in_the_signature::launch(&device, 2.0, &device.alloc_from(&[[0, 1]])?, &mut y)?;
    in_a_bound::launch(&device, &x, &mut y)?;
    assert_eq!(y.to_host()?[..2], [3.0, 6.0]);
    Ok(())
}

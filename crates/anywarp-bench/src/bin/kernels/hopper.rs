//! The example that uses Hopper's own instructions, beside nvcc's build of it.

use anyhow::Result;
use anywarp::prelude::*;
use anywarp::{Dims, Module};

use crate::examples::wgmma;
use crate::{Bench, random};

static TWIN: Module = Module::new(
    "hopper_twin",
    &[include_str!("../../../ptx/sm_90a/hopper_twin.ptx")],
);

/// Our time over nvcc's.
pub(crate) fn against_nvcc(bench: &Bench) -> Result<Vec<f64>> {
    let device = &bench.device;
    let side = bench.options.side;
    let values = random::<bf16>(2 * side * side);
    let (a, b) = values.split_at(values.len() / 2);
    let a = device.alloc_from(a)?;
    let b = device.alloc_from(b)?;
    let a_map = TensorMap::<_, 2, 128, 64>::new(&a, [side as usize; 2])?;
    let b_map = TensorMap::<_, 2, 256, 64>::new(&b, [side as usize; 2])?;
    let ratio = bench.compare_with_twin_in(
        &TWIN,
        "wgmma",
        side * side,
        Dims::new((side / 128, side / 256), 384).shared(192 << 10),
        |c| wgmma::multiply(device, &a, &b, c, [side; 3]),
        |args, c| {
            args.value(a_map.encoded()).value(b_map.encoded()).value(c);
            args.value(side).value(side).value(side);
        },
    )?;
    Ok(vec![ratio])
}

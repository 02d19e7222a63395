//! Kernels that a macro makes from a shared function or a closure.

use anywarp::prelude::*;

use super::common::{global_id, silu};

macro_rules! gated {
    ($name:ident, $activation:expr) => {
        #[gpu_kernel(block_size = 256, threads = out.len())]
        pub(super) fn $name(gate: &[f32], up: &[f32], out: &mut [f32]) {
            let i = global_id() as usize;
            if i < out.len() {
                out[i] = $activation(gate[i]) * up[i];
            }
        }
    };
}

gated!(swiglu, silu);
gated!(reglu, |x: f32| x.max(0.0));

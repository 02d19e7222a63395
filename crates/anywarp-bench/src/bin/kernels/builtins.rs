//! Loops that spend their time in the typed builtins, beside nvcc's build of the same loops.

use anyhow::Result;
use anywarp::prelude::*;
use anywarp::{Dims, Module};

use crate::{Bench, random};

static TWINS: Module = Module::new(
    "builtin_twins",
    &[include_str!("../../../ptx/sm_90a/builtin_twins.ptx")],
);

const ROUNDS: u32 = 256;

#[gpu_kernel]
mod kernels {
    use anywarp::prelude::*;

    fn rank() -> u32 {
        block_idx_x() * 256 + thread_idx_x()
    }

    fn own(x: &[f32]) -> [f32; 4] {
        x.load_vector(4 * rank())
    }

    /// Changes each value by what a conversion there and back makes of it.
    fn mix(values: &mut [f32; 4], widened: [f32; 4]) {
        for (value, widened) in values.iter_mut().zip(widened) {
            *value = fma(widened, 0.5, *value + 0.25);
        }
    }

    #[gpu_kernel(block_size = 256, threads = out.len())]
    pub fn packed_arithmetic(x: &[f32], out: &mut [f32], rounds: u32) {
        let v = own(x);
        let (a, c) = (bf16x2::from_f32(v[0], v[1]), f16x2::from_f32(v[2], v[3]));
        let (mut b, mut d) = (a, c);
        for _ in 0..rounds {
            b = b.mul_add(a, a).max(b * a);
            d = d.mul_add(c, c) - d * d;
        }
        let (b, d) = (b.to_f32(), d.to_f32());
        out[rank()] = b[0] + b[1] + d[0] + d[1];
    }

    #[gpu_kernel(block_size = 256, threads = out.len())]
    pub fn convert_halves(x: &[f32], out: &mut [f32], rounds: u32) {
        let mut v = own(x);
        for _ in 0..rounds {
            let a = (-bf16x2::from_f32(v[0], v[1])).to_f32();
            let b = (-f16x2::from_f32(v[2], v[3])).to_f32();
            mix(&mut v, [a[0], a[1], b[0], b[1]]);
        }
        out[rank()] = v.iter().sum();
    }

    #[gpu_kernel(block_size = 256, threads = out.len())]
    pub fn convert_fp8(x: &[f32], out: &mut [f32], rounds: u32) {
        let mut v = own(x);
        for _ in 0..rounds {
            let word: u32 = reinterpret(v.map(f8e4m3::from_f32));
            let codes: [f8e4m3; 4] = reinterpret(word ^ 0x8080_8080);
            mix(&mut v, codes.map(f8e4m3::to_f32));
        }
        out[rank()] = v.iter().sum();
    }

    #[gpu_kernel(block_size = 256, threads = out.len())]
    pub fn dot_of_nibbles(x: &[f32], out: &mut [f32], rounds: u32) {
        let mut v = own(x).map(f32::to_bits);
        let mut sum = 0;
        for _ in 0..rounds {
            let mixed = lop3::<0x96>(v[0], v[1], sum as u32);
            sum = dp4a((mixed & 0x0f0f_0f0f) as i32, v[2] as i32, sum);
            sum = dp4a((mixed >> 4 & 0x0f0f_0f0f) as i32, v[3] as i32, sum);
            v[0] = prmt(v[0], mixed, 0x5241);
        }
        out[rank()] = sum as f32;
    }

    #[gpu_kernel(block_size = 256, threads = out.len())]
    pub fn gelu(x: &[f32], out: &mut [f32], rounds: u32) {
        let mut v = own(x);
        for _ in 0..rounds {
            v = v.map(|x| {
                fma(
                    0.25 * x,
                    1.0 + erf(x * std::f32::consts::FRAC_1_SQRT_2),
                    0.75,
                )
            });
        }
        out[rank()] = v.iter().sum();
    }

    #[gpu_kernel(block_size = 256, threads = out.len())]
    pub fn sigmoid(x: &[f32], out: &mut [f32], rounds: u32) {
        let mut v = own(x);
        for _ in 0..rounds {
            v = v.map(|x| recip_approx(exp2_approx(x) + 1.0));
        }
        out[rank()] = v.iter().sum();
    }

    #[gpu_kernel(block_size = 256, threads = out.len())]
    pub fn multiply_int8(x: &[f32], out: &mut [f32], rounds: u32) {
        let v = own(x).map(f32::to_bits);
        let mut sums = [0, 1, 2, 3].map(|start| [start; 4]);
        for _ in 0..rounds {
            sums = sums.map(|c| mma_int8::<i8, i8>(v, [v[0], v[1]], c));
        }
        out[rank()] = (sums[0][0] ^ sums[1][1] ^ sums[2][2] ^ sums[3][3]) as f32;
    }

    #[gpu_kernel(block_size = 256, threads = out.len())]
    pub fn multiply_tf32(x: &[f32], out: &mut [f32], rounds: u32) {
        let v = own(x).map(to_tf32);
        let mut sums = [0.0, 1.0, 2.0, 3.0].map(|start| [start; 4]);
        for _ in 0..rounds {
            sums = sums.map(|c| mma_tf32(v, [v[0], v[1]], c));
        }
        out[rank()] = sums[0][0] + sums[1][1] + sums[2][2] + sums[3][3];
    }

    #[gpu_kernel(block_size = 256, threads = out.len())]
    pub fn multiply_fp8(x: &[f32], out: &mut [f32], rounds: u32) {
        let mut v = own(x).map(|it| it.to_bits() & 0x3f3f_3f3f);
        let mut sums = [0.0, 1.0, 2.0, 3.0].map(|start| [start; 4]);
        // An H100 builds this from products of halves, and would share those of equal operands.
        for round in 0..rounds {
            v = v.map(|it| it ^ (round % 64));
            for i in 0..4 {
                sums[i] = mma_fp8::<f8e4m3, f8e4m3>(v, [v[i], v[(i + 1) % 4]], sums[i]);
            }
        }
        out[rank()] = sums[0][0] + sums[1][1] + sums[2][2] + sums[3][3];
    }

    #[gpu_kernel(block_size = 256, threads = out.len())]
    pub fn add_pairs(_x: &[f32], out: &mut [f32], rounds: u32) {
        let cells = shared_mem![bf16x2; 256];
        cells[thread_idx_x()] = bf16x2::ZERO;
        bar_sync();
        for round in 0..rounds {
            atomic_add(&mut cells[(thread_idx_x() + round) % 256], bf16x2::ONE);
        }
        bar_sync();
        out[rank()] = cells[thread_idx_x()].to_f32()[0];
    }

    #[gpu_kernel(block_size = 256, threads = out.len())]
    pub fn copy_with_zeros(x: &[f32], out: &mut [f32], rounds: u32) {
        let tile = shared_mem![u8; 256 * 16].view_mut::<f32>();
        let mut sum = 0.0;
        for round in 0..rounds {
            let from = 4 * (rank() ^ (round % 256));
            tile.cp_async_or_zero::<4>(4 * thread_idx_x(), x, from, round % 8);
            cp_async_commit();
            cp_async_wait::<0>();
            sum += tile[4 * thread_idx_x() + 2];
        }
        out[rank()] = sum;
    }
}

/// Our time over nvcc's, for each loop.
pub(crate) fn against_nvcc(bench: &Bench) -> Result<Vec<f64>> {
    let device = &bench.device;
    let threads = bench.options.elements / 32;
    let x = device.alloc_from(&random::<f32>(4 * threads))?;
    macro_rules! compare {
        ($($kernel:ident),*) => {
            vec![$(bench.compare_with_twin_in(
                &TWINS,
                stringify!($kernel),
                threads,
                Dims::covering(threads, 256),
                |out| kernels::$kernel::launch(device, &x, out, ROUNDS),
                |args, out| _ = args.value(x.address()).value(out).value(ROUNDS),
            )?),*]
        };
    }
    Ok(compare!(
        packed_arithmetic,
        convert_halves,
        convert_fp8,
        dot_of_nibbles,
        gelu,
        sigmoid,
        multiply_int8,
        multiply_tf32,
        multiply_fp8,
        add_pairs,
        copy_with_zeros
    ))
}

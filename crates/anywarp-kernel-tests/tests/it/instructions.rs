//! The builtins for bytes and bits, the approximations, and `erf`.

use anywarp::Result;
use anywarp::prelude::*;
use fastrand::Rng;

#[gpu_kernel(block_size = 64, threads = x.len())]
fn on_words(x: &[[u32; 3]], out: &mut [[u32; 7]]) {
    let i = block_idx_x() * 64 + thread_idx_x();
    let Some(&[a, b, c]) = x.get(i) else { return };
    out[i] = [
        dp4a(a, b, c as i32) as u32,
        dp4a(a as i32, b, c as i32) as u32,
        dp4a(a, b as i32, c as i32) as u32,
        dp4a(a as i32, b as i32, c as i32) as u32,
        prmt(a, b, c),
        lop3::<{ (0xf0 & 0xcc) | 0xaa }>(a, b, c),
        lop3::<{ (!0xf0 ^ 0xcc) & !0xaa }>(a, b, c),
    ];
}

#[anywarp::test]
fn bytes_and_bits(device: Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let x: Vec<_> = (0..1000).map(|_| [(); 3].map(|()| rng.u32(..))).collect();
    let mut out = device.alloc_zeros(x.len())?;
    on_words::launch(&device, &device.alloc_from(&x)?, &mut out)?;

    let unsigned = |word: u32| word.to_le_bytes().map(i32::from);
    let signed = |word: u32| word.to_le_bytes().map(|byte| i32::from(byte as i8));
    for (&[a, b, c], found) in x.iter().zip(out.to_host()?) {
        let dot =
            |a: [i32; 4], b: [i32; 4]| c.wrapping_add_signed((0..4).map(|k| a[k] * b[k]).sum());
        let bytes = [a.to_le_bytes(), b.to_le_bytes()].concat();
        let picked = [0, 4, 8, 12].map(|shift| match c >> shift & 15 {
            digit @ 8.. => (bytes[digit as usize - 8] as i8 >> 7) as u8,
            digit => bytes[digit as usize],
        });
        let expected = [
            dot(unsigned(a), unsigned(b)),
            dot(signed(a), unsigned(b)),
            dot(unsigned(a), signed(b)),
            dot(signed(a), signed(b)),
            u32::from_le_bytes(picked),
            (a & b) | c,
            (!a ^ b) & !c,
        ];
        assert_eq!(found, expected, "{a:#x}, {b:#x}, {c:#x}");
    }
    Ok(())
}

#[gpu_kernel(block_size = 64, threads = x.len())]
fn on_floats(x: &[f32], out: &mut [[f32; 5]]) {
    let i = block_idx_x() * 64 + thread_idx_x();
    let Some(&x) = x.get(i) else { return };
    out[i] = [
        erf(x),
        exp2_approx(x),
        recip_approx(x),
        tanh_approx(x),
        log2_approx(x),
    ];
}

#[anywarp::test]
fn approximations_keep_their_bounds(device: Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let mut x = vec![
        0.0,
        -0.0,
        1.0,
        1e30,
        f32::INFINITY,
        -f32::INFINITY,
        f32::NAN,
    ];
    for scale in [1e-20, 1e-3, 1.0, 2.0, 4.5, 120.0] {
        x.extend((0..8000).map(|_| scale * (2.0 * rng.f32() - 1.0)));
    }
    let mut out = device.alloc_zeros(x.len())?;
    on_floats::launch(&device, &device.alloc_from(&x)?, &mut out)?;

    let ulp = |exact: f64| f64::from((exact.abs() as f32).next_up() - exact.abs() as f32);
    for (&x, found) in x.iter().zip(out.to_host()?) {
        let x = f64::from(x);
        let expected = [libm::erf(x), x.exp2(), x.recip(), x.tanh(), x.log2()];
        let bounds = [
            2.0 * ulp(expected[0]),
            2.0 * ulp(expected[1]),
            ulp(expected[2]),
            expected[3].abs() / 2048.0,
            expected[4].abs().max(1.0) / 4194304.0,
        ];
        for (at, found) in found.map(f64::from).into_iter().enumerate() {
            let expected = expected[at];
            let is_same = found == expected || (found.is_nan() && expected.is_nan());
            assert!(
                is_same || (found - expected).abs() <= bounds[at],
                "function {at} of {x} is {found}, not {expected}"
            );
        }
    }
    Ok(())
}

//! The int8 format: a reference for the random transfers, its accuracy, and what it refuses.

use anywarp::kv::{self, Cache, Dtype, Layout, Mover, PageFormat, Shape};
use anywarp::{Buffer, Device};
use fastrand::Rng;
use half::bf16;

use crate::Result;
use crate::fp8::{narrow, widen};
use crate::refusals::assert_refused;

const INT8: Layout = Layout::VLLM_BLHNC.with_format(PageFormat::INT8);

/// One head as int8: its codes, and then its scale.
pub(crate) fn quantize(head: &[u16], dtype: Dtype) -> Vec<u8> {
    let values = || head.iter().map(|&bits| widen(bits, dtype));
    let largest = values().fold(2f32.powi(-100), |largest, x| largest.max(x.abs()));
    let scale = match values().all(f32::is_finite) {
        true => largest * (1.0 / 127.0),
        false => f32::from_bits(0x7fff_ffff),
    };
    let code = |x: f32| (x * (1.0 / scale)).round_ties_even() as i8 as u8;
    values().map(code).chain(scale.to_le_bytes()).collect()
}

pub(crate) fn dequantize(head: &[u8], dtype: Dtype) -> Vec<u16> {
    let (codes, scale) = head.split_last_chunk().unwrap();
    let value = |&code: &u8| f32::from(code as i8) * f32::from_le_bytes(*scale);
    codes
        .iter()
        .map(|code| narrow(value(code), dtype))
        .collect()
}

fn shape(head_dim: usize) -> Shape {
    Shape {
        layers: 2,
        parts: 2,
        heads: 2,
        block_size: 16,
        head_dim,
        dtype: Dtype::Bf16,
    }
}

/// Offloads one block to int8 and onboards it again.
fn round_trip(device: &Device, shape: Shape, values: &[bf16]) -> Result<Vec<bf16>> {
    let mut pool = device.alloc_from(values)?;
    let mut host = device.alloc_pinned::<u8>(shape.int8().block_bytes())?;
    let mut mover = Mover::new(device)?;
    let src = Cache::new(Layout::VLLM_LBNHC, shape, 1, [&pool])?;
    mover.copy(device, src, Cache::new(INT8, shape.int8(), 1, [&mut host])?)?;
    device.stream().fill(&mut pool, 0xff)?;
    let dst = Cache::new(Layout::VLLM_LBNHC, shape, 1, [&mut pool])?;
    mover.copy(device, Cache::new(INT8, shape.int8(), 1, [&host])?, dst)?;
    Ok(pool.to_host()?)
}

#[anywarp::test]
fn a_value_is_off_by_half_a_step_of_its_own_head(device: Device) -> Result {
    let rng = &mut Rng::with_seed(1);
    for head_dim in [64, 80, 128, 256, 576] {
        let shape = shape(head_dim);
        let mut values = Vec::new();
        while values.len() < shape.block_bytes() / 2 {
            let size = 2f32.powi(rng.i32(-90..127));
            values.extend((0..head_dim).map(|_| bf16::from_f32((2.0 * rng.f32() - 1.0) * size)));
        }
        let back = round_trip(&device, shape, &values)?;
        for (head, back) in values.chunks(head_dim).zip(back.chunks(head_dim)) {
            let largest = head.iter().fold(0f32, |most, x| most.max(x.to_f32().abs()));
            for (x, y) in head.iter().zip(back) {
                let rounding_to_bf16 = y.to_f32().abs() / 256.0;
                let error = (x.to_f32() - y.to_f32()).abs();
                assert!(error <= largest / 253.9 + rounding_to_bf16, "{x} to {y}");
            }
        }
    }
    Ok(())
}

#[anywarp::test]
fn zeros_and_extremes_survive_and_a_nan_spoils_only_its_head(device: Device) -> Result {
    let shape = shape(8);
    let mut values = vec![bf16::ZERO; shape.block_bytes() / 2];
    values[8..10].copy_from_slice(&[bf16::MAX, bf16::MIN]);
    let mut want = values.clone();
    for (head, bad) in [(2, bf16::NAN), (4, bf16::NEG_INFINITY)] {
        values[8 * head + 5] = bad;
        want[8 * head..][..8].fill(bf16::from_bits(0x7fff));
    }
    let bits = |values: Vec<bf16>| Vec::from_iter(values.into_iter().map(bf16::to_bits));
    assert_eq!(bits(round_trip(&device, shape, &values)?), bits(want));
    Ok(())
}

#[test]
fn only_whole_heads_of_f16_and_bf16_convert() -> Result {
    let device = Device::cpu()?;
    let zeros = |shape: Shape| device.alloc_zeros::<u8>(shape.block_bytes());
    let int8 = shape(8).int8();
    let mut output = zeros(int8)?;
    let mut copy_from = |shape: Shape, input: &Buffer<u8>| {
        let src = Cache::new(Layout::UNIVERSAL, shape, 1, [input])?;
        kv::copy(&device, src, Cache::new(INT8, int8, 1, [&mut output])?)
    };
    for dtype in [Dtype::U8, Dtype::F32, Dtype::F8E4M3] {
        let state = Shape { dtype, ..shape(8) };
        assert_refused(copy_from(state, &zeros(state)?), "copy recurrent state");
    }
    assert_refused(
        copy_from(shape(12), &zeros(shape(12))?),
        "12 elements takes 16 bytes",
    );
    assert_refused(Cache::new(INT8, shape(8), 1, [&output]), "`Shape::int8`");
    Ok(())
}

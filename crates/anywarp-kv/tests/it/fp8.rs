//! Conversions of every value, against a reference and against PyTorch.

use std::sync::LazyLock;

use anywarp::kv::{self, Cache, Dtype, Layout, Shape};
use anywarp::{Device, Location, Pod, Slice, SliceMut};
use half::{bf16, f16};

use crate::Result;

/// The values of the finite codes with no sign, which rise with the code.
fn magnitudes(dtype: Dtype) -> &'static [f32] {
    fn table(mantissa_bits: i32, bias: i32, last: i32) -> Vec<f32> {
        let value = |code: i32| {
            let exponent = code >> mantissa_bits;
            let mantissa = code % (1 << mantissa_bits);
            let significand = mantissa + (exponent.min(1) << mantissa_bits);
            significand as f32 * 2f32.powi(exponent.max(1) - bias - mantissa_bits)
        };
        (0..=last).map(value).collect()
    }
    static E4M3: LazyLock<Vec<f32>> = LazyLock::new(|| table(3, 7, 0x7e));
    static E5M2: LazyLock<Vec<f32>> = LazyLock::new(|| table(2, 15, 0x7b));
    if dtype == Dtype::F8E4M3 { &E4M3 } else { &E5M2 }
}

pub(crate) fn widen(bits: u16, dtype: Dtype) -> f32 {
    match dtype {
        Dtype::F16 => f16::from_bits(bits).to_f32(),
        _ => bf16::from_bits(bits).to_f32(),
    }
}

fn value_of(code: u8, dtype: Dtype) -> f32 {
    let size = match magnitudes(dtype).get(usize::from(code & 0x7f)) {
        Some(&size) => size,
        None if code & 0x7f == 0x7c => f32::INFINITY,
        None => f32::NAN,
    };
    if code < 0x80 { size } else { -size }
}

pub(crate) fn encode(bits: u16, from: Dtype, scale: f32, to: Dtype) -> u8 {
    let value = widen(bits, from) / scale;
    let sizes = magnitudes(to);
    if value.is_nan() {
        return 0x7f;
    }
    let above = sizes
        .partition_point(|&size| size < value.abs())
        .clamp(1, sizes.len() - 1);
    let middle = sizes[above - 1].midpoint(sizes[above]);
    let rounds_up = value.abs() > middle || (value.abs() == middle && above % 2 == 0);
    (above - usize::from(!rounds_up)) as u8 | u8::from(value.is_sign_negative()) << 7
}

pub(crate) fn decode(code: u8, from: Dtype, scale: f32, to: Dtype) -> u16 {
    narrow(value_of(code, from) * scale, to)
}

pub(crate) fn narrow(value: f32, to: Dtype) -> u16 {
    match (value, to) {
        (value, _) if value.is_nan() => 0x7fff,
        (value, Dtype::F16) => f16::from_f32(value).to_bits(),
        (value, _) => bf16::from_f32(value).to_bits(),
    }
}

fn convert<A: Pod + Send + Sync, B: Pod + Send + Sync>(
    device: &Device,
    location: Location,
    data: &[A],
    types: [Dtype; 2],
    scale: f32,
) -> Result<Vec<B>> {
    let [from, to] = types.map(|dtype| Shape {
        layers: 1,
        parts: 1,
        heads: 1,
        block_size: 1,
        head_dim: data.len(),
        dtype,
    });
    let copy = |src: Slice<'_, A>, scales: Slice<'_, f32>, mut dst: SliceMut<'_, B>| {
        kv::copy(
            device,
            Cache::new(Layout::MLA, from, 1, [src])?.scales(scales),
            Cache::new(Layout::MLA, to, 1, [dst.slice_mut(..)])?.scales(scales),
        )?;
        Ok(dst.slice(..).to_host()?)
    };
    match location {
        Location::Pageable => copy(
            device.pageable(data.to_vec()).slice(..),
            device.pageable(vec![scale]).slice(..),
            device.pageable(vec![B::zeroed(); data.len()]).slice_mut(..),
        ),
        _ => copy(
            device.alloc_from(data)?.slice(..),
            device.alloc_from(&[scale])?.slice(..),
            device.alloc_zeros(data.len())?.slice_mut(..),
        ),
    }
}

fn fnv1a(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

/// The hashes of what PyTorch 2.13 gives, with each of `SCALES` in turn as an f32 tensor, for
/// `(x.float() / scale).to(fp8)` over every `x` whose quotient is in range, and for
/// `(q.float() * scale).to(wide)` over every `q` but NaN.
const PYTORCH: [(Dtype, Dtype, u64, u64); 4] = [
    (
        Dtype::F16,
        Dtype::F8E4M3,
        0x73eb_f54b_a1d0_b8b1,
        0x64c2_72a1_1a31_d529,
    ),
    (
        Dtype::F16,
        Dtype::F8E5M2,
        0xe08b_de7d_65d0_ba35,
        0x7e64_8416_cac9_fb79,
    ),
    (
        Dtype::Bf16,
        Dtype::F8E4M3,
        0xcb32_c123_7b5f_00ff,
        0x6f2d_a249_ca71_e051,
    ),
    (
        Dtype::Bf16,
        Dtype::F8E5M2,
        0x04f6_25d5_3b39_7829,
        0x5b50_23ef_fcae_b1c9,
    ),
];
const SCALES: [f32; 3] = [1.0, 0.0123, 37.5];

fn check_every_value(device: &Device, location: Location) -> Result {
    let values = Vec::from_iter(0..=u16::MAX);
    let codes = Vec::from_iter(0..=u8::MAX);
    for (wide, narrow, encoded_hash, decoded_hash) in PYTORCH {
        let largest = *magnitudes(narrow).last().unwrap();
        let mut encoded = Vec::new();
        let mut decoded = Vec::new();
        for scale in SCALES
            .into_iter()
            .chain([1e-40, 3e38, -0.75, 0.0, f32::INFINITY])
        {
            let is_recorded = SCALES.contains(&scale);
            let results: Vec<u8> = convert(device, location, &values, [wide, narrow], scale)?;
            for (&bits, got) in values.iter().zip(results) {
                let want = encode(bits, wide, scale, narrow);
                assert_eq!(got, want, "{wide} {bits:#x} / {scale} to {narrow}");
                let in_range = (widen(bits, wide) / scale).abs() <= largest;
                encoded.extend((is_recorded && in_range).then_some(got));
            }
            let results: Vec<u16> = convert(device, location, &codes, [narrow, wide], scale)?;
            for (&code, got) in codes.iter().zip(results) {
                let want = decode(code, narrow, scale, wide);
                assert_eq!(got, want, "{narrow} {code:#x} * {scale} to {wide}");
                if is_recorded && !value_of(code, narrow).is_nan() {
                    decoded.extend(got.to_le_bytes());
                }
            }
        }
        assert_eq!(
            [fnv1a(&encoded), fnv1a(&decoded)],
            [encoded_hash, decoded_hash]
        );
    }
    Ok(())
}

#[anywarp::test]
fn every_value_converts_as_in_pytorch(device: Device) -> Result {
    check_every_value(&device, Location::Device)
}

#[test]
fn the_host_converts_alike() -> Result {
    check_every_value(&Device::cpu()?, Location::Pageable)
}

/// Older targets convert in software.
#[test]
fn every_target_converts_alike() -> Result {
    for arch in ["sm_75", "sm_80", "sm_86", "sm_89", "sm_100", "sm_120"] {
        let settings = anywarp::CpuSettings {
            arch: arch.parse()?,
            ..Default::default()
        };
        check_every_value(&Device::cpu_with(settings)?, Location::Device)?;
    }
    Ok(())
}

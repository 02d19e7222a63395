//! The floats of 16 and 8 bits: their conversions, with and without the instructions, and atomics.

use anywarp::Result;
use anywarp::prelude::*;

use crate::targets::cpu_device;

#[gpu_kernel(
    block_size = 128,
    threads = to.len() / 4,
    instances = [<f32, f16>, <f32, bf16>, <f32, f8e4m3>, <f32, f8e5m2>, <f16, f32>, <bf16, f32>,
        <f8e4m3, f32>, <f8e5m2, f32>, <f8e4m3, f16>],
)]
fn convert<From: Number, To: Number>(from: &[From], to: &mut [To], singly: &mut [To]) {
    let at = 4 * (block_idx_x() * 128 + thread_idx_x()) as usize;
    if at < to.len() {
        to.store_vector(at, from.load_vector::<4>(at).map(|x| x.cast()));
        for i in 0..4 {
            singly[at + i] = from[at + i].cast();
        }
    }
}

fn check_conversion<From: Number, To: Number>(device: &Device, values: &[From]) -> Result<()>
where
    convert::Instance<From, To>: anywarp::kernel::Listed,
{
    let mut to = device.alloc_zeros::<To>(values.len())?;
    let mut singly = device.alloc_zeros::<To>(values.len())?;
    convert::launch::<From, To>(device, &device.alloc_from(values)?, &mut to, &mut singly)?;
    for results in [to.to_host()?, singly.to_host()?] {
        for (value, found) in values.iter().zip(results) {
            let [expected, found] = [value.cast::<To>(), found].map(To::cast::<f32>);
            let is_same = expected.to_bits() == found.to_bits();
            assert!(
                is_same || (expected.is_nan() && found.is_nan()),
                "{value:?} became {found:?}, not {expected:?}"
            );
        }
    }
    Ok(())
}

fn check_conversions(device: &Device) -> Result<()> {
    // Every tie of bf16 and fp8, and those of f16 in each binade, with the values on either side.
    let low_bits = [0, 1, 0x0fff, 0x1000, 0x3000, 0x7fff, 0x8000, 0xffff];
    let bits = (0..=0xffff).flat_map(|high| low_bits.map(|low| high << 16 | low));
    let singles: Vec<_> = bits.map(f32::from_bits).collect();
    check_conversion::<f32, f16>(device, &singles)?;
    check_conversion::<f32, bf16>(device, &singles)?;
    check_conversion::<f32, f8e4m3>(device, &singles)?;
    check_conversion::<f32, f8e5m2>(device, &singles)?;

    check_conversion::<_, f32>(device, &Vec::from_iter((0..=0xffff).map(f16::from_bits)))?;
    check_conversion::<_, f32>(device, &Vec::from_iter((0..=0xffff).map(bf16::from_bits)))?;
    check_conversion::<_, f32>(device, &Vec::from_iter((0..=255).map(f8e5m2::from_bits)))?;
    let codes = Vec::from_iter((0..=255).map(f8e4m3::from_bits));
    check_conversion::<_, f32>(device, &codes)?;
    check_conversion::<_, f16>(device, &codes)
}

#[anywarp::test]
fn conversions_give_the_bits_of_the_host(device: Device) -> Result<()> {
    check_conversions(&device)
}

#[test]
fn conversions_need_no_new_gpu() -> Result<()> {
    check_conversions(&cpu_device("sm_75")?)
}

#[test]
fn one_instruction_converts_two_values() {
    let count = |ptx: &str, mnemonic| {
        let hot = ptx.split("$replay0:").next().unwrap();
        hot.matches(mnemonic).count()
    };
    assert_eq!(count(convert::ptx::<f32, bf16>(), "cvt.rn.bf16x2.f32"), 2);
    // Four of these are for the values that are converted singly.
    assert_eq!(count(convert::ptx::<f32, f8e4m3>(), "e4m3x2.f32"), 2 + 4);
    assert_eq!(count(convert::ptx::<f8e5m2, f32>(), "f16x2.e5m2x2"), 2 + 4);
}

#[test]
fn fp8_has_the_values_of_its_standard() {
    let e4m3 = [0x01, 0x08, 0x38, 0x7e, 0xc4].map(|bits| f8e4m3::from_bits(bits).to_f32());
    assert_eq!(e4m3, [1.0 / 512.0, 1.0 / 64.0, 1.0, 448.0, -3.0]);
    let e5m2 = [0x01, 0x3c, 0x7b, 0xfc].map(|bits| f8e5m2::from_bits(bits).to_f32());
    assert_eq!(e5m2, [1.0 / 65536.0, 1.0, 57344.0, f32::NEG_INFINITY]);
    let rounded = [17.0, 19.0, 1e9, f32::NEG_INFINITY].map(|it| f8e4m3::from_f32(it).to_f32());
    assert_eq!(rounded, [16.0, 20.0, 448.0, -448.0]);
}

#[gpu_kernel(block_size = 1, blocks = 1, instances = [<f16>, <bf16>])]
fn fuse<T: Half>(x: &mut [Half2<T>], addend: Half2<T>) {
    x[0] = x[0].mul_add(x[1], addend);
}

fn check_fusion(device: &Device) -> Result<()> {
    // Each product is halfway between two halves, and an `f32` would lose the addend.
    let [a, b] = [3.0, 87.0].map(|it| bf16x2::from_f32(it, it));
    let addend = bf16x2::from_f32(1e-20, -1e-20);
    let mut x = device.alloc_from(&[a, b])?;
    fuse::launch::<bf16>(device, &mut x, addend)?;
    assert_eq!(x.to_host()?[0].to_f32(), [262.0, 260.0]);
    assert_eq!(a.mul_add(b, addend).to_f32(), [262.0, 260.0]);

    let mut x = device.alloc_from(&[f16x2::from_f32(3.0, 3.0), f16x2::from_f32(683.0, 683.0)])?;
    fuse::launch::<f16>(device, &mut x, f16x2::from_f32(1e-7, -1e-7))?;
    assert_eq!(x.to_host()?[0].to_f32(), [2050.0, 2048.0]);
    Ok(())
}

#[anywarp::test]
fn a_fused_product_is_rounded_once(device: Device) -> Result<()> {
    check_fusion(&device)
}

#[test]
fn pairs_need_no_new_gpu() -> Result<()> {
    check_fusion(&cpu_device("sm_75")?)
}

#[gpu_kernel(block_size = 32, blocks = 4, instances = [<f16>, <bf16>])]
fn gather<T: Half>(cells: &mut [T], pairs: &mut [Half2<T>]) {
    let rank = block_idx_x() * 32 + thread_idx_x();
    let own = shared_mem![T; 2];
    if thread_idx_x() == 0 {
        atomic_store(&mut own[1], T::ZERO);
    }
    bar_sync();
    atomic_add(&mut own[1], T::ONE);
    atomic_sub(&mut cells[0], T::ONE);
    atomic_max(&mut cells[1], rank.cast());
    atomic_min(&mut cells[2], -rank.cast::<T>());
    atomic_add(&mut pairs[0], Half2::<T>::from_f32(1.0, -2.0));
    bar_sync();
    if thread_idx_x() == 0 {
        atomic_add(&mut cells[3], atomic_swap(&mut own[1], T::ONE));
        atomic_cas(&mut cells[4], T::ZERO, atomic_load(&own[1]));
    }
}

fn check_atomics<T: Half>(device: &Device) -> Result<()>
where
    gather::Instance<T>: anywarp::kernel::Listed,
{
    let mut cells = device.alloc_zeros::<T>(6)?;
    let mut pairs = device.alloc_zeros::<Half2<T>>(1)?;
    gather::launch::<T>(device, &mut cells, &mut pairs)?;
    let expected = [-128, 127, -127, 128, 1, 0].map(i32::cast::<T>);
    assert_eq!(cells.to_host()?, expected);
    assert_eq!(pairs.to_host()?[0].to_f32(), [128.0, -256.0]);
    Ok(())
}

#[anywarp::test(schedules = 3)]
fn atomics_on_halves(device: Device) -> Result<()> {
    check_atomics::<f16>(&device)?;
    check_atomics::<bf16>(&device)
}

#[test]
fn atomics_need_no_new_gpu() -> Result<()> {
    let device = cpu_device("sm_75")?;
    check_atomics::<f16>(&device)?;
    check_atomics::<bf16>(&device)
}

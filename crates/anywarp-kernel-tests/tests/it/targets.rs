//! Kernels with a body for each of several GPUs.

use anywarp::prelude::*;
use anywarp::{CpuSettings, Error, Result};

/// Each body has a panic and an amount of shared memory of its own.
#[gpu_kernel(block_size = 32, blocks = 1)]
fn describe(out: &mut [u32], fail: bool) {
    fn through_shared<const LEN: usize>(value: u32) -> u32 {
        let words = shared_mem![u32; LEN];
        let own = LEN - 1 - thread_idx_x() as usize;
        words[own] = value;
        words[own]
    }

    out[thread_idx_x()] = if sm_is::<90>() {
        assert!(!fail, "on Hopper");
        through_shared::<50_000>(90)
    } else if sm_at_least::<80>() {
        assert!(!fail, "on Ampere");
        80 + mma_f16([0; 4], [0; 2], [0.0; 4])[0] as u32
    } else {
        assert!(!fail, "on an old GPU");
        through_shared::<32>(70)
    };
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn needs_ampere(out: &mut [f32]) {
    let addend = if sm_at_least::<75>() { 1.0 } else { 2.0 };
    out[thread_idx_x()] = mma_f16([0; 4], [0; 2], [addend; 4])[0];
}

pub(crate) fn cpu_device(arch: &str) -> Result<Device> {
    Device::cpu_with(CpuSettings {
        arch: arch.parse().unwrap(),
        ..CpuSettings::default()
    })
}

fn check_body(device: &Device) -> Result<()> {
    let (expected, message) = match device.info().compute_capability()?.sm() {
        90 => (90, "on Hopper"),
        80.. => (80, "on Ampere"),
        _ => (70, "on an old GPU"),
    };
    let mut out = device.alloc_zeros(32)?;
    describe::launch(device, &mut out, false)?;
    assert_eq!(out.to_host()?, [expected; 32]);
    describe::launch(device, &mut out, true)?;
    let error = out.to_host().unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
    Ok(())
}

#[anywarp::test]
fn a_device_runs_the_newest_body_that_it_can(device: Device) -> Result<()> {
    check_body(&device)
}

#[test]
fn each_architecture_gets_its_body() -> Result<()> {
    let architectures = ["sm_75", "sm_80", "sm_89", "sm_90", "sm_120"];
    architectures
        .into_iter()
        .try_for_each(|arch| check_body(&cpu_device(arch)?))
}

#[test]
fn the_answers_are_those_of_the_oldest_gpu_that_runs_the_body() -> Result<()> {
    let ampere = cpu_device("sm_80")?;
    let mut out = ampere.alloc_zeros(32)?;
    needs_ampere::launch(&ampere, &mut out)?;
    assert_eq!(out.to_host()?, [1.0; 32]);

    let turing = cpu_device("sm_75")?;
    let refused = needs_ampere::launch(&turing, &mut turing.alloc_zeros(32)?);
    assert!(matches!(refused, Err(Error::NoUsablePtx { .. })));
    Ok(())
}

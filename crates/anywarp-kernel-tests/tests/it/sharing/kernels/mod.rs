//! A crate of kernels, laid out as any Rust project is.

mod common;
mod embed;
mod gated;

use anywarp::Result;
use anywarp::prelude::*;

use super::config::{Config, PAGE};
use super::output;

#[anywarp::test]
fn helpers_come_from_another_file(device: Device) -> Result<()> {
    let table = device.alloc_from(&[1.0, 2.0, 3.0, 4.0].map(bf16::from_f32))?;
    let mut x = device.alloc_zeros(2)?;
    embed::embed::launch(&device, &table, 1, &mut x)?;
    assert_eq!(x.to_host()?, [3.0, 4.0]);
    Ok(())
}

#[anywarp::test]
fn a_panic_names_the_helpers_file(device: Device) -> Result<()> {
    let table = device.alloc_from(&[bf16::ONE])?;
    let mut x = device.alloc_zeros(1)?;
    embed::embed::launch(&device, &table, 7, &mut x)?;
    let message = x.to_host().unwrap_err().to_string();
    let mut lines = include_str!("common.rs").lines();
    let line = 1 + lines.position(|it| it.contains("table[i]")).unwrap();
    assert!(message.contains(&format!("common.rs:{line}:")), "{message}");
    Ok(())
}

#[anywarp::test]
fn a_macro_makes_kernels_from_shared_functions(device: Device) -> Result<()> {
    let gate = device.alloc_from(&[-1.0, 2.0])?;
    let up = device.alloc_from(&[3.0, 4.0])?;
    let mut out = device.alloc_zeros(2)?;
    gated::reglu::launch(&device, &gate, &up, &mut out)?;
    assert_eq!(out.to_host()?, [0.0, 8.0]);
    gated::swiglu::launch(&device, &gate, &up, &mut out)?;
    assert!((out.to_host()?[1] - common::silu(2.0) * 4.0).abs() < 1e-5);
    Ok(())
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn configured(out: &mut [u32]) {
    let config = Config {
        hidden: 64,
        heads: 8,
        kv_heads: 2,
        eps: 0.5,
    };
    out[0] = config.group() * PAGE;
    out[1] = (config == Config { eps: 0.5, ..config }) as u32;
}

#[anywarp::test]
fn a_type_brings_its_methods_and_derives(device: Device) -> Result<()> {
    assert_eq!(
        output::<2>(&device, |out| configured::launch(&device, out))?,
        [64, 1]
    );
    Ok(())
}

#[test]
fn a_marked_impl_can_have_methods_for_the_host() {
    let config = Config {
        hidden: 64,
        heads: 8,
        kv_heads: 2,
        eps: 0.5,
    };
    assert_eq!(config.describe(), "8 heads");
}

#[gpu_kernel(block_size = 64, blocks = 1)]
fn racy(out: &mut [u32]) {
    common::store_first(out, thread_idx_x());
}

#[test]
fn a_finding_names_the_helpers_file() -> Result<()> {
    let device = Device::cpu()?;
    let error = output::<1>(&device, |out| racy::launch(&device, out)).unwrap_err();
    let message = error.to_string();
    assert!(message.contains("common.rs:"), "{message}");
    assert!(message.contains("out[0] = value"), "{message}");
    Ok(())
}

//! Host memory that another library has registered, on Linux and on WSL.

use anywarp::{CpuSettings, Device, Error, PinnedBuffer, Platform, ReportKind, Uses};
use anywarp_sys as sys;

use crate::Result;
use crate::kernels::slow_increment;

/// How many elements each registration has.
const PIECE: usize = 1024;

/// A host pool with one registration for each page.
fn registered_pool(device: &Device, pieces: usize) -> Result<PinnedBuffer<u32>> {
    anywarp_stress::foreign::registered(device, pieces * PIECE, 1)
}

fn wsl() -> Result<Device> {
    Device::cpu_with(CpuSettings {
        platform: Platform::Wsl,
        ..CpuSettings::default()
    })
}

fn use_in_every_way(device: &Device) -> Result {
    let stream = device.stream();
    let mut pool = registered_pool(device, 2)?;
    let mut on_device = device.alloc_from(&[0])?;
    pool.write()?[3] = 40;
    slow_increment(stream, pool.slice(3..4), &mut on_device)?;
    slow_increment(stream, &on_device, pool.slice_mut(PIECE + 5..))?;
    stream.copy(&on_device, pool.slice_mut(PIECE + 6..PIECE + 7))?;
    stream.fill(pool.slice_mut(PIECE + 7..PIECE + 8), 1)?;
    assert_eq!(pool.read()?[PIECE + 4..][..5], [0, 42, 41, 0x0101_0101, 0]);
    Ok(())
}

#[anywarp::test]
fn kernels_copies_and_fills_reach_registered_memory(device: Device) -> Result {
    use_in_every_way(&device)
}

#[test]
fn they_reach_it_on_wsl_too() -> Result {
    use_in_every_way(&wsl()?)
}

#[anywarp::test]
fn a_copy_may_lie_across_registrations(device: Device) -> Result {
    let counting: Vec<u32> = (0..2 * PIECE as u32).collect();
    let mut first = registered_pool(&device, 3)?;
    let mut second = registered_pool(&device, 3)?;
    let stream = device.stream();
    stream.copy(
        &device.alloc_from(&counting)?,
        first.slice_mut(5..5 + 2 * PIECE),
    )?;
    stream.copy(first.slice(5..5 + 2 * PIECE), second.slice_mut(PIECE..))?;
    assert_eq!(second.slice(PIECE..).to_host()?, counting);
    Ok(())
}

#[test]
fn on_wsl_a_kernel_is_refused_a_slice_across_two_registrations() -> Result {
    let device = wsl()?;
    let pool = registered_pool(&device, 2)?;
    let mut output = device.alloc_zeros(1)?;
    let refused = slow_increment(device.stream(), pool.slice(PIECE - 1..), &mut output);
    assert!(matches!(refused, Err(Error::SplitRegistration)));
    slow_increment(device.stream(), pool.slice(PIECE..), &mut output)?;
    assert_eq!(output.to_host()?, [1]);
    Ok(())
}

fn first_finding(device: &Device) -> ReportKind {
    match device.synchronize_context() {
        Err(Error::Fault(reports)) => reports[0].kind,
        other => panic!("expected a fault, and got {other:?}"),
    }
}

#[test]
fn on_wsl_a_kernel_faults_at_the_hosts_address() -> Result {
    let device = wsl()?;
    let pool = registered_pool(&device, 1)?;
    // SAFETY: the CPU device checks the access.
    let disguised = unsafe { anywarp::Buffer::<u32>::borrow_raw(&device, pool.address(), 1) };
    slow_increment(device.stream(), &disguised, &mut device.alloc_zeros(1)?)?;
    assert_eq!(first_finding(&device), ReportKind::OutOfBounds);
    Ok(())
}

#[test]
fn on_wsl_a_batched_copy_needs_the_devices_address() -> Result {
    let device = wsl()?;
    let mut pool = registered_pool(&device, 1)?;
    let source = device.alloc_from(&[7u32])?;
    let how = sys::MemcpyAttributes {
        src_access_order: sys::SrcAccessOrder::STREAM,
        ..Default::default()
    };
    // SAFETY: each list has one entry, and the test waits for each copy.
    let copy_to = |target: u64| unsafe {
        device
            .stream()
            .submit(Uses::new().reads(&source), |driver, stream| {
                driver.memcpy_batch_async_v2(&target, &source.address(), &4, 1, &how, &0, 1, stream)
            })
    };
    copy_to(pool.slice_mut(1..2).device_address()?)?;
    device.synchronize()?;
    assert_eq!(pool.read()?[..3], [0, 7, 0]);
    copy_to(pool.address())?;
    assert_eq!(first_finding(&device), ReportKind::OutOfBounds);
    Ok(())
}

#[test]
fn on_wsl_a_race_between_the_two_addresses_is_found() -> Result {
    let device = wsl()?;
    let mut pool = registered_pool(&device, 1)?;
    let source = device.alloc_from(&[7u32])?;
    // SAFETY: the CPU device checks the order.
    let mut again = unsafe { PinnedBuffer::<u32>::borrow_raw(&device, pool.address(), 1) };
    let other = device.new_stream()?;
    slow_increment(device.stream(), &source, &mut pool)?;
    other.copy(&source, &mut again)?;
    assert_eq!(first_finding(&device), ReportKind::StreamRace);
    Ok(())
}

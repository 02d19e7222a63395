//! Finds memory that grows with the length of a run.
//!
//! Linking this crate makes its allocator the program's, so that live bytes can be counted.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt::Debug;
use std::process::Command;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::{env, thread};

use anywarp_runtime::Device;

use crate::DriverProxy;

/// Runs `program`, which loops over its [`StressSteps`], and panics if the heap or the number of
/// driver objects keeps growing. `ANYWARP_STRESS_STEPS` overrides `steps`.
///
/// Caches may fill during the first half. Tables that grow in steps add noise, so a leak shows
/// only if the whole run loses 256 objects, or 1 MiB on the CPU device and 128 KiB on a GPU.
pub fn stays_flat<E: Debug>(
    device: &Device,
    steps: usize,
    program: impl FnOnce(&Device, &mut StressSteps<'_>) -> Result<(), E>,
) {
    if ran_in_a_process_of_its_own() {
        return;
    }
    let total = env::var("ANYWARP_STRESS_STEPS").map_or(steps, |text| text.parse().unwrap());
    flush_quarantine(device);
    let proxy = DriverProxy::new(device);
    let mut steps = StressSteps {
        device,
        proxy: &proxy,
        taken: 0,
        total,
        samples: Vec::with_capacity(3),
    };
    program(&proxy.open(device).unwrap(), &mut steps).unwrap();
    let [quarter, half, end] = steps.samples[..] else {
        panic!("the program took {} of {total} steps", steps.taken);
    };
    println!("after a quarter, half and all of {total} steps: {quarter:?}, {half:?}, {end:?}");
    // A flow's streams and events, some 600 in all, are made as the device falls behind. The CPU
    // device does so at once, but a GPU only when other processes happen to delay it.
    let (noise, late_objects) = if device.info().is_cpu() {
        (256 << 10, 64)
    } else {
        (32 << 10, 256)
    };
    // A leak shows each time that the run doubles, even in a vector. A cache that fills does not.
    let grows = |measure: fn(Sample) -> isize, least: isize| {
        let [quarter, half, end] = [quarter, half, end].map(measure);
        half - quarter > least && end - half > 2 * least
    };
    assert!(!grows(|at| at.bytes, noise), "the heap keeps growing");
    assert!(
        !grows(|at| at.objects, late_objects),
        "driver objects keep growing"
    );
    proxy.assert_released("at the end");
}

/// The numbers of a run's steps. Taking them measures the process now and then.
pub struct StressSteps<'a> {
    device: &'a Device,
    proxy: &'a DriverProxy,
    taken: usize,
    total: usize,
    samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    bytes: isize,
    objects: isize,
}

impl Iterator for StressSteps<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        if [self.total / 4, self.total / 2, self.total].contains(&self.taken) {
            // Queued work takes memory too. The twin does not learn of this wait, so what it would
            // let go only at a wait of its own still counts.
            self.device.synchronize_context().unwrap();
            flush_quarantine(self.device);
            let objects = self.proxy.live().values().sum();
            let bytes = LIVE_BYTES.load(Ordering::Relaxed);
            self.samples.push(Sample { bytes, objects });
        }
        self.taken += 1;
        (self.taken <= self.total).then_some(self.taken - 1)
    }
}

/// The CPU device holds on to the latest allocations that were freed. This makes them the same
/// ones at each measurement.
fn flush_quarantine(device: &Device) {
    if !device.info().is_cpu() {
        return;
    }
    for _ in 0..4096 {
        drop(device.stream().alloc::<u8>(1).unwrap());
    }
    for _ in 0..1024 + 32 {
        drop(device.stream().alloc::<u8>(128 << 10).unwrap());
    }
    device.synchronize().unwrap();
    // Those calls grew the driver's tables by an amount that depends on timing. This shrinks them.
    device.synchronize_context().unwrap();
}

/// The heap is the whole process's. So where `cargo test` runs other tests beside this one, it is
/// run again by itself.
fn ran_in_a_process_of_its_own() -> bool {
    let thread = thread::current();
    let is_alone = env::args().any(|argument| argument == "--exact");
    let Some(test) = thread.name().filter(|&name| name != "main" && !is_alone) else {
        return false;
    };
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command
        .args(["--exact", "--include-ignored", test])
        .output();
    let output = output.unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("ok. 1 passed"), "{}\n{text}", output.status);
    true
}

static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

/// Notes that the heap has grown by `bytes`, unless `block` says that it could not.
fn counted(block: *mut u8, bytes: isize) -> *mut u8 {
    if !block.is_null() {
        LIVE_BYTES.fetch_add(bytes, Ordering::Relaxed);
    }
    block
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the same.
        counted(unsafe { System.alloc(layout) }, layout.size() as isize)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the same.
        let block = unsafe { System.alloc_zeroed(layout) };
        counted(block, layout.size() as isize)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the contract is the same.
        let block = unsafe { System.realloc(block, layout, size) };
        counted(block, size as isize - layout.size() as isize)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(counted(block, -(layout.size() as isize)), layout) }
    }
}

//! What [`#[anywarp::test]`](crate::test) expands to.

use anywarp_runtime::raw::DeviceExt;
use std::process::{ExitCode, Termination};

use crate::Device;

/// Runs `body` on a new CPU device with the checker on: once, or under each of `schedules` seeds.
/// `ANYWARP_SEED` picks a single schedule instead. Findings that the files in `ANYWARP_SUPPRESS`
/// list do not stop a kernel, or fail the test.
///
/// # Panics
///
/// If the body fails, or leaves behind work that does. The output names the seed.
#[cfg(feature = "cpu")]
pub fn on_cpu<R: Termination>(schedules: u32, body: fn(Device) -> R) {
    use crate::{CheckLevel, CpuSettings};

    let mut settings = CpuSettings::from_env().unwrap_or_else(|error| panic!("{error}"));
    settings.check = settings.check.max(CheckLevel::On);
    let seeds = match settings.seed {
        None if schedules > 1 => (0..schedules.into()).map(Some).collect(),
        seed => vec![seed],
    };
    for seed in seeds {
        settings.seed = seed;
        let _hint = seed.map(SeedHint);
        run(Device::cpu_with(settings), body);
    }
}

/// Runs `body` on the first GPU, or the one that `ANYWARP_DEVICE=gpu:N` names.
///
/// # Panics
///
/// If the body fails, or there is no GPU. The CPU driver standing in for NVIDIA's is none.
pub fn on_gpu<R: Termination>(body: fn(Device) -> R) {
    // The process has one context on a GPU, so tests that overlapped would see each other's faults.
    static GPU: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _alone = GPU.lock();
    let ordinal = match crate::DeviceChoice::auto() {
        Ok(crate::DeviceChoice::Gpu(ordinal)) => ordinal,
        _ => 0,
    };
    let device = Device::gpu(ordinal).inspect(|device| {
        let is_stand_in = device.to_string().contains("anywarp");
        assert!(
            !is_stand_in,
            "this test needs a GPU, but the driver is {device}"
        );
    });
    run(device, body);
}

fn run<R: Termination>(device: crate::Result<Device>, body: fn(Device) -> R) {
    let device = device.unwrap_or_else(|error| panic!("{error}"));
    let outcome = body(device.clone());
    // A body that has seen a fault may have expected it. One that never waited has not.
    let unseen = device.unseen_failure();
    assert!(
        outcome.report() == ExitCode::SUCCESS,
        "the test returned an error"
    );
    if let Some(error) = unseen {
        panic!("work that the test never waited for failed:\n{error}");
    }
}

/// Says, as a test fails, how to repeat its schedule.
#[cfg(feature = "cpu")]
struct SeedHint(u64);

#[cfg(feature = "cpu")]
impl Drop for SeedHint {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("repeat this schedule with ANYWARP_SEED={}", self.0);
        }
    }
}

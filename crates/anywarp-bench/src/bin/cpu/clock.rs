//! Two ways to time a piece of work.

use std::time::Duration;

use anyhow::{Result, ensure};

pub(crate) type Timer = fn(&mut dyn FnMut() -> Result<()>) -> Result<Duration>;

pub(crate) fn wall_time(work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
    anywarp_meter::host_time(work)
}

/// The time for which the process's threads ran, added together.
pub(crate) fn cpu_time(work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
    let start = process_clock()?;
    work()?;
    // The clock lacks the latest time of a thread that is still running, so let all go to sleep.
    std::thread::sleep(Duration::from_millis(2));
    Ok(process_clock()? - start)
}

fn process_clock() -> Result<Duration> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes only to `time`.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    ensure!(status == 0, "cannot read the process's CPU time");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

//! A task's way through the engine: its data is located, and then it runs on a lane or the host.

use std::borrow::Cow;
use std::time::Instant;

use anywarp_runtime::Device;
use anywarp_runtime::raw::FailureTag;

use super::data::predecessors;
use super::log::Moment;
use super::{Engine, PATIENCE};
use crate::error::{Cause, Result};
use crate::raw::{Mode, Need};

/// A task whose data has been located. It uses each datum once. One value serves task after task,
/// so that none allocates.
#[derive(Clone, Default)]
pub(crate) struct Job {
    pub(crate) name: Cow<'static, str>,
    /// For a host task, the device that lends it a stream.
    pub(super) device: usize,
    is_on_host: bool,
    pub(crate) uses: Vec<Use>,
    /// Whether its arguments are Rust's: they must not alias, and its kernels can panic.
    pub(crate) is_typed: bool,
    pub(crate) tag: FailureTag,
}

/// One task's use of one copy of a datum.
#[derive(Clone, Copy)]
pub(crate) struct Use {
    pub(crate) slot: usize,
    pub(super) copy: usize,
    pub(crate) mode: Mode,
}

/// A job that is queuing its work on a lane, or running on the host.
#[derive(Default)]
pub(crate) struct Running {
    pub(crate) lane: Option<usize>,
    /// Whether it depends on the last work of its lane.
    is_serial: bool,
    pub(super) start: Option<Moment>,
}

impl Engine {
    /// Makes `job`, whose name is set, a task on a device or on the host. Its needs come next.
    pub(crate) fn begin(&mut self, job: &mut Job, device: Option<&Device>) -> Result<()> {
        job.uses.clear();
        job.is_on_host = device.is_none();
        if self.unwritten.is_full() {
            self.write_back_dropped();
        }
        job.device = device.map_or(Ok(0), |device| self.device_index(device))?;
        if job.is_typed && !job.is_on_host {
            job.tag = self.tag(job)?;
        }
        self.listen()
    }

    /// Locates the data for one need, and gives its address. Repeats share the first's place.
    #[inline]
    pub(crate) fn add_need(&mut self, job: &mut Job, need: Need<'_>) -> Result<u64> {
        let (slot, mode) = (need.datum.slot, need.mode);
        let datum = &mut self.data[slot];
        if let Some(first) = job.uses.get_mut(datum.position).filter(|u| u.slot == slot) {
            first.mode.reads |= mode.reads;
            first.mode.writes |= mode.writes;
            if job.is_typed && first.mode.writes {
                let advice = "it names data twice and writes it; name it once, with `read_write`";
                return Err(Cause::Misuse(advice));
            }
            return Ok(datum.address(first.copy));
        }
        if datum.is_spoilt {
            return Err(Cause::Skipped);
        }
        datum.position = job.uses.len();
        let device = (!job.is_on_host).then_some(job.device);
        let copy = match datum.affine_copy(need.place, device) {
            Some(copy) => copy,
            None => self.locate(slot, need.place, device)?,
        };
        job.uses.push(Use { slot, copy, mode });
        Ok(self.data[slot].address(copy))
    }

    /// Brings the job's data to the copies that it uses.
    #[inline]
    pub(super) fn fetch_all(&mut self, job: &Job) -> Result<()> {
        for using in &job.uses {
            self.fetch(using)?;
        }
        Ok(())
    }

    /// Orders a lane after the job's predecessors, for the job to queue its work on.
    pub(crate) fn open(&mut self, job: &Job, running: &mut Running) -> Result<usize> {
        self.flush();
        self.fetch_all(job)?;
        let after = || predecessors(&self.data, &job.uses);
        let lane = self.lanes.choose(job.device, after());
        running.is_serial = self.lanes.follow(lane, after())?;
        running.lane = Some(lane);
        if job.is_on_host {
            job.uses
                .iter()
                .for_each(|using| self.data[using.slot].has_queued_host_work = true);
        }
        self.start_span(running)?;
        Ok(lane)
    }

    /// Blocks until the job's predecessors have finished, so that the host can do it.
    pub(crate) fn open_on_host(&mut self, job: &Job, running: &mut Running) -> Result<()> {
        self.flush();
        self.fetch_all(job)?;
        self.lanes.wait(predecessors(&self.data, &job.uses))?;
        self.listen()?;
        running.lane = None;
        self.start_span(running)
    }

    /// Ends a job. Even one that failed may have queued work, so it counts as a use in any case.
    pub(crate) fn close(&mut self, job: &Job, running: &mut Running, outcome: Result<()>) {
        let noted = self.note_end(job, running);
        if let Err(cause) = outcome {
            self.abandon(job, cause);
        } else if let Err(cause) = noted {
            self.abandon(job, cause);
        }
    }

    fn note_end(&mut self, job: &Job, running: &mut Running) -> Result<()> {
        self.flush();
        let stamp = running.lane.map(|lane| self.lanes.stamp(lane));
        for using in &job.uses {
            if stamp.is_some() || using.mode.writes {
                self.data[using.slot].note(using, stamp.unwrap_or_default());
            }
        }
        let before = std::mem::replace(&mut self.last_launch, Instant::now());
        if self.last_launch - before > PATIENCE {
            self.lanes.reset_pace();
        }
        if let Some(stamp) = stamp {
            self.lanes.pace(stamp, running.is_serial)?;
        }
        self.end_span(job, running)?;
        if self.options.stepwise {
            self.lanes.wait(stamp)?;
        }
        Ok(())
    }
}

//! Kernel tasks that are held back, so that many go to the device in one launch.
//!
//! A task's level is one more than that of any task in the window that it depends on. So the tasks
//! of a level are independent, and run as one wide graph; and a run of narrow levels is one chain.
//! The whole window goes on one lane, under one stamp.

use anywarp_runtime::raw::{DeferredWork, KernelLaunch};
use std::borrow::Cow;
use std::mem::take;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::data::predecessors;
use super::kept::{BREADTH, LARGEST, launch_alone, launch_kernel};
use super::lanes::{Lanes, Stamp};
use super::{Engine, Job, Running, Use};
use crate::Backend;
use crate::error::{Cause, Result};

/// On streams, a task is held for about this long, and one that follows such a pause not at all.
pub(crate) const PATIENCE: Duration = Duration::from_micros(150);
/// While the device keeps up, levels of up to this many tasks are not worth a launch of their own.
const NARROW: usize = 63;
/// The most dropped data that may wait for a window to be flushed.
const HELD_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Window {
    /// Set while it holds tasks.
    open: Option<(Stamp, Instant)>,
    /// The window before this one, if it was flushed for being full.
    last_full: Option<Stamp>,
    /// Each task's launch, which is its only step.
    steps: Vec<DeferredWork>,
    /// Each task's name, and its place in `uses`, in case the driver refuses it.
    jobs: Vec<(Cow<'static, str>, Range<usize>)>,
    uses: Vec<Use>,
    /// Each task's level and position, to be sorted.
    order: Vec<(u64, usize)>,
    /// Levels only grow, so those that earlier windows left in the data are all below this.
    floor: u64,
    top: u64,
    released: Vec<usize>,
    released_bytes: usize,
}

/// The highest levels that have written and read a datum.
#[derive(Default)]
pub(super) struct Levels {
    written: u64,
    read: u64,
}

impl Window {
    fn launch(&self, task: usize) -> &KernelLaunch {
        match &self.steps[task] {
            DeferredWork::Launch(launch) => launch,
            DeferredWork::Captured(_) => unreachable!("only launches are held"),
        }
    }

    pub(super) fn stamp_on(&self, device: usize) -> Option<Stamp> {
        let (stamp, _) = self.open?;
        (Lanes::track(stamp.lane).0 == device).then_some(stamp)
    }
}

impl Engine {
    /// Takes a job's work, and leaves `steps` empty.
    pub(crate) fn submit(&mut self, job: &mut Job, steps: &mut Vec<DeferredWork>) {
        if let Err(cause) = self.fetch_all(job) {
            self.abandon(job, cause);
        } else if !self.may_hold(steps) {
            self.launch_now(job, steps);
        } else if let Err(cause) = self.order_in_window(job) {
            self.abandon(job, cause);
        } else {
            let window = &mut self.window;
            let start = window.uses.len();
            window.uses.extend_from_slice(&job.uses);
            window
                .jobs
                .push((take(&mut job.name), start..window.uses.len()));
            window.steps.append(steps);
            let capacity = match self.options.backend {
                Backend::Streams => 256,
                Backend::Graph => 512,
            };
            if self.window.jobs.len() >= capacity {
                self.flush_full();
            }
        }
        steps.clear();
    }

    fn may_hold(&self, steps: &[DeferredWork]) -> bool {
        let is_plain =
            matches!(steps, [DeferredWork::Launch(launch)] if !launch.dims().cooperative);
        let is_busy = || self.window.open.is_some() || self.last_launch.elapsed() < PATIENCE;
        is_plain && self.options.batches() && (self.options.backend == Backend::Graph || is_busy())
    }

    pub(super) fn launch_now(&mut self, job: &Job, steps: &[DeferredWork]) {
        let mut running = Running::default();
        match self.open(job, &mut running) {
            Ok(lane) => {
                let launch = |step| launch_alone(step, self.lanes.stream(lane));
                let outcome = steps.iter().try_for_each(launch);
                self.close(job, &mut running, outcome);
            }
            Err(cause) => self.abandon(job, cause),
        }
    }

    fn order_in_window(&mut self, job: &Job) -> Result<()> {
        let stamp = match self.window.stamp_on(job.device) {
            Some(stamp) => stamp,
            None => {
                self.flush();
                self.fetch_all(job)?;
                let lane = self
                    .lanes
                    .choose(job.device, predecessors(&self.data, &job.uses));
                let stamp = self.lanes.stamp(lane);
                self.window.open = Some((stamp, Instant::now()));
                self.window.floor = self.window.top;
                self.lanes.held = Some(lane);
                stamp
            }
        };
        self.lanes
            .follow(stamp.lane, predecessors(&self.data, &job.uses))?;

        let below = job.uses.iter().map(|using| {
            let levels = &self.data[using.slot].levels;
            let readers = if using.mode.writes { levels.read } else { 0 };
            levels.written.max(readers)
        });
        let level = below.fold(self.window.floor, u64::max) + 1;
        for using in &job.uses {
            let datum = &mut self.data[using.slot];
            datum.note(using, stamp);
            match using.mode.writes {
                true => datum.levels.written = level,
                false => datum.levels.read = level.max(datum.levels.read),
            }
        }
        self.window.top = self.window.top.max(level);
        self.window.order.push((level, self.window.jobs.len()));
        Ok(())
    }

    /// When the oldest task that is held came, if any is.
    #[inline]
    pub(crate) fn held_since(&self) -> Option<Instant> {
        self.window.open.map(|(_, since)| since)
    }

    pub(super) fn free_after_window(&mut self, slot: usize, bytes: usize) {
        if self.window.open.is_none() {
            return self.free(slot);
        }
        self.window.released.push(slot);
        self.window.released_bytes = self.window.released_bytes.saturating_add(bytes);
        if self.window.released_bytes > HELD_BYTES {
            self.flush();
        }
    }

    /// Queues all that is held.
    #[inline]
    pub(crate) fn flush(&mut self) {
        if let Some((stamp, _)) = self.window.open.take() {
            self.window.last_full = None;
            self.launch_window(stamp.lane, 1);
        }
    }

    /// If the device did the last full window while this one filled, it is waiting for the host.
    /// Then fewer launches gain more than overlap does, and narrow levels are chained.
    fn flush_full(&mut self) {
        let Some((stamp, since)) = self.window.open.take() else {
            return;
        };
        let is_steady = since.duration_since(self.last_launch) < PATIENCE;
        let last = self.window.last_full.replace(stamp).filter(|_| is_steady);
        let keeps_up = last.is_some_and(|last| matches!(self.lanes.has_finished(last), Ok(true)));
        self.launch_window(stamp.lane, if keeps_up { NARROW } else { 1 });
        // A failure here shows again at the next wait.
        let _ = self.lanes.record(stamp);
    }

    /// Chains each run of levels that have at most `narrow` tasks.
    fn launch_window(&mut self, lane: usize, narrow: usize) {
        let mut window = take(&mut self.window);
        if self.listen().is_err() {
            window.order.clear();
        }
        window.order.sort_unstable();
        let mut levels = window.order.chunk_by(|a, b| a.0 == b.0).peekable();
        let (mut done, mut has_failed) = (0, false);
        while let Some(level) = levels.next() {
            let mut len = level.len();
            let breadth = if len <= narrow { 1 } else { len.min(BREADTH) };
            while let Some(next) = levels.next_if(|next| breadth == 1 && next.len() <= narrow) {
                len += next.len();
            }
            for batch in window.order[done..done + len].chunks(LARGEST) {
                has_failed = has_failed || !self.launch_batch(&window, batch, breadth, lane);
                if has_failed {
                    self.launch_singly(&window, batch, lane);
                }
            }
            done += len;
        }
        self.lanes.held = None;
        window.jobs.clear();
        window.uses.clear();
        window.steps.clear();
        window.order.clear();
        window.released.drain(..).for_each(|slot| self.free(slot));
        window.released_bytes = 0;
        self.window = window;
        self.last_launch = Instant::now();
    }

    /// Gives whether the batch was queued. If not, none of it was.
    fn launch_batch(
        &mut self,
        window: &Window,
        batch: &[(u64, usize)],
        breadth: usize,
        lane: usize,
    ) -> bool {
        let launches = batch.iter().map(|&(_, task)| window.launch(task));
        let (stream, kept) = (
            self.lanes.stream(lane),
            &mut self.seats[Lanes::track(lane).0].kept,
        );
        kept.launch(launches, breadth, stream, &mut self.stats)
            .is_ok()
    }

    /// Finds which task the driver refuses, and skips those that depend on it.
    #[cold]
    fn launch_singly(&mut self, window: &Window, batch: &[(u64, usize)], lane: usize) {
        for &(_, task) in batch {
            let (name, uses) = &window.jobs[task];
            let uses = &window.uses[uses.clone()];
            let outcome = match uses.iter().any(|u| self.data[u.slot].is_spoilt) {
                true => Err(Cause::Skipped),
                false => launch_kernel(window.launch(task), self.lanes.stream(lane)),
            };
            outcome.unwrap_or_else(|cause| self.spoil(name, uses, cause));
        }
    }
}

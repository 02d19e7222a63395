//! Finds out whether a device's tasks are too slow for batches, and for a few streams.
//!
//! A batch saves the host's time, but each of its levels waits for the longest kernel of the level
//! before. Tasks that are launched one by one wait only for their own predecessors, if there are streams
//! enough. So batches pay only while the device runs them faster than the host could launch their tasks
//! one by one, and each window whose tasks could overlap gets a *deadline* from that rate.
//!
//! The host would queue thousands of tasks before the first deadline. So a flow's first such window is
//! a short *trial*, which the host waits for until its deadline, and after that the host stays at most
//! two windows ahead. These waits take no longer than launching the same tasks one by one would have.
//!
//! While tasks are launched one by one, the device is asked once in a period whether it has finished
//! the task that ended two periods before. If not, it has a *backlog*, and tasks spread over all the
//! streams. An idle stream costs more to launch on, so otherwise they keep to a few.
//!
//! ```text
//!           its deadline is met
//! Trial ----------------------------> Batches
//!  ^  |                                  |
//!  |  +--- a deadline is missed ---+-----+
//!  |                               v
//!  +--- periods with no backlog -- OneByOne
//! ```
//!
//! A long run of tasks that depend on no other has no levels to lose time in. Even after a missed
//! deadline, those go in *groups*: small windows of a few chains, each on the next stream.
//!
//! A device remembers the verdict from one flow to the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anywarp_runtime::Device;
use anywarp_runtime::raw::DeviceExt;
use parking_lot::Mutex;

use super::ids::{FEW_TASK_STREAMS, WorkId};
use super::{Engine, PreparedTask};
use crate::error::Result;

/// How many tasks are launched one by one between two questions to the device.
const PERIOD: u32 = 16;
/// A backlog that has been seen is taken to last this many more periods, since a question costs half a launch.
const UNASKED_PERIODS: u32 = 3;
/// After this many periods in a row with no backlog, tasks keep to a few streams. On a slow host a backlog
/// takes hundreds of tasks to show, and too few streams cost far more than too many.
const PERIODS_BEFORE_NARROWING: u32 = 64;
/// A trial needs this many such periods, doubled for each deadline in a row that has been missed.
const PERIODS_BEFORE_TRIAL: u32 = 8;
const MAX_DOUBLINGS: u32 = 6;
/// How many tasks a trial has.
pub(super) const TRIAL_TASKS: usize = 32;
/// How many tasks in a row must depend on no other before they are grouped. A task that does depend on a
/// group waits for all of it.
const RUN_BEFORE_GROUPS: u32 = 64;
/// How many tasks a group has, and how many of them run side by side. Each chain costs the host about as
/// much as three tasks do, and a longer chain waits for more unrelated kernels.
pub(super) const GROUP_TASKS: usize = 8;
const GROUP_CHAINS: usize = 2;
/// A flow launches this many tasks by themselves before graphs of one node pay for being fetched.
const LAUNCHES_BEFORE_GRAPHS: u32 = 32;
/// The time that work takes to reach a device, and news of its end to come back.
const ROUND_TRIP: Duration = Duration::from_micros(15);

/// What one flow knows of one device's backlog.
pub(super) struct Backlog {
    verdict: Verdict,
    remembered: Arc<RememberedVerdict>,
    has_passed_trial: bool,
    /// Whether the last window that was checked took over a quarter of its time, and kept the host waiting.
    lags_in_batches: bool,
    /// The windows whose deadlines have not been checked, oldest first.
    windows: VecDeque<TimedWindow>,
    /// The tasks that ended the last two periods, oldest first.
    marks: [WorkId; 2],
    latest: WorkId,
    /// Whether any task of this period could have overlapped the one before it.
    has_parallelism: bool,
    /// How many kernel tasks in a row have depended on no unfinished task.
    independent_run: u32,
    single_launches: u32,
    /// How many periods are left before the device is asked again.
    unasked_periods: u32,
}

#[derive(Default)]
struct RememberedVerdict(Mutex<Verdict>);

/// This makes no driver calls.
#[derive(Clone, Copy, Debug, Default)]
struct Verdict {
    is_one_by_one: bool,
    has_backlog: bool,
    missed_deadlines: u32,
    clear_periods: u32,
    tasks_in_period: u32,
}

struct TimedWindow {
    id: WorkId,
    /// When the device could start it, as far as the host knows.
    start: Instant,
    allowed: Duration,
}

impl Verdict {
    fn note_missed_deadline(&mut self) {
        *self = Self {
            is_one_by_one: true,
            has_backlog: true,
            missed_deadlines: (self.missed_deadlines + 1).min(MAX_DOUBLINGS),
            ..Self::default()
        };
    }

    /// A device that `keeps_up` on one stream has such quick tasks that it need not wait for a trial.
    fn note_period(&mut self, has_backlog: bool, keeps_up: bool) {
        self.clear_periods = match has_backlog {
            true => 0,
            false => self.clear_periods.saturating_add(1),
        };
        let has_been_clear = |periods| !has_backlog && (keeps_up || self.clear_periods >= periods);
        self.has_backlog =
            (self.has_backlog || has_backlog) && !has_been_clear(PERIODS_BEFORE_NARROWING);
        self.is_one_by_one &= !has_been_clear(PERIODS_BEFORE_TRIAL << self.missed_deadlines);
    }
}

impl Backlog {
    pub(super) fn new(device: &Device) -> Self {
        let remembered = device.attachment::<RememberedVerdict>();
        let verdict = *remembered.0.lock();
        Self {
            verdict,
            remembered,
            has_passed_trial: false,
            lags_in_batches: false,
            windows: VecDeque::new(),
            marks: Default::default(),
            latest: WorkId::default(),
            has_parallelism: false,
            independent_run: 0,
            single_launches: 0,
            unasked_periods: 0,
        }
    }

    pub(super) fn exists(&self) -> bool {
        self.verdict.has_backlog
    }

    #[inline]
    pub(super) fn needs_trial(&self) -> bool {
        !self.has_passed_trial
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        *self.remembered.0.lock() = self.verdict;
    }
}

impl Engine {
    /// Whether the device's batches have proved too slow. If so, any window that it has is a group.
    #[inline]
    pub(super) fn is_one_by_one(&self, device: usize) -> bool {
        self.devices[device].backlog.verdict.is_one_by_one
            && self.options.batch_policy.max_time_per_task.is_some()
    }

    /// Whether a kernel that goes by itself should go as a graph of one node, which takes the host a
    /// microsecond less than a launch does.
    #[inline]
    pub(super) fn prefers_single_graphs(&self, device: usize) -> bool {
        self.is_one_by_one(device)
            && self.options.batches()
            && self.devices[device].backlog.single_launches >= LAUNCHES_BEFORE_GRAPHS
    }

    /// The most chains that the device's next batch should have. More cost the host more, and so pay only
    /// while it has to wait for the device.
    pub(super) fn most_chains(&self, device: usize) -> usize {
        let allowed = self.options.batch_policy.max_graph_chains;
        match self.devices[device].backlog.lags_in_batches {
            _ if self.is_one_by_one(device) => allowed.min(GROUP_CHAINS),
            false => allowed.min(FEW_TASK_STREAMS),
            true => allowed,
        }
    }

    /// Whether holding a kernel task in a window pays. This may wait for an earlier window.
    #[inline]
    pub(super) fn holding_pays(&mut self, task: &PreparedTask) -> bool {
        if self.window.id_on(task.device).is_none() {
            let ahead = usize::from(self.devices[task.device].backlog.has_passed_trial);
            self.check_deadlines(task.device, ahead);
        }
        if !self.is_one_by_one(task.device) {
            return true;
        }
        let mut after = self.data.predecessors(&task.uses);
        let is_dependent = after.any(|id| self.may_be_running_task(id));
        drop(after);
        let run = &mut self.devices[task.device].backlog.independent_run;
        *run = match is_dependent {
            true => 0,
            false => run.saturating_add(1),
        };
        *run > RUN_BEFORE_GROUPS
    }

    /// Notes a window that has just been launched, and whose tasks could overlap.
    pub(super) fn note_parallel_window(&mut self, id: WorkId, tasks: usize) {
        match self.is_one_by_one(id.slot.device()) {
            // A failure here shows again at the next wait.
            true => drop((0..tasks).try_for_each(|_| self.note_single_launch(id, false))),
            false => self.set_deadline(id, tasks),
        }
    }

    fn set_deadline(&mut self, id: WorkId, tasks: usize) {
        let Some(per_task) = self.options.batch_policy.max_time_per_task else {
            return;
        };
        if self.streams.record_event(id).is_ok() {
            let tasks = u32::try_from(tasks).unwrap_or(u32::MAX);
            let windows = &mut self.devices[id.slot.device()].backlog.windows;
            windows.push_back(TimedWindow {
                id,
                start: Instant::now(),
                allowed: ROUND_TRIP + per_task * tasks,
            });
        }
    }

    /// Waits for all but the last `ahead` windows of a device, each until its deadline at most.
    pub(super) fn check_deadlines(&mut self, device: usize, ahead: usize) {
        loop {
            let backlog = &mut self.devices[device].backlog;
            let is_due = backlog.windows.len() > ahead;
            let Some(window) = backlog.windows.pop_front_if(|_| is_due) else {
                return;
            };
            backlog.lags_in_batches = false;
            let is_in_time = loop {
                // The clock is read first, so that a stall of this thread does not count as the device's.
                let elapsed = window.start.elapsed();
                match self.streams.has_finished(window.id) {
                    Ok(false) if elapsed > window.allowed => break false,
                    Ok(false) => {
                        backlog.lags_in_batches = elapsed > window.allowed / 4;
                        std::thread::yield_now();
                    }
                    // A failure shows again at the next wait.
                    Ok(true) | Err(_) => break true,
                }
            };
            if !is_in_time {
                log::debug!("device {device} runs batches too slowly for them to pay");
                backlog.verdict.note_missed_deadline();
                backlog.has_passed_trial = false;
                backlog.windows.clear();
                self.streams.reset_pace();
                return self.set_width(device);
            }
            if std::mem::replace(&mut backlog.has_passed_trial, true) {
                backlog.verdict.missed_deadlines = 0;
            }
            if let Some(next) = backlog.windows.front_mut() {
                next.start = Instant::now();
            }
        }
    }

    /// Counts a task that was launched by itself or in a group. It is serial if it depends on the work just before it
    /// on its stream.
    #[inline]
    pub(super) fn note_single_launch(&mut self, task: WorkId, is_serial: bool) -> Result<()> {
        self.streams.open_ahead(task.slot.device(), &self.monitor);
        let backlog = &mut self.devices[task.slot.device()].backlog;
        backlog.single_launches = backlog.single_launches.saturating_add(1);
        let before = std::mem::replace(&mut backlog.latest, task);
        backlog.has_parallelism |= !is_serial || before.slot != task.slot;
        backlog.verdict.tasks_in_period = (backlog.verdict.tasks_in_period + 1) % PERIOD;
        match backlog.verdict.tasks_in_period {
            0 => self.end_period(task),
            _ => Ok(()),
        }
    }

    fn end_period(&mut self, task: WorkId) -> Result<()> {
        let device = task.slot.device();
        let backlog = &mut self.devices[device].backlog;
        let [mark, next] = std::mem::take(&mut backlog.marks);
        // A chain gains nothing from more streams, however slow it is.
        let mut has_backlog = false;
        if std::mem::take(&mut backlog.has_parallelism) {
            has_backlog = backlog.unasked_periods > 0 || !self.streams.has_finished(mark)?;
            backlog.unasked_periods = match backlog.unasked_periods {
                0 if has_backlog => UNASKED_PERIODS,
                left => left.saturating_sub(1),
            };
            self.streams.record_event(task)?;
            backlog.marks = [next, task];
        }
        let keeps_up = self.streams.keeps_up(device);
        backlog.verdict.note_period(has_backlog, keeps_up);
        self.set_width(device);
        Ok(())
    }

    /// Spreads the device's tasks over all its streams while it has a backlog, and otherwise over a few.
    pub(super) fn set_width(&mut self, device: usize) {
        let is_wide = self.devices[device].backlog.exists();
        self.streams.set_width(device, is_wide);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn periods_until(verdict: &mut Verdict, is_done: fn(&Verdict) -> bool) -> usize {
        let mut periods = 0;
        while !is_done(verdict) {
            verdict.note_period(false, false);
            periods += 1;
        }
        periods
    }

    #[test]
    fn each_missed_deadline_doubles_the_wait_for_the_next_trial() {
        let mut verdict = Verdict::default();
        for expected in [16, 32, 64] {
            verdict.note_missed_deadline();
            assert_eq!(periods_until(&mut verdict, |v| !v.is_one_by_one), expected);
            assert_eq!(
                periods_until(&mut verdict, |v| !v.has_backlog),
                64 - expected
            );
        }
    }

    #[test]
    fn a_backlog_starts_the_count_again_and_quick_tasks_end_it() {
        let mut verdict = Verdict::default();
        verdict.note_missed_deadline();
        (0..15).for_each(|_| verdict.note_period(false, false));
        verdict.note_period(true, true);
        verdict.note_period(false, false);
        assert!(verdict.has_backlog && verdict.is_one_by_one);
        verdict.note_period(false, true);
        assert!(!verdict.has_backlog && !verdict.is_one_by_one);
    }
}

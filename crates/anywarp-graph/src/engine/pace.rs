//! Finds out whether a device finishes tasks as fast as the host submits them.
//!
//! While it does, there is nothing to overlap, so tasks stay on one stream, where they need no
//! events. Asking the device costs nearly as much as a launch, so it is asked only once in a period
//! of tasks. That question is a *probe*: events are recorded a few tasks before the period ends, and
//! the probe passes if the device has reached them by the end.
//!
//! ```text
//!          enough passes in a row              a pass
//! Spread -------------------------> OnTrial ----------> OnOneStream
//!    ^                                 |                     |
//!    +----------- a probe fails -------+---------------------+
//! ```
//!
//! [`Pace`] makes no driver calls. It says what to do, and the stream pool does it.

use crate::{PacePolicy, Spreading};

/// The pace of one device.
#[derive(Default)]
pub(super) struct Pace {
    state: State,
    failed_trials: u32,
    /// How many tasks have been spread since one stream last waited for another.
    tasks_since_wait: u32,
    /// How many tasks of the current period have been launched.
    tasks_in_period: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Spread { passes: u32 },
    OnTrial,
    OnOneStream,
}

impl Default for State {
    fn default() -> Self {
        Self::Spread { passes: 0 }
    }
}

/// What to do after a task has been launched.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct AfterLaunch {
    /// Record an event, so that the task's dependants need not wait for what is queued behind it.
    pub(super) needs_event: bool,
    /// Record events at the ends of the device's streams.
    pub(super) starts_probe: bool,
    /// Tell [`Pace::note_probe`] whether the device has reached those events.
    pub(super) ends_probe: bool,
}

impl Pace {
    /// Whether the next task may go on another stream than the last.
    #[inline]
    pub(super) fn spreads(&self, policy: &PacePolicy) -> bool {
        match policy.spreading {
            Spreading::WhileDeviceLags => !self.keeps_up(),
            Spreading::Always => true,
            Spreading::Never => false,
        }
    }

    #[inline]
    pub(super) fn keeps_up(&self) -> bool {
        !matches!(self.state, State::Spread { .. })
    }

    /// Counts a task. It is serial if it depends on the task just before it on its stream.
    #[inline]
    pub(super) fn note_launch(&mut self, is_serial: bool, policy: &PacePolicy) -> AfterLaunch {
        let spreads = self.spreads(policy);
        // A serial task could not have overlapped, so a slow one is no reason to spread tasks.
        if !spreads && is_serial {
            return AfterLaunch::default();
        }
        let probe = match self.state {
            State::Spread { .. } => policy.while_spread,
            State::OnTrial => policy.on_trial,
            State::OnOneStream => policy.on_one_stream,
        };
        self.tasks_in_period = (self.tasks_in_period + 1) % probe.period;
        self.tasks_since_wait = self
            .tasks_since_wait
            .saturating_add(u32::from(spreads && !is_serial));
        let is_probing = policy.spreading == Spreading::WhileDeviceLags;
        AfterLaunch {
            needs_event: spreads && self.tasks_since_wait < policy.max_unused_events,
            starts_probe: is_probing && self.tasks_in_period == probe.period - probe.lag,
            ends_probe: is_probing && self.tasks_in_period == 0,
        }
    }

    /// Notes that a stream has waited for work on this device, so events are of use.
    pub(super) fn note_wait(&mut self) {
        self.tasks_since_wait = 0;
    }

    /// Whether a probe looks at every stream. Until one has passed, the device is probably behind,
    /// and the stream of the last task is enough to show that.
    pub(super) fn probes_every_stream(&self) -> bool {
        self.state != State::Spread { passes: 0 }
    }

    pub(super) fn note_probe(&mut self, has_passed: bool, policy: &PacePolicy) {
        let passes_needed = policy
            .passes_before_trial
            .saturating_mul(2u32.saturating_pow(self.failed_trials));
        self.state = match (self.state, has_passed) {
            (State::Spread { passes }, true) if passes + 1 < passes_needed => {
                State::Spread { passes: passes + 1 }
            }
            (State::Spread { .. }, true) => State::OnTrial,
            (_, true) => {
                self.failed_trials = 0;
                State::OnOneStream
            }
            (State::OnTrial, false) => {
                self.failed_trials = (self.failed_trials + 1).min(policy.max_doublings);
                State::default()
            }
            (_, false) => State::default(),
        };
    }

    /// Forgets how fast the device was, since what comes next may be other work.
    pub(super) fn reset(&mut self) {
        self.state = State::default();
        self.tasks_in_period = 0;
        self.tasks_since_wait = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Launches independent tasks to the end of a period. Gives the probe's period and lag.
    fn run_period(pace: &mut Pace, has_passed: bool) -> (u32, u32) {
        let policy = PacePolicy::default();
        let mut started = 0;
        for count in 1.. {
            let after = pace.note_launch(false, &policy);
            if after.starts_probe {
                started = count;
            }
            if after.ends_probe {
                pace.note_probe(has_passed, &policy);
                return (count, count - started);
            }
        }
        unreachable!()
    }

    fn passes_until_trial(pace: &mut Pace) -> u32 {
        let mut passes = 0;
        while !pace.keeps_up() {
            run_period(pace, true);
            passes += 1;
        }
        passes
    }

    #[test]
    fn a_quick_device_moves_to_one_stream_and_a_failed_probe_moves_it_back() {
        let mut pace = Pace::default();
        let probes = [true; 4].map(|has_passed| run_period(&mut pace, has_passed));
        assert_eq!(probes, [(24, 4), (24, 4), (16, 8), (48, 8)]);
        assert_eq!(pace.state, State::OnOneStream);
        run_period(&mut pace, false);
        assert!(!pace.keeps_up());
    }

    #[test]
    fn only_passes_in_a_row_start_a_trial() {
        let mut pace = Pace::default();
        for has_passed in [true, false, true, false] {
            run_period(&mut pace, has_passed);
            assert!(!pace.keeps_up());
            assert_eq!(pace.probes_every_stream(), has_passed);
        }
    }

    #[test]
    fn failed_trials_double_the_passes_needed_until_a_trial_passes() {
        let mut pace = Pace::default();
        for expected in [2, 4, 8, 16, 32, 64, 64] {
            assert_eq!(passes_until_trial(&mut pace), expected);
            run_period(&mut pace, false);
        }
        passes_until_trial(&mut pace);
        run_period(&mut pace, true);
        pace.reset();
        assert_eq!(passes_until_trial(&mut pace), 2);
    }

    #[test]
    fn serial_tasks_on_one_stream_need_no_events_or_probes() {
        let mut pace = Pace::default();
        passes_until_trial(&mut pace);
        for _ in 0..100 {
            let after = pace.note_launch(true, &PacePolicy::default());
            assert_eq!(after, AfterLaunch::default());
        }
    }

    #[test]
    fn events_stop_while_no_stream_waits_for_them() {
        let policy = PacePolicy::default();
        let mut pace = Pace::default();
        let with_events = (0..100).filter(|_| pace.note_launch(false, &policy).needs_event);
        assert_eq!(with_events.count(), 47);
        pace.note_wait();
        assert!(pace.note_launch(false, &policy).needs_event);
    }
}

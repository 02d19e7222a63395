//! Whether a device finishes tasks as fast as they come.
//!
//! While it does, there is nothing to overlap, and tasks stay on one lane, where they need no
//! events. Asking the device costs most of a launch, so it is probed only once in a period.

/// Spread over the lanes, even slow tasks finish as fast as they come, and only a short age tells
/// them from quick ones.
const SPREAD: Probing = Probing { period: 24, age: 4 };
/// On one lane, slow tasks pile up.
const ON_ONE_LANE: Probing = Probing { period: 48, age: 8 };
/// A stall of the host lets slow tasks pass for quick ones, so the first period there is short.
const ON_TRIAL: Probing = Probing { period: 16, age: 8 };
/// A trial takes this many passes in a row, and twice as many after each that has failed.
const PASSES: u32 = 2;
const MOST_DOUBLINGS: u32 = 5;
/// After this many tasks that no lane has waited for, they get no events until one does.
const UNWAITED: u32 = 48;

/// The device is asked at the end of each period whether it has done all but the last `age` tasks.
struct Probing {
    period: u32,
    age: u32,
}

#[derive(Default)]
pub(super) struct Pace {
    state: State,
    failed_trials: u32,
    /// Among the device's lanes, that of the last task, and the last that was taken in turn.
    pub(super) latest: usize,
    pub(super) next: usize,
    /// How many tasks there have been since a lane waited for one of them.
    pub(super) unwaited: u32,
    phase: u32,
}

#[derive(Clone, Copy)]
enum State {
    Spread { passes: u32 },
    OnTrial,
    OnOneLane,
}

impl Default for State {
    fn default() -> Self {
        Self::Spread { passes: 0 }
    }
}

/// What to do after a task has been launched.
#[derive(Default)]
pub(super) struct Verdict {
    pub(super) needs_event: bool,
    /// Note where the device's lanes end.
    pub(super) starts_probe: bool,
    /// The device keeps up if it has reached those ends.
    pub(super) ends_probe: bool,
}

impl Pace {
    #[inline]
    pub(super) fn keeps_up(&self) -> bool {
        !matches!(self.state, State::Spread { .. })
    }

    #[inline]
    pub(super) fn note(&mut self, is_serial: bool) -> Verdict {
        // A task that must follow the last could not have overlapped, whatever the device's pace.
        if self.keeps_up() && is_serial {
            return Verdict::default();
        }
        let Probing { period, age } = match self.state {
            State::Spread { .. } => SPREAD,
            State::OnTrial => ON_TRIAL,
            State::OnOneLane => ON_ONE_LANE,
        };
        self.phase = (self.phase + 1) % period;
        self.unwaited = self
            .unwaited
            .saturating_add(u32::from(!self.keeps_up() && !is_serial));
        Verdict {
            needs_event: !self.keeps_up() && self.unwaited < UNWAITED,
            starts_probe: self.phase == period - age,
            ends_probe: self.phase == 0,
        }
    }

    /// Whether a probe looks at this lane. Until one has passed, the last task's is enough.
    pub(super) fn probes(&self, lane: usize) -> bool {
        lane == self.latest || !matches!(self.state, State::Spread { passes: 0 })
    }

    /// Takes a probe's answer.
    pub(super) fn judge(&mut self, has_passed: bool) {
        self.state = match (self.state, has_passed) {
            (State::Spread { passes }, true) if passes + 1 < PASSES << self.failed_trials => {
                State::Spread { passes: passes + 1 }
            }
            (State::Spread { .. }, true) => State::OnTrial,
            (_, true) => {
                self.failed_trials = 0;
                State::OnOneLane
            }
            (State::OnTrial, false) => {
                self.failed_trials = (self.failed_trials + 1).min(MOST_DOUBLINGS);
                State::default()
            }
            (_, false) => State::default(),
        };
    }

    /// Forgets how fast the device was, since what comes next may be other work.
    pub(super) fn reset(&mut self) {
        (self.state, self.phase, self.unwaited) = (State::default(), 0, 0);
    }
}

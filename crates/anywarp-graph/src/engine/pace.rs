//! Whether a device finishes tasks as fast as they come.
//!
//! While it does, there is nothing to overlap, and tasks stay on one lane, where they need no
//! events. Asking the device costs most of a launch, so it is probed only once in a period.

/// Spread over the lanes, even slow tasks finish as fast as they come, and only a short age tells
/// them from quick ones.
const SPREAD: Probing = Probing { period: 24, age: 4 };
/// On one lane, slow tasks pile up.
const ON_ONE_LANE: Probing = Probing { period: 48, age: 8 };
/// After this many tasks that no lane has waited for, they get no events until one does.
const UNWAITED: u32 = 48;

/// The device is asked at the end of each period whether it has done all but the last `age` tasks.
struct Probing {
    period: u32,
    age: u32,
}

#[derive(Default)]
pub(super) struct Pace {
    pub(super) keeps_up: bool,
    /// Among the device's lanes, that of the last task, and the last that was taken in turn.
    pub(super) latest: usize,
    pub(super) next: usize,
    /// How many tasks there have been since a lane waited for one of them.
    pub(super) unwaited: u32,
    phase: u32,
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
    pub(super) fn note(&mut self, is_serial: bool) -> Verdict {
        // A task that must follow the last could not have overlapped, whatever the device's pace.
        if self.keeps_up && is_serial {
            return Verdict::default();
        }
        let Probing { period, age } = if self.keeps_up { ON_ONE_LANE } else { SPREAD };
        self.phase = (self.phase + 1) % period;
        self.unwaited = self
            .unwaited
            .saturating_add(u32::from(!self.keeps_up && !is_serial));
        Verdict {
            needs_event: !self.keeps_up && self.unwaited < UNWAITED,
            starts_probe: self.phase == period - age,
            ends_probe: self.phase == 0,
        }
    }

    /// Forgets how fast the device was, since what comes next may be other work.
    pub(super) fn reset(&mut self) {
        (self.keeps_up, self.phase, self.unwaited) = (false, 0, 0);
    }
}

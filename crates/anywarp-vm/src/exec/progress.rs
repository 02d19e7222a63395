//! Tells threads that are waiting through memory from threads that are working.
//!
//! A *poll* is a load that another thread's store is meant to change: a volatile, relaxed or atomic
//! one. A loop that polls the same thing twice and changes nothing gives way.

use super::standstill::Standstill;
use crate::types::Space;

/// Backward jumps that a group may take before it gives way regardless.
const FUEL: i32 = 1 << 16;
/// What a jump costs if its loop polls, since then it may be waiting in a way that we cannot see.
const POLL_COST: i32 = 64;
/// The turns after a poll in which a block may still be waiting.
const TURNS_AFTER_POLL: u8 = 16;

/// How a block's turn ended, from the least progress to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Turn {
    /// It only polls.
    Idle,
    /// It polls, but changes global memory or depends on the clock.
    Polling,
    Working,
    Finished,
}

#[derive(Default)]
pub(super) struct Progress {
    spent: i32,
    /// A hash of what was polled since the last backward jump, and the one before.
    polled: Option<u64>,
    last_polled: Option<u64>,
    polled_since_yield: bool,
    /// What each lane that led a poll last polled, for the report of a deadlock.
    pub addresses: Vec<u64>,

    /// Counts down the turns after a poll. A seed also ends turns, which by itself is no waiting.
    recent_poll: u8,
    /// Whether a group ran out of fuel in this turn without polling.
    worked: bool,
    /// Whether a fence has run since a group last gave way.
    pub fenced: bool,
    /// Whether global memory was written, or an atomic changed a word, since the last backward jump.
    pub changed: bool,
    /// The same of shared memory. That is part of a block's fingerprint, so a loop that stores the
    /// same values there again and again can still be seen to stand still.
    stored_shared: bool,
    /// Whether this turn changed memory, or read something that changes by itself.
    pub saw_change: bool,

    pub standstill: Standstill,
}

impl Progress {
    /// Notes a poll; `what` stands for the address and the value.
    pub(super) fn poll(&mut self, what: u64) {
        self.polled = Some(mix(self.polled.unwrap_or(0), what));
        self.recent_poll = TURNS_AFTER_POLL;
    }

    /// Notes work that no waiting thread would do.
    pub(super) fn note_work(&mut self) {
        self.changed = true;
        self.worked = true;
    }

    #[inline(always)]
    pub(super) fn note_store(&mut self, space: Space) {
        match space {
            Space::Local => {}
            Space::Shared => self.stored_shared = true,
            _ => self.changed = true,
        }
    }

    /// Counts a backward jump, and says whether the group should give way.
    #[inline]
    pub(super) fn should_yield(&mut self) -> bool {
        self.spent += 1;
        (self.polled.is_some() || self.spent >= FUEL) && self.decide_to_yield()
    }

    fn decide_to_yield(&mut self) -> bool {
        let changed = std::mem::take(&mut self.changed);
        self.saw_change |= changed;
        let changed = changed | std::mem::take(&mut self.stored_shared);
        let polled = self.polled.take();
        if polled.is_some() {
            self.spent += POLL_COST;
            self.polled_since_yield = true;
        }
        let repeated = std::mem::replace(&mut self.last_polled, polled) == polled;
        if self.spent < FUEL && (changed || !repeated) {
            return false;
        }
        let fenced = std::mem::take(&mut self.fenced);
        match (std::mem::take(&mut self.polled_since_yield), fenced) {
            (true, _) => {}
            // A fence makes compilers load again, so such a loop may be waiting on a plain load.
            (false, true) => (self.saw_change, self.recent_poll) = (true, TURNS_AFTER_POLL),
            (false, false) => self.worked = true,
        }
        self.spent = 0;
        true
    }

    /// Whether this turn ran out of fuel, and neither changed global memory nor read the clock.
    pub(super) fn only_computed(&self) -> bool {
        self.worked && !self.saw_change && !self.changed
    }

    pub(super) fn end_turn(&mut self) -> Turn {
        let saw_change = std::mem::take(&mut self.saw_change) | std::mem::take(&mut self.changed);
        self.stored_shared = false;
        self.recent_poll = self.recent_poll.saturating_sub(1);
        match (
            std::mem::take(&mut self.worked) || self.recent_poll == 0,
            saw_change,
        ) {
            (true, _) => Turn::Working,
            (false, true) => Turn::Polling,
            (false, false) => Turn::Idle,
        }
    }
}

pub(super) fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

//! The end of a datum: writing it back, and freeing its copies behind the work that uses them.

use std::mem::take;

use super::data::Instance;
use super::lanes::Lanes;
use super::memory::Memory;
use super::{Engine, Stamps};
use crate::error::Result;

/// The host waits while data is written back to it, so this much dropped data is left for later.
const UNWRITTEN_BYTES: usize = 64 << 20;
/// A small datum counts as this many bytes, so that their number is bounded too.
const LEAST_BYTES: usize = 64 << 10;

/// Dropped data that still has to be written back.
#[derive(Default)]
pub(super) struct Unwritten {
    slots: Vec<usize>,
    bytes: usize,
}

impl Unwritten {
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.bytes > UNWRITTEN_BYTES
    }
}

impl Engine {
    /// Gives up one hold on a datum. After the last, it is freed, or waits to be written back.
    pub(crate) fn release(&mut self, slot: usize) {
        self.data[slot].holders -= 1;
        if self.data[slot].holders > 0 {
            return;
        }
        if self.data[slot].owes_home() {
            self.unwritten.slots.push(slot);
            self.unwritten.bytes += self.data[slot]
                .bytes
                .clamp(LEAST_BYTES, UNWRITTEN_BYTES + 1);
        } else {
            self.discard(slot);
        }
    }

    /// Writes back the data that has been dropped. Dropping does not, since a handle may outlive
    /// the memory that a leaked flow had borrowed.
    pub(crate) fn write_back_dropped(&mut self) {
        for slot in take(&mut self.unwritten).slots {
            self.write_back(slot);
            self.discard(slot);
        }
    }

    fn discard(&mut self, slot: usize) {
        let owned = |copy: &&Instance| !matches!(copy.memory, Memory::Lent(_));
        let datum = &self.data[slot];
        let bytes = datum
            .bytes
            .saturating_mul(datum.copies.iter().filter(owned).count());
        self.free_after_window(slot, bytes);
    }

    pub(super) fn write_back(&mut self, slot: usize) {
        if self.data[slot].owes_home() {
            let written = self.bring_home(slot);
            written.unwrap_or_else(|cause| self.fail(None, cause));
        }
    }

    fn bring_home(&mut self, slot: usize) -> Result<()> {
        self.flush();
        let datum = &self.data[slot];
        if datum.has_queued_host_work {
            self.lanes.wait(datum.users())?;
        } else if self.can_panic {
            // Only then is it known that no kernel panicked on the way to these contents.
            self.lanes.wait([datum.writer])?;
        }
        match datum.copies[0].is_valid {
            true => Ok(()),
            false => self.fill(slot, 0),
        }
    }

    /// Frees a datum's copies behind the work that uses them, none of which may still be batched.
    pub(super) fn free(&mut self, slot: usize) {
        let datum = take(&mut self.data[slot]);
        self.free_slots.push(slot);
        let users = datum.users();
        self.free_copies(datum.copies, &users);
    }

    pub(super) fn free_copies(
        &mut self,
        copies: impl IntoIterator<Item = Instance>,
        users: &Stamps,
    ) {
        // A lane that waited for a long copy would hold up its tasks.
        let is_quick = !users
            .iter()
            .any(|user| Lanes::is_for_long_copies(user.lane));
        for Instance { memory, .. } in copies {
            match memory {
                Memory::Lent(None) => {}
                Memory::Pooled(_, lane)
                    if is_quick && self.lanes.follow(lane, users.iter().copied()).is_ok() =>
                {
                    self.lanes.stamp(lane);
                }
                _ => self.retired.push_back((users.clone(), memory)),
            }
        }
        self.reap();
    }

    /// Frees the retired memory whose work has finished.
    pub(super) fn reap(&mut self) {
        let mut is_over = |(users, _): &mut (Stamps, Memory)| {
            let mut finished = users.iter().map(|&user| self.lanes.has_finished(user));
            finished.all(|finished| matches!(finished, Ok(true)))
        };
        while let Some((_, memory)) = self.retired.pop_front_if(&mut is_over) {
            self.spares.offer(memory);
        }
    }
}

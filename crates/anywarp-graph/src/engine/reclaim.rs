//! Frees memory once the work that uses it has finished, without making the host wait.

use std::collections::VecDeque;

use anywarp_runtime::{Buffer, PinnedBuffer};

use super::data::Instance;
use super::ids::WorkIds;
use super::memory::Memory;
use super::streams::StreamPool;

const MAX_SPARE_BUFFERS: usize = 16;
const MAX_SPARE_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Reclaimer {
    /// Memory that cannot be freed in stream order, oldest first.
    pending: VecDeque<PendingFree>,
    /// Pinned memory that nothing uses any more. Pinning is slow, and unpinning waits for the whole
    /// device, so the latest few buffers are kept for new data of the same size.
    spare_pinned: VecDeque<PinnedBuffer<u8>>,
}

struct PendingFree {
    users: WorkIds,
    memory: Memory,
}

impl Reclaimer {
    /// Frees instances after `users`, none of which may still be held in the window.
    pub(super) fn free(
        &mut self,
        instances: impl Iterator<Item = Instance>,
        users: &WorkIds,
        streams: &mut StreamPool,
    ) {
        // A stream that waited for a long copy would hold up its tasks.
        let may_wait = !users.iter().any(|user| user.slot.is_for_long_copies());
        for Instance { memory, .. } in instances {
            match memory {
                Memory::Borrowed(None) => {}
                Memory::Pooled(_, slot)
                    if may_wait && streams.follow(slot, users.iter().copied()).is_ok() =>
                {
                    // Dropping the buffer queues its free on that stream.
                    streams.note_work(slot);
                }
                _ => {
                    let users = users.clone();
                    self.pending.push_back(PendingFree { users, memory });
                }
            }
        }
        self.collect(streams);
    }

    /// Frees the pending memory whose users have finished.
    pub(super) fn collect(&mut self, streams: &mut StreamPool) {
        let mut is_unused = |pending: &mut PendingFree| {
            let mut answers = pending.users.iter().map(|&user| streams.has_finished(user));
            answers.all(|has_finished| matches!(has_finished, Ok(true)))
        };
        while let Some(pending) = self.pending.pop_front_if(&mut is_unused) {
            if let Memory::Pinned(buffer) = pending.memory {
                self.keep_spare(buffer);
            }
        }
    }

    fn keep_spare(&mut self, buffer: PinnedBuffer<u8>) {
        let spares = &mut self.spare_pinned;
        spares.push_back(buffer);
        while spares.len() > MAX_SPARE_BUFFERS
            || spares.iter().map(Buffer::len).sum::<usize>() > MAX_SPARE_BYTES
        {
            spares.pop_front();
        }
    }

    /// A spare pinned buffer of exactly this size, and its address.
    pub(super) fn take_spare(&mut self, bytes: usize) -> Option<(u64, Memory)> {
        let index = self.spare_pinned.iter().position(|b| b.len() == bytes)?;
        let buffer = self.spare_pinned.remove(index)?;
        Some((buffer.address(), Memory::Pinned(buffer)))
    }

    /// Frees everything. All the flow's work must have finished.
    pub(super) fn clear(&mut self) {
        self.pending.clear();
        self.spare_pinned.clear();
    }

    /// Leaves the pending memory allocated, since its users may never be known to have finished.
    pub(super) fn leak(&mut self) {
        std::mem::forget(std::mem::take(&mut self.pending));
    }
}

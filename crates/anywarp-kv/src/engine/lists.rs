//! Gets the host's lists of addresses and blocks to the kernels.

use anywarp_runtime::{Buffer, Stream, Uses};

use super::{INLINE_WORDS, Launch, List};
use crate::Result;

/// A small transfer's lists then take one allocation.
const ROOM_FOR_LATER_LISTS: usize = 32;

/// The lists of one transfer. Those that fit travel in each launch's parameter, which costs
/// nothing. The rest are uploaded, once for all its launches.
#[derive(Debug, Default)]
pub(crate) struct Lists {
    inline: Vec<u64>,
    uploaded: Vec<Buffer<u64>>,
}

impl Lists {
    pub(crate) fn add(
        &mut self,
        stream: &Stream,
        entries: impl IntoIterator<Item = u64, IntoIter: ExactSizeIterator>,
    ) -> Result<List> {
        let entries = entries.into_iter();
        if self.inline.len() + entries.len() <= INLINE_WORDS {
            let list = List::in_plan(self.inline.len());
            if self.inline.is_empty() {
                self.inline = Vec::with_capacity(entries.len() + ROOM_FOR_LATER_LISTS);
            }
            self.inline.extend(entries);
            return Ok(list);
        }
        let buffer = stream.alloc_from(&Vec::from_iter(entries))?;
        let list = List::in_memory(buffer.address(), size_of::<u64>());
        self.uploaded.push(buffer);
        Ok(list)
    }

    /// Queues launches that were planned with these lists.
    ///
    /// # Safety
    ///
    /// Their job's two sides, slots and scales must be valid memory. `uses` must cover those of
    /// them that are the runtime's, and the destination must be exclusive.
    pub(crate) unsafe fn queue(
        &self,
        launches: &mut [Launch],
        stream: &Stream,
        uses: &Uses<'_>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the job.
        let queue = |launch: &mut Launch| unsafe { launch.queue(stream, uses.clone(), self) };
        launches.iter_mut().try_for_each(queue)
    }

    pub(super) fn inline(&self) -> &[u64] {
        &self.inline
    }

    pub(super) fn declare<'a>(&'a self, uses: &mut Uses<'a>) {
        for buffer in &self.uploaded {
            uses.reads(buffer);
        }
    }
}

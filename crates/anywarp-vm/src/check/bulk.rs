//! Shows a bulk copy to the checks, as reads and writes by the thread that issues it.
//!
//! The copy is ordered after all that its thread has done or acquired. The update of its `mbarrier`,
//! which follows as an instruction of its own, then releases it to the threads that wait there.
//! [`asynchronous`](super::asynchronous) finds the accesses that come before its end.

use super::access_pattern::{AccessPattern, LaneAccess};
use crate::TensorMap;
use crate::exec::{BulkCopy, Intent, Segment};
use crate::tensor_map::GRANULE;

/// Accesses of one size and kind to one segment, all by the copy's thread.
pub(super) struct BulkAccess {
    pub segment: Segment,
    pub intent: Intent,
    pub size: u8,
    /// Whether they read the copy's tensor map, and not its data.
    pub is_map: bool,
    pub pattern: AccessPattern,
    /// For each access of a write, the address that its bytes come from, if they do.
    pub sources: Vec<Option<u64>>,
}

/// All that a copy touches, with its reads first.
pub(super) fn accesses(copy: &BulkCopy) -> Vec<BulkAccess> {
    let mut list = AccessList {
        copy,
        accesses: Vec::new(),
    };
    if let Some(map) = copy.map {
        list.add(Intent::Read, map, TensorMap::BYTES as u64, None);
        list.accesses.iter_mut().for_each(|it| it.is_map = true);
    }
    for piece in &copy.pieces {
        if let Some(from) = piece.from {
            list.add(Intent::Read, from, piece.len, None);
        }
    }
    let intent = match copy.reduction {
        Some(_) => Intent::Update,
        None => Intent::Write,
    };
    for piece in &copy.pieces {
        list.add(intent, piece.to, piece.len, piece.from);
    }
    list.accesses
}

struct AccessList<'c> {
    copy: &'c BulkCopy,
    accesses: Vec<BulkAccess>,
}

impl AccessList<'_> {
    /// Adds a range, as aligned accesses that are as wide as they can be.
    fn add(&mut self, intent: Intent, start: u64, len: u64, source: Option<u64>) {
        let lane = self.copy.lane as u32;
        let mut done = 0;
        while done < len {
            let address = start + done;
            let size = 1
                << (address | GRANULE)
                    .trailing_zeros()
                    .min((len - done).ilog2());
            let access = self.list_for(intent, address, size);
            access.pattern.scattered.push(LaneAccess { address, lane });
            if intent == Intent::Write {
                access.sources.push(source.map(|source| source + done));
            }
            done += u64::from(size);
        }
    }

    #[inline]
    fn list_for(&mut self, intent: Intent, address: u64, size: u8) -> &mut BulkAccess {
        let index = self.accesses.iter().rposition(|access| {
            !access.is_map
                && access.intent == intent
                && access.size == size
                && access.segment.holds(address, 1)
        });
        let index = index.unwrap_or_else(|| {
            self.accesses.push(BulkAccess {
                segment: *self.copy.segment(address),
                intent,
                size,
                is_map: false,
                pattern: AccessPattern::default(),
                sources: Vec::new(),
            });
            self.accesses.len() - 1
        });
        &mut self.accesses[index]
    }
}

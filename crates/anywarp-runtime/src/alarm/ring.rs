//! A record for each piece of a scheduler's work, so that one failure hides no other.
//!
//! Records are given out in order, a block at a time, and a block is given back once all its work has
//! finished and been looked at.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anywarp_sys::CallError;
use parking_lot::Mutex;

use super::record::{Fields, RECORD_BYTES, RECORDS_PER_BLOCK, RecordPool, Report};

/// The blocks of a scheduler's unfinished work, oldest first.
pub(crate) struct RecordRing {
    pool: Arc<RecordPool>,
    blocks: Mutex<VecDeque<RecordBlock>>,
}

/// Dropping it frees its records, so no kernel that has the address of one may be left.
struct RecordBlock {
    pool: Arc<RecordPool>,
    addresses: Range<u64>,
}

impl RecordRing {
    pub(super) fn new(pool: &Arc<RecordPool>) -> Arc<Self> {
        Arc::new(Self {
            pool: Arc::clone(pool),
            blocks: Mutex::default(),
        })
    }

    /// Adds a block of clear records, and gives the addresses that they fill.
    pub(crate) fn grow(&self) -> Result<Range<u64>, CallError> {
        let first = self.pool.take_block()?;
        let addresses = first..first + RECORDS_PER_BLOCK * RECORD_BYTES;
        self.blocks.lock().push_back(RecordBlock {
            pool: Arc::clone(&self.pool),
            addresses: addresses.clone(),
        });
        Ok(addresses)
    }

    /// Gives back the blocks before that of the record `oldest`. The newest block always stays.
    pub(crate) fn release_before(&self, oldest: Option<u64>) {
        let mut blocks = self.blocks.lock();
        let has_oldest = |block: &RecordBlock| oldest.is_some_and(|a| block.addresses.contains(&a));
        while blocks.len() > 1 && !has_oldest(&blocks[0]) {
            blocks.pop_front();
        }
    }

    /// Gives back every block.
    pub(crate) fn release_all(&self) {
        self.blocks.lock().clear();
    }

    /// The oldest report that the scheduler has not taken.
    pub(super) fn first_report(&self) -> Option<Report> {
        let blocks = self.blocks.lock();
        let mut records = blocks.iter().flat_map(RecordBlock::records);
        records.find(|record| record.has_new_report())?.read()
    }
}

impl RecordBlock {
    fn records(&self) -> impl Iterator<Item = &Fields> {
        let addresses = self.addresses.clone().step_by(RECORD_BYTES as usize);
        // SAFETY: these are records of the pool, which this value keeps.
        addresses.map(|address| unsafe { Fields::at(address) })
    }
}

impl Drop for RecordBlock {
    fn drop(&mut self) {
        let raised = self.records().filter(|record| record.is_raised());
        raised.for_each(Fields::reset);
        self.pool.give_back_block(self.addresses.start);
    }
}

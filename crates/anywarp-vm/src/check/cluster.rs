//! What the observers of one cluster's blocks share: its barrier, and its distributed shared memory.
//!
//! A block's barrier does not end the races that another block can have in its memory. So where
//! blocks can reach one another's arrays, each array is checked as global memory is, with a history
//! that lasts as long as the cluster. Every strong access to it counts as having the cluster's
//! scope, since one multiprocessor performs them all. CUTLASS relies on that: it arrives at remote
//! barriers with the default scope, which is the block's.

use std::cell::{Ref, RefCell};
use std::ops::Range;

use super::access_pattern::AccessPattern;
use super::asynchronous::AsyncState;
use super::bitmap::Bitmap;
use super::happens_before::ReleaseClocks;
use super::race::{CurrentAccess, GlobalHistory};
use super::vector_clock::VectorClock;
use super::warpgroup::OperandReads;
use crate::exec::{Block, Grid, Segment};
use crate::ir::cluster::{rank_of, with_rank};
use crate::ir::{Extent, RESERVED_SHARED};
use crate::types::Space;

pub(super) struct ClusterState {
    /// The arrays of each block, by rank. It is empty if blocks cannot reach one another's.
    arrays: Vec<Vec<DistributedArray>>,
    /// What the `wgmma`s of each block may still read, by rank. Any block may overwrite that.
    pub operands: Vec<RefCell<OperandReads>>,
    /// What has been released through distributed shared memory, and through global memory if
    /// the kernel orders nothing beyond a cluster.
    pub released: RefCell<ReleaseClocks>,
    /// What the threads that have arrived at the barrier, or have exited, released.
    pub arrived: RefCell<VectorClock>,
    /// The same, when the barrier last opened.
    pub opened: RefCell<VectorClock>,
    pub asynchronous: RefCell<AsyncState>,
}

struct DistributedArray {
    addresses: Range<u64>,
    /// Cooperative groups count on the driver to have cleared its reserved memory.
    starts_written: bool,
    history: RefCell<Option<GlobalHistory>>,
    written: Bitmap,
}

impl ClusterState {
    pub(super) fn new(grid: &Grid<'_>) -> Self {
        let arrays_of = |rank| {
            let array = |extent: &Extent| {
                let start = with_rank(extent.addresses(Space::Shared).start, rank);
                let addresses = start..start + u64::from(extent.len);
                DistributedArray {
                    starts_written: extent.address == RESERVED_SHARED.start,
                    history: RefCell::default(),
                    written: Bitmap::new(addresses.clone()),
                    addresses,
                }
            };
            grid.shared.iter().map(array).collect()
        };
        let ranks = (0..grid.clusters.blocks).filter(|_| grid.clusters.share_memory);
        Self {
            arrays: ranks.map(arrays_of).collect(),
            operands: (0..grid.clusters.blocks)
                .map(|_| RefCell::default())
                .collect(),
            released: RefCell::default(),
            arrived: RefCell::default(),
            opened: RefCell::default(),
            asynchronous: RefCell::default(),
        }
    }

    /// Resets the state for a new cluster.
    pub(super) fn start(&self) {
        self.released.borrow_mut().clear();
        self.arrived.take();
        self.opened.take();
        for array in self.arrays.iter().flatten() {
            array.history.take();
            match array.starts_written {
                true => array.written.insert(array.addresses.clone()),
                false => array.written.remove(array.addresses.clone()),
            }
        }
    }

    pub(super) fn open_barrier(&self) {
        self.opened.replace(self.arrived.borrow().clone());
        let relaxed = &mut self.asynchronous.borrow_mut().relaxed_arrivals;
        relaxed.opened.assign(&relaxed.arrived);
    }

    /// Checks and records an access to distributed shared memory.
    pub(super) fn record(
        &self,
        segment: &Segment,
        current: &mut CurrentAccess<'_>,
        pattern: &AccessPattern,
    ) {
        let array = self.array(segment);
        let mut history = array.history.borrow_mut();
        let history = history.get_or_insert_with(|| GlobalHistory::new(array.addresses.clone()));
        current.is_shared = false;
        history.record(current, pattern);
    }

    /// What the `wgmma`s of the block that has this shared segment may still read.
    #[inline]
    pub(super) fn operands_in(
        &self,
        block: &Block<'_>,
        segment: &Segment,
    ) -> Ref<'_, OperandReads> {
        self.operands[block.owner(segment.start)].borrow()
    }

    /// The written bytes of an array in distributed shared memory.
    pub(super) fn written(&self, segment: &Segment) -> &Bitmap {
        &self.array(segment).written
    }

    fn array(&self, segment: &Segment) -> &DistributedArray {
        let rank = rank_of(segment.start).expect("a canonical address has a tag");
        &self.arrays[rank][segment.index as usize]
    }
}

//! What the interpreter tells whoever watches a launch. It knows nothing else of the checker.

use super::batch::{Batch, Intent};
use super::block::{Block, ExecResult};
use super::bulk::BulkCopy;
use super::grid::Grid;
use super::mask::Mask;
use super::warpgroup::OperandRead;
use crate::ir::{
    Access, Barrier, BulkOrder, Collective, Copies, GridDependency, RegisterUse, Scope,
    WarpgroupOrder, WarpgroupProduct,
};

/// Watches a whole launch. All of the launch's host threads share it.
pub(crate) trait LaunchObserver: Sync {
    /// Makes an observer for each block of one resident cluster, by rank. They also watch each
    /// cluster that later takes its place.
    fn block_observers<'a>(&'a self, grid: &'a Grid<'a>) -> Vec<Box<dyn BlockObserver + 'a>>;

    /// Whether the launch should end before its remaining blocks have run.
    fn should_stop(&self) -> bool;
}

/// Receives the events of one resident block, on the host thread that runs it.
pub(crate) trait BlockObserver {
    /// Whether it needs [`Event::Execute`].
    fn follows_values(&self) -> bool;

    /// `block` gives the instruction, the active lanes and the registers. An error ends the launch.
    fn observe(&mut self, block: &Block<'_>, event: &Event<'_>) -> ExecResult;
}

/// Something that a block's threads do which orders memory or touches it.
pub(crate) enum Event<'a> {
    /// All blocks of a cluster start, from rank 0, before any of them runs.
    Start,
    /// Threads exit. When none is left in [`Block::live`], a GPU would take the block's shared memory
    /// away.
    Exit { lanes: &'a Mask },
    /// The active lanes are about to run the current instruction. Sent only if the observer
    /// [follows values](BlockObserver::follows_values).
    Execute,
    /// The batch's lanes are about to access memory, which is in bounds. A shared segment has its
    /// [canonical address](Block::canonical_address).
    Access {
        access: &'a Access,
        intent: Intent,
        batch: &'a Batch,
        /// What a write stores: `access.size` bytes at each lane's index.
        data: &'a [u8],
    },
    /// The last `Access`, which was not weak, has taken effect.
    Accessed,
    /// The active lanes run a fence.
    Fence { scope: Scope },
    /// The active lanes group their asynchronous copies, or wait for them.
    Copies(Copies),
    /// The active lanes run `griddepcontrol`.
    GridDependency(GridDependency),
    /// A warpgroup starts a product. Its operands in shared memory have been sent as `Access`es.
    WarpgroupProduct {
        warpgroup: usize,
        product: &'a WarpgroupProduct,
        a: Option<&'a OperandRead>,
        b: &'a OperandRead,
    },
    /// The active warps do something that matters to their products in flight.
    WarpgroupOrder(WarpgroupOrder),
    /// The active lanes are about to touch registers that a product may use.
    RegisterUse(&'a RegisterUse),
    /// One thread is about to make a bulk copy, which is in bounds. If that completes on a barrier,
    /// the next `Access` of its block is the update of that barrier.
    Bulk(&'a BulkCopy),
    /// The active lanes group their bulk copies, wait for them, or run a proxy fence.
    BulkOrder(BulkOrder),
    /// Lanes arrive at their cluster's barrier.
    ClusterArrive { lanes: &'a Mask, releases: bool },
    /// The cluster's barrier opens. Only the observer of rank 0 is told.
    ClusterOpen,
    /// Lanes end their wait for the cluster's barrier, which has opened since they arrived.
    ClusterPass { lanes: &'a Mask },
    /// Lanes reach a barrier, at the current instruction.
    Arrive {
        id: usize,
        barrier: Barrier,
        lanes: &'a Mask,
        whole_block: bool,
    },
    /// A barrier opens. `released` leaves out lanes that only arrived and did not wait.
    Pass {
        id: usize,
        arrived: &'a Mask,
        released: &'a Mask,
    },
    /// In each warp, these lanes complete an operation together. Its mask was `named`.
    Meet {
        operation: Collective,
        lanes: &'a Mask,
        named: u32,
    },
}

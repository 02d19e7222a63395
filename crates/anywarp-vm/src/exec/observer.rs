//! What the interpreter tells whoever watches a launch. It knows nothing else of the checker.

use super::batch::{Batch, Intent};
use super::block::{Block, ExecResult};
use super::grid::Grid;
use super::mask::Mask;
use super::warpgroup::OperandRead;
use crate::ir::{
    Access, Barrier, Collective, Copies, RegisterUse, Scope, WarpgroupOrder, WarpgroupProduct,
};

/// Watches a whole launch. All of the launch's host threads share it.
pub(crate) trait LaunchObserver: Sync {
    /// Makes the observer of one resident block, and of each block that later takes its place.
    fn block_observer<'a>(&'a self, grid: &'a Grid<'a>) -> Box<dyn BlockObserver + 'a>;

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
    Start,
    /// The active lanes are about to run the current instruction. Sent only if the observer
    /// [follows values](BlockObserver::follows_values).
    Execute,
    /// The batch's lanes are about to access memory, which is in bounds.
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
    Fence {
        scope: Scope,
    },
    /// The active lanes group their asynchronous copies, or wait for them.
    Copies(Copies),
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

//! Spares observers the several ways in which a cluster's blocks can say the same thing.
//!
//! A byte of shared memory has an address with a tag and one without, and the cluster's scope is the
//! block's if a cluster has one block. Only a module that names clusters pays for the translation.

use super::batch::Batch;
use super::block::{Block, ExecResult};
use super::observer::{BlockObserver, Event};
use crate::ReportKind;
use crate::ir::cluster::{TAG_BITS, rank_of, with_rank};
use crate::ir::{Access, Scope};
use crate::types::Space;

/// Gives an observer each access with its canonical address, and the scope that it has in this launch.
pub(super) struct Canonical<'a>(pub Box<dyn BlockObserver + 'a>);

impl BlockObserver for Canonical<'_> {
    fn follows_values(&self) -> bool {
        self.0.follows_values()
    }

    fn observe(&mut self, block: &Block<'_>, event: &Event<'_>) -> ExecResult {
        let clusters = &block.grid.clusters;
        let narrowest = |scope| match scope {
            Scope::Cluster if !clusters.are_used() => Scope::Block,
            other => other,
        };
        match *event {
            Event::Fence { scope } => {
                let scope = narrowest(scope);
                self.0.observe(block, &Event::Fence { scope })
            }
            Event::Access {
                access,
                intent,
                batch,
                data,
            } => {
                let mut access = *access;
                let mut batch = *batch;
                access.scope = narrowest(access.scope);
                if batch.segment.space == Space::Shared {
                    batch.segment.start = block.canonical_address(batch.segment.start);
                    if clusters.share_memory {
                        check_window(block, &access, &batch)?;
                        // `check::cluster` says why.
                        access.scope = access.scope.max(Scope::Cluster);
                    }
                }
                self.0.observe(
                    block,
                    &Event::Access {
                        access: &access,
                        intent,
                        batch: &batch,
                        data,
                    },
                )
            }
            _ => self.0.observe(block, event),
        }
    }
}

/// Finds an instruction for the block's own shared memory whose address is in another block.
fn check_window(block: &Block<'_>, access: &Access, batch: &Batch) -> ExecResult {
    let role = block.function.code[block.pc as usize].origin.role;
    if access.space != Space::Shared || role.names_cluster || block.owns(batch.segment.start) {
        return Ok(());
    }
    let message = format!(
        "an access to {} needs `.shared::cluster`, since `.shared` is the block's own memory",
        block.describe(&batch.segment)
    );
    let lane = block.batch_lanes(batch).first();
    Err(block.fault(ReportKind::OutOfBounds, lane, message))
}

impl Block<'_> {
    /// The one address by which observers know a byte of shared memory. If blocks can reach one
    /// another's memory it has the owner's tag, and otherwise none.
    pub(crate) fn canonical_address(&self, address: u64) -> u64 {
        match (rank_of(address), self.grid.clusters.share_memory) {
            (None, true) => with_rank(address, self.rank),
            (Some(0), false) if self.grid.program.has_tags => address & !TAG_BITS,
            _ => address,
        }
    }
}

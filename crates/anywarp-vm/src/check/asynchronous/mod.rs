//! Bulk copies that are in flight, proxy fences, and the end of a block's shared memory.
//!
//! The interpreter makes a bulk copy at once, and the race detector sees its accesses then. That
//! finds the accesses that are not ordered with the copy's *start*. This module finds those that are
//! ordered after its start, but not after its end.
//!
//! # Design
//!
//! - A copy is a numbered step of a [`Timeline`](timeline::Timeline): a phase of an `mbarrier`, or a
//!   bulk group of one thread. A timeline lists the waits that have seen its steps end. A copy is
//!   *over* for a thread if one of those waits happens before what that thread does next.
//! - `claims` lists the bytes that each copy reads and writes. An access that conflicts with a claim
//!   is a race unless the copy is over.
//! - `barriers` counts the phases of each `mbarrier`. A copy belongs to the phase that its bytes are
//!   counted in. So if a barrier expects too few, a copy falls in a phase that nobody waits for.
//! - `proxy` finds ordinary writes that a copy or a `wgmma` reads with no proxy fence in between.
//! - `lifetime` finds accesses to another block's memory that are not ordered before that block's exit.
//!
//! # Example
//!
//! ```text
//! cp.async.bulk [out], [tile], 256;     // claims `tile` and `out`, for group 1
//! cp.async.bulk.commit_group;
//! cp.async.bulk.wait_group.read 0;      // ends step 1 of the thread's reads
//! st.shared [tile], 0;                  // fine
//! ld.global r, [out];                   // a race: nothing has ended step 1 of its writes
//! ```

mod barriers;
mod claims;
mod lifetime;
mod proxy;
mod timeline;

pub(super) use claims::{Claims, Transfer};
pub(super) use lifetime::RemoteAccess;
pub(super) use timeline::BulkGroups;

use self::barriers::Barriers;
use self::lifetime::{Lifetime, RelaxedArrivals};
use self::proxy::{ProxyFences, UnfencedWrites};

/// The state of one cluster.
#[derive(Default)]
pub(super) struct AsyncState {
    /// By rank.
    pub memories: Vec<SharedMemory>,
    pub fences: ProxyFences,
    pub relaxed_arrivals: RelaxedArrivals,
    /// How many blocks have exited. One that ran out of epochs is not counted, since its last waits
    /// are unknown.
    pub exited: usize,
}

/// The state of one block's shared memory, which any block of its cluster may use.
#[derive(Default)]
pub(super) struct SharedMemory {
    pub claims: Claims,
    pub barriers: Barriers,
    pub unfenced: UnfencedWrites,
    pub lifetime: Lifetime,
}

impl AsyncState {
    pub(super) fn new(blocks: usize) -> Self {
        Self {
            memories: (0..blocks).map(|_| SharedMemory::default()).collect(),
            ..Self::default()
        }
    }
}

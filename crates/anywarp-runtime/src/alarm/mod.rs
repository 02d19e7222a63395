//! How a kernel's failure reaches the work that it poisoned, and no other.
//!
//! `trap` would kill the context, so a failing kernel writes a report to a *record* in pinned
//! memory, which the host reads after a wait with no driver call. The launches that share a record
//! are a *series*: a stream's kernels, or a graph's runs. Each launch has a
//! *position* in its series, and the report says which one failed first.
//!
//! The host learns of a failure only after it has queued the work that follows. So it keeps, for
//! each stream ([`History`]), event ([`Stamp`]) and range of memory ([`Contents`]), a *provenance*:
//! the launches that it depends on. Work inherits the provenance of its stream, of the events that
//! it waits for and of the bytes that it reads, and passes that on to the bytes that it writes.
//!
//! | call | provenance afterwards |
//! |---|---|
//! | `a` launches a kernel that writes `x` | `a`, `x`: a's series up to 1 |
//! | `a` launches one that writes `y`, and will fail | `a`, `y`: a's series up to 2 |
//! | `b` copies `x` to `u`, and `c` copies `y` to `v` | `b`, `u`: up to 1. `c`, `v`: up to 2 |
//!
//! The record then says 2. Waits for `a` and `c`, and downloads of `y` and `v`, fail. Those for `b`,
//! `x` and `u` succeed, and note position 1 as *verified*, which drops it from every provenance.
//!
//! A failure is *delivered* when a wait returns it as an error. A stream or a buffer delivers a
//! failure once to each thread. After the first delivery, new work no longer inherits the failure,
//! so that the program can go on. But on a stream that had poisoned work, it stays *pending* until it
//! has been delivered through that stream, and to each thread that launched there. So one thread's
//! wait never takes another's error away.
//!
//! This module knows nothing of streams, buffers or graphs. They use it in `stream/failures.rs`,
//! `memory/host_read.rs` and `graph/runs.rs`, and schedulers do in `raw/monitor.rs`.

mod contents;
mod failure;
mod history;
mod id;
mod provenance;
mod record;
mod registry;
mod ring;
mod series;

pub(crate) use self::contents::Contents;
use self::failure::Failure;
pub(crate) use self::failure::{Launcher, Subject};
pub(crate) use self::history::{History, Stamp};
pub(crate) use self::id::ThreadId;
pub(crate) use self::provenance::{Launches, Provenance};
pub use self::record::FailureTag;
pub(crate) use self::record::{Fields, RECORD_BYTES, Record, pack};
pub(crate) use self::registry::Alarms;
pub(crate) use self::ring::RecordRing;
pub(crate) use self::series::{End, Kind, Series};
use crate::{Error, Result};

/// The most failures that one stream, buffer or device keeps for a later wait. A wait returns only
/// one, and a program that never waits must not run out of memory.
const MOST_FAILURES: usize = 16;

/// What a wait returns: the first of the failures that it delivers, if there are any.
#[derive(Default)]
pub(crate) struct WaitOutcome(Option<Error>);

impl WaitOutcome {
    fn add(&mut self, failure: &Failure) {
        self.0.get_or_insert_with(|| failure.error());
    }

    pub(crate) fn is_ok(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(crate) fn into_result(self) -> Result<()> {
        self.0.map_or(Ok(()), Err)
    }
}

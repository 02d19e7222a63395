//! How a kernel's failure reaches the work that it poisoned, and no other.
//!
//! `trap` would kill the context, so a failing kernel writes a report to a *record* in pinned
//! memory, which the host reads after a wait with no driver call. The launches that share a record
//! are a *series*: a stream's kernels, a graph's runs, or a scheduler's tasks. Each launch has a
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
//! A stream or a buffer gives a failure once to each thread. After any of them has given it, new
//! work no longer inherits it, so that the program can go on. But a stream that had poisoned work
//! *owes* the failure until it has been given through that stream, and to each thread that launched
//! there. So one thread's wait never takes another's error away.

mod contents;
mod failure;
mod history;
mod id;
mod monitor;
mod provenance;
mod record;
mod registry;
mod runs;
mod series;
mod waits;

use std::sync::atomic::Ordering;

pub(crate) use self::contents::Contents;
use self::failure::Failure;
pub(crate) use self::history::{History, Stamp};
pub(crate) use self::id::ThreadId;
pub use self::monitor::{FailureMonitor, FailureTag};
pub(crate) use self::provenance::Provenance;
pub(crate) use self::registry::Alarms;
pub(crate) use self::runs::Runs;
pub(crate) use self::waits::HostRead;
use crate::raw::{Mode, StreamExt};
use crate::stream::Sink;
use crate::{Error, Result, Stream};

/// The most failures that one stream, buffer or device keeps for a later wait. A wait gives only
/// one, and a program that never waits must not run out of memory.
const MOST_FAILURES: usize = 16;

impl Stream {
    /// Two values, `word` and `table`, by which the next kernel that is launched on this stream can
    /// report one of `messages`.
    ///
    /// To report message `i`, a thread does `atomicCAS(word, 0, table + 16 * i)`, and must store
    /// nothing else there. The waits and downloads that follow the kernel then give
    /// [`Error::Kernel`].
    #[inline]
    pub fn alarm(&self, messages: &'static [&'static str]) -> Result<[u64; 2]> {
        const { assert!(size_of::<&str>() == 16) };
        let (record, number) = match FailureTag(self.queue.tag.load(Ordering::Relaxed)).parts() {
            Some(parts) => parts,
            None => self.next_record()?,
        };
        Ok([record, record::pack(messages.as_ptr() as u64, number)])
    }

    #[inline]
    fn next_record(&self) -> Result<(u64, u16)> {
        let alarms = &self.core.alarms;
        let record = match &self.queue.sink {
            Sink::Capture(capture) => Ok((capture.record_address(self)?, 0)),
            _ if self.mode()? == Mode::Running => {
                self.queue.history.next_launch(alarms, &self.queue.timeline)
            }
            _ => alarms.unseen_record().map(|address| (address, 0)),
        };
        record.map_err(|error| self.core.explain(error))
    }

    /// Stops the failures of the kernels that the stream's work depends on so far from poisoning its
    /// later work. This is for a stream that serves unrelated requests in turn.
    ///
    /// Events that have been recorded, and buffers that have been written, keep their failures.
    pub fn forget_failures(&self) {
        self.queue.history.restart();
    }
}

/// The error, if any, that a wait ends with: the first of the failures that it gives.
#[derive(Default)]
struct Verdict(Option<Error>);

impl Verdict {
    fn add(&mut self, failure: &Failure) {
        self.0.get_or_insert_with(|| failure.error());
    }

    fn is_clear(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    fn into_result(self) -> Result<()> {
        self.0.map_or(Ok(()), Err)
    }
}

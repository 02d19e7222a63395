//! Numbers for threads and streams, which are never used again.

use std::sync::atomic::{AtomicU64, Ordering};

fn fresh() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Like the standard library's, and cheap enough to read in every launch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ThreadId(u64);

impl ThreadId {
    #[inline]
    pub(crate) fn current() -> Self {
        thread_local! {
            static CURRENT: ThreadId = ThreadId(fresh());
        }
        CURRENT.with(|&id| id)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct StreamId(u64);

pub(super) struct AtomicStreamId(AtomicU64);

impl AtomicStreamId {
    pub(super) fn new() -> Self {
        Self(AtomicU64::new(fresh()))
    }

    #[inline]
    pub(super) fn get(&self) -> StreamId {
        StreamId(self.0.load(Ordering::Relaxed))
    }

    pub(super) fn renew(&self) {
        self.0.store(fresh(), Ordering::Relaxed);
    }
}

//! A name for the calling thread.

use std::cell::Cell;

use crate::registry::unique_id;

/// Names a thread.
///
/// This crate's thread-locals have no destructors, because programs call the driver from their
/// own, and from `atexit`, when ours would be gone.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ThreadId(usize);

impl ThreadId {
    pub(crate) fn current() -> Self {
        thread_local!(static CURRENT: Cell<usize> = Cell::new(unique_id()));
        Self(CURRENT.get())
    }
}

//! The objects that a library gives out.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

/// What a program holds in place of a pointer. No two objects ever have the same one, so a handle
/// that is used after its destruction is refused.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handle(usize);

pub(crate) struct Handles<T>(Mutex<BTreeMap<Handle, T>>);

impl<T> Handles<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub(crate) fn insert(&self, object: T) -> Handle {
        // Bindings may expect the alignment of a pointer.
        const STEP: usize = 16;
        static NEXT: AtomicUsize = AtomicUsize::new(STEP);
        let handle = Handle(NEXT.fetch_add(STEP, Ordering::Relaxed));
        self.0.lock().insert(handle, object);
        handle
    }

    pub(crate) fn remove(&self, handle: Handle) -> Option<T> {
        self.0.lock().remove(&handle)
    }

    /// Uses an object. Every other handle is locked meanwhile.
    pub(crate) fn with<R>(&self, handle: Handle, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.lock().get_mut(&handle).map(action)
    }
}

//! The tables that turn CUDA's opaque handles into objects.

use std::hash::Hash;
use std::sync::atomic::{AtomicUsize, Ordering};

use anywarp_sys::Status;
use rustc_hash::FxHashMap;

use crate::Result;

/// Objects of one kind, by handle.
///
/// Handles are never reused, even between kinds, so a stale or mistaken one is always an error.
pub(crate) struct Registry<H, T> {
    objects: FxHashMap<H, T>,
    wrap: fn(usize) -> H,
    /// The error for a handle that is not here.
    unknown: Status,
}

impl<H: Copy + Eq + Hash, T> Registry<H, T> {
    pub(crate) fn new(wrap: fn(usize) -> H, unknown: Status) -> Self {
        Self {
            objects: FxHashMap::default(),
            wrap,
            unknown,
        }
    }

    /// A handle for an object that [`insert`](Self::insert) will bring.
    pub(crate) fn reserve(&self) -> H {
        (self.wrap)(unique_id())
    }

    pub(crate) fn insert(&mut self, handle: H, object: T) {
        self.objects.insert(handle, object);
    }

    pub(crate) fn add(&mut self, object: T) -> H {
        let handle = self.reserve();
        self.insert(handle, object);
        handle
    }

    pub(crate) fn get(&self, handle: H) -> Result<&T> {
        self.objects.get(&handle).ok_or(self.unknown)
    }

    pub(crate) fn get_mut(&mut self, handle: H) -> Result<&mut T> {
        self.objects.get_mut(&handle).ok_or(self.unknown)
    }

    pub(crate) fn remove(&mut self, handle: H) -> Result<T> {
        self.objects.remove(&handle).ok_or(self.unknown)
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        self.objects.retain(|_, object| keep(object));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (H, &T)> {
        self.objects
            .iter()
            .map(|(handle, object)| (*handle, object))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.objects.values_mut()
    }

    /// The handles of the objects that pass a test.
    pub(crate) fn select(&self, test: impl Fn(&T) -> bool) -> Vec<H> {
        self.iter()
            .filter(|(_, object)| test(object))
            .map(|(handle, _)| handle)
            .collect()
    }
}

/// A number that is never given again. It is aligned like a pointer, as bindings may assume.
pub(crate) fn unique_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1_0000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

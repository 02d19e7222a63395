//! A large array of which only the parts in use exist.

use std::sync::OnceLock;

/// Slots in a directory.
const DIRECTORY_SLOTS: usize = 256;

type Directory<T> = Box<[OnceLock<T>]>;

/// Slots that any thread may fill, once. An empty one costs a sixteenth of a byte.
pub(super) struct SparseArray<T> {
    directories: Box<[OnceLock<Directory<T>>]>,
    len: usize,
}

impl<T> SparseArray<T> {
    pub(super) fn new(len: usize) -> Self {
        Self {
            directories: empty_slots(len.div_ceil(DIRECTORY_SLOTS)),
            len,
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> Option<&T> {
        self.directories[index / DIRECTORY_SLOTS].get()?[index % DIRECTORY_SLOTS].get()
    }

    #[inline(always)]
    pub(super) fn get_or_init(&self, index: usize, make: impl FnOnce() -> T) -> &T {
        let directory = self.directories[index / DIRECTORY_SLOTS]
            .get_or_init(|| empty_slots(self.len.min(DIRECTORY_SLOTS)));
        directory[index % DIRECTORY_SLOTS].get_or_init(make)
    }

    /// The filled slots, in order, each with its index.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        filled(&self.directories).flat_map(|(high, directory)| {
            filled(directory).map(move |(low, value)| (high * DIRECTORY_SLOTS + low, value))
        })
    }
}

fn empty_slots<T>(len: usize) -> Box<[OnceLock<T>]> {
    (0..len).map(|_| OnceLock::new()).collect()
}

fn filled<T>(slots: &[OnceLock<T>]) -> impl Iterator<Item = (usize, &T)> {
    let slots = slots.iter().enumerate();
    slots.filter_map(|(index, slot)| Some((index, slot.get()?)))
}

//! What a program has advised about the pages of a managed allocation.

use std::ops::Range;

use anywarp_sys::Device;
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

/// The value of each hint, for the pages of one allocation that have been given it.
#[derive(Default)]
pub(crate) struct Hints(FxHashMap<Hint, RangeMap<u64, i32>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Hint {
    ReadMostly,
    PreferredLocation,
    LastPrefetch,
    AccessedBy(Device),
}

impl Hints {
    /// Gives a hint to some pages or, with `None`, takes it away.
    pub(crate) fn set(&mut self, hint: Hint, pages: Range<u64>, value: Option<i32>) {
        let values = self.0.entry(hint).or_default();
        match value {
            Some(value) => values.insert(pages, value),
            None => values.remove(pages),
        }
    }

    /// A hint's value, if every one of the pages has the same.
    pub(crate) fn get(&self, hint: Hint, pages: &Range<u64>) -> Option<i32> {
        let (alike, &value) = self.0.get(&hint)?.get_key_value(&pages.start)?;
        (alike.end >= pages.end).then_some(value)
    }

    /// The devices that are said to access every one of the pages, in no order.
    pub(crate) fn accessors(&self, pages: &Range<u64>) -> Vec<Device> {
        let given = self
            .0
            .keys()
            .filter(|hint| matches!(hint, Hint::AccessedBy(_)));
        given.filter_map(|&hint| self.get(hint, pages)).collect()
    }
}

//! The record of what a routine did to one region.

use std::ffi::CStr;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use anywarp_sys::routine::Direction;
use anywarp_vm::{Region, Stage};

use crate::races::{AccessMode, RegionAccess};
use crate::ranges::coalesce;

/// An argument of a library call, and what is done to it. It is shown as "reads `A`".
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub(super) name: &'static CStr,
    pub(super) direction: Direction,
}

pub(super) struct RegionUsage {
    pub(super) region: Arc<Region>,
    /// In the order of their starts.
    uses: Vec<(Operand, Range<u64>)>,
}

impl Operand {
    pub(super) fn is_written(self) -> bool {
        self.direction == Direction::Write
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.is_written() { "writes" } else { "reads" };
        write!(f, "{verb} `{}`", self.name.to_string_lossy())
    }
}

impl RegionUsage {
    pub(super) fn new(region: Arc<Region>, mut uses: Vec<(Operand, Range<u64>)>) -> Self {
        uses.sort_by_key(|(_, addresses)| addresses.start);
        Self { region, uses }
    }

    /// An output that overlaps an input or another output, with the addresses that they share. The
    /// routine has copied its inputs first, but a GPU would read and write them at once.
    pub(super) fn overlap(&self) -> Option<([Operand; 2], Range<u64>)> {
        // The read and the write that reach furthest so far, with their ends.
        let (mut read, mut write) = (None, None);
        for &(operand, Range { start, end }) in &self.uses {
            let (rivals, furthest) = match operand.direction {
                Direction::Read => ([write, None], &mut read),
                Direction::Write => ([write, read], &mut write),
                Direction::Update => continue,
            };
            let mut rivals = rivals.into_iter().flatten();
            if let Some((rival, reach)) = rivals.find(|&(_, reach)| reach > start) {
                return Some(([rival, operand], start..end.min(reach)));
            }
            if furthest.is_none_or(|(_, reach)| reach < end) {
                *furthest = Some((operand, end));
            }
        }
        None
    }

    /// Its reads or its writes, as the search for races between tasks takes them.
    pub(super) fn access(&self, mode: AccessMode) -> Option<RegionAccess> {
        let uses = self.uses.iter();
        let in_mode = uses.filter(|(operand, _)| operand.is_written() == mode.writes());
        let ranges = coalesce(in_mode.map(|(_, addresses)| addresses.clone()));
        (!ranges.is_empty()).then(|| RegionAccess {
            region: Arc::clone(&self.region),
            mode,
            stage: Stage::Rest,
            ranges,
            location: None,
        })
    }
}

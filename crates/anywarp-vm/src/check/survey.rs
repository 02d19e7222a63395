//! Turns a function's [`Survey`] into the allocations that it may touch in one launch.

use crate::Region;
use crate::exec::Grid;
use crate::ir::Symbol;
pub(super) use crate::ir::survey::Reach;
use crate::ir::survey::{ANYWHERE, Root, Roots, Survey, WINDOW};

/// The addresses at which some allocations start; `None` for all of them.
pub(super) struct Allocations(Option<Vec<u64>>);

impl Allocations {
    pub(super) const ANY: Self = Self(None);

    pub(super) fn contains(&self, region: &Region) -> bool {
        self.0
            .as_ref()
            .is_none_or(|starts| starts.contains(&region.address()))
    }
}

impl FromIterator<Self> for Allocations {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let parts: Option<Vec<_>> = parts.into_iter().map(|part| part.0).collect();
        Self(parts.map(|parts| parts.concat()))
    }
}

impl Survey {
    /// The allocations that the function may write in this launch.
    pub(super) fn written(&self, grid: &Grid<'_>) -> Allocations {
        self.resolve(&self.stores, grid)
    }

    /// Those that it may touch other than atomically.
    pub(super) fn plain(&self, grid: &Grid<'_>) -> Allocations {
        self.resolve(&self.plain_accesses, grid)
    }

    fn resolve(&self, accesses: &[Roots], grid: &Grid<'_>) -> Allocations {
        let address = |root: Root| match root {
            Root::Variable(index) => Some(grid.instance.address_of(Symbol::Variable(index))),
            Root::Param(offset) => {
                let bytes = grid.launch.params.get(offset as usize..)?.first_chunk()?;
                Some(u64::from_le_bytes(*bytes))
            }
        };
        let mut targets = Vec::new();
        for &roots in accesses {
            let members = (0..self.roots.len()).filter(|index| roots >> index & 1 != 0);
            let before = targets.len();
            for address in members.filter_map(|index| address(self.roots[index])) {
                // A pointer may also be just past the end of its allocation.
                let ends = [address, address.wrapping_sub(1)].into_iter();
                let regions = ends.filter_map(|end| grid.instance.memory().find(end));
                targets.extend(regions.map(|region| region.address()));
            }
            if roots & ANYWHERE != 0 || (targets.len() == before && roots & WINDOW == 0) {
                return Allocations::ANY;
            }
        }
        Allocations(Some(targets))
    }
}

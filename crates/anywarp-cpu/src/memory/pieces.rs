//! Allocations that a program's own allocator carves up.
//!
//! Once a piece of an allocation has been marked, each context's table holds a region for every
//! piece in place of the whole. So a kernel's access outside the pieces is out of bounds, and one to
//! a freed piece is a use after free, at no cost to the kernel. Copies and the search for races
//! still know the memory as one allocation.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anywarp_sys::Status;
use anywarp_vm::{Memory, Region};

use super::{Allocation, Allocator};
use crate::Result;

#[derive(Default)]
pub(super) enum Carving {
    /// No piece has been marked.
    #[default]
    Whole,
    Pieces(BTreeMap<u64, Arc<Region>>),
    /// Marks are ignored, because one could not take effect in order.
    Abandoned,
}

impl Allocation {
    /// Whether marks still have any effect.
    pub(crate) fn takes_marks(&self) -> bool {
        !matches!(self.carving, Carving::Abandoned)
    }

    /// Whether kernels can now reach any byte of a range.
    pub(crate) fn exposes(&self, range: &Range<u64>) -> bool {
        match &self.carving {
            Carving::Pieces(pieces) => overlapping(pieces, range).next().is_some(),
            _ => true,
        }
    }

    /// The piece that holds a byte.
    pub(crate) fn piece_holding(&self, address: u64) -> Option<Range<u64>> {
        let Carving::Pieces(pieces) = &self.carving else {
            return None;
        };
        overlapping(pieces, &(address..address + 1)).next()
    }
}

fn overlapping<'a>(
    pieces: &'a BTreeMap<u64, Arc<Region>>,
    range: &Range<u64>,
) -> impl Iterator<Item = Range<u64>> + use<'a> {
    let start = range.start;
    let below = pieces.range(..range.end).rev();
    below
        .map(|(_, piece)| piece.addresses())
        .take_while(move |piece| piece.end > start)
}

impl Allocator<'_> {
    /// Makes a range of the allocation at `pool` a piece, in place of any that it overlaps.
    pub(crate) fn add_piece(&mut self, pool: u64, range: Range<u64>) -> Result {
        if matches!(self.allocations.at(pool)?.carving, Carving::Whole) {
            self.tables_of(pool)
                .for_each(|table| drop(table.withdraw(pool)));
            self.allocations.at(pool)?.carving = Carving::Pieces(BTreeMap::new());
        }
        let replaced: Vec<_> = overlapping(self.pieces_of(pool)?, &range).collect();
        for piece in replaced {
            self.pieces_of(pool)?.remove(&piece.start);
            self.tables_of(pool)
                .for_each(|table| drop(table.withdraw(piece.start)));
        }
        let piece = Arc::new(self.allocations.at(pool)?.region.part(range));
        for table in self.tables_of(pool) {
            // It cannot overlap: the pieces in its way have gone.
            let _ = table.insert(Arc::clone(&piece));
        }
        self.pieces_of(pool)?.insert(piece.address(), piece);
        Ok(())
    }

    pub(crate) fn remove_piece(&mut self, pool: u64, address: u64) -> Result {
        let piece = self.pieces_of(pool)?.remove(&address);
        piece.ok_or(Status::INVALID_VALUE)?;
        self.tables_of(pool)
            .for_each(|table| drop(table.remove(address)));
        Ok(())
    }

    /// Lets kernels reach the whole of an allocation again, for good.
    pub(crate) fn abandon_pieces(&mut self, pool: u64) -> Result {
        let carving = &mut self.allocations.at(pool)?.carving;
        if let Carving::Pieces(pieces) = std::mem::replace(carving, Carving::Abandoned) {
            for table in self.tables_of(pool) {
                pieces.keys().for_each(|&piece| drop(table.withdraw(piece)));
            }
        }
        self.publish(pool);
        Ok(())
    }

    fn pieces_of(&mut self, pool: u64) -> Result<&mut BTreeMap<u64, Arc<Region>>> {
        match &mut self.allocations.at(pool)?.carving {
            Carving::Pieces(pieces) => Ok(pieces),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// The tables of the contexts that can reach an allocation.
    fn tables_of(&self, pool: u64) -> impl Iterator<Item = &Memory> {
        let allocation = self.allocations.holding(pool);
        self.contexts.iter().filter_map(move |(handle, context)| {
            let is_visible = allocation?.is_visible_to(handle, context, self.pools);
            is_visible.then_some(&context.memory)
        })
    }
}

//! Vector clocks over a whole grid.
//!
//! A counter that every block of a large grid releases and acquires in turn would cost quadratic
//! time with flat clocks. These are tries over block numbers that share what they have in common,
//! so a join costs only as much as the two differ.

use std::sync::Arc;

use smallvec::SmallVec;

use super::shadow_word::Epoch;
use crate::exec::WARP;

/// Bits of a block's number that each level of the trie takes.
const DIGIT_BITS: u32 = 3;

/// For each lane of a warp, the epoch before which its accesses are known to have happened.
pub(super) type WarpEpochs = [Epoch; WARP];

/// The accesses that are known to have happened. Clones are cheap.
#[derive(Clone, Default)]
pub(super) struct VectorClock(Option<Arc<Node>>);

/// A node of the trie. Every path has the same length, and takes the digits of a block's number
/// from the highest.
#[derive(Clone)]
enum Node {
    Branch {
        shift: u32,
        children: [VectorClock; 1 << DIGIT_BITS],
    },
    Leaf(BlockClock),
}

/// What is known of one block.
#[derive(Clone)]
pub(super) struct BlockClock {
    /// The accesses of every lane before this epoch are known.
    pub floor: Epoch,
    /// Warps of which more is known, sorted by number.
    warps: SmallVec<[(u32, Arc<WarpEpochs>); 2]>,
}

impl VectorClock {
    /// A clock that knows only `block`, in a grid of `blocks`: every lane before `floor`, and each
    /// lane of `warp` before its entry in `epochs`.
    pub(super) fn of(
        blocks: u64,
        block: u64,
        floor: Epoch,
        warp: usize,
        epochs: WarpEpochs,
    ) -> Self {
        let leaf = BlockClock {
            floor,
            warps: [(warp as u32, Arc::new(epochs))].into_iter().collect(),
        };
        let levels = blocks.next_power_of_two().ilog2().div_ceil(DIGIT_BITS);
        (0..levels).fold(Self::new(Node::Leaf(leaf)), |child, level| {
            let shift = level * DIGIT_BITS;
            let mut children = <[Self; 1 << DIGIT_BITS]>::default();
            children[digit(block, shift)] = child;
            Self::new(Node::Branch { shift, children })
        })
    }

    fn new(node: Node) -> Self {
        Self(Some(Arc::new(node)))
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the two are one and the same, which is quicker to tell than whether they are equal.
    #[inline]
    pub(super) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    #[inline]
    pub(super) fn block(&self, block: u64) -> Option<&BlockClock> {
        let mut node = self.0.as_deref()?;
        loop {
            match node {
                Node::Leaf(leaf) => return Some(leaf),
                Node::Branch { shift, children } => {
                    node = children[digit(block, *shift)].0.as_deref()?;
                }
            }
        }
    }

    /// Whether the clock covers the accesses that a lane of a block made in `epoch`.
    #[inline]
    pub(super) fn knows(&self, block: u64, lane: usize, epoch: Epoch) -> bool {
        self.block(block).is_some_and(|leaf| {
            let known = leaf.warp((lane / WARP) as u32);
            epoch < leaf.floor || known.is_some_and(|epochs| epoch < epochs[lane % WARP])
        })
    }

    /// Becomes another clock, at no cost if it already is.
    #[inline]
    pub(super) fn assign(&mut self, other: &Self) {
        if !self.is(other) {
            *self = other.clone();
        }
    }

    /// Adds what another clock knows.
    #[inline]
    pub(super) fn join(&mut self, other: &Self) {
        if !other.is_empty() && !self.is(other) {
            self.join_distinct(other);
        }
    }

    fn join_distinct(&mut self, other: &Self) {
        // Taking the other's nodes where they will do keeps the two shared.
        if other.covers(self) {
            *self = other.clone();
        } else if !self.covers(other)
            && let (Some(own), Some(other)) = (&mut self.0, &other.0)
        {
            match (Arc::make_mut(own), &**other) {
                (Node::Leaf(own), Node::Leaf(other)) => own.join(other),
                (Node::Branch { children: own, .. }, Node::Branch { children, .. }) => {
                    let pairs = own.iter_mut().zip(children);
                    pairs.for_each(|(own, other)| own.join(other));
                }
                _ => unreachable!("the clocks of a launch have one depth"),
            }
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self.0.as_deref(), other.0.as_deref()) {
            _ if other.is_empty() || self.is(other) => true,
            (Some(Node::Leaf(own)), Some(Node::Leaf(other))) => own.covers(other),
            (Some(Node::Branch { children: own, .. }), Some(Node::Branch { children, .. })) => own
                .iter()
                .zip(children)
                .all(|(own, other)| own.covers(other)),
            _ => false,
        }
    }
}

impl BlockClock {
    #[inline]
    fn warp(&self, warp: u32) -> Option<&Arc<WarpEpochs>> {
        // The last warps that a clock knows are usually consecutive, which spares the search.
        let above = self.warps.last()?.0.checked_sub(warp)? as usize;
        let guess = self.warps.iter().nth_back(above);
        if let Some((_, epochs)) = guess.filter(|entry| entry.0 == warp) {
            return Some(epochs);
        }
        let index = self.warps.binary_search_by_key(&warp, |entry| entry.0);
        index.ok().map(|index| &self.warps[index].1)
    }

    fn covers(&self, other: &Self) -> bool {
        self.floor >= other.floor
            && other
                .warps
                .iter()
                .all(|(warp, epochs)| self.covers_warp(*warp, epochs))
    }

    fn covers_warp(&self, warp: u32, epochs: &Arc<WarpEpochs>) -> bool {
        let own = match self.warp(warp) {
            Some(own) if Arc::ptr_eq(own, epochs) => return true,
            Some(own) => own,
            None => &[0; WARP],
        };
        let is_known = |lane: usize| epochs[lane] <= own[lane].max(self.floor);
        (0..WARP).fold(true, |all, lane| all & is_known(lane))
    }

    fn join(&mut self, other: &Self) {
        if other.floor > self.floor {
            self.floor = other.floor;
            self.warps
                .retain(|(_, epochs)| epochs.iter().any(|&epoch| epoch > other.floor));
        }
        for (warp, epochs) in &other.warps {
            if self.covers_warp(*warp, epochs) {
                continue;
            }
            match self.warps.binary_search_by_key(warp, |entry| entry.0) {
                Ok(index) => raise(Arc::make_mut(&mut self.warps[index].1), epochs),
                Err(index) => self.warps.insert(index, (*warp, epochs.clone())),
            }
        }
    }
}

/// Raises each epoch to at least the same lane's epoch in `other`.
#[inline]
pub(super) fn raise(epochs: &mut WarpEpochs, other: &WarpEpochs) {
    let pairs = epochs.iter_mut().zip(other);
    pairs.for_each(|(epoch, other)| *epoch = (*epoch).max(*other));
}

#[inline]
fn digit(block: u64, shift: u32) -> usize {
    (block >> shift) as usize % (1 << DIGIT_BITS)
}

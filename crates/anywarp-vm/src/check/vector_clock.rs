//! Vector clocks over a whole grid.
//!
//! A clock is a set of [`Entry`]s, each of which says that some lanes of a warp, or a whole block,
//! are known up to an epoch. Threads that a clock knows nothing of cost nothing, so a lock that
//! twenty threads have held has a clock of twenty entries, in one sorted *bucket*.
//!
//! A counter that every block of a large grid releases and acquires in turn would cost quadratic
//! time with one bucket. So a full bucket splits into a trie, by the digits of its keys. Clocks
//! share the nodes that they have in common, and a join costs only as much as the two differ.
//!
//! Each holder of a lock releases what it acquired, and one entry more. Its clock is a *link*: that
//! entry, and a pointer to the last holder's clock. This copies nothing, and that the new clock
//! covers the old shows in the pointer. A long list of links is folded into the trie at its end.

use std::sync::Arc;

use smallvec::SmallVec;

use super::shadow_word::{Epoch, ShadowLayout, ShadowWord};
use crate::exec::{Bits, Mask, WARP};

/// Bits of a key that each level of the trie takes.
const DIGIT_BITS: u32 = 3;
/// A key is a block's number, and then this many bits for a warp's number or [`WHOLE_BLOCK`].
const WARP_BITS: u32 = 6;
const WHOLE_BLOCK: usize = WARP;
/// A longer bucket splits. One key has at most an entry for each lane, so splitting always ends.
const MAX_BUCKET_LEN: usize = WARP;
/// The most links in a row, all of which a lookup may have to pass.
const MAX_LINKS: u32 = 16;

/// For each lane of a warp, the epoch before which its accesses are known to have happened.
pub(super) type WarpEpochs = [Epoch; WARP];

/// The accesses that are known to have happened. Clones are cheap.
#[derive(Clone, Default)]
pub(super) struct VectorClock(Option<Arc<Node>>);

#[derive(Clone)]
struct Node {
    /// The position of the digit by which the node is split, or would be.
    shift: u32,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Branch([VectorClock; 1 << DIGIT_BITS]),
    Bucket(Bucket),
    /// Never the child of a branch.
    Link(Link),
}

/// A clock and one more entry.
#[derive(Clone)]
struct Link {
    entry: Entry,
    /// It is not empty.
    rest: VectorClock,
    /// How many links there are in a row, from this one on.
    length: u32,
}

/// Sorted by key. The entries of one key have different epochs, and no lane in common.
type Bucket = SmallVec<[Entry; 4]>;

/// The accesses that `lanes` made before `epoch`.
#[derive(Clone, Copy)]
struct Entry {
    key: u64,
    lanes: u32,
    epoch: Epoch,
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
        let mut bucket = Bucket::new();
        let mut rest = lanes_where(&epochs, |epoch| epoch > floor);
        while let Some(first) = Bits(rest).next() {
            let epoch = epochs[first];
            let lanes = lanes_where(&epochs, |other| other == epoch);
            let key = key(block, warp);
            bucket.push(Entry { key, lanes, epoch });
            rest &= !lanes;
        }
        if floor > 0 {
            bucket.push(Entry {
                key: key(block, WHOLE_BLOCK),
                lanes: u32::MAX,
                epoch: floor,
            });
        }
        let key_bits = blocks.next_power_of_two().ilog2() + WARP_BITS;
        Self::new(key_bits.saturating_sub(DIGIT_BITS), bucket)
    }

    /// This clock, and the accesses that a lane of a block made before `epoch`. An empty clock
    /// gives `None`, since it does not know the size of the grid.
    pub(super) fn with_lane(&self, block: u64, lane: usize, epoch: Epoch) -> Option<Self> {
        let shift = self.0.as_ref()?.shift;
        let entry = Entry {
            key: key(block, lane / WARP),
            lanes: 1 << (lane % WARP),
            epoch,
        };
        let length = self.link().map_or(0, |link| link.length) + 1;
        let mut rest = self.clone();
        if length > MAX_LINKS {
            rest.fold_links();
            rest.insert_all(&[entry]);
            return Some(rest);
        }
        let content = Content::Link(Link {
            entry,
            rest,
            length,
        });
        Some(Self(Some(Arc::new(Node { shift, content }))))
    }

    #[inline]
    fn link(&self) -> Option<&Link> {
        match &self.0.as_ref()?.content {
            Content::Link(link) => Some(link),
            _ => None,
        }
    }

    /// The entries of the clock's links, and the trie at their end.
    fn split_links(&self) -> (SmallVec<[Entry; MAX_LINKS as usize]>, &Self) {
        let mut entries = SmallVec::new();
        let mut trie = self;
        while let Some(link) = trie.link() {
            entries.push(link.entry);
            trie = &link.rest;
        }
        (entries, trie)
    }

    /// Becomes an equal clock that has no links.
    fn fold_links(&mut self) {
        if self.link().is_some() {
            let (entries, trie) = self.split_links();
            *self = trie.clone();
            self.insert_all(&entries);
        }
    }

    /// Whether this is the other, or is made of links to it.
    fn extends(&self, other: &Self) -> bool {
        std::iter::successors(Some(self), |clock| Some(&clock.link()?.rest))
            .any(|clock| clock.is(other))
    }

    fn new(shift: u32, bucket: Bucket) -> Self {
        let content = Content::Bucket(bucket);
        Self(Some(Arc::new(Node { shift, content })))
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

    /// Whether the clock covers the accesses that a whole block made in `epoch`. One that knows
    /// them only lane by lane says no.
    #[inline]
    pub(super) fn knows_block(&self, block: u64, epoch: Epoch) -> bool {
        !self.is_empty() && self.lanes_known(key(block, WHOLE_BLOCK), epoch + 1) != 0
    }

    /// Whether the clock covers the accesses that a lane of a block made in `epoch`.
    #[inline]
    pub(super) fn knows(&self, block: u64, lane: usize, epoch: Epoch) -> bool {
        !self.is_empty()
            && (self.known_among(1 << (lane % WARP), key(block, lane / WARP), epoch + 1) != 0
                || self.knows_block(block, epoch))
    }

    /// Those of a block's `lanes` whose accesses in `epoch` the clock does not cover.
    pub(super) fn unknown(&self, block: u64, lanes: &Mask, epoch: Epoch) -> Mask {
        let mut unknown = Mask::default();
        if !self.knows_block(block, epoch) {
            for warp in lanes.warps() {
                let known = self.lanes_known(key(block, warp), epoch + 1);
                unknown.set_warp(warp, lanes.warp(warp) & !known);
            }
        }
        unknown
    }

    /// The lanes of a key whose accesses before `epoch` are known.
    fn lanes_known(&self, key: u64, epoch: Epoch) -> u32 {
        self.known_among(u32::MAX, key, epoch)
    }

    /// The same, among `lanes`. It stops at the link that completes them.
    #[inline]
    fn known_among(&self, lanes: u32, key: u64, epoch: Epoch) -> u32 {
        let mut known = 0;
        let mut clock = self;
        while let Some(node) = clock.0.as_ref().filter(|_| lanes & !known != 0) {
            match &node.content {
                Content::Link(link) => {
                    known |= leading_lanes(&[link.entry], key, epoch);
                    clock = &link.rest;
                }
                Content::Branch(children) => clock = &children[digit(key, node.shift)],
                Content::Bucket(bucket) => {
                    let first = bucket.partition_point(|entry| entry.key < key);
                    known |= leading_lanes(&bucket[first..], key, epoch);
                    break;
                }
            }
        }
        known & lanes
    }

    /// Whether the clock covers one access.
    pub(super) fn covers_access(&self, layout: ShadowLayout, shadow: ShadowWord) -> bool {
        self.knows(layout.block(shadow), shadow.lane(), layout.epoch(shadow))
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

    /// The same as [`join`](Self::join), but may spare the other a change of its reference count.
    #[inline]
    pub(super) fn absorb(&mut self, other: Self) {
        if self.is_empty() || other.extends(self) {
            *self = other;
        } else {
            self.join(&other);
        }
    }

    fn join_distinct(&mut self, other: &Self) {
        // Taking the other's nodes where they will do keeps the two shared.
        if other.covers(self) {
            *self = other.clone();
        } else if self.covers(other) {
        } else if self.link().is_some() || other.link().is_some() {
            let (entries, trie) = other.split_links();
            self.fold_links();
            self.join(trie);
            self.insert_all(&entries);
        } else if let (Some(own), Some(theirs)) = (&mut self.0, &other.0) {
            match (&own.content, &theirs.content) {
                (Content::Branch(_), Content::Branch(others)) => {
                    if let Content::Branch(children) = &mut Arc::make_mut(own).content {
                        let pairs = children.iter_mut().zip(others);
                        pairs.for_each(|(child, other)| child.join(other));
                    }
                }
                (Content::Branch(_), Content::Bucket(entries)) => self.insert_all(entries),
                (Content::Bucket(bucket), Content::Bucket(entries))
                    if bucket.len() >= entries.len() =>
                {
                    self.insert_all(entries)
                }
                // The smaller is added to the larger.
                (Content::Bucket(bucket), _) => {
                    let entries = bucket.clone();
                    *self = other.clone();
                    self.insert_all(&entries);
                }
                (Content::Link(_), _) | (_, Content::Link(_)) => unreachable!("these are tries"),
            }
        }
    }

    /// Whether this surely knows all that the other does.
    fn covers(&self, other: &Self) -> bool {
        if other.is_empty() || self.extends(other) {
            return true;
        }
        let (Some(own), Some(theirs)) = (&self.0, &other.0) else {
            return false;
        };
        match (&own.content, &theirs.content) {
            (Content::Branch(children), Content::Branch(others)) => {
                let mut pairs = children.iter().zip(others);
                pairs.all(|(child, other)| child.covers(other))
            }
            (_, Content::Link(link)) => self.has(&link.entry) && self.covers(&link.rest),
            (Content::Link(link), Content::Branch(_)) => link.rest.covers(other),
            (Content::Branch(_) | Content::Link(_), Content::Bucket(entries)) => {
                entries.iter().all(|entry| self.has(entry))
            }
            (Content::Bucket(bucket), Content::Bucket(entries)) => {
                let mut rest = bucket.as_slice();
                entries.iter().all(|entry| {
                    rest = &rest[rest.iter().take_while(|own| own.key < entry.key).count()..];
                    entry.lanes & !leading_lanes(rest, entry.key, entry.epoch) == 0
                })
            }
            (Content::Bucket(_), Content::Branch(_)) => false,
        }
    }

    fn has(&self, entry: &Entry) -> bool {
        self.known_among(entry.lanes, entry.key, entry.epoch) == entry.lanes
    }

    /// Adds entries to a clock that is not empty, and has no links.
    fn insert_all(&mut self, entries: &[Entry]) {
        for entry in entries {
            let lanes = entry.lanes & !self.lanes_known(entry.key, entry.epoch);
            if let Some(node) = self.0.as_mut().filter(|_| lanes != 0) {
                Arc::make_mut(node).insert(Entry { lanes, ..*entry });
            }
        }
    }
}

impl Node {
    /// Adds an entry that is news for each of its lanes.
    fn insert(&mut self, new: Entry) {
        match &mut self.content {
            Content::Branch(children) => match &mut children[digit(new.key, self.shift)] {
                VectorClock(Some(child)) => Arc::make_mut(child).insert(new),
                empty => {
                    let shift = self.shift.saturating_sub(DIGIT_BITS);
                    *empty = VectorClock::new(shift, Bucket::from_slice(&[new]));
                }
            },
            Content::Link(_) => unreachable!("links are folded before an insertion"),
            Content::Bucket(bucket) => {
                insert_into_bucket(bucket, new);
                if bucket.len() > MAX_BUCKET_LEN {
                    let entries = std::mem::take(bucket);
                    self.content = Content::Branch(Default::default());
                    entries.into_iter().for_each(|entry| self.insert(entry));
                }
            }
        }
    }
}

fn insert_into_bucket(bucket: &mut Bucket, mut new: Entry) {
    let mut index = bucket.partition_point(|entry| entry.key < new.key);
    while let Some(old) = bucket.get_mut(index).filter(|old| old.key == new.key) {
        if old.epoch == new.epoch {
            new.lanes |= old.lanes;
        }
        old.lanes &= !new.lanes;
        if old.lanes == 0 {
            bucket.remove(index);
        } else {
            index += 1;
        }
    }
    bucket.insert(index, new);
}

/// The lanes that are known before `epoch`, by those of the first entries that have this key.
#[inline]
fn leading_lanes(entries: &[Entry], key: u64, epoch: Epoch) -> u32 {
    let entries = entries.iter().take_while(|entry| entry.key == key);
    let late = entries.filter(|entry| entry.epoch >= epoch);
    late.fold(0, |lanes, entry| lanes | entry.lanes)
}

#[inline]
fn lanes_where(epochs: &WarpEpochs, test: impl Fn(Epoch) -> bool) -> u32 {
    (0..WARP).fold(0, |lanes, lane| {
        lanes | u32::from(test(epochs[lane])) << lane
    })
}

/// Raises each epoch to at least the same lane's epoch in `other`.
#[inline]
pub(super) fn raise(epochs: &mut WarpEpochs, other: &WarpEpochs) {
    let pairs = epochs.iter_mut().zip(other);
    pairs.for_each(|(epoch, other)| *epoch = (*epoch).max(*other));
}

#[inline]
fn key(block: u64, warp: usize) -> u64 {
    block << WARP_BITS | warp as u64
}

#[inline]
fn digit(key: u64, shift: u32) -> usize {
    (key >> shift) as usize % (1 << DIGIT_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCKS: usize = 21;
    const LANES: usize = 3 * WARP;

    #[test]
    fn joins_agree_with_flat_clocks() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut clocks = vec![(VectorClock::default(), [[0; LANES]; BLOCKS]); 8];
        for now in 2..2000 {
            let (mut clock, mut flat) = match random.u8(..40) {
                0 => (VectorClock::default(), [[0; LANES]; BLOCKS]),
                _ => random.choice(&clocks).unwrap().clone(),
            };
            let (other, other_flat) = match random.u8(..4) {
                0 => random.choice(&clocks).unwrap().clone(),
                _ => random_release(&mut random, now),
            };
            match random.bool() {
                true => clock.join(&other),
                false => clock.absorb(other),
            }
            for _ in 0..random.choice([0, 0, 1, 2, MAX_LINKS + 1]).unwrap() {
                let block = random.usize(..BLOCKS);
                let lane = random.usize(..LANES);
                let epoch = random.u32(1..now);
                if let Some(longer) = clock.with_lane(block as u64, lane, epoch) {
                    clock = longer;
                    flat[block][lane] = flat[block][lane].max(epoch);
                }
            }
            for block in 0..BLOCKS {
                for lane in 0..LANES {
                    let epoch = flat[block][lane].max(other_flat[block][lane]);
                    flat[block][lane] = epoch;
                    assert!(!clock.knows(block as u64, lane, epoch));
                    assert!(epoch == 0 || clock.knows(block as u64, lane, epoch - 1));
                }
            }
            clocks[random.usize(..8)] = (clock, flat);
        }
    }

    fn random_release(
        random: &mut fastrand::Rng,
        now: Epoch,
    ) -> (VectorClock, [[Epoch; LANES]; BLOCKS]) {
        let block = random.usize(..BLOCKS);
        let warp = random.usize(..LANES / WARP);
        let floor = random.u32(..now / 2);
        let spread = random.u32(1..now);
        let epochs = std::array::from_fn(|_| now - random.u32(..spread));
        let mut flat = [[0; LANES]; BLOCKS];
        flat[block] = [floor; LANES];
        for lane in 0..WARP {
            flat[block][warp * WARP + lane] = floor.max(epochs[lane]);
        }
        let clock = VectorClock::of(BLOCKS as u64, block as u64, floor, warp, epochs);
        (clock, flat)
    }
}

//! One access in 64 bits: which thread made it, in which epoch, at which instruction, and of what
//! kind.

use crate::ir::{Access, MemoryOrder, Scope};

/// The record of one access. From the lowest bit, it holds the [`AccessKind`] (4 bits), the lane
/// (10 bits), and then the site, epoch and block, whose widths a [`ShadowLayout`] gives. Epochs
/// start at 1, so no shadow word is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ShadowWord(u64);

/// A block's logical time, which advances when its threads synchronise.
pub(super) type Epoch = u32;
/// An instruction's number among those that a kernel can reach.
pub(super) type Site = u32;

const LANE_SHIFT: u32 = 4;
const SITE_SHIFT: u32 = LANE_SHIFT + 10;

/// Whether an access writes, and at what scope it is atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct AccessKind(u8);

impl AccessKind {
    /// Zero for a weak access, else how far it is atomic.
    const STRENGTH: u8 = 3;
    const IN_BLOCK: u8 = 1;
    const IN_CLUSTER: u8 = 2;
    const IN_GRID: u8 = 3;
    const WRITES: u8 = 4;
    /// This bit has three meanings. Two weak stores of the same value are not reported as a race; on
    /// a weak store, the mark withdraws that excuse, because the word now also stands for a read or
    /// for a store of another value. On a strong write, the mark says that a strong read has
    /// observed it. On a weak read, it says that the read [feeds](crate::ir::Role::feeds) a warp
    /// operation.
    const MARK: u8 = 8;

    pub(super) const WEAK_READ: Self = Self(0);

    pub(super) fn new(access: &Access, writes: bool, is_shared: bool) -> Self {
        let strength = match (access.order, access.scope) {
            (MemoryOrder::Weak, _) => 0,
            (_, Scope::Block) if !is_shared => Self::IN_BLOCK,
            (_, Scope::Cluster) if !is_shared => Self::IN_CLUSTER,
            _ => Self::IN_GRID,
        };
        Self(strength | if writes { Self::WRITES } else { 0 })
    }

    #[inline(always)]
    pub(super) fn writes(self) -> bool {
        self.0 & Self::WRITES != 0
    }

    #[inline(always)]
    pub(super) fn is_strong(self) -> bool {
        self.0 & Self::STRENGTH != 0
    }

    /// Whether it is atomic to every thread of the launch.
    #[inline(always)]
    pub(super) fn is_atomic_everywhere(self) -> bool {
        self.0 & Self::STRENGTH == Self::IN_GRID
    }

    #[inline(always)]
    pub(super) fn is_weak_store(self) -> bool {
        self.0 & !Self::MARK == Self::WRITES
    }

    /// Whether it is an unmarked weak store, which does not race with a store of the same value.
    #[inline(always)]
    pub(super) fn is_repeatable(self) -> bool {
        self.0 == Self::WRITES
    }

    /// Whether it is a weak read that a warp operation orders.
    #[inline(always)]
    pub(super) fn is_exchanged_read(self) -> bool {
        self.0 == Self::MARK
    }

    pub(super) fn marked(self) -> Self {
        Self(self.0 | Self::MARK)
    }

    #[inline(always)]
    pub(super) fn is_marked(self) -> bool {
        self.0 & Self::MARK != 0
    }

    /// Whether its scope is no wider than another's.
    #[inline(always)]
    pub(super) fn is_as_narrow_as(self, other: Self) -> bool {
        self.0 & Self::STRENGTH <= other.0 & Self::STRENGTH
    }

    /// Whether both are strong, with scopes that cover both threads: "morally strong" in the ISA.
    /// `common` is the narrowest scope that has both threads.
    #[inline(always)]
    pub(super) fn is_atomic_with(self, other: Self, common: Scope) -> bool {
        let least = match common {
            Scope::Block => Self::IN_BLOCK,
            Scope::Cluster => Self::IN_CLUSTER,
            Scope::Device | Scope::System => Self::IN_GRID,
        };
        (self.0 & Self::STRENGTH).min(other.0 & Self::STRENGTH) >= least
    }

    #[inline(always)]
    pub(super) fn conflicts_with(self, other: Self, common: Scope) -> bool {
        (self.writes() || other.writes()) && !self.is_atomic_with(other, common)
    }
}

impl ShadowWord {
    pub(super) const NONE: Self = Self(0);

    #[inline(always)]
    pub(super) fn kind(self) -> AccessKind {
        AccessKind(self.0 as u8 & 15)
    }

    #[inline(always)]
    pub(super) fn lane(self) -> usize {
        (self.0 as usize >> LANE_SHIFT) % 1024
    }

    /// The same access, by a lane this many further on.
    #[inline(always)]
    pub(super) fn plus_lanes(self, lanes: u32) -> Self {
        Self(self.0 + (u64::from(lanes) << LANE_SHIFT))
    }

    #[inline(always)]
    pub(super) fn marked(self) -> Self {
        Self(self.0 | u64::from(AccessKind::MARK))
    }
}

/// How a launch divides the upper bits of its shadow words. The epoch gets the bits that the site
/// and the block do not need.
#[derive(Clone, Copy)]
pub(super) struct ShadowLayout {
    epoch_shift: u32,
    block_shift: u32,
    cluster_blocks: u32,
}

impl ShadowLayout {
    /// Returns `None` if fewer than two bits are left for the epoch.
    pub(super) fn new(sites: Site, blocks: u64, cluster_blocks: usize) -> Option<Self> {
        let epoch_shift = SITE_SHIFT + sites.next_power_of_two().ilog2();
        let block_shift = 64 - blocks.max(2).next_power_of_two().ilog2();
        (block_shift >= epoch_shift + 2).then(|| Self {
            epoch_shift,
            cluster_blocks: cluster_blocks as u32,
            block_shift: block_shift.min(epoch_shift + Epoch::BITS - 1),
        })
    }

    /// The latest epoch that a shadow word can hold.
    #[inline(always)]
    pub(super) fn last_epoch(self) -> Epoch {
        (1 << (self.block_shift - self.epoch_shift)) - 1
    }

    /// Builds the shadow word of lane 0. [`ShadowWord::plus_lanes`] gives those of the other lanes.
    #[inline(always)]
    pub(super) fn shadow(
        self,
        block: u64,
        epoch: Epoch,
        site: Site,
        kind: AccessKind,
    ) -> ShadowWord {
        let when = block << self.block_shift | u64::from(epoch) << self.epoch_shift;
        ShadowWord(when | u64::from(site) << SITE_SHIFT | u64::from(kind.0))
    }

    #[inline(always)]
    pub(super) fn block(self, shadow: ShadowWord) -> u64 {
        shadow.0 >> self.block_shift
    }

    #[inline(always)]
    pub(super) fn epoch(self, shadow: ShadowWord) -> Epoch {
        (shadow.0 >> self.epoch_shift) as Epoch & self.last_epoch()
    }

    pub(super) fn site(self, shadow: ShadowWord) -> Site {
        ((shadow.0 & ((1 << self.epoch_shift) - 1)) >> SITE_SHIFT) as Site
    }

    #[inline(always)]
    pub(super) fn same_block(self, a: ShadowWord, b: ShadowWord) -> bool {
        (a.0 ^ b.0) >> self.block_shift == 0
    }

    /// The narrowest scope that has the threads of both.
    #[inline(always)]
    pub(super) fn common_scope(self, a: ShadowWord, b: ShadowWord) -> Scope {
        let cluster = |shadow| self.block(shadow) / u64::from(self.cluster_blocks);
        if self.same_block(a, b) {
            Scope::Block
        } else if self.cluster_blocks > 1 && cluster(a) == cluster(b) {
            Scope::Cluster
        } else {
            Scope::Device
        }
    }

    /// Whether one thread made both between the same two synchronisations, so that whatever is
    /// ordered after one is ordered after the other.
    #[inline(always)]
    pub(super) fn same_thread_and_epoch(self, a: ShadowWord, b: ShadowWord) -> bool {
        (a.0 ^ b.0) & (!0 << self.epoch_shift | 1023 << LANE_SHIFT) == 0
    }
}

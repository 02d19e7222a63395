//! One access in 64 bits: who made it, when, where in the code, and of what sort.

use crate::ir::{Access, Order, Scope};

/// From the lowest bit: the [`Sort`], the lane, and then the site, time and block as a [`Layout`]
/// says. Time starts at 1, so no stamp is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp(u64);

/// A block's logical time, which advances when its threads synchronise.
pub(super) type Time = u32;
/// An instruction's number among those that a kernel can reach.
pub(super) type Site = u32;

const LANE_SHIFT: u32 = 4;
const SITE_SHIFT: u32 = LANE_SHIFT + 10;

/// What an access does, and with whom it can coexist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sort(u8);

impl Sort {
    /// Zero for a weak access, else how far it is atomic.
    const STRENGTH: u8 = 3;
    const IN_BLOCK: u8 = 1;
    const IN_GRID: u8 = 2;
    const WRITES: u8 = 4;
    /// On a weak store: it stands for more than the value now in memory, so a store of that value
    /// conflicts with it. On a strong write: a strong read has observed it.
    const MARK: u8 = 8;

    pub(super) fn new(access: &Access, writes: bool, is_shared: bool) -> Self {
        let strength = match (access.order, access.scope) {
            (Order::Weak, _) => 0,
            (_, Scope::Block) if !is_shared => Self::IN_BLOCK,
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

    /// Whether it is a weak store that another of the same value does not conflict with.
    #[inline(always)]
    pub(super) fn is_repeatable(self) -> bool {
        self.0 == Self::WRITES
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
    #[inline(always)]
    pub(super) fn is_atomic_with(self, other: Self, same_block: bool) -> bool {
        let least = if same_block {
            Self::IN_BLOCK
        } else {
            Self::IN_GRID
        };
        (self.0 & Self::STRENGTH).min(other.0 & Self::STRENGTH) >= least
    }

    #[inline(always)]
    pub(super) fn conflicts_with(self, other: Self, same_block: bool) -> bool {
        (self.writes() || other.writes()) && !self.is_atomic_with(other, same_block)
    }
}

impl Stamp {
    pub(super) const NONE: Self = Self(0);

    #[inline(always)]
    pub(super) fn sort(self) -> Sort {
        Sort(self.0 as u8 & 15)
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
        Self(self.0 | u64::from(Sort::MARK))
    }
}

/// How a launch divides the upper bits of its stamps. Time gets what sites and blocks leave.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    time_shift: u32,
    block_shift: u32,
}

impl Layout {
    /// `None` if that leaves time too few bits.
    pub(super) fn new(sites: Site, blocks: u64) -> Option<Self> {
        let time_shift = SITE_SHIFT + sites.next_power_of_two().ilog2();
        let block_shift = 64 - blocks.max(2).next_power_of_two().ilog2();
        (block_shift >= time_shift + 2).then(|| Self {
            time_shift,
            block_shift: block_shift.min(time_shift + Time::BITS - 1),
        })
    }

    /// The latest time that a stamp can hold.
    #[inline(always)]
    pub(super) fn last_time(self) -> Time {
        (1 << (self.block_shift - self.time_shift)) - 1
    }

    /// A stamp for lane 0.
    #[inline(always)]
    pub(super) fn stamp(self, block: u64, time: Time, site: Site, sort: Sort) -> Stamp {
        let when = block << self.block_shift | u64::from(time) << self.time_shift;
        Stamp(when | u64::from(site) << SITE_SHIFT | u64::from(sort.0))
    }

    #[inline(always)]
    pub(super) fn block(self, stamp: Stamp) -> u64 {
        stamp.0 >> self.block_shift
    }

    #[inline(always)]
    pub(super) fn time(self, stamp: Stamp) -> Time {
        (stamp.0 >> self.time_shift) as Time & self.last_time()
    }

    pub(super) fn site(self, stamp: Stamp) -> Site {
        ((stamp.0 & ((1 << self.time_shift) - 1)) >> SITE_SHIFT) as Site
    }

    #[inline(always)]
    pub(super) fn same_block(self, a: Stamp, b: Stamp) -> bool {
        (a.0 ^ b.0) >> self.block_shift == 0
    }

    /// Whether one thread made both between the same two synchronisations, so that whatever is
    /// ordered after one is ordered after the other.
    #[inline(always)]
    pub(super) fn same_moment(self, a: Stamp, b: Stamp) -> bool {
        (a.0 ^ b.0) & (!0 << self.time_shift | 1023 << LANE_SHIFT) == 0
    }
}

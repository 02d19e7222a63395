//! Sets of a block's threads. A thread is called a lane, and is numbered within its block.

use std::ops::Range;
use std::sync::LazyLock;

use crate::simd::Simd;
pub(crate) use crate::simd::{Bits, WARP};

/// A set of lanes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mask {
    /// Bit `w` is set exactly when `lanes[w]` is not zero.
    warps: u32,
    lanes: [u32; WARP],
}

impl Mask {
    /// The lanes below `count`.
    pub(crate) fn first_lanes(count: usize) -> Self {
        let mut mask = Self::default();
        mask.insert_range(0..count);
        mask
    }

    pub(crate) fn of_warp(warp: usize, lanes: u32) -> Self {
        let mut mask = Self::default();
        mask.set_warp(warp, lanes);
        mask
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.warps == 0
    }

    /// One bit for each warp that has a lane in the set.
    #[inline]
    pub(crate) fn warp_bits(&self) -> u32 {
        self.warps
    }

    #[inline]
    pub(crate) fn warps(&self) -> Bits {
        Bits(self.warps)
    }

    /// The members in one warp.
    #[inline]
    pub(crate) fn warp(&self, warp: usize) -> u32 {
        self.lanes[warp % WARP]
    }

    #[inline]
    pub(crate) fn set_warp(&mut self, warp: usize, lanes: u32) {
        self.lanes[warp % WARP] = lanes;
        self.warps = self.warps & !(1 << warp) | u32::from(lanes != 0) << warp;
    }

    #[inline]
    pub(crate) fn contains(&self, lane: usize) -> bool {
        self.warp(lane / WARP) >> (lane % WARP) & 1 != 0
    }

    #[inline]
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let pairs = self.lanes.iter().zip(other.lanes);
        pairs.fold(0, |missing, (own, other)| missing | other & !own) == 0
    }

    #[inline]
    pub(crate) fn insert_range(&mut self, lanes: Range<usize>) {
        for warp in lanes.start / WARP..lanes.end.div_ceil(WARP) {
            let head = u32::MAX << lanes.start.saturating_sub(warp * WARP);
            let tail = u32::MAX >> ((warp + 1) * WARP).saturating_sub(lanes.end);
            self.set_warp(warp, self.warp(warp) | head & tail);
        }
    }

    pub(crate) fn insert(&mut self, lane: usize) {
        self.set_warp(lane / WARP, self.warp(lane / WARP) | 1 << (lane % WARP));
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = usize> {
        self.warps()
            .flat_map(|warp| Bits(self.warp(warp)).map(move |lane| warp * WARP + lane))
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> u32 {
        let mut count = 0;
        for warp in self.warps() {
            count += self.warp(warp).count_ones();
        }
        count
    }

    /// The lowest lane of a set that is not empty.
    #[inline]
    pub(crate) fn first(&self) -> usize {
        let warp = self.warps.trailing_zeros() as usize;
        warp * WARP + self.warp(warp).trailing_zeros() as usize
    }

    /// The highest lane of a set that is not empty.
    #[inline]
    pub(crate) fn last(&self) -> usize {
        let warp = (self.warps | 1).ilog2() as usize;
        warp * WARP + (self.warp(warp) | 1).ilog2() as usize
    }

    /// From the first warp with a member to the last.
    #[inline]
    pub(crate) fn warp_span(&self) -> Range<usize> {
        self.warps.trailing_zeros() as usize..WARP - self.warps.leading_zeros() as usize
    }

    #[inline]
    pub(crate) fn add(&mut self, other: &Self) {
        self.warps |= other.warps;
        self.lanes
            .iter_mut()
            .zip(other.lanes)
            .for_each(|(lanes, other)| *lanes |= other);
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, other: &Self) {
        let mut emptied = 0;
        for warp in Bits(self.warps & other.warps) {
            self.lanes[warp] &= !other.lanes[warp];
            emptied |= u32::from(self.lanes[warp] == 0) << warp;
        }
        self.warps &= !emptied;
    }

    /// Becomes the given lanes of each warp, and takes them out of `other`. Says whether it changed.
    #[inline(always)]
    pub(crate) fn take_from(&mut self, other: &mut Self, lanes: &[u32; WARP], simd: Simd) -> bool {
        let mut changes = [0; WARP];
        for warp in 0..WARP {
            changes[warp] = self.lanes[warp] ^ lanes[warp];
            other.lanes[warp] &= !lanes[warp];
        }
        self.lanes = *lanes;
        self.warps = simd.pack(lanes);
        other.warps = simd.pack(&other.lanes);
        simd.pack(&changes) != 0
    }

    /// Moves some members to another set: `lanes[w]` of each warp whose bit is set.
    #[inline(always)]
    pub(crate) fn hand_over(&mut self, to: &mut Self, warps: u32, lanes: &[u32; WARP]) {
        let mut emptied = 0;
        for warp in Bits(warps) {
            to.lanes[warp] |= lanes[warp];
            self.lanes[warp] &= !lanes[warp];
            emptied |= u32::from(self.lanes[warp] == 0) << warp;
        }
        to.warps |= warps;
        self.warps &= !emptied;
    }

    /// Moves the members that `other` shares into a set of their own.
    pub(crate) fn split_off(&mut self, other: &Self) -> Self {
        let mut common = Self::default();
        for warp in Bits(self.warps & other.warps) {
            common.set_warp(warp, self.warp(warp) & other.warp(warp));
        }
        self.remove(&common);
        common
    }

    /// The members in the warps whose bits are set.
    pub(crate) fn in_warps(&self, warps: u32) -> Self {
        let mut mask = Self::default();
        Bits(self.warps & warps).for_each(|warp| mask.set_warp(warp, self.warp(warp)));
        mask
    }
}

/// Some of a mask's lanes, as a list. A loop over it ends once, where a loop over
/// each warp's bits would end, and be mispredicted, in every warp.
pub(crate) struct LaneList {
    lanes: Vec<u16>,
    len: usize,
}

impl LaneList {
    pub(crate) fn new(warps: usize) -> Self {
        Self {
            lanes: vec![0; warps * WARP],
            len: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn lanes(&self) -> &[u16] {
        &self.lanes[..self.len]
    }

    #[inline(always)]
    pub(crate) fn list(&mut self, mask: &Mask, warps: u32) {
        /// The positions of the set bits of each byte.
        static POSITIONS: LazyLock<[[u16; 8]; 256]> = LazyLock::new(|| {
            std::array::from_fn(|byte| {
                let mut bits = Bits(byte as u32);
                std::array::from_fn(|_| bits.next().unwrap_or(0) as u16)
            })
        });
        let positions = &*POSITIONS;
        let mut len = 0;
        for warp in Bits(warps) {
            for (byte, first) in mask
                .warp(warp)
                .to_le_bytes()
                .into_iter()
                .zip([0, 8, 16, 24])
            {
                let lanes = positions[usize::from(byte)]
                    .map(|position| position + (warp * WARP) as u16 + first);
                self.lanes[len..][..8].copy_from_slice(&lanes);
                len += byte.count_ones() as usize;
            }
        }
        self.len = len;
    }
}

//! Finds ordinary writes to shared memory that the *async proxy* may not see.
//!
//! Bulk copies and `wgmma` read by another path than ordinary loads ("Async proxy" in the PTX ISA).
//! They see an ordinary write only if a `fence.proxy.async` happens after the write and before the
//! read. Any thread may make that fence.

use std::cell::LazyCell;
use std::collections::VecDeque;

use crate::check::access_pattern::AccessPattern;
use crate::check::happens_before::HappensBefore;
use crate::check::race::Conflict;
use crate::check::shadow_word::ShadowWord;
use crate::check::vector_clock::VectorClock;
use crate::exec::{Bits, Mask, PIECE_BYTES, Segment, WARP, piece_of};

/// The most fences that are remembered. A write that is older than all of them counts as fenced.
const MAX_FENCES: usize = 4096;

/// The recent proxy fences of a cluster, which are numbered from 0.
#[derive(Default)]
pub(in crate::check) struct ProxyFences {
    recent: VecDeque<Fence>,
    /// The number of the first of them.
    first: usize,
}

/// A fence by some lanes of a warp.
struct Fence {
    /// When they made it, as the shadow word of the warp's first lane.
    shadow: ShadowWord,
    members: u32,
    /// The accesses that happen before it.
    covered: VectorClock,
}

/// The last ordinary write to each 16 bytes of a block's shared memory, until it is found fenced.
#[derive(Default)]
pub(in crate::check) struct UnfencedWrites {
    /// By array. One that has had no ordinary write is empty.
    arrays: Vec<Vec<Write>>,
}

#[derive(Clone, Copy, Default)]
struct Write {
    /// [`ShadowWord::NONE`] if there is no write.
    shadow: ShadowWord,
    /// The number of the first fence after it.
    next_fence: usize,
}

impl ProxyFences {
    /// Notes a fence by some lanes. `now` gives the shadow word that their lane 0 would have.
    pub(in crate::check) fn add(
        &mut self,
        happens_before: &mut HappensBefore,
        lanes: &Mask,
        now: impl Fn(&mut HappensBefore) -> Option<ShadowWord>,
    ) {
        for warp in lanes.warps() {
            let members = lanes.warp(warp);
            let mut covered = VectorClock::default();
            happens_before.release_into(&mut covered, &Mask::of_warp(warp, members));
            let Some(shadow) = now(happens_before) else {
                return;
            };
            if self.recent.len() == MAX_FENCES {
                self.recent.pop_front();
                self.first += 1;
            }
            self.recent.push_back(Fence {
                shadow: shadow.plus_lanes((warp * WARP) as u32),
                members,
                covered,
            });
        }
    }
}

impl Fence {
    fn precedes_any(&self, happens_before: &HappensBefore, readers: &Mask) -> bool {
        Bits(self.members)
            .map(|member| self.shadow.plus_lanes(member as u32))
            .any(|fence| precedes_any(happens_before, fence, readers))
    }
}

impl UnfencedWrites {
    /// Notes ordinary writes. `shadow` is that of lane 0.
    pub(in crate::check) fn add(
        &mut self,
        fences: &ProxyFences,
        segment: &Segment,
        pattern: &AccessPattern,
        shadow: ShadowWord,
    ) {
        let index = segment.index as usize;
        if self.arrays.len() <= index {
            self.arrays.resize_with(index + 1, Vec::new);
        }
        let writes = &mut self.arrays[index];
        let pieces = segment.len.div_ceil(PIECE_BYTES.into());
        writes.resize(pieces as usize, Write::default());
        pattern.lane_accesses().for_each(|access| {
            writes[piece_of(segment, access.address)] = Write {
                shadow: shadow.plus_lanes(access.lane),
                next_fence: fences.first + fences.recent.len(),
            };
        });
    }

    /// Forgets the writes that are overwritten by others which need no fence.
    pub(in crate::check) fn overwrite(&mut self, segment: &Segment, pattern: &AccessPattern) {
        if let Some(writes) = self.of_array(segment) {
            let accesses = pattern.lane_accesses();
            accesses.for_each(|it| writes[piece_of(segment, it.address)] = Write::default());
        }
    }

    /// Finds the writes that lack a fence before reads by the async proxy. `shadow` is that of lane 0.
    /// All lanes of the pattern make one read together, so a fence need only precede one of them.
    pub(in crate::check) fn check(
        &mut self,
        fences: &ProxyFences,
        happens_before: &HappensBefore,
        segment: &Segment,
        pattern: &AccessPattern,
        shadow: ShadowWord,
        conflicts: &mut Vec<Conflict>,
    ) {
        let Some(writes) = self.of_array(segment) else {
            return;
        };
        let layout = happens_before.layout;
        let readers = LazyCell::new(|| pattern.lanes());
        // The last fence that was found to precede the read. It often covers the next write too.
        let mut known: Option<&Fence> = None;
        for access in pattern.lane_accesses() {
            let write = std::mem::take(&mut writes[piece_of(segment, access.address)]);
            let earlier = write.shadow;
            if earlier == ShadowWord::NONE || write.next_fence < fences.first {
                continue;
            }
            let covers = |fence: &Fence| fence.covered.covers_access(layout, earlier);
            if known.is_some_and(covers) {
                continue;
            }
            let mut later = fences.recent.range(write.next_fence - fences.first..);
            known = later.find(|it| covers(it) && it.precedes_any(happens_before, &readers));
            // A write that is not even ordered before the read is left to the race detector.
            if known.is_none() && happens_before.precedes(earlier, access.lane as usize) {
                conflicts.push(Conflict {
                    earlier,
                    later: shadow.plus_lanes(access.lane),
                    address: access.address,
                });
            }
        }
    }

    fn of_array(&mut self, segment: &Segment) -> Option<&mut Vec<Write>> {
        let writes = self.arrays.get_mut(segment.index as usize);
        writes.filter(|writes| !writes.is_empty())
    }
}

fn precedes_any(happens_before: &HappensBefore, shadow: ShadowWord, lanes: &Mask) -> bool {
    let mut lanes = lanes.lanes();
    lanes.any(|lane| happens_before.precedes(shadow, lane))
}

//! The order that waiting for a `wgmma` gives.

use std::ops::Range;

use super::HappensBefore;
use crate::check::shadow_word::Epoch;
use crate::check::vector_clock::VectorClock;
use crate::exec::WARP;

impl HappensBefore {
    /// An epoch that is above that of every access so far, and not above that of any to come.
    pub(in crate::check) fn next_epoch(&mut self) -> Epoch {
        self.tick()
    }

    /// Orders what `peers` did before `epoch` before whatever the lanes of `warp` do next.
    pub(in crate::check) fn learn_of_warps(
        &mut self,
        warp: usize,
        peers: Range<usize>,
        epoch: Epoch,
    ) {
        if epoch <= self.floor {
            return;
        }
        let mut clock = VectorClock::default();
        for peer in peers {
            clock.join(&self.own_clock(0, peer, [epoch; WARP]));
        }
        self.allocate_thread_clocks();
        self.acquire(warp, u32::MAX, &clock, &mut Default::default());
    }
}

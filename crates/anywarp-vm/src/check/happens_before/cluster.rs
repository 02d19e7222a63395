//! The order that a cluster's barrier gives.

use super::HappensBefore;
use crate::check::vector_clock::VectorClock;
use crate::exec::Mask;

impl HappensBefore {
    /// Adds to `clock` all that these lanes have done, and all that they know.
    pub(in crate::check) fn release_into(&mut self, clock: &mut VectorClock, lanes: &Mask) {
        for warp in lanes.warps() {
            clock.join(&self.release_clock(warp, lanes.warp(warp)));
        }
    }

    /// Adds to `clock` what a relaxed write by these lanes would release to other blocks.
    pub(in crate::check) fn release_fenced_into(&mut self, clock: &mut VectorClock, lanes: &Mask) {
        if !self.lanes.is_empty() {
            let pool = self.add_to_pool(Default::default(), lanes, [0; 2]);
            clock.join(&pool.fenced[1]);
            clock.join(&self.pool.fenced[1]);
        }
    }

    /// Lets these lanes acquire a clock.
    pub(in crate::check) fn acquire_from(&mut self, clock: &VectorClock, lanes: &Mask) {
        self.allocate_thread_clocks();
        if lanes.count() as usize == self.threads {
            return self.common.join(clock);
        }
        let mut cache = Default::default();
        for warp in lanes.warps() {
            self.acquire(warp, lanes.warp(warp), clock, &mut cache);
        }
    }
}

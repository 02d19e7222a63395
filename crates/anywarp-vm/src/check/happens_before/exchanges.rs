//! Orders a load before whatever its warp does after the shuffle or vote that needs its value.
//!
//! This is one of the rules of [`benign`](crate::check::benign). It orders only that load, so the
//! bound is kept for each load instruction, and not for each warp.

use smallvec::SmallVec;

use super::HappensBefore;
use crate::check::shadow_word::{Epoch, ShadowWord, Site};
use crate::exec::{Mask, WARP};

/// The loads of one block that feed a warp operation.
#[derive(Default)]
pub(super) struct ExchangedLoads {
    /// Sorted by their sites.
    loads: Vec<ExchangedLoad>,
    /// The sites of the operations that they feed, sorted.
    collectives: Vec<Site>,
}

struct ExchangedLoad {
    site: Site,
    collective: Site,
    /// The last time that each set of lanes completed the operation together.
    meetings: SmallVec<[Meeting; 8]>,
}

#[derive(Clone, Copy)]
struct Meeting {
    warp: usize,
    members: u32,
    /// The members' loads before this epoch had returned.
    epoch: Epoch,
}

impl ExchangedLoads {
    pub(super) fn clear(&mut self) {
        self.loads.clear();
        self.collectives.clear();
    }

    fn find(&self, site: Site) -> Result<usize, usize> {
        self.loads.binary_search_by_key(&site, |load| load.site)
    }
}

impl HappensBefore {
    /// Notes that the block has run a load whose value the warp operation at `collective` needs.
    pub(in crate::check) fn load_for_exchange(&mut self, site: Site, collective: Site) {
        let exchanged = &mut self.exchanged;
        if let Err(index) = exchanged.find(site) {
            let load = ExchangedLoad {
                site,
                collective,
                meetings: SmallVec::new(),
            };
            exchanged.loads.insert(index, load);
            if let Err(index) = exchanged.collectives.binary_search(&collective) {
                exchanged.collectives.insert(index, collective);
            }
        }
    }

    /// Notes that in each warp, these lanes have completed the operation at `collective` together.
    #[inline]
    pub(in crate::check) fn complete_exchange(&mut self, collective: Site, lanes: &Mask) {
        if self
            .exchanged
            .collectives
            .binary_search(&collective)
            .is_err()
        {
            return;
        }
        let epoch = self.tick();
        let loads = self.exchanged.loads.iter_mut();
        for load in loads.filter(|load| load.collective == collective) {
            load.meetings
                .retain(|old| old.members & !lanes.warp(old.warp) != 0);
            load.meetings.extend(lanes.warps().map(|warp| Meeting {
                warp,
                members: lanes.warp(warp),
                epoch,
            }));
        }
    }

    /// Whether a read by a lane of the same warp had returned before an operation that `lane` shared.
    #[inline(never)]
    pub(super) fn was_exchanged(&self, read: ShadowWord, lane: usize) -> bool {
        let Ok(index) = self.exchanged.find(self.layout.site(read)) else {
            return false;
        };
        let both = 1 << (lane % WARP) | 1 << (read.lane() % WARP);
        self.exchanged.loads[index].meetings.iter().any(|meeting| {
            meeting.warp == lane / WARP
                && meeting.members & both == both
                && self.layout.epoch(read) < meeting.epoch
        })
    }
}

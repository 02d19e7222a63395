//! Finds threads that wait for one another at different barrier instructions where they must not.
//!
//! Barrier 0 for the whole block is `__syncthreads`, which all threads must reach at one place.
//! Any other may be reached from different code, though if it is aligned not within one warp.

use super::shadow_word::Site;
use super::sites::Sites;
use crate::ReportKind;
use crate::exec::{Block, ExecResult, Mask, WARP};

/// The groups that have arrived at barriers that have not opened.
#[derive(Default)]
pub(super) struct BarrierArrivals(Vec<Arrival>);

struct Arrival {
    id: usize,
    site: Site,
    lanes: Mask,
    is_syncthreads: bool,
}

impl BarrierArrivals {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Notes lanes that reach an aligned barrier. It is an error if they must reach it at the same
    /// instruction as some lanes that are waiting elsewhere.
    #[inline]
    pub(super) fn arrive(
        &mut self,
        sites: &Sites,
        block: &Block<'_>,
        id: usize,
        whole_block: bool,
        lanes: &Mask,
    ) -> ExecResult {
        if self.0.is_empty() && *lanes == block.live {
            return Ok(());
        }
        let new = Arrival {
            id,
            site: sites.site(block.function_id(), block.pc),
            lanes: lanes.clone(),
            is_syncthreads: id == 0 && whole_block,
        };
        let clashes = |old: &&Arrival| {
            let share_warp = old
                .lanes
                .warps()
                .any(|warp| lanes.warp(warp) != 0 && lanes.warp(warp) & old.lanes.warp(warp) == 0);
            let must_agree = share_warp || (old.is_syncthreads && new.is_syncthreads);
            old.id == id && old.site != new.site && must_agree
        };
        if let Some(old) = self.0.iter().find(clashes)
            && !block.has_survived()
        {
            block.survive(report(sites, block, old, &new))?;
        }
        self.0.push(new);
        Ok(())
    }

    #[inline]
    pub(super) fn pass(&mut self, id: usize, arrived: &Mask) {
        self.0.retain_mut(|arrival| {
            if arrival.id == id {
                arrival.lanes.remove(arrived);
            }
            !arrival.lanes.is_empty()
        });
    }
}

#[cold]
fn report(sites: &Sites, block: &Block<'_>, a: &Arrival, b: &Arrival) -> Box<crate::Report> {
    let pair = if b.lanes.first() < a.lanes.first() {
        [b, a]
    } else {
        [a, b]
    };
    let [own, other] = pair;
    let location = |arrival: &Arrival| sites.location(block.grid.program, arrival.site);
    let whose = if own.lanes.first() / WARP == other.lanes.first() / WARP {
        "warp"
    } else {
        "block"
    };
    let message = format!("the threads of a {whose} wait at different barrier instructions");
    let mut report = block.fault(ReportKind::Barrier, own.lanes.first(), message);
    report.location = Some(location(own));
    report.other = Some(crate::OtherAccess {
        description: "other barrier".to_owned(),
        block: block.index,
        thread: block.thread(other.lanes.first()),
        location: location(other),
    });
    let help =
        "help: move the barrier out of the branches, so that every thread reaches the same one";
    report.notes.push(help.to_owned());
    report
}

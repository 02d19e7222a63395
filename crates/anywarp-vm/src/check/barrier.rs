//! Finds threads that wait for one another at different barrier instructions where they must not.
//!
//! Barrier 0 for the whole block is `__syncthreads`, which all threads must reach at one place.
//! Any other may be reached from different code, though if it is aligned not within one warp.

use super::checker::Checker;
use super::stamp::Site;
use crate::ReportKind;
use crate::exec::{Block, Mask, Step, WARP};
use crate::ir::Barrier;

/// The groups that have arrived at barriers that have not opened.
#[derive(Default)]
pub(super) struct Arrivals(Vec<Arrival>);

struct Arrival {
    id: usize,
    site: Site,
    lanes: Mask,
    is_syncthreads: bool,
}

impl Arrivals {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub(super) fn arrive(
        &mut self,
        (checker, block): (&Checker, &Block<'_>),
        (id, barrier, whole_block): (usize, Barrier, bool),
        lanes: &Mask,
    ) -> Step {
        if !barrier.aligned || (self.0.is_empty() && *lanes == block.live) {
            return Ok(());
        }
        let new = Arrival {
            id,
            site: checker.sites.site(block.function_id(), block.pc),
            lanes: lanes.clone(),
            is_syncthreads: id == 0 && whole_block,
        };
        let clashes = |old: &&Arrival| {
            let share_warp = (old.lanes.warps())
                .any(|warp| lanes.warp(warp) != 0 && lanes.warp(warp) & old.lanes.warp(warp) == 0);
            let must_agree = share_warp || (old.is_syncthreads && new.is_syncthreads);
            old.id == id && old.site != new.site && must_agree
        };
        if let Some(old) = self.0.iter().find(clashes) {
            return Err(report(checker, block, old, &new));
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
fn report(checker: &Checker, block: &Block<'_>, a: &Arrival, b: &Arrival) -> Box<crate::Report> {
    let pair = if b.lanes.first() < a.lanes.first() {
        [b, a]
    } else {
        [a, b]
    };
    let [own, other] = pair.map(|arrival| {
        let location = checker.sites.location(block.grid.program, arrival.site);
        (arrival.lanes.first(), location)
    });
    let whose = if own.0 / WARP == other.0 / WARP {
        "warp"
    } else {
        "block"
    };
    let message = format!("the threads of a {whose} wait at different barrier instructions");
    let mut report = block.fault(ReportKind::Barrier, own.0, message);
    report.location = Some(own.1);
    report.other = Some(crate::OtherAccess {
        description: "other barrier".to_owned(),
        block: block.index,
        thread: block.thread(other.0),
        location: other.1,
    });
    let help =
        "help: move the barrier out of the branches, so that every thread reaches the same one";
    report.notes.push(help.to_owned());
    report
}

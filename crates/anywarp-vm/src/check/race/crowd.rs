//! The stamps that do not fit in their cell.
//!
//! Where a kernel can order any thread after any other, a store may be ordered after all of a
//! word's readers but one, so each must be kept. They are grouped by sort, and an access looks only
//! at the groups that it could conflict with.

use super::Visit;
use super::cells::Touch;
use crate::check::stamp::{Sort, Stamp};

/// The most threads of one sort that are kept for a cell.
const MEMBERS: usize = 1 << 20;

/// The crowds of each cell of a page; empty until one is needed.
#[derive(Default)]
pub(super) struct Crowds(Vec<Vec<Crowd>>);

#[derive(Clone)]
struct Crowd {
    sort: Sort,
    stamps: Vec<Stamp>,
    /// A stamp of a block that is known to be ordered after all members, which saves asking again.
    precedes: Option<Stamp>,
}

impl Crowds {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn split(&mut self, parts: usize) {
        let copies = |crowds| std::iter::repeat_n(crowds, parts);
        self.0 = self.0.drain(..).flat_map(copies).collect();
    }

    pub(super) fn add(&mut self, visit: &Visit<'_>, cell: usize, cells: usize, stamp: Stamp) {
        self.0.resize_with(cells, Vec::new);
        let crowds = &mut self.0[cell];
        let Some(crowd) = crowds.iter_mut().find(|crowd| crowd.sort == stamp.sort()) else {
            crowds.reserve_exact(1);
            return crowds.push(Crowd {
                sort: stamp.sort(),
                stamps: vec![stamp],
                precedes: None,
            });
        };
        if crowd.stamps.len() == crowd.stamps.capacity() && crowd.stamps.len() >= 16 {
            crowd.thin(visit);
        }
        crowd.stamps.push(stamp);
        crowd.precedes = None;
    }

    /// A cell's strong reads, newest first.
    pub(super) fn strong_reads(&self, cell: usize) -> impl Iterator<Item = Stamp> {
        let crowds = self.0.get(cell).into_iter().flatten();
        let crowds = crowds.filter(|crowd| crowd.sort.is_strong() && !crowd.sort.writes());
        crowds.flat_map(|crowd| crowd.stamps.iter().rev().copied())
    }

    /// Applies the rules of a cell to its crowds.
    pub(super) fn judge(
        &mut self,
        visit: &mut Visit<'_>,
        touch: Touch,
        has_observed: impl Fn(&Self, Stamp) -> bool,
    ) {
        let (order, new, sort) = (visit.order, touch.stamp, touch.stamp.sort());
        for index in 0..self.0[touch.cell].len() {
            let crowd = &self.0[touch.cell][index];
            let is_settled = (crowd.precedes).is_some_and(|by| order.layout.same_block(by, new));
            let is_twin = touch.repeats && crowd.sort.is_repeatable();
            if is_settled || is_twin || !crowd.sort.conflicts_with(sort, false) {
                continue;
            }
            let mut strangers = (crowd.stamps.iter().rev())
                .filter(|&&stamp| !order.precedes_block(stamp))
                .peekable();
            if strangers.peek().is_none() {
                self.0[touch.cell][index].precedes = Some(new);
                continue;
            }
            let races = |&&earlier: &&Stamp| {
                let same_block = order.layout.same_block(earlier, new);
                crowd.sort.conflicts_with(sort, same_block) && !order.precedes(earlier, new.lane())
            };
            if let Some(&earlier) = strangers.find(races)
                && !(crowd.sort.is_strong()
                    && crowd.sort.is_marked()
                    && has_observed(self, earlier))
            {
                visit.conflict(earlier, new, touch.address);
            }
        }
        self.0[touch.cell].retain_mut(|crowd| {
            if sort.is_weak_store() {
                return touch.repeats && crowd.sort.is_repeatable();
            }
            let is_observed = visit.observes && crowd.sort.is_strong() && crowd.sort.writes();
            if is_observed || (sort.writes() && crowd.sort.is_repeatable()) {
                crowd.sort = crowd.sort.marked();
            }
            !(is_observed && sort.writes() && sort.is_as_narrow_as(crowd.sort))
        });
    }
}

impl Crowd {
    /// Keeps each thread's last stamp, and leaves room for as many again.
    #[cold]
    fn thin(&mut self, visit: &Visit<'_>) {
        let layout = visit.order.layout;
        let thread = |stamp: &Stamp| (layout.block(*stamp), stamp.lane());
        (self.stamps).sort_unstable_by_key(|&stamp| (thread(&stamp), std::cmp::Reverse(stamp)));
        self.stamps.dedup_by_key(|stamp| thread(stamp));
        // Without its evidence, a thread that observed a write would seem to race with it.
        if self.stamps.len() >= MEMBERS && (self.sort.writes() || !self.sort.is_strong()) {
            self.stamps.truncate(MEMBERS / 2);
        }
        self.stamps.reserve_exact(self.stamps.len());
    }
}

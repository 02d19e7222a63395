//! Hands a block's events to each of the checks.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::barrier::Arrivals;
use super::checker::{Checker, Flags, Watch};
use super::copies::InFlight;
use super::footprint::{Pen, TrackIndices};
use super::order::{Exchange, Order};
use super::race::{Conflict, SharedHistory, Visit};
use super::spread::Spread;
use super::staging::Staging;
use super::stamp::Sort;
use super::survey::Reach;
use super::undefined::Undefined;
use crate::CheckLevel;
use crate::exec::{
    Batch, Block, BlockObserver, Event, Grid, Intent, LaunchObserver, Mask, Pattern, Segment, Step,
};
use crate::ir::{Access, BarrierKind, Collective, Copies, Order as Semantics};
use crate::types::Space;

/// Watches one resident block, and then each block that takes its place.
pub(crate) struct Observer<'a> {
    checker: &'a Checker,
    order: Order,
    /// The history of each shared array.
    shared: Vec<SharedHistory>,
    /// The watch on each global segment that the block has used.
    watches: Vec<Option<(Arc<Watch>, TrackIndices)>>,
    pen: Pen,
    staging: Staging,
    copies: InFlight,
    arrivals: Arrivals,
    /// Whether the barrier that each bit stands for was last asked to wait for the whole block.
    whole_barriers: u16,
    undefined: Option<Undefined<'a>>,
    /// Held from a strong access to global memory until it has taken effect.
    flags: Option<MutexGuard<'a, Flags>>,
    /// Room to work in.
    spread: Spread,
    conflicts: Vec<Conflict>,
}

impl LaunchObserver for Checker {
    fn block_observer<'a>(&'a self, grid: &'a Grid<'a>) -> Box<dyn BlockObserver + 'a> {
        Box::new(Observer::new(grid, self))
    }

    fn should_stop(&self) -> bool {
        self.has_seen_enough()
    }
}

impl<'a> Observer<'a> {
    fn new(grid: &'a Grid<'a>, checker: &'a Checker) -> Self {
        let follows_values = grid.launch.check == CheckLevel::All;
        let arrays = grid
            .shared
            .iter()
            .map(|extent| extent.addresses(Space::Shared));
        Self {
            checker,
            order: Order::new(checker.layout, grid.blocks, grid.shape.threads),
            shared: arrays.map(SharedHistory::new).collect(),
            watches: Vec::new(),
            pen: Pen::default(),
            staging: Staging::default(),
            copies: InFlight::default(),
            arrivals: Arrivals::default(),
            whole_barriers: 0,
            undefined: follows_values.then(|| Undefined::new(grid, checker)),
            flags: None,
            spread: Spread::default(),
            conflicts: Vec::new(),
        }
    }
}

impl BlockObserver for Observer<'_> {
    fn follows_values(&self) -> bool {
        self.undefined.is_some()
    }

    fn observe(&mut self, block: &Block<'_>, event: &Event<'_>) -> Step {
        match *event {
            Event::Start => self.start(block),
            Event::Execute => (self.undefined.iter_mut()).for_each(|values| values.execute(block)),
            Event::Access {
                access,
                intent,
                batch,
                data,
            } => self.access(block, access, intent, batch, data),
            Event::Accessed => self.flags = None,
            Event::Fence { scope } => self.order.fence(&block.registers.active, scope),
            Event::Copies(step) => self.advance_copies(block, step),
            Event::Arrive {
                id,
                barrier,
                lanes,
                whole_block,
            } => {
                let (context, waits) = ((self.checker, block), barrier.kind != BarrierKind::Arrive);
                (self.arrivals).arrive(context, (id, barrier, whole_block), lanes)?;
                self.whole_barriers &= !(1 << id);
                self.whole_barriers |= u16::from(whole_block) << id;
                for warp in lanes.warps().filter(|_| !waits) {
                    (self.order).arrive(id, warp, lanes.warp(warp) | exited(block, warp));
                }
            }
            Event::Pass {
                id,
                arrived,
                released,
            } => self.pass(block, id, arrived, released),
            Event::Meet {
                operation: Collective::Sync | Collective::Converge,
                lanes,
                named,
            } => self.sync_warps(block, lanes, named),
            Event::Meet { lanes, .. } if self.checker.reach >= Reach::Block => {
                (lanes.warps()).for_each(|warp| self.order.exchange_values(warp, lanes.warp(warp)));
            }
            Event::Meet { .. } => {}
        }
        Ok(())
    }
}

impl Observer<'_> {
    fn start(&mut self, block: &Block<'_>) {
        self.order.start(block.number);
        self.shared.iter_mut().for_each(SharedHistory::clear);
        self.staging = Staging::default();
        self.copies.clear();
        self.arrivals.clear();
        self.undefined.iter_mut().for_each(Undefined::start);
    }

    #[inline(always)]
    fn access(
        &mut self,
        block: &Block<'_>,
        access: &Access,
        intent: Intent,
        batch: &Batch,
        data: &[u8],
    ) {
        if !matches!(batch.segment.space, Space::Local | Space::Param) {
            self.access_shareable(block, (access, intent), batch, data);
        }
        if let Some(values) = &mut self.undefined {
            values.access(block, access, batch, &self.spread);
        }
    }

    fn access_shareable(
        &mut self,
        block: &Block<'_>,
        (access, intent): (&Access, Intent),
        batch: &Batch,
        data: &[u8],
    ) {
        let (checker, segment, size) = (self.checker, &batch.segment, access.size);
        let (is_shared, writes) = (segment.space == Space::Shared, intent != Intent::Read);
        let is_strong = access.order != Semantics::Weak;
        let instruction = &block.function.code[block.pc as usize];
        let observes = is_strong && !instruction.dst.is_empty();
        let sort = Sort::new(access, writes, is_shared);

        let (mut watch, mut writer) = (None, None);
        if !is_shared {
            let (found, indices) = find_watch(&mut self.watches, checker, block, segment);
            found.note(sort);
            if let Some(tracks) = &found.tracks {
                writer = Some(self.pen.open((tracks, indices), block, (access, writes)));
            }
            watch = Some(&**found);
        }
        let may_race = watch.is_none_or(Watch::may_have_races);
        let may_signal = is_strong
            && watch.is_none_or(Watch::is_written)
            && (checker.reach >= Reach::Block || checker.looks_back);
        let needs_spread = may_race || may_signal || self.undefined.is_some();
        match batch.pattern {
            // Most gathers are from memory that the kernel only reads.
            Pattern::Scattered { origin } if !needs_spread => {
                if let Some(writer) = writer {
                    writer.add_scatter(&block.scatter, segment.start + origin);
                }
            }
            _ => {
                self.spread.describe(block, batch, size);
                if let Some(writer) = writer {
                    writer.add_spread(&self.spread);
                }
            }
        }
        if !(may_race || may_signal) {
            return;
        }
        self.staging.is_in_use |=
            checker.looks_back && !is_shared && instruction.origin.role.stages;
        if is_strong && !is_shared && (checker.reach == Reach::Grid || self.staging.is_in_use) {
            let flags = self.flags.insert(checker.flags.lock());
            if self.staging.is_in_use && (observes || intent == Intent::Write) {
                (self.staging).communicate((&self.order, intent), &self.spread, &mut flags.staged);
            }
        }
        let Some(time) = self.order.time_for_access().filter(|_| may_race) else {
            return self.communicate(access, intent, observes);
        };
        let site = checker.sites.site(block.function_id(), block.pc);
        let stamp = checker.layout.stamp(block.number, time, site, sort);
        let mut visit = Visit {
            stamp,
            size,
            is_shared,
            observes,
            data,
            memory: segment.host.wrapping_sub(segment.start as usize),
            reach: checker.reach,
            order: &self.order,
            conflicts: &mut self.conflicts,
        };
        match watch {
            Some(watch) if self.staging.is_in_use && sort.is_weak_store() => {
                let changes = Staging::changes(&visit, &self.spread);
                (watch.history).record(&mut visit, changes.as_ref().unwrap_or(&self.spread));
            }
            Some(watch) => watch.history.record(&mut visit, &self.spread),
            None => self.shared[segment.index as usize].record(&mut visit, &self.spread),
        }
        if is_shared && instruction.origin.role.is_async && !is_strong {
            self.copies.start(segment, &self.spread, stamp, size);
        } else if is_shared && !self.copies.is_empty() {
            (self.copies).check((segment, &self.spread), (stamp, size), &mut self.conflicts);
        }
        if !self.conflicts.is_empty() {
            self.report_conflicts(block, segment);
        }
        self.communicate(access, intent, observes);
    }

    /// Lets a strong access release and acquire.
    #[inline(always)]
    fn communicate(&mut self, access: &Access, intent: Intent, observes: bool) {
        if access.order != Semantics::Weak && self.checker.reach >= Reach::Block {
            let exchange = Exchange {
                access,
                intent,
                may_fence: observes && self.checker.has_fence,
            };
            let spots = self.spread.spots_by_lane();
            let flags = self.flags.as_deref_mut();
            (self.order).communicate(exchange, spots, flags.map(|flags| &mut flags.released));
        }
    }

    #[cold]
    fn report_conflicts(&mut self, block: &Block<'_>, segment: &Segment) {
        let site = |conflict: &Conflict| self.checker.layout.site(conflict.earlier);
        self.conflicts.retain(|conflict| {
            let read = (self.checker.sites).instruction(block.grid.program, site(conflict));
            !(read.origin.role.stages && self.staging.is_over(&self.order, conflict.earlier))
        });
        // The two lowest of each site are enough to report it, and to tell that it repeats.
        (self.conflicts).sort_unstable_by_key(|conflict| {
            (
                site(conflict),
                conflict.address,
                conflict.later,
                conflict.earlier,
            )
        });
        let sites = self.conflicts.chunk_by(|a, b| site(a) == site(b));
        for &conflict in sites.flat_map(|conflicts| conflicts.iter().take(2)) {
            self.checker.report_race(block, segment, conflict);
        }
        self.conflicts.clear();
    }

    fn advance_copies(&mut self, block: &Block<'_>, step: Copies) {
        for transfer in self.copies.advance(step, &block.registers.active) {
            let (layout, segment) = (self.checker.layout, &transfer.segment);
            let Some(time) = self.order.time_for_access() else {
                return;
            };
            let (site, sort) = (layout.site(transfer.stamp), transfer.stamp.sort());
            let history = &mut self.shared[segment.index as usize];
            let visit = Visit {
                stamp: layout.stamp(block.number, time, site, sort),
                size: transfer.size,
                is_shared: true,
                observes: false,
                data: &[],
                memory: std::ptr::null_mut(),
                reach: self.checker.reach,
                order: &self.order,
                conflicts: &mut self.conflicts,
            };
            history.remember(&visit, &transfer.spread);
        }
    }

    #[inline]
    fn pass(&mut self, block: &Block<'_>, id: usize, arrived: &Mask, released: &Mask) {
        self.arrivals.pass(id, arrived);
        let has_all_warps = arrived.warp_bits() == block.grid.shape.all.warp_bits();
        if (self.whole_barriers >> id & 1 != 0 || has_all_warps) && *released == block.live {
            return self.sync_block();
        }
        let mut waited = released.clone();
        for warp in released.warps() {
            waited.set_warp(warp, released.warp(warp) | exited(block, warp));
        }
        self.order.pass(id, arrived, &waited);
    }

    fn sync_warps(&mut self, block: &Block<'_>, lanes: &Mask, named: u32) {
        let shape = &block.grid.shape;
        for warp in lanes.warps() {
            let party = lanes.warp(warp) | named & exited(block, warp);
            match (party == shape.all.warp(warp), shape.warps) {
                (true, 1) => self.sync_block(),
                (is_whole, _) => self.order.sync_warp(warp, party, is_whole),
            }
        }
    }

    /// Nothing that follows a barrier can race with what came before it in shared memory.
    #[inline]
    fn sync_block(&mut self) {
        self.order.sync_block();
        self.shared.iter_mut().for_each(SharedHistory::clear);
    }
}

fn exited(block: &Block<'_>, warp: usize) -> u32 {
    block.grid.shape.all.warp(warp) & !block.live.warp(warp)
}

#[inline(always)]
fn find_watch<'w>(
    watches: &'w mut Vec<Option<(Arc<Watch>, TrackIndices)>>,
    checker: &Checker,
    block: &Block<'_>,
    segment: &Segment,
) -> &'w mut (Arc<Watch>, TrackIndices) {
    let (index, region) = (segment.index as usize, block.region(segment));
    if watches.len() <= index {
        watches.resize(index + 1, None);
    }
    // The block numbers its segments afresh after a free.
    watches[index].take_if(|(watch, _)| watch.region.as_ptr() != Arc::as_ptr(region));
    watches[index]
        .get_or_insert_with(|| (checker.watch(block.grid, region), TrackIndices::default()))
}

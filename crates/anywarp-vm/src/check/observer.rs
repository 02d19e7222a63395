//! Hands a block's events to each of the checks.

mod asynchronous;
mod hopper;
mod sync;

use std::rc::Rc;
use std::sync::Arc;

use parking_lot::MutexGuard;

use self::asynchronous::BarrierUpdate;
use super::access_pattern::AccessPattern;
use super::asynchronous::{AsyncState, BulkGroups};
use super::barrier::BarrierArrivals;
use super::benign::{self, Reductions, UnusedLoads};
use super::checker::{Checker, GlobalReleases, RegionState};
use super::cluster::ClusterState;
use super::copies::PendingCopies;
use super::footprint::{CacheIndices, FootprintWriter};
use super::happens_before::{HappensBefore, StrongAccess};
use super::look_back::LookBack;
use super::race::{Conflict, CurrentAccess, SharedHistory};
use super::shadow_word::AccessKind;
use super::stage::Stages;
use super::survey::Reach;
use super::undefined::TaintTracker;
use super::warpgroup::Products;
use crate::exec::{
    Batch, Block, BlockObserver, Event, ExecResult, Grid, Intent, LaunchObserver, Mask,
    OperandRead, Pattern, Segment,
};
use crate::ir::{
    Access, BarrierKind, Collective, Copies, MemoryOrder, Op, Update, WarpgroupProduct,
};
use crate::types::Space;
use crate::{CheckLevel, Footprint};

/// The checker's state for one running block. It is reused for each block that takes that one's
/// place.
pub(crate) struct Observer<'a> {
    checker: &'a Checker,
    grid: &'a Grid<'a>,
    happens_before: HappensBefore,
    /// The history of each shared array.
    shared: Vec<SharedHistory>,
    cluster: Rc<ClusterState>,
    /// The same, if blocks can reach one another's arrays. It then holds their histories.
    distributed: Option<Rc<ClusterState>>,
    /// The state of each global allocation that the block has used, by segment index.
    region_states: Vec<Option<(Arc<RegionState>, CacheIndices)>>,
    footprint: FootprintWriter,
    stages: Stages,
    look_back: LookBack,
    unused: UnusedLoads<'a>,
    reductions: Reductions,
    copies: PendingCopies,
    products: Products,
    /// Whether the launch needs the checks of [`asynchronous`](super::asynchronous).
    is_asynchronous: bool,
    groups: BulkGroups,
    barrier_updates: Vec<BarrierUpdate>,
    arrivals: BarrierArrivals,
    /// A bit for each barrier, set if its last arrival asked to wait for the whole block.
    whole_barriers: u16,
    undefined: Option<TaintTracker<'a>>,
    /// Held from a strong access to global memory until it has taken effect.
    releases: Option<MutexGuard<'a, GlobalReleases>>,
    /// The addresses of the current access. This and `conflicts` are kept to reuse their memory.
    pattern: AccessPattern,
    conflicts: Vec<Conflict>,
}

impl LaunchObserver for Checker {
    fn block_observers<'a>(&'a self, grid: &'a Grid<'a>) -> Vec<Box<dyn BlockObserver + 'a>> {
        let cluster = Rc::new(ClusterState::new(grid));
        let observer = |_| Box::new(Observer::new(grid, self, cluster.clone())) as _;
        (0..grid.clusters.blocks).map(observer).collect()
    }

    fn should_stop(&self) -> bool {
        self.has_seen_enough()
    }
}

impl<'a> Observer<'a> {
    fn new(grid: &'a Grid<'a>, checker: &'a Checker, cluster: Rc<ClusterState>) -> Self {
        let distributed = grid.clusters.share_memory.then(|| cluster.clone());
        let follows_values = grid.launch.check == CheckLevel::All;
        let arrays = grid
            .shared
            .iter()
            .map(|extent| extent.addresses(Space::Shared));
        Self {
            checker,
            grid,
            happens_before: HappensBefore::new(checker.layout, grid.blocks, grid.shape.threads),
            shared: arrays.map(SharedHistory::new).collect(),
            region_states: Vec::new(),
            footprint: FootprintWriter::default(),
            stages: Stages::new(
                grid.launch.starts_early,
                grid.launch.footprint.is_some_and(Footprint::synchronises),
            ),
            look_back: LookBack::default(),
            unused: UnusedLoads::default(),
            reductions: Reductions::default(),
            copies: PendingCopies::default(),
            products: Products::default(),
            is_asynchronous: checker.uses_async_proxy || distributed.is_some(),
            groups: BulkGroups::default(),
            barrier_updates: Vec::new(),
            arrivals: BarrierArrivals::default(),
            whole_barriers: 0,
            undefined: follows_values
                .then(|| TaintTracker::new(grid, checker, distributed.clone())),
            cluster,
            distributed,
            releases: None,
            pattern: AccessPattern::default(),
            conflicts: Vec::new(),
        }
    }
}

impl BlockObserver for Observer<'_> {
    fn follows_values(&self) -> bool {
        self.undefined.is_some()
    }

    fn observe(&mut self, block: &Block<'_>, event: &Event<'_>) -> ExecResult {
        match *event {
            Event::Start => self.start(block),
            Event::Execute => self
                .undefined
                .iter_mut()
                .for_each(|values| values.execute(block)),
            Event::Access {
                access,
                intent,
                batch,
                data,
            } => self.access(block, access, intent, batch, data),
            Event::Accessed => {
                self.releases = None;
                if !self.barrier_updates.is_empty() {
                    self.finish_barrier_updates(block);
                }
            }
            Event::Fence { scope } => self.happens_before.fence(&block.registers.active, scope),
            Event::GridDependency(step) => self.control_dependency(block, step),
            Event::Copies(step) => self.advance_copies(block, step),
            Event::WarpgroupProduct {
                warpgroup,
                product,
                a,
                b,
            } => self.start_product(block, warpgroup, product, a, b),
            Event::WarpgroupOrder(order) => {
                let operands = &mut self.cluster.operands[block.rank].borrow_mut();
                self.products
                    .order(block, &mut self.happens_before, operands, order)
            }
            Event::RegisterUse(by) => self.products.use_registers(self.checker, block, by),
            Event::Bulk(copy) => self.bulk_copy(block, copy),
            Event::BulkOrder(order) => self.order_bulk_copies(block, order),
            Event::Exit { lanes } => self.exit(block, lanes),
            Event::ClusterArrive { lanes, releases } => self.arrive_in_cluster(lanes, releases),
            Event::ClusterOpen => self.cluster.open_barrier(),
            Event::ClusterPass { lanes } => self.pass_in_cluster(block, lanes),
            Event::Arrive {
                id,
                barrier,
                lanes,
                whole_block,
            } => {
                if barrier.aligned {
                    self.arrivals
                        .arrive(&self.checker.sites, block, id, whole_block, lanes)?;
                }
                let waits = barrier.kind != BarrierKind::Arrive;
                self.whole_barriers &= !(1 << id);
                self.whole_barriers |= u16::from(whole_block) << id;
                for warp in lanes.warps().filter(|_| !waits) {
                    self.happens_before
                        .arrive(id, warp, lanes.warp(warp) | exited(block, warp));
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
            Event::Meet { lanes, .. } => self.exchange(block, lanes),
        }
        Ok(())
    }
}

impl Observer<'_> {
    fn start(&mut self, block: &Block<'_>) {
        let has_clusters = block.grid.clusters.are_used() || block.grid.program.names_clusters;
        if has_clusters && block.rank == 0 {
            self.cluster.start();
        }
        if self.is_asynchronous {
            self.groups.clear();
            if block.rank == 0 {
                let state = AsyncState::new(block.grid.clusters.blocks);
                self.cluster.asynchronous.replace(state);
            }
        }
        self.cluster.operands[block.rank].borrow_mut().clear();
        self.happens_before.start(block.number);
        self.shared.iter_mut().for_each(SharedHistory::clear);
        self.look_back = LookBack::default();
        self.stages.clear();
        self.reductions.clear();
        self.copies.clear();
        self.products.clear();
        self.arrivals.clear();
        self.undefined.iter_mut().for_each(TaintTracker::start);
    }

    fn exit(&mut self, block: &Block<'_>, lanes: &Mask) {
        let has_peers = block.grid.clusters.are_used();
        if has_peers {
            self.arrive_in_cluster(lanes, true);
        }
        if self.is_asynchronous && (has_peers || block.live.is_empty()) {
            self.end_lifetime(block, lanes);
        }
        // The clocks of a block's last threads go when the next block starts.
        let may_be_needed = has_peers || self.is_asynchronous || self.checker.has_meeting;
        if !may_be_needed && !block.live.is_empty() {
            self.happens_before.forget(lanes);
        }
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
            self.access_shareable(block, access, intent, batch, data);
        }
        if let Some(values) = &mut self.undefined {
            values.access(block, access, batch, &self.pattern);
        }
    }

    /// Checks an access to global or shared memory, and adds it to the launch's footprint.
    fn access_shareable(
        &mut self,
        block: &Block<'_>,
        access: &Access,
        intent: Intent,
        batch: &Batch,
        data: &[u8],
    ) {
        let checker = self.checker;
        let segment = &batch.segment;
        let size = access.size;
        let is_shared = segment.space == Space::Shared;
        let writes = intent != Intent::Read;
        let instruction = &block.function.code[block.pc as usize];
        let role = &instruction.origin.role;
        // Only an access that is strong in the code can signal, or is followed by `Accessed`.
        let is_strong = access.order != MemoryOrder::Weak;
        let observes = is_strong && !instruction.dst.is_empty();
        let access = &match checker.accepts_benign {
            true => benign::strengthened(access, role),
            false => *access,
        };
        let mut kind = AccessKind::new(access, writes, is_shared);

        let mut region_state = None;
        let mut writer = None;
        if !is_shared {
            let (found, indices) =
                find_region_state(&mut self.region_states, checker, block, segment);
            found.note(kind);
            let lanes = &block.registers.active;
            let stage = self.stages.of_access(&self.happens_before, lanes, observes);
            if let Some(footprint) = &found.footprint {
                writer = Some(
                    self.footprint
                        .open(footprint, indices, block, access, writes, stage),
                );
            }
            region_state = Some(&**found);
        }
        let may_race = region_state.is_none_or(RegionState::may_have_races);
        let may_signal = is_strong
            && region_state.is_none_or(RegionState::is_written)
            && (checker.reach >= Reach::Block || checker.looks_back);
        let needs_pattern = may_race || may_signal || self.undefined.is_some();
        match batch.pattern {
            // Most gathers are from memory that the kernel only reads.
            Pattern::Scattered { origin } if !needs_pattern => {
                if let Some(writer) = writer {
                    writer.add_scatter(&block.scatter, segment.start + origin);
                }
            }
            _ => {
                self.pattern.describe(block, batch, size);
                if let Some(writer) = writer {
                    writer.add_pattern(&self.pattern);
                }
            }
        }
        if !(may_race || may_signal) {
            return;
        }
        self.look_back.is_in_use |=
            checker.looks_back && !is_shared && instruction.origin.role.stages;
        if is_strong && !is_shared && (checker.reach == Reach::Grid || self.look_back.is_in_use) {
            let releases = self.releases.insert(checker.releases.lock());
            if self.look_back.is_in_use && (observes || intent == Intent::Write) {
                self.look_back.release_and_acquire(
                    &self.happens_before,
                    intent,
                    &self.pattern,
                    &mut releases.look_back,
                );
            }
        }
        let Some(epoch) = self.happens_before.epoch_for_access().filter(|_| may_race) else {
            return self.release_and_acquire(block, access, intent, observes);
        };
        let site = checker.sites.site(block.function_id(), block.pc);
        let mut data = data;
        if checker.accepts_benign && !kind.is_strong() && !writes {
            self.unused
                .leave_out(block, &self.grid.shape, &mut self.pattern);
            if let Some(collective) = role.feeds {
                let collective = checker.sites.site(block.function_id(), collective);
                self.happens_before.load_for_exchange(site, collective);
                kind = kind.marked();
            }
        } else if checker.accepts_benign && !role.reduced_over.is_empty() {
            data = self
                .reductions
                .unify(role.reduced_over, &self.pattern, size.into(), data);
        }
        let shadow = checker.layout.shadow(block.number, epoch, site, kind);
        let mut current = CurrentAccess {
            shadow,
            size,
            is_shared,
            observes,
            data,
            memory: segment.host.wrapping_sub(segment.start as usize),
            reach: checker.reach,
            happens_before: &self.happens_before,
            conflicts: &mut self.conflicts,
        };
        match region_state {
            Some(region_state) if self.look_back.is_in_use && kind.is_weak_store() => {
                let changes = LookBack::changes(&current, &self.pattern);
                region_state
                    .history
                    .record(&mut current, changes.as_ref().unwrap_or(&self.pattern));
            }
            Some(region_state) => region_state.history.record(&mut current, &self.pattern),
            None => match &self.distributed {
                Some(cluster) => cluster.record(segment, &mut current, &self.pattern),
                None => self.shared[segment.index as usize].record(&mut current, &self.pattern),
            },
        }
        if is_shared && instruction.origin.role.is_async && !is_strong {
            self.copies.start(segment, &self.pattern, shadow, size);
        } else if is_shared && !self.copies.is_empty() && block.owns(segment.start) {
            self.copies
                .check(segment, &self.pattern, shadow, size, &mut self.conflicts);
        }
        if is_shared && writes {
            let operands = self.cluster.operands_in(block, segment);
            operands.check_writes(
                &self.happens_before,
                segment,
                &self.pattern,
                shadow,
                size,
                &mut self.conflicts,
            );
        }
        if !self.conflicts.is_empty() {
            self.report_conflicts(block, segment);
        }
        if self.is_asynchronous {
            self.check_against_copies(block, segment, access, shadow);
        }
        self.release_and_acquire(block, access, intent, observes);
    }

    /// Lets a strong access release and acquire.
    #[inline(always)]
    fn release_and_acquire(
        &mut self,
        block: &Block<'_>,
        access: &Access,
        intent: Intent,
        observes: bool,
    ) {
        if access.order != MemoryOrder::Weak && self.checker.reach >= Reach::Block {
            // An arrival at an `mbarrier` returns an opaque state, which signals nothing.
            let op = &block.function.code[block.pc as usize].op;
            let is_arrival = matches!(op, Op::Atomic(_, Update::CountDown));
            let strong = StrongAccess {
                access,
                intent,
                may_fence: observes && self.checker.has_fence && !is_arrival,
                is_only_for_grid: self.checker.orders_only_grid && self.releases.is_some(),
            };
            let scattered = self.pattern.sorted_by_lane();
            let mut in_cluster = self.cluster.released.borrow_mut();
            // Only an access to global memory holds the grid's clocks.
            let wider = match &mut self.releases {
                Some(_) if self.checker.orders_only_clusters => Some(&mut *in_cluster),
                Some(releases) => Some(&mut releases.released),
                None => self.distributed.is_some().then_some(&mut *in_cluster),
            };
            self.happens_before
                .release_and_acquire(strong, scattered, wider);
        }
    }

    #[cold]
    fn report_conflicts(&mut self, block: &Block<'_>, segment: &Segment) {
        let site = |conflict: &Conflict| self.checker.layout.site(conflict.earlier);
        self.conflicts.retain(|conflict| {
            let read = self
                .checker
                .sites
                .instruction(block.grid.program, site(conflict));
            !(read.origin.role.stages
                && self
                    .look_back
                    .is_over(&self.happens_before, conflict.earlier))
        });
        // For each site, the lowest conflict is the one to report, and a second shows that it
        // repeats.
        self.conflicts.sort_unstable_by_key(|conflict| {
            (
                site(conflict),
                conflict.address,
                conflict.later,
                conflict.earlier,
            )
        });
        let reporter = self.reporter(block);
        let sites = self.conflicts.chunk_by(|a, b| site(a) == site(b));
        for &conflict in sites.flat_map(|conflicts| conflicts.iter().take(2)) {
            reporter.report(segment, conflict);
        }
        self.conflicts.clear();
    }

    fn start_product(
        &mut self,
        block: &Block<'_>,
        warpgroup: usize,
        product: &WarpgroupProduct,
        a: Option<&OperandRead>,
        b: &OperandRead,
    ) {
        let checker = self.checker;
        self.products
            .start(checker, block, &mut self.happens_before, warpgroup, product);
        let site = checker.sites.site(block.function_id(), block.pc);
        let shadow = checker
            .layout
            .shadow(block.number, 1, site, AccessKind::WEAK_READ);
        self.cluster.operands[block.rank].borrow_mut().start(
            warpgroup,
            shadow,
            a.into_iter().chain([b]),
        );
        if let Some(values) = &mut self.undefined {
            values.multiply(block, warpgroup, product, a, b);
        }
    }

    /// Commits or waits for asynchronous copies. Each that completes counts as a store made now.
    fn advance_copies(&mut self, block: &Block<'_>, step: Copies) {
        for copy in self.copies.advance(step, &block.registers.active) {
            let layout = self.checker.layout;
            let segment = &copy.segment;
            let Some(epoch) = self.happens_before.epoch_for_access() else {
                return;
            };
            let site = layout.site(copy.shadow);
            let kind = copy.shadow.kind();
            let mut current = CurrentAccess {
                shadow: layout.shadow(block.number, epoch, site, kind),
                size: copy.size,
                is_shared: true,
                observes: false,
                data: &[],
                memory: std::ptr::null_mut(),
                reach: self.checker.reach,
                happens_before: &self.happens_before,
                conflicts: &mut self.conflicts,
            };
            match &self.distributed {
                Some(cluster) => cluster.record(segment, &mut current, &copy.pattern),
                None => {
                    self.shared[segment.index as usize].insert_unchecked(&current, &copy.pattern)
                }
            }
            // Whatever races with the copy was reported when the later of the two ran.
            self.conflicts.clear();
        }
    }
}

fn exited(block: &Block<'_>, warp: usize) -> u32 {
    block.grid.shape.all.warp(warp) & !block.live.warp(warp)
}

#[inline(always)]
fn find_region_state<'w>(
    region_states: &'w mut Vec<Option<(Arc<RegionState>, CacheIndices)>>,
    checker: &Checker,
    block: &Block<'_>,
    segment: &Segment,
) -> &'w mut (Arc<RegionState>, CacheIndices) {
    let index = segment.index as usize;
    let region = block.region(segment);
    if region_states.len() <= index {
        region_states.resize(index + 1, None);
    }
    // The block numbers its segments afresh after a free.
    region_states[index]
        .take_if(|(region_state, _)| region_state.region.as_ptr() != Arc::as_ptr(region));
    region_states[index].get_or_insert_with(|| {
        (
            checker.region_state(block.grid, region),
            CacheIndices::default(),
        )
    })
}

//! Hands events to the checks of [`asynchronous`](crate::check::asynchronous), and words their
//! findings.

use super::{Observer, find_region_state};
use crate::ReportKind;
use crate::check::access_pattern::AccessPattern;
use crate::check::asynchronous::{RemoteAccess, SharedMemory, Transfer};
use crate::check::bulk::BulkAccess;
use crate::check::happens_before::HappensBefore;
use crate::check::race::{Conflict, RaceReporter};
use crate::check::shadow_word::{AccessKind, ShadowWord};
use crate::exec::{BarrierState, Block, BulkCopy, Mask, Segment};
use crate::ir::{Access, BulkOrder, MemoryOrder, Op, Update};
use crate::types::Space;

const IN_FLIGHT: &str = "a bulk copy may use these bytes until the wait that covers it. Wait for \
    its mbarrier, which must expect the bytes of every copy in the phase; or commit its group and \
    wait for that in the same thread, where `wait_group.read` frees only the source";
const NOT_FENCED: &str = "bulk copies and `wgmma` may not see an ordinary write; put a \
    `fence.proxy.async` after the write, and before the barrier that leads to the read";
const LATE_ACCESS: &str = "a block's shared memory goes when it exits; keep the block alive with \
    the cluster's barrier (cluster.sync) after the last access";
const LATE_COPY: &str = "a block's shared memory goes when it exits; first wait for the copy's \
    mbarrier or bulk group";
const WRONG_COUNT: &str = "in each phase, `expect_tx` must add up to the bytes of all the copies \
    that name the barrier; a tensor copy counts its whole box";

/// An update of an `mbarrier` that is about to take effect.
pub(super) struct BarrierUpdate {
    segment: Segment,
    address: u64,
    before: BarrierState,
    shadow: ShadowWord,
}

impl Observer<'_> {
    /// Checks the access in `self.pattern`, which is no bulk copy. `shadow` is that of lane 0.
    #[inline(never)]
    pub(super) fn check_against_copies(
        &mut self,
        block: &Block<'_>,
        segment: &Segment,
        access: &Access,
        shadow: ShadowWord,
    ) {
        let pattern = std::mem::take(&mut self.pattern);
        self.check_claims(block, segment, &pattern, shadow, access.size);
        if segment.space == Space::Shared {
            self.check_proxy(block, segment, &pattern, shadow);
            if access.order != MemoryOrder::Weak && access.size == BarrierState::BYTES {
                self.follow_barriers(block, segment, &pattern, shadow);
            }
            if self.distributed.is_some() {
                self.follow_remote_access(block, segment, &pattern, access.order, shadow);
            }
        }
        self.pattern = pattern;
    }

    /// Checks one side of a bulk copy, and claims its bytes. `shadow` is that of lane 0.
    pub(super) fn start_transfer(
        &mut self,
        block: &Block<'_>,
        copy: &BulkCopy,
        bulk: &BulkAccess,
        shadow: ShadowWord,
    ) {
        let BulkAccess {
            segment, pattern, ..
        } = bulk;
        self.check_claims(block, segment, pattern, shadow, bulk.size);
        if segment.space == Space::Shared {
            self.check_proxy(block, segment, pattern, shadow);
        }
        let mut state = self.cluster.asynchronous.borrow_mut();
        let end = match copy.barrier {
            Some(barrier) => state.memories[block.owner(barrier)]
                .barriers
                .add_copy(barrier),
            None => self.groups.next_step(copy.lane, shadow.kind().writes()),
        };
        let transfer = Transfer {
            shadow: shadow.plus_lanes(copy.lane as u32),
            end,
            is_in_group: copy.barrier.is_none(),
        };
        if segment.space == Space::Shared {
            let claims = &mut state.memories[block.owner(segment.start)].claims;
            claims.add(transfer, pattern, bulk.size);
        } else {
            let found = find_region_state(&mut self.region_states, self.checker, block, segment);
            found.0.claims.write().add(transfer, pattern, bulk.size);
        }
    }

    fn check_claims(
        &mut self,
        block: &Block<'_>,
        segment: &Segment,
        pattern: &AccessPattern,
        shadow: ShadowWord,
        size: u8,
    ) {
        let mut conflicts = Vec::new();
        let happens_before = &self.happens_before;
        if segment.space == Space::Shared {
            let state = self.cluster.asynchronous.borrow();
            let claims = &state.memories[block.owner(segment.start)].claims;
            claims.check(happens_before, pattern, shadow, size, &mut conflicts);
        } else {
            let found = find_region_state(&mut self.region_states, self.checker, block, segment);
            let claims = found.0.claims.read();
            claims.check(happens_before, pattern, shadow, size, &mut conflicts);
        }
        self.report_all(block, segment, &conflicts, IN_FLIGHT);
    }

    fn check_proxy(
        &self,
        block: &Block<'_>,
        segment: &Segment,
        pattern: &AccessPattern,
        shadow: ShadowWord,
    ) {
        let state = &mut *self.cluster.asynchronous.borrow_mut();
        let unfenced = &mut state.memories[block.owner(segment.start)].unfenced;
        let instruction = &block.function.code[block.pc as usize];
        let is_async_proxy = matches!(instruction.op, Op::Bulk(_) | Op::Warpgroup(_));
        // CUTLASS's multistage kernels feed `wgmma` from `cp.async` with no fence.
        let is_excused = instruction.origin.role.is_async && self.checker.accepts_benign;
        match shadow.kind().writes() {
            true if is_async_proxy || is_excused => unfenced.overwrite(segment, pattern),
            true => unfenced.add(&state.fences, segment, pattern, shadow),
            false if is_async_proxy => {
                let mut conflicts = Vec::new();
                unfenced.check(
                    &state.fences,
                    &self.happens_before,
                    segment,
                    pattern,
                    shadow,
                    &mut conflicts,
                );
                self.report_all(block, segment, &conflicts, NOT_FENCED);
            }
            false => {}
        }
    }

    /// Follows a strong access that may be to `mbarrier`s.
    fn follow_barriers(
        &mut self,
        block: &Block<'_>,
        segment: &Segment,
        pattern: &AccessPattern,
        shadow: ShadowWord,
    ) {
        let mut state = self.cluster.asynchronous.borrow_mut();
        let barriers = &mut state.memories[block.owner(segment.start)].barriers;
        let mut accesses: Vec<_> = pattern.lane_accesses().collect();
        accesses.sort_by_key(|access| access.address);
        for alike in accesses.chunk_by(|a, b| a.address == b.address) {
            let address = alike[0].address;
            match block.function.code[block.pc as usize].op {
                Op::Store(_) => barriers.forget(address),
                Op::Load(_) => {
                    let mut lanes = Mask::default();
                    alike.iter().for_each(|it| lanes.insert(it.lane as usize));
                    barriers.test(address, lanes, shadow);
                }
                Op::Atomic(_, Update::CountDown) => self.barrier_updates.push(BarrierUpdate {
                    segment: *segment,
                    address,
                    before: block.barrier_state(segment, address),
                    shadow: shadow.plus_lanes(alike[0].lane),
                }),
                _ => {}
            }
        }
    }

    /// Reads the barriers that the current instruction has just updated.
    #[inline(never)]
    pub(super) fn finish_barrier_updates(&mut self, block: &Block<'_>) {
        let mut state = self.cluster.asynchronous.borrow_mut();
        for update in self.barrier_updates.drain(..) {
            let after = block.barrier_state(&update.segment, update.address);
            let barriers = &mut state.memories[block.owner(update.address)].barriers;
            barriers.update(update.address, update.before, after, update.shadow);
        }
    }

    fn follow_remote_access(
        &self,
        block: &Block<'_>,
        segment: &Segment,
        pattern: &AccessPattern,
        order: MemoryOrder,
        shadow: ShadowWord,
    ) {
        let mut state = self.cluster.asynchronous.borrow_mut();
        let lifetime = &mut state.memories[block.owner(segment.start)].lifetime;
        if block.owns(segment.start) {
            let has_result = !block.function.code[block.pc as usize].dst.is_empty();
            if order != MemoryOrder::Weak && has_result {
                lifetime.observe(pattern);
            }
        } else if order == MemoryOrder::Relaxed && shadow.kind().writes() {
            lifetime.add_relaxed(pattern, shadow);
        } else {
            lifetime.add(block.rank, block.grid.shape.threads, pattern, shadow);
        }
    }

    #[inline(never)]
    pub(super) fn order_bulk_copies(&mut self, block: &Block<'_>, order: BulkOrder) {
        let lanes = &block.registers.active;
        let now = |happens_before: &mut HappensBefore| {
            let epoch = happens_before.epoch_for_access()?;
            let layout = happens_before.layout;
            Some(layout.shadow(block.number, epoch, 0, AccessKind::WEAK_READ))
        };
        match order {
            BulkOrder::Commit => self.groups.commit(lanes),
            BulkOrder::Wait(remaining) | BulkOrder::WaitForReads(remaining) => {
                if let Some(shadow) = now(&mut self.happens_before) {
                    let covers_writes = order == BulkOrder::Wait(remaining);
                    self.groups.wait(lanes, remaining, covers_writes, shadow);
                }
            }
            BulkOrder::AsyncFence(space) if space != Space::Global && self.is_asynchronous => {
                let fences = &mut self.cluster.asynchronous.borrow_mut().fences;
                fences.add(&mut self.happens_before, lanes, now);
            }
            BulkOrder::AsyncFence(_) | BulkOrder::ReleaseMaps | BulkOrder::AcquireMap => {}
        }
    }

    /// Notes lanes that exit. After a cluster's last, reports what its blocks did not wait for.
    #[inline(never)]
    pub(super) fn end_lifetime(&mut self, block: &Block<'_>, lanes: &Mask) {
        let mut state = self.cluster.asynchronous.borrow_mut();
        if self.distributed.is_some() {
            let before_exit = &mut state.memories[block.rank].lifetime.before_exit;
            self.happens_before.release_into(before_exit, lanes);
        }
        if !block.live.is_empty() || self.happens_before.epoch_for_access().is_none() {
            return;
        }
        state.exited += 1;
        if state.exited == state.memories.len() {
            let numbers = block.number - block.rank as u64..;
            for (memory, owner) in state.memories.iter().zip(numbers) {
                self.report_unfinished(block, memory, owner);
            }
        }
    }

    /// Reports on the memory of the block with the number `owner`.
    fn report_unfinished(&self, block: &Block<'_>, memory: &SharedMemory, owner: u64) {
        let layout = self.checker.layout;
        let reporter = self.reporter(block);
        for (address, surplus) in memory.barriers.surpluses() {
            let message = |_: &str, place: &str| {
                let bytes = surplus.bytes;
                format!("the mbarrier {place} gets {bytes} bytes more than it expects")
            };
            let kind = ReportKind::Barrier;
            reporter.report_shared(kind, surplus.shadow, address, message, WRONG_COUNT);
        }
        let report_late = |shadow, address, help| {
            let message = |access: &str, place: &str| {
                format!("{access} {place} races with the exit of the block that has that memory")
            };
            reporter.report_shared(ReportKind::Race, shadow, address, message, help);
        };
        let is_before_exit = |wait| {
            layout.block(wait) == owner || memory.lifetime.before_exit.covers_access(layout, wait)
        };
        for (transfer, address) in memory.claims.iter() {
            // A GPU finishes such a store, and libraries rely on that.
            let is_excused = transfer.is_in_group && self.checker.accepts_benign;
            if !is_excused && !transfer.end.has_wait(is_before_exit) {
                report_late(transfer.shadow, address, LATE_COPY);
            }
        }
        for RemoteAccess { shadow, address } in memory.lifetime.late_accesses(layout) {
            report_late(shadow, address, LATE_ACCESS);
        }
    }

    fn report_all(&self, block: &Block<'_>, segment: &Segment, conflicts: &[Conflict], help: &str) {
        let layout = self.checker.layout;
        let same_site =
            |a: &Conflict, b: &Conflict| layout.site(a.earlier) == layout.site(b.earlier);
        // A second example shows that a finding repeats.
        for &conflict in conflicts
            .chunk_by(same_site)
            .flat_map(|run| run.iter().take(2))
        {
            self.reporter(block)
                .report_with(segment, conflict, Some(help));
        }
    }

    pub(super) fn reporter<'r>(&'r self, block: &'r Block<'r>) -> RaceReporter<'r> {
        RaceReporter {
            block,
            layout: self.checker.layout,
            sites: &self.checker.sites,
            findings: &self.checker.findings,
        }
    }
}

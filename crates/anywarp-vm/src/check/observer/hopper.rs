//! The events of bulk copies and of clusters.

use super::{Observer, find_region_state};
use crate::check::access_pattern::AccessPattern;
use crate::check::bulk::{self, BulkAccess};
use crate::check::race::CurrentAccess;
use crate::check::shadow_word::AccessKind;
use crate::exec::{Block, BulkCopy, Intent, Mask};
use crate::ir::{Access, MemoryOrder};
use crate::types::{Space, Type};

impl Observer<'_> {
    #[inline(never)]
    pub(super) fn bulk_copy(&mut self, block: &Block<'_>, copy: &BulkCopy) {
        for access in bulk::accesses(copy) {
            if access.segment.space != Space::Param {
                self.bulk_access(block, copy, &access);
            }
        }
        if let Some(values) = &self.undefined {
            values.bulk_copy(block, copy);
        }
    }

    /// Checks some of a copy's accesses for races, and adds them to the launch's footprint.
    fn bulk_access(&mut self, block: &Block<'_>, copy: &BulkCopy, bulk: &BulkAccess) {
        let checker = self.checker;
        let segment = &bulk.segment;
        let is_shared = segment.space == Space::Shared;
        let writes = bulk.intent != Intent::Read;
        let access = Access {
            size: bulk.size,
            order: match bulk.intent {
                Intent::Update => MemoryOrder::Relaxed,
                _ => MemoryOrder::Weak,
            },
            ..Access::plain(segment.space, Type::B8)
        };
        let mut kind = AccessKind::new(&access, writes, is_shared);
        if is_shared && kind.is_weak_store() {
            // Its bytes are not compared, so it never counts as a store of the same value.
            kind = kind.marked();
        }
        let mut region_state = None;
        if !is_shared {
            let (found, indices) =
                find_region_state(&mut self.region_states, checker, block, segment);
            found.note(kind);
            if let Some(footprint) = &found.footprint {
                let lanes = &block.registers.active;
                let stage = self.stages.of_access(&self.happens_before, lanes, false);
                let writer = self
                    .footprint
                    .open(footprint, indices, block, &access, writes, stage);
                writer.add_pattern(&bulk.pattern);
            }
            if !found.may_have_races() {
                return;
            }
            region_state = Some(&**found);
        }
        let Some(epoch) = self.happens_before.epoch_for_access() else {
            return;
        };
        let site = checker.sites.site(block.function_id(), block.pc);
        let shadow = checker.layout.shadow(block.number, epoch, site, kind);
        let mut record = |pattern: &AccessPattern, data: &[u8]| {
            let mut current = CurrentAccess {
                shadow,
                size: bulk.size,
                is_shared,
                observes: false,
                data,
                memory: segment.host.wrapping_sub(segment.start as usize),
                reach: checker.reach,
                happens_before: &self.happens_before,
                conflicts: &mut self.conflicts,
            };
            match (region_state, &self.distributed) {
                (Some(region_state), _) => region_state.history.record(&mut current, pattern),
                (None, Some(cluster)) => cluster.record(segment, &mut current, pattern),
                (None, None) => self.shared[segment.index as usize].record(&mut current, pattern),
            }
        };
        if bulk.intent == Intent::Write && !is_shared {
            for_each_store(copy, bulk, record);
        } else {
            record(&bulk.pattern, &[]);
        }
        if is_shared && block.owns(segment.start) && !self.copies.is_empty() {
            let conflicts = &mut self.conflicts;
            self.copies
                .check(segment, &bulk.pattern, shadow, bulk.size, conflicts);
        }
        if is_shared && writes {
            let operands = self.cluster.operands_in(block, segment);
            operands.check_writes(
                &self.happens_before,
                segment,
                &bulk.pattern,
                shadow,
                bulk.size,
                &mut self.conflicts,
            );
        }
        if !self.conflicts.is_empty() {
            self.report_conflicts(block, segment);
        }
        if !bulk.is_map {
            self.start_transfer(block, copy, bulk, shadow);
        }
    }

    /// Lanes arrive at their cluster's barrier, or exit, which counts as arriving for good.
    #[inline(never)]
    pub(super) fn arrive_in_cluster(&mut self, lanes: &Mask, releases: bool) {
        let arrived = &mut self.cluster.arrived.borrow_mut();
        match releases {
            true => self.happens_before.release_into(arrived, lanes),
            false => self.happens_before.release_fenced_into(arrived, lanes),
        }
        if !releases && self.distributed.is_some() {
            let relaxed = &mut self.cluster.asynchronous.borrow_mut().relaxed_arrivals;
            self.happens_before
                .release_into(&mut relaxed.arrived, lanes);
        }
    }

    #[inline(never)]
    pub(super) fn pass_in_cluster(&mut self, block: &Block<'_>, lanes: &Mask) {
        self.happens_before
            .acquire_from(&self.cluster.opened.borrow(), lanes);
        if self.distributed.is_some() && !lanes.is_empty() {
            let state = &mut *self.cluster.asynchronous.borrow_mut();
            let before_exit = &mut state.memories[block.rank].lifetime.before_exit;
            before_exit.join(&state.relaxed_arrivals.opened);
        }
    }
}

/// Visits each access of a write with its bytes, which are at its lane's place in the data. Blocks
/// may then store the same values to global memory, as they may with plain stores.
fn for_each_store(
    copy: &BulkCopy,
    bulk: &BulkAccess,
    mut visit: impl FnMut(&AccessPattern, &[u8]),
) {
    let size = usize::from(bulk.size);
    let mut data = vec![0; (copy.lane + 1) * size];
    let mut single = AccessPattern::default();
    for (&store, source) in bulk.pattern.scattered.iter().zip(&bulk.sources) {
        let source = source.expect("only loads are filled in");
        let bytes = &mut data[copy.lane * size..];
        // SAFETY: the copy's plan proves `size` bytes at the source.
        unsafe { bytes.as_mut_ptr().copy_from(copy.host(source), size) };
        single.scattered.clear();
        single.scattered.push(store);
        visit(&single, &data);
    }
}

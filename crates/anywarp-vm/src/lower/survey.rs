//! What can be known about a function before it runs, which spares the checker most of its work.
//!
//! An allocation that no store points into needs no history, and nor does one that only atomics
//! do. And the fewer ways a kernel has to order its threads, the fewer
//! of a byte's readers must be remembered.

use crate::ir::survey::{ANYWHERE, Reach, Root, Roots, Survey, WINDOW};
use crate::ir::{
    Access, BarrierKind, BulkLayout, Collective, Function, Instruction, MemoryOrder, Op, Reg,
    Scope, Symbol,
};
use crate::types::Space;

/// Passes over a function after which its pointers are given up on, so that loading stays linear.
const PASSES: usize = 16;

impl Survey {
    /// Surveys a function whose registers are not yet reused, and drops the results of atomics that
    /// nothing reads: a thread learns nothing from those.
    pub(crate) fn take(function: &mut Function) -> Self {
        drop_unread_results(function);
        mark_staging_loads(function);
        let mut survey = Self::default();
        let window = |value: u64| matches!(Space::of(value), Space::Shared | Space::Local);
        let constants = function.registers.iter().map(|slot| slot.constant);
        let mut roots: Vec<Roots> = constants
            .map(|value| if value.is_some_and(window) { WINDOW } else { 0 })
            .collect();
        let is_settled = (0..PASSES).any(|_| !survey.spread_roots(function, &mut roots));
        for instruction in &function.code {
            survey.reach = survey.reach.max(reach_of(function, instruction));
            let is_flag = |access: &Access| {
                access.order != MemoryOrder::Weak && access.space != Space::Shared
            };
            survey.has_narrow_scope |= match &instruction.op {
                Op::Fence(scope) => *scope <= Scope::Cluster,
                Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) => {
                    is_flag(access) && access.scope <= Scope::Cluster
                }
                _ => false,
            };
            survey.has_meeting |= matches!(
                instruction.op,
                Op::Barrier(_)
                    | Op::ClusterBarrier(_)
                    | Op::Collective(_)
                    | Op::Warpwide(_)
                    | Op::Warpgroup(_)
            );
            match &instruction.op {
                Op::Fence(_) => survey.has_fence = true,
                Op::Warpgroup(_) => survey.uses_async_proxy = true,
                Op::Bulk(bulk) => {
                    survey.uses_async_proxy = true;
                    let roots = |index: usize| match bulk.layout {
                        BulkLayout::Linear(_) if is_settled => {
                            roots[instruction.src[index].index()]
                        }
                        _ => ANYWHERE,
                    };
                    survey
                        .stores
                        .extend((bulk.to == Space::Global).then(|| roots(0)));
                    for (index, space) in [bulk.to, bulk.from].into_iter().enumerate() {
                        survey
                            .plain_accesses
                            .extend((space == Space::Global).then(|| roots(index)));
                    }
                }
                Op::Load(access) => survey.loads_flags |= is_flag(access),
                Op::Store(access) => survey.stores_flags |= is_flag(access),
                _ => {}
            }
            if let Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) = &instruction.op
                && matches!(access.space, Space::Global | Space::Generic)
            {
                let roots = if is_settled {
                    roots[instruction.src[0].index()]
                } else {
                    ANYWHERE
                };
                let writes = !matches!(instruction.op, Op::Load(_));
                let is_atomic = access.order != MemoryOrder::Weak && access.scope > Scope::Cluster;
                survey.writes_atomically |= writes && is_atomic;
                survey.stores.extend(writes.then_some(roots));
                survey.plain_accesses.extend((!is_atomic).then_some(roots));
            }
        }
        for accesses in [&mut survey.stores, &mut survey.plain_accesses] {
            accesses.sort_unstable();
            accesses.dedup();
        }
        survey
    }

    /// Gives each result the roots of its sources, and says whether that added any.
    fn spread_roots(&mut self, function: &Function, roots: &mut [Roots]) -> bool {
        let constant = |reg: Reg| function.registers[reg.index()].constant;
        let is_narrow = |reg: &Reg| !function.registers[reg.index()].wide;
        let are_halves = |src: &[Reg]| src.len() == 2 && src.iter().all(is_narrow);
        let mut grew = false;
        for Instruction {
            op,
            dst,
            src,
            origin,
            ..
        } in &function.code
        {
            for (&dst, element) in dst.iter().zip(0..) {
                if !function.registers[dst.index()].wide || origin.role.scales {
                    continue;
                }
                let found = match op {
                    Op::Load(access) | Op::Atomic(access, _) if access.element.bytes() < 8 => 0,
                    Op::Load(access) if access.space == Space::Param => {
                        constant(src[0]).map_or(ANYWHERE, |base| {
                            let offset = base.wrapping_add(access.offset);
                            self.bit(Root::Param(offset.wrapping_add(8 * element)))
                        })
                    }
                    Op::Address(Symbol::Variable(index), _) => self.bit(Root::Variable(*index)),
                    // A pointer is shuffled, and often loaded, in halves.
                    Op::Compute(_) if !origin.role.computes && are_halves(src) => ANYWHERE,
                    Op::Compute(_) | Op::Move => {
                        src.iter().fold(0, |all, src| all | roots[src.index()])
                    }
                    Op::Special(_) | Op::FrameAddress(_) => 0,
                    _ => ANYWHERE,
                };
                grew |= found & !roots[dst.index()] != 0;
                roots[dst.index()] |= found;
            }
        }
        grew
    }

    fn bit(&mut self, root: Root) -> Roots {
        match self.roots.iter().position(|&known| known == root) {
            Some(index) => 1 << index,
            None if 1 << self.roots.len() == WINDOW => ANYWHERE,
            None => {
                self.roots.push(root);
                1 << (self.roots.len() - 1)
            }
        }
    }
}

fn drop_unread_results(function: &mut Function) {
    let mut is_read = vec![false; function.registers.len()];
    for reg in function
        .code
        .iter()
        .flat_map(|instruction| &instruction.src)
    {
        is_read[reg.index()] = true;
    }
    for Instruction { op, dst, .. } in &mut function.code {
        if matches!(op, Op::Atomic(..)) && !dst.iter().any(|reg| is_read[reg.index()]) {
            dst.clear();
        }
    }
}

fn mark_staging_loads(function: &mut Function) {
    let mut is_staged = vec![false; function.registers.len()];
    for instruction in function.code.iter_mut().rev() {
        let feeds = instruction.dst.iter().any(|reg| is_staged[reg.index()]);
        let src = &instruction.src;
        let role = &mut instruction.origin.role;
        let sources = match &instruction.op {
            Op::Store(access) if access.space == Space::Shared && !role.is_async => &src[1..],
            Op::Move | Op::Compute(_) if feeds => src,
            Op::Branch(_) | Op::Collective(_) => src,
            Op::Load(access) => {
                role.stages = feeds && access.order == MemoryOrder::Weak;
                continue;
            }
            _ => continue,
        };
        sources.iter().for_each(|reg| is_staged[reg.index()] = true);
    }
}

fn reach_of(function: &Function, instruction: &Instruction) -> Reach {
    let across = |scope: Scope| match scope {
        // The checker widens this for a launch whose clusters have several blocks.
        Scope::Block | Scope::Cluster => Reach::Block,
        Scope::Device | Scope::System => Reach::Grid,
    };
    match &instruction.op {
        Op::Fence(scope) => across(*scope),
        Op::ClusterBarrier(_) => across(Scope::Cluster),
        Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) => match access.order {
            MemoryOrder::Weak | MemoryOrder::Relaxed => Reach::Thread,
            _ if access.space == Space::Shared => Reach::Block,
            _ => across(access.scope),
        },
        Op::Barrier(barrier) => {
            let threads = function.registers[instruction.src[1].index()].constant;
            if barrier.kind == BarrierKind::Arrive || threads != Some(0) {
                Reach::Block
            } else {
                Reach::Thread
            }
        }
        Op::Warpgroup(_) => Reach::Block,
        Op::Collective(Collective::Sync | Collective::Converge) => Reach::Warp,
        _ => Reach::Thread,
    }
}

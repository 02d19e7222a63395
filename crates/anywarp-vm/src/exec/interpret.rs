//! The instruction loop, and branches.

use std::sync::atomic::{Ordering, fence};

use super::block::{Block, ExecResult};
use super::call;
use super::direct;
use super::link::{Action, Linked};
use super::mask::{Mask, WARP};
use super::observer::{BlockObserver, Event};
use super::{
    atomic, barrier, builtin, bulk, cluster, collective, matrix, special, texture, warpgroup,
};
use crate::ReportKind;
use crate::ir::cluster::rank_of;
use crate::ir::{Instruction, Op, Pc, Reg, Scope, Special};
use crate::types::Space;

/// What becomes of the running group after an instruction.
pub(super) enum Continuation {
    Next,
    Jump(Pc),
    /// Its lanes have exited, or been handed back to the scheduler.
    Dispersed,
}

impl Block<'_> {
    /// Runs the current group until it waits, exits or passes another.
    #[inline]
    pub(super) fn interpret(&mut self) -> ExecResult {
        if self
            .observer
            .as_deref()
            .is_some_and(BlockObserver::follows_values)
        {
            self.interpret_with::<true>()
        } else {
            self.interpret_with::<false>()
        }
    }

    #[inline(never)]
    fn interpret_with<const ANNOUNCES: bool>(&mut self) -> ExecResult {
        let code = self.function.code.as_slice();
        // With one length for both, each instruction takes one check of its index.
        let linked = &self.grid.executable.function(self.function_id()).code[..code.len()];
        let mut pc = self.pc;
        loop {
            let instruction = &code[pc as usize];
            self.pc = pc;
            if ANNOUNCES {
                self.notify(|| Event::Execute)?;
            }
            pc = match self.execute(&linked[pc as usize], instruction)? {
                Continuation::Next => pc + 1,
                Continuation::Jump(target) if target <= pc && self.progress.should_yield() => {
                    self.groups
                        .yield_group(self.group_at(target, self.registers.active.clone()));
                    return Ok(());
                }
                Continuation::Jump(target) => target,
                Continuation::Dispersed => return Ok(()),
            };
            if pc >= self.stop && !self.meet(pc) {
                return Ok(());
            }
        }
    }

    /// Computes the values that all blocks share, in all lanes. The observer is not told.
    pub(super) fn run_prologue(&mut self) -> ExecResult {
        let observer = self.observer.take();
        self.registers.active = self.grid.shape.all.clone();
        self.registers.regroup();
        let linked = &self.grid.executable.function(self.function_id()).prologue;
        let mut steps = linked.iter().zip(&self.function.prologue);
        let result =
            steps.try_for_each(|(linked, instruction)| self.execute(linked, instruction).map(drop));
        self.registers.provisional.clear();
        self.observer = observer;
        result
    }

    /// The commonest instructions.
    #[inline(always)]
    fn execute(&mut self, linked: &Linked, instruction: &Instruction) -> ExecResult<Continuation> {
        let operands = &linked.operands;
        match &linked.action {
            Action::Compute(compute) => compute.run(&mut self.registers, operands),
            Action::Move => self.registers.copy(operands.dst, operands.src[0]),
            Action::Load(access) => direct::load::<false>(self, access, operands, instruction)?,
            Action::ForwardedLoad(access) => {
                direct::load::<true>(self, access, operands, instruction)?;
            }
            Action::Store(access) => direct::store(self, access, operands, instruction)?,
            Action::Jump(target) => return Ok(Continuation::Jump(*target)),
            Action::Branch(targets) => {
                return match self.registers.uniform(operands.src[0]) {
                    Some(holds) => Ok(Continuation::Jump(targets[usize::from(holds == 0)])),
                    None => self.branch(operands.src[0], *targets),
                };
            }
            Action::Other => return self.execute_other(instruction),
        }
        Ok(Continuation::Next)
    }

    #[inline(never)]
    fn execute_other(&mut self, instruction: &Instruction) -> ExecResult<Continuation> {
        let dst = instruction.dst.as_slice();
        let src = instruction.src.as_slice();
        match &instruction.op {
            Op::Compute(_)
            | Op::Move
            | Op::Load(_)
            | Op::Store(_)
            | Op::Jump(_)
            | Op::Branch(_) => unreachable!("`execute` runs these"),
            Op::Special(special) => {
                self.progress.saw_change |=
                    matches!(special, Special::Time(_)) && !self.function.back_off.ignores_clock;
                let position = self.position();
                special::read(&mut self.registers, &position, *special, dst[0]);
            }
            Op::Address(symbol, offset) => {
                let address = self.grid.instance.address_of(*symbol);
                self.registers
                    .set_uniform(dst[0], address.wrapping_add(*offset));
            }
            Op::FrameAddress(offset) => {
                let base = u64::from(self.frames[self.frames.current()].address);
                self.registers
                    .set_uniform(dst[0], base.wrapping_add(*offset));
            }
            Op::IsSpace(space) => self.is_space(*space, dst[0], src[0]),
            Op::Atomic(access, update) => atomic::execute(self, access, *update, dst, src)?,
            Op::Texture(step) => texture::execute(self, *step, dst, src)?,
            Op::Warpwide(operation) => matrix::execute(self, operation, dst, src)?,
            Op::Warpgroup(operation) => return warpgroup::execute(self, operation, dst, src),
            Op::Builtin(builtin) => builtin::execute(self, *builtin, dst, src)?,
            Op::GrowStack => call::grow_stack(self, src[0])?,
            Op::Fence(scope) => self.fence(*scope)?,
            Op::Copies(step) => self.notify(|| Event::Copies(*step))?,
            Op::Bulk(copy) => bulk::execute(self, *copy, dst, src)?,
            Op::BulkOrder(order) => self.notify(|| Event::BulkOrder(*order))?,
            Op::ClusterBarrier(half) => return cluster::barrier(self, *half),
            Op::GridDependency(step) => self.notify(|| Event::GridDependency(*step))?,
            Op::Abandon => self.grid.abandoned.set(),
            Op::Sleep => self.progress.poll(0),
            Op::Switch(targets) => return self.switch(src[0], targets),
            Op::Call(call) => return call::execute(self, call, src),
            Op::Return => return Ok(call::return_to_caller(self)),
            Op::Exit => return self.exit_group().map(|()| Continuation::Dispersed),
            Op::Trap => {
                let lane = self.registers.active.first();
                return Err(self.fault(ReportKind::Trap, lane, "the kernel trapped"));
            }
            Op::Barrier(barrier) => return barrier::execute(self, *barrier, src),
            Op::Collective(collective) => return collective::execute(self, *collective, dst, src),
        }
        Ok(Continuation::Next)
    }

    /// If the lanes disagree, those for the earlier target go on as the running group.
    #[inline(always)]
    fn branch(&mut self, predicate: Reg, [then, otherwise]: [Pc; 2]) -> ExecResult<Continuation> {
        let earlier = then.min(otherwise);
        let later = then.max(otherwise);
        self.registers.simd.run(
            self,
            #[inline(always)]
            move |simd, block| {
                let mut leaving = [0; WARP];
                let (warps, any_stay) =
                    block
                        .registers
                        .lanes_where(simd, predicate, then == later, &mut leaving);
                if !any_stay {
                    return Ok(Continuation::Jump(later));
                }
                if warps != 0 {
                    block.part(later, warps, &leaving)?;
                }
                Ok(Continuation::Jump(earlier))
            },
        )
    }

    #[inline(never)]
    fn switch(&mut self, index: Reg, targets: &[Pc]) -> ExecResult<Continuation> {
        for (index, lanes) in self.registers.partition(index) {
            let Some(&target) = targets.get(index as usize) else {
                let message = format!(
                    "`brx.idx` has {} targets, but the index is {index}",
                    targets.len()
                );
                return Err(self.fault(ReportKind::IllegalInstruction, lanes.first(), message));
            };
            self.send(target, lanes);
        }
        Ok(Continuation::Dispersed)
    }

    /// Sends some of the running lanes to `target`.
    fn send(&mut self, target: Pc, lanes: Mask) {
        let group = self.group_at(target, lanes);
        if target <= self.pc && self.progress.should_yield() {
            self.groups.yield_group(group);
        } else {
            self.groups.make_ready(group);
        }
    }

    #[inline(never)]
    fn fence(&mut self, scope: Scope) -> ExecResult {
        // A block runs on one host thread.
        if scope > Scope::Block {
            fence(Ordering::SeqCst);
            self.progress.fenced = true;
        }
        self.notify(|| Event::Fence { scope })
    }

    #[inline(never)]
    fn is_space(&mut self, space: Space, dst: Reg, address: Reg) {
        let memory = self.grid.instance.memory();
        let is_constant = |address| {
            memory
                .find(address)
                .is_some_and(|region| region.kind() == crate::RegionKind::Constant)
        };
        let own_rank = self.grid.clusters.share_memory.then_some(self.rank);
        self.registers.set_each(dst, |registers, lane| {
            let address = registers.lane(address, lane);
            let holds = match (space, Space::of(address)) {
                (Space::Const, _) => is_constant(address),
                (Space::Global, Space::Global) => !is_constant(address),
                // The ISA places the window of kernel parameters inside the global one.
                (Space::Global, Space::Param) => true,
                (Space::Shared, Space::Shared) => rank_of(address)
                    .zip(own_rank)
                    .is_none_or(|(rank, own)| rank == own),
                (space, actual) => space == actual,
            };
            holds.into()
        });
    }
}

//! Marks each instruction that touches a register of a `wgmma`, so that the checker hears of it.
//!
//! This runs on PTX's own registers, before any are merged or reused. The *tracked* ones are the
//! accumulators, A's registers, and whatever the accumulators are copied to.

use smallvec::SmallVec;

use crate::ir::{
    Function, Instruction, Op, Reg, RegisterUse, TrackedReg, UseKind, WarpgroupOp, WarpgroupOrder,
};
use crate::types::Space;

/// Puts a [`WarpgroupOp::Use`] before each such instruction, and moves the labels to match.
pub(in crate::lower) fn mark_register_uses(function: &mut Function, labels: &mut [u32]) {
    let tracked = TrackedRegisters::find(function);
    function.tracked_registers = tracked.count;
    let is_before_commit = before_commit(&function.code);
    let mut moved_to = Vec::with_capacity(function.code.len());
    let code = std::mem::take(&mut function.code);
    for (mut instruction, is_before_commit) in code.into_iter().zip(is_before_commit) {
        moved_to.push(function.code.len() as u32);
        if let Op::Warpgroup(WarpgroupOp::Multiply(multiply)) = &mut instruction.op {
            multiply.tracked_a = tracked.among(multiply.a_sources(&instruction.src));
            multiply.tracked_accumulators = tracked.among(&instruction.dst);
        } else {
            let marker = tracked.marker(&instruction, is_before_commit);
            function.code.extend(marker);
        }
        function.code.push(instruction);
    }
    for label in labels {
        *label = moved_to[*label as usize];
    }
}

/// Whether an instruction only moves bits between registers. Compilers copy and repack the
/// accumulators of products in flight, and leave it to the assembler to remove that.
fn is_copy(instruction: &Instruction) -> bool {
    match instruction.op {
        Op::Move => true,
        Op::Compute(_) => !instruction.origin.role.computes,
        _ => false,
    }
}

/// For each instruction, whether straight-line code leads from it to a `wgmma.commit_group`, with no
/// other ordering on the way.
fn before_commit(code: &[Instruction]) -> Vec<bool> {
    let mut flags = vec![false; code.len()];
    let mut commit_follows = false;
    for (flag, instruction) in flags.iter_mut().zip(code).rev() {
        match instruction.op {
            Op::Warpgroup(WarpgroupOp::Order(order)) => {
                commit_follows = matches!(order, WarpgroupOrder::Commit);
            }
            Op::Jump(_) | Op::Branch(_) | Op::Switch(_) | Op::Return | Op::Exit | Op::Trap => {
                commit_follows = false;
            }
            _ => {}
        }
        *flag = commit_follows;
    }
    flags
}

struct TrackedRegisters {
    /// By virtual register.
    numbers: Vec<Option<TrackedReg>>,
    count: u32,
}

impl TrackedRegisters {
    fn find(function: &Function) -> Self {
        let mut copies = vec![SmallVec::<[Reg; 2]>::new(); function.registers.len()];
        let mut pending = Vec::new();
        let mut factors = Vec::new();
        for instruction @ Instruction { op, dst, src, .. } in &function.code {
            if let Op::Warpgroup(WarpgroupOp::Multiply(multiply)) = op {
                pending.extend_from_slice(dst);
                factors.extend_from_slice(multiply.a_sources(src));
            } else if is_copy(instruction) {
                src.iter().for_each(|reg| copies[reg.index()].push(dst[0]));
            }
        }
        let mut tracked = Self {
            numbers: vec![None; function.registers.len()],
            count: 0,
        };
        while let Some(reg) = pending.pop() {
            tracked.add(reg);
            pending.extend(copies[reg.index()].drain(..));
        }
        factors.into_iter().for_each(|reg| tracked.add(reg));
        tracked
    }

    fn add(&mut self, reg: Reg) {
        self.numbers[reg.index()].get_or_insert_with(|| {
            self.count += 1;
            TrackedReg(self.count - 1)
        });
    }

    fn among<C: FromIterator<TrackedReg>>(&self, registers: &[Reg]) -> C {
        let numbers = registers.iter().map(|reg| self.numbers[reg.index()]);
        numbers.flatten().collect()
    }

    fn marker(&self, instruction: &Instruction, is_before_commit: bool) -> Option<Instruction> {
        let (kind, space) = match instruction.op {
            Op::Load(access) => (UseKind::Load, Some(access.space)),
            Op::Store(access) => (UseKind::Other, Some(access.space)),
            Op::Warpwide(_) if !instruction.origin.role.computes => (UseKind::Load, None),
            _ if is_copy(instruction) => (UseKind::Copy, None),
            _ => (UseKind::Other, None),
        };
        // Unoptimised code keeps every variable in local memory.
        if matches!(space, Some(Space::Local | Space::Param)) {
            return None;
        }
        // To add up fp8 products more exactly, Triton reads each one before its commit, and relies
        // on the assembler to wait there.
        let is_excused = is_before_commit && matches!(instruction.op, Op::Compute(_));
        let register_use = RegisterUse {
            kind,
            reads: match kind {
                UseKind::Other if is_excused => SmallVec::new(),
                _ => self.among(&instruction.src),
            },
            writes: self.among(&instruction.dst),
        };
        let address = &instruction.src[..usize::from(space == Some(Space::Generic))];
        (register_use.reads.len() + register_use.writes.len() > 0).then(|| {
            let op = Op::Warpgroup(WarpgroupOp::Use(Box::new(register_use)));
            Instruction::new(op, &[], address, instruction.origin)
        })
    }
}

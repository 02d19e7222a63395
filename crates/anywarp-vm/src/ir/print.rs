//! Prints the IR, for snapshots and for the log.
//!
//! An instruction is printed as `index: destinations = operation sources`. `r3` is register 3 with
//! 32-bit lanes, `d3` is register 3 with 64-bit lanes, and a constant register is its value.

use std::fmt::{self, Display, Formatter};

use super::{Access, Function, Instruction, MatrixOp, MemoryOrder, Op, Program, Reg};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for function in &self.functions {
            writeln!(f, "{function}")?;
        }
        Ok(())
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kind = if self.callable { "function" } else { "kernel" };
        writeln!(f, "{kind} {}:", self.name)?;
        for instruction in &self.prologue {
            f.write_str(" once: ")?;
            write_instruction(f, self, instruction)?;
        }
        for (pc, instruction) in self.code.iter().enumerate() {
            write!(f, "{pc:5}: ")?;
            write_instruction(f, self, instruction)?;
        }
        Ok(())
    }
}

fn write_instruction(
    f: &mut Formatter<'_>,
    function: &Function,
    instruction: &Instruction,
) -> fmt::Result {
    if !instruction.dst.is_empty() {
        write_registers(f, function, &instruction.dst)?;
        f.write_str(" = ")?;
    }
    write!(f, "{}", instruction.op)?;
    if !instruction.src.is_empty() {
        f.write_str(" ")?;
        write_registers(f, function, &instruction.src)?;
    }
    writeln!(f)
}

fn write_registers(f: &mut Formatter<'_>, function: &Function, registers: &[Reg]) -> fmt::Result {
    for (index, reg) in registers.iter().enumerate() {
        if index > 0 {
            f.write_str(", ")?;
        }
        let slot = function.registers[reg.index()];
        match slot.constant {
            Some(value) => write!(f, "{value:#x}")?,
            None if slot.wide => write!(f, "d{}", reg.0)?,
            None => write!(f, "r{}", reg.0)?,
        }
    }
    Ok(())
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compute(alu) => alu.fmt(f),
            Self::Move => f.write_str("mov"),
            Self::Special(special) => write!(f, "special.{special:?}"),
            Self::Address(symbol, offset) => write!(f, "address {symbol:?} + {offset}"),
            Self::FrameAddress(offset) => write!(f, "address frame + {offset}"),
            Self::IsSpace(space) => write!(f, "isspacep.{space}"),
            Self::Load(access) => write!(f, "ld{access}"),
            Self::Store(access) => write!(f, "st{access}"),
            Self::Atomic(access, update) => write!(f, "atom.{update:?}{access}"),
            Self::Texture(step) => write!(f, "texture.{step:?}"),
            Self::Fence(scope) => write!(f, "fence.{scope:?}"),
            Self::GridDependency(step) => write!(f, "griddepcontrol.{step:?}"),
            Self::Copies(step) => write!(f, "cp.async.{step:?}"),
            Self::Bulk(bulk) => write!(f, "cp.async.{bulk:?}"),
            Self::BulkOrder(order) => write!(f, "bulk.{order:?}"),
            Self::ClusterBarrier(half) => write!(f, "barrier.cluster.{half:?}"),
            Self::Abandon => f.write_str("abandon"),
            Self::Sleep => f.write_str("sleep"),
            Self::Jump(target) => write!(f, "jump {target}"),
            Self::Branch(targets) => write!(f, "branch {targets:?}"),
            Self::Switch(targets) => write!(f, "switch {targets:?}"),
            Self::Call(call) => {
                let callee = call.callee.map(|id| id.0);
                write!(f, "call {callee:?} {:?} -> {:?}", call.args, call.results)
            }
            Self::Return => f.write_str("ret"),
            Self::Exit => f.write_str("exit"),
            Self::Trap => f.write_str("trap"),
            Self::Barrier(barrier) if barrier.aligned => write!(f, "bar.{:?}", barrier.kind),
            Self::Barrier(barrier) => write!(f, "barrier.{:?}", barrier.kind),
            Self::Collective(operation) => write!(f, "warp.{operation:?}"),
            Self::Warpwide(operation) => match &**operation {
                MatrixOp::Multiply(product) => write!(f, "mma {:?}", product.shape),
                operation => write!(f, "matrix.{operation:?}"),
            },
            Self::Warpgroup(operation) => operation.fmt(f),
            Self::Builtin(builtin) => write!(f, "builtin.{builtin:?}"),
            Self::GrowStack => f.write_str("grow_stack"),
        }
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.order != MemoryOrder::Weak {
            write!(f, ".{:?}.{:?}", self.order, self.scope)?;
        }
        write!(f, ".{}", self.space)?;
        let count = usize::from(self.size) / self.element.bytes();
        if count > 1 {
            write!(f, ".v{count}")?;
        }
        write!(f, "{}", self.element)?;
        if self.offset != 0 {
            write!(f, " [{:+}]", self.offset.cast_signed())?;
        }
        Ok(())
    }
}

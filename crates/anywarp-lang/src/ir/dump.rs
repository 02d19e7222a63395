//! Prints the IR for people and for snapshot tests.
//!
//! Unlike the PTX, this keeps the IR's own register numbers, and shows a check as one instruction:
//!
//! ```text
//! block0:
//!     v7 = setp.lt.u64 v6, v2
//!     check v7, v6, v2  ; message 0 (Index)
//!     v10 = ld.global.nc.f32 v9
//!     branch v11, block2, block1
//! ```

use std::fmt::{self, Display, Formatter};

use super::{Code, Exit, Instruction, Opcode, Operand, Register};
use crate::scalar::Scalar;

impl Display for Code {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for symbol in &self.symbols {
            let space = symbol.space.name();
            writeln!(f, "{space} {}: {} bytes", symbol.name, symbol.bytes)?;
        }
        for (id, block) in self.reachable_blocks() {
            writeln!(f, "block{id}:")?;
            self.write_instructions(f, &block.instructions)?;
            writeln!(f, "    {}", block.exit)?;
        }
        for (id, replay) in self.replays.iter().enumerate() {
            writeln!(f, "replay{id}:")?;
            self.write_instructions(f, replay)?;
        }
        Ok(())
    }
}

impl Code {
    fn write_instructions(&self, f: &mut Formatter<'_>, list: &[Instruction]) -> fmt::Result {
        for instruction in list {
            write!(f, "    ")?;
            if !instruction.results.is_empty() {
                write!(f, "{} = ", comma_separated(&instruction.results))?;
            }
            match &instruction.opcode {
                Opcode::Asm { template, .. } => write!(f, "asm {template:?}")?,
                opcode => write!(f, "{opcode}")?,
            }
            if !instruction.inputs.is_empty() {
                write!(f, " {}", comma_separated(&instruction.inputs))?;
            }
            match &instruction.opcode {
                Opcode::ReadSpecial(register) => write!(f, " {register}")?,
                Opcode::AddressOf(symbol, _) => write!(f, " {}", self.symbol_name(*symbol))?,
                Opcode::LoadParameter(position, _) => write!(f, " param_{position}")?,
                Opcode::EdgeMove(_) => write!(f, "  ; on the edge")?,
                Opcode::Check(panic) | Opcode::Panic(panic) => {
                    write!(f, "  ; message {} ({:?})", panic.message, panic.details)?
                }
                Opcode::Replay(id) => write!(f, ", replay{id}")?,
                Opcode::Cancellable { point, replay } => {
                    write!(f, ", replay{replay}  ; {point:?}")?
                }
                Opcode::Asm { requires, kind, .. } => write!(f, "  ; {kind:?}, {requires}")?,
                _ => {}
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

fn comma_separated(items: &[impl Display]) -> String {
    let items: Vec<_> = items.iter().map(ToString::to_string).collect();
    items.join(", ")
}

impl Display for Exit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Return => write!(f, "return"),
            Self::Jump(target) => write!(f, "jump block{target}"),
            Self::Branch {
                condition,
                then,
                otherwise,
            } => write!(f, "branch {condition}, block{then}, block{otherwise}"),
            Self::Fail(_) | Self::Unreachable => write!(f, "unreachable"),
        }
    }
}

impl Display for Register {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Register(register, _) => register.fmt(f),
            Self::Constant(number) => match number.ty {
                Scalar::Bool => write!(f, "{}", number.bits != 0),
                Scalar::F32 => write!(f, "{:?}", f32::from_bits(number.bits as u32)),
                Scalar::F64 => write!(f, "{:?}", f64::from_bits(number.bits)),
                ty if ty.is_float() => write!(f, "{:#06x}", number.bits),
                _ => write!(f, "{}", number.to_integer()),
            },
        }
    }
}

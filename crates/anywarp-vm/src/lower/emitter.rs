//! Collects a function's virtual registers and its instructions, in source order.
//!
//! It knows nothing of PTX's syntax: its methods take registers and give registers.

use std::collections::HashMap;

use crate::ir::{Alu, Collective, Function, Instruction, Op, Origin, Pc, Reg, Role, Slot};
use crate::syntax::Loc;
use crate::types::Type;

#[derive(Default)]
pub(super) struct Emitter {
    instructions: Vec<Instruction>,
    registers: Vec<Slot>,
    constants: HashMap<Slot, Reg>,
    /// The index of the instruction at which each label stands.
    labels: Vec<u32>,
    locs: Vec<Loc>,
    /// The line and the role of the PTX instruction that is being lowered.
    line: u32,
    role: Role,
    /// The result of the last instruction, if it is a new register that nothing else names.
    fresh: Option<Reg>,
}

impl Emitter {
    pub(super) fn set_line(&mut self, line: u32) {
        self.line = line;
    }

    /// Begins the code of a PTX instruction.
    pub(super) fn start_instruction(&mut self, role: Role) {
        self.role = role;
        self.fresh = None;
    }

    pub(super) fn add_loc(&mut self, loc: Loc) {
        self.locs.push(loc);
    }

    /// Moves the code into `function`, and returns the index at which each label stands.
    pub(super) fn finish(self, function: &mut Function) -> Vec<u32> {
        function.code = self.instructions;
        function.registers = self.registers;
        function.locs = self.locs;
        self.labels
    }

    pub(super) fn new_label(&mut self) -> Pc {
        self.labels.push(0);
        self.labels.len() as Pc - 1
    }

    pub(super) fn place(&mut self, label: Pc) {
        self.labels[label as usize] = self.instructions.len() as u32;
        self.fresh = None;
    }

    /// A new register for values of this type.
    pub(super) fn temporary(&mut self, ty: Type) -> Reg {
        self.registers.push(Slot {
            wide: ty.is_wide(),
            constant: None,
            fixed: false,
        });
        Reg(self.registers.len() as u32 - 1)
    }

    pub(super) fn constant(&mut self, ty: Type, value: u64) -> Reg {
        let value = if ty.is_wide() {
            value
        } else {
            value & u64::from(u32::MAX)
        };
        let slot = Slot {
            wide: ty.is_wide(),
            constant: Some(value),
            fixed: true,
        };
        *self.constants.entry(slot).or_insert_with(|| {
            self.registers.push(slot);
            Reg(self.registers.len() as u32 - 1)
        })
    }

    pub(super) fn slot(&self, reg: Reg) -> Slot {
        self.registers[reg.index()]
    }

    pub(super) fn emit(&mut self, op: Op, dst: &[Reg], src: &[Reg]) {
        let origin = Origin {
            line: self.line,
            loc: (self.locs.len() as u32).wrapping_sub(1),
            role: self.role,
        };
        self.instructions
            .push(Instruction::new(op, dst, src, origin));
        self.fresh = None;
    }

    /// Emits an instruction with one result, into a new register.
    pub(super) fn value(&mut self, op: Op, ty: Type, src: &[Reg]) -> Reg {
        let dst = self.temporary(ty);
        self.emit(op, &[dst], src);
        self.fresh = Some(dst);
        dst
    }

    pub(super) fn compute(&mut self, alu: Alu, ty: Type, src: &[Reg]) -> Reg {
        self.value(Op::Compute(alu), ty, src)
    }

    /// Copies `value`, which must not be used afterwards.
    pub(super) fn assign(&mut self, dst: Reg, value: Reg) {
        match self.instructions.last_mut() {
            Some(last) if self.fresh.take() == Some(value) => last.dst[0] = dst,
            _ => self.emit(Op::Move, &[dst], &[value]),
        }
    }

    /// Emits an instruction that has no sources, in front of all others.
    pub(super) fn emit_on_entry(&mut self, op: Op, dst: Reg) {
        self.emit(op, &[dst], &[]);
        self.instructions.rotate_right(1);
        self.labels.iter_mut().for_each(|label| *label += 1);
    }

    /// Brings each warp together, for an instruction that all of its lanes must run at once.
    pub(super) fn converge(&mut self) {
        let everyone = self.constant(Type::B32, u64::MAX);
        self.emit(Op::Collective(Collective::Converge), &[], &[everyone]);
    }

    /// As `converge`, and also orders the warp's accesses to memory, which it makes as one.
    pub(super) fn sync_warp(&mut self) {
        let everyone = self.constant(Type::B32, u64::MAX);
        self.emit(Op::Collective(Collective::Sync), &[], &[everyone]);
    }

    pub(super) fn add_constant(&mut self, value: Reg, ty: Type, constant: u64) -> Reg {
        match self.slot(value).constant {
            _ if constant == 0 => value,
            Some(value) => self.constant(ty, value.wrapping_add(constant)),
            None => {
                let constant = self.constant(ty, constant);
                self.compute(Alu::Add(ty), ty, &[value, constant])
            }
        }
    }

    pub(super) fn negate_predicate(&mut self, predicate: Reg) -> Reg {
        let one = self.constant(Type::Pred, 1);
        self.compute(Alu::Xor(Type::Pred), Type::Pred, &[predicate, one])
    }

    /// Applies `.ftz` to an `f32`, if asked.
    pub(super) fn flushed(&mut self, value: Reg, flush: bool) -> Reg {
        if flush {
            self.compute(Alu::Flush, Type::F32, &[value])
        } else {
            value
        }
    }

    /// Joins a power of two of pieces, lowest first.
    pub(super) fn pack(&mut self, pieces: &[Reg], piece: Type) -> Reg {
        let [_, _, ..] = pieces else { return pieces[0] };
        let (low, high) = pieces.split_at(pieces.len() / 2);
        let halves = [self.pack(low, piece), self.pack(high, piece)];
        let bits = piece.bits() * low.len() as u32;
        let ty = if bits == 32 { Type::B64 } else { Type::B32 };
        self.compute(Alu::Pack(bits), ty, &halves)
    }

    /// A value moved down by `shift` bits.
    pub(super) fn field(&mut self, value: Reg, ty: Type, shift: u32) -> Reg {
        if shift == 0 {
            return value;
        }
        let shift = self.constant(Type::U32, shift.into());
        self.compute(Alu::ShiftRight(ty), ty, &[value, shift])
    }

    /// The same value in a register of the given width.
    pub(super) fn resize(&mut self, value: Reg, wide: bool, signed: bool) -> Reg {
        let (alu, ty) = match (self.slot(value).wide, wide, signed) {
            (true, false, _) => (Alu::Truncate, Type::U32),
            (false, true, false) => (Alu::Extend(Type::U32), Type::U64),
            (false, true, true) => (Alu::Extend(Type::S32), Type::S64),
            _ => return value,
        };
        self.compute(alu, ty, &[value])
    }

    /// Extends a value of a type under 32 bits to all 32, so that 32-bit instructions can use it.
    pub(super) fn extend(&mut self, value: Reg, ty: Type) -> Reg {
        let Some(unused @ 1..) = 32u32.checked_sub(ty.bits()) else {
            return value;
        };
        if let Some(constant) = self.slot(value).constant {
            return self.constant(Type::U32, ty.integer(constant) as u64);
        }
        if ty.is_signed() {
            return self.compute(Alu::SignExtend(ty), Type::S32, &[value]);
        }
        let mask = self.constant(Type::U32, (u32::MAX >> unused).into());
        self.compute(Alu::And(Type::B32), Type::U32, &[value, mask])
    }
}

//! Evaluates a load's [`UseCondition`], and leaves out the lanes that never use what they load.

use super::uses::{Action, UseCondition};
use crate::check::access_pattern::AccessPattern;
use crate::exec::{Block, Mask, Register, Registers, Shape, WARP};
use crate::ir::{Reg, Slot};

/// The scratch registers in which one block's conditions are evaluated.
#[derive(Default)]
pub(in crate::check) struct UnusedLoads<'a>(Option<Registers<'a>>);

/// A bit for each lane of each warp.
type Lanes = [u32; WARP];

impl<'a> UnusedLoads<'a> {
    /// Narrows the pattern of the block's current instruction, which is a weak load.
    #[inline]
    pub(in crate::check) fn leave_out(
        &mut self,
        block: &Block<'_>,
        shape: &'a Shape,
        pattern: &mut AccessPattern,
    ) {
        let uses = block.grid.instance.module().load_uses();
        if let Some(uses) = uses.of(block.function_id(), block.function, block.pc) {
            let users = self.users(block, shape, uses);
            if users != block.registers.active {
                pattern.retain(&users);
            }
        }
    }

    /// The active lanes that may use the value.
    #[inline(never)]
    fn users(&mut self, block: &Block<'_>, shape: &'a Shape, uses: &UseCondition) -> Mask {
        let scratch = self.0.get_or_insert_with(|| {
            let mut registers = Registers::new(shape);
            registers.active = shape.all.clone();
            registers.regroup();
            registers
        });
        run_steps(scratch, block, uses);
        let active = &block.registers.active;
        let mut satisfied: Lanes = [0; WARP];
        for term in uses.condition.terms() {
            let mut lanes: Lanes = std::array::from_fn(|warp| block.live.warp(warp));
            for predicate in &uses.predicates {
                let outcome = term.holds >> predicate.number & 1 != 0;
                if !outcome && term.fails >> predicate.number & 1 == 0 {
                    continue;
                }
                let mut agreeing: Lanes = [0; WARP];
                let reg = Reg(predicate.step as u32);
                scratch.lanes_where(scratch.simd, reg, outcome, &mut agreeing);
                for warp in active.warps() {
                    let unknown = if predicate.is_fixed {
                        0
                    } else {
                        !active.warp(warp)
                    };
                    lanes[warp] &= agreeing[warp] | unknown;
                }
            }
            active
                .warps()
                .for_each(|warp| satisfied[warp] |= lanes[warp]);
        }
        let mut users = Mask::default();
        for warp in active.warps().filter(|&warp| satisfied[warp] != 0) {
            let lanes = if uses.is_exchanged {
                !0
            } else {
                satisfied[warp]
            };
            users.set_warp(warp, lanes & active.warp(warp));
        }
        users
    }
}

/// Computes the predicates in every lane. No step can fault, whatever an inactive lane holds.
fn run_steps(scratch: &mut Registers<'_>, block: &Block<'_>, uses: &UseCondition) {
    let unset = Slot {
        wide: false,
        constant: None,
        fixed: false,
    };
    if scratch.file.len() < uses.steps.len() {
        let new = || Register::new(&unset);
        scratch.file.resize_with(uses.steps.len(), new);
    }
    for (step, dst) in uses.steps.iter().zip((0..).map(Reg)) {
        scratch.file[dst.index()].wide = step.is_wide;
        match &step.action {
            Action::Input(reg) => scratch.import(dst, &block.registers[*reg]),
            Action::Special(special) => block.read_special(scratch, *special, dst),
            Action::Compute(compute, operands) => compute.run(scratch, operands),
        }
    }
}

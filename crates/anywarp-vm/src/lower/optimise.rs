//! Removes work that a GPU's assembler would, since here every instruction has a price.
//!
//! The passes run on virtual registers in source order. None removes or moves anything that can
//! fault, so a kernel's findings stay the same.

use crate::ir::{Alu, Arithmetic, Function, Instruction, Op, Reg, Special};
use crate::num::Rounding;
use crate::types::{Space, Type};

/// The most instructions moved to a prologue, which runs even if they would not have.
const MAX_PROLOGUE_INSTRUCTIONS: usize = 256;

/// What is known of a function that is a kernel.
#[derive(Clone, Copy)]
pub(super) struct KernelFacts {
    pub param_bytes: u64,
    pub may_gang: bool,
}

pub(super) fn optimise(function: &mut Function, labels: &mut [u32], kernel: Option<KernelFacts>) {
    let mut pass = Optimiser::new(function, labels);
    pass.hoist_invariants(kernel);
    pass.drop_idle_masks();
    pass.propagate_copies();
    pass.fuse_products();
    pass.find_small_products();
    pass.drop_unused();
    pass.compact(labels);
}

struct Optimiser<'f> {
    function: &'f mut Function,
    /// Instructions that have been taken out.
    removed: Vec<bool>,
    /// Instructions that a jump may reach.
    labelled: Vec<bool>,
    /// How many instructions write each register.
    writers: Vec<u32>,
    hoisted: Vec<usize>,
}

/// When each register was last written, within one run of straight-line code.
struct LastWrites {
    written: Vec<usize>,
    run_start: usize,
}

impl LastWrites {
    /// Whether the instruction at `index` is in this run, and its sources still hold what it read.
    fn is_current(&self, index: usize, instruction: &Instruction) -> bool {
        index >= self.run_start
            && instruction
                .src
                .iter()
                .all(|reg| self.written[reg.index()] <= index)
    }

    /// The instruction that last wrote a register.
    fn writer(&self, reg: Reg) -> Option<usize> {
        self.written[reg.index()].checked_sub(1)
    }

    /// The same, if that is in this run, so that no other write can reach here.
    fn writer_in_run(&self, reg: Reg) -> Option<usize> {
        self.writer(reg).filter(|&writer| writer >= self.run_start)
    }
}

impl<'f> Optimiser<'f> {
    fn new(function: &'f mut Function, labels: &[u32]) -> Self {
        let mut labelled = vec![false; function.code.len()];
        let mut writers = vec![0; function.registers.len()];
        labels
            .iter()
            .for_each(|&index| labelled[index as usize] = true);
        for reg in function
            .code
            .iter()
            .flat_map(|instruction| &instruction.dst)
        {
            writers[reg.index()] += 1;
        }
        Self {
            removed: vec![false; labelled.len()],
            function,
            labelled,
            writers,
            hoisted: Vec::new(),
        }
    }

    /// Finds values that are the same in every block, and so can be computed once.
    ///
    /// A register with one writer holds that writer's value or is undefined, so it does not matter
    /// where in the code the writer is.
    fn hoist_invariants(&mut self, kernel: Option<KernelFacts>) {
        let Function {
            code, registers, ..
        } = &mut *self.function;
        let mut alias: Vec<_> = (0..registers.len() as u32).map(Reg).collect();
        for (index, Instruction { op, dst, src, .. }) in code.iter().enumerate() {
            let slot = |reg: &Reg| registers[alias[reg.index()].index()];
            if !src.iter().all(|reg| slot(reg).fixed)
                || dst.iter().any(|reg| self.writers[reg.index()] != 1)
            {
                continue;
            }
            let is_invariant = match op {
                Op::Move => {
                    alias[dst[0].index()] = alias[src[0].index()];
                    self.removed[index] = true;
                    continue;
                }
                Op::Compute(_) | Op::Address(..) | Op::FrameAddress(_) => true,
                // Each gang is one row of its blocks.
                Op::Special(Special::Thread(1..)) => kernel.is_some_and(|kernel| !kernel.may_gang),
                Op::Special(special) => matches!(
                    special,
                    Special::Thread(_)
                        | Special::BlockSize(_)
                        | Special::GridSize(_)
                        | Special::Lane
                        | Special::Warp
                        | Special::SharedAddress(_)
                ),
                Op::Load(access) if access.space == Space::Param => {
                    slot(&src[0]).constant.is_some_and(|base| {
                        let offset = base.wrapping_add(access.offset);
                        let size = access.size.into();
                        offset.is_multiple_of(size)
                            && offset.saturating_add(size)
                                <= kernel.map_or(0, |kernel| kernel.param_bytes)
                    })
                }
                _ => false,
            };
            if is_invariant && kernel.is_some() && self.hoisted.len() < MAX_PROLOGUE_INSTRUCTIONS {
                dst.iter()
                    .for_each(|reg| registers[reg.index()].fixed = true);
                self.hoisted.push(index);
                self.removed[index] = true;
            }
        }
        for reg in code.iter_mut().flat_map(|instruction| &mut instruction.src) {
            *reg = alias[reg.index()];
        }
    }

    /// Visits the remaining instructions in order.
    fn walk(&mut self, mut visit: impl FnMut(&mut [Instruction], usize, &LastWrites)) {
        let mut writes = LastWrites {
            written: vec![0; self.function.registers.len()],
            run_start: 0,
        };
        for index in 0..self.function.code.len() {
            if self.labelled[index] {
                writes.run_start = index;
            }
            if !self.removed[index] {
                visit(&mut self.function.code, index, &writes);
                self.function.code[index]
                    .dst
                    .iter()
                    .for_each(|reg| writes.written[reg.index()] = index + 1);
            }
        }
    }

    /// Makes a copy of an `and` that clears only bits which are zero already. Compilers mask a narrow
    /// load each time that they widen it.
    fn drop_idle_masks(&mut self) {
        let constants = self.constants();
        // For each instruction, the bits that its result may have.
        let mut possible_bits = vec![u64::MAX; self.function.code.len()];
        self.walk(|code, index, writes| {
            let bits_of = |reg: Reg| {
                let writer = writes.writer_in_run(reg);
                writer.map_or(u64::MAX, |writer| possible_bits[writer])
            };
            let Instruction { op, src, .. } = &mut code[index];
            possible_bits[index] = match *op {
                Op::Load(access) if matches!(access.element, Type::U8 | Type::B8) => 0xff,
                Op::Load(access) if matches!(access.element, Type::U16 | Type::B16) => 0xffff,
                Op::Move => bits_of(src[0]),
                Op::Compute(Alu::And(_)) if let Some(mask) = constants[src[1].index()] => {
                    let bits = bits_of(src[0]);
                    if bits & !mask == 0 {
                        *op = Op::Move;
                        src.truncate(1);
                    }
                    bits & mask
                }
                _ => u64::MAX,
            };
        });
    }

    /// Reads the original instead of a copy, which often leaves the copy unused.
    fn propagate_copies(&mut self) {
        self.walk(|code, index, writes| {
            for position in 0..code[index].src.len() {
                if let Some(writer) = writes.writer(code[index].src[position])
                    && matches!(code[writer].op, Op::Move)
                    && writes.is_current(writer, &code[writer])
                {
                    code[index].src[position] = code[writer].src[0];
                }
            }
        });
    }

    /// Makes one instruction of an integer product and the sum that is its only use, as in indexing.
    fn fuse_products(&mut self) {
        let readers = self.readers();
        self.walk(|code, index, writes| {
            for position in 0..2 {
                if matches!(code[index].op, Op::Compute(Alu::Add(_)))
                    && let product = code[index].src[position]
                    && readers[product.index()] == 1
                    && let Some(writer) = writes.writer(product)
                    && writes.is_current(writer, &code[writer])
                    && let Some(fused) = with_addend(&code[writer].op)
                {
                    code[index].src = [
                        code[writer].src[0],
                        code[writer].src[1],
                        code[index].src[1 - position],
                    ]
                    .into_iter()
                    .collect();
                    code[index].op = Op::Compute(fused);
                }
            }
        });
    }

    /// Finds the `fma.rm` in each `expf`, which scales a saturated value by a constant and adds a
    /// larger one. In general, directed rounding costs several times as much.
    fn find_small_products(&mut self) {
        let constants = self.constants();
        let single = |reg: Reg| constants[reg.index()].map(|bits| f32::from_bits(bits as u32));
        self.walk(|code, index, writes| {
            if let Op::Compute(Alu::Directed(Arithmetic::Fused, Type::F32, Rounding::Down, false)) =
                code[index].op
                && let &[value, factor, addend] = code[index].src.as_slice()
                && let Some(writer) = writes.writer_in_run(value)
                && matches!(code[writer].op, Op::Compute(Alu::Saturate))
                && let (Some(factor), Some(addend)) = (single(factor), single(addend))
                && 1.0 <= factor
                && (factor..1e30).contains(&addend)
            {
                code[index].op = Op::Compute(Alu::FusedDownSmallProduct);
            }
        });
    }

    /// The value of each register that is a constant.
    fn constants(&self) -> Vec<Option<u64>> {
        let slots = self.function.registers.iter();
        slots.map(|slot| slot.constant).collect()
    }

    /// How many remaining or hoisted instructions read each register.
    fn readers(&self) -> Vec<u32> {
        let code = &self.function.code;
        let mut readers = vec![0; self.function.registers.len()];
        let remaining = (0..code.len()).filter(|&index| !self.removed[index]);
        for index in remaining.chain(self.hoisted.iter().copied()) {
            code[index]
                .src
                .iter()
                .for_each(|reg| readers[reg.index()] += 1);
        }
        readers
    }

    fn drop_unused(&mut self) {
        let mut readers = self.readers();
        for (instruction, removed) in self.function.code.iter().zip(&mut self.removed).rev() {
            let is_pure = matches!(
                instruction.op,
                Op::Compute(_) | Op::Move | Op::Address(..) | Op::FrameAddress(_)
            );
            if is_pure && !*removed && readers[instruction.dst[0].index()] == 0 {
                *removed = true;
                instruction
                    .src
                    .iter()
                    .for_each(|reg| readers[reg.index()] -= 1);
            }
        }
    }

    fn compact(self, labels: &mut [u32]) {
        let mut moved_to = Vec::with_capacity(self.removed.len());
        for (index, instruction) in std::mem::take(&mut self.function.code)
            .into_iter()
            .enumerate()
        {
            moved_to.push(self.function.code.len() as u32);
            if !self.removed[index] {
                self.function.code.push(instruction);
            } else if self.hoisted.get(self.function.prologue.len()) == Some(&index) {
                self.function.prologue.push(instruction);
            }
        }
        labels
            .iter_mut()
            .for_each(|label| *label = moved_to[*label as usize]);
    }
}

/// The operation that adds a third source to this one's result, if this is an integer product.
fn with_addend(product: &Op) -> Option<Alu> {
    match *product {
        Op::Compute(Alu::Multiply(ty)) => Some(Alu::MultiplyAdd(ty)),
        Op::Compute(Alu::MultiplyWide(ty)) => Some(Alu::MultiplyWideAdd(ty)),
        _ => None,
    }
}

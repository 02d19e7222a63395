//! Appends instructions, reusing earlier results and tracking what is known of each register.
//!
//! What is known lets most bounds checks on shared and local arrays fold away.

use std::collections::HashMap;

use anywarp_ptx_syntax::Target;

use super::packing::Derivation;
use super::target::TargetQueries;
use super::{Block, BlockId, Class, Code, Effect, Exit, Instruction, Operand, Panic, Register};
use super::{Location, Opcode, Symbol, SymbolId, register_type};
use crate::scalar::Scalar;

/// The most instructions in a loop body that is worth overlapping with the next iteration.
const MAX_SHORT_RUN: usize = 48;

#[derive(Default)]
pub(crate) struct Builder {
    code: Code,
    facts: Vec<Facts>,
    /// Each block's immediate dominator, which always has a lower index.
    dominators: Vec<BlockId>,
    /// Pure results and settled predicates, valid in the blocks that their own dominates.
    results: HashMap<(Opcode, Vec<Operand>), (Register, BlockId)>,
    truths: HashMap<Register, (bool, BlockId)>,
    /// How some small values were made, by their registers and their sizes.
    derivations: HashMap<(Register, u64), Derivation>,
    size: usize,
    writes: usize,
    pub(crate) location: Location,
}

/// What holds for a register's bits, read as an unsigned number.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    pub(super) max: u64,
    pub(super) trailing_zeros: u32,
    /// For 64 bits, the 32-bit register that this extends with zeros. For a predicate, its inverse.
    pub(super) source: Option<Register>,
}

/// A state to which [`Builder::roll_back`] returns.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoint {
    block: BlockId,
    size: usize,
}

impl Builder {
    pub(crate) fn new() -> Self {
        let mut builder = Self::default();
        builder.start_block(0);
        builder
    }

    pub(crate) fn finish(self) -> Code {
        self.code
    }

    pub(crate) fn code(&self) -> &Code {
        &self.code
    }

    pub(crate) fn set_target(&mut self, target: Target) {
        self.code.queries = TargetQueries::new(target);
    }

    /// Whether the code is for GPUs that have all the instructions of `wanted`. If it is not, the
    /// kernel gets another body for those that do.
    pub(crate) fn target_has(&mut self, wanted: Target) -> bool {
        self.code.queries.ask(wanted)
    }

    /// The number of instructions so far.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// A count that changes whenever memory is written.
    pub(crate) fn writes(&self) -> usize {
        self.writes
    }

    /// Instructions are always added to the newest block.
    pub(crate) fn current(&self) -> BlockId {
        self.code.blocks.len() - 1
    }

    pub(crate) fn fresh(&mut self, ty: Scalar) -> Operand {
        let class = Class::from(ty);
        let max = match class {
            Class::Bits32 if ty.is_signed() => u32::MAX.into(),
            _ => ty.unsigned().max(),
        };
        self.facts.push(Facts {
            max,
            trailing_zeros: 0,
            source: None,
        });
        Operand::Register(self.code.register(class), ty)
    }

    /// Computes a value with no side effect, unless an earlier instruction already has.
    pub(crate) fn pure(&mut self, opcode: Opcode, ty: Scalar, inputs: &[Operand]) -> Operand {
        debug_assert_eq!(opcode.effect(), Effect::Pure);
        let key = (opcode, inputs.to_vec());
        if let Some(&(register, block)) = self.results.get(&key)
            && self.dominates(block)
        {
            return Operand::Register(register, ty);
        }
        let result = self.emit(key.0.clone(), &[ty], inputs)[0];
        let register = Register(self.facts.len() - 1);
        self.results.insert(key, (register, self.current()));
        result
    }

    pub(crate) fn emit(
        &mut self,
        opcode: Opcode,
        results: &[Scalar],
        inputs: &[Operand],
    ) -> Vec<Operand> {
        let results: Vec<_> = results.iter().map(|&ty| self.fresh(ty)).collect();
        self.append(self.current(), opcode, &results, inputs);
        results
    }

    /// Ends `block` with `target = value`.
    pub(crate) fn move_on_exit(&mut self, block: BlockId, target: Operand, value: Operand) {
        let opcode = Opcode::EdgeMove(register_type(target.ty()));
        self.append(block, opcode, &[target], &[value]);
    }

    fn append(&mut self, block: BlockId, opcode: Opcode, results: &[Operand], inputs: &[Operand]) {
        self.size += 1;
        self.writes += usize::from(opcode.effect() == Effect::Write || opcode.is_volatile());
        self.code.blocks[block].instructions.push(Instruction {
            opcode,
            results: results
                .iter()
                .filter_map(|result| result.register())
                .collect(),
            inputs: inputs.to_vec(),
            location: self.location,
        });
    }

    /// Puts a constant in a register, for operands that take no immediate.
    pub(crate) fn in_register(&mut self, value: Operand) -> Operand {
        if value.register().is_some() {
            return value;
        }
        self.pure(
            Opcode::Copy(register_type(value.ty())),
            value.ty(),
            &[value],
        )
    }

    pub(crate) fn declare(&mut self, symbol: Symbol) -> SymbolId {
        self.code.symbols.push(symbol);
        SymbolId::Declared(self.code.symbols.len() - 1)
    }

    pub(crate) fn symbols(&self) -> &[Symbol] {
        &self.code.symbols
    }

    pub(crate) fn dynamic_shared_align(&self) -> u64 {
        self.code.dynamic_shared_align()
    }

    pub(crate) fn align_dynamic_shared(&mut self, align: u64) {
        self.code.dynamic_shared_align = self.code.dynamic_shared_align.max(align);
    }

    /// The address of a symbol.
    pub(crate) fn address_of(&mut self, symbol: SymbolId, ty: Scalar) -> Operand {
        let address = self.pure(Opcode::AddressOf(symbol, register_type(ty)), ty, &[]);
        self.learn(address, u64::MAX, 4);
        address
    }

    pub(super) fn facts(&self, value: Operand) -> Facts {
        match value {
            Operand::Register(register, _) => self.facts[register.0],
            Operand::Constant(number) => {
                let bits = number.to_integer() as u64;
                let max = if number.ty.bytes() == 8 {
                    bits
                } else {
                    u64::from(bits as u32)
                };
                Facts {
                    max,
                    trailing_zeros: max.trailing_zeros(),
                    source: None,
                }
            }
        }
    }

    /// The most that the value's bits can be.
    pub(crate) fn max(&self, value: Operand) -> u64 {
        self.facts(value).max
    }

    /// Records what follows from the instruction that computed `value`, wherever it runs.
    pub(crate) fn learn(&mut self, value: Operand, max: u64, trailing_zeros: u32) {
        if let Some(register) = value.register() {
            let facts = &mut self.facts[register.0];
            facts.max = facts.max.min(max);
            facts.trailing_zeros = facts.trailing_zeros.max(trailing_zeros.min(64));
        }
    }

    /// Records that `value` is always one of `choices`.
    pub(crate) fn learn_choice(&mut self, value: Operand, choices: &[Operand]) {
        let facts = choices.iter().map(|&choice| self.facts(choice));
        let max = facts.clone().map(|facts| facts.max).max();
        let zeros = facts.map(|facts| facts.trailing_zeros).min();
        self.learn(value, max.unwrap_or(u64::MAX), zeros.unwrap_or(0));
    }

    pub(super) fn set_source(&mut self, value: Operand, source: Operand) {
        if let Some(register) = value.register() {
            self.facts[register.0].source = source.register();
        }
    }

    pub(super) fn derive(&mut self, value: Operand, derivation: Derivation) {
        if let Operand::Register(register, ty) = value {
            self.derivations.insert((register, ty.bytes()), derivation);
        }
    }

    pub(super) fn derivation(&self, value: Operand) -> Option<Derivation> {
        let key = (value.register()?, value.ty().bytes());
        self.derivations.get(&key).copied()
    }

    pub(crate) fn copy(&mut self, value: Operand) -> Operand {
        let opcode = Opcode::Copy(register_type(value.ty()));
        self.emit(opcode, &[value.ty()], &[value])[0]
    }

    /// A copy of `value`, which the caller knows to be at most `max` wherever the copy is used.
    pub(crate) fn at_most(&mut self, value: Operand, max: u64) -> Operand {
        // A copy hides that two values are equal, which is worth more than a loose bound.
        if self.max(value) <= max || max > Scalar::I32.max() || value.constant().is_some() {
            return value;
        }
        let copy = self.copy(value);
        self.learn(copy, max, self.facts(value).trailing_zeros);
        copy
    }

    /// Replaces a predicate by its value, if the branches and checks that lead here settle it.
    pub(crate) fn known_truth(&self, condition: Operand) -> Operand {
        let Some(register) = condition.register() else {
            return condition;
        };
        let (register, expected) = self.uninverted(register);
        match self.truths.get(&register) {
            Some(&(value, block)) if self.dominates(block) => Operand::bool(value == expected),
            _ => condition,
        }
    }

    /// The predicate under any `!`, and the value that it has when `register` is true.
    fn uninverted(&self, register: Register) -> (Register, bool) {
        self.facts[register.0]
            .source
            .map_or((register, true), |inverse| (inverse, false))
    }

    fn record_truth(&mut self, condition: Register, value: bool) {
        let (register, expected) = self.uninverted(condition);
        self.truths
            .insert(register, (value == expected, self.current()));
    }

    /// Records that `condition` holds from here on.
    pub(crate) fn assume(&mut self, condition: Operand) {
        if let Some(register) = condition.register() {
            self.record_truth(register, true);
        }
    }

    /// Panics, showing `values`, unless `condition` holds.
    pub(crate) fn check(&mut self, condition: Register, panic: Panic, values: &[Operand]) {
        let inputs = [&[Operand::Register(condition, Scalar::Bool)], values].concat();
        self.emit(Opcode::Check(panic), &[], &inputs);
        self.record_truth(condition, true);
    }

    /// Ends the current block with a panic that shows `values`.
    pub(crate) fn panic(&mut self, panic: Panic, values: &[Operand]) {
        self.emit(Opcode::Panic(panic), &[], values);
        self.close(self.current(), Exit::Fail(panic.message));
    }

    /// Continues where `condition` holds. Returns a block, still open, for where it does not.
    pub(crate) fn fork(&mut self, condition: Register) -> BlockId {
        let from = self.current();
        let otherwise = self.start_block(from);
        let then = self.start_block(from);
        self.code.blocks[from].exit = match self.uninverted(condition) {
            (condition, true) => Exit::Branch {
                condition,
                then,
                otherwise,
            },
            (condition, false) => Exit::Branch {
                condition,
                then: otherwise,
                otherwise: then,
            },
        };
        self.record_truth(condition, true);
        otherwise
    }

    /// The message with which the current block ends, if it fails.
    pub(crate) fn last_failure(&self) -> Option<usize> {
        match self.code.blocks[self.current()].exit {
            Exit::Fail(failure) => Some(failure),
            _ => None,
        }
    }

    pub(crate) fn close(&mut self, block: BlockId, exit: Exit) {
        self.code.blocks[block].exit = exit;
    }

    /// Continues in a new block, to which all of `open` jump.
    pub(crate) fn join(&mut self, open: &[BlockId]) -> BlockId {
        let dominator = open.iter().copied().reduce(|mut a, mut b| {
            while a != b {
                (a, b) = (a.min(b), self.dominators[a.max(b)]);
            }
            a
        });
        let joined = self.start_block(dominator.unwrap_or(0));
        for &block in open {
            self.close(block, Exit::Jump(joined));
        }
        // Coming only from the far side of a fork, as after `if done { return; }`, settles it.
        if let [block] = *open
            && let Exit::Branch {
                condition,
                then,
                otherwise,
            } = self.code.blocks[self.dominators[block]].exit
            && [then, otherwise].contains(&block)
        {
            self.record_truth(condition, block == then);
        }
        joined
    }

    fn start_block(&mut self, dominator: BlockId) -> BlockId {
        self.code.blocks.push(Block::default());
        self.dominators.push(dominator);
        self.current()
    }

    fn dominates(&self, block: BlockId) -> bool {
        let mut ancestor = self.current();
        while ancestor > block {
            ancestor = self.dominators[ancestor];
        }
        ancestor == block
    }

    pub(crate) fn checkpoint(&mut self) -> Checkpoint {
        Checkpoint {
            block: self.join(&[self.current()]),
            size: self.size,
        }
    }

    /// Forgets all code since `checkpoint`.
    pub(crate) fn roll_back(&mut self, Checkpoint { block, size }: Checkpoint) {
        self.code.blocks.truncate(block + 1);
        self.code.blocks[block] = Block::default();
        self.dominators.truncate(block + 1);
        self.results
            .retain(|_, (_, defined_in)| *defined_in < block);
        self.truths.retain(|_, (_, defined_in)| *defined_in < block);
        self.size = size;
    }

    /// Whether the code since `checkpoint` waits for other threads.
    pub(crate) fn synchronises_since(&self, checkpoint: Checkpoint) -> bool {
        let blocks = &self.code.blocks[checkpoint.block..];
        let mut instructions = blocks.iter().flat_map(|block| &block.instructions);
        instructions.any(|instruction| instruction.effect() == Effect::Sync)
    }

    /// Whether the code since `checkpoint` works only on registers.
    pub(crate) fn only_computes_since(&self, checkpoint: Checkpoint) -> bool {
        let blocks = &self.code.blocks[checkpoint.block..];
        let mut instructions = blocks.iter().flat_map(|block| &block.instructions);
        instructions.all(|it| it.effect() == Effect::Pure || it.opcode.needs_whole_warp())
    }

    /// Whether the code since `checkpoint` is one short run, whose copies would overlap and share a
    /// loop's overhead. Threads must meet at one copy of a barrier, so it may hold none. It may use the
    /// tensor cores if a warp's lanes, which must repeat it equally often, also choose `copies_alike`.
    pub(crate) fn is_short_run(&self, checkpoint: Checkpoint, copies_alike: bool) -> bool {
        let blocks = &self.code.blocks[checkpoint.block..];
        let mut instructions = blocks.iter().flat_map(|block| &block.instructions);
        let may_copy = |it: &Instruction| {
            it.effect() != Effect::Sync || (copies_alike && it.opcode.needs_whole_warp())
        };
        self.size - checkpoint.size <= MAX_SHORT_RUN
            && blocks
                .iter()
                .all(|block| !matches!(block.exit, Exit::Branch { .. }))
            && instructions.all(may_copy)
    }
}

//! A warpgroup's asynchronous matrix products, and the protocol that PTX asks of them.
//!
//! A product writes its accumulator's registers some time after it is issued. So PTX wants a
//! `wgmma.fence` between other uses of those registers and the product, and a `wgmma.wait_group N`
//! before they are read, where `N` counts the groups that were committed after the product's own.
//! GPU code says only which accumulator it wants back, and this pass works out the rest:
//!
//! | steps | PTX |
//! |---|---|
//! | `s = Begin(zeros)`, `s = Multiply(s)` | `fence`, and an `mma_async` that overwrites `s` |
//! | `s = Multiply(s)`, `Commit` | `mma_async`, `commit_group` |
//! | `o = Multiply(o)`, `Commit` | `fence`, `mma_async`, `commit_group` |
//! | `End(s)` | `wait_group 1`, which leaves `o` in flight |
//!
//! Each step becomes inline PTX with the accumulator as tied operands, which `coalesce` then keeps
//! in the same registers.

use std::collections::{HashMap, HashSet};
use std::mem;

use anywarp_ptx_syntax::{FeatureSet, PtxVersion, Target};

use super::passes::{input_registers, successors};
use super::{AsmKind, Code, Instruction, Location, Opcode, Register, type_suffix};
use crate::scalar::Scalar;

/// The one target that has these instructions.
const TARGET: Target = Target {
    sm: 90,
    features: FeatureSet::ArchitectureSpecific,
};

const FIRST_WITH_MIXED_INTEGERS: PtxVersion = PtxVersion::new(8, 4);

/// The most groups that a wait can leave in flight.
pub(crate) const MAX_PENDING_GROUPS: u32 = 7;

/// Where a step has an accumulator, that is its results, and as many of its first inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WarpgroupStep {
    /// Makes an accumulator of some values.
    Begin,
    /// Its other inputs are the descriptor or the four registers of A, and the descriptor of B.
    Multiply(Product),
    Commit,
    /// Waits until at most this many groups are in flight.
    Wait(u32),
    /// Waits for the accumulator's products, and gives its values.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Product {
    /// Those of the accumulator, A and B.
    pub(crate) types: [Scalar; 3],
    /// Whether A and B are MN-major.
    pub(crate) transposes: [bool; 2],
}

/// Replaces every [`WarpgroupStep`] by its PTX.
pub(crate) fn expand_products(code: &mut Code) {
    if !code.opcodes().any(|it| matches!(it, Opcode::Warpgroup(_))) {
        return;
    }
    let at_starts = progress_at_block_starts(code);
    for (block, progress) in code.blocks.iter_mut().zip(at_starts) {
        let mut expansion = Expansion {
            instructions: Vec::new(),
            replays: &mut code.replays,
            progress: progress.unwrap_or_default(),
            set_since_fence: None,
            zeroings: HashMap::new(),
        };
        for instruction in mem::take(&mut block.instructions) {
            expansion.add(instruction);
        }
        block.instructions = expansion.instructions;
    }
}

/// How far the products have got at some point, over all the paths that lead there.
#[derive(Clone, Default, PartialEq)]
struct Progress {
    /// For each accumulator, named by its first register, the fewest commits since its last product.
    /// One that is missing has been through memory, and counts as uncommitted.
    commits: HashMap<Register, u32>,
    /// Whether some product may not have been waited for.
    is_busy: bool,
}

impl Progress {
    /// The commits of an accumulator that no wait needs to cover.
    const IDLE: u32 = MAX_PENDING_GROUPS + 1;

    fn commits_of_input(&self, instruction: &Instruction) -> Option<u32> {
        let first = instruction.inputs.first()?.register()?;
        self.commits.get(&first).copied()
    }

    /// A commit that [`WarpgroupStep::End`] adds is not counted, which only makes later waits longer.
    fn follow(&mut self, instruction: &Instruction) {
        use WarpgroupStep::*;
        let inherited = self.commits_of_input(instruction);
        match instruction.opcode {
            Opcode::Copy(_) | Opcode::EdgeMove(_) => self.set(instruction, inherited),
            Opcode::Warpgroup(Begin) => self.set(instruction, Some(Self::IDLE)),
            Opcode::Warpgroup(Multiply(_)) => {
                self.set(instruction, Some(0));
                self.is_busy = true;
            }
            Opcode::Warpgroup(Commit) => {
                let counts = self.commits.values_mut();
                counts.for_each(|count| *count = Self::IDLE.min(*count + 1));
            }
            Opcode::Warpgroup(Wait(0)) => self.is_busy = false,
            Opcode::Warpgroup(End) if inherited.unwrap_or(0) <= 1 => self.is_busy = false,
            _ => {}
        }
    }

    fn set(&mut self, instruction: &Instruction, commits: Option<u32>) {
        match commits {
            Some(count) => self.commits.insert(instruction.results[0], count),
            None => self.commits.remove(&instruction.results[0]),
        };
    }

    /// Keeps what also holds on another path.
    fn meet(&mut self, other: &Self) {
        self.is_busy |= other.is_busy;
        self.commits.retain(|it, _| other.commits.contains_key(it));
        for (register, count) in &mut self.commits {
            *count = other.commits[register].min(*count);
        }
    }
}

fn progress_at_block_starts(code: &Code) -> Vec<Option<Progress>> {
    let mut at_starts = vec![None; code.blocks.len()];
    at_starts[0] = Some(Progress::default());
    let mut pending = vec![0];
    while let Some(id) = pending.pop() {
        let block = &code.blocks[id];
        let mut progress = at_starts[id].clone().unwrap_or_default();
        block.instructions.iter().for_each(|it| progress.follow(it));
        for &mut next in successors(&mut { block.exit }) {
            let mut met = progress.clone();
            at_starts[next].iter().for_each(|known| met.meet(known));
            if at_starts[next].as_ref() != Some(&met) {
                at_starts[next] = Some(met);
                pending.push(next);
            }
        }
    }
    at_starts
}

/// The new instructions of one block.
struct Expansion<'c> {
    instructions: Vec<Instruction>,
    replays: &'c mut Vec<Vec<Instruction>>,
    progress: Progress,
    /// If the last step was a product, the registers that other instructions have set since its fence.
    set_since_fence: Option<HashSet<Register>>,
    /// The position of each `Begin` that only sets zeros, by its first result.
    zeroings: HashMap<Register, usize>,
}

impl Expansion<'_> {
    fn add(&mut self, mut instruction: Instruction) {
        let since_product = self.progress.commits_of_input(&instruction).unwrap_or(0);
        self.progress.follow(&instruction);
        let Opcode::Warpgroup(step) = instruction.opcode else {
            if let Some(registers) = &mut self.set_since_fence {
                registers.extend(&instruction.results);
            }
            if self.progress.is_busy {
                self.wait_if_failing(&mut instruction);
            }
            return self.instructions.push(instruction);
        };
        let set_since_fence = self.set_since_fence.take();
        let text = match step {
            WarpgroupStep::Multiply(product) => {
                return self.multiply(instruction, product, set_since_fence);
            }
            WarpgroupStep::Begin => {
                if instruction.inputs.iter().all(|it| it.constant() == Some(0)) {
                    let position = self.instructions.len();
                    self.zeroings.insert(instruction.results[0], position);
                }
                String::new()
            }
            WarpgroupStep::Commit => COMMIT.into(),
            WarpgroupStep::Wait(pending) => wait(pending),
            WarpgroupStep::End if since_product == 0 => wait_for_all(true),
            WarpgroupStep::End => wait(since_product - 1),
        };
        self.instructions.push(Instruction {
            opcode: asm(&text, instruction.results.len(), None),
            ..instruction
        });
    }

    /// If a thread can exit with a product in flight, the assembler makes every product wait for the
    /// one before. So a panic first waits for them all, on its cold path.
    fn wait_if_failing(&mut self, instruction: &mut Instruction) {
        let location = instruction.location;
        let needs_commit = self.progress.commits.values().any(|&count| count == 0);
        let drain = || bare(&wait_for_all(needs_commit), location);
        match instruction.opcode {
            Opcode::Panic(_) => self.instructions.push(drain()),
            Opcode::Replay(id) | Opcode::Cancellable { replay: id, .. } => {
                self.replays[id].insert(0, drain())
            }
            Opcode::Check(panic) => {
                let fail = Instruction {
                    opcode: Opcode::Panic(panic),
                    inputs: instruction.inputs.split_off(1),
                    ..instruction.clone()
                };
                instruction.opcode = Opcode::Replay(self.replays.len());
                self.replays.push(vec![drain(), fail]);
            }
            _ => {}
        }
    }

    fn multiply(
        &mut self,
        mut instruction: Instruction,
        product: Product,
        set_since_fence: Option<HashSet<Register>>,
    ) {
        let sums = instruction.results.len();
        // Descriptors, which have 64 bits, are read at once and need no fence.
        let inputs = instruction.inputs.iter();
        let in_registers = inputs.filter(|it| it.ty() != Scalar::U64);
        let mut in_registers = in_registers.filter_map(|it| it.register());
        let fenced = set_since_fence.filter(|set| !in_registers.any(|it| set.contains(&it)));
        if fenced.is_none() {
            self.instructions.push(bare(FENCE, instruction.location));
        }
        self.set_since_fence = Some(fenced.unwrap_or_default());

        // Instead of adding to zeros, the first product can overwrite its accumulator.
        let first = input_registers(&instruction).next();
        let zeroing = first.and_then(|first| self.zeroings.remove(&first));
        if let Some(position) = zeroing {
            self.instructions[position] = bare("", instruction.location);
            instruction.inputs.drain(..sums);
        }
        let tied = if zeroing.is_some() { 0 } else { sums };
        let text = multiply_text(product, sums, tied, instruction.inputs.len() - tied);
        let [sum, a, b] = product.types;
        let version = (sum.is_integer() && a != b).then_some(FIRST_WITH_MIXED_INTEGERS);
        self.instructions.push(Instruction {
            opcode: asm(&text, tied, version),
            ..instruction
        });
    }
}

const FENCE: &str = "wgmma.fence.sync.aligned;";
const COMMIT: &str = "wgmma.commit_group.sync.aligned;";

fn wait(pending: u32) -> String {
    format!("wgmma.wait_group.sync.aligned {pending};")
}

fn wait_for_all(needs_commit: bool) -> String {
    match needs_commit {
        true => format!("{COMMIT} {}", wait(0)),
        false => wait(0),
    }
}

/// The product adds to its accumulator if that is `tied`. `operands` counts the inputs after those.
fn multiply_text(product: Product, sums: usize, tied: usize, operands: usize) -> String {
    let [sum, a, b] = product.types;
    let names = [a, b].map(|ty| match ty {
        Scalar::F32 => "tf32".into(),
        _ => type_suffix(ty),
    });
    let element = sum.half_of_pair().unwrap_or(sum);
    let types = format!("{}.{}", type_suffix(element), names.join("."));
    let columns = 8 * sums as u64 / element.bytes();
    let shape = format!("m64n{columns}k{}", 32 / a.bytes());

    let vector = |range: std::ops::Range<usize>| {
        let registers: Vec<_> = range.map(|position| format!("${position}")).collect();
        format!("{{{}}}", registers.join(", "))
    };
    let first = sums + tied;
    let last = first + operands - 1;
    let a_is_shared = operands == 2;
    let a_operand = match a_is_shared {
        true => format!("${first}"),
        false => vector(first..last),
    };
    let adds = u32::from(tied > 0);
    let signs = if sum.is_float() { ", 1, 1" } else { "" };
    let [a_flag, b_flag] = product.transposes.map(u32::from);
    let transposes = match (a.is_half(), a_is_shared) {
        (true, true) => format!(", {a_flag}, {b_flag}"),
        (true, false) => format!(", {b_flag}"),
        (false, _) => String::new(),
    };
    let sums = vector(0..sums);
    format!(
        "wgmma.mma_async.sync.aligned.{shape}.{types} {sums}, {a_operand}, ${last}, {adds}{signs}{transposes};"
    )
}

fn asm(text: &str, tied: usize, version: Option<PtxVersion>) -> Opcode {
    Opcode::Asm {
        template: format!("{{ {text} }}"),
        requires: TARGET,
        version,
        kind: AsmKind::Volatile,
        space: None,
        tied,
    }
}

/// An instruction with no operands.
fn bare(text: &str, location: Location) -> Instruction {
    Instruction {
        opcode: asm(text, 0, None),
        results: Vec::new(),
        inputs: Vec::new(),
        location,
    }
}

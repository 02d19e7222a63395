//! Refuses counts of `setmaxnreg` with which a GPU could wait for ever.
//!
//! A block has one pool of registers, and a warpgroup that asks for more than is left waits until
//! another gives some up. So this pass follows each warpgroup through the kernel, knowing only its
//! threads' indices, and adds up the most that each may hold. Three warpgroups start with 168 a thread:
//!
//! | kernel | may hold | of 504 |
//! |---|---|---|
//! | `if warpgroup_idx() == 2 { dec::<40>() } else { inc::<232>() }` | 232, 232, 40 | Fits |
//! | The same with `inc::<240>()` | 240, 240, 40 | Refused |
//! | The same with a parameter for the 2 | 232, 232, 232 | Refused |

use super::passes::successors;
use super::{AsmKind, Block, BlockId, Code, Effect, Exit, Instruction, Opcode, Operand};
use super::{PtxType, Relation, ShuffleMode, SpecialRegister};
use crate::scalar::{Arithmetic, Comparison, Number, Scalar};

/// A multiprocessor's 65,536 registers, for each thread of one warpgroup.
const POOL: u32 = 512;
const MAX_REGISTERS: u32 = 256;

/// A call of one of the two builtins, with its count.
#[derive(Clone, Copy)]
enum Request {
    Increase(u32),
    Decrease(u32),
}

/// The error is a message for the user.
pub(crate) fn check_register_pool(
    code: &Code,
    block: [u32; 3],
    min_blocks: u32,
) -> Result<(), String> {
    let blocks = code.reachable_blocks().map(|(_, block)| block);
    let counts = blocks.flat_map(requests).map(|request| match request {
        Request::Increase(count) | Request::Decrease(count) => count,
    });
    let Some(largest) = counts.max() else {
        return Ok(());
    };
    // The assembler gives each thread as many registers as fit, but no more than any count asks for.
    let groups = block.iter().product::<u32>() / 128;
    let share = POOL / (groups * min_blocks) / 8 * 8;
    let start = share.min(MAX_REGISTERS).min(largest);
    let held = (0..groups).map(|group| most_held(code, &Path::of(code, block, group), start));
    let held = held.collect::<Result<Vec<_>, _>>()?;
    if held.iter().sum::<u32>() <= start * groups {
        return Ok(());
    }
    Err(format!(
        "a thread of each warpgroup may hold {held:?} registers, but together they have only {}, so \
         `setmaxnreg_inc` could wait for ever; lower the counts, and choose between the calls by \
         `warpgroup_idx()` and constants alone",
        start * groups
    ))
}

fn requests(block: &Block) -> impl Iterator<Item = Request> {
    // What users write with `ptx_asm!` is theirs to answer for.
    let builtins = block.instructions.iter();
    let builtins = builtins.filter(|it| it.opcode.is_asm(AsmKind::Sync));
    builtins.filter_map(|it| {
        let count = it.inputs.first()?.constant()? as u32;
        let increase = it.opcode.has_statement("setmaxnreg.inc");
        let request = if increase {
            Request::Increase
        } else {
            Request::Decrease
        };
        it.opcode.moves_registers().then_some(request(count))
    })
}

/// The registers that a thread of a warpgroup may keep from the others.
fn most_held(code: &Code, path: &Path, start: u32) -> Result<u32, String> {
    let (mut increases, mut decreases) = (Vec::new(), Vec::new());
    let reached = code.reachable_blocks().filter(|&(id, _)| path.reaches[id]);
    for request in reached.flat_map(|(_, block)| requests(block)) {
        match request {
            Request::Increase(count) => increases.push(count),
            Request::Decrease(count) => decreases.push(count),
        }
    }
    let wrong_way = |builtin, count| {
        Err(format!(
            "this kernel's threads start with {start} registers, so `setmaxnreg_{builtin}::<{count}>` \
             goes the wrong way; change its count"
        ))
    };
    match (increases.iter().max(), decreases.iter().max()) {
        (Some(&count), None) if count < start => wrong_way("inc", count),
        (None, Some(&count)) if count > start => wrong_way("dec", count),
        (Some(&count), _) => Ok(count.max(start)),
        (None, Some(&count)) if !path.may_wait_with_no_request(code) => Ok(count),
        (None, _) => Ok(start),
    }
}

/// What is known of a register.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Unset,
    Bits(u64),
    Varies,
}

/// Where the first thread of a warpgroup can go, as constant propagation finds it.
struct Path {
    thread: [u32; 3],
    values: Vec<Known>,
    reaches: Vec<bool>,
}

impl Path {
    fn of(code: &Code, [width, height, _]: [u32; 3], group: u32) -> Self {
        let rank = 128 * group;
        let mut path = Self {
            thread: [rank % width, rank / width % height, rank / width / height],
            values: vec![Known::Unset; code.registers.len()],
            reaches: vec![false; code.blocks.len()],
        };
        path.reaches[0] = true;
        loop {
            let before = (path.values.clone(), path.reaches.clone());
            for (id, block) in code.reachable_blocks() {
                if path.reaches[id] {
                    block.instructions.iter().for_each(|it| path.follow(it));
                    for next in path.successors(block) {
                        path.reaches[next] = true;
                    }
                }
            }
            if before.0 == path.values && before.1 == path.reaches {
                return path;
            }
        }
    }

    fn successors(&self, block: &Block) -> Vec<BlockId> {
        if let Exit::Branch {
            condition,
            then,
            otherwise,
        } = block.exit
            && let Known::Bits(bits) = self.values[condition.0]
        {
            return vec![if bits != 0 { then } else { otherwise }];
        }
        Vec::from_iter(successors(&mut { block.exit }).into_iter().map(|it| *it))
    }

    /// Whether it can pass by all its requests, and then wait for other threads. If it only ends,
    /// `cancellation` has it give up its registers.
    fn may_wait_with_no_request(&self, code: &Code) -> bool {
        let has_request = |id: BlockId| requests(&code.blocks[id]).next().is_some();
        let waits = |it: &Instruction| it.effect() == Effect::Sync;
        let mut is_before = vec![false; code.blocks.len()];
        is_before[0] = true;
        for (id, block) in code.reachable_blocks() {
            for next in self.successors(block) {
                is_before[next] |= is_before[id] && !has_request(id);
            }
        }
        let last = (0..code.blocks.len()).rfind(|&id| self.reaches[id] && has_request(id));
        let mut after_last = code.reachable_blocks().filter(|&(id, _)| Some(id) > last);
        after_last.any(|(id, block)| is_before[id] && block.instructions.iter().any(waits))
    }

    fn follow(&mut self, instruction: &Instruction) {
        let value = self
            .evaluate(instruction)
            .map_or(Known::Varies, Known::Bits);
        for result in &instruction.results {
            let known = &mut self.values[result.0];
            let agrees = *known == Known::Unset || *known == value;
            *known = if agrees { value } else { Known::Varies };
        }
    }

    fn evaluate(&self, instruction: &Instruction) -> Option<u64> {
        let bits = |position: usize| match *instruction.inputs.get(position)? {
            Operand::Constant(number) => Some(number.to_integer() as u64),
            Operand::Register(register, _) => match self.values[register.0] {
                Known::Bits(bits) => Some(bits),
                Known::Unset | Known::Varies => None,
            },
        };
        let number = |position, ty| Some(Number::integer(integer(ty)?, bits(position)?.into()));
        match instruction.opcode {
            Opcode::ReadSpecial(SpecialRegister::ThreadIndex { axis }) => {
                Some(self.thread[axis].into())
            }
            Opcode::Copy(_) | Opcode::EdgeMove(_) => bits(0),
            // This thread is lane 0.
            Opcode::Shuffle(ShuffleMode::Index) if bits(1)? == 0 => bits(0),
            Opcode::Not => Some((bits(0)? == 0).into()),
            Opcode::Select(_) => bits(if bits(2)? != 0 { 0 } else { 1 }),
            Opcode::Integer(Arithmetic::Shl | Arithmetic::Shr, _) if bits(1)? >= 32 => None,
            Opcode::Integer(op, ty) => Some(number(0, ty)?.apply(op, number(1, ty)?)?.bits),
            Opcode::Convert { to, from, .. } => Some(number(0, from)?.cast(integer(to)?).bits),
            Opcode::Compare(relation, ty) => {
                let comparison = match relation {
                    Relation::Equal => Comparison::Eq,
                    Relation::Less => Comparison::Lt,
                    Relation::LessOrEqual => Comparison::Le,
                };
                Some(number(0, ty)?.compare(comparison, number(1, ty)?).into())
            }
            _ => None,
        }
    }
}

fn integer(ty: PtxType) -> Option<Scalar> {
    match ty {
        PtxType::Pred | PtxType::B32 | PtxType::U32 => Some(Scalar::U32),
        PtxType::S32 => Some(Scalar::I32),
        PtxType::B64 | PtxType::U64 => Some(Scalar::U64),
        PtxType::S64 => Some(Scalar::I64),
        _ => None,
    }
}

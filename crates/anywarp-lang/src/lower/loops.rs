//! Loops: unrolled if their length is known and they are short, and otherwise lowered until the
//! set of scalars that an iteration changes stops growing.

use std::cell::Cell;
use std::mem;

use super::context::Lowerer;
use super::emitter::Emitter;
use super::expr::{as_scalar, lower_expr};
use super::flow::{
    Edge, join, labelled, lower_condition, reached, reconcile, rejoin, require_condition,
};
use super::iterator::{IndexedIterator, item_at, split_stride};
use super::pattern::bind_pattern;
use super::plan::OperandPosition;
use super::value::{Origin, Value};
use super::variables::Variables;
use super::{InlinePath, LowerResult, Stop};
use crate::hir::{ExprId, Loop, LoopHead, PatternId};
use crate::ir::{Checkpoint, Exit, Operand};
use crate::scalar::Arithmetic::{Add, And, Mul, Sub};
use crate::scalar::Comparison;

const MAX_UNROLLED_TRIPS: u64 = 256;
const MAX_UNROLLED_SIZE: usize = 512;
/// Rolling a loop that indexes an array in registers would move that array to memory.
const MAX_UNROLLED_SIZE_FOR_ARRAYS: usize = 8192;
/// After an attempt at unrolling has wasted more instructions than this, it is not made again.
const MAX_REPEATED_ATTEMPT_SIZE: usize = MAX_UNROLLED_SIZE / 8;
/// How many iterations of a short loop of unknown length are laid side by side.
const UNROLL_FACTOR: u32 = 4;

/// The state before an attempt at a loop, to go back to if the attempt is abandoned.
struct Attempt {
    checkpoint: Checkpoint,
    variables: Variables,
    edge_counts: Vec<(usize, usize)>,
    size: usize,
    register_indexings: usize,
}

pub(super) fn lower_loop(lowerer: &mut Lowerer, origin: Origin, repeated: &Loop) -> LowerResult {
    let path = lowerer.emitter.path_to(origin);
    let body = repeated.body;
    let forced = repeated.unroll;
    match &repeated.head {
        LoopHead::For(pattern, source) => {
            let Value::Iterator(iterator) = lower_expr(lowerer, *source)? else {
                return Err(lowerer.ill_typed());
            };
            labelled(lowerer, |lowerer| {
                lower_for_loop(lowerer, &path, &iterator, *pattern, body, forced)
            })
        }
        LoopHead::While(condition) => labelled(lowerer, |lowerer| {
            lower_while_loop(lowerer, &path, Some(*condition), body, forced)
        }),
        LoopHead::Forever => labelled(lowerer, |lowerer| {
            lower_while_loop(lowerer, &path, None, body, forced)
        }),
    }
}

fn lower_while_loop(
    lowerer: &mut Lowerer,
    path: &InlinePath,
    condition: Option<ExprId>,
    body: ExprId,
    forced: bool,
) -> LowerResult {
    let test = |lowerer: &mut Lowerer| match condition {
        Some(condition) => with_breaks(lowerer, |lowerer, breaks| {
            lower_condition(lowerer, condition, breaks)
        }),
        None => Ok(()),
    };
    if !lowerer.emitter.plan.is_rolled(path) {
        let attempt = begin_attempt(lowerer);
        for trips in 0.. {
            let breaks = break_count(lowerer);
            test(lowerer)?;
            let is_known = if condition.is_some() {
                break_count(lowerer) == breaks
            } else {
                breaks == 0
            };
            if !is_known || !may_unroll(lowerer, &attempt, trips, trips, forced) {
                break;
            }
            lower_iteration(lowerer, |lowerer| lower_expr(lowerer, body))?;
        }
        give_up_unrolling(lowerer, path, attempt, forced)?;
    }
    emit_rolled(lowerer, path, |lowerer| {
        lower_iteration(lowerer, |lowerer| {
            test(lowerer).and_then(|()| lower_expr(lowerer, body))
        })
    })
}

fn lower_for_loop(
    lowerer: &mut Lowerer,
    path: &InlinePath,
    iterator: &IndexedIterator,
    pattern: PatternId,
    body: ExprId,
    forced: bool,
) -> LowerResult {
    continue_if(lowerer, iterator.any)?;
    let visit = |lowerer: &mut Lowerer, iterator: &IndexedIterator, position: Operand| {
        lower_iteration(lowerer, |lowerer| {
            let item = item_at(lowerer, iterator, position)?;
            bind_pattern(lowerer, pattern, item)?;
            lower_expr(lowerer, body)
        })
    };
    let ty = iterator.last.ty();
    if !lowerer.emitter.plan.is_rolled(path) {
        let attempt = begin_attempt(lowerer);
        if let Some(last) = iterator.last.constant() {
            for done in 0..=last {
                if !may_unroll(lowerer, &attempt, done, last.saturating_add(1), forced) {
                    break;
                }
                visit(lowerer, iterator, Operand::integer(ty, done))?;
                if done == last {
                    return Ok(Value::unit());
                }
            }
        }
        give_up_unrolling(lowerer, path, attempt, forced)?;
    }

    let (iterator, stride) = split_stride(&mut lowerer.emitter.builder, iterator);
    emit_rolled_for(lowerer, path, iterator, stride, |lowerer, position| {
        visit(lowerer, iterator, position)
    })
}

/// Visits every `stride`th position up to `iterator.last`, with no sum that could overflow.
fn emit_rolled_for(
    lowerer: &mut Lowerer,
    path: &InlinePath,
    iterator: &IndexedIterator,
    stride: Operand,
    visit: impl Fn(&mut Lowerer, Operand) -> LowerResult<()>,
) -> LowerResult {
    let ty = iterator.last.ty();
    let max = lowerer.emitter.builder.max(iterator.last);
    let slot = lowerer
        .emitter
        .variables
        .push(Operand::integer(ty, 0).into());
    let counter = |lowerer: &mut Lowerer| {
        let value = lowerer.emitter.variables[slot].clone();
        as_scalar(&mut lowerer.emitter, &value)
    };
    let reaches = |lowerer: &mut Lowerer, position: Operand, distance: Operand| {
        let further = lowerer
            .emitter
            .builder
            .arithmetic(Sub, iterator.last, position);
        lowerer
            .emitter
            .builder
            .compare(Comparison::Ge, further, distance)
    };
    let is_short_memory_run = Cell::new(false);
    // Visits the next `count` items, of which there are at least that many.
    let advance = |lowerer: &mut Lowerer, count: u32| {
        let start = lowerer.emitter.builder.checkpoint();
        let mut next = counter(lowerer)?;
        let mut position = next;
        for _ in 0..count {
            position = lowerer.emitter.builder.at_most(next, max);
            visit(lowerer, position)?;
            next = lowerer.emitter.builder.arithmetic(Add, position, stride);
        }
        is_short_memory_run.set(lowerer.emitter.builder.is_short_memory_run(start));
        lowerer.emitter.variables[slot] = next.into();
        let more = reaches(lowerer, position, stride);
        continue_if(lowerer, more)
    };

    let attempt = begin_attempt(lowerer);
    reached(emit_rolled(lowerer, path, |lowerer| advance(lowerer, 1)))?;
    if !is_short_memory_run.get() || max < UNROLL_FACTOR.into() {
        return Err(Stop::Diverged);
    }

    abandon_attempt(lowerer, attempt);
    let span = lowerer
        .emitter
        .builder
        .with_constant(Mul, stride, UNROLL_FACTOR - 1);
    let longest_stride = Operand::integer(ty, ty.max() / u64::from(UNROLL_FACTOR));
    let span_fits = lowerer
        .emitter
        .builder
        .compare(Comparison::Le, stride, longest_stride);
    let mut short = Vec::new();
    reached(emit_rolled(lowerer, path, |lowerer| {
        short.clear();
        let position = counter(lowerer)?;
        let enough = reaches(lowerer, position, span);
        let enough = lowerer.emitter.builder.arithmetic(And, enough, span_fits);
        require_condition(&mut lowerer.emitter, enough, &mut short)?;
        advance(lowerer, UNROLL_FACTOR)
    }))?;
    join(&mut lowerer.emitter, short, slot + 1)?;
    emit_rolled(lowerer, path, |lowerer| advance(lowerer, 1))
}

/// Lowers one pass through a loop's body, up to where its `continue`s arrive.
fn lower_iteration(
    lowerer: &mut Lowerer,
    work: impl FnOnce(&mut Lowerer) -> LowerResult,
) -> LowerResult<()> {
    let depth = lowerer.emitter.variables.len();
    let result = work(lowerer);
    let continues = lowerer
        .jump_targets_mut()
        .last_mut()
        .map(|target| mem::take(&mut target.continues));
    rejoin(
        &mut lowerer.emitter,
        result,
        continues.unwrap_or_default(),
        depth,
    )
    .map(drop)
}

/// Runs `work` on the edges that leave the innermost loop.
fn with_breaks(
    lowerer: &mut Lowerer,
    work: impl FnOnce(&mut Lowerer, &mut Vec<Edge>) -> LowerResult<()>,
) -> LowerResult<()> {
    let mut edges = Vec::new();
    let result = work(lowerer, &mut edges);
    if let Some(target) = lowerer.jump_targets_mut().last_mut() {
        target.breaks.append(&mut edges);
    }
    result
}

fn continue_if(lowerer: &mut Lowerer, condition: Operand) -> LowerResult<()> {
    with_breaks(lowerer, |lowerer, breaks| {
        require_condition(&mut lowerer.emitter, condition, breaks)
    })
}

/// Goes on to the innermost loop's next item unless the condition holds.
pub(super) fn skip_unless(lowerer: &mut Lowerer, condition: Operand) -> LowerResult<()> {
    let mut edges = Vec::new();
    let result = require_condition(&mut lowerer.emitter, condition, &mut edges);
    if let Some(target) = lowerer.jump_targets_mut().last_mut() {
        target.continues.append(&mut edges);
    }
    result
}

fn break_count(lowerer: &Lowerer) -> usize {
    lowerer
        .jump_targets()
        .last()
        .map_or(0, |target| target.breaks.len())
}

/// Whether `total` iterations will be short enough, judging by the `done` so far.
fn may_unroll(lowerer: &Lowerer, attempt: &Attempt, done: u64, total: u64, forced: bool) -> bool {
    let indexes_registers = lowerer.emitter.register_indexings() > attempt.register_indexings;
    let limit = if indexes_registers {
        MAX_UNROLLED_SIZE_FOR_ARRAYS
    } else {
        MAX_UNROLLED_SIZE
    };
    let size = lowerer.emitter.builder.size() - attempt.size;
    let is_short = || total <= MAX_UNROLLED_TRIPS && size * total as usize <= limit * done as usize;
    forced || (lowerer.in_constant() && size == 0) || is_short()
}

fn give_up_unrolling(
    lowerer: &mut Lowerer,
    path: &InlinePath,
    attempt: Attempt,
    forced: bool,
) -> LowerResult<()> {
    if forced {
        return Err(lowerer.unsupported("`#[unroll]` needs a loop whose length is a constant"));
    }
    if lowerer.emitter.builder.size() - attempt.size > MAX_REPEATED_ATTEMPT_SIZE {
        lowerer.emitter.plan.keep_rolled(path);
    }
    abandon_attempt(lowerer, attempt);
    Ok(())
}

/// Emits `iteration` once, with a jump back to its start. It leaves only by edges.
fn emit_rolled(
    lowerer: &mut Lowerer,
    path: &InlinePath,
    mut iteration: impl FnMut(&mut Lowerer) -> LowerResult<()>,
) -> LowerResult {
    loop {
        let attempt = begin_attempt(lowerer);
        let carried = lowerer.emitter.plan.carried(path);
        let entry = lowerer.emitter.builder.current();
        let mut registers = Vec::new();
        for (slot, value) in lowerer.emitter.variables.values_mut().enumerate() {
            let mut positions = 0..;
            *value = value.map_operands(&mut |operand| {
                if !positions
                    .next()
                    .is_some_and(|position| carried.contains(&OperandPosition { slot, position }))
                {
                    return operand;
                }
                let register = lowerer.emitter.builder.fresh(operand.ty());
                lowerer
                    .emitter
                    .builder
                    .move_on_exit(entry, register, operand);
                registers.push(register);
                register
            });
        }
        let start = lowerer.emitter.variables.clone();
        let header = lowerer.emitter.builder.join(&[entry]);
        iteration(lowerer)?;

        // An enum may have gained a variant, whose fields need registers from the start.
        let ends = lowerer.emitter.variables.clone();
        if start
            .values()
            .zip(ends.values())
            .any(|(start, end)| start.shaped_like(end) != *start)
        {
            abandon_attempt(lowerer, attempt);
            for (value, end) in lowerer.emitter.variables.values_mut().zip(ends.values()) {
                *value = value.shaped_like(end);
            }
            continue;
        }
        let changes = changes_since(&mut lowerer.emitter, &start)?;
        if changes.iter().any(|change| !carried.contains(&change.at)) {
            lowerer
                .emitter
                .plan
                .carry(path, changes.iter().map(|change| change.at));
            abandon_attempt(lowerer, attempt);
            continue;
        }
        // The moves happen at once, so one that reads another's target reads a copy.
        let mut moves = Vec::new();
        for Change {
            before: target,
            after: value,
            ..
        } in changes
        {
            let is_target = registers
                .iter()
                .any(|register| register.register() == value.register());
            moves.push((
                target,
                if is_target {
                    lowerer.emitter.builder.copy(value)
                } else {
                    value
                },
            ));
        }
        let end = lowerer.emitter.builder.current();
        for (target, value) in moves {
            lowerer.emitter.builder.move_on_exit(end, target, value);
        }
        lowerer.emitter.builder.close(end, Exit::Jump(header));
        return Err(Stop::Diverged);
    }
}

/// Each operand that differs from `start`.
fn changes_since(emitter: &mut Emitter, start: &Variables) -> LowerResult<Vec<Change>> {
    let mut changes = Vec::new();
    for (slot, before) in start.values().enumerate() {
        let after = emitter.variables[slot].shaped_like(before);
        if *before == after || *before == Value::Undefined {
            continue;
        }
        if let Some(parts) = before.mismatch(&after) {
            return Err(reconcile(emitter, parts));
        }
        let pairs = before
            .operands()
            .into_iter()
            .zip(after.operands())
            .enumerate();
        let differing = pairs.filter(|(_, (before, after))| before != after);
        changes.extend(differing.map(|(position, (before, after))| Change {
            at: OperandPosition { slot, position },
            before,
            after,
        }));
    }
    Ok(changes)
}

fn begin_attempt(lowerer: &mut Lowerer) -> Attempt {
    Attempt {
        checkpoint: lowerer.emitter.builder.checkpoint(),
        variables: lowerer.emitter.variables.clone(),
        edge_counts: lowerer
            .jump_targets()
            .iter()
            .map(|it| (it.breaks.len(), it.continues.len()))
            .collect(),
        size: lowerer.emitter.builder.size(),
        register_indexings: lowerer.emitter.register_indexings(),
    }
}

fn abandon_attempt(lowerer: &mut Lowerer, attempt: Attempt) {
    lowerer.emitter.builder.roll_back(attempt.checkpoint);
    lowerer
        .emitter
        .variables
        .restore(&attempt.variables, attempt.variables.len());
    for (target, (breaks, continues)) in lowerer
        .jump_targets_mut()
        .iter_mut()
        .zip(attempt.edge_counts)
    {
        target.breaks.truncate(breaks);
        target.continues.truncate(continues);
    }
}

/// A scalar that an iteration changes.
struct Change {
    at: OperandPosition,
    before: Operand,
    after: Operand,
}

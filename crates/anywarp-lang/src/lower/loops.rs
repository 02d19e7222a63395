//! Loops: unrolled if their length is known and they are short, and otherwise lowered until the
//! set of scalars that an iteration changes stops growing.

use std::mem;

use super::context::Lowerer;
use super::emitter::Emitter;
use super::expr::lower_expr;
use super::flow::{Edge, labelled, lower_condition, reconcile, rejoin, require_condition};
use super::for_loop::ForLoop;
use super::plan::OperandPosition;
use super::value::{Origin, Value};
use super::variables::Variables;
use super::{InlinePath, LowerResult, Stop};
use crate::hir::{ExprId, ExprKind, Loop, LoopHead, Unroll};
use crate::ir::{Checkpoint, Exit, Operand};

const MAX_UNROLLED_TRIPS: u64 = 256;
const MAX_UNROLLED_SIZE: usize = 512;
/// Rolling a loop that indexes an array in registers would move that array to memory.
const MAX_UNROLLED_SIZE_FOR_ARRAYS: usize = 8192;
/// After an attempt at unrolling has wasted more instructions than this, it is not made again.
const MAX_REPEATED_ATTEMPT_SIZE: usize = MAX_UNROLLED_SIZE / 8;

/// The state before an attempt at a loop, to go back to if the attempt is abandoned.
pub(super) struct Attempt {
    checkpoint: Checkpoint,
    variables: Variables,
    edge_counts: Vec<(usize, usize)>,
    size: usize,
    register_indexings: usize,
}

impl Attempt {
    /// Whether the code since then waits for other threads.
    pub(super) fn has_synchronised(&self, lowerer: &Lowerer) -> bool {
        lowerer.emitter.builder.synchronises_since(self.checkpoint)
    }
}

pub(super) fn lower_loop(lowerer: &mut Lowerer, origin: Origin, repeated: &Loop) -> LowerResult {
    let path = lowerer.emitter.path_to(origin);
    let body = repeated.body;
    let unroll = match repeated.unroll {
        Unroll::By(_) if lowerer.in_constant() => Unroll::IfShort,
        written => inherited_unroll(lowerer, body).unwrap_or(written),
    };
    match repeated.head {
        LoopHead::For(pattern, source) => {
            let items = lower_expr(lowerer, source)?;
            let item = lowerer.body().exprs[source].ty.item().cloned();
            let item = item.ok_or_else(|| lowerer.ill_typed())?;
            let for_loop = ForLoop {
                origin,
                pattern,
                body,
                unroll,
            };
            labelled(lowerer, |lowerer| for_loop.lower(lowerer, items, &item))
        }
        LoopHead::While(condition) => labelled(lowerer, |lowerer| {
            lower_while_loop(lowerer, &path, Some(condition), body, unroll)
        }),
        LoopHead::Forever => labelled(lowerer, |lowerer| {
            lower_while_loop(lowerer, &path, None, body, unroll)
        }),
    }
}

/// The loop of a library function that yields to a `for` loop stands for that loop.
fn inherited_unroll(lowerer: &Lowerer, body: ExprId) -> Option<Unroll> {
    let consumer = lowerer.consumer()?;
    let exprs = &lowerer.body().exprs;
    let is_yield = |kind: &ExprKind| matches!(kind, ExprKind::Call((function, _), _) if lowerer.program.item(*function).name == "yield_item");
    let yields = exprs[body].site.is_none() && exprs.values().any(|expr| is_yield(&expr.kind));
    yields.then_some(consumer.of.unroll)
}

fn lower_while_loop(
    lowerer: &mut Lowerer,
    path: &InlinePath,
    condition: Option<ExprId>,
    body: ExprId,
    unroll: Unroll,
) -> LowerResult {
    let forced = unroll == Unroll::Fully;
    let test = |lowerer: &mut Lowerer| match condition {
        Some(condition) => with_breaks(lowerer, |lowerer, breaks| {
            lower_condition(lowerer, condition, breaks)
        }),
        None => Ok(()),
    };
    if forced || (unroll == Unroll::IfShort && !lowerer.emitter.plan.is_rolled(path)) {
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
    let copies = match unroll {
        Unroll::By(factor) => factor,
        Unroll::IfShort | Unroll::Fully => 1,
    };
    emit_rolled(lowerer, path, |lowerer| {
        (0..copies).try_for_each(|_| {
            lower_iteration(lowerer, |lowerer| {
                test(lowerer).and_then(|()| lower_expr(lowerer, body))
            })
        })
    })
}

/// Lowers one pass through a loop's body, up to where its `continue`s arrive.
pub(super) fn lower_iteration(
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

pub(super) fn continue_if(lowerer: &mut Lowerer, condition: Operand) -> LowerResult<()> {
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
pub(super) fn may_unroll(
    lowerer: &Lowerer,
    attempt: &Attempt,
    done: u64,
    total: u64,
    forced: bool,
) -> bool {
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

pub(super) fn give_up_unrolling(
    lowerer: &mut Lowerer,
    path: &InlinePath,
    attempt: Attempt,
    forced: bool,
) -> LowerResult<()> {
    if forced {
        return Err(lowerer.unsupported("`#[unroll]` needs a loop whose length is a constant; give a factor, as in `#[unroll(4)]`"));
    }
    if lowerer.emitter.builder.size() - attempt.size > MAX_REPEATED_ATTEMPT_SIZE {
        lowerer.emitter.plan.keep_rolled(path);
    }
    abandon_attempt(lowerer, attempt);
    Ok(())
}

/// Emits `iteration` once, with a jump back to its start. It leaves only by edges.
pub(super) fn emit_rolled(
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

pub(super) fn begin_attempt(lowerer: &mut Lowerer) -> Attempt {
    Attempt {
        checkpoint: lowerer.emitter.builder.checkpoint(),
        variables: lowerer.emitter.variables.clone(),
        edge_counts: lowerer
            .all_jump_targets()
            .map(|it| (it.breaks.len(), it.continues.len()))
            .collect(),
        size: lowerer.emitter.builder.size(),
        register_indexings: lowerer.emitter.register_indexings(),
    }
}

pub(super) fn abandon_attempt(lowerer: &mut Lowerer, attempt: Attempt) {
    lowerer.emitter.builder.roll_back(attempt.checkpoint);
    lowerer
        .emitter
        .variables
        .restore(&attempt.variables, attempt.variables.len());
    for (target, (breaks, continues)) in lowerer.all_jump_targets().zip(attempt.edge_counts) {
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

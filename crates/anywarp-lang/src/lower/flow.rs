//! Blocks and branches, and the joining of paths.
//!
//! A path that is to continue elsewhere becomes an [`Edge`]. Where edges meet, each scalar on which
//! they disagree gets a new register.

use super::context::Lowerer;
use super::emitter::Emitter;
use super::expr::{lower_expr, lower_scalar};
use super::loops::lower_loop;
use super::pattern::{bind_pattern, match_pattern};
use super::place::read_place;
use super::value::{Place, Value};
use super::variables::Variables;
use super::{LowerResult, Stop};
use crate::hir::{Arm, Expr, ExprId, ExprKind};
use crate::ir::{BlockId, Operand, Space};
use crate::scalar::{Comparison, Scalar};

/// An open block, with the state at its end.
pub(super) struct Edge {
    block: BlockId,
    variables: Variables,
    value: Value,
}

/// The edges that wait for the end of a labelled construct, or of its current iteration.
#[derive(Default)]
pub(super) struct JumpTarget {
    pub(super) breaks: Vec<Edge>,
    pub(super) continues: Vec<Edge>,
}

/// `None` if control never gets there.
pub(super) fn reached<T>(flow: LowerResult<T>) -> LowerResult<Option<T>> {
    match flow {
        Err(Stop::Diverged) => Ok(None),
        flow => flow.map(Some),
    }
}

pub(super) fn lower_control(lowerer: &mut Lowerer, id: ExprId, expr: &Expr) -> LowerResult {
    let depth = lowerer.emitter.variables.len();
    match &expr.kind {
        ExprKind::Block { statements, tail } => {
            for &statement in statements {
                lower_statement(lowerer, statement)?;
            }
            let value = tail.map_or_else(|| Ok(Value::unit()), |tail| lower_expr(lowerer, tail))?;
            lowerer.emitter.variables.truncate(depth);
            Ok(value)
        }
        ExprKind::Let { pattern, value } => {
            let value = value.map_or(Ok(Value::Undefined), |value| lower_expr(lowerer, value))?;
            bind_pattern(lowerer, *pattern, value).map(|()| Value::unit())
        }
        ExprKind::LetElse {
            condition,
            otherwise,
        } => {
            let mut failures = Vec::new();
            let matched = reached(lower_condition(lowerer, *condition, &mut failures))?;
            let depth = lowerer.emitter.variables.len();
            let matched = matched.map(|()| take_edge(&mut lowerer.emitter, Value::unit()));
            let outer = failures
                .iter()
                .map(|edge| edge.variables.len())
                .min()
                .unwrap_or(0);
            if reached(
                join(&mut lowerer.emitter, failures, outer)
                    .and_then(|_| lower_expr(lowerer, *otherwise)),
            )?
            .is_some()
            {
                return Err(lowerer.ill_typed());
            }
            join(&mut lowerer.emitter, matched.into_iter().collect(), depth)
        }
        ExprKind::If {
            condition,
            then,
            otherwise,
        } => branch(
            lowerer,
            |lowerer, failures| {
                lower_condition(lowerer, *condition, failures)
                    .and_then(|()| lower_expr(lowerer, *then))
            },
            |lowerer| {
                otherwise.map_or_else(
                    || Ok(Value::unit()),
                    |otherwise| lower_expr(lowerer, otherwise),
                )
            },
        ),
        ExprKind::And(left, right) => branch(
            lowerer,
            |lowerer, failures| {
                lower_condition(lowerer, *left, failures).and_then(|()| lower_expr(lowerer, *right))
            },
            |_| Ok(Operand::bool(false).into()),
        ),
        ExprKind::Or(left, right) => branch(
            lowerer,
            |lowerer, failures| {
                lower_condition(lowerer, *left, failures).map(|()| Operand::bool(true).into())
            },
            |lowerer| lower_expr(lowerer, *right),
        ),
        ExprKind::Match { value, arms } => {
            let value = lower_expr(lowerer, *value)?;
            lower_match(lowerer, &value, arms)
        }
        ExprKind::Labelled(body) => labelled(lowerer, |lowerer| lower_expr(lowerer, *body)),
        ExprKind::Loop(repeated) => lower_loop(lowerer, lowerer.origin(id), repeated),
        ExprKind::Break { label, value } => {
            let value =
                value.map_or_else(|| Ok(Value::unit()), |value| lower_expr(lowerer, value))?;
            let edge = take_edge(&mut lowerer.emitter, value);
            lowerer.jump_targets_mut()[label.0].breaks.push(edge);
            Err(Stop::Diverged)
        }
        ExprKind::Continue(label) => {
            let edge = take_edge(&mut lowerer.emitter, Value::unit());
            lowerer.jump_targets_mut()[label.0].continues.push(edge);
            Err(Stop::Diverged)
        }
        _ => Err(lowerer.ill_typed()),
    }
}

/// If a statement of the user's is refused, lowering starts again without it.
fn lower_statement(lowerer: &mut Lowerer, id: ExprId) -> LowerResult<()> {
    let origin = lowerer.origin(id);
    if lowerer.emitter.plan.is_skipped(origin) {
        return Ok(());
    }
    // A constant that lacked a statement would have a wrong value, and cause false errors.
    let can_skip = lowerer.body().exprs[id].site.is_some() && !lowerer.in_constant();
    match lower_expr(lowerer, id) {
        Err(Stop::Error(error)) if can_skip && !lowerer.is_exhausted() => {
            lowerer.emitter.plan.skip(origin, error)?;
            Err(Stop::Restart)
        }
        lowered => lowered.map(drop),
    }
}

/// Lowers `first`, and `second` for the edges that `first` gives up on.
pub(super) fn branch(
    lowerer: &mut Lowerer,
    first: impl FnOnce(&mut Lowerer, &mut Vec<Edge>) -> LowerResult,
    second: impl FnOnce(&mut Lowerer) -> LowerResult,
) -> LowerResult {
    let depth = lowerer.emitter.variables.len();
    let mut failures = Vec::new();
    let first = first(lowerer, &mut failures);
    if failures.is_empty() {
        return first;
    }
    let mut ends: Vec<_> = reached(first)?
        .map(|value| take_edge(&mut lowerer.emitter, value))
        .into_iter()
        .collect();
    let second = join(&mut lowerer.emitter, failures, depth).and_then(|_| second(lowerer));
    ends.extend(reached(second)?.map(|value| take_edge(&mut lowerer.emitter, value)));
    join(&mut lowerer.emitter, ends, depth)
}

fn lower_match(lowerer: &mut Lowerer, value: &Value, arms: &[Arm]) -> LowerResult {
    let depth = lowerer.emitter.variables.len();
    let mut ends = Vec::new();
    for (position, arm) in arms.iter().enumerate() {
        let mut failures = Vec::new();
        // rustc has checked that the arms leave nothing out.
        let is_last = position + 1 == arms.len() && arm.guard.is_none();
        let result =
            match_pattern(lowerer, arm.pattern, value.clone(), &mut failures).and_then(|matches| {
                if !is_last {
                    require_condition(&mut lowerer.emitter, matches, &mut failures)?;
                }
                arm.guard.map_or(Ok(()), |guard| {
                    lower_condition(lowerer, guard, &mut failures)
                })?;
                lower_expr(lowerer, arm.body)
            });
        ends.extend(reached(result)?.map(|value| take_edge(&mut lowerer.emitter, value)));
        if reached(join(&mut lowerer.emitter, failures, depth))?.is_none() {
            break;
        }
    }
    join(&mut lowerer.emitter, ends, depth)
}

/// Reads an element of an array that cannot be in memory, as it holds references, by testing
/// for each index in turn.
pub(super) fn select_element(emitter: &mut Emitter, array: &Place, index: Operand) -> LowerResult {
    let Value::Aggregate(elements) = read_place(emitter, array)? else {
        return Err(emitter.ill_typed());
    };
    emitter.count_register_indexing();
    let index = emitter.builder.cast(index, Scalar::Usize);
    let depth = emitter.variables.len();
    let mut ends = Vec::new();
    for (position, element) in (0..).zip(elements.iter()) {
        let mut others = Vec::new();
        let is_it = emitter
            .builder
            .compare(Comparison::Eq, index, Operand::usize(position));
        ends.extend(
            reached(require_condition(emitter, is_it, &mut others))?
                .map(|()| take_edge(emitter, element.clone())),
        );
        if reached(join(emitter, others, depth))?.is_none() {
            break;
        }
    }
    join(emitter, ends, depth)
}

/// Lowers something that `break` or `return` can leave.
pub(super) fn labelled(
    lowerer: &mut Lowerer,
    work: impl FnOnce(&mut Lowerer) -> LowerResult,
) -> LowerResult {
    let depth = lowerer.emitter.variables.len();
    lowerer.jump_targets_mut().push(JumpTarget::default());
    let result = work(lowerer);
    let breaks = lowerer
        .jump_targets_mut()
        .pop()
        .map(|target| target.breaks)
        .unwrap_or_default();
    rejoin(&mut lowerer.emitter, result, breaks, depth)
}

/// Continues where the path that gave `result` meets `edges`.
pub(super) fn rejoin(
    emitter: &mut Emitter,
    result: LowerResult,
    mut edges: Vec<Edge>,
    depth: usize,
) -> LowerResult {
    if edges.is_empty() {
        emitter.variables.truncate(depth);
        return result;
    }
    edges.extend(reached(result)?.map(|value| take_edge(emitter, value)));
    join(emitter, edges, depth)
}

/// Continues where the condition is true, and adds an edge to `failures` for where it is not.
pub(super) fn lower_condition(
    lowerer: &mut Lowerer,
    id: ExprId,
    failures: &mut Vec<Edge>,
) -> LowerResult<()> {
    lowerer.at(id, |lowerer, expr| {
        let holds = match expr.kind {
            ExprKind::And(left, right) => {
                lower_condition(lowerer, left, failures)?;
                return lower_condition(lowerer, right, failures);
            }
            ExprKind::Matches { pattern, value } => {
                let value = lower_expr(lowerer, value)?;
                match_pattern(lowerer, pattern, value, failures)?
            }
            _ => lower_scalar(lowerer, id)?,
        };
        require_condition(&mut lowerer.emitter, holds, failures)
    })
}

pub(super) fn require_condition(
    emitter: &mut Emitter,
    condition: Operand,
    failures: &mut Vec<Edge>,
) -> LowerResult<()> {
    match emitter.builder.known_truth(condition) {
        Operand::Register(register, _) => {
            let block = emitter.builder.fork(register);
            failures.push(Edge {
                block,
                variables: emitter.variables.clone(),
                value: Value::unit(),
            });
            Ok(())
        }
        constant if constant == Operand::bool(true) => Ok(()),
        _ => {
            failures.push(take_edge(emitter, Value::unit()));
            Err(Stop::Diverged)
        }
    }
}

/// Sets the current path aside. No code may follow until the next [`join`].
fn take_edge(emitter: &mut Emitter, value: Value) -> Edge {
    Edge {
        block: emitter.builder.current(),
        variables: emitter.variables.clone(),
        value,
    }
}

/// Continues where `edges` meet, with the first `depth` variables.
pub(super) fn join(emitter: &mut Emitter, edges: Vec<Edge>, depth: usize) -> LowerResult {
    let Some(first) = edges.first() else {
        return Err(Stop::Diverged);
    };
    let blocks: Vec<_> = edges.iter().map(|edge| edge.block).collect();
    emitter.variables.restore(&first.variables, depth);
    for slot in 0..depth {
        if edges
            .iter()
            .any(|edge| edge.variables[slot] != emitter.variables[slot])
        {
            let values: Vec<_> = edges.iter().map(|edge| &edge.variables[slot]).collect();
            emitter.variables[slot] = merge(emitter, &values, &blocks)?;
        }
    }
    let values: Vec<_> = edges.iter().map(|edge| &edge.value).collect();
    let value = merge(emitter, &values, &blocks)?;
    emitter.builder.join(&blocks);
    Ok(value)
}

fn merge(emitter: &mut Emitter, values: &[&Value], blocks: &[BlockId]) -> LowerResult {
    if values.contains(&&Value::Undefined) {
        return Ok(Value::Undefined);
    }
    let shape = values
        .iter()
        .fold(Value::Absent, |shape, value| shape.shaped_like(value));
    let values: Vec<_> = values
        .iter()
        .map(|value| value.shaped_like(&shape))
        .collect();
    if let Some(parts) = values[1..]
        .iter()
        .find_map(|value| values[0].mismatch(value))
    {
        return Err(reconcile(emitter, parts));
    }
    let mut operands: Vec<_> = values
        .iter()
        .map(|value| value.operands().into_iter())
        .collect();
    Ok(values[0].map_operands(&mut |first| {
        let choices: Vec<_> = operands.iter_mut().filter_map(Iterator::next).collect();
        if choices.iter().all(|&choice| choice == first) {
            return first;
        }
        let merged = emitter.builder.fresh(first.ty());
        emitter.builder.learn_choice(merged, &choices);
        for (&block, choice) in blocks.iter().zip(choices) {
            emitter.builder.move_on_exit(block, merged, choice);
        }
        merged
    }))
}

/// Plans for two references to be alike next time, so that an address can choose between them.
pub(super) fn reconcile(emitter: &mut Emitter, values: [&Value; 2]) -> Stop {
    let mut changed = false;
    for value in values {
        let place = match value {
            Value::Ref(place) => place,
            Value::Closure(_) | Value::Iterator(_) => {
                return emitter.unsupported(
                    "GPU code cannot choose between different closures or iterators at run time; \
                     branch where they are used",
                );
            }
            _ => return emitter.ill_typed(),
        };
        match &**place {
            Place::Variable(id, _) => changed |= emitter.plan.put_in_memory(id.origin),
            Place::Memory(memory) if memory.space != Space::ReadOnly => {}
            _ if emitter.plan.keep_tables_local() => return Stop::Restart,
            _ => changed |= emitter.plan.make_references_uniform(),
        }
    }
    if changed {
        return Stop::Restart;
    }
    emitter.unsupported(
        "GPU code cannot choose at run time between references into global, shared and local \
         memory; choose between the values instead",
    )
}

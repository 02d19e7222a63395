//! `for` loops.
//!
//! A loop over an iterator that has an item for each position counts through the positions. See
//! `indexed.rs`.
//!
//! Any other iterator runs the loop itself. The `each` function of its kind is inlined, and where
//! that calls `yield_item`, the loop's body is lowered in the frame that it belongs to. So a loop
//! over a `chain` becomes two loops, and one over a `flatten` a loop in a loop. No `Option` is
//! made, and the innermost loops count through positions again.

use std::cell::Cell;

use super::call::lower_body;
use super::context::{Lowerer, SuspendedFrame};
use super::expr::{as_scalar, lower_expr};
use super::flow::{join, reached, require_condition};
use super::indexed::{IndexedIterator, item_at, split_stride, to_indexed};
use super::iterator::{Adapter, Kind, default_operation};
use super::loops::{
    abandon_attempt, begin_attempt, continue_if, emit_rolled, give_up_unrolling, lower_iteration,
    may_unroll,
};
use super::pattern::bind_pattern;
use super::value::{Origin, Value};
use super::{InlinePath, LowerResult, Stop};
use crate::hir::{ExprId, PatternId, Unroll};
use crate::infer;
use crate::ir::Operand;
use crate::scalar::Arithmetic::{Add, And, Div, Mul, Sub};
use crate::scalar::Comparison;
use crate::ty::{Instance, Type};

/// How many iterations of a short loop of unknown length are laid side by side.
const UNROLL_FACTOR: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct ForLoop {
    pub(super) origin: Origin,
    pub(super) pattern: PatternId,
    pub(super) body: ExprId,
    pub(super) unroll: Unroll,
}

/// A loop that waits for an `each` function to yield.
pub(super) struct Consumer {
    pub(super) of: ForLoop,
    frame: SuspendedFrame,
}

impl ForLoop {
    /// Runs through `items`, which are of the type `item`.
    pub(super) fn lower(self, lowerer: &mut Lowerer, items: Value, item: &Type) -> LowerResult {
        let adapter = Adapter::of(&items).ok_or_else(|| lowerer.ill_typed())?;
        if let Some(iterator) = to_indexed(&mut lowerer.emitter, adapter)? {
            return self.lower_indexed(lowerer, &iterator);
        }
        if let Some(each) = adapter.operation(lowerer, "each") {
            let attempt = begin_attempt(lowerer);
            let result = reached(self.consume(lowerer, &each, adapter.state.to_vec()))?;
            // These copy the body, and threads must meet at one copy of a barrier.
            let copies_body = matches!(adapter.kind, Kind::Chain | Kind::Flatten);
            if !copies_body || !attempt.has_synchronised(lowerer) {
                return result.ok_or(Stop::Diverged);
            }
            abandon_attempt(lowerer, attempt);
        }
        let each = default_operation(lowerer, "each", item)?;
        self.consume(lowerer, &each, vec![items])
    }

    /// Inlines a function that yields to this loop.
    fn consume(self, lowerer: &mut Lowerer, each: &Instance, args: Vec<Value>) -> LowerResult {
        let body = infer::body(lowerer.program, each, lowerer.emitter.site().span)?;
        let frame = lowerer.suspended_frame();
        lowerer.inline(body.clone(), self.origin, |lowerer| {
            lowerer.set_consumer(Consumer { of: self, frame });
            lower_body(lowerer, &body.params, args, body.root)
        })
    }

    fn lower_pass(
        self,
        lowerer: &mut Lowerer,
        item: impl FnOnce(&mut Lowerer) -> LowerResult,
    ) -> LowerResult<()> {
        lower_iteration(lowerer, |lowerer| {
            let item = item(lowerer)?;
            bind_pattern(lowerer, self.pattern, item)?;
            lower_expr(lowerer, self.body)
        })
    }

    fn lower_indexed(self, lowerer: &mut Lowerer, iterator: &IndexedIterator) -> LowerResult {
        let path = lowerer.emitter.path_to(self.origin);
        continue_if(lowerer, iterator.any)?;
        let visit = |lowerer: &mut Lowerer, iterator: &IndexedIterator, position: Operand| {
            self.lower_pass(lowerer, |lowerer| item_at(lowerer, iterator, position))
        };
        let last = iterator.last.constant();
        let unroll = match self.unroll {
            Unroll::By(factor) if last.is_some_and(|last| last < factor.into()) => Unroll::Fully,
            other => other,
        };
        if unroll == Unroll::Fully
            || (unroll == Unroll::IfShort && !lowerer.emitter.plan.is_rolled(&path))
        {
            let forced = unroll == Unroll::Fully;
            let attempt = begin_attempt(lowerer);
            if let Some(last) = last {
                for done in 0..=last {
                    if !may_unroll(lowerer, &attempt, done, last.saturating_add(1), forced) {
                        break;
                    }
                    visit(
                        lowerer,
                        iterator,
                        Operand::integer(iterator.last.ty(), done),
                    )?;
                    if done == last {
                        return Ok(Value::unit());
                    }
                }
            }
            give_up_unrolling(lowerer, &path, attempt, forced)?;
        }

        let (iterator, stride) = split_stride(&mut lowerer.emitter.builder, iterator);
        let counter = Counter::new(lowerer, iterator.last, stride);
        let visit = |lowerer: &mut Lowerer, position| visit(lowerer, iterator, position);
        match unroll {
            Unroll::By(factor) => {
                let is_multiple =
                    last.is_some_and(|last| last % u64::from(factor) + 1 == factor.into());
                if factor == 1 || is_multiple {
                    return emit_rolled(lowerer, &path, |lowerer| {
                        counter.advance(lowerer, factor, visit)
                    });
                }
                counter.emit_groups(lowerer, &path, factor, visit)
            }
            _ => counter.emit_loop(lowerer, &path, visit),
        }
    }
}

/// Lowers the body of the loop that the innermost `each` function runs.
pub(super) fn yield_item(lowerer: &mut Lowerer, item: Value) -> LowerResult {
    let consumer = lowerer.consumer().ok_or_else(|| lowerer.ill_typed())?;
    lowerer.resume(&consumer.frame, |lowerer| {
        consumer.of.lower_pass(lowerer, |_| Ok(item))
    })?;
    Ok(Value::unit())
}

/// Visits every `stride`th position up to `last`, with no sum that could overflow.
struct Counter {
    /// The variable that holds the next position.
    slot: usize,
    last: Operand,
    stride: Operand,
    /// Whether the last call of [`Self::visit_next`] made code that would gain from overlapping.
    is_short_run: Cell<bool>,
    /// Whether that code works only on registers, so that the loop's own instructions weigh most.
    only_computes: Cell<bool>,
}

trait Visit: Copy + Fn(&mut Lowerer, Operand) -> LowerResult<()> {}

impl<F: Copy + Fn(&mut Lowerer, Operand) -> LowerResult<()>> Visit for F {}

impl Counter {
    fn new(lowerer: &mut Lowerer, last: Operand, stride: Operand) -> Self {
        let first = Operand::integer(last.ty(), 0);
        Self {
            slot: lowerer.emitter.variables.push(first.into()),
            last,
            stride,
            is_short_run: Cell::new(false),
            only_computes: Cell::new(false),
        }
    }

    /// Emits a plain loop, or groups if the body turns out to be short.
    fn emit_loop(
        &self,
        lowerer: &mut Lowerer,
        path: &InlinePath,
        visit: impl Visit,
    ) -> LowerResult {
        let attempt = begin_attempt(lowerer);
        reached(emit_rolled(lowerer, path, |lowerer| {
            self.advance(lowerer, 1, visit)
        }))?;
        let max = lowerer.emitter.builder.max(self.last);
        if !self.is_short_run.get() || max < UNROLL_FACTOR.into() {
            return Err(Stop::Diverged);
        }
        abandon_attempt(lowerer, attempt);
        self.emit_groups(lowerer, path, UNROLL_FACTOR, visit)
    }

    /// Emits a loop over groups of `factor` positions, and then one over those that are left.
    fn emit_groups(
        &self,
        lowerer: &mut Lowerer,
        path: &InlinePath,
        factor: u32,
        visit: impl Visit,
    ) -> LowerResult {
        let builder = &mut lowerer.emitter.builder;
        let ty = self.last.ty();
        let span = builder.with_constant(Mul, self.stride, factor - 1);
        let longest_stride = Operand::integer(ty, ty.max() / u64::from(factor));
        let span_fits = builder.compare(Comparison::Le, self.stride, longest_stride);
        let position = self.position(lowerer)?;
        let enough = self.reaches(lowerer, position, span);
        let enough = lowerer.emitter.builder.arithmetic(And, enough, span_fits);
        let mut unfinished = Vec::new();
        let mut groups = || {
            require_condition(&mut lowerer.emitter, enough, &mut unfinished)?;
            self.emit_whole_groups(lowerer, path, factor, visit)?;
            require_condition(&mut lowerer.emitter, Operand::bool(false), &mut unfinished)
        };
        reached(groups())?;
        join(&mut lowerer.emitter, unfinished, self.slot + 1)?;
        emit_rolled(lowerer, path, |lowerer| self.advance(lowerer, 1, visit))
    }

    /// Visits one or more groups, with a single test for each. It goes on only if positions are left.
    fn emit_whole_groups(
        &self,
        lowerer: &mut Lowerer,
        path: &InlinePath,
        factor: u32,
        visit: impl Visit,
    ) -> LowerResult<()> {
        let group = (lowerer.emitter.builder).with_constant(Mul, self.stride, factor);
        // The assembler unrolls a loop further if it counts down to zero.
        let mut countdown = None;
        if self.only_computes.get() && group.constant().is_some_and(u64::is_power_of_two) {
            let groups = self.count_groups(lowerer, group)?;
            countdown = Some(lowerer.emitter.variables.push(groups.into()));
        }
        let mut exits = Vec::new();
        reached(emit_rolled(lowerer, path, |lowerer| {
            exits.clear();
            let visited = self.visit_next(lowerer, factor, visit)?;
            let has_another = match countdown {
                Some(slot) => count_down(lowerer, slot)?,
                None => self.reaches(lowerer, visited, group),
            };
            require_condition(&mut lowerer.emitter, has_another, &mut exits)
        }))?;
        join(&mut lowerer.emitter, exits, self.slot + 1)?;
        let next = self.position(lowerer)?;
        let visited = lowerer.emitter.builder.arithmetic(Sub, next, self.stride);
        let more = self.reaches(lowerer, visited, self.stride);
        continue_if(lowerer, more)
    }

    /// The whole groups that are left, of which there is at least one. Each covers the distance `group`.
    fn count_groups(&self, lowerer: &mut Lowerer, group: Operand) -> LowerResult<Operand> {
        let position = self.position(lowerer)?;
        let builder = &mut lowerer.emitter.builder;
        let further = builder.arithmetic(Sub, self.last, position);
        let span = builder.arithmetic(Sub, group, self.stride);
        let after_first = builder.arithmetic(Sub, further, span);
        let others = builder.arithmetic(Div, after_first, group);
        Ok(builder.with_constant(Add, others, 1))
    }

    /// Like [`Self::visit_next`], and then leaves the loop if no position is left.
    fn advance(&self, lowerer: &mut Lowerer, count: u32, visit: impl Visit) -> LowerResult<()> {
        let visited = self.visit_next(lowerer, count, visit)?;
        let more = self.reaches(lowerer, visited, self.stride);
        continue_if(lowerer, more)
    }

    /// Visits the next `count` positions, of which there are at least that many, and gives the last.
    fn visit_next(
        &self,
        lowerer: &mut Lowerer,
        count: u32,
        visit: impl Visit,
    ) -> LowerResult<Operand> {
        let max = lowerer.emitter.builder.max(self.last);
        let start = lowerer.emitter.builder.checkpoint();
        let mut next = self.position(lowerer)?;
        let mut position = next;
        for _ in 0..count {
            position = lowerer.emitter.builder.at_most(next, max);
            visit(lowerer, position)?;
            next = lowerer
                .emitter
                .builder
                .arithmetic(Add, position, self.stride);
        }
        // With a constant stride, the number of iterations alone decides which copies run.
        let copies_alike = self.stride.constant().is_some();
        self.is_short_run
            .set(lowerer.emitter.builder.is_short_run(start, copies_alike));
        self.only_computes
            .set(lowerer.emitter.builder.only_computes_since(start));
        lowerer.emitter.variables[self.slot] = next.into();
        Ok(position)
    }

    fn position(&self, lowerer: &mut Lowerer) -> LowerResult<Operand> {
        let value = lowerer.emitter.variables[self.slot].clone();
        as_scalar(&mut lowerer.emitter, &value)
    }

    /// Whether there is a position `distance` after this one.
    fn reaches(&self, lowerer: &mut Lowerer, position: Operand, distance: Operand) -> Operand {
        let builder = &mut lowerer.emitter.builder;
        let further = builder.arithmetic(Sub, self.last, position);
        builder.compare(Comparison::Ge, further, distance)
    }
}

/// Takes one from a variable, and says whether it is still above zero.
fn count_down(lowerer: &mut Lowerer, slot: usize) -> LowerResult<Operand> {
    let emitter = &mut lowerer.emitter;
    let count = as_scalar(emitter, &emitter.variables[slot].clone())?;
    let left = emitter.builder.with_constant(Sub, count, 1);
    emitter.variables[slot] = left.into();
    let zero = Operand::integer(left.ty(), 0);
    Ok(emitter.builder.compare(Comparison::Ne, left, zero))
}

//! Loops: unrolled if their length is known and they are short, and otherwise lowered until the
//! set of scalars that an iteration changes stops growing.

use std::cell::Cell;
use std::mem;

use super::flow::{Edge, reached};
use super::iterator::IndexedIterator;
use super::plan::OperandPosition;
use super::value::{Origin, Value};
use super::variables::Variables;
use super::{InlinePath, LowerResult, Lowerer, Stop};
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

impl Lowerer<'_, '_> {
    pub(super) fn repeat(&mut self, origin: Origin, repeated: &Loop) -> LowerResult {
        let path = self.path_to(origin);
        let body = repeated.body;
        let forced = repeated.unroll;
        match &repeated.head {
            LoopHead::For(pattern, source) => {
                let Value::Iterator(iterator) = self.expr(*source)? else {
                    return Err(self.ill_typed());
                };
                self.labelled(|this| this.for_loop(&path, &iterator, *pattern, body, forced))
            }
            LoopHead::While(condition) => {
                self.labelled(|this| this.open_loop(&path, Some(*condition), body, forced))
            }
            LoopHead::Forever => self.labelled(|this| this.open_loop(&path, None, body, forced)),
        }
    }

    fn open_loop(
        &mut self,
        path: &InlinePath,
        condition: Option<ExprId>,
        body: ExprId,
        forced: bool,
    ) -> LowerResult {
        let test = |this: &mut Self| match condition {
            Some(condition) => this.breaking(|this, breaks| this.condition(condition, breaks)),
            None => Ok(()),
        };
        if !self.plan.is_rolled(path) {
            let attempt = self.attempt();
            for trips in 0.. {
                let breaks = self.break_count();
                test(self)?;
                let is_known = if condition.is_some() {
                    self.break_count() == breaks
                } else {
                    breaks == 0
                };
                if !is_known || !self.may_unroll(&attempt, trips, trips, forced) {
                    break;
                }
                self.iteration(|this| this.expr(body))?;
            }
            self.give_up_unrolling(path, attempt, forced)?;
        }
        self.rolled(path, |this| {
            this.iteration(|this| test(this).and_then(|()| this.expr(body)))
        })
    }

    fn for_loop(
        &mut self,
        path: &InlinePath,
        iterator: &IndexedIterator,
        pattern: PatternId,
        body: ExprId,
        forced: bool,
    ) -> LowerResult {
        self.continue_if(iterator.any)?;
        let visit = |this: &mut Self, iterator: &IndexedIterator, position: Operand| {
            this.iteration(|this| {
                let item = this.item(iterator, position)?;
                this.bind(pattern, item)?;
                this.expr(body)
            })
        };
        let ty = iterator.last.ty();
        if !self.plan.is_rolled(path) {
            let attempt = self.attempt();
            if let Some(last) = iterator.last.constant() {
                for done in 0..=last {
                    if !self.may_unroll(&attempt, done, last.saturating_add(1), forced) {
                        break;
                    }
                    visit(self, iterator, Operand::integer(ty, done))?;
                    if done == last {
                        return Ok(Value::unit());
                    }
                }
            }
            self.give_up_unrolling(path, attempt, forced)?;
        }

        let (iterator, stride) = self.strided(iterator);
        self.rolled_for(path, iterator, stride, |this, position| {
            visit(this, iterator, position)
        })
    }

    /// Visits every `stride`th position up to `iterator.last`, with no sum that could overflow.
    fn rolled_for(
        &mut self,
        path: &InlinePath,
        iterator: &IndexedIterator,
        stride: Operand,
        visit: impl Fn(&mut Self, Operand) -> LowerResult<()>,
    ) -> LowerResult {
        let ty = iterator.last.ty();
        let max = self.builder.max(iterator.last);
        let slot = self.variables.push(Operand::integer(ty, 0).into());
        let counter = |this: &mut Self| this.as_scalar(&this.variables[slot].clone());
        let reaches = |this: &mut Self, position: Operand, distance: Operand| {
            let further = this.builder.arithmetic(Sub, iterator.last, position);
            this.builder.compare(Comparison::Ge, further, distance)
        };
        let is_short_memory_run = Cell::new(false);
        // Visits the next `count` items, of which there are at least that many.
        let advance = |this: &mut Self, count: u32| {
            let start = this.builder.checkpoint();
            let mut next = counter(this)?;
            let mut position = next;
            for _ in 0..count {
                position = this.builder.at_most(next, max);
                visit(this, position)?;
                next = this.builder.arithmetic(Add, position, stride);
            }
            is_short_memory_run.set(this.builder.is_short_memory_run(start));
            this.variables[slot] = next.into();
            let more = reaches(this, position, stride);
            this.continue_if(more)
        };

        let attempt = self.attempt();
        reached(self.rolled(path, |this| advance(this, 1)))?;
        if !is_short_memory_run.get() || max < UNROLL_FACTOR.into() {
            return Err(Stop::Diverged);
        }

        self.abandon(attempt);
        let span = self.builder.with_constant(Mul, stride, UNROLL_FACTOR - 1);
        let longest_stride = Operand::integer(ty, ty.max() / u64::from(UNROLL_FACTOR));
        let span_fits = self.builder.compare(Comparison::Le, stride, longest_stride);
        let mut short = Vec::new();
        reached(self.rolled(path, |this| {
            short.clear();
            let position = counter(this)?;
            let enough = reaches(this, position, span);
            let enough = this.builder.arithmetic(And, enough, span_fits);
            this.require(enough, &mut short)?;
            advance(this, UNROLL_FACTOR)
        }))?;
        self.join(short, slot + 1)?;
        self.rolled(path, |this| advance(this, 1))
    }

    /// Lowers one pass through a loop's body, up to where its `continue`s arrive.
    fn iteration(&mut self, work: impl FnOnce(&mut Self) -> LowerResult) -> LowerResult<()> {
        let depth = self.variables.len();
        let result = work(self);
        let continues = self
            .frame
            .targets
            .last_mut()
            .map(|target| mem::take(&mut target.continues));
        self.rejoin(result, continues.unwrap_or_default(), depth)
            .map(drop)
    }

    /// Runs `work` on the edges that leave the innermost loop.
    fn breaking(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Vec<Edge>) -> LowerResult<()>,
    ) -> LowerResult<()> {
        let mut edges = Vec::new();
        let result = work(self, &mut edges);
        if let Some(target) = self.frame.targets.last_mut() {
            target.breaks.append(&mut edges);
        }
        result
    }

    fn continue_if(&mut self, condition: Operand) -> LowerResult<()> {
        self.breaking(|this, breaks| this.require(condition, breaks))
    }

    /// Goes on to the innermost loop's next item unless the condition holds.
    pub(super) fn skip_unless(&mut self, condition: Operand) -> LowerResult<()> {
        let mut edges = Vec::new();
        let result = self.require(condition, &mut edges);
        if let Some(target) = self.frame.targets.last_mut() {
            target.continues.append(&mut edges);
        }
        result
    }

    fn break_count(&self) -> usize {
        self.frame
            .targets
            .last()
            .map_or(0, |target| target.breaks.len())
    }

    /// Whether `total` iterations will be short enough, judging by the `done` so far.
    fn may_unroll(&self, attempt: &Attempt, done: u64, total: u64, forced: bool) -> bool {
        let indexes_registers = self.register_indexings > attempt.register_indexings;
        let limit = if indexes_registers {
            MAX_UNROLLED_SIZE_FOR_ARRAYS
        } else {
            MAX_UNROLLED_SIZE
        };
        let size = self.builder.size() - attempt.size;
        let is_short =
            || total <= MAX_UNROLLED_TRIPS && size * total as usize <= limit * done as usize;
        forced || (self.in_constant && size == 0) || is_short()
    }

    fn give_up_unrolling(
        &mut self,
        path: &InlinePath,
        attempt: Attempt,
        forced: bool,
    ) -> LowerResult<()> {
        if forced {
            return Err(self.unsupported("`#[unroll]` needs a loop whose length is a constant"));
        }
        if self.builder.size() - attempt.size > MAX_REPEATED_ATTEMPT_SIZE {
            self.plan.keep_rolled(path);
        }
        self.abandon(attempt);
        Ok(())
    }

    /// Emits `iteration` once, with a jump back to its start. It leaves only by edges.
    fn rolled(
        &mut self,
        path: &InlinePath,
        mut iteration: impl FnMut(&mut Self) -> LowerResult<()>,
    ) -> LowerResult {
        loop {
            let attempt = self.attempt();
            let carried = self.plan.carried(path);
            let entry = self.builder.current();
            let mut registers = Vec::new();
            for (slot, value) in self.variables.values_mut().enumerate() {
                let mut positions = 0..;
                *value = value.map_operands(&mut |operand| {
                    if !positions.next().is_some_and(|position| {
                        carried.contains(&OperandPosition { slot, position })
                    }) {
                        return operand;
                    }
                    let register = self.builder.fresh(operand.ty());
                    self.builder.move_on_exit(entry, register, operand);
                    registers.push(register);
                    register
                });
            }
            let start = self.variables.clone();
            let header = self.builder.join(&[entry]);
            iteration(self)?;

            // An enum may have gained a variant, whose fields need registers from the start.
            let ends = self.variables.clone();
            if start
                .values()
                .zip(ends.values())
                .any(|(start, end)| start.shaped_like(end) != *start)
            {
                self.abandon(attempt);
                for (value, end) in self.variables.values_mut().zip(ends.values()) {
                    *value = value.shaped_like(end);
                }
                continue;
            }
            let changes = self.changes(&start)?;
            if changes.iter().any(|change| !carried.contains(&change.at)) {
                self.plan
                    .carry(path, changes.iter().map(|change| change.at));
                self.abandon(attempt);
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
                        self.builder.copy(value)
                    } else {
                        value
                    },
                ));
            }
            let end = self.builder.current();
            for (target, value) in moves {
                self.builder.move_on_exit(end, target, value);
            }
            self.builder.close(end, Exit::Jump(header));
            return Err(Stop::Diverged);
        }
    }

    /// Each operand that differs from `start`.
    fn changes(&mut self, start: &Variables) -> LowerResult<Vec<Change>> {
        let mut changes = Vec::new();
        for (slot, before) in start.values().enumerate() {
            let after = self.variables[slot].shaped_like(before);
            if *before == after || *before == Value::Undefined {
                continue;
            }
            if let Some(parts) = before.mismatch(&after) {
                return Err(self.reconcile(parts));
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

    fn attempt(&mut self) -> Attempt {
        Attempt {
            checkpoint: self.builder.checkpoint(),
            variables: self.variables.clone(),
            edge_counts: self
                .frame
                .targets
                .iter()
                .map(|it| (it.breaks.len(), it.continues.len()))
                .collect(),
            size: self.builder.size(),
            register_indexings: self.register_indexings,
        }
    }

    fn abandon(&mut self, attempt: Attempt) {
        self.builder.roll_back(attempt.checkpoint);
        self.variables
            .restore(&attempt.variables, attempt.variables.len());
        for (target, (breaks, continues)) in self.frame.targets.iter_mut().zip(attempt.edge_counts)
        {
            target.breaks.truncate(breaks);
            target.continues.truncate(continues);
        }
    }
}

/// A scalar that an iteration changes.
struct Change {
    at: OperandPosition,
    before: Operand,
    after: Operand,
}

//! Loops: unrolled if their length is known and they are short, and otherwise lowered until the
//! set of scalars that an iteration changes stops growing.

use std::cell::Cell;
use std::mem;

use super::flow::{Edge, reached};
use super::value::{Origin, Value};
use super::walk::Walk;
use super::{Flow, Lowerer, Path, Stop};
use crate::hir::{ExprId, Loop, LoopHead, PatternId};
use crate::ir::{Checkpoint, Exit, Operand};
use crate::scalar::Arithmetic::{Add, And, Mul, Sub};
use crate::scalar::Comparison;

const MAX_UNROLLED_TRIPS: u64 = 256;
const MAX_UNROLLED_SIZE: usize = 512;
/// Rolling a loop that indexes an array in registers would move that array to memory.
const MAX_UNROLLED_SIZE_FOR_ARRAYS: usize = 8192;
/// How many iterations of a short loop of unknown length are laid side by side.
const OVERLAP: u32 = 4;

/// All that an attempt at a loop can change.
struct Attempt {
    checkpoint: Checkpoint,
    variables: Vec<(usize, Value)>,
    edge_counts: Vec<(usize, usize)>,
    size: usize,
    register_indexings: usize,
}

impl Lowerer<'_, '_> {
    pub(super) fn repeat(&mut self, origin: Origin, repeated: &Loop) -> Flow {
        let path = self.path_to(origin);
        let (body, forced) = (repeated.body, repeated.unroll);
        match &repeated.head {
            LoopHead::For(pattern, source) => {
                let Value::Iterator(walk) = self.expr(*source)? else {
                    return Err(self.ill_typed());
                };
                self.labelled(|this| this.for_loop(&path, &walk, *pattern, body, forced))
            }
            LoopHead::While(condition) => {
                self.labelled(|this| this.open_loop(&path, Some(*condition), body, forced))
            }
            LoopHead::Forever => self.labelled(|this| this.open_loop(&path, None, body, forced)),
        }
    }

    fn open_loop(
        &mut self,
        path: &Path,
        condition: Option<ExprId>,
        body: ExprId,
        forced: bool,
    ) -> Flow {
        let test = |this: &mut Self| match condition {
            Some(condition) => this.breaking(|this, breaks| this.condition(condition, breaks)),
            None => Ok(()),
        };
        if !self.plan.rolled.contains(path) {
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
        path: &Path,
        walk: &Walk,
        pattern: PatternId,
        body: ExprId,
        forced: bool,
    ) -> Flow {
        self.continue_if(walk.any)?;
        let visit = |this: &mut Self, walk: &Walk, position: Operand| {
            this.iteration(|this| {
                let item = this.item(walk, position)?;
                this.bind(pattern, item)?;
                this.expr(body)
            })
        };
        let ty = walk.last.ty();
        if !self.plan.rolled.contains(path) {
            let attempt = self.attempt();
            if let Some(last) = walk.last.constant() {
                for done in 0..=last {
                    if !self.may_unroll(&attempt, done, last.saturating_add(1), forced) {
                        break;
                    }
                    visit(self, walk, Operand::integer(ty, done))?;
                    if done == last {
                        return Ok(Value::unit());
                    }
                }
            }
            self.give_up_unrolling(path, attempt, forced)?;
        }

        let (walk, stride) = self.strided(walk);
        self.rolled_for(path, walk, stride, |this, position| {
            visit(this, walk, position)
        })
    }

    /// Visits every `stride`th position up to `walk.last`, with no sum that could overflow.
    fn rolled_for(
        &mut self,
        path: &Path,
        walk: &Walk,
        stride: Operand,
        visit: impl Fn(&mut Self, Operand) -> Flow<()>,
    ) -> Flow {
        let (ty, max) = (walk.last.ty(), self.builder.max(walk.last));
        let slot = self.variables.len();
        self.variables
            .push((usize::MAX, Operand::integer(ty, 0).into()));
        let counter = |this: &mut Self| this.as_scalar(&this.variables[slot].1.clone());
        let reaches = |this: &mut Self, position: Operand, distance: Operand| {
            let further = this.builder.arithmetic(Sub, walk.last, position);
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
            this.variables[slot].1 = next.into();
            let more = reaches(this, position, stride);
            this.continue_if(more)
        };

        let attempt = self.attempt();
        reached(self.rolled(path, |this| advance(this, 1)))?;
        if !is_short_memory_run.get() || max < OVERLAP.into() {
            return Err(Stop::Diverged);
        }

        self.abandon(attempt);
        let span = self.builder.with(Mul, stride, OVERLAP - 1);
        let longest_stride = Operand::integer(ty, ty.max() / u64::from(OVERLAP));
        let span_fits = self.builder.compare(Comparison::Le, stride, longest_stride);
        let mut short = Vec::new();
        reached(self.rolled(path, |this| {
            short.clear();
            let position = counter(this)?;
            let enough = reaches(this, position, span);
            let enough = this.builder.arithmetic(And, enough, span_fits);
            this.require(enough, &mut short)?;
            advance(this, OVERLAP)
        }))?;
        self.join(short, slot + 1)?;
        self.rolled(path, |this| advance(this, 1))
    }

    /// Lowers one pass through a loop's body, up to where its `continue`s arrive.
    fn iteration(&mut self, work: impl FnOnce(&mut Self) -> Flow) -> Flow<()> {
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
    fn breaking(&mut self, work: impl FnOnce(&mut Self, &mut Vec<Edge>) -> Flow<()>) -> Flow<()> {
        let mut edges = Vec::new();
        let result = work(self, &mut edges);
        if let Some(target) = self.frame.targets.last_mut() {
            target.breaks.append(&mut edges);
        }
        result
    }

    fn continue_if(&mut self, condition: Operand) -> Flow<()> {
        self.breaking(|this, breaks| this.require(condition, breaks))
    }

    /// Goes on to the innermost loop's next item unless the condition holds.
    pub(super) fn skip_unless(&mut self, condition: Operand) -> Flow<()> {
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

    fn give_up_unrolling(&mut self, path: &Path, attempt: Attempt, forced: bool) -> Flow<()> {
        if forced {
            return Err(self.unsupported("`#[unroll]` needs a loop whose length is a constant"));
        }
        if self.builder.size() - attempt.size > MAX_UNROLLED_SIZE / 8 {
            self.plan.rolled.insert(path.clone());
        }
        self.abandon(attempt);
        Ok(())
    }

    /// Emits `iteration` once, with a jump back to its start. It leaves only by edges.
    fn rolled(&mut self, path: &Path, mut iteration: impl FnMut(&mut Self) -> Flow<()>) -> Flow {
        loop {
            let attempt = self.attempt();
            let carried = self.plan.carried.get(path).cloned().unwrap_or_default();
            let entry = self.builder.current();
            let mut registers = Vec::new();
            for (slot, (_, value)) in self.variables.iter_mut().enumerate() {
                let mut positions = 0..;
                *value = value.map_operands(&mut |operand| {
                    if !positions
                        .next()
                        .is_some_and(|position| carried.contains(&(slot, position)))
                    {
                        return operand;
                    }
                    let register = self.builder.fresh(operand.ty());
                    self.builder.move_on_exit(entry, register, operand);
                    registers.push(register);
                    register
                });
            }
            let (start, header) = (self.variables.clone(), self.builder.join(&[entry]));
            iteration(self)?;

            // An enum may have gained a variant, whose fields need registers from the start.
            let ends = self.variables.clone();
            if start
                .iter()
                .zip(&ends)
                .any(|((_, start), (_, end))| start.shaped_like(end) != *start)
            {
                self.abandon(attempt);
                for ((_, value), (_, end)) in self.variables.iter_mut().zip(&ends) {
                    *value = value.shaped_like(end);
                }
                continue;
            }
            let changes = self.changes(&start)?;
            if changes.iter().any(|(key, ..)| !carried.contains(key)) {
                self.plan
                    .carried
                    .entry(path.clone())
                    .or_default()
                    .extend(changes.iter().map(|(key, ..)| key));
                self.abandon(attempt);
                continue;
            }
            // The moves happen at once, so one that reads another's target reads a copy.
            let mut moves = Vec::new();
            for (_, target, value) in changes {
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

    /// Each operand that differs from `start`: where it is, what it was, and what it is now.
    fn changes(&mut self, start: &[(usize, Value)]) -> Flow<Vec<Change>> {
        let mut changes = Vec::new();
        for (slot, (_, before)) in start.iter().enumerate() {
            let after = self.variables[slot].1.shaped_like(before);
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
            changes.extend(
                differing.map(|(position, (before, after))| ((slot, position), before, after)),
            );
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
        self.variables = attempt.variables;
        for (target, (breaks, continues)) in self.frame.targets.iter_mut().zip(attempt.edge_counts)
        {
            target.breaks.truncate(breaks);
            target.continues.truncate(continues);
        }
    }
}

type Change = ((usize, usize), Operand, Operand);

//! Blocks and branches, and the joining of paths.
//!
//! A path that is to continue elsewhere becomes an [`Edge`]. Where edges meet, each scalar on which
//! they disagree gets a new register.

use super::value::{Place, Value};
use super::variables::Variables;
use super::{LowerResult, Lowerer, Stop};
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

impl Lowerer<'_, '_> {
    pub(super) fn control(&mut self, id: ExprId, expr: &Expr) -> LowerResult {
        let depth = self.variables.len();
        match &expr.kind {
            ExprKind::Block { statements, tail } => {
                self.exprs(statements)?;
                let value = tail.map_or_else(|| Ok(Value::unit()), |tail| self.expr(tail))?;
                self.variables.truncate(depth);
                Ok(value)
            }
            ExprKind::Let { pattern, value } => {
                let value = value.map_or(Ok(Value::Undefined), |value| self.expr(value))?;
                self.bind(*pattern, value).map(|()| Value::unit())
            }
            ExprKind::LetElse {
                condition,
                otherwise,
            } => {
                let mut failures = Vec::new();
                let matched = reached(self.condition(*condition, &mut failures))?;
                let depth = self.variables.len();
                let matched = matched.map(|()| self.leave(Value::unit()));
                let outer = failures
                    .iter()
                    .map(|edge| edge.variables.len())
                    .min()
                    .unwrap_or(0);
                if reached(
                    self.join(failures, outer)
                        .and_then(|_| self.expr(*otherwise)),
                )?
                .is_some()
                {
                    return Err(self.ill_typed());
                }
                self.join(matched.into_iter().collect(), depth)
            }
            ExprKind::If {
                condition,
                then,
                otherwise,
            } => self.branch(
                |this, failures| {
                    this.condition(*condition, failures)
                        .and_then(|()| this.expr(*then))
                },
                |this| {
                    otherwise.map_or_else(|| Ok(Value::unit()), |otherwise| this.expr(otherwise))
                },
            ),
            ExprKind::And(left, right) => self.branch(
                |this, failures| {
                    this.condition(*left, failures)
                        .and_then(|()| this.expr(*right))
                },
                |_| Ok(Operand::bool(false).into()),
            ),
            ExprKind::Or(left, right) => self.branch(
                |this, failures| {
                    this.condition(*left, failures)
                        .map(|()| Operand::bool(true).into())
                },
                |this| this.expr(*right),
            ),
            ExprKind::Match { value, arms } => {
                let value = self.expr(*value)?;
                self.choose(&value, arms)
            }
            ExprKind::Labelled(body) => self.labelled(|this| this.expr(*body)),
            ExprKind::Loop(repeated) => self.repeat(self.origin(id), repeated),
            ExprKind::Break { label, value } => {
                let value = value.map_or_else(|| Ok(Value::unit()), |value| self.expr(value))?;
                let edge = self.leave(value);
                self.frame.targets[label.0].breaks.push(edge);
                Err(Stop::Diverged)
            }
            ExprKind::Continue(label) => {
                let edge = self.leave(Value::unit());
                self.frame.targets[label.0].continues.push(edge);
                Err(Stop::Diverged)
            }
            _ => Err(self.ill_typed()),
        }
    }

    /// Lowers `first`, and `second` for the edges that `first` gives up on.
    pub(super) fn branch(
        &mut self,
        first: impl FnOnce(&mut Self, &mut Vec<Edge>) -> LowerResult,
        second: impl FnOnce(&mut Self) -> LowerResult,
    ) -> LowerResult {
        let depth = self.variables.len();
        let mut failures = Vec::new();
        let first = first(self, &mut failures);
        if failures.is_empty() {
            return first;
        }
        let mut ends: Vec<_> = reached(first)?
            .map(|value| self.leave(value))
            .into_iter()
            .collect();
        let second = self.join(failures, depth).and_then(|_| second(self));
        ends.extend(reached(second)?.map(|value| self.leave(value)));
        self.join(ends, depth)
    }

    fn choose(&mut self, value: &Value, arms: &[Arm]) -> LowerResult {
        let depth = self.variables.len();
        let mut ends = Vec::new();
        for (position, arm) in arms.iter().enumerate() {
            let mut failures = Vec::new();
            // rustc has checked that the arms leave nothing out.
            let is_last = position + 1 == arms.len() && arm.guard.is_none();
            let result = self
                .matches(arm.pattern, value.clone(), &mut failures)
                .and_then(|matches| {
                    if !is_last {
                        self.require(matches, &mut failures)?;
                    }
                    arm.guard
                        .map_or(Ok(()), |guard| self.condition(guard, &mut failures))?;
                    self.expr(arm.body)
                });
            ends.extend(reached(result)?.map(|value| self.leave(value)));
            if reached(self.join(failures, depth))?.is_none() {
                break;
            }
        }
        self.join(ends, depth)
    }

    /// Reads an element of an array that cannot be in memory, as it holds references, by testing
    /// for each index in turn.
    pub(super) fn one_of(&mut self, array: &Place, index: Operand) -> LowerResult {
        let Value::Aggregate(elements) = self.read(array)? else {
            return Err(self.ill_typed());
        };
        self.register_indexings += 1;
        let index = self.builder.cast(index, Scalar::Usize);
        let depth = self.variables.len();
        let mut ends = Vec::new();
        for (position, element) in (0..).zip(elements.iter()) {
            let mut others = Vec::new();
            let is_it = self
                .builder
                .compare(Comparison::Eq, index, Operand::usize(position));
            ends.extend(
                reached(self.require(is_it, &mut others))?.map(|()| self.leave(element.clone())),
            );
            if reached(self.join(others, depth))?.is_none() {
                break;
            }
        }
        self.join(ends, depth)
    }

    /// Lowers something that `break` or `return` can leave.
    pub(super) fn labelled(&mut self, work: impl FnOnce(&mut Self) -> LowerResult) -> LowerResult {
        let depth = self.variables.len();
        self.frame.targets.push(JumpTarget::default());
        let result = work(self);
        let breaks = self
            .frame
            .targets
            .pop()
            .map(|target| target.breaks)
            .unwrap_or_default();
        self.rejoin(result, breaks, depth)
    }

    /// Continues where the path that gave `result` meets `edges`.
    pub(super) fn rejoin(
        &mut self,
        result: LowerResult,
        mut edges: Vec<Edge>,
        depth: usize,
    ) -> LowerResult {
        if edges.is_empty() {
            self.variables.truncate(depth);
            return result;
        }
        edges.extend(reached(result)?.map(|value| self.leave(value)));
        self.join(edges, depth)
    }

    /// Continues where the condition is true, and adds an edge to `failures` for where it is not.
    pub(super) fn condition(&mut self, id: ExprId, failures: &mut Vec<Edge>) -> LowerResult<()> {
        self.at(id, |this, expr| {
            let holds = match expr.kind {
                ExprKind::And(left, right) => {
                    this.condition(left, failures)?;
                    return this.condition(right, failures);
                }
                ExprKind::Matches { pattern, value } => {
                    let value = this.expr(value)?;
                    this.matches(pattern, value, failures)?
                }
                _ => this.scalar(id)?,
            };
            this.require(holds, failures)
        })
    }

    pub(super) fn require(
        &mut self,
        condition: Operand,
        failures: &mut Vec<Edge>,
    ) -> LowerResult<()> {
        match self.builder.known_truth(condition) {
            Operand::Register(register, _) => {
                let block = self.builder.fork(register);
                failures.push(Edge {
                    block,
                    variables: self.variables.clone(),
                    value: Value::unit(),
                });
                Ok(())
            }
            constant if constant == Operand::bool(true) => Ok(()),
            _ => {
                failures.push(self.leave(Value::unit()));
                Err(Stop::Diverged)
            }
        }
    }

    /// Sets the current path aside. No code may follow until the next [`Self::join`].
    fn leave(&mut self, value: Value) -> Edge {
        Edge {
            block: self.builder.current(),
            variables: self.variables.clone(),
            value,
        }
    }

    /// Continues where `edges` meet, with the first `depth` variables.
    pub(super) fn join(&mut self, edges: Vec<Edge>, depth: usize) -> LowerResult {
        let Some(first) = edges.first() else {
            return Err(Stop::Diverged);
        };
        let blocks: Vec<_> = edges.iter().map(|edge| edge.block).collect();
        self.variables.restore(&first.variables, depth);
        for slot in 0..depth {
            if edges
                .iter()
                .any(|edge| edge.variables[slot] != self.variables[slot])
            {
                let values: Vec<_> = edges.iter().map(|edge| &edge.variables[slot]).collect();
                self.variables[slot] = self.merge(&values, &blocks)?;
            }
        }
        let values: Vec<_> = edges.iter().map(|edge| &edge.value).collect();
        let value = self.merge(&values, &blocks)?;
        self.builder.join(&blocks);
        Ok(value)
    }

    fn merge(&mut self, values: &[&Value], blocks: &[BlockId]) -> LowerResult {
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
            return Err(self.reconcile(parts));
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
            let merged = self.builder.fresh(first.ty());
            self.builder.learn_choice(merged, &choices);
            for (&block, choice) in blocks.iter().zip(choices) {
                self.builder.move_on_exit(block, merged, choice);
            }
            merged
        }))
    }

    /// Plans for two references to be alike next time, so that an address can choose between them.
    pub(super) fn reconcile(&mut self, values: [&Value; 2]) -> Stop {
        let mut changed = false;
        for value in values {
            let place = match value {
                Value::Ref(place) => place,
                Value::Closure(_) | Value::Iterator(_) => {
                    return self.unsupported(
                        "GPU code cannot choose between closures or iterators at run time; \
                         branch where they are used",
                    );
                }
                _ => return self.ill_typed(),
            };
            match &**place {
                Place::Variable(id, _) => changed |= self.plan.put_in_memory(id.origin),
                Place::Memory(memory) if memory.space != Space::ReadOnly => {}
                _ => changed |= self.plan.make_references_uniform(),
            }
        }
        if changed {
            return Stop::Restart;
        }
        self.unsupported(
            "GPU code cannot choose at run time between references into global, shared and local \
             memory; choose between the values instead",
        )
    }
}

//! Expressions, in Rust's order of evaluation.

use std::mem;
use std::rc::Rc;

use super::iterator::IndexedIterator;
use super::value::{Origin, Place, Value};
use super::{LowerResult, Lowerer, MAX_STEPS, Stop};
use crate::hir::{Assignee, EvaluationOrder, Expr, ExprId, ExprKind, Range};
use crate::ir::Operand;
use crate::library::LibraryFile;
use crate::program::Instance;
use crate::scalar::{Arithmetic, Comparison, Scalar};
use crate::ty::Type;

impl Lowerer<'_, '_> {
    pub(super) fn expr(&mut self, id: ExprId) -> LowerResult {
        self.at(id, |this, expr| this.evaluate(id, expr))
    }

    /// Runs `work` with the expression as the place that code and errors are ascribed to.
    pub(super) fn at<T>(
        &mut self,
        id: ExprId,
        work: impl FnOnce(&mut Self, &Expr) -> LowerResult<T>,
    ) -> LowerResult<T> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(self.unsupported(
                "this kernel is too large with its calls inlined and its loops unrolled",
            ));
        }
        let body = self.frame.body.clone();
        let outer = self.site;
        let expr = &body.exprs[id];
        self.set_site(expr.site.unwrap_or(outer));
        let result = work(self, expr);
        self.set_site(outer);
        result
    }

    pub(super) fn origin(&self, id: ExprId) -> Origin {
        Origin::Expr(Rc::as_ptr(&self.frame.body), id)
    }

    pub(super) fn exprs(&mut self, ids: &[ExprId]) -> LowerResult<Vec<Value>> {
        ids.iter().map(|&id| self.expr(id)).collect()
    }

    pub(super) fn scalar(&mut self, id: ExprId) -> LowerResult<Operand> {
        let value = self.expr(id)?;
        self.as_scalar(&value)
    }

    pub(super) fn as_scalar(&mut self, value: &Value) -> LowerResult<Operand> {
        match self.dereferenced(value.clone())? {
            Value::Scalar(operand) => Ok(operand),
            _ => Err(self.ill_typed()),
        }
    }

    pub(super) fn dereferenced(&mut self, mut value: Value) -> LowerResult {
        while let Value::Ref(place) = value {
            value = self.read(&place)?;
        }
        Ok(value)
    }

    fn evaluate(&mut self, id: ExprId, expr: &Expr) -> LowerResult {
        Ok(match &expr.kind {
            ExprKind::Number(number) => Operand::Constant(*number).into(),
            ExprKind::Constant(instance) => self.named_constant(instance, id)?,
            ExprKind::ConstBlock(value) => self.in_const_context(|this| this.expr(*value))?,
            ExprKind::Record(record) => self.record(record, &expr.ty)?,
            ExprKind::Closure(closure) => self.closure(id, closure)?,
            ExprKind::Invoke { closure, args } => {
                let closure = self.expr(*closure)?;
                let args = self.exprs(args)?;
                self.invoke(&closure, self.origin(id), args)?
            }
            ExprKind::Numbers(range) => match self.bounds(range)? {
                [Some(start), Some(end)] => self.numbers(start, end, range.inclusive)?.into(),
                [Some(start), None] if start.ty().is_integer() => {
                    IndexedIterator::endless(start).into()
                }
                _ => return Err(self.ill_typed()),
            },
            ExprKind::Index {
                base,
                index,
                checked,
            } if expr.ty.layout().is_none() => {
                let (base, index) = self.indexed(*base, *index, *checked, false)?;
                self.one_of(&base, index)?
            }
            ExprKind::Local(_)
            | ExprKind::Field(..)
            | ExprKind::Index { .. }
            | ExprKind::Subslice { .. }
            | ExprKind::Deref(_) => {
                let place = self.place(id, false)?;
                self.read(&place)?
            }
            ExprKind::Borrow { place, mutable } => self.place(*place, *mutable)?.into(),
            ExprKind::Aggregate(parts) => self.exprs(parts)?.into(),
            ExprKind::Repeat(element) => {
                let (_, len) = expr.ty.as_array().ok_or_else(|| self.ill_typed())?;
                self.check_array_size(&expr.ty, len)?;
                vec![self.expr(*element)?; len as usize].into()
            }
            ExprKind::Negate(operand) => {
                let operand = self.scalar(*operand)?;
                self.builder.negate(operand).into()
            }
            ExprKind::Not(operand) => {
                let operand = self.scalar(*operand)?;
                self.builder.not(operand).into()
            }
            ExprKind::Arithmetic(op, left, right) => {
                let left = self.scalar(*left)?;
                let right = self.scalar(*right)?;
                self.arithmetic(*op, left, right, id)?.into()
            }
            ExprKind::Compare(op, left, right) => {
                let ty = self.frame.body.exprs[*left].ty.clone();
                let left = self.expr(*left)?;
                let right = self.expr(*right)?;
                self.compare(*op, left, right, &ty)?.into()
            }
            ExprKind::Contains(range, item) => {
                let bounds = self.bounds(range)?;
                let item = self.scalar(*item)?;
                self.contains(bounds, range.inclusive, item)?.into()
            }
            ExprKind::Cast(value) => {
                let ty = expr
                    .ty
                    .as_scalar()
                    .ok_or_else(|| self.unsupported("GPU code casts only between numbers"))?;
                let value = self.scalar(*value)?;
                self.builder.cast(value, ty).into()
            }
            ExprKind::Assign { target, value } => {
                let value = self.expr(*value)?;
                self.assign(target, value)?;
                Value::unit()
            }
            ExprKind::Update {
                op,
                place,
                value,
                order,
            } => {
                let (place, value) = self.update_sides(*place, *value, *order)?;
                let old = self.as_scalar(&place.clone().into())?;
                let new = self.arithmetic(*op, old, value, id)?;
                self.write(&place, new.into())?;
                Value::unit()
            }
            ExprKind::Call(instance, args) => {
                let args = self.exprs(args)?;
                match self.intrinsic(instance, self.origin(id), &args)? {
                    Some(value) => value,
                    None => self.call(instance, self.origin(id), args)?,
                }
            }
            ExprKind::Shared => self.shared(id, &expr.ty)?.into(),
            ExprKind::Panic(message) => self
                .check(Operand::bool(false), message)
                .map(|()| Value::unit())?,
            ExprKind::Assert(condition, message) => {
                let condition = self.scalar(*condition)?;
                self.check(condition, message).map(|()| Value::unit())?
            }
            ExprKind::Print { pieces, args } => self.print(id, pieces, args)?,
            ExprKind::Asm(asm) => self.asm(asm, &expr.ty)?,
            ExprKind::Refuse(message) => return Err(self.unsupported(message)),
            _ => self.control(id, expr)?,
        })
    }

    fn named_constant(&mut self, instance: &Instance, id: ExprId) -> LowerResult {
        if let Some(value) = self.constants.get(instance) {
            return Ok(value.clone());
        }
        let value =
            self.in_const_context(|this| this.call(instance, this.origin(id), Vec::new()))?;
        if value.is_constant() {
            self.constants.insert(instance.clone(), value.clone());
        }
        Ok(value)
    }

    /// Does what Rust does while it compiles, where a panic stops the build. rustc cannot do so
    /// itself for generic code, as it never sees a kernel's instances.
    fn in_const_context(&mut self, work: impl FnOnce(&mut Self) -> LowerResult) -> LowerResult {
        let outer = mem::replace(&mut self.in_constant, true);
        let value = work(self);
        self.in_constant = outer;
        if let Err(Stop::Diverged) = value {
            let failure = self
                .builder
                .last_failure()
                .map(|index| self.failures.message(index));
            let reason = failure.unwrap_or("it never ends");
            return Err(self.unsupported(format!("this constant has no value: {reason}")));
        }
        value
    }

    fn assign(&mut self, target: &Assignee, value: Value) -> LowerResult<()> {
        match target {
            Assignee::Ignored => Ok(()),
            Assignee::Place(place) => {
                let place = self.place(*place, true)?;
                self.write(&place, value)
            }
            Assignee::Aggregate(targets) => {
                targets
                    .iter()
                    .enumerate()
                    .try_for_each(|(position, target)| {
                        let part = value.part(position).ok_or_else(|| self.ill_typed())?;
                        self.assign(target, part.clone())
                    })
            }
        }
    }

    fn update_sides(
        &mut self,
        place: ExprId,
        value: ExprId,
        order: EvaluationOrder,
    ) -> LowerResult<(Place, Operand)> {
        if order == EvaluationOrder::PlaceFirst {
            return Ok((self.place(place, true)?, self.scalar(value)?));
        }
        let is_variable = matches!(self.frame.body.exprs[place].kind, ExprKind::Local(_));
        let before = (order == EvaluationOrder::Unknown && !is_variable)
            .then(|| (self.variables.clone(), self.builder.writes()));
        let value = self.scalar(value)?;
        let place = self.place(place, true)?;
        if before.is_some_and(|(variables, writes)| {
            writes != self.builder.writes() || !self.variables.is_unchanged_since(&variables)
        }) {
            return Err(self.unsupported(
                "in generic code the order of these side effects depends on the type; compute each side with its own `let`",
            ));
        }
        Ok((place, value))
    }

    fn arithmetic(
        &mut self,
        op: Arithmetic,
        a: Operand,
        b: Operand,
        id: ExprId,
    ) -> LowerResult<Operand> {
        let ty = a.ty();
        if ty != b.ty() && !matches!(op, Arithmetic::Shl | Arithmetic::Shr) {
            return Err(self.ill_typed());
        }
        if ty.is_half() {
            let a = self.builder.cast(a, Scalar::F32);
            let b = self.builder.cast(b, Scalar::F32);
            let result = self.arithmetic(op, a, b, id)?;
            return Ok(self.builder.cast(result, ty));
        }
        if ty.is_integer() && matches!(op, Arithmetic::Div | Arithmetic::Rem) {
            self.check_division(a, b)?;
        }
        if ty.is_float() && op == Arithmetic::Rem && a.constant().and(b.constant()).is_none() {
            let function = self
                .program
                .library(&[LibraryFile::Float], "remainder")
                .ok_or_else(|| self.ill_typed())?;
            let instance = (function, vec![Type::from(ty)]);
            let result = self.call(&instance, self.origin(id), vec![a.into(), b.into()])?;
            return self.as_scalar(&result);
        }
        Ok(self.builder.arithmetic(op, a, b))
    }

    fn check_division(&mut self, a: Operand, b: Operand) -> LowerResult<()> {
        let ty = a.ty();
        let nonzero = self
            .builder
            .compare(Comparison::Ne, b, Operand::integer(ty, 0));
        self.check(nonzero, "attempt to divide by zero")?;
        if !ty.is_signed() {
            return Ok(());
        }
        let a_fits = self
            .builder
            .compare(Comparison::Ne, a, Operand::integer(ty, ty.min()));
        let b_fits = self
            .builder
            .compare(Comparison::Ne, b, Operand::integer(ty, -1));
        let fits = self.builder.arithmetic(Arithmetic::Or, a_fits, b_fits);
        self.check(fits, "attempt to divide with overflow")
    }

    pub(super) fn bounds(&mut self, range: &Range) -> LowerResult<[Option<Operand>; 2]> {
        let start = range.start.map(|start| self.scalar(start)).transpose()?;
        Ok([start, range.end.map(|end| self.scalar(end)).transpose()?])
    }

    pub(super) fn contains(
        &mut self,
        [start, end]: [Option<Operand>; 2],
        inclusive: bool,
        item: Operand,
    ) -> LowerResult<Operand> {
        let mut inside = Operand::bool(true);
        for (op, bound) in [
            (Comparison::Ge, start),
            (
                if inclusive {
                    Comparison::Le
                } else {
                    Comparison::Lt
                },
                end,
            ),
        ] {
            if let Some(bound) = bound {
                let holds = self.compare_scalars(op, item, bound)?;
                inside = self.builder.arithmetic(Arithmetic::And, inside, holds);
            }
        }
        Ok(inside)
    }
}

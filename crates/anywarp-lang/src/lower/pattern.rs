//! Patterns, and the comparison of whole values.
//!
//! Tests of numbers are combined without branches. An enum's variant and a slice's length guard
//! what is behind them, so those leave by an edge where they fail.

use std::rc::Rc;

use super::flow::Edge;
use super::value::{Origin, Value};
use super::{LowerResult, Lowerer};
use crate::hir::{Pattern, PatternId};
use crate::ir::Operand;
use crate::scalar::Arithmetic::{And, Or, Sub};
use crate::scalar::Comparison;
use crate::ty::Type;

impl Lowerer<'_, '_> {
    /// rustc has checked that the pattern cannot fail.
    pub(super) fn bind(&mut self, pattern: PatternId, value: Value) -> LowerResult<()> {
        self.matches(pattern, value, &mut Vec::new()).map(drop)
    }

    /// Binds the pattern's names. The value matches where control goes on and the result is true.
    pub(super) fn matches(
        &mut self,
        pattern: PatternId,
        value: Value,
        failures: &mut Vec<Edge>,
    ) -> LowerResult<Operand> {
        let body = self.frame.body.clone();
        match &body.patterns[pattern] {
            Pattern::Wildcard => Ok(Operand::bool(true)),
            Pattern::Bind(local, inner) => {
                let origin = Origin::Local(Rc::as_ptr(&body), *local);
                let place = self.declare(origin, &body.locals[*local].ty, value.clone())?;
                self.frame.locals.insert(*local, place);
                inner.map_or(Ok(Operand::bool(true)), |inner| {
                    self.matches(inner, value, failures)
                })
            }
            Pattern::Deref(inner) => {
                let Value::Ref(place) = value else {
                    return Err(self.ill_typed());
                };
                let value = self.read(&place)?;
                self.matches(*inner, value, failures)
            }
            Pattern::Equal(constant) => {
                let ty = &body.exprs[*constant].ty;
                let constant = self.expr(*constant)?;
                self.compare(Comparison::Eq, value, constant, ty)
            }
            Pattern::Range(range) => {
                let bounds = self.bounds(range)?;
                let item = self.as_scalar(&value)?;
                self.contains(bounds, range.inclusive, item)
            }
            Pattern::Or(cases) => cases.iter().try_fold(Operand::bool(false), |any, &case| {
                let matches = self.test(false, |this, misses| {
                    this.matches(case, value.clone(), misses)
                })?;
                Ok(self.builder.arithmetic(Or, any, matches))
            }),
            Pattern::Aggregate(parts) => self.parts_match(parts, &value, failures),
            Pattern::Variant(index, parts) => {
                let fields = self.require_variant(&value, *index, failures)?;
                self.parts_match(parts, &fields, failures)
            }
            Pattern::Elements { parts, rest } => self.elements_match(parts, *rest, value, failures),
        }
    }

    /// The result of `work`, or `otherwise` where it leaves by an edge.
    fn test(
        &mut self,
        otherwise: bool,
        work: impl FnOnce(&mut Self, &mut Vec<Edge>) -> LowerResult<Operand>,
    ) -> LowerResult<Operand> {
        let result = self.branch(
            |this, edges| work(this, edges).map(Value::from),
            |_| Ok(Operand::bool(otherwise).into()),
        )?;
        self.as_scalar(&result)
    }

    fn parts_match(
        &mut self,
        parts: &[PatternId],
        value: &Value,
        failures: &mut Vec<Edge>,
    ) -> LowerResult<Operand> {
        let mut all = Operand::bool(true);
        for (position, &part) in parts.iter().enumerate() {
            let value = self.part_for_pattern(value, position)?;
            let matches = self.matches(part, value, failures)?;
            all = self.builder.arithmetic(And, all, matches);
        }
        Ok(all)
    }

    /// Continues where an enum has this variant, and gives its fields.
    fn require_variant(
        &mut self,
        value: &Value,
        index: usize,
        failures: &mut Vec<Edge>,
    ) -> LowerResult {
        let tag = self.part_for_pattern(value, 0)?;
        let fields = self.part_for_pattern(value, index + 1)?;
        let is_absent = match &fields {
            Value::Ref(place) => self.peek(place)? == Some(Value::Absent),
            fields => *fields == Value::Absent,
        };
        let is_it = match self.as_scalar(&tag)? {
            _ if is_absent => Operand::bool(false),
            tag => self.builder.compare(
                Comparison::Eq,
                tag,
                Operand::integer(tag.ty(), index as u64),
            ),
        };
        self.require(is_it, failures).map(|()| fields)
    }

    fn elements_match(
        &mut self,
        parts: &[PatternId],
        rest: Option<usize>,
        value: Value,
        failures: &mut Vec<Edge>,
    ) -> LowerResult<Operand> {
        let value = self.last_reference(value)?;
        let len = match &value {
            Value::Undefined => return self.parts_match(parts, &value, failures),
            Value::Ref(place) => self.len(place)?,
            Value::Aggregate(elements) => Operand::usize(elements.len() as u64),
            _ => return Err(self.ill_typed()),
        };
        let (op, least) = match rest {
            None => (Comparison::Eq, parts.len()),
            Some(_) => (Comparison::Ge, parts.len() - 1),
        };
        let fits = self.builder.compare(op, len, Operand::usize(least as u64));
        self.require(fits, failures)?;

        let rest = rest.unwrap_or(parts.len());
        let mut all = self.parts_match(&parts[..rest], &value, failures)?;
        for (position, &part) in parts.iter().enumerate().skip(rest) {
            if let Pattern::Wildcard = self.frame.body.patterns[part] {
                continue;
            }
            let end = self
                .builder
                .with_constant(Sub, len, (parts.len() - 1 - position) as u64);
            let taken = match (&value, end.constant()) {
                (Value::Ref(place), _) if position == rest => self
                    .between(place, Operand::usize(rest as u64), end)?
                    .into(),
                (Value::Ref(place), _) => {
                    let index = self.builder.with_constant(Sub, end, 1);
                    self.element(place, index)?.into()
                }
                (Value::Aggregate(elements), Some(end)) if position == rest => {
                    elements[rest..end as usize].to_vec().into()
                }
                (Value::Aggregate(elements), Some(end)) => elements[end as usize - 1].clone(),
                _ => return Err(self.ill_typed()),
            };
            let matches = self.matches(part, taken, failures)?;
            all = self.builder.arithmetic(And, all, matches);
        }
        Ok(all)
    }

    /// Follows references to references.
    fn last_reference(&mut self, mut value: Value) -> LowerResult {
        while let Value::Ref(place) = &value
            && let Some(inner @ Value::Ref(_)) = self.peek(place)?
        {
            value = inner;
        }
        Ok(value)
    }

    /// A part of an aggregate or, through references, a reference to that part.
    fn part_for_pattern(&mut self, value: &Value, position: usize) -> LowerResult {
        match self.last_reference(value.clone())? {
            Value::Undefined => Ok(Value::Undefined),
            Value::Ref(place) => Ok(self.part(&place, position)?.into()),
            value => value
                .part(position)
                .cloned()
                .ok_or_else(|| self.ill_typed()),
        }
    }

    /// Compares two values of this type, as the standard library and `derive` do.
    pub(super) fn compare(
        &mut self,
        op: Comparison,
        a: Value,
        b: Value,
        mut ty: &Type,
    ) -> LowerResult<Operand> {
        let (a, b) = match (self.dereferenced(a)?, self.dereferenced(b)?) {
            (Value::Scalar(a), Value::Scalar(b)) => return self.compare_scalars(op, a, b),
            (Value::Aggregate(a), Value::Aggregate(b)) => (a, b),
            _ => return Err(self.ill_typed()),
        };
        while let Type::Ref(target) = ty {
            ty = target;
        }
        let is_ordering = !matches!(op, Comparison::Eq | Comparison::Ne);
        if let Type::Data(data) = ty {
            self.require_derived(
                data,
                if is_ordering {
                    "PartialOrd"
                } else {
                    "PartialEq"
                },
            )?;
            if data.is_enum && is_ordering {
                return Err(self.unsupported("GPU code cannot order enums; write a `match`"));
            }
            if data.is_enum {
                let equal = self.variants_are_equal(&a, &b, &data.parts)?;
                return Ok(if op == Comparison::Eq {
                    equal
                } else {
                    self.builder.not(equal)
                });
            }
        }

        // The first parts that differ decide, and else the lengths.
        let lengths = [&a, &b].map(|parts| Operand::usize(parts.len() as u64));
        let mut result = self.builder.compare(op, lengths[0], lengths[1]);
        for (position, (a, b)) in a.iter().zip(b.iter()).enumerate().rev() {
            let ty = ty.part(position).ok_or_else(|| self.ill_typed())?;
            let equal = self.compare(Comparison::Eq, a.clone(), b.clone(), ty)?;
            result = self.builder.arithmetic(And, equal, result);
            if op != Comparison::Eq {
                let differs = self.builder.not(equal);
                let holds = self.compare(op, a.clone(), b.clone(), ty)?;
                let decides = self.builder.arithmetic(And, differs, holds);
                result = self.builder.arithmetic(Or, decides, result);
            }
        }
        Ok(result)
    }

    pub(super) fn compare_scalars(
        &mut self,
        op: Comparison,
        a: Operand,
        b: Operand,
    ) -> LowerResult<Operand> {
        if a.ty() != b.ty() {
            return Err(self.ill_typed());
        }
        Ok(self.builder.compare(op, a, b))
    }

    fn variants_are_equal(
        &mut self,
        a: &[Value],
        b: &[Value],
        parts: &[Type],
    ) -> LowerResult<Operand> {
        if a.len() != parts.len() || b.len() != parts.len() {
            return Err(self.ill_typed());
        }
        let mut equal = self.compare(Comparison::Eq, a[0].clone(), b[0].clone(), &parts[0])?;
        let a = a.to_vec().into();
        let b = b.to_vec().into();
        for (index, ty) in parts[1..].iter().enumerate() {
            if *ty == Type::unit() {
                continue;
            }
            let fields_agree = self.test(true, |this, others| {
                let a = this.require_variant(&a, index, others)?;
                let b = this.require_variant(&b, index, others)?;
                this.compare(Comparison::Eq, a, b, ty)
            })?;
            equal = self.builder.arithmetic(And, equal, fields_agree);
        }
        Ok(equal)
    }
}

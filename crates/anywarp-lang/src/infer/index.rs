//! Indexing and slicing, which in GPU code take integers of any type.

use proc_macro2::Span;
use syn::{Expr, RangeLimits};

use super::InferenceContext;
use super::table::VariableKind;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind, Range};
use crate::scalar::Scalar;
use crate::ty::Type;

impl<'a> InferenceContext<'_, 'a> {
    pub(super) fn element_of(&self, sequence: ExprId) -> Result<Type> {
        match self.type_of(sequence) {
            Type::Array(element, _) | Type::Slice(element) => Ok((*element).clone()),
            Type::Data(_) => Err(Error::unsupported(
                self.span_of(sequence),
                "GPU code indexes only arrays and slices; call a method instead",
            )),
            _ => Err(Error::ill_typed(
                self.span_of(sequence),
                "expected an array or a slice; give this a type",
            )),
        }
    }

    pub(super) fn index(
        &mut self,
        base: ExprId,
        index: &'a Expr,
        checked: bool,
        span: Span,
    ) -> Result<ExprId> {
        let base = self.autoderef(base);
        let element = self.element_of(base)?;
        let Expr::Range(range) = index else {
            let index = self.position(index)?;
            return Ok(self.push(
                ExprKind::Index {
                    base,
                    index,
                    checked,
                },
                element,
                span,
            ));
        };
        let range = Range {
            start: range
                .start
                .as_deref()
                .map(|start| self.position(start))
                .transpose()?,
            end: range
                .end
                .as_deref()
                .map(|end| self.position(end))
                .transpose()?,
            inclusive: matches!(range.limits, RangeLimits::Closed(_)),
        };
        if let (Some(start), Some(end)) = (range.start, range.end) {
            // The ends get one type if they can, as in Rust. If they cannot, GPU code allows it.
            self.table.unify(&self.type_of(start), &self.type_of(end));
        }
        Ok(self.push(
            ExprKind::Subslice {
                base,
                range,
                checked,
            },
            Type::Slice(element.into()),
            span,
        ))
    }

    /// An index of any integer type.
    pub(super) fn position(&mut self, index: &'a Expr) -> Result<ExprId> {
        let id = match index {
            Expr::Lit(literal) => self.literal(&literal.lit, None, Some(Scalar::Usize))?,
            _ => self.expr(index)?,
        };
        let integer = self.table.fresh(VariableKind::Integer);
        if !self.table.unify(&self.type_of(id), &integer)
            && matches!(self.type_of(id), Type::Iterator(_))
        {
            let message =
                "GPU code takes a range only where it is written out, as in `x[start..end]`";
            return Err(Error::unsupported_syntax(index, message));
        }
        self.literals.add_index(index, self.type_of(id));
        Ok(id)
    }
}

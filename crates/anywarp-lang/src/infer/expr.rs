//! Literals, operators, indexing and assignment.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{BinOp, Expr, Lit, UnOp};

use super::InferenceContext;
use super::table::VariableKind;
use crate::definition::refuse_cfg;
use crate::error::{Error, Result};
use crate::hir::{Assignee, EvaluationOrder, ExprId, ExprKind};
use crate::library::LibraryFile;
use crate::scalar::{Arithmetic, Comparison, Number, Scalar};
use crate::ty::Type;

impl<'a> InferenceContext<'_, 'a> {
    pub(super) fn expr(&mut self, expr: &'a Expr) -> Result<ExprId> {
        self.expr_cast_to(expr, None)
    }

    /// As in rustc, `cast` gives its type to a literal right under `as`: `300 as u64` is no `i32`.
    pub(super) fn expr_cast_to(&mut self, expr: &'a Expr, cast: Option<Scalar>) -> Result<ExprId> {
        refuse_cfg(attributes_of(expr))?;
        match expr {
            Expr::Paren(inner) => self.expr_cast_to(&inner.expr, cast),
            Expr::Group(inner) => self.expr_cast_to(&inner.expr, cast),
            Expr::Lit(literal) => self.literal(&literal.lit, Some(expr), cast),
            Expr::Path(path) => self.path_value(expr, path),
            Expr::Unary(unary) => self.unary(expr, unary, cast),
            Expr::Binary(binary) => self.binary(binary),
            Expr::Cast(cast) => {
                let ty = self.ty(&cast.ty)?;
                let value = self.expr_cast_to(&cast.expr, ty.as_scalar())?;
                let value = self.discriminant(value)?;
                Ok(self.push(ExprKind::Cast(value), ty, cast.as_token.span))
            }
            Expr::Reference(reference) => {
                let place = self.expr(&reference.expr)?;
                Ok(self.borrow(place, reference.mutability.is_some()))
            }
            Expr::Index(index) => {
                let base = self.expr(&index.expr)?;
                self.index(base, &index.index, true, index.bracket_token.span.open())
            }
            Expr::Range(range) => self.numbers(range),
            Expr::Struct(literal) => self.struct_literal(literal),
            Expr::Closure(closure) => self.closure(closure, None),
            Expr::Try(question) => self.question_mark(question),
            Expr::Field(field) => self.field(field),
            Expr::Tuple(tuple) => {
                let fields: Vec<_> = tuple
                    .elems
                    .iter()
                    .map(|it| self.expr(it))
                    .collect::<Result<_>>()?;
                let ty = Type::Tuple(fields.iter().map(|&field| self.type_of(field)).collect());
                Ok(self.push(
                    ExprKind::Aggregate(fields),
                    ty,
                    tuple.paren_token.span.open(),
                ))
            }
            Expr::Array(array) => {
                let element = self.fresh_type();
                let elements = array
                    .elems
                    .iter()
                    .map(|it| self.coerced(it, &element))
                    .collect::<Result<_>>()?;
                let ty = Type::array(element, Type::Const(array.elems.len() as u64));
                Ok(self.push(
                    ExprKind::Aggregate(elements),
                    ty,
                    array.bracket_token.span.open(),
                ))
            }
            Expr::Repeat(repeat) => {
                let element = self.expr(&repeat.expr)?;
                let ty = Type::array(
                    self.type_of(element),
                    self.const_argument(&repeat.len, Scalar::Usize)?,
                );
                Ok(self.push(
                    ExprKind::Repeat(element),
                    ty,
                    repeat.bracket_token.span.open(),
                ))
            }
            Expr::Assign(assign) => {
                let (target, ty) = self.assignee(&assign.left)?;
                let value = self.coerced(&assign.right, &ty)?;
                Ok(self.push(
                    ExprKind::Assign { target, value },
                    Type::unit(),
                    assign.eq_token.span,
                ))
            }
            Expr::Call(call) => self.call(call),
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Macro(call) => self.shared_memory(&call.mac),
            _ => self.control(expr, cast),
        }
    }

    /// Types a literal. `claimed` is the syntax by which rustc is to confirm its type.
    pub(super) fn literal(
        &mut self,
        literal: &Lit,
        claimed: Option<&Expr>,
        cast: Option<Scalar>,
    ) -> Result<ExprId> {
        let span = literal.span();
        let (digits, kind) = match literal {
            Lit::Int(literal) => (literal.base10_digits(), VariableKind::Integer),
            Lit::Float(literal) => (literal.base10_digits(), VariableKind::Float),
            Lit::Bool(literal) => {
                return Ok(self.number(Number::from_bits(Scalar::Bool, literal.value.into()), span));
            }
            Lit::Byte(literal) => {
                return Ok(self.number(Number::from_bits(Scalar::U8, literal.value().into()), span));
            }
            _ => {
                return Err(Error::unsupported(
                    span,
                    "GPU code has no strings or `char`; use bytes, as in `b'a'`",
                ));
            }
        };
        let ty = if literal.suffix().is_empty() {
            let ty = self.table.fresh(kind);
            if !cast.is_some_and(|cast| self.table.unify(&ty, &cast.into()))
                && let Some(syntax) = claimed
            {
                self.literals.add(syntax, ty.clone());
            }
            ty
        } else {
            let scalar = Scalar::from_name(literal.suffix()).filter(|scalar| !scalar.is_half());
            let message =
                "GPU code has no literals of this type; use 64 bits at most, and `f16::from_f32`";
            scalar
                .ok_or_else(|| Error::unsupported(span, message))?
                .into()
        };
        Ok(self.push(ExprKind::Literal(digits.to_owned()), ty, span))
    }

    fn unary(
        &mut self,
        whole: &'a Expr,
        unary: &'a syn::ExprUnary,
        cast: Option<Scalar>,
    ) -> Result<ExprId> {
        let span = unary.op.span();
        let operand = match (&unary.op, &*unary.expr) {
            (UnOp::Deref(_), operand) => {
                let reference = self.expr(operand)?;
                let target = self.fresh_type();
                self.unify(&self.type_of(reference), &target.clone().reference(), span)?;
                return Ok(self.push(ExprKind::Deref(reference), target, span));
            }
            // `-128` is in range for `i8` only as a whole.
            (UnOp::Neg(_), Expr::Lit(literal)) => self.literal(&literal.lit, Some(whole), cast)?,
            (_, operand) => self.expr_cast_to(operand, cast)?,
        };
        let written = operand;
        let operand = self.autoderef(operand);
        let ty = self.type_of(operand);
        if let Type::Data(_) = ty {
            let name = if let UnOp::Not(_) = unary.op {
                "not"
            } else {
                "neg"
            };
            return self.overloaded(name, vec![written], span);
        }
        if let UnOp::Not(_) = unary.op {
            return Ok(self.push(ExprKind::Not(operand), ty, span));
        }
        self.literals.add_signed(ty.clone());
        Ok(self.push(ExprKind::Negate(operand), ty, span))
    }

    fn binary(&mut self, binary: &'a syn::ExprBinary) -> Result<ExprId> {
        let span = binary.op.span();
        let written_left = self.expr(&binary.left)?;
        let written_right = self.expr(&binary.right)?;
        let left = self.autoderef(written_left);
        let right = self.autoderef(written_right);
        let (operator, assigns) =
            operator(binary.op).ok_or_else(|| Error::unsupported(span, "unknown operator"))?;
        let ty = self.type_of(left);
        if let (Operator::Arithmetic(op), (Type::Data(_), _) | (_, Type::Data(_))) =
            (&operator, (&ty, self.type_of(right)))
        {
            let name = format!(
                "{}{}",
                op.method_name(),
                if assigns { "_assign" } else { "" }
            );
            return self.overloaded(&name, vec![written_left, written_right], span);
        }
        if !matches!(
            operator,
            Operator::Arithmetic(Arithmetic::Shl | Arithmetic::Shr)
        ) {
            self.unify(&self.type_of(right), &ty, span)?;
        }
        let (kind, ty) = match operator {
            Operator::And => (ExprKind::And(left, right), Type::BOOL),
            Operator::Or => (ExprKind::Or(left, right), Type::BOOL),
            Operator::Compare(op) => {
                let tests_sign = match op {
                    Comparison::Lt | Comparison::Ge => self.is_zero(right),
                    Comparison::Gt | Comparison::Le => self.is_zero(left),
                    Comparison::Eq | Comparison::Ne => false,
                };
                if tests_sign {
                    self.literals.add_signed(ty);
                }
                return self.comparison(op, left, right, span);
            }
            Operator::Arithmetic(op) if assigns => {
                let order = if right == written_right {
                    EvaluationOrder::ValueFirst
                } else {
                    EvaluationOrder::PlaceFirst
                };
                (
                    ExprKind::Update {
                        op,
                        place: left,
                        value: right,
                        order,
                    },
                    Type::unit(),
                )
            }
            Operator::Arithmetic(op) => (ExprKind::Arithmetic(op, left, right), ty),
        };
        Ok(self.push(kind, ty, span))
    }

    /// Compares two values of one type, which are no references.
    pub(super) fn comparison(
        &mut self,
        op: Comparison,
        left: ExprId,
        right: ExprId,
        span: Span,
    ) -> Result<ExprId> {
        let has_slice = [left, right]
            .iter()
            .any(|&side| matches!(self.type_of(side), Type::Slice(_)));
        if !has_slice || !matches!(op, Comparison::Eq | Comparison::Ne) {
            return Ok(self.push(ExprKind::Compare(op, left, right), Type::BOOL, span));
        }
        let given = vec![left, self.borrow(right, false)];
        let equal = self.library_call(LibraryFile::Slice, "eq", given, span)?;
        Ok(match op {
            Comparison::Eq => equal,
            _ => self.push(ExprKind::Not(equal), Type::BOOL, span),
        })
    }

    /// A range, as an iterator.
    fn numbers(&mut self, written: &'a syn::ExprRange) -> Result<ExprId> {
        if written.start.is_none() {
            let message = "GPU code can use a range with no start only as an index";
            return Err(Error::unsupported_syntax(written, message));
        }
        let ty = self.fresh_type();
        let range = self.range(written, &ty)?;
        Ok(self.push(
            ExprKind::Numbers(range),
            Type::Iterator(ty.into()),
            written.limits.span(),
        ))
    }

    fn is_zero(&self, id: ExprId) -> bool {
        matches!(&self.exprs[id].kind, ExprKind::Literal(digits) if digits == "0")
    }

    pub(super) fn borrow(&mut self, place: ExprId, mutable: bool) -> ExprId {
        let ty = self.type_of(place).reference();
        self.push(ExprKind::Borrow { place, mutable }, ty, self.span_of(place))
    }

    /// The type of the elements of an array or slice.
    fn assignee(&mut self, target: &'a Expr) -> Result<(Assignee, Type)> {
        let (Expr::Tuple(syn::ExprTuple { elems, .. }) | Expr::Array(syn::ExprArray { elems, .. })) =
            target
        else {
            if let Expr::Infer(_) = target {
                return Ok((Assignee::Ignored, self.fresh_type()));
            }
            if let Expr::Range(rest) = target {
                return Err(Error::unsupported_syntax(
                    rest,
                    "in GPU code, write a `_` for each part that is left out",
                ));
            }
            let place = self.expr(target)?;
            if let ExprKind::Aggregate(_) | ExprKind::Record(_) = self.exprs[place].kind {
                let message = "GPU code assigns only to places, and to plain tuples and arrays of them; write `let`";
                return Err(Error::unsupported_syntax(target, message));
            }
            return Ok((Assignee::Place(place), self.type_of(place)));
        };
        let (parts, types): (Vec<_>, Vec<_>) = elems
            .iter()
            .map(|it| self.assignee(it))
            .collect::<Result<_>>()?;
        if let Expr::Tuple(_) = target {
            return Ok((Assignee::Aggregate(parts), Type::Tuple(types.into())));
        }
        let element = self.fresh_type();
        types
            .iter()
            .try_for_each(|ty| self.unify(ty, &element, target.span()))?;
        Ok((
            Assignee::Aggregate(parts),
            Type::array(element, Type::Const(types.len() as u64)),
        ))
    }
}

enum Operator {
    Arithmetic(Arithmetic),
    Compare(Comparison),
    And,
    Or,
}

/// The operator, and whether it is a compound assignment.
fn operator(op: BinOp) -> Option<(Operator, bool)> {
    let arithmetic = match op {
        BinOp::And(_) => return Some((Operator::And, false)),
        BinOp::Or(_) => return Some((Operator::Or, false)),
        BinOp::Eq(_) => return Some((Operator::Compare(Comparison::Eq), false)),
        BinOp::Ne(_) => return Some((Operator::Compare(Comparison::Ne), false)),
        BinOp::Lt(_) => return Some((Operator::Compare(Comparison::Lt), false)),
        BinOp::Le(_) => return Some((Operator::Compare(Comparison::Le), false)),
        BinOp::Gt(_) => return Some((Operator::Compare(Comparison::Gt), false)),
        BinOp::Ge(_) => return Some((Operator::Compare(Comparison::Ge), false)),
        BinOp::Add(_) | BinOp::AddAssign(_) => Arithmetic::Add,
        BinOp::Sub(_) | BinOp::SubAssign(_) => Arithmetic::Sub,
        BinOp::Mul(_) | BinOp::MulAssign(_) => Arithmetic::Mul,
        BinOp::Div(_) | BinOp::DivAssign(_) => Arithmetic::Div,
        BinOp::Rem(_) | BinOp::RemAssign(_) => Arithmetic::Rem,
        BinOp::BitAnd(_) | BinOp::BitAndAssign(_) => Arithmetic::And,
        BinOp::BitOr(_) | BinOp::BitOrAssign(_) => Arithmetic::Or,
        BinOp::BitXor(_) | BinOp::BitXorAssign(_) => Arithmetic::Xor,
        BinOp::Shl(_) | BinOp::ShlAssign(_) => Arithmetic::Shl,
        BinOp::Shr(_) | BinOp::ShrAssign(_) => Arithmetic::Shr,
        _ => return None,
    };
    let assigns = matches!(
        op,
        BinOp::AddAssign(_)
            | BinOp::SubAssign(_)
            | BinOp::MulAssign(_)
            | BinOp::DivAssign(_)
            | BinOp::RemAssign(_)
            | BinOp::BitAndAssign(_)
            | BinOp::BitOrAssign(_)
            | BinOp::BitXorAssign(_)
            | BinOp::ShlAssign(_)
            | BinOp::ShrAssign(_)
    );
    Some((Operator::Arithmetic(arithmetic), assigns))
}

/// syn gives each kind of expression its own `attrs` field, and no accessor.
fn attributes_of(expr: &Expr) -> &[syn::Attribute] {
    macro_rules! any_of {
        ($($kind:ident)*) => {
            match expr {
                $(Expr::$kind(expr) => &expr.attrs,)*
                _ => &[],
            }
        };
    }
    any_of!(
        Array Assign Binary Block Break Call Cast Closure Const Continue Field ForLoop Group If Index
        Let Lit Loop Macro Match MethodCall Paren Path Range Reference Repeat Return Struct Try Tuple
        Unary Unsafe While
    )
}

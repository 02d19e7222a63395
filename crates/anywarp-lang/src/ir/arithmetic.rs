//! Operators with Rust's results: integers wrap, and floats round each step as IEEE 754 says.
//!
//! Operands have matching types, and a divisor has been checked.

use super::{Builder, Opcode, Operand, PtxType, Relation, bits_type, register_type};
use crate::scalar::Arithmetic::{self, *};
use crate::scalar::{Comparison, Number, Scalar};

impl Builder {
    pub(crate) fn arithmetic(&mut self, op: Arithmetic, a: Operand, mut b: Operand) -> Operand {
        let ty = a.ty();
        if matches!(op, Shl | Shr) {
            // PTX clamps the count, and a release build masks it.
            let count = self.cast(b, Scalar::U32);
            b = self.with_constant(And, count, ty.bits() - 1);
        }
        if let (Operand::Constant(a), Operand::Constant(b)) = (a, b)
            && let Some(result) = a.apply(op, b)
        {
            return Operand::Constant(result);
        }
        let commutes = matches!(op, Add | Mul | And | Or | Xor | Min | Max);
        let (a, b) = if commutes && a.constant().is_some() {
            (b, a)
        } else {
            (a, b)
        };
        match ty {
            Scalar::Bool => self.logic(op, a, b),
            _ if ty.is_float() => self.float(op, a, b),
            _ => self
                .simplified(op, a, b)
                .unwrap_or_else(|| self.integer(op, a, b)),
        }
    }

    /// Applies `op` to an integer and a constant.
    pub(crate) fn with_constant(
        &mut self,
        op: Arithmetic,
        a: Operand,
        b: impl Into<i128>,
    ) -> Operand {
        self.arithmetic(op, a, Operand::integer(a.ty(), b))
    }

    fn logic(&mut self, op: Arithmetic, a: Operand, b: Operand) -> Operand {
        match (op, b.constant()) {
            (And | Min, Some(0)) | (Or | Max, Some(1)) => b,
            (Xor, Some(1)) => self.not(a),
            (_, Some(_)) => a,
            (And | Min, None) => {
                self.pure(Opcode::Integer(And, PtxType::Pred), Scalar::Bool, &[a, b])
            }
            (Or | Max, None) => {
                self.pure(Opcode::Integer(Or, PtxType::Pred), Scalar::Bool, &[a, b])
            }
            (_, None) => self.pure(Opcode::Integer(Xor, PtxType::Pred), Scalar::Bool, &[a, b]),
        }
    }

    fn float(&mut self, op: Arithmetic, a: Operand, b: Operand) -> Operand {
        self.pure(Opcode::Float(op, register_type(a.ty())), a.ty(), &[a, b])
    }

    /// Identities with a constant on the right.
    fn simplified(&mut self, op: Arithmetic, a: Operand, b: Operand) -> Option<Operand> {
        let constant = b.constant()?;
        let facts = self.facts(a);
        let non_negative = self.is_non_negative(a) && self.is_non_negative(b);
        let zero = Operand::integer(a.ty(), 0);
        Some(match (op, constant) {
            (Add | Sub | Or | Xor | Shl | Shr, 0) | (Mul | Div, 1) => a,
            (Mul, 0) => zero,
            (And, _) if non_negative && 64 - constant.leading_zeros() <= facts.trailing_zeros => {
                zero
            }
            (And, _) if non_negative && ones_through(facts.max) & !constant == 0 => a,
            (Rem, _) if non_negative && facts.max < constant => a,
            (Min, _) if non_negative && facts.max <= constant => a,
            (Div, _) if non_negative && constant.is_power_of_two() => {
                self.with_constant(Shr, a, constant.trailing_zeros())
            }
            (Rem, _) if non_negative && constant.is_power_of_two() => {
                self.with_constant(And, a, constant - 1)
            }
            _ => return None,
        })
    }

    fn integer(&mut self, op: Arithmetic, a: Operand, b: Operand) -> Operand {
        let ty = a.ty();
        let (max, trailing_zeros) = self.result_facts(op, a, b);
        // The GPU's integers have 32 bits, so `usize` arithmetic that fits them is done there.
        if let Some(narrow_a) = self.narrowed(a)
            && let Some(narrow_b) = self.narrowed(b).or((b.ty().bytes() == 4).then_some(b))
            && max <= u32::MAX.into()
            && (!matches!(op, Shl | Shr) || self.max(b) < 32)
        {
            let result = self.integer(op, narrow_a, narrow_b);
            return self.cast(result, ty);
        }
        let wide = if ty.bytes() == 8 {
            Scalar::U64
        } else {
            Scalar::U32
        };
        let suffix = match op {
            And | Or | Xor | Shl => bits_type(ty),
            Div | Rem | Shr | Min | Max
                if !(self.is_non_negative(a) && self.is_non_negative(b)) =>
            {
                register_type(ty)
            }
            _ => register_type(wide),
        };
        let result = self.pure(Opcode::Integer(op, suffix), wide, &[a, b]);
        self.learn(result, max, trailing_zeros);
        self.cast(result, ty)
    }

    /// `index * size` as a `u64`, in one instruction if the index has 32 bits.
    pub(crate) fn wide_product(&mut self, index: Operand, size: u64) -> Operand {
        let index = index.retyped(Scalar::U64);
        let size = Operand::integer(Scalar::U64, size);
        let (Some(a @ Operand::Register(..)), Some(b)) =
            (self.narrowed(index), self.narrowed(size))
        else {
            return self.arithmetic(Mul, index, size);
        };
        let product = self.pure(Opcode::MultiplyWide, Scalar::U64, &[a, b]);
        let (max, trailing_zeros) = self.result_facts(Mul, index, size);
        self.learn(product, max, trailing_zeros);
        product
    }

    /// The largest result, and its trailing zeros. A result that may wrap saturates.
    fn result_facts(&self, op: Arithmetic, a: Operand, b: Operand) -> (u64, u32) {
        let non_negative = self.is_non_negative(a) && self.is_non_negative(b);
        let least_b = b.constant().unwrap_or(0);
        let a = self.facts(a);
        let b = self.facts(b);
        let common_zeros = a.trailing_zeros.min(b.trailing_zeros);
        match op {
            Add => (a.max.saturating_add(b.max), common_zeros),
            Sub => (u64::MAX, common_zeros),
            Mul => (
                a.max.saturating_mul(b.max),
                a.trailing_zeros + b.trailing_zeros,
            ),
            And => (a.max.min(b.max), a.trailing_zeros.max(b.trailing_zeros)),
            Or | Xor => (ones_through(a.max | b.max), common_zeros),
            Shl => (
                a.max.saturating_mul(1 << b.max),
                a.trailing_zeros + least_b as u32,
            ),
            Shr if non_negative => (a.max >> least_b, 0),
            Div if non_negative => (a.max / least_b.max(1), 0),
            Rem if non_negative => (a.max.min(b.max.saturating_sub(1)), 0),
            Min if non_negative => (a.max.min(b.max), common_zeros),
            Max if non_negative => (a.max.max(b.max), common_zeros),
            Shr | Div | Rem | Min | Max => (u64::MAX, 0),
        }
    }

    /// Whether an integer is never negative.
    pub(crate) fn is_non_negative(&self, value: Operand) -> bool {
        self.max(value) <= value.ty().max()
    }

    /// A 64-bit integer as a `u32`, if that is free and loses nothing.
    pub(crate) fn narrowed(&self, value: Operand) -> Option<Operand> {
        match value {
            _ if value.ty().bytes() != 8 => None,
            Operand::Constant(number) => u32::try_from(number.bits)
                .ok()
                .map(|bits| Operand::integer(Scalar::U32, bits)),
            _ => self
                .facts(value)
                .source
                .map(|source| Operand::Register(source, Scalar::U32)),
        }
    }

    pub(crate) fn negate(&mut self, value: Operand) -> Operand {
        let ty = value.ty();
        if !ty.is_float() {
            return self.arithmetic(Sub, Operand::integer(ty, 0), value);
        }
        // PTX's `neg` need not keep a NaN's bits, and Rust's does.
        let bits = self.bit_cast(value, ty.unsigned());
        let signs = match ty.half_of_pair() {
            Some(_) => 0x8000_8000,
            None => 1u64 << (ty.bits() - 1),
        };
        let flipped = self.with_constant(Xor, bits, signs);
        self.bit_cast(flipped, ty)
    }

    pub(crate) fn not(&mut self, value: Operand) -> Operand {
        if value.ty() != Scalar::Bool {
            return self.with_constant(Xor, value, -1);
        }
        if let Some(bits) = value.constant() {
            return Operand::bool(bits == 0);
        }
        if let Some(inverse) = self.facts(value).source {
            return Operand::Register(inverse, Scalar::Bool);
        }
        let result = self.pure(Opcode::Not, Scalar::Bool, &[value]);
        self.set_source(result, value);
        result
    }

    pub(crate) fn compare(&mut self, op: Comparison, a: Operand, b: Operand) -> Operand {
        use Comparison::*;
        let ty = a.ty();
        if let Some(half) = ty.half_of_pair() {
            return self.compare_pairs(op, [a, b], half);
        }
        if ty.is_narrow() {
            let [a, b] = [a, b].map(|it| self.cast(it, Scalar::F32));
            return self.compare(op, a, b);
        }
        if let (Operand::Constant(a), Operand::Constant(b)) = (a, b) {
            return Operand::bool(a.compare(op, b));
        }
        if ty == Scalar::Bool
            && op == Eq
            && let Some(bits) = b.constant()
        {
            return if bits == 0 { self.not(a) } else { a };
        }
        if ty == Scalar::Bool {
            let [a, b] = [a, b].map(|it| self.cast(it, Scalar::U32));
            return self.compare(op, a, b);
        }
        if !ty.is_float()
            && let Some(a) = self.narrowed(a)
            && let Some(b) = self.narrowed(b)
        {
            return self.compare(op, a, b);
        }
        // With few forms, the user's `i < x.len()` and a bounds check become the same predicate.
        let inverse = match op {
            Gt => return self.compare(Lt, b, a),
            Ge => return self.compare(Le, b, a),
            Ne => self.compare(Eq, a, b),
            Le if ty.is_integer() => self.compare(Lt, b, a),
            Lt if ty.is_integer() && self.is_non_negative(a) && self.is_non_negative(b) => {
                return self.below(a, b);
            }
            Eq if ty.is_integer() && b.constant().is_some() && self.max(a) < self.max(b) => {
                return Operand::bool(false);
            }
            Eq => return self.predicate(Relation::Equal, ty, a, b),
            Lt => return self.predicate(Relation::Less, ty, a, b),
            Le => return self.predicate(Relation::LessOrEqual, ty, a, b),
        };
        self.not(inverse)
    }

    /// `a < b` for integers that are not negative.
    fn below(&mut self, a: Operand, b: Operand) -> Operand {
        if b.constant().is_some_and(|b| self.max(a) < b) {
            return Operand::bool(true);
        }
        if a.constant().unwrap_or(0) >= self.max(b) {
            return Operand::bool(false);
        }
        // After `n > 0`, a division by `n` needs no check.
        if a.constant() == Some(0) {
            return self.compare(Comparison::Ne, b, a);
        }
        let ty = if a.ty().bytes() == 8 {
            Scalar::U64
        } else {
            Scalar::U32
        };
        self.predicate(Relation::Less, ty, a.retyped(ty), b.retyped(ty))
    }

    /// Pairs have only `==` and `!=`.
    fn compare_pairs(&mut self, op: Comparison, pairs: [Operand; 2], half: Scalar) -> Operand {
        let words = pairs.map(|pair| self.bit_cast(pair, Scalar::U32));
        let [low, high] = [0, 1].map(|position| {
            let [a, b] = words.map(|word| self.unpack(word, half, position));
            self.compare(op, a, b)
        });
        self.arithmetic(if op == Comparison::Ne { Or } else { And }, low, high)
    }

    fn predicate(&mut self, relation: Relation, ty: Scalar, a: Operand, b: Operand) -> Operand {
        self.pure(
            Opcode::Compare(relation, register_type(ty)),
            Scalar::Bool,
            &[a, b],
        )
    }

    pub(crate) fn select(&mut self, condition: Operand, a: Operand, b: Operand) -> Operand {
        if let Some(bits) = self.known_truth(condition).constant() {
            return if bits == 0 { b } else { a };
        }
        if a.ty().is_integer()
            && let Some(narrow_a) = self.narrowed(a)
            && let Some(narrow_b) = self.narrowed(b)
        {
            let result = self.select(condition, narrow_a, narrow_b);
            return self.cast(result, a.ty());
        }
        let opcode = Opcode::Select(register_type(a.ty()));
        let result = self.pure(opcode, a.ty(), &[a, b, condition]);
        self.learn_choice(result, &[a, b]);
        result
    }

    /// Counts bits of a `u32` or `u64` with `opcode`, or with `fold` if it is constant.
    pub(crate) fn count(
        &mut self,
        opcode: fn(PtxType) -> Opcode,
        value: Operand,
        fold: fn(Number) -> u32,
    ) -> Operand {
        if let Operand::Constant(number) = value {
            return Operand::integer(Scalar::U32, fold(number));
        }
        let count = self.pure(opcode(bits_type(value.ty())), Scalar::U32, &[value]);
        self.learn(count, value.ty().bits().into(), 0);
        count
    }
}

/// Sets every bit up to the highest one of `value`.
fn ones_through(value: u64) -> u64 {
    u64::MAX.checked_shr(value.leading_zeros()).unwrap_or(0)
}

//! Tests many indices into one slice by the least and the greatest of them.
//!
//! Each index is written as a polynomial in registers, such as `at + 3 * n`. If one has the least of
//! every coefficient and another the greatest, all the others lie between those two, unless the
//! arithmetic wraps. For `at`, `at + n`, and so on to `at + 15 * n`, these three are enough:
//!
//! | comparison | shows that |
//! |---|---|
//! | `n <= u32::MAX / 15` | The distance from the first to the last does not wrap |
//! | `at <= at + 15 * n` | Adding that distance does not wrap |
//! | `at + 15 * n < len` | All are in bounds |
//!
//! Indices that wrap can be in bounds too. So where this test fails, the exact one follows.

use std::collections::BTreeMap;

use super::Definitions;
use crate::ir::{Opcode, Operand, PtxType, Register, Relation, register_type};
use crate::scalar::{Arithmetic, Scalar};

/// With fewer indices than this, a second test saves nothing.
const MIN_INDICES: usize = 6;
/// The most operations that are visited for one index.
const MAX_STEPS: u32 = 64;

/// Conditions that together imply some others.
#[derive(Default)]
pub(super) struct SufficientTest {
    /// Those of the others that stay as they are.
    pub(super) conditions: Vec<Operand>,
    pub(super) comparisons: Vec<(Opcode, [Operand; 2])>,
}

/// `None` unless it is much shorter than `conditions`.
pub(super) fn sufficient_test(
    conditions: &[Operand],
    definitions: &Definitions,
) -> Option<SufficientTest> {
    if conditions.len() < MIN_INDICES {
        return None;
    }
    let mut test = SufficientTest::default();
    let mut bounds = Vec::new();
    for &condition in conditions {
        match Bound::of(condition, definitions) {
            Some(bound) => bounds.push(bound),
            None => test.conditions.push(condition),
        }
    }
    let same_slice = |a: &Bound, b: &Bound| a.len == b.len && a.ty == b.ty;
    for slice in groups(bounds, same_slice) {
        if test.add_range(&slice).is_none() {
            for run in groups(slice, |a, b| a.terms.variables().eq(b.terms.variables())) {
                if test.add_range(&run).is_none() {
                    test.conditions.extend(run.iter().map(|it| it.condition));
                }
            }
        }
    }
    let length = test.conditions.len() + test.comparisons.len();
    (length + MIN_INDICES / 2 < conditions.len()).then_some(test)
}

fn groups(bounds: Vec<Bound>, alike: impl Fn(&Bound, &Bound) -> bool) -> Vec<Vec<Bound>> {
    let mut groups = Vec::<Vec<Bound>>::new();
    for bound in bounds {
        match groups.iter_mut().find(|group| alike(&group[0], &bound)) {
            Some(group) => group.push(bound),
            None => groups.push(vec![bound]),
        }
    }
    groups
}

impl SufficientTest {
    /// Adds nothing unless the indices have a least and a greatest.
    fn add_range(&mut self, bounds: &[Bound]) -> Option<()> {
        let ty = bounds[0].ty;
        let distance = |from: &Bound, to: &Bound| to.terms.plus(-1, &from.terms).signed(ty);
        let is_ordered = |from, to| distance(from, to).0.values().all(|&it| it >= 0);
        let least = bounds
            .iter()
            .reduce(|a, b| if is_ordered(b, a) { b } else { a })?;
        let greatest = bounds
            .iter()
            .reduce(|a, b| if is_ordered(a, b) { b } else { a })?;
        let is_between = |it| is_ordered(least, it) && is_ordered(it, greatest);
        if bounds.len() < 3 || !bounds.iter().all(is_between) {
            return None;
        }
        // The two halves of each distance must add up to the whole, and not only once they have wrapped.
        let whole = distance(least, greatest);
        let weight = |terms: &Polynomial| terms.0.values().map(|&it| it as u128).sum::<u128>();
        let adds_up =
            |it| weight(&distance(least, it)) + weight(&distance(it, greatest)) == weight(&whole);
        if !bounds.iter().all(adds_up) {
            return None;
        }
        let limit = (u128::from(ty.max()) / weight(&whole).max(1)) as u64;
        let limited = whole.variables().map(|(factors, _)| match factors[..] {
            [register] if limit > 0 => Some([
                Operand::Register(Register(register), ty),
                Operand::integer(ty, limit),
            ]),
            _ => None,
        });
        let mut pairs = limited.collect::<Option<Vec<_>>>()?;
        pairs.extend(
            greatest
                .index
                .register()
                .map(|_| [least.index, greatest.index]),
        );
        let at_most = Opcode::Compare(Relation::LessOrEqual, register_type(ty));
        self.comparisons
            .extend(pairs.into_iter().map(|pair| (at_most.clone(), pair)));
        self.conditions.push(greatest.condition);
        Some(())
    }
}

/// The condition `index < len`.
struct Bound {
    condition: Operand,
    index: Operand,
    /// The unsigned type in which the index wraps.
    ty: Scalar,
    terms: Polynomial,
    len: Operand,
}

impl Bound {
    fn of(condition: Operand, definitions: &Definitions) -> Option<Self> {
        let comparison = definitions.of(condition)?;
        let mut ty = match comparison.opcode {
            Opcode::Compare(Relation::Less, PtxType::U32) => Scalar::U32,
            Opcode::Compare(Relation::Less, PtxType::U64) => Scalar::U64,
            _ => return None,
        };
        let (mut index, len) = (comparison.inputs[0], comparison.inputs[1]);
        if let Some(widening) = definitions.of(index)
            && let Opcode::Convert { to, from, .. } = widening.opcode
            && (to, from) == (PtxType::U64, PtxType::U32)
        {
            (ty, index) = (Scalar::U32, widening.inputs[0]);
        }
        Some(Self {
            condition,
            index,
            ty,
            terms: Polynomial::of(index, definitions, &mut { MAX_STEPS }).signed(ty),
            len,
        })
    }
}

/// The wrapping coefficient of each product of registers, which are given by their numbers in order.
#[derive(Clone, Default)]
struct Polynomial(BTreeMap<Vec<usize>, i64>);

impl Polynomial {
    /// It goes through no conversion, so all its registers have the size of `value`.
    fn of(value: Operand, definitions: &Definitions, steps: &mut u32) -> Self {
        let register = match value {
            Operand::Constant(number) => return Self::constant(number.to_integer() as i64),
            Operand::Register(register, _) => Self([(vec![register.0], 1)].into()),
        };
        let Some(instruction) = definitions.of(value).filter(|_| *steps > 0) else {
            return register;
        };
        *steps -= 1;
        let mut input = |at: usize| Self::of(instruction.inputs[at], definitions, steps);
        match instruction.opcode {
            Opcode::Copy(_) => input(0),
            Opcode::Integer(Arithmetic::Add, _) => input(0).plus(1, &input(1)),
            Opcode::Integer(Arithmetic::Sub, _) => input(0).plus(-1, &input(1)),
            Opcode::Integer(Arithmetic::Mul, _) => input(0).times(&input(1)).unwrap_or(register),
            Opcode::Integer(Arithmetic::Shl, _)
                if let Some(count) = instruction.inputs[1].constant() =>
            {
                Self::default().plus(1 << count, &input(0))
            }
            _ => register,
        }
    }

    fn constant(value: i64) -> Self {
        Self([(Vec::new(), value)].into())
    }

    fn plus(&self, factor: i64, other: &Self) -> Self {
        let mut sum = self.clone();
        for (factors, &coefficient) in &other.0 {
            sum.add(factors.clone(), coefficient.wrapping_mul(factor));
        }
        sum
    }

    /// `None` if it would be long.
    fn times(&self, other: &Self) -> Option<Self> {
        if self.0.len() * other.0.len() > 8 {
            return None;
        }
        let mut product = Self::default();
        for (left, &a) in &self.0 {
            for (right, &b) in &other.0 {
                let mut factors = [&left[..], right].concat();
                factors.sort_unstable();
                product.add(factors, a.wrapping_mul(b));
            }
        }
        Some(product)
    }

    fn add(&mut self, factors: Vec<usize>, coefficient: i64) {
        let sum = self.0.entry(factors).or_default();
        *sum = sum.wrapping_add(coefficient);
    }

    /// With the coefficients nearest to zero that are the same in `ty`, and none that is zero.
    fn signed(mut self, ty: Scalar) -> Self {
        let unused = 64 - ty.bits();
        self.0
            .values_mut()
            .for_each(|it| *it = *it << unused >> unused);
        self.0.retain(|_, coefficient| *coefficient != 0);
        self
    }

    /// The terms that are not constant.
    fn variables(&self) -> impl Iterator<Item = (&Vec<usize>, &i64)> {
        self.0.iter().filter(|(factors, _)| !factors.is_empty())
    }
}

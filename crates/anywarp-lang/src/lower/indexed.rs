//! The iterators that a `for` loop can run through by counting: a last position, and a function from
//! a position to its item.
//!
//! A loop that counts can be unrolled, keeps arrays in registers, and needs few bounds checks. But
//! it makes only the items that the body sees, so it serves only where Rust would make no others, or
//! where nobody could tell.

use super::LowerResult;
use super::closure::invoke_closure;
use super::context::Lowerer;
use super::emitter::Emitter;
use super::expr::as_scalar;
use super::iterator::{Adapter, Kind};
use super::loops::skip_unless;
use super::pattern::compare_scalars;
use super::place::{declare_variable, element_at, read_place};
use super::value::{Origin, Place, Value};
use crate::ir::{Builder, Operand};
use crate::scalar::Arithmetic::{self, Add, And, Div, Min, Mul, Sub};
use crate::scalar::{Comparison, Scalar};
use crate::ty::Type;

pub(super) struct IndexedIterator {
    /// Whether there is any item. Nothing else here has a meaning without one.
    pub(super) any: Operand,
    /// The position of the last item, a `u32` or a `usize`. A count could overflow.
    pub(super) last: Operand,
    items: Items,
}

enum Items {
    /// Each is at most `max`, and less than `end` if the range has one.
    Numbers {
        start: Operand,
        end: Option<Operand>,
        max: u64,
    },
    /// The elements at these indices.
    Elements(Place, Box<IndexedIterator>),
    Copied(Box<IndexedIterator>),
    /// With the first count.
    Enumerated(Box<IndexedIterator>, Operand),
    Zipped(Box<IndexedIterator>, Box<IndexedIterator>),
    Reversed(Box<IndexedIterator>),
    /// The inner iterator, at the position combined with this operand.
    Moved(Box<IndexedIterator>, Arithmetic, Operand),
    /// With a closure, and the call that gave it.
    Mapped(Box<IndexedIterator>, Value, Origin),
    /// Likewise, and with the type of the items.
    Filtered(Box<IndexedIterator>, Value, Origin, Type),
}

/// What limits the adapters that can follow an iterator that is run through by counting.
#[derive(Clone, Copy, Default)]
struct Limits {
    /// Some positions have no item.
    has_gaps: bool,
    /// From the back, Rust would first make items that the loop never sees.
    is_forward_only: bool,
}

/// `None` if a loop cannot count through it.
fn limits_of(adapter: Adapter) -> Option<Limits> {
    let mut limits = Limits::default();
    for input in adapter.inputs() {
        let of_input = limits_of(input)?;
        limits.has_gaps |= of_input.has_gaps;
        limits.is_forward_only |= of_input.is_forward_only;
    }
    let can_count = match adapter.kind {
        Kind::Range | Kind::Inclusive | Kind::Endless | Kind::Elements | Kind::Array => true,
        Kind::Copied | Kind::Project | Kind::ExactChunks => true,
        Kind::Map | Kind::Inspect | Kind::Filter => true,
        Kind::Rev => !limits.is_forward_only,
        Kind::Enumerate | Kind::Take => !limits.has_gaps,
        Kind::Skip | Kind::StepBy => adapter.is_pure(),
        Kind::Zip => {
            !limits.has_gaps && (adapter.is_marked() || adapter.inputs().next()?.is_pure())
        }
        _ => false,
    };
    limits.has_gaps |= adapter.kind == Kind::Filter;
    limits.is_forward_only |= matches!(adapter.kind, Kind::Take | Kind::Zip) && !adapter.is_pure();
    can_count.then_some(limits)
}

/// `None` if a loop cannot count through it.
pub(super) fn to_indexed(
    emitter: &mut Emitter,
    adapter: Adapter,
) -> LowerResult<Option<IndexedIterator>> {
    limits_of(adapter)
        .map(|_| convert(emitter, adapter))
        .transpose()
}

fn convert(emitter: &mut Emitter, adapter: Adapter) -> LowerResult<IndexedIterator> {
    let inner = |emitter: &mut Emitter, value| {
        let adapter = Adapter::of(value).ok_or_else(|| emitter.ill_typed())?;
        convert(emitter, adapter)
    };
    Ok(match (adapter.kind, adapter.state, adapter.origin()) {
        (Kind::Range, &[Value::Scalar(start), Value::Scalar(end)], _) => {
            iterate_range(emitter, start, end, false)?
        }
        (
            Kind::Inclusive,
            &[
                Value::Scalar(start),
                Value::Scalar(end),
                Value::Scalar(is_exhausted),
            ],
            _,
        ) => {
            let range = iterate_range(emitter, start, end, true)?;
            let is_open = emitter.builder.not(is_exhausted);
            range.only_if(&mut emitter.builder, is_open)
        }
        (Kind::Endless, &[Value::Scalar(start)], _) if start.ty().is_integer() => {
            IndexedIterator::endless(start)
        }
        (Kind::Elements, [Value::Ref(slice), indices], _) => {
            inner(emitter, indices)?.wrap(|indices| Items::Elements((**slice).clone(), indices))
        }
        (Kind::Array, [array, indices], Some(from)) => {
            let array = hold_array(emitter, array, &adapter.generics(), from)?;
            let elements = inner(emitter, indices)?.wrap(|indices| Items::Elements(array, indices));
            elements.wrap(Items::Copied)
        }
        (Kind::ExactChunks, [items, _], _) => inner(emitter, items)?,
        (Kind::Copied, [items], _) => inner(emitter, items)?.wrap(Items::Copied),
        (Kind::Rev, [items], _) => inner(emitter, items)?.wrap(Items::Reversed),
        (Kind::Project | Kind::Map | Kind::Inspect, [items, map], Some(from)) => {
            inner(emitter, items)?.wrap(|items| Items::Mapped(items, map.clone(), from))
        }
        (Kind::Filter, [items, test], Some(from)) => {
            let item = adapter.generics().remove(0);
            inner(emitter, items)?.wrap(|items| Items::Filtered(items, test.clone(), from, item))
        }
        (Kind::Enumerate, [items, Value::Scalar(count)], _) => {
            inner(emitter, items)?.wrap(|items| Items::Enumerated(items, *count))
        }
        (Kind::Zip, [left, right, _], _) => {
            let (left, right) = (inner(emitter, left)?, inner(emitter, right)?);
            left.zip(&mut emitter.builder, right)
        }
        (Kind::Take, [items, Value::Scalar(count), _], _) => {
            inner(emitter, items)?.take(&mut emitter.builder, *count)
        }
        (Kind::Skip, [items, Value::Scalar(count)], _) => {
            inner(emitter, items)?.skip(&mut emitter.builder, *count)
        }
        (Kind::StepBy, [items, Value::Scalar(step), Value::Scalar(gap)], _) => {
            let items = inner(emitter, items)?.skip(&mut emitter.builder, *gap);
            items.step_by(&mut emitter.builder, *step)
        }
        _ => return Err(emitter.ill_typed()),
    })
}

/// Gives an iterator's array a place of its own, which can move to memory.
fn hold_array(
    emitter: &mut Emitter,
    array: &Value,
    generics: &[Type],
    from: Origin,
) -> LowerResult<Place> {
    let [element, len] = generics else {
        return Err(emitter.ill_typed());
    };
    let ty = Type::array(element.clone(), len.clone());
    if array.is_constant() {
        return Ok(Place::Constant(array.clone(), ty));
    }
    // One call may have made several of the arrays that are held at once, so each takes a slot
    // by which its memory is told apart.
    let slot = emitter.variables.push(Value::unit());
    emitter.enter_call(Origin::Slot(slot))?;
    let place = declare_variable(emitter, from, &ty, array.clone());
    emitter.exit_call();
    place
}

impl IndexedIterator {
    /// `start..`, which wraps in a release build.
    fn endless(start: Operand) -> Self {
        Self {
            any: Operand::bool(true),
            last: Operand::usize(u64::MAX),
            items: Items::Numbers {
                start,
                end: None,
                max: u64::MAX,
            },
        }
    }

    /// The same positions, with other items.
    fn wrap(self, items: impl FnOnce(Box<Self>) -> Items) -> Self {
        Self {
            any: self.any,
            last: self.last,
            items: items(self.into()),
        }
    }

    fn only_if(self, builder: &mut Builder, condition: Operand) -> Self {
        let any = builder.arithmetic(And, self.any, condition);
        Self { any, ..self }
    }

    /// Applies an operator that makes the last position no greater.
    fn shorten(self, builder: &mut Builder, op: Arithmetic, amount: Operand) -> Self {
        let last = on_positions(builder, op, self.last, amount);
        Self { last, ..self }
    }

    fn zip(self, builder: &mut Builder, other: Self) -> Self {
        let Self { any, last, .. } = other;
        self.wrap(|left| Items::Zipped(left, other.into()))
            .only_if(builder, any)
            .shorten(builder, Min, last)
    }

    fn take(self, builder: &mut Builder, count: Operand) -> Self {
        let is_nonzero = builder.compare(Comparison::Ne, count, Operand::usize(0));
        let most = builder.with_constant(Sub, count, 1);
        self.wrap(|items| Items::Moved(items, Add, Operand::usize(0)))
            .only_if(builder, is_nonzero)
            .shorten(builder, Min, most)
    }

    fn skip(self, builder: &mut Builder, count: Operand) -> Self {
        if count.constant() == Some(0) {
            return self;
        }
        let wide_last = builder.cast(self.last, Scalar::Usize);
        let remains = builder.compare(Comparison::Le, count, wide_last);
        self.wrap(|items| Items::Moved(items, Add, count))
            .only_if(builder, remains)
            .shorten(builder, Sub, count)
    }

    fn step_by(self, builder: &mut Builder, step: Operand) -> Self {
        self.wrap(|items| Items::Moved(items, Mul, step))
            .shorten(builder, Div, step)
    }
}

fn iterate_range(
    emitter: &mut Emitter,
    start: Operand,
    end: Operand,
    inclusive: bool,
) -> LowerResult<IndexedIterator> {
    let ty = start.ty();
    if !ty.is_integer() {
        return Err(emitter.ill_typed());
    }
    let any = compare_scalars(
        emitter,
        if inclusive {
            Comparison::Le
        } else {
            Comparison::Lt
        },
        start,
        end,
    )?;
    let excluded = u64::from(!inclusive);
    let non_negative =
        emitter.builder.is_non_negative(start) && emitter.builder.is_non_negative(end);
    let max = if non_negative {
        emitter.builder.max(end).saturating_sub(excluded)
    } else {
        u64::MAX
    };

    let distance = emitter.builder.arithmetic(Sub, end, start);
    let last = emitter.builder.with_constant(Sub, distance, excluded);
    let last = emitter.builder.cast(last, ty.unsigned());
    let last = emitter.builder.cast(
        last,
        if max <= u32::MAX.into() || ty.bytes() < 8 {
            Scalar::U32
        } else {
            Scalar::Usize
        },
    );
    let last = emitter.builder.at_most(last, max);
    Ok(IndexedIterator {
        any,
        last,
        items: Items::Numbers {
            start,
            end: (!inclusive).then_some(end),
            max,
        },
    })
}

/// Applies an operator whose result is at most `a`, and gives it the type of `a`.
fn on_positions(builder: &mut Builder, op: Arithmetic, a: Operand, b: Operand) -> Operand {
    let wide_a = builder.cast(a, Scalar::Usize);
    let wide_b = builder.cast(b, Scalar::Usize);
    let result = builder.arithmetic(op, wide_a, wide_b);
    let result = builder.cast(result, a.ty());
    builder.at_most(result, builder.max(a))
}

/// Takes an outermost `step_by` off, so that the loop can add instead of dividing and multiplying.
pub(super) fn split_stride<'w>(
    builder: &mut Builder,
    iterator: &'w IndexedIterator,
) -> (&'w IndexedIterator, Operand) {
    let ty = iterator.last.ty();
    match &iterator.items {
        Items::Moved(inner, Mul, step) if builder.max(*step) <= ty.max() => {
            (inner, builder.cast(*step, ty))
        }
        _ => (iterator, Operand::integer(ty, 1)),
    }
}

/// The item at a position up to `iterator.last`. Where there is none, the innermost loop goes on.
pub(super) fn item_at(
    lowerer: &mut Lowerer,
    iterator: &IndexedIterator,
    position: Operand,
) -> LowerResult {
    let position = lowerer.emitter.builder.cast(position, iterator.last.ty());
    Ok(match &iterator.items {
        Items::Numbers { start, end, max } => {
            // A `usize` that fits 32 bits is counted there.
            let narrow = lowerer
                .emitter
                .builder
                .narrowed(*start)
                .filter(|_| *max <= u32::MAX.into());
            let first = narrow.unwrap_or(*start);
            let offset = lowerer.emitter.builder.cast(position, first.ty());
            let number = lowerer.emitter.builder.arithmetic(Add, first, offset);
            let number = lowerer.emitter.builder.at_most(number, *max);
            let number = lowerer.emitter.builder.cast(number, start.ty());
            if let Some(end) = end {
                // This is the very test that `x[i]` would make in `for i in 0..x.len()`.
                let is_below = lowerer
                    .emitter
                    .builder
                    .compare(Comparison::Lt, number, *end);
                lowerer.emitter.builder.assume(is_below);
            }
            number.into()
        }
        Items::Elements(place, indices) => {
            let index = match indices.items {
                Items::Numbers { start, .. } if start.constant() == Some(0) => position.into(),
                _ => item_at(lowerer, indices, position)?,
            };
            let index = as_scalar(&mut lowerer.emitter, &index)?;
            element_at(&mut lowerer.emitter, place, index)?.into()
        }
        Items::Copied(inner) => match item_at(lowerer, inner, position)? {
            Value::Ref(place) => read_place(&mut lowerer.emitter, &place)?,
            _ => return Err(lowerer.ill_typed()),
        },
        Items::Enumerated(inner, first) => {
            let offset = lowerer.emitter.builder.cast(position, Scalar::Usize);
            let count = lowerer.emitter.builder.arithmetic(Add, offset, *first);
            vec![count.into(), item_at(lowerer, inner, position)?].into()
        }
        Items::Zipped(left, right) => vec![
            item_at(lowerer, left, position)?,
            item_at(lowerer, right, position)?,
        ]
        .into(),
        Items::Mapped(inner, map, from) => {
            let item = item_at(lowerer, inner, position)?;
            invoke_closure(lowerer, map, *from, vec![item])?
        }
        Items::Filtered(inner, test, from, ty) => {
            let item = item_at(lowerer, inner, position)?;
            let place = declare_variable(&mut lowerer.emitter, *from, ty, item.clone())?;
            let passes = invoke_closure(lowerer, test, *from, vec![place.into()])?;
            let passes = as_scalar(&mut lowerer.emitter, &passes)?;
            skip_unless(lowerer, passes)?;
            item
        }
        Items::Reversed(inner) => {
            let position = lowerer
                .emitter
                .builder
                .arithmetic(Sub, inner.last, position);
            item_at(lowerer, inner, position)?
        }
        Items::Moved(inner, op, amount) => {
            // An amount too large for the type is a step that is never taken.
            let amount = lowerer.emitter.builder.cast(*amount, position.ty());
            let position = lowerer.emitter.builder.arithmetic(*op, position, amount);
            item_at(lowerer, inner, position)?
        }
    })
}

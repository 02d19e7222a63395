//! Iterators, as a count and a function from a position to its item. They have no state.

use std::rc::Rc;

use super::LowerResult;
use super::closure::invoke_closure;
use super::context::Lowerer;
use super::emitter::Emitter;
use super::expr::as_scalar;
use super::loops::skip_unless;
use super::pattern::compare_scalars;
use super::place::{declare_variable, element_at, len_of, read_place};
use super::value::{Origin, Place, Value};
use crate::ir::{Builder, Operand};
use crate::scalar::Arithmetic::{self, Add, And, Div, Min, Mul, Sub};
use crate::scalar::{Comparison, Scalar};
use crate::ty::Type;

#[derive(Debug, PartialEq)]
pub(super) struct IndexedIterator {
    /// Whether there is any item. Nothing else here has a meaning without one.
    pub(super) any: Operand,
    /// The position of the last item, a `u32` or a `usize`. A count could overflow.
    pub(super) last: Operand,
    items: Items,
    access: Access,
}

#[derive(Debug, PartialEq)]
enum Items {
    /// Each is at most `max`, and less than `end` if the range has one.
    Numbers {
        start: Operand,
        end: Option<Operand>,
        max: u64,
    },
    Elements(Place),
    Copied(Rc<IndexedIterator>),
    Enumerated(Rc<IndexedIterator>),
    Zipped(Rc<IndexedIterator>, Rc<IndexedIterator>),
    Reversed(Rc<IndexedIterator>),
    /// The inner iterator, at the position combined with this operand.
    Moved(Rc<IndexedIterator>, Arithmetic, Operand),
    /// With a closure, and the call that gave it.
    Mapped(Rc<IndexedIterator>, Value, Origin),
    /// Likewise, and with the type of the items.
    Filtered(Rc<IndexedIterator>, Value, Origin, Type),
}

/// How the items can be reached, from the most freely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    ByPosition,
    /// Rust would run a closure, which may write or panic, also for the items that are passed over.
    EveryItem,
    /// Some positions have no item.
    WithGaps,
}

impl IndexedIterator {
    /// `start..`, which wraps in a release build.
    pub(super) fn endless(start: Operand) -> Self {
        Self {
            any: Operand::bool(true),
            last: Operand::usize(u64::MAX),
            items: Items::Numbers {
                start,
                end: None,
                max: u64::MAX,
            },
            access: Access::ByPosition,
        }
    }
}

impl From<IndexedIterator> for Value {
    fn from(iterator: IndexedIterator) -> Self {
        Self::Iterator(iterator.into())
    }
}

pub(super) fn iterate_elements(
    emitter: &mut Emitter,
    place: &Place,
) -> LowerResult<IndexedIterator> {
    let len = len_of(emitter, place)?;
    Ok(IndexedIterator {
        items: Items::Elements(place.clone()),
        ..iterate_range(emitter, Operand::usize(0), len, false)?
    })
}

/// Applies a method of `library/adapters.rs`, to an iterator whose items have this type.
pub(super) fn adapt(
    emitter: &mut Emitter,
    name: &str,
    inner: Rc<IndexedIterator>,
    item: &Type,
    argument: Option<&Value>,
    from: Origin,
) -> LowerResult<IndexedIterator> {
    let IndexedIterator {
        mut any,
        mut last,
        mut access,
        ..
    } = *inner;
    let mut tolerated = Access::WithGaps;
    let items = match (name, argument) {
        ("copied" | "cloned", None) => Items::Copied(inner),
        ("rev", None) => Items::Reversed(inner),
        ("project", Some(map)) => Items::Mapped(inner, map.clone(), from),
        ("map", Some(map)) => {
            access = access.max(Access::EveryItem);
            Items::Mapped(inner, map.clone(), from)
        }
        ("filter", Some(test)) => {
            access = Access::WithGaps;
            Items::Filtered(inner, test.clone(), from, item.clone())
        }
        ("enumerate", None) => {
            tolerated = Access::EveryItem;
            Items::Enumerated(inner)
        }
        ("zip", Some(Value::Iterator(other))) => {
            tolerated = Access::ByPosition;
            access = access.max(other.access);
            any = emitter.builder.arithmetic(And, any, other.any);
            last = on_positions(&mut emitter.builder, Min, last, other.last);
            Items::Zipped(inner, other.clone())
        }
        (_, Some(&Value::Scalar(count))) => {
            tolerated = Access::ByPosition;
            let (op, amount);
            (any, last, op, amount) = select_positions(emitter, name, &inner, count)?;
            Items::Moved(inner, op, amount)
        }
        _ => return Err(emitter.ill_typed()),
    };
    if access > tolerated {
        let earlier = if access == Access::WithGaps {
            "filter"
        } else {
            "map"
        };
        return Err(emitter.unsupported(format!(
            "in GPU code `{name}` cannot follow `{earlier}`; put it first, or write a `for` loop"
        )));
    }
    Ok(IndexedIterator {
        any,
        last,
        items,
        access,
    })
}

/// For `step_by`, `take` and `skip`: the new `any` and `last`, and how a position is moved.
fn select_positions(
    emitter: &mut Emitter,
    name: &str,
    inner: &IndexedIterator,
    count: Operand,
) -> LowerResult<(Operand, Operand, Arithmetic, Operand)> {
    let nonzero = compare_scalars(emitter, Comparison::Ne, count, Operand::usize(0))?;
    Ok(match name {
        "step_by" => {
            emitter.check(nonzero, "`step_by` needs a step that is not zero")?;
            (
                inner.any,
                on_positions(&mut emitter.builder, Div, inner.last, count),
                Mul,
                count,
            )
        }
        "take" => {
            let any = emitter.builder.arithmetic(And, inner.any, nonzero);
            let most = emitter.builder.with_constant(Sub, count, 1);
            (
                any,
                on_positions(&mut emitter.builder, Min, inner.last, most),
                Add,
                Operand::usize(0),
            )
        }
        _ => {
            let wide_last = emitter.builder.cast(inner.last, Scalar::Usize);
            let remains = emitter.builder.compare(Comparison::Le, count, wide_last);
            let any = emitter.builder.arithmetic(And, inner.any, remains);
            (
                any,
                on_positions(&mut emitter.builder, Sub, inner.last, count),
                Add,
                count,
            )
        }
    })
}

pub(super) fn iterate_range(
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
        access: Access::ByPosition,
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
        Items::Elements(place) => element_at(&mut lowerer.emitter, place, position)?.into(),
        Items::Copied(inner) => match item_at(lowerer, inner, position)? {
            Value::Ref(place) => read_place(&mut lowerer.emitter, &place)?,
            _ => return Err(lowerer.ill_typed()),
        },
        Items::Enumerated(inner) => vec![
            lowerer.emitter.builder.cast(position, Scalar::Usize).into(),
            item_at(lowerer, inner, position)?,
        ]
        .into(),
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

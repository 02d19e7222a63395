//! Iterators as values, and the choice of the library function that advances one.
//!
//! An iterator is an aggregate: a [`Value::Iterator`] that says what kind it is, and then its state,
//! much as in Rust. `x.iter().skip(2)` is
//!
//! ```text
//! (Skip, (Elements, &x, (0, x.len())), 2)
//! ```
//!
//! A range is a struct of the library's, and the only iterator that has no such tag.
//!
//! The types do not tell the kinds apart, but the values do, and every call is inlined. So each
//! operation on an iterator is sent at compile time to the library function of its kind, as
//! `library/iter/protocol.rs` describes. The state lives in variables like any other, and folds to
//! constants where it can.

use std::rc::Rc;

use super::LowerResult;
use super::call::inline_call;
use super::context::Lowerer;
use super::data::require_plain_clone;
use super::flow::select_element;
use super::for_loop::yield_item;
use super::place::{element_at, len_of, part_of, read_place};
use super::value::{Origin, Place, Value};
use crate::ir::Operand;
use crate::library::LibraryFile;
use crate::ty::{Instance, Type};

/// The tag of an iterator.
#[derive(Debug)]
pub(super) struct Tag {
    kind: Kind,
    /// The constructor's generic arguments, which are also those of the operations.
    generics: Vec<Type>,
    /// The call that made it.
    origin: Origin,
}

/// Two iterators of one type can meet in a variable, wherever they were made.
impl PartialEq for Tag {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.generics == other.generics
    }
}

/// Lists each kind with its constructor, and the prefix of its operations.
macro_rules! kinds {
    ($($kind:ident: $($constructor:literal)|* => $prefix:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Kind {
            $($kind,)*
        }

        impl Kind {
            fn made_by(constructor: &str) -> Option<Self> {
                match constructor {
                    $($($constructor => Some(Self::$kind),)*)*
                    _ => None,
                }
            }

            fn prefix(self) -> &'static str {
                match self {
                    $(Self::$kind => $prefix,)*
                }
            }
        }
    };
}

kinds! {
    Range: => "range",
    Inclusive: => "inclusive",
    Endless: => "endless",
    Elements: "iter" | "iter_mut" => "elements",
    Array: "from_array" => "array",
    Borrowed: "borrowed" => "borrowed",
    Own: "from_own" => "own",
    Copied: "copied" => "copied",
    Project: "project" => "project",
    ExactChunks: "exact_chunks" => "exact_chunks",
    Rev: "rev" => "rev",
    Enumerate: "enumerate_from" => "enumerate",
    Skip: "skip" => "skip",
    Take: "take_at_most" => "take",
    StepBy: "step_by_after" => "step_by",
    Zip: "zip_measured" => "zip",
    Map: "map" => "map",
    Inspect: "map_untrusted" => "map",
    Filter: "filter" => "filter",
    Scan: "scan" => "scan",
    TakeWhile: "take_while_unless" => "take_while",
    SkipWhile: "skip_while_unless" => "skip_while",
    Peekable: "peekable_with" => "peekable",
    Fuse: "fuse_unless" => "fuse",
    Chain: "chain_unless" => "chain",
    Flatten: "flatten_between" => "flatten",
    Cycle: "cycle_from" => "cycle",
}

/// An iterator's value, taken apart.
#[derive(Clone, Copy)]
pub(super) struct Adapter<'v> {
    pub(super) kind: Kind,
    tag: Option<&'v Tag>,
    /// The constructor's arguments, as they are now.
    pub(super) state: &'v [Value],
}

impl<'v> Adapter<'v> {
    pub(super) fn of(value: &'v Value) -> Option<Self> {
        let Value::Aggregate(parts) = value else {
            return None;
        };
        let (kind, tag, state) = match parts.as_slice() {
            [Value::Iterator(tag), state @ ..] => (tag.kind, Some(&**tag), state),
            fields @ [Value::Scalar(_)] => (Kind::Endless, None, fields),
            fields @ [Value::Scalar(_), _] => (Kind::Range, None, fields),
            fields @ [Value::Scalar(_), _, _] => (Kind::Inclusive, None, fields),
            _ => return None,
        };
        Some(Self { kind, tag, state })
    }

    pub(super) fn origin(self) -> Option<Origin> {
        Some(self.tag?.origin)
    }

    pub(super) fn generics(self) -> Vec<Type> {
        match (self.tag, self.state) {
            (Some(tag), _) => tag.generics.clone(),
            (None, [Value::Scalar(start), ..]) => vec![start.ty().into()],
            _ => Vec::new(),
        }
    }

    /// Whether the flag that ends its state is known to be set.
    pub(super) fn is_marked(self) -> bool {
        self.state.last() == Some(&Operand::bool(true).into())
    }

    /// The iterators that it takes its items from.
    pub(super) fn inputs(self) -> impl Iterator<Item = Self> {
        use Kind::*;
        let count = match self.kind {
            Range | Inclusive | Endless | Elements | Array | Borrowed | Own => 0,
            Zip | Chain | Cycle => 2,
            _ => 1,
        };
        self.state.iter().take(count).filter_map(Self::of)
    }

    /// Whether nobody can tell which of its items have been made.
    pub(super) fn is_pure(self) -> bool {
        use Kind::*;
        let runs_closures = matches!(
            self.kind,
            Own | Map | Inspect | Filter | Scan | TakeWhile | SkipWhile | Flatten
        );
        !runs_closures && self.kind != Borrowed && self.inputs().all(Self::is_pure)
    }

    /// Whether Rust's own has `TrustedRandomAccess`. This and the next two decide whether a `zip`
    /// takes one item more from its left side.
    fn has_random_access(self) -> bool {
        self.kind != Kind::Array
            && self.can_have_random_access()
            && self.inputs().all(Self::has_random_access)
    }

    /// `TrustedRandomAccessNoCoerce`, which an array has too.
    fn has_random_access_in_folds(self) -> bool {
        self.can_have_random_access() && self.inputs().all(Self::has_random_access_in_folds)
    }

    fn can_have_random_access(self) -> bool {
        use Kind::*;
        matches!(
            self.kind,
            Range | Elements | Array | Copied | Project | ExactChunks
        ) || matches!(self.kind, Map | Enumerate | Skip | Fuse | Zip)
    }

    /// `TrustedLen`.
    fn has_trusted_len(self) -> bool {
        use Kind::*;
        match self.kind {
            Borrowed => self.is_marked(),
            Own | Inspect | Filter | Scan | TakeWhile | SkipWhile | Flatten | Cycle => false,
            Skip | StepBy => self.inputs().all(Self::has_random_access),
            _ => self.inputs().all(Self::has_trusted_len),
        }
    }

    /// The function that does an operation for this kind.
    pub(super) fn operation(self, lowerer: &mut Lowerer, name: &str) -> Option<Instance> {
        let name = format!("{}_{name}", self.kind.prefix());
        let function = lowerer.program.library(&[LibraryFile::Iterator], &name)?;
        Some((function, self.generics()))
    }
}

/// A function of `library/iter` with an empty body, or a slice's `iter`.
pub(super) fn lower_iterator_intrinsic(
    lowerer: &mut Lowerer,
    name: &str,
    generics: &[Type],
    from: Origin,
    args: &[Value],
) -> LowerResult {
    if let Some(kind) = Kind::made_by(name) {
        let generics = generics.to_vec();
        return construct(
            lowerer,
            Tag {
                kind,
                generics,
                origin: from,
            },
            args,
        );
    }
    match (name, generics, args) {
        ("yield_item", _, [item]) => yield_item(lowerer, item.clone()),
        ("folded", _, [items]) => Ok(folded(items)),
        ("choose_element", [element], [Value::Ref(array), Value::Scalar(index)]) => {
            choose_element(lowerer, array, element, *index)
        }
        (_, [item], [Value::Ref(place), args @ ..]) => {
            operate(lowerer, name, item, from, place, args)
        }
        _ => Err(lowerer.ill_typed()),
    }
}

fn construct(lowerer: &mut Lowerer, tag: Tag, args: &[Value]) -> LowerResult {
    let len = match (tag.kind, args) {
        (Kind::Elements, [Value::Ref(slice)]) => Some(len_of(&mut lowerer.emitter, slice)?),
        (Kind::Array, [Value::Aggregate(array)]) => Some(Operand::usize(array.len() as u64)),
        (Kind::Elements | Kind::Array, _) => return Err(lowerer.ill_typed()),
        _ => None,
    };
    let indices = len.map(|len| vec![Operand::usize(0).into(), len.into()].into());
    let mut parts = vec![Value::Iterator(Rc::new(tag))];
    parts.extend(args.iter().cloned().chain(indices));
    Ok(parts.into())
}

/// Does an operation on the iterator in `place`, whose items have the type `item`.
fn operate(
    lowerer: &mut Lowerer,
    name: &str,
    item: &Type,
    from: Origin,
    place: &Place,
    args: &[Value],
) -> LowerResult {
    let value = read_place(&mut lowerer.emitter, place)?;
    let adapter = Adapter::of(&value).ok_or_else(|| lowerer.ill_typed())?;
    let zero = Value::from(Operand::usize(0));
    let (name, args) = match (name, args) {
        ("is_pure", _) => return Ok(Operand::bool(adapter.is_pure()).into()),
        ("has_trusted_len", _) => return Ok(Operand::bool(adapter.has_trusted_len()).into()),
        ("has_random_access", _) => return Ok(Operand::bool(adapter.has_random_access()).into()),
        ("next_from", [back]) | ("advance", [back, _])
            if args.get(1).is_none_or(|n| *n == zero) =>
        {
            match adapter.operation(lowerer, "next") {
                Some(_) => ("next", vec![back.clone()]),
                None => ("nth", vec![back.clone(), zero]),
            }
        }
        ("advance" | "nth_from", _) => ("nth", args.to_vec()),
        _ => (name, args.to_vec()),
    };

    if let Some(function) = adapter.operation(lowerer, name) {
        let first = usize::from(adapter.tag.is_some());
        let state = (first..first + adapter.state.len())
            .map(|position| part_of(&mut lowerer.emitter, place, position).map(Value::from));
        let args = state
            .chain(args.into_iter().map(Ok))
            .collect::<LowerResult<_>>()?;
        return inline_call(lowerer, &function, from, args);
    }
    let function = default_operation(lowerer, name, item)?;
    inline_call(
        lowerer,
        &function,
        from,
        [vec![place.clone().into()], args].concat(),
    )
}

/// The function for the kinds that lack an operation. It takes the whole iterator.
pub(super) fn default_operation(
    lowerer: &mut Lowerer,
    name: &str,
    item: &Type,
) -> LowerResult<Instance> {
    let function = lowerer
        .program
        .library(&[LibraryFile::Iterator], &format!("default_{name}"));
    let message = "in GPU code this iterator lacks this method; write it as a `fn` or a loop";
    Ok((
        function.ok_or_else(|| lowerer.unsupported(message))?,
        vec![item.clone()],
    ))
}

/// Sets the last part of each `zip`, `take` and `flatten` that Rust's `fold` would reach, if that
/// would go by the lengths there.
fn folded(value: &Value) -> Value {
    use Kind::*;
    let (Some(adapter), Value::Aggregate(parts)) = (Adapter::of(value), value) else {
        return value.clone();
    };
    let (folded_inputs, is_marked) = match adapter.kind {
        Zip => (
            0,
            adapter.has_trusted_len() || adapter.has_random_access_in_folds(),
        ),
        Take => (0, adapter.inputs().all(Adapter::has_random_access)),
        Flatten => (1, true),
        Chain => (2, false),
        Copied | Project | Map | Inspect | Filter | Enumerate | Skip | SkipWhile | Peekable
        | Fuse => (1, false),
        _ => (0, false),
    };
    let mut parts = parts.to_vec();
    for input in parts.iter_mut().skip(1).take(folded_inputs) {
        *input = folded(input);
    }
    if is_marked && let Some(flag) = parts.last_mut() {
        *flag = Operand::bool(true).into();
    }
    parts.into()
}

/// Reads an element of an array that is part of an iterator, and so cannot move to memory.
fn choose_element(
    lowerer: &mut Lowerer,
    array: &Place,
    element: &Type,
    index: Operand,
) -> LowerResult {
    let emitter = &mut lowerer.emitter;
    let value = read_place(emitter, array)?;
    match &value {
        Value::Aggregate(elements) if value.is_constant() && element.layout().is_some() => {
            let ty = Type::array(element.clone(), Type::Const(elements.len() as u64));
            let place = element_at(emitter, &Place::Constant(value, ty), index)?;
            read_place(emitter, &place)
        }
        _ => select_element(emitter, array, index),
    }
}

/// Checks that cloning copies the values that an iterator owns, which its type does not show.
pub(super) fn require_plain_state(lowerer: &Lowerer, value: &Value) -> LowerResult<()> {
    match value {
        Value::Aggregate(parts) => parts
            .iter()
            .try_for_each(|it| require_plain_state(lowerer, it)),
        Value::Iterator(tag)
            if matches!(
                tag.kind,
                Kind::Array | Kind::Own | Kind::Scan | Kind::Peekable
            ) =>
        {
            require_plain_clone(lowerer, &tag.generics[0])
        }
        Value::Closure(closure) => closure
            .moved_types()
            .try_for_each(|ty| require_plain_clone(lowerer, ty)),
        _ => Ok(()),
    }
}

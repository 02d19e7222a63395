//! What inference concluded about the user's syntax, for rustc to confirm.
//!
//! Nodes are known by address, so the tree must stay in place until the notes are applied.

use std::collections::{BTreeSet, HashMap, HashSet};

use proc_macro2::{Span, TokenStream};
use syn::{Block, Expr, ExprMethodCall, Ident, PatIdent, Path};

use crate::scalar::Scalar;

#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) claims: HashMap<*const Expr, Claim>,
    /// For each index, whether it is a `usize` in every instance, as Rust's own slices demand.
    pub(crate) plain_indices: HashMap<*const Expr, bool>,
    /// The indices that go to an `impl` of `Index`, which are left as they were written.
    pub(crate) overloaded_indices: HashSet<*const Expr>,
    /// Names in refutable patterns that were taken as bindings, and not as constants.
    pub(crate) bindings: HashSet<*const PatIdent>,
    /// The names of the structs and enums that GPU code makes, and will never drop.
    pub(crate) undropped: HashSet<*const Ident>,
    /// The names of the structs and enums in the kernels' parameters.
    pub(crate) parameter_types: HashSet<*const Ident>,
    /// The bodies of functions that GPU code cannot use, which are left as they were written.
    pub(crate) host_only: HashSet<*const Block>,
    pub(crate) resolutions: Resolutions,
}

#[derive(Clone, Debug)]
pub(crate) enum Claim {
    /// The literal's own statement gives it this type.
    Forced(Scalar),
    /// The literal has this type by a later use, or by default.
    Inferred(Scalar),
    /// The callee is the function of this full path.
    Builtin(String),
}

/// What the names were taken to mean that a trait of the user's could have given another meaning.
#[derive(Default)]
pub(crate) struct Resolutions {
    pub(crate) methods: HashMap<*const ExprMethodCall, Method>,
    /// For each function that is named as in `f32::from`, its trait, or `None` if it is the type's own.
    pub(crate) functions: HashMap<*const Expr, Option<Path>>,
    /// The checks that begin each function or constant, by its name.
    pub(crate) checks: HashMap<*const Ident, Vec<Check>>,
    /// Each path that leads out of the attribute's item, and the full path of what it was taken to mean.
    pub(crate) names: BTreeSet<(Vec<String>, Vec<String>)>,
    /// The members of traits that an item of the same name on the type itself would hide.
    pub(crate) unhidden: Vec<TraitMember>,
    /// The names of the structs and enums that a [`Provider::Family`] must recognise.
    pub(crate) declared: HashSet<*const Ident>,
}

impl Resolutions {
    pub(crate) fn require(&mut self, item: &Ident, check: Check) {
        self.checks.entry(item).or_default().push(check);
    }
}

/// A function or constant that a type has from a trait.
pub(crate) struct TraitMember {
    /// The type, as it can be written beside the module's items.
    pub(crate) owner: TokenStream,
    pub(crate) name: Ident,
}

/// The method that a call was compiled as.
pub(crate) struct Method {
    /// How many references the search passes through to reach the method's type.
    pub(crate) references: usize,
    pub(crate) self_kind: SelfKind,
    pub(crate) unsizing: Unsizing,
    /// `None` if the receiver is certain to have the method.
    pub(crate) provider: Option<Provider>,
    /// A test of the receiver's type, where a type parameter and its argument could differ.
    pub(crate) receiver: Option<Provider>,
    /// The receiver starts with a name such as `None`, of which a copy would have no known type.
    pub(crate) starts_at_constructor: bool,
}

/// How a method takes `self`.
#[derive(Clone, Copy)]
pub(crate) enum SelfKind {
    Value,
    Shared,
    Unique,
    /// `&self`, of a trait that references have too, so that the outermost one is `self`.
    SharedOutermost,
}

/// What the receiver of a slice's method is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unsizing {
    /// The method is not a slice's.
    None,
    Slice,
    /// An array, or perhaps a slice: inference does not tell them apart after a branch.
    Array,
}

/// Where a method comes from, which says how to test that the receiver has it.
pub(crate) enum Provider {
    /// The type itself or, for a type parameter, its bounds.
    Type { arguments: usize },
    /// Whatever this type has, which is a number or a type parameter.
    Exactly(TokenStream),
    /// The standard library, if the type is of this family in `anywarp::kernel::confirm`.
    Family(&'static str),
    /// The trait of this name in `anywarp::kernel`, which must be in scope.
    Anywarp(&'static str),
    /// An `impl` of the type's own that the compiler has seen, and not one for another kind of reference.
    ImplInSight,
    /// An `impl` that was compiled, unless the `owner` has a method of that name itself.
    Trait {
        path: Path,
        owner: Option<Owner>,
        arguments: usize,
    },
}

/// A type, as it can stand before `::`.
pub(crate) enum Owner {
    Scalar(Scalar),
    /// A type parameter, or `Self`.
    Named(Ident),
    /// The path of a struct or an enum.
    Declared(TokenStream),
    Slice,
}

pub(crate) enum Check {
    /// The path is the trait that GPU code knows by this name.
    Trait(Path, String),
    /// The trait is in scope, so that any other with the same methods makes a call ambiguous.
    InScope(Path),
    /// The type has the constants of `Number`, and that trait is in scope.
    IsNumber(Scalar, Span),
    /// The constant is the type's own or, for a type parameter, that of a bound.
    OwnConstant(Owner, Ident),
    /// No other trait than this gives the type the constant.
    TraitConstant(Owner, Path, Ident),
}

//! What inference concluded about the user's syntax, for rustc to confirm.
//!
//! Nodes are known by address, so the tree must stay in place until the notes are applied.

use std::collections::{HashMap, HashSet};

use syn::{Block, Expr, Ident, PatIdent};

use crate::scalar::Scalar;

#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) claims: HashMap<*const Expr, Claim>,
    /// For each index, whether it is a `usize` in every instance, as Rust's own slices demand.
    pub(crate) plain_indices: HashMap<*const Expr, bool>,
    /// Names in refutable patterns that were taken as bindings, and not as constants.
    pub(crate) bindings: HashSet<*const PatIdent>,
    /// The names of the structs and enums that GPU code makes, and will never drop.
    pub(crate) undropped: HashSet<*const Ident>,
    /// The bodies of functions that GPU code cannot use, which are left as they were written.
    pub(crate) host_only: HashSet<*const Block>,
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

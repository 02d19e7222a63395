//! The variables and the labels that are in scope at a point of a body.

use proc_macro2::Span;
use syn::{Ident, Lifetime};

use crate::definition::Scope;
use crate::hir::{Label, LocalId};
use crate::syntax::{name_of, same_hygiene};
use crate::ty::Type;

/// The variables in scope, innermost last.
#[derive(Default)]
pub(super) struct VisibleVariables(Vec<VisibleVariable>);

struct VisibleVariable {
    name: String,
    span: Span,
    local: LocalId,
    scope: Scope,
}

impl VisibleVariables {
    pub(super) fn declare(&mut self, ident: &Ident, local: LocalId, scope: Scope) {
        self.0.push(VisibleVariable {
            name: name_of(ident),
            span: ident.span(),
            local,
            scope,
        });
    }

    /// The variable that `name` means where it is written at `span`, and the scope of items in
    /// which that variable was declared.
    pub(super) fn find(&self, name: &str, span: Span) -> Option<(LocalId, Scope)> {
        let candidates: Vec<_> = self.0.iter().rev().filter(|it| it.name == name).collect();
        // A `macro_rules!` macro and its caller can each have a variable of this name.
        let hygienic = match candidates.as_slice() {
            [_, _, ..] => candidates.iter().find(|it| same_hygiene(it.span, span)),
            _ => None,
        };
        hygienic
            .or(candidates.first())
            .map(|it| (it.local, it.scope))
    }

    /// Whether a variable of this name has exactly the hygiene of `span`.
    pub(super) fn is_certain(&self, name: &str, span: Span) -> bool {
        self.0
            .iter()
            .any(|it| it.name == name && same_hygiene(it.span, span))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }
}

/// What `break` and `return` can leave: first the function or closure, then its loops and blocks.
#[derive(Default)]
pub(super) struct LabelStack(Vec<LabelScope>);

struct LabelScope {
    name: Option<Lifetime>,
    is_loop: bool,
    /// The type of the value with which it is left.
    ty: Type,
}

impl LabelStack {
    /// Enters a function, a closure or a labelled block.
    pub(super) fn enter_block(&mut self, label: Option<&syn::Label>, ty: Type) {
        self.enter(label, false, ty);
    }

    pub(super) fn enter_loop(&mut self, label: Option<&syn::Label>, ty: Type) {
        self.enter(label, true, ty);
    }

    fn enter(&mut self, label: Option<&syn::Label>, is_loop: bool, ty: Type) {
        let name = label.map(|label| label.name.clone());
        self.0.push(LabelScope { name, is_loop, ty });
    }

    /// Leaves the innermost one, and returns its type.
    pub(super) fn exit(&mut self) -> Type {
        self.0.pop().map_or_else(Type::unit, |label| label.ty)
    }

    /// The label of this name or, without a name, the innermost loop.
    pub(super) fn find(&self, name: Option<&Lifetime>) -> Option<Label> {
        let is_meant = |label: &LabelScope| match (name, &label.name) {
            (None, _) => label.is_loop,
            (Some(used), Some(declared)) => {
                used == declared && same_hygiene(used.span(), declared.span())
            }
            (Some(_), None) => false,
        };
        self.0.iter().rposition(is_meant).map(Label)
    }

    pub(super) fn type_of(&self, label: Label) -> Option<&Type> {
        self.0.get(label.0).map(|scope| &scope.ty)
    }
}

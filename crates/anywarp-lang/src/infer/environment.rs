//! What written types and the names of items mean at one point of the source.

use std::{mem, ptr};

use proc_macro2::Span;
use syn::{Ident, ImplItem};

use super::assumptions::Assumptions;
use super::bounds::TraitRef;
use super::generics::{Generic, Generics};
use super::obligations::Obligation;
use super::table::{TypeTable, VariableKind};
use super::unsizing::UnsizedArgument;
use crate::definition::{Definition, Scope};
use crate::error::{Error, Result};
use crate::notes::Check;
use crate::program::{MAX_DEPTH, Program};
use crate::ty::Type;

/// All that a function needs if it resolves types, generics or `impl`s, and builds no expression.
pub(super) struct TypeEnvironment<'p, 'a> {
    pub(super) program: &'p mut Program<'a>,
    pub(super) table: TypeTable,
    pub(super) assumptions: Assumptions,
    pub(super) obligations: Vec<Obligation>,
    /// A literal may have got its type from the only `impl` that we can see. rustc may see more.
    pub(super) has_guessed_number: bool,
    pub(super) unsized_arguments: Vec<UnsizedArgument>,
    scope: Scope,
    /// The name of the function or constant whose code this is.
    item: Option<&'a Ident>,
    generics: Generics,
    /// How many types are being worked out, each inside the last.
    depth: usize,
}

impl<'p, 'a> TypeEnvironment<'p, 'a> {
    pub(super) fn new(program: &'p mut Program<'a>, scope: Scope, item: Option<&'a Ident>) -> Self {
        Self {
            program,
            table: TypeTable::default(),
            assumptions: Assumptions::default(),
            obligations: Vec::new(),
            has_guessed_number: false,
            unsized_arguments: Vec::new(),
            scope,
            item,
            generics: Generics::default(),
            depth: 0,
        }
    }

    pub(super) fn scope(&self) -> Scope {
        self.scope
    }

    pub(super) fn set_scope(&mut self, scope: Scope) {
        self.scope = scope;
    }

    pub(super) fn in_library(&self) -> bool {
        matches!(self.scope, Scope::Library(_))
    }

    /// Whether this is the code of one of that `impl`'s members.
    pub(super) fn is_within(&self, implementation: &syn::ItemImpl) -> bool {
        let mut names = implementation.items.iter().filter_map(|item| match item {
            ImplItem::Fn(function) => Some(&function.sig.ident),
            ImplItem::Const(constant) => Some(&constant.ident),
            _ => None,
        });
        names.any(|name| self.item.is_some_and(|item| ptr::eq(item, name)))
    }

    pub(super) fn generics(&self) -> &[Generic] {
        &self.generics.params
    }

    pub(super) fn generic(&self, name: &str) -> Option<&Generic> {
        self.generics.find(name)
    }

    pub(super) fn generics_mut(&mut self) -> &mut Generics {
        &mut self.generics
    }

    /// Runs `work`, and then undoes all that it has inferred.
    pub(super) fn probe<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let table = self.table.snapshot();
        let assumptions = self.assumptions.lengths();
        let obligations = mem::take(&mut self.obligations);
        let unsized_arguments = self.unsized_arguments.len();
        let result = work(self);
        self.table.roll_back(table);
        self.unsized_arguments.truncate(unsized_arguments);
        self.assumptions.truncate(assumptions);
        self.obligations = obligations;
        result
    }

    /// The trait with its arguments in full, as [`TypeTable::resolve`] gives them.
    pub(super) fn resolve_trait(&self, trait_ref: &TraitRef) -> TraitRef {
        let arguments = trait_ref.arguments.iter();
        TraitRef {
            item: trait_ref.item,
            arguments: arguments.map(|it| self.table.resolve(it)).collect(),
        }
    }

    /// Runs `work` as if inside another item.
    pub(super) fn within<T>(
        &mut self,
        scope: Scope,
        generics: Generics,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer_scope = mem::replace(&mut self.scope, scope);
        let outer_generics = mem::replace(&mut self.generics, generics);
        let result = work(self);
        self.scope = outer_scope;
        self.generics = outer_generics;
        result
    }

    /// Like [`Self::within`], for the definition of a type, which counts toward the depth.
    pub(super) fn within_type<T>(
        &mut self,
        scope: Scope,
        generics: Generics,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.depth += 1;
        let result = self.within(scope, generics, work);
        self.depth -= 1;
        result
    }

    /// Whether types nest so deeply that one of them must contain itself.
    pub(super) fn is_at_max_depth(&self) -> bool {
        self.depth >= MAX_DEPTH
    }

    /// Runs `work` in a copy that has type variables of its own, as a constant expression needs.
    pub(super) fn isolated<T>(
        &mut self,
        span: Span,
        work: impl FnOnce(TypeEnvironment<'_, 'a>) -> Result<T>,
    ) -> Result<T> {
        let mut generics = self.generics.clone();
        // Bounds refer to this table. With none, a new one serves, and is much cheaper.
        let has_bounds = !generics.bounds.is_empty() || generics.enclosing_trait.is_some();
        for generic in &mut generics.params {
            if !has_bounds || self.table.as_parameter(&generic.argument).is_none() {
                generic.argument = self.table.resolve(&generic.argument);
            }
        }
        self.program.nested(span, |program| {
            let mut env = TypeEnvironment {
                generics,
                ..TypeEnvironment::new(program, self.scope, self.item)
            };
            if has_bounds {
                env.table = self.table.clone();
                env.assumptions = self.assumptions.clone();
            }
            work(env)
        })
    }

    pub(super) fn fresh_type(&mut self) -> Type {
        self.table.fresh(VariableKind::Any)
    }

    pub(super) fn unify(&mut self, found: &Type, expected: &Type, span: Span) -> Result<()> {
        if self.table.unify(found, expected) {
            return Ok(());
        }
        let found = self.table.resolve(found);
        let expected = self.table.resolve(expected);
        Err(Error::ill_typed(
            span,
            format!("expected `{expected}`, found `{found}`; add a cast or a type"),
        ))
    }

    /// Has rustc confirm that the `impl` which this is, or stands in, is of that standard trait.
    pub(super) fn require_impl_of(&mut self, definition: Definition, of_trait: &str) {
        let implementation = definition.implementation();
        if let Some((_, path, _)) = implementation.and_then(|it| it.trait_.as_ref()) {
            let check = Check::Trait(path.clone(), of_trait.to_owned());
            let resolutions = &mut self.program.notes.resolutions;
            resolutions.require(definition.name, check);
        }
    }

    /// Leaves a check in the function or constant that is being typed.
    pub(super) fn require(&mut self, check: Check) {
        if let Some(item) = self.item
            && !self.in_library()
        {
            self.program.notes.resolutions.require(item, check);
        }
    }
}

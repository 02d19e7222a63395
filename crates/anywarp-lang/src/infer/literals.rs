//! The types of literals without a suffix: their defaults, and the notes by which rustc confirms them.

use super::table::TypeTable;
use crate::notes::{Claim, Notes};
use crate::scalar::Scalar;
use crate::ty::Type;

#[derive(Default)]
pub(super) struct LiteralTypes {
    literals: Vec<Literal>,
    indices: Vec<(*const syn::Expr, Type)>,
    signed: Vec<Type>,
    forces_none: bool,
}

struct Literal {
    syntax: *const syn::Expr,
    ty: Type,
    /// Whether its own statement gave it a type. This is `None` until the statement ends.
    is_forced: Option<bool>,
}

/// How many literals had been seen at some point.
#[derive(Clone, Copy, Default)]
pub(super) struct LiteralCount(usize);

impl LiteralTypes {
    pub(super) fn add(&mut self, syntax: *const syn::Expr, ty: Type) {
        self.literals.push(Literal {
            syntax,
            ty,
            is_forced: None,
        });
    }

    /// An integer that indexes a slice is a `usize`, unless something else decides.
    pub(super) fn add_index(&mut self, syntax: *const syn::Expr, ty: Type) {
        self.indices.push((syntax, ty));
    }

    /// An integer that is negated or tested for a negative sign cannot be meant as a `usize`.
    pub(super) fn add_signed(&mut self, ty: Type) {
        self.signed.push(ty);
    }

    /// No literal of this body is to get a suffix, because that could change what rustc makes of it.
    /// It would accept a method on a literal of unknown type, or choose another `impl`.
    pub(super) fn force_none(&mut self) {
        self.forces_none = true;
    }

    pub(super) fn count(&self) -> LiteralCount {
        LiteralCount(self.literals.len())
    }

    /// Leaves no notes for the literals since `start`.
    pub(super) fn forget_since(&mut self, start: LiteralCount) {
        self.literals.truncate(start.0);
    }

    /// Records which of the literals since `start` have a type by now.
    pub(super) fn end_statement(&mut self, start: LiteralCount, table: &TypeTable) {
        for literal in &mut self.literals[start.0..] {
            literal
                .is_forced
                .get_or_insert(table.kind(&literal.ty).is_none());
        }
    }

    /// Ends the body, and gives the integers that are still open their defaults.
    pub(super) fn apply_defaults(&mut self, table: &mut TypeTable) {
        self.end_statement(LiteralCount::default(), table);
        for ty in &self.signed {
            table.default_integer(ty, Scalar::I32);
        }
        for (_, ty) in &self.indices {
            table.default_integer(ty, Scalar::Usize);
        }
    }

    /// For a body that was refused, has every index converted, so that rustc accepts any integer.
    pub(super) fn note_indices(&self, notes: &mut Notes) {
        for (syntax, _) in &self.indices {
            notes.plain_indices.insert(*syntax, false);
        }
    }

    pub(super) fn write_notes(&self, table: &TypeTable, notes: &mut Notes) {
        for literal in &self.literals {
            let Some(scalar) = table.resolve(&literal.ty).as_scalar() else {
                continue;
            };
            let claim = if literal.is_forced == Some(true) && !self.forces_none {
                Claim::Forced(scalar)
            } else {
                Claim::Inferred(scalar)
            };
            notes.claims.insert(literal.syntax, claim);
        }
        for (syntax, ty) in &self.indices {
            *notes.plain_indices.entry(*syntax).or_insert(true) &= table.resolve(ty) == Type::USIZE;
        }
    }
}

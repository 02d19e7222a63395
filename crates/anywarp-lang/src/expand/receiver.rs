//! Takes a method's receiver apart, so that a probe can have its type without evaluating it twice.

use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;
use syn::Expr;

use crate::notes::Notes;

/// The expression under a place's fields, indices and dereferences.
pub(super) fn root_of(place: &mut Expr) -> &mut Expr {
    if projected(place).is_none() {
        return place;
    }
    match place {
        Expr::Field(syn::ExprField { base: inner, .. })
        | Expr::Index(syn::ExprIndex { expr: inner, .. })
        | Expr::Paren(syn::ExprParen { expr: inner, .. })
        | Expr::Unary(syn::ExprUnary { expr: inner, .. }) => root_of(inner),
        root => root,
    }
}

/// The variable or value at which a place starts. Parentheses around a value belong to that value.
fn projected(place: &Expr) -> Option<&Expr> {
    match place {
        Expr::Field(field) => Some(&field.base),
        Expr::Index(index) => Some(&index.expr),
        Expr::Unary(unary) if matches!(unary.op, syn::UnOp::Deref(_)) => Some(&unary.expr),
        Expr::Paren(paren) if projected(&paren.expr).is_some() || is_repeatable(&paren.expr) => {
            Some(&paren.expr)
        }
        _ => None,
    }
}

/// A place with the type of this one, which starts at `root` and repeats no index of a slice.
pub(super) fn same_type_as(
    place: &Expr,
    root: &TokenStream,
    notes: &Notes,
    span: Span,
) -> TokenStream {
    let Some(base) = projected(place).map(|base| same_type_as(base, root, notes, span)) else {
        return root.clone();
    };
    match place {
        Expr::Field(syn::ExprField { member, .. }) => quote_spanned!(span=> #base.#member),
        Expr::Index(syn::ExprIndex { index, .. })
            if notes
                .overloaded_indices
                .contains(&std::ptr::from_ref(&**index)) =>
        {
            quote_spanned!(span=> #base[#index])
        }
        Expr::Index(index) if matches!(*index.index, Expr::Range(_)) => {
            quote_spanned!(span=> #base[..])
        }
        Expr::Index(_) => quote_spanned!(span=> #base[0usize]),
        Expr::Unary(_) => quote_spanned!(span=> (*#base)),
        _ => base,
    }
}

/// Whether a second copy has the same type. An array of constants may be borrowed for longer than
/// a function's result could be.
pub(super) fn is_repeatable(root: &Expr) -> bool {
    match root {
        Expr::Path(_) => true,
        Expr::Lit(literal) => !literal.lit.suffix().is_empty(),
        Expr::Array(array) => !array.elems.is_empty() && array.elems.iter().all(is_constant),
        _ => false,
    }
}

fn is_constant(element: &Expr) -> bool {
    match element {
        Expr::Unary(unary) => is_constant(&unary.expr),
        _ => matches!(element, Expr::Lit(_)) && is_repeatable(element),
    }
}

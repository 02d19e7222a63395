//! What a `#[gpu]` item needs where it is defined.
//!
//! A kernel elsewhere compiles the item, but only here can rustc confirm what its names and types
//! mean. So the mark types each function and constant by itself, a generic one with stand-in
//! arguments, and the notes that this leaves go into the item.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::Parser;
use syn::{Attribute, Item};

use super::{exchange, user_macros};
use crate::definition::{ItemId, Syntax};
use crate::error::Error;
use crate::infer;
use crate::program::Program;
use crate::sources::{Index, MarkId, attributes_of_mut};
use crate::syntax::name_of;

/// A function or a constant that GPU code cannot use.
pub(super) struct Refusal {
    name: String,
    error: Error,
    /// The mark is its own. A member of a marked `impl` or module may be meant for the host.
    is_reported: bool,
}

impl Refusal {
    /// The error to show where it is defined, if any.
    pub(super) fn into_report(self) -> Option<TokenStream> {
        let is_shown = self.is_reported && !self.error.ill_typed;
        is_shown.then(|| self.error.report.into_compile_error())
    }

    /// Its name, and the error to show if a kernel has compiled it all the same.
    pub(super) fn for_users(&self) -> (String, TokenStream) {
        (self.name.clone(), self.error.report.to_compile_error())
    }
}

/// Types these definitions of one marked item.
pub(super) fn check(program: &mut Program, ids: &[ItemId], is_reported: bool) -> Vec<Refusal> {
    let mut refusals = Vec::new();
    for &id in ids {
        let definition = program.item(id);
        let Err(error) = infer::type_alone(program, id) else {
            continue;
        };
        if let (Syntax::Function(_, block), false) = (definition.syntax, is_reported) {
            program.notes.host_only.insert(block);
        }
        refusals.push(Refusal {
            name: name_of(definition.name),
            error,
            is_reported,
        });
    }
    refusals
}

/// The rules of the step that gives a mark's items, or that expands its macro.
pub(super) fn export_rules(index: &Index, mark: MarkId, items: &[&Item]) -> TokenStream {
    if let [Item::Macro(definition)] = items
        && let Some(name) = &definition.ident
    {
        return user_macros::twins(name, definition.mac.tokens.clone());
    }
    let items = items.iter().filter(|item| !matches!(item, Item::Macro(_)));
    let items = items.map(|item| with_derives(item, index.earlier_derives(mark)));
    exchange::step_rule(TokenStream::new(), quote!({ #(#items)* }))
}

/// The item with the `#[derive]`s that rustc has taken off it.
pub(super) fn with_derives(item: &Item, derives: &str) -> Item {
    let mut item = item.clone();
    if let Some(attributes) = attributes_of_mut(&mut item) {
        attributes.extend(
            Attribute::parse_outer
                .parse_str(derives)
                .unwrap_or_default(),
        );
    }
    item
}

//! What the index keeps of an item that is marked `#[gpu]`.

use std::path::PathBuf;

use proc_macro2::{LineColumn, Span};
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Attribute, ImplItem, Item, TraitItem};

use super::ModuleId;
use super::mentions::Mentions;
use crate::syntax::{name_of, segments_of};

pub(super) struct Mark {
    pub(super) module: ModuleId,
    pub(super) file: PathBuf,
    /// That of its [anchor](anchor_of).
    pub(super) position: LineColumn,
    /// Tells it from every other mark of every crate, and is the same in each process.
    pub(super) key: String,
    /// The text of the `#[derive]`s that stand before the mark.
    pub(super) earlier_derives: String,
    pub(super) kind: MarkKind,
    pub(super) mentions: ItemMentions,
}

pub(super) enum MarkKind {
    /// An item that code reaches only by its name.
    Named(String),
    Alias(String),
    Enum {
        name: String,
        variants: Vec<String>,
    },
    Trait {
        name: String,
        members: Vec<String>,
    },
    Impl {
        of_trait: Option<Vec<String>>,
        /// The path of the type, if it has one.
        for_type: Option<Vec<String>>,
        members: Vec<String>,
    },
    /// A `macro_rules!` definition.
    Macro(String),
    /// A call of a macro, whose items are not known until it is expanded.
    MacroCall,
}

pub(super) struct ItemMentions {
    /// Without the bodies of the functions that run only in a kernel.
    pub(super) interface: Mentions,
    pub(super) whole: Mentions,
}

impl Mark {
    pub(super) fn name(&self) -> Option<&str> {
        match &self.kind {
            MarkKind::Named(name)
            | MarkKind::Alias(name)
            | MarkKind::Enum { name, .. }
            | MarkKind::Trait { name, .. } => Some(name),
            MarkKind::Impl { .. } | MarkKind::Macro(_) | MarkKind::MacroCall => None,
        }
    }

    pub(super) fn mentions_of(item: &Item) -> ItemMentions {
        let mut interface = item.clone();
        WithoutBodies.visit_item_mut(&mut interface);
        ItemMentions {
            interface: Mentions::of(interface.into_token_stream()),
            whole: Mentions::of(item.into_token_stream()),
        }
    }
}

impl MarkKind {
    pub(super) fn of(item: &Item) -> Self {
        match item {
            Item::Type(item) => Self::Alias(name_of(&item.ident)),
            Item::Enum(item) => Self::Enum {
                name: name_of(&item.ident),
                variants: item.variants.iter().map(|it| name_of(&it.ident)).collect(),
            },
            Item::Trait(item) => Self::Trait {
                name: name_of(&item.ident),
                members: item.items.iter().filter_map(trait_member_name).collect(),
            },
            Item::Impl(item) => Self::Impl {
                of_trait: item.trait_.as_ref().map(|(_, path, _)| segments_of(path)),
                for_type: match &*item.self_ty {
                    syn::Type::Path(ty) => Some(segments_of(&ty.path)),
                    _ => None,
                },
                members: item.items.iter().filter_map(impl_member_name).collect(),
            },
            Item::Macro(item) => match &item.ident {
                Some(name) => Self::Macro(name_of(name)),
                None => Self::MacroCall,
            },
            _ => Self::Named(name_in(item).map(name_of).unwrap_or_default()),
        }
    }
}

pub(crate) fn can_be_marked(item: &Item) -> bool {
    name_in(item).is_some() || matches!(item, Item::Impl(_) | Item::Macro(_))
}

/// The token by whose position an item is known both in its file and in its attribute's input.
pub(crate) fn anchor_of(item: &Item) -> Span {
    match (name_in(item), item) {
        (Some(name), _) => name.span(),
        (None, Item::Impl(item)) => item.impl_token.span,
        (None, Item::Macro(item)) => item.mac.bang_token.span,
        (None, Item::Mod(item)) => item.ident.span(),
        _ => item.span(),
    }
}

fn name_in(item: &Item) -> Option<&syn::Ident> {
    Some(match item {
        Item::Fn(it) => &it.sig.ident,
        Item::Const(it) => &it.ident,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Type(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        _ => return None,
    })
}

/// Gives `$body` the attributes of any kind of item that has some.
macro_rules! with_attributes {
    ($item:expr, $it:ident => $body:expr, else $none:expr) => {
        with_attributes!(@ $item, $it, $body, $none,
            Const Enum ExternCrate Fn ForeignMod Impl Macro Mod Static Struct Trait Type Union Use)
    };
    (@ $item:expr, $it:ident, $body:expr, $none:expr, $($kind:ident)*) => {
        match $item {
            $(Item::$kind($it) => $body,)*
            _ => $none,
        }
    };
}

pub(crate) fn attributes_of(item: &Item) -> &[Attribute] {
    with_attributes!(item, it => &it.attrs, else &[])
}

pub(crate) fn attributes_of_mut(item: &mut Item) -> Option<&mut Vec<Attribute>> {
    with_attributes!(item, it => Some(&mut it.attrs), else None)
}

fn trait_member_name(member: &TraitItem) -> Option<String> {
    match member {
        TraitItem::Fn(it) => Some(name_of(&it.sig.ident)),
        TraitItem::Const(it) => Some(name_of(&it.ident)),
        _ => None,
    }
}

fn impl_member_name(member: &ImplItem) -> Option<String> {
    match member {
        ImplItem::Fn(it) => Some(name_of(&it.sig.ident)),
        ImplItem::Const(it) => Some(name_of(&it.ident)),
        _ => None,
    }
}

/// Empties each function but a `const fn`, which may be needed for the length of an array.
struct WithoutBodies;

impl VisitMut for WithoutBodies {
    fn visit_item_fn_mut(&mut self, function: &mut syn::ItemFn) {
        if function.sig.constness.is_none() {
            function.block.stmts.clear();
        }
    }

    fn visit_impl_item_fn_mut(&mut self, function: &mut syn::ImplItemFn) {
        if function.sig.constness.is_none() {
            function.block.stmts.clear();
        }
    }

    fn visit_trait_item_fn_mut(&mut self, function: &mut syn::TraitItemFn) {
        function.default = None;
    }
}

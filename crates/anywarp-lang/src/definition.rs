//! An item as GPU code sees it, whether it stands alone, in an `impl` or in a trait.

use syn::punctuated::Punctuated;
use syn::{Attribute, FnArg, ImplItem, Item, ItemImpl, ItemTrait, Meta, Token, TraitItem};
use syn::{TypeParamBound, Visibility};

use crate::error::{Error, Result};
use crate::library::LibraryFile;

/// A type that is bounded by one of these, with its `Item`, is an iterator to GPU code.
pub(crate) const ITERATOR_TRAITS: [&str; 4] = [
    "Iterator",
    "DoubleEndedIterator",
    "ExactSizeIterator",
    "IntoIterator",
];

/// The position of a definition among those of a `Program`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ItemId(pub(crate) usize);

/// Where names are looked up. A user scope has a greater number than those around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Library(LibraryFile),
    User(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Definition<'a> {
    pub(crate) syntax: Syntax<'a>,
    pub(crate) name: &'a syn::Ident,
    pub(crate) attributes: &'a [Attribute],
    pub(crate) scope: Scope,
    pub(crate) owner: Option<Container<'a>>,
    /// It is the library's, and not for users to call.
    pub(crate) is_internal: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Syntax<'a> {
    Function(&'a syn::Signature, &'a syn::Block),
    Constant(&'a syn::Type, &'a syn::Expr),
    Static,
    Alias(&'a syn::ItemType),
    Struct(&'a syn::ItemStruct),
    Enum(&'a syn::ItemEnum),
    Trait(&'a ItemTrait),
    /// The `impl` of a trait, which has that trait's name.
    Impl(&'a ItemImpl),
    /// A trait's function that has no default.
    RequiredFunction(&'a syn::Signature),
    /// A trait's constant that has no default.
    RequiredConstant(&'a syn::Type),
}

/// What an associated function or constant stands in.
#[derive(Clone, Copy)]
pub(crate) enum Container<'a> {
    Impl(&'a ItemImpl),
    Trait(ItemId, &'a ItemTrait),
}

impl<'a> Definition<'a> {
    /// `None` for the kinds of item that GPU code cannot name.
    pub(crate) fn of(item: &'a Item, scope: Scope) -> Option<Self> {
        let (syntax, name, attributes) = match item {
            Item::Fn(it) => (
                Syntax::Function(&it.sig, &it.block),
                &it.sig.ident,
                &it.attrs,
            ),
            Item::Const(it) => (Syntax::Constant(&it.ty, &it.expr), &it.ident, &it.attrs),
            // Nothing can change it, and GPU code cannot compare addresses.
            Item::Static(it) if matches!(it.mutability, syn::StaticMutability::None) => {
                (Syntax::Constant(&it.ty, &it.expr), &it.ident, &it.attrs)
            }
            Item::Static(it) => (Syntax::Static, &it.ident, &it.attrs),
            Item::Type(it) => (Syntax::Alias(it), &it.ident, &it.attrs),
            Item::Struct(it) => (Syntax::Struct(it), &it.ident, &it.attrs),
            Item::Enum(it) => (Syntax::Enum(it), &it.ident, &it.attrs),
            Item::Trait(it) => (Syntax::Trait(it), &it.ident, &it.attrs),
            Item::Impl(it) => {
                let (_, path, _) = it.trait_.as_ref()?;
                (Syntax::Impl(it), &path.segments.last()?.ident, &it.attrs)
            }
            _ => return None,
        };
        let is_private = matches!(item, Item::Fn(it) if matches!(it.vis, Visibility::Inherited));
        Some(Self {
            syntax,
            name,
            attributes,
            scope,
            owner: None,
            is_internal: is_private && matches!(scope, Scope::Library(_)),
        })
    }

    /// The functions and constants of an `impl`.
    pub(crate) fn members(owner: &'a ItemImpl, scope: Scope) -> impl Iterator<Item = Self> {
        owner.items.iter().filter_map(move |member| {
            let (syntax, name, attributes) = match member {
                ImplItem::Fn(it) => (
                    Syntax::Function(&it.sig, &it.block),
                    &it.sig.ident,
                    &it.attrs,
                ),
                ImplItem::Const(it) => (Syntax::Constant(&it.ty, &it.expr), &it.ident, &it.attrs),
                _ => return None,
            };
            Some(Self {
                syntax,
                name,
                attributes,
                scope,
                owner: Some(Container::Impl(owner)),
                is_internal: false,
            })
        })
    }

    /// The functions and constants that the trait `id` declares.
    pub(crate) fn trait_members(
        id: ItemId,
        owner: &'a ItemTrait,
        scope: Scope,
    ) -> impl Iterator<Item = Self> {
        owner.items.iter().filter_map(move |member| {
            let (syntax, name, attributes) = match member {
                TraitItem::Fn(it) => {
                    let syntax = match &it.default {
                        Some(block) => Syntax::Function(&it.sig, block),
                        None => Syntax::RequiredFunction(&it.sig),
                    };
                    (syntax, &it.sig.ident, &it.attrs)
                }
                TraitItem::Const(it) => {
                    let syntax = match &it.default {
                        Some((_, value)) => Syntax::Constant(&it.ty, value),
                        None => Syntax::RequiredConstant(&it.ty),
                    };
                    (syntax, &it.ident, &it.attrs)
                }
                _ => return None,
            };
            Some(Self {
                syntax,
                name,
                attributes,
                scope,
                owner: Some(Container::Trait(id, owner)),
                is_internal: false,
            })
        })
    }

    /// The `impl` that it is, or that it stands in.
    pub(crate) fn implementation(&self) -> Option<&'a ItemImpl> {
        match (self.syntax, self.owner) {
            (Syntax::Impl(it), _) | (_, Some(Container::Impl(it))) => Some(it),
            _ => None,
        }
    }

    /// The trait that declares it.
    pub(crate) fn declaring_trait(&self) -> Option<ItemId> {
        match self.owner {
            Some(Container::Trait(id, _)) => Some(id),
            _ => None,
        }
    }

    /// Whether `Self` is its first generic parameter, as it is of a trait and of a trait's members.
    pub(crate) fn has_self_parameter(&self) -> bool {
        matches!(self.syntax, Syntax::Trait(_)) || self.declaring_trait().is_some()
    }

    /// Its signature, if it is a function, with or without a body.
    pub(crate) fn signature(&self) -> Option<&'a syn::Signature> {
        match self.syntax {
            Syntax::Function(signature, _) | Syntax::RequiredFunction(signature) => Some(signature),
            _ => None,
        }
    }

    /// Its own generic parameters, which a turbofish gives.
    pub(crate) fn own_generics(&self) -> Option<&'a syn::Generics> {
        match self.syntax {
            Syntax::Function(signature, _) | Syntax::RequiredFunction(signature) => {
                Some(&signature.generics)
            }
            Syntax::Alias(alias) => Some(&alias.generics),
            Syntax::Struct(data) => Some(&data.generics),
            Syntax::Enum(data) => Some(&data.generics),
            Syntax::Trait(declared) => Some(&declared.generics),
            Syntax::Impl(implementation) => Some(&implementation.generics),
            Syntax::Constant(..) | Syntax::RequiredConstant(_) | Syntax::Static => None,
        }
    }

    /// The generic parameters of its `impl` or its trait.
    pub(crate) fn inherited_generics(&self) -> Option<&'a syn::Generics> {
        self.owner.map(|owner| match owner {
            Container::Impl(implementation) => &implementation.generics,
            Container::Trait(_, declared) => &declared.generics,
        })
    }

    /// Those that it inherits, and then its own.
    pub(crate) fn all_generics(&self) -> impl Iterator<Item = &'a syn::Generics> + use<'a> {
        self.inherited_generics()
            .into_iter()
            .chain(self.own_generics())
    }

    /// Each `impl Trait` among its parameters, but for closures and iterators, whose bounds say
    /// all about their types.
    pub(crate) fn anonymous_generics(
        &self,
    ) -> impl Iterator<Item = &'a syn::TypeImplTrait> + use<'a> {
        self.signature()
            .into_iter()
            .flat_map(|signature| &signature.inputs)
            .map(input_type)
            .filter_map(anonymous_in)
    }

    pub(crate) fn is_generic(&self) -> bool {
        self.has_self_parameter()
            || self.anonymous_generics().next().is_some()
            || self.all_generics().any(|generics| {
                generics.type_params().next().is_some() || generics.const_params().next().is_some()
            })
    }

    /// The last segment of each path in its attributes of this name, such as `derive`.
    pub(crate) fn listed_in(&self, name: &str) -> Vec<String> {
        listed_paths(self.attributes, name)
            .filter_map(|path| Some(path.segments.last()?.ident.to_string()))
            .collect()
    }

    /// What `#[repr(align(N))]` asks for, or 1.
    pub(crate) fn least_align(&self) -> u64 {
        let reprs = self
            .attributes
            .iter()
            .filter(|it| it.path().is_ident("repr"));
        let lists = reprs
            .flat_map(|it| it.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated));
        let alignments = lists.flatten().filter_map(|meta| {
            let list = meta
                .require_list()
                .ok()
                .filter(|it| it.path.is_ident("align"))?;
            list.parse_args::<syn::LitInt>().ok()?.base10_parse().ok()
        });
        alignments.fold(1, u64::max)
    }

    pub(crate) fn refuse_cfg(&self) -> Result<()> {
        refuse_cfg(self.attributes)?;
        match self.owner {
            Some(Container::Impl(implementation)) => refuse_cfg(&implementation.attrs),
            Some(Container::Trait(_, declared)) => refuse_cfg(&declared.attrs),
            None => Ok(()),
        }
    }
}

/// The paths in the attributes of this name, such as `derive`.
pub(crate) fn listed_paths(
    attributes: &[Attribute],
    name: &str,
) -> impl Iterator<Item = syn::Path> {
    let named = attributes.iter().filter(move |it| it.path().is_ident(name));
    named
        .flat_map(arguments_of)
        .map(|entry| entry.path().clone())
}

pub(crate) fn input_type(input: &FnArg) -> &syn::Type {
    match input {
        FnArg::Receiver(receiver) => &receiver.ty,
        FnArg::Typed(input) => &input.ty,
    }
}

fn anonymous_in(ty: &syn::Type) -> Option<&syn::TypeImplTrait> {
    match ty {
        syn::Type::Reference(reference) => anonymous_in(&reference.elem),
        syn::Type::Slice(slice) => anonymous_in(&slice.elem),
        syn::Type::ImplTrait(anonymous)
            if let Some(TypeParamBound::Trait(first)) = anonymous.bounds.first() =>
        {
            let name = &first.path.segments.last()?.ident;
            let has_shape = ["Fn", "FnMut", "FnOnce"]
                .iter()
                .chain(&ITERATOR_TRAITS)
                .any(|it| name == it);
            (!has_shape).then_some(anonymous)
        }
        _ => None,
    }
}

/// rustc applies `#[cfg]` after this macro, to code that has by then become PTX.
pub(crate) fn refuse_cfg(attributes: &[Attribute]) -> Result<()> {
    match attributes.iter().find(|it| is_conditional(&it.meta)) {
        Some(attribute) => {
            let message = "`#[cfg]` cannot be used inside `#[gpu_kernel]`; put it before that";
            Err(Error::unsupported_syntax(attribute, message))
        }
        None => Ok(()),
    }
}

/// Whether it is a `cfg`, or a `cfg_attr` that can turn into one.
fn is_conditional(attribute: &Meta) -> bool {
    fn mentions_cfg(tokens: proc_macro2::TokenStream) -> bool {
        tokens.into_iter().any(|token| match token {
            proc_macro2::TokenTree::Ident(name) => name == "cfg",
            proc_macro2::TokenTree::Group(group) => mentions_cfg(group.stream()),
            _ => false,
        })
    }
    match attribute {
        Meta::List(list) if list.path.is_ident("cfg_attr") => mentions_cfg(list.tokens.clone()),
        _ => attribute.path().is_ident("cfg"),
    }
}

fn arguments_of(attribute: &Attribute) -> Punctuated<Meta, Token![,]> {
    attribute
        .parse_args_with(Punctuated::parse_terminated)
        .unwrap_or_default()
}

//! A kernel's generic parameters and parameters, as its launchers declare them.
//!
//! Numbers and arrays of them are spelled by their full paths, as they were compiled. Any other type
//! is repeated as it was written, and the launchers' module then imports the names around it.

use proc_macro2::{Ident, Literal, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{FnArg, GenericArgument, GenericParam, ItemFn, Pat};

use crate::compile::{Kernel, KernelInstance};
use crate::parameter::Parameter;
use crate::scalar::{Number, Scalar};
use crate::ty::Type;

pub(super) struct Signature {
    pub(super) generics: Vec<HostGeneric>,
    pub(super) params: Vec<HostParam>,
    /// What generic code must know to pass the parameters.
    pub(super) bounds: Vec<TokenStream>,
}

pub(super) struct HostGeneric {
    pub(super) name: Ident,
    pub(super) const_type: Option<Scalar>,
    /// A type whose every argument is a number, or is stored in a slice.
    is_plain: bool,
}

pub(super) struct HostParam {
    pub(super) name: Ident,
    kind: Kind,
    /// The type of the parameter or, for a slice, of its elements.
    ty: TokenStream,
    /// Whether the type is as the user wrote it, so that rustc must confirm what it consists of.
    pub(super) is_written: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Value,
    Slice {
        writable: bool,
    },
    Table {
        writable: bool,
    },
    /// Anything else with slices in it.
    Holder,
}

impl Signature {
    pub(super) fn of(function: &ItemFn, kernel: &Kernel) -> Self {
        let generics = host_generics(function, kernel);
        let inputs = function.sig.inputs.iter().enumerate();
        let params = inputs.filter_map(|(position, input)| match input {
            FnArg::Typed(input) => Some(HostParam::of(input, position, &generics, kernel)),
            FnArg::Receiver(_) => None,
        });
        let params: Vec<_> = params.collect();

        let is_generic =
            |param: &HostParam| generics.iter().any(|it| mentions(&param.ty, &it.name));
        let doubtful = params.iter().filter(|it| it.is_written || is_generic(it));
        let mut bounds: Vec<_> = doubtful.filter_map(HostParam::bound).collect();
        // A type such as `Matrix<'_, T>` or `Q::Block` may exist only under the kernel's own bounds.
        if params.iter().any(|it| it.is_written && is_generic(it)) {
            let is_in_a_type = |name: &Ident| params.iter().any(|it| mentions(&it.ty, name));
            let unused = generics.iter().map(|it| &it.name);
            let unused: Vec<_> = unused.filter(|name| !is_in_a_type(name)).collect();
            bounds.extend(written_bounds(&function.sig.generics, &unused));
        }
        Self {
            generics,
            params,
            bounds,
        }
    }

    /// Whether a launcher's declaration depends on this generic parameter.
    pub(super) fn depends_on(&self, generic: &HostGeneric) -> bool {
        let mut all = self.params.iter().map(|it| &it.ty).chain(&self.bounds);
        all.any(|tokens| mentions(tokens, &generic.name))
    }
}

impl HostGeneric {
    pub(super) fn declaration(&self) -> TokenStream {
        let name = &self.name;
        match self.const_type.map(Scalar::to_tokens) {
            Some(ty) => quote!(const #name: #ty),
            None if self.is_plain => quote!(#name: ::anywarp::kernel::Plain),
            None => quote!(#name: 'static),
        }
    }
}

fn host_generics(function: &ItemFn, kernel: &Kernel) -> Vec<HostGeneric> {
    let names = function.sig.generics.params.iter();
    let names = names.filter_map(|param| match param {
        GenericParam::Type(param) => Some(param.ident.clone()),
        GenericParam::Const(param) => Some(param.ident.clone()),
        GenericParam::Lifetime(_) => None,
    });
    let generic = |(position, name): (usize, Ident)| HostGeneric {
        name,
        const_type: kernel.instances[0].generics[position].const_type,
        is_plain: kernel.instances.iter().all(|instance| {
            let argument = &instance.generics[position].argument;
            argument.is_plain() || instance.params.iter().any(|it| it.stores(argument))
        }),
    };
    names.enumerate().map(generic).collect()
}

/// The kernel's bounds, except for those on the `unused` parameters.
fn written_bounds(generics: &syn::Generics, unused: &[&Ident]) -> Vec<TokenStream> {
    let mut generics = generics.clone();
    Relocator.visit_generics_mut(&mut generics);
    let inline = generics.type_params().map(|param| {
        let syn::TypeParam { ident, bounds, .. } = param;
        (quote!(#ident), quote!(#ident: #bounds))
    });
    let predicates = generics.where_clause.iter().flat_map(|it| &it.predicates);
    let in_clause = predicates.filter_map(|predicate| match predicate {
        syn::WherePredicate::Type(it) => Some((it.bounded_ty.to_token_stream(), quote!(#it))),
        _ => None,
    });
    inline
        .chain(in_clause)
        .filter(|(subject, _)| !unused.iter().any(|name| mentions(subject, name)))
        .map(|(_, bound)| bound)
        .collect()
}

impl HostParam {
    fn of(
        input: &syn::PatType,
        position: usize,
        generics: &[HostGeneric],
        kernel: &Kernel,
    ) -> Self {
        let name = match &*input.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => format_ident!("argument_{position}", span = Span::mixed_site()),
        };
        let compiled = kernel.instances.iter().map(|it| &it.params[position]);
        let (kind, written) = match kernel.instances[0].params[position] {
            Parameter::Slice { writable, .. } => {
                (Kind::Slice { writable }, element_syntax(&input.ty))
            }
            Parameter::Table { writable, .. } => (
                Kind::Table { writable },
                element_syntax(element_syntax(&input.ty)),
            ),
            _ if compiled.clone().all(|it| matches!(it, Parameter::Value(_))) => {
                (Kind::Value, &*input.ty)
            }
            _ => (Kind::Holder, &*input.ty),
        };
        let mut spellings = compiled.map(|param| match param {
            Parameter::Value(ty)
            | Parameter::Slice { element: ty, .. }
            | Parameter::Table { element: ty, .. }
                if ty.is_plain() =>
            {
                Some(plain_type(generics, Some(written), ty))
            }
            _ => None,
        });
        let text = |spelling: &Option<TokenStream>| spelling.as_ref().map(ToString::to_string);
        let first = spellings.next().flatten();
        let agree = spellings.all(|other| text(&other) == text(&first));
        let plain = first.filter(|_| agree);
        Self {
            name,
            kind,
            is_written: plain.is_none(),
            ty: plain.unwrap_or_else(|| relocated(written)),
        }
    }

    /// Rust reborrows an argument only where the parameter is known to be a reference, and moves it
    /// otherwise. So memory is taken by reference, and not as anything that converts into a slice.
    pub(super) fn declaration(&self) -> TokenStream {
        let Self { name, ty, .. } = self;
        match self.kind {
            Kind::Value => quote!(#name: #ty),
            Kind::Slice { writable: false } => {
                quote!(#name: &impl ::anywarp::kernel::Readable<#ty>)
            }
            Kind::Slice { writable: true } => {
                quote!(#name: &mut impl ::anywarp::kernel::Writable<#ty>)
            }
            Kind::Table { writable: false } => {
                quote!(#name: &::anywarp::kernel::SliceTable<#ty, impl ::anywarp::kernel::Readable<#ty>>)
            }
            Kind::Table { writable: true } => {
                quote!(#name: &mut ::anywarp::kernel::SliceTable<#ty, impl ::anywarp::kernel::Writable<#ty>>)
            }
            Kind::Holder => quote!(#name: ::anywarp::kernel::Arg<#ty>),
        }
    }

    /// With a `for`, a bound that fails is reported where it is needed, and not by each launcher.
    fn bound(&self) -> Option<TokenStream> {
        let ty = &self.ty;
        match self.kind {
            Kind::Value => Some(quote!(for<'launch> #ty: ::anywarp::kernel::private::Value)),
            Kind::Slice { .. } | Kind::Table { .. } => {
                Some(quote!(for<'launch> #ty: ::anywarp::kernel::Plain))
            }
            Kind::Holder => None,
        }
    }

    /// A statement that makes the argument what the attribute's expressions and [`Self::push`] take.
    pub(super) fn conversion(&self) -> TokenStream {
        let name = &self.name;
        match self.kind {
            Kind::Slice { writable: false } => {
                quote!(let #name = ::anywarp::kernel::Readable::as_slice(#name);)
            }
            Kind::Slice { writable: true } => {
                quote!(let #name = ::anywarp::kernel::Writable::as_slice_mut(#name);)
            }
            Kind::Value | Kind::Table { .. } | Kind::Holder => quote!(let mut #name = #name;),
        }
    }

    pub(super) fn push(&self, args: &Ident) -> TokenStream {
        let Self { name, ty, .. } = self;
        let arguments = quote!((::core::option::Option::Some(&mut #name), &mut #args));
        match self.kind {
            Kind::Slice { writable: false } => quote!(#args.reads(#name);),
            Kind::Slice { writable: true } => quote!(#args.writes(#name);),
            Kind::Table { writable: false } => quote!(#args.reads_table(#name);),
            Kind::Table { writable: true } => quote!(#args.writes_table(#name);),
            Kind::Value => quote!(<#ty as ::anywarp::kernel::private::Value>::push #arguments;),
            Kind::Holder => {
                quote!(<#ty as ::anywarp::kernel::Parameter>::push_argument #arguments;)
            }
        }
    }

    /// The fingerprint of what [`Self::push`] adds.
    pub(super) fn shape(&self) -> TokenStream {
        let ty = &self.ty;
        match self.kind {
            Kind::Slice { writable } | Kind::Table { writable } => {
                quote!(<#ty as ::anywarp::kernel::private::Stored>::HOST_LAYOUT.slice(#writable))
            }
            Kind::Value => quote!(<#ty as ::anywarp::kernel::private::Value>::SHAPE),
            Kind::Holder => quote!(<#ty as ::anywarp::kernel::Parameter>::PARAMETER_SHAPE),
        }
    }
}

fn element_syntax(ty: &syn::Type) -> &syn::Type {
    match ty {
        syn::Type::Reference(syn::TypeReference { elem, .. })
        | syn::Type::Paren(syn::TypeParen { elem, .. })
        | syn::Type::Group(syn::TypeGroup { elem, .. }) => element_syntax(elem),
        syn::Type::Slice(slice) => &slice.elem,
        _ => ty,
    }
}

/// Spells a number or an array as it was compiled, keeping the generic parameters that were written in it.
fn plain_type(generics: &[HostGeneric], written: Option<&syn::Type>, ty: &Type) -> TokenStream {
    let as_generic = |tokens: TokenStream| {
        let is_generic = generics.iter().any(|it| it.name == tokens.to_string());
        is_generic.then_some(tokens)
    };
    if let Some(name) = as_generic(written.to_token_stream()) {
        return name;
    }
    let Some((element, len)) = ty.as_array() else {
        return ty.as_scalar().map(Scalar::to_tokens).into_token_stream();
    };
    let array = match written {
        Some(syn::Type::Array(array)) => Some(array),
        _ => None,
    };
    let element = plain_type(generics, array.map(|array| &*array.elem), element);
    let generic_len = array.and_then(|array| as_generic(array.len.to_token_stream()));
    let len = generic_len.unwrap_or_else(|| Literal::u64_unsuffixed(len).into_token_stream());
    quote!([#element; #len])
}

/// An instance's generic arguments, as the launchers' module can name them.
pub(super) fn arguments_of(instance: &KernelInstance) -> Vec<TokenStream> {
    let listed = instance.listed.iter().flat_map(|listed| &listed.args);
    let listed = listed.filter(|it| !matches!(it, GenericArgument::Lifetime(_)));
    let pairs = instance.generics.iter().zip(listed);
    pairs
        .map(|(generic, listed)| match (&generic.argument, listed) {
            (Type::Const(bits), _) if generic.const_type == Some(Scalar::Bool) => {
                (*bits != 0).into_token_stream()
            }
            (Type::Const(bits), _) => {
                let number = Number::from_bits(generic.const_type.unwrap_or(Scalar::Usize), *bits);
                Literal::i128_unsuffixed(number.to_integer()).into_token_stream()
            }
            (ty, GenericArgument::Type(written)) if !ty.is_plain() => relocated(written),
            (ty, _) => plain_type(&[], None, ty),
        })
        .collect()
}

pub(super) fn mentions(tokens: &TokenStream, name: &Ident) -> bool {
    tokens.clone().into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == *name,
        TokenTree::Group(group) => mentions(&group.stream(), name),
        _ => false,
    })
}

fn relocated(ty: &syn::Type) -> TokenStream {
    let mut ty = ty.clone();
    Relocator.visit_type_mut(&mut ty);
    ty.into_token_stream()
}

/// Rewrites syntax from beside the kernel, so that it means the same inside the launchers' module.
struct Relocator;

impl Relocator {
    /// The types that the module declares.
    const HIDDEN: [&str; 3] = ["Instance", "Selection", "HasSize"];
}

impl VisitMut for Relocator {
    fn visit_path_mut(&mut self, path: &mut syn::Path) {
        visit_mut::visit_path_mut(self, path);
        let (None, Some(first)) = (path.leading_colon, path.segments.first_mut()) else {
            return;
        };
        let parent = Ident::new("super", first.ident.span());
        if first.ident == "self" {
            first.ident = parent;
        } else if first.ident == "super" || Self::HIDDEN.iter().any(|it| first.ident == it) {
            path.segments.insert(0, parent.into());
        }
    }

    /// In `<T as Trait>::Name`, the trait's path may grow.
    fn visit_type_path_mut(&mut self, ty: &mut syn::TypePath) {
        let before = ty.path.segments.len();
        visit_mut::visit_type_path_mut(self, ty);
        if let Some(qself) = &mut ty.qself {
            qself.position += ty.path.segments.len() - before;
        }
    }

    /// The launchers do not repeat the kernel's lifetimes.
    fn visit_lifetime_mut(&mut self, lifetime: &mut syn::Lifetime) {
        if lifetime.ident != "static" {
            *lifetime = syn::Lifetime::new("'_", lifetime.span());
        }
    }
}

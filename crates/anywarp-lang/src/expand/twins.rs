//! Has rustc refuse the *twins* of an `impl`: others that GPU code would take it for.
//!
//! The compiler's types do not tell `&V` from `&mut V`, and it passes an array wherever a slice is
//! expected. So where rustc chooses an unmarked `impl Neg for &mut V`, the compiler would choose a
//! marked one for `&V`.
//!
//! For an operator, the expansion therefore writes each twin itself, with a bound that never holds:
//!
//! ```text
//! impl Neg for &mut V where for<'a> (): GpuCodeCannotTellThisImplFromAnother<'a> { .. }
//! ```
//!
//! rustc never chooses that `impl`. But it allows for a later anywarp in which the bound holds, and so
//! refuses any `impl` that overlaps it, however narrow, and in whichever crate.
//!
//! A type's own `impl`s may well have twins, as `View<&T>` and `View<&mut T>` do. Each of their methods
//! gets a hidden marker, and a probe beside each call shows that the receiver has that marker.

use std::collections::HashSet;

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{Generics, Ident, ImplItem, Item, ItemImpl, Type, parse_quote};

use super::confirm::confirm;
use crate::definition::refuse_cfg;
use crate::syntax::{header_types, operator_of};

/// The twins of these items' `impl`s. Those that are among the items are left out, since GPU code
/// sees them, and refuses to choose.
pub(super) fn reserve<'i>(items: impl Iterator<Item = &'i Item>) -> TokenStream {
    let headers = items.filter_map(|item| match item {
        Item::Impl(implementation) => Header::of(implementation),
        _ => None,
    });
    let headers: Vec<_> = headers.collect();
    let mut taken: HashSet<_> = headers.iter().map(Header::key).collect();
    let twins = headers.iter().flat_map(Header::twins);
    let twins = twins.filter(|twin| taken.insert(twin.key()));
    twins.map(Header::into_impl).collect()
}

/// The markers of a type's own `impl`, if its header has a reference.
pub(super) fn markers(item: &Item) -> Option<TokenStream> {
    let Item::Impl(implementation @ ItemImpl { trait_: None, .. }) = item else {
        return None;
    };
    refuse_cfg(&implementation.attrs).ok()?;
    let owner = &implementation.self_ty;
    if !quote!(#owner).to_string().contains('&') {
        return None;
    }
    let methods = implementation.items.iter().filter_map(|item| match item {
        ImplItem::Fn(it) if it.sig.receiver().is_some() && refuse_cfg(&it.attrs).is_ok() => {
            Some(marker_for(&it.sig.ident, Span::call_site()))
        }
        _ => None,
    });
    let (generics, _, clause) = implementation.generics.split_for_impl();
    Some(quote! {
        #[doc(hidden)]
        #[allow(dead_code, non_snake_case, unreachable_pub, clippy::all, clippy::pedantic)]
        impl #generics #owner #clause { #(pub fn #methods(&self) {})* }
    })
}

pub(super) fn marker_for(method: &Ident, span: Span) -> Ident {
    format_ident!("gpu_code_sees_this_impl_of_{}", method, span = span)
}

#[derive(Clone)]
struct Header {
    /// The name of its trait in `core::ops`.
    operator: String,
    generics: Generics,
    /// `Self` and then, if the operator has one, the type of its other operand.
    operands: Vec<Type>,
    span: Span,
}

impl Header {
    fn of(implementation: &ItemImpl) -> Option<Self> {
        // Each `IndexMut` needs an `Index`, whose twins are reserved.
        let operator = operator_of(implementation).filter(|name| name != "IndexMut")?;
        // A `#[cfg]` may remove the types that the header names.
        refuse_cfg(&implementation.attrs).ok()?;
        let mut operands: Vec<_> = header_types(implementation).cloned().collect();
        // `Self` may stand in a bound, where no lifetime can be left out.
        NameLifetimes.visit_type_mut(&mut operands[0]);
        let this = operands[0].clone();
        let is_unary = operator == "Neg" || operator == "Not";
        operands.resize(if is_unary { 1 } else { 2 }, parse_quote!(Self));
        for operand in &mut operands {
            ReplaceSelf(&this).visit_type_mut(operand);
        }
        let mut generics = implementation.generics.clone();
        generics.params.insert(0, parse_quote!('gpu_elided));
        ReplaceSelf(&this).visit_generics_mut(&mut generics);
        Some(Self {
            operator,
            generics,
            operands,
            span: Span::call_site().located_at(implementation.impl_token.span),
        })
    }

    /// Equal for headers that differ only in their lifetimes.
    fn key(&self) -> String {
        let mut operands = self.operands.clone();
        for operand in &mut operands {
            ElideLifetimes.visit_type_mut(operand);
        }
        format!("{} {}", self.operator, quote!(#(#operands),*))
    }

    fn twins(&self) -> Vec<Self> {
        let mut all = vec![self.clone()];
        for (position, operand) in self.operands.iter().enumerate() {
            let length = format_ident!("GPU_LENGTH_{position}");
            let forms = forms_of(operand, &length);
            let with_form = |header: &Self, form: &Form| {
                let mut twin = header.clone();
                twin.operands[position] = form.ty.clone();
                if form.has_length {
                    twin.generics
                        .params
                        .push(parse_quote!(const #length: usize));
                }
                twin
            };
            all = (all.iter())
                .flat_map(|header| forms.iter().map(|form| with_form(header, form)))
                .collect();
        }
        all
    }

    fn into_impl(mut self) -> TokenStream {
        let span = self.span;
        let confirm = confirm(span);
        let never = quote_spanned! {span=>
            for<'never> (): #confirm::GpuCodeCannotTellThisImplFromAnother<'never>
        };
        let predicates = &mut self.generics.make_where_clause().predicates;
        predicates.push(parse_quote!(#never));

        let (generics, _, clause) = self.generics.split_for_impl();
        let operator = format_ident!("{}", self.operator, span = span);
        let (this, other) = (&self.operands[0], &self.operands[1..]);
        let method = self.operator.replace("Assign", "_assign").to_lowercase();
        let method = format_ident!("{method}");
        let members = match self.operator.as_str() {
            "Index" => quote!(type Output = (); fn index(&self, #(_: #other)*) -> &() { &() }),
            name if name.ends_with("Assign") => quote!(fn #method(&mut self, #(_: #other)*) {}),
            _ => quote!(type Output = (); fn #method(self, #(_: #other)*) {}),
        };
        quote_spanned! {span=>
            #[doc(hidden)]
            #[allow(non_local_definitions, unused_lifetimes, clippy::all, clippy::pedantic)]
            impl #generics ::core::ops::#operator<#(#other)*> for #this #clause { #members }
        }
    }
}

/// One of the types that GPU code takes for the same.
struct Form {
    ty: Type,
    /// It has an array in place of a slice.
    has_length: bool,
}

/// The type with each choice of `&` and `&mut`, and with an array of this `length` for its slice.
fn forms_of(ty: &Type, length: &Ident) -> Vec<Form> {
    let plain = |ty: &Type| Form {
        ty: ty.clone(),
        has_length: false,
    };
    match ty {
        Type::Reference(syn::TypeReference { lifetime, elem, .. }) => {
            let references = |Form { ty, has_length }| {
                let both = [
                    parse_quote!(&#lifetime #ty),
                    parse_quote!(&#lifetime mut #ty),
                ];
                both.map(|ty| Form { ty, has_length })
            };
            let targets = forms_of(elem, length).into_iter();
            targets.flat_map(references).collect()
        }
        Type::Slice(syn::TypeSlice { elem, .. }) => {
            let array = Form {
                ty: parse_quote!([#elem; #length]),
                has_length: true,
            };
            vec![plain(ty), array]
        }
        _ => vec![plain(ty)],
    }
}

struct ReplaceSelf<'t>(&'t Type);

impl VisitMut for ReplaceSelf<'_> {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::Path(path) if path.path.is_ident("Self") => *ty = self.0.clone(),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}

struct NameLifetimes;

impl VisitMut for NameLifetimes {
    fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
        reference.lifetime.get_or_insert(parse_quote!('_));
        visit_mut::visit_type_reference_mut(self, reference);
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut syn::Lifetime) {
        if lifetime.ident == "_" {
            *lifetime = parse_quote!('gpu_elided);
        }
    }
}

struct ElideLifetimes;

impl VisitMut for ElideLifetimes {
    fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
        reference.lifetime = None;
        self.visit_type_mut(&mut reference.elem);
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut syn::Lifetime) {
        *lifetime = parse_quote!('_);
    }
}

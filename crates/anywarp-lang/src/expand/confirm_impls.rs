//! Has rustc confirm that an `impl` has no *twin*: another of its trait that GPU code would take it for.
//!
//! The compiler's types do not tell `&V` from `&mut V`, nor always an array from its slice. So where
//! rustc chooses an unmarked `impl Neg for &mut V`, the compiler would choose a marked one for `&V`.

use std::mem;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{GenericArgument, Item, ItemImpl, PathArguments, Type, WherePredicate, parse_quote};

use crate::definition::refuse_cfg;
use crate::syntax::name_of;

/// Other standard traits have twins for every type, which mean the same. The user's traits cannot be
/// implemented for references at all.
const OPERATORS: [&str; 12] = [
    "Neg", "Not", "Add", "Sub", "Mul", "Div", "Rem", "BitAnd", "BitOr", "BitXor", "Shl", "Shr",
];

/// A header with more references and arrays than this is checked only for twins in the first ones.
const MAX_SITES: u32 = 6;

/// An item that does not compile if this `impl` has a twin that is not among `siblings`. Twins that
/// GPU code can see are refused where it has to choose between them.
pub(super) fn absence_of_twins(item: &Item, siblings: &[Item]) -> Option<TokenStream> {
    let Item::Impl(implementation) = item else {
        return None;
    };
    let header = Header::of(implementation)?;
    // A `#[cfg]` may remove the types that the header names.
    refuse_cfg(&implementation.attrs).ok()?;
    let seen = siblings.iter().filter_map(|sibling| match sibling {
        Item::Impl(sibling) => Some(Header::of(sibling)?.text()),
        _ => None,
    });
    let seen: Vec<_> = seen.collect();
    let twins = header.twins().filter(|twin| !seen.contains(&twin.text()));
    let span = Span::call_site().located_at(implementation.impl_token.span);
    let probes: Vec<_> = twins.map(|twin| twin.probe(span)).collect();
    let (generics, _, clause) = implementation.generics.split_for_impl();
    let mut clause = clause.cloned();
    if let Some(clause) = &mut clause {
        // The probe is outside the `impl`, where there is no `Self`.
        let predicates = mem::take(&mut clause.predicates).into_iter();
        let names_self =
            |it: &WherePredicate| quote!(#it).to_string().split(' ').any(|it| it == "Self");
        clause.predicates = predicates.filter(|it| !names_self(it)).collect();
    }
    (!probes.is_empty()).then(|| {
        quote_spanned! {span=>
            #[allow(dead_code, unused_lifetimes, clippy::all, clippy::pedantic)]
            const _: () = { fn probe #generics () #clause { #(#probes)* } };
        }
    })
}

#[derive(Clone)]
struct Header {
    /// Without its arguments.
    of_trait: syn::Path,
    /// `Self`, and then the trait's arguments.
    types: Vec<Type>,
    is_operator: bool,
}

impl Header {
    fn of(implementation: &ItemImpl) -> Option<Self> {
        let mut of_trait = implementation.trait_.as_ref()?.1.clone();
        let last = of_trait.segments.last_mut()?;
        let name = name_of(&last.ident);
        let is_operator = OPERATORS.contains(&name.trim_end_matches("Assign"));
        let mut types = vec![(*implementation.self_ty).clone()];
        if let PathArguments::AngleBracketed(written) = mem::take(&mut last.arguments) {
            for argument in written.args {
                let GenericArgument::Type(mut ty) = argument else {
                    return None;
                };
                ReplaceSelf(&implementation.self_ty).visit_type_mut(&mut ty);
                types.push(ty);
            }
        } else if is_operator && name != "Neg" && name != "Not" {
            types.push(types[0].clone());
        }
        // `From` is chosen by a value, which is never a slice.
        (name != "From").then_some(Self {
            of_trait,
            types,
            is_operator,
        })
    }

    fn text(&self) -> String {
        let Self {
            of_trait, types, ..
        } = self;
        quote!(#of_trait #(#types),*).to_string()
    }

    /// The header with each choice of its references and arrays changed.
    fn twins(&self) -> impl Iterator<Item = Self> {
        let (_, sites) = self.varied(0);
        (1..1 << sites.min(MAX_SITES)).map(|choice| self.varied(choice).0)
    }

    fn varied(&self, choice: u64) -> (Self, u32) {
        let mut varied = self.clone();
        let mut vary = Vary {
            choice,
            sites: 0,
            varies_references: self.is_operator,
        };
        for (position, ty) in varied.types.iter_mut().enumerate() {
            match ty {
                // A trait's arguments and an operator's operands are values, and so never slices.
                Type::Array(_) if position > 0 || self.is_operator => {}
                _ => vary.visit_site(ty),
            }
        }
        (varied, vary.sites)
    }

    /// A block in which `Choice` is ambiguous if the types have the trait.
    fn probe(&self, span: Span) -> TokenStream {
        let of_trait = &self.of_trait;
        let (this, arguments) = (&self.types[0], &self.types[1..]);
        let names = (0..arguments.len()).map(|it| quote::format_ident!("GpuArgument{it}"));
        let names: Vec<_> = names.collect();
        let name = quote_spanned!(span=> GpuCodeCannotTellThisImplFromAnother);
        quote_spanned! {span=> {
            trait #name<Choice, Arguments> { fn check() {} }
            impl<T: ?Sized, Arguments> #name<(), Arguments> for T {}
            impl<T: ?Sized + #of_trait<#(#names),*>, #(#names),*> #name<u8, (#(#names,)*)> for T {}
            let _ = <#this as #name<_, (#(#arguments,)*)>>::check;
        }}
    }
}

/// Changes the references and arrays whose bits are set in `choice`.
struct Vary {
    choice: u64,
    sites: u32,
    varies_references: bool,
}

impl Vary {
    fn is_chosen(&mut self) -> bool {
        self.sites += 1;
        self.sites <= MAX_SITES && self.choice >> (self.sites - 1) & 1 == 1
    }

    /// Visits a type that could be unsized.
    fn visit_site(&mut self, ty: &mut Type) {
        self.visit_type_mut(ty);
        if let Type::Array(array) = ty
            && self.is_chosen()
        {
            let element = array.elem.to_token_stream();
            *ty = parse_quote!([#element]);
        }
    }
}

impl VisitMut for Vary {
    fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
        if self.varies_references && self.is_chosen() {
            reference.mutability = reference.mutability.xor(Some(Default::default()));
        }
        self.visit_site(&mut reference.elem);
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

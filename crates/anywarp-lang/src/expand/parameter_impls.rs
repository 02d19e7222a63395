//! The trait implementations that let a user's struct or enum be a kernel's parameter.
//!
//! They stand beside the type, where its private fields can be seen. A macro cannot tell whether a
//! field's type can be passed, so each has a bound, and the `impl` holds only if all the bounds do.
//! The bounds start with a `for`, because rustc refuses a plain bound that is certain to fail.
//!
//! A type with a lifetime may hold slices, which the host does not have. It gets a twin, whose fields
//! are what the host passes for its own. For `struct Matrix<'a> { data: &'a [f32], rows: u32 }`, that
//! comes to `struct MatrixArg<'a> { data: &'a dyn Readable<f32>, rows: u32 }`.

use std::ptr;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{Data, DeriveInput, Fields, Item, parse_quote};

use super::shape;
use super::signature::mentions;
use crate::definition::{listed_paths, refuse_cfg};
use crate::notes::Notes;

/// Whether the item is a type that one of the kernels beside it takes.
pub(super) fn is_needed(item: &Item, notes: &Notes) -> bool {
    match item {
        Item::Struct(syn::ItemStruct { ident, .. }) | Item::Enum(syn::ItemEnum { ident, .. }) => {
            notes.parameter_types.contains(&ptr::from_ref(ident))
        }
        _ => false,
    }
}

/// Nothing for other items, or for types that the compiler refuses as parameters.
pub(super) fn of(item: &Item) -> Option<TokenStream> {
    let input = match item {
        Item::Struct(item) => DeriveInput::from(item.clone()),
        Item::Enum(item) => DeriveInput::from(item.clone()),
        _ => return None,
    };
    let declared = Declared::new(&input);
    let is_packed = listed_paths(&input.attrs, "repr").any(|path| path.is_ident("packed"));
    // In the twin, `Self` would be the twin.
    let is_recursive =
        declared.has_twin && mentions(&input.to_token_stream(), &format_ident!("Self"));
    if is_packed || is_recursive || declared.is_conditional() {
        return None;
    }
    let twin = declared.has_twin.then(|| declared.twin());
    let parameter = declared.parameter_impl();
    let stored = declared.stored_impl();
    let conditions = input.attrs.iter().filter(|it| it.path().is_ident("cfg"));
    Some(quote! {
        #(#conditions)*
        #[allow(warnings, clippy::all, clippy::pedantic)]
        const _: () = {
            #twin
            #parameter
            #stored
        };
    })
}

struct Declared<'i> {
    input: &'i DeriveInput,
    /// An enum's variants, or one with no name for a struct.
    variants: Vec<Variant<'i>>,
    has_twin: bool,
}

struct Variant<'i> {
    name: Option<&'i Ident>,
    fields: &'i Fields,
    /// The position of its first field among all the type's fields.
    start: usize,
}

impl Variant<'_> {
    fn path_in(&self, ty: &Ident) -> TokenStream {
        self.name.map_or(quote!(#ty), |name| quote!(#ty::#name))
    }
}

impl<'i> Declared<'i> {
    fn new(input: &'i DeriveInput) -> Self {
        let listed = match &input.data {
            Data::Struct(data) => vec![(None, &data.fields)],
            Data::Enum(data) => {
                let variants = data.variants.iter();
                variants.map(|it| (Some(&it.ident), &it.fields)).collect()
            }
            Data::Union(_) => Vec::new(),
        };
        let mut variants = Vec::new();
        let mut start = 0;
        for (name, fields) in listed {
            variants.push(Variant {
                name,
                fields,
                start,
            });
            start += fields.len();
        }
        Self {
            input,
            variants,
            has_twin: input.generics.lifetimes().next().is_some(),
        }
    }

    fn is_enum(&self) -> bool {
        matches!(self.input.data, Data::Enum(_))
    }

    fn fields(&self) -> impl Iterator<Item = &'i syn::Field> {
        self.variants.iter().flat_map(|variant| variant.fields)
    }

    fn is_conditional(&self) -> bool {
        let of_variants = match &self.input.data {
            Data::Enum(data) => data.variants.iter().map(|it| &it.attrs).collect(),
            _ => Vec::new(),
        };
        let mut all = self.fields().map(|field| &field.attrs).chain(of_variants);
        all.any(|attributes| refuse_cfg(attributes).is_err())
    }

    fn host_name(&self) -> Ident {
        match self.has_twin {
            true => format_ident!("{}Arg", self.input.ident),
            false => self.input.ident.clone(),
        }
    }

    /// The trait by which the field at this position is passed.
    fn field_trait(&self, position: usize) -> TokenStream {
        match self.has_twin {
            true => quote!(::anywarp::kernel::private::Field<#position>),
            false => quote!(::anywarp::kernel::private::Value),
        }
    }

    /// `<Type as Trait>` for each field.
    fn qualified_fields(&self) -> Vec<TokenStream> {
        let qualified = |(position, syn::Field { ty, .. }): (usize, &syn::Field)| {
            let bound = self.field_trait(position);
            quote!(<#ty as #bound>)
        };
        self.fields().enumerate().map(qualified).collect()
    }

    /// The type's own generics, with a bound on each field's type.
    fn bounded(&self, bound: impl Fn(usize) -> TokenStream) -> syn::Generics {
        let mut generics = self.input.generics.clone();
        let predicates = &mut generics.make_where_clause().predicates;
        for (position, syn::Field { ty, .. }) in self.fields().enumerate() {
            let bound = bound(position);
            predicates.push(parse_quote!(for<'if_it_holds> #ty: #bound));
        }
        generics
    }

    fn twin(&self) -> TokenStream {
        let mut twin = self.input.clone();
        twin.ident = self.host_name();
        twin.attrs.retain(|it| it.path().is_ident("non_exhaustive"));
        twin.generics = self.bounded(|position| self.field_trait(position));
        let fields: Vec<_> = match &mut twin.data {
            Data::Struct(data) => data.fields.iter_mut().collect(),
            Data::Enum(data) => data.variants.iter_mut().flat_map(bare_fields).collect(),
            Data::Union(_) => Vec::new(),
        };
        for (field, qualified) in fields.into_iter().zip(self.qualified_fields()) {
            field.attrs.clear();
            field.ty = parse_quote!(#qualified::HostArg);
        }

        let name = &twin.ident;
        let copyable =
            self.bounded(|position| quote!(::anywarp::kernel::private::Field<#position, HostArg: ::core::marker::Copy>));
        let (declared, arguments, clause) = copyable.split_for_impl();
        // The host makes only the twin, so rustc would report the type itself as never constructed.
        let original = &self.input.ident;
        let literals = self.variants.iter().map(|variant| {
            let (path, members) = (variant.path_in(original), variant.fields.members());
            quote!(#path { #(#members: ::core::unreachable!()),* })
        });
        quote! {
            #twin
            fn constructed #declared (_: #original #arguments) #clause {
                #(let _: #original #arguments = #literals;)*
            }
            impl #declared ::core::marker::Copy for #name #arguments #clause {}
            impl #declared ::core::clone::Clone for #name #arguments #clause {
                fn clone(&self) -> Self {
                    *self
                }
            }
        }
    }

    fn parameter_impl(&self) -> TokenStream {
        let [arg, args, index] =
            ["arg", "args", "index"].map(|it| Ident::new(it, Span::mixed_site()));
        let name = &self.input.ident;
        let host = self.host_name();
        let generics = self.bounded(|position| self.field_trait(position));
        let (declared, arguments, clause) = generics.split_for_impl();
        let fields = self.qualified_fields();
        let variables = |prefix: &str| -> Vec<_> {
            let variable = |it| format_ident!("{prefix}_{it}", span = Span::mixed_site());
            (0..fields.len()).map(variable).collect()
        };
        let (bindings, found) = (variables("field"), variables("found"));

        let mut shapes = Vec::new();
        let mut arms = Vec::new();
        for (position, variant) in (0u32..).zip(&self.variants) {
            let range = variant.start..variant.start + variant.fields.len();
            let of_fields = fields[range.clone()].iter().map(|it| quote!(#it::SHAPE));
            shapes.push(shape::record(of_fields));
            let path = variant.path_in(&host);
            let members = variant.fields.members();
            let (bindings, found) = (&bindings[range.clone()], &found[range]);
            arms.push(quote! {
                ::core::option::Option::Some(#path { #(#members: #bindings),* }) => {
                    #(#found = ::core::option::Option::Some(#bindings);)*
                    #position
                }
            });
        }
        // The compiler keeps the index of one of two variants in a `bool`.
        let (tag, bits) = match self.variants.len() {
            2 => ("bool", quote!(::core::primitive::u8)),
            _ => ("u32", quote!(::core::primitive::u32)),
        };
        let push_index = self
            .is_enum()
            .then(|| quote!(#args.value(#index as #bits);));
        let shape = match self.is_enum() {
            true => shape::record([shape::scalar_named(tag)].into_iter().chain(shapes)),
            false => shapes.into_iter().collect(),
        };
        quote! {
            // SAFETY: it adds the parts of its shape, in order.
            unsafe impl #declared ::anywarp::kernel::Parameter for #name #arguments #clause {
                type HostArg = #host #arguments;
                const PARAMETER_SHAPE: ::anywarp::kernel::private::Shape = #shape;

                #[inline]
                fn push_argument<'of_launch>(
                    #arg: ::core::option::Option<&'of_launch mut Self::HostArg>,
                    #args: &mut ::anywarp::kernel::private::Arguments<'of_launch>,
                ) {
                    #(let mut #found = ::core::option::Option::None;)*
                    let #index = match #arg {
                        #(#arms)*
                        _ => 0,
                    };
                    #push_index
                    #(#fields::push(#found, #args);)*
                }
            }
        }
    }

    /// Describes a struct's bytes, as rustc has laid them out.
    fn stored_impl(&self) -> Option<TokenStream> {
        let [variant] = self.variants.as_slice() else {
            return None;
        };
        if self.is_enum() || self.has_twin {
            return None;
        }
        let name = &self.input.ident;
        let stored = quote!(::anywarp::kernel::private::Stored);
        let generics = self.bounded(|_| stored.clone());
        let (declared, arguments, clause) = generics.split_for_impl();
        let types = self.fields().map(|field| field.ty.to_token_stream());
        let members = variant.fields.members();
        Some(quote! {
            // SAFETY: it lists every field.
            unsafe impl #declared #stored for #name #arguments #clause {
                const HOST_LAYOUT: ::anywarp::kernel::private::Shape = ::anywarp::kernel::private::Shape::stored(
                    &[#(<#types as #stored>::HOST_LAYOUT.at(::core::mem::offset_of!(Self, #members))),*],
                    ::core::mem::size_of::<Self>(),
                );
            }
        })
    }
}

/// Strips a variant of what the twin cannot have, and gives its fields.
fn bare_fields(variant: &mut syn::Variant) -> impl Iterator<Item = &mut syn::Field> {
    variant.attrs.clear();
    variant.discriminant = None;
    variant.fields.iter_mut()
}

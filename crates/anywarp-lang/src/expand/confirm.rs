//! Has rustc confirm that a method, an associated item or a trait is the one that was compiled.
//!
//! A macro cannot see the traits around it, and Rust has no way to ask which method a call chose.
//! But it does refuse a call that two traits could answer. So each function gets a *probe* trait,
//! which gives every type a by-value method of each name that the function calls.
//!
//! For `x.fill(0.0)` with `x: &mut [f32; 4]`, rustc tries a list of candidate types for `self`, in
//! order, and takes the first that has a `fill`:
//!
//! ```text
//! &mut [f32; 4],  &&mut [f32; 4],  &mut &mut [f32; 4],  [f32; 4],  &[f32; 4],  &[f32],  &mut [f32]
//! ```
//!
//! We compiled the method of the last. Beside the call, in code that never runs, `fill()` is called
//! on a value of each earlier candidate. That finds the probe trait alone, unless a trait of the
//! user's would have taken the call, and then it is ambiguous. One more test shows that the expected
//! method exists on its own candidate, where it either comes first or is ambiguous by itself: see
//! [`Provider`]. The types come from the receiver's expression, so they are rustc's and not ours.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Stmt, parse_quote_spanned};

use super::receiver::{is_repeatable, root_of, same_type_as};
use super::twins;
use crate::notes::{Check, Method, Notes, Owner, Provider, SelfKind, TraitMember, Unsizing};

/// The names that the probes in one function or constant use.
#[derive(Default)]
pub(super) struct Probes {
    /// Those that no other trait may have.
    exclusive: BTreeSet<Ident>,
    /// Those that a type must have itself, with the number of their arguments.
    own: BTreeMap<Ident, usize>,
}

impl Probes {
    /// The module of probe traits, if any is needed.
    pub(super) fn into_module(self) -> Option<Stmt> {
        let exclusive = self.exclusive.iter();
        let exclusive = (exclusive.len() > 0).then(|| {
            quote! {
                pub trait GpuCodeCannotCallTheOtherTrait: Sized { #(fn #exclusive(self) {})* }
                impl<T> GpuCodeCannotCallTheOtherTrait for T {}
            }
        });
        // rustc chooses one of these only if the type lacks the method, and then its bound fails.
        let own = self.own.iter().map(|(name, &arguments)| {
            let arguments = std::iter::repeat_n(quote!(_: ()), arguments);
            let confirm = confirm(Span::call_site());
            quote!(fn #name(self, #(#arguments),*) where Self: #confirm::Has<#confirm::OfNoType> {})
        });
        let own = (own.len() > 0).then(|| {
            quote! {
                pub trait GpuCodeCallsOnlyTheTypesOwn: Sized { #(#own)* }
                impl<T> GpuCodeCallsOnlyTheTypesOwn for T {}
            }
        });
        (exclusive.is_some() || own.is_some()).then(|| {
            verbatim(quote! {
                #[allow(dead_code, non_snake_case, unreachable_pub, clippy::all, clippy::pedantic)]
                mod gpu_kernel_probes { #exclusive #own }
            })
        })
    }

    /// Adds the probes to a method call.
    pub(super) fn method_call(&mut self, expr: &mut Expr, method: &Method, notes: &Notes) {
        let Expr::MethodCall(call) = expr else { return };
        let span = Span::call_site().located_at(call.method.span());
        let candidates = earlier_candidates(method, receiver_span(call));
        let providers = [&method.receiver, &method.provider];
        if candidates.is_empty() && providers.iter().all(|it| it.is_none()) {
            return;
        }
        let ambiguity_probes = self.ambiguity_probes(call, &candidates, span);
        let presence_probes = providers.map(|it| self.presence_probe(call, method, it, span));
        let confirm = confirm(span);
        let receiver = variable("receiver", span);
        let probes = |place: TokenStream| {
            quote_spanned! {span=>
                #[allow(unreachable_code, unused_imports, unused_parens, unused_unsafe, unstable_name_collisions)]
                {
                    loop {}
                    let #receiver = #confirm::receiver(&#place);
                    #ambiguity_probes
                    #({ #presence_probes })*
                }
            }
        };

        // Passing a place to a function would move it, so the probes get a second copy of its text.
        // Any other receiver is passed through `observe`, which shows the probes its type.
        let root = root_of(&mut call.receiver);
        if is_repeatable(root) && !method.starts_at_constructor {
            let root = quote!((#root));
            let probes = probes(same_type_as(&call.receiver, &root, notes, span));
            let probes = Expr::Verbatim(quote_spanned!(span=> if false { #probes }));
            *expr = helper_call(
                "after",
                [probes, mem::replace(expr, Expr::PLACEHOLDER)],
                span,
            );
        } else {
            let value = variable("value", span);
            let probes = probes(same_type_as(
                &call.receiver,
                &quote!((*#value)),
                notes,
                span,
            ));
            let probes = Expr::Verbatim(quote_spanned!(span=> |#value| { #probes }));
            let root = root_of(&mut call.receiver);
            *root = helper_call("observe", [without_parentheses(root), probes], span);
        }
    }

    /// Statements that are ambiguous if another trait gives one of the candidates this method.
    fn ambiguity_probes(
        &mut self,
        call: &syn::ExprMethodCall,
        candidates: &[TokenStream],
        span: Span,
    ) -> TokenStream {
        if candidates.is_empty() {
            return TokenStream::new();
        }
        let name = &call.method;
        self.exclusive.insert(declared(name));
        let arguments = quote_spanned!(arguments_span(call)=> ());
        quote_spanned! {span=>
            {
                use gpu_kernel_probes::GpuCodeCannotCallTheOtherTrait as _;
                #(let () = #candidates.#name #arguments;)*
            }
        }
    }

    /// Statements that compile only if the receiver has the expected method.
    fn presence_probe(
        &mut self,
        call: &syn::ExprMethodCall,
        method: &Method,
        provider: &Option<Provider>,
        span: Span,
    ) -> TokenStream {
        let name = &call.method;
        let at = receiver_span(call);
        let confirm = confirm(span);
        let target = dereferenced(method.references, at);
        let step = match method.unsizing {
            Unsizing::None => target.clone(),
            _ => quote_spanned!(span=> #target.slice()),
        };
        let this = match method.self_kind {
            SelfKind::Value => quote_spanned!(at=> #step.value()),
            SelfKind::Shared | SelfKind::SharedOutermost => quote_spanned!(at=> #step.shared()),
            SelfKind::Unique => quote_spanned!(at=> #step.unique()),
        };
        let any = |count| std::iter::repeat_n(quote_spanned!(span=> #confirm::any()), count);
        match provider {
            None => TokenStream::new(),
            Some(Provider::Exactly(ty)) => quote_spanned!(span=> #target.is::<#ty>();),
            Some(Provider::Family(family)) => {
                let family = Ident::new(family, span);
                quote_spanned!(span=> #target.has::<#confirm::#family>();)
            }
            Some(Provider::Anywarp(name)) => {
                let marker = marker_method(name, span);
                quote_spanned!(span=> #step.shared().#marker();)
            }
            Some(Provider::ImplInSight) => {
                let marker = twins::marker_for(name, span);
                quote_spanned!(span=> #step.shared().#marker();)
            }
            Some(Provider::Type { arguments }) => {
                let import = self.own(name, *arguments, span);
                let arguments = any(*arguments);
                let arguments = quote_spanned!(arguments_span(call)=> (#(#arguments),*));
                quote_spanned!(span=> #import let _ = unsafe { #this.#name #arguments };)
            }
            Some(Provider::Trait {
                path,
                owner,
                arguments,
            }) => {
                let path = located(path, span);
                let mut function = quote_spanned!(span=> #path::#name);
                if let Some(owner) = owner {
                    let owner = owner_tokens(owner);
                    function = quote_spanned!(span=> ::anywarp::kernel::private::builtin(#owner::#name, #function));
                }
                let arguments = any(*arguments);
                quote_spanned!(span=> let _ = unsafe { #function(#this, #(#arguments),*) };)
            }
        }
    }

    /// An import after which only the type's own item of this name, or its bound's, can be named.
    fn own(&mut self, name: &Ident, arguments: usize, span: Span) -> TokenStream {
        self.own.entry(declared(name)).or_insert(arguments);
        quote_spanned! {span=>
            #[allow(unused_imports)]
            use gpu_kernel_probes::GpuCodeCallsOnlyTheTypesOwn as _;
        }
    }

    /// Confirms a function that is named as in `f32::abs`: the type's own, or this trait's.
    pub(super) fn associated_function(&mut self, expr: &mut Expr, provider: Option<&syn::Path>) {
        let Expr::Path(path) = &*expr else { return };
        let Some(name) = path.path.segments.last().map(|last| &last.ident) else {
            return;
        };
        let span = Span::call_site().located_at(expr.span());
        *expr = match provider {
            Some(provider) => {
                let provider = located(provider, span);
                parse_quote_spanned!(span=> ::anywarp::kernel::private::builtin(#path, #provider::#name))
            }
            None => {
                let import = self.own(name, 0, span);
                parse_quote_spanned!(span=> ({ #import #path }))
            }
        };
    }

    /// The statements that make these checks, each once.
    pub(super) fn checks(&mut self, checks: &[Check]) -> Vec<Stmt> {
        let mut seen = HashSet::new();
        let statements = checks.iter().map(|check| self.check(check));
        let distinct = statements.filter(|tokens| seen.insert(tokens.to_string()));
        distinct.map(verbatim).collect()
    }

    fn check(&mut self, check: &Check) -> TokenStream {
        match check {
            Check::Trait(path, name) => trait_check(path, name),
            Check::InScope(path) => quote!(#[allow(unused_imports)] use #path as _;),
            Check::IsNumber(ty, span) => {
                let span = Span::call_site().located_at(*span);
                let ty = ty.to_tokens();
                let marker = marker_method("Number", span);
                quote_spanned!(span=> let _ = #ty::#marker;)
            }
            Check::TraitConstant(owner, path, name) => {
                let span = Span::call_site().located_at(name.span());
                let owner = owner_tokens(owner);
                // With this trait in scope, any other makes the name ambiguous.
                quote_spanned!(span=> #[allow(unused_imports)] { use #path as _; let _ = #owner::#name; })
            }
            Check::OwnConstant(owner, name) => {
                let span = Span::call_site().located_at(name.span());
                let owner = owner_tokens(owner);
                let import = self.own(name, 0, span);
                quote_spanned!(span=> { #import let _ = #owner::#name; })
            }
        }
    }
}

/// An item that compiles only if the type has no item of this name itself. The inner module sees no
/// trait but its own, whose constant loses only to such an item.
pub(super) fn absence_check(TraitMember { owner, name }: &TraitMember) -> TokenStream {
    let span = Span::call_site().located_at(name.span());
    quote_spanned! {span=>
        #[allow(dead_code, non_local_definitions, non_upper_case_globals, unreachable_pub)]
        const _: () = {
            impl isolated::Alias for isolated::Key { type Type = #owner; }
            #[no_implicit_prelude]
            mod isolated {
                pub struct Key;
                pub(super) trait Alias { type Type: ?::core::marker::Sized; }
                struct NoSuchItemOnTheTypeItself;
                trait Probe { const #name: NoSuchItemOnTheTypeItself = NoSuchItemOnTheTypeItself; }
                impl<T: ?::core::marker::Sized> Probe for T {}
                const _: NoSuchItemOnTheTypeItself = <<Key as Alias>::Type>::#name;
            }
        };
    }
}

/// A block that compiles only if `path` is the trait that GPU code knows as `name`. An import is
/// ambiguous if a glob and an outer scope give its name different meanings.
pub(super) fn trait_check(path: &syn::Path, name: &str) -> TokenStream {
    let span = Span::call_site().located_at(path.span());
    let confirm = confirm(span);
    let name = Ident::new(name, span);
    let segments = path.segments.iter().map(|segment| &segment.ident);
    let root = path.leading_colon;
    let is_in_scope = root.is_none() && segments.clone().eq([&name]);
    let import = (!is_in_scope).then(|| quote_spanned!(span=> use #root #(#segments)::* as #name;));
    quote_spanned! {span=>
        #[allow(unused_imports)]
        {
            #import
            {
                use #confirm::what_gpu_code_means::*;
                use #name as _;
            }
        }
    }
}

/// The candidates that rustc tries before the one whose method was compiled.
fn earlier_candidates(method: &Method, span: Span) -> Vec<TokenStream> {
    let forms = |step: &TokenStream, count: usize| {
        let forms = ["value", "shared", "unique"].map(|form| Ident::new(form, span));
        let forms = forms.map(|form| quote_spanned!(span=> #step.#form()));
        forms.into_iter().take(count)
    };
    let (unless, forms_before) = match method.self_kind {
        SelfKind::Value => (None, 0),
        SelfKind::Shared => (Some("unless_shared"), 1),
        SelfKind::Unique => (Some("unless_unique"), 2),
        SelfKind::SharedOutermost => {
            let receiver = dereferenced(0, span);
            return forms(&quote_spanned!(span=> #receiver.unless_shared()), 1).collect();
        }
    };
    let mut candidates = Vec::new();
    let mut step = dereferenced(0, span);
    for level in 1..=method.references {
        // The innermost reference may itself be what the method takes, which ends the search.
        if let Some(unless) = unless
            && level == method.references
            && method.unsizing != Unsizing::Array
        {
            let unless = Ident::new(unless, span);
            step = quote_spanned!(span=> #step.#unless());
        }
        candidates.extend(forms(&step, 3));
        step = quote_spanned!(span=> #step.target());
    }
    match method.unsizing {
        Unsizing::None => candidates.extend(forms(&step, forms_before)),
        Unsizing::Slice => candidates.extend(forms(&step, forms_before).skip(1)),
        Unsizing::Array => {
            candidates.extend(forms(&quote_spanned!(span=> #step.array()), 3));
            candidates.extend(forms(&quote_spanned!(span=> #step.slice()), forms_before).skip(1));
        }
    }
    candidates
}

/// An expression that stands for the receiver's type after this many dereferences.
fn dereferenced(references: usize, span: Span) -> TokenStream {
    let receiver = variable("receiver", span);
    let targets = std::iter::repeat_n(quote_spanned!(span=> .target()), references);
    quote!(#receiver #(#targets)*)
}

/// Takes the expression out. As an argument, its parentheses would draw a warning.
fn without_parentheses(expr: &mut Expr) -> Expr {
    match mem::replace(expr, Expr::PLACEHOLDER) {
        Expr::Paren(paren) => *paren.expr,
        bare => bare,
    }
}

fn helper_call(name: &str, arguments: [Expr; 2], span: Span) -> Expr {
    let confirm = confirm(span);
    let name = Ident::new(name, span);
    let mut call: syn::ExprCall = parse_quote_spanned!(span=> #confirm::#name());
    call.args.extend(arguments);
    call.into()
}

/// The hidden method that only this trait of ours has, and that resolves only if it is in scope.
fn marker_method(name: &str, span: Span) -> Ident {
    format_ident!("is_anywarp_{}", name.to_lowercase(), span = span)
}

fn owner_tokens(owner: &Owner) -> TokenStream {
    match owner {
        Owner::Scalar(scalar) => scalar.to_tokens(),
        Owner::Named(name) => quote!(#name),
        Owner::Declared(path) => path.clone(),
        Owner::Slice => quote!(<[_]>),
    }
}

/// The name as a probe trait declares it, where errors point at the attribute.
fn declared(name: &Ident) -> Ident {
    let mut name = name.clone();
    name.set_span(Span::call_site());
    name
}

/// rustc's advice on an ambiguity rewrites the probe's source text, so the parts of a probe stand
/// where those of the real call do.
fn receiver_span(call: &syn::ExprMethodCall) -> Span {
    Span::call_site().located_at(call.receiver.span())
}

fn arguments_span(call: &syn::ExprMethodCall) -> Span {
    Span::call_site().located_at(call.paren_token.span.join())
}

/// The same path, with its errors shown at `span`.
fn located(path: &syn::Path, span: Span) -> syn::Path {
    let mut path = path.clone();
    for segment in &mut path.segments {
        segment
            .ident
            .set_span(segment.ident.span().located_at(span));
    }
    path
}

fn variable(name: &str, span: Span) -> Ident {
    format_ident!("gpu_kernel_{name}", span = span)
}

fn verbatim(tokens: TokenStream) -> Stmt {
    Stmt::Item(syn::Item::Verbatim(tokens))
}

pub(super) fn confirm(span: Span) -> TokenStream {
    quote_spanned!(span=> ::anywarp::kernel::confirm)
}

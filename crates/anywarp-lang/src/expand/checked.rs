//! Prepares the user's source for rustc, with its spans, so that errors land on the user's lines.
//!
//! Slices stay Rust's own. Only what Rust lacks is rewritten: indices of other types than `usize`,
//! pointers as slices, and `#[unroll]`. What inference concluded is added in forms that stop the
//! build if rustc concludes otherwise.

use std::mem;
use std::ptr;

use proc_macro2::{Ident, Span};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Item, Lit, Stmt, parse_quote_spanned};

use super::confirm::{self, Probes};
use crate::definition::listed_paths;
use crate::macro_calls;
use crate::notes::{Claim, Notes};
use crate::scalar::Scalar;

pub(super) fn annotate(item: &mut Item, notes: &Notes) {
    if let Item::Fn(_) | Item::Const(_) | Item::Static(_) | Item::Impl(_) | Item::Trait(_) = item {
        Annotator {
            notes,
            is_constant: false,
            half_types: Vec::new(),
            probes: Probes::default(),
        }
        .visit_item_mut(item);
    }
}

/// The derived traits that GPU code gives their usual meaning.
const DERIVES: [&str; 4] = ["Clone", "Default", "PartialEq", "PartialOrd"];

/// The checks of the bounds in the header of a trait or an `impl`.
pub(super) fn header_checks(item: &Item, notes: &Notes) -> Option<Item> {
    let name = match item {
        Item::Trait(declared) => &declared.ident,
        Item::Impl(implementation) => &implementation.trait_.as_ref()?.1.segments.last()?.ident,
        _ => return None,
    };
    let checks = Probes::default().checks(notes.resolutions.checks.get(&ptr::from_ref(name))?);
    Some(syn::parse_quote!(const _: () = { #(#checks)* };))
}

/// If GPU code makes values of this type, an item that conflicts with any `impl Drop` for it, and
/// that confirms its derives.
pub(super) fn type_checks(item: &Item, notes: &Notes) -> Option<Item> {
    let name = match item {
        Item::Struct(data) => ptr::from_ref(&data.ident),
        Item::Enum(data) => ptr::from_ref(&data.ident),
        _ => return None,
    };
    let is_asked_for = notes.resolutions.declared.contains(&name);
    checks_of_type(item, is_asked_for).filter(|_| notes.undropped.contains(&name))
}

/// Any kernel may make values of a marked type, so it gets every check.
pub(super) fn marked_type_checks(item: &Item) -> Option<Item> {
    checks_of_type(item, true)
}

fn checks_of_type(item: &Item, is_asked_for: bool) -> Option<Item> {
    let (Item::Struct(syn::ItemStruct {
        attrs,
        ident,
        generics,
        ..
    })
    | Item::Enum(syn::ItemEnum {
        attrs,
        ident,
        generics,
        ..
    })) = item
    else {
        return None;
    };
    let (declared, arguments, clause) = generics.split_for_impl();
    let span = Span::call_site().located_at(ident.span());
    let derives = listed_paths(attrs, "derive").filter_map(|path| {
        let name = path.segments.last()?.ident.to_string();
        DERIVES
            .contains(&&*name)
            .then(|| confirm::trait_check(&path, &name))
    });
    let family = is_asked_for.then(|| {
        let confirm = confirm::confirm(span);
        quote!(impl #declared #confirm::Has<#confirm::OfDeclaredType> for #ident #arguments #clause {})
    });
    Some(parse_quote_spanned! {span=>
        #[allow(dead_code, drop_bounds)]
        const _: () = {
            trait GpuCodeCannotRunDrop {}
            impl<T: ::core::ops::Drop> GpuCodeCannotRunDrop for T {}
            impl #declared GpuCodeCannotRunDrop for #ident #arguments #clause {}
            #family
            #(#derives)*
        };
    })
}

/// An item that does not compile if a `use` that the macro cannot see has given the name to another
/// type.
fn half_check(name: &Ident) -> Stmt {
    let span = Span::call_site().located_at(name.span());
    let arguments = (name == "Half2").then(|| quote!(<::anywarp::kernel::f16>));
    parse_quote_spanned! {span=>
        const _: fn(#name #arguments) -> ::anywarp::kernel::#name #arguments = |written| written;
    }
}

struct Annotator<'n> {
    notes: &'n Notes,
    /// Constant evaluation cannot call the function that converts an index, nor any trait's method.
    is_constant: bool,
    /// The names such as `f16` that have been met, and not yet been given their check.
    half_types: Vec<Ident>,
    probes: Probes,
}

impl Annotator<'_> {
    fn in_context(&mut self, is_constant: bool, visit: impl FnOnce(&mut Self)) {
        let outer = mem::replace(&mut self.is_constant, is_constant);
        visit(self);
        self.is_constant = outer;
    }

    fn is_host_only(&self, body: &syn::Block) -> bool {
        self.notes.host_only.contains(&ptr::from_ref(body))
    }

    /// Visits the function or constant of this name, and gives the statements that must begin it.
    fn confirming(&mut self, name: *const Ident, visit: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let outer = mem::take(&mut self.probes);
        visit(self);
        let mut probes = mem::replace(&mut self.probes, outer);
        let checks = self.notes.resolutions.checks.get(&name);
        let mut statements = probes.checks(checks.map_or(&[], Vec::as_slice));
        statements.extend(probes.into_module());
        statements
    }

    /// Visits a function of an `impl` or of a trait.
    fn visit_method(&mut self, signature: &mut syn::Signature, block: &mut syn::Block) {
        if !self.is_host_only(block) {
            let checks = self.confirming(&signature.ident, |this| {
                this.in_context(signature.constness.is_some(), |this| {
                    this.visit_signature_mut(signature);
                    this.visit_block_mut(block);
                })
            });
            block.stmts.splice(..0, checks);
        }
    }

    /// Whether inference took an argument for an index, as it does that of a slice's `get`.
    fn is_index(&self, argument: &Expr) -> bool {
        match argument {
            Expr::Range(range) => range
                .start
                .iter()
                .chain(&range.end)
                .any(|it| self.is_index(it)),
            _ => self
                .notes
                .plain_indices
                .contains_key(&ptr::from_ref(argument)),
        }
    }

    /// Visits an index, or the ends of a range of them.
    fn visit_index(&mut self, index: &mut Expr) {
        let is_overloaded = self
            .notes
            .overloaded_indices
            .contains(&ptr::from_ref(index));
        if is_overloaded || matches!(index, Expr::Tuple(_) | Expr::Array(_) | Expr::Struct(_)) {
            return self.visit_expr_mut(index);
        }
        if let Expr::Range(range) = index {
            return range
                .start
                .iter_mut()
                .chain(&mut range.end)
                .for_each(|end| self.visit_index(end));
        }
        let is_plain = self.notes.plain_indices.get(&ptr::from_ref(index)) == Some(&true);
        self.visit_expr_mut(index);
        if !is_plain && !self.is_constant {
            let span = beside(index);
            *index = parse_quote_spanned!(span=> ::anywarp::kernel::private::index(#index));
        }
    }
}

impl VisitMut for Annotator<'_> {
    fn visit_item_mut(&mut self, item: &mut Item) {
        let is_constant = !matches!(item, Item::Fn(function) if function.sig.constness.is_none());
        self.in_context(is_constant, |this| visit_mut::visit_item_mut(this, item));
    }

    fn visit_item_fn_mut(&mut self, function: &mut syn::ItemFn) {
        if !self.is_host_only(&function.block) {
            let checks = self.confirming(&function.sig.ident, |this| {
                visit_mut::visit_item_fn_mut(this, function)
            });
            function.block.stmts.splice(..0, checks);
        }
    }

    fn visit_impl_item_fn_mut(&mut self, function: &mut syn::ImplItemFn) {
        self.visit_method(&mut function.sig, &mut function.block);
    }

    fn visit_trait_item_fn_mut(&mut self, function: &mut syn::TraitItemFn) {
        match &mut function.default {
            Some(block) => self.visit_method(&mut function.sig, block),
            None => visit_mut::visit_trait_item_fn_mut(self, function),
        }
    }

    fn visit_trait_item_const_mut(&mut self, constant: &mut syn::TraitItemConst) {
        let checks = self.confirming(&constant.ident, |this| {
            visit_mut::visit_trait_item_const_mut(this, constant)
        });
        if let Some((_, value)) = &mut constant.default {
            prepend(checks, value);
        }
    }

    fn visit_item_const_mut(&mut self, constant: &mut syn::ItemConst) {
        let checks = self.confirming(&constant.ident, |this| {
            visit_mut::visit_item_const_mut(this, constant)
        });
        prepend(checks, &mut constant.expr);
    }

    fn visit_item_static_mut(&mut self, table: &mut syn::ItemStatic) {
        let checks = self.confirming(&table.ident, |this| {
            visit_mut::visit_item_static_mut(this, table)
        });
        prepend(checks, &mut table.expr);
    }

    fn visit_impl_item_const_mut(&mut self, constant: &mut syn::ImplItemConst) {
        let checks = self.confirming(&constant.ident, |this| {
            visit_mut::visit_impl_item_const_mut(this, constant)
        });
        prepend(checks, &mut constant.expr);
    }

    fn visit_expr_closure_mut(&mut self, closure: &mut syn::ExprClosure) {
        self.in_context(false, |this| {
            visit_mut::visit_expr_closure_mut(this, closure)
        });
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        let checks = block.stmts.iter().filter_map(|statement| match statement {
            Stmt::Item(item) => type_checks(item, self.notes)
                .or_else(|| header_checks(item, self.notes))
                .map(Stmt::Item),
            _ => None,
        });
        let mut checks: Vec<_> = checks.collect();
        // Those of a function's signature are checked in its body.
        let mut half_types = mem::take(&mut self.half_types);
        visit_mut::visit_block_mut(self, block);
        half_types.append(&mut self.half_types);
        half_types.sort();
        half_types.dedup();
        checks.extend(half_types.iter().map(half_check));
        block.stmts.splice(..0, checks);
    }

    fn visit_type_mut(&mut self, ty: &mut syn::Type) {
        if let syn::Type::Ptr(syn::TypePtr {
            star_token,
            mutability,
            elem,
            ..
        }) = ty
            && matches!(**elem, syn::Type::Slice(_))
        {
            *ty = parse_quote_spanned!(star_token.span=> &#mutability #elem);
        }
        HalfTypes(&mut self.half_types).visit_type_mut(ty);
    }

    fn visit_expr_path_mut(&mut self, path: &mut syn::ExprPath) {
        if path.qself.is_none() && path.path.segments.len() > 1 {
            HalfTypes(&mut self.half_types).note_start_of(&path.path);
        }
        visit_mut::visit_expr_path_mut(self, path);
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        // rustc refuses `name @ _` if a constant that we cannot see has this name.
        if self.notes.bindings.contains(&ptr::from_ref(pattern)) {
            let span = Span::call_site().located_at(pattern.ident.span());
            pattern.subpat = Some((syn::Token![@](span), parse_quote_spanned!(span=> _)));
        }
        visit_mut::visit_pat_ident_mut(self, pattern);
    }

    fn visit_field_pat_mut(&mut self, field: &mut syn::FieldPat) {
        visit_mut::visit_field_pat_mut(self, field);
        // A field pattern in shorthand, as in `Point { x }`, cannot take an `@`.
        if let syn::Pat::Ident(syn::PatIdent {
            subpat: Some(_), ..
        }) = &*field.pat
        {
            field.colon_token.get_or_insert_default();
        }
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let claim = self.notes.claims.get(&ptr::from_ref(expr));
        let resolutions = &self.notes.resolutions;
        let function = resolutions.functions.get(&ptr::from_ref(expr));
        let method = match expr {
            Expr::MethodCall(call) if !self.is_constant => {
                resolutions.methods.get(&ptr::from_ref(call))
            }
            _ => None,
        };
        let macro_path = macro_calls::called_by(expr).cloned();
        match expr {
            Expr::Index(index) => {
                self.visit_expr_mut(&mut index.expr);
                self.visit_index(&mut index.index);
            }
            Expr::MethodCall(call)
                if call.method == "get_unchecked"
                    || call.method == "get_unchecked_mut"
                    || call.args.first().is_some_and(|it| self.is_index(it)) =>
            {
                self.visit_expr_mut(&mut call.receiver);
                call.args
                    .iter_mut()
                    .for_each(|index| self.visit_index(index));
            }
            Expr::Call(call) if macro_path.is_some() => {
                call.args.iter_mut().for_each(|it| self.visit_expr_mut(it));
            }
            Expr::Const(block) => self.in_context(true, |this| this.visit_expr_const_mut(block)),
            Expr::Repeat(repeat) => self.visit_expr_mut(&mut repeat.expr),
            Expr::ForLoop(syn::ExprForLoop { attrs, .. })
            | Expr::While(syn::ExprWhile { attrs, .. })
            | Expr::Loop(syn::ExprLoop { attrs, .. }) => {
                attrs.retain(|attribute| !attribute.path().is_ident("unroll"));
                visit_mut::visit_expr_mut(self, expr);
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
        if let Some(path) = &macro_path {
            *expr = macro_calls::confirmed(mem::replace(expr, Expr::PLACEHOLDER), path);
        }
        if let Some(method) = method {
            self.probes.method_call(expr, method, self.notes);
        }
        if let Some(provider) = function {
            self.probes.associated_function(expr, provider.as_ref());
        }
        match claim {
            None => {}
            // Clippy would cut a suffix's length off the digits in the source, and misjudge their groups.
            Some(Claim::Forced(ty)) if expr.to_token_stream().to_string().contains('_') => {
                let span = beside(expr);
                let ty = Ident::new(ty.name(), span);
                *expr = parse_quote_spanned!(span=> (#expr as ::core::primitive::#ty));
            }
            Some(Claim::Forced(ty)) => add_suffix(expr, *ty),
            Some(Claim::Inferred(ty)) => {
                let span = beside(expr);
                let ty = Ident::new(ty.name(), span);
                *expr = parse_quote_spanned!(span=> ::anywarp::kernel::private::inferred::<::core::primitive::#ty, _>(#expr));
            }
            Some(Claim::Builtin(path)) => {
                let span = beside(expr);
                let path = path
                    .split("::")
                    .skip(1)
                    .map(|segment| Ident::new(segment, span));
                *expr = parse_quote_spanned!(span=> ::anywarp::kernel::private::builtin(#expr, #(::#path)*));
            }
        }
    }
}

/// Collects the names of the scalars that are not Rust's own, such as `f16`, within a type.
struct HalfTypes<'a>(&'a mut Vec<Ident>);

impl HalfTypes<'_> {
    fn note_start_of(&mut self, path: &syn::Path) {
        let name = &path.segments[0].ident;
        let scalar = Scalar::from_name(&name.to_string());
        if name == "Half2" || scalar.is_some_and(|it| !it.is_primitive()) {
            self.0.push(name.clone());
        }
    }
}

impl VisitMut for HalfTypes<'_> {
    fn visit_type_path_mut(&mut self, ty: &mut syn::TypePath) {
        self.note_start_of(&ty.path);
        visit_mut::visit_type_path_mut(self, ty);
    }
}

/// Puts statements before the value of a constant.
fn prepend(statements: Vec<Stmt>, value: &mut Expr) {
    if statements.is_empty() {
        return;
    }
    let mut block: syn::ExprBlock = parse_quote_spanned!(beside(value)=> { #(#statements)* });
    let tail = mem::replace(value, Expr::PLACEHOLDER);
    block.block.stmts.push(Stmt::Expr(tail, None));
    *value = block.into();
}

/// A span at the expression for errors, but of this macro for lints and editions.
fn beside(expr: &Expr) -> Span {
    Span::call_site().located_at(expr.span())
}

fn add_suffix(expr: &mut Expr, ty: Scalar) {
    match expr {
        Expr::Unary(negation) => add_suffix(&mut negation.expr, ty),
        Expr::Lit(syn::ExprLit { lit, .. }) => {
            // A suffix cannot follow a bare dot: `1.f32` would parse as a field access.
            let digits = lit.to_token_stream().to_string();
            if let Ok(mut suffixed) =
                syn::parse_str::<Lit>(&format!("{}{}", digits.trim_end_matches('.'), ty.name()))
            {
                suffixed.set_span(lit.span());
                *lit = suffixed;
            }
        }
        _ => {}
    }
}

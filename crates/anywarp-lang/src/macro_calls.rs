//! Makes the arguments of known macros part of the syntax tree, and puts them back.
//!
//! While open, `assert!(a, b)` is a call whose callee is the empty macro `assert!()`.

use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprCall, ExprMacro, Item, Macro, Pat, Path, Stmt, Token, parse_quote_spanned};

use crate::fragments;
use crate::inline_ptx::{self, InlinePtx};
use crate::syntax::macro_name;

const TAKE_EXPRESSIONS: &[&str] = &[
    "assert",
    "assert_eq",
    "assert_ne",
    "debug_assert",
    "debug_assert_eq",
    "debug_assert_ne",
    "panic",
    "print",
    "println",
    "todo",
    "unimplemented",
    "unreachable",
    "compile_error",
    "ptx",
    "ptx_atomic",
    "ptx_matrix",
    "ptx_sync",
    "ptx_write",
];

/// Whether the compiler knows a macro of this name by itself.
pub(crate) fn is_known_macro(name: &str) -> bool {
    TAKE_EXPRESSIONS.contains(&name) || name == "matches"
}

/// Opens the macros in an item that GPU code can use.
pub(crate) fn open(item: &mut Item) {
    if let Item::Fn(_) | Item::Const(_) | Item::Static(_) | Item::Impl(_) | Item::Trait(_) = item {
        Opener.visit_item_mut(item);
    }
}

pub(crate) fn close(item: &mut Item) {
    Closer.visit_item_mut(item);
}

/// The path of the macro that this expression calls, whether it is open or not.
pub(crate) fn called_by(expr: &Expr) -> Option<&Path> {
    let callee = match expr {
        Expr::Call(call) => &call.func,
        _ => expr,
    };
    match callee {
        Expr::Macro(callee) => Some(&callee.mac.path),
        _ => None,
    }
}

type Arguments = Punctuated<Expr, Token![,]>;

/// The tokens that the callee of an open macro keeps, and the call's arguments.
fn opened_parts(call: &Macro) -> Option<(TokenStream, Arguments)> {
    let name = macro_name(call);
    if name == inline_ptx::MACRO_NAME {
        let syntax: InlinePtx = call.parse_body().ok()?;
        return Some((call.tokens.clone(), syntax.into_arguments()));
    }
    TAKE_EXPRESSIONS.contains(&name.as_str()).then_some(())?;
    let args = call.parse_body_with(Punctuated::parse_terminated).ok()?;
    Some((TokenStream::new(), args))
}

/// The inverse of [`opened_parts`].
fn closed_tokens(callee: &Macro, args: &Arguments) -> Option<TokenStream> {
    let name = macro_name(callee);
    if name == inline_ptx::MACRO_NAME {
        return Some(callee.parse_body::<InlinePtx>().ok()?.with_arguments(args));
    }
    let is_open = TAKE_EXPRESSIONS.contains(&name.as_str());
    is_open.then(|| quote::quote!(#args))
}

struct Closer;

impl VisitMut for Closer {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::Call(ExprCall {
            func, args, attrs, ..
        }) = expr
            && let Expr::Macro(callee) = &**func
            && let Some(tokens) = closed_tokens(&callee.mac, args)
        {
            let mac = Macro {
                tokens,
                ..callee.mac.clone()
            };
            *expr = Expr::Macro(ExprMacro {
                attrs: attrs.clone(),
                mac,
            });
        }
    }
}

struct Opener;

impl VisitMut for Opener {
    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        if let Stmt::Macro(call) = statement {
            let expr = ExprMacro {
                attrs: call.attrs.clone(),
                mac: call.mac.clone(),
            };
            *statement = Stmt::Expr(Expr::Macro(expr), call.semi_token);
        }
        visit_mut::visit_stmt_mut(self, statement);
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let Expr::Macro(call) = expr else {
            return visit_mut::visit_expr_mut(self, expr);
        };
        let name = macro_name(&call.mac);
        if name == "matches"
            && let Ok(mut opened) = call
                .mac
                .parse_body_with(|input: ParseStream| matches_as_match(input, &call.mac.path))
        {
            fragments::ungroup(&mut opened);
            self.visit_expr_mut(&mut opened);
            *expr = opened;
        } else if let Some((tokens, mut args)) = opened_parts(&call.mac) {
            args.iter_mut().for_each(fragments::ungroup);
            args.iter_mut().for_each(|arg| self.visit_expr_mut(arg));
            let mac = Macro {
                tokens,
                ..call.mac.clone()
            };
            *expr = Expr::Call(ExprCall {
                attrs: call.attrs.clone(),
                paren_token: syn::token::Paren(*mac.delimiter.span()),
                func: Box::new(Expr::Macro(ExprMacro {
                    attrs: Vec::new(),
                    mac,
                })),
                args,
            });
        }
    }
}

/// The call, in a form that does not compile if a macro of the user's has taken its name.
///
/// A name is ambiguous if a glob import and an outer scope give it different meanings. `core` and
/// `std` each have a `panic!`, and either will do, so that one only has to diverge.
pub(crate) fn confirmed(call: Expr, name: &Path) -> Expr {
    let span = Span::call_site().located_at(name.span());
    let mut block: syn::ExprBlock = if name.is_ident("panic") {
        parse_quote_spanned! {span=> {
            #[allow(unreachable_code, clippy::diverging_sub_expression)]
            if false {
                let _: ::core::convert::Infallible = #name!();
            }
        }}
    } else {
        parse_quote_spanned! {span=> {
            #[allow(unused_imports)]
            use ::anywarp::kernel::confirm::macros_of_gpu_code::*;
        }}
    };
    block.block.stmts.push(Stmt::Expr(call, None));
    block.into()
}

fn matches_as_match(input: ParseStream, path: &Path) -> syn::Result<Expr> {
    let span = Span::call_site().located_at(input.span());
    let value: Expr = input.parse()?;
    input.parse::<Token![,]>()?;
    let pattern = Pat::parse_multi_with_leading_vert(input)?;
    let keyword: Option<Token![if]> = input.parse()?;
    let guard: Option<Expr> = keyword.map(|_| input.parse()).transpose()?;
    input.parse::<Option<Token![,]>>()?;
    let mut block: syn::ExprBlock = parse_quote_spanned! {span=>
        { match #value { #pattern #keyword #guard => true, _ => false } }
    };
    let probe = confirmed(parse_quote_spanned!(span=> #path!((), _)), path);
    let probe = Item::Verbatim(quote_spanned!(span=> const _: bool = #probe;));
    block.block.stmts.insert(0, Stmt::Item(probe));
    Ok(block.into())
}

//! The macros that GPU code can use.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{Expr, Ident, Lit, LitStr, Macro};

use super::coercion::{autoderef, infer_coerced};
use super::context::InferenceContext;
use super::expr::infer_expr;
use super::format::parse_format;
use super::inline_ptx::infer_inline_ptx;
use super::names::{NO_HEAP, Named, resolve_name};
use super::operator::push_comparison;
use super::types::resolve_type;
use crate::error::{Error, Result};
use crate::hir::{Asm, ExprId, ExprKind, FormatPiece};
use crate::inline_ptx::{self, InlinePtx};
use crate::ir::{AsmKind, OLDEST_TARGET};
use crate::scalar::Comparison;
use crate::syntax::macro_name;
use crate::ty::Type;

/// The macros whose arguments are no list of expressions.
pub(super) fn infer_shared_memory<'a>(
    context: &mut InferenceContext<'_, 'a>,
    call: &'a Macro,
) -> Result<ExprId> {
    let name = macro_name(call);
    if name == inline_ptx::MACRO_NAME {
        // The call was left closed because it is malformed.
        call.parse_body::<InlinePtx>()?;
    }
    if name != "shared_mem" && name != "dynamic_shared_mem" {
        let message = match name.as_str() {
            "asm" => "`asm!` is for the host's processor; write `ptx_asm!`",
            "vec" | "format" => NO_HEAP,
            "dbg" | "eprint" | "eprintln" | "write" | "writeln" => {
                "GPU code prints only with `print!` and `println!`"
            }
            "cfg" => {
                "GPU code cannot use `cfg!`; put `#[cfg]` before the whole `#[gpu_kernel]` item"
            }
            _ => {
                "GPU code cannot see inside this macro; if it is a `macro_rules!` of yours, put `#[gpu]` on that"
            }
        };
        return Err(Error::unsupported_syntax(call, message));
    }
    let tokens = &call.tokens;
    let syntax = syn::parse2(quote::quote_spanned!(call.delimiter.span().join()=> [#tokens]))?;
    let syntax = context.env.program.storage.types.alloc(syntax);
    let ty = resolve_type(&mut context.env, syntax)?;
    if matches!(ty, Type::Slice(_)) != name.starts_with("dynamic") {
        let message = "write `shared_mem![T; N]` or `dynamic_shared_mem![T]`";
        return Err(Error::unsupported_syntax(call, message));
    }
    Ok(context.push(ExprKind::Shared, ty.reference(), call.path.span()))
}

pub(super) fn infer_macro_call<'a>(
    context: &mut InferenceContext<'_, 'a>,
    call: &Macro,
    args: Vec<&'a Expr>,
) -> Result<ExprId> {
    let name = macro_name(call);
    let span = call.path.span();
    let kind = match (name.as_str(), args.as_slice()) {
        ("panic", message) => ExprKind::Panic(text(message).unwrap_or("explicit panic".into())),
        ("unreachable" | "todo" | "unimplemented", message) => {
            let message = text(message)
                .map(|text| format!(": {text}"))
                .unwrap_or_default();
            ExprKind::Panic(format!("reached `{name}!`{message}"))
        }
        ("assert", [condition, message @ ..]) => {
            let holds = infer_coerced(context, condition, &Type::BOOL)?;
            ExprKind::Assert(holds, text(message).unwrap_or("assertion failed".into()))
        }
        ("assert_eq" | "assert_ne", [left, right, message @ ..]) => {
            let (op, sign) = if name == "assert_eq" {
                (Comparison::Eq, "==")
            } else {
                (Comparison::Ne, "!=")
            };
            let holds = infer_asserted(context, op, left, right, span)?;
            ExprKind::Assert(
                holds,
                text(message).unwrap_or(format!("assertion `left {sign} right` failed")),
            )
        }
        // Never run, as in a release build, but they take part in inference.
        ("debug_assert", [condition, ..]) => {
            infer_coerced(context, condition, &Type::BOOL)?;
            ExprKind::Aggregate(Vec::new())
        }
        ("debug_assert_eq" | "debug_assert_ne", [left, right, ..]) => {
            infer_asserted(context, Comparison::Eq, left, right, span)?;
            ExprKind::Aggregate(Vec::new())
        }
        ("print" | "println", _) => infer_print(context, &args, name == "println", span)?,
        (inline_ptx::MACRO_NAME, args) => return infer_inline_ptx(context, call, args),
        ("compile_error", message) if context.env.in_library() => {
            ExprKind::Refuse(text(message).unwrap_or_default())
        }
        (name, args)
            if context.env.in_library()
                && let Some(kind) = asm_kind(name) =>
        {
            ExprKind::Asm(infer_asm(context, kind, args, span)?)
        }
        _ => {
            return Err(Error::unsupported(
                span,
                format!("GPU code cannot use `{name}!` like this"),
            ));
        }
    };
    let ty = context.fresh_type();
    Ok(context.push(kind, ty, span))
}

/// Reads `ptx!("template", args...)`, or `ptx!(sm_80, "template", args...)`.
fn infer_asm<'a>(
    context: &mut InferenceContext<'_, 'a>,
    kind: AsmKind,
    args: &[&'a Expr],
    span: Span,
) -> Result<Asm> {
    let malformed = || Error::ill_typed(span, "write a target, a template, and arguments");
    let (requires, args) = match args {
        [Expr::Path(target), rest @ ..] => {
            let target = target.path.require_ident()?.to_string();
            (target.parse().map_err(|_| malformed())?, rest)
        }
        _ => (OLDEST_TARGET, args),
    };
    let template = text(args).ok_or_else(malformed)?;
    let args = args[1..].iter().map(|arg| infer_expr(context, arg));
    Ok(Asm {
        template,
        requires,
        kind,
        args: args.collect::<Result<_>>()?,
    })
}

fn infer_asserted<'a>(
    context: &mut InferenceContext<'_, 'a>,
    op: Comparison,
    left: &'a Expr,
    right: &'a Expr,
    span: Span,
) -> Result<ExprId> {
    let left = infer_expr(context, left)?;
    let right = infer_expr(context, right)?;
    let left = autoderef(context, left);
    let right = autoderef(context, right);
    context.unify(&context.type_of(right), &context.type_of(left), span)?;
    push_comparison(context, op, left, right, span)
}

fn infer_print<'a>(
    context: &mut InferenceContext<'_, 'a>,
    written: &[&'a Expr],
    newline: bool,
    span: Span,
) -> Result<ExprKind> {
    let format = match written.first() {
        None => LitStr::new("", span),
        Some(first) => string(first)
            .ok_or_else(|| Error::unsupported_syntax(first, "write a string literal"))?,
    };
    let mut args = Vec::new();
    let mut names = Vec::new();
    for arg in written.iter().skip(1) {
        let (name, value) = match arg {
            Expr::Assign(named) => (
                Some(quote::ToTokens::to_token_stream(&named.left).to_string()),
                &*named.right,
            ),
            _ => (None, *arg),
        };
        names.push(name);
        args.push(infer_expr(context, value)?);
    }

    let mut pieces = parse_format(&format, &mut 0, |name| {
        if let Some(position) = names.iter().position(|it| it.as_deref() == Some(name)) {
            return Ok(position);
        }
        let mut ident: Ident = syn::parse_str(name).map_err(|_| {
            Error::ill_typed(format.span(), "this format does not fit its arguments")
        })?;
        ident.set_span(format.span());
        let Some(Named::Value(captured)) = resolve_name(context, &ident)? else {
            let message = format!("GPU code cannot see `{name}`");
            return Err(Error::unsupported(format.span(), message));
        };
        args.push(captured);
        Ok(args.len() - 1)
    })?;
    if newline {
        pieces.push(FormatPiece::Text("\n".into()));
    }
    Ok(ExprKind::Print { pieces, args })
}

fn string(expr: &Expr) -> Option<LitStr> {
    match expr {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Str(text),
            ..
        }) => Some(text.clone()),
        _ => None,
    }
}

fn asm_kind(macro_name: &str) -> Option<AsmKind> {
    Some(match macro_name {
        "ptx" => AsmKind::Pure,
        "ptx_write" => AsmKind::Write,
        "ptx_atomic" => AsmKind::Atomic,
        "ptx_sync" => AsmKind::Sync,
        "ptx_matrix" => AsmKind::Matrix,
        _ => return None,
    })
}

/// The string that leads a macro's arguments. A panic reports it as written, with no values.
fn text(args: &[&Expr]) -> Option<String> {
    Some(string(args.first()?)?.value())
}

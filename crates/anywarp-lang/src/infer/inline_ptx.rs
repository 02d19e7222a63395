//! `ptx_asm!`: its operands, and the mistakes that can be seen in its template.
//!
//! The instructions themselves are left to the driver, which reports them when the kernel loads.

use anywarp_ptx_syntax::{Lexer, TokenKind};
use syn::{Expr, LitStr, Macro};

use super::context::InferenceContext;
use super::expr::infer_expr;
use super::format::parse_format;
use crate::error::{Error, Result};
use crate::hir::{ExprId, ExprKind, FormatPiece, InlineAsm};
use crate::inline_ptx::{InlinePtx, Role};
use crate::ir::{self, AsmKind};
use crate::syntax::name_of;
use crate::ty::Type;

pub(super) fn infer_inline_ptx<'a>(
    context: &mut InferenceContext<'_, 'a>,
    call: &Macro,
    args: &[&'a Expr],
) -> Result<ExprId> {
    let syntax: InlinePtx = call.parse_body()?;
    let pieces = parse_template(&syntax)?;
    check_text(&pieces, &syntax.lines)?;
    check_outputs(&pieces, &syntax)?;

    let mut operands = Vec::new();
    for (operand, arg) in syntax.operands.iter().zip(args) {
        if let Expr::Infer(_) = arg {
            let message = "an output needs a type; write `let _unused: u32;` and name that";
            return Err(Error::unsupported_syntax(arg, message));
        }
        operands.push((operand.role, infer_expr(context, arg)?));
    }
    let asm = InlineAsm {
        pieces,
        operands,
        kind: syntax.kind,
        requires: syntax.requires,
        version: syntax.version,
    };
    let span = syn::spanned::Spanned::span(&call.path);
    Ok(context.push(ExprKind::InlineAsm(asm), Type::unit(), span))
}

fn parse_template(syntax: &InlinePtx) -> Result<Vec<FormatPiece>> {
    let mut pieces = Vec::new();
    let mut next = 0;
    for line in &syntax.lines {
        let refuse = |message: String| Error::unsupported(line.span(), message);
        let position_of = |name: &str| {
            let mut names = syntax.operands.iter().map(|it| it.name.as_ref());
            let position = names.position(|it| it.is_some_and(|it| name_of(it) == name));
            position.ok_or_else(|| {
                refuse(format!(
                    "no operand is named `{name}`; write `{{{{` and `}}}}` for PTX's own braces"
                ))
            })
        };
        // rustc does not read this format, so no mistake in it can be left to rustc.
        let parsed = parse_format(line, &mut next, position_of).map_err(|it| it.report)?;
        for piece in &parsed {
            let FormatPiece::Argument(position, modifier) = piece else {
                continue;
            };
            if *position >= syntax.operands.len() {
                return Err(refuse(format!("there is no operand {position}")));
            }
            if !matches!(modifier.as_str(), "" | "type") {
                return Err(refuse("the only modifier is `:type`".into()));
            }
        }
        pieces.extend(parsed);
        pieces.push(FormatPiece::Text("\n".into()));
    }
    Ok(pieces)
}

/// Refuses text that would change the meaning of the kernel's other instructions.
fn check_text(pieces: &[FormatPiece], lines: &[LitStr]) -> Result<()> {
    let refuse = |message: &str| {
        Err(Error::unsupported_syntax(
            quote::quote!(#(#lines)*),
            message,
        ))
    };
    let text = pieces.iter().map(|piece| match piece {
        FormatPiece::Text(text) => text.as_str(),
        FormatPiece::Argument(..) => "operand",
    });
    let text: String = text.collect();
    if !text.is_ascii() {
        return refuse("PTX is written in ASCII");
    }
    let mut depth = 0;
    let mut last = ";";
    for token in Lexer::new(&text) {
        match (token.kind, token.text) {
            (TokenKind::Invalid, text) => return refuse(&format!("`{}` is not PTX", text.trim())),
            (_, "{") => depth += 1,
            (_, "}") if depth == 0 => return refuse("this PTX closes a brace that is not open"),
            (_, "}") => depth -= 1,
            (TokenKind::Word, name) if ir::is_register_name(name) => {
                return refuse(&format!(
                    "`{name}` may be one of the kernel's own registers; give yours another name"
                ));
            }
            _ => {}
        }
        last = token.text;
    }
    match (depth, last) {
        (0, ";" | "}" | ":") => Ok(()),
        (0, _) => refuse("end each instruction with `;`"),
        _ => refuse("this PTX leaves a brace open"),
    }
}

fn check_outputs(pieces: &[FormatPiece], syntax: &InlinePtx) -> Result<()> {
    for (position, operand) in syntax.operands.iter().enumerate() {
        let is_named = pieces.iter().any(|piece| {
            matches!(piece, FormatPiece::Argument(at, modifier) if *at == position && modifier.is_empty())
        });
        if operand.role == Role::Out && !is_named {
            let message = "the PTX never names this output, so it would have no value";
            return Err(Error::unsupported_syntax(&operand.value, message));
        }
    }
    let has_output = syntax.operands.iter().any(|it| it.role.is_output());
    if !has_output && matches!(syntax.kind, AsmKind::Pure | AsmKind::Read) {
        let message = "with no output, `pure` or `readonly` PTX would never run; remove the option";
        return Err(Error::unsupported_syntax(&syntax.lines[0], message));
    }
    Ok(())
}

//! The syntax of `ptx_asm!`, which follows that of Rust's `asm!`.
//!
//! Like the other known macros, a call is opened so that its operands' expressions are part of the
//! syntax tree. The callee keeps all its tokens, and the rest of the call is read from them again.

use anywarp_ptx_syntax::{PtxVersion, Target};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, LitFloat, LitStr, Result, Token, parenthesized};

use crate::ir::{AsmKind, OLDEST_TARGET};

pub(crate) const MACRO_NAME: &str = "ptx_asm";

/// The arguments of one call.
pub(crate) struct InlinePtx {
    /// The lines of the template.
    pub(crate) lines: Vec<LitStr>,
    pub(crate) operands: Vec<OperandSyntax>,
    pub(crate) kind: AsmKind,
    pub(crate) requires: Target,
    pub(crate) version: Option<PtxVersion>,
    /// `options(..)` and `requires(..)`, as they were written.
    clauses: Vec<TokenStream>,
}

pub(crate) struct OperandSyntax {
    pub(crate) name: Option<Ident>,
    pub(crate) role: Role,
    pub(crate) value: Expr,
    /// The words that give the role, as they were written.
    prefix: TokenStream,
}

/// How an operand reaches the PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    In,
    Out,
    InOut,
    Const,
    SharedAddress,
    GlobalAddress,
    GenericAddress,
}

impl Role {
    pub(crate) fn is_output(self) -> bool {
        matches!(self, Self::Out | Self::InOut)
    }
}

impl InlinePtx {
    /// The operands' expressions. That of a `const` operand is put in a `const` block.
    pub(crate) fn into_arguments(self) -> Punctuated<Expr, Token![,]> {
        let argument = |OperandSyntax { role, value, .. }| match role {
            Role::Const => {
                let span = Span::call_site().located_at(value.span());
                syn::parse_quote_spanned!(span=> const { #value })
            }
            _ => value,
        };
        self.operands.into_iter().map(argument).collect()
    }

    /// The call's tokens, with these expressions as its operands.
    pub(crate) fn with_arguments(&self, arguments: &Punctuated<Expr, Token![,]>) -> TokenStream {
        let Self { lines, clauses, .. } = self;
        let operands = self.operands.iter().zip(arguments).map(|(operand, value)| {
            let OperandSyntax { name, prefix, .. } = operand;
            let name = name.iter();
            quote!(#(#name =)* #prefix #value)
        });
        quote!(#(#lines,)* #(#operands,)* #(#clauses,)*)
    }

    fn parse_clause(&mut self, input: ParseStream) -> Result<()> {
        let keyword: Ident = input.parse()?;
        let content;
        parenthesized!(content in input);
        let tokens: TokenStream = content.fork().parse()?;
        self.clauses.push(quote!(#keyword(#tokens)));
        while !content.is_empty() {
            let word: Ident = content.parse()?;
            if keyword == "options" {
                self.set_option(&word)?;
            } else {
                self.set_requirement(&word, &content)?;
            }
            if !content.is_empty() {
                content.parse::<Token![,]>()?;
            }
        }
        Ok(())
    }

    fn set_option(&mut self, option: &Ident) -> Result<()> {
        let message = "choose one of the options `pure`, `readonly`, `whole_warp` and `until_true`";
        self.kind = match (self.kind, option.to_string().as_str()) {
            (AsmKind::Volatile, "pure") => AsmKind::Pure,
            (AsmKind::Volatile, "readonly") => AsmKind::Read,
            (AsmKind::Volatile, "whole_warp") => AsmKind::Matrix,
            (AsmKind::Volatile, "until_true") => AsmKind::UntilTrue,
            _ => return Err(Error::new(option.span(), message)),
        };
        Ok(())
    }

    fn set_requirement(&mut self, word: &Ident, input: ParseStream) -> Result<()> {
        let message = "write a target, and perhaps a version, as in `requires(sm_90a, ptx = 8.3)`";
        let malformed = || Error::new(word.span(), message);
        if word == "ptx" {
            input.parse::<Token![=]>().map_err(|_| malformed())?;
            let version: LitFloat = input.parse().map_err(|_| malformed())?;
            self.version = Some(version.base10_digits().parse().map_err(|_| malformed())?);
        } else {
            self.requires = word.to_string().parse().map_err(|_| malformed())?;
        }
        Ok(())
    }
}

impl Parse for InlinePtx {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut call = Self {
            lines: Vec::new(),
            operands: Vec::new(),
            kind: AsmKind::Volatile,
            requires: OLDEST_TARGET,
            version: None,
            clauses: Vec::new(),
        };
        if !input.peek(LitStr) {
            return Err(input.error("`ptx_asm!` begins with its PTX, in string literals"));
        }
        while !input.is_empty() {
            let word = input.fork().call(Ident::parse_any).ok();
            let is_clause = word.is_some_and(|word| word == "options" || word == "requires");
            if input.peek(LitStr) && call.operands.is_empty() {
                call.lines.push(input.parse()?);
            } else if is_clause && !input.peek2(Token![=]) {
                call.parse_clause(input)?;
            } else {
                call.operands.push(input.parse()?);
            }
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(call)
    }
}

impl Parse for OperandSyntax {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut name = None;
        if input.peek(Ident) && input.peek2(Token![=]) {
            name = Some(input.parse()?);
            input.parse::<Token![=]>()?;
        }
        let span = input.span();
        let (role, prefix) = parse_role(input).ok().flatten().ok_or_else(|| {
            let message = "an operand begins with `in(reg)`, `out(reg)`, `inout(reg)`, `const`, \
                           `in(shared)`, `in(global)` or `in(generic)`";
            Error::new(span, message)
        })?;
        Ok(Self {
            name,
            role,
            value: input.parse()?,
            prefix,
        })
    }
}

fn parse_role(input: ParseStream) -> Result<Option<(Role, TokenStream)>> {
    let direction = input.call(Ident::parse_any)?;
    if direction == "const" {
        return Ok(Some((Role::Const, direction.into_token_stream())));
    }
    let content;
    parenthesized!(content in input);
    let class: Ident = content.parse()?;
    let role = match (direction.to_string().as_str(), class.to_string().as_str()) {
        ("in", "reg") => Role::In,
        ("out", "reg") => Role::Out,
        ("inout", "reg") => Role::InOut,
        ("in", "shared") => Role::SharedAddress,
        ("in", "global") => Role::GlobalAddress,
        ("in", "generic") => Role::GenericAddress,
        _ => return Ok(None),
    };
    Ok(Some((role, quote!(#direction(#class)))))
}

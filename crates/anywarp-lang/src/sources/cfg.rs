//! Decides which items of a source file `#[cfg]` leaves in the crate.

use std::cell::OnceCell;
use std::env;
use std::process::Command;

use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Attribute, Ident, LitBool, LitStr, Meta, Token, parenthesized};

use super::invocation::Invocation;

/// The `cfg`s that rustc sets by itself, such as `unix`. It is asked only if a source names one.
#[derive(Default)]
pub(super) struct TargetCfgs {
    arguments: Vec<String>,
    printed: OnceCell<String>,
}

impl TargetCfgs {
    pub(super) fn of(invocation: &Invocation) -> Self {
        Self {
            arguments: invocation.target_arguments.clone(),
            printed: OnceCell::new(),
        }
    }

    fn contains(&self, cfg: &str) -> bool {
        let printed = self.printed.get_or_init(|| self.ask().unwrap_or_default());
        printed.lines().any(|line| line == cfg)
    }

    fn ask(&self) -> Option<String> {
        // This process may also be rustdoc or clippy-driver, which are installed beside rustc.
        let mut rustc = Command::new(env::current_exe().ok()?.with_file_name("rustc"));
        let output = rustc
            .args(["--print", "cfg"])
            .args(&self.arguments)
            .output();
        String::from_utf8(output.ok()?.stdout).ok()
    }
}

/// All the `cfg`s of one crate.
#[derive(Clone, Copy)]
pub(super) struct Cfgs<'a> {
    pub(super) given: &'a [String],
    pub(super) target: &'a TargetCfgs,
}

impl Cfgs<'_> {
    /// The attributes that remain after `cfg_attr`, or `None` if a `cfg` removes their item.
    pub(super) fn apply(self, attributes: &[Attribute]) -> Option<Vec<Meta>> {
        let mut pending: Vec<_> = attributes.iter().rev().map(|it| it.meta.clone()).collect();
        let mut kept = Vec::new();
        while let Some(attribute) = pending.pop() {
            match &attribute {
                Meta::List(list) if list.path.is_ident("cfg") => {
                    let values = list.parse_args_with(|input: ParseStream| self.list(input));
                    values.ok()?.contains(&true).then_some(())?;
                }
                Meta::List(list) if list.path.is_ident("cfg_attr") => {
                    let added = list.parse_args_with(|input: ParseStream| self.added(input));
                    pending.extend(added.ok()?.into_iter().rev());
                }
                _ => kept.push(attribute),
            }
        }
        Some(kept)
    }

    /// The attributes that a `cfg_attr` with these arguments adds.
    fn added(self, input: ParseStream) -> syn::Result<Vec<Meta>> {
        let holds = self.predicate(input)?;
        input.parse::<Token![,]>()?;
        let attributes = Punctuated::<Meta, Token![,]>::parse_terminated(input)?;
        Ok(attributes.into_iter().filter(|_| holds).collect())
    }

    fn list(self, input: ParseStream) -> syn::Result<Vec<bool>> {
        let mut values = Vec::new();
        while !input.is_empty() {
            values.push(self.predicate(input)?);
            input.parse::<Option<Token![,]>>()?;
        }
        Ok(values)
    }

    fn predicate(self, input: ParseStream) -> syn::Result<bool> {
        if let Some(literal) = input.parse::<Option<LitBool>>()? {
            return Ok(literal.value);
        }
        let mut cfg = input.parse::<Ident>()?.to_string();
        if input.peek(syn::token::Paren) {
            let operands;
            parenthesized!(operands in input);
            let values = self.list(&operands)?;
            return Ok(match cfg.as_str() {
                "any" => values.contains(&true),
                "not" => !values.contains(&true),
                _ => !values.contains(&false),
            });
        }
        let is_always_given = cfg == "feature" || cfg == "test";
        if input.parse::<Option<Token![=]>>()?.is_some() {
            cfg = format!("{cfg}={:?}", input.parse::<LitStr>()?.value());
        }
        Ok(self.given.contains(&cfg) || (!is_always_given && self.target.contains(&cfg)))
    }
}

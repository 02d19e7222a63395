//! The items under one attribute, on their way from its input to its expansion.
//!
//! A request goes through three stages, and each may need several [exchanges](super::exchange):
//! the user's macros are expanded, the marked items that it needs are fetched, and it is compiled.
//! Between two exchanges, all that is known of it travels as tokens.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::parse::ParseStream;
use syn::{Item, LitInt, Token, braced, bracketed, parse_quote};

use super::unit::{Fetched, Outside, Unit};
use super::{exchange, user_macros};
use crate::sources::{Depth, Index, MarkId, Mentions, ModuleId, attributes_of};

pub(super) struct Request {
    pub(super) items: TokenStream,
    /// The items are the inside of a module.
    pub(super) is_module: bool,
    /// The module that they are in, if the index has it.
    pub(super) home: Option<ModuleId>,
    /// The items come from a call of a macro, which carries this mark.
    pub(super) call_mark: Option<MarkId>,
}

impl Request {
    /// The expansion, or else the next exchange.
    pub(super) fn advance(self, mut index: Option<&mut Index>) -> TokenStream {
        let mut outside = self.outside(index.as_deref_mut());
        user_macros::expand(&self.items, outside.as_mut(), || self.state("macros"))
            .unwrap_or_else(|| self.compile(index, Vec::new()))
    }

    fn outside<'i>(&self, index: Option<&'i mut Index>) -> Option<Outside<'i>> {
        index
            .zip(self.home)
            .map(|(index, home)| Outside { index, home })
    }

    /// Goes on after an exchange.
    pub(super) fn resume(
        input: ParseStream,
        mut index: Option<&mut Index>,
    ) -> syn::Result<TokenStream> {
        let (_no_more_steps, state);
        bracketed!(_no_more_steps in input);
        braced!(state in input);
        let stage: Ident = state.parse()?;
        if stage == "batch" {
            return Ok(exchange::batch(&state.parse()?, state.parse()?));
        }
        let mut request = Self {
            is_module: state.parse::<syn::LitBool>()?.value,
            home: numbers(&state)?.pop().map(ModuleId),
            call_mark: numbers(&state)?.pop().map(MarkId),
            items: in_braces(&state)?,
        };
        if stage == "macros" {
            let mut outside = request.outside(index.as_deref_mut());
            request.items = user_macros::splice(request.items, state.parse()?, outside.as_mut());
            return Ok(request.advance(index));
        }
        let marks = numbers(&state)?.into_iter().map(MarkId);
        let fetched = marks.map(|mark| Ok((mark, in_braces(&state)?)));
        Ok(request.compile(index, fetched.collect::<syn::Result<_>>()?))
    }

    fn state(&self, stage: &str) -> TokenStream {
        let Self {
            items, is_module, ..
        } = self;
        let stage = quote::format_ident!("{stage}");
        let home = self.home.map(|module| module.0);
        let call_mark = self.call_mark.map(|mark| mark.0);
        quote!(#stage #is_module [#home] [#call_mark] { #items })
    }

    fn compile(self, index: Option<&mut Index>, fetched: Vec<Fetched>) -> TokenStream {
        let mut outside = self.outside(index);
        let mut unit = match Unit::parse(&self, outside.as_ref()) {
            Ok(unit) => unit,
            Err(error) => return error.into_compile_error(),
        };
        let mut tokens = TokenStream::new();
        let mut exchange = None;
        if let (Some(outside), []) = (&mut outside, fetched.as_slice()) {
            tokens = unit.exports(outside.index);
            exchange = self.fetch(&unit, outside, &fetched, &[]);
        }
        // The tokens usually show all that is needed. Compiling finds the rest.
        if exchange.is_none() {
            let missing = unit.compile(outside.as_mut(), &fetched);
            let outside = outside.as_mut().filter(|_| !missing.is_empty());
            exchange = outside.and_then(|it| self.fetch(&unit, it, &fetched, &missing));
        }
        let index = outside.as_ref().map(|it| &*it.index);
        tokens.extend(exchange.unwrap_or_else(|| unit.into_tokens(index)));
        tokens
    }

    /// An exchange for the marks that the unit may need and lacks, if there are any.
    fn fetch(
        &self,
        unit: &Unit,
        outside: &mut Outside,
        fetched: &[Fetched],
        missing: &[MarkId],
    ) -> Option<TokenStream> {
        unit.has_code().then_some(())?;
        let depth = match unit.has_kernels() {
            true => Depth::Whole,
            false => Depth::Interface,
        };
        let mentions = Mentions::of(self.items.clone());
        let reached = outside.index.reach(outside.home, &mentions, missing, depth);
        let (earlier, replies): (Vec<_>, Vec<_>) = fetched.iter().cloned().unzip();
        let mut here = unit.marks();
        here.extend(&earlier);
        let lacking: Vec<_> = reached.difference(&here).copied().collect();
        if lacking.is_empty() {
            return None;
        }
        let state = self.state("items");
        let numbers = earlier.iter().chain(&lacking).map(|mark| mark.0);
        let state = quote!(#state [#(#numbers),*] #({ #replies })*);
        Some(exchange::fetch(outside.index, &lacking, state))
    }
}

/// Takes out the items of a module that its exchanges may need to exist already: imports, macros,
/// and what may hold marks. A copy of those that have names stays, and is not emitted again.
pub(super) fn take_early_items(items: &mut Vec<Item>) -> Vec<Item> {
    let mut early = Vec::new();
    items.retain_mut(|item| match item {
        Item::Use(import) => {
            early.push(import.clone().into());
            import.attrs.push(parse_quote!(#[gpu_emitted]));
            true
        }
        Item::Macro(definition) if definition.ident.is_some() => {
            early.push(parse_quote!(#[allow(unused_macros, unused_macro_rules)] #definition));
            definition.attrs.push(parse_quote!(#[gpu_emitted]));
            true
        }
        Item::Macro(call) if call.attrs.is_empty() => true,
        Item::Macro(_) | Item::Mod(_) => {
            early.push(item.clone());
            false
        }
        _ => true,
    });
    early
}

pub(super) fn is_emitted(item: &Item) -> bool {
    attributes_of(item)
        .iter()
        .any(|it| it.path().is_ident("gpu_emitted"))
}

/// Parses a list of items so that they still mean the same when they are printed again.
pub(super) fn parse_items(tokens: &TokenStream) -> syn::Result<Vec<Item>> {
    Ok(
        match crate::fragments::parse_item(quote!(mod items { #tokens }))? {
            Item::Mod(module) => module.content.unwrap_or_default().1,
            _ => Vec::new(),
        },
    )
}

fn in_braces(input: ParseStream) -> syn::Result<TokenStream> {
    Ok(input.parse::<proc_macro2::Group>()?.stream())
}

fn numbers(input: ParseStream) -> syn::Result<Vec<usize>> {
    let list;
    bracketed!(list in input);
    let numbers = list.parse_terminated(|it| it.parse::<LitInt>()?.base10_parse(), Token![,])?;
    Ok(numbers.into_iter().collect())
}

//! Compiles the items under one attribute, and writes what stands in for them.
//!
//! Each kernel becomes a module of launchers, and a copy that is never called, for rustc to check.
//! Other items stay, so that the host can use them too. Those that are marked are also exported.

use std::collections::BTreeSet;
use std::mem;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Item, ItemFn, Meta, parse_quote};

use super::request::{Request, is_emitted, parse_items};
use super::{captures, checked, confirm, confirm_names, exchange, launcher, marked};
use super::{parameter_impls, twins, user_macros};
use crate::compile::{self, Kernel};
use crate::definition::{ItemId, Syntax};
use crate::error::{Error, Result};
use crate::notes::Notes;
use crate::options::Options;
use crate::program::{Program, Storage};
use crate::sources::{Index, MarkId, ModuleId, anchor_of, attributes_of_mut};
use crate::syntax::{is_kernel_attribute, is_mark};
use crate::{infer, macro_calls};

/// What a mark from outside has exported.
pub(super) type Fetched = (MarkId, TokenStream);

/// The rest of the crate, and where in it the unit stands.
pub(super) struct Outside<'i> {
    pub(super) index: &'i mut Index,
    pub(super) home: ModuleId,
}

pub(super) struct Unit {
    parts: Vec<Part>,
    is_module: bool,
    call_mark: Option<MarkId>,
    pub(super) error: Option<Error>,
    notes: Notes,
    /// The functions and constants from outside that were typed.
    used: Vec<(MarkId, String)>,
}

/// One of the items, with what it is for and what became of it.
struct Part {
    item: Item,
    role: Role,
    outcome: Outcome,
}

enum Role {
    Kernel(syn::Result<Box<Options>>),
    /// It has `#[gpu]`. The index knows the mark unless a macro has made the item.
    Marked(Option<MarkId>),
    /// Only the unit's own kernels can use it.
    Private,
}

enum Outcome {
    Kernel(Result<Box<Kernel>>),
    /// With its functions and constants that GPU code cannot use.
    Marked(Vec<marked::Refusal>),
    Private,
}

impl Unit {
    pub(super) fn parse(request: &Request, outside: Option<&Outside>) -> syn::Result<Self> {
        let mut parts = Vec::new();
        for mut item in parse_items(&request.items)? {
            captures::restore(&mut item)?;
            let role = match options_of(&item) {
                Some(options) => Role::Kernel(options.map(Box::new)),
                None if is_emitted(&item) => Role::Private,
                None if request.call_mark.is_some() => Role::Marked(request.call_mark),
                None if take_mark(&mut item) => {
                    Role::Marked(outside.and_then(|it| it.index.mark_on(it.home, &item)))
                }
                None => Role::Private,
            };
            parts.push(Part {
                item,
                role,
                outcome: Outcome::Private,
            });
        }
        Ok(Self {
            parts,
            is_module: request.is_module,
            call_mark: request.call_mark,
            error: None,
            notes: Notes::default(),
            used: Vec::new(),
        })
    }

    /// Whether it has anything to type. A macro's definition must not wait for what it mentions,
    /// which may be waiting for the macro.
    pub(super) fn has_code(&self) -> bool {
        self.items().any(|item| !matches!(item, Item::Macro(_)))
    }

    pub(super) fn has_kernels(&self) -> bool {
        let mut parts = self.parts.iter();
        parts.any(|part| matches!(part.role, Role::Kernel(_)))
    }

    pub(super) fn marks(&self) -> BTreeSet<MarkId> {
        let marks = self.parts.iter().filter_map(|part| part.role.mark());
        marks.chain(self.call_mark).collect()
    }

    fn items(&self) -> impl Iterator<Item = &Item> {
        self.parts.iter().map(|part| &part.item)
    }

    pub(super) fn into_kernels(self) -> impl Iterator<Item = Result<Box<Kernel>>> {
        self.parts
            .into_iter()
            .filter_map(|part| match part.outcome {
                Outcome::Kernel(kernel) => Some(kernel),
                _ => None,
            })
    }

    /// Returns the marks that names have led to, and that were not fetched.
    pub(super) fn compile(
        &mut self,
        outside: Option<&mut Outside>,
        fetched: &[Fetched],
    ) -> Vec<MarkId> {
        self.try_compile(outside, fetched).unwrap_or_else(|error| {
            self.error = Some(error);
            Vec::new()
        })
    }

    fn try_compile(
        &mut self,
        outside: Option<&mut Outside>,
        fetched: &[Fetched],
    ) -> Result<Vec<MarkId>> {
        let mut foreign = Vec::new();
        for (mark, tokens) in fetched {
            let mut items = parse_items(tokens)?;
            items.iter_mut().for_each(macro_calls::open);
            foreign.push((*mark, items));
        }
        for part in &mut self.parts {
            macro_calls::open(&mut part.item);
        }

        let storage = Storage::default();
        let mut program = Program::new(&storage);
        let declared = program.add_module(self.parts.iter().map(|part| &part.item))?;
        if let Some(outside) = outside {
            program.share(outside.index, outside.home);
        }
        for (part, ids) in self.parts.iter().zip(&declared) {
            if let Some(mark) = part.role.mark() {
                program.note_mark(mark, ids);
            }
        }
        for (mark, items) in &foreign {
            program.add_fetched(*mark, items);
        }

        let parts = self.parts.iter().zip(&declared);
        let outcomes = parts.map(|(Part { item, role, .. }, ids)| match (item, role) {
            (Item::Fn(function), Role::Kernel(Ok(options))) => {
                let kernel = compile::kernel(&mut program, ids[0], function, options);
                Outcome::Kernel(kernel.map(Box::new))
            }
            (_, Role::Kernel(Err(error))) => Outcome::Kernel(Err(error.clone().into())),
            (_, Role::Marked(_)) => {
                let is_alone = !self.is_module
                    && matches!(item, Item::Fn(_) | Item::Const(_) | Item::Static(_));
                Outcome::Marked(marked::check(&mut program, ids, is_alone))
            }
            _ => Outcome::Private,
        });
        let outcomes: Vec<_> = outcomes.collect();
        self.used = program.used_from_outside().into_iter().collect();

        // Code that no kernel reaches is the host's, and may use any trait.
        let resolutions = mem::take(&mut program.notes.resolutions);
        // A helper that was refused on a kernel's behalf still needs its indices rewritten.
        if !outcomes.iter().any(Outcome::is_refused_kernel) {
            let parts = declared.iter().zip(&self.parts);
            for (ids, _) in parts.filter(|(_, part)| matches!(part.role, Role::Private)) {
                ids.iter()
                    .for_each(|&id| note_if_host_only(&mut program, id));
            }
        }
        self.notes = Notes {
            resolutions,
            ..mem::take(&mut program.notes)
        };
        let missing = program.missing_marks();
        drop(program);
        drop(storage);
        for (part, outcome) in self.parts.iter_mut().zip(outcomes) {
            part.outcome = outcome;
        }
        Ok(missing)
    }

    /// The macros that give each mark's items to others. These must not wait for this unit's own
    /// exchanges, since marked items can need one another.
    pub(super) fn exports(&self, index: &Index) -> TokenStream {
        let exports = self.marks().into_iter().map(|mark| {
            let parts = self.parts.iter().filter(|it| it.role.mark() == Some(mark));
            let items: Vec<_> = parts.map(|part| &part.item).collect();
            exchange::export(index, mark, marked::export_rules(index, mark, &items))
        });
        exports.collect()
    }

    pub(super) fn into_tokens(mut self, index: Option<&Index>) -> TokenStream {
        let mut tokens = TokenStream::new();
        if let Some(error) = self.error.take() {
            tokens.extend(error.report.into_compile_error());
        }
        if let Some(index) = index {
            tokens.extend(self.verdicts(index));
        }
        tokens.extend(self.checks());
        // Notes know the syntax by its address, so nothing moves until all are applied.
        for part in &mut self.parts {
            tokens.extend(part.checks(&self.notes, index));
            checked::annotate(&mut part.item, &self.notes);
            macro_calls::close(&mut part.item);
        }
        tokens.extend(self.parts.into_iter().map(|part| part.into_tokens(index)));
        tokens
    }

    /// The checks that belong to no one item.
    fn checks(&self) -> TokenStream {
        let resolutions = &self.notes.resolutions;
        let mut tokens: TokenStream = (resolutions.unhidden.iter())
            .map(confirm::absence_check)
            .collect();
        let span = self.items().next().map_or_else(Span::call_site, anchor_of);
        for (written, expected) in &resolutions.names {
            tokens.extend(confirm_names::same_item(written, expected, span));
        }
        tokens.extend(twins::reserve(self.items()));
        tokens
    }

    /// The verdicts on the unit's own marks, and the demands for those of the marks that it used.
    fn verdicts(&mut self, index: &Index) -> TokenStream {
        let mut tokens = exchange::demand_verdicts(index, mem::take(&mut self.used));
        for mark in self.marks() {
            let refusals = self.parts.iter().flat_map(|part| match &part.outcome {
                Outcome::Marked(refusals) if part.role.mark() == Some(mark) => refusals.as_slice(),
                _ => &[],
            });
            let refusals: Vec<_> = refusals.map(marked::Refusal::for_users).collect();
            tokens.extend(exchange::export_verdict(index, mark, &refusals));
        }
        tokens
    }
}

impl Part {
    /// The items that confirm what was assumed about this one, and that let the host pass it.
    fn checks(&self, notes: &Notes, index: Option<&Index>) -> TokenStream {
        let item = &self.item;
        let is_marked = matches!(self.role, Role::Marked(_));
        let type_checks = match item {
            Item::Struct(_) | Item::Enum(_) if is_marked => {
                let place = index.zip(self.role.mark());
                let derives = place.map_or("", |(index, mark)| index.earlier_derives(mark));
                checked::marked_type_checks(&marked::with_derives(item, derives))
            }
            _ => checked::type_checks(item, notes),
        };
        let mut tokens = type_checks.into_token_stream();
        if is_marked || parameter_impls::is_needed(item, notes) {
            parameter_impls::of(item).to_tokens(&mut tokens);
        }
        checked::header_checks(item, notes).to_tokens(&mut tokens);
        twins::markers(item).to_tokens(&mut tokens);
        tokens
    }

    fn into_tokens(self, index: Option<&Index>) -> TokenStream {
        match (self.item, self.outcome) {
            (Item::Fn(mut function), Outcome::Kernel(kernel)) => {
                if let Role::Kernel(Ok(options)) = &self.role {
                    mention_options(&mut function, options);
                }
                kernel_items(function, kernel)
            }
            (Item::Fn(function), _) if function.attrs.iter().any(is_kernel_attribute) => {
                checked_copy(function)
            }
            (item, _) if is_emitted(&item) => TokenStream::new(),
            (Item::Macro(mut item), _) if let Some(name) = item.ident.clone() => {
                if let Some((index, mark)) = index.zip(self.role.mark()) {
                    let key = index.key_of(mark);
                    item.mac.tokens = user_macros::with_identity(&name, item.mac.tokens, key);
                }
                // GPU code calls the twins of its rules, so rustc may take these as unused.
                quote!(#[allow(unused_macros, unused_macro_rules)] #item)
            }
            (item, Outcome::Marked(refusals)) => {
                let errors = refusals.into_iter().map(marked::Refusal::into_report);
                quote!(#(#errors)* #item)
            }
            (item, _) => item.into_token_stream(),
        }
    }
}

impl Role {
    fn mark(&self) -> Option<MarkId> {
        match self {
            Self::Marked(mark) => *mark,
            _ => None,
        }
    }
}

impl Outcome {
    fn is_refused_kernel(&self) -> bool {
        let is_compiled = |kernel: &Kernel| kernel.instances.iter().all(|it| it.compiled.is_ok());
        matches!(self, Self::Kernel(kernel) if !kernel.as_ref().is_ok_and(|it| is_compiled(it)))
    }
}

/// Removes the item's `#[gpu]`, and says whether it had one.
fn take_mark(item: &mut Item) -> bool {
    let attributes = attributes_of_mut(item);
    attributes.is_some_and(|list| list.extract_if(.., |it| is_mark(it)).count() > 0)
}

/// A module can also hold functions that only the host can run.
fn note_if_host_only(program: &mut Program, id: ItemId) {
    let definition = program.item(id);
    let Syntax::Function(signature, block) = definition.syntax else {
        return;
    };
    let is_usable = if definition.is_generic() {
        infer::knows_signature(program, id, signature)
    } else {
        infer::body(program, &(id, Vec::new()), definition.name.span()).is_ok()
    };
    if !is_usable {
        program.notes.host_only.insert(block);
    }
}

fn options_of(item: &Item) -> Option<syn::Result<Options>> {
    let Item::Fn(function) = item else {
        return None;
    };
    let attribute = function.attrs.iter().find(|it| is_kernel_attribute(it))?;
    let tokens = match &attribute.meta {
        Meta::List(list) => list.tokens.clone(),
        _ => TokenStream::new(),
    };
    Some(Options::parse(tokens, function.sig.ident.span()))
}

/// Only the compiler evaluates these options, so rustc would call their constants unused.
fn mention_options(function: &mut ItemFn, options: &Options) {
    let shapes = options.block_size.iter().chain(&options.cluster_size);
    let evaluated = shapes.chain(&options.min_blocks);
    let mentions = evaluated.map(|expr| parse_quote!(let _ = #expr;));
    function.block.stmts.splice(..0, mentions);
}

fn kernel_items(function: ItemFn, kernel: Result<Box<Kernel>>) -> TokenStream {
    let mut tokens = match kernel {
        Ok(kernel) => launcher::module(&function, &kernel),
        // rustc says nothing of the names that are missing from a module with an error in it.
        Err(error) => {
            let (vis, name) = (&function.vis, &function.sig.ident);
            let error = error.report.into_compile_error();
            quote!(#vis mod #name { #error })
        }
    };
    tokens.extend(checked_copy(function));
    tokens
}

fn checked_copy(mut function: ItemFn) -> TokenStream {
    function
        .attrs
        .retain(|attribute| !is_kernel_attribute(attribute) && !attribute.path().is_ident("doc"));
    function.vis = syn::Visibility::Inherited;
    // Clippy's advice is for the host: much of what it suggests does not exist in GPU code.
    quote! {
        const _: () = {
            #[allow(dead_code, clippy::all, clippy::pedantic)]
            #function
        };
    }
}

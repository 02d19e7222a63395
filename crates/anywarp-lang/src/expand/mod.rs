//! The attribute's expansion, on a function or on an inline module.
//!
//! Each kernel becomes a module of launchers, and a copy that is never called, for rustc to check.
//! The rest of a module stays as it is, so its helpers can be called on the host too.

mod checked;
mod compiled;
mod confirm;
mod launcher;
mod receiver;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Item, ItemFn, Meta};

use crate::bodies::TargetBody;
use crate::compile::{self, Kernel};
use crate::definition::{ItemId, Syntax};
use crate::error::{Error, Result};
use crate::notes::Notes;
use crate::options::Options;
use crate::program::{Program, Storage};
use crate::syntax::is_kernel_attribute;
use crate::{fragments, infer, macro_calls};

/// Expands `#[gpu_kernel(options)] item`. Errors are part of the expansion.
pub fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    match CompiledItem::compile(options, item.clone()) {
        Ok(compiled) => compiled.into_tokens(),
        Err(error) => {
            let error = error.report.into_compile_error();
            // An editor needs the item, however broken, to complete names in it.
            quote!(#error #item)
        }
    }
}

/// The PTX of each instance of each kernel in `#[gpu_kernel(options)] item`, for each of its targets.
///
/// This has not been through rustc, so it may accept code that is not valid Rust.
pub fn ptx(options: TokenStream, item: TokenStream) -> syn::Result<Vec<String>> {
    print_instances(options, item, |body| body.ptx)
}

/// Like [`ptx`], but gives the compiler's IR after its passes. The format is for reading, and may change.
pub fn ir(options: TokenStream, item: TokenStream) -> syn::Result<Vec<String>> {
    print_instances(options, item, |body| body.code.to_string())
}

fn print_instances(
    options: TokenStream,
    item: TokenStream,
    print: fn(TargetBody) -> String,
) -> syn::Result<Vec<String>> {
    let compiled = CompiledItem::compile(options, item).map_err(|error| error.report)?;
    let mut modules = Vec::new();
    for kernel in compiled.kernels.into_iter().flatten() {
        for instance in kernel.map_err(|error| error.report)?.instances {
            let compiled = instance.compiled.map_err(|error| error.report)?;
            modules.extend(compiled.bodies.into_iter().map(print));
        }
    }
    Ok(modules)
}

/// The item under the attribute, compiled.
struct CompiledItem {
    /// The module without its items, if it is one.
    module: Option<syn::ItemMod>,
    items: Vec<Item>,
    /// For each item, the outcome if it is a kernel.
    kernels: Vec<Option<Result<Kernel>>>,
    notes: Notes,
}

impl CompiledItem {
    fn compile(options: TokenStream, item: TokenStream) -> Result<Self> {
        let (module, mut items) = match fragments::parse_item(item)? {
            Item::Fn(mut function) => {
                function
                    .attrs
                    .push(syn::parse_quote!(#[gpu_kernel(#options)]));
                (None, vec![Item::Fn(function)])
            }
            Item::Mod(_) if !options.is_empty() => {
                return Err(Error::unsupported_syntax(
                    options,
                    "options go on each kernel inside the module",
                ));
            }
            Item::Mod(mut module) if module.content.is_some() => {
                let (_, items) = module.content.take().unwrap_or_default();
                (Some(module), items)
            }
            other => {
                return Err(Error::unsupported_syntax(
                    other,
                    "`#[gpu_kernel]` goes on a `fn`, or on a `mod` with braces",
                ));
            }
        };
        items.iter_mut().for_each(macro_calls::open);
        let options: Vec<_> = items.iter().map(options_of).collect();

        let storage = Storage::default();
        let mut program = Program::new(&storage);
        program.add_scope(None, &items)?;
        let declared: Vec<_> = program.ids().collect();
        let pairs = items.iter().zip(&options);
        let kernels = pairs.map(|(item, options)| match (item, options.as_ref()?) {
            (Item::Fn(function), Ok(options)) => {
                let is_this =
                    |&id: &ItemId| std::ptr::eq(program.item(id).name, &function.sig.ident);
                let id = declared.iter().copied().find(is_this)?;
                Some(compile::kernel(&mut program, id, function, options))
            }
            (_, options) => options
                .as_ref()
                .err()
                .map(|error| Err(error.clone().into())),
        });
        let kernels: Vec<_> = kernels.collect();
        // Code that no kernel reaches is the host's, and may use any trait.
        let resolutions = std::mem::take(&mut program.notes.resolutions);
        // A helper that was refused on a kernel's behalf still needs its indices rewritten.
        if !kernels.iter().flatten().any(is_refused) {
            declared
                .into_iter()
                .for_each(|id| note_if_host_only(&mut program, id));
        }
        let notes = Notes {
            resolutions,
            ..std::mem::take(&mut program.notes)
        };
        drop(program);
        drop(storage);
        Ok(Self {
            module,
            items,
            kernels,
            notes,
        })
    }

    fn into_tokens(mut self) -> TokenStream {
        let mut tokens = TokenStream::new();
        for item in &mut self.items {
            checked::type_checks(item, &self.notes).to_tokens(&mut tokens);
            checked::annotate(item, &self.notes);
            macro_calls::close(item);
        }
        let unhidden = self.notes.resolutions.unhidden.iter();
        tokens.extend(unhidden.map(confirm::absence_check));
        // A module that imports nothing can only mean the prelude's names.
        if self.module.is_some() && !self.items.iter().any(|item| matches!(item, Item::Use(_))) {
            tokens.extend(quote!(
                #[allow(unused_imports)]
                use ::anywarp::prelude::*;
            ));
        }
        for pair in self.items.into_iter().zip(self.kernels) {
            match pair {
                (Item::Fn(function), Some(kernel)) => {
                    tokens.extend(match kernel {
                        Ok(kernel) => launcher::module(&function, &kernel),
                        Err(error) => error.report.into_compile_error(),
                    });
                    tokens.extend(checked_copy(function));
                }
                (item, _) => item.to_tokens(&mut tokens),
            }
        }
        let Some(mut module) = self.module else {
            return tokens;
        };
        module.content = Some((Default::default(), vec![Item::Verbatim(tokens)]));
        module.into_token_stream()
    }
}

fn is_refused(kernel: &Result<Kernel>) -> bool {
    let is_compiled = |kernel: &Kernel| kernel.instances.iter().all(|it| it.compiled.is_ok());
    !kernel.as_ref().is_ok_and(is_compiled)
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
    let tokens = match &function
        .attrs
        .iter()
        .find(|attribute| is_kernel_attribute(attribute))?
        .meta
    {
        Meta::List(list) => list.tokens.clone(),
        _ => TokenStream::new(),
    };
    Some(Options::parse(tokens, function.sig.ident.span()))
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

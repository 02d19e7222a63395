//! How one expansion gets tokens from other macros: those of marked items, and those that a
//! user's `macro_rules!` expands to.
//!
//! A macro cannot call another, but it can expand to a call. So an expansion that lacks tokens
//! becomes a *chain* of calls. Each takes the remaining steps and a state, adds its reply to the
//! state, and expands to the next step. The last step is our own macro, which carries on:
//!
//! ```text
//! __gpu_item_1f!{ [([__gpu_item_9a]) ([resume])] { STATE } }
//! __gpu_item_9a!{ [([resume])] { STATE { fn silu(..) {..} } } }
//! resume!{ [] { STATE { fn silu(..) {..} } { const BLOCK: u32 = 256; } } }
//! ```
//!
//! The tokens keep their spans all the way, also from another crate.

use std::sync::atomic::{AtomicUsize, Ordering};

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};

use crate::sources::{Index, MarkId};
use crate::syntax::path_tokens;

/// rustc follows a chain for only 128 steps. So a longer list of items is fetched by several
/// chains side by side, and each leaves its replies in a macro that is one step of a last chain.
const LONGEST_CHAIN: usize = 16;

/// A macro to call, and the tokens that come before the remaining steps.
pub(super) struct Step {
    pub(super) path: TokenStream,
    pub(super) arguments: TokenStream,
}

impl Step {
    pub(super) fn plain(path: TokenStream) -> Self {
        let arguments = TokenStream::new();
        Self { path, arguments }
    }
}

/// Calls each step in turn, and then [`resume`](super::resume) with the state and their replies.
pub(super) fn chain(steps: impl IntoIterator<Item = Step>, state: TokenStream) -> TokenStream {
    let last = Step::plain(quote!(::anywarp::kernel::private::resume));
    let mut steps = steps.into_iter().chain([last]);
    let Step { path, arguments } = steps.next().expect("there is a last step");
    let later = steps.map(|Step { path, arguments }| quote!(([#path] #arguments)));
    quote!(#path! { #arguments [#(#later)*] { #state } })
}

/// A rule of `macro_rules!` that is a step: it matches `arguments`, and replies with `reply`.
pub(super) fn step_rule(arguments: TokenStream, reply: TokenStream) -> TokenStream {
    quote! {
        (
            #arguments
            [([$($gpu_path:tt)*] $($gpu_arguments:tt)*) $($gpu_later:tt)*]
            { $($gpu_state:tt)* }
        ) => {
            $($gpu_path)*! { $($gpu_arguments)* [$($gpu_later)*] { $($gpu_state)* #reply } }
        };
    }
}

/// A chain whose replies are the items of these marks, each in braces.
pub(super) fn fetch(index: &Index, marks: &[MarkId], state: TokenStream) -> TokenStream {
    let mut exports = Exports::new();
    let steps = marks.iter().map(|&mark| exports.item_step(index, mark));
    let mut steps: Vec<_> = steps.collect();
    let mut tokens = exports.into_module();
    if steps.len() <= LONGEST_CHAIN {
        tokens.extend(chain(steps, state));
        return tokens;
    }
    let mut batches = Vec::new();
    while !steps.is_empty() {
        let name = unique_name("batch");
        let steps = steps.drain(..steps.len().min(LONGEST_CHAIN));
        tokens.extend(chain(steps, quote!(batch #name)));
        batches.push(Step::plain(quote!(#name)));
    }
    tokens.extend(chain(batches, state));
    tokens
}

/// The end of one of several chains: a step that gives all its replies again.
pub(super) fn batch(name: &Ident, replies: TokenStream) -> TokenStream {
    let rule = step_rule(TokenStream::new(), replies);
    quote!(macro_rules! #name { #rule })
}

/// The step, with these rules, by which other expansions reach this mark.
pub(super) fn export(index: &Index, mark: MarkId, rules: TokenStream) -> TokenStream {
    let mut tokens = exported(&item_macro(index, mark), rules);
    if let Some(record) = index.record_if_first(mark) {
        tokens.extend(record);
        tokens.extend(forwarders(index));
    }
    tokens
}

/// A macro that refuses each function of this mark that rustc could not be made to confirm.
pub(super) fn export_verdict(
    index: &Index,
    mark: MarkId,
    refusals: &[(String, TokenStream)],
) -> TokenStream {
    let rules = refusals
        .iter()
        .map(|(name, error)| quote!((#name) => { #error };));
    exported(
        &verdict_macro(index, mark),
        quote!(#(#rules)* ($name:tt) => {};),
    )
}

/// Calls that compile only if the marks have had these functions and constants confirmed.
pub(super) fn demand_verdicts(
    index: &Index,
    used: impl IntoIterator<Item = (MarkId, String)>,
) -> TokenStream {
    let mut exports = Exports::new();
    let calls = used.into_iter().map(|(mark, name)| {
        let Step { path, arguments } = exports.step(index, mark, verdict_macro(index, mark));
        quote!(#path! { #arguments #name })
    });
    let calls: TokenStream = calls.collect();
    [exports.into_module(), calls].into_iter().collect()
}

/// A name for a macro or a module that no other expansion in this crate uses.
pub(super) fn unique_name(purpose: &str) -> Ident {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format_ident!("__gpu_{purpose}_{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Names the macros that marks have put at the roots of their crates.
///
/// rustc refuses `crate::name!` for a macro that a macro has defined, but allows it through a glob,
/// so those of the crate itself are named through a module that has that glob.
pub(super) struct Exports {
    own_crate: Ident,
    awaited: Vec<Ident>,
}

impl Exports {
    pub(super) fn new() -> Self {
        Self {
            own_crate: unique_name("crate"),
            awaited: Vec::new(),
        }
    }

    /// A macro may not have been exported yet. rustc waits for a name in a module only while that
    /// has calls left to expand, so the module makes an empty call of each.
    pub(super) fn into_module(self) -> TokenStream {
        let Self { own_crate, awaited } = self;
        if awaited.is_empty() {
            return TokenStream::new();
        }
        quote! {
            #[allow(unused_imports, clippy::all, clippy::pedantic)]
            mod #own_crate {
                pub(super) use crate::*;
                #(#awaited! {})*
            }
        }
    }

    pub(super) fn item_step(&mut self, index: &Index, mark: MarkId) -> Step {
        self.step(index, mark, item_macro(index, mark))
    }

    fn step(&mut self, index: &Index, mark: MarkId, name: Ident) -> Step {
        let route = index.route_to(mark);
        let hops = route.hops.iter().map(|(from, to)| forwarder(from, to));
        let mut names = hops.chain([name]);
        let first = names.next();
        let root = match route.first {
            Some(dependency) => dependency_path(dependency),
            None => {
                self.awaited.extend(first.clone());
                self.own_crate.to_token_stream()
            }
        };
        Step {
            path: quote!(#root::#first),
            arguments: quote!(#(#names)*),
        }
    }
}

/// A crate cannot name the dependencies of its dependencies, but `$crate` can. So each crate
/// exports a macro with which its dependents define one that passes calls on to it.
fn forwarders(index: &Index) -> TokenStream {
    let definer = |crate_name: &str| format_ident!("__gpu_define_forwarder_to_{crate_name}");
    let own_name = index.crate_name();
    let forward = quote!(($d next:ident $d($d rest:tt)*) => { $crate::$d next! { $d($d rest)* } };);
    let definition = exported(&quote!($name), forward);
    let mut tokens = exported(
        &definer(own_name),
        quote!(($name:ident $d:tt) => { #definition };),
    );
    for (name, crate_name) in index.dependency_names() {
        let (path, definer) = (dependency_path(name), definer(crate_name));
        let forwarder = forwarder(own_name, name);
        tokens.extend(quote!(#path::#definer! { #forwarder $ }));
    }
    tokens
}

fn exported(name: &impl ToTokens, rules: TokenStream) -> TokenStream {
    quote! {
        #[doc(hidden)]
        #[macro_export]
        #[allow(non_local_definitions, clippy::all, clippy::pedantic)]
        macro_rules! #name { () => {}; #rules }
    }
}

fn dependency_path(name: &str) -> TokenStream {
    path_tokens(&[String::new(), name.into()], Span::call_site())
}

fn forwarder(from: &str, to: &str) -> Ident {
    format_ident!("__gpu_forward_from_{from}_to_{to}")
}

fn item_macro(index: &Index, mark: MarkId) -> Ident {
    format_ident!("__gpu_item_{}", index.key_of(mark))
}

fn verdict_macro(index: &Index, mark: MarkId) -> Ident {
    format_ident!("__gpu_verdict_{}", index.key_of(mark))
}

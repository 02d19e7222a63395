//! The module that stands in for a kernel on the host: `launch`, `launch_on`, `select` and `ptx`.
//!
//! Every launcher ends in the private function `queue`, which works out the grid, packs the arguments
//! and launches the instance that it is given. Our own names are full paths or hygienic variables, so
//! the kernel may use any names.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ItemFn;

use super::selection::selection;
use super::shape;
use super::signature::{HostGeneric, Signature, arguments_of};
use crate::compile::{Extent, Kernel, KernelInstance};
use crate::error::Error;
use crate::options::Size;
use crate::ty::Type;

pub(super) fn module(function: &ItemFn, kernel: &Kernel) -> TokenStream {
    let launchers = Launchers {
        function,
        signature: Signature::of(function, kernel),
        kernel,
    };
    let vis = &function.vis;
    let name = &function.sig.ident;
    let docs = function
        .attrs
        .iter()
        .filter(|attribute| attribute.path().is_ident("doc"));
    let summary = docs
        .clone()
        .next()
        .is_none()
        .then(|| quote!(#[doc = "Launches the kernel of this name."]));

    let generics: Vec<_> = launchers.signature.generics.iter().collect();
    let declared: Vec<_> = generics.iter().map(|it| it.declaration()).collect();
    let names: Vec<_> = generics.iter().map(|it| &it.name).collect();
    let types = generics.iter().filter(|it| it.const_type.is_none());
    let types = types.map(|it| &it.name);
    let instance = quote!(self::Instance<#(#names),*>);
    let compiled = quote!(<#instance as ::anywarp::kernel::Listed>::compiled());
    let public = launchers.public(&Queue {
        receiver: TokenStream::new(),
        generics: &generics,
        bound: quote!(#instance: ::anywarp::kernel::Listed,),
        subject: instance.clone(),
        callee: quote!(self::queue::<#(#names),*>),
        instance: quote!(#compiled,),
    });
    let imports = launchers.imports();
    let queue = launchers.queue();
    let selection = selection(&launchers);
    let confirmations = launchers.confirmations();
    let no_size = match &kernel.extent {
        Extent::Unknown(reason) => Some(unknown_size(name, reason)),
        _ => None,
    };

    let instances = kernel.instances.iter();
    let refusal = Error::all(instances.filter_map(|it| it.compiled.as_ref().err().cloned()));
    let refusal = refusal
        .filter(|error| !error.ill_typed)
        .map(|error| error.report.to_compile_error());
    let instances = kernel.instances.iter().map(listed_instance);
    quote! {
        #refusal
        #(#docs)*
        #summary
        #[allow(unused, non_snake_case, unreachable_pub, private_bounds, private_interfaces)]
        #[allow(clippy::all, clippy::pedantic)]
        #vis mod #name {
            #imports

            /// Implements `Listed` for the generic arguments that the kernel is compiled for.
            pub struct Instance<#(#declared),*>(::core::marker::PhantomData<(#(#types,)*)>);
            #(#instances)*

            /// The kernel's PTX.
            pub fn ptx<#(#declared),*>() -> &'static str
            where
                #instance: ::anywarp::kernel::Listed,
            {
                #compiled.ptx()
            }

            #no_size
            #public
            #selection
            #queue
            #confirmations
        }
    }
}

pub(super) struct Launchers<'k> {
    pub(super) function: &'k ItemFn,
    pub(super) signature: Signature,
    pub(super) kernel: &'k Kernel,
}

/// How a pair of public launchers reaches a `queue` function: the module's, or that of a `Selection`.
pub(super) struct Queue<'q> {
    pub(super) receiver: TokenStream,
    pub(super) generics: &'q [&'q HostGeneric],
    pub(super) bound: TokenStream,
    /// A type to name in the bound that refuses a `launch` with no size.
    pub(super) subject: TokenStream,
    pub(super) callee: TokenStream,
    /// The argument that gives the compiled instance, if the callee takes one.
    pub(super) instance: TokenStream,
}

impl Launchers<'_> {
    /// The names around the kernel, if the module repeats any type as it was written.
    fn imports(&self) -> Option<TokenStream> {
        let mut arguments = self.kernel.instances.iter().flat_map(|it| &it.generics);
        let is_needed = self.signature.params.iter().any(|it| it.is_written)
            || arguments
                .any(|it| !it.argument.is_plain() && !matches!(it.argument, Type::Const(_)));
        is_needed.then(|| {
            quote!(
                use super::*;
            )
        })
    }

    /// How `queue` takes the grid. `None` leaves it to the attribute.
    pub(super) fn grid_type(&self) -> TokenStream {
        match self.kernel.extent {
            Extent::Size(_) => quote!(::core::option::Option<::anywarp::kernel::Grid>),
            Extent::Grid | Extent::Unknown(_) => quote!(::anywarp::kernel::Grid),
        }
    }

    /// `launch` and `launch_on`.
    pub(super) fn public(&self, queue: &Queue) -> TokenStream {
        let [on, stream, grid] =
            ["on", "stream", "grid"].map(|it| Ident::new(it, Span::mixed_site()));
        let Queue {
            receiver,
            bound,
            subject,
            callee,
            instance,
            ..
        } = queue;
        let Signature { params, bounds, .. } = &self.signature;
        let unsafety = self.function.sig.unsafety;
        let declared: Vec<_> = queue.generics.iter().map(|it| it.declaration()).collect();
        let names: Vec<_> = params.iter().map(|it| &it.name).collect();
        let params: Vec<_> = params.iter().map(|it| it.declaration()).collect();

        let grid_param = quote!(#grid: impl ::core::convert::Into<::anywarp::kernel::Grid>);
        let mut given = quote!(#grid.into());
        let (last_param, implied, is_refused) = match self.kernel.extent {
            Extent::Grid => (Some(&grid_param), given.clone(), None),
            Extent::Size(_) => {
                given = quote!(::core::option::Option::Some(#given));
                (None, quote!(::core::option::Option::None), None)
            }
            // A bound with a `for` is checked where `launch` is called, and not here.
            Extent::Unknown(_) => {
                let never = quote!(for<'launch> #subject: self::HasSize,);
                (None, quote!(::core::unreachable!()), Some(never))
            }
        };
        quote! {
            /// Queues the kernel on a stream, or on a device's default one, and returns without waiting.
            pub #unsafety fn launch<#(#declared),*>(
                #receiver
                #on: &(impl ::anywarp::AsStream + ?::core::marker::Sized),
                #(#params,)*
                #last_param
            ) -> ::anywarp::Result<()>
            where
                #bound
                #is_refused
                #(#bounds,)*
            {
                let #stream = ::anywarp::AsStream::as_stream(#on);
                let #grid = #implied;
                // SAFETY: the instance is that of these generic arguments.
                unsafe { #callee(#stream, #grid, #instance #(#names),*) }
            }

            /// Queues the kernel on a stream, with this grid of blocks, and returns without waiting.
            pub #unsafety fn launch_on<#(#declared),*>(
                #receiver
                #stream: &::anywarp::Stream,
                #grid_param,
                #(#params),*
            ) -> ::anywarp::Result<()>
            where
                #bound
                #(#bounds,)*
            {
                // SAFETY: the instance is that of these generic arguments.
                unsafe { #callee(#stream, #given, #instance #(#names),*) }
            }
        }
    }

    fn queue(&self) -> TokenStream {
        let [stream, grid, compiled, args] =
            ["stream", "grid", "compiled", "args"].map(|it| Ident::new(it, Span::mixed_site()));
        let Signature {
            generics,
            params,
            bounds,
        } = &self.signature;
        let declared = generics.iter().map(HostGeneric::declaration);
        let conversions = params.iter().map(|it| it.conversion());
        let pushes = params.iter().map(|it| it.push(&args));
        let params = params.iter().map(|it| it.declaration());
        let grid_type = self.grid_type();
        let size = match &self.kernel.extent {
            Extent::Size(size) => {
                let blocks = among_callers_names(match &**size {
                    Size::Threads(threads) => quote!(#compiled.covering(#threads)),
                    Size::Blocks(blocks) => quote!(::anywarp::kernel::private::blocks(#blocks)),
                });
                Some(quote! {
                    let #grid = match #grid {
                        ::core::option::Option::Some(#grid) => #grid,
                        ::core::option::Option::None => #blocks,
                    };
                })
            }
            Extent::Grid | Extent::Unknown(_) => None,
        };
        let shared = self.kernel.shared_bytes.as_ref().map(|bytes| {
            let bytes = among_callers_names(quote!(::anywarp::kernel::private::saturated(#bytes)));
            quote!(let #grid = ::anywarp::kernel::private::or_shared(#grid, || #bytes);)
        });
        quote! {
            /// The instance must be the one for these generic arguments.
            #[inline]
            #[deny(unsafe_op_in_unsafe_fn)]
            unsafe fn queue<#(#declared),*>(
                #stream: &::anywarp::Stream,
                #grid: #grid_type,
                #compiled: &'static ::anywarp::kernel::private::Compiled,
                #(#params),*
            ) -> ::anywarp::Result<()>
            where
                #(#bounds,)*
            {
                #(#conversions)*
                #size
                #shared
                let mut #args = ::anywarp::kernel::private::Arguments::default();
                #(#pushes)*
                // SAFETY: the PTX was compiled from this signature, and checks every access.
                unsafe { #compiled.launch(#stream, #grid, &mut #args) }
            }
        }
    }

    /// Constants that stop the build unless the parameters of the user's own types are what each
    /// instance was compiled for.
    fn confirmations(&self) -> Option<TokenStream> {
        let Signature {
            generics,
            params,
            bounds,
        } = &self.signature;
        let written = params.iter().filter(|it| it.is_written);
        written.clone().next()?;
        let declared = generics.iter().map(HostGeneric::declaration);
        let on_host = shape::record(written.map(|it| it.shape()));
        let span = Span::call_site().located_at(self.function.sig.ident.span());
        let checks = self.kernel.instances.iter().map(|instance| {
            let arguments = arguments_of(instance);
            let pairs = instance.params.iter().zip(params);
            let compiled = shape::of_all(pairs.filter_map(|(it, host)| host.is_written.then_some(it)));
            quote_spanned! {span=>
                const _: () = ::anywarp::kernel::private::confirm_shape(self::host_shape::<#(#arguments),*>(), #compiled);
            }
        });
        Some(quote! {
            const fn host_shape<#(#declared),*>() -> ::anywarp::kernel::private::Shape
            where
                #(#bounds,)*
            {
                #on_host
            }
            #(#checks)*
        })
    }
}

fn listed_instance(instance: &KernelInstance) -> TokenStream {
    let arguments = arguments_of(instance);
    let body = match &instance.compiled {
        Ok(compiled) => super::compiled::reference(compiled),
        Err(error) => backstop(error),
    };
    quote! {
        // SAFETY: this is what was compiled for these arguments.
        unsafe impl ::anywarp::kernel::Listed for self::Instance<#(#arguments),*> {
            fn compiled() -> &'static ::anywarp::kernel::private::Compiled {
                #body
            }
        }
    }
}

/// Stops the build only if rustc has found nothing to say: a constant inside a generic function is
/// evaluated after all other checks have passed.
fn backstop(error: &Error) -> TokenStream {
    let message = format!("#[gpu_kernel] cannot follow rustc here: {}", error.report);
    let span = Span::call_site().located_at(error.report.span());
    quote_spanned! {span=>
        fn refused<T>() -> T {
            const { ::core::panic!("{}", #message) }
        }
        refused()
    }
}

/// A trait that nothing implements, whose message says why `launch` cannot be called.
fn unknown_size(kernel: &Ident, reason: &str) -> TokenStream {
    let message = format!("kernel `{kernel}` does not say how much to launch");
    quote! {
        #[doc(hidden)]
        #[diagnostic::on_unimplemented(
            message = #message,
            label = #reason,
            note = "add `threads = n`, `threads = x.len()` or `blocks = rows` to its `#[gpu_kernel]`, or give `launch_on` a grid"
        )]
        pub trait HasSize {}

        // With no implementation at all, rustc would suggest writing one.
        #[diagnostic::do_not_recommend]
        impl HasSize for () {}
    }
}

/// An expression of the attribute, which can name what is in scope around the kernel.
fn among_callers_names(expr: TokenStream) -> TokenStream {
    quote!({
        #[allow(unused_imports)]
        use super::*;
        #expr
    })
}

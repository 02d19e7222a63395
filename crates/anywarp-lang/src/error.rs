//! Why a kernel does not compile.

use std::fmt::Display;

use proc_macro2::Span;
use quote::ToTokens;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// One or more refusals, each at the user's span.
#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub(crate) report: syn::Error,
    /// The code is not valid Rust, so rustc refuses it too, and explains it better.
    pub(crate) ill_typed: bool,
}

impl Error {
    /// Refuses valid Rust. The message says what to write instead.
    pub(crate) fn unsupported(span: Span, message: impl Display) -> Self {
        syn::Error::new(span, message).into()
    }

    /// Like [`Self::unsupported`], underlining the whole of `syntax`.
    pub(crate) fn unsupported_syntax(syntax: impl ToTokens, message: impl Display) -> Self {
        syn::Error::new_spanned(syntax, message).into()
    }

    pub(crate) fn ill_typed(span: Span, message: impl Display) -> Self {
        Self {
            report: syn::Error::new(span, message),
            ill_typed: true,
        }
    }

    /// This error and an earlier one, with one refusal for each place. One that is left to rustc
    /// gives way to any that is not, as it may only follow from that.
    pub(crate) fn after(self, earlier: Option<Self>) -> Self {
        let Some(mut all) = earlier.filter(|it| !it.ill_typed || self.ill_typed) else {
            return self;
        };
        let place = |error: &syn::Error| (error.span().file(), error.span().start());
        for refusal in self.report.into_iter().filter(|_| !self.ill_typed) {
            if !(&all.report)
                .into_iter()
                .any(|it| place(&it) == place(&refusal))
            {
                all.report.combine(refusal);
            }
        }
        all
    }

    /// All of these as one, if there are any.
    pub(crate) fn all(errors: impl IntoIterator<Item = Self>) -> Option<Self> {
        let errors = errors.into_iter();
        errors.fold(None, |all, error| Some(error.after(all)))
    }
}

impl From<syn::Error> for Error {
    fn from(report: syn::Error) -> Self {
        Self {
            report,
            ill_typed: false,
        }
    }
}

//! Reads the names of identifiers, macro calls and attributes.

use syn::ext::IdentExt;
use syn::{Attribute, Ident, Macro};

/// An identifier's text, without any `r#`.
pub(crate) fn name_of(ident: &Ident) -> String {
    ident.unraw().to_string()
}

/// The last segment of the macro's path.
pub(crate) fn macro_name(call: &Macro) -> String {
    call.path
        .segments
        .last()
        .map(|segment| segment.ident.to_string())
        .unwrap_or_default()
}

/// Whether this is `#[gpu_kernel]`, by any path.
pub(crate) fn is_kernel_attribute(attribute: &Attribute) -> bool {
    attribute
        .path()
        .segments
        .last()
        .is_some_and(|segment| segment.ident == "gpu_kernel")
}

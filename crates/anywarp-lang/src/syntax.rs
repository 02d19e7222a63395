//! Reads the names of identifiers, macro calls and attributes.

use syn::ext::IdentExt;
use syn::{Attribute, Ident, Macro};

/// An identifier's text, without any `r#`.
pub(crate) fn name_of(ident: &Ident) -> String {
    ident.unraw().to_string()
}

/// The macro's name, with its path unless that leads into the standard library or anywarp.
pub(crate) fn macro_name(call: &Macro) -> String {
    let segments = call.path.segments.iter();
    let names: Vec<_> = segments.map(|segment| name_of(&segment.ident)).collect();
    match names.as_slice() {
        [root, .., name] if matches!(root.as_str(), "core" | "std" | "anywarp") => name.clone(),
        _ => names.join("::"),
    }
}

/// Whether this is `#[gpu_kernel]`, by any path.
pub(crate) fn is_kernel_attribute(attribute: &Attribute) -> bool {
    attribute
        .path()
        .segments
        .last()
        .is_some_and(|segment| segment.ident == "gpu_kernel")
}

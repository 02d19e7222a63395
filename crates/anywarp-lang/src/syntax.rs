//! Reads the names of identifiers, macro calls, attributes and imports.

use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;
use syn::ext::IdentExt;
use syn::{Attribute, Ident, ItemUse, Macro, Path, UseTree};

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
    ends_with(attribute.path(), "gpu_kernel")
}

/// Whether this is `#[gpu]`, by any path.
pub(crate) fn is_mark(attribute: &Attribute) -> bool {
    ends_with(attribute.path(), "gpu")
}

pub(crate) fn ends_with(path: &Path, name: &str) -> bool {
    path.segments.last().is_some_and(|last| last.ident == name)
}

/// The name and the path of each import, with no name for a glob. A leading `::` is an empty segment.
pub(crate) fn imports_of(item: &ItemUse) -> Vec<(Option<String>, Vec<String>)> {
    let root = item.leading_colon.iter().map(|_| String::new());
    imports_under(root.collect(), &item.tree)
}

fn imports_under(mut path: Vec<String>, tree: &UseTree) -> Vec<(Option<String>, Vec<String>)> {
    let (name, alias) = match tree {
        UseTree::Path(tree) => {
            path.push(name_of(&tree.ident));
            return imports_under(path, &tree.tree);
        }
        UseTree::Group(group) => {
            let trees = group.items.iter();
            return trees
                .flat_map(|it| imports_under(path.clone(), it))
                .collect();
        }
        UseTree::Glob(_) => return vec![(None, path)],
        UseTree::Name(tree) => (&tree.ident, None),
        UseTree::Rename(tree) => (&tree.ident, Some(name_of(&tree.rename))),
    };
    if name != "self" || path.is_empty() {
        path.push(name_of(name));
    }
    vec![(alias.or_else(|| path.last().cloned()), path)]
}

/// Writes a path whose segments are as [`imports_of`] gives them.
pub(crate) fn path_tokens(path: &[String], span: Span) -> TokenStream {
    let segments = path.iter().map(|segment| match segment.as_str() {
        "" => None,
        "crate" | "self" | "super" | "Self" => Some(Ident::new(segment, span)),
        // A name that is a keyword needs its `r#` back.
        _ if syn::parse_str::<Ident>(segment).is_err() => Some(Ident::new_raw(segment, span)),
        _ => Some(Ident::new(segment, span)),
    });
    quote_spanned!(span=> #(#segments)::*)
}

/// Stable Rust cannot compare hygiene, but prints it: put both at one place and compare that.
pub(crate) fn same_hygiene(a: Span, b: Span) -> bool {
    let printed = |span: Span| format!("{:?}", Span::call_site().resolved_at(span));
    printed(a) == printed(b)
}

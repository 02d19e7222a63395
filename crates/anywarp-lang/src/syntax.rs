//! Reads the names of identifiers, macro calls, attributes, `impl`s and imports.

use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;
use syn::ext::IdentExt;
use syn::{Attribute, GenericArgument, Ident, ItemImpl, ItemUse, Macro, Path, PathArguments};
use syn::{Type, UseTree};

/// The traits of `core::ops` that GPU code calls, apart from their `Assign` forms.
const OPERATORS: [&str; 14] = [
    "Neg", "Not", "Add", "Sub", "Mul", "Div", "Rem", "BitAnd", "BitOr", "BitXor", "Shl", "Shr",
    "Index", "IndexMut",
];

/// An identifier's text, without any `r#`.
pub(crate) fn name_of(ident: &Ident) -> String {
    ident.unraw().to_string()
}

/// The names in a path, without its generic arguments.
pub(crate) fn segments_of(path: &Path) -> Vec<String> {
    path.segments.iter().map(|it| name_of(&it.ident)).collect()
}

/// The name of the operator's trait, if this is an `impl` of one.
pub(crate) fn operator_of(implementation: &ItemImpl) -> Option<String> {
    let name = segments_of(&implementation.trait_.as_ref()?.1).pop()?;
    OPERATORS
        .contains(&name.trim_end_matches("Assign"))
        .then_some(name)
}

/// `Self`, and then the types among the trait's arguments.
pub(crate) fn header_types(implementation: &ItemImpl) -> impl Iterator<Item = &Type> {
    let last = (implementation.trait_.as_ref()).and_then(|(_, path, _)| path.segments.last());
    let arguments = match last.map(|segment| &segment.arguments) {
        Some(PathArguments::AngleBracketed(written)) => Some(&written.args),
        _ => None,
    };
    let types = arguments.into_iter().flatten().filter_map(|it| match it {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    });
    [&*implementation.self_ty].into_iter().chain(types)
}

/// The macro's name, with its path unless that leads into the standard library or anywarp.
pub(crate) fn macro_name(call: &Macro) -> String {
    let names = segments_of(&call.path);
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

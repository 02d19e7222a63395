//! The builtins and methods of GPU code, written in the kernel language itself.
//!
//! rustc never compiles these files. Their functions are typed once for each instance, so they need
//! no bounds, `as` converts any scalar, and a branch that constants rule out is never lowered. Only
//! `pub` functions are the user's to call. A function with an empty body is the compiler's own.
//!
//! Beyond what users have, library code can write:
//! - `ptx!("template", args...)` for one PTX instruction, or the macro of another
//!   [`AsmKind`](crate::ir::AsmKind) for one with effects. An instruction that sm_70 lacks names
//!   its oldest target first, as in `ptx_write!(sm_80, "cp.async.commit_group")`;
//! - `compile_error!`, where lowering must not arrive;
//! - the types `Unsigned`, `Signed` and `Bytes`, which have the size of `T`, and `Element`, which is
//!   half of the pair `T`;
//! - `ptx_asm!` with no `unsafe`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use crate::scalar::Scalar;

// Declared so that rustfmt finds them.
#[cfg(false)]
#[path = "."]
mod source {
    mod any_float;
    mod atomic;
    mod builtins;
    mod chunks;
    mod derived;
    mod double;
    mod float;
    mod half;
    mod instructions;
    mod hopper {
        mod functions;
        mod mbarrier;
        mod tensor_map;
        mod tile;
        mod wgmma;
    }
    mod integer;
    mod intrinsics;
    mod iter {
        mod consumers;
        mod elements;
        mod filters;
        mod positions;
        mod protocol;
        mod ranges;
        mod sequences;
        mod sources;
    }
    mod launch;
    mod matrix;
    mod number;
    mod option;
    mod ordering;
    mod pair;
    mod result;
    mod single;
    mod slice;
    mod sorting;
    mod standard;
    mod types;
    mod vector;
}

/// One file of the library, or several that share their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum LibraryFile {
    AnyFloat,
    Atomic,
    Builtins,
    Derived,
    Double,
    Float,
    Half,
    Hopper,
    Instructions,
    Integer,
    Intrinsics,
    Iterator,
    Launch,
    Matrix,
    Number,
    Option,
    Ordering,
    Pair,
    Result,
    Single,
    Slice,
    Sources,
    Std,
    Types,
    Vector,
}

const SOURCES: &[(LibraryFile, &str)] = &[
    (LibraryFile::AnyFloat, include_str!("any_float.rs")),
    (LibraryFile::Atomic, include_str!("atomic.rs")),
    (LibraryFile::Builtins, include_str!("builtins.rs")),
    (LibraryFile::Derived, include_str!("derived.rs")),
    (LibraryFile::Double, include_str!("double.rs")),
    (LibraryFile::Float, include_str!("float.rs")),
    (LibraryFile::Half, include_str!("half.rs")),
    (LibraryFile::Instructions, include_str!("instructions.rs")),
    (LibraryFile::Hopper, include_str!("hopper/functions.rs")),
    (LibraryFile::Hopper, include_str!("hopper/mbarrier.rs")),
    (LibraryFile::Hopper, include_str!("hopper/tensor_map.rs")),
    (LibraryFile::Hopper, include_str!("hopper/tile.rs")),
    (LibraryFile::Hopper, include_str!("hopper/wgmma.rs")),
    (LibraryFile::Integer, include_str!("integer.rs")),
    (LibraryFile::Intrinsics, include_str!("intrinsics.rs")),
    (LibraryFile::Iterator, include_str!("iter/consumers.rs")),
    (LibraryFile::Iterator, include_str!("iter/elements.rs")),
    (LibraryFile::Iterator, include_str!("iter/filters.rs")),
    (LibraryFile::Iterator, include_str!("iter/positions.rs")),
    (LibraryFile::Iterator, include_str!("iter/protocol.rs")),
    (LibraryFile::Iterator, include_str!("iter/ranges.rs")),
    (LibraryFile::Iterator, include_str!("iter/sequences.rs")),
    (LibraryFile::Launch, include_str!("launch.rs")),
    (LibraryFile::Matrix, include_str!("matrix.rs")),
    (LibraryFile::Number, include_str!("number.rs")),
    (LibraryFile::Option, include_str!("option.rs")),
    (LibraryFile::Ordering, include_str!("ordering.rs")),
    (LibraryFile::Pair, include_str!("pair.rs")),
    (LibraryFile::Result, include_str!("result.rs")),
    (LibraryFile::Single, include_str!("single.rs")),
    (LibraryFile::Slice, include_str!("slice.rs")),
    (LibraryFile::Slice, include_str!("chunks.rs")),
    (LibraryFile::Slice, include_str!("sorting.rs")),
    (LibraryFile::Sources, include_str!("iter/sources.rs")),
    (LibraryFile::Std, include_str!("standard.rs")),
    (LibraryFile::Types, include_str!("types.rs")),
    (LibraryFile::Vector, include_str!("vector.rs")),
];

/// The text of each item, by its name. Parsing whole files for every kernel would slow each build.
///
/// A method is named as `Type::method`, and its text is an `impl` that holds only that method.
static ITEMS: LazyLock<HashMap<LibraryFile, HashMap<Text, Text>>> = LazyLock::new(|| {
    let mut files = HashMap::<_, HashMap<_, _>>::new();
    for &(file, source) in SOURCES {
        let items = files.entry(file).or_default();
        for item in paragraphs(source, "") {
            match item.starts_with("impl") {
                true => items.extend(methods_of(item).into_iter().flatten()),
                false => items.extend(name_in(item).map(|name| (name.into(), item.into()))),
            }
        }
    }
    files
});

type Text = Cow<'static, str>;

/// The parts of `source` that begin with this indentation, after a blank line.
fn paragraphs<'s>(source: &'s str, indentation: &str) -> Vec<&'s str> {
    let is_start = |&at: &usize| {
        let line = source[at..].strip_prefix(indentation);
        line.is_some_and(|line| !line.starts_with(' '))
    };
    let starts = source.match_indices("\n\n").map(|(at, _)| at + 2);
    let ends = [0].into_iter().chain(starts.filter(is_start));
    let ends: Vec<_> = ends.chain([source.len()]).collect();
    let parts = ends.windows(2).map(|pair| &source[pair[0]..pair[1]]);
    parts.collect()
}

fn methods_of(implementation: &str) -> Option<Vec<(Text, Text)>> {
    let (header, body) = implementation.split_once("{\n")?;
    let after_generics = header.split_once('>').map_or(header, |(_, rest)| rest);
    let mut words = after_generics.split(['<', ' ', '\n']);
    let owner = words.find(|word| word.starts_with(char::is_uppercase))?;
    let methods = paragraphs(body.trim_end().strip_suffix('}')?, "    ");
    let entry = |method| {
        let name = format!("{owner}::{}", name_in(method)?);
        Some((name.into(), format!("{header}{{{method}}}").into()))
    };
    methods.into_iter().map(entry).collect()
}

fn name_in(item: &str) -> Option<&str> {
    let mut lines = item.lines().map(str::trim_start);
    let line = lines.find(|line| !line.starts_with("//") && !line.starts_with("#["))?;
    let (_, rest) = line.trim_start_matches("pub ").split_once(' ')?;
    rest.split(['(', '<', ':', ';', ' ']).next()
}

impl LibraryFile {
    /// The files that hold the free functions of the prelude.
    pub(crate) const FUNCTIONS: &[Self] = &[
        Self::Atomic,
        Self::Builtins,
        Self::Hopper,
        Self::Instructions,
        Self::Matrix,
        Self::Launch,
    ];

    /// The files that hold the types that GPU code can name.
    pub(crate) const TYPES: &[Self] = &[Self::Types, Self::Hopper];

    pub(crate) fn find(self, name: &str) -> Option<&'static str> {
        ITEMS.get(&self)?.get(name).map(|text| &**text)
    }

    /// Where the methods are of a struct or an enum of `types.rs`.
    pub(crate) fn for_methods_of_data(name: &str) -> &'static [Self] {
        match name {
            "Option" => &[Self::Option],
            "Result" => &[Self::Result],
            "Range" | "RangeInclusive" | "RangeFrom" => &[Self::Iterator],
            _ => &[Self::Ordering],
        }
    }

    pub(crate) fn for_methods_of(ty: Scalar) -> &'static [Self] {
        match ty {
            Scalar::Bool => &[Self::Number],
            Scalar::F16x2 | Scalar::Bf16x2 => &[Self::Pair],
            _ if ty.is_narrow() => &[Self::Half, Self::AnyFloat, Self::Number],
            Scalar::F32 => &[Self::Single, Self::Float, Self::AnyFloat, Self::Number],
            Scalar::F64 => &[Self::Double, Self::Float, Self::AnyFloat, Self::Number],
            _ => &[Self::Integer, Self::Number],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::definition::{Definition, Scope};

    fn names_in(item: &syn::Item) -> Vec<String> {
        let scope = Scope::Library(LibraryFile::Types);
        let syn::Item::Impl(owner) = item else {
            return vec![Definition::of(item, scope).unwrap().name.to_string()];
        };
        let syn::Type::Path(ty) = &*owner.self_ty else {
            panic!("only the library's own types have methods in an `impl`");
        };
        let ty = &ty.path.segments[0].ident;
        let members = Definition::members(owner, scope);
        members.map(|it| format!("{ty}::{}", it.name)).collect()
    }

    #[test]
    fn every_item_is_found_by_its_name() {
        for &(file, source) in SOURCES {
            for item in syn::parse_file(source).unwrap().items {
                for name in names_in(&item) {
                    let text = file.find(&name).unwrap_or_else(|| panic!("{name} is lost"));
                    syn::parse_str::<syn::Item>(text).unwrap();
                }
            }
        }
    }
}

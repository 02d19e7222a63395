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

/// The text of each item. Parsing whole files for every kernel would slow each build.
static ITEMS: LazyLock<HashMap<(LibraryFile, &str), &str>> = LazyLock::new(|| {
    let items = SOURCES.iter().flat_map(|&(file, source)| {
        // A blank line before the left margin parts two items.
        let starts = source.match_indices("\n\n").map(|(at, _)| at + 2);
        let starts: Vec<_> = starts
            .filter(|&at| !source[at..].starts_with(' '))
            .chain([source.len()])
            .collect();
        let texts: Vec<_> = starts
            .windows(2)
            .map(|pair| &source[pair[0]..pair[1]])
            .collect();
        texts
            .into_iter()
            .filter_map(move |text| Some(((file, name_in(text)?), text)))
    });
    items.collect()
});

fn name_in(item: &str) -> Option<&str> {
    let line = item.lines().find(|line| !line.starts_with("//"))?;
    let (_, rest) = line.trim_start_matches("pub ").split_once(' ')?;
    rest.split(['(', '<', ':', ';', ' ']).next()
}

impl LibraryFile {
    /// The files that hold the free functions of the prelude.
    pub(crate) const FUNCTIONS: &[Self] = &[
        Self::Atomic,
        Self::Builtins,
        Self::Instructions,
        Self::Matrix,
        Self::Launch,
    ];

    pub(crate) fn find(self, name: &str) -> Option<&'static str> {
        ITEMS.get(&(self, name)).copied()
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

    #[test]
    fn every_item_is_found_by_its_name() {
        for &(file, source) in SOURCES {
            for item in syn::parse_file(source).unwrap().items {
                let name = match item {
                    syn::Item::Fn(item) => item.sig.ident,
                    syn::Item::Const(item) => item.ident,
                    syn::Item::Enum(item) => item.ident,
                    syn::Item::Struct(item) => item.ident,
                    _ => panic!("{file:?} holds something that GPU code cannot name"),
                };
                let text = file
                    .find(&name.to_string())
                    .unwrap_or_else(|| panic!("{name} is lost"));
                syn::parse_str::<syn::Item>(text).unwrap();
            }
        }
    }
}

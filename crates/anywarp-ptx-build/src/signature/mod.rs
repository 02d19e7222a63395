//! The signatures of a module's kernels, as the compiler sees them.
//!
//! PTX gives only the size of each parameter, and reading C++ would take a C++ compiler. So the
//! module is compiled a second time with debug information, which has every kernel's parameters,
//! after macros and templates, with the layout of each struct.

mod dwarf;
mod listing;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::listing::Listing;

/// Starts the name of a variable that holds the address of a listed instance.
pub(crate) const INSTANCE_PREFIX: &str = "anywarp_instance_";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kernel {
    /// Its name in the PTX.
    pub(crate) symbol: String,
    /// The name that `kernels.toml` gives it, or else its name in C++.
    pub(crate) name: String,
    /// Its parameters, or why they cannot be described.
    pub(crate) parameters: Result<Vec<Parameter>, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parameter {
    /// Empty if it has none.
    pub(crate) name: String,
    pub(crate) ty: Type,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Type {
    Bool,
    Number(Number),
    /// A pointer that is a parameter. One to `void` counts as one to bytes.
    Pointer {
        to: Box<Type>,
        is_const: bool,
    },
    /// A pointer in a struct or in memory, of which only the bits are known.
    Address,
    Array(Box<Type>, u64),
    Enum(Enum),
    Record(Record),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Number {
    /// Each of these three has its size in bytes.
    Unsigned(u64),
    Signed(u64),
    Float(u64),
    BrainFloat,
    Size,
    SignedSize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Enum {
    pub(crate) name: String,
    pub(crate) underlying: Number,
    pub(crate) members: Vec<(String, i128)>,
}

/// A struct, a class or a union.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) name: String,
    pub(crate) size: u64,
    /// In the order of their offsets. They do not overlap, and each is aligned for its type.
    pub(crate) fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) offset: u64,
    pub(crate) ty: Type,
}

impl Type {
    pub(crate) const BYTE: Self = Self::Number(Number::Unsigned(1));

    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::Bool => 1,
            Self::Number(number) => number.size(),
            Self::Pointer { .. } | Self::Address => 8,
            Self::Array(element, len) => element.size() * len,
            Self::Enum(it) => it.underlying.size(),
            Self::Record(record) => record.size,
        }
    }

    /// The alignment that its numbers need. In C++ a struct may have more, by `alignas`, which the
    /// debug information does not show.
    pub(crate) fn natural_alignment(&self) -> u64 {
        match self {
            Self::Array(element, _) => element.natural_alignment(),
            Self::Record(record) => record.natural_alignment(),
            _ => self.size(),
        }
    }
}

impl Number {
    fn size(self) -> u64 {
        match self {
            Self::Unsigned(size) | Self::Signed(size) | Self::Float(size) => size,
            Self::BrainFloat => 2,
            Self::Size | Self::SignedSize => 8,
        }
    }
}

impl Record {
    fn natural_alignment(&self) -> u64 {
        let alignments = self.fields.iter().map(|it| it.ty.natural_alignment());
        alignments.max().unwrap_or(1)
    }
}

/// Describes each kernel of `ptx`, from the PTX of the same module with debug information.
pub(crate) fn read<'a>(
    ptx: &str,
    debug_ptx: &str,
    instances: impl Iterator<Item = &'a str>,
) -> Result<Vec<Kernel>, String> {
    let (shipped, debug) = (Listing::read(ptx), Listing::read(debug_ptx));
    let functions = dwarf::parameters_of(&debug, &shipped.kernels)
        .map_err(|error| format!("its debug information is malformed: {error}"))?;

    let mut listed: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for name in instances {
        let symbol = debug.addresses.get(&*format!("{INSTANCE_PREFIX}{name}"));
        let symbol = symbol.filter(|&symbol| shipped.kernels.contains_key(symbol));
        let symbol = symbol.ok_or(format!("the instance `{name}` is not a kernel"))?;
        listed.entry(symbol).or_default().push(name.to_owned());
    }

    let mut kernels = Vec::new();
    for (&symbol, sizes) in &shipped.kernels {
        let parameters = match functions.get(symbol) {
            Some(Ok(parameters)) if !has_sizes(parameters, sizes) => {
                Err("its parameters differ in a build with debug information".to_owned())
            }
            Some(parameters) => parameters.clone(),
            None => Err("a build with debug information lacks it".to_owned()),
        };
        let own_name = || vec![anywarp_ptx_syntax::readable(symbol)];
        for name in listed.remove(symbol).unwrap_or_else(own_name) {
            kernels.push(Kernel {
                symbol: symbol.to_owned(),
                name,
                parameters: parameters.clone(),
            });
        }
    }
    Ok(kernels)
}

fn has_sizes(parameters: &[Parameter], sizes: &[usize]) -> bool {
    let own = parameters.iter().map(|it| it.ty.size() as usize);
    own.eq(sizes.iter().copied())
}

//! Turns names from C++ into identifiers that Rust accepts, and keeps them apart.

use std::collections::BTreeSet;

/// Rust's keywords, and the names that the generated code itself relies on.
const RESERVED: &str = "_ Self abstract as async await become box break const continue crate do dyn \
    else enum extern false final fn for gen if impl in let loop macro match mod move mut override \
    priv pub ref return self static struct super trait true try type typeof unsafe unsized use \
    virtual where while yield \
    bool f32 f64 i8 i16 i32 i64 i128 isize str u8 u16 u32 u64 u128 usize Default MODULE param";

/// The identifiers that one scope has given out.
#[derive(Default)]
pub(super) struct Scope(BTreeSet<String>);

impl Scope {
    /// An identifier that is like `name`, and unlike every other of this scope.
    pub(super) fn add(&mut self, name: &str) -> String {
        let plain = identifier(name);
        let numbered = (2..).map(|number| format!("{plain}_{number}"));
        let mut candidates = std::iter::once(plain.clone()).chain(numbered);
        let unused = candidates.find(|candidate| self.0.insert(candidate.clone()));
        unused.expect("the candidates never end")
    }
}

/// `ns::Box<float, 3>` becomes `Box_float_3`, and `type` becomes `type_`.
pub(super) fn identifier(name: &str) -> String {
    let is_separator = |it: char| !it.is_ascii_alphanumeric() && it != '_';
    let (path, arguments) = name.split_once('<').unwrap_or((name, ""));
    let last = path.rsplit("::").next().unwrap_or(path);
    let words = [last, arguments].map(|part| part.split(is_separator));
    let words: Vec<&str> = words
        .into_iter()
        .flatten()
        .filter(|word| !word.is_empty())
        .collect();
    match words.join("_") {
        name if name.is_empty() => "unnamed".to_owned(),
        name if name.starts_with(|first: char| first.is_ascii_digit()) => format!("_{name}"),
        name if RESERVED.split(' ').any(|word| word == name) => name + "_",
        name => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_distinct_identifiers() {
        let mut scope = Scope::default();
        let names = ["ns::Box<float, 3>", "type", "a::P", "b::P", "", "f32"];
        assert_eq!(
            names.map(|name| scope.add(name)),
            ["Box_float_3", "type_", "P", "P_2", "unnamed", "f32_"]
        );
    }
}

//! Calls of a standard method while a trait with a method of that name is in scope.
//!
//! There is a case for each receiver, each type that the trait is implemented for, and each way in
//! which it takes `self`. Host Rust says whether the trait's method is the one that is called.

struct Subject {
    /// The generic parameters of the function and of the `impl`.
    generics: &'static str,
    value: &'static str,
    /// The types in its chain of dereferences.
    types: &'static [&'static str],
    /// Each has at most one argument.
    reads: &'static [&'static str],
    writes: &'static [&'static str],
}

const SUBJECTS: [Subject; 5] = [
    Subject {
        generics: "",
        value: "1.5f32",
        types: &["f32"],
        reads: &["abs()", "total_cmp(&1.0)"],
        writes: &[],
    },
    Subject {
        generics: "<T: Float>",
        value: "T::ONE",
        types: &["T"],
        reads: &["sqrt()"],
        writes: &[],
    },
    Subject {
        generics: "",
        value: "[1u32; 4]",
        types: &["[u32; 4]", "[u32]"],
        reads: &["len()"],
        writes: &["fill(0)"],
    },
    Subject {
        generics: "",
        value: "[1u32; 4]",
        types: &["[u32]"],
        reads: &["[..].len()"],
        writes: &["[..].fill(0)"],
    },
    Subject {
        generics: "",
        value: "Some(1u32)",
        types: &["Option<u32>"],
        reads: &["is_some()", "unwrap_or(0)"],
        writes: &["take()"],
    },
];

pub(crate) struct Case {
    generics: &'static str,
    /// The trait and its `impl`.
    shadow: String,
    body: String,
}

pub(crate) fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for subject in &SUBJECTS {
        for call in subject.reads.iter().chain(subject.writes) {
            for borrow in ["", "&", "&mut ", "&&", "&mut &mut "] {
                let is_shared = borrow.ends_with('&');
                if !(is_shared && subject.writes.contains(call)) {
                    cases.extend(shadowed(subject, call, borrow));
                }
            }
        }
    }
    cases
}

/// One call, under each trait that leaves it valid Rust.
fn shadowed(subject: &Subject, call: &str, borrow: &str) -> Vec<Case> {
    let (range, call) = call
        .strip_prefix("[..].")
        .map_or(("", call), |it| ("[..]", it));
    let (name, argument) = call.split_once('(').expect("a call has parentheses");
    let parameter = if argument == ")" { "" } else { "_: impl Sized" };
    let Subject {
        generics, value, ..
    } = *subject;
    let body = format!("let mut value = {value}; let _ = ({borrow}value{range}).{call};");
    let mut cases = Vec::new();
    for ty in subject.types {
        for reference in ["", "&", "&mut "] {
            for this in ["self", "&self", "&mut self"] {
                let is_unsized = *ty == "[u32]" && reference.is_empty() && this == "self";
                let needs_unique = matches!((reference, this), ("&mut ", _) | (_, "&mut self"));
                if is_unsized || (needs_unique && borrow.ends_with('&')) {
                    continue;
                }
                let signature = format!("fn {name}({this}, {parameter})");
                let shadow = format!(
                    "trait Shadow {{ {signature}; }} \
                     impl{generics} Shadow for {reference}{ty} {{ {signature} {{ super::shadowed() }} }}"
                );
                cases.push(Case {
                    generics,
                    shadow,
                    body: body.clone(),
                });
            }
        }
    }
    cases
}

/// A table of the cases as host functions.
pub(crate) fn on_host(cases: &[Case]) -> String {
    let mut modules = String::new();
    let mut table = String::new();
    for (at, case) in cases.iter().enumerate() {
        let turbofish = if case.generics.is_empty() {
            ""
        } else {
            "::<f32>"
        };
        modules += &case.module(at, "");
        table += &format!("case_{at}::run{turbofish},");
    }
    format!("{modules} pub(super) const CASES: &[fn()] = &[{table}];")
}

/// A crate of the cases as kernels, one to a line.
pub(crate) fn as_kernels(cases: &[Case]) -> String {
    let modules = cases.iter().enumerate().map(|(at, case)| {
        let instances = if case.generics.is_empty() {
            ""
        } else {
            "instances = [<f32>]"
        };
        case.module(
            at,
            &format!("#[gpu_kernel(block_size = 1, blocks = 1, {instances})]"),
        )
    });
    modules.collect::<String>() + "fn shadowed() {}\n"
}

impl Case {
    fn module(&self, number: usize, attribute: &str) -> String {
        let Self {
            generics,
            shadow,
            body,
        } = self;
        format!(
            "mod case_{number} {{ use anywarp::prelude::*; {shadow} \
             {attribute} pub fn run{generics}() {{ {body} }} }}\n"
        )
    }
}

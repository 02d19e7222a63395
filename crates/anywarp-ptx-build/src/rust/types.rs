//! The Rust types that stand for C++'s. All modules share them, so a buffer can pass between modules.

use super::names::Scope;
use crate::signature::{Enum, Number, Record, Type};

pub(super) struct Types {
    scope: Scope,
    /// Each struct and enum that has been defined, with its name in Rust.
    defined: Vec<(Type, String)>,
    pub(super) source: String,
}

impl Types {
    /// The types take no name that `scope` has given out.
    pub(super) fn new(scope: Scope) -> Self {
        Self {
            scope,
            defined: Vec::new(),
            source: String::new(),
        }
    }

    /// The type of a field or of a buffer's elements. `path` leads to the definitions.
    ///
    /// A kernel may leave any bits in it, so a `bool` is a `u8`.
    pub(super) fn in_memory(&mut self, ty: &Type, path: &str) -> String {
        match ty {
            Type::Bool => "u8".to_owned(),
            Type::Number(it) => number(*it),
            Type::Pointer { .. } | Type::Address => "u64".to_owned(),
            Type::Array(element, len) => format!("[{}; {len}]", self.in_memory(element, path)),
            Type::Enum(it) => format!("{path}{}", self.define(ty, &it.name)),
            Type::Record(it) => format!("{path}{}", self.define(ty, &it.name)),
        }
    }

    fn define(&mut self, ty: &Type, original: &str) -> String {
        if let Some((_, name)) = self.defined.iter().find(|(known, _)| known == ty) {
            return name.clone();
        }
        let name = self.scope.add(original);
        let definition = match ty {
            Type::Enum(it) => enumeration(it, &name),
            Type::Record(it) => self.record(it, &name),
            _ => unreachable!("only enums and records have definitions"),
        };
        let size = ty.size();
        self.source += &format!(
            "
/// `{original}` in C++.
{definition}
const _: () = assert!(size_of::<{name}>() == {size});
// SAFETY: it holds only numbers, and has no padding that is not a field.
unsafe impl ::anywarp::Zeroable for {name} {{}}
// SAFETY: as above.
unsafe impl ::anywarp::Pod for {name} {{}}
impl Default for {name} {{ fn default() -> Self {{ ::anywarp::Zeroable::zeroed() }} }}
"
        );
        self.defined.push((ty.clone(), name.clone()));
        name
    }

    fn record(&mut self, record: &Record, name: &str) -> String {
        let mut scope = Scope::default();
        let mut fields = String::new();
        let mut add =
            |name: &str, ty: String| fields += &format!("    pub {}: {ty},\n", scope.add(name));
        let mut end = 0;
        for field in &record.fields {
            if field.offset > end {
                add("_padding", format!("[u8; {}]", field.offset - end));
            }
            add(&field.name, self.in_memory(&field.ty, ""));
            end = field.offset + field.ty.size();
        }
        if record.size > end {
            add("_padding", format!("[u8; {}]", record.size - end));
        }
        format!(
            "#[repr(C)]\n#[derive(Clone, Copy, Debug, PartialEq)]\n\
             pub struct {name} {{\n{fields}}}"
        )
    }
}

/// A kernel may store a value that is no member, which a Rust `enum` could not hold.
fn enumeration(it: &Enum, name: &str) -> String {
    let mut scope = Scope::default();
    let mut members = String::new();
    for (member, value) in &it.members {
        members += &format!(
            "    pub const {}: Self = Self({value});\n",
            scope.add(member)
        );
    }
    format!(
        "#[repr(transparent)]\n#[derive(Clone, Copy, Debug, PartialEq, Eq)]\n\
         pub struct {name}(pub {});\nimpl {name} {{\n{members}}}",
        number(it.underlying)
    )
}

fn number(number: Number) -> String {
    match number {
        Number::Unsigned(size) => format!("u{}", size * 8),
        Number::Signed(size) => format!("i{}", size * 8),
        Number::Float(2) => "::anywarp::kernel::f16".to_owned(),
        Number::Float(size) => format!("f{}", size * 8),
        Number::BrainFloat => "::anywarp::kernel::bf16".to_owned(),
        Number::Size => "usize".to_owned(),
        Number::SignedSize => "isize".to_owned(),
    }
}

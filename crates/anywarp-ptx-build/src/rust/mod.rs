//! Generates `mod.rs`. For `scale(float a, float* x)` in the module `blas`, it has:
//!
//! ```text
//! pub mod blas {
//!     pub static MODULE: Module = Module::new("blas", &[include_str!("sm_80/blas.ptx")]);
//!     pub type scale = (f32, Out<f32>);
//!     pub static scale: Prototype<scale> = unsafe { Prototype::new(&MODULE, "scale") };
//! }
//! ```
//!
//! rustfmt skips the file, so `cargo fmt` does not make it stale.

mod names;
mod rules;
mod types;

use std::collections::BTreeMap;

use self::names::{Scope, identifier};
use self::rules::{Pointer, Rules};
use self::types::Types;
use crate::Result;
use crate::config::{Config, Job};
use crate::signature::{Kernel, Number, Parameter, Type};
use crate::stamp::Stamp;

const HEAD: &str = "
//! CUDA C++ kernels as checked-in PTX, with the signatures that their sources have.

#![cfg_attr(rustfmt, rustfmt::skip)]
#![allow(dead_code, missing_docs, nonstandard_style, unreachable_pub, unused_imports)]
#![allow(clippy::all, clippy::pedantic)]
";

/// The longest tuple that is a signature.
const MAX_TUPLE: usize = 32;
/// The most that a struct's size is taken to say about its alignment. A tensor map needs this much.
const MAX_IMPLIED_ALIGNMENT: u64 = 64;

#[derive(Default)]
pub(crate) struct Index {
    pub(crate) source: String,
    pub(crate) declared: usize,
    pub(crate) warnings: Vec<String>,
}

/// One module's compilations, from the oldest target to the newest.
type Module<'a> = &'a [(&'a Job, Stamp)];

pub(crate) fn generate(config: &Config, stamps: &[(&Job, Stamp)]) -> Result<Index> {
    let modules = Vec::from_iter(stamps.chunk_by(|a, b| a.0.module == b.0.module));
    let mut index = Index::default();
    if !config.declarations {
        index.source = modules.into_iter().map(list_of_texts).collect();
        return Ok(index);
    }

    let mut scope = Scope::default();
    let names = Vec::from_iter(modules.iter().map(|it| scope.add(&it[0].0.module)));
    let mut types = Types::new(scope);
    index.source = HEAD.to_owned();
    for (module, name) in modules.into_iter().zip(names) {
        index.add_module(config, module, &name, &mut types)?;
    }
    index.source += &types.source;
    Ok(index)
}

fn list_of_texts(module: Module) -> String {
    let Job {
        module: name,
        source,
        ..
    } = module[0].0;
    format!(
        "\n/// The kernels of `{source}`.\n#[rustfmt::skip]\npub const {}: &[&str] = &[\n{}];\n",
        name.to_uppercase(),
        includes(module, "    ")
    )
}

fn includes(module: Module, indent: &str) -> String {
    let line = |(job, _): &(&Job, Stamp)| {
        format!(
            "{indent}include_str!(\"{}/{}.ptx\"),\n",
            job.target, job.module
        )
    };
    module.iter().map(line).collect()
}

/// A kernel, as all the targets that have it describe it.
struct Declaration<'a> {
    kernel: &'a Kernel,
    targets: Vec<&'a str>,
    parameters: Result<&'a [Parameter], String>,
}

impl Index {
    fn add_module(
        &mut self,
        config: &Config,
        module: Module,
        name: &str,
        types: &mut Types,
    ) -> Result<()> {
        let job = module[0].0;
        self.source += &format!(
            "
/// The kernels of `{}`.
pub mod {name} {{
    use ::anywarp::param;

    pub static MODULE: ::anywarp::Module = ::anywarp::Module::new({:?}, &[\n{}    ]);
",
            job.source,
            job.module,
            includes(module, "        ")
        );

        let declarations = declarations(module);
        let described = declarations
            .iter()
            .filter_map(|(name, it)| Some((name.as_str(), *it.parameters.as_ref().ok()?)));
        let tables = &config.modules[&job.module].kernels;
        let rules = Rules::new(&job.module, tables, &Vec::from_iter(described))?;
        for (name, declaration) in &declarations {
            match &declaration.parameters {
                Ok(parameters) => {
                    let kinds = parameters.iter().map(|parameter| {
                        kind(&parameter.ty, &rules.pointer(name, &parameter.name), types)
                    });
                    let is_everywhere = declaration.targets.len() == module.len();
                    self.add_kernel(name, declaration, &Vec::from_iter(kinds), is_everywhere);
                }
                Err(reason) => self.warnings.push(format!(
                    "`{}` in {} is not declared, because {reason}",
                    declaration.kernel.name, job.source
                )),
            }
        }
        self.source += "}\n";
        Ok(())
    }

    fn add_kernel(
        &mut self,
        name: &str,
        declaration: &Declaration,
        kinds: &[String],
        is_everywhere: bool,
    ) {
        let parameters = declaration.parameters.iter().copied().flatten();
        let names = parameters.map(|it| if it.name.is_empty() { "_" } else { &it.name });
        let names = Vec::from_iter(names).join(", ");
        let only = match is_everywhere {
            true => String::new(),
            false => format!(
                " Only the PTX for {} has it.",
                declaration.targets.join(", ")
            ),
        };
        self.declared += 1;
        self.source += &format!(
            "
    /// The parameters `({names})`.
    pub type {name} = {};
    /// The kernel `{name}({names})`.{only}
    // SAFETY: the compiler gave this signature.
    pub static {name}: ::anywarp::Prototype<{name}> = unsafe {{ ::anywarp::Prototype::new(&MODULE, {:?}) }};
",
            tuple(kinds),
            declaration.kernel.symbol
        );
    }
}

/// The kernels of a module, by their names in Rust.
fn declarations(module: Module<'_>) -> BTreeMap<String, Declaration<'_>> {
    let mut all = BTreeMap::new();
    for (job, stamp) in module {
        for kernel in &stamp.kernels {
            let declaration = all.entry(identifier(&kernel.name)).or_insert(Declaration {
                kernel,
                targets: Vec::new(),
                parameters: kernel.parameters.as_deref().map_err(String::clone),
            });
            if kernel.symbol != declaration.kernel.symbol {
                let reason = "another kernel has its name; name each under `instances`";
                declaration.parameters = Err(reason.to_owned());
            } else if kernel.parameters != declaration.kernel.parameters {
                let (first, other) = (declaration.targets[0], &job.target);
                let reason = format!("its parameters differ between {first} and {other}");
                declaration.parameters = Err(reason);
            }
            declaration.targets.push(job.target.as_str());
        }
    }
    all
}

/// The kind of parameter, of those in `anywarp::param`, that stands for a type.
fn kind(ty: &Type, pointer: &Pointer, types: &mut Types) -> String {
    let Type::Pointer { to, is_const } = ty else {
        let name = types.in_memory(ty, "super::");
        return match ty {
            Type::Bool => "bool".to_owned(),
            Type::Number(Number::Float(2) | Number::BrainFloat) => format!("param::Value<{name}>"),
            Type::Number(_) if ty.size() <= 8 => name,
            _ => format!("param::Value<{name}>"),
        };
    };
    let access = if *is_const || pointer.is_read_only {
        "In"
    } else {
        "Out"
    };
    let mut kind = format!("param::{access}<{}>", types.in_memory(to, "super::"));
    let alignment = pointer.alignment.max(greatest_alignment(to));
    if alignment > to.natural_alignment() {
        kind = format!("param::Aligned<{kind}, {alignment}>");
    }
    if pointer.is_nullable {
        kind = format!("param::Optional<{kind}>");
    }
    kind
}

/// The most that C++ may align a type to. A struct's size is a multiple of its alignment, so every
/// element of a buffer that the runtime allocates has this much.
fn greatest_alignment(ty: &Type) -> u64 {
    match ty {
        Type::Array(element, _) => greatest_alignment(element),
        Type::Record(record) => 1 << (record.size | MAX_IMPLIED_ALIGNMENT).trailing_zeros(),
        _ => ty.natural_alignment(),
    }
}

/// If there are too many kinds for one tuple, its last element is a tuple of the rest.
fn tuple(kinds: &[String]) -> String {
    match kinds {
        [only] => format!("({only},)"),
        _ if kinds.len() <= MAX_TUPLE => format!("({})", kinds.join(", ")),
        _ => {
            let (first, rest) = kinds.split_at(MAX_TUPLE - 1);
            format!("({}, {})", first.join(", "), tuple(rest))
        }
    }
}

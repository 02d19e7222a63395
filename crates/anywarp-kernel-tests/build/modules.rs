//! Random trees of modules whose marked constants, functions and macros have the same few names.
//!
//! Each item uses earlier ones through a path of a random kind. rustc resolves those paths for the
//! host and the compiler resolves them for the device, so a path that they read differently gives
//! another result.

use std::fmt::Write;

use fastrand::Rng;

const MODULES: usize = 6;
const CONSTANTS: [&str; 2] = ["FIRST", "SECOND"];
const FUNCTIONS: [&str; 3] = ["mix", "fold", "turn"];

/// What a module can name, as another module sees it.
#[derive(Clone, Default)]
struct Module {
    path: Vec<String>,
    /// Those that it defines, and those that it exports again.
    constants: Vec<&'static str>,
    functions: Vec<&'static str>,
    has_macro: bool,
}

/// The modules for these seeds, and a table of their functions and kernels.
pub(crate) fn cases(seeds: impl Iterator<Item = u64>) -> String {
    let (mut text, mut table) = (String::new(), String::new());
    for seed in seeds {
        text += &format!(
            "pub mod tree{seed} {{ {} }}\n",
            tree(&mut Rng::with_seed(seed))
        );
        table += &format!(
            "({seed}, tree{seed}::all, |device, x, out| tree{seed}::run::launch(device, x, out)),\n"
        );
    }
    format!("{text} pub(super) const CASES: &[Case] = &[{table}];")
}

fn tree(rng: &mut Rng) -> String {
    let mut earlier = Vec::new();
    let mut text = String::new();
    while earlier.len() < MODULES {
        text += &module(rng, &[], &mut earlier);
    }
    let mut body = Body::new(rng, &[], &earlier);
    let terms: Vec<_> = (0..8).map(|_| body.value(2)).collect();
    let (imports, terms) = (body.imports, terms.join(", "));
    format!(
        "use anywarp::prelude::*;
        {text}{imports}
        #[gpu] pub fn all(x: u32) -> [u32; 8] {{ [{terms}] }}
        #[gpu_kernel(block_size = 1, blocks = 1)]
        pub fn run(x: u32, out: &mut [u32]) {{ out.copy_from_slice(&all(x)); }}"
    )
}

fn module(rng: &mut Rng, parent: &[String], earlier: &mut Vec<Module>) -> String {
    let name = format!("m{}_{}", parent.len(), earlier.len());
    let mut this = Module {
        path: [parent, std::slice::from_ref(&name)].concat(),
        ..Module::default()
    };
    let mut text = String::new();
    if parent.len() < 2 && rng.bool() {
        text += &module(rng, &this.path, earlier);
    }
    // The module's own items hide some of what the glob brings.
    if let Some(lender) = rng.choice(&*earlier).filter(|_| rng.bool()) {
        text += &format!("pub use {}::*;\n", route(&this.path, &lender.path));
        this.constants.clone_from(&lender.constants);
        this.functions.clone_from(&lender.functions);
    }
    let is_marked_whole = text.is_empty() && rng.bool();
    let mark = if is_marked_whole {
        ""
    } else {
        "#[anywarp::gpu] "
    };

    let constant = CONSTANTS[rng.usize(..CONSTANTS.len())];
    text += &format!("{mark}pub const {constant}: u32 = {};\n", rng.u32(..));
    let function = FUNCTIONS[rng.usize(..FUNCTIONS.len())];
    let mut body = Body::new(rng, &this.path, earlier);
    let value = body.value(2);
    text += &body.imports;
    text += &format!("{mark}pub fn {function}(x: u32) -> u32 {{ {value} ^ {constant} }}\n");
    this.constants.push(constant);
    this.functions.push(function);
    this.has_macro = rng.bool();
    if this.has_macro {
        let salt = rng.u32(..);
        text += &format!(
            "{mark}macro_rules! salt_{name} {{ ($e:expr) => {{{{ let x = {salt}u32; $e * 3 - x }}}}; }}
            pub(crate) use salt_{name};\n"
        );
    }
    earlier.push(this);
    let mark = if is_marked_whole {
        "#[anywarp::gpu] "
    } else {
        ""
    };
    format!("{mark}pub mod {name} {{\n{text}}}\n")
}

/// Writes expressions for one module, and collects the imports that they need.
struct Body<'b> {
    rng: &'b mut Rng,
    path: &'b [String],
    earlier: &'b [Module],
    imports: String,
}

impl<'b> Body<'b> {
    fn new(rng: &'b mut Rng, path: &'b [String], earlier: &'b [Module]) -> Self {
        Self {
            rng,
            path,
            earlier,
            imports: String::new(),
        }
    }

    fn value(&mut self, depth: u32) -> String {
        let Some(other) = self.rng.choice(self.earlier).filter(|_| depth > 0) else {
            return "x".into();
        };
        let inner = self.value(depth - 1);
        let route = route(self.path, &other.path);
        match self.rng.u8(..4) {
            0 if other.has_macro => {
                let name = other.path.last().expect("a module has a name");
                format!("{route}::salt_{name}!({inner} + 1)")
            }
            1 => format!("({inner} + {})", self.name(&route, &other.constants)),
            _ => format!("{}({inner})", self.name(&route, &other.functions)),
        }
    }

    /// One of these names, by its path, by an import of its module, or by an import of its own.
    fn name(&mut self, route: &str, names: &[&str]) -> String {
        let name = names[self.rng.usize(..names.len())];
        // A name in lower case could be taken for a new variable, and this cannot.
        let alias = format!("Alias{}", self.rng.u32(..));
        let (import, used) = match self.rng.u8(..3) {
            0 => return format!("{route}::{name}"),
            1 => (
                format!("{route}::{{self as {alias}}}"),
                format!("{alias}::{name}"),
            ),
            _ => (format!("{route}::{name} as {alias}"), alias),
        };
        writeln!(self.imports, "use {import};").expect("writing to a string cannot fail");
        used
    }
}

/// A path to the module `to` by way of the tree's root.
fn route(from: &[String], to: &[String]) -> String {
    let up = from.iter().map(|_| "super");
    let down = to.iter().map(String::as_str);
    let start = from.is_empty().then_some("self");
    Vec::from_iter(start.into_iter().chain(up).chain(down)).join("::")
}

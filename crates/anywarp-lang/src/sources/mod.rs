//! An index of the modules and `#[gpu]` items of a crate and its dependencies, read from their files.
//!
//! A macro is given only its own item, so this is how a kernel learns what `silu` or
//! `crate::config::BLOCK` means, and which `impl`s exist. The index only *finds* items:
//!
//! - Their tokens come from rustc, with their spans, through the macros that each mark exports.
//!   See `expand/exchange.rs`.
//! - rustc confirms each name that was resolved here. See `expand/confirm_names.rs`. So where a
//!   file does not tell the whole story, as when a macro defines a name, the build fails.
//!
//! | file | job |
//! |---|---|
//! | `invocation` | finds a crate's root file, `cfg`s and dependencies |
//! | `read`, `cfg`, `mark` | turn its files into modules, names and marks |
//! | `resolve` | follows a path |
//! | `reach`, `mentions` | find all the marks that some code may need |
//!
//! One rustc process builds one crate once, so the index is made on first use and then kept.

mod cfg;
mod invocation;
mod mark;
mod mentions;
mod reach;
mod read;
mod resolve;

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::{fs, iter};

use proc_macro2::{Ident, LineColumn, Span, TokenStream, TokenTree};
use quote::quote;
use syn::Item;

use self::cfg::TargetCfgs;
use self::invocation::Invocation;
use self::mark::Mark;
pub(crate) use self::mark::{anchor_of, attributes_of, attributes_of_mut, can_be_marked};
pub(crate) use self::mentions::Mentions;
pub(crate) use self::reach::Depth;
use self::reach::Uses;
use self::read::SourceFile;
pub(crate) use self::resolve::Resolution;
use crate::program::Namespace;

#[derive(Default)]
pub(crate) struct Index {
    crates: Vec<Crate>,
    modules: Vec<Module>,
    marks: Vec<Mark>,
    /// An inner region comes after the one around it.
    regions: Vec<Region>,
    /// How often each position has been asked for its region.
    visits: HashMap<(PathBuf, LineColumn), usize>,
    target_cfgs: TargetCfgs,
    /// What the glob at each position of a module has been found to import from.
    glob_sources: HashMap<(ModuleId, usize), Option<Resolution>>,
    uses: HashMap<(MarkId, Depth), Uses>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct CrateId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ModuleId(pub(crate) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MarkId(pub(crate) usize);

impl CrateId {
    const CURRENT: Self = Self(0);
}

struct Crate {
    invocation: Invocation,
    /// The path of its compiled library, without the extension.
    library: PathBuf,
    root: ModuleId,
    /// Those that have marks, by the names that this crate gives them.
    dependencies: Vec<(String, CrateId)>,
}

struct Module {
    krate: CrateId,
    parent: Option<ModuleId>,
    name: String,
    /// It is the body of a function, which also sees the names around it.
    is_block: bool,
    unread: Option<SourceFile>,
    bindings: HashMap<String, Vec<Binding>>,
    globs: Vec<Import>,
}

#[derive(Clone)]
struct Binding {
    target: Target,
    /// The module within which it is visible, or `None` if it is public.
    visibility: Option<ModuleId>,
}

#[derive(Clone)]
enum Target {
    Module(ModuleId),
    Item(Namespace, Option<MarkId>),
    Import(Vec<String>),
}

#[derive(Clone)]
struct Import {
    path: Vec<String>,
    visibility: Option<ModuleId>,
}

/// The part of a file that belongs to a module.
struct Region {
    file: PathBuf,
    range: Range<LineColumn>,
    module: ModuleId,
    /// Code from here ends up wherever the macro is called.
    is_macro_definition: bool,
}

/// How the crate that is being built reaches the macros that another crate exports.
pub(crate) struct Route<'i> {
    /// The name of the direct dependency, or `None` for the crate itself.
    pub(crate) first: Option<&'i str>,
    /// Each further step, as the name of a crate and its name for the next.
    pub(crate) hops: Vec<(&'i str, &'i str)>,
}

impl Index {
    /// `None` if the macro's host does not build a crate from files, as an editor does not.
    pub(crate) fn of_current_crate() -> Option<MutexGuard<'static, Self>> {
        static INDEX: LazyLock<Option<Mutex<Index>>> =
            LazyLock::new(|| Some(Mutex::new(Index::of(Invocation::current()?))));
        Some(
            INDEX
                .as_ref()?
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
        )
    }

    fn of(invocation: Invocation) -> Self {
        let mut index = Self {
            target_cfgs: TargetCfgs::of(&invocation),
            ..Self::default()
        };
        index.add_crate(invocation, PathBuf::new());
        index
    }

    /// The module that holds this item. If a `macro_rules!` made it, some of its tokens usually
    /// come from its call, and those are believed.
    pub(crate) fn module_around(&mut self, item: &Item) -> Option<ModuleId> {
        let anchor = Ident::new("anchor", anchor_of(item));
        let mut pending = vec![quote!(#anchor #item).into_iter()];
        let mut defining_module = None;
        while let Some(tokens) = pending.last_mut() {
            match tokens.next() {
                None => drop(pending.pop()),
                Some(TokenTree::Group(group)) => pending.push(group.stream().into_iter()),
                Some(TokenTree::Punct(_)) => {}
                Some(token) => match self.region_at(token.span()) {
                    Some(region) if !region.is_macro_definition => return Some(region.module),
                    region => defining_module = defining_module.or(region.map(|it| it.module)),
                },
            }
        }
        defining_module
    }

    /// `#[path]` can make one file several modules. rustc expands them in the order in which they
    /// were read, so each visit to a position takes the next.
    fn region_at(&mut self, span: Span) -> Option<&Region> {
        let file = file_of(span)?;
        let is_unread = |it: &Module| it.unread.as_ref().is_some_and(|it| it.path == file);
        while let Some(module) = self.modules.iter().position(is_unread) {
            self.read(ModuleId(module));
        }
        let position = span.start();
        let around = self.regions.iter().filter(|region| {
            region.file == file
                && region.range.contains(&position)
                && self.modules[region.module.0].krate == CrateId::CURRENT
        });
        let innermost = around.clone().next_back()?;
        let copies: Vec<_> = around.filter(|it| it.range == innermost.range).collect();
        let visits = self.visits.entry((file.clone(), position)).or_default();
        *visits += 1;
        Some(copies[(*visits - 1) % copies.len()])
    }

    /// The inline module `name` of `parent`. If a macro made it, it is added with its imports.
    pub(crate) fn submodule(&mut self, parent: ModuleId, name: &str, items: &[Item]) -> ModuleId {
        let is_this = |it: &Module| it.parent == Some(parent) && it.name == name && !it.is_block;
        if let Some(known) = self.modules.iter().position(is_this) {
            return ModuleId(known);
        }
        let module = self.add_module(CrateId::CURRENT, Some(parent), "");
        for item in items {
            if let Item::Use(item) = item {
                self.read_imports(module, item);
            }
        }
        module
    }

    /// The mark on this item of a macro's input, unless a macro has made the item.
    pub(crate) fn mark_on(&self, module: ModuleId, item: &Item) -> Option<MarkId> {
        let anchor = mark::anchor_of(item);
        let (file, position) = (file_of(anchor)?, anchor.start());
        let is_this =
            |mark: &Mark| mark.module == module && mark.position == position && mark.file == file;
        self.marks.iter().position(is_this).map(MarkId)
    }

    /// Whether `self::name` is an item that this module declares itself.
    pub(crate) fn declares(&self, module: ModuleId, name: &str) -> bool {
        let module = &self.modules[module.0];
        let mut bindings = module.bindings.get(name).into_iter().flatten();
        !module.is_block && bindings.any(|it| !matches!(it.target, Target::Import(_)))
    }

    pub(crate) fn module_of(&self, mark: MarkId) -> ModuleId {
        self.marks[mark.0].module
    }

    /// A word for the names of its exported macros, on which all processes agree.
    pub(crate) fn key_of(&self, mark: MarkId) -> &str {
        &self.marks[mark.0].key
    }

    pub(crate) fn earlier_derives(&self, mark: MarkId) -> &str {
        &self.marks[mark.0].earlier_derives
    }

    /// The name of the crate that is being built.
    pub(crate) fn crate_name(&self) -> &str {
        &self.crates[CrateId::CURRENT.0].invocation.name
    }

    /// Each direct dependency that has marks: our name for it, and its own.
    pub(crate) fn dependency_names(&self) -> impl Iterator<Item = (&str, &str)> {
        let dependencies = self.crates[CrateId::CURRENT.0].dependencies.iter();
        dependencies.map(|(name, id)| (&**name, &*self.crates[id.0].invocation.name))
    }

    /// The crate's first mark gets an item that lets its dependents index it.
    pub(crate) fn record_if_first(&self, mark: MarkId) -> Option<TokenStream> {
        let invocation = &self.crates[CrateId::CURRENT.0].invocation;
        (mark == MarkId(0)).then(|| invocation.record())
    }

    pub(crate) fn route_to(&self, mark: MarkId) -> Route<'_> {
        let mut krate = self.modules[self.module_of(mark).0].krate;
        let mut hops = Vec::new();
        // A crate is added after a dependent of it, so this ends at the first crate.
        while let Some((dependent, name)) = self.first_dependent(krate) {
            if dependent == CrateId::CURRENT {
                hops.reverse();
                let first = Some(name);
                return Route { first, hops };
            }
            hops.push((&*self.crates[dependent.0].invocation.name, name));
            krate = dependent;
        }
        Route { first: None, hops }
    }

    /// The earliest crate that depends on this one, and its name for it.
    fn first_dependent(&self, krate: CrateId) -> Option<(CrateId, &str)> {
        self.crates.iter().enumerate().find_map(|(id, dependent)| {
            let (name, _) = dependent.dependencies.iter().find(|(_, it)| *it == krate)?;
            Some((CrateId(id), &**name))
        })
    }

    fn crate_of(&self, module: ModuleId) -> &Crate {
        &self.crates[self.modules[module.0].krate.0]
    }

    /// The module itself, its parent, and so on.
    fn ancestors(&self, module: ModuleId) -> impl Iterator<Item = ModuleId> {
        iter::successors(Some(module), |it| self.modules[it.0].parent)
    }

    /// Its path within its crate.
    fn path_of(&self, module: ModuleId) -> Vec<String> {
        let names = self
            .ancestors(module)
            .map(|it| self.modules[it.0].name.clone());
        let mut path: Vec<_> = names.collect();
        path.pop();
        path.reverse();
        path
    }
}

fn file_of(span: Span) -> Option<PathBuf> {
    fs::canonicalize(span.local_file()?).ok()
}

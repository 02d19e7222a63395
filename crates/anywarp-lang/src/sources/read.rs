//! Reads a crate's source files into the index: its modules, their names, and the marked items.
//!
//! A file that cannot be read or parsed adds nothing, and rustc reports it.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

use proc_macro2::LineColumn;
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::{Expr, Item, Lit, Meta, Stmt, Token};

use super::cfg::Cfgs;
use super::invocation::Invocation;
use super::mark::{Mark, MarkKind, anchor_of, attributes_of, can_be_marked};
use super::{Binding, Crate, CrateId, Import, Index, MarkId, Module, ModuleId, Region, Target};
use crate::program::Namespace;
use crate::syntax::{ends_with, imports_of, name_of};

/// A file of a module.
#[derive(Clone)]
pub(super) struct SourceFile {
    pub(super) path: PathBuf,
    /// Where the files of its submodules are.
    folder: PathBuf,
    /// What a `#[path]` in it is relative to.
    path_base: PathBuf,
    /// It is the inside of a marked module.
    is_marked: bool,
}

impl SourceFile {
    /// A file whose submodules are beside it, as those of `lib.rs` and `mod.rs` are.
    fn owning_its_folder(path: PathBuf) -> Self {
        let folder = path.parent().map(Path::to_owned).unwrap_or_default();
        Self {
            path: fs::canonicalize(&path).unwrap_or(path),
            path_base: folder.clone(),
            folder,
            is_marked: false,
        }
    }
}

impl Index {
    /// Adds a crate, and each of its dependencies that has marked items.
    pub(super) fn add_crate(&mut self, invocation: Invocation, library: PathBuf) -> CrateId {
        let id = CrateId(self.crates.len());
        let root = self.add_module(id, None, "crate");
        let file = SourceFile::owning_its_folder(invocation.root.clone());
        let externs = invocation.externs.clone();
        self.crates.push(Crate {
            invocation,
            library,
            root,
            dependencies: Vec::new(),
        });
        self.add_file(root, file);
        // The compiler has its own version of what `anywarp` offers to GPU code.
        for (name, library) in externs.into_iter().filter(|(name, _)| name != "anywarp") {
            if let Some(dependency) = self.add_dependency(&library) {
                self.crates[id.0].dependencies.push((name, dependency));
            }
        }
        id
    }

    fn add_dependency(&mut self, library: &Path) -> Option<CrateId> {
        // One crate is given as `.rmeta` to some of its dependents, and as `.rlib` to others.
        let key = library.with_extension("");
        match self.crates.iter().position(|known| known.library == key) {
            Some(known) => Some(CrateId(known)),
            None => {
                // While rustdoc looks for a crate's tests, the crate is among its own dependencies.
                let current = &self.crates[CrateId::CURRENT.0].invocation.root;
                let invocation =
                    Invocation::recorded_for(library).filter(|it| it.root != *current)?;
                Some(self.add_crate(invocation, key))
            }
        }
    }

    /// Reads the file now if it may lead to a marked item, and otherwise when a name is sought in it.
    fn add_file(&mut self, module: ModuleId, file: SourceFile) {
        let text = fs::read_to_string(&file.path).unwrap_or_default();
        self.modules[module.0].unread = Some(file);
        if may_lead_to_marks(&text) {
            self.read(module);
        }
    }

    pub(super) fn read(&mut self, module: ModuleId) {
        if let Some(file) = self.modules[module.0].unread.take() {
            with_positions(|| self.read_file(module, &file));
        }
    }

    fn read_file(&mut self, module: ModuleId, file: &SourceFile) {
        let text = fs::read_to_string(&file.path).unwrap_or_default();
        let Ok(parsed) = syn::parse_file(&text) else {
            return;
        };
        if self.cfgs(module).apply(&parsed.attrs).is_some() {
            let [start, end] = [0, usize::MAX].map(|line| LineColumn { line, column: 0 });
            self.add_region(module, file, [start, end], false);
            self.read_items(module, file, &parsed.items);
        }
    }

    fn cfgs(&self, module: ModuleId) -> Cfgs<'_> {
        Cfgs {
            given: &self.crate_of(module).invocation.cfgs,
            target: &self.target_cfgs,
        }
    }

    fn add_region(
        &mut self,
        module: ModuleId,
        file: &SourceFile,
        [start, end]: [LineColumn; 2],
        is_macro_definition: bool,
    ) {
        self.regions.push(Region {
            file: file.path.clone(),
            range: start..end,
            module,
            is_macro_definition,
        });
    }

    fn read_items(&mut self, module: ModuleId, file: &SourceFile, items: &[Item]) {
        for item in items {
            let Some(attributes) = self.cfgs(module).apply(attributes_of(item)) else {
                continue;
            };
            let has = |name| attributes.iter().any(|it| ends_with(it.path(), name));
            let is_marked = (file.is_marked || has("gpu")) && !has("gpu_kernel");
            let mark = (is_marked && can_be_marked(item))
                .then(|| self.add_mark(module, file, item, &attributes));
            match item {
                Item::Mod(item) => self.read_submodule(module, file, item, &attributes, has("gpu")),
                Item::Use(item) => self.read_imports(module, item),
                Item::ExternCrate(item) => {
                    let name = item.rename.as_ref().map_or(&item.ident, |(_, name)| name);
                    let path = match name_of(&item.ident) {
                        own if own == "self" => vec!["crate".into()],
                        other => vec![String::new(), other],
                    };
                    self.bind(module, &name_of(name), &item.vis, Target::Import(path));
                }
                Item::Macro(item) => self.read_macro(module, file, item, mark, has("macro_export")),
                Item::Fn(function) if !is_marked && !has("gpu_kernel") => {
                    self.read_declaration(module, item, mark);
                    self.read_body(module, file, function);
                }
                _ => self.read_declaration(module, item, mark),
            }
        }
    }

    fn add_mark(
        &mut self,
        module: ModuleId,
        file: &SourceFile,
        item: &Item,
        attributes: &[Meta],
    ) -> MarkId {
        let position = anchor_of(item).start();
        let mut hasher = DefaultHasher::new();
        let crate_name = &self.crate_of(module).invocation.name;
        (self.path_of(module), file.path.file_name()).hash(&mut hasher);
        (position.line, position.column).hash(&mut hasher);
        // rustc has expanded these by the time that it reaches the mark.
        let earlier = attributes
            .iter()
            .take_while(|it| !ends_with(it.path(), "gpu"));
        let derives = earlier.filter(|it| it.path().is_ident("derive") && !file.is_marked);
        self.marks.push(Mark {
            module,
            file: file.path.clone(),
            position,
            key: format!("{crate_name}_{:x}", hasher.finish()),
            earlier_derives: derives
                .map(|it| format!("#[{}]", it.to_token_stream()))
                .collect(),
            kind: MarkKind::of(item),
            mentions: Mark::mentions_of(item),
        });
        MarkId(self.marks.len() - 1)
    }

    fn read_declaration(&mut self, module: ModuleId, item: &Item, mark: Option<MarkId>) {
        use Namespace::{Type, Value};
        let (visibility, name, namespace) = match item {
            Item::Fn(it) => (&it.vis, &it.sig.ident, Value),
            Item::Const(it) => (&it.vis, &it.ident, Value),
            Item::Static(it) => (&it.vis, &it.ident, Value),
            Item::Struct(it) => (&it.vis, &it.ident, Type),
            Item::Enum(it) => (&it.vis, &it.ident, Type),
            Item::Union(it) => (&it.vis, &it.ident, Type),
            Item::Type(it) => (&it.vis, &it.ident, Type),
            Item::Trait(it) => (&it.vis, &it.ident, Type),
            _ => return,
        };
        self.bind(
            module,
            &name_of(name),
            visibility,
            Target::Item(namespace, mark),
        );
    }

    /// A host function, such as a test, may hold kernels and marked items of its own.
    fn read_body(&mut self, parent: ModuleId, file: &SourceFile, function: &syn::ItemFn) {
        let statements = function.block.stmts.iter();
        let items = statements.filter_map(|statement| match statement {
            Stmt::Item(item) => Some(item.clone()),
            _ => None,
        });
        let items: Vec<_> = items.collect();
        if !items.is_empty() {
            let krate = self.modules[parent.0].krate;
            let block = self.add_module(krate, Some(parent), &name_of(&function.sig.ident));
            self.modules[block.0].is_block = true;
            let span = function.block.brace_token.span.join();
            self.add_region(block, file, [span.start(), span.end()], false);
            self.read_items(block, file, &items);
        }
    }

    pub(super) fn read_imports(&mut self, module: ModuleId, item: &syn::ItemUse) {
        let visibility = self.visibility(module, &item.vis);
        for (name, path) in imports_of(item) {
            match name {
                Some(name) => self.bind(module, &name, &item.vis, Target::Import(path)),
                None => self.modules[module.0]
                    .globs
                    .push(Import { path, visibility }),
            }
        }
    }

    fn read_submodule(
        &mut self,
        parent: ModuleId,
        file: &SourceFile,
        item: &syn::ItemMod,
        attributes: &[Meta],
        is_marked: bool,
    ) {
        let name = name_of(&item.ident);
        let module = self.add_module(self.modules[parent.0].krate, Some(parent), &name);
        self.bind(parent, &name, &item.vis, Target::Module(module));
        let explicit = attributes.iter().find_map(|attribute| match attribute {
            Meta::NameValue(pair) if pair.path.is_ident("path") => string_value(&pair.value),
            _ => None,
        });
        let explicit = explicit.map(|path| file.path_base.join(path));
        let folder = file.folder.join(&name);
        if let Some((braces, items)) = &item.content {
            let folder = explicit.unwrap_or(folder);
            let inside = SourceFile {
                path: file.path.clone(),
                path_base: folder.clone(),
                folder,
                is_marked,
            };
            let span = braces.span.join();
            self.add_region(module, file, [span.start(), span.end()], false);
            return self.read_items(module, &inside, items);
        }
        let named = file.folder.join(format!("{name}.rs"));
        let own_file = match explicit {
            Some(path) => SourceFile::owning_its_folder(path),
            None if named.exists() => SourceFile {
                folder,
                ..SourceFile::owning_its_folder(named)
            },
            None => SourceFile::owning_its_folder(folder.join("mod.rs")),
        };
        let ancestors = self.ancestors(parent).collect::<Vec<_>>();
        let is_cycle = |it: &Region| it.file == own_file.path && ancestors.contains(&it.module);
        if !self.regions.iter().any(is_cycle) {
            self.add_file(module, own_file);
        }
    }

    fn read_macro(
        &mut self,
        module: ModuleId,
        file: &SourceFile,
        item: &syn::ItemMacro,
        mark: Option<MarkId>,
        is_exported: bool,
    ) {
        if let Some(name) = &item.ident {
            // Its scope is textual, so rustc alone knows who can see it.
            let root = is_exported.then_some(self.crate_of(module).root);
            for owner in root.into_iter().chain([module]) {
                let target = Target::Item(Namespace::Macro, mark);
                self.bind(owner, &name_of(name), &syn::parse_quote!(pub), target);
            }
            let span = item.mac.delimiter.span().join();
            return self.add_region(module, file, [span.start(), span.end()], true);
        }
        if !ends_with(&item.mac.path, "include") {
            return;
        }
        let argument = item.mac.parse_body().ok();
        let Some(path) = argument.as_ref().and_then(string_value) else {
            return;
        };
        let included = SourceFile::owning_its_folder(file.path.with_file_name(path));
        let is_repeated = |it: &Region| it.file == included.path && it.module == module;
        if !self.regions.iter().any(is_repeated) {
            self.read_file(module, &included);
        }
    }

    pub(super) fn add_module(
        &mut self,
        krate: CrateId,
        parent: Option<ModuleId>,
        name: &str,
    ) -> ModuleId {
        self.modules.push(Module {
            krate,
            parent,
            name: name.into(),
            is_block: false,
            unread: None,
            bindings: Default::default(),
            globs: Vec::new(),
        });
        ModuleId(self.modules.len() - 1)
    }

    fn bind(&mut self, module: ModuleId, name: &str, visibility: &syn::Visibility, target: Target) {
        let visibility = self.visibility(module, visibility);
        let bindings = self.modules[module.0].bindings.entry(name.into());
        bindings.or_default().push(Binding { target, visibility });
    }

    /// The module within which an item of `module` is visible, or `None` if it is public.
    fn visibility(&self, module: ModuleId, written: &syn::Visibility) -> Option<ModuleId> {
        let path = match written {
            syn::Visibility::Public(_) => return None,
            syn::Visibility::Inherited => return Some(module),
            syn::Visibility::Restricted(restricted) => &restricted.path,
        };
        let segments = || path.segments.iter().map(|segment| &segment.ident);
        let steps_up = match segments().next() {
            Some(first) if first == "crate" => self
                .ancestors(module)
                .count()
                .saturating_sub(segments().count()),
            _ => segments().filter(|&segment| segment == "super").count(),
        };
        self.ancestors(module).nth(steps_up)
    }
}

/// Whether the file may have a mark or a kernel, or may name another file.
fn may_lead_to_marks(text: &str) -> bool {
    let is_name = |c: char| c.is_alphanumeric() || c.is_whitespace() || c == '_' || c == '#';
    let names_file = |rest: &str| {
        rest.starts_with(char::is_whitespace) && rest.trim_start_matches(is_name).starts_with(';')
    };
    let is_attribute = |rest: &str| rest.trim_start().starts_with([']', '(', ')', ',']);
    text.contains("include!")
        || text.split("gpu").skip(1).any(is_attribute)
        || text.split("mod").skip(1).any(names_file)
}

/// Evaluates a string that is made of literals, `concat!` and `env!`.
fn string_value(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Lit(literal) if let Lit::Str(text) = &literal.lit => Some(text.value()),
        Expr::Macro(call) => {
            let parser = Punctuated::<Expr, Token![,]>::parse_terminated;
            let arguments = call.mac.parse_body_with(parser).ok()?;
            if ends_with(&call.mac.path, "env") {
                return env::var(string_value(arguments.first()?)?).ok();
            }
            let is_concat = ends_with(&call.mac.path, "concat");
            is_concat.then(|| arguments.iter().map(string_value).collect())?
        }
        _ => None,
    }
}

/// Runs `parse` on proc-macro2's own lexer, because rustc's gives no position to text that a macro
/// has read. No token may pass in or out, since those of the two lexers do not mix.
fn with_positions(parse: impl FnOnce()) {
    thread_local!(static IS_FORCED: Cell<bool> = const { Cell::new(false) });
    if IS_FORCED.replace(true) {
        return parse();
    }
    proc_macro2::fallback::force();
    parse();
    proc_macro2::fallback::unforce();
    IS_FORCED.set(false);
}

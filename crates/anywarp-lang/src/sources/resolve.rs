//! Follows a path through modules, imports and globs, as rustc's name resolution does.

use super::mark::MarkKind;
use super::{Binding, CrateId, Index, MarkId, ModuleId, Target};
use crate::macro_calls::is_known_macro;
use crate::program::Namespace;
use crate::syntax::segments_of;

/// Where a path leads.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Resolution {
    Module(ModuleId),
    /// An item, and the rest of the path, such as a variant or a method.
    Marked(MarkId, Vec<String>),
    /// An item of this name with no mark.
    Unmarked(String),
    /// A full path into a crate that has no marked items.
    External(Vec<String>),
}

impl Resolution {
    fn followed_by(self, rest: &[String]) -> Self {
        match self {
            Self::Marked(mark, tail) => Self::Marked(mark, [&tail, rest].concat()),
            Self::External(path) => Self::External([&path, rest].concat()),
            Self::Module(_) | Self::Unmarked(_) => self,
        }
    }
}

/// The names that are being looked for, since imports can refer to one another.
type Pending = Vec<(ModuleId, String, Namespace)>;

impl Index {
    /// Resolves a path that is written in `module`. An empty first segment stands for a leading `::`.
    pub(crate) fn resolve(
        &mut self,
        module: ModuleId,
        path: &[String],
        namespace: Namespace,
    ) -> Option<Resolution> {
        self.resolve_path(module, path, namespace, &mut Vec::new())
    }

    /// The marked `macro_rules!` that a call in `module` most likely means.
    pub(crate) fn marked_macro(&mut self, module: ModuleId, path: &syn::Path) -> Option<MarkId> {
        let path = segments_of(path);
        let scopes: Vec<_> = self.ancestors(module).collect();
        let mut found = scopes
            .into_iter()
            .filter_map(|it| self.resolve(it, &path, Namespace::Macro));
        match found.next() {
            Some(Resolution::Marked(mark, _)) => Some(mark),
            Some(_) => None,
            // `#[macro_use]` may have brought it from anywhere, unless it is the standard library's.
            None if is_known_macro(path.last()?) => None,
            None => {
                let is_named = |kind: &MarkKind| matches!(kind, MarkKind::Macro(it) if Some(it) == path.last());
                self.marks
                    .iter()
                    .position(|mark| is_named(&mark.kind))
                    .map(MarkId)
            }
        }
    }

    /// How the crate that is being built names the one that has this mark, if it can.
    pub(crate) fn path_to_crate_of(&self, mark: MarkId) -> Option<Vec<String>> {
        self.path_to_crate(self.modules[self.module_of(mark).0].krate)
    }

    fn resolve_path(
        &mut self,
        from: ModuleId,
        path: &[String],
        namespace: Namespace,
        pending: &mut Pending,
    ) -> Option<Resolution> {
        let mut module = from;
        let mut rest = path;
        while let [segment, after @ ..] = rest {
            let is_first = rest.len() == path.len();
            rest = after;
            let found = match segment.as_str() {
                "" => {
                    let (name, after) = rest.split_first()?;
                    rest = after;
                    self.external_crate(from, name)?
                }
                "crate" => Resolution::Module(self.crate_of(from).root),
                "self" => Resolution::Module(self.named_ancestors(module).next()?),
                "super" => Resolution::Module(self.named_ancestors(module).nth(1)?),
                name => {
                    let namespace = match rest {
                        [] => namespace,
                        _ => Namespace::Type,
                    };
                    let mut scopes = self.lexical_scopes(module).into_iter();
                    match scopes.find_map(|it| self.look_up(it, name, namespace, &[from], pending))
                    {
                        None if is_first && namespace == Namespace::Type => {
                            self.external_crate(from, name)?
                        }
                        found => found?,
                    }
                }
            };
            match found {
                Resolution::Module(next) => module = next,
                _ => return Some(found.followed_by(rest)),
            }
        }
        Some(Resolution::Module(module))
    }

    /// The module and those around it, without the bodies of functions.
    fn named_ancestors(&self, module: ModuleId) -> impl Iterator<Item = ModuleId> {
        self.ancestors(module)
            .filter(|it| !self.modules[it.0].is_block)
    }

    /// The module and, if it is a function's body, those around it up to the first real one.
    fn lexical_scopes(&self, module: ModuleId) -> Vec<ModuleId> {
        let blocks = self
            .ancestors(module)
            .take_while(|it| self.modules[it.0].is_block);
        blocks.chain(self.named_ancestors(module).next()).collect()
    }

    fn external_crate(&self, from: ModuleId, name: &str) -> Option<Resolution> {
        let krate = self.crate_of(from);
        if let Some(&(_, dependency)) = krate.dependencies.iter().find(|(it, _)| it == name) {
            return Some(Resolution::Module(self.crates[dependency.0].root));
        }
        let exists = matches!(name, "std" | "core" | "alloc" | "anywarp")
            || krate.invocation.externs.iter().any(|(it, _)| it == name);
        exists.then(|| Resolution::External(vec![name.into()]))
    }

    /// Finds a name in a module, if each of the `viewers` can see it. A glob passes on only what
    /// its own module can see, so each glob on the way adds a viewer.
    fn look_up(
        &mut self,
        module: ModuleId,
        name: &str,
        namespace: Namespace,
        viewers: &[ModuleId],
        pending: &mut Pending,
    ) -> Option<Resolution> {
        let sought = (module, name.to_owned(), namespace);
        if pending.contains(&sought) {
            return None;
        }
        self.read(module);
        pending.push(sought);
        let found = match self.look_up_explicit(module, name, namespace, pending) {
            Some((found, visibility)) => self.all_see(viewers, visibility).then_some(found),
            None => self.look_up_in_globs(module, name, namespace, viewers, pending),
        };
        pending.pop();
        found
    }

    fn look_up_explicit(
        &mut self,
        module: ModuleId,
        name: &str,
        namespace: Namespace,
        pending: &mut Pending,
    ) -> Option<(Resolution, Option<ModuleId>)> {
        let bindings = self.modules[module.0].bindings.get(name)?.clone();
        let found = bindings
            .iter()
            .filter_map(|Binding { target, visibility }| {
                let found = match target {
                    Target::Module(id) if namespace == Namespace::Type => Resolution::Module(*id),
                    Target::Item(own, Some(mark)) if *own == namespace => {
                        Resolution::Marked(*mark, Vec::new())
                    }
                    Target::Item(own, None) if *own == namespace => {
                        Resolution::Unmarked(name.into())
                    }
                    Target::Import(path) => self.resolve_path(module, path, namespace, pending)?,
                    _ => return None,
                };
                Some((found, *visibility))
            });
        // An external item's namespace is not known, so it may only share the name.
        found.min_by_key(|(found, _)| matches!(found, Resolution::External(_)))
    }

    fn look_up_in_globs(
        &mut self,
        module: ModuleId,
        name: &str,
        namespace: Namespace,
        viewers: &[ModuleId],
        pending: &mut Pending,
    ) -> Option<Resolution> {
        let inner_viewers = [viewers, &[module]].concat();
        let sources = self.glob_sources(module, viewers);
        sources.into_iter().find_map(|source| match source {
            Resolution::Module(source) => {
                self.look_up(source, name, namespace, &inner_viewers, pending)
            }
            Resolution::Marked(mark, _) => match &self.marks[mark.0].kind {
                MarkKind::Enum { variants, .. } if variants.iter().any(|it| it == name) => {
                    Some(Resolution::Marked(mark, vec![name.into()]))
                }
                _ => None,
            },
            Resolution::Unmarked(_) | Resolution::External(_) => None,
        })
    }

    /// What the module's globs import from. Each is resolved once, and is absent while it is.
    fn glob_sources(&mut self, module: ModuleId, viewers: &[ModuleId]) -> Vec<Resolution> {
        self.read(module);
        let mut sources = Vec::new();
        for position in 0..self.modules[module.0].globs.len() {
            let glob = self.modules[module.0].globs[position].clone();
            if !self.glob_sources.contains_key(&(module, position)) {
                self.glob_sources.insert((module, position), None);
                let source = self.resolve(module, &glob.path, Namespace::Type);
                self.glob_sources.insert((module, position), source);
            }
            if self.all_see(viewers, glob.visibility) {
                sources.extend(self.glob_sources[&(module, position)].clone());
            }
        }
        sources
    }

    /// The modules that lend their names to this one through globs, with itself first.
    fn glob_closure(&mut self, module: ModuleId) -> Vec<ModuleId> {
        let mut modules = self.lexical_scopes(module);
        let mut next = 0;
        while let Some(&current) = modules.get(next) {
            for source in self.glob_sources(current, &[module]) {
                match source {
                    Resolution::Module(source) if !modules.contains(&source) => {
                        modules.push(source)
                    }
                    _ => {}
                }
            }
            next += 1;
        }
        modules
    }

    /// The paths in other crates from which the module imports every name.
    pub(crate) fn external_globs(&mut self, module: ModuleId) -> Vec<Vec<String>> {
        let mut paths = Vec::new();
        for lender in self.glob_closure(module) {
            for source in self.glob_sources(lender, &[module]) {
                if let Resolution::External(path) = source {
                    paths.push(path);
                }
            }
        }
        paths
    }

    /// Whether code in `module` can call the trait's methods without naming it.
    pub(crate) fn has_in_scope(&mut self, module: ModuleId, marked_trait: MarkId) -> bool {
        let wanted = Some(Resolution::Marked(marked_trait, Vec::new()));
        self.glob_closure(module).into_iter().any(|lender| {
            let bindings = self.modules[lender.0].bindings.values().flatten();
            let bindings: Vec<_> = bindings.cloned().collect();
            bindings.iter().any(|binding| {
                self.all_see(&[module], binding.visibility)
                    && match &binding.target {
                        Target::Item(_, mark) => *mark == Some(marked_trait),
                        Target::Import(path) => {
                            self.resolve(lender, path, Namespace::Type) == wanted
                        }
                        Target::Module(_) => false,
                    }
            })
        })
    }

    /// A full path by which `from`, a module of the crate that is being built, can name the item.
    ///
    /// That is where the item is defined or, if a module on the way is private, where it is
    /// exported again.
    pub(crate) fn path_to(&mut self, mark: MarkId, from: ModuleId) -> Option<Vec<String>> {
        let (own, name) = (self.module_of(mark), self.marks[mark.0].name()?.to_owned());
        if let Some(path) = self.path_through(own, &name, mark, from) {
            return Some(path);
        }
        (0..self.modules.len()).map(ModuleId).find_map(|module| {
            let mut names: Vec<_> = self.modules[module.0].bindings.keys().cloned().collect();
            names.sort();
            let mut names = [name.clone()].into_iter().chain(names);
            names.find_map(|name| self.path_through(module, &name, mark, from))
        })
    }

    /// The full path of `name` in `module`, if for `from` that leads to the mark.
    fn path_through(
        &mut self,
        module: ModuleId,
        name: &str,
        mark: MarkId,
        from: ModuleId,
    ) -> Option<Vec<String>> {
        // What a function's body declares has no longer path than its name.
        let mut path = Vec::new();
        if !self.modules[module.0].is_block {
            path = self.path_to_crate(self.modules[module.0].krate)?;
            path.extend(self.path_of(module));
        }
        path.push(name.into());
        let wanted = Some(Resolution::Marked(mark, Vec::new()));
        let mut namespaces = [Namespace::Type, Namespace::Value].into_iter();
        let leads_there = namespaces.any(|it| self.resolve(from, &path, it) == wanted);
        leads_there.then_some(path)
    }

    /// `None` unless it is the crate that is being built, or a direct dependency.
    fn path_to_crate(&self, krate: CrateId) -> Option<Vec<String>> {
        if krate == CrateId::CURRENT {
            return Some(vec!["crate".into()]);
        }
        let mut dependencies = self.crates[CrateId::CURRENT.0].dependencies.iter();
        let (name, _) = dependencies.find(|(_, id)| *id == krate)?;
        Some(vec![String::new(), name.clone()])
    }

    fn all_see(&self, viewers: &[ModuleId], visibility: Option<ModuleId>) -> bool {
        visibility.is_none_or(|within| {
            let is_within = |&viewer| self.ancestors(viewer).any(|module| module == within);
            viewers.iter().all(is_within)
        })
    }
}

//! The `#[gpu]` items from outside the attribute's own item, and the names that lead to them.

use std::collections::{BTreeSet, HashMap};

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use syn::Item;

use super::names::Names;
use super::{Meaning, Namespace, Program};
use crate::definition::{ItemId, Scope};
use crate::sources::{Index, MarkId, ModuleId, Resolution};
use crate::syntax::{name_of, path_tokens};

/// The crates whose items GPU code knows by their paths.
const KNOWN_CRATES: [&str; 4] = ["std", "core", "half", "anywarp"];

pub(super) struct Shared<'a> {
    index: &'a mut Index,
    /// The module of the attribute's own items.
    home: ModuleId,
    /// The first definition of each mark that is here.
    named: HashMap<MarkId, ItemId>,
    marks: HashMap<ItemId, MarkId>,
    /// Marks that a name has led to, and whose tokens are not here.
    missing: BTreeSet<MarkId>,
}

impl<'a> Program<'a> {
    /// Lets the first scope, which is in the module `home`, see what the index has.
    pub(crate) fn share(&mut self, index: &'a mut Index, home: ModuleId) {
        self.scopes[0].module = Some(home);
        self.shared = Some(Shared {
            index,
            home,
            named: HashMap::new(),
            marks: HashMap::new(),
            missing: BTreeSet::new(),
        });
    }

    /// Says that the item with these definitions carries this mark.
    pub(crate) fn note_mark(&mut self, mark: MarkId, definitions: &[ItemId]) {
        if let (Some(shared), Some(&first)) = (&mut self.shared, definitions.first()) {
            shared.named.insert(mark, first);
            shared
                .marks
                .extend(definitions.iter().map(|&id| (id, mark)));
        }
    }

    /// Adds what a mark from outside has exported, in a scope that stands for its module.
    pub(crate) fn add_fetched(&mut self, mark: MarkId, items: &'a [Item]) {
        let Some(shared) = &self.shared else { return };
        let scope = Scope::User(self.scopes.len());
        let mut names = Names::of_module(shared.index.module_of(mark));
        let ids = items
            .iter()
            .flat_map(|item| self.add_item(item, scope, &mut names));
        let ids: Vec<_> = ids.collect();
        self.scopes.push(names);
        self.note_mark(mark, &ids);
    }

    pub(crate) fn missing_marks(&self) -> Vec<MarkId> {
        self.shared
            .iter()
            .flat_map(|it| &it.missing)
            .copied()
            .collect()
    }

    /// The mark and the name of each definition from outside whose body has been typed.
    pub(crate) fn used_from_outside(&self) -> BTreeSet<(MarkId, String)> {
        let whole = self
            .bodies
            .iter()
            .filter(|(_, body)| body.refusal.is_none());
        let used = whole.filter_map(|((id, _), _)| {
            let mark = *self.shared.as_ref()?.marks.get(id)?;
            let definition = self.item(*id);
            (!self.is_own(definition.scope)).then(|| (mark, name_of(definition.name)))
        });
        used.collect()
    }

    /// Whether the attribute's expansion holds the code of this scope, so that notes on it count.
    pub(crate) fn is_own(&self, scope: Scope) -> bool {
        self.module_scope(scope) == Some(0)
    }

    /// How the expansion can name a struct, an enum or a trait of the user's, if it can.
    pub(crate) fn path_to(&mut self, id: ItemId) -> Option<TokenStream> {
        let definition = self.item(id);
        if self.is_own(definition.scope) {
            return Some(definition.name.to_token_stream());
        }
        let shared = self.shared.as_mut()?;
        let path = shared.index.path_to(*shared.marks.get(&id)?, shared.home)?;
        Some(path_tokens(&path, Span::call_site()))
    }

    /// Whether the code of this module scope has imported a marked trait.
    pub(super) fn imports_marked_trait(&mut self, scope: usize, id: ItemId) -> bool {
        match (&mut self.shared, self.scopes[scope].module) {
            (Some(shared), Some(module)) if let Some(&mark) = shared.marks.get(&id) => {
                shared.index.has_in_scope(module, mark)
            }
            _ => false,
        }
    }

    pub(super) fn external_globs(&mut self, scope: usize) -> Vec<Vec<String>> {
        match (&mut self.shared, self.scopes[scope].module) {
            (Some(shared), Some(module)) => shared.index.external_globs(module),
            _ => Vec::new(),
        }
    }

    /// Has rustc confirm that a name which a glob has brought into `scope` is the one at `path`.
    pub(crate) fn note_glob_import(&mut self, scope: Scope, path: Vec<String>) {
        if self.is_own(scope) && matches!(&*path[0], "std" | "core") {
            let name = path[path.len() - 1..].to_vec();
            self.notes.resolutions.names.insert((name, path));
        }
    }

    /// Resolves a path that leaves the tokens of the module scope at this position.
    pub(super) fn resolve_outside(
        &mut self,
        scope: usize,
        namespace: Namespace,
        path: &[String],
    ) -> Option<Meaning> {
        let module = self.scopes[scope].module?;
        let shared = self.shared.as_mut()?;
        // The part of the path that names an item is what rustc is asked to confirm.
        let (written, found) = (1..=path.len()).find_map(|length| {
            let namespace = if length < path.len() {
                Namespace::Type
            } else {
                namespace
            };
            match shared.index.resolve(module, &path[..length], namespace) {
                Some(Resolution::Module(_)) => None,
                found => Some((&path[..length], found)),
            }
        })?;
        let rest = &path[written.len()..];
        let (meaning, expected) = match found? {
            Resolution::Marked(mark, tail) => {
                let Some(&id) = shared.named.get(&mark) else {
                    shared.missing.insert(mark);
                    return None;
                };
                let expected = (scope == 0).then(|| shared.index.path_to(mark, module));
                // An item of a function's body has no other path to compare with.
                let expected = expected.flatten().filter(|path| path.len() > 1);
                let expected = expected.map(|path| [path, tail.clone()].concat());
                (Meaning::Item(id, [&tail, rest].concat()), expected)
            }
            Resolution::External(full) if KNOWN_CRATES.contains(&&*full[0]) => {
                // rustc confirms the builtins and the halves in other ways.
                let is_standard = matches!(&*full[0], "std" | "core") && full.len() > 1;
                (
                    Meaning::External([&full, rest].concat()),
                    is_standard.then_some(full),
                )
            }
            _ => (Meaning::Unmarked, None),
        };
        if let (0, Some(expected)) = (scope, expected) {
            // Without `self::`, rustc will not import a macro-expanded item that hides a glob's.
            let root = shared
                .index
                .declares(module, &path[0])
                .then(|| "self".to_owned());
            let written = [root.as_slice(), written].concat();
            self.notes.resolutions.names.insert((written, expected));
        }
        Some(meaning)
    }
}

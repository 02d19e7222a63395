//! The names that each scope of the user's declares and imports, and what a path means there.

use std::collections::HashMap;

use super::{MAX_DEPTH, Program};
use crate::definition::{Definition, ItemId, Scope, Syntax};
use crate::error::{Error, Result};
use crate::library::LibraryFile;
use crate::sources::ModuleId;
use crate::syntax::{imports_of, name_of};

#[derive(Default)]
pub(super) struct Names {
    /// Only a block has one.
    pub(super) parent: Option<usize>,
    /// Where the index is asked for the names that a module's tokens here do not declare.
    pub(super) module: Option<ModuleId>,
    values: HashMap<String, ItemId>,
    types: HashMap<String, ItemId>,
    imports: Vec<(String, Vec<String>)>,
    globs: Vec<Vec<String>>,
}

/// What a path stands for.
pub(crate) enum Meaning {
    /// An item, and the rest of the path, such as a variant or a method.
    Item(ItemId, Vec<String>),
    /// A path that leads out of the user's code, with its imports written out.
    External(Vec<String>),
    /// Something of the user's that GPU code cannot see.
    Unmarked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Namespace {
    Value,
    Type,
    Macro,
}

impl Program<'_> {
    /// Resolves a path that is written in `scope`, and says which scope has its first name.
    ///
    /// Builtins, primitive types and generic parameters are for the caller to try.
    pub(crate) fn resolve(
        &mut self,
        scope: Scope,
        namespace: Namespace,
        path: &[String],
    ) -> Option<(Meaning, Scope)> {
        match (scope, path) {
            (Scope::User(scope), _) => {
                let (meaning, scope) = self.resolve_in(scope, namespace, path, MAX_DEPTH)?;
                Some((meaning, Scope::User(scope)))
            }
            (Scope::Library(file), [name]) => {
                let files = [&[file, LibraryFile::Intrinsics], LibraryFile::FUNCTIONS].concat();
                Some((
                    Meaning::Item(self.library_value(&files, name)?, Vec::new()),
                    scope,
                ))
            }
            (Scope::Library(_), _) => None,
        }
    }

    /// `fuel` stops imports that refer to one another.
    fn resolve_in(
        &mut self,
        scope: usize,
        namespace: Namespace,
        path: &[String],
        fuel: usize,
    ) -> Option<(Meaning, usize)> {
        let fuel = fuel.checked_sub(1)?;
        let (first, rest) = path.split_first()?;
        if first == "self" {
            let module = self.module_scope(Scope::User(scope))?;
            return self.resolve_in(module, namespace, rest, fuel);
        }
        let names = &self.scopes[scope];
        let table = match (namespace, rest) {
            (Namespace::Value, []) => &names.values,
            _ => &names.types,
        };
        if let Some(&item) = table.get(first) {
            return Some((Meaning::Item(item, rest.to_vec()), scope));
        }
        let import = names.imports.iter().find(|(name, _)| name == first);
        if let Some((_, import)) = import.filter(|(_, import)| import[0] != *first) {
            let full = [import, rest].concat();
            let meaning = match self.resolve_in(scope, namespace, &full, fuel) {
                Some((meaning, _)) => meaning,
                None if matches!(&*full[0], "self" | "super" | "crate") => Meaning::Unmarked,
                None => Meaning::External(full),
            };
            return Some((meaning, scope));
        }
        match names.parent {
            Some(parent) => self.resolve_in(parent, namespace, path, fuel),
            None => Some((self.resolve_outside(scope, namespace, path)?, scope)),
        }
    }

    /// The paths from which code in `scope` imports every name, but for the user's modules.
    pub(crate) fn globs(&mut self, scope: Scope) -> Vec<Vec<String>> {
        let Some(module) = self.module_scope(scope) else {
            return Vec::new();
        };
        [
            self.scopes[module].globs.clone(),
            self.external_globs(module),
        ]
        .concat()
    }

    /// Whether code in `scope` can call the methods of the user's trait `id` with no bound.
    pub(crate) fn has_trait_in_scope(&mut self, scope: Scope, id: ItemId) -> bool {
        let Scope::User(position) = scope else {
            return false;
        };
        let names = &self.scopes[position];
        let (parent, imports) = (names.parent, names.imports.clone());
        names.types.values().any(|&it| it == id)
            || imports.iter().any(|(_, path)| {
                let found = self.resolve(scope, Namespace::Type, path);
                matches!(found, Some((Meaning::Item(it, _), _)) if it == id)
            })
            || match parent {
                Some(parent) => self.has_trait_in_scope(Scope::User(parent), id),
                None => self.imports_marked_trait(position, id),
            }
    }

    /// Whether the scope is inside a function.
    pub(crate) fn is_block(&self, scope: Scope) -> bool {
        matches!(scope, Scope::User(index) if self.scopes[index].parent.is_some())
    }

    /// The position of the outermost scope around this one.
    pub(super) fn module_scope(&self, scope: Scope) -> Option<usize> {
        let Scope::User(position) = scope else {
            return None;
        };
        std::iter::successors(Some(position), |&it| self.scopes[it].parent).last()
    }
}

impl Names {
    pub(super) fn within(parent: Option<Scope>) -> Self {
        let parent = parent.and_then(|parent| match parent {
            Scope::User(position) => Some(position),
            Scope::Library(_) => None,
        });
        Self {
            parent,
            ..Self::default()
        }
    }

    pub(super) fn of_module(module: ModuleId) -> Self {
        Self {
            module: Some(module),
            ..Self::default()
        }
    }

    pub(super) fn define(&mut self, definition: Definition, id: ItemId) {
        let table = match definition.syntax {
            Syntax::Alias(_) | Syntax::Struct(_) | Syntax::Enum(_) | Syntax::Trait(_) => {
                &mut self.types
            }
            _ => &mut self.values,
        };
        // `#[cfg]` can give a name several definitions, and is refused if GPU code uses one.
        table.insert(name_of(definition.name), id);
    }

    pub(super) fn import(&mut self, item: &syn::ItemUse) -> Result<()> {
        for (name, mut path) in imports_of(item) {
            // A leading `::` changes nothing for the crates that GPU code knows by name.
            path.retain(|segment| !segment.is_empty());
            match name {
                Some(name) => self.imports.push((name, path)),
                None if self.parent.is_some() && path != ["anywarp", "prelude"] => {
                    let message = "a glob here could hide other names; import each one by name";
                    return Err(Error::unsupported_syntax(&item.tree, message));
                }
                None => self.globs.push(path),
            }
        }
        Ok(())
    }
}

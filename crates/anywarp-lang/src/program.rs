//! The items that a kernel can name: the user's, in nested scopes, and the library's.
//!
//! An item is typed when lowering first reaches it, so a module may also hold host-only code.

use std::collections::HashMap;
use std::rc::Rc;

use proc_macro2::Span;
use syn::{Item, UseTree};

use crate::definition::{Definition, ItemId, Scope, Syntax, refuse_cfg};
use crate::error::{Error, Result};
use crate::hir::Body;
use crate::library::LibraryFile;
use crate::macro_calls;
use crate::notes::Notes;
use crate::syntax::name_of;
use crate::ty::Instance;

/// Calls, constants and aliases nest no deeper than this, which also stops recursion.
pub(crate) const MAX_DEPTH: usize = 48;

/// Owns the syntax that is parsed during compilation.
#[derive(Default)]
pub(crate) struct Storage {
    items: typed_arena::Arena<Item>,
    pub(crate) types: typed_arena::Arena<syn::Type>,
    pub(crate) exprs: typed_arena::Arena<syn::Expr>,
}

pub(crate) struct Program<'a> {
    pub(crate) storage: &'a Storage,
    pub(crate) notes: Notes,
    items: Vec<Definition<'a>>,
    /// The functions and constants of every `impl` and every trait, by name.
    members: HashMap<String, Vec<ItemId>>,
    /// Every `impl` of a trait.
    impls: Vec<ItemId>,
    scopes: Vec<Names>,
    library: HashMap<(LibraryFile, String), ItemId>,
    bodies: HashMap<Instance, Rc<Body>>,
    depth: usize,
}

#[derive(Default)]
struct Names {
    parent: Option<Scope>,
    values: HashMap<String, ItemId>,
    types: HashMap<String, ItemId>,
    imports: HashMap<String, Vec<String>>,
    globs: Vec<Vec<String>>,
}

/// What a name in scope stands for.
pub(crate) enum Meaning {
    Item(ItemId),
    Import(Vec<String>),
}

#[derive(Clone, Copy)]
pub(crate) enum Namespace {
    Value,
    Type,
}

impl<'a> Program<'a> {
    pub(crate) fn new(storage: &'a Storage) -> Self {
        Self {
            storage,
            notes: Notes::default(),
            items: Vec::new(),
            members: HashMap::new(),
            impls: Vec::new(),
            scopes: Vec::new(),
            library: HashMap::new(),
            bodies: HashMap::new(),
            depth: 0,
        }
    }

    /// Opens the scope of a module's or a block's items.
    pub(crate) fn add_scope(
        &mut self,
        parent: Option<Scope>,
        items: impl IntoIterator<Item = &'a Item>,
    ) -> Result<Scope> {
        let scope = Scope::User(self.scopes.len());
        let mut names = Names {
            parent,
            ..Names::default()
        };
        for item in items {
            match (item, Definition::of(item, scope)) {
                (Item::Impl(owner), of_trait) => {
                    let id = of_trait.map(|definition| self.add(definition));
                    self.impls.extend(id);
                    self.add_members(Definition::members(owner, scope));
                }
                (_, Some(definition)) => {
                    let id = self.add(definition);
                    names.define(definition, id);
                    if let Syntax::Trait(owner) = definition.syntax {
                        self.add_members(Definition::trait_members(id, owner, scope));
                    }
                }
                (Item::Use(item), _) => {
                    refuse_cfg(&item.attrs)?;
                    names.import(Vec::new(), &item.tree)?;
                }
                // A probe of our own, for rustc alone.
                (Item::Verbatim(_), _) => {}
                // In a block, these could hide a name without our knowing.
                _ if parent.is_some() => {
                    let message =
                        "a kernel cannot declare this kind of item; move it out of the function";
                    return Err(Error::unsupported_syntax(item, message));
                }
                _ => {}
            }
        }
        self.scopes.push(names);
        Ok(scope)
    }

    fn add(&mut self, definition: Definition<'a>) -> ItemId {
        self.items.push(definition);
        ItemId(self.items.len() - 1)
    }

    fn add_members(&mut self, members: impl Iterator<Item = Definition<'a>>) {
        for member in members {
            let id = self.add(member);
            let named = self.members.entry(name_of(member.name)).or_default();
            named.push(id);
        }
    }

    /// Finds `name` in `scope` or around it, and says where.
    pub(crate) fn look_up(
        &mut self,
        scope: Scope,
        namespace: Namespace,
        name: &str,
    ) -> Option<(Meaning, Scope)> {
        let index = match scope {
            Scope::User(index) => index,
            Scope::Library(file) => {
                let files = [&[file, LibraryFile::Intrinsics], LibraryFile::FUNCTIONS].concat();
                let item = self.library(&files, name)?;
                return Some((Meaning::Item(item), scope));
            }
        };
        let names = &self.scopes[index];
        let table = match namespace {
            Namespace::Value => &names.values,
            Namespace::Type => &names.types,
        };
        if let Some(&item) = table.get(name) {
            return Some((Meaning::Item(item), scope));
        }
        if let Some(path) = names.imports.get(name) {
            return Some((Meaning::Import(path.clone()), scope));
        }
        self.look_up(names.parent?, namespace, name)
    }

    /// Finds a name that follows `self::`.
    pub(crate) fn look_up_in_module(
        &mut self,
        namespace: Namespace,
        name: &str,
    ) -> Option<(Meaning, Scope)> {
        self.look_up(Scope::User(0), namespace, name)
    }

    /// The paths from which code in `scope` imports every name.
    pub(crate) fn globs(&self, scope: Scope) -> Vec<Vec<String>> {
        match scope {
            Scope::User(_) => self.scopes[0].globs.clone(),
            Scope::Library(_) => Vec::new(),
        }
    }

    pub(crate) fn members(&self, name: &str) -> Vec<ItemId> {
        self.members.get(name).cloned().unwrap_or_default()
    }

    /// Every `impl` of a trait, whether the trait is the user's or the standard library's.
    pub(crate) fn impls(&self) -> Vec<ItemId> {
        self.impls.clone()
    }

    /// Where the library has the methods of a struct or an enum.
    pub(crate) fn library_files_of(&self, data: ItemId) -> &'static [LibraryFile] {
        match self.item(data) {
            Definition {
                scope: Scope::User(_),
                ..
            } => &[],
            Definition { name, .. } if name == "Option" => &[LibraryFile::Option],
            _ => &[LibraryFile::Ordering],
        }
    }

    /// Whether the scope is inside a function.
    pub(crate) fn is_block(&self, scope: Scope) -> bool {
        matches!(scope, Scope::User(index) if self.scopes[index].parent.is_some())
    }

    /// Finds a library item in the first of `files` that has it.
    pub(crate) fn library(&mut self, files: &[LibraryFile], name: &str) -> Option<ItemId> {
        let (file, text) = files
            .iter()
            .find_map(|&file| Some((file, file.find(name)?)))?;
        let key = (file, name.to_owned());
        if let Some(&id) = self.library.get(&key) {
            return Some(id);
        }
        let mut item = syn::parse_str(text).expect("the library's items parse");
        macro_calls::open(&mut item);
        let id = self.add(Definition::of(
            self.storage.items.alloc(item),
            Scope::Library(file),
        )?);
        self.library.insert(key, id);
        Some(id)
    }

    /// Every item so far.
    pub(crate) fn ids(&self) -> impl Iterator<Item = ItemId> + use<> {
        (0..self.items.len()).map(ItemId)
    }

    pub(crate) fn item(&self, id: ItemId) -> Definition<'a> {
        self.items[id.0]
    }

    /// The body of an instance, if it has been typed.
    pub(crate) fn typed_body(&self, instance: &Instance) -> Option<Rc<Body>> {
        self.bodies.get(instance).cloned()
    }

    pub(crate) fn add_typed_body(&mut self, instance: Instance, body: Rc<Body>) {
        self.bodies.insert(instance, body);
    }

    /// Runs `work`, unless definitions that need one another have gone round in a circle.
    pub(crate) fn nested<T>(
        &mut self,
        span: Span,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(Error::unsupported(
                span,
                "this definition depends on itself",
            ));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }
}

impl Names {
    fn define(&mut self, definition: Definition, id: ItemId) {
        let table = match definition.syntax {
            Syntax::Alias(_) | Syntax::Struct(_) | Syntax::Enum(_) | Syntax::Trait(_) => {
                &mut self.types
            }
            _ => &mut self.values,
        };
        // `#[cfg]` can give a name several definitions, and is refused if GPU code uses one.
        table.insert(name_of(definition.name), id);
    }

    fn import(&mut self, mut path: Vec<String>, tree: &UseTree) -> Result<()> {
        let (name, alias) = match tree {
            UseTree::Path(tree) => {
                path.push(name_of(&tree.ident));
                return self.import(path, &tree.tree);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .try_for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(_) if self.parent.is_some() && path != ["anywarp", "prelude"] => {
                let message = "a glob here could hide other names; import each one by name";
                return Err(Error::unsupported_syntax(tree, message));
            }
            UseTree::Glob(_) => {
                self.globs.push(path);
                return Ok(());
            }
            UseTree::Name(tree) => (&tree.ident, None),
            UseTree::Rename(tree) => (&tree.ident, Some(name_of(&tree.rename))),
        };
        if name != "self" {
            path.push(name_of(name));
        }
        if let Some(alias) = alias.or_else(|| path.last().cloned()) {
            self.imports.insert(alias, path);
        }
        Ok(())
    }
}

//! The items that a kernel can name: the user's, in nested scopes, the marked ones
//! from elsewhere, and the library's.
//!
//! An item is typed when lowering first reaches it, so a module may also hold host-only code.

mod names;
mod shared;

use std::collections::HashMap;
use std::rc::Rc;

use proc_macro2::Span;
use syn::Item;

use self::names::Names;
pub(crate) use self::names::{Meaning, Namespace};
use self::shared::Shared;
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
    shared: Option<Shared<'a>>,
    library: HashMap<(LibraryFile, String), ItemId>,
    bodies: HashMap<Instance, Rc<Body>>,
    depth: usize,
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
            shared: None,
            library: HashMap::new(),
            bodies: HashMap::new(),
            depth: 0,
        }
    }

    /// Opens the first scope, for the attribute's own items, and gives the definitions of each.
    pub(crate) fn add_module(
        &mut self,
        items: impl IntoIterator<Item = &'a Item>,
    ) -> Result<Vec<Vec<ItemId>>> {
        self.add_items(None, items)
    }

    /// Opens the scope of a block's items.
    pub(crate) fn add_block(
        &mut self,
        parent: Scope,
        items: impl IntoIterator<Item = &'a Item>,
    ) -> Result<Scope> {
        self.add_items(Some(parent), items)?;
        Ok(Scope::User(self.scopes.len() - 1))
    }

    fn add_items(
        &mut self,
        parent: Option<Scope>,
        items: impl IntoIterator<Item = &'a Item>,
    ) -> Result<Vec<Vec<ItemId>>> {
        let scope = Scope::User(self.scopes.len());
        let mut names = Names::within(parent);
        let mut definitions = Vec::new();
        for item in items {
            let ids = self.add_item(item, scope, &mut names);
            match item {
                Item::Use(item) => {
                    refuse_cfg(&item.attrs)?;
                    names.import(item)?;
                }
                // The second is a probe of our own, for rustc alone.
                Item::Impl(_) | Item::Verbatim(_) => {}
                // In a block, these could hide a name without our knowing.
                _ if parent.is_some() && ids.is_empty() => {
                    let message =
                        "a kernel cannot declare this kind of item; move it out of the function";
                    return Err(Error::unsupported_syntax(item, message));
                }
                _ => {}
            }
            definitions.push(ids);
        }
        self.scopes.push(names);
        Ok(definitions)
    }

    /// Adds the item's own definition, if it has one, and then those of its members.
    fn add_item(&mut self, item: &'a Item, scope: Scope, names: &mut Names) -> Vec<ItemId> {
        let first = self.items.len();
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
            (_, None) => {}
        }
        (first..self.items.len()).map(ItemId).collect()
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
            Definition { name, .. } => LibraryFile::for_methods_of_data(&name_of(name)),
        }
    }

    /// Whether it is a type of anywarp's own, whose methods the library has in an `impl`.
    pub(crate) fn is_builtin_type(&self, data: ItemId) -> bool {
        self.item(data).scope == Scope::Library(LibraryFile::Hopper)
    }

    /// A function of such a type.
    pub(crate) fn builtin_member(&mut self, data: ItemId, name: &str) -> Option<ItemId> {
        self.is_builtin_type(data).then_some(())?;
        let path = format!("{}::{name}", self.item(data).name);
        self.library(&[LibraryFile::Hopper], &path)
    }

    /// Like [`Self::library`], for a function or a constant.
    pub(crate) fn library_value(&mut self, files: &[LibraryFile], name: &str) -> Option<ItemId> {
        let id = self.library(files, name)?;
        (!matches!(self.item(id).syntax, Syntax::Struct(_))).then_some(id)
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
        let scope = Scope::Library(file);
        let id = self.add(match &*self.storage.items.alloc(item) {
            Item::Impl(owner) => Definition::members(owner, scope).next()?,
            item => Definition::of(item, scope)?,
        });
        self.library.insert(key, id);
        Some(id)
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

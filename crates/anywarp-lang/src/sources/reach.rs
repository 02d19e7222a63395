//! Finds the marked items that some code may need, so that they can be fetched in one go.
//!
//! A named item is needed if a path leads to it. An `impl` has no name, so it is needed if its
//! type is, and either its trait or one of its members' names is mentioned too.

use std::collections::{BTreeSet, HashSet};

use super::mark::MarkKind;
use super::mentions::Mentions;
use super::resolve::Resolution;
use super::{Index, MarkId, ModuleId};
use crate::program::Namespace;

/// How much of each item that is reached will be used.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Depth {
    /// Its signature, to check the types of code that calls it.
    Interface,
    /// Its body too, to compile a kernel.
    Whole,
}

/// What some code uses directly.
#[derive(Clone, Default)]
pub(super) struct Uses {
    marks: BTreeSet<MarkId>,
    members: BTreeSet<String>,
}

impl Index {
    /// The items that code in `module` may need, if it has these mentions and needs `wanted`.
    pub(crate) fn reach(
        &mut self,
        module: ModuleId,
        mentions: &Mentions,
        wanted: &[MarkId],
        depth: Depth,
    ) -> BTreeSet<MarkId> {
        let mut all = self.uses(module, mentions);
        all.marks.extend(wanted);
        let mut followed = HashSet::new();
        loop {
            for mark in (0..self.marks.len()).map(MarkId) {
                if !all.marks.contains(&mark) && self.is_implied(mark, &all) {
                    all.marks.insert(mark);
                }
            }
            let fresh = all.marks.iter().filter(|&&mark| followed.insert(mark));
            let fresh: Vec<_> = fresh.copied().collect();
            if fresh.is_empty() {
                return all.marks;
            }
            for mark in fresh {
                let uses = self.uses_of(mark, depth);
                all.marks.extend(&uses.marks);
                all.members.extend(uses.members.iter().cloned());
            }
        }
    }

    /// Whether code can use the item without a path to it.
    fn is_implied(&mut self, mark: MarkId, all: &Uses) -> bool {
        let is_called = |members: &[String]| members.iter().any(|it| all.members.contains(it));
        let module = self.marks[mark.0].module;
        let (of_trait, for_type, is_called) = match &self.marks[mark.0].kind {
            MarkKind::Trait { members, .. } => return is_called(members),
            MarkKind::MacroCall => return self.header_is_reached(mark, all),
            MarkKind::Impl {
                of_trait,
                for_type,
                members,
            } => (of_trait.clone(), for_type.clone(), is_called(members)),
            _ => return false,
        };
        let mut marked = |path: &Option<Vec<String>>| match self.resolve(
            module,
            path.as_ref()?,
            Namespace::Type,
        )? {
            Resolution::Marked(mark, _) => Some(mark),
            _ => None,
        };
        let marked_trait = marked(&of_trait);
        // An alias is not followed, so it says nothing of which type is meant.
        let marked_type = marked(&for_type);
        let is_alias = |mark: MarkId| matches!(self.marks[mark.0].kind, MarkKind::Alias(_));
        let has_type = marked_type.is_none_or(|it| is_alias(it) || all.marks.contains(&it));
        has_type
            && match (marked_trait, of_trait) {
                (Some(marked_trait), _) => all.marks.contains(&marked_trait),
                // An operator uses such an `impl` without mentioning anything of it.
                (None, Some(_)) => marked_type.is_some() || self.header_is_reached(mark, all),
                (None, None) => is_called,
            }
    }

    /// Whether a macro's call, or an `impl` such as `Mul<Vector> for f32`, names an item that is needed.
    fn header_is_reached(&mut self, mark: MarkId, all: &Uses) -> bool {
        !self
            .uses_of(mark, Depth::Interface)
            .marks
            .is_disjoint(&all.marks)
    }

    fn uses_of(&mut self, mark: MarkId, depth: Depth) -> &Uses {
        if !self.uses.contains_key(&(mark, depth)) {
            let item = &self.marks[mark.0];
            let mentions = match depth {
                Depth::Interface => item.mentions.interface.clone(),
                Depth::Whole => item.mentions.whole.clone(),
            };
            let uses = self.uses(item.module, &mentions);
            self.uses.insert((mark, depth), uses);
        }
        &self.uses[&(mark, depth)]
    }

    fn uses(&mut self, module: ModuleId, mentions: &Mentions) -> Uses {
        let mentions = self.with_macro_bodies(mentions);
        let mut marks = BTreeSet::new();
        for path in &mentions.paths {
            for namespace in [Namespace::Type, Namespace::Value] {
                if let Some(Resolution::Marked(mark, _)) = self.resolve(module, path, namespace) {
                    marks.insert(mark);
                }
            }
        }
        Uses {
            marks,
            members: mentions.members,
        }
    }

    /// A macro's paths are resolved where it is called.
    fn with_macro_bodies(&self, mentions: &Mentions) -> Mentions {
        let mut all = mentions.clone();
        let mut unused: Vec<_> = self.marks.iter().collect();
        while let Some(position) = unused.iter().position(|mark| {
            matches!(&mark.kind, MarkKind::Macro(name) if all.paths.iter().any(|it| it.last() == Some(name)))
        }) {
            let body = &unused.swap_remove(position).mentions.whole;
            all.paths.extend(body.paths.iter().cloned());
            all.members.extend(body.members.iter().cloned());
        }
        all
    }
}

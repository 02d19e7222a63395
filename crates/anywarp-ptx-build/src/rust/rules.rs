//! Applies what `kernels.toml` says about pointers, and refuses a rule that applies to nothing.

use glob::Pattern;

use crate::config::{PointerRules, require};
use crate::signature::{Parameter, Type};
use crate::{Error, Result};

/// The rules of one module.
pub(super) struct Rules<'a>(Vec<(Pattern, &'a PointerRules)>);

/// What the rules say about one pointer.
#[derive(Default)]
pub(super) struct Pointer {
    pub(super) is_nullable: bool,
    pub(super) is_read_only: bool,
    /// Zero if no rule gives one.
    pub(super) alignment: u64,
}

impl<'a> Rules<'a> {
    /// `kernels` has the name and the parameters of each of the module's kernels.
    pub(super) fn new(
        module: &str,
        tables: impl IntoIterator<Item = (&'a String, &'a PointerRules)>,
        kernels: &[(&str, &[Parameter])],
    ) -> Result<Self> {
        let mut all = Vec::new();
        for (text, rules) in tables {
            let pattern = Pattern::new(text)
                .map_err(|error| Error::Config(format!("`{text}` is no pattern: {}", error.msg)))?;
            let matched = Vec::from_iter(kernels.iter().filter(|(name, _)| pattern.matches(name)));
            require!(
                !matched.is_empty(),
                "module {module} has no kernel that matches `{text}`"
            );
            for name in rules
                .nullable
                .iter()
                .chain(&rules.read_only)
                .chain(rules.align.keys())
            {
                let is_named =
                    |it: &Parameter| it.name == *name && matches!(it.ty, Type::Pointer { .. });
                require!(
                    matched
                        .iter()
                        .any(|(_, parameters)| parameters.iter().any(is_named)),
                    "in module {module}, no kernel that matches `{text}` has a pointer named `{name}`"
                );
            }
            all.push((pattern, rules));
        }
        Ok(Self(all))
    }

    pub(super) fn pointer(&self, kernel: &str, name: &String) -> Pointer {
        let mut pointer = Pointer::default();
        for (_, rules) in self.0.iter().filter(|(pattern, _)| pattern.matches(kernel)) {
            pointer.is_nullable |= rules.nullable.contains(name);
            pointer.is_read_only |= rules.read_only.contains(name);
            pointer.alignment = pointer
                .alignment
                .max(rules.align.get(name).copied().unwrap_or(0));
        }
        pointer
    }
}

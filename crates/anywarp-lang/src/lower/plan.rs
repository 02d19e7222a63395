//! What one attempt at lowering a kernel has found out, and the next one starts from.
//!
//! The plan only grows, and the source bounds its size, so the attempts come to an end.

use std::collections::{HashMap, HashSet};
use std::mem;

use super::InlinePath;
use super::value::Origin;
use crate::error::Error;

/// Each costs one more attempt. The statements that use a refused `let` count too.
const MAX_SKIPPED: usize = 32;

#[derive(Default)]
pub(super) struct Plan {
    in_memory: HashSet<Origin>,
    uniform_references: bool,
    tables: Tables,
    rolled: HashSet<InlinePath>,
    carried: HashMap<InlinePath, HashSet<OperandPosition>>,
    /// The statements that were refused, and that are left out to find the errors after them.
    skipped: HashSet<Origin>,
    /// Why they were refused, and what inference refused.
    error: Option<Error>,
}

/// Where the variables are that hold constant tables.
#[derive(Clone, Copy, Default, PartialEq)]
enum Tables {
    #[default]
    NoneSoFar,
    Shared,
    /// The kernel chooses between references, and the others may lead to local memory.
    Local,
}

/// One scalar of a variable: the variable's slot, and the position among its operands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct OperandPosition {
    pub(super) slot: usize,
    pub(super) position: usize,
}

impl Plan {
    /// Whether a variable or a temporary needs an address.
    pub(super) fn is_in_memory(&self, origin: Origin) -> bool {
        self.in_memory.contains(&origin)
    }

    /// Returns whether this changes the plan.
    pub(super) fn put_in_memory(&mut self, origin: Origin) -> bool {
        self.in_memory.insert(origin)
    }

    /// Whether constants and read-only slices must look like any other global memory, because the
    /// kernel chooses between references at run time.
    pub(super) fn has_uniform_references(&self) -> bool {
        self.uniform_references
    }

    /// Returns whether this changes the plan.
    pub(super) fn make_references_uniform(&mut self) -> bool {
        !mem::replace(&mut self.uniform_references, true)
    }

    /// Returns whether a variable that holds a constant table may be in global memory.
    pub(super) fn share_table(&mut self) -> bool {
        if self.tables == Tables::NoneSoFar {
            self.tables = Tables::Shared;
        }
        self.tables == Tables::Shared
    }

    /// Returns whether this changes the plan.
    pub(super) fn keep_tables_local(&mut self) -> bool {
        let were_shared = self.tables == Tables::Shared;
        if were_shared {
            self.tables = Tables::Local;
        }
        were_shared
    }

    pub(super) fn is_skipped(&self, statement: Origin) -> bool {
        self.skipped.contains(&statement)
    }

    /// Leaves a refused statement out from now on. Gives its error back if too many are.
    pub(super) fn skip(&mut self, statement: Origin, error: Error) -> Result<(), Error> {
        if self.skipped.len() == MAX_SKIPPED {
            return Err(error);
        }
        self.skipped.insert(statement);
        self.refuse(error);
        Ok(())
    }

    /// Makes the kernel fail with this error, once lowering has looked for others.
    pub(super) fn refuse(&mut self, error: Error) {
        self.error = Some(error.after(self.error.take()));
    }

    /// The errors that lowering has gone past. With any, the code is of no use.
    pub(super) fn take_error(&mut self) -> Option<Error> {
        self.error.take()
    }

    /// Whether a loop has proved too long to unroll.
    pub(super) fn is_rolled(&self, path: &InlinePath) -> bool {
        self.rolled.contains(path)
    }

    pub(super) fn keep_rolled(&mut self, path: &InlinePath) {
        self.rolled.insert(path.clone());
    }

    /// The scalars that an iteration of a loop is known to change.
    pub(super) fn carried(&self, path: &InlinePath) -> HashSet<OperandPosition> {
        self.carried.get(path).cloned().unwrap_or_default()
    }

    pub(super) fn carry(&mut self, path: &InlinePath, more: impl Iterator<Item = OperandPosition>) {
        self.carried.entry(path.clone()).or_default().extend(more);
    }
}

//! The code that has been emitted so far, and the state at its end.

use std::fmt::Display;
use std::mem;

use proc_macro2::Span;

use super::allocator::Allocator;
use super::failures::FailureTable;
use super::plan::Plan;
use super::value::Origin;
use super::variables::Variables;
use super::{InlinePath, LowerResult, Stop};
use crate::error::Error;
use crate::hir::Site;
use crate::ir::{Builder, Code, Details, Operand, Panic, Space};
use crate::program::MAX_DEPTH;

/// All that a function needs if it works on values and places, and never reads the typed tree.
pub(super) struct Emitter<'p> {
    pub(super) builder: Builder,
    pub(super) variables: Variables,
    pub(super) allocator: Allocator,
    pub(super) plan: &'p mut Plan,
    failures: FailureTable,
    /// The calls that have been inlined to reach the current code.
    calls: InlinePath,
    /// The user's expression that is being lowered.
    site: Site,
    register_indexings: usize,
}

impl<'p> Emitter<'p> {
    pub(super) fn new(plan: &'p mut Plan, allocator: Allocator, span: Span) -> Self {
        let mut emitter = Self {
            builder: Builder::new(),
            variables: Variables::default(),
            allocator,
            plan,
            failures: FailureTable::default(),
            calls: Vec::new(),
            site: span.into(),
            register_indexings: 0,
        };
        emitter.set_site(emitter.site);
        emitter
    }

    /// The code, and the messages of its panics.
    pub(super) fn finish(self) -> (Code, FailureTable) {
        (self.builder.finish(), self.failures)
    }

    pub(super) fn site(&self) -> Site {
        self.site
    }

    /// Ascribes the code and the errors that follow to this expression.
    pub(super) fn set_site(&mut self, site: Site) {
        self.site = site;
        self.builder.location = site.location;
    }

    pub(super) fn enter_call(&mut self, from: Origin) -> LowerResult<()> {
        if self.calls.len() == MAX_DEPTH {
            return Err(self.unsupported("GPU code cannot recurse; write a loop"));
        }
        self.calls.push(from);
        Ok(())
    }

    pub(super) fn exit_call(&mut self) {
        self.calls.pop();
    }

    pub(super) fn calls(&self) -> &InlinePath {
        &self.calls
    }

    pub(super) fn replace_calls(&mut self, calls: InlinePath) -> InlinePath {
        mem::replace(&mut self.calls, calls)
    }

    /// How often an array in registers has been indexed. Only unrolling keeps such an array there.
    pub(super) fn register_indexings(&self) -> usize {
        self.register_indexings
    }

    pub(super) fn count_register_indexing(&mut self) {
        self.register_indexings += 1;
    }

    /// The message of the panic that was emitted last.
    pub(super) fn last_failure(&self) -> Option<&str> {
        Some(self.failures.message(self.builder.last_failure()?))
    }

    pub(super) fn read_only(&self) -> Space {
        if self.plan.has_uniform_references() {
            Space::Global
        } else {
            Space::ReadOnly
        }
    }

    pub(super) fn path_to(&self, origin: Origin) -> InlinePath {
        self.calls.iter().copied().chain([origin]).collect()
    }

    /// Fails where Rust would panic, unless `condition` holds.
    pub(super) fn check(&mut self, condition: Operand, message: &str) -> LowerResult<()> {
        self.check_showing(condition, message, Details::Position, &[])
    }

    /// Like [`Self::check`], for a panic that shows an index and the length that it exceeds.
    pub(super) fn check_index(
        &mut self,
        condition: Operand,
        message: &str,
        index: Operand,
        len: Operand,
    ) -> LowerResult<()> {
        let details = match index.ty().is_signed() {
            true => Details::SignedIndex,
            false => Details::Index,
        };
        self.check_showing(condition, message, details, &[index, len])
    }

    pub(super) fn check_showing(
        &mut self,
        condition: Operand,
        message: &str,
        details: Details,
        values: &[Operand],
    ) -> LowerResult<()> {
        let condition = self.builder.known_truth(condition);
        if condition == Operand::bool(true) {
            return Ok(());
        }
        let message = self.failures.intern(self.site.location, message);
        let panic = Panic { message, details };
        let Some(register) = condition.register() else {
            self.builder.panic(panic, values);
            return Err(Stop::Diverged);
        };
        self.builder.check(register, panic, values);
        Ok(())
    }

    pub(super) fn unsupported(&self, message: impl Display) -> Stop {
        Error::unsupported(self.site.span, message).into()
    }

    pub(super) fn ill_typed(&self) -> Stop {
        Error::ill_typed(
            self.site.span,
            "GPU code cannot work out the types here; write them out",
        )
        .into()
    }
}

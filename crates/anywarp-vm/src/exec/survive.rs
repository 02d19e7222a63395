//! Lets a launch go on past a fault at one instruction, if its [filter](crate::FindingFilter) says
//! so.
//!
//! A report is slow to make, and a kernel may repeat its fault a million times. So the filter is
//! asked once for each instruction.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::block::{Block, ExecResult};
use crate::Report;
use crate::ir::{FunctionId, Pc};

/// The instructions whose faults a launch has gone on past.
#[derive(Default)]
pub(super) struct SurvivedFaults(Mutex<HashSet<(FunctionId, Pc)>>);

impl Block<'_> {
    /// Whether the launch has already gone on past a fault at the current instruction.
    #[cold]
    pub(crate) fn has_survived(&self) -> bool {
        let survived = self.grid.survived.0.lock();
        survived.contains(&(self.function_id(), self.pc))
    }

    /// Gives back a fault at the current instruction, unless the launch's filter takes it.
    #[cold]
    pub(crate) fn survive(&self, report: Box<Report>) -> ExecResult {
        if !self.grid.launch.filter.is_some_and(|takes| takes(&report)) {
            return Err(report);
        }
        let mut survived = self.grid.survived.0.lock();
        survived.insert((self.function_id(), self.pc));
        Ok(())
    }
}

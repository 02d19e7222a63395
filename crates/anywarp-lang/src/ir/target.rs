//! The GPU that some code is compiled for.

use std::collections::BTreeSet;

use anywarp_ptx_syntax::{FeatureSet, Target};

use super::{Code, OLDEST_TARGET, Opcode};

/// The target of one lowering, and what the kernel has asked about it.
#[derive(Debug)]
pub(crate) struct TargetQueries {
    target: Target,
    /// The newer targets for which some answer would differ.
    pub(crate) others: BTreeSet<Target>,
}

impl TargetQueries {
    pub(super) fn new(target: Target) -> Self {
        Self {
            target,
            others: BTreeSet::new(),
        }
    }

    /// Whether the target has every instruction of `wanted`.
    pub(super) fn ask(&mut self, wanted: Target) -> bool {
        if wanted > self.target {
            self.others.insert(wanted);
        }
        includes(self.target, wanted)
    }
}

impl Default for TargetQueries {
    fn default() -> Self {
        Self::new(OLDEST_TARGET)
    }
}

impl Code {
    /// The target that it was lowered for, or a newer one if its instructions need that.
    pub(crate) fn target(&self) -> Target {
        let needs = self.opcodes().map(Opcode::requires);
        needs.fold(self.queries.target, Ord::max)
    }

    /// False if it needs both one architecture's own instructions, and a later architecture.
    pub(crate) fn can_run(&self) -> bool {
        let target = self.target();
        self.opcodes().all(|it| includes(target, it.requires()))
    }
}

fn includes(target: Target, other: Target) -> bool {
    match other.features {
        FeatureSet::Baseline => target.sm >= other.sm,
        _ => target.features >= other.features && other.runs_on(target.sm),
    }
}

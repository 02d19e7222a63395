//! Finds the loops among the blocks.

use std::collections::BTreeSet;

use super::passes::successors;
use super::{Block, BlockId, Code, Instruction};

/// A loop is entered only at its header, which has the lowest number of its blocks.
pub(super) struct Loop {
    pub(super) header: BlockId,
    /// The blocks that jump into it.
    pub(super) entries: Vec<BlockId>,
    /// Those that lead back to the header, which is among them.
    pub(super) members: BTreeSet<BlockId>,
}

impl Loop {
    pub(super) fn blocks<'c>(&self, code: &'c Code) -> impl Iterator<Item = &'c Block> + Clone {
        self.members.iter().map(|&id| &code.blocks[id])
    }

    pub(super) fn instructions<'c>(
        &self,
        code: &'c Code,
    ) -> impl Iterator<Item = &'c Instruction> + Clone {
        self.blocks(code).flat_map(|block| &block.instructions)
    }
}

pub(super) fn find_loops(code: &Code) -> Vec<Loop> {
    let mut predecessors = vec![Vec::new(); code.blocks.len()];
    for (id, block) in code.reachable_blocks() {
        for &mut target in successors(&mut { block.exit }) {
            predecessors[target].push(id);
        }
    }
    let mut loops = Vec::new();
    for (header, before) in predecessors.iter().enumerate() {
        let (entries, mut pending): (Vec<_>, Vec<_>) = before.iter().partition(|&&it| it < header);
        if pending.is_empty() {
            continue;
        }
        let mut members = BTreeSet::from([header]);
        while let Some(id) = pending.pop() {
            if members.insert(id) {
                pending.extend(&predecessors[id]);
            }
        }
        loops.push(Loop {
            header,
            entries,
            members,
        });
    }
    loops
}

//! Follows undefined bits from a texel to the channels that are made of it.

use super::{TaintTracker, Taints, bits, clean, first_taint};
use crate::exec::{Block, evaluate_texture_step};
use crate::ir::{Instruction, TextureOp};

impl TaintTracker<'_> {
    /// Runs the step again with the undefined bits flipped, so that a channel that was never
    /// written does not taint the others.
    pub(super) fn convert_texel(
        &self,
        block: &Block<'_>,
        at: &Instruction,
        step: TextureOp,
        sources: &[Option<&Taints>],
    ) -> Vec<Taints> {
        let mut results = vec![clean(block); at.dst.len()];
        for lane in block.registers.active.lanes() {
            let Some(taint) = first_taint(sources, lane, !0) else {
                continue;
            };
            let handle = block.registers.lane(at.src[0], lane);
            let texture = block.grid.instance.memory().texture(handle);
            let run = |flips: bool| {
                let operands = at.src.iter().zip(sources).skip(1).map(|(&reg, taints)| {
                    block.registers.lane(reg, lane) ^ bits(taints.filter(|_| flips), lane)
                });
                evaluate_texture_step(texture.as_deref()?, step, operands).ok()
            };
            let Some((plain, flipped)) = run(false).zip(run(true)) else {
                continue;
            };
            for (index, result) in results.iter_mut().enumerate() {
                if plain[index] != flipped[index] {
                    result[lane] = self.narrow(block, taint, !0, false);
                }
            }
        }
        results
    }
}

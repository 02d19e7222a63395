//! Follows undefined bits from a texel to the channels that are made of it.

use super::{TaintTracker, Taints, bits, clean, first_taint};
use crate::exec::{Block, TextureStep};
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
                let operand = |index: usize| {
                    let taints = sources[index + 1].filter(|_| flips);
                    block.registers.lane(at.src[index + 1], lane) ^ bits(taints, lane)
                };
                let step = TextureStep::new(texture.as_deref()?, step).ok()?;
                step.evaluate(operand).ok()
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

//! Lets an atomic on the last bytes of a buffer use the whole word that holds them.
//!
//! A GPU has few atomics narrower than four bytes, so compilers build the others from a
//! compare-and-swap loop, or an `and` or an `or`, on the aligned word. If the buffer's length is not
//! a multiple of four, part of that word lies past its end. That cannot fault, because the word is
//! in one page, and it harms no neighbour, because those bytes are left as they are.
//!
//! So only the load that seeds such a loop may read them, and an atomic that would change them is
//! still out of bounds. [`CheckLevel::All`] reports both.

use super::access::lane_address;
use super::batch::Intent;
use super::block::Block;
use super::mask::Mask;
use super::segment::Segment;
use crate::CheckLevel;
use crate::ir::{Access, Op, Update};
use crate::types::Space;

const WORD_BYTES: u64 = 4;

/// The segment that holds the start of the word at `target`, lengthened to hold all of it. Returns
/// `None` unless the current instruction is allowed there in all of the `lanes` that point to it.
#[cold]
pub(super) fn lengthened_segment(
    block: &mut Block<'_>,
    target: u64,
    access: &Access,
    intent: Intent,
    lanes: &Mask,
) -> Option<Segment> {
    let is_word = u64::from(access.size) == WORD_BYTES && target.is_multiple_of(WORD_BYTES);
    if !is_word || block.grid.launch.check == CheckLevel::All {
        return None;
    }
    let segment = block.find_segment(target, 1, access.space, intent)?;
    let inside = segment.start + segment.len - target;
    if inside >= WORD_BYTES || !matches!(segment.space, Space::Global | Space::Shared) {
        return None;
    }
    let at = &block.function.code[block.pc as usize];
    // The bits of the word that a lane may change.
    let changed = |lane: usize| {
        let operand = |index: usize| block.registers.lane(at.src[index], lane) as u32;
        match at.op {
            Op::Load(_) if at.origin.role.seeds_swap => 0,
            Op::Atomic(_, Update::CompareExchange) => operand(1) ^ operand(2),
            Op::Atomic(_, Update::And) => !operand(1),
            Op::Atomic(_, Update::Or | Update::Xor) => operand(1),
            _ => u32::MAX,
        }
    };
    let is_here = |&lane: &usize| lane_address(block, access, at.src[0], lane) == target;
    let mut here = lanes.lanes().filter(is_here);
    // The storage of regions and of shared arrays is valid up to the end of their last word.
    here.all(|lane| changed(lane) >> (8 * inside) == 0)
        .then_some(Segment {
            len: segment.len - inside + WORD_BYTES,
            ..segment
        })
}

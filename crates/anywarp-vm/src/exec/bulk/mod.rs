//! Bulk and tensor copies (TMA).
//!
//! Each thread's copy is made at once, in three steps. It is first *planned*, as a list of
//! [`Piece`]s of adjoining bytes, each of which is proved to be in bounds. A linear copy has one
//! piece, and `tensor` finds those of a box. The observer then sees the whole [`BulkCopy`], and last
//! the bytes move.

mod tensor;

use smallvec::SmallVec;

use super::batch::Intent;
use super::block::{Block, ExecResult};
use super::observer::Event;
use super::segment::Segment;
use super::{atomic, bad_access};
use crate::ReportKind;
use crate::ir::cluster::rank_of;
use crate::ir::{Access, Bulk, BulkLayout, Reg, Update};
use crate::tensor_map::{Element, GRANULE};
use crate::types::{Space, Type};

/// What every 16 bits of an element outside a tensor load as, if its map asks for NaN.
const NAN_FILL: u16 = 0x7ff7;

/// One thread's copy. Addresses are generic, and shared ones are
/// [canonical](Block::canonical_address).
pub(crate) struct BulkCopy {
    pub lane: usize,
    pub pieces: Vec<Piece>,
    /// The `mbarrier` on which it completes. With none, it joins its thread's next bulk group.
    pub barrier: Option<u64>,
    /// What it counts for on that barrier.
    pub bytes: u64,
    /// The address of the tensor map that it read.
    pub map: Option<u64>,
    pub reduction: Option<Update>,
    element: Element,
    fill: u16,
    /// Every segment that those addresses lie in, but for the barrier's.
    segments: SmallVec<[Segment; 3]>,
}

/// Adjoining bytes of a copy. Each side lies within one segment.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    /// `None` for elements outside a tensor, which are filled in.
    pub from: Option<u64>,
    pub to: u64,
    pub len: u64,
}

#[inline(never)]
pub(super) fn execute(block: &mut Block<'_>, bulk: Bulk, dst: &[Reg], src: &[Reg]) -> ExecResult {
    let mut sizes = SmallVec::<[(usize, u64); 1]>::new();
    for lane in block.registers.active.clone().lanes() {
        let copy = Planner::new(block, bulk, lane).plan(src)?;
        block.notify(|| Event::Bulk(&copy))?;
        copy.move_bytes();
        sizes.push((lane, copy.bytes));
    }
    if let Some(&dst) = dst.first() {
        block.registers.set_each(dst, |_, lane| {
            let index = sizes.binary_search_by_key(&lane, |size| size.0);
            index.map_or(0, |index| sizes[index].1)
        });
    }
    block.progress.note_work();
    Ok(())
}

/// Turns one thread's operands into a [`BulkCopy`].
struct Planner<'p, 'a> {
    block: &'p mut Block<'a>,
    bulk: Bulk,
    copy: BulkCopy,
}

impl<'p, 'a> Planner<'p, 'a> {
    fn new(block: &'p mut Block<'a>, bulk: Bulk, lane: usize) -> Self {
        let copy = BulkCopy {
            lane,
            pieces: Vec::new(),
            barrier: None,
            bytes: 0,
            map: None,
            reduction: bulk.reduction,
            element: Element {
                ty: Type::B8,
                flushes: true,
                rounds: false,
            },
            fill: 0,
            segments: SmallVec::new(),
        };
        Self { block, bulk, copy }
    }

    fn plan(mut self, src: &[Reg]) -> ExecResult<BulkCopy> {
        let to = self.address(src[0], self.bulk.to);
        let from = self.address(src[1], self.bulk.from);
        if self.bulk.to == Space::Shared {
            let barrier = self.address(src[2], Space::Shared);
            if self.block.grid.clusters.share_memory && rank_of(barrier) != rank_of(to) {
                let message = "a bulk copy's mbarrier is not in the block that it copies to";
                return Err(self.fault(ReportKind::IllegalInstruction, message));
            }
            self.copy.barrier = Some(barrier);
        }
        match self.bulk.layout {
            BulkLayout::Linear(ty) => {
                self.copy.element.ty = ty;
                self.copy.bytes = self.operand(src[3]) & u64::from(u32::MAX);
                self.require_multiple("destination", to, GRANULE)?;
                self.require_multiple("source", from, GRANULE)?;
                self.require_multiple("size", self.copy.bytes, GRANULE)?;
                self.add(Piece {
                    from: Some(from),
                    to,
                    len: self.copy.bytes,
                })?;
            }
            BulkLayout::Tensor { rank, is_im2col } => {
                let (map, shared) = match self.bulk.to {
                    Space::Shared => (from, to),
                    _ => (to, from),
                };
                let map = self.read_map(map, rank, is_im2col)?;
                self.add_box(&map, shared, &src[3..])?;
            }
        }
        Ok(self.copy)
    }

    fn operand(&self, reg: Reg) -> u64 {
        self.block.registers.lane(reg, self.copy.lane)
    }

    fn address(&self, reg: Reg, space: Space) -> u64 {
        match space {
            Space::Shared => {
                let offset = u64::from(self.operand(reg) as u32);
                self.block.canonical_address(space.window() + offset)
            }
            _ => self.operand(reg),
        }
    }

    fn require_multiple(&self, what: &str, value: u64, unit: u64) -> ExecResult {
        match value % unit {
            0 => Ok(()),
            rest => Err(self.fault(
                ReportKind::Misaligned,
                format!("a bulk copy's {what} is {rest} bytes past a multiple of {unit}"),
            )),
        }
    }

    /// Adds a piece, in parts if it runs over adjoining mappings.
    fn add(&mut self, mut piece: Piece) -> ExecResult {
        let intent = match self.bulk.reduction {
            Some(_) => Intent::Update,
            None => Intent::Write,
        };
        while piece.len > 0 {
            let mut len = piece.len.min(self.room(piece.to, self.bulk.to, intent)?);
            if let Some(from) = piece.from {
                len = len.min(self.room(from, self.bulk.from, Intent::Read)?);
                self.prepare(from, len);
            }
            self.prepare(piece.to, len);
            self.copy.pieces.push(Piece { len, ..piece });
            piece.from = piece.from.map(|from| from + len);
            piece.to += len;
            piece.len -= len;
        }
        Ok(())
    }

    /// How many bytes the copy may use from `address` on, or the fault if it may use none.
    #[inline(always)]
    fn room(&mut self, address: u64, space: Space, intent: Intent) -> ExecResult<u64> {
        let fits = |segment: &&Segment| segment.holds(address, 1) && segment.allows(space, intent);
        let segment = match self.copy.segments.iter().find(fits) {
            Some(segment) => segment,
            None => self.add_segment(address, space, intent)?,
        };
        Ok(segment.start + segment.len - address)
    }

    /// Gives fresh bytes their poison. [`room`](Self::room) has found their segment.
    fn prepare(&self, address: u64, len: u64) {
        let segment = self.copy.segment(address);
        if segment.needs_preparing {
            self.block.region(segment).prepare(address..address + len);
        }
    }

    #[inline(never)]
    fn add_segment(&mut self, address: u64, space: Space, intent: Intent) -> ExecResult<&Segment> {
        let found = self.block.find_segment(address, 1, space, intent);
        let segment = found.ok_or_else(|| self.explain(address, space, intent))?;
        self.copy.segments.push(segment);
        Ok(&self.copy.segments[self.copy.segments.len() - 1])
    }

    #[cold]
    fn explain(&mut self, address: u64, space: Space, intent: Intent) -> Box<crate::Report> {
        let byte = Access::plain(space, Type::B8);
        let mut report = bad_access::explain(self.block, address, &byte, intent, self.copy.lane);
        report.message = report.message.replacen("1-byte", "a bulk copy's", 1);
        report
    }

    #[cold]
    fn fault(&self, kind: ReportKind, message: impl Into<String>) -> Box<crate::Report> {
        self.block.fault(kind, self.copy.lane, message)
    }
}

impl BulkCopy {
    /// The segment of the map, or of one side of a piece.
    pub(crate) fn segment(&self, address: u64) -> &Segment {
        let mut segments = self.segments.iter();
        let found = segments.find(|segment| segment.holds(address, 1));
        found.expect("planning finds the segment of each address")
    }

    /// The host's pointer to the map, or into one side of a piece.
    pub(crate) fn host(&self, address: u64) -> *mut u8 {
        let segment = self.segment(address);
        segment
            .host
            .wrapping_add((address - segment.start) as usize)
    }

    fn move_bytes(&self) {
        let size = self.element.ty.bytes();
        for piece in &self.pieces {
            let to = self.host(piece.to);
            let len = piece.len as usize;
            // SAFETY: planning proved `len` bytes on each side, and that those at `to` are
            // writable. A piece starts at a multiple of the element's size.
            unsafe {
                match (piece.from.map(|from| self.host(from)), self.reduction) {
                    (None, _) if self.fill == 0 => to.write_bytes(0, len),
                    (None, _) => (0..len / 2)
                        .for_each(|index| to.cast::<u16>().add(index).write_unaligned(self.fill)),
                    (Some(from), None) if self.element.rounds => {
                        for index in 0..len / 4 {
                            let value = from.cast::<u32>().add(index).read_unaligned();
                            to.cast::<u32>()
                                .add(index)
                                .write_unaligned(round_to_tf32(value));
                        }
                    }
                    // A swizzled box has only such pieces, and a fixed length needs no call.
                    (Some(from), None) if piece.len == GRANULE => {
                        to.copy_from(from, GRANULE as usize)
                    }
                    (Some(from), None) => to.copy_from(from, len),
                    (Some(from), Some(update)) => {
                        for offset in (0..len / size).map(|index| index * size) {
                            let mut operand = [0; 8];
                            operand.as_mut_ptr().copy_from(from.add(offset), size);
                            let operand = u64::from_le_bytes(operand);
                            atomic::reduce(to.add(offset), update, self.element, operand);
                        }
                    }
                }
            }
        }
    }
}

/// Rounds to nearest, with ties to even, as an H100's loads do.
fn round_to_tf32(bits: u32) -> u32 {
    const DROPPED: u32 = 13;
    if f32::from_bits(bits).is_nan() {
        return bits;
    }
    let half = (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1);
    (bits + half) >> DROPPED << DROPPED
}

//! Carries undefined bits between registers and memory.

use super::{Taint, TaintTracker, bits, clean, first_taint};
use crate::check::access_pattern::AccessPattern;
use crate::check::bitmap::Bitmap;
use crate::exec::{Batch, Block, BulkCopy, Segment};
use crate::ir::{Access, Instruction, Op, Update};
use crate::types::Space;

impl TaintTracker<'_> {
    /// Follows a batch between registers and memory. Unless that is local, `pattern` describes it.
    pub(in crate::check) fn access(
        &mut self,
        block: &Block<'_>,
        access: &Access,
        batch: &Batch,
        pattern: &AccessPattern,
    ) {
        let segment = &batch.segment;
        let instruction = &block.function.code[block.pc as usize];
        if segment.space == Space::Local {
            return self.access_local(block, access, batch, instruction);
        }
        let (reads, writes) = match instruction.op {
            Op::Load(_) => (true, false),
            Op::Warpgroup(_) => return,
            Op::Atomic(_, Update::Exchange) => (!instruction.dst.is_empty(), true),
            Op::Atomic(..) => (true, true),
            _ => (false, true),
        };
        let is_complete = |written: &Bitmap| written.contains_pattern(pattern, access.size);
        if reads && !self.written(block, segment).is_none_or(is_complete) {
            self.load(block, access, segment, pattern, instruction);
        }
        if writes {
            self.store(block, access, segment, pattern, instruction);
        }
    }

    /// Carries over which bytes are written. A reduction's result is defined where both sides were.
    pub(in crate::check) fn bulk_copy(&self, block: &Block<'_>, copy: &BulkCopy) {
        for piece in &copy.pieces {
            let Some(target) = self.written(block, copy.segment(piece.to)) else {
                continue;
            };
            if copy.reduction.is_none() {
                target.insert(piece.to..piece.to + piece.len);
            }
            let Some(from) = piece.from else { continue };
            let Some(source) = self.written(block, copy.segment(from)) else {
                continue;
            };
            if !source.contains_all(from..from + piece.len) {
                let is_missing = |&byte: &u64| source.members(from + byte, 1) == 0;
                for byte in (0..piece.len).filter(is_missing) {
                    target.remove(piece.to + byte..piece.to + byte + 1);
                }
            }
        }
    }

    /// `None` if all of the segment counts as written.
    pub(super) fn written<'s>(
        &'s self,
        block: &'s Block<'_>,
        segment: &Segment,
    ) -> Option<&'s Bitmap> {
        match segment.space {
            Space::Shared => Some(match &self.distributed {
                Some(cluster) => cluster.written(segment),
                None => &self.shared[segment.index as usize],
            }),
            Space::Param => None,
            _ => block.region(segment).written.as_deref(),
        }
    }

    /// The number by which a taint names a segment.
    pub(super) fn segment_index(&mut self, block: &Block<'_>, segment: &Segment) -> u32 {
        let known = |known: &(Segment, String)| known.0.start == segment.start;
        let index = self.segments.iter().position(known).unwrap_or_else(|| {
            self.segments.push((*segment, block.describe(segment)));
            self.segments.len() - 1
        });
        index as u32
    }

    #[cold]
    fn load(
        &mut self,
        block: &Block<'_>,
        access: &Access,
        segment: &Segment,
        pattern: &AccessPattern,
        at: &Instruction,
    ) {
        let index = self.segment_index(block, segment);
        let size = access.element.bytes();
        let mut elements = Vec::new();
        for skip in (0..u64::from(access.size)).step_by(size) {
            let mut taints = clean(block);
            for lane_access in pattern.lane_accesses() {
                let address = lane_access.address + skip;
                let written = self.written(block, segment);
                let present = written.map_or(!0, |written| written.members(address, size as u8));
                let missing = (0..size).filter(|byte| present >> byte & 1 == 0);
                let bits = missing.fold(0u64, |bits, byte| bits | 0xff << (8 * byte));
                taints[lane_access.lane as usize] = (bits != 0).then(|| Taint {
                    bits,
                    used_at: None,
                    segment: index,
                    address: address + u64::from(bits.trailing_zeros() / 8),
                    loaded_at: self.site(block),
                    loaded_by: lane_access.lane as u16,
                });
            }
            elements.push(taints);
        }
        if matches!(at.op, Op::Atomic(_, update) if !matches!(update, Update::Exchange)) {
            let elements: Vec<_> = elements.iter().map(Some).collect();
            return self.report_any(block, &elements, !0);
        }
        let lanes = pattern.lanes();
        for (&reg, taints) in at.dst.iter().zip(elements) {
            self.assign(block, reg, &lanes, |lane| taints[lane]);
        }
    }

    fn store(
        &self,
        block: &Block<'_>,
        access: &Access,
        segment: &Segment,
        pattern: &AccessPattern,
        at: &Instruction,
    ) {
        let written = self.written(block, segment);
        written.inspect(|written| written.insert_pattern(pattern, access.size));
        if self.registers.is_empty() || !matches!(at.op, Op::Store(_)) {
            return;
        }
        let size = access.element.bytes();
        for (&reg, skip) in at.src[1..].iter().zip((0..).step_by(size)) {
            let Some(taints) = self.taints(block, reg) else {
                continue;
            };
            for lane_access in pattern.lane_accesses() {
                let lane = lane_access.lane as usize;
                let stored = u64::MAX >> (64 - 8 * size);
                let Some(taint) = first_taint(&[Some(taints)], lane, stored) else {
                    continue;
                };
                if taint.used_at.is_some() {
                    self.report(block, lane, taint);
                    continue;
                }
                for byte in (0..size as u64).filter(|byte| taint.bits >> (8 * byte) & 0xff != 0) {
                    let address = lane_access.address + skip + byte;
                    written.inspect(|written| written.remove(address..address + 1));
                }
            }
        }
    }

    /// Local memory counts as written, but keeps the taints that are stored in it.
    fn access_local(
        &mut self,
        block: &Block<'_>,
        access: &Access,
        batch: &Batch,
        at: &Instruction,
    ) {
        if self.registers.is_empty() && self.local.is_empty() {
            return;
        }
        let size = access.element.bytes() as u64;
        let lanes = block.batch_lanes(batch);
        let key = |lane: usize, skip: u64| {
            let address = batch.segment.start + block.batch_offset(batch, lane);
            (lane, address + skip)
        };
        for (&reg, skip) in at.src[1..].iter().zip((0..).step_by(size as usize)) {
            let taints = self.registers.get(&(block.frame(), reg));
            for (lane, byte) in lanes
                .lanes()
                .flat_map(|lane| (0..size).map(move |b| (lane, b)))
            {
                let bits = bits(taints, lane) >> (8 * byte) & 0xff;
                match taints.and_then(|taints| taints[lane]).filter(|_| bits != 0) {
                    Some(taint) => self
                        .local
                        .insert(key(lane, skip + byte), Taint { bits, ..taint }),
                    None => self.local.remove(&key(lane, skip + byte)),
                };
            }
        }
        for (&reg, skip) in at.dst.iter().zip((0..).step_by(size as usize)) {
            let mut taints = clean(block);
            for lane in lanes.lanes() {
                let bytes = (0..size).filter_map(|byte| {
                    let taint = *self.local.get(&key(lane, skip + byte))?;
                    let bits = taint.bits << (8 * byte);
                    Some(Taint { bits, ..taint })
                });
                taints[lane] = bytes.reduce(|all, byte| Taint {
                    bits: all.bits | byte.bits,
                    ..all
                });
            }
            self.assign(block, reg, lanes, |lane| taints[lane]);
        }
    }
}

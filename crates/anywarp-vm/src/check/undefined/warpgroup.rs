//! Carries undefined values through a `wgmma`.
//!
//! An element of the result is undefined if anything is in its row of A or its column of B, or if it
//! was undefined and is added to. So a tile may have unwritten rows whose results are thrown away.

use super::{Taint, TaintTracker, Taints, clean, first_taint};
use crate::exec::{Bits, Block, Mask, OperandRead, PIECE_BYTES, WARP, warps_of};
use crate::ir::{SharedOperand, WARPGROUP_WARPS, WarpgroupProduct};
use crate::num::matrix::BAND;

impl TaintTracker<'_> {
    pub(in crate::check) fn multiply(
        &mut self,
        block: &Block<'_>,
        warpgroup: usize,
        multiply: &WarpgroupProduct,
        a: Option<&OperandRead>,
        b: &OperandRead,
    ) {
        let instruction = &block.function.code[block.pc as usize];
        let sources = multiply.sources(&instruction.src);
        let [warp_rows, _, _] = multiply.product.shape;
        let first_lane = warps_of(warpgroup).start * WARP;
        let columns = self.undefined_lines(block, first_lane, multiply.b, b);
        let mut rows = match a.zip(multiply.a) {
            Some((read, operand)) => self.undefined_lines(block, first_lane, operand, read),
            None => vec![None; WARPGROUP_WARPS * warp_rows],
        };
        if self.registers.is_empty() && rows.iter().chain(&columns).all(Option::is_none) {
            return;
        }
        let descriptors = [Some(sources.b_descriptor), sources.a_descriptor];
        let controls = descriptors
            .into_iter()
            .flatten()
            .chain([sources.accumulates]);
        let controls: Vec<_> = controls.map(|reg| self.taints(block, reg)).collect();
        self.report_any(block, &controls, !0);

        let mut lanes = Mask::default();
        warps_of(warpgroup).for_each(|warp| lanes.set_warp(warp, !0));
        let first_row = |lane: usize| (lane - first_lane) / WARP * warp_rows;
        let a_places = multiply.product.a.register_places();
        for (&reg, places) in multiply.a_sources(&instruction.src).iter().zip(a_places) {
            for lane in lanes.lanes() {
                let row = &mut rows[first_row(lane) + usize::from(places[0][lane % WARP].0)];
                *row = row.or(first_taint(&[self.taints(block, reg)], lane, !0));
            }
        }
        let accumulates = block.registers.lane(sources.accumulates, first_lane) != 0;
        let addends = &sources.fragments[multiply.a_registers()..];
        let element_bits = multiply.product.d.element.bits();
        let result = |(&addend, places): (_, &[[(u8, u16); WARP]])| {
            let addend = self.taints(block, addend).filter(|_| accumulates);
            let mut taints = clean(block);
            for lane in lanes.lanes() {
                for (places, part) in places.iter().zip(0..) {
                    let (row, column) = places[lane % WARP];
                    let bits = !(!0 << element_bits) << (part * element_bits);
                    let cause = first_taint(&[addend], lane, bits)
                        .or(rows[first_row(lane) + usize::from(row)])
                        .or(columns[usize::from(column)]);
                    let bits = bits | taints[lane].map_or(0, |taint| taint.bits);
                    let taint = cause.and_then(|cause| self.narrow(block, cause, bits, true));
                    taints[lane] = taint.or(taints[lane]);
                }
            }
            taints
        };
        let places = multiply.product.d.register_places();
        let results: Vec<Taints> = addends.iter().zip(places).map(result).collect();
        for (&reg, taints) in instruction.dst.iter().zip(results) {
            self.assign(block, reg, &lanes, |lane| taints[lane]);
        }
    }

    /// For each row of A, or each column of B, one of its bytes that nothing wrote.
    fn undefined_lines(
        &mut self,
        block: &Block<'_>,
        lane: usize,
        operand: SharedOperand,
        read: &OperandRead,
    ) -> Vec<Option<Taint>> {
        let mut lines = vec![None; read.core_matrices.len() / operand.depth * BAND];
        for (index, &offset) in read.core_matrices.as_flattened().iter().enumerate() {
            let address = read.segment.start + u64::from(offset);
            let written = self.written(block, &read.segment);
            let present = written.map_or(!0, |written| written.members(address, PIECE_BYTES as u8));
            for byte in Bits(!present & !(!0 << PIECE_BYTES)) {
                let within = if operand.transposed {
                    byte / 2
                } else {
                    index % BAND
                };
                let line = index / BAND / operand.depth * BAND + within;
                lines[line].get_or_insert_with(|| Taint {
                    bits: !0,
                    used_at: None,
                    segment: self.segment_index(block, &read.segment),
                    address: address + byte as u64,
                    loaded_at: self.site(block),
                    loaded_by: lane as u16,
                });
            }
        }
        lines
    }
}

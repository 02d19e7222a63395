//! Exchanges of matrix elements between the lanes of a warp.

use super::block::{Block, ExecResult};
use super::mask::WARP;
use super::registers::Registers;
use crate::ReportKind;
use crate::ir::{MatrixOp, Reg};
use crate::num::matrix::{BAND, Panels, WarpRegister, tile};
use crate::simd::Simd;

/// What matrix instructions work in. A block keeps it to reuse its memory.
#[derive(Default)]
pub(super) struct MatrixBuffers {
    pub panels: Panels,
    /// One warp's sources and results.
    pub sources: Vec<WarpRegister>,
    pub results: Vec<WarpRegister>,
}

#[inline(never)]
pub(super) fn execute(
    block: &mut Block<'_>,
    operation: &MatrixOp,
    dst: &[Reg],
    src: &[Reg],
) -> ExecResult {
    let active = &block.registers.active;
    if let Some(warp) = active.warps().find(|&warp| active.warp(warp) != u32::MAX) {
        let message = "a matrix instruction needs all 32 lanes of a warp together";
        let lane = active.in_warps(1 << warp).first();
        return Err(block.fault(ReportKind::Barrier, lane, message));
    }
    let registers = &mut block.registers;
    let MatrixBuffers {
        panels,
        sources,
        results,
    } = &mut block.matrices;
    fill_operands(registers, dst, src);
    sources.resize(src.len(), [0; WARP]);
    results.resize(dst.len(), [0; WARP]);
    for warp in registers.active.warps() {
        read_warp(registers, src, warp, sources);
        run_matrix(registers.simd, operation, panels, sources, results);
        write_warp(registers, dst, warp, results);
    }
    Ok(())
}

/// Prepares 32-bit registers to be read and written a warp at a time.
pub(super) fn fill_operands(registers: &mut Registers<'_>, dst: &[Reg], src: &[Reg]) {
    src.iter().for_each(|&reg| registers.fill(reg));
    dst.iter().for_each(|&reg| registers.make_varying(reg));
}

pub(super) fn read_warp(
    registers: &Registers<'_>,
    src: &[Reg],
    warp: usize,
    values: &mut [WarpRegister],
) {
    registers.simd.run(
        values,
        #[inline(always)]
        |_, values| {
            for (value, &reg) in values.iter_mut().zip(src) {
                *value = registers[reg].row.view()[warp];
            }
        },
    );
}

pub(super) fn write_warp(
    registers: &mut Registers<'_>,
    dst: &[Reg],
    warp: usize,
    values: &[WarpRegister],
) {
    registers.simd.run(
        registers.file.as_mut_slice(),
        #[inline(always)]
        |_, file| {
            for (value, &reg) in values.iter().zip(dst) {
                file[reg.index()].row.view_mut()[warp] = *value;
            }
        },
    );
}

/// Computes the destinations of one warp from its sources.
pub(crate) fn run_matrix(
    simd: Simd,
    operation: &MatrixOp,
    panels: &mut Panels,
    sources: &[WarpRegister],
    results: &mut [WarpRegister],
) {
    simd.run(
        results,
        #[inline(always)]
        |simd, results| match *operation {
            MatrixOp::Multiply(ref product) => product.run(simd, panels, sources, results),
            MatrixOp::RowsToFragments { transposed } => {
                for (matrix, result) in results.iter_mut().enumerate() {
                    let mut columns = [[0; BAND]; 4];
                    for (word, column) in columns.iter_mut().enumerate() {
                        *column = sources[word].as_chunks().0[matrix];
                    }
                    *result = simd.permute(&bytemuck::cast(columns), &tile::BY_ROW);
                    if transposed {
                        *result = tile::transpose(simd, result);
                    }
                }
            }
            MatrixOp::FragmentsToRows { transposed } => {
                for (matrix, mut source) in sources.iter().copied().enumerate() {
                    if transposed {
                        source = tile::transpose(simd, &source);
                    }
                    let columns = simd.permute(&source, &tile::BY_COLUMN);
                    for (result, column) in results.iter_mut().zip(columns.as_chunks::<BAND>().0) {
                        result.as_chunks_mut().0[matrix] = *column;
                    }
                }
            }
            MatrixOp::Transpose => results[0] = tile::transpose(simd, &sources[0]),
        },
    );
}

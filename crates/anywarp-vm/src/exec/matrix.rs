//! Exchanges of matrix elements between the lanes of a warp.

use std::array;

use super::block::{Block, ExecResult};
use super::mask::WARP;
use crate::ReportKind;
use crate::ir::{MatrixOp, Reg};
use crate::num::matrix::WarpRegister;

#[inline(never)]
pub(super) fn execute(
    block: &mut Block<'_>,
    operation: &MatrixOp,
    dst: &[Reg],
    src: &[Reg],
) -> ExecResult {
    let active = block.registers.active.clone();
    let mut results = vec![[0; WARP]; block.grid.shape.warps * dst.len()];
    for warp in active.warps() {
        if active.warp(warp) != u32::MAX {
            let message = "a matrix instruction needs all 32 lanes of a warp together";
            return Err(block.fault(
                ReportKind::Barrier,
                active.in_warps(1 << warp).first(),
                message,
            ));
        }
        let sources: Vec<_> = src
            .iter()
            .map(|&reg| block.registers.warp(reg, warp))
            .collect();
        run_matrix(
            operation,
            &sources,
            &mut results[warp * dst.len()..][..dst.len()],
        );
    }
    for (index, &reg) in dst.iter().enumerate() {
        block
            .registers
            .set_warps(reg, |warp| results[warp * dst.len() + index]);
    }
    Ok(())
}

/// Computes the destinations of one warp from its sources.
pub(crate) fn run_matrix(
    operation: &MatrixOp,
    sources: &[WarpRegister],
    results: &mut [WarpRegister],
) {
    match *operation {
        MatrixOp::Multiply(ref product) => product.run(sources, results),
        MatrixOp::RowsToFragments { transposed } => {
            for (matrix, result) in results.iter_mut().enumerate() {
                let element = |row, column| from_rows(sources, 8 * matrix + row, column);
                *result = array::from_fn(|lane| pair(lane / 4, lane % 4, transposed, element));
            }
        }
        MatrixOp::FragmentsToRows { transposed } => {
            for (word, result) in results.iter_mut().enumerate() {
                *result = array::from_fn(|lane| {
                    let matrix = &sources[lane / 8 % sources.len()];
                    let element = |row, column| from_fragment(matrix, row, column);
                    pair(lane % 8, word, transposed, element)
                });
            }
        }
        MatrixOp::Transpose => {
            let element = |row, column| from_fragment(&sources[0], row, column);
            results[0] = array::from_fn(|lane| pair(lane / 4, lane % 4, true, element));
        }
    }
}

/// A 16-bit element of the row that a lane holds in four registers.
fn from_rows(words: &[WarpRegister], lane: usize, column: usize) -> u64 {
    words[column / 2][lane] >> (column % 2 * 16) & 0xffff
}

/// A 16-bit element of a matrix with a row in each group of four lanes.
fn from_fragment(register: &WarpRegister, row: usize, column: usize) -> u64 {
    register[4 * row + column / 2] >> (column % 2 * 16) & 0xffff
}

/// Two adjacent elements of a row, of a matrix or of its transpose.
fn pair(row: usize, pair: usize, transposed: bool, element: impl Fn(usize, usize) -> u64) -> u64 {
    let at = |column| {
        if transposed {
            element(column, row)
        } else {
            element(row, column)
        }
    };
    at(2 * pair) | at(2 * pair + 1) << 16
}

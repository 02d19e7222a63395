//! The steps of a product that go through temporary memory.

use super::epilogue::{self, Destination, Epilogue, Output};
use super::problem::{Format, Input, Layout, Operand, PIECE_BYTES, Problem, load};
use crate::Result;
use crate::kernel::Arg;
use crate::prelude::*;

/// An operand in the form that the fast kernels take. Zeros fill its rows to whole pieces.
pub(super) struct Copy {
    memory: Buffer<u8>,
    layout: Layout,
    format: Format,
    is_k_major: bool,
}

impl Copy {
    /// `format` is the operand's own, or `f32`, or `f16` for fp8.
    pub(super) fn of(
        stream: &Stream,
        operand: Operand<'_>,
        batches: u32,
        format: Format,
    ) -> Result<Self> {
        let Layout { rows, columns, .. } = operand.layout;
        let columns = columns.next_multiple_of(PIECE_BYTES as u32 / format.bytes());
        let row_bytes = columns * format.bytes();
        let mut memory = stream.alloc(batches as usize * rows as usize * row_bytes as usize)?;
        pad::launch(stream, operand.as_input(), &mut memory, row_bytes, format)?;
        Ok(Self {
            memory,
            layout: Layout {
                rows,
                columns,
                stride: columns as usize,
            },
            format,
            is_k_major: operand.is_k_major,
        })
    }

    pub(super) fn operand(&self) -> Operand<'_> {
        Operand {
            memory: self.memory.slice(..),
            layout: self.layout,
            format: self.format,
            is_k_major: self.is_k_major,
        }
    }
}

/// Each thread writes one piece.
#[gpu_kernel(block_size = 256, threads = to.len() / PIECE_BYTES)]
fn pad(from: Input<'_>, to: &mut [u8], row_bytes: u32, format: Format) {
    launch_dependents();
    grid_dependency_wait();
    let at = PIECE_BYTES * (block_idx_x() as usize * 256 + thread_idx_x() as usize);
    if at >= to.len() {
        return;
    }
    let row = at / row_bytes as usize;
    let column = (at - row * row_bytes as usize) >> format.bytes().trailing_zeros();
    let (first, count) = (
        row * from.layout.stride + column,
        from.layout.columns as usize - column,
    );
    let piece: [u32; 4] = match format {
        Format::F32 => reinterpret(from.format.load_any::<4>(from.memory, first, count)),
        _ if format != from.format => {
            let values = from.format.load_any::<8>(from.memory, first, count);
            reinterpret(values.map(f16::from_f32))
        }
        Format::F16 | Format::Bf16 => reinterpret(load::<u16, 8>(from.memory, first, count)),
        _ => reinterpret(load::<u8, 16>(from.memory, first, count)),
    };
    to.view_mut::<u32>().store_vector(at / 4, piece);
}

/// Has `multiply` write each part of a product in `f32`, and then adds the parts up in a fixed order.
pub(super) fn in_parts(
    stream: &Stream,
    problem: Problem,
    mut c: Destination<'_>,
    epilogue: Arg<Epilogue<'_>>,
    multiply: impl FnOnce(Destination<'_>, Arg<Epilogue<'_>>) -> Result<()>,
) -> Result<()> {
    let columns = problem.n.next_multiple_of(4);
    let layout = Layout {
        rows: problem.m,
        columns,
        stride: columns as usize,
    };
    let mut parts = stream.alloc::<f32>(layout.index(problem.parts * problem.batches, 0, 0))?;
    multiply(
        Destination::new(parts.slice_mut(..), layout),
        epilogue::unchanged(),
    )?;
    gather::launch(stream, &parts, problem, c.as_output(), epilogue)
}

/// Each thread adds up four adjacent sums. A product is split only if it is small.
#[gpu_kernel(block_size = 128, threads = parts.len() / problem.parts as usize / 4)]
fn gather(parts: &[f32], problem: Problem, mut c: Output<'_>, epilogue: Epilogue<'_>) {
    launch_dependents();
    let columns = problem.n.next_multiple_of(4);
    let part_len = problem.batches * problem.m * columns;
    let first = 4 * (block_idx_x() * 128 + thread_idx_x());
    let (row, column) = (first / columns, first % columns);
    grid_dependency_wait();
    if first < part_len {
        let mut sums = [0.0; 4];
        // The loads of a round are all on their way before the first sum waits for one.
        #[unroll(1)]
        for round in (0..problem.parts).step_by(8) {
            let loaded: [[f32; 4]; 8] = std::array::from_fn(|i| match round + i as u32 {
                part if part < problem.parts => parts.load_vector(part * part_len + first),
                _ => [0.0; 4],
            });
            for terms in loaded {
                sums = std::array::from_fn(|i| sums[i] + terms[i]);
            }
        }
        c.store(epilogue, [row / problem.m, row % problem.m, column], sums);
    }
}

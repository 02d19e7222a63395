//! The steps of a product that go through temporary memory.

use super::epilogue::{self, Destination, Epilogue, Output};
use super::problem::{Format, Input, Layout, Operand, PIECE_BYTES, Problem};
use crate::Result;
use crate::kernel::Arg;
use crate::prelude::*;

/// An operand in the form that the tensor cores' kernels take. Zeros fill its rows to whole pieces.
pub(super) struct Copy {
    memory: Buffer<u8>,
    layout: Layout,
    format: Format,
    is_k_major: bool,
}

impl Copy {
    /// `format` is the operand's own, or else `f16` for fp8.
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
        pad::launch(
            stream,
            operand.as_input(),
            &mut memory,
            row_bytes,
            format != operand.format,
        )?;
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
fn pad(from: Input<'_>, to: &mut [u8], row_bytes: u32, widens: bool) {
    /// The `N` elements from `first` on, with zeros for those that are past the row's end.
    fn load<T: Number, const N: usize>(row: &[T], first: usize) -> [T; N] {
        std::array::from_fn(|i| row.get(first + i).copied().unwrap_or(T::ZERO))
    }

    let at = PIECE_BYTES * (block_idx_x() as usize * 256 + thread_idx_x() as usize);
    if at >= to.len() {
        return;
    }
    let (row, first) = (at / row_bytes as usize, at % row_bytes as usize);
    let size = from.format.bytes() as usize;
    let row =
        &from.memory[row * from.layout.stride * size..][..from.layout.columns as usize * size];
    let piece: [u32; 4] = match from.format {
        Format::E4m3 if widens => {
            reinterpret(load::<f8e4m3, 8>(row.view(), first / 2).map(|it| it.cast::<f16>()))
        }
        Format::E4m3 => reinterpret(load::<u8, 16>(row, first)),
        _ => reinterpret(load::<u16, 8>(row.view(), first / 2)),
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
        for part in 0..problem.parts {
            let terms = parts.load_vector::<4>(part * part_len + first);
            sums = std::array::from_fn(|i| sums[i] + terms[i]);
        }
        c.store(epilogue, [row / problem.m, row % problem.m, column], sums);
    }
}

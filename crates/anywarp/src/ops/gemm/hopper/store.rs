//! From a consumer's sums to the output.
//!
//! Each warp has 16 rows of sums. It writes 128 bytes of each row into a *slot* in shared memory, and
//! starts a copy of that. With two slots it need not wait for the copy, or for any other warp.

use super::{Pool, STAGE_SLABS};
use crate::ops::gemm::epilogue::Epilogue;
use crate::ops::gemm::problem::{Format, Layout, Problem};
use crate::prelude::*;

/// The output, as the bytes of its matrices.
#[gpu]
pub(super) enum Sink<'a> {
    Tensor(TensorMapMut<'a, u8, 3, 16, 128>),
    /// No tensor map can describe it, so the warp copies its slots itself.
    Misaligned(&'a mut [u8], Layout),
}

#[gpu]
impl Sink<'_> {
    pub(super) fn prefetch(&self) {
        if let Self::Tensor(map) = self {
            map.prefetch();
        }
    }
}

#[gpu]
type Slot = SharedTile<u8, 16, 128>;

#[gpu]
pub(super) struct Storer<'a> {
    sink: Sink<'a>,
    format: Format,
    epilogue: Epilogue<'a>,
    /// Where the consumer's threads share the bias of a tile's columns.
    bias: &'a mut [f32; 256],
    group: u32,
    /// The warp's index in its warpgroup.
    warp: u32,
    /// How many slots the warp has filled so far.
    filled: u32,
}

#[gpu]
impl<'a> Storer<'a> {
    pub(super) fn new(
        sink: Sink<'a>,
        format: Format,
        epilogue: Epilogue<'a>,
        [group, warp]: [u32; 2],
        bias: &'a mut [f32; 256],
    ) -> Self {
        Self {
            sink,
            format,
            epilogue,
            bias,
            group,
            warp,
            filled: 0,
        }
    }

    /// This thread's two of the 256 biases from `left` on. They arrive while the tile is multiplied.
    pub(super) fn fetch_bias(&self, left: u32) -> [f32; 2] {
        let Some(bias) = self.epilogue.bias else {
            return [0.0; 2];
        };
        let first = left + thread_idx_x() % 128 * 2;
        [first, first + 1].map(|column| self.format.load_float(bias, column as usize))
    }

    /// Finishes and stores the sums whose first is at this matrix, row and column of the output.
    pub(super) fn store<const SUMS: usize>(
        &mut self,
        pool: &mut Pool,
        problem: Problem,
        [matrix, top, left]: [u32; 3],
        bias: [f32; 2],
        sums: [f32; SUMS],
    ) {
        if self.epilogue.bias.is_some() {
            named_barrier_sync(1 + self.group, 128);
            self.bias.store_vector(thread_idx_x() % 128 * 2, bias);
            named_barrier_sync(1 + self.group, 128);
        }
        let row = top + 16 * self.warp;
        if row >= problem.m {
            return;
        }
        // The sums move down the registers, so that this loop's long body is there only once.
        let mut rest = sums;
        #[unroll(1)]
        for first in (0..2 * SUMS as u32).step_by(64) {
            if left + first >= problem.n {
                break;
            }
            let values = self.finish(first, std::array::from_fn(|i| rest[i]));
            rest = std::array::from_fn(|i| rest[if i + 32 < SUMS { i + 32 } else { i }]);
            let at = [matrix, row, (left + first) * self.format.bytes()];
            match self.format {
                Format::F32 => self.store_singles(pool, at, values),
                Format::F16 => self.store_halves::<f16>(pool, at, values),
                _ => self.store_halves::<bf16>(pool, at, values),
            }
        }
    }

    /// Applies the epilogue to the thread's sums in the 64 columns from `first` on.
    fn finish(&self, first: u32, sums: [f32; 32]) -> [f32; 32] {
        let mut values = sums.map(|sum| sum * self.epilogue.scale);
        if self.epilogue.bias.is_some() {
            for j in 0..8 {
                let bias = self
                    .bias
                    .load_vector::<2>(first % 256 / 64 * 64 + 8 * j + lane_idx() % 4 * 2);
                for i in 0..4 {
                    values[4 * j + i] += bias[i % 2];
                }
            }
        }
        self.epilogue.activation.apply(values)
    }

    fn store_halves<H: Half>(&mut self, pool: &mut Pool, at: [u32; 3], values: [f32; 32]) {
        let slot = self.take_slot(pool);
        for j in 0..4 {
            let pair =
                |i: usize| Half2::<H>::from_f32(values[8 * j + 2 * i], values[8 * j + 2 * i + 1]);
            let words = std::array::from_fn(|i| pair(i).to_bits());
            slot.stmatrix::<4>(lane_idx() % 16, 32 * j as u32 + lane_idx() / 16 * 16, words);
        }
        self.send(slot, at);
    }

    fn store_singles(&mut self, pool: &mut Pool, [matrix, row, byte]: [u32; 3], values: [f32; 32]) {
        for half in 0..2 {
            let slot = self.take_slot(pool);
            for pair in 0..8 {
                let (row, column) = (
                    lane_idx() / 4 + pair % 2 * 8,
                    pair / 2 * 8 + lane_idx() % 4 * 2,
                );
                let values = values.load_vector::<2>(16 * half + 2 * pair);
                slot.view_mut::<f32, 16, 32>().store(row, column, values);
            }
            self.send(slot, [matrix, row, byte + 128 * half]);
        }
    }

    /// The warp's next slot, once the last copy from it has read it. Slots are at the pool's end.
    fn take_slot<'p>(&mut self, pool: &'p mut Pool) -> &'p mut Slot {
        bulk_wait_read::<1>();
        warp_sync();
        let index = 2 * (4 * self.group + self.warp) + self.filled % 2;
        self.filled += 1;
        pool.part_mut(64 * STAGE_SLABS + 16 * index, 0)
    }

    fn send(&mut self, slot: &Slot, at: [u32; 3]) {
        // These limits change nothing, and prove the copy's checks.
        let [matrix, row, byte] = at.map(|it| it % (1 << 30));
        let at = [matrix, row, byte / 128 * 128];
        fence_proxy_async();
        warp_sync();
        match &mut self.sink {
            Sink::Tensor(map) => {
                if elect_one() {
                    map.store(at, slot);
                    bulk_commit();
                }
            }
            Sink::Misaligned(memory, layout) => copy_out(slot, memory, *layout, self.format, at),
        }
    }
}

/// Copies a slot to these coordinates two bytes at a time, leaving out what is outside the matrix.
#[gpu]
fn copy_out(
    slot: &Slot,
    memory: &mut [u8],
    layout: Layout,
    format: Format,
    [matrix, top, byte]: [u32; 3],
) {
    let (slot, memory) = (slot.view::<u16, 16, 64>(), memory.view_mut::<u16>());
    let size = format.bytes() / 2;
    #[unroll(4)]
    for pass in 0..32 {
        let index = 32 * pass + lane_idx();
        let (row, column) = (top + index / 64, byte / 2 + index % 64);
        let start = layout.index(matrix, row, 0) * size as usize;
        if (row < layout.rows) & (column < layout.columns * size)
            && let Some(place) = memory.get_mut(start + column as usize)
        {
            [*place] = slot.load(index / 64 % 16, index % 64);
        }
    }
}

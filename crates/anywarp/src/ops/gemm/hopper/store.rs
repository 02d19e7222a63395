//! From a consumer's sums to the output.
//!
//! Each warp has 16 rows of sums. It writes 128 bytes of each row into a *slot* in shared memory, and
//! starts a copy of that. It never waits for another warp, and with two slots not for that copy either.

use super::Pool;
use super::slot::{Slot, copy_in, copy_out, place_of_halves, place_of_singles, slot};
use crate::ops::gemm::epilogue::{Activation, Epilogue, Output};
use crate::ops::gemm::problem::Format;
use crate::prelude::*;

/// The output, as the bytes of its matrices.
#[gpu]
pub(super) enum Sink<'a> {
    Tensor(TensorMapMut<'a, u8, 3, 16, 128>),
    /// The warp copies its slots itself. That is for an output that is read too or is misaligned, and for
    /// tiles that end within a slot.
    Direct(Output<'a>),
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
pub(super) struct Storer<'a> {
    sink: Sink<'a>,
    format: Format,
    /// Those of an element.
    bytes: u32,
    epilogue: Epilogue<'a>,
    /// Where the consumer's threads share the bias of a tile's columns.
    bias: &'a mut [f32; 256],
    group: u32,
    /// The warp's index in its warpgroup.
    warp: u32,
    /// How many slots the warp has.
    slots: u32,
    /// How many slots the warp has filled so far.
    filled: u32,
    /// The byte of the output's rows at which the current tile ends.
    end: u32,
}

#[gpu]
impl<'a> Storer<'a> {
    pub(super) fn new(
        sink: Sink<'a>,
        format: Format,
        epilogue: Epilogue<'a>,
        [group, warp]: [u32; 2],
        slots: u32,
        bias: &'a mut [f32; 256],
    ) -> Self {
        Self {
            sink,
            format,
            bytes: if format == Format::F32 { 4 } else { 2 },
            epilogue,
            bias,
            group,
            warp,
            slots,
            filled: 0,
            end: 0,
        }
    }

    /// This thread's two of the 256 biases from `left` on. They arrive while the tile is multiplied.
    pub(super) fn fetch_bias(&self, left: u32) -> [f32; 2] {
        let Some(bias) = self.epilogue.bias else {
            return [0.0; 2];
        };
        let first = left + thread_idx_x() % 128 * 2;
        self.format.load_floats::<2>(bias, first as usize, 2)
    }

    /// Finishes and stores the sums whose first is at this matrix, row and column of the output.
    /// Those from the row `bottom` and the column `right` on are not wanted.
    pub(super) fn store<const SUMS: usize>(
        &mut self,
        pool: &mut Pool,
        [matrix, top, left]: [u32; 3],
        [bottom, right]: [u32; 2],
        bias: [f32; 2],
        sums: [f32; SUMS],
    ) {
        if self.epilogue.bias.is_some() {
            named_barrier_sync(1 + self.group, 128);
            self.bias.store_vector(thread_idx_x() % 128 * 2, bias);
            named_barrier_sync(1 + self.group, 128);
        }
        let row = top + 16 * self.warp;
        if row >= bottom {
            return;
        }
        self.end = right * self.bytes;
        let Epilogue {
            scale,
            beta,
            bias,
            activation,
        } = self.epilogue;
        let is_plain =
            bias.is_none() & (beta == 0.0) & (activation == Activation::None) & (self.bytes == 2);
        let scaled = |first: usize| -> [f32; 32] {
            std::array::from_fn(|i| sums[(first + i) % SUMS] * scale)
        };
        // This loop's long body is there only once, so it cannot index the sums' registers.
        #[unroll(1)]
        for first in (0..right.saturating_sub(left)).step_by(64) {
            let mut values = match first {
                0 => scaled(0),
                _ if SUMS == 64 => scaled(32),
                64 => scaled(32),
                128 => scaled(64),
                _ => scaled(96),
            };
            let at = [matrix, row, (left + first) * self.bytes];
            // One jump skips all of this. Each further one would wait for memory if the code is not cached.
            if !is_plain {
                values = self.finish(pool, at, first, values);
                if self.format == Format::F32 {
                    self.store_singles(pool, at, values);
                    continue;
                }
            }
            self.store_halves(pool, at, values);
        }
    }

    /// Applies the rest of the epilogue to the thread's scaled sums in the 64 columns from `first` on.
    fn finish(
        &mut self,
        pool: &mut Pool,
        at: [u32; 3],
        first: u32,
        mut values: [f32; 32],
    ) -> [f32; 32] {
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
        if self.epilogue.beta != 0.0 {
            let old = self.load_old(pool, at);
            values = std::array::from_fn(|i| fma(self.epilogue.beta, old[i], values[i]));
        }
        self.epilogue.activation.apply(values)
    }

    /// What the output holds in the places of the thread's sums.
    fn load_old(&mut self, pool: &mut Pool, [matrix, row, byte]: [u32; 3]) -> [f32; 32] {
        let mut old = [0.0; 32];
        let Sink::Direct(output) = &self.sink else {
            return old;
        };
        let slot = slot(pool, 4 * self.group + self.warp, 0);
        copy_in(slot, output, [matrix, row, byte], self.end);
        if self.format == Format::F32 {
            for half in 0..2 {
                if half == 1 {
                    copy_in(slot, output, [matrix, row, byte + 128], self.end);
                }
                for pair in 0..8 {
                    let [row, column] = place_of_singles(pair);
                    let singles = slot.view::<f32, 16, 32>().load::<2>(row, column);
                    old.store_vector(16 * half + 2 * pair, singles);
                }
            }
            return old;
        }
        let words: [[u32; 4]; 4] = std::array::from_fn(|j| {
            let [row, byte] = place_of_halves(j as u32);
            slot.ldmatrix::<4>(row, byte)
        });
        match self.format {
            Format::F16 => reinterpret::<[f16; 32]>(words).map(|it| it.to_f32()),
            _ => reinterpret::<[bf16; 32]>(words).map(|it| it.to_f32()),
        }
    }

    fn store_halves(&mut self, pool: &mut Pool, at: [u32; 3], values: [f32; 32]) {
        let words = match self.format {
            Format::F16 => pack::<f16>(values),
            _ => pack::<bf16>(values),
        };
        let slot = self.take_slot(pool);
        for j in 0..4 {
            let [row, byte] = place_of_halves(j);
            slot.stmatrix::<4>(row, byte, words.load_vector::<4>(4 * j));
        }
        self.send(slot, at);
    }

    fn store_singles(&mut self, pool: &mut Pool, [matrix, row, byte]: [u32; 3], values: [f32; 32]) {
        for half in 0..2 {
            if byte + 128 * half >= self.end {
                return;
            }
            let slot = self.take_slot(pool);
            for pair in 0..8 {
                let [row, column] = place_of_singles(pair);
                let values = values.load_vector::<2>(16 * half + 2 * pair);
                slot.view_mut::<f32, 16, 32>().store(row, column, values);
            }
            self.send(slot, [matrix, row, byte + 128 * half]);
        }
    }

    /// The warp's next slot, once the last copy from it has read it.
    fn take_slot<'p>(&mut self, pool: &'p mut Pool) -> &'p mut Slot {
        match self.slots {
            1 => bulk_wait_read::<0>(),
            _ => bulk_wait_read::<1>(),
        }
        warp_sync();
        self.filled += 1;
        slot(
            pool,
            4 * self.group + self.warp,
            self.filled & (self.slots - 1),
        )
    }

    fn send(&mut self, slot: &Slot, at: [u32; 3]) {
        // These limits change nothing, and prove the copy's checks.
        let [matrix, row, byte] = at.map(|it| it % (1 << 30));
        let at = [matrix, row, byte / 16 * 16];
        match &mut self.sink {
            Sink::Tensor(map) => {
                fence_proxy_async();
                warp_sync();
                if elect_one() {
                    map.store(at, slot);
                    bulk_commit();
                }
            }
            Sink::Direct(output) => {
                warp_sync();
                copy_out(slot, output, at, self.end);
            }
        }
    }
}

#[gpu]
fn pack<H: Half>(values: [f32; 32]) -> [u32; 16] {
    std::array::from_fn(|i| Half2::<H>::from_f32(values[2 * i], values[2 * i + 1]).to_bits())
}

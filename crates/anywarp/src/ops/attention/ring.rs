//! Copies of tiles into shared memory, and the queue by which the producer hands them to the consumers.

use super::tiles::{OwnTile, PRODUCER, Pieces, Place, sync_consumer};
use crate::ops::rows::Rows;
use crate::prelude::*;

#[gpu]
pub(super) const STAGES: u32 = 2;

/// A matrix as heads, rows and elements.
#[gpu]
pub(super) type HeadMap<'a, T, const R: usize, const D: usize> = TensorMap<'a, T, 3, R, D>;

/// Has a warpgroup start to fill a tile. Row `r` of the first `rows` comes from `source[start_of(r)..]`,
/// which every lane asks for at once, for each of its [`Pieces`] in turn. The other rows, and the columns from `columns` on, become zero.
///
/// # Safety
///
/// Those rows must have `columns` elements in `source`, and start and end at multiples of 16 bytes.
#[gpu]
unsafe fn copy_tile<T: Half, const SM: u32, const R: usize, const D: usize, const UNROLL: u32>(
    tile: &mut SharedTile<T, R, D>,
    source: &[T],
    [rows, columns]: [u32; 2],
    mut start_of: impl FnMut(u32) -> usize,
) {
    let pieces = Pieces::<R, D>::own();
    let column = pieces.column;
    #[unroll(UNROLL)]
    for row in pieces.rows() {
        let (exists, from) = (
            (row < rows) & (column < columns),
            start_of(row) + column as usize,
        );
        // SAFETY: it reads only from the rows that the caller vouches for.
        unsafe {
            if SM >= 80 {
                let to = tile.vector_mut::<8>(row, column);
                to.cp_async_or_zero_unchecked::<8>(0, source, from, 8 * u32::from(exists));
            } else {
                let words: [u32; 4] = match exists {
                    true => reinterpret(source.load_vector_unchecked::<8>(from)),
                    false => [0; 4],
                };
                tile.store::<8>(row, column, reinterpret(words));
            }
        }
    }
}

/// Has a consumer start to fill a tile of its own.
///
/// # Safety
///
/// The place must be within the matrix, whose heads must start and end at multiples of 16 bytes.
#[gpu]
pub(super) unsafe fn copy_own<T: Half, const SM: u32, const D: usize>(
    tile: &mut OwnTile<T, D>,
    from: &Rows<T>,
    place: Place,
) {
    let pieces = Pieces::<64, D>::own();
    let mut next = from.offset(place.row + pieces.first, place.head * place.head_dim);
    let start_of = |_| {
        let start = next;
        next += from.offset(pieces.step, 0);
        start
    };
    // SAFETY: the caller vouches for the rows.
    unsafe {
        copy_tile::<T, SM, 64, D, 16>(tile, from.data, [place.rows, place.head_dim], start_of)
    };
}

/// Waits for this thread's copies. The producer must not end before them.
#[gpu]
fn finish_copies<const SM: u32>() {
    if SM >= 80 {
        cp_async_commit();
        cp_async_wait::<0>();
    }
}

/// Waits until a consumer's copies into its own tiles can be multiplied.
#[gpu]
pub(super) fn finish_own_copies<const SM: u32>() {
    finish_copies::<SM>();
    if SM == 90 {
        fence_proxy_async();
    }
    sync_consumer();
}

/// A queue of tiles from the producer to both consumers. Each side counts its steps from 0.
///
/// With a map, whole tiles are copied by the hardware. A tile that would reach past its sequence's end
/// is still copied by threads, since what lies there may be NaN.
#[gpu]
pub(super) struct Ring<'a, T, const SM: u32, const R: usize, const D: usize> {
    has_map: bool,
    tiles: &'a mut [SharedTile<T, R, D>; STAGES as usize],
    filled: &'a [Mbarrier; STAGES as usize],
    released: &'a [Mbarrier; STAGES as usize],
    /// sm_75 has no `Mbarrier`, and uses the named barriers from this one on.
    first_name: u32,
}

// `Mbarrier`'s methods need sm_90, so this uses the instructions that sm_80 has.
#[gpu]
impl<'a, T: Half, const SM: u32, const R: usize, const D: usize> Ring<'a, T, SM, R, D> {
    /// A ring for each of two matrices. A `bar_sync` must follow.
    pub(super) fn pair(maps: &[Option<HeadMap<T, R, D>>; 2]) -> [Self; 2] {
        let [first, second] = shared_mem![[[Mbarrier; STAGES as usize]; 2]; 2];
        // The block and its consumers have the first three names.
        [
            Self::new(&maps[0], first, 3),
            Self::new(&maps[1], second, 3 + 2 * STAGES),
        ]
    }

    fn new(
        map: &Option<HeadMap<T, R, D>>,
        [filled, released]: &'a mut [[Mbarrier; STAGES as usize]; 2],
        first_name: u32,
    ) -> Self {
        if SM >= 80 && thread_idx_x() == 128 * PRODUCER {
            if SM == 90
                && let Some(map) = map
            {
                map.prefetch();
            }
            for stage in 0..STAGES {
                // Each of the producer's threads arrives, and on sm_90 its first also announces bytes.
                init::<SM>(&mut filled[stage], 128 + u32::from(SM == 90));
                init::<SM>(&mut released[stage], 8);
            }
        }
        Self {
            has_map: map.is_some(),
            tiles: shared_mem![SharedTile<T, R, D>; STAGES as usize],
            filled,
            released,
            first_name,
        }
    }

    /// The names of a step's barriers `filled` and `released`.
    fn names(&self, step: u32) -> [u32; 2] {
        [0, STAGES].map(|offset| self.first_name + offset + step % STAGES)
    }

    /// Waits until the consumers have released the tile that this step reuses.
    pub(super) fn reserve(&self, step: u32) {
        if SM >= 80 {
            // The phase before the first counts as complete.
            wait_for::<SM>(&self.released[step % STAGES], step / STAGES + 1);
        } else if step >= STAGES {
            named_barrier_sync(self.names(step)[1], 384);
        }
    }

    /// The producer calls this after its last step, with the number of its steps.
    pub(super) fn close(&self, steps: u32) {
        finish_copies::<SM>();
        if SM < 80 {
            // The consumers' last arrivals must not be left waiting.
            (steps..steps + STAGES).for_each(|step| self.reserve(step));
        }
    }

    /// Starts to fill a reserved tile with one head of the `size[0]` rows that a sequence has from `row` on.
    ///
    /// # Safety
    ///
    /// As for [`copy_tile`].
    pub(super) unsafe fn fill_from_matrix(
        &mut self,
        step: u32,
        (from, map): (&Rows<T>, &Option<HeadMap<T, R, D>>),
        [head, row]: [u32; 2],
        size: [u32; 2],
    ) {
        if SM == 90
            && let Some(map) = map
            && size[0] >= R as u32
        {
            let (tile, filled) = (&mut self.tiles[step % STAGES], &self.filled[step % STAGES]);
            if thread_idx_x() % 128 == 0 {
                filled.arrive_expect(tile.size_in_bytes());
                map.load([head, row, 0], tile, filled);
            }
            return self.publish(step);
        }
        // SAFETY: the caller vouches for the rows.
        unsafe {
            self.fill(step, from.data, size, |it| {
                from.offset(row + it, head * size[1])
            })
        };
    }

    /// Starts to fill a reserved tile as [`copy_tile`] does.
    ///
    /// # Safety
    ///
    /// As for that function.
    pub(super) unsafe fn fill(
        &mut self,
        step: u32,
        source: &[T],
        size: [u32; 2],
        start_of: impl Fn(u32) -> usize,
    ) {
        // Unrolled further, its addresses would not fit the producer's registers.
        // SAFETY: the caller vouches for the rows.
        unsafe {
            copy_tile::<T, SM, R, D, 2>(&mut self.tiles[step % STAGES], source, size, start_of)
        };
        if SM == 90 && thread_idx_x() % 128 == 0 {
            self.filled[step % STAGES].arrive();
        }
        self.publish(step);
    }

    /// Arrives once all of this thread's copies have ended.
    fn publish(&self, step: u32) {
        if SM < 80 {
            return named_barrier_arrive(self.names(step)[0], 384);
        }
        // SAFETY: the barrier is initialised, and expects each thread of the producer.
        unsafe {
            ptx_asm!(
                "cp.async.mbarrier.arrive.noinc.shared.b64 [{}];",
                in(shared) &self.filled[step % STAGES],
                requires(sm_80),
            );
        }
    }

    /// Waits for a tile, from whose first row on its sequence has `rows` rows.
    pub(super) fn acquire(&self, step: u32, rows: u32) -> &SharedTile<T, R, D> {
        match SM {
            75 => named_barrier_sync(self.names(step)[0], 384),
            _ => wait_for::<SM>(&self.filled[step % STAGES], step / STAGES),
        }
        if SM == 90 && !(self.has_map & (rows >= R as u32)) {
            fence_proxy_async();
        }
        &self.tiles[step % STAGES]
    }

    /// Each warp of the consumers calls this when its products with a step's tile have ended.
    pub(super) fn release(&self, step: u32) {
        if SM < 80 {
            return named_barrier_arrive(self.names(step)[1], 384);
        }
        warp_sync();
        if lane_idx() == 0 {
            // SAFETY: the barrier is initialised, and expects each warp of the consumers.
            unsafe {
                ptx_asm!(
                    "mbarrier.arrive.shared.b64 _, [{}];",
                    in(shared) &self.released[step % STAGES],
                    requires(sm_80, ptx = 7.1),
                );
            }
        }
    }
}

#[gpu]
fn init<const SM: u32>(barrier: &mut Mbarrier, arrivals: u32) {
    if SM == 90 {
        return barrier.init(arrivals);
    }
    // SAFETY: it writes only the barrier.
    unsafe {
        ptx_asm!("mbarrier.init.shared.b64 [{}], {};", in(shared) barrier, in(reg) arrivals, requires(sm_80))
    };
}

#[gpu]
fn wait_for<const SM: u32>(barrier: &Mbarrier, phase: u32) {
    if SM == 90 {
        return barrier.wait(phase);
    }
    let _is_complete: bool;
    // SAFETY: it only reads the barrier.
    unsafe {
        ptx_asm!(
            "mbarrier.test_wait.parity.shared.b64 {}, [{}], {};",
            out(reg) _is_complete,
            in(shared) barrier,
            in(reg) phase % 2,
            options(until_true),
            requires(sm_80, ptx = 7.1),
        );
    }
}

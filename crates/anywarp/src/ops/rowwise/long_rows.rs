//! The norms and the softmax of rows that a team of threads keeps in registers.
//!
//! The whole vectors stay there as they were loaded, and are converted anew for each use. So a thread has
//! as many bytes in flight with halves as with `f32`. The few elements before and after the vectors are
//! read again from the cache.
//!
//! The results are stored as whole vectors too, at any alignment. If they start at other columns than
//! the input's, that is read again from the cache.
//!
//! A segment's bounds and alignment are checked once. Checking each access as well would take more
//! instructions and registers than the arithmetic does, and the kernel would no longer keep up with memory.

use std::array;

use super::placement::{Placement, Run, Span, narrowed, widened};
use super::segment::{BLOCK, HELD, Partition, Segment, Team};
use super::statistics::{Affine, Scaling, Share, Statistics};
use super::vector_len;
use crate::kernel::Writable;
use crate::ops::error::Check;
use crate::ops::{Matrix, MatrixMut, Result};
use crate::prelude::*;

pub(super) fn launch<T: Float>(
    check: Check,
    stream: &Stream,
    x: Matrix<T>,
    mut y: MatrixMut<T>,
    scaling: Scaling,
    affine: Option<Arg<Affine<T>>>,
) -> Result<()> {
    let partition = Partition::new::<T>(check, &stream.device(), x.shape())?;
    let mut board = None;
    if partition.segments > 1 {
        stream.fill(board.insert(stream.alloc(partition.teams as usize)?), 0)?;
    }
    let of_y = Placement::of_output(&y);
    let of_x = Placement::of(x);
    let of_weights = affine.as_ref().and_then(|it| Some([it.gain.1, it.bias?.1]));
    let is_aligned = of_weights.is_some_and(|[of_gain, of_bias]| {
        [of_x, of_y, of_gain, of_bias]
            .into_iter()
            .all(Placement::is_aligned::<T>)
    });
    Ok(
        scale_segments::select(vector_len::<T>(), of_weights.is_some(), is_aligned).launch_on(
            stream,
            partition.blocks,
            (&x.data(), of_x),
            (&mut y.data_mut(), of_y),
            board.as_mut().map(|it| it as &mut dyn Writable<u64>),
            partition,
            scaling,
            affine,
        )?,
    )
}

/// A bias has instances of its own, since it needs more registers unless all the rows are known to be aligned.
#[gpu_kernel(
    block_size = BLOCK,
    min_blocks = if HAS_BIAS && !IS_ALIGNED { 3 } else { 4 },
    instances = [
        <f32, 4, false, false>, <f32, 4, true, false>, <f32, 4, true, true>,
        <f16, 8, false, false>, <f16, 8, true, false>, <f16, 8, true, true>,
        <bf16, 8, false, false>, <bf16, 8, true, false>, <bf16, 8, true, true>,
    ],
)]
fn scale_segments<T: Float, const V: usize, const HAS_BIAS: bool, const IS_ALIGNED: bool>(
    x: (&[T], Placement),
    (y, of_y): (&mut [T], Placement),
    mut board: Option<&mut [u64]>,
    partition: Partition,
    scaling: Scaling,
    affine: Option<Affine<'_, T>>,
) {
    launch_dependents();
    let segment = Segment::of_this_thread(partition);
    grid_dependency_wait();
    let vectors = Vectors::<T, V>::load(segment.team, segment.within(x).known::<IS_ALIGNED>());
    let mut statistics = Statistics {
        centre: 0.0,
        total: 0.0,
    };
    if segment.measures {
        statistics = scaling.measure(&vectors, segment.len);
        if let Some(board) = &mut board {
            segment.post(board, statistics);
        }
    }
    if !segment.stores {
        return;
    }
    if let Some(board) = board {
        statistics = scaling.merge(segment, board);
    }
    let (centre, factor) = (
        statistics.centre,
        scaling.factor(statistics, segment.columns()),
    );
    let y = segment.within_mut(y, of_y).known::<IS_ALIGNED>();
    // Each operator gets a loop of its own. In a shared one, the others' steps would still take time.
    if let Some(affine) = affine {
        let linear = Linear {
            centre,
            factor,
            gain: segment.within(affine.gain).known::<IS_ALIGNED>(),
            bias: match HAS_BIAS {
                true => Some(segment.within(affine.bias.unwrap()).known::<IS_ALIGNED>()),
                false => None,
            },
        };
        vectors.store(y, linear);
    } else if !HAS_BIAS {
        vectors.store(y, Exponential { centre, factor });
    }
}

/// What turns a segment's values into results.
#[gpu]
trait Epilogue<T> {
    /// `load` takes a run that is as long as the segment, and gives its elements in the values' columns.
    fn apply<const N: usize>(
        &self,
        values: [f32; N],
        load: impl Fn(Run<&[T]>) -> [f32; N],
    ) -> [f32; N];
}

#[gpu]
struct Exponential {
    centre: f32,
    factor: f32,
}

#[gpu]
impl<T> Epilogue<T> for Exponential {
    fn apply<const N: usize>(
        &self,
        values: [f32; N],
        _: impl Fn(Run<&[T]>) -> [f32; N],
    ) -> [f32; N] {
        Scaling::Softmax.apply(values, self.centre, self.factor)
    }
}

#[gpu]
struct Linear<'a, T> {
    centre: f32,
    factor: f32,
    gain: Run<&'a [T]>,
    bias: Option<Run<&'a [T]>>,
}

#[gpu]
impl<T: Float> Epilogue<T> for Linear<'_, T> {
    fn apply<const N: usize>(
        &self,
        values: [f32; N],
        load: impl Fn(Run<&[T]>) -> [f32; N],
    ) -> [f32; N] {
        let (centre, factor, gain) = (self.centre, self.factor, load(self.gain));
        let Some(bias) = self.bias else {
            return array::from_fn(|i| values[i] * factor * gain[i]);
        };
        let bias = load(bias);
        array::from_fn(|i| fma((values[i] - centre) * factor, gain[i], bias[i]))
    }
}

/// One thread's share of a segment.
#[gpu]
struct Vectors<'a, T, const V: usize> {
    team: Team,
    x: Run<&'a [T]>,
    span: Span<V>,
    /// How many vectors the thread has.
    count: u32,
    /// Vectors that are a team's worth of vectors apart.
    words: [[u32; 4]; HELD],
}

#[gpu]
impl<'a, T: Float, const V: usize> Vectors<'a, T, V> {
    fn load(team: Team, x: Run<&'a [T]>) -> Self {
        let span = x.span::<V>(x.elements.len() as u32);
        let for_others = team.size - 1 - team.member;
        let mut own = Self {
            team,
            x,
            span,
            count: ((span.tail - span.head) / V as u32 + for_others) >> team.size.trailing_zeros(),
            words: [[0; 4]; HELD],
        };
        #[unroll]
        for k in 0..HELD {
            if (k as u32) < own.count {
                // SAFETY: the thread's vectors are among those of the span.
                let vector = unsafe { x.elements.load_vector_unchecked::<V>(own.start_of(k)) };
                own.words[k] = reinterpret(vector);
            }
        }
        own
    }

    fn start_of(&self, k: usize) -> u32 {
        self.span.head + (self.team.member + k as u32 * self.team.size) * V as u32
    }

    /// Visits each vector that the thread holds, with the element at which it starts.
    fn for_held(&self, mut visit: impl FnMut(u32, [f32; V])) {
        #[unroll]
        for k in 0..HELD {
            if (k as u32) < self.count {
                let values = widened::<T, V>(reinterpret(self.words[k]));
                visit(self.start_of(k), values);
            }
        }
    }

    /// The thread's share of the elements outside a span.
    fn outside(&self, span: Span<V>) -> impl Iterator<Item = u32> {
        let len = self.x.elements.len() as u32;
        span.others(len, self.team.member, self.team.size)
    }

    fn store(&self, y: Run<&mut [T]>, epilogue: impl Epilogue<T>) {
        let len = self.x.elements.len() as u32;
        let span = y.span::<V>(len);
        let y = &mut y.elements[..len as usize];
        // SAFETY: `at` starts a vector of the span of `y`, and all the runs are equally long.
        let mut store = |at: u32, values: [f32; V]| unsafe {
            let results = epilogue.apply(values, |run| {
                run.load_unaligned::<V>(at, run.lag::<V>(span.head))
            });
            y.store_vector_unchecked(at, narrowed::<T, V>(results));
        };
        if span.head == self.span.head {
            self.for_held(store);
        } else {
            #[unroll(1)]
            for at in span.vectors(self.team.member, self.team.size) {
                // SAFETY: likewise.
                store(at, unsafe {
                    self.x.load_unaligned::<V>(at, self.x.lag::<V>(span.head))
                });
            }
        }
        for at in self.outside(span) {
            // SAFETY: it is an element of each run.
            unsafe {
                let load = |run: Run<&[T]>| [run.elements.get_unchecked(at).cast()];
                let [result] = epilogue.apply(load(self.x), load);
                *y.get_unchecked_mut(at) = result.cast();
            }
        }
    }
}

#[gpu]
impl<T: Float, const V: usize> Share for Vectors<'_, T, V> {
    fn reduce(
        &self,
        empty: f32,
        fold: impl Fn(f32, f32) -> f32,
        combine: impl Fn(f32, f32) -> f32,
    ) -> f32 {
        let mut own = empty;
        for at in self.outside(self.span) {
            // SAFETY: it is an element of the run.
            own = fold(own, unsafe { self.x.elements.get_unchecked(at) }.cast());
        }
        self.for_held(|_, values| own = values.into_iter().fold(own, &fold));
        self.team.reduce(own, combine)
    }
}

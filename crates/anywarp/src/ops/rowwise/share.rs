//! One thread's share of a segment.
//!
//! The whole vectors stay in registers, as they were loaded, and are converted anew for each use. So a
//! thread has as many bytes in flight with halves as with `f32`. The few elements before and after the
//! vectors are read again from the cache.
//!
//! A segment's bounds and alignment are checked once. Checking each vector as well would take more
//! instructions than the arithmetic does, and the kernels would no longer keep up with memory.

use super::placement::{Run, narrowed, widened};
use super::segment::{HELD, Segment};
use crate::prelude::*;

/// What turns a segment's values into results.
#[gpu]
pub(super) trait Epilogue {
    /// Whether it can take a vector of `N` values that starts at this element of the segment.
    fn is_aligned<const N: usize>(&self, _at: u32) -> bool {
        true
    }

    /// # Safety
    ///
    /// The `N` values from `at` on must be within the segment, and `is_aligned::<N>(at)` must hold.
    unsafe fn apply<const N: usize>(&self, values: [f32; N], at: u32) -> [f32; N];
}

#[gpu]
pub(super) struct Share<'a, T, const V: usize> {
    segment: Segment,
    x: Run<&'a [T]>,
    /// Whole vectors cover the segment from `head` up to `tail`.
    head: u32,
    tail: u32,
    /// How many vectors the thread has.
    count: u32,
    /// Vectors that are a team's worth of vectors apart.
    words: [[u32; 4]; HELD],
}

#[gpu]
impl<'a, T: Float, const V: usize> Share<'a, T, V> {
    pub(super) fn load(segment: Segment, x: Run<&'a [T]>) -> Self {
        let (head, tail) = x.vector_span::<V>();
        let for_others = segment.team() - 1 - segment.member;
        let mut share = Self {
            segment,
            x,
            head,
            tail,
            count: ((tail - head) / V as u32 + for_others) >> segment.team().trailing_zeros(),
            words: [[0; 4]; HELD],
        };
        #[unroll]
        for k in 0..HELD {
            if (k as u32) < share.count {
                // SAFETY: the thread's vectors are among those that cover `head..tail`.
                let vector = unsafe { x.elements.load_vector_unchecked::<V>(share.start_of(k)) };
                share.words[k] = reinterpret(vector);
            }
        }
        share
    }

    fn start_of(&self, k: usize) -> u32 {
        self.head + (self.segment.member + k as u32 * self.segment.team()) * V as u32
    }

    /// Visits each vector that the thread holds, with the element at which it starts.
    fn for_vectors(&self, mut visit: impl FnMut(u32, [f32; V])) {
        #[unroll]
        for k in 0..HELD {
            if (k as u32) < self.count {
                visit(
                    self.start_of(k),
                    widened::<T, V>(reinterpret(self.words[k])),
                );
            }
        }
    }

    /// Visits the thread's share of the elements before `head` and from `tail` on.
    fn for_others(&self, head: u32, tail: u32, mut visit: impl FnMut(u32, f32)) {
        let Segment { member, len, .. } = self.segment;
        for i in (member..len - (tail - head)).step_by(self.segment.team() as usize) {
            let at = if i < head { i } else { i - head + tail };
            visit(at, self.x.elements[at].cast());
        }
    }

    /// Folds each thread's elements, combines the team's results, and gives every thread the whole.
    pub(super) fn reduce(
        &self,
        empty: f32,
        fold: impl Fn(f32, f32) -> f32,
        combine: impl Fn(f32, f32) -> f32,
    ) -> f32 {
        let mut own = empty;
        self.for_others(self.head, self.tail, |_, value| own = fold(own, value));
        self.for_vectors(|_, values| own = values.into_iter().fold(own, &fold));
        self.segment.reduce(own, combine)
    }

    /// The sum over the whole segment. `add` adds an element's term to a sum.
    pub(super) fn sum(&self, add: impl Fn(f32, f32) -> f32) -> f32 {
        self.reduce(0.0, add, |a, b| a + b)
    }

    pub(super) fn store(&self, y: Run<&mut [T]>, epilogue: impl Epilogue) {
        let is_aligned = y.is_aligned::<V>(self.head) && epilogue.is_aligned::<V>(self.head);
        let y = &mut y.elements[..self.x.elements.len()];
        if is_aligned {
            // SAFETY: each vector is within the segment, and a whole number of vectors after `head`.
            self.for_vectors(|at, values| unsafe {
                y.store_vector_unchecked(at, narrowed::<T, V>(epilogue.apply(values, at)));
            });
        }
        let tail = if is_aligned { self.tail } else { self.head };
        self.for_others(self.head, tail, |at, value| {
            // SAFETY: the element has just been read from the segment, and one needs no alignment.
            let [result] = unsafe { epilogue.apply([value], at) };
            y[at] = result.cast();
        });
    }
}

//! A transfer as nested loops with constant strides.
//!
//! One nest usually covers it all. It takes more when keys and values have different strides, or
//! when the two sides cut an axis into groups that do not line up.

use std::convert::Infallible;

use smallvec::SmallVec;

use super::CopyJob;
use crate::{Groups, Stride};

/// The most elements that one loop is given, so that a run's bytes fit the kernels' counters.
pub(crate) const MAX_LOOP_EXTENT: usize = 1 << 27;

/// A distance on both sides at once, and among the scales.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offset {
    pub(crate) src: Stride,
    pub(crate) dst: Stride,
    pub(crate) scale: usize,
}

impl Offset {
    pub(crate) fn new(src: Stride, dst: Stride) -> Self {
        Self { src, dst, scale: 0 }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            src: self.src + other.src,
            dst: self.dst + other.dst,
            scale: self.scale + other.scale,
        }
    }

    pub(crate) fn times(self, count: usize) -> Self {
        Self {
            src: self.src * count,
            dst: self.dst * count,
            scale: self.scale * count,
        }
    }

    /// Whether this stays within one buffer on each side.
    pub(crate) fn is_local(self) -> bool {
        self.src.buffers == 0 && self.dst.buffers == 0
    }

    /// Whether this suits the inside of a piece, where offsets are 32 bits and use no table.
    pub(super) fn is_short(self) -> bool {
        self.is_local() && u32::try_from(self.src.bytes.max(self.dst.bytes)).is_ok()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    pub(crate) extent: usize,
    pub(crate) step: Offset,
}

#[derive(Debug, Default)]
pub(crate) struct LoopNest {
    pub(crate) start: Offset,
    pub(crate) loops: SmallVec<[Loop; 5]>,
}

impl Clone for LoopNest {
    /// `SmallVec` would clone loop by loop.
    #[inline]
    fn clone(&self) -> Self {
        Self {
            start: self.start,
            loops: SmallVec::from_slice(&self.loops),
        }
    }
}

impl LoopNest {
    /// Adds a loop, unless it would run only once.
    #[inline]
    pub(crate) fn push(&mut self, extent: usize, step: Offset) {
        if extent > 1 {
            self.loops.push(Loop { extent, step });
        }
    }

    /// Sorts the loops by their step in the destination, and joins those that continue each other.
    pub(crate) fn simplify(&mut self) {
        self.loops.sort_unstable_by_key(|l| l.step.dst);
        self.loops.dedup_by(|outer, inner| {
            let joined = inner.extent.saturating_mul(outer.extent);
            let continues =
                inner.step.times(inner.extent) == outer.step && joined <= MAX_LOOP_EXTENT;
            if continues {
                inner.extent = joined;
            }
            continues
        });
    }

    /// Calls `visit` with the offset of each iteration.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(Offset)) {
        fn walk(loops: &[Loop], start: Offset, visit: &mut impl FnMut(Offset)) {
            match loops.split_last() {
                Some((last, inner)) => {
                    (0..last.extent)
                        .for_each(|i| walk(inner, start.plus(last.step.times(i)), visit));
                }
                None => visit(start),
            }
        }
        walk(&self.loops, self.start, &mut visit);
    }

    /// Removes the loop that passes `test` and has the least `key`.
    pub(crate) fn take<K: Ord>(
        &mut self,
        test: impl Fn(&Loop) -> bool,
        key: impl Fn(&Loop) -> K,
    ) -> Option<Loop> {
        let passing = self.loops.iter().enumerate().filter(|(_, l)| test(l));
        let (index, _) = passing.min_by_key(|(_, l)| key(l))?;
        Some(self.loops.remove(index))
    }

    /// Removes the loop that steps by `element` on both sides, and returns its extent.
    pub(crate) fn take_run(&mut self, element: Offset) -> usize {
        let contiguous = |l: &Loop| l.step == element && l.extent <= MAX_LOOP_EXTENT;
        self.take(contiguous, |_| ()).map_or(1, |run| run.extent)
    }

    /// Removes the two inner loops of a piece whose runs have so many units. With each side's
    /// shortest step inside a piece, both are read and written in long spans.
    pub(crate) fn take_inner_pair(&mut self, units: usize) -> [Loop; 2] {
        let fast = self.take_inner(units, |step| step.dst.bytes);
        let slow = self.take_inner(units * fast.extent, |step| step.src.bytes);
        [fast, slow]
    }

    /// Removes the loop with the least `key` that can go around so many units inside a piece. If
    /// there is none, it gives a loop that runs once.
    pub(super) fn take_inner(&mut self, units: usize, key: impl Fn(Offset) -> usize) -> Loop {
        let fits =
            |l: &Loop| l.step.is_short() && l.extent.saturating_mul(units) <= MAX_LOOP_EXTENT;
        let once = Loop {
            extent: 1,
            step: Offset::default(),
        };
        self.take(fits, |l| key(l.step)).unwrap_or(once)
    }
}

impl CopyJob {
    /// The nests over parts, layers, heads and elements, each with the part whose block and token
    /// strides go with it. Tokens are left to the caller, and so are the elements of int8.
    pub(crate) fn nests(&self) -> SmallVec<[(usize, LoopNest); 1]> {
        let mut nests = SmallVec::new();
        let Ok(()) = self.visit_nests(|part, nest| {
            nests.push((part, nest.clone()));
            Ok::<_, Infallible>(())
        });
        nests
    }

    /// Calls `visit` with each of [`CopyJob::nests`], which are all built in one place.
    pub(super) fn visit_nests<E>(
        &self,
        mut visit: impl FnMut(usize, &LoopNest) -> Result<(), E>,
    ) -> Result<(), E> {
        let steps = self
            .src
            .step_from_keys_to_values()
            .zip(self.dst.step_from_keys_to_values());
        let both = steps.map(|(src, dst)| Offset {
            src,
            dst,
            scale: self.scales.part,
        });
        let head_dim = match self.wide_side_of_int8() {
            Some(_) => 1,
            None => self.extent.head_dim,
        };
        for part in 0..if both.is_some() { 1 } else { self.extent.parts } {
            let src = &self.src.parts[part];
            let dst = &self.dst.parts[part];
            let mut outer = LoopNest {
                start: Offset {
                    src: src.start + src.layer * self.src.first.layer,
                    dst: dst.start + dst.layer * self.dst.first.layer,
                    scale: self.scales.part * part,
                },
                loops: SmallVec::new(),
            };
            let layer = Offset::new(src.layer, dst.layer);
            outer.push(
                self.extent.layers,
                Offset {
                    scale: self.scales.layer,
                    ..layer
                },
            );
            if let Some(step) = both {
                outer.push(self.extent.parts, step);
            }
            let heads = AxisPair {
                src: AxisIndexer::new(self.src.first.head, src.head, src.head_groups),
                dst: AxisIndexer::new(self.dst.first.head, dst.head, dst.head_groups),
                scale: self.scales.head,
            };
            let elements = AxisPair {
                src: AxisIndexer::new(0, Stride::bytes(src.dim), src.dim_groups),
                dst: AxisIndexer::new(0, Stride::bytes(dst.dim), dst.dim_groups),
                scale: 0,
            };
            heads.extend(&mut outer, self.extent.heads, |nest| {
                elements.extend(nest, head_dim, |nest| visit(part, nest))
            })?;
        }
        Ok(())
    }
}

/// The places along one axis of one side, from its first chosen index.
#[derive(Clone, Copy)]
struct AxisIndexer {
    first: usize,
    stride: Stride,
    groups: Option<Groups>,
}

impl AxisIndexer {
    fn new(first: usize, stride: Stride, groups: Option<Groups>) -> Self {
        Self {
            first,
            stride,
            groups,
        }
    }

    fn place(&self, index: usize) -> Stride {
        match self.groups {
            Some(Groups { size, stride }) => stride * (index / size) + self.stride * (index % size),
            None => self.stride * index,
        }
    }

    /// How many indices, from the `done`th on, share a group.
    fn left_in_group(&self, done: usize) -> usize {
        self.groups
            .map_or(usize::MAX, |g| g.size - (self.first + done) % g.size)
    }

    /// The length after which the next `extent` places repeat their pattern, if they do.
    fn period(&self, extent: usize) -> Option<usize> {
        match self.groups {
            Some(Groups { size, .. }) if self.left_in_group(0) < extent => {
                (self.first.is_multiple_of(size) && extent.is_multiple_of(size)).then_some(size)
            }
            _ => Some(extent),
        }
    }
}

/// One axis, on both sides.
struct AxisPair {
    src: AxisIndexer,
    dst: AxisIndexer,
    scale: usize,
}

impl AxisPair {
    /// Calls `visit` with `nest` extended by each set of loops that it takes to cover this axis, and
    /// leaves `nest` as it was.
    #[inline]
    fn extend<E>(
        &self,
        nest: &mut LoopNest,
        extent: usize,
        mut visit: impl FnMut(&mut LoopNest) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = nest.start;
        let depth = nest.loops.len();
        let periods = self.periods(extent);
        let mut done = 0;
        while done < extent {
            nest.start = start.plus(self.offset_of(done));
            let lengths = periods.unwrap_or_else(|| [self.left_in_groups(done, extent); 3]);
            let mut inner = 1;
            for outer in lengths {
                if outer > inner {
                    nest.push(outer / inner, self.step(inner));
                }
                inner = outer;
            }
            visit(nest)?;
            nest.loops.truncate(depth);
            done += inner;
        }
        nest.start = start;
        Ok(())
    }

    /// The indices that each of three loops spans, if one side's groups are made of whole groups of
    /// the other's. One nest then covers the axis.
    fn periods(&self, extent: usize) -> Option<[usize; 3]> {
        let src = self.src.period(extent)?;
        let dst = self.dst.period(extent)?;
        let small = src.min(dst);
        let large = src.max(dst);
        (large.is_multiple_of(small) && extent <= MAX_LOOP_EXTENT).then_some([small, large, extent])
    }

    /// How many indices, from the `done`th on, one loop can cover.
    fn left_in_groups(&self, done: usize, extent: usize) -> usize {
        let src = self.src.left_in_group(done);
        let dst = self.dst.left_in_group(done);
        src.min(dst).min(extent - done).min(MAX_LOOP_EXTENT)
    }

    fn offset_of(&self, done: usize) -> Offset {
        Offset {
            src: self.src.place(self.src.first + done),
            dst: self.dst.place(self.dst.first + done),
            scale: self.scale * done,
        }
    }

    /// The distance from a group's first index to the one `count` further on.
    fn step(&self, count: usize) -> Offset {
        Offset {
            src: self.src.place(count),
            dst: self.dst.place(count),
            scale: self.scale * count,
        }
    }
}

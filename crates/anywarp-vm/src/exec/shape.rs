//! A block's threads as a rectangle: `x` is `%tid.x`, and `y` counts the rows of all planes.

use std::ops::Range;

use super::mask::{Mask, WARP};

pub(crate) struct Shape {
    pub threads: usize,
    pub warps: usize,
    pub width: u32,
    pub height: u32,
    pub all: Mask,

    /// Whether the lanes of every warp lie in the same places relative to its first.
    pub has_like_warps: bool,
    /// The coordinates of each lane.
    pub x: Vec<[u32; WARP]>,
    pub y: Vec<[u32; WARP]>,
}

impl Shape {
    pub(crate) fn new(width: u32, height: u32) -> Self {
        let threads = (width * height) as usize;
        let warps = threads.div_ceil(WARP);
        let mut x = vec![[0; WARP]; warps];
        let mut y = vec![[0; WARP]; warps];
        for row in 0..height {
            let lanes = (row * width) as usize..((row + 1) * width) as usize;
            x.as_flattened_mut()[lanes.clone()]
                .iter_mut()
                .zip(0..)
                .for_each(|(x, column)| *x = column);
            y.as_flattened_mut()[lanes].fill(row);
        }
        Self {
            threads,
            warps,
            width,
            height,
            all: Mask::first_lanes(threads),
            has_like_warps: height == 1
                || width.is_multiple_of(32)
                || 32 % width == 0 && threads >= WARP,
            x,
            y,
        }
    }

    #[inline]
    pub(crate) fn coordinates(&self, lane: usize) -> (u32, u32) {
        (self.x.as_flattened()[lane], self.y.as_flattened()[lane])
    }

    #[inline(always)]
    pub(crate) fn lanes(&self, area: Rectangle) -> Range<usize> {
        let first = (area.y * self.width + area.x) as usize;
        first..first + (area.width * area.height) as usize
    }

    /// A rectangle around `count` lanes.
    #[inline(always)]
    pub(crate) fn bound(&self, lanes: &Mask, count: u32) -> Rectangle {
        let first = lanes.first();
        let last = lanes.last();
        let (left, top) = self.coordinates(first);
        let (right, bottom) = self.coordinates(last);
        let (x, last_x) = if top == bottom {
            (left, right)
        } else {
            (0, self.width - 1)
        };
        Rectangle {
            x,
            y: top,
            width: last_x - x + 1,
            height: bottom - top + 1,
            solid: (left, right) == (x, last_x) && count as usize == last - first + 1,
        }
    }
}

/// Part of one row, or several whole rows; so its lanes are consecutive.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rectangle {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
    /// Whether the lanes that it was drawn around fill it.
    pub solid: bool,
}

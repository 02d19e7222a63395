//! The arithmetic of the norms and the softmax, however a row is divided among threads.

use super::fast_exp;
use super::placement::Placement;
use super::segment::{Segment, Team};
use crate::prelude::*;

/// One thread's share of some elements, whose other shares are in the rest of its team.
#[gpu]
pub(super) trait Share {
    /// Folds each thread's elements, combines the team's results, and gives every thread the whole.
    fn reduce(
        &self,
        empty: f32,
        fold: impl Fn(f32, f32) -> f32,
        combine: impl Fn(f32, f32) -> f32,
    ) -> f32;

    /// The sum over all the elements. `add` adds an element's term to a sum.
    fn sum(&self, add: impl Fn(f32, f32) -> f32) -> f32 {
        self.reduce(0.0, add, |a, b| a + b)
    }
}

/// What is known of some elements.
#[gpu]
#[derive(Clone, Copy)]
pub(super) struct Statistics {
    /// What is subtracted from each: their peak, their mean, or zero.
    pub(super) centre: f32,
    /// The sum of the exponentials or the squares of those differences.
    pub(super) total: f32,
}

#[gpu]
#[derive(Clone, Copy)]
pub(super) enum Scaling {
    Softmax,
    Norm { epsilon: f32, is_centred: bool },
}

/// What a norm's results are multiplied by, and what is then added. Each has an element for each column.
#[gpu]
pub(super) struct Affine<'a, T> {
    pub(super) gain: (&'a [T], Placement),
    pub(super) bias: Option<(&'a [T], Placement)>,
}

#[gpu]
impl Scaling {
    /// The statistics of the `len` elements that a team holds.
    pub(super) fn measure(self, share: &impl Share, len: u32) -> Statistics {
        let Self::Norm { is_centred, .. } = self else {
            // The peak is never negative infinity, so elements that are all masked out sum to zero.
            let centre = share.reduce(f32::MIN, f32::max, f32::max);
            let total = share.sum(|sum, value| sum + fast_exp(value - centre));
            return Statistics { centre, total };
        };
        let centre = match is_centred {
            true => share.sum(|sum, value| sum + value) / len as f32,
            false => 0.0,
        };
        let total = share.sum(|sum, value| fma(value - centre, value - centre, sum));
        Statistics { centre, total }
    }

    /// The statistics of a whole row, from those that its segments post.
    pub(super) fn merge(self, segment: Segment, board: &[u64]) -> Statistics {
        let (team, posted) = (segment.team, segment.posted(board));
        match self {
            Self::Softmax => merge_exponentials(team, posted),
            Self::Norm { .. } => merge_squares(team, posted, segment.columns()),
        }
    }

    /// What the centred values of a row with these statistics are multiplied by.
    pub(super) fn factor(self, row: Statistics, columns: u32) -> f32 {
        match self {
            Self::Softmax => recip_approx(row.total),
            Self::Norm { epsilon, .. } => {
                rsqrt(fma(row.total, recip_approx(columns as f32), epsilon))
            }
        }
    }

    pub(super) fn apply<const N: usize>(
        self,
        values: [f32; N],
        centre: f32,
        factor: f32,
    ) -> [f32; N] {
        match self {
            Self::Softmax => values.map(|value| fast_exp(value - centre) * factor),
            Self::Norm { .. } => values.map(|value| (value - centre) * factor),
        }
    }
}

#[gpu]
fn merge_exponentials(team: Team, parts: impl Iterator<Item = (f32, Statistics)>) -> Statistics {
    let under = |peak: f32, part: Statistics| part.total * fast_exp(part.centre - peak);
    let mut own = Statistics {
        centre: f32::MIN,
        total: 0.0,
    };
    for (_, part) in parts {
        let centre = own.centre.max(part.centre);
        let total = under(centre, own) + under(centre, part);
        own = Statistics { centre, total };
    }
    let centre = team.reduce(own.centre, f32::max);
    let total = team.reduce(under(centre, own), |a, b| a + b);
    Statistics { centre, total }
}

/// Each part comes with its length. This is Chan's update, which no large mean can swamp.
#[gpu]
fn merge_squares(
    team: Team,
    parts: impl Iterator<Item = (f32, Statistics)>,
    columns: u32,
) -> Statistics {
    let (mut count, mut mean, mut squares) = (0.0, 0.0, 0.0);
    for (len, part) in parts {
        let (distance, weight) = (part.centre - mean, len / (count + len));
        squares += part.total + count * weight * distance * distance;
        mean += weight * distance;
        count += len;
    }
    let centre = team.reduce(count / columns as f32 * mean, |a, b| a + b);
    let distance = mean - centre;
    let total = team.reduce(squares + count * distance * distance, |a, b| a + b);
    Statistics { centre, total }
}

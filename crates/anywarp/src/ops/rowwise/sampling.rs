//! The choice of a token from each row of logits.
//!
//! A block takes a row, and reads it several times in place of sorting it. Each logit has a *key*, an
//! integer that is ordered as the logits are. Top-k and top-p both keep the keys from some threshold
//! up, and find that threshold by a radix select: the first weighs every token as one, and the second
//! by its probability. Probabilities are summed as integers, so no result depends on the order in
//! which threads run.

use super::placement::{Placement, Run, widened};
use super::{fast_exp, vector_len};
use crate::AsStream;
use crate::kernel::{Readable, Writable};
use crate::ops::error::Check;
use crate::ops::{Matrix, MatrixShape, Result};
use crate::prelude::*;

#[gpu]
const BLOCK: u32 = 1024;

/// The bits of a key that one pass of a select decides. Each thread has two bins of the histogram.
#[gpu]
const DIGIT: u32 = 11;

/// The integer that stands for a probability of one. Rounding cannot double it for any row.
#[gpu]
const CERTAIN: f32 = (1u32 << 31) as f32 * 0.999;

/// How [`sample`] narrows a distribution. The steps are taken in this order, as in transformers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// What the logits are divided by. Zero chooses as [`argmax`] does.
    pub temperature: f32,
    /// Keeps only this many of the likeliest tokens, and any that tie with the last of them.
    pub top_k: Option<u32>,
    /// Keeps the fewest of the likeliest tokens that hold this share of what is left, and any that tie
    /// with the last of them. It is above zero, and one keeps all.
    pub top_p: f32,
}

impl Default for Sampling {
    /// Samples the whole distribution as it is.
    fn default() -> Self {
        Self {
            temperature: 1.0,
            top_k: None,
            top_p: 1.0,
        }
    }
}

/// Stores the column of each row's greatest logit, or the first such column. A NaN counts as negative
/// infinity.
pub fn argmax<T: Float>(
    on: &(impl AsStream + ?Sized),
    logits: Matrix<T>,
    tokens: &mut impl Writable<u32>,
) -> Result<()> {
    let columns = check_logits(Check("argmax"), logits.shape(), tokens)?;
    let (data, placement) = (&logits.data(), Placement::of(logits));
    Ok(choose_greatest::select(vector_len::<T>()).launch(on, data, placement, columns, tokens)?)
}

/// Stores a random column for each row, with the softmax of the row's logits as its distribution.
///
/// `draws` has a uniform random number for each row, from 0 up to 1. The same logits, at the same
/// alignment, and the same number always give the same token. A NaN counts as negative infinity, and a
/// token whose probability is under 2^-32 is never chosen.
pub fn sample<T: Float>(
    on: &(impl AsStream + ?Sized),
    logits: Matrix<T>,
    draws: &impl Readable<f32>,
    tokens: &mut impl Writable<u32>,
    sampling: Sampling,
) -> Result<()> {
    let check = Check("sample");
    let Sampling {
        temperature,
        top_k,
        top_p,
    } = sampling;
    let columns = check_logits(check, logits.shape(), tokens)?;
    check.size(
        "the number of draws",
        draws.as_slice().len(),
        logits.shape().rows,
    )?;
    check.that(temperature >= 0.0 && temperature.is_finite(), || {
        format!("the temperature must be finite and not negative, but is {temperature}")
    })?;
    check.that(top_k != Some(0), || {
        "top_k must be at least 1; `None` keeps every token".into()
    })?;
    check.that(top_p > 0.0 && top_p <= 1.0, || {
        format!("top_p must be above 0 and at most 1, but is {top_p}")
    })?;
    if temperature == 0.0 {
        return argmax(on, logits, tokens);
    }
    let filter = Filter {
        coldness: temperature.recip().min(f32::MAX),
        top_k: top_k.filter(|&k| k < columns),
        top_p: (top_p < 1.0).then_some(top_p),
    };
    let (data, placement) = (&logits.data(), Placement::of(logits));
    let kernel = choose_randomly::select(vector_len::<T>());
    Ok(kernel.launch(on, data, placement, columns, draws, tokens, filter)?)
}

/// Gives the number of columns.
fn check_logits(check: Check, shape: MatrixShape, tokens: &impl Readable<u32>) -> Result<u32> {
    check.size("the number of tokens", tokens.as_slice().len(), shape.rows)?;
    check.that((1..1 << 31).contains(&shape.columns), || {
        format!(
            "a row must have from 1 to 2^31 - 1 logits, but has {}",
            shape.columns
        )
    })?;
    Ok(shape.columns as u32)
}

#[gpu]
#[derive(Clone, Copy)]
struct Filter {
    /// The reciprocal of the temperature.
    coldness: f32,
    top_k: Option<u32>,
    top_p: Option<f32>,
}

#[gpu_kernel(block_size = BLOCK, blocks = tokens.len(), instances = [<f32, 4>, <f16, 8>, <bf16, 8>])]
fn choose_greatest<T: Float, const V: usize>(
    logits: &[T],
    placement: Placement,
    columns: u32,
    tokens: &mut [u32],
) {
    launch_dependents();
    grid_dependency_wait();
    let row = Logits::<T, V>(placement.run(logits, block_idx_x(), 0, columns));
    // In a row of nothing but negative infinity, the first column is chosen.
    let (mut peak, mut first) = (f32::NEG_INFINITY, 0);
    row.for_own(|column, logit| {
        if logit > peak {
            (peak, first) = (logit, column);
        }
    });
    let best = block_reduce_max(u64::from(key_of(peak)) << 32 | u64::from(!first));
    if thread_idx_x() == 0 {
        tokens[block_idx_x()] = !(best as u32);
    }
}

#[gpu_kernel(block_size = BLOCK, blocks = tokens.len(), instances = [<f32, 4>, <f16, 8>, <bf16, 8>])]
fn choose_randomly<T: Float, const V: usize>(
    logits: &[T],
    placement: Placement,
    columns: u32,
    draws: &[f32],
    tokens: &mut [u32],
    filter: Filter,
) {
    launch_dependents();
    grid_dependency_wait();
    let row = Logits::<T, V>(placement.run(logits, block_idx_x(), 0, columns));
    let mut peak = f32::NEG_INFINITY;
    row.for_own(|_, logit| peak = peak.max(logit));
    let peak = block_reduce_max(peak);
    // The comparison gives an infinite peak the same odds as a finite one.
    let odds = |logit: f32| {
        if logit == peak {
            1.0
        } else {
            fast_exp((logit - peak) * filter.coldness)
        }
    };

    let mut least = f32::NEG_INFINITY;
    if let Some(k) = filter.top_k {
        least = row.threshold(|_| 1, |_| k);
    }
    let mut total = 0.0;
    row.for_own(|_, logit| total += if logit >= least { odds(logit) } else { 0.0 });
    let scale = CERTAIN / block_reduce_sum(total);
    let mass_from = |least: f32, logit: f32| match logit >= least {
        true => fma(odds(logit), scale, 0.5) as u32,
        false => 0,
    };
    if let Some(p) = filter.top_p {
        let share_of = |whole: u32| ((whole as f32 * p) as u32).clamp(1, whole);
        least = row.threshold(|logit| mass_from(least, logit), share_of);
    }

    // The draw falls into the share of one thread, which then looks for it among its own tokens.
    let mut own = 0;
    row.for_own(|_, logit| own += mass_from(least, logit));
    let (before, whole) = block_prefix_sum(own);
    let drawn = min((draws[block_idx_x()] * whole as f32) as u32, whole - 1);
    if (before..before + own).contains(&drawn) {
        let (mut passed, mut token) = (before, 0);
        row.for_own(|column, logit| {
            token = if passed <= drawn { column } else { token };
            passed += mass_from(least, logit);
        });
        tokens[block_idx_x()] = token;
    }
}

/// The row of this block.
#[gpu]
#[derive(Clone, Copy)]
struct Logits<'a, T, const V: usize>(Run<&'a [T]>);

#[gpu]
impl<T: Float, const V: usize> Logits<'_, T, V> {
    /// Visits this thread's share of the logits, in the order of their columns.
    fn for_own(self, mut visit: impl FnMut(u32, f32)) {
        let (logits, thread) = (self.0.elements, thread_idx_x());
        let span = self.0.span::<V>(logits.len() as u32);
        let (head, tail) = (span.head, span.tail);
        // This turns a NaN into negative infinity.
        let mut visit = |column, logit: f32| visit(column, logit.max(f32::NEG_INFINITY));
        if thread < head {
            visit(thread, logits[thread].cast());
        }
        #[unroll(2)]
        for first in span.vectors(thread, BLOCK) {
            for (column, logit) in (first..).zip(widened(logits.load_vector::<V>(first))) {
                visit(column, logit);
            }
        }
        if let Some(logit) = logits.get(tail + thread) {
            visit(tail + thread, logit.cast());
        }
    }

    /// The greatest logit such that those from it up weigh at least what `wanted` makes of the weight
    /// of all. It may be lowered by less than the step between two numbers of type `T`.
    fn threshold(self, weight: impl Fn(f32) -> u32, wanted: impl Fn(u32) -> u32) -> f32 {
        let histogram = shared_mem![u32; 2 * BLOCK as usize];
        let found = shared_mem![u32; 2];
        // The keys of two halves differ within their first two digits.
        let passes = if size_of::<T>() == 2 { 2 } else { 3 };
        let (mut prefix, mut decided, mut missing) = (0, 0, 0);
        for pass in 0..passes {
            let shift = 32u32.saturating_sub(DIGIT * (pass + 1));
            let digits = (1 << DIGIT) - 1;
            // Thread 0 has the highest bins, so that a prefix sum counts from the top.
            let bins = [0, 1].map(|i| digits - 2 * thread_idx_x() - i);
            bins.into_iter().for_each(|bin| histogram[bin] = 0);
            bar_sync();
            self.for_own(|_, logit| {
                let key = key_of(logit);
                if key & decided == prefix && weight(logit) > 0 {
                    atomic_add(&mut histogram[key >> shift & digits], weight(logit));
                }
            });
            bar_sync();
            let weights = bins.map(|bin| histogram[bin]);
            let (mut above, whole) = block_prefix_sum(weights[0] + weights[1]);
            if pass == 0 {
                missing = wanted(whole);
            }
            for (bin, weight) in bins.into_iter().zip(weights) {
                if above < missing && missing <= above + weight {
                    *found = [bin, above];
                }
                above += weight;
            }
            bar_sync();
            prefix |= found[0] << shift;
            decided |= digits << shift;
            missing -= found[1];
        }
        // Below the key of negative infinity there are only those of NaNs.
        logit_of(prefix).max(f32::NEG_INFINITY)
    }
}

/// Both zeros have the same key.
#[gpu]
fn key_of(logit: f32) -> u32 {
    let bits = (logit + 0.0).to_bits();
    if bits >> 31 == 0 {
        bits | 1 << 31
    } else {
        !bits
    }
}

#[gpu]
fn logit_of(key: u32) -> f32 {
    f32::from_bits(if key >> 31 == 1 {
        key & !(1 << 31)
    } else {
        !key
    })
}

/// The sum over the threads before this one, and the sum over the whole block.
#[gpu]
fn block_prefix_sum(own: u32) -> (u32, u32) {
    let through_lane = |mut sum: u32| {
        for distance in [1, 2, 4, 8, 16] {
            let earlier = shfl_sync_up(sum, distance, 32);
            sum += if lane_idx() >= distance { earlier } else { 0 };
        }
        sum
    };
    let of_warps = shared_mem![u32; 32];
    let in_warp = through_lane(own);
    if lane_idx() == 31 {
        of_warps[warp_idx()] = in_warp;
    }
    bar_sync();
    let of_warp = of_warps[lane_idx()];
    let through_warp = through_lane(of_warp);
    let before_warp = shfl_sync_idx(through_warp - of_warp, warp_idx(), 32);
    (
        before_warp + in_warp - own,
        shfl_sync_idx(through_warp, 31, 32),
    )
}

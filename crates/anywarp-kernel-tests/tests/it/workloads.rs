//! Kernels as users write them, against the host's answer.

use anywarp::Result;
use anywarp::prelude::*;

#[gpu_kernel]
mod kernels {
    use anywarp::prelude::*;

    pub(super) const HEAD: usize = 64;
    pub(super) const BEST: usize = 5;

    /// A softmax that is built up a score at a time.
    #[derive(Clone, Copy)]
    struct Running {
        peak: f32,
        weight: f32,
        values: [f32; HEAD / 32],
    }

    impl Running {
        const EMPTY: Self = Self {
            peak: f32::MIN,
            weight: 0.0,
            values: [0.0; _],
        };

        fn merged(self, other: Self) -> Self {
            let peak = self.peak.max(other.peak);
            let [mine, theirs] = [self.peak, other.peak].map(|it| exp(it - peak));
            Self {
                peak,
                weight: mine * self.weight + theirs * other.weight,
                values: std::array::from_fn(|i| mine * self.values[i] + theirs * other.values[i]),
            }
        }
    }

    /// A block takes one query, and each of its warps every fourth key up to the query's own.
    #[gpu_kernel(block_size = 128, blocks = queries.len() / HEAD)]
    pub(super) fn causal_attention(queries: &[f32], keys: &[f32], values: &[f32], out: &mut [f32]) {
        let partial = shared_mem![[Running; 32]; 4];
        let token = block_idx_x() as usize;
        let column = 2 * lane_idx() as usize;
        let query = queries.load_vector::<2>(token * HEAD + column);
        let pairs = keys.chunks_exact(HEAD).zip(values.chunks_exact(HEAD));

        let mut running = Running::EMPTY;
        for (key, value) in pairs.take(token + 1).skip(warp_idx() as usize).step_by(4) {
            let products = query.iter().zip(&key[column..]).map(|(q, k)| q * k);
            let peak = warp_reduce_sum(products.sum::<f32>()) / (HEAD as f32).sqrt();
            running = running.merged(Running {
                peak,
                weight: 1.0,
                values: value.load_vector(column),
            });
        }
        partial[warp_idx()][lane_idx()] = running;
        bar_sync();
        if warp_idx() == 0 {
            let whole = partial
                .iter()
                .map(|warp| warp[lane_idx()])
                .reduce(Running::merged)
                .unwrap();
            out.store_vector(
                token * HEAD + column,
                whole.values.map(|it| it / whole.weight),
            );
        }
    }

    pub(super) fn rotated([a, b]: [f32; 2], token: usize, pair: usize) -> [f32; 2] {
        let frequency = 10_000f32.powf(-2.0 * pair as f32 / HEAD as f32);
        let (sin, cos) = (token as f32 * frequency).sin_cos();
        [a * cos - b * sin, a * sin + b * cos]
    }

    #[gpu_kernel(block_size = 96, threads = x.len())]
    pub(super) fn rope(x: &mut [[f32; 2]]) {
        let i = block_idx_x() * block_dim_x() + thread_idx_x();
        if let Some(pair) = x.get_mut(i) {
            *pair = rotated(*pair, i as usize / (HEAD / 2), i as usize % (HEAD / 2));
        }
    }

    /// A warp finds the greatest scores of a row. Of equal ones, the later wins.
    #[gpu_kernel(block_size = 32, blocks = best.len())]
    pub(super) fn top_k(scores: &[f32], best: &mut [[u32; BEST]], columns: u32) {
        let row = &scores[block_idx_x() * columns..][..columns];
        let mut own = [(f32::NEG_INFINITY, 0); BEST];
        for column in (lane_idx()..columns).step_by(32) {
            let mut candidate = (row[column], column);
            for kept in &mut own {
                if candidate > *kept {
                    std::mem::swap(kept, &mut candidate);
                }
            }
        }
        for rank in 0..BEST {
            let winner = [16, 8, 4, 2, 1].into_iter().fold(own[0], |mine, mask| {
                let theirs = shfl_sync_bfly(mine, mask, 32);
                if theirs > mine { theirs } else { mine }
            });
            if winner == own[0] {
                best[block_idx_x()][rank] = winner.1;
                own = std::array::from_fn(|i| *own.get(i + 1).unwrap_or(&(f32::NEG_INFINITY, 0)));
            }
        }
    }

    /// Eight signed nibbles, and the scale that they share.
    pub(super) fn quantised(group: [bf16; 8]) -> (u32, f16) {
        let group = group.map(f32::from);
        let scale = f16::from_f32(group.iter().fold(0.0, |peak, it| it.abs().max(peak)) / 7.0);
        let nibble =
            |value: &f32| ((value / scale.to_f32()).round() as i8).clamp(-8, 7) as u32 & 15;
        (
            group
                .iter()
                .rev()
                .map(nibble)
                .fold(0, |word, it| word << 4 | it),
            scale,
        )
    }

    #[gpu_kernel(block_size = 64, threads = words.len())]
    pub(super) fn quantise(x: &[bf16], words: &mut [u32], scales: &mut [f16]) {
        let i = (block_idx_x() * 64 + thread_idx_x()) as usize;
        if i < words.len() {
            (words[i], scales[i]) = quantised(x.load_vector(8 * i));
        }
    }

    /// One block scans tile after tile, between two arrays that change roles.
    #[gpu_kernel(block_size = THREADS as u32, blocks = 1, instances = [<i64, 100>])]
    pub(super) fn scan<T: Number, const THREADS: usize>(x: &mut [T]) {
        const { assert!(THREADS > 1) };
        let mut from = shared_mem![T; THREADS];
        let mut to = shared_mem![T; THREADS];
        let thread = thread_idx_x() as usize;
        let mut carry = T::ZERO;
        for tile in x.chunks_mut(THREADS) {
            from[thread] = tile.get(thread).copied().unwrap_or_default();
            for distance in (0..THREADS.next_power_of_two().ilog2()).map(|round| 1 << round) {
                bar_sync();
                to[thread] =
                    from[thread] + thread.checked_sub(distance).map_or(T::ZERO, |at| from[at]);
                std::mem::swap(&mut from, &mut to);
            }
            bar_sync();
            if let Some(slot) = tile.get_mut(thread) {
                *slot = carry + from[thread];
            }
            carry += from[THREADS - 1];
            bar_sync();
        }
    }
}

use kernels::{BEST, HEAD};

fn random(len: usize, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| f32::from(rng.i8(..)) / 32.0).collect()
}

#[anywarp::test]
fn causal_attention(device: Device) -> Result<()> {
    let [queries, keys, values] = [1, 2, 3].map(|seed| random(37 * HEAD, seed));
    let [q, k, v] = [&queries, &keys, &values].map(|it| device.alloc_from(it));
    let mut out = device.alloc_zeros(queries.len())?;
    kernels::causal_attention::launch(&device, &q?, &k?, &v?, &mut out)?;

    for (i, found) in out.to_host()?.into_iter().enumerate() {
        let query = &queries[i / HEAD * HEAD..][..HEAD];
        let score = |key: &[f32]| {
            query
                .iter()
                .zip(key)
                .map(|(q, k)| f64::from(q * k))
                .sum::<f64>()
        };
        let weights = keys
            .chunks(HEAD)
            .take(i / HEAD + 1)
            .map(|key| (score(key) / 8.0).exp());
        let weighted = weights.clone().zip(values.chunks(HEAD));
        let total: f64 = weighted
            .map(|(weight, value)| weight * f64::from(value[i % HEAD]))
            .sum();
        assert!((f64::from(found) - total / weights.sum::<f64>()).abs() < 1e-4);
    }
    Ok(())
}

#[anywarp::test]
fn rope(device: Device) -> Result<()> {
    let x = random(50 * HEAD, 4);
    let (pairs, _) = x.as_chunks::<2>();
    let mut rotated = device.alloc_from(pairs)?;
    kernels::rope::launch(&device, &mut rotated)?;

    for (i, (&pair, found)) in pairs.iter().zip(rotated.to_host()?).enumerate() {
        let expected = kernels::rotated(pair, i / 32, i % 32);
        assert!((0..2).all(|at| (found[at] - expected[at]).abs() < 1e-4));
    }
    Ok(())
}

#[anywarp::test]
fn top_k(device: Device) -> Result<()> {
    let scores = random(9 * 333, 5);
    let mut best = device.alloc_zeros(9)?;
    kernels::top_k::launch(&device, &device.alloc_from(&scores)?, &mut best, 333)?;

    for (row, found) in scores.chunks(333).zip(best.to_host()?) {
        let mut order: Vec<u32> = (0..333).collect();
        order.sort_by(|&a, &b| row[a as usize].total_cmp(&row[b as usize]));
        order.reverse();
        assert_eq!(found, order[..BEST]);
    }
    Ok(())
}

#[anywarp::test]
fn quantise(device: Device) -> Result<()> {
    let mut x: Vec<_> = random(800, 6).into_iter().map(bf16::from_f32).collect();
    x[..8].fill(bf16::ZERO);
    let mut words = device.alloc_zeros(100)?;
    let mut scales = device.alloc_zeros(100)?;
    kernels::quantise::launch(&device, &device.alloc_from(&x)?, &mut words, &mut scales)?;

    let expected = x
        .as_chunks()
        .0
        .iter()
        .map(|&group| kernels::quantised(group));
    assert_eq!((words.to_host()?, scales.to_host()?), expected.unzip());
    Ok(())
}

#[anywarp::test(schedules = 3)]
fn scan(device: Device) -> Result<()> {
    let mut x = device.alloc_from(&(1..=1234).collect::<Vec<i64>>())?;
    kernels::scan::launch::<i64, 100>(&device, &mut x)?;

    let expected: Vec<i64> = (1..=1234).map(|n| n * (n + 1) / 2).collect();
    assert_eq!(x.to_host()?, expected);
    Ok(())
}

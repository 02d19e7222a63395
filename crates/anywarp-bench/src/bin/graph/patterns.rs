//! The six patterns of dependencies, their kernels, and the same work on the host.

use anywarp::prelude::*;

/// The words in each datum, and the threads in each task.
pub(crate) const WORDS: usize = 32;
pub(crate) const NAMES: [&str; 6] = ["chain", "independent", "stencil", "tree", "fft", "random"];

#[gpu_kernel(block_size = 32, blocks = 1)]
pub(crate) fn advance(to: &mut [u32], salt: u32, rounds: u32) {
    let i = thread_idx_x();
    let mut x = to[i] ^ salt;
    for _ in 0..rounds {
        x = (x ^ (x >> 15)).wrapping_mul(0x2c1b_3c6d);
    }
    to[i] = x;
}

#[gpu_kernel(block_size = 32, blocks = 1)]
pub(crate) fn mix(
    to: &mut [u32],
    a: &[u32],
    b: &[u32],
    c: &[u32],
    keep: u32,
    salt: u32,
    rounds: u32,
) {
    let i = thread_idx_x();
    let mut x = (to[i] & keep) ^ salt ^ a[i].wrapping_add(b[i] << 1).wrapping_add(c[i] << 2);
    for _ in 0..rounds {
        x = (x ^ (x >> 15)).wrapping_mul(0x2c1b_3c6d);
    }
    to[i] = x;
}

#[derive(Clone)]
pub(crate) struct Task {
    pub(crate) to: usize,
    /// All ones if the task reads its destination, and else zero.
    pub(crate) keep: u32,
    pub(crate) reads: Vec<usize>,
    /// How long its kernel hashes.
    pub(crate) rounds: u32,
}

pub(crate) struct Work {
    pub(crate) tasks: Vec<Task>,
    pub(crate) initial: Vec<u32>,
}

impl Work {
    /// Each task takes one of `rounds`, at random.
    pub(crate) fn new(pattern: &str, count: usize, rounds: &[u32]) -> Self {
        let [mut random, mut lengths] = [1, 2].map(fastrand::Rng::with_seed);
        let task = |k: usize| {
            let i = k % 32;
            let step = k / 32;
            let n = 63 - k % 63;
            let from = 32 * (step % 2);
            let across = 32 - from + i;
            let near = |by| from + (i + by) % 32;
            let (to, keeps, reads) = match pattern {
                "chain" => (0, true, vec![]),
                "independent" => (k, true, vec![]),
                "stencil" => (across, false, vec![near(31), near(0), near(1)]),
                "tree" if n >= 32 => (n, true, vec![1]),
                "tree" => (n, false, vec![2 * n, 2 * n + 1]),
                "fft" => (across, false, vec![near(0), from + (i ^ (1 << (step % 5)))]),
                _ => {
                    let [to, a, b] = [0..64, 1..32, 32..64].map(|range| random.usize(range));
                    (to, true, vec![(to + a) % 64, (to + b) % 64])
                }
            };
            let keep = if keeps { u32::MAX } else { 0 };
            let rounds = rounds[lengths.usize(..rounds.len())];
            Task {
                to,
                keep,
                reads,
                rounds,
            }
        };
        let tasks: Vec<_> = (0..count).map(task).collect();
        let data = if pattern == "independent" { count } else { 64 };
        Self {
            tasks,
            initial: (0..(data * WORDS) as u32).collect(),
        }
    }

    /// The longest sequence of tasks of which each depends on the one before.
    pub(crate) fn critical_path(&self) -> Self {
        // A path is its length in rounds, and its last task.
        type Path = Option<(u64, usize)>;
        let data = self.initial.len() / WORDS;
        let mut to_last_writer: Vec<Path> = vec![None; data];
        let mut to_any_user = to_last_writer.clone();
        let mut before = Vec::new();
        for (number, task) in self.tasks.iter().enumerate() {
            let writers = task.reads.iter().map(|&datum| to_last_writer[datum]);
            let longest = writers.fold(to_any_user[task.to], Path::max);
            let length = longest.map_or(0, |(length, _)| length) + u64::from(task.rounds);
            before.push(longest.map(|(_, last)| last));
            to_last_writer[task.to] = Some((length, number));
            for &datum in task.reads.iter().chain([&task.to]) {
                to_any_user[datum] = to_any_user[datum].max(Some((length, number)));
            }
        }
        let last = to_any_user
            .into_iter()
            .flatten()
            .max()
            .map(|(_, last)| last);
        let backwards = std::iter::successors(last, |&number| before[number]);
        let mut tasks: Vec<_> = backwards.map(|number| self.tasks[number].clone()).collect();
        tasks.reverse();
        let initial = self.initial.clone();
        Self { tasks, initial }
    }

    /// The data after all tasks have run, in order, `times` over.
    pub(crate) fn expected(&self, times: usize) -> Vec<u32> {
        let mut data = self.initial.as_chunks::<WORDS>().0.to_vec();
        for (salt, task) in (0..times).flat_map(|_| (0..).zip(&self.tasks)) {
            let source = |n| task.source(n).map_or([0; WORDS], |n| data[task.reads[n]]);
            let [a, b, c] = [0, 1, 2].map(source);
            let mut words: [u32; WORDS] = std::array::from_fn(|i| {
                let sum = a[i].wrapping_add(b[i] << 1).wrapping_add(c[i] << 2);
                (data[task.to][i] & task.keep) ^ salt ^ sum
            });
            for _ in 0..task.rounds {
                words = words.map(|x| (x ^ (x >> 15)).wrapping_mul(0x2c1b_3c6d));
            }
            data[task.to] = words;
        }
        data.concat()
    }
}

impl Task {
    /// Which of the reads is `mix`'s source `n`. The last is repeated as needed.
    pub(crate) fn source(&self, n: usize) -> Option<usize> {
        Some(n.min(self.reads.len().checked_sub(1)?))
    }
}

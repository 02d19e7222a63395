//! The order in which a generator's subsequences take turns.
//!
//! On a GPU each thread has a subsequence of its own, which starts very far from the others. The
//! threads take turns to make one draw each, and a call goes on from the thread where the last one
//! stopped. So XORWOW, which has 4,096 threads, gives the second number of its first subsequence at
//! offset 4,096. `philox` has an order of its own.

use super::distribution::{Distribution, Source};
use super::mrg32k3a::Mrg32k3a;
use super::philox;
use super::xorwow::Xorwow;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Algorithm {
    Xorwow,
    Mrg32k3a,
    Philox,
}

/// The members of `curandOrdering_t` that are for pseudorandom generators.
pub(super) mod ordering {
    pub(crate) const BEST: u32 = 100;
    pub(crate) const DEFAULT: u32 = 101;
    pub(crate) const SEEDED: u32 = 102;
    pub(crate) const LEGACY: u32 = 103;
    /// This lets the order depend on the device.
    pub(crate) const DYNAMIC: u32 = 104;
}

/// Where a sequence starts.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) algorithm: Algorithm,
    pub(super) seed: u64,
    pub(super) offset: u64,
    pub(super) ordering: u32,
    given_in_turn: usize,
}

pub(super) enum Sequence {
    Xorwow(Threads<Xorwow>),
    Mrg32k3a(Threads<Mrg32k3a>),
    Philox(philox::Sequence),
}

/// A generator whose state can jump ahead.
pub(super) trait Recurrence: Source + Copy {
    /// The start of the first subsequence, advanced by some steps.
    fn new(seed: u64, steps: u64) -> Self;

    /// The same place in the next subsequence.
    fn in_next_subsequence(self) -> Self;
}

pub(super) struct Threads<R> {
    states: Vec<R>,
    next: usize,
}

impl Origin {
    pub(super) fn new(algorithm: Algorithm) -> Self {
        Self {
            algorithm,
            seed: 0,
            offset: 0,
            ordering: ordering::DEFAULT,
            given_in_turn: 0,
        }
    }

    /// Whether `count` numbers can be generated. Only Philox can stop in the middle of a pair.
    pub(super) fn allows(&self, distribution: Distribution, count: usize) -> bool {
        self.algorithm == Algorithm::Philox || count.is_multiple_of(distribution.numbers_per_draw())
    }

    /// Moves the offset past `count` numbers. NVIDIA's library adds one for each turn that ends,
    /// however many words that used, so a restart may repeat some words.
    pub(super) fn advance(&mut self, distribution: Distribution, count: usize) {
        let per_turn = match self.algorithm {
            Algorithm::Philox => philox::NUMBERS_PER_TURN,
            _ => distribution.numbers_per_draw(),
        };
        let numbers = count.saturating_add(self.given_in_turn);
        self.offset = self.offset.wrapping_add((numbers / per_turn) as u64);
        self.given_in_turn = numbers % per_turn;
    }

    /// The same origin, for a sequence that starts now.
    pub(super) fn restarted(self) -> Self {
        let given_in_turn = match self.algorithm {
            Algorithm::Philox => self.offset as usize % philox::NUMBERS_PER_TURN,
            _ => 0,
        };
        Self {
            given_in_turn,
            ..self
        }
    }
}

impl Sequence {
    pub(super) fn new(origin: Origin) -> Self {
        match origin.algorithm {
            Algorithm::Xorwow => Self::Xorwow(Threads::new(origin, 4096)),
            Algorithm::Mrg32k3a if origin.ordering == ordering::LEGACY => {
                Self::Mrg32k3a(Threads::new(origin, 4096))
            }
            Algorithm::Mrg32k3a => Self::Mrg32k3a(Threads::new(origin, 81_920)),
            Algorithm::Philox => Self::Philox(philox::Sequence::new(origin)),
        }
    }

    /// The bytes of its next `count` numbers.
    pub(super) fn generate(&mut self, distribution: Distribution, count: usize) -> Vec<u8> {
        match self {
            Self::Xorwow(threads) => threads.generate(distribution, count),
            Self::Mrg32k3a(threads) => threads.generate(distribution, count),
            Self::Philox(sequence) => sequence.generate(distribution, count),
        }
    }
}

impl<R: Recurrence> Threads<R> {
    fn new(origin: Origin, count: usize) -> Self {
        let first = R::new(origin.seed, origin.offset / count as u64);
        let states = std::iter::successors(Some(first), |it| Some(it.in_next_subsequence()));
        let mut states: Vec<R> = states.take(count).collect();
        let next = (origin.offset % count as u64) as usize;
        for state in &mut states[..next] {
            state.bits();
        }
        Self { states, next }
    }

    fn generate(&mut self, distribution: Distribution, count: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(count * distribution.data_type().size());
        for _ in 0..count / distribution.numbers_per_draw() {
            distribution.draw(&mut self.states[self.next], &mut bytes);
            self.next = (self.next + 1) % self.states.len();
        }
        bytes
    }
}

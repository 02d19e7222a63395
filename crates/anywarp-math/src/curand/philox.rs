//! Philox4x32-10, by Salmon and others, which hashes a counter into a block of four words.
//!
//! Its 65,536 threads take turns to give four numbers each, from one block or, for doubles, two.

use super::distribution::{Distribution, Source};
use super::sequence::Origin;

const THREADS: usize = 1 << 16;
pub(super) const NUMBERS_PER_TURN: usize = 4;

pub(super) struct Sequence {
    seed: u64,
    /// Each thread's next block.
    blocks: Vec<u64>,
    /// Whose turn it is.
    thread: usize,
    /// How many of that turn's numbers have been given.
    given: usize,
}

/// One thread's words, from the start of some block.
struct Words {
    seed: u64,
    thread: u64,
    next_block: u64,
    left: std::array::IntoIter<u32, 4>,
}

impl Sequence {
    pub(super) fn new(Origin { seed, offset, .. }: Origin) -> Self {
        let turns = offset / NUMBERS_PER_TURN as u64;
        let (rounds, thread) = (turns / THREADS as u64, turns as usize % THREADS);
        Self {
            seed,
            blocks: Vec::from_iter((0..THREADS).map(|it| rounds + u64::from(it < thread))),
            thread,
            given: offset as usize % NUMBERS_PER_TURN,
        }
    }

    /// A turn that a call leaves unfinished is made again by the next, which skips what was given.
    pub(super) fn generate(&mut self, distribution: Distribution, count: usize) -> Vec<u8> {
        let size = distribution.data_type().size();
        let (skipped, end) = (self.given, self.given + count);
        let mut bytes = Vec::with_capacity(end * size);
        for turn in 0..end.div_ceil(NUMBERS_PER_TURN) {
            let mut words = Words::new(self.seed, self.thread as u64, self.blocks[self.thread]);
            for _ in 0..NUMBERS_PER_TURN / distribution.numbers_per_draw() {
                distribution.draw(&mut words, &mut bytes);
            }
            if turn < end / NUMBERS_PER_TURN {
                self.blocks[self.thread] = words.next_block;
                self.thread = (self.thread + 1) % THREADS;
            }
        }
        self.given = end % NUMBERS_PER_TURN;
        bytes.truncate(end * size);
        bytes.split_off(skipped * size)
    }
}

impl Words {
    fn new(seed: u64, thread: u64, block: u64) -> Self {
        Self {
            seed,
            thread,
            next_block: block + 1,
            left: hash(seed, [block, thread]).into_iter(),
        }
    }
}

impl Source for Words {
    fn bits(&mut self) -> u32 {
        self.left.next().unwrap_or_else(|| {
            *self = Self::new(self.seed, self.thread, self.next_block);
            self.bits()
        })
    }
}

fn hash(key: u64, [low, high]: [u64; 2]) -> [u32; 4] {
    let halves = |wide: u64| [wide as u32, (wide >> 32) as u32];
    let ([mut a, mut b], [mut c, mut d]) = (halves(low), halves(high));
    let mut key = halves(key);
    for _ in 0..10 {
        let [a_low, a_high] = halves(u64::from(a) * 0xd251_1f53);
        let [c_low, c_high] = halves(u64::from(c) * 0xcd9e_8d57);
        [a, b, c, d] = [c_high ^ b ^ key[0], c_low, a_high ^ d ^ key[1], a_low];
        key = [
            key[0].wrapping_add(0x9e37_79b9),
            key[1].wrapping_add(0xbb67_ae85),
        ];
    }
    [a, b, c, d]
}

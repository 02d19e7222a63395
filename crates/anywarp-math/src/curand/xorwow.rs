//! Marsaglia's XORWOW: a shift register of 160 bits, whose output is added to a counter.
//!
//! A step of the register is linear in its bits, so a power of that step's matrix jumps ahead.

use std::sync::LazyLock;

use super::distribution::Source;
use super::sequence::Recurrence;

/// Subsequences are two to this power apart.
const SUBSEQUENCE_BITS: usize = 67;
const COUNTER_STEP: u32 = 362_437;

type Register = [u32; 5];
/// What each bit of the register turns into.
type Jump = [Register; 160];

/// The jumps by each power of two, up to the distance between subsequences.
static JUMPS: LazyLock<Vec<Jump>> = LazyLock::new(|| {
    let one_step: Jump = std::array::from_fn(|bit| {
        let mut register = [0; 5];
        register[bit / 32] = 1 << (bit % 32);
        step(register)
    });
    let doubled = |by: &Jump| Some(by.map(|register| jump(register, by)));
    let powers = std::iter::successors(Some(one_step), doubled);
    powers.take(SUBSEQUENCE_BITS + 1).collect()
});

#[derive(Clone, Copy)]
pub(super) struct Xorwow {
    register: Register,
    counter: u32,
}

fn step([oldest, a, b, c, newest]: Register) -> Register {
    let mixed = oldest ^ oldest >> 2;
    [a, b, c, newest, newest ^ newest << 4 ^ mixed ^ mixed << 1]
}

fn jump(register: Register, by: &Jump) -> Register {
    let mut sum = [0; 5];
    for (mut bits, images) in register.into_iter().zip(by.chunks(32)) {
        while bits != 0 {
            let [a, b, c, d, e] = images[bits.trailing_zeros() as usize];
            sum = [sum[0] ^ a, sum[1] ^ b, sum[2] ^ c, sum[3] ^ d, sum[4] ^ e];
            bits &= bits - 1;
        }
    }
    sum
}

impl Source for Xorwow {
    fn bits(&mut self) -> u32 {
        self.register = step(self.register);
        self.counter = self.counter.wrapping_add(COUNTER_STEP);
        self.register[4].wrapping_add(self.counter)
    }
}

impl Recurrence for Xorwow {
    fn new(seed: u64, steps: u64) -> Self {
        // Marsaglia's starting values, mixed with the seed as cuRAND mixes them.
        let low = (seed as u32 ^ 0xaad2_6b49).wrapping_mul(1_099_087_573);
        let high = ((seed >> 32) as u32 ^ 0xf7dc_efdd).wrapping_mul(2_591_861_531);
        let start = [
            low.wrapping_add(123_456_789),
            low ^ 362_436_069,
            high.wrapping_add(521_288_629),
            high ^ 88_675_123,
            low.wrapping_add(5_783_321),
        ];
        let counter = low.wrapping_add(high).wrapping_add(6_615_241);
        let powers = (0..u64::BITS as usize).filter(|power| steps >> power & 1 != 0);
        Self {
            register: powers.fold(start, |register, power| jump(register, &JUMPS[power])),
            counter: counter.wrapping_add(COUNTER_STEP.wrapping_mul(steps as u32)),
        }
    }

    /// The counter's period divides the distance, so it stays as it is.
    fn in_next_subsequence(self) -> Self {
        let register = jump(self.register, &JUMPS[SUBSEQUENCE_BITS]);
        Self { register, ..self }
    }
}

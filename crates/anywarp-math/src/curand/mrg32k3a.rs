//! L'Ecuyer's MRG32k3a: the difference of two linear recurrences, each with a modulus of its own.

use std::array;
use std::sync::LazyLock;

use super::distribution::Source;
use super::sequence::Recurrence;

/// Subsequences are two to this power apart.
const SUBSEQUENCE_BITS: u32 = 76;
const MODULI: [u64; 2] = [4_294_967_087, 4_294_944_443];

/// A recurrence's last three values, oldest first.
type State = [u64; 3];

/// A matrix that advances one recurrence.
#[derive(Clone, Copy)]
struct Jump {
    rows: [State; 3],
    modulus: u64,
}

const STEPS: [Jump; 2] = [
    Jump {
        rows: [[0, 1, 0], [0, 0, 1], [MODULI[0] - 810_728, 1_403_580, 0]],
        modulus: MODULI[0],
    },
    Jump {
        rows: [[0, 1, 0], [0, 0, 1], [MODULI[1] - 1_370_589, 0, 527_612]],
        modulus: MODULI[1],
    },
];

static TO_NEXT_SUBSEQUENCE: LazyLock<[Jump; 2]> =
    LazyLock::new(|| STEPS.map(|step| (0..SUBSEQUENCE_BITS).fold(step, |it, _| it.doubled())));

#[derive(Clone, Copy)]
pub(super) struct Mrg32k3a([State; 2]);

impl Jump {
    fn apply(&self, state: State) -> State {
        let term = |row: State, k: usize| row[k] * state[k] % self.modulus;
        self.rows
            .map(|row| (term(row, 0) + term(row, 1) + term(row, 2)) % self.modulus)
    }

    fn doubled(self) -> Self {
        let columns: [State; 3] = array::from_fn(|j| self.apply(self.rows.map(|row| row[j])));
        let rows = array::from_fn(|i| columns.map(|column| column[i]));
        Self { rows, ..self }
    }
}

impl Mrg32k3a {
    fn after(self, jumps: &[Jump; 2]) -> Self {
        Self(array::from_fn(|half| jumps[half].apply(self.0[half])))
    }

    /// From one to the first modulus.
    fn next(&mut self) -> f64 {
        *self = self.after(&STEPS);
        let [[.., first], [.., second]] = self.0;
        let wrap = if first <= second { MODULI[0] } else { 0 };
        (first + wrap - second) as f64
    }
}

// The factors are cuRAND's, which differ in their last digits from the exact ones.
impl Source for Mrg32k3a {
    fn bits(&mut self) -> u32 {
        (self.next() * 1.000_000_048_662) as u32
    }

    fn single(&mut self) -> f32 {
        self.double() as f32
    }

    fn double(&mut self) -> f64 {
        self.next() * 2.328_306_549_837_829e-10
    }
}

impl Recurrence for Mrg32k3a {
    fn new(seed: u64, steps: u64) -> Self {
        let (low, high) = match seed {
            0 => (1, 1),
            _ => (seed & 0xffff_ffff ^ 0x5555_5555, seed >> 32 ^ 0xaaaa_aaaa),
        };
        let mut state = Self([
            [low, high, low].map(|it| it * 12_345 % MODULI[0]),
            [high, low, high].map(|it| it * 12_345 % MODULI[1]),
        ]);
        let mut jumps = STEPS;
        for power in 0..u64::BITS {
            if steps >> power & 1 != 0 {
                state = state.after(&jumps);
            }
            jumps = jumps.map(Jump::doubled);
        }
        state
    }

    fn in_next_subsequence(self) -> Self {
        self.after(&TO_NEXT_SUBSEQUENCE)
    }
}

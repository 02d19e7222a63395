//! Traits, their `impl`s and their users, each in a module of its own.

use anywarp::Result;
use anywarp::prelude::*;

use super::output;

mod declared {
    use anywarp::prelude::*;

    #[gpu]
    pub(super) trait Weight: Copy {
        const SCALE: u32 = 1;
        type Sum: Integer;

        fn widen(self) -> Self::Sum;

        /// The integers have a method of this name themselves.
        fn count_ones(self) -> u32 {
            self.widen().cast::<u32>() * Self::SCALE
        }
    }

    #[gpu]
    pub(super) fn both_counts<W: Weight>(weights: &[W], plain: u8) -> u32 {
        let counts = weights.iter().map(|weight| weight.count_ones());
        counts.sum::<u32>() + 1000 * plain.count_ones()
    }

    #[gpu]
    pub(super) fn corner<M: std::ops::Index<(u32, u32), Output = u32>>(matrix: &M) -> u32 {
        matrix[(1, 1)].pow(2)
    }
}

mod implemented {
    use std::ops::{Index, IndexMut};

    use anywarp::prelude::*;

    #[gpu]
    impl super::declared::Weight for u8 {
        const SCALE: u32 = 10;
        type Sum = u16;

        fn widen(self) -> u16 {
            self.into()
        }
    }

    #[gpu]
    #[derive(Clone, Copy, Default)]
    pub(super) struct Square(pub(super) [u32; 4]);

    #[gpu]
    impl super::declared::Weight for Square {
        type Sum = u64;

        fn widen(self) -> u64 {
            self[(0, 1)].into()
        }
    }

    #[gpu]
    impl Index<(u32, u32)> for Square {
        type Output = u32;

        fn index(&self, (row, column): (u32, u32)) -> &u32 {
            &self.0[2 * row + column]
        }
    }

    #[gpu]
    impl IndexMut<(u32, u32)> for Square {
        fn index_mut(&mut self, (row, column): (u32, u32)) -> &mut Self::Output {
            &mut self.0[2 * row + column]
        }
    }
}

/// A trait with the same name and method, which only this module has in scope.
mod unrelated {
    use anywarp::prelude::*;

    #[gpu]
    trait Weight {
        fn widen(self) -> u32;
    }

    #[gpu]
    impl Weight for u8 {
        fn widen(self) -> u32 {
            77
        }
    }

    #[gpu]
    pub(super) fn widen(weight: u8) -> u32 {
        weight.widen()
    }
}

use declared::Weight as _;

#[gpu_kernel(block_size = 1, blocks = 1)]
fn weigh(out: &mut [u32]) {
    let mut square = implemented::Square::default();
    square[(0, 1)] = 6;
    square[(1, 1)] += 3;
    out[0] = declared::both_counts(&[3u8, 4], 7);
    out[1] = declared::both_counts(&[square], 0) + square.count_ones();
    out[2] = 5u8.widen() as u32 + unrelated::widen(5);
    out[3] = <u8 as declared::Weight>::SCALE + declared::corner(&square);
}

#[anywarp::test]
fn a_trait_is_known_by_its_definition(device: Device) -> Result<()> {
    let found = output::<4>(&device, |out| weigh::launch(&device, out))?;
    assert_eq!(found, [3070, 12, 82, 19]);
    Ok(())
}

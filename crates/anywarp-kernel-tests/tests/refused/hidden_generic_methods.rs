//! A generic method of a trait loses to a method of the type itself, which the macro cannot see.

#![allow(unused)]

use anywarp::prelude::*;

#[gpu_kernel]
mod kernels {
    pub struct Pair<T>(pub T, pub T);

    trait Apply {
        fn apply<F: Fn(u32) -> u32>(&self, f: F) -> u32;
    }

    impl Apply for Pair<u32> {
        fn apply<F: Fn(u32) -> u32>(&self, f: F) -> u32 {
            f(self.0)
        }
    }

    trait Search {
        fn split_inclusive<F: Fn(&u32) -> bool>(&self, f: F) -> usize;
    }

    impl Search for [u32] {
        fn split_inclusive<F: Fn(&u32) -> bool>(&self, f: F) -> usize {
            0
        }
    }

    #[gpu_kernel(block_size = 32, blocks = 1)]
    fn on_a_generic_struct(y: &mut [u32], n: u32) {
        y[0] = Pair(n, 2).apply(|x| x + 1);
    }

    #[gpu_kernel(block_size = 32, blocks = 1)]
    fn on_a_slice(x: &[u32], y: &mut [usize]) {
        y[0] = x.split_inclusive(|x| *x < 3);
    }
}

impl kernels::Pair<u32> {
    fn apply<F: Fn(u32) -> u32>(&self, f: F) -> u32 {
        f(self.1)
    }
}

fn main() {}

//! Device code whose items stand in a private module, and use a dependency of their own.

pub use self::private::{Clipped, quotient, square};

mod private {
    use anywarp::prelude::*;

    #[gpu]
    const LIMIT: u32 = 100;

    /// A number of at most 100.
    #[gpu]
    #[derive(Clone, Copy, Debug)]
    pub struct Clipped(u32);

    #[gpu]
    impl Clipped {
        /// Clips `x`.
        pub fn new(x: u32) -> Self {
            Self(x.min(LIMIT))
        }

        /// The number.
        pub fn get(self) -> u32 {
            self.0
        }
    }

    /// `2 * x / divisor`.
    #[gpu]
    pub fn quotient(x: u32, divisor: u32) -> u32 {
        arithmetic::scaled_quotient(x, divisor)
    }

    /// `x * x`.
    #[gpu]
    pub fn square(x: u32) -> u32 {
        x * x
    }
}

/// The sum of the squares of its arguments.
#[anywarp::gpu]
#[macro_export]
macro_rules! sum_of_squares {
    ($($x:expr),*) => { 0 $(+ $crate::square($x))* };
}

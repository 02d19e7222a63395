//! A macro of the user's must not be taken for the standard one of the same name.

#![allow(unused)]

mod by_definition {
    use anywarp::prelude::*;

    macro_rules! debug_assert {
        ($holds:expr) => {
            assert!($holds)
        };
    }

    macro_rules! panic {
        ($($message:tt)*) => {
            ()
        };
    }

    macro_rules! matches {
        ($value:expr, $pattern:pat) => {
            true
        };
    }

    #[gpu_kernel(block_size = 32, blocks = 1)]
    fn checks_in_release_too(y: &mut [u32]) {
        debug_assert!(y[0] > 0);
    }

    #[gpu_kernel(block_size = 32, blocks = 1)]
    fn goes_on(y: &mut [u32]) {
        panic!("ignored");
    }

    #[gpu_kernel(block_size = 32, blocks = 1)]
    fn always_matches(y: &mut [bool], n: u32) {
        y[0] = matches!(n, 3);
    }
}

mod by_import {
    use std::assert_ne as assert_eq;

    use anywarp::prelude::*;

    #[gpu_kernel(block_size = 32, blocks = 1)]
    fn opposite(y: &mut [u32]) {
        assert_eq!(y[0], 1);
    }
}

mod by_path {
    use anywarp::prelude::*;

    mod lenient {
        pub use std::debug_assert as assert;
    }

    #[gpu_kernel(block_size = 32, blocks = 1)]
    fn unchecked(y: &mut [u32]) {
        lenient::assert!(y[0] > 0);
    }
}

fn main() {}

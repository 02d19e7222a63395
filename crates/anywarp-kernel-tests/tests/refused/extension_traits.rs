//! GPU code must not take a trait of the user's for one of its own.

#![allow(unused)]

mod writes_through_a_shared_slice {
    use anywarp::prelude::*;

    trait Peek {
        fn fill(&self, _: f32) {}
    }

    impl Peek for [f32] {}

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn kernel(x: &[f32]) {
        x.fill(1.0);
    }
}

mod what_the_type_lacks {
    use anywarp::prelude::*;

    trait Extra: Sized {
        const EPSILON: u32 = 1;

        fn abs(self) {}
        fn signum(&self) {}
        fn min(self, _: Self) {}
        fn is_ok(self) {}
    }

    impl<T: Copy> Extra for T {}

    #[gpu_kernel(block_size = 1, blocks = 1, instances = [<i32>])]
    fn kernel<T: Number>(x: &[T], unsigned: u32) {
        x[0].abs();
        T::abs(x[0]);
        x[0].min(x[1]);
        unsigned.signum();
        Some(unsigned).is_ok();
    }

    #[gpu_kernel(block_size = 1, blocks = 1, instances = [<f32>])]
    fn constant<T: Number>() {
        let _ = T::EPSILON;
    }
}

mod before_the_iterators {
    use anywarp::prelude::*;

    trait Eager: Sized {
        fn any(self, _: impl Fn(u32) -> bool) -> bool {
            true
        }
    }

    impl<I: Iterator> Eager for I {}

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn kernel(out: &mut [bool], n: u32) {
        out[0] = (0..n).any(|i| i == 7);
    }
}

mod in_place_of_ours {
    use anywarp::gpu_kernel;

    trait Rounding: Sized {
        const ONE: f32 = 2.0;

        fn cast<U: Default>(self) -> U {
            U::default()
        }
    }

    impl Rounding for f32 {}

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn kernel(out: &mut [u32], x: f32) {
        out[0] = x.cast::<u32>();
        out[1] = f32::ONE as u32;
    }
}

#[anywarp::gpu_kernel]
mod hidden_by_the_types_own {
    trait Next {
        const DIGITS: u32;

        fn next_up(self) -> Self;
        fn next_down<T>(self) -> Self;
    }

    impl Next for f32 {
        const DIGITS: u32 = 0;

        fn next_up(self) -> Self {
            self + 1.0
        }

        fn next_down<T>(self) -> Self {
            self - 1.0
        }
    }

    #[derive(Clone, Copy)]
    pub enum Mode {
        Fast,
    }

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn method(x: &mut [f32]) {
        x[0] = x[0].next_up();
        x[1] = x[1].next_down();
    }

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn constant(x: &mut [u32]) {
        x[0] = f32::DIGITS;
    }

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn conversion(x: &mut [u32]) {
        x[0] = u32::from(Mode::Fast);
    }
}

impl From<hidden_by_the_types_own::Mode> for u32 {
    fn from(_: hidden_by_the_types_own::Mode) -> Self {
        7
    }
}

fn main() {}

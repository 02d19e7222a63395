//! A bound or an operator's trait is known by its name, which must mean the usual trait.

#![allow(unused)]

mod bound {
    use anywarp::gpu_kernel;

    pub trait Float: anywarp::kernel::Number {
        fn sqrt(self) -> Self {
            self
        }
    }

    impl Float for f32 {}

    #[gpu_kernel(block_size = 1, blocks = 1, instances = [<f32>])]
    fn kernel<T: Float>(x: &mut [T]) {
        x[0] = x[0].sqrt();
    }
}

#[anywarp::gpu_kernel]
mod operator {
    pub struct Metres(pub u32);

    trait Concatenate {
        fn add(self, other: Self) -> Self;
    }

    impl Concatenate for Metres {
        fn add(self, other: Self) -> Self {
            Self(self.0 * 10 + other.0)
        }
    }

    #[gpu_kernel(block_size = 1, blocks = 1)]
    fn kernel(x: &mut [u32]) {
        x[0] = (Metres(1) + Metres(2)).0;
    }
}

impl std::ops::Add for operator::Metres {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

fn main() {}

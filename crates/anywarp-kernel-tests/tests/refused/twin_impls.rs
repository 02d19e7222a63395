//! rustc could choose the unmarked `impl` where GPU code sees only the marked one.

#![allow(unused)]

use std::ops::Mul;

use anywarp::prelude::*;

#[gpu]
struct Cell<T>(T);

#[gpu]
impl<T: Number> Mul<T> for &Cell<T> {
    type Output = T;

    fn mul(self, by: T) -> T {
        self.0 * by
    }
}

impl<T: Number> Mul<T> for &mut Cell<T> {
    type Output = T;

    fn mul(self, by: T) -> T {
        by
    }
}

#[gpu]
trait Size {
    fn size(&self) -> u32 {
        1
    }
}

#[gpu]
impl Size for [u32; 2] {}

impl Size for [u32] {
    fn size(&self) -> u32 {
        2
    }
}

// These have no twins.
#[gpu]
impl<'a, T: Number> std::ops::Add for &'a Cell<T>
where
    Self: Sized,
{
    type Output = T;

    fn add(self, other: Self) -> T {
        self.0 + other.0
    }
}

#[gpu]
impl<const N: usize> Size for [f32; N] {}

#[gpu]
trait Whole: Sized {}

#[gpu]
impl Whole for [u8; 4] {}

#[gpu]
impl std::ops::AddAssign<&Self> for Cell<u32> {
    fn add_assign(&mut self, other: &Self) {
        self.0 += other.0;
    }
}

fn main() {}

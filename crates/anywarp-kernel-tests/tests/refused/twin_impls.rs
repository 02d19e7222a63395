//! rustc could choose the unmarked `impl` where GPU code sees only the marked one.

#![allow(unused)]

use std::ops::{Index, Mul, Sub};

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

// It is narrower than the marked one.
impl Mul<f32> for &mut Cell<f32> {
    type Output = f32;

    fn mul(self, by: f32) -> f32 {
        by
    }
}

#[gpu]
impl Sub<&[u32]> for Cell<u32> {
    type Output = u32;

    fn sub(self, all: &[u32]) -> u32 {
        self.0 - all[0]
    }
}

impl Sub<&[u32; 2]> for Cell<u32> {
    type Output = u32;

    fn sub(self, pair: &[u32; 2]) -> u32 {
        self.0 - pair[1]
    }
}

#[gpu]
impl Index<&u32> for Cell<u32> {
    type Output = u32;

    fn index(&self, _: &u32) -> &u32 {
        &self.0
    }
}

impl Index<&mut u32> for Cell<u32> {
    type Output = u32;

    fn index(&self, _: &mut u32) -> &u32 {
        &0
    }
}

fn main() {}

//! GPU code cannot tell which `impl` rustc chooses, and the other one has no mark.

#![allow(unused)]

use std::iter::Rev;
use std::ops::{Add, Neg, Range};

use anywarp::prelude::*;

#[gpu]
trait Size {
    fn size(&self) -> u32 {
        1
    }
}

#[gpu]
impl<T, const N: usize> Size for [T; N] {}

impl Size for [u32] {
    fn size(&self) -> u32 {
        2
    }
}

#[gpu]
fn sized<'a, T: Size + ?Sized>(x: &'a T, size: &mut u32) -> &'a T {
    *size = x.size();
    x
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn unsized_by_a_branch(x: &[u32], y: &mut [u32]) {
    let pair = [x[0], x[1]];
    let either = if x[0] > 0 { &pair } else { &[x[0]; 3][..] };
    y[0] = either.size();
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn unsized_by_the_result(x: &[u32], y: &mut [u32]) {
    let pair = [x[0], x[1]];
    let all: &[u32] = sized(&pair, &mut y[0]);
}

#[gpu]
#[derive(PartialEq)]
struct View<S>(S);

#[gpu]
impl View<&u32> {
    fn get(&self) -> u32 {
        *self.0
    }
}

impl View<&mut u32> {
    fn get(&self) -> u32 {
        *self.0 + 1
    }
}

#[gpu]
type Shared<'a> = &'a View<i32>;

#[gpu]
impl Neg for Shared<'_> {
    type Output = i32;

    fn neg(self) -> i32 {
        -self.0
    }
}

impl PartialEq<&View<u32>> for View<u32> {
    fn eq(&self, _: &&View<u32>) -> bool {
        false
    }
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn with_references(y: &mut [u32]) {
    y[0] = View::<&mut u32>::get(&View(&mut y[1]));
    y[1] = -&View(y[2] as i32) as u32;
    y[2] = (View(y[3]) == &View(y[3])) as u32;
}

#[gpu]
impl View<Range<u32>> {
    fn direction(&self) -> u32 {
        0
    }
}

impl View<Rev<Range<u32>>> {
    fn direction(&self) -> u32 {
        1
    }
}

#[gpu]
trait Rank: Sized {
    fn rank(self) -> u32 {
        1
    }
}

#[gpu]
impl<T: Add<u32, Output = u32>> Rank for T {}

/// It misses the bound by the argument, and [`Wide`] misses it by the output.
#[gpu]
struct Signed;

#[gpu]
struct Wide;

#[gpu]
impl Add<i32> for Signed {
    type Output = u32;

    fn add(self, _: i32) -> u32 {
        0
    }
}

#[gpu]
impl Add<u32> for Wide {
    type Output = u64;

    fn add(self, _: u32) -> u64 {
        0
    }
}

impl Rank for Signed {}

impl Rank for Wide {}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn nearly_fitting(y: &mut [u32]) {
    y[0] = View((0..y[0]).rev()).direction();
    y[1] = Rank::rank(Signed);
    y[2] = Rank::rank(Wide);
}

impl Add<i32> for Wide {
    type Output = u64;

    fn add(self, _: i32) -> u64 {
        1
    }
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn with_a_literal(y: &mut [u64]) {
    y[0] = Wide + 3;
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn with_a_method(y: &mut [u32]) {
    y[0] = View(&mut y[1]).get();
}

fn main() {}

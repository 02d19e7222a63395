//! `impl`s whose types differ only by a reference, or as an array does from its slice.

use std::ops::{Add, AddAssign, Mul};

use anywarp::Result;
use anywarp::prelude::*;

#[gpu]
trait Size {
    fn size(&self) -> u32;
}

#[gpu]
impl<T> Size for [T; 2] {
    fn size(&self) -> u32 {
        20
    }
}

#[gpu]
impl Size for [u32] {
    fn size(&self) -> u32 {
        self.len() as u32
    }
}

#[gpu]
fn size_of<T: Size + ?Sized>(x: &T) -> u32 {
    x.size()
}

#[gpu]
struct Holder<'a, T: ?Sized>(&'a T);

#[gpu]
impl Holder<'_, [u32; 2]> {
    fn kind(&self) -> u32 {
        self.0[0]
    }
}

#[gpu]
impl Holder<'_, [u32]> {
    fn kind(&self) -> u32 {
        self.0[1]
    }
}

#[gpu]
#[derive(Clone, Copy)]
struct Cell<T>(T);

#[gpu]
impl<T: Number> Add for &Cell<T>
where
    Self: Sized,
{
    type Output = T;

    fn add(self, other: Self) -> T {
        self.0 + other.0
    }
}

#[gpu]
impl AddAssign<&Self> for Cell<u32> {
    fn add_assign(&mut self, other: &Self) {
        self.0 += other.0;
    }
}

#[gpu]
impl Mul<&[u32]> for Cell<u32> {
    type Output = u32;

    fn mul(self, all: &[u32]) -> u32 {
        self.0 * all.len() as u32
    }
}

#[gpu]
struct Scale(u32);

#[gpu]
impl<T: Number> Mul<T> for Scale {
    type Output = u32;

    fn mul(self, by: T) -> u32 {
        self.0 * by.cast::<u32>()
    }
}

#[gpu]
impl Mul<Cell<u32>> for Scale {
    type Output = u32;

    fn mul(self, by: Cell<u32>) -> u32 {
        self.0 * by.0 * 2
    }
}

#[gpu]
impl<'a> Cell<&'a [u32]> {
    const FIRST: usize = 0;

    fn of(all: &'a [u32]) -> Self {
        Self(all)
    }

    fn first(&self) -> u32 {
        self.0[Self::FIRST]
    }
}

#[gpu]
fn choices(x: &[u32]) -> [u32; 13] {
    let pair = [x[0], x[1]];
    let triple = [x[3]; 3];
    let either = if x[0] > 0 { &pair[..] } else { &triple[..] };
    let mut cell = Cell(x[2]);
    let other = &mut Cell(x[1]);
    cell += other;
    [
        Cell::of(x).first(),
        pair.size(),
        x.size(),
        either.size(),
        triple.size(),
        size_of(&pair),
        size_of(x),
        Holder(&pair).kind(),
        Holder(x).kind(),
        &cell + &Cell(x[0]),
        cell * &pair,
        Scale(x[2]) * x[1],
        Scale(x[2]) * cell,
    ]
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn choose(x: &[u32], y: &mut [u32]) {
    y.copy_from_slice(&choices(x));
}

#[anywarp::test]
fn each_is_chosen_as_on_the_host(device: Device) -> Result<()> {
    let x = [3, 5, 7, 11];
    let mut y = device.alloc_zeros(13)?;
    choose::launch(&device, &device.alloc_from(&x)?, &mut y)?;
    assert_eq!(y.to_host()?, choices(&x));
    Ok(())
}

//! Rust tells `&` from `&mut` when it chooses an `impl`, and may choose one that has no mark.

#![allow(unused)]

use anywarp::prelude::*;

#[gpu]
#[derive(Clone, Copy)]
struct Cell(u32);

#[gpu]
trait Read {
    fn read(self) -> u32;
}

#[gpu]
impl Read for &Cell {
    fn read(self) -> u32 {
        self.0
    }
}

impl Read for &mut Cell {
    fn read(self) -> u32 {
        self.0 + 1
    }
}

#[gpu]
trait Size: Sized {
    fn size(self) -> u32 {
        1
    }
}

#[gpu]
impl<T: Copy> Size for T {}

impl Size for &mut Cell {
    fn size(self) -> u32 {
        2
    }
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn kernel(y: &mut [u32]) {
    fn read(from: impl Read) -> u32 {
        from.read()
    }

    fn size(of: impl Size) -> u32 {
        of.size()
    }

    let mut cell = Cell(y[0]);
    y[0] = read(&mut cell);
    y[1] = size(&mut cell);
}

fn main() {}

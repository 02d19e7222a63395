//! Hopper's products and copies with random types, shapes and places, against host Rust.

use std::any::type_name;
use std::array::from_fn;

use anywarp::Result;
use anywarp::kernel::Listed;
use anywarp::prelude::*;
use fastrand::Rng;

use self::generated::kernels::{bulk_copy, product, tensor_copy};

#[allow(warnings, clippy::all)]
mod generated {
    use super::*;
    include!(concat!(env!("OUT_DIR"), "/hopper.rs"));
}

/// The launches of each instance.
const TRIALS: usize = 3;

#[anywarp::test]
fn products(device: Device) -> Result<()> {
    generated::each_product(&device, &mut Rng::with_seed(1))
}

#[anywarp::test]
fn tensor_copies(device: Device) -> Result<()> {
    generated::each_tensor_copy(&device, &mut Rng::with_seed(2))
}

#[anywarp::test]
fn bulk_copies(device: Device) -> Result<()> {
    generated::each_bulk_copy(&device, &mut Rng::with_seed(3))
}

/// Whole numbers up to `most`, which must be so small that every type has them and their sums.
fn numbers<T: Number>(rng: &mut Rng, len: usize, most: i32) -> Vec<T> {
    let least = T::MIN.cast::<i32>().max(-most);
    (0..len).map(|_| rng.i32(least..=most).cast()).collect()
}

/// A multiple of `step` from 0 to `most`.
fn multiple(rng: &mut Rng, step: usize, most: usize) -> usize {
    step * rng.usize(..=most / step)
}

/// A register of an accumulator.
trait Sums: Primitive {
    type Element: Number;
}

impl Sums for f32 {
    type Element = Self;
}

impl Sums for i32 {
    type Element = Self;
}

impl Sums for f16x2 {
    type Element = f16;
}

/// A tile's elements, row by row.
struct Tile<T> {
    elements: Vec<T>,
    columns: usize,
    is_mn_major: bool,
}

impl<T: Number> Tile<T> {
    const DEPTH: usize = 32 / size_of::<T>();

    fn random(rng: &mut Rng, rows: usize, columns: usize, is_mn_major: bool) -> Self {
        Self {
            elements: numbers(rng, rows * columns, 2),
            columns,
            is_mn_major,
        }
    }

    /// How far it goes along M or N, and along K.
    fn extents(&self) -> [usize; 2] {
        let rows = self.elements.len() / self.columns;
        match self.is_mn_major {
            true => [self.columns, rows],
            false => [rows, self.columns],
        }
    }

    /// A place at which `steps` operands of this extent along M or N can start.
    fn start(&self, rng: &mut Rng, outer: usize, steps: usize) -> [usize; 2] {
        let panel = 1 << self.columns.trailing_zeros().min(6);
        let aligns = if self.is_mn_major {
            [panel, 8]
        } else {
            [8, Self::DEPTH]
        };
        let needs = [outer, steps * Self::DEPTH];
        from_fn(|axis| multiple(rng, aligns[axis], self.extents()[axis] - needs[axis]))
    }

    /// The terms of one row of A, or of one column of B.
    fn terms(&self, [outer, first]: [usize; 2], steps: usize) -> Vec<i32> {
        let index = |term| match self.is_mn_major {
            true => term * self.columns + outer,
            false => outer * self.columns + term,
        };
        let terms = first..first + steps * Self::DEPTH;
        terms.map(|it| self.elements[index(it)].cast()).collect()
    }
}

#[rustfmt::skip]
fn check_product<
    A: Number, const AR: usize, const AC: usize, const AT: bool,
    B: Number, const BR: usize, const BC: usize, const BT: bool,
    S: Sums, const N: usize, const IN_REGISTERS: bool, const ADDS: bool,
>(device: &Device, rng: &mut Rng) -> Result<()>
where
    product::Instance<A, AR, AC, AT, B, BR, BC, BT, S, N, IN_REGISTERS, ADDS>: Listed,
{
    let name = type_name::<product::Instance<A, AR, AC, AT, B, BR, BC, BT, S, N, IN_REGISTERS, ADDS>>();
    let launch = product::launch::<A, AR, AC, AT, B, BR, BC, BT, S, N, IN_REGISTERS, ADDS>;
    let (a, b) = (Tile::<A>::random(rng, AR, AC, AT), Tile::<B>::random(rng, BR, BC, BT));
    let (on_a, on_b) = (device.alloc_from(&a.elements)?, device.alloc_from(&b.elements)?);
    let own = N * size_of::<S>() / size_of::<S::Element>();
    let steps = rng.usize(1..=a.extents()[1].min(b.extents()[1]) / Tile::<A>::DEPTH);
    let starts = [a.start(rng, 64, steps), b.start(rng, 2 * own, steps)];
    let before = numbers::<S::Element>(rng, 128 * own, 9);
    let mut sums = device.alloc_from(&before)?;
    let places = starts.map(|start| start.map(|it| it as u32));
    launch(device, &on_a, &on_b, places, steps as u32, &mut sums.slice_mut(..).cast())?;

    let [[top, a_term], [left, b_term]] = starts;
    let rows = Vec::from_iter((0..64).map(|row| a.terms([top + row, a_term], steps)));
    let columns = Vec::from_iter((0..2 * own).map(|column| b.terms([left + column, b_term], steps)));
    for (at, found) in sums.to_host()?.into_iter().enumerate() {
        let (warp, lane, i) = (at / own / 32, at / own % 32, at % own);
        let (row, column) = (16 * warp + lane / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2);
        let sum: i32 = rows[row].iter().zip(&columns[column]).map(|(a, b)| a * b).sum();
        let start = if ADDS { before[at].cast() } else { 0 };
        assert_eq!(found, (start + sum).cast(), "{name} from {starts:?}, at {row}, {column}");
    }
    Ok(())
}

/// Where a tensor's elements are in its buffer.
#[derive(Debug)]
struct Tensor<const RANK: usize> {
    shape: [usize; RANK],
    strides: [usize; RANK],
    len: usize,
}

impl<const RANK: usize> Tensor<RANK> {
    /// About as large as a tile, with its axes padded and in any order. `piece` is 16 bytes of elements,
    /// and a row is a multiple of `row_step`.
    fn random(rng: &mut Rng, [rows, columns]: [usize; 2], piece: usize, row_step: usize) -> Self {
        let mut shape = from_fn(|_| rng.usize(1..3));
        shape[RANK - 2] = rng.usize(1..rows + 9);
        shape[RANK - 1] = row_step + multiple(rng, row_step, columns + 2 * piece);
        let mut axes = Vec::from_iter(0..RANK - 1);
        rng.shuffle(&mut axes);
        let mut strides = [1; RANK];
        let mut len = shape[RANK - 1];
        for axis in axes {
            strides[axis] = len.next_multiple_of(piece) + multiple(rng, piece, piece);
            len = strides[axis] * shape[axis];
        }
        Self {
            shape,
            strides,
            len,
        }
    }

    /// The first element of a tile that mostly overlaps the tensor.
    fn corner(&self, rng: &mut Rng, piece: usize, may_be_negative: bool) -> [i32; RANK] {
        from_fn(|axis| {
            let step = if axis == RANK - 1 { piece } else { 1 };
            match rng.u32(..12) {
                0 | 1 if may_be_negative && axis >= RANK - 2 => {
                    -(multiple(rng, step, 4 * step) as i32)
                }
                2 => multiple(rng, step, self.shape[axis] + step) as i32,
                _ => multiple(rng, step, (2 * self.shape[axis] - 1) / 3) as i32,
            }
        })
    }

    /// `None` if this row and column of the tile lie outside the tensor.
    fn index(&self, mut place: [i32; RANK], [row, column]: [usize; 2]) -> Option<usize> {
        place[RANK - 2] += row as i32;
        place[RANK - 1] += column as i32;
        let offsets = (0..RANK).map(|axis| {
            let at = usize::try_from(place[axis]).ok()?;
            (at < self.shape[axis]).then_some(at * self.strides[axis])
        });
        offsets.sum()
    }
}

fn check_tensor_copy<
    T: Number,
    const RANK: usize,
    const ROWS: usize,
    const COLUMNS: usize,
    const ADDS: bool,
>(
    device: &Device,
    rng: &mut Rng,
) -> Result<()>
where
    tensor_copy::Instance<T, RANK, ROWS, COLUMNS, ADDS>: Listed,
{
    let name = type_name::<tensor_copy::Instance<T, RANK, ROWS, COLUMNS, ADDS>>();
    let piece = 16 / size_of::<T>();
    let [from, to] =
        [1, piece].map(|step| Tensor::<RANK>::random(rng, [ROWS, COLUMNS], piece, step));
    let source = numbers::<T>(rng, from.len, 16);
    let mut expected = numbers::<T>(rng, to.len, 16);
    let (on_from, mut on_to) = (device.alloc_from(&source)?, device.alloc_from(&expected)?);
    let mut seen = device.alloc_zeros(ROWS * COLUMNS)?;
    for _ in 0..TRIALS {
        let corners = [from.corner(rng, piece, true), to.corner(rng, piece, false)];
        tensor_copy::launch::<T, RANK, ROWS, COLUMNS, ADDS>(
            device,
            TensorMap::with_strides(&on_from, from.shape, from.strides)?,
            TensorMapMut::with_strides(&mut on_to, to.shape, to.strides)?,
            corners,
            &mut seen,
        )?;
        let case = format!("{name} from {from:?} to {to:?} at {corners:?}");
        for (i, found) in seen.to_host()?.into_iter().enumerate() {
            let place = [i / COLUMNS, i % COLUMNS];
            let value = from
                .index(corners[0], place)
                .map_or(T::ZERO, |at| source[at]);
            assert_eq!(found, value, "{case} loads {place:?}");
            if let Some(at) = to.index(corners[1], place) {
                expected[at] = if ADDS { expected[at] + value } else { value };
            }
        }
        assert!(on_to.to_host()? == expected, "{case} stores wrongly");
    }
    Ok(())
}

fn check_bulk_copy<T: Number, const ADDS: bool>(device: &Device, rng: &mut Rng) -> Result<()>
where
    bulk_copy::Instance<T, ADDS>: Listed,
{
    const LEN: usize = 1024;
    let piece = 16 / size_of::<T>();
    let source = numbers::<T>(rng, LEN, 16);
    let mut expected = numbers::<T>(rng, LEN, 16);
    let (from, mut to) = (device.alloc_from(&source)?, device.alloc_from(&expected)?);
    for _ in 0..TRIALS {
        let len = piece + multiple(rng, piece, LEN - piece);
        let starts: [usize; 4] = from_fn(|_| multiple(rng, piece, LEN - len));
        bulk_copy::launch::<T, ADDS>(device, &from, &mut to, starts, len)?;
        for (place, &value) in expected[starts[3]..]
            .iter_mut()
            .zip(&source[starts[0]..][..len])
        {
            *place = if ADDS { *place + value } else { value };
        }
        assert_eq!(
            to.to_host()?,
            expected,
            "{len} of {} at {starts:?}",
            type_name::<T>()
        );
    }
    Ok(())
}

//! The user's traits as bounds, and `Index`.

use std::marker::PhantomData;
use std::ops::{Add, Index, IndexMut, Mul};

trait Weight: Copy {
    const SCALE: f32;
    const BITS: u32 = 8 * size_of::<Self>() as u32;
    type Sum: Real;

    fn load(word: u64) -> Self;
    fn to_f32(self) -> f32;

    fn widen(self) -> Self::Sum {
        Self::Sum::from_f32(self.to_f32() * Self::SCALE)
    }
}

/// Its members have the names of the numbers' own, and other meanings.
trait Real: Copy + Add<Output = Self> + Mul<Output = Self> {
    const MAX: Self;

    fn from_f32(x: f32) -> Self;
    fn word(&self) -> u64;

    fn abs(self) -> Self {
        self * self
    }
}

impl Weight for bf16 {
    const SCALE: f32 = 0.5;
    type Sum = f32;

    fn load(word: u64) -> Self {
        Self::from_bits(word as u16)
    }

    fn to_f32(self) -> f32 {
        bf16::to_f32(self) + 1.0
    }
}

impl Weight for i8 {
    const SCALE: f32 = 0.25;
    const BITS: u32 = 7;
    type Sum = f64;

    fn load(word: u64) -> Self {
        word as i8
    }

    fn to_f32(self) -> f32 {
        self.abs() as f32
    }

    fn widen(self) -> Self::Sum {
        f64::from(self) - 3.0
    }
}

impl Real for f32 {
    const MAX: Self = 7.0;

    fn from_f32(x: f32) -> Self {
        x
    }

    fn word(&self) -> u64 {
        f32_word(*self)
    }
}

impl Real for f64 {
    const MAX: Self = 9.0;

    fn from_f32(x: f32) -> Self {
        x.into()
    }

    fn word(&self) -> u64 {
        f64_word(*self)
    }

    fn abs(self) -> Self {
        self.abs() + 1.0
    }
}

fn dot<W: Weight>(words: &[u64], start: W::Sum) -> W::Sum {
    let mut sum = start + <W::Sum>::MAX + <W as Weight>::Sum::MAX;
    for &word in words {
        sum = sum + (W::load(word).widen() * W::Sum::MAX).abs();
    }
    sum
}

fn both_meanings<T: Real>(x: T, y: f32) -> u64 {
    x.abs().word() ^ y.abs().word().rotate_left(7) ^ T::MAX.word() ^ f32::MAX.word()
}

pub fn associated_items(x: &[u64], out: &mut [u64]) {
    out[0] = dot::<bf16>(x, 0.5).word();
    out[1] = dot::<i8>(x, 0.5).word();
    out[2] = (<i8 as Weight>::BITS + 10 * i8::BITS + 100 * <bf16 as Weight>::BITS) as u64;
    let y = f32::from_bits(x[0] as u32);
    out[3] = both_meanings(y, y) ^ both_meanings(y as f64, y);
    let weight: bf16 = Weight::load(x[1]);
    out[4] = f32_word(weight.to_f32()) ^ f32_word(Weight::to_f32(weight)) << 32;
    out[5] = [x[2] as i8, 5].map(Weight::widen)[0].word() + [weight].map(bf16::widen)[0].word();
}

struct Total<W: Weight> {
    sum: W::Sum,
    count: u32,
}

impl<W> Total<W>
where
    W::Sum: Halve,
    W: Weight,
{
    fn push(&mut self, weight: W) {
        self.sum = (self.sum + weight.widen()).halve();
        self.count += W::BITS;
    }
}

trait Halve: Real {
    fn halve(self) -> Self {
        self * Self::from_f32(0.5)
    }
}

impl<T: Real> Halve for T {}

fn narrow<W: Weight<Sum = f32>>(weight: W, other: impl Weight) -> f32 {
    weight.widen().abs() + other.to_f32()
}

fn each<W: Weight, F: Fn(W::Sum) -> u64>(weights: &[W], visit: F) -> u64 {
    weights.iter().map(|weight| visit(weight.widen())).sum()
}

pub fn where_clauses_and_blanket_impls(x: &[u64], out: &mut [u64]) {
    let mut total = Total::<i8> { sum: 1.0, count: 0 };
    x.iter().for_each(|&word| total.push(word as i8));
    out[0] = total.sum.halve().word() + total.count as u64;
    out[1] = narrow(bf16::load(x[0]), bf16::load(x[1])).word();
    out[2] = each(&[x[2] as i8, x[3] as i8], |sum| sum.abs().word());
}

trait Accumulate {
    type Total: Float;
    type Count: Integer;
}

impl Accumulate for u8 {
    type Total = f32;
    type Count = u16;
}

fn root<A: Accumulate>(word: u64) -> u64 {
    let total = word.cast::<A::Total>().sqrt() + A::Total::ONE;
    let count = word.cast::<A::Count>().max(A::Count::ONE) >> 1;
    A::Total::sqrt(total).cast::<u64>() + count.cast::<u64>()
}

pub fn standard_bounds_of_associated_types(x: &[u64], out: &mut [u64]) {
    out[0] = root::<u8>(x[0]);
}

trait Convert<To = u64> {
    fn convert(&self) -> To;
}

#[derive(Clone, Copy)]
struct Word(u64);

struct Wrapped<T>(T);

impl Convert for Word {
    fn convert(&self) -> u64 {
        self.0 >> 1
    }
}

impl Convert<u8> for Word {
    fn convert(&self) -> u8 {
        (self.0 >> 2) as u8
    }
}

impl<T: Integer> Convert for T {
    fn convert(&self) -> u64 {
        self.cast::<u64>() + 1
    }
}

impl<T: Convert<To>, To> Convert<[To; 2]> for Wrapped<T> {
    fn convert(&self) -> [To; 2] {
        [self.0.convert(), self.0.convert()]
    }
}

impl Convert for [u64] {
    fn convert(&self) -> u64 {
        self.len() as u64 + self[0]
    }
}

fn converted_twice<T: Convert + Convert<u8>>(value: T) -> u64 {
    let byte: u8 = value.convert();
    <T as Convert>::convert(&value) ^ u64::from(byte)
}

fn through_reference<T: Convert + ?Sized>(value: &T) -> u64 {
    value.convert()
}

pub fn generic_traits(x: &[u64], out: &mut [u64]) {
    out[0] = converted_twice(Word(x[0]));
    out[1] = through_reference(&(x[1] as i16)) + through_reference(x) + through_reference(&Word(3));
    let [byte, _]: [u8; 2] = Wrapped(Word(x[2])).convert();
    out[2] = byte as u64 + Convert::<u64>::convert(&Word(x[3]));
    out[3] = [x[1], x[2]].convert();
}

trait Layout {
    const IS_TRANSPOSED: bool = false;

    fn offset(row: usize, column: usize) -> usize;

    fn bump(&mut self) -> u64 {
        Self::offset(1, 2) as u64
    }
}

#[derive(Default)]
struct RowMajor;

#[derive(Default)]
struct ColumnMajor<const ROWS: usize>;

impl Layout for RowMajor {
    fn offset(row: usize, column: usize) -> usize {
        row * 3 + column
    }
}

impl<const ROWS: usize> Layout for ColumnMajor<ROWS> {
    const IS_TRANSPOSED: bool = true;

    fn offset(row: usize, column: usize) -> usize {
        column * ROWS + row
    }
}

struct Matrix<'a, L> {
    words: &'a mut [u64],
    layout: L,
}

impl<L: Layout> Index<(usize, usize)> for Matrix<'_, L> {
    type Output = u64;

    fn index(&self, (row, column): (usize, usize)) -> &u64 {
        &self.words[L::offset(row, column)]
    }
}

/// It leaves a trace, so that each choice between `index` and `index_mut` shows.
impl<L: Layout> IndexMut<(usize, usize)> for Matrix<'_, L> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut Self::Output {
        self.words[6] += 1;
        &mut self.words[L::offset(row, column)]
    }
}

impl<L> Index<u8> for Matrix<'_, L> {
    type Output = [u64];

    fn index(&self, row: u8) -> &[u64] {
        &self.words[row as usize * 3..][..3]
    }
}

impl<L> IndexMut<u8> for Matrix<'_, L> {
    fn index_mut(&mut self, row: u8) -> &mut [u64] {
        self.words[7] += 1;
        &mut self.words[row as usize * 3..][..3]
    }
}

fn fill<L: Layout + Default>(x: &[u64], words: &mut [u64]) {
    let layout = L::default();
    let mut matrix = Matrix { words, layout };
    matrix[(0, 1)] = x[0] + const { L::IS_TRANSPOSED as u64 };
    matrix[(1, 2)] += matrix[(0, 1)].count_ones() as u64 + matrix.layout.bump();
    std::mem::swap(&mut matrix[(1, (x[1] % 4) as usize)], &mut 5);
    matrix[1u8][0] ^= matrix[0u8].iter().sum::<u64>();
    matrix[(x[2] % 2) as u8][1..].reverse();
    let mut clear = |row| matrix[(row, 0)] = 0;
    clear(0);
}

fn corner<M: Index<(usize, usize), Output = u64>>(matrix: &M) -> u64 {
    matrix[(1, 2)]
}

pub fn markers_and_indexing(x: &[u64], out: &mut [u64]) {
    fill::<RowMajor>(x, &mut out[..8]);
    fill::<ColumnMajor<2>>(x, &mut out[8..16]);
    let (words, layout) = (&mut out[..8], RowMajor);
    out[16] = corner(&Matrix { words, layout });
}

#[derive(Clone, Copy)]
struct Position<L>(usize, PhantomData<L>);

impl<L: Layout> Position<L> {
    fn offset(self) -> u64 {
        L::offset(self.0, 1) as u64
    }
}

pub fn markers_without_values(x: &[u64], out: &mut [u64]) {
    let row = x[0] as u8 as usize;
    out[0] = Position::<RowMajor>(row, PhantomData).offset();
    out[1] = Position(row, std::marker::PhantomData::<ColumnMajor<7>>).offset();
}

#[derive(Clone, Copy)]
enum Sign {
    Plus,
    Minus,
}

impl From<Sign> for i32 {
    fn from(sign: Sign) -> Self {
        1 - 2 * sign as i32
    }
}

impl From<u64> for Word {
    fn from(word: u64) -> Self {
        Word(!word)
    }
}

impl<T: Into<i32>> From<Wrapped<T>> for Word {
    fn from(wrapped: Wrapped<T>) -> Self {
        Word(wrapped.0.into() as u64)
    }
}

fn as_word(value: impl Into<Word>) -> u64 {
    let word: Word = value.into();
    word.0
}

pub fn conversions(x: &[u64], out: &mut [u64]) {
    let sign = if x[0] > 5 { Sign::Plus } else { Sign::Minus };
    let one: i32 = sign.into();
    out[0] = (one + i32::from(sign)) as u64;
    out[1] = as_word(x[1]) ^ as_word(Word(x[2]));
    out[2] = as_word(Wrapped(sign)) + as_word(Wrapped(x[3] as u8));
    out[3] = Word::from(x[0]).0 + Word::from(Wrapped(sign)).0;
}

pub fn a_trait_in_a_function(x: &[u64], out: &mut [u64]) {
    trait Step {
        fn step(self) -> u64;
    }

    impl Step for u16 {
        fn step(self) -> u64 {
            u64::from(self.wrapping_mul(999))
        }
    }

    fn twice(value: impl Step + Copy) -> u64 {
        value.step() + value.step()
    }

    // The only `impl` decides the literal's type.
    out[0] = twice(100) + (x[0] as u16).step();
}

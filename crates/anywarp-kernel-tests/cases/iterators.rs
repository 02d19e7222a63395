//! Iterators that keep their state, ranges as values, partial unrolling and tables.

use std::iter::{self, once};
use std::ops::{Range, RangeInclusive};

#[derive(Clone, Default, PartialEq)]
struct Tile {
    rows: Range<u32>,
    weight: u64,
}

struct Reader<I> {
    words: I,
    sum: u64,
}

impl<I: Iterator<Item = u64>> Reader<I> {
    fn read(&mut self) -> u64 {
        let word = self.words.next().unwrap_or(77);
        self.sum += word;
        word
    }
}

fn rows_of(tile: u64) -> Range<u32> {
    let start = (tile % 5) as u32;
    start..start + (tile % 3) as u32
}

fn width(range: &RangeInclusive<i8>) -> u64 {
    range.end().abs_diff(*range.start()) as u64
}

fn next_pair(words: &mut impl Iterator<Item = u64>) -> Option<u64> {
    Some(words.next()? * 3 + words.next()?)
}

fn total(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().sum()
}

fn last_two(words: impl DoubleEndedIterator<Item = u64> + Clone) -> u64 {
    words.clone().rev().take(2).sum::<u64>() + words.count() as u64
}

pub fn ranges_are_values(x: &[u64], out: &mut [u64]) {
    let mut rows = rows_of(x[0]);
    out[0] = (rows.start + 10 * rows.end) as u64 + 100 * rows.len() as u64;
    out[1] = rows.contains(&(x[1] as u32 % 6)) as u64 + 2 * rows.is_empty() as u64;
    out[2] = rows.next().map_or(50, u64::from) + 100 * rows.start as u64;
    rows.end += 2;
    out[3] = rows.clone().map(u64::from).sum::<u64>() + rows.rev().next().unwrap() as u64;
    let mut tiles = [Tile { rows: 1..4, weight: x[1] }, Tile::default()];
    let tile = &mut tiles[x[2] as usize % 2];
    out[4] = tile.rows.next_back().map_or(9, u64::from) * tile.weight;
    out[5] = (tiles[0] == Tile { rows: 1..3, weight: x[1] }) as u64;
    let Range { start, end } = tiles[1].clone().rows;
    out[6] = (start + end) as u64;
    let mut bytes = x[0] as i8..=x[1] as i8;
    out[7] = width(&bytes) + 1000 * bytes.len() as u64;
    out[8] = bytes.nth(x[2] as usize % 300).map_or(7, |it| it as u64) ^ width(&bytes) << 8;
    out[9] = bytes.is_empty() as u64 + 2 * bytes.contains(&(x[1] as i8)) as u64;
    let mut inverted = x[0] as u16..x[1] as u16;
    out[10] = inverted.nth(x[3] as usize).is_some() as u64 + 2 * inverted.start as u64;
    let unit = 0.0..1.0;
    out[11] = unit.contains(&f64::from_bits(x[0])) as u64;
    let chosen = if x[3] % 2 == 0 { 0..2 } else { x[0] % 4..5 };
    out[12] = total(chosen);
}

pub fn ranges_are_indices(x: &[u64], out: &mut [u64]) {
    let range = x[0] as usize % 4..x[1] as usize % 6;
    out[0] = x.get(range.clone()).map_or(9, |part| part.len() as u64);
    let mut inclusive = 1..=x[2] as usize % 3;
    inclusive.next();
    out[1] = x[inclusive.clone()].len() as u64 + 10 * x.get(inclusive).map_or(9, |it| it.len() as u64);
    let tail = x[3] as usize % 4..;
    out[2] = x[tail].iter().fold(0, |sum, word| sum ^ word);
    out[8..][range].fill(7);
}

pub fn an_iterator_is_resumed(x: &[u64], out: &mut [u64]) {
    let mut rest = x.iter().copied();
    out[0] = rest.any(|word| word % 3 == 0) as u64;
    out[1] = rest.len() as u64;
    out[2] = next_pair(&mut rest).unwrap_or(5);
    let mut numbers = 0..x[0] % 12;
    while let Some(pair) = next_pair(&mut numbers) {
        out[3] = out[3] * 5 + pair;
    }
    let mut counter = 0..x[1] % 9;
    out[4] = counter.by_ref().zip(0..2u64).map(|(a, b)| a + b).sum();
    out[5] = total(&mut counter) + counter.start;
    let mut reader = Reader { words: x.iter().map(|word| word % 10), sum: 0 };
    for slot in 0..x[2] as usize % 7 {
        out[8 + slot] = reader.read();
    }
    out[6] = reader.sum;
    let mut odd = (1..).step_by(2);
    let mut take = || odd.next().unwrap();
    out[7] = take() + 10 * take() + total([x[0], 2]) + last_two(x.iter().copied());
}

pub fn runs_are_merged(x: &[u64], out: &mut [u64]) {
    let mut digits = (0..12).map(|at| x[0] >> (2 * at) & 1).peekable();
    let mut runs = 0;
    while let Some(digit) = digits.next() {
        let mut len = 1;
        while digits.next_if_eq(&digit).is_some() {
            len += 1;
        }
        out[runs] = len;
        runs += 1;
    }
    let mut left = x[..2].iter().peekable();
    let mut right = x[2..].iter().peekable();
    for slot in &mut out[16..21] {
        let side = match (left.peek(), right.peek()) {
            (Some(a), Some(b)) => a <= b,
            (a, _) => a.is_some(),
        };
        *slot = if side { left.next() } else { right.next() }.map_or(3, |word| *word);
    }
    let mut small = x.iter().map(|word| word % 4).peekable();
    if let Some(first) = small.peek_mut() {
        *first += 10;
    }
    out[24] = small.next_if(|word| *word > 11).unwrap_or(1) + 100 * small.sum::<u64>();
}

pub fn other_sources(x: &[u64], out: &mut [u64]) {
    let padded = once(x[0]).chain(x.get(x[1] as usize).copied()).chain(iter::repeat(9));
    for (slot, word) in out[..5].iter_mut().zip(padded) {
        *slot = word;
    }
    out[5] = iter::successors(Some(x[2]), |word| (*word > 1).then(|| word / 3)).count() as u64;
    let mut bits = x[3];
    out[6] = iter::from_fn(|| {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as u64);
        bits &= bits.wrapping_sub(1);
        lowest
    })
    .sum();
    out[7] = iter::zip(x, &x[1..]).map(|(a, b)| a ^ b).chain(iter::empty()).sum();
    out[8] = x[..x[0] as usize % 4].iter().cycle().skip(2).take(5).fold(0, |sum, word| sum * 3 + word);
    out[9] = x.iter().map_while(|word| word.checked_sub(4)).last().unwrap_or(1);
    out[10] = x.iter().find_map(|&word| u8::try_from(word).ok()).map_or(300, u64::from);
    out[11] = x.iter().rfold(0, |sum, word| sum * 3 + word);
    let grid = [[x[0], x[1]], [x[2], x[3]]];
    out[12] = grid.iter().flatten().fold(0, |sum, word| sum * 3 + word);
    out[13] = grid.into_iter().flatten().nth(x[0] as usize % 5).unwrap_or(1);
    out[14] = [x.get(x[1] as usize), x.first()].into_iter().flatten().count() as u64;
    for word in x.get(x[2] as usize) {
        out[15] = *word;
    }
    let counts = x.iter().scan([0u64; 3], |counts, word| {
        counts[*word as usize % 3] += 1;
        Some(counts[0] + 5 * counts[1])
    });
    out[16] = counts.clone().nth(2).unwrap() + 100 * counts.sum::<u64>();
}

pub fn nested_loops_are_left(x: &[u64], out: &mut [u64]) {
    'outer: for a in (0..x[0] % 3).chain(5..7) {
        for b in x.iter().flat_map(|word| 0..word % 3).take_while(|b| a + b != 7) {
            if (a + b + x[1]) % 5 == 0 {
                continue 'outer;
            }
            if (a * b + x[2]) % 11 == 0 {
                break 'outer;
            }
            out[0] = out[0] * 3 + a + b;
        }
        out[1] += a;
    }
}

fn pair_of(a: u64, b: u64) -> impl Iterator<Item = u64> {
    [a, b, a ^ b].into_iter()
}

pub fn arrays_from_one_call_stay_apart(x: &[u64], out: &mut [u64]) {
    for (a, b) in pair_of(x[0], x[1]).zip(pair_of(x[2], x[3])).skip(x[0] as usize % 3) {
        out[0] = out[0] * 3 + a + 2 * b;
    }
}

const FACTOR: usize = 3;

pub fn loops_are_partly_unrolled(x: &[u64], out: &mut [u64]) {
    #[unroll(4)]
    for i in (x[0] % 5..x[1] % 23).step_by(x[2] as usize % 3 + 1) {
        if i == x[3] % 30 {
            break;
        }
        out[0] = out[0] * 3 + i;
    }
    #[unroll(FACTOR + 1)]
    for i in 0..8 {
        out[1] = out[1] * x[0] + i;
    }
    #[unroll(3)]
    for i in 0..8 {
        out[2] = out[2] * x[0] + i;
    }
    #[unroll(8)]
    for i in 250..=(x[1] as u8).max(249) {
        out[3] = out[3] * 3 + i as u64;
    }
    let mut rest = x[3];
    #[unroll(2)]
    while rest > 0 {
        rest /= 7;
        if rest % 2 == 0 {
            continue;
        }
        out[4] += rest;
    }
}

static SQUARES: [u32; 300] = {
    let mut squares = [0; 300];
    let mut i = 0;
    while i < squares.len() {
        squares[i] = (i * i) as u32;
        i += 1;
    }
    squares
};
static PRIMES: &[u8] = &[2, 3, 5, 7, 11, 13];
static NAMED: [(u8, f32); 3] = [(1, 0.5), (2, 0.25), (3, 4.0)];

pub fn tables_are_read(x: &[u64], out: &mut [u64]) {
    out[0] = SQUARES[x[0] as usize % 300] as u64 + PRIMES[x[1] as usize % 6] as u64;
    out[1] = SQUARES.binary_search(&(x[2] as u32)).unwrap_or_else(|at| at + 1000) as u64;
    out[2] = NAMED.iter().skip(x[0] as usize % 4).map(|(a, b)| (*a as f32 * b) as u64).sum();
    let copy = SQUARES;
    let mut changed = [1, 2, 3];
    changed[x[0] as usize % 3] = copy[x[3] as usize % 300];
    out[3] = changed[x[1] as usize % 3] as u64;
}

pub fn a_table_meets_a_variable(x: &[u64], out: &mut [u64]) {
    let table = [4, 5, 6];
    let variable = [x[0], x[1], x[2]];
    let either = if x[3] % 2 == 0 { &table } else { &variable };
    out[0] = either[x[0] as usize % 3];
}

/// The positions of a word's ones.
#[derive(Clone, Copy)]
struct Ones(u64);

impl Iterator for Ones {
    type Item = u32;

    fn next(&mut self) -> Option<Self::Item> {
        let position = (self.0 != 0).then(|| self.0.trailing_zeros())?;
        self.0 &= self.0 - 1;
        Some(position)
    }
}

struct BitSet {
    word: u64,
}

impl IntoIterator for BitSet {
    type Item = u32;
    type IntoIter = Ones;

    fn into_iter(self) -> Self::IntoIter {
        Ones(self.word)
    }
}

fn sum_of_two(items: &mut impl Iterator<Item = u32>) -> u32 {
    items.take(2).sum()
}

fn ones_of(word: u64) -> impl Iterator<Item = u32> {
    Ones(word)
}

pub fn own_iterators(x: &[u64], out: &mut [u64]) {
    for position in (BitSet { word: x[0] }) {
        out[0] = out[0] * 3 + position as u64;
    }
    let mut ones = Ones(x[1]);
    out[1] = ones.next().unwrap_or(99) as u64;
    out[2] = ones.by_ref().take(3).map(u64::from).sum();
    out[3] = sum_of_two(&mut ones) as u64;
    out[4] = ones.any(|position| position % 5 == 0) as u64;
    out[5] = ones.nth(2).unwrap_or(99) as u64;
    for position in &mut ones {
        if position > 40 {
            break;
        }
    }
    out[6] = ones.0;
    out[7] = ones_of(x[2]).zip(Ones(x[3])).filter(|(a, b)| a < b).count() as u64;
    out[8] = x.iter().flat_map(|&word| BitSet { word }).max().unwrap_or(99) as u64;
    out[9] = BitSet { word: x[0] }.into_iter().chain(ones).last().unwrap_or(99) as u64;
}

/// Each item less the one before.
struct Differences<I> {
    items: I,
    last: u64,
}

impl<I: Iterator<Item = u64>> Iterator for Differences<I> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        let item = self.items.next()?;
        Some(item.wrapping_sub(std::mem::replace(&mut self.last, item)))
    }
}

/// It goes on after it has given `None`, and counts its calls.
struct UntilOdd<'a> {
    words: std::slice::Iter<'a, u64>,
    calls: &'a mut u64,
}

impl<'a> Iterator for UntilOdd<'a> {
    type Item = &'a u64;

    fn next(&mut self) -> Option<&'a u64> {
        *self.calls += 1;
        self.words.next().filter(|word| **word % 2 == 0)
    }
}

pub fn own_adapters(x: &[u64], out: &mut [u64]) {
    let items = x.iter().map(|word| word >> 3);
    for (i, difference) in (Differences { items, last: 1 }).enumerate() {
        out[i] = difference;
    }
    let mut calls = 0;
    let mut words = UntilOdd { words: x.iter(), calls: &mut calls };
    out[4] = (&mut words).count() as u64;
    out[5] = words.copied().fold(0, |all, word| all ^ word);
    out[6] = calls;
}

fn squared<T: Half>(pair: Half2<T>) -> Half2<T> {
    pair * pair
}

fn doubled<T: Half>(value: T) -> Half2<T> {
    Half2::<T>::splat(value)
}

pub fn pairs_in_signatures(x: &[u64], out: &mut [u64]) {
    let small = (x[0] % 100) as f32;
    out[0] = squared(f16x2::from_f32(small, 0.5)).to_bits() as u64;
    out[1] = squared(doubled(bf16::from_f32(small))).to_bits() as u64;
}

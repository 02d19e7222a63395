//! Structs, enums, `Option` and their patterns.

use std::f32::consts::*;
use std::ops::{Add, AddAssign, Mul, Neg};

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
struct Complex<T> {
    re: T,
    im: T,
}

impl<T: Number> Complex<T> {
    const I: Self = Self::new(T::ZERO, T::ONE);

    const fn new(re: T, im: T) -> Self {
        Self { re, im }
    }

    fn norm(&self) -> T {
        self.re * self.re + self.im * self.im
    }
}

impl<T: Number> Add for Complex<T> {
    type Output = Self;

    fn add(self, other: Self) -> Self::Output {
        Self::new(self.re + other.re, self.im + other.im)
    }
}

impl<T: Number> Mul for Complex<T> {
    type Output = Self;

    fn mul(self, Self { re, im }: Self) -> Self {
        Self::new(self.re * re - self.im * im, self.re * im + self.im * re)
    }
}

impl Mul<Complex<f32>> for f32 {
    type Output = Complex<f32>;

    fn mul(self, z: Complex<f32>) -> Complex<f32> {
        Complex::new(self * z.re, self * z.im)
    }
}

impl Neg for Complex<f32> {
    type Output = Self;

    fn neg(self) -> Self {
        -1.0 * self
    }
}

impl<T: Number> AddAssign<T> for Complex<T> {
    fn add_assign(&mut self, re: T) {
        self.re += re;
    }
}

struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0 * 6_364_136_223_846_793_005 + 1;
        self.0 >> 33
    }
}

struct Stack<'a, const N: usize> {
    items: &'a mut [u64; N],
    len: usize,
}

impl<const N: usize> Stack<'_, N> {
    fn push(&mut self, item: u64) {
        self.items[self.len] = item;
        self.len += 1;
    }

    fn pop(&mut self) -> Option<u64> {
        self.len = self.len.checked_sub(1)?;
        Some(self.items[self.len])
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Shape {
    Circle(u8),
    #[default]
    Point,
    Box { width: u64, height: f32 },
}

impl Shape {
    fn of(word: u64) -> Self {
        match word % 3 {
            0 => Self::Circle(word as u8 / 64),
            1 => Self::Point,
            _ => Self::Box { width: word % 2, height: f32::from_bits(word as u32) },
        }
    }
}

#[derive(Clone, Copy)]
#[repr(u8)]
enum Level {
    Low = 3,
    Middle,
    High = !0,
}

const SHAPES: [Shape; 3] = [Shape::Point, Shape::Circle(9), Shape::Box { width: 5, height: PI }];

pub fn operators_of_structs(x: &[u64], out: &mut [u64]) {
    let mut z = Complex::new(x[0] as i16, x[1] as i16);
    for _ in 0..x[2] % 4 {
        z = z * z + Complex::I;
        z += 2;
    }
    out[0] = z.norm() as u64;
    let w = -(0.1 * Complex::<f32>::new(x[0] as f32, TAU));
    out[1] = f32_word(Complex { re: 1.0, ..w }.norm() + w.re);
    out[2] = (z == Complex::default()) as u64 + 2 * (z < Complex { im: 4, re: 2 }) as u64;
    let mut table = [Complex::<u8>::default(); 4];
    table[x[3] as usize % 4].im = 7;
    out[3] = table[x[2] as usize % 4].clone().norm() as u64;
}

pub fn methods_change_their_receiver(x: &[u64], out: &mut [u64]) {
    let mut random = Random(x[0]);
    let Complex { re, im: other } = Complex { im: random.next(), re: random.next() };
    out[0] = re * 3 + other;
    let mut stack = Stack { items: &mut [0; 5], len: 0 };
    for _ in 0..x[1] % 7 {
        stack.push(Random::next(&mut random));
    }
    while let Some(item) = stack.pop() {
        out[1 + stack.len] = item;
    }
}

pub fn enums_are_matched(x: &[u64], out: &mut [u64]) {
    let mut shapes = [Shape::of(x[0]), Shape::of(x[1]), SHAPES[x[2] as usize % 3], Shape::default()];
    out[0] = (shapes[0] == shapes[1]) as u64 + 2 * (shapes[0] != Shape::Point) as u64;
    if let Shape::Box { width, .. } = &mut shapes[x[3] as usize % 4] {
        *width += 10;
    }
    for (i, shape) in shapes.iter().enumerate() {
        out[1 + i] = match *shape {
            Shape::Circle(0 | 9) | Shape::Box { width: 1, .. } => 1,
            Shape::Circle(radius) if radius > 1 => radius as u64,
            Shape::Box { width, height } => width + f32_word(height),
            Shape::Point | Shape::Circle(_) if i == 0 => 2,
            _ => 3,
        };
    }
    out[5] = [Level::Low, Level::Middle, Level::High][x[0] as usize % 3] as u64;
}

pub fn a_loop_changes_the_variant(x: &[u64], out: &mut [u64]) {
    let (mut shape, mut best, mut previous) = (Shape::Point, None, None::<&u64>);
    for word in &x[..x[0] as usize % 5] {
        shape = match shape {
            Shape::Point => Shape::Circle(*word as u8),
            Shape::Circle(radius) => Shape::Box { width: radius as u64, height: 0.0 },
            Shape::Box { .. } => Shape::Point,
        };
        if best.is_none_or(|(score, _): (u8, u64)| *word as u8 > score) {
            best = Some((*word as u8, *word));
        }
        if let Some(&previous) = previous {
            out[0] += previous;
        }
        previous = (word % 2 == 0).then_some(word);
    }
    out[1] = matches!(shape, Shape::Box { width: 0..100, .. }) as u64;
    let Some((_, word)) = best.take() else { return };
    out[2] = word + best.is_some() as u64;
}

pub fn options_from_the_library(x: &[u64], out: &mut [u64]) {
    let (a, b) = (x[0] as i8, x[1] as i8);
    let results = [a.checked_add(b), a.checked_sub(b), a.checked_mul(b), a.checked_div(b), a.checked_rem(b)];
    for (to, result) in out.iter_mut().zip(results) {
        *to = result.map_or(1000, |value| value as u64);
    }
    out[5] = (x[0] as u32).checked_add_signed(x[1] as i32).unwrap_or(3) as u64;
    out[6] = u16::try_from(x[0] as i32).map_or(70_000, u64::from) + i64::try_from(x[1]).is_ok() as u64;
    out[7] = x.get(x[2] as usize).copied().filter(|word| word % 2 == 0).or(Some(4)).unwrap();
    if let Some(slot) = out[10..14].get_mut(x[3] as usize) {
        *slot = 1;
    }
    let words = &x[..x[0] as usize % 3];
    out[8] = (words.first() == words.last()) as u64 + 2 * (words.last() == Some(&2)) as u64;
    out[9] = u8::try_from(x[3]).ok().and_then(|byte| byte.checked_sub(1)).expect("a byte") as u64;
}

pub fn slices_are_matched(x: &[u64], out: &mut [u64]) {
    out[0] = match &x[..x[0] as usize % 5] {
        [] => 1,
        [only] => *only,
        [2, ..] | [.., 0] => 2,
        [first, middle @ .., last] => first * 3 + last + middle.len() as u64,
    };
    let [head, tail @ ..] = [x[0], x[1], x[2]];
    out[1] = head + tail[1];
    // The first branch gives an array, and the whole is a slice.
    let words = if x[1] % 2 == 0 { &[7, 8] } else { &x[..x[2] as usize % 4] };
    if let [a, b] = words {
        out[2] = a + b;
    }
    if let [.., last] = &mut out[3..3 + x[3] as usize % 3] {
        *last = 5;
    }
}

pub fn types_declared_in_a_function(x: &[u64], out: &mut [u64]) {
    struct Interval(u8, u8);
    impl Interval {
        fn holds(&self, value: u8) -> bool {
            (self.0..self.1).contains(&value)
        }
    }
    out[0] = Interval(x[0] as u8, 200).holds(x[1] as u8) as u64;
    out[1] = x.iter().copied().map(Random).map(|mut it| it.next()).sum();
    out[2] = const { self::SHAPES.len() as u64 };
}

pub fn slices_are_compared_and_split(x: &[u64], out: &mut [u64]) {
    let (start, end) = (x[0] as usize % 6, x[1] as usize % 6);
    let Some(words) = x.get(start..end) else { return };
    out[0] = (words == &x[2..]) as u64 + 2 * (*words != [x[1]]) as u64;
    let ends = words.split_first().zip(words.split_last());
    out[1] = ends.as_ref().map_or(1, |((first, _), (last, rest))| *first * 3 + *last + rest.len() as u64);
    out[2] = match u8::try_from(x[2]) {
        Ok(byte) => byte.saturating_add_signed(x[3] as i8) as u64,
        Err(_) => x[2].ilog10() as u64 + x[2].checked_shr(x[3] as u32).unwrap_or(7),
    };
}

pub fn an_array_of_references_is_indexed(x: &[u64], out: &mut [u64]) {
    let (mut even, mut odd) = ([x[0]; 2], [x[1]; 2]);
    let buffers = [&mut even, &mut odd];
    for step in 0..x[2] as usize % 5 {
        buffers[step % 2][0] += buffers[(step + 1) % 2][0] * 3;
    }
    out[0] = even[0] ^ odd[0];
    out[1] = [&x[..1], &x[1..], x][x[3] as usize % 4].iter().sum();
}

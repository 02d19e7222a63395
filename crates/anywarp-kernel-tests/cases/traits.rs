//! Traits that the macro sees, and receivers of each form that rustc is asked to confirm.

use std::fmt::{Debug, Display};
use std::iter::{Product, Sum};
use std::ops::{self, Mul as Times, ShlAssign};

trait Twice {
    const FACTOR: u64;

    fn twice(self) -> Self;
    fn twice_of(&self, map: impl Fn(u64) -> u64) -> u64;
}

impl Twice for u64 {
    const FACTOR: u64 = 2;

    fn twice(self) -> Self {
        self * Self::FACTOR
    }

    fn twice_of(&self, map: impl Fn(u64) -> u64) -> u64 {
        map(*self).twice()
    }
}

trait Ends {
    fn ends(&self) -> u64;
}

impl Ends for [u64] {
    fn ends(&self) -> u64 {
        self[0] ^ self[self.len() - 1]
    }
}

trait Square {
    fn square(self) -> Self;
}

impl<T: Number> Square for T {
    fn square(self) -> Self {
        self * self
    }
}

fn fourth<T: Number>(x: T) -> T {
    x.square().square() + T::square(T::ONE)
}

pub fn extension_traits_inside_the_item(x: &[u64], out: &mut [u64]) {
    out[0] = x[0].twice() + u64::twice(x[1]) + u64::FACTOR;
    out[1] = x[2].twice_of(|word| word >> 3);
    out[2] = x.ends() + [x[1], x[2]].ends() + out.ends();
    out[3] = fourth(x[0] as u8) as u64 + x[1].square();
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Pair<T>(T, T);

impl<T: Copy> Pair<T> {
    fn first(&self) -> T {
        self.0
    }

    fn map<U>(self, map: impl Fn(T) -> U) -> Pair<U> {
        Pair(map(self.0), map(self.1))
    }
}

impl Times<u64> for Pair<u64> {
    type Output = Self;

    fn mul(self, factor: u64) -> Self {
        self.map(|it| it * factor)
    }
}

impl ops::Neg for Pair<u64> {
    type Output = Self;

    fn neg(self) -> Self {
        Pair(self.1, self.0)
    }
}

fn beside_a_parameter<T: Clone + Default>(value: &T, pair: Pair<u64>) -> (T, T, u64) {
    (value.clone(), T::default(), pair.map(|it| it + 1).first())
}

pub fn members_of_structs(x: &[u64], out: &mut [u64]) {
    let pair = -(Pair(x[0], x[1]) * 3).mul(5);
    let (copy, zero, first) = beside_a_parameter(&pair, pair.clone());
    out[0] = Pair::first(&copy) + (&&zero).first() + first;
    out[1] = (zero == Pair::default()) as u64;
}

fn every_bound<T>(mut x: T) -> T
where
    T: Integer + Atomic + anywarp::kernel::Plain + anywarp::Element + anywarp::Pod + Copy + Clone,
    T: Default + Sized + Send + Sync + Debug + Display + PartialEq + Eq + PartialOrd + Ord,
    T: From<u8> + Into<u64> + Sum + Product + ShlAssign<T> + ops::BitXor<Output = T>,
{
    x <<= T::from(3u8);
    x.max(T::ONE).clamp(T::ZERO, T::MAX) ^ T::min(x, T::from(9u8))
}

pub fn known_bounds(x: &[u64], out: &mut [u64]) {
    out[0] = every_bound(x[0] as u32).into();
}

const LARGEST: u32 = u32::ONE + f32::MANTISSA_DIGITS + u32::pow(2, 3) + 3u32.pow(2);

pub fn receivers_of_every_form(x: &[u64], out: &mut [u64]) {
    let promoted = [1u64, 2, 3].iter();
    out[0] = promoted.sum::<u64>() + None.unwrap_or(x[0]) + LARGEST as u64;
    out[1] = x.split_at(1).1[0].overflowing_add(x[2]).0.count_ones() as u64;
    out.swap(0, out.len() - 2);
    let mut parts = ([x[0], x[1]], Some(x[2]));
    let (left, right) = (&mut parts.0, parts.1.take());
    left[1..].fill(right.unwrap());
    let whole: Option<&[u64]> = (x[3] > 1).then_some(&parts.0);
    out[2] = whole.map_or(0, <[u64]>::len) as u64 + (*x.iter().last().unwrap()).leading_zeros() as u64;
    out[3] = (&x).into_iter().min_by(|a, b| a.cmp(b)).copied().unwrap();
    out[4] = match x[0] as u32 {
        u32::ONE | u32::BITS => 1,
        _ => 2,
    };
}

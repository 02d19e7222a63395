//! Matrices spread over the registers of a warp, and their products.

use super::fast::Small;
use super::{Float, Format, fast};
use crate::simd::{Simd, WARP};

/// One register of each lane in a warp.
pub(crate) type WarpRegister = [u64; WARP];

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    Float(Format),
    Integer { bits: u32, signed: bool },
}

impl Element {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let integer = |bits| Self::Integer {
            bits,
            signed: name.starts_with('s'),
        };
        Some(match name {
            "f16" => Self::Float(Format::F16),
            "bf16" => Self::Float(Format::BF16),
            "tf32" => Self::Float(Format::TF32),
            "f32" => Self::Float(Format::F32),
            "f64" => Self::Float(Format::F64),
            "e4m3" => Self::Float(Format::E4M3),
            "e5m2" => Self::Float(Format::E5M2),
            "b1" => integer(1),
            "u4" | "s4" => integer(4),
            "u8" | "s8" => integer(8),
            "s32" => integer(32),
            _ => return None,
        })
    }

    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Float(format) => format.bits().next_power_of_two(),
            Self::Integer { bits, .. } => bits,
        }
    }

    /// How many share a register.
    pub(crate) fn per_register(self) -> usize {
        (32 / self.bits()).max(1) as usize
    }

    /// The value in the low bits. A double holds every element, and every integer sum, exactly.
    #[inline(always)]
    fn decode(self, bits: u64) -> f64 {
        match self {
            Self::Float(Format::F16) => Small::F16.widen(bits as u32).into(),
            Self::Float(Format::BF16) => fast::bf16_to_f32(bits as u32).into(),
            Self::Float(Format::TF32) => f32::from_bits(bits as u32 & !0x1fff).into(),
            Self::Float(Format::F32) => f32::from_bits(bits as u32).into(),
            Self::Float(Format::F64) => f64::from_bits(bits),
            Self::Float(byte) => byte.to_f64(bits & 0xff),
            Self::Integer {
                bits: width,
                signed: true,
            } => ((bits << (64 - width)) as i64 >> (64 - width)) as f64,
            Self::Integer {
                bits: width,
                signed: false,
            } => (bits & !(!0 << width)) as f64,
        }
    }

    /// The value at `shift` in each lane. The commonest types get a vector loop each.
    fn decode_lanes(self, register: &WarpRegister, shift: u32) -> [f64; WARP] {
        #[inline(always)]
        fn each(element: Element, register: &WarpRegister, shift: u32) -> [f64; WARP] {
            let mut values = [0.0; WARP];
            for (value, bits) in values.iter_mut().zip(register) {
                *value = element.decode(bits >> shift);
            }
            values
        }
        match self {
            Self::Float(Format::F16) => Simd::detect().run(
                &mut (),
                #[inline(always)]
                |_, ()| each(Self::Float(Format::F16), register, shift),
            ),
            Self::Float(Format::BF16) => each(Self::Float(Format::BF16), register, shift),
            Self::Float(Format::F32) => each(Self::Float(Format::F32), register, shift),
            _ => each(self, register, shift),
        }
    }

    #[inline]
    fn encode(self, value: f64, saturate: bool) -> u64 {
        match self {
            Self::Float(Format::F32) => (value as f32).canonical().to_bits().into(),
            Self::Float(format) => format.nearest(value),
            Self::Integer { .. } if saturate => (value as i32 as u32).into(),
            Self::Integer { .. } => (value as i64 as u32).into(),
        }
    }
}

/// Which elements of a matrix each lane holds.
#[derive(Debug)]
pub(crate) struct Fragment {
    pub element: Element,
    /// For each of a lane's elements, in register order, each lane's row and column.
    pub places: Vec<[(u8, u16); WARP]>,
}

impl Fragment {
    pub(crate) fn new(
        element: Element,
        count: usize,
        place: impl Fn(usize, usize) -> (usize, usize),
    ) -> Self {
        let narrow = |(row, column): (usize, usize)| (row as u8, column as u16);
        let places = (0..count).map(|index| std::array::from_fn(|lane| narrow(place(lane, index))));
        Self {
            element,
            places: places.collect(),
        }
    }

    /// The usual layout: tiles of 8 rows, in which each group of four lanes holds a row, and each
    /// lane a `run` of adjacent elements. Tiles go down the matrix first, or else across.
    pub(crate) fn tiled(
        element: Element,
        [rows, columns]: [usize; 2],
        run: usize,
        down_first: bool,
    ) -> Self {
        let down = rows / 8;
        let across = columns / (4 * run);
        Self::new(element, rows * columns / WARP, |lane, index| {
            let tile = index / run;
            let (y, x) = if down_first {
                (tile % down, tile / down)
            } else {
                (tile / across, tile % across)
            };
            (8 * y + lane / 4, (4 * x + lane % 4) * run + index % run)
        })
    }

    pub(crate) fn transposed(mut self) -> Self {
        for place in self.places.as_flattened_mut() {
            *place = (place.1 as u8, place.0.into());
        }
        self
    }

    pub(crate) fn registers(&self) -> usize {
        self.places.len() / self.element.per_register()
    }

    /// Each element's register, its shift within it, and each lane's row and column.
    fn elements(&self) -> impl Iterator<Item = (usize, u32, &[(u8, u16); WARP])> {
        let count = self.element.per_register();
        let bits = self.element.bits();
        self.places
            .iter()
            .enumerate()
            .map(move |(index, places)| (index / count, (index % count) as u32 * bits, places))
    }

    /// Calls `put` with the row, column and value of every element.
    #[inline]
    fn read(&self, registers: &[WarpRegister], mut put: impl FnMut(usize, usize, f64)) {
        for (register, shift, places) in self.elements() {
            let values = self.element.decode_lanes(&registers[register], shift);
            for (&(row, column), value) in places.iter().zip(values) {
                put(row.into(), column.into(), value);
            }
        }
    }
}

/// `D = A * B + C`. The fragment of `B` is that of its transpose, so that both have `depth` columns.
#[derive(Debug)]
pub(crate) struct Product {
    pub a: Fragment,
    pub b: Fragment,
    pub c: Fragment,
    pub d: Fragment,
    /// Rows and columns of the result, and the depth of each sum.
    pub shape: [usize; 3],
    /// Independent products, stacked in the rows of every fragment.
    pub batch: usize,
    /// Whether single bits are combined with exclusive or, rather than multiplied.
    pub xor: bool,
    pub saturate: bool,
    /// How a product of doubles rounds at each step.
    pub rounding: super::Rounding,
}

impl Product {
    /// `sources` are the registers of A, B and C. Sums of narrower floats are kept in a double,
    /// which is more exact than a GPU; PTX leaves that open.
    pub(crate) fn run(&self, sources: &[WarpRegister], results: &mut [WarpRegister]) {
        let [rows, columns, depth] = self.shape;
        let (a_registers, rest) = sources.split_at(self.a.registers());
        let (b_registers, c_registers) = rest.split_at(self.b.registers());
        let mut values = vec![0.0; self.batch * ((rows + columns) * depth + rows * columns)];
        let (a, rest) = values.split_at_mut(self.batch * rows * depth);
        let (b, sums) = rest.split_at_mut(self.batch * columns * depth);
        self.a
            .read(a_registers, |row, k, value| a[row * depth + k] = value);
        self.b.read(b_registers, |column, k, value| {
            b[k * self.batch * columns + column] = value
        });
        self.c.read(c_registers, |row, column, value| {
            sums[row * columns + column] = value
        });
        match self.a.element {
            Element::Float(Format::F64) => {
                self.accumulate(a, b, sums, |a, b, sum| self.fused(a, b, sum))
            }
            _ if self.xor => self.accumulate(a, b, sums, |a, b, sum| sum + (a - b).abs()),
            _ => Simd::detect().run(
                sums,
                #[inline(always)]
                |_, sums| self.accumulate(a, b, sums, |a, b, sum| sum + a * b),
            ),
        }
        results.fill([0; WARP]);
        for (register, shift, places) in self.d.elements() {
            for (&(row, column), bits) in places.iter().zip(&mut results[register]) {
                let sum = sums[usize::from(row) * columns + usize::from(column)];
                *bits |= self.d.element.encode(sum, self.saturate) << shift;
            }
        }
    }

    /// Adds each term to its sum, in order. Eight sums at a time stay in registers.
    #[inline(always)]
    fn accumulate(
        &self,
        a: &[f64],
        b: &[f64],
        sums: &mut [f64],
        add: impl Fn(f64, f64, f64) -> f64,
    ) {
        let [rows, columns, depth] = self.shape;
        let b = b.as_chunks::<8>().0;
        let pitch = self.batch * columns / 8;
        for (row, (sums, a)) in sums.chunks_mut(columns).zip(a.chunks(depth)).enumerate() {
            let first = row / rows * columns / 8;
            for (sums, part) in sums.as_chunks_mut::<8>().0.iter_mut().zip(first..) {
                let mut totals = *sums;
                for (k, &a) in a.iter().enumerate() {
                    for (total, &b) in totals.iter_mut().zip(&b[k * pitch + part]) {
                        *total = add(a, b, *total);
                    }
                }
                *sums = totals;
            }
        }
    }

    fn fused(&self, a: f64, b: f64, sum: f64) -> f64 {
        let [a, b, sum] = [a, b, sum].map(|value| Format::F64.decode(value.to_bits()));
        f64::from_bits(Format::F64.encode(a.multiply(b).add(sum, self.rounding), self.rounding))
    }
}

//! The formats in which memory holds numbers.

use bytemuck::Pod;
use half::{bf16, f16};
use num_complex::{Complex, Complex32, Complex64};

use super::Number;

/// The members of `cudaDataType` that are served. `R` is real, and `C` is complex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DataType {
    R32F = 0,
    R64F = 1,
    R16F = 2,
    R8I = 3,
    C32F = 4,
    C64F = 5,
    C8I = 7,
    R8U = 8,
    R32I = 10,
    R16BF = 14,
    R64I = 24,
}

use DataType::*;

impl DataType {
    pub(crate) fn from_code(code: u32) -> Option<Self> {
        let all = [
            R32F, R64F, R16F, R8I, C32F, C64F, C8I, R8U, R32I, R16BF, R64I,
        ];
        all.into_iter().find(|&it| it as u32 == code)
    }

    /// Its size in bytes, which is also its alignment on the device.
    pub(crate) fn size(self) -> usize {
        match self {
            R8I | R8U => 1,
            R16F | R16BF | C8I => 2,
            R32F | R32I => 4,
            R64F | C32F | R64I => 8,
            C64F => 16,
        }
    }

    pub(crate) fn is_complex(self) -> bool {
        matches!(self, C32F | C64F | C8I)
    }

    /// The type of its real part.
    pub(crate) fn real(self) -> Self {
        match self {
            C32F => R32F,
            C64F => R64F,
            C8I => R8I,
            real => real,
        }
    }

    pub(crate) fn decode<T: Number>(self, bytes: &[u8]) -> Vec<T> {
        match self {
            R32F => decode(bytes, |it: f32| f64::from(it).into()),
            R64F => decode(bytes, |it: f64| it.into()),
            R16F => decode(bytes, |it: f16| it.to_f64().into()),
            R16BF => decode(bytes, |it: bf16| it.to_f64().into()),
            R8I => decode(bytes, |it: i8| f64::from(it).into()),
            R8U => decode(bytes, |it: u8| f64::from(it).into()),
            R32I => decode(bytes, |it: i32| f64::from(it).into()),
            R64I => decode(bytes, |it: i64| (it as f64).into()),
            C8I => decode(bytes, |[re, im]: [i8; 2]| {
                Complex::new(re.into(), im.into())
            }),
            C32F => decode(bytes, Complex32::widen),
            C64F => decode(bytes, Complex64::widen),
        }
    }

    /// Rounds to the nearest. Bytes saturate and 32-bit integers wrap, as a GPU's products do.
    pub(crate) fn encode<T: Number>(self, values: &[T]) -> Vec<u8> {
        let byte = |part: f64| part.round_ties_even() as i8;
        match self {
            R32F => encode(values, f32::narrow),
            R64F => encode(values, f64::narrow),
            R16F => encode(values, |it| f16::from_f64(it.re)),
            R16BF => encode(values, |it| bf16::from_f64(it.re)),
            R8I => encode(values, |it| byte(it.re)),
            R8U => encode(values, |it| it.re as u8),
            R32I => encode(values, |it| it.re as i64 as i32),
            R64I => encode(values, |it| it.re as i64),
            C8I => encode(values, |it| [byte(it.re), byte(it.im)]),
            C32F => encode(values, Complex32::narrow),
            C64F => encode(values, Complex64::narrow),
        }
    }
}

fn decode<Stored: Pod, T: Number>(bytes: &[u8], widen: impl Fn(Stored) -> Complex64) -> Vec<T> {
    let stored = bytes.chunks_exact(size_of::<Stored>());
    stored
        .map(|it| T::narrow(widen(bytemuck::pod_read_unaligned(it))))
        .collect()
}

fn encode<Stored: Pod, T: Number>(values: &[T], narrow: impl Fn(Complex64) -> Stored) -> Vec<u8> {
    let stored: Vec<_> = values.iter().map(|it| narrow(it.widen())).collect();
    bytemuck::cast_slice(&stored).to_vec()
}

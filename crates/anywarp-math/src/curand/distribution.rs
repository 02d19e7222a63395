//! Turns a generator's bits into numbers, with the roundings of NVIDIA's library.

use std::f64::consts::TAU;

use crate::linear::DataType;

#[derive(Clone, Copy)]
pub(super) enum Distribution {
    Bits,
    /// Above zero, and up to one.
    Uniform(Precision),
    /// With a mean and a standard deviation.
    Normal(Precision, [f64; 2]),
    LogNormal(Precision, [f64; 2]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Precision {
    Single,
    Double,
}

/// One subsequence of a generator.
pub(super) trait Source {
    fn bits(&mut self) -> u32;

    fn single(&mut self) -> f32 {
        const STEP: f32 = 1.0 / (1u64 << 32) as f32;
        self.bits() as f32 * STEP + STEP / 2.0
    }

    fn double(&mut self) -> f64 {
        const STEP: f64 = 1.0 / (1u64 << 53) as f64;
        let (low, high) = (u64::from(self.bits()), u64::from(self.bits()));
        (low ^ high << 21) as f64 * STEP + STEP / 2.0
    }
}

impl Distribution {
    pub(super) fn data_type(self) -> DataType {
        match self {
            Self::Bits => DataType::R32I,
            Self::Uniform(it) | Self::Normal(it, _) | Self::LogNormal(it, _) => match it {
                Precision::Single => DataType::R32F,
                Precision::Double => DataType::R64F,
            },
        }
    }

    /// How many numbers one [`draw`](Self::draw) gives.
    pub(super) fn numbers_per_draw(self) -> usize {
        match self {
            Self::Bits | Self::Uniform(_) => 1,
            Self::Normal(..) | Self::LogNormal(..) => 2,
        }
    }

    /// Appends the bytes of its next numbers.
    pub(super) fn draw(self, source: &mut impl Source, out: &mut Vec<u8>) {
        match self {
            Self::Bits => out.extend(source.bits().to_ne_bytes()),
            Self::Uniform(precision) => precision.append(precision.uniform(source), out),
            Self::Normal(precision, shape) => {
                for value in precision.normal_pair(source, shape) {
                    precision.append(value, out);
                }
            }
            Self::LogNormal(precision, shape) => {
                for value in precision.normal_pair(source, shape) {
                    precision.append(value.exp(), out);
                }
            }
        }
    }
}

impl Precision {
    fn uniform(self, source: &mut impl Source) -> f64 {
        match self {
            Self::Single => source.single().into(),
            Self::Double => source.double(),
        }
    }

    /// The Box-Muller transform.
    fn normal_pair(self, source: &mut impl Source, [mean, deviation]: [f64; 2]) -> [f64; 2] {
        let radius = (-2.0 * self.uniform(source).ln()).sqrt();
        let (sine, cosine) = (TAU * self.uniform(source)).sin_cos();
        [sine, cosine].map(|it| mean + deviation * radius * it)
    }

    fn append(self, value: f64, out: &mut Vec<u8>) {
        match self {
            Self::Single => out.extend((value as f32).to_ne_bytes()),
            Self::Double => out.extend(value.to_ne_bytes()),
        }
    }
}

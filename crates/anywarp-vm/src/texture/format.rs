//! The formats of texels, and conversions between a stored texel and four 32-bit channels.

use crate::num::Format;
use crate::types::Type;

/// How a texel is stored: as channels of equal size, the first at the lowest address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TexelFormat {
    /// What a channel's bits mean.
    pub kind: ChannelKind,
    /// 8, 16 or 32.
    pub bits: u32,
    /// 1, 2 or 4.
    pub channels: u32,
}

/// What the bits of a channel mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelKind {
    /// An unsigned integer.
    Unsigned,
    /// A signed integer.
    Signed,
    /// An unsigned integer that is read as a float from 0 to 1.
    UnsignedNormalised,
    /// A signed integer that is read as a float from -1 to 1.
    SignedNormalised,
    /// As `UnsignedNormalised`, with the sRGB curve on all channels but the fourth.
    Srgb,
    /// A half or a float, which is read as a float.
    Float,
}

impl TexelFormat {
    /// The size of a texel.
    pub fn bytes(self) -> u32 {
        self.bits / 8 * self.channels
    }

    pub(crate) fn is_valid(self) -> bool {
        matches!(self.bits, 8 | 16 | 32) && matches!(self.channels, 1 | 2 | 4)
    }

    pub(super) fn reads_as_float(self) -> bool {
        !matches!(self.kind, ChannelKind::Unsigned | ChannelKind::Signed)
    }

    fn unsigned_max(self) -> u32 {
        u32::MAX >> (32 - self.bits)
    }

    fn signed_max(self) -> i32 {
        (self.unsigned_max() / 2) as i32
    }

    /// The channels of a stored texel. Those that it lacks are 0, the fourth too, as on an H100.
    /// The words past the texel's end must be zero.
    #[inline(always)]
    pub(super) fn decode(self, words: [u32; 4]) -> [u32; 4] {
        match self.kind {
            ChannelKind::Float | ChannelKind::Signed | ChannelKind::Unsigned if self.bits == 32 => {
                words
            }
            _ => self.convert(bytemuck::cast(words)),
        }
    }

    fn convert(self, texel: u128) -> [u32; 4] {
        let mut channels = [0; 4];
        for (value, index) in channels.iter_mut().zip(0..self.channels) {
            let unsigned = (texel >> (index * self.bits)) as u32 & self.unsigned_max();
            let signed = (unsigned << (32 - self.bits)) as i32 >> (32 - self.bits);
            let fraction = || unsigned as f32 / self.unsigned_max() as f32;
            *value = match self.kind {
                ChannelKind::Float if self.bits == 16 => {
                    (Format::of(Type::F16).to_f64(unsigned.into()) as f32).to_bits()
                }
                ChannelKind::Float | ChannelKind::Unsigned => unsigned,
                ChannelKind::Signed => signed as u32,
                ChannelKind::Srgb if index < 3 => linear_from_srgb(fraction()).to_bits(),
                ChannelKind::Srgb | ChannelKind::UnsignedNormalised => fraction().to_bits(),
                ChannelKind::SignedNormalised => {
                    let fraction = signed as f32 / self.signed_max() as f32;
                    fraction.max(-1.0).to_bits()
                }
            };
        }
        channels
    }

    /// The stored texel that is nearest to these channels.
    pub(crate) fn encode(self, channels: [u32; 4]) -> [u32; 4] {
        let mut texel = 0u128;
        for (value, index) in channels.into_iter().zip(0..self.channels) {
            let float = f32::from_bits(value);
            let top = self.signed_max();
            let stored = match self.kind {
                ChannelKind::Float if self.bits == 16 => {
                    Format::of(Type::F16).nearest(float.into()) as u32
                }
                ChannelKind::Float => value,
                ChannelKind::Unsigned => value.min(self.unsigned_max()),
                ChannelKind::Signed => (value as i32).clamp(-top - 1, top) as u32,
                ChannelKind::Srgb | ChannelKind::UnsignedNormalised => {
                    (float.clamp(0.0, 1.0) * self.unsigned_max() as f32).round_ties_even() as u32
                }
                ChannelKind::SignedNormalised => {
                    (float.clamp(-1.0, 1.0) * top as f32).round_ties_even() as i32 as u32
                }
            };
            texel |= u128::from(stored & self.unsigned_max()) << (index * self.bits);
        }
        bytemuck::cast(texel)
    }
}

fn linear_from_srgb(value: f32) -> f32 {
    if value <= 0.04045 {
        value / 12.92
    } else {
        ((value + 0.055) / 1.055).powf(2.4)
    }
}

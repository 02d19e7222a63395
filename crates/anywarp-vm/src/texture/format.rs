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
                ChannelKind::Srgb if index < 3 => linear_from_srgb(unsigned as u8).to_bits(),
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

/// A GPU looks the sRGB curve up in a table that has about eight significant bits.
fn linear_from_srgb(stored: u8) -> f32 {
    const ONE: f32 = 16384.0;
    /// What an H100 gives for each byte.
    const CURVE: [u16; 256] = [
        0, 5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60, 66, 72, 78, 85, 92, 99, 107, 115, 123,
        131, 140, 150, 159, 169, 180, 190, 201, 213, 224, 236, 250, 262, 276, 290, 304, 318, 332,
        348, 364, 380, 396, 412, 430, 448, 466, 484, 504, 524, 544, 564, 584, 604, 624, 648, 672,
        692, 716, 740, 764, 788, 816, 840, 864, 896, 920, 944, 976, 1000, 1032, 1064, 1088, 1120,
        1152, 1184, 1216, 1248, 1280, 1312, 1352, 1384, 1416, 1456, 1488, 1528, 1560, 1600, 1640,
        1672, 1712, 1752, 1792, 1832, 1872, 1920, 1952, 2000, 2048, 2080, 2128, 2176, 2224, 2272,
        2320, 2368, 2416, 2464, 2512, 2560, 2608, 2656, 2704, 2752, 2816, 2864, 2912, 2976, 3024,
        3072, 3136, 3184, 3248, 3296, 3360, 3424, 3472, 3536, 3600, 3664, 3712, 3776, 3840, 3904,
        3968, 4032, 4096, 4160, 4224, 4288, 4352, 4416, 4512, 4576, 4640, 4704, 4768, 4864, 4928,
        4992, 5056, 5152, 5216, 5280, 5376, 5440, 5536, 5600, 5696, 5760, 5824, 5920, 6016, 6080,
        6176, 6240, 6336, 6400, 6496, 6592, 6688, 6752, 6848, 6944, 7008, 7104, 7200, 7296, 7392,
        7488, 7584, 7680, 7744, 7872, 7936, 8064, 8128, 8256, 8320, 8448, 8512, 8640, 8768, 8832,
        8960, 9024, 9152, 9280, 9344, 9472, 9600, 9664, 9792, 9920, 9984, 10112, 10240, 10304,
        10432, 10560, 10688, 10816, 10880, 11008, 11136, 11264, 11392, 11456, 11584, 11712, 11840,
        11968, 12096, 12224, 12352, 12480, 12608, 12736, 12864, 12992, 13120, 13248, 13376, 13504,
        13632, 13760, 13888, 14016, 14144, 14272, 14400, 14528, 14656, 14848, 14976, 15104, 15232,
        15360, 15488, 15616, 15744, 16000, 16128, 16256, 16384,
    ];
    f32::from(CURVE[usize::from(stored)]) / ONE
}

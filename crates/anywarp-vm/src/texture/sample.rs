//! Sampling: which texels a lookup reads, and how they are blended.
//!
//! A lookup is a series of *taps*, each of one texel. The low bits of a tap's number say, for each
//! axis in turn, whether it takes the lower or the upper neighbour. The next bit chooses between
//! two mipmap levels.

use super::{AddressMode, Sampler, Texture, TextureLevel, TextureShape, cubemap};
use crate::ir::Lookup;
use crate::num::Format;
use crate::simd::inlined;
use crate::types::Type;

/// A GPU keeps eight bits of the fraction by which it interpolates.
const FRACTION_STEPS: i64 = 256;
/// A GPU keeps this many bits of the offsets of a `tex`.
const OFFSET_BITS: u32 = 4;
/// The neighbours that a gather returns, counter-clockwise from the lower left.
const GATHER_ORDER: [u32; 4] = [0b10, 0b11, 0b01, 0b00];

/// The operands of one thread's lookup. Those that its instruction lacks are zero.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub layer: u32,
    /// Floats, unless the lookup has integer coordinates.
    pub coordinates: [u32; 3],
    /// Texels to add along each axis.
    pub offsets: [i32; 3],
    pub level: f32,
}

/// One texel of a lookup.
#[derive(Clone, Copy)]
pub(crate) struct Tap {
    /// `None` if nothing is read: the texel is the border, or its weight is zero.
    pub address: Option<u64>,
    pub weight: f32,
}

/// One kind of lookup in one texture: all that does not depend on the thread.
pub(crate) struct Sampling<'t> {
    texture: &'t Texture,
    sampler: &'t Sampler,
    lookup: Lookup,
    axes: usize,
    /// The number of axes along which it reads two neighbours.
    filtered_axes: usize,
    filters_levels: bool,
    is_normalised: bool,
    modes: [AddressMode; 3],
    last_layer: u32,
    border: [u32; 4],
}

impl<'t> Sampling<'t> {
    pub(crate) fn new(texture: &'t Texture, sampler: &'t Sampler, lookup: Lookup) -> Self {
        let format = texture.format;
        let is_indexed = lookup.has_integer_coordinates;
        let may_filter = lookup.gathers.is_none() && !is_indexed && format.reads_as_float();
        let is_cubemap = texture.shape == TextureShape::Cubemap;
        let is_normalised = sampler.is_normalised || is_cubemap;
        Self {
            texture,
            sampler,
            lookup,
            axes: texture.axes(),
            filtered_axes: match lookup.gathers {
                Some(_) => 2,
                None if sampler.filters_texels && may_filter => texture.axes(),
                None => 0,
            },
            filters_levels: sampler.filters_levels && texture.levels.len() > 1 && may_filter,
            is_normalised,
            modes: sampler.address_modes.map(|mode| match mode {
                _ if is_indexed => AddressMode::Border,
                _ if is_cubemap && sampler.is_seamless => AddressMode::Clamp,
                AddressMode::Wrap | AddressMode::Mirror if !is_normalised => AddressMode::Clamp,
                mode => mode,
            }),
            last_layer: texture.layers() - 1,
            border: match is_indexed {
                true => [0; 4],
                false => format.decode(format.encode(sampler.border)),
            },
        }
    }

    #[inline(always)]
    pub(crate) fn tap_count(&self) -> u32 {
        (1 + u32::from(self.filters_levels)) << self.filtered_axes
    }

    #[inline(always)]
    pub(crate) fn tap(&self, at: &Position, tap: u32) -> Tap {
        let lookup = self.lookup;
        let tap = lookup.gathers.map_or(tap, |_| GATHER_ORDER[tap as usize]);
        let (level, level_weight) = self.level(at.level, tap >> self.filtered_axes != 0);
        let mut weight = level_weight;
        let mut point = at.coordinates.map(f32::from_bits);
        let is_cubemap = self.texture.shape == TextureShape::Cubemap;
        let mut first_plane = at.layer.min(self.last_layer);
        let mut face = 0;
        if is_cubemap {
            first_plane *= cubemap::FACES;
            point = cubemap::finite(point);
            face = cubemap::face_of(point);
            let [s, t] = cubemap::project(face, point);
            point = [s, t, 0.0];
        }

        let index_along = inlined(
            #[inline(always)]
            |axis: usize, weight: &mut f32| {
                let scale = if self.is_normalised {
                    level.size[axis]
                } else {
                    1
                };
                let coordinate = f64::from(point[axis] * scale as f32);
                let index = if lookup.has_integer_coordinates {
                    at.coordinates[axis].cast_signed().into()
                } else if axis < self.filtered_axes {
                    let (index, share) = neighbour(coordinate - 0.5, tap >> axis & 1 != 0);
                    *weight *= lookup.gathers.map_or(share, |_| 1.0);
                    index
                } else {
                    floor(coordinate)
                };
                let unused = lookup.gathers.map_or(32 - OFFSET_BITS, |_| 0);
                index + i64::from(at.offsets[axis] << unused >> unused)
            },
        );
        let x = index_along(0, &mut weight);
        let y = (self.axes > 1).then(|| index_along(1, &mut weight));
        let z = (self.axes > 2).then(|| index_along(2, &mut weight));

        let inside = if is_cubemap && self.sampler.is_seamless && self.filtered_axes > 0 {
            if lookup.gathers.is_none() {
                let texel = [x, y.unwrap_or(0)];
                weight +=
                    level_weight * share_of_corner([point[0], point[1]], texel, level.size[0]);
            }
            y.map(|y| cubemap::across_edges(face, [x, y], level.size[0]))
        } else {
            let resolve = |axis: usize, index| self.modes[axis].resolve(index, level.size[axis]);
            let column = resolve(0, x);
            let row = y.map_or(Some(0), |y| resolve(1, y));
            let plane = z.map_or(Some(face), |z| resolve(2, z));
            column.and_then(|column| Some([column, row?, plane?]))
        };
        let address = inside
            .filter(|_| weight != 0.0)
            .map(|[column, row, plane]| {
                let byte = u64::from(column) * u64::from(self.texture.format.bytes());
                level.address_of(byte, row, first_plane + plane)
            });
        Tap { address, weight }
    }

    /// The level that a tap reads, and its weight.
    #[inline(always)]
    fn level(&self, detail: f32, is_upper: bool) -> (&'t TextureLevel, f32) {
        let levels = &self.texture.levels;
        let last = levels.len() - 1;
        if last == 0 {
            return (&levels[0], 1.0);
        }
        let detail = if detail.is_nan() { 0.0 } else { detail };
        let bias = if self.lookup.has_level {
            self.sampler.level_bias
        } else {
            0.0
        };
        let detail = (detail + bias).max(self.sampler.min_level);
        let detail = f64::from(detail.min(self.sampler.max_level)).clamp(0.0, last as f64);
        let (index, weight) = if self.filters_levels {
            let steps = FRACTION_STEPS as f64;
            neighbour(floor(detail * steps) as f64 / steps, is_upper)
        } else {
            (floor(detail + 0.5), 1.0)
        };
        (&levels[last.min(index as usize)], weight)
    }

    /// Adds a tap, which read `texel` or else nothing, to the sums of those before it. After the
    /// last tap they are the lookup's results.
    ///
    /// A filter's sums are doubles until then, so that equal texels give exactly their value.
    #[inline(always)]
    pub(crate) fn blend(
        &self,
        tap: u32,
        weight: f32,
        texel: Option<[u32; 4]>,
        mut sums: [u64; 4],
    ) -> [u64; 4] {
        let channels = texel.map_or(self.border, |texel| self.texture.format.decode(texel));
        if let Some(channel) = self.lookup.gathers {
            let gathered = channels[usize::from(channel)];
            return [sums[1], sums[2], sums[3], gathered.into()];
        }
        let taps = self.tap_count();
        if taps == 1 && !self.lookup.gives_halves {
            return channels.map(u64::from);
        }
        for (bits, channel) in sums.iter_mut().zip(channels) {
            let mut sum = f64::from_bits(*bits);
            if weight != 0.0 {
                sum += f64::from(weight) * f64::from(f32::from_bits(channel));
            }
            *bits = if tap + 1 < taps {
                sum.to_bits()
            } else if self.lookup.gives_halves {
                Format::of(Type::F16).nearest(sum)
            } else {
                (sum as f32).to_bits().into()
            };
        }
        sums
    }
}

impl Texture {
    fn axes(&self) -> usize {
        match self.shape {
            TextureShape::Line => 1,
            TextureShape::Plane | TextureShape::Cubemap => 2,
            TextureShape::Volume => 3,
        }
    }

    /// The number of layers, or 1 if it is not layered.
    pub(super) fn layers(&self) -> u32 {
        let planes = self.levels[0].size[2];
        match self.shape {
            TextureShape::Volume => 1,
            TextureShape::Cubemap => planes.div_ceil(cubemap::FACES),
            TextureShape::Line | TextureShape::Plane => planes,
        }
    }

    /// The level of detail for two gradients, as an H100 finds it. It is that at which the longest
    /// of them and their two diagonals spans one texel, where a diagonal counts for 11/16.
    pub(crate) fn level_of_detail(&self, point: [f32; 3], gradients: [[f32; 3]; 2]) -> f32 {
        let [along_x, along_y]: [[f32; 3]; 2] = gradients.map(|mut gradient| {
            if self.shape == TextureShape::Cubemap {
                let face = cubemap::face_of(point);
                let moved = std::array::from_fn(|axis| point[axis] + gradient[axis]);
                let [from, to] = [point, moved].map(|at| cubemap::project(face, at));
                gradient = [to[0] - from[0], to[1] - from[1], 0.0];
            }
            let size = self.levels[0].size;
            let in_texels = |axis: usize| gradient[axis] * size[axis] as f32;
            std::array::from_fn(|axis| {
                if axis < self.axes() {
                    in_texels(axis)
                } else {
                    0.0
                }
            })
        });
        let diagonal = |sign: f32| {
            let sum = std::array::from_fn(|axis| along_x[axis] + sign * along_y[axis]);
            rough_length(sum) * (11.0 / 16.0)
        };
        let lengths = [
            rough_length(along_x),
            rough_length(along_y),
            diagonal(1.0),
            diagonal(-1.0),
        ];
        let longest = lengths.into_iter().fold(0.0, f32::max);
        let steps = FRACTION_STEPS as f64;
        ((f64::from(longest).log2() * steps).ceil() / steps) as f32
    }
}

/// A vector's length as a texture unit estimates it, with no square root.
fn rough_length(vector: [f32; 3]) -> f32 {
    let mut sizes = vector.map(f32::abs);
    sizes.sort_by(f32::total_cmp);
    sizes[2] + sizes[1] * (11.0 / 32.0) + sizes[0] / 4.0
}

/// What a seamless filter at `point` adds to the weight of `texel`, on a face of this size.
///
/// Only three texels meet at a cube's corner. They share the weight of the fourth, in thirds.
fn share_of_corner(point: [f32; 2], texel: [i64; 2], size: u32) -> f32 {
    let is_outside = |index: i64| !(0..i64::from(size)).contains(&index);
    let weight_outside = |at: f32| {
        let both =
            [false, true].map(|is_upper| neighbour(f64::from(at * size as f32) - 0.5, is_upper));
        both.iter()
            .find(|(index, _)| is_outside(*index))
            .map_or(0.0, |&(_, weight)| weight)
    };
    let corner = weight_outside(point[0]) * weight_outside(point[1]);
    let steps = FRACTION_STEPS as f32;
    let third = (corner * steps / 3.0).round() / steps;
    match texel.map(is_outside) {
        [true, true] => -corner,
        [false, false] => corner - 2.0 * third,
        _ => third,
    }
}

/// Rounds down, within bounds far outside any texture. A NaN gives 0. `f64::floor` would be a call
/// on hosts that lack the instruction.
#[inline(always)]
fn floor(value: f64) -> i64 {
    const BOUND: f64 = (1u64 << 48) as f64;
    let value = value.clamp(-BOUND, BOUND);
    let truncated = value as i64;
    truncated - i64::from(value < truncated as f64)
}

/// One of the two whole numbers around a coordinate, and its weight.
#[inline(always)]
fn neighbour(coordinate: f64, is_upper: bool) -> (i64, f32) {
    let steps = floor(coordinate * FRACTION_STEPS as f64 + 0.5);
    let lower = steps.div_euclid(FRACTION_STEPS);
    let fraction = steps.rem_euclid(FRACTION_STEPS) as f32 / FRACTION_STEPS as f32;
    if is_upper {
        (lower + 1, fraction)
    } else {
        (lower, 1.0 - fraction)
    }
}

impl AddressMode {
    /// The texel that an index stands for, or `None` for the border.
    #[inline(always)]
    fn resolve(self, index: i64, size: u32) -> Option<u32> {
        let size = i64::from(size);
        let inside = match self {
            _ if (0..size).contains(&index) => index,
            Self::Wrap => index.rem_euclid(size),
            Self::Clamp => index.clamp(0, size - 1),
            Self::Mirror => {
                let index = index.rem_euclid(2 * size);
                index.min(2 * size - 1 - index)
            }
            Self::Border => return None,
        };
        Some(inside as u32)
    }
}

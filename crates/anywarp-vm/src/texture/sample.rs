//! Sampling: which texels a lookup reads, and how they are blended.
//!
//! A lookup is a series of *taps*, each of one texel. The low bits of a tap's number say, for each
//! axis in turn, whether it takes the lower or the upper neighbour. The next bit chooses between
//! two mipmap levels.

use super::{AddressMode, Sampler, Texture, TextureLevel, TextureShape, cubemap};
use crate::ir::Lookup;
use crate::num::Format;
use crate::types::Type;

/// A GPU keeps eight bits of the fraction by which it interpolates.
const FRACTION_STEPS: f64 = 256.0;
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

impl Texture {
    fn axes(&self) -> usize {
        match self.shape {
            TextureShape::Line => 1,
            TextureShape::Plane | TextureShape::Cubemap => 2,
            TextureShape::Volume => 3,
        }
    }

    fn may_filter(&self, lookup: Lookup) -> bool {
        lookup.gathers.is_none() && !lookup.has_integer_coordinates && self.format.reads_as_float()
    }

    /// The number of axes along which a lookup reads two neighbours.
    fn filtered_axes(&self, sampler: &Sampler, lookup: Lookup) -> usize {
        match lookup.gathers {
            Some(_) => 2,
            None if sampler.filters_texels && self.may_filter(lookup) => self.axes(),
            None => 0,
        }
    }

    fn filters_levels(&self, sampler: &Sampler, lookup: Lookup) -> bool {
        sampler.filters_levels && self.levels.len() > 1 && self.may_filter(lookup)
    }

    pub(crate) fn tap_count(&self, sampler: &Sampler, lookup: Lookup) -> u32 {
        let levels = 1 + u32::from(self.filters_levels(sampler, lookup));
        levels << self.filtered_axes(sampler, lookup)
    }

    pub(crate) fn tap(&self, sampler: &Sampler, lookup: Lookup, at: &Position, tap: u32) -> Tap {
        let filtered_axes = self.filtered_axes(sampler, lookup);
        let tap = lookup.gathers.map_or(tap, |_| GATHER_ORDER[tap as usize]);
        let (level, mut weight) = self.level(sampler, lookup, at.level, tap >> filtered_axes != 0);
        let mut point = at.coordinates.map(f32::from_bits);
        let is_cubemap = self.shape == TextureShape::Cubemap;
        let mut face = 0;
        if is_cubemap {
            face = cubemap::face_of(point);
            let on_face = cubemap::project(face, point);
            point[..2].copy_from_slice(&on_face);
        }
        let is_normalised = sampler.is_normalised || is_cubemap;

        let mut texel = [0; 3];
        for axis in 0..self.axes() {
            let scale = if is_normalised { level.size[axis] } else { 1 };
            let coordinate = f64::from(point[axis] * scale as f32);
            let index = if lookup.has_integer_coordinates {
                at.coordinates[axis] as i32
            } else if axis < filtered_axes {
                let (index, share) = neighbour(coordinate - 0.5, tap >> axis & 1 != 0);
                weight *= lookup.gathers.map_or(share, |_| 1.0);
                index
            } else {
                coordinate.floor() as i32
            };
            texel[axis] = i64::from(index) + i64::from(at.offsets[axis]);
        }

        let modes = sampler.address_modes.map(|mode| match mode {
            _ if lookup.has_integer_coordinates => AddressMode::Border,
            _ if is_cubemap && sampler.is_seamless => AddressMode::Clamp,
            AddressMode::Wrap | AddressMode::Mirror if !is_normalised => AddressMode::Clamp,
            mode => mode,
        });
        let inside = if is_cubemap && sampler.is_seamless && filtered_axes > 0 {
            let texel = [texel[0], texel[1]];
            Some(cubemap::across_edges(face, texel, level.size[0]))
        } else {
            (0..self.axes()).try_fold([0, 0, face], |mut inside, axis| {
                inside[axis] = modes[axis].resolve(texel[axis], level.size[axis])?;
                Some(inside)
            })
        };
        let address = inside.filter(|_| weight != 0.0).map(|[x, y, z]| {
            let byte = u64::from(x) * u64::from(self.format.bytes());
            level.address_of(byte, y, self.first_plane(at.layer) + z)
        });
        Tap { address, weight }
    }

    /// The level that a tap reads, and its weight.
    fn level(
        &self,
        sampler: &Sampler,
        lookup: Lookup,
        detail: f32,
        is_upper: bool,
    ) -> (&TextureLevel, f32) {
        let last = self.levels.len() - 1;
        let detail = (detail + sampler.level_bias).max(sampler.min_level);
        let detail = f64::from(detail.min(sampler.max_level)).clamp(0.0, last as f64);
        let (index, weight) = if self.filters_levels(sampler, lookup) {
            neighbour(detail, is_upper)
        } else {
            ((detail + 0.5) as i32, 1.0)
        };
        (&self.levels[last.min(index as usize)], weight)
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

    /// The first plane of the nearest layer.
    fn first_plane(&self, layer: u32) -> u32 {
        let layer = layer.min(self.layers() - 1);
        match self.shape {
            TextureShape::Cubemap => layer * cubemap::FACES,
            _ => layer,
        }
    }

    /// The level of detail at which the longer of two gradients spans one texel.
    pub(crate) fn level_of_detail(&self, point: [f32; 3], gradients: [[f32; 3]; 2]) -> f32 {
        let [along_x, along_y] = gradients.map(|mut gradient| {
            if self.shape == TextureShape::Cubemap {
                let face = cubemap::face_of(point);
                let moved = std::array::from_fn(|axis| point[axis] + gradient[axis]);
                let [from, to] = [point, moved].map(|at| cubemap::project(face, at));
                gradient = [to[0] - from[0], to[1] - from[1], 0.0];
            }
            let steps = gradient.iter().zip(self.levels[0].size).take(self.axes());
            let squares = steps.map(|(step, size)| (step * size as f32).powi(2));
            squares.sum::<f32>()
        });
        along_x.max(along_y).log2() / 2.0
    }

    /// The channels of a tap that read `texel`, or else nothing.
    pub(crate) fn channels(
        &self,
        sampler: &Sampler,
        lookup: Lookup,
        texel: Option<u128>,
    ) -> [u32; 4] {
        match texel {
            Some(texel) => self.format.decode(texel),
            None if lookup.has_integer_coordinates => [0; 4],
            None => self.format.decode(self.format.encode(sampler.border)),
        }
    }

    /// Adds a tap to the sums of those before it. After the last tap they are the lookup's results.
    ///
    /// A filter's sums are doubles until then, so that equal texels give exactly their value.
    pub(crate) fn blend(
        &self,
        sampler: &Sampler,
        lookup: Lookup,
        tap: u32,
        weight: f32,
        channels: [u32; 4],
        sums: [u64; 4],
    ) -> [u64; 4] {
        if let Some(channel) = lookup.gathers {
            let gathered = channels[usize::from(channel)];
            return [sums[1], sums[2], sums[3], gathered.into()];
        }
        let taps = self.tap_count(sampler, lookup);
        if taps == 1 && !lookup.gives_halves {
            return channels.map(u64::from);
        }
        std::array::from_fn(|index| {
            let mut sum = f64::from_bits(sums[index]);
            if weight != 0.0 {
                sum += f64::from(weight) * f64::from(f32::from_bits(channels[index]));
            }
            if tap + 1 < taps {
                sum.to_bits()
            } else if lookup.gives_halves {
                Format::of(Type::F16).nearest(sum)
            } else {
                (sum as f32).to_bits().into()
            }
        })
    }
}

/// One of the two whole numbers around a coordinate, and its weight.
fn neighbour(coordinate: f64, is_upper: bool) -> (i32, f32) {
    let limit = f64::from(i32::MAX - 1);
    let steps = (coordinate.clamp(-limit, limit) * FRACTION_STEPS + 0.5).floor() as i64;
    let rounded = steps as f64 / FRACTION_STEPS;
    let lower = rounded.floor();
    let fraction = (rounded - lower) as f32;
    if is_upper {
        (lower as i32 + 1, fraction)
    } else {
        (lower as i32, 1.0 - fraction)
    }
}

impl AddressMode {
    /// The texel that an index stands for, or `None` for the border.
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

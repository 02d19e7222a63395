//! Texture and surface objects, and the arithmetic of a texture unit.
//!
//! A [`Texture`] only says where texels are and how to sample them. Nothing here touches memory:
//! an instruction is lowered to steps that compute addresses, ordinary loads and stores of those
//! addresses, and steps that blend what was loaded (see [`TextureOp`](crate::ir::TextureOp)). So
//! bounds, races, freed memory and uninitialised values are checked as for any other access.
//!
//! The formulas are those of "Texture Fetching" in the CUDA programming guide.

mod cubemap;
mod format;
mod query;
mod sample;
mod surface;

pub use format::{ChannelKind, TexelFormat};
pub(crate) use sample::{Position, Sampling, Tap};

/// What the handle of a texture object or of a surface object stands for.
#[derive(Clone, Debug)]
pub struct Texture {
    /// How each texel is stored.
    pub format: TexelFormat,
    /// Which coordinates select a texel.
    pub shape: TextureShape,
    /// Whether the planes of a level are layers, or for a cubemap, six to a layer.
    pub is_layered: bool,
    /// The mipmap levels, largest first. There is at least one.
    pub levels: Vec<TextureLevel>,
    /// `None` for a surface.
    pub sampler: Option<Sampler>,
}

/// The geometry of a [`Texture`], or of each of its layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextureShape {
    /// One row.
    Line,
    /// Rows.
    Plane,
    /// Planes, which are filtered together.
    Volume,
    /// Six square planes, which a direction selects among.
    Cubemap,
}

/// One mipmap level: planes of rows of texels, with no gap between planes.
#[derive(Clone, Copy, Debug)]
pub struct TextureLevel {
    /// The device address of the first texel.
    pub address: u64,
    /// Texels in a row, rows in a plane, and planes. None is zero.
    pub size: [u32; 3],
    /// Bytes from one row to the next.
    pub pitch: u64,
}

impl TextureLevel {
    /// The address of a byte in a row.
    fn address_of(&self, byte: u64, row: u32, plane: u32) -> u64 {
        let rows = u64::from(plane) * u64::from(self.size[1]) + u64::from(row);
        let offset = rows.wrapping_mul(self.pitch).wrapping_add(byte);
        self.address.wrapping_add(offset)
    }
}

/// How a texture turns coordinates into a value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampler {
    /// For each axis, what a coordinate outside the texture stands for.
    pub address_modes: [AddressMode; 3],
    /// Whether coordinates run from 0 to 1, rather than count texels.
    pub is_normalised: bool,
    /// Whether neighbouring texels are interpolated. Integers never are.
    pub filters_texels: bool,
    /// Whether neighbouring mipmap levels are.
    pub filters_levels: bool,
    /// Whether a filter crosses the edges of a cubemap's faces.
    pub is_seamless: bool,
    /// Added to each level of detail.
    pub level_bias: f32,
    /// The least level of detail.
    pub min_level: f32,
    /// The greatest.
    pub max_level: f32,
    /// The bits of each channel outside the texture, under [`AddressMode::Border`].
    pub border: [u32; 4],
}

/// What a coordinate outside a texture stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AddressMode {
    /// The texture repeats. Coordinates that are not normalised are clamped instead.
    #[default]
    Wrap,
    /// The nearest texel.
    Clamp,
    /// As `Wrap`, with every other copy reflected.
    Mirror,
    /// The border colour.
    Border,
}

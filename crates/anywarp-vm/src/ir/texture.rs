//! The steps of texture and surface instructions. None of them touches memory.

/// A pure function of the object whose handle is `src[0]`, and of the other sources.
///
/// A texel's size is known only when the kernel runs, so some steps give a *size class* for a
/// `Switch` among loads or stores: 0 for none, and `n` for 2<sup>n - 1</sup> bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TextureOp {
    /// From the tap's number, the layer, three coordinates, three offsets and the level of detail,
    /// to the tap's address, size class and weight, and whether another tap follows.
    Tap(Lookup),
    /// From the tap's number, size class and weight, the four words that it loaded and four sums
    /// of 64 bits, to the new sums.
    Blend(Lookup),
    /// From three coordinates and two gradients of three, to the level of detail.
    LevelOfDetail,
    /// From the layer and three coordinates, to an address and a size class.
    Surface(SurfaceAccess),
    /// From four channels, to the four words of a texel.
    Encode,
    /// From a mipmap level, to the answer.
    Query(TextureQuery),
}

/// The kind of a `tex` or a `tld4`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lookup {
    pub has_integer_coordinates: bool,
    pub gives_halves: bool,
    /// Whether it has a level or gradients. Only then does a sampler's bias apply.
    pub has_level: bool,
    /// The channel that `tld4` takes from each of four texels.
    pub gathers: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SurfaceAccess {
    /// In bytes. `None` is the size of a texel.
    pub size: Option<u8>,
    /// Whether the first coordinate counts units of that size, rather than bytes.
    pub counts_texels: bool,
    pub boundary: Boundary,
}

/// What an access outside a surface does.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Boundary {
    Trap,
    Clamp,
    /// A load gives zero, and a store is left out.
    Zero,
}

/// What an instruction asks of an object.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TextureQuery {
    Width,
    Height,
    Depth,
    /// Whether the channels are signed integers, which `sured.p` needs to know.
    IsSigned,
}

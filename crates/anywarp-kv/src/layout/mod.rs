//! How a cache's elements are arranged in its buffers.

mod format;
mod presets;
mod strides;

pub use self::format::PageFormat;
pub(crate) use self::format::{Field, Page, SWIZZLED_TOKENS};
pub(crate) use self::strides::are_disjoint;
pub use self::strides::{Groups, Stride, Strides};
use crate::{Error, Result, Shape};

/// The most tokens that a cache can hold, and the most buffers that it can have.
pub(crate) const MAX_INDICES: usize = i32::MAX as usize;

/// An axis of a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    /// The blocks, or pages.
    Block,
    /// The layers.
    Layer,
    /// Keys, then values.
    Part,
    /// The groups of [`Layout::with_head_groups`]. `Head` then counts within a group.
    HeadGroup,
    /// The KV heads.
    Head,
    /// The tokens of a block.
    Token,
    /// The elements of a head.
    Dim,
    /// Sixteen bytes of a head's elements. `Dim` then counts these packs.
    Pack,
}

/// How a cache's elements are arranged: an order of axes, or explicit strides.
///
/// A cache in an order of axes is either one buffer, or is cut into equal buffers along its
/// leading axes. So `[Layer, Part, Block, ..]` takes one buffer, one for each layer, or two for
/// each layer. The presets are named after the engines that use them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    kind: Kind,
    format: Option<PageFormat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(
    clippy::large_enum_variant,
    reason = "layouts are constants, and so must be `Copy`"
)]
enum Kind {
    Dense {
        orders: [&'static [Axis]; 2],
        head_groups: usize,
    },
    Strided([Strides; 2]),
}

impl Layout {
    /// Elements with no padding, in this order of axes: the last is contiguous. An axis whose
    /// extent is 1 may be left out.
    pub const fn new(order: &'static [Axis]) -> Self {
        Self::with_orders(order, order)
    }

    /// The two orders must agree up to and including `Part`.
    const fn with_orders(keys: &'static [Axis], values: &'static [Axis]) -> Self {
        let kind = Kind::Dense {
            orders: [keys, values],
            head_groups: 1,
        };
        Self { kind, format: None }
    }

    /// Sets the extent of [`Axis::HeadGroup`]. With that axis first, and a buffer for each group,
    /// one cache stands for all the ranks of a tensor-parallel model.
    #[must_use]
    pub const fn with_head_groups(mut self, groups: usize) -> Self {
        if let Kind::Dense { head_groups, .. } = &mut self.kind {
            *head_groups = groups;
        }
        self
    }

    /// Any other arrangement, such as one with padding. A cache with one part uses only `keys`.
    pub const fn strided(keys: Strides, values: Strides) -> Self {
        let kind = Kind::Strided([keys, values]);
        Self { kind, format: None }
    }

    /// Says that the cache stores quantization scales with its values, and where.
    ///
    /// The layout and the [`Shape`] describe the tensor as its engine shapes it: the type is
    /// [`Dtype::U8`](crate::Dtype::U8), and `head_dim` counts the bytes of both values and scales.
    /// Both sides of a transfer need a format, and each token then keeps its scales. Only
    /// [`PageFormat::INT8`] also converts, to and from a cache with none.
    ///
    /// ```
    /// use anywarp_kv::{Layout, PageFormat};
    ///
    /// const POOL: Layout = Layout::MLA.with_format(PageFormat::DEEPSEEK_V4);
    /// ```
    #[must_use]
    pub const fn with_format(mut self, format: PageFormat) -> Self {
        self.format = Some(format);
        self
    }

    /// The strides of keys and of values, in a cache of `blocks` blocks held in `buffers` buffers.
    /// With a format, they are those of the tensor as its engine shapes it.
    pub fn strides(&self, shape: &Shape, blocks: usize, buffers: usize) -> Result<[Strides; 2]> {
        require_possible(shape, blocks)?;
        if buffers > MAX_INDICES {
            return Err(Error::TooLarge("a cache has at most 2^31 - 1 buffers"));
        }
        let parts = match self.kind {
            Kind::Strided(parts) => parts,
            Kind::Dense {
                orders,
                head_groups,
            } => {
                let resolve = |order| {
                    let dense = Dense::new(order, shape, blocks, head_groups)?;
                    dense.strides(buffers, self.page_alignment())
                };
                let values = resolve(orders[1])?;
                let keys = if orders[0] == orders[1] {
                    values
                } else {
                    resolve(orders[0])?
                };
                [
                    Strides {
                        start: Stride::default(),
                        ..keys
                    },
                    values,
                ]
            }
        };
        for part in &parts[..shape.parts] {
            require_whole_groups(part.head_groups.map(|g| g.size), shape.heads, "heads")?;
            require_whole_groups(part.dim_groups.map(|g| g.size), shape.head_dim, "elements")?;
        }
        Ok(parts)
    }

    /// The format, if there is one, as it applies to a cache with these strides.
    pub(crate) fn page(&self, shape: &Shape, parts: &[Strides; 2]) -> Result<Option<Page>> {
        let resolve = |format: PageFormat| format.resolve(shape, &parts[..shape.parts]);
        self.format.map(resolve).transpose()
    }

    /// Whether this is an order of axes, which gives each element a place of its own, and each
    /// buffer an exact size.
    pub(crate) fn is_dense(&self) -> bool {
        matches!(self.kind, Kind::Dense { .. })
    }

    /// In an order of axes, each layer of each block starts at a multiple of this many bytes.
    pub(crate) fn page_alignment(&self) -> usize {
        self.format.map_or(1, |format| format.alignment)
    }
}

/// The next multiple of `alignment`. It saturates, like a [`Stride`].
pub(crate) fn padded(bytes: usize, alignment: usize) -> usize {
    match alignment {
        1 => bytes,
        _ => bytes.div_ceil(alignment).saturating_mul(alignment),
    }
}

fn require_possible(shape: &Shape, blocks: usize) -> Result<()> {
    if !matches!(shape.parts, 1 | 2) || shape.block_bytes() == 0 {
        let rule = "a shape has 1 or 2 parts, and no extent of 0";
        return Err(Error::Layout(format!("{rule}, but this is {shape:?}")));
    }
    let tokens = shape.block_size.saturating_mul(blocks.max(1));
    if tokens.max(shape.layers).max(shape.heads) > MAX_INDICES {
        return Err(Error::TooLarge(
            "a cache has at most 2^31 - 1 tokens, layers and heads",
        ));
    }
    if shape.block_bytes().saturating_mul(blocks.max(1)) > isize::MAX as usize {
        return Err(Error::TooLarge(
            "the cache is larger than the address space",
        ));
    }
    Ok(())
}

fn require_whole_groups(size: Option<usize>, extent: usize, what: &str) -> Result<()> {
    match size {
        Some(size) if !extent.is_multiple_of(size) => Err(Error::Layout(format!(
            "{extent} {what} do not make whole groups of {size}"
        ))),
        _ => Ok(()),
    }
}

const AXES: [Axis; 8] = {
    use Axis::*;
    [Block, Layer, Part, HeadGroup, Head, Token, Dim, Pack]
};

/// An order of axes, with the extents that it is to hold.
struct Dense<'a> {
    order: &'a [Axis],
    /// In the order of [`AXES`].
    extents: [usize; 8],
    element: Stride,
}

impl<'a> Dense<'a> {
    fn new(order: &'a [Axis], shape: &Shape, blocks: usize, head_groups: usize) -> Result<Self> {
        let Shape {
            layers,
            parts,
            heads,
            block_size,
            head_dim,
            dtype,
        } = *shape;
        if !heads.is_multiple_of(head_groups) {
            return Err(Error::Layout(format!(
                "{heads} heads do not make {head_groups} equal groups"
            )));
        }
        let mut times = [0; 8];
        order.iter().for_each(|&axis| times[axis as usize] += 1);
        let pack = if times[Axis::Pack as usize] > 0 {
            16 / dtype.size()
        } else {
            1
        };
        require_whole_groups(Some(pack), head_dim, "elements")?;
        let group = heads / head_groups;
        let packs = head_dim / pack;
        let extents = [
            blocks,
            layers,
            parts,
            head_groups,
            group,
            block_size,
            packs,
            pack,
        ];
        match (0..8).find(|&n| times[n] > 1 || (times[n] == 0 && extents[n] > 1)) {
            Some(n) => Err(Error::Layout(format!(
                "{order:?} must name {:?} once, since its extent is {}",
                AXES[n], extents[n]
            ))),
            None => Ok(Self {
                order,
                extents,
                element: Stride::bytes(dtype.size()),
            }),
        }
    }

    fn extent(&self, axis: Axis) -> usize {
        self.extents[axis as usize]
    }

    /// The strides of the values, if they are in this order.
    fn strides(&self, buffers: usize, page_alignment: usize) -> Result<Strides> {
        let (leading, inside) = self.order.split_at(self.leading_axes(buffers)?);
        let mut strides = Strides::default();
        for (axes, mut stride) in [(inside, self.element), (leading, Stride::buffers(1))] {
            for &axis in axes.iter().rev() {
                if matches!(axis, Axis::Block | Axis::Layer) {
                    stride.bytes = padded(stride.bytes, page_alignment);
                }
                self.assign(&mut strides, axis, stride);
                stride = stride * self.extent(axis);
            }
        }
        Ok(strides)
    }

    fn assign(&self, strides: &mut Strides, axis: Axis, stride: Stride) {
        let groups_of = |inner| {
            Some(Groups {
                size: self.extent(inner),
                stride,
            })
        };
        match axis {
            Axis::Block => strides.block = stride,
            Axis::Layer => strides.layer = stride,
            Axis::Part => strides.start = stride,
            Axis::HeadGroup => strides.head_groups = groups_of(Axis::Head),
            Axis::Head => strides.head = stride,
            Axis::Token => strides.token = stride.bytes,
            Axis::Dim if self.extent(Axis::Pack) > 1 => strides.dim_groups = groups_of(Axis::Pack),
            Axis::Dim | Axis::Pack => strides.dim = stride.bytes,
        }
    }

    /// How many of the leading axes must choose a buffer for there to be `buffers` of them.
    fn leading_axes(&self, buffers: usize) -> Result<usize> {
        let within_block = |axis: &&Axis| matches!(axis, Axis::Token | Axis::Dim | Axis::Pack);
        let leading = self.order.iter().take_while(|axis| !within_block(axis));
        let products = leading.scan(1, |product, &axis| {
            *product *= self.extent(axis);
            Some(*product)
        });
        let counts = std::iter::once(1).chain(products);
        counts
            .clone()
            .position(|count| count == buffers)
            .ok_or_else(|| {
                let mut counts: Vec<_> = counts.collect();
                counts.dedup();
                let order = self.order;
                Error::Buffers(format!(
                    "{order:?} can be cut into {counts:?} buffers, not {buffers}"
                ))
            })
    }
}

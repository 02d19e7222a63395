//! The form in which tokens travel between processes and machines.

use std::ops::Range;

use anywarp_runtime::{Slice, SliceMut, Stream};

use crate::{Cache, Error, Exclusive, Layout, Memory, PageFormat, Result, Shape, copy, rank_heads};

/// Packs some tokens of a cache into one buffer for a transport such as NIXL, and unpacks them.
///
/// A packed buffer has the axes `[Head, Layer, Part, Token, Dim]`, whatever the cache's layout and
/// block size. Any range of heads is therefore one range of bytes, and a receiver needs one
/// [`Segment`] from each sender that has heads of its own, whatever the two tensor-parallel sizes.
///
/// ```
/// use anywarp_kv::{Dtype, Shape, Wire};
///
/// let dtype = Dtype::Bf16;
/// let model = Shape { layers: 32, parts: 2, heads: 8, block_size: 16, head_dim: 128, dtype };
/// let wire = Wire::new(model, 1024)?;
///
/// // Rank 1 of 2 gets its four heads from ranks 2 and 3 of 4.
/// let segments = wire.segments(4, 2, 1)?;
/// assert_eq!([segments[0].sender, segments[1].sender], [2, 3]);
/// assert_eq!(segments[1].dst, 32 << 20..wire.bytes(2)?);
/// # Ok::<(), anywarp_kv::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wire {
    /// All the model's heads, and all the tokens as one block.
    shape: Shape,
    layout: Layout,
}

/// Bytes that a receiver needs from one sender.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The sender's rank.
    pub sender: usize,
    /// Where they are in the sender's packed buffer.
    pub src: Range<usize>,
    /// Where they go in the receiver's.
    pub dst: Range<usize>,
}

impl Wire {
    /// The form of `tokens` tokens of a model. Both ends must make the same one.
    ///
    /// `model` has the heads of all the ranks together, and the element type that is to travel. Its
    /// block size does not matter.
    pub fn new(model: Shape, tokens: usize) -> Result<Self> {
        let shape = Shape {
            block_size: tokens,
            ..model
        };
        Self::checked(shape, Layout::UNIVERSAL)
    }

    /// The same for a model whose caches hold their scales, or for sending f16 or bf16 as int8.
    /// `format` is [`PageFormat::scales_in_rows`], or [`PageFormat::INT8`] with the shape from
    /// [`Shape::int8`].
    pub fn with_format(self, format: PageFormat) -> Result<Self> {
        Self::checked(self.shape, self.layout.with_format(format.padded_to(1)))
    }

    fn checked(shape: Shape, layout: Layout) -> Result<Self> {
        let page = layout.page(&shape, &layout.strides(&shape, 1, 1)?)?;
        if page.is_some_and(|page| !page.has_whole_rows()) {
            let rule = "a wire keeps each head's scales with it, so its format is `INT8` or \
                        `scales_in_rows`";
            return Err(Error::Layout(rule.into()));
        }
        Ok(Self { shape, layout })
    }

    /// The size of the packed buffer of each of `tp` ranks.
    pub fn bytes(&self, tp: usize) -> Result<usize> {
        Ok(self.head_bytes() * rank_heads(self.shape.heads, tp, 0)?.len())
    }

    /// What `rank` of `receivers` ranks must get from `senders` ranks to fill its packed buffer.
    /// Where several senders hold copies of a head, the receivers are shared out among them.
    pub fn segments(&self, senders: usize, receivers: usize, rank: usize) -> Result<Vec<Segment>> {
        let wanted = rank_heads(self.shape.heads, receivers, rank)?;
        let held = rank_heads(self.shape.heads, senders, 0)?.len();
        let copies = senders.div_ceil(self.shape.heads);
        let mut segments = Vec::new();
        let mut head = wanted.start;
        while head < wanted.end {
            let count = (held - head % held).min(wanted.end - head);
            let bytes =
                |first: usize| first * self.head_bytes()..(first + count) * self.head_bytes();
            segments.push(Segment {
                sender: head / held * copies + rank % copies,
                src: bytes(head % held),
                dst: bytes(head - wanted.start),
            });
            head += count;
        }
        Ok(segments)
    }

    /// Queues a [`copy`] of what `src` chooses to the start of `packed`. Wait for it before you
    /// send the bytes, since transports know nothing of streams.
    ///
    /// The wire's tokens may end part of the way through the last chosen block.
    pub fn pack<'p, A>(
        &self,
        on: &impl AsRef<Stream>,
        src: Cache<'_, A>,
        packed: impl Into<SliceMut<'p, u8>>,
    ) -> Result<()> {
        let packed = self.cache(self.ranks_of(&src)?, packed.into())?;
        copy(on, self.trim(src), packed)
    }

    /// Queues a [`copy`] from the start of `packed` to what `dst` chooses.
    pub fn unpack<'p>(
        &self,
        on: &impl AsRef<Stream>,
        packed: impl Into<Slice<'p, u8>>,
        dst: Cache<'_, Exclusive>,
    ) -> Result<()> {
        let packed = self.cache(self.ranks_of(&dst)?, packed.into())?;
        copy(on, packed, self.trim(dst))
    }

    /// The packed buffer of one of `tp` ranks, as a cache. Use it to pack with a
    /// [`Mover`](crate::Mover), to pack a few layers at a time, or to give fp8 its scales.
    pub fn cache<'a, M: Memory<'a>>(&self, tp: usize, packed: M) -> Result<Cache<'a, M::Access>> {
        self.shape.dtype.require_storable_in::<M::Element>()?;
        let shape = Shape {
            heads: rank_heads(self.shape.heads, tp, 0)?.len(),
            ..self.shape
        };
        let packed = packed.into_bytes();
        let needed = shape.block_bytes();
        if packed.len() < needed {
            return Err(Error::Buffers(format!(
                "the packed buffer has {} bytes, but {} heads of {} tokens need {needed}",
                packed.len(),
                shape.heads,
                shape.block_size
            )));
        }
        Cache::of_bytes(self.layout, shape, 1, vec![packed.slice(..needed)])
    }

    fn head_bytes(&self) -> usize {
        self.shape.block_bytes() / self.shape.heads
    }

    /// How many different shares of the heads there are, if `cache` chooses one of them.
    fn ranks_of<A>(&self, cache: &Cache<'_, A>) -> Result<usize> {
        let all = self.shape.heads;
        match cache.view.heads.len() {
            heads if all.is_multiple_of(heads) => Ok(all / heads),
            heads => Err(Error::Layout(format!(
                "{heads} heads are no rank's share of the wire's {all}"
            ))),
        }
    }

    /// Leaves out the unused end of the last block.
    fn trim<'a, A>(&self, cache: Cache<'a, A>) -> Cache<'a, A> {
        let tokens = self.shape.block_size;
        match cache.view.whole_blocks() == Some(tokens.div_ceil(cache.shape().block_size)) {
            true => cache.tokens(0..tokens),
            false => cache,
        }
    }
}

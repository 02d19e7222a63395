//! A cache in borrowed buffers, and the choice of what in it a transfer moves.

use std::marker::PhantomData;
use std::ops::Range;

use anywarp_runtime::place::Place;
use anywarp_runtime::{Buffer, Element, Slice, SliceMut};
use smallvec::SmallVec;

use crate::layout::{MAX_INDICES, Page, are_disjoint, padded};
use crate::{Dtype, Error, Layout, Result, Shape, Strides};

/// Marks a [`Cache`] that can only be read.
#[derive(Clone, Copy, Debug)]
pub enum Shared {}

/// Marks a [`Cache`] that can be written.
#[derive(Debug)]
pub enum Exclusive {}

/// A KV cache in borrowed buffers.
///
/// It starts out choosing everything, and methods narrow that. A transfer pairs the chosen tokens,
/// layers and heads of its two sides in order, and checks the choices before it queues anything.
#[derive(Clone, Debug)]
pub struct Cache<'a, A = Shared> {
    pub(crate) view: View<'a>,
    access: PhantomData<A>,
}

/// A cache, with no regard to who may write it.
#[derive(Clone, Debug)]
pub(crate) struct View<'a> {
    pub(crate) shape: Shape,
    pub(crate) block_count: usize,
    pub(crate) parts: [Strides; 2],
    pub(crate) page: Option<Page>,
    is_dense: bool,
    pub(crate) buffers: Vec<Slice<'a, u8>>,
    pub(crate) order: TokenOrder<'a>,
    /// If it comes from a loan, the only blocks that may be chosen, sorted.
    pub(crate) lent: Option<&'a [u32]>,
    pub(crate) scales: Option<Slice<'a, f32>>,
    tokens: Option<Range<usize>>,
    pub(crate) layers: Range<usize>,
    pub(crate) heads: Range<usize>,
}

/// Which tokens come first, second and so on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TokenOrder<'a> {
    Natural,
    Blocks(&'a [u32]),
    Slots(Slots<'a>),
}

/// Slot numbers in device or pinned memory, or anywhere on the host for a copy within the host. A
/// slice or buffer of `i32` or `i64` converts into it.
#[derive(Clone, Copy, Debug)]
pub struct Slots<'a> {
    pub(crate) bytes: Slice<'a, u8>,
    pub(crate) width: usize,
}

impl<'a, A> Cache<'a, A> {
    /// A cache of `blocks` blocks. Shared borrows give one that can be read, and exclusive borrows
    /// one that can be written too.
    ///
    /// The buffers' elements are of the shape's type, or are plain storage such as `u8` or `u16`.
    /// Floats and signed integers of another type are refused.
    pub fn new(
        layout: Layout,
        shape: Shape,
        blocks: usize,
        buffers: impl IntoIterator<Item: Memory<'a, Access = A>>,
    ) -> Result<Self> {
        Self::of_bytes(layout, shape, blocks, bytes_of(buffers, shape.dtype)?)
    }

    /// The buffers must come from borrows that allow the access `A`.
    pub(crate) fn of_bytes(
        layout: Layout,
        shape: Shape,
        blocks: usize,
        buffers: Vec<Slice<'a, u8>>,
    ) -> Result<Self> {
        let parts = layout.strides(&shape, blocks, buffers.len())?;
        let view = View {
            parts,
            page: layout.page(&shape, &parts)?,
            is_dense: layout.is_dense(),
            shape,
            block_count: blocks,
            buffers,
            order: TokenOrder::Natural,
            lent: None,
            scales: None,
            tokens: None,
            layers: 0..shape.layers,
            heads: 0..shape.heads,
        };
        if blocks > 0 {
            view.check_buffers(layout.page_alignment())?;
        }
        Ok(Self::from_view(view))
    }

    fn from_view(view: View<'a>) -> Self {
        let access = PhantomData;
        Self { view, access }
    }

    /// Allows only these blocks, which are sorted, to be chosen.
    pub(crate) fn within(mut self, lent: &'a [u32]) -> Self {
        self.view.lent = Some(lent);
        self
    }

    /// Chooses these blocks, in this order. A source may repeat one.
    #[must_use]
    pub fn blocks(mut self, ids: &'a [u32]) -> Self {
        self.view.order = TokenOrder::Blocks(ids);
        self
    }

    /// Chooses single tokens, in place of blocks. A slot is `block * block_size + offset`.
    ///
    /// The device reads the slots as the transfer runs, so a graph sees new ones at each launch.
    /// A negative slot is padding, and its token is skipped. So is one past the end of the cache,
    /// and the device's next wait then gives an error. If a destination repeats a slot, that slot
    /// gets a mixture of its tokens.
    #[must_use]
    pub fn slots(mut self, slots: impl Into<Slots<'a>>) -> Self {
        self.view.order = TokenOrder::Slots(slots.into());
        self
    }

    /// Chooses a range of tokens, counted through the chosen blocks or slots.
    #[must_use]
    pub fn tokens(mut self, range: Range<usize>) -> Self {
        self.view.tokens = Some(range);
        self
    }

    /// Chooses a range of layers.
    #[must_use]
    pub fn layers(mut self, range: Range<usize>) -> Self {
        self.view.layers = range;
        self
    }

    /// Chooses a range of heads, such as [`rank_heads`](crate::rank_heads) gives.
    #[must_use]
    pub fn heads(mut self, range: Range<usize>) -> Self {
        self.view.heads = range;
        self
    }

    /// Gives an fp8 cache its scales, for transfers that convert: it stores `value / scale`.
    ///
    /// There is one for the whole cache, one for each `[layer][part]`, or one for each
    /// `[layer][part][head]`. A transfer between caches of one type copies bytes, and ignores them.
    #[must_use]
    pub fn scales(mut self, scales: impl Into<Slice<'a, f32>>) -> Self {
        self.view.scales = Some(scales.into());
        self
    }

    /// The shape of a block.
    pub fn shape(&self) -> Shape {
        self.view.shape
    }

    /// The same cache and choice, for reading, which leaves this one for later transfers.
    pub fn source(&self) -> Cache<'_, Shared> {
        Cache::from_view(self.view.clone())
    }
}

impl Cache<'_, Exclusive> {
    /// The same cache and choice, for writing, which leaves this one for later transfers.
    pub fn target(&mut self) -> Cache<'_, Exclusive> {
        Cache::from_view(self.view.clone())
    }
}

impl<'a> View<'a> {
    fn check_buffers(&self, page_alignment: usize) -> Result<()> {
        let needed = match self.is_dense {
            true if page_alignment > 1 => padded(self.bytes_reached()?, page_alignment),
            true => self.shape.block_bytes() * self.block_count / self.buffers.len(),
            false => self.bytes_reached()?,
        };
        // A buffer that is too large for an order of axes means that the shape is wrong.
        let fits = |len| len == needed || (len > needed && !self.is_dense);
        match self.buffers.iter().position(|buffer| !fits(buffer.len())) {
            Some(index) => Err(Error::Buffers(format!(
                "buffer {index} has {} bytes, but {} blocks of {:?} need {needed} in each of {}",
                self.buffers[index].len(),
                self.block_count,
                self.shape,
                self.buffers.len(),
            ))),
            None => Ok(()),
        }
    }

    /// How far the strides reach into any buffer.
    fn bytes_reached(&self) -> Result<usize> {
        let [keys, values] = [0, self.shape.parts - 1]
            .map(|part| self.parts[part].end(&self.shape, self.block_count));
        let last = keys.buffers.max(values.buffers);
        let count = self.buffers.len();
        match last < count {
            true => Ok(keys.bytes.max(values.bytes)),
            false => Err(Error::Buffers(format!(
                "the strides reach buffer {last} of {count}"
            ))),
        }
    }

    /// The chosen tokens, as positions in the order.
    pub(crate) fn tokens(&self) -> Range<usize> {
        self.tokens.clone().unwrap_or(0..self.ordered_tokens())
    }

    fn ordered_tokens(&self) -> usize {
        match self.order {
            TokenOrder::Natural => self.block_count * self.shape.block_size,
            TokenOrder::Blocks(ids) => ids.len().saturating_mul(self.shape.block_size),
            TokenOrder::Slots(slots) => slots.bytes.len() / slots.width,
        }
    }

    /// How many blocks are chosen, unless tokens or slots are.
    pub(crate) fn whole_blocks(&self) -> Option<usize> {
        let is_by_token = self.tokens.is_some() || matches!(self.order, TokenOrder::Slots(_));
        (!is_by_token).then(|| self.ordered_tokens() / self.shape.block_size)
    }

    /// The listed blocks that hold chosen tokens.
    pub(crate) fn listed_blocks(&self) -> &'a [u32] {
        let tokens = self.tokens();
        let size = self.shape.block_size;
        match self.order {
            TokenOrder::Blocks(ids) => &ids[tokens.start / size..tokens.end.div_ceil(size)],
            TokenOrder::Natural | TokenOrder::Slots(_) => &[],
        }
    }

    /// Checks that the choice lies within the cache.
    pub(crate) fn check_choice(&self) -> Result<()> {
        if self.ordered_tokens() > MAX_INDICES {
            return Err(Error::TooLarge("a transfer moves at most 2^31 - 1 tokens"));
        }
        require_within("tokens", self.tokens(), self.ordered_tokens())?;
        require_within("layers", self.layers.clone(), self.shape.layers)?;
        require_within("heads", self.heads.clone(), self.shape.heads)?;
        self.check_loan()?;
        match self.listed_blocks().iter().max().map(|&id| id as usize) {
            Some(last) => require_within("blocks", last..last + 1, self.block_count),
            None => Ok(()),
        }
    }

    fn check_loan(&self) -> Result<()> {
        let Some(lent) = self.lent else {
            return Ok(());
        };
        if !matches!(self.order, TokenOrder::Blocks(_)) {
            let rule = "a loan cannot be chosen by slots, which could be in any block";
            return Err(Error::Buffers(rule.into()));
        }
        let mut chosen = self.listed_blocks().iter();
        match chosen.find(|id| lent.binary_search(id).is_err()) {
            Some(&id) => Err(Error::NotLent(id)),
            None => Ok(()),
        }
    }

    /// Checks that no byte is chosen twice.
    pub(crate) fn check_writable(&self) -> Result<()> {
        let parts = &self.parts[..self.shape.parts];
        if !self.is_dense
            && self.block_count > 0
            && !are_disjoint(parts, &self.shape, self.block_count)
        {
            return Err(Error::Overlap(
                "the strides give two elements the same bytes".into(),
            ));
        }
        let mut ids = SmallVec::<[u32; 32]>::from_slice(self.listed_blocks());
        ids.sort_unstable();
        match ids.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Error::Overlap(format!("block {} is chosen twice", pair[0]))),
            None => Ok(()),
        }
    }
}

pub(crate) fn require_within(what: &'static str, range: Range<usize>, count: usize) -> Result<()> {
    match range.start <= range.end && range.end <= count {
        true => Ok(()),
        false => Err(Error::OutOfRange { what, range, count }),
    }
}

/// A borrow of a buffer, or a slice of one, that a [`Cache`] can be made from.
pub trait Memory<'a>: sealed::Sealed {
    /// [`Shared`] or [`Exclusive`].
    type Access;

    /// The type of the buffer's elements.
    type Element: Element;

    #[doc(hidden)]
    fn into_bytes(self) -> Slice<'a, u8>;
}

/// The bytes of buffers that are to hold elements of `dtype`.
fn bytes_of<'a, M: Memory<'a>>(
    buffers: impl IntoIterator<Item = M>,
    dtype: Dtype,
) -> Result<Vec<Slice<'a, u8>>> {
    dtype.require_storable_in::<M::Element>()?;
    Ok(buffers.into_iter().map(M::into_bytes).collect())
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! memory {
    ($($memory:ty $(, $place:ident)? => $access:ty;)*) => {$(
        impl<'a, T: Element $(, $place: Place)?> sealed::Sealed for $memory {}

        impl<'a, T: Element $(, $place: Place)?> Memory<'a> for $memory {
            type Access = $access;
            type Element = T;

            fn into_bytes(self) -> Slice<'a, u8> {
                Slice::from(self).cast()
            }
        }
    )*};
}

memory! {
    Slice<'a, T> => Shared;
    SliceMut<'a, T> => Exclusive;
    &'a Slice<'_, T> => Shared;
    &'a mut SliceMut<'_, T> => Exclusive;
    &'a Buffer<T, P>, P => Shared;
    &'a mut Buffer<T, P>, P => Exclusive;
}

macro_rules! slots {
    ($($index:ty),*) => {$(
        impl<'a> From<Slice<'a, $index>> for Slots<'a> {
            fn from(slots: Slice<'a, $index>) -> Self {
                Self { bytes: slots.cast(), width: size_of::<$index>() }
            }
        }

        impl<'a, P: Place> From<&'a Buffer<$index, P>> for Slots<'a> {
            fn from(slots: &'a Buffer<$index, P>) -> Self {
                Slice::from(slots).into()
            }
        }
    )*};
}

slots!(i32, i64);

//! Cuts a transfer into chunks that fit a staging buffer: some layers of some tokens.

use std::ops::Range;

use super::rects::{self, Rect};
use crate::cache::{Order, View};
use crate::engine::{Extent, First, Job, Offset, Scales, Side, Way};
use crate::{Error, Groups, Result, Shape, Stride, Strides};

/// The share of the bus's speed to hold out for, out and in. Only on the way in is a model
/// waiting for the first layers.
const FAST_ENOUGH: [f64; 2] = [0.98, 0.965];

/// Chunks of fewer bytes than this lose too much in the pauses between them.
pub(super) const SMALL_CHUNK: usize = 8 << 20;
/// The bus is idle while the host prepares the first chunk, so that one is small, and each
/// is twice the one before until they fill the staging buffer.
const FIRST_CHUNK: usize = 2 << 20;

/// A transfer, and the room that there is for each of its chunks.
pub(super) struct Chunks {
    /// The near side is the source, whichever way the transfer goes.
    whole: Job,
    way: Way,
    capacity: usize,
}

pub(super) struct Chunk {
    near: Side,
    staged: Side,
    far: Side,
    extent: Extent,
    scales: Scales,
    pub(super) staged_bytes: usize,
    /// How many layers are complete once this chunk has arrived.
    pub(super) layers_done: usize,
}

impl Chunks {
    pub(super) fn new(mut whole: Job, way: Way, capacity: usize) -> Result<Self> {
        if way == Way::In {
            std::mem::swap(&mut whole.src, &mut whole.dst);
        }
        let chunks = Self {
            whole,
            way,
            capacity,
        };
        if chunks.token_bytes() > capacity && !whole.extent.is_empty() {
            return Err(Error::TooLarge(
                "one token of one layer does not fit the mover's staging; give it more with `Mover::with_staging`",
            ));
        }
        Ok(chunks)
    }

    /// Roughly the share of the bus's speed at which the copy engines can move these chunks.
    pub(super) fn speed(&self, far: &View<'_>) -> f64 {
        self.speed_of(self.most_layers(), far)
    }

    fn speed_of(&self, layers: usize, far: &View<'_>) -> f64 {
        let sample = self.chunk(0..layers, 0, self.capacity).some_rects(far, 4);
        rects::speed(&sample, self.way)
    }

    /// As many layers as leave room for a whole block of the far cache.
    fn most_layers(&self) -> usize {
        let Extent { tokens, layers, .. } = self.whole.extent;
        let block_bytes = self.token_bytes() * self.whole.dst.block_size.min(tokens);
        (self.capacity / block_bytes).clamp(1, layers)
    }

    /// The bytes in one token of one layer, in the far cache's type.
    fn token_bytes(&self) -> usize {
        self.whole.extent.token_elements() * self.whole.dst.dtype.size()
    }

    /// The fewest layers that make chunks, and pieces of the far cache, that are large enough to
    /// move at full speed. Fewer layers let the model start sooner.
    fn choose_layers(&self, far: &View<'_>) -> usize {
        let (most, layer_bytes) = (
            self.most_layers(),
            self.token_bytes() * self.whole.extent.tokens,
        );
        let fewest = (self.capacity.min(SMALL_CHUNK) / layer_bytes).clamp(1, most);
        let speed = |layers| self.speed_of(layers, far);
        let doublings = std::iter::successors(Some(fewest), |layers| Some(2 * layers));
        let enough = FAST_ENOUGH[self.way as usize].min(0.99 * speed(most));
        let mut fewer = doublings.take_while(|&layers| layers < most);
        fewer
            .find(|&layers| speed(layers) >= enough)
            .unwrap_or(most)
    }

    /// As many tokens as fit, from `token` on. They end with a block of the far cache if they can.
    fn chunk(&self, layers: Range<usize>, token: usize, capacity: usize) -> Chunk {
        let Job {
            src: mut near,
            dst: mut far,
            extent,
            scales,
            ..
        } = self.whole.layers(layers.clone());
        near.first.token += token;
        far.first.token += token;
        let room = capacity / (self.token_bytes() * layers.len());
        let (left, phase) = (extent.tokens - token, far.first.token % far.block_size);
        let (tokens, block_size, first_token) = match room / far.block_size {
            blocks if blocks > 0 && phase + left >= far.block_size => (
                left.min(blocks * far.block_size - phase),
                far.block_size,
                phase,
            ),
            _ => {
                let tokens = left.min(room).min(far.block_size - phase);
                (tokens, tokens, 0)
            }
        };
        let Extent {
            parts,
            heads,
            head_dim,
            ..
        } = extent;
        let shape = Shape {
            layers: layers.len(),
            parts,
            heads,
            block_size,
            head_dim,
            dtype: far.dtype,
        };
        let blocks = (first_token + tokens).div_ceil(block_size);
        let first = First {
            token: first_token,
            layer: 0,
            head: 0,
        };
        Chunk {
            near,
            staged: Side {
                first,
                ..Side::new(&shape, pack(&far, &shape, blocks))
            },
            far,
            extent: Extent { tokens, ..extent },
            scales,
            staged_bytes: blocks * shape.block_bytes(),
            layers_done: if tokens == left {
                layers.end
            } else {
                layers.start
            },
        }
    }

    /// The chunks, all the tokens of the first layers first.
    pub(super) fn iter(&self, far: &View<'_>) -> impl Iterator<Item = Chunk> {
        let extent = self.whole.extent;
        let layers_per_chunk = (!extent.is_empty()).then(|| self.choose_layers(far));
        let (mut layer, mut token, mut bytes) = (0, 0, FIRST_CHUNK);
        std::iter::from_fn(move || {
            let layers = layer..extent.layers.min(layer + layers_per_chunk?);
            if layers.is_empty() {
                return None;
            }
            let block_bytes = self.token_bytes() * layers.len() * self.whole.dst.block_size;
            let capacity = self.capacity.min(block_bytes.max(bytes));
            let chunk = self.chunk(layers, token, capacity);
            bytes = capacity.saturating_mul(2);
            token = (token + chunk.extent.tokens) % extent.tokens;
            layer = chunk.layers_done;
            Some(chunk)
        })
    }
}

/// Strides for `blocks` blocks of `shape` with no gaps, in the same order as the far cache's. What
/// is contiguous there is then contiguous here too.
fn pack(far: &Side, shape: &Shape, blocks: usize) -> [Strides; 2] {
    let between_parts = far.step_from_keys_to_values();
    [0, 1].map(|part| {
        let mut strides = far.parts[part.min(shape.parts - 1)];
        let is_whole = |g: &Groups| (far.first.head % g.size, shape.heads % g.size) == (0, 0);
        strides.head_groups = strides.head_groups.filter(is_whole);
        let (mut token, mut dim) = (Stride::bytes(strides.token), Stride::bytes(strides.dim));
        let mut to_values = between_parts.unwrap_or(Stride::buffers(usize::MAX));

        let mut levels = vec![
            (blocks, &mut strides.block),
            (shape.layers, &mut strides.layer),
            (shape.block_size, &mut token),
            (shape.parts, &mut to_values),
        ];
        for (extent, stride, groups) in [
            (shape.heads, &mut strides.head, &mut strides.head_groups),
            (shape.head_dim, &mut dim, &mut strides.dim_groups),
        ] {
            levels.push((groups.map_or(extent, |groups| groups.size), stride));
            levels.extend(
                groups
                    .as_mut()
                    .map(|groups| (extent / groups.size, &mut groups.stride)),
            );
        }
        levels.sort_by_key(|(_, stride)| **stride);
        let mut next = Stride::bytes(shape.dtype.size());
        for (extent, stride) in levels {
            *stride = next;
            next = next * extent;
        }
        Strides {
            start: to_values * part,
            token: token.bytes,
            dim: dim.bytes,
            ..strides
        }
    })
}

impl Chunk {
    /// The kernels' job, between the near cache and a staging buffer at `address`.
    pub(super) fn permute(&self, address: u64, way: Way) -> Job {
        let staged = Side {
            base: address,
            address_bits: address,
            ..self.staged
        };
        let (src, dst) = way.arrange(self.near, staged);
        Job {
            scales: self.scales,
            ..Job::new(src, dst, self.extent)
        }
    }

    /// The chunk as rectangles between the staging buffer and the far cache.
    pub(super) fn rects(&self, far: &View<'_>) -> Vec<Rect> {
        self.some_rects(far, usize::MAX)
    }

    /// The rectangles of the first `most_spans` spans of tokens.
    fn some_rects(&self, far: &View<'_>, most_spans: usize) -> Vec<Rect> {
        let job = Job::new(self.staged, self.far, self.extent);
        let (nests, mut rects) = (job.nests(), Vec::new());
        for span in self.spans(far).take(most_spans) {
            for (part, nest) in &nests {
                let (staged, far) = (&self.staged.parts[*part], &self.far.parts[*part]);
                let token = Offset::new(Stride::bytes(staged.token), Stride::bytes(far.token));
                let place = |strides: &Strides, (block, token): (usize, usize)| {
                    strides.block * block + Stride::bytes(strides.token) * token
                };
                let mut nest = nest.clone();
                nest.start = nest.start.plus(Offset::new(
                    place(staged, span.staged),
                    place(far, span.far),
                ));
                nest.push(span.tokens, token);
                nest.push(span.blocks, Offset::new(staged.block, far.block));
                Rect::cover(nest, self.far.dtype.size(), &mut rects);
            }
        }
        rects
    }

    /// The chunk's tokens as parts of single blocks, and as whole blocks with consecutive numbers.
    fn spans(&self, far: &View<'_>) -> impl Iterator<Item = Span> {
        let (size, mut done) = (self.far.block_size, 0);
        let order = far.order;
        let id = move |position: usize| match order {
            Order::Blocks(ids) => ids[position] as usize,
            Order::Natural | Order::Slots(_) => position,
        };
        std::iter::from_fn(move || {
            let left = Some(self.extent.tokens - done).filter(|&left| left > 0)?;
            let (position, staged) = (self.far.first.token + done, self.staged.first.token + done);
            let (block, token) = (position / size, position % size);
            let tokens = left.min(size - token);
            let whole = if tokens == size { left / size } else { 1 };
            let blocks = (0..whole)
                .take_while(|n| id(block + n) == id(block) + n)
                .count();
            done += tokens * blocks;
            let staged = (
                staged / self.staged.block_size,
                staged % self.staged.block_size,
            );
            Some(Span {
                staged,
                far: (id(block), token),
                tokens,
                blocks,
            })
        })
    }
}

/// `tokens` tokens of each of `blocks` blocks, from a block and token on each side.
struct Span {
    staged: (usize, usize),
    far: (usize, usize),
    tokens: usize,
    blocks: usize,
}

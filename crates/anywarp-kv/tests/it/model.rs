//! Random caches, and a reference that moves one element at a time.
//!
//! It shares nothing with the engine: it reads each layout from the engines' own shapes, and finds
//! an element by the row-major formula. A cache's buffers lie in one arena between guard bytes,
//! and whole arenas are compared.

use std::ops::Range;

use anywarp::kv::{Cache, Dtype, Exclusive, Layout, Memory, PageFormat, Shape};
use anywarp::place::{OnDevice, Pageable, Place};
use anywarp::{Buffer, Device, Slice, SliceMut};
use fastrand::Rng;

use crate::{Result, fp8, int8};

/// Each preset's axes: blocks, layers, parts, head groups, heads, tokens, dim, and x for a pack.
/// A second word is the order of the values.
pub(crate) const ORDERS: &[(&str, &str)] = &[
    ("UNIVERSAL", "BHLPTD"),
    ("UNIVERSAL_PP", "BLHPTD"),
    ("BLOCKS_NHD", "BLPTHD"),
    ("BLOCKS_HND", "BLPHTD"),
    ("VLLM_LBNHC", "LBTHPD"),
    ("VLLM_LBHNC", "LBHTPD"),
    ("VLLM_BLNHC", "BLTHPD"),
    ("VLLM_BLHNC", "BLHTPD"),
    ("VLLM_BHLNC", "BHLTPD"),
    ("VLLM_LHBNC", "LHBTPD"),
    ("VLLM_PAGED", "LPBHDTx LPBHDT"),
    ("MLA", "LBTD"),
    ("FLASH_ATTENTION_NHD", "LPBTHD"),
    ("FLASH_ATTENTION_HND", "LPBHTD"),
    ("FLASH_ATTENTION_CROSS_LAYER_NHD", "BLPTHD"),
    ("FLASH_ATTENTION_CROSS_LAYER_HND", "BHLPTD"),
    ("FLASHINFER_NHD", "LBPTHD"),
    ("FLASHINFER_HND", "LBPHTD"),
    ("FLASHINFER_CROSS_LAYER_NHD", "BLPTHD"),
    ("FLASHINFER_CROSS_LAYER_HND", "BPHLTD"),
    ("SGLANG_NHD", "PLBTHD"),
    ("SGLANG_HND", "PLBHTD"),
    ("SGLANG_LAYER_FIRST", "PLBTHD"),
    ("SGLANG_PAGE_FIRST", "PBTLHD"),
    ("SGLANG_PAGE_FIRST_DIRECT", "PBLTHD"),
    ("SGLANG_PAGE_HEAD", "PBHTLD"),
    ("SGLANG_PAGE_UNIFIED", "BGLPTHD"),
    ("LMCACHE_FUSED", "BLTHPD"),
    ("LMCACHE", "BPLTHD"),
    ("LMCACHE_BY_LAYER_T2HD", "BLTPHD"),
    ("LMCACHE_BY_LAYER_2THD", "BLPTHD"),
    ("TENSORRT_LLM", "BLPHTD"),
    ("TRANSFORMERS", "LPBHTD"),
];

const GUARD: usize = 32;

/// What both sides of a transfer have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Common {
    tokens: usize,
    layers: usize,
    parts: usize,
    heads: usize,
    head_dim: usize,
    /// Whether to keep to the round sizes and addresses that take the fastest kernels.
    round: bool,
}

impl Common {
    /// Extents that both of the presets can hold.
    pub(crate) fn random(rng: &mut Rng, presets: [&str; 2]) -> Self {
        let round = rng.bool();
        let is_latent = presets.contains(&"MLA");
        let head_dim = match round || presets.contains(&"VLLM_PAGED") {
            true => 16 * rng.usize(1..=4),
            false => pick(rng, &[1, 3, 8, 20, 33, 100, 576]),
        };
        Self {
            tokens: if round {
                8 * rng.usize(1..=5)
            } else {
                rng.usize(1..40)
            },
            layers: rng.usize(1..=3),
            parts: if is_latent {
                1
            } else {
                pick(rng, &[1, 2, 2, 2])
            },
            heads: if is_latent {
                1
            } else {
                pick(rng, &[1, 2, 3, 4, 6])
            },
            head_dim,
            round,
        }
    }
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// One side of a transfer: a cache, and a choice within it. A cache of bytes is int8.
#[derive(Debug)]
pub(crate) struct Model {
    preset: &'static str,
    orders: [&'static str; 2],
    shape: Shape,
    head_groups: usize,
    blocks: usize,
    buffers: Vec<Range<usize>>,
    ids: Option<Vec<u32>>,
    slots: Option<Vec<i64>>,
    tokens: Range<usize>,
    layers: Range<usize>,
    heads: Range<usize>,
    scales: Vec<f32>,
}

impl Model {
    pub(crate) fn random(
        rng: &mut Rng,
        preset: &'static str,
        common: Common,
        dtype: Dtype,
    ) -> Self {
        let (_, order) = ORDERS.iter().find(|(name, _)| *name == preset).unwrap();
        let (keys, values) = order.split_once(' ').unwrap_or((order, order));
        let mut within = |len: usize, spare: usize| {
            let start = rng.usize(..=spare);
            (start..start + len, start + len + rng.usize(..=spare))
        };
        let (layers, layer_count) = within(common.layers, 1);
        let (heads, head_count) = within(common.heads, if preset == "MLA" { 0 } else { 2 });
        let (tokens, token_count) = within(common.tokens, if common.round { 0 } else { 9 });
        let sizes: &[usize] = if common.round {
            &[8, 16, 32]
        } else {
            &[1, 2, 5, 12, 16, 64]
        };
        let shape = Shape {
            layers: layer_count,
            parts: common.parts,
            heads: head_count,
            block_size: pick(rng, sizes),
            head_dim: common.head_dim + if dtype == Dtype::U8 { 4 } else { 0 },
            dtype,
        };
        let needed = token_count.div_ceil(shape.block_size);
        let blocks = needed + rng.usize(..3);
        let mut ids: Vec<u32> = (0..blocks as u32).collect();
        rng.shuffle(&mut ids);
        ids.truncate(needed);
        let divisors: Vec<_> = (1..=head_count).filter(|n| head_count % n == 0).collect();
        let scale_count = pick(
            rng,
            &[
                1,
                layer_count * shape.parts,
                layer_count * shape.parts * head_count,
            ],
        );
        let mut model = Self {
            preset,
            orders: [keys, values],
            shape,
            head_groups: if keys.contains('G') {
                pick(rng, &divisors)
            } else {
                1
            },
            blocks,
            buffers: Vec::new(),
            ids: (rng.u8(..4) > 0).then_some(ids),
            slots: None,
            tokens,
            layers,
            heads,
            scales: (0..scale_count).map(|_| 0.01 + rng.f32() * 4.0).collect(),
        };
        model.cut_into_buffers(rng, common.round);
        model
    }

    fn cut_into_buffers(&mut self, rng: &mut Rng, round: bool) {
        let leading = self.orders[0]
            .chars()
            .take_while(|axis| !"TD".contains(*axis));
        let leading: Vec<_> = leading
            .map(|axis| self.extent(self.orders[0], axis))
            .collect();
        let fewest = self.orders[0]
            .find('P')
            .filter(|_| self.preset == "VLLM_PAGED" && rng.bool());
        let axes = rng.usize(fewest.map_or(0, |at| at + 1)..=leading.len());
        let count: usize = leading[..axes].iter().product();
        let len = self.shape.block_bytes() * self.blocks / count;
        let alignment = if round { 16 } else { self.shape.dtype.size() };
        let mut end = 0;
        for _ in 0..count {
            let start = (end + GUARD + rng.usize(..16)).next_multiple_of(alignment);
            end = start + len;
            self.buffers.push(start..end);
        }
    }

    /// Chooses single tokens, some of them padding, in place of blocks.
    pub(crate) fn with_slots(mut self, rng: &mut Rng) -> Self {
        let mut slots: Vec<i64> = (0..(self.blocks * self.shape.block_size) as i64).collect();
        rng.shuffle(&mut slots);
        slots.truncate(self.tokens.end);
        for slot in slots.iter_mut().filter(|_| rng.u8(..6) == 0) {
            *slot = -1 - *slot;
        }
        self.slots = Some(slots);
        self
    }

    pub(crate) fn random_arena(&self, rng: &mut Rng) -> Vec<u8> {
        let mut arena = vec![0; self.buffers.last().unwrap().end + GUARD];
        rng.fill(&mut arena);
        // Among random bits, most heads have a NaN, or one value that dwarfs the others.
        if self.shape.dtype.size() == 2 && rng.u8(..4) > 0 {
            for high in arena.iter_mut().skip(1).step_by(2) {
                *high = *high & 0x83 | 0x3c;
            }
        }
        arena
    }

    /// The bytes in one chosen token of one layer.
    pub(crate) fn token_bytes(&self) -> usize {
        self.shape.parts * self.heads.len() * self.shape.head_dim * self.shape.dtype.size()
    }

    fn extent(&self, order: &str, axis: char) -> usize {
        let pack = || match order.as_bytes() {
            [.., b'x'] => 16 / self.shape.dtype.size(),
            _ => 1,
        };
        match axis {
            'B' => self.blocks,
            'L' => self.shape.layers,
            'P' => self.shape.parts,
            'G' => self.head_groups,
            'H' => self.shape.heads / self.head_groups,
            'T' => self.shape.block_size,
            'D' => self.shape.head_dim / pack(),
            _ => pack(),
        }
    }

    /// The slot of the choice's `n`th token, unless it is padding.
    fn slot(&self, n: usize) -> Option<usize> {
        let position = self.tokens.start + n;
        let size = self.shape.block_size;
        match (&self.slots, &self.ids) {
            (Some(slots), _) => slots[position].try_into().ok(),
            (None, Some(ids)) => Some(ids[position / size] as usize * size + position % size),
            (None, None) => Some(position),
        }
    }

    /// The bytes of an element in the arena. Layers and heads count within the choice.
    fn bytes(&self, slot: usize, [layer, part, head, dim]: [usize; 4]) -> Range<usize> {
        let order = self.orders[part];
        let layer = self.layers.start + layer;
        let head = self.heads.start + head;
        let group = self.extent(order, 'H');
        let pack = self.extent(order, 'x');
        let element = order.chars().fold(0, |outer, axis| {
            let index = match axis {
                'B' => slot / self.shape.block_size,
                'L' => layer,
                'P' => part,
                'G' => head / group,
                'H' => head % group,
                'T' => slot % self.shape.block_size,
                'D' => dim / pack,
                _ => dim % pack,
            };
            outer * self.extent(order, axis) + index
        });
        let size = self.shape.dtype.size();
        let len = self.buffers[0].len();
        let start = self.buffers[element * size / len].start + element * size % len;
        start..start + size
    }

    /// The bytes of each element of a head.
    fn head(&self, slot: usize, at: [usize; 4]) -> impl Iterator<Item = Range<usize>> {
        let [layer, part, head, _] = at;
        (0..self.shape.head_dim).map(move |dim| self.bytes(slot, [layer, part, head, dim]))
    }

    fn scale(&self, [layer, part, head, _]: [usize; 4]) -> f32 {
        let index = (self.layers.start + layer) * self.shape.parts + part;
        match self.scales.len() {
            1 => self.scales[0],
            len if len == self.shape.layers * self.shape.parts => self.scales[index],
            _ => self.scales[index * self.shape.heads + self.heads.start + head],
        }
    }

    /// What a transfer from `src` should leave in `arena`.
    pub(crate) fn receive(&self, arena: &mut [u8], src: &Self, from: &[u8]) {
        let extents = [
            self.layers.len(),
            self.shape.parts,
            self.heads.len(),
            self.shape.head_dim,
        ];
        let [_, parts, heads, dims] = extents;
        let src_type = src.shape.dtype;
        let dst_type = self.shape.dtype;
        for token in 0..self.tokens.len() {
            let (Some(src_slot), Some(dst_slot)) = (src.slot(token), self.slot(token)) else {
                continue;
            };
            for n in 0..extents.iter().product() {
                let at = [
                    n / dims / heads / parts,
                    n / dims / heads % parts,
                    n / dims % heads,
                    n % dims,
                ];
                if [src_type, dst_type].contains(&Dtype::U8) {
                    if at[3] == 0 {
                        let head = src.head(src_slot, at).flat_map(|bytes| &from[bytes]);
                        let head = convert_head(&Vec::from_iter(head.copied()), src_type, dst_type);
                        for (place, byte) in self.head(dst_slot, at).flatten().zip(head) {
                            arena[place] = byte;
                        }
                    }
                    continue;
                }
                let value = &from[src.bytes(src_slot, at)];
                let target = &mut arena[self.bytes(dst_slot, at)];
                match *value {
                    _ if src_type == dst_type => target.copy_from_slice(value),
                    [code] => {
                        let bits = fp8::decode(code, src_type, src.scale(at), dst_type);
                        target.copy_from_slice(&bits.to_le_bytes());
                    }
                    _ => {
                        let bits = u16::from_le_bytes([value[0], value[1]]);
                        target[0] = fp8::encode(bits, src_type, self.scale(at), dst_type);
                    }
                }
            }
        }
    }

    /// Puts the slots and scales on a device.
    pub(crate) fn on<'m>(&'m self, device: &Device) -> Result<Placed<'m>> {
        let (wide_slots, narrow_slots) = self.slots_in_both_widths();
        Ok(Placed {
            model: self,
            wide_slots: device.alloc_from(&wide_slots)?,
            narrow_slots: device.alloc_from(&narrow_slots)?,
            scales: device.alloc_from(&self.scales)?,
        })
    }

    /// Puts them in pageable memory.
    pub(crate) fn on_host<'m>(&'m self, device: &Device) -> Placed<'m, Pageable> {
        let (wide_slots, narrow_slots) = self.slots_in_both_widths();
        Placed {
            model: self,
            wide_slots: device.pageable(wide_slots),
            narrow_slots: device.pageable(narrow_slots),
            scales: device.pageable(self.scales.clone()),
        }
    }

    fn slots_in_both_widths(&self) -> (Vec<i64>, Vec<i32>) {
        let slots = self.slots.iter().flatten();
        slots.map(|&slot| (slot, slot as i32)).unzip()
    }
}

/// The bytes of a head, converted to or from int8.
fn convert_head(head: &[u8], from: Dtype, to: Dtype) -> Vec<u8> {
    match to {
        Dtype::U8 => int8::quantize(&bytemuck::pod_collect_to_vec(head), from),
        _ => bytemuck::pod_collect_to_vec(&int8::dequantize(head, to)),
    }
}

/// A model, with the slots and scales that its [`Cache`] needs.
pub(crate) struct Placed<'m, P = OnDevice> {
    model: &'m Model,
    wide_slots: Buffer<i64, P>,
    narrow_slots: Buffer<i32, P>,
    scales: Buffer<f32, P>,
}

impl<P: Place> Placed<'_, P> {
    pub(crate) fn source<'a>(&'a self, arena: Slice<'a, u8>) -> Result<Cache<'a>> {
        self.cache(
            self.model
                .buffers
                .iter()
                .map(|range| arena.slice(range.clone()))
                .collect(),
        )
    }

    pub(crate) fn target<'a>(&'a self, arena: SliceMut<'a, u8>) -> Result<Cache<'a, Exclusive>> {
        let mut buffers = Vec::new();
        let mut rest = arena;
        let mut done = 0;
        for range in &self.model.buffers {
            let (buffer, after) = rest
                .into_slice(range.start - done..)
                .split_at_mut(range.len());
            buffers.push(buffer);
            rest = after;
            done = range.end;
        }
        self.cache(buffers)
    }

    fn cache<'a, M: Memory<'a>>(&'a self, buffers: Vec<M>) -> Result<Cache<'a, M::Access>> {
        let model = self.model;
        let (_, layout) = Layout::PRESETS
            .iter()
            .find(|(name, _)| *name == model.preset)
            .unwrap();
        let mut layout = layout.with_head_groups(model.head_groups);
        if model.shape.dtype == Dtype::U8 {
            layout = layout.with_format(PageFormat::INT8);
        }
        let cache = Cache::new(layout, model.shape, model.blocks, buffers)?
            .tokens(model.tokens.clone())
            .layers(model.layers.clone())
            .heads(model.heads.clone())
            .scales(&self.scales);
        Ok(match (&model.slots, &model.ids) {
            (Some(slots), _) if slots.len() % 2 == 0 => cache.slots(&self.wide_slots),
            (Some(_), _) => cache.slots(&self.narrow_slots),
            (None, Some(ids)) => cache.blocks(ids),
            (None, None) => cache,
        })
    }
}

/// Fails, naming the first byte that differs, unless `got` is `want`.
#[track_caller]
pub(crate) fn assert_same(got: &[u8], want: &[u8], case: impl std::fmt::Debug) {
    assert_eq!(got.len(), want.len());
    if got != want {
        let at = got.iter().zip(want).position(|(a, b)| a != b).unwrap();
        panic!(
            "byte {at} is {:#x}, not {:#x}, in {case:?}",
            got[at], want[at]
        );
    }
}

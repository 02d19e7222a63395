//! Caches that store scales with their values, compared with a model that places each byte by the
//! formulas of the engines' own kernels.

use std::ops::Range;

use anywarp::kv::{self, Cache, Dtype, Layout, Memory, Mover, PageFormat, Shape, Stride, Strides};
use anywarp::{Buffer, Device};
use fastrand::Rng;

use crate::Result;
use crate::model::{assert_same, pick};
use crate::refusals::assert_refused;

const LAYERS: usize = 2;
/// A whole number of blocks of every size that is tried.
const TOKENS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scales {
    InRows,
    AfterValues,
    Swizzled,
}

/// The contents of one head of one token, and the formats that can hold them.
struct Family {
    parts: usize,
    most_heads: usize,
    value_bytes: usize,
    scale_bytes: usize,
    /// Each with the multiple that its pages are padded to.
    formats: &'static [(PageFormat, Scales, usize)],
}

const DEEPSEEK_V4: Family = Family {
    parts: 1,
    most_heads: 1,
    value_bytes: 576,
    scale_bytes: 8,
    formats: &[
        (PageFormat::DEEPSEEK_V4, Scales::AfterValues, 576),
        (PageFormat::DEEPSEEK_V4.padded_to(1), Scales::AfterValues, 1),
        (PageFormat::scales_in_rows(8), Scales::InRows, 1),
    ],
};
const INDEXER: Family = Family {
    parts: 1,
    most_heads: 1,
    value_bytes: 128,
    scale_bytes: 4,
    formats: &[
        (PageFormat::SPARSE_INDEXER, Scales::AfterValues, 1),
        (PageFormat::scales_in_rows(4), Scales::InRows, 1),
    ],
};
const NVFP4: Family = Family {
    parts: 2,
    most_heads: 3,
    value_bytes: 64,
    scale_bytes: 8,
    formats: &[
        (PageFormat::NVFP4, Scales::AfterValues, 1),
        (PageFormat::NVFP4.padded_to(512), Scales::AfterValues, 512),
        (PageFormat::scales_in_rows(8), Scales::InRows, 1),
    ],
};
const NVFP4_SWIZZLED: Family = Family {
    formats: &[(PageFormat::NVFP4_SWIZZLED, Scales::Swizzled, 1)],
    ..NVFP4
};

/// One side of a transfer.
#[derive(Debug)]
struct Pool {
    shape: Shape,
    value_bytes: usize,
    format: PageFormat,
    scales: Scales,
    padding: usize,
    has_blocks_first: bool,
    has_heads_first: bool,
    ids: Vec<u32>,
    slots: Option<Vec<i32>>,
    tokens: Range<usize>,
    heads: Range<usize>,
}

impl Pool {
    fn random(rng: &mut Rng, family: &Family, tokens: usize, heads: usize) -> Self {
        let (format, scales, padding) = pick(rng, family.formats);
        let shape = Shape {
            layers: LAYERS,
            parts: family.parts,
            heads: pick(rng, &[heads, heads, family.most_heads]),
            block_size: pick(rng, &[4, 16, 16, 16, 32]),
            head_dim: family.value_bytes + family.scale_bytes,
            dtype: Dtype::U8,
        };
        let mut ids = Vec::from_iter(0..(TOKENS / shape.block_size) as u32);
        rng.shuffle(&mut ids);
        let step = match scales {
            Scales::Swizzled => pick(rng, &[4, 16]),
            _ => pick(rng, &[1, 16, 16]),
        };
        let first_token = rng.usize(..=(TOKENS - tokens) / step) * step;
        let first_head = rng.usize(..=shape.heads - heads);
        Self {
            shape,
            value_bytes: family.value_bytes,
            format,
            scales,
            padding,
            has_blocks_first: rng.bool(),
            has_heads_first: rng.bool(),
            ids,
            slots: None,
            tokens: first_token..first_token + tokens,
            heads: first_head..first_head + heads,
        }
    }

    /// Chooses single tokens, some of them padding.
    fn choose_slots(&mut self, rng: &mut Rng) {
        let mut slots = Vec::from_iter(-8..TOKENS as i32);
        rng.shuffle(&mut slots);
        self.slots = Some(slots);
    }

    fn page_bytes(&self) -> usize {
        (self.shape.block_bytes() / LAYERS).next_multiple_of(self.padding)
    }

    fn random_bytes(&self, rng: &mut Rng) -> Vec<u8> {
        let mut bytes = vec![0; LAYERS * self.ids.len() * self.page_bytes()];
        rng.fill(&mut bytes);
        bytes
    }

    /// Where a byte of the `n`th chosen token is, unless that token is padding.
    fn place(&self, n: usize, [layer, part, head, byte]: [usize; 4]) -> Option<usize> {
        let Shape {
            heads,
            block_size,
            head_dim,
            ..
        } = self.shape;
        let position = self.tokens.start + n;
        let slot = match &self.slots {
            Some(slots) => usize::try_from(slots[position]).ok()?,
            None => self.ids[position / block_size] as usize * block_size + position % block_size,
        };
        let page = match self.has_blocks_first {
            true => slot / block_size * LAYERS + layer,
            false => layer * self.ids.len() + slot / block_size,
        };
        let token = slot % block_size;
        let head = self.heads.start + head;
        let row = |token| match self.has_heads_first {
            true => head * block_size + token,
            false => token * heads + head,
        };
        let all_values = heads * block_size * self.value_bytes;
        let scale_bytes = head_dim - self.value_bytes;
        let offset = match (self.scales, byte.checked_sub(self.value_bytes)) {
            (Scales::InRows, _) => row(token) * head_dim + byte,
            (_, None) => row(token) * self.value_bytes + byte,
            (Scales::Swizzled, Some(scale)) if part == 1 => {
                let within_four = scale * 4 + token % 4;
                let token = token / 4 * 4 + within_four / scale_bytes;
                all_values + row(token) * scale_bytes + within_four % scale_bytes
            }
            (_, Some(scale)) => all_values + row(token) * scale_bytes + scale,
        };
        Some(page * self.page_bytes() + part * heads * block_size * head_dim + offset)
    }

    /// What a transfer from `src` should leave in `bytes`.
    fn receive(&self, bytes: &mut [u8], src: &Self, from: &[u8]) {
        let Shape {
            parts, head_dim, ..
        } = self.shape;
        let heads = self.heads.len();
        for token in 0..self.tokens.len() {
            for n in 0..LAYERS * parts * heads * head_dim {
                let row = n / head_dim;
                let at = [
                    row / heads / parts,
                    row / heads % parts,
                    row % heads,
                    n % head_dim,
                ];
                if let (Some(source), Some(target)) = (src.place(token, at), self.place(token, at))
                {
                    bytes[target] = from[source];
                }
            }
        }
    }

    fn cache<'a, M: Memory<'a>>(
        &'a self,
        memory: M,
        slots: &'a Buffer<i32>,
    ) -> kv::Result<Cache<'a, M::Access>> {
        let layout = match (self.has_blocks_first, self.has_heads_first) {
            (true, true) => Layout::BLOCKS_HND,
            (true, false) => Layout::BLOCKS_NHD,
            (false, _) if self.shape.parts == 1 => Layout::MLA,
            (false, true) => Layout::FLASHINFER_HND,
            (false, false) => Layout::FLASHINFER_NHD,
        };
        let cache = Cache::new(
            layout.with_format(self.format),
            self.shape,
            self.ids.len(),
            [memory],
        )?
        .tokens(self.tokens.clone())
        .heads(self.heads.clone());
        Ok(match self.slots {
            Some(_) => cache.slots(slots),
            None => cache.blocks(&self.ids),
        })
    }
}

/// Makes random transfers by a kernel, and by a mover to and from both kinds of host memory.
fn check(device: &Device, family: &Family) -> Result {
    let rng = &mut Rng::with_seed(family.value_bytes as u64);
    let is_swizzled = family.formats[0].1 == Scales::Swizzled;
    for round in 0..60 {
        let tokens = pick(rng, &[if is_swizzled { 4 } else { 7 }, 12, 16, 32]);
        let heads = rng.usize(1..=family.most_heads);
        let [mut near, far] = [(); 2].map(|()| Pool::random(rng, family, tokens, heads));
        if !is_swizzled && rng.u8(..4) == 0 {
            near.choose_slots(rng);
        }
        let slots = device.alloc_from(near.slots.as_deref().unwrap_or_default())?;
        let near_bytes = near.random_bytes(rng);
        let far_bytes = far.random_bytes(rng);
        let mut on_device = device.alloc_from(&near_bytes)?;
        let mut pinned = device.alloc_pinned(far_bytes.len())?;
        pinned.write()?.copy_from_slice(&far_bytes);
        let mut pageable = device.pageable(far_bytes.clone());
        let mut on_host = match round % 3 {
            0 => pageable.slice_mut(..),
            _ => pinned.slice_mut(..),
        };

        let goes_out = round % 2 == 0;
        let mut src = near.cache(&mut on_device, &slots)?;
        let mut dst = far.cache(on_host.slice_mut(..), &slots)?;
        if !goes_out {
            std::mem::swap(&mut src, &mut dst);
        }
        if round % 3 == 2 {
            kv::copy(device, src, dst)?;
        } else {
            let mut mover = Mover::with_staging(device, pick(rng, &[6 << 10, 1 << 20]))?;
            mover.copy(device, src, dst)?.all().synchronize()?;
        }

        let mut near_want = near_bytes.clone();
        let mut far_want = far_bytes.clone();
        match goes_out {
            true => far.receive(&mut far_want, &near, &near_bytes),
            false => near.receive(&mut near_want, &far, &far_bytes),
        }
        assert_same(&on_device.to_host()?, &near_want, (round, &near, &far));
        assert_same(
            &on_host.slice(..).to_host()?,
            &far_want,
            (round, &near, &far),
        );
    }
    Ok(())
}

#[anywarp::test]
fn deepseek_v4_keeps_its_scales(device: Device) -> Result {
    check(&device, &DEEPSEEK_V4)
}

#[anywarp::test]
fn the_sparse_indexer_keeps_its_scales(device: Device) -> Result {
    check(&device, &INDEXER)
}

#[anywarp::test]
fn nvfp4_keeps_its_scales(device: Device) -> Result {
    check(&device, &NVFP4)?;
    check(&device, &NVFP4_SWIZZLED)
}

/// vLLM may pack pages of several kinds into one block.
#[anywarp::test]
fn a_strided_layout_takes_a_format(device: Device) -> Result {
    let shape = Shape {
        layers: 1,
        parts: 1,
        heads: 1,
        block_size: 2,
        head_dim: 3,
        dtype: Dtype::U8,
    };
    let rows = Strides {
        start: Stride::bytes(1),
        block: Stride::bytes(7),
        token: 3,
        dim: 1,
        ..Strides::default()
    };
    let paged = Layout::strided(rows, rows).with_format(PageFormat::scales_after_values(1));
    let in_rows = Layout::UNIVERSAL.with_format(PageFormat::scales_in_rows(1));
    let pool = device.alloc_from(b".aabbAB.ccddCD")?;
    let mut out = device.alloc_zeros::<u8>(12)?;
    let src = Cache::new(paged, shape, 2, [&pool])?.blocks(&[1, 0]);
    kv::copy(&device, src, Cache::new(in_rows, shape, 2, [&mut out])?)?;
    assert_eq!(out.to_host()?, b"ccCddDaaAbbB");
    Ok(())
}

#[test]
fn what_would_part_values_from_their_scales_is_refused() -> Result {
    const SHAPE: Shape = Shape {
        layers: 2,
        parts: 2,
        heads: 2,
        block_size: 8,
        head_dim: 72,
        dtype: Dtype::U8,
    };
    const PLAIN: Layout = Layout::FLASHINFER_HND;
    const LINEAR: Layout = PLAIN.with_format(PageFormat::NVFP4);
    const SWIZZLED: Layout = PLAIN.with_format(PageFormat::NVFP4_SWIZZLED);
    let device = Device::cpu()?;
    let input = device.alloc_from(&vec![1u8; SHAPE.block_bytes()])?;
    let slots = device.alloc_from(&[0, 1, 2, 3])?;
    let mut output = device.alloc_pinned::<u8>(input.len())?;
    let source = |layout, shape| Cache::new(layout, shape, 1, [&input]);

    for layout in [Layout::VLLM_LBHNC, Layout::UNIVERSAL] {
        let layout = layout.with_format(PageFormat::NVFP4);
        assert_refused(
            source(layout, SHAPE),
            "ends with its heads, tokens and `Dim`",
        );
    }
    let dtype = Dtype::F8E4M3;
    assert_refused(source(LINEAR, Shape { dtype, ..SHAPE }), "has the type u8");
    assert_refused(
        source(
            LINEAR,
            Shape {
                head_dim: 128,
                ..SHAPE
            },
        ),
        "9/16",
    );
    assert_refused(
        source(
            SWIZZLED,
            Shape {
                block_size: 6,
                ..SHAPE
            },
        ),
        "multiple of 4 tokens",
    );
    let all_scales = PLAIN.with_format(PageFormat::scales_after_values(72));
    assert_refused(source(all_scales, SHAPE), "some of each");
    let padded = PLAIN.with_format(PageFormat::NVFP4.padded_to(1000));
    assert_refused(source(padded, SHAPE), "need 6000");

    let mut mover = Mover::new(&device)?;
    let indexer = PLAIN.with_format(PageFormat::SPARSE_INDEXER);
    let swizzled = source(SWIZZLED, SHAPE)?;
    for (src, layout, tokens, message) in [
        (
            source(LINEAR, SHAPE)?,
            PLAIN,
            8,
            "only one of the caches has a page format",
        ),
        (
            source(PLAIN, SHAPE)?,
            LINEAR,
            8,
            "only one of the caches has a page format",
        ),
        (
            source(LINEAR, SHAPE)?,
            indexer,
            8,
            "8 bytes of scales in a head",
        ),
        (
            source(LINEAR, SHAPE)?,
            SWIZZLED,
            8,
            "only one of the caches has swizzled",
        ),
        (
            swizzled.clone().tokens(2..6),
            SWIZZLED,
            4,
            "groups of 4 tokens",
        ),
        (
            swizzled.clone().tokens(0..3),
            SWIZZLED,
            3,
            "groups of 4 tokens",
        ),
        (swizzled.slots(&slots), SWIZZLED, 4, "no slots"),
    ] {
        let mut dst = Cache::new(layout, SHAPE, 1, [&mut output])?.tokens(0..tokens);
        assert_refused(kv::copy(&device, src.clone(), dst.target()), message);
        assert_refused(mover.copy(&device, src, dst), message);
    }
    // The scales would fit this mover's staging, but the values do not.
    let dst = Cache::new(LINEAR, SHAPE, 1, [&mut output])?.tokens(0..3);
    let src = source(LINEAR, SHAPE)?.tokens(0..3);
    assert_refused(
        Mover::with_staging(&device, 300)?.copy(&device, src, dst),
        "does not fit",
    );
    assert!(output.read()?.iter().all(|&byte| byte == 0));
    Ok(())
}

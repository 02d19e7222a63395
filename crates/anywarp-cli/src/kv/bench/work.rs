//! The transfers that are timed.
//!
//! A model whose layers differ has a cache for each group of like layers, and an engine moves a
//! block by one call for each group. So a transfer's bytes and time are sums over the groups.

use std::time::Duration;

use anyhow::{Result, ensure};
use anywarp::Device;
use anywarp::kv::Axis::{Block, Dim, Head, HeadGroup, Layer, Part, Token};
use anywarp::kv::{Dtype, Layout, Shape};
use anywarp_meter::Selection::{Blocks, Slots};
use anywarp_meter::TransferKind::{FromPageable, Offload, OnDevice, Onboard, ToPageable};
use anywarp_meter::{Meter, ModelLoop, Pieces, Pool, TransferCase, TransferKind};
use indicatif::HumanBytes;
use serde::Serialize;

/// Pools hold this many transfers, so that consecutive ones move different blocks.
const POOL_TRANSFERS: usize = 4;
/// The stand-in for decode goes through its memory hundreds of times, which takes a CPU long.
const CPU_DECODE_BYTES: usize = 2 << 20;

/// Every transfer, in the order of the report.
#[rustfmt::skip]
const TRANSFERS: &[Transfer] = {
    use Form::{DoubleBlocks, Engine, Fp8, LmCache, TwoRanks, Universal, XPacked};
    use Work::{Batch, Gather, Move, OneBlock, Scatter};
    &[
        Transfer::new("engine to universal", OnDevice, Move(Engine, Universal)),
        Transfer::new("universal to engine", OnDevice, Move(Universal, Engine)),
        Transfer::new("block to block", OnDevice, Move(Engine, Engine)),
        Transfer::new("to twice the block size", OnDevice, Move(Engine, DoubleBlocks)),
        Transfer::new("to two ranks", OnDevice, Move(Engine, TwoRanks)),
        Transfer::new("to x-packed keys", OnDevice, Move(Engine, XPacked)),
        Transfer::new("to fp8", OnDevice, Move(Engine, Fp8)),
        Transfer::new("from fp8", OnDevice, Move(Fp8, Engine)),
        Transfer::new("one block", OnDevice, OneBlock(Engine, Universal)),
        Transfer::new("gather tokens by slot", OnDevice, Gather(Engine, LmCache)),
        Transfer::new("scatter tokens by slot", OnDevice, Scatter(LmCache, Engine)),
        Transfer::new("offload to pinned memory", Offload, Move(Engine, Universal)),
        Transfer::new("onboard from pinned memory", Onboard, Move(Universal, Engine)),
        Transfer::new("offload to pageable memory", ToPageable, Move(Engine, Universal)),
        Transfer::new("onboard from pageable memory", FromPageable, Move(Universal, Engine)),
        Transfer::new("memcpy_batch on the device", OnDevice, Batch),
        Transfer::new("memcpy_batch to pinned memory", Offload, Batch),
        Transfer::new("memcpy_batch from pinned memory", Onboard, Batch),
    ]
};

pub(super) struct Bench {
    meter: Meter,
    groups: Vec<Shape>,
    /// The blocks in one transfer.
    blocks: usize,
}

pub(super) struct Transfer {
    name: &'static str,
    kind: TransferKind,
    work: Work,
}

/// What a transfer moves, from the first form to the second.
#[derive(Clone, Copy)]
enum Work {
    /// Scattered blocks.
    Move(Form, Form),
    OneBlock(Form, Form),
    /// Scattered tokens into blocks.
    Gather(Form, Form),
    /// Blocks into scattered tokens.
    Scatter(Form, Form),
    /// Pieces as kvbm sends them: the keys, or the values, of one layer of one block.
    Batch,
}

/// How one side of a transfer holds the cache.
#[derive(Clone, Copy)]
enum Form {
    Engine,
    Universal,
    LmCache,
    DoubleBlocks,
    TwoRanks,
    XPacked,
    Fp8,
}

#[derive(Serialize)]
pub(super) struct Figure {
    pub(super) name: &'static str,
    bytes: usize,
    pub(super) gb_per_second: f64,
    /// The driver's copy of as many contiguous bytes: to or from pinned memory, if over the bus.
    pub(super) ceiling_gb_per_second: f64,
    /// How the bytes were moved. Groups of layers that went different ways are each listed.
    pub(super) route: String,
}

/// What one direction of the bus does to one kind of the model's steps.
#[derive(Serialize)]
pub(super) struct Overlap {
    pub(super) transfer: &'static str,
    pub(super) step: &'static str,
    pub(super) gb_per_second: f64,
    pub(super) lost_ms_per_gib: f64,
    /// How many times as long the slowest step takes.
    pub(super) worst_step: f64,
    /// How many times as long the average step takes.
    pub(super) slowdown: f64,
}

/// One group's share of a transfer.
struct GroupFigure {
    bytes: usize,
    time: Duration,
    routes: Vec<String>,
}

/// The bytes in one block of every group, or `usize::MAX` if that overflows.
pub(super) fn block_bytes(groups: &[Shape]) -> usize {
    let sizes = groups.iter().map(Shape::block_bytes);
    sizes.fold(0, usize::saturating_add)
}

impl Bench {
    pub(super) fn new(device: &Device, groups: Vec<Shape>, bytes: usize) -> Result<Self> {
        let block_bytes = block_bytes(&groups);
        // An even number, so that they also make whole blocks of twice the size.
        let blocks = (bytes / block_bytes / 2).max(1) * 2;
        let pool_bytes = POOL_TRANSFERS * blocks * block_bytes;
        let needed = 3 * pool_bytes;
        let free = device.info().memory()?.free;
        let [shown_needed, shown_free] = [needed, free].map(|bytes| HumanBytes(bytes as u64));
        ensure!(
            needed <= free,
            "this needs {shown_needed}, but {device} has {shown_free} free; lower --mib"
        );
        Ok(Self {
            meter: Meter::new(device, pool_bytes)?,
            groups,
            blocks,
        })
    }

    /// The transfers that the shape of every group allows.
    pub(super) fn transfers(&self) -> Vec<&'static Transfer> {
        let suits_all = |form: Form| self.groups.iter().all(|shape| form.suits(shape));
        let is_allowed = |transfer: &&Transfer| match transfer.work {
            Work::Move(from, to) => suits_all(from) && suits_all(to),
            _ => true,
        };
        TRANSFERS.iter().filter(is_allowed).collect()
    }

    pub(super) fn time(&mut self, transfer: &Transfer) -> Result<Figure> {
        let mut bytes = 0;
        let mut time = Duration::ZERO;
        let mut routes = Vec::new();
        for shape in self.groups.clone() {
            let group = self.time_group(transfer, shape)?;
            bytes += group.bytes;
            time += group.time;
            for route in group.routes {
                if !routes.contains(&route) {
                    routes.push(route);
                }
            }
        }
        let ceiling = self.meter.ceiling(transfer.kind, bytes)?;
        let [gb_per_second, ceiling_gb_per_second] =
            [time, ceiling].map(|t| bytes as f64 / t.as_secs_f64() / 1e9);
        Ok(Figure {
            name: transfer.name,
            bytes,
            gb_per_second,
            ceiling_gb_per_second,
            route: routes.join("; "),
        })
    }

    fn time_group(&mut self, transfer: &Transfer, shape: Shape) -> Result<GroupFigure> {
        let kind = transfer.kind;
        let (forms, selections, blocks) = match transfer.work {
            Work::Move(from, to) => ([from, to], [Blocks; 2], self.blocks),
            Work::OneBlock(from, to) => ([from, to], [Blocks; 2], 1),
            Work::Gather(from, to) => ([from, to], [Slots, Blocks], self.blocks),
            Work::Scatter(from, to) => ([from, to], [Blocks, Slots], self.blocks),
            Work::Batch => {
                let per_block = shape.layers * shape.parts;
                let bytes = shape.block_bytes() / per_block;
                let count = self.blocks * per_block;
                let pieces = Pieces::new(&mut self.meter, kind, bytes, count, [0, 0]);
                return Ok(GroupFigure {
                    bytes: pieces.total(),
                    time: pieces.time(&mut self.meter, kind)?,
                    routes: vec![pieces.route(&mut self.meter, kind)?.to_string()],
                });
            }
        };
        let pools = forms.map(|form| form.pool(shape));
        let tokens = blocks * shape.block_size;
        let case = TransferCase::new(&mut self.meter, kind, pools, selections, tokens)?;
        let time = case.time(&mut self.meter)?;
        let passes = case.passes(&mut self.meter)?;
        Ok(GroupFigure {
            bytes: case.bytes(),
            time,
            routes: passes.iter().map(ToString::to_string).collect(),
        })
    }

    /// An offload and an onboard beside decode, and then beside prefill.
    pub(super) fn overlaps(&mut self) -> Result<Vec<Overlap>> {
        let device = self.meter.stream.device();
        let most = if device.info().is_cpu() {
            CPU_DECODE_BYTES
        } else {
            usize::MAX
        };
        let decode = ModelLoop::decode(&device, self.meter.host.len().min(most))?;
        let mut overlaps = Vec::new();
        for (step, mut model) in [
            ("decode", decode),
            ("prefill", ModelLoop::prefill(&device)?),
        ] {
            for (transfer, kind, forms) in [
                ("offload", Offload, [Form::Engine, Form::Universal]),
                ("onboard", Onboard, [Form::Universal, Form::Engine]),
            ] {
                let case = |&shape: &Shape| {
                    let pools = forms.map(|form| form.pool(shape));
                    let tokens = self.blocks * shape.block_size;
                    TransferCase::new(&mut self.meter, kind, pools, [Blocks; 2], tokens)
                };
                let cases: Vec<_> = self.groups.iter().map(case).collect::<Result<_, _>>()?;
                let bytes = cases.iter().map(TransferCase::bytes).sum();
                let found = TransferCase::all_beside(&cases, &mut self.meter, &mut model)?;
                overlaps.push(Overlap {
                    transfer,
                    step,
                    gb_per_second: bytes as f64 / found.transfer.as_secs_f64() / 1e9,
                    lost_ms_per_gib: found.lost_ms_per_gib(bytes),
                    worst_step: found.worst_step,
                    slowdown: found.slowdown,
                });
            }
        }
        Ok(overlaps)
    }
}

impl Transfer {
    const fn new(name: &'static str, kind: TransferKind, work: Work) -> Self {
        Self { name, kind, work }
    }
}

impl Form {
    fn suits(self, shape: &Shape) -> bool {
        match self {
            Self::TwoRanks => shape.heads.is_multiple_of(2),
            Self::XPacked => (shape.head_dim * shape.dtype.size()).is_multiple_of(16),
            Self::Fp8 => shape.dtype.size() == 2,
            Self::Engine | Self::Universal | Self::LmCache | Self::DoubleBlocks => true,
        }
    }

    fn pool(self, mut shape: Shape) -> Pool {
        let layout = match self {
            Self::Engine => Layout::VLLM_LBNHC,
            Self::Universal => Layout::UNIVERSAL,
            Self::LmCache => Layout::LMCACHE,
            Self::XPacked => Layout::VLLM_PAGED,
            Self::TwoRanks => {
                Layout::new(&[HeadGroup, Block, Head, Layer, Part, Token, Dim]).with_head_groups(2)
            }
            Self::DoubleBlocks => {
                shape.block_size *= 2;
                Layout::UNIVERSAL
            }
            Self::Fp8 => {
                shape.dtype = Dtype::F8E4M3;
                Layout::UNIVERSAL
            }
        };
        Pool { layout, shape }
    }
}

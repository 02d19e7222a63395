//! The transfers that are timed.

use anyhow::{Result, ensure};
use anywarp::Device;
use anywarp::kv::{Dtype, Layout, Shape};
use anywarp_meter::Choice::{Blocks, Slots};
use anywarp_meter::{Case, Decode, Meter, Pieces, Pool, Route};
use indicatif::HumanBytes;
use serde::Serialize;

/// Pools hold this many transfers, so that consecutive ones move different blocks.
const POOL_TRANSFERS: usize = 4;
/// The stand-in for decode goes through its memory hundreds of times, which takes a CPU long.
const CPU_DECODE_BYTES: usize = 2 << 20;

pub(super) struct Bench {
    meter: Meter,
    engine: Pool,
    universal: Pool,
    tokens: usize,
}

pub(super) struct Transfer {
    name: &'static str,
    route: Route,
    work: Work,
}

enum Work {
    Blocks(Box<Case>),
    Batch(Pieces),
}

#[derive(Serialize)]
pub(super) struct Figure {
    pub(super) name: &'static str,
    bytes: usize,
    pub(super) gb_per_second: f64,
    /// The driver's copy of as many contiguous bytes: to or from pinned memory, if over the bus.
    pub(super) ceiling_gb_per_second: f64,
}

impl Bench {
    pub(super) fn new(device: &Device, shape: Shape, bytes: usize) -> Result<Self> {
        // An even number, so that they also make whole blocks of twice the size.
        let blocks = (bytes / shape.block_bytes() / 2).max(1) * 2;
        let pool_bytes = POOL_TRANSFERS * blocks * shape.block_bytes();
        let (needed, free) = (3 * pool_bytes, device.info().memory()?.free);
        let [shown_needed, shown_free] = [needed, free].map(|bytes| HumanBytes(bytes as u64));
        ensure!(
            needed <= free,
            "this needs {shown_needed}, but {device} has {shown_free} free; lower --mib"
        );
        Ok(Self {
            meter: Meter::new(device, pool_bytes)?,
            engine: Pool {
                layout: Layout::VLLM_LBNHC,
                shape,
            },
            universal: Pool {
                layout: Layout::UNIVERSAL,
                shape,
            },
            tokens: blocks * shape.block_size,
        })
    }

    pub(super) fn transfers(&mut self) -> Result<Vec<Transfer>> {
        use Route::{FromPageable, Offload, OnDevice, Onboard, ToPageable};
        let (engine, universal, shape) = (self.engine, self.universal, self.engine.shape);
        let (packed, all) = (
            Pool {
                layout: Layout::LMCACHE,
                shape,
            },
            self.tokens,
        );
        let permutes = self.permutes().into_iter();
        let permutes = permutes.map(|(name, pools)| (name, OnDevice, pools, [Blocks; 2], all));
        let (out, back) = ([engine, universal], [universal, engine]);
        let others = [
            ("one block", OnDevice, out, [Blocks; 2], shape.block_size),
            (
                "gather tokens by slot",
                OnDevice,
                [engine, packed],
                [Slots, Blocks],
                all,
            ),
            (
                "scatter tokens by slot",
                OnDevice,
                [packed, engine],
                [Blocks, Slots],
                all,
            ),
            ("offload to pinned memory", Offload, out, [Blocks; 2], all),
            (
                "onboard from pinned memory",
                Onboard,
                back,
                [Blocks; 2],
                all,
            ),
            (
                "offload to pageable memory",
                ToPageable,
                out,
                [Blocks; 2],
                all,
            ),
            (
                "onboard from pageable memory",
                FromPageable,
                back,
                [Blocks; 2],
                all,
            ),
        ];
        let mut transfers = Vec::new();
        for (name, route, pools, choices, tokens) in permutes.chain(others) {
            let case = Case::new(&mut self.meter, route, pools, choices, tokens)?;
            let work = Work::Blocks(case.into());
            transfers.push(Transfer { name, route, work });
        }

        // As kvbm sends them: a piece is the keys, or the values, of one layer of one block.
        let per_block = shape.layers * shape.parts;
        let (bytes, count) = (
            shape.block_bytes() / per_block,
            all / shape.block_size * per_block,
        );
        for (name, route) in [
            ("memcpy_batch on the device", OnDevice),
            ("memcpy_batch to pinned memory", Offload),
            ("memcpy_batch from pinned memory", Onboard),
        ] {
            let work = Work::Batch(Pieces::new(&mut self.meter, route, bytes, count, [0, 0]));
            transfers.push(Transfer { name, route, work });
        }
        Ok(transfers)
    }

    /// The changes of layout, within the device, that the model's shape allows.
    fn permutes(&self) -> Vec<(&'static str, [Pool; 2])> {
        use anywarp::kv::Axis::{Block, Dim, Head, HeadGroup, Layer, Part, Token};
        let (engine, universal, shape) = (self.engine, self.universal, self.engine.shape);
        let reshaped = |shape| Pool { shape, ..universal };
        let from_engine = |layout| [engine, Pool { layout, shape }];
        let doubled = reshaped(Shape {
            block_size: 2 * shape.block_size,
            ..shape
        });
        let mut list = vec![
            ("engine to universal", [engine, universal]),
            ("universal to engine", [universal, engine]),
            ("block to block", [engine, engine]),
            ("to twice the block size", [engine, doubled]),
        ];
        if shape.heads.is_multiple_of(2) {
            let ranks = Layout::new(&[HeadGroup, Block, Head, Layer, Part, Token, Dim]);
            list.push(("to two ranks", from_engine(ranks.with_head_groups(2))));
        }
        if (shape.head_dim * shape.dtype.size()).is_multiple_of(16) {
            list.push(("to x-packed keys", from_engine(Layout::VLLM_PAGED)));
        }
        if shape.dtype.size() == 2 {
            let fp8 = reshaped(Shape {
                dtype: Dtype::F8E4M3,
                ..shape
            });
            list.extend([("to fp8", [engine, fp8]), ("from fp8", [fp8, engine])]);
        }
        list
    }

    pub(super) fn time(&mut self, Transfer { name, route, work }: Transfer) -> Result<Figure> {
        let (bytes, time) = match work {
            Work::Blocks(case) => (case.bytes(), case.time(&mut self.meter)?),
            Work::Batch(pieces) => (pieces.total(), pieces.time(&mut self.meter, route)?),
        };
        let ceiling = self.meter.ceiling(route, bytes)?;
        let [gb_per_second, ceiling_gb_per_second] =
            [time, ceiling].map(|t| bytes as f64 / t.as_secs_f64() / 1e9);
        Ok(Figure {
            name,
            bytes,
            gb_per_second,
            ceiling_gb_per_second,
        })
    }

    pub(super) fn decode_slowdown(&mut self) -> Result<f64> {
        let device = self.meter.stream.device();
        let most = if device.info().is_cpu() {
            CPU_DECODE_BYTES
        } else {
            usize::MAX
        };
        let decode = Decode::new(&device, self.meter.host.len().min(most))?;
        let pools = [self.engine, self.universal];
        let offload = Case::new(
            &mut self.meter,
            Route::Offload,
            pools,
            [Blocks; 2],
            self.tokens,
        )?;
        Ok(offload.slowdown(&mut self.meter, &decode)?)
    }
}

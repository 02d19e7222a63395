//! Every pair of presets, tokens by slot, fp8 and host pools, each against a copy of as much traffic.

use anyhow::Result;
use anywarp::kv::{Dtype, Layout, Shape};
use anywarp_meter::Selection::{self, Blocks, Slots, SlotsInOrder};
use anywarp_meter::{Meter, ModelLoop, Pool, TransferCase, TransferKind};

use crate::MIB;
use crate::permutes::LLAMA_8B;
use crate::report::{Row, Target, heading};

const TOKENS: usize = 2048;

pub(crate) fn tokens(meter: &mut Meter) -> Result<()> {
    let nhd = Layout::VLLM_LBNHC;
    let paged = Layout::VLLM_PAGED;

    heading("Tokens by slot, 256 MiB");
    for (name, layout, target) in [
        ("VLLM_LBNHC", nhd, Target::OfCopy(0.85)),
        (
            "FLASH_ATTENTION_HND",
            Layout::FLASH_ATTENTION_HND,
            Target::OfCopy(0.85),
        ),
        ("VLLM_PAGED", paged, Target::OfCopy(0.70)),
    ] {
        let [engine, packed] = [layout, Layout::LMCACHE].map(pool);
        for (slots, order) in [(Slots, "at random"), (SlotsInOrder, "in order")] {
            let gather = time(
                meter,
                TransferKind::OnDevice,
                [engine, packed],
                [slots, Blocks],
            )?;
            gather.print(&format!("gather from {name}, {order}"), target);
            let scatter = time(
                meter,
                TransferKind::OnDevice,
                [packed, engine],
                [Blocks, slots],
            )?;
            scatter.print(&format!("scatter to {name}, {order}"), target);
        }
    }

    heading("fp8, 256 MiB of 16-bit values");
    for (layout, wide, narrow, note, least) in [
        (nhd, Dtype::Bf16, Dtype::F8E4M3, "", 0.85),
        (nhd, Dtype::F16, Dtype::F8E5M2, "", 0.85),
        (paged, Dtype::Bf16, Dtype::F8E4M3, ", x-packed", 0.70),
    ] {
        let pools = [(Layout::UNIVERSAL, wide), (layout, narrow)].map(|(layout, dtype)| Pool {
            layout,
            shape: Shape { dtype, ..LLAMA_8B },
        });
        for [src, dst] in [pools, [pools[1], pools[0]]] {
            let name = format!("{} to {}{note}", src.shape.dtype, dst.shape.dtype);
            time(meter, TransferKind::OnDevice, [src, dst], [Blocks; 2])?
                .print(&name, Target::OfCopy(least));
        }
    }
    let odd = [Dtype::Bf16, Dtype::F8E4M3].map(|dtype| Pool {
        layout: nhd,
        shape: Shape {
            dtype,
            head_dim: 100,
            ..LLAMA_8B
        },
    });
    let pools = [
        odd[0],
        Pool {
            layout: Layout::UNIVERSAL,
            ..odd[1]
        },
    ];
    time(meter, TransferKind::OnDevice, pools, [Blocks; 2])?
        .print("bf16 to fp8, head 100", Target::None);
    Ok(())
}

/// The presets that hold keys and values, with each order of axes only once.
pub(crate) fn distinct_presets() -> Vec<(&'static str, Layout)> {
    let mut distinct: Vec<(&str, Layout)> = Vec::new();
    for &(name, layout) in Layout::PRESETS {
        if layout == Layout::SGLANG_PAGE_UNIFIED {
            distinct.push((name, layout.with_head_groups(2)));
        } else if layout != Layout::MLA && distinct.iter().all(|(_, other)| *other != layout) {
            distinct.push((name, layout));
        }
    }
    distinct
}

pub(crate) fn presets(meter: &mut Meter) -> Result<()> {
    let distinct = distinct_presets();
    let copy = meter.ceiling(TransferKind::OnDevice, 256 * MIB)?;
    let mut pairs = Vec::new();
    for &(from, src) in &distinct {
        for &(to, dst) in &distinct {
            let case = TransferCase::new(
                meter,
                TransferKind::OnDevice,
                [src, dst].map(pool),
                [Blocks; 2],
                TOKENS,
            )?;
            pairs.push((case.time(meter)?, format!("{from} to {to}")));
        }
    }
    pairs.sort();
    let row = |rust| Row {
        bytes: 256 * MIB,
        copy,
        rust,
        c: [None; 2],
    };
    let (packed, plain): (Vec<_>, Vec<_>) = pairs
        .iter()
        .partition(|(_, name)| name.contains("VLLM_PAGED"));
    for (pairs, kind, least) in [(plain, "", 0.85), (packed, ", x-packed", 0.70)] {
        heading(&format!("{} pairs of presets{kind}, 256 MiB", pairs.len()));
        row(pairs[pairs.len() / 2].0).print("the median", Target::OfCopy(least));
        for (time, name) in pairs.iter().rev().take(3) {
            row(*time).print(name, Target::OfCopy(least));
        }
    }
    Ok(())
}

/// Scattered blocks of engines' host pools, which the copy engines reach in pieces of many sizes.
pub(crate) fn host_pools(meter: &mut Meter) -> Result<()> {
    heading("Other host memory, 256 MiB");
    let engine = pool(Layout::VLLM_LBNHC);
    let least = Target::OfCopy(0.83);
    let mut decode = ModelLoop::decode(&meter.stream.device(), 512 * MIB)?;
    for [pinned, pageable] in [
        [TransferKind::Offload, TransferKind::ToPageable],
        [TransferKind::Onboard, TransferKind::FromPageable],
    ] {
        for (kind, name, layout, choice, target) in [
            (
                pinned,
                "SGLANG_LAYER_FIRST",
                Layout::SGLANG_LAYER_FIRST,
                Blocks,
                least,
            ),
            (
                pinned,
                "SGLANG_PAGE_FIRST",
                Layout::SGLANG_PAGE_FIRST,
                Blocks,
                least,
            ),
            (pinned, "LMCACHE", Layout::LMCACHE, Blocks, least),
            (
                pinned,
                "LMCACHE, by slot",
                Layout::LMCACHE,
                Slots,
                Target::None,
            ),
            (
                pageable,
                "UNIVERSAL",
                Layout::UNIVERSAL,
                Blocks,
                Target::None,
            ),
            (
                pageable,
                "SGLANG_LAYER_FIRST",
                Layout::SGLANG_LAYER_FIRST,
                Blocks,
                Target::None,
            ),
        ] {
            let (pools, selections) = match kind.is_out() {
                true => ([engine, pool(layout)], [choice, Blocks]),
                false => ([pool(layout), engine], [Blocks, choice]),
            };
            let slowdown = TransferCase::new(meter, kind, pools, selections, TOKENS)?
                .beside(meter, &mut decode)?
                .slowdown;
            let name = format!("{kind:?}, {name}; decode {slowdown:.2}x");
            time(meter, kind, pools, selections)?.print(&name, target);
        }
    }
    Ok(())
}

fn pool(layout: Layout) -> Pool {
    Pool {
        layout,
        shape: LLAMA_8B,
    }
}

fn time(
    meter: &mut Meter,
    kind: TransferKind,
    pools: [Pool; 2],
    selections: [Selection; 2],
) -> Result<Row> {
    let case = TransferCase::new(meter, kind, pools, selections, TOKENS)?;
    let rust = case.time(meter)?;
    let bytes = case.bytes();
    Ok(Row {
        bytes,
        copy: meter.ceiling(kind, bytes)?,
        rust,
        c: [None; 2],
    })
}

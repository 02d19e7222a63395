//! The int8 format, against a plain copy of the same tokens as bf16.

use anyhow::Result;
use anywarp::kv::{Layout, PageFormat, Shape};
use anywarp_meter::Selection::Blocks;
use anywarp_meter::{Meter, Pool, TransferCase, TransferKind};

use crate::permutes::LLAMA_8B;
use crate::report::{Row, Target, heading};

const TOKENS: usize = 8192;

pub(crate) fn run(meter: &mut Meter) -> Result<()> {
    use TransferKind::{Offload, OnDevice, Onboard};

    heading("int8, counted in bf16 bytes, 8,192 tokens");
    let bus = Target::OfCopy(1.7);
    for (name, layout, heads, kinds, target) in [
        ("VLLM_LBHNC", Layout::VLLM_LBHNC, 8, [Offload, Onboard], bus),
        ("1 head", Layout::VLLM_LBHNC, 1, [Offload, Onboard], bus),
        ("SGLANG_NHD", Layout::SGLANG_NHD, 8, [Offload, Onboard], bus),
        ("VLLM_PAGED", Layout::VLLM_PAGED, 8, [Offload, Onboard], bus),
        (
            "VLLM_LBHNC",
            Layout::VLLM_LBHNC,
            8,
            [OnDevice; 2],
            Target::None,
        ),
    ] {
        let shape = Shape { heads, ..LLAMA_8B };
        let wide = Pool { layout, shape };
        let int8 = Pool {
            layout: Layout::VLLM_BLHNC.with_format(PageFormat::INT8),
            shape: shape.int8(),
        };
        let bytes = TOKENS / shape.block_size * shape.block_bytes();
        let ways = [("to", [wide, int8]), ("from", [int8, wide])];
        for (kind, (way, pools)) in kinds.into_iter().zip(ways) {
            let row = Row {
                bytes,
                rust: TransferCase::new(meter, kind, pools, [Blocks; 2], TOKENS)?.time(meter)?,
                copy: meter.ceiling(kind, bytes)?,
                c: [None; 2],
            };
            row.print(&format!("{kind:?}, {name} {way} int8"), target);
        }
    }
    Ok(())
}

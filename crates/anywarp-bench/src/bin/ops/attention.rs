//! Attention in bf16, with 32 heads of queries and 8 of keys.

use anyhow::Result;
use anywarp::kv::{Dtype, Layout, Shape};
use anywarp::ops::{
    self, Attention, AttentionResult, Mask, Matrix, MatrixMut, PagedBatch, Pages, Qkv, Sequences,
};
use anywarp::prelude::*;

use crate::{Bench, gigabytes_per_second, microseconds};

const HEADS: usize = 32;
const KEY_HEADS: usize = 8;

/// The backward pass counts as five products, and the forward pass as two.
pub(crate) fn forward_and_backward(bench: &Bench) -> Result<()> {
    let shapes: &[_] = match bench.options.small {
        true => &[(1, 16, 64, Mask::Causal)],
        false => &[
            (2, 8192, 128, Mask::Causal),
            (2, 8192, 128, Mask::Full),
            (8, 2048, 128, Mask::Causal),
            (32, 512, 128, Mask::Causal),
            (1, 1000, 128, Mask::Causal),
            (3, 3000, 128, Mask::Causal),
            (2, 8192, 64, Mask::Causal),
            (16, 1024, 64, Mask::Causal),
            (64, 197, 64, Mask::Full),
            (4, 4096, 80, Mask::Causal),
            (4, 4096, 96, Mask::Causal),
            (2, 4096, 256, Mask::Causal),
        ],
    };
    for &(sequences, tokens, head_dim, mask) in shapes {
        let (rows, wide, narrow) = (sequences * tokens, HEADS * head_dim, KEY_HEADS * head_dim);
        let joint = bench.random::<bf16>(rows * (2 * wide + 2 * narrow))?;
        let part = |start, columns| Matrix::new(joint.slice(rows * start..), rows, columns);
        let inputs = [
            part(0, wide)?,
            part(wide, narrow)?,
            part(wide + narrow, narrow)?,
        ];
        let inputs = Qkv::new(inputs, Sequences::Equal(sequences));
        let options = Attention::new(head_dim, mask);
        let (mut out, mut log_sums) = (bench.random(rows * wide)?, bench.random(HEADS * rows)?);
        let forward = bench.time(|stream| {
            let log_sums = MatrixMut::new(&mut log_sums, HEADS, rows)?;
            let out = MatrixMut::new(&mut out, rows, wide)?;
            Ok(ops::attention(
                stream,
                inputs,
                out,
                Some(log_sums),
                options,
            )?)
        })?;

        let result = AttentionResult {
            out: Matrix::new(&out, rows, wide)?,
            log_sums: Matrix::new(&log_sums, HEADS, rows)?,
            gradient: part(wide + 2 * narrow, wide)?,
        };
        let (mut of_queries, mut workspace) =
            (bench.random(rows * wide)?, bench.random(2 * HEADS * rows)?);
        let (mut of_keys, mut of_values) =
            (bench.random(rows * narrow)?, bench.random(rows * narrow)?);
        let backward = bench.time(|stream| {
            let gradients = [
                MatrixMut::new(&mut of_queries, rows, wide)?,
                MatrixMut::new(&mut of_keys, rows, narrow)?,
                MatrixMut::new(&mut of_values, rows, narrow)?,
            ];
            Ok(ops::attention_backward(
                stream,
                inputs,
                result,
                gradients,
                &mut workspace,
                options,
            )?)
        })?;

        let share = if mask == Mask::Causal { 0.5 } else { 1.0 };
        let teraflops = share * (4 * rows * tokens * wide) as f64 / 1e12;
        println!(
            "{sequences} x {tokens}, heads of {head_dim}, {mask:?}  forward {:.0} TFLOP/s  backward {:.0} TFLOP/s",
            teraflops / forward.as_secs_f64(),
            2.5 * teraflops / backward.as_secs_f64()
        );
    }
    Ok(())
}

/// The cache has blocks of 16 tokens, which are in random order.
pub(crate) fn decode(bench: &Bench) -> Result<()> {
    let shapes: &[_] = match bench.options.small {
        true => &[(2, 64, 128)],
        false => &[
            (64, 4096, 128),
            (8, 4096, 128),
            (1, 32_768, 128),
            (1, 1024, 128),
            (200, 700, 128),
            (48, 3000, 64),
            (48, 3000, 96),
            (24, 3000, 256),
        ],
    };
    for &(sequences, tokens, head_dim) in shapes {
        let shape = Shape {
            layers: 1,
            parts: 2,
            heads: KEY_HEADS,
            block_size: 16,
            head_dim,
            dtype: Dtype::Bf16,
        };
        let (device, columns) = (&bench.device, HEADS * shape.head_dim);
        let blocks = sequences * usize::div_ceil(tokens, shape.block_size);
        let bytes = sequences * tokens * shape.block_bytes() / shape.block_size;
        let pool = bench.random::<bf16>(blocks * shape.block_bytes() / size_of::<bf16>())?;
        let mut ids: Vec<_> = (0..blocks as u32).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut ids);
        let (ids, lengths) = (
            device.alloc_from(&ids)?,
            device.alloc_from(&vec![tokens as u32; sequences])?,
        );
        let (queries, mut out) = (
            bench.random(sequences * columns)?,
            bench.random(sequences * columns)?,
        );
        for (name, layout) in [
            ("VLLM_LBNHC", Layout::VLLM_LBNHC),
            ("FLASHINFER_HND", Layout::FLASHINFER_HND),
        ] {
            let batch = PagedBatch {
                pages: Pages::new(layout, shape, blocks, 0)?,
                block_tables: Matrix::new(&ids, sequences, blocks / sequences)?,
                lengths: lengths.slice(..),
                new_rows: Sequences::Equal(sequences),
            };
            let mut workspace = bench.random(ops::decode_workspace_len(device, batch, HEADS)?)?;
            let options = Attention::new(shape.head_dim, Mask::Causal);
            let time = bench.time(|stream| {
                let queries = Matrix::new(&queries, sequences, columns)?;
                let out = MatrixMut::new(&mut out, sequences, columns)?;
                Ok(ops::decode_attention(
                    stream,
                    queries,
                    &pool,
                    batch,
                    out,
                    &mut workspace,
                    options,
                )?)
            })?;
            let speed = gigabytes_per_second(bytes, time);
            println!(
                "{sequences} x {tokens}, heads of {head_dim}, {name}  {:.1} µs  {speed:.0} GB/s",
                microseconds(time)
            );
        }
    }
    Ok(())
}

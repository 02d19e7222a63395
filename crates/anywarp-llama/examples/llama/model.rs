//! The forward pass, over a paged cache.

use std::ops::Range;

use anywarp::kv::{Dtype, Layout, Shape};
use anywarp::ops::decode::{Product, Tokens, attend};
use anywarp::ops::{Matrix, MatrixMut, Pages};
use anywarp::prelude::*;
use anywarp::{Graph, Result};

use super::config::Config;
use super::weights::Weights;

pub(crate) const LAYOUT: Layout = Layout::VLLM_LBHNC;
pub(crate) const BLOCK_SIZE: usize = 16;
/// The tokens of a prompt that go through the layers together.
const CHUNK: usize = 32;

/// A model, and the state of one sequence. All of it is on the device, so a step needs no host.
pub(crate) struct Model {
    pub(crate) config: Config,
    weights: Weights,
    rotations: Buffer<f32>,

    pub(crate) pool: Buffer<bf16>,
    pub(crate) block_table: Buffer<u32>,
    /// The token at each position.
    pub(crate) history: Buffer<u32>,
    /// Those of the tokens in this pass.
    positions: Buffer<u32>,

    x: Buffer<bf16>,
    queries: Buffer<bf16>,
    attended: Buffer<bf16>,
    hidden: Buffer<bf16>,
    pub(crate) logits: Buffer<f32>,
}

impl Model {
    /// A model with room for this many tokens.
    pub(crate) fn new(
        device: &Device,
        config: Config,
        weights: Weights,
        tokens: usize,
    ) -> anyhow::Result<Self> {
        anyhow::ensure!(
            tokens as u64 <= config.window(),
            "{tokens} tokens exceed the sliding window"
        );
        let blocks = tokens.div_ceil(BLOCK_SIZE);
        let frequencies = config.frequencies()?;
        let mut rotations = Vec::new();
        for position in 0..tokens {
            let angles = frequencies.iter().map(|it| position as f32 * it);
            rotations.extend(angles.clone().map(f32::cos).chain(angles.map(f32::sin)));
        }
        let queries = config.num_attention_heads * config.head_dim();
        Ok(Self {
            rotations: device.alloc_from(&rotations)?,
            pool: device
                .alloc_zeros(blocks * block_shape(&config).block_bytes() / size_of::<bf16>())?,
            block_table: device.alloc_from(&Vec::from_iter(0..blocks as u32))?,
            history: device.alloc_zeros(tokens)?,
            positions: device.alloc_zeros(CHUNK)?,
            x: device.alloc_zeros(CHUNK * config.hidden_size)?,
            queries: device.alloc_zeros(CHUNK * queries)?,
            attended: device.alloc_zeros(CHUNK * queries)?,
            hidden: device.alloc_zeros(CHUNK * config.intermediate_size)?,
            logits: device.alloc_zeros(config.vocab_size)?,
            config,
            weights,
        })
    }

    /// Caches the keys and values of these positions of the history. The next step follows on from them.
    pub(crate) fn prefill(&mut self, stream: &Stream, positions: Range<u32>) -> Result<()> {
        for chunk in Vec::from_iter(positions.clone()).chunks(CHUNK) {
            stream.upload(chunk, self.positions.slice_mut(..chunk.len()))?;
            self.layers(stream, chunk.len())?;
        }
        stream.upload(&[positions.end], self.positions.slice_mut(..1))
    }

    /// A graph that adds the likeliest next token to the history each time that it is launched.
    pub(crate) fn capture_step(&mut self, device: &Device) -> Result<Graph> {
        device.capture(|stream| {
            self.layers(stream, 1)?;
            let Weights {
                embeddings,
                norm,
                head,
                ..
            } = &self.weights;
            let x = Matrix::new(&self.x, 1, self.config.hidden_size)?;
            let head = match head {
                Some(head) => head.weights()?,
                None => embeddings.matrix()?.into(),
            };
            Product::new(x, head)
                .after_rms_norm(&norm.data, self.config.rms_norm_eps)
                .store(
                    stream,
                    MatrixMut::new(&mut self.logits, 1, self.config.vocab_size)?,
                )?;
            advance::launch(stream, &self.logits, &mut self.history, &mut self.positions)
        })
    }

    fn layers(&mut self, stream: &Stream, rows: usize) -> Result<()> {
        let Self {
            config,
            weights,
            pool,
            ..
        } = self;
        let (blocks, epsilon) = (self.block_table.len(), config.rms_norm_eps);
        let tokens = Tokens {
            positions: self.positions.slice(..rows),
            block_tables: Matrix::new(&self.block_table, 1, blocks)?,
        };
        let rotations = Matrix::new(&self.rotations, self.history.len(), config.head_dim())?;
        let (mut x, mut hidden) = (
            rows_of(&mut self.x, rows)?,
            rows_of(&mut self.hidden, rows)?,
        );
        let (mut queries, mut attended) = (
            rows_of(&mut self.queries, rows)?,
            rows_of(&mut self.attended, rows)?,
        );

        let table = &weights.embeddings.data;
        embed::launch(
            stream,
            table,
            &self.history,
            &tokens.positions,
            &mut x.data_mut(),
        )?;
        for (index, layer) in weights.layers.iter().enumerate() {
            let pages = Pages::new(LAYOUT, block_shape(config), blocks, index)?;
            Product::new(x.as_matrix(), layer.qkv.weights()?)
                .after_rms_norm(&layer.attention_norm.data, epsilon)
                .rotate_and_append(stream, rotations, tokens, pages, pool, queries.reborrow())?;
            attend(
                stream,
                queries.as_matrix(),
                tokens,
                pages,
                pool,
                attended.reborrow(),
            )?;
            Product::new(attended.as_matrix(), layer.output.weights()?)
                .add_to(stream, x.reborrow())?;
            Product::new(x.as_matrix(), layer.gate_up.weights()?)
                .after_rms_norm(&layer.mlp_norm.data, epsilon)
                .swiglu(stream, hidden.reborrow())?;
            Product::new(hidden.as_matrix(), layer.down.weights()?).add_to(stream, x.reborrow())?;
        }
        Ok(())
    }
}

pub(crate) fn block_shape(config: &Config) -> Shape {
    Shape {
        layers: config.num_hidden_layers,
        parts: 2,
        heads: config.kv_heads(),
        block_size: BLOCK_SIZE,
        head_dim: config.head_dim(),
        dtype: Dtype::Bf16,
    }
}

fn rows_of(activations: &mut Buffer<bf16>, rows: usize) -> Result<MatrixMut<'_, bf16>> {
    let columns = activations.len() / CHUNK;
    Ok(MatrixMut::new(activations, rows, columns)?)
}

// These two kernels call `launch_dependents` and `grid_dependency_wait`, as the operators do. That is
// all it takes for a kernel to overlap with its neighbours.

#[gpu_kernel(block_size = 256, threads = x.len())]
fn embed(table: &[bf16], history: &[u32], positions: &[u32], x: &mut [bf16]) {
    launch_dependents();
    grid_dependency_wait();
    let (i, columns) = (
        (block_idx_x() * 256 + thread_idx_x()) as usize,
        x.len() / positions.len(),
    );
    if i < x.len() {
        let token = history[positions[i / columns]] as usize;
        x[i] = table[token * columns + i % columns];
    }
}

#[gpu_kernel(block_size = 1024, blocks = 1)]
fn advance(logits: &[f32], history: &mut [u32], positions: &mut [u32]) {
    grid_dependency_wait();
    let mut best = (f32::NEG_INFINITY, 0);
    #[unroll(32)]
    for i in (thread_idx_x()..logits.len() as u32).step_by(1024) {
        if logits[i] > best.0 {
            best = (logits[i], i);
        }
    }
    let greatest = block_reduce_max(best.0);
    let token = block_reduce_min(if best.0 == greatest { best.1 } else { u32::MAX });
    if thread_idx_x() == 0 {
        positions[0] += 1;
        history[positions[0]] = token;
    }
}

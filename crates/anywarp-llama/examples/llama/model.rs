//! A model and the state of its sequence, and the step that decodes one token.

use anywarp::kv::{Dtype, Layout, Shape};
use anywarp::ops::decode::Product;
use anywarp::ops::{self, Matrix, MatrixMut, PagedBatch, Pages, Sequences};
use anywarp::prelude::*;
use anywarp::{Graph, Result};

use super::config::Config;
use super::kernels::{advance, embed};
use super::weights::Weights;

pub(crate) const LAYOUT: Layout = Layout::VLLM_LBHNC;
pub(crate) const BLOCK_SIZE: usize = 16;

/// The sequence's state is all on the device, so a step needs nothing from the host.
pub(crate) struct Model {
    pub(crate) config: Config,
    pub(crate) weights: Weights,
    pub(crate) rotations: Buffer<f32>,
    pub(crate) pool: Buffer<bf16>,
    pub(crate) block_table: Buffer<u32>,
    /// The token at each position.
    pub(crate) history: Buffer<u32>,
    /// The tokens in the history, of which the next step reads the last.
    pub(crate) length: Buffer<u32>,
    pub(crate) logits: Buffer<f32>,
}

impl Model {
    /// A model with room for this many tokens.
    pub(crate) fn new(
        device: &Device,
        config: Config,
        weights: Weights,
        tokens: usize,
    ) -> Result<Self> {
        let blocks = tokens.div_ceil(BLOCK_SIZE);
        let pool_bytes = blocks * block_shape(&config).block_bytes();
        Ok(Self {
            rotations: device.alloc_from(&config.rope.rotations(tokens))?,
            pool: device.alloc_zeros(pool_bytes / size_of::<bf16>())?,
            block_table: device.alloc_from(&Vec::from_iter(0..blocks as u32))?,
            history: device.alloc_zeros(tokens)?,
            length: device.alloc_zeros(1)?,
            logits: device.alloc_zeros(config.vocab_size)?,
            config,
            weights,
        })
    }

    /// A graph that adds the likeliest next token to the history each time that it is launched.
    pub(crate) fn capture_step(&mut self, device: &Device) -> Result<Graph> {
        let Self {
            config,
            weights,
            pool,
            history,
            length,
            logits,
            ..
        } = self;
        let (table, epsilon) = (&self.block_table, config.rms_norm_eps);
        let rotations = Matrix::new(&self.rotations, history.len(), config.head_dim)?;
        let heads = config.num_attention_heads;
        let workspace = ops::decode_workspace_len(device, batch(config, table, length, 0)?, heads)?;

        // The graph keeps these alive.
        let mut x = device.alloc_zeros(config.hidden_size)?;
        let mut queries = device.alloc_zeros(config.query_len())?;
        let mut attended = device.alloc_zeros(config.query_len())?;
        let mut hidden = device.alloc_zeros(config.intermediate_size)?;
        let mut workspace = device.alloc_zeros(workspace)?;
        let mut token = device.alloc_zeros(1)?;
        device.capture(|stream| {
            let embeddings = &weights.embeddings.data;
            embed::launch(stream, embeddings, history, length, x.len(), &mut x)?;
            for (index, layer) in weights.layers.iter().enumerate() {
                let batch = batch(config, table, length, index)?;
                Product::new(row(&x)?, layer.qkv.weights()?)
                    .after_rms_norm(&layer.attention_norm.data, epsilon)
                    .rotate_and_append(stream, rotations, batch, pool, row_mut(&mut queries)?)?;
                ops::decode_attention(
                    stream,
                    row(&queries)?,
                    pool,
                    batch,
                    row_mut(&mut attended)?,
                    &mut workspace,
                    config.attention(),
                )?;
                Product::new(row(&attended)?, layer.output.weights()?)
                    .add_to(stream, row_mut(&mut x)?)?;
                Product::new(row(&x)?, layer.gate_up.weights()?)
                    .after_rms_norm(&layer.mlp_norm.data, epsilon)
                    .swiglu(stream, row_mut(&mut hidden)?)?;
                Product::new(row(&hidden)?, layer.down.weights()?)
                    .add_to(stream, row_mut(&mut x)?)?;
            }
            let head = match &weights.head {
                Some(head) => head.weights()?,
                None => weights.embeddings.matrix()?.into(),
            };
            Product::new(row(&x)?, head)
                .after_rms_norm(&weights.norm.data, epsilon)
                .store(stream, row_mut(logits)?)?;
            ops::argmax(stream, row(logits)?, &mut token)?;
            advance::launch(stream, &token, history, length)
        })
    }
}

/// One layer of the cache of one sequence.
pub(crate) fn batch<'a>(
    config: &Config,
    block_table: &'a Buffer<u32>,
    length: &'a Buffer<u32>,
    layer: usize,
) -> ops::Result<PagedBatch<'a>> {
    Ok(PagedBatch {
        pages: Pages::new(LAYOUT, block_shape(config), block_table.len(), layer)?,
        block_tables: Matrix::new(block_table, 1, block_table.len())?,
        lengths: length.slice(..),
        new_rows: Sequences::Equal(1),
    })
}

pub(crate) fn block_shape(config: &Config) -> Shape {
    Shape {
        layers: config.num_hidden_layers,
        parts: 2,
        heads: config.num_key_value_heads,
        block_size: BLOCK_SIZE,
        head_dim: config.head_dim,
        dtype: Dtype::Bf16,
    }
}

fn row<T: Float>(vector: &Buffer<T>) -> ops::Result<Matrix<'_, T>> {
    Matrix::new(vector, 1, vector.len())
}

fn row_mut<T: Float>(vector: &mut Buffer<T>) -> ops::Result<MatrixMut<'_, T>> {
    let len = vector.len();
    MatrixMut::new(vector, 1, len)
}

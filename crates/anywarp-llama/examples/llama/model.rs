//! A model and the state of its sequence, and the step that decodes one token.

use anywarp::kv::{Dtype, Layout, Shape};
use anywarp::ops::decode::{Product, Tokens, attend};
use anywarp::ops::{self, Matrix, MatrixMut, Pages};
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
    /// That of the token which the next step reads.
    pub(crate) position: Buffer<u32>,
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
        let pool_bytes = blocks * block_shape(&config).block_bytes();
        Ok(Self {
            rotations: device.alloc_from(&config.rope()?.rotations(tokens))?,
            pool: device.alloc_zeros(pool_bytes / size_of::<bf16>())?,
            block_table: device.alloc_from(&Vec::from_iter(0..blocks as u32))?,
            history: device.alloc_zeros(tokens)?,
            position: device.alloc_zeros(1)?,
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
            position,
            logits,
            ..
        } = self;
        let (blocks, epsilon) = (self.block_table.len(), config.rms_norm_eps);
        let rotations = Matrix::new(&self.rotations, history.len(), config.head_dim())?;
        let block_tables = Matrix::new(&self.block_table, 1, blocks)?;

        // The graph keeps these alive.
        let mut x = device.alloc_zeros(config.hidden_size)?;
        let mut queries = device.alloc_zeros(config.query_len())?;
        let mut attended = device.alloc_zeros(config.query_len())?;
        let mut hidden = device.alloc_zeros(config.intermediate_size)?;
        let mut token = device.alloc_zeros(1)?;
        device.capture(|stream| {
            let positions = position.slice(..);
            let tokens = Tokens {
                positions,
                block_tables,
            };
            embed::launch(
                stream,
                &weights.embeddings.data,
                history,
                &positions,
                &mut x,
            )?;
            for (index, layer) in weights.layers.iter().enumerate() {
                let pages = Pages::new(LAYOUT, block_shape(config), blocks, index)?;
                Product::new(row(&x)?, layer.qkv.weights()?)
                    .after_rms_norm(&layer.attention_norm.data, epsilon)
                    .rotate_and_append(
                        stream,
                        rotations,
                        tokens,
                        pages,
                        pool,
                        row_mut(&mut queries)?,
                    )?;
                attend(
                    stream,
                    row(&queries)?,
                    tokens,
                    pages,
                    pool,
                    row_mut(&mut attended)?,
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
            advance::launch(stream, &token, history, position)
        })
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

fn row<T: Float>(vector: &Buffer<T>) -> ops::Result<Matrix<'_, T>> {
    Matrix::new(vector, 1, vector.len())
}

fn row_mut<T: Float>(vector: &mut Buffer<T>) -> ops::Result<MatrixMut<'_, T>> {
    let len = vector.len();
    MatrixMut::new(vector, 1, len)
}

//! A model's weights on the device, from Hugging Face's files or made up.

use std::path::Path;

use anyhow::{Context, Result};
use anywarp::SliceMut;
use anywarp::ops::{self, Matrix, QuantisedMatrix, decode};
use anywarp::prelude::*;

use super::checkpoint::Checkpoint;
use super::config::Config;

pub(crate) struct Weights {
    pub(crate) embeddings: Tensor,
    pub(crate) layers: Vec<Layer>,
    pub(crate) norm: Tensor,
    /// Without one, the embeddings give the logits too.
    pub(crate) head: Option<Linear>,
}

pub(crate) struct Layer {
    pub(crate) attention_norm: Tensor,
    pub(crate) qkv: Linear,
    pub(crate) output: Linear,
    pub(crate) mlp_norm: Tensor,
    pub(crate) gate_up: Linear,
    pub(crate) down: Linear,
}

pub(crate) struct Tensor {
    pub(crate) data: Buffer<bf16>,
    columns: usize,
}

impl Tensor {
    pub(crate) fn matrix(&self) -> ops::Result<Matrix<'_, bf16>> {
        Matrix::new(
            &self.data,
            self.data.len() / self.columns.max(1),
            self.columns,
        )
    }
}

/// The weights of a product.
pub(crate) enum Linear {
    Dense(Tensor),
    Quantised(QuantisedMatrix),
}

impl Linear {
    pub(crate) fn weights(&self) -> ops::Result<decode::Weights<'_>> {
        Ok(match self {
            Self::Dense(tensor) => tensor.matrix()?.into(),
            Self::Quantised(matrix) => matrix.into(),
        })
    }
}

/// Fills in the tensor of this name, whose rows have this length.
pub(crate) type Source<'s> = &'s mut dyn FnMut(&str, usize, &mut SliceMut<bf16>) -> Result<()>;

impl Weights {
    pub(crate) fn new(device: &Device, config: &Config, source: Source) -> Result<Self> {
        // Tensors that multiply the same input are stacked, so that one kernel takes them all.
        let mut stack = |prefix: &str, parts: &[(&str, usize)], columns: usize| {
            let rows: usize = parts.iter().map(|(_, rows)| rows).sum();
            let mut data = device.stream().alloc(rows * columns)?;
            let mut rest = data.slice_mut(..);
            for (name, rows) in parts {
                let (mut part, after) = rest.split_at_mut(rows * columns);
                let name = format!("{prefix}{name}.weight");
                source(&name, columns, &mut part).with_context(|| format!("cannot load {name}"))?;
                rest = after;
            }
            anyhow::Ok(Tensor { data, columns })
        };
        let quantise = |tensor: &Tensor, bits| {
            QuantisedMatrix::quantise(device, tensor.matrix()?, bits).map(Linear::Quantised)
        };
        let linear = |tensor| match config.bits {
            Some(bits) => quantise(&tensor, bits),
            None => Ok(Linear::Dense(tensor)),
        };
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let (queries, keys) = (config.query_len(), config.key_len());
        let mut layers = Vec::new();
        for index in 0..config.num_hidden_layers {
            let [layer, attention, mlp] =
                ["", "self_attn.", "mlp."].map(|it| format!("model.layers.{index}.{it}"));
            layers.push(Layer {
                attention_norm: stack(&layer, &[("input_layernorm", 1)], hidden)?,
                qkv: linear(stack(
                    &attention,
                    &[("q_proj", queries), ("k_proj", keys), ("v_proj", keys)],
                    hidden,
                )?)?,
                output: linear(stack(&attention, &[("o_proj", hidden)], queries)?)?,
                mlp_norm: stack(&layer, &[("post_attention_layernorm", 1)], hidden)?,
                gate_up: linear(stack(
                    &mlp,
                    &[("gate_proj", inner), ("up_proj", inner)],
                    hidden,
                )?)?,
                down: linear(stack(&mlp, &[("down_proj", hidden)], inner)?)?,
            });
        }
        let embeddings = stack("model.", &[("embed_tokens", config.vocab_size)], hidden)?;
        let head = match (config.tie_word_embeddings, config.bits) {
            (true, None) => None,
            (true, Some(bits)) => Some(quantise(&embeddings, bits)?),
            (false, _) => Some(linear(stack(
                "",
                &[("lm_head", config.vocab_size)],
                hidden,
            )?)?),
        };
        Ok(Self {
            layers,
            embeddings,
            norm: stack("model.", &[("norm", 1)], hidden)?,
            head,
        })
    }

    pub(crate) fn read(device: &Device, config: &Config, folder: &Path) -> Result<Self> {
        let checkpoint = Checkpoint::open(folder)?;
        Self::new(device, config, &mut |name, columns, to| {
            let values = checkpoint.read(name, to.len() / columns, columns)?;
            Ok(device.stream().upload(&values, to)?)
        })
    }

    pub(crate) fn random(device: &Device, config: &Config) -> Result<Self> {
        let mut seed = 0;
        Self::new(device, config, &mut |name, columns, to| {
            seed += 1;
            let spread = (3.0 / columns as f32).sqrt();
            let mean = if name.contains("norm") { 1.0 } else { 0.0 };
            Ok(randomise::launch(device, to, seed, mean, spread)?)
        })
    }
}

#[gpu_kernel(block_size = 256, threads = x.len())]
fn randomise(x: &mut [bf16], seed: u64, mean: f32, spread: f32) {
    let i = block_idx_x() as usize * 256 + thread_idx_x() as usize;
    let mut hash = (seed << 40) + i as u64;
    for _ in 0..2 {
        hash = (hash ^ hash >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    if let Some(x) = x.get_mut(i) {
        *x = bf16::from_f32(mean + spread * (hash >> 32) as i32 as f32 / i32::MAX as f32);
    }
}

//! The pass over a prompt, whose tokens go through each layer together.

use std::ops::Range;

use anywarp::Result;
use anywarp::ops::{self, Gemm, Matrix, MatrixMut, Pairing};
use anywarp::prelude::*;

use super::kernels::{add, embed};
use super::model::{Model, batch};
use super::weights::Linear;

/// The most tokens in one pass, which bounds the activations' memory.
const CHUNK: usize = 2048;

impl Model {
    /// Caches the keys and values of these positions of the history. The next step follows on from them.
    pub(crate) fn prefill(&mut self, stream: &Stream, positions: Range<u32>) -> Result<()> {
        for chunk in Vec::from_iter(positions.clone()).chunks(CHUNK) {
            self.prefill_chunk(stream, chunk)?;
        }
        stream.upload(&[positions.end + 1], &mut self.length)
    }

    fn prefill_chunk(&mut self, stream: &Stream, positions: &[u32]) -> Result<()> {
        let Self {
            config,
            weights,
            pool,
            ..
        } = self;
        let rows = positions.len();
        let (head_dim, epsilon) = (config.head_dim, config.rms_norm_eps);
        let length = stream.alloc_from(&[positions[rows - 1] + 1])?;
        let positions = stream.alloc_from(positions)?;
        let rotations = Matrix::new(&self.rotations, self.history.len(), head_dim)?;

        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let (keys, values) = (config.query_len(), config.query_len() + config.key_len());
        let end = values + config.key_len();
        let widths = [width, width, end, keys, 2 * inner, inner];
        let [a, b, c, d, e, f] = widths.map(|columns| stream.alloc::<bf16>(rows * columns));
        let mut buffers = [a?, b?, c?, d?, e?, f?];
        let [
            mut x,
            mut scratch,
            mut qkv,
            mut attended,
            mut gate_up,
            mut hidden,
        ] = buffers.each_mut().map(|buffer| {
            let columns = buffer.len() / rows;
            MatrixMut::new(buffer, rows, columns).expect("it has these rows")
        });

        embed::launch(
            stream,
            &weights.embeddings.data,
            &self.history,
            &length,
            width,
            &mut x.data_mut(),
        )?;
        for (index, layer) in weights.layers.iter().enumerate() {
            let batch = batch(config, &self.block_table, &length, index)?;
            ops::rms_norm(
                stream,
                x.as_matrix(),
                &layer.attention_norm.data,
                scratch.reborrow(),
                epsilon,
            )?;
            linear(stream, &scratch, &layer.qkv, &mut qkv)?;
            let rotated = qkv.reborrow().block(0..rows, 0..values);
            ops::rope(
                stream,
                rotations,
                &positions,
                rotated,
                head_dim,
                Pairing::Halves,
            )?;
            let [q, k, v] =
                [0..keys, keys..values, values..end].map(|it| qkv.as_matrix().block(0..rows, it));
            ops::append(stream, k, v, batch, pool)?;
            ops::paged_attention(
                stream,
                q,
                pool,
                batch,
                attended.reborrow(),
                config.attention(),
            )?;
            linear(stream, &attended, &layer.output, &mut scratch)?;
            add::launch(stream, &scratch.as_matrix().data(), &mut x.data_mut())?;

            ops::rms_norm(
                stream,
                x.as_matrix(),
                &layer.mlp_norm.data,
                scratch.reborrow(),
                epsilon,
            )?;
            linear(stream, &scratch, &layer.gate_up, &mut gate_up)?;
            let [gate, up] =
                [0..inner, inner..2 * inner].map(|it| gate_up.as_matrix().block(0..rows, it));
            ops::swiglu(stream, gate, up, hidden.reborrow())?;
            linear(stream, &hidden, &layer.down, &mut scratch)?;
            add::launch(stream, &scratch.as_matrix().data(), &mut x.data_mut())?;
        }
        Ok(())
    }
}

fn linear(
    stream: &Stream,
    x: &MatrixMut<bf16>,
    weights: &Linear,
    out: &mut MatrixMut<bf16>,
) -> ops::Result<()> {
    let (x, out) = (x.as_matrix(), out.reborrow());
    match weights {
        Linear::Dense(weights) => {
            let options = Gemm {
                transpose_b: true,
                ..Gemm::default()
            };
            ops::gemm(stream, x, weights.matrix()?, out, options)
        }
        Linear::Quantised(weights) => ops::quantised_linear(stream, x, weights, None, out),
    }
}

//! Attention and its gradients against `f64`, on each family of kernels.

use std::ops::Range;

use anywarp::kv::{Dtype, Layout, Shape};
use anywarp::ops::{
    self, Attention, AttentionResult, Mask, Matrix, MatrixMut, PagedBatch, Pages, Qkv, Sequences,
};
use anywarp::prelude::*;
use anywarp::{Error, Result};

use crate::reference::{assert_close, cpu_as, in_each_way, random, rounding, widened};

#[derive(Clone, Copy, Debug)]
struct Case {
    /// The queries and the keys of each sequence.
    lengths: &'static [[usize; 2]],
    heads: [usize; 2],
    head_dim: usize,
    mask: Mask,
}

const fn case(
    lengths: &'static [[usize; 2]],
    heads: [usize; 2],
    head_dim: usize,
    mask: Mask,
) -> Case {
    Case {
        lengths,
        heads,
        head_dim,
        mask,
    }
}

const CASES: [Case; 7] = [
    case(&[[390, 390]], [2, 1], 128, Mask::Causal),
    case(&[[128, 128], [128, 128]], [2, 2], 64, Mask::Full),
    case(
        &[[3, 200], [0, 5], [140, 70], [9, 0], [1, 1]],
        [3, 1],
        40,
        Mask::Causal,
    ),
    case(&[[150, 420], [30, 30]], [2, 2], 96, Mask::Window(50)),
    case(&[[70, 135]], [2, 1], 256, Mask::Causal),
    case(&[[9, 20], [5, 3]], [4, 2], 21, Mask::Window(7)),
    case(&[[4, 6]], [1, 1], 300, Mask::Full),
];

/// The output, the logarithms of the denominators, and the three gradients.
struct Expected {
    out: Vec<f64>,
    log_sums: Vec<f64>,
    gradients: [Vec<f64>; 3],
}

impl Case {
    /// Side 0 is the queries, and side 1 the keys.
    fn starts(&self, side: usize) -> Vec<u32> {
        let ends = self.lengths.iter().scan(0, |end, lengths| {
            *end += lengths[side] as u32;
            Some(*end)
        });
        [0].into_iter().chain(ends).collect()
    }

    fn shape(&self, side: usize) -> (usize, usize) {
        (
            self.lengths.iter().map(|it| it[side]).sum(),
            self.heads[side] * self.head_dim,
        )
    }

    /// The queries, the keys, the values, and a gradient for the output.
    fn inputs<T: Half>(&self) -> [Vec<T>; 4] {
        [(1, 0), (2, 1), (3, 1), (4, 0)]
            .map(|(seed, side)| random(seed, self.shape(side).0 * self.shape(side).1))
    }

    /// The scale is large, so that the weights are far from even.
    fn options(&self) -> Attention {
        let usual = Attention::new(self.head_dim, self.mask);
        Attention {
            scale: 5.0 * usual.scale,
            ..usual
        }
    }

    fn seen(&self, query: usize, [queries, keys]: [usize; 2]) -> Range<usize> {
        let end = (query + keys + 1).saturating_sub(queries);
        match self.mask {
            Mask::Causal => 0..end,
            Mask::Window(size) => end.saturating_sub(size)..end,
            _ => 0..keys,
        }
    }

    fn expected<T: Half>(&self, inputs: &[Vec<T>; 4]) -> Expected {
        let [q, k, v, of_out] = inputs.each_ref().map(|it| widened(it));
        let (scale, dim, rows) = (
            f64::from(self.options().scale),
            self.head_dim,
            self.shape(0).0,
        );
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(&b[..dim]).map(|(a, b)| a * b).sum::<f64>();
        let add = |to: &mut [f64], factor: f64, from: &[f64]| {
            to.iter_mut()
                .zip(&from[..dim])
                .for_each(|(to, from)| *to += factor * from);
        };
        let (mut out, mut log_sums) = (vec![0.0; q.len()], vec![0.0; self.heads[0] * rows]);
        let mut gradients = [&q, &k, &v].map(|it| vec![0.0; it.len()]);
        let starts = self.starts(0).into_iter().zip(self.starts(1));
        for (&lengths, (first_query, first_key)) in self.lengths.iter().zip(starts) {
            for (query, head) in
                (0..lengths[0]).flat_map(|query| (0..self.heads[0]).map(move |head| (query, head)))
            {
                let row = first_query as usize + query;
                let own = (row * self.heads[0] + head) * dim;
                let key_head = head * self.heads[1] / self.heads[0];
                let others = self
                    .seen(query, lengths)
                    .map(|key| ((first_key as usize + key) * self.heads[1] + key_head) * dim);
                let weights: Vec<_> = others
                    .map(|at| (at, (scale * dot(&q[own..], &k[at..])).exp()))
                    .collect();
                let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
                log_sums[head * rows + row] = total.ln();
                for &(at, weight) in &weights {
                    add(&mut out[own..], weight / total, &v[at..]);
                }
                let delta = dot(&out[own..], &of_out[own..]);
                for &(at, weight) in &weights {
                    let of_score = scale * weight / total * (dot(&of_out[own..], &v[at..]) - delta);
                    add(&mut gradients[0][own..], of_score, &k[at..]);
                    add(&mut gradients[1][at..], of_score, &q[own..]);
                    add(&mut gradients[2][at..], weight / total, &of_out[own..]);
                }
            }
        }
        Expected {
            out,
            log_sums,
            gradients,
        }
    }

    fn matrix<'a, T: Half>(&self, side: usize, data: &'a Buffer<T>) -> ops::Result<Matrix<'a, T>> {
        Matrix::new(data, self.shape(side).0, self.shape(side).1)
    }

    fn sequences<'a>(&self, side: usize, starts: &'a Buffer<u32>) -> Sequences<'a> {
        match self
            .lengths
            .iter()
            .all(|it| it[side] == self.lengths[0][side])
        {
            true => Sequences::Equal(self.lengths.len()),
            false => Sequences::Ragged(starts.slice(..)),
        }
    }

    fn check<T: Half>(&self, device: &Device) -> Result<()> {
        println!("{self:?}");
        let inputs = self.inputs::<T>();
        let expected = self.expected(&inputs);
        let upload = |at: usize| device.alloc_from(&inputs[at]);
        let (q, k, v, of_out) = (upload(0)?, upload(1)?, upload(2)?, upload(3)?);
        let starts = [
            device.alloc_from(&self.starts(0))?,
            device.alloc_from(&self.starts(1))?,
        ];
        let qkv = Qkv {
            queries: self.matrix(0, &q)?,
            keys: self.matrix(1, &k)?,
            values: self.matrix(1, &v)?,
            query_rows: self.sequences(0, &starts[0]),
            key_rows: self.sequences(1, &starts[1]),
        };
        let ((rows, columns), (key_rows, key_columns)) = (self.shape(0), self.shape(1));
        let mut out = device.alloc_from(&nans(q.len()))?;
        let mut log_sums = device.alloc_from(&nans(rows * self.heads[0]))?;
        let to = (
            MatrixMut::new(&mut out, rows, columns)?,
            MatrixMut::new(&mut log_sums, self.heads[0], rows)?,
        );
        ops::attention(device, qkv, to.0, Some(to.1), self.options())?;
        assert_close(&out.to_host()?, &expected.out, 5.0 * rounding::<T>());
        assert_close(&log_sums.to_host()?, &expected.log_sums, 1e-4);

        let result = AttentionResult {
            out: self.matrix(0, &out)?,
            log_sums: Matrix::new(&log_sums, self.heads[0], rows)?,
            gradient: self.matrix(0, &of_out)?,
        };
        let unwritten = |len| device.alloc_from(&nans::<T>(len));
        let mut found = [
            unwritten(q.len())?,
            unwritten(k.len())?,
            unwritten(v.len())?,
        ];
        let [a, b, c] = &mut found;
        let gradients = [
            MatrixMut::new(a, rows, columns)?,
            MatrixMut::new(b, key_rows, key_columns)?,
            MatrixMut::new(c, key_rows, key_columns)?,
        ];
        let mut workspace = device.alloc_from(&nans(2 * log_sums.len()))?;
        ops::attention_backward(
            device,
            qkv,
            result,
            gradients,
            &mut workspace,
            self.options(),
        )?;
        for (found, expected) in found.iter().zip(&expected.gradients) {
            assert_close(&found.to_host()?, expected, 20.0 * rounding::<T>());
        }
        Ok(())
    }

    /// Appends all the keys to the second layer of a pool of NaNs, and attends to them there.
    fn check_paged<T: Half>(
        &self,
        device: &Device,
        layout: Layout,
        block_size: usize,
        dtype: Dtype,
    ) -> Result<()> {
        println!("{self:?} in {layout:?}");
        let inputs = self.inputs::<T>();
        let width = self
            .lengths
            .iter()
            .map(|it| it[1].div_ceil(block_size))
            .max()
            .unwrap_or(0)
            + 1;
        let blocks = width * self.lengths.len();
        let mut ids: Vec<_> = (0..blocks as u32).collect();
        fastrand::Rng::with_seed(5).shuffle(&mut ids);
        for (table, lengths) in ids.chunks_mut(width).zip(self.lengths) {
            table[lengths[1].div_ceil(block_size)..].fill(u32::MAX);
        }
        let shape = Shape {
            layers: 2,
            parts: 2,
            heads: self.heads[1],
            block_size,
            head_dim: self.head_dim,
            dtype,
        };
        let mut pool = device.alloc_from(&nans::<T>(blocks * shape.block_bytes() / 2))?;
        let lengths: Vec<_> = self.lengths.iter().map(|it| it[1] as u32).collect();
        let (ids, lengths) = (device.alloc_from(&ids)?, device.alloc_from(&lengths)?);
        let starts = [
            device.alloc_from(&self.starts(0))?,
            device.alloc_from(&self.starts(1))?,
        ];
        let upload = |at: usize| device.alloc_from(&inputs[at]);
        let (q, k, v) = (upload(0)?, upload(1)?, upload(2)?);
        let batch = PagedBatch {
            pages: Pages::new(layout, shape, blocks, 1)?,
            block_tables: Matrix::new(&ids, lengths.len(), width)?,
            lengths: lengths.slice(..),
            new_rows: self.sequences(1, &starts[1]),
        };
        ops::append(
            device,
            self.matrix(1, &k)?,
            self.matrix(1, &v)?,
            batch,
            &mut pool,
        )?;

        let batch = PagedBatch {
            new_rows: self.sequences(0, &starts[0]),
            ..batch
        };
        let (queries, (rows, columns)) = (self.matrix(0, &q)?, self.shape(0));
        let mut workspace = device.alloc_from(&nans(ops::decode_workspace_len(
            device,
            batch,
            self.heads[0],
        )?))?;
        let found = in_each_way(device, &nans::<T>(q.len()), |stream, out| {
            let out = MatrixMut::new(out, rows, columns)?;
            Ok(match self.lengths.iter().all(|it| it[0] == 1) {
                true => ops::decode_attention(
                    stream,
                    queries,
                    &pool,
                    batch,
                    out,
                    &mut workspace,
                    self.options(),
                ),
                false => ops::paged_attention(stream, queries, &pool, batch, out, self.options()),
            }?)
        })?;
        let expected = self.expected(&inputs).out;
        found
            .iter()
            .for_each(|found| assert_close(found, &expected, 5.0 * rounding::<T>()));
        Ok(())
    }
}

fn nans<T: Float>(len: usize) -> Vec<T> {
    vec![f32::NAN.cast(); len]
}

#[anywarp::test]
fn attention_and_its_gradients_match(device: Device) -> Result<()> {
    CASES
        .iter()
        .try_for_each(|case| case.check::<f16>(&device))?;
    CASES[2..6]
        .iter()
        .try_for_each(|case| case.check::<bf16>(&device))
}

/// There are more tiles than an H100 has multiprocessors, so blocks take several, or pairs of them.
#[anywarp::test]
fn a_block_may_take_several_tiles(device: Device) -> Result<()> {
    case(&[[3, 9]; 70], [4, 2], 8, Mask::Full).check::<f16>(&device)?;
    case(&[[130, 12]; 33], [8, 2], 8, Mask::Causal).check::<f16>(&device)?;
    case(&[[260, 20], [1, 9]], [44, 1], 8, Mask::Causal).check_paged::<f16>(
        &device,
        Layout::VLLM_LBNHC,
        16,
        Dtype::F16,
    )
}

#[anywarp::test]
fn a_paged_cache_is_attended_to(device: Device) -> Result<()> {
    CASES[2].check_paged::<bf16>(&device, Layout::VLLM_LBNHC, 16, Dtype::Bf16)?;
    CASES[3].check_paged::<f16>(&device, Layout::FLASHINFER_HND, 24, Dtype::F16)?;
    CASES[4].check_paged::<f16>(&device, Layout::UNIVERSAL, 1, Dtype::F16)?;
    CASES[5].check_paged::<bf16>(&device, Layout::SGLANG_NHD, 4, Dtype::Bf16)
}

const DECODE_CASES: [Case; 5] = [
    case(
        &[[1, 700], [1, 0], [1, 33], [1, 1]],
        [8, 2],
        128,
        Mask::Causal,
    ),
    case(&[[1, 300], [1, 17]], [11, 1], 40, Mask::Window(100)),
    case(&[[1, 90]], [2, 2], 200, Mask::Full),
    case(&[[1, 50], [1, 6]], [4, 2], 21, Mask::Causal),
    case(&[[1, 9000]], [1, 1], 64, Mask::Causal),
];

#[anywarp::test]
fn single_tokens_attend_to_a_paged_cache(device: Device) -> Result<()> {
    for case in DECODE_CASES {
        case.check_paged::<f16>(&device, Layout::VLLM_LBNHC, 16, Dtype::F16)?;
    }
    DECODE_CASES[0].check_paged::<bf16>(&device, Layout::FLASH_ATTENTION_HND, 5, Dtype::Bf16)
}

/// sm_86 has the least shared memory of the GPUs that use `mma`.
#[test]
fn gpus_without_wgmma_give_the_same() -> Result<()> {
    let device = cpu_as("sm_86")?;
    CASES[2..5]
        .iter()
        .try_for_each(|case| case.check::<f16>(&device))?;
    CASES[2].check_paged::<bf16>(&device, Layout::VLLM_LBNHC, 16, Dtype::Bf16)?;
    DECODE_CASES[1].check_paged::<bf16>(&device, Layout::VLLM_LBNHC, 16, Dtype::Bf16)?;

    let device = cpu_as("sm_75")?;
    case(&[[20, 30]], [2, 1], 64, Mask::Causal).check::<bf16>(&device)?;
    CASES[..4]
        .iter()
        .try_for_each(|case| case.check::<f16>(&device))?;
    CASES[3].check_paged::<f16>(&device, Layout::VLLM_LBNHC, 16, Dtype::F16)?;
    DECODE_CASES[0].check_paged::<bf16>(&device, Layout::VLLM_LBNHC, 16, Dtype::Bf16)?;
    DECODE_CASES[1].check_paged::<f16>(&device, Layout::VLLM_LBNHC, 16, Dtype::F16)
}

/// The paged operators that read are run in each way by the tests above.
#[anywarp::test]
fn they_work_in_a_capture_and_in_a_task(device: Device) -> Result<()> {
    let case = case(&[[20, 20]], [1, 1], 16, Mask::Causal);
    let inputs = case.inputs::<f16>();
    let [q, k, v, of_out] = inputs.each_ref().map(|it| device.alloc_from(it).unwrap());
    let parts = [
        case.matrix(0, &q)?,
        case.matrix(1, &k)?,
        case.matrix(1, &v)?,
    ];
    let qkv = Qkv::new(parts, Sequences::Equal(1));
    let shape = Shape {
        layers: 1,
        parts: 2,
        heads: 1,
        block_size: 20,
        head_dim: 16,
        dtype: Dtype::F16,
    };
    let (ids, lengths) = (device.alloc_from(&[0])?, device.alloc_from(&[20])?);
    let batch = PagedBatch {
        pages: Pages::new(Layout::BLOCKS_HND, shape, 1, 0)?,
        block_tables: Matrix::new(&ids, 1, 1)?,
        lengths: lengths.slice(..),
        new_rows: Sequences::Equal(1),
    };
    let (mut log_sums, mut workspace) = (device.alloc_zeros(20)?, device.alloc_zeros(40)?);

    // The output, the three gradients and a pool follow one another.
    let len = q.len();
    let results = in_each_way(&device, &nans::<f16>(6 * len), |stream, all| {
        let (out, rest) = all.slice_mut(..).split_at_mut(len);
        let (of_queries, rest) = rest.split_at_mut(len);
        let (of_keys, rest) = rest.split_at_mut(len);
        let (of_values, mut pool) = rest.split_at_mut(len);
        let matrix = |it| MatrixMut::new(it, 20, 16);
        let (mut out, mut log_sums) = (matrix(out)?, MatrixMut::new(&mut log_sums, 1, 20)?);
        ops::attention(
            stream,
            qkv,
            out.reborrow(),
            Some(log_sums.reborrow()),
            case.options(),
        )?;
        let result = AttentionResult {
            out: out.as_matrix(),
            log_sums: log_sums.as_matrix(),
            gradient: case.matrix(0, &of_out)?,
        };
        let gradients = [matrix(of_queries)?, matrix(of_keys)?, matrix(of_values)?];
        ops::attention_backward(
            stream,
            qkv,
            result,
            gradients,
            &mut workspace,
            case.options(),
        )?;
        Ok(ops::append(stream, qkv.keys, qkv.values, batch, &mut pool)?)
    })?;
    let Expected { out, gradients, .. } = case.expected(&inputs);
    for found in results {
        for (found, expected) in found.chunks(len).zip([&out].into_iter().chain(&gradients)) {
            assert_close(found, expected, 20.0 * rounding::<f16>());
        }
        assert_eq!(found[4 * len..], inputs[1..3].concat());
    }
    Ok(())
}

#[anywarp::test]
fn shapes_that_disagree_are_refused(device: Device) -> Result<()> {
    let (x, mut out) = (
        device.alloc_zeros::<f16>(6 * 24)?,
        device.alloc_zeros(6 * 24)?,
    );
    let mut refusal = |key_columns, sequences, options| -> Result<String> {
        let (queries, keys) = (Matrix::new(&x, 6, 24)?, Matrix::new(&x, 6, key_columns)?);
        let inputs = Qkv::new([queries, keys, keys], Sequences::Equal(sequences));
        let result = ops::attention(
            &device,
            inputs,
            MatrixMut::new(&mut out, 6, 24)?,
            None,
            options,
        );
        Ok(result.unwrap_err().to_string())
    };
    let options = Attention::new(8, Mask::Causal);
    assert!(refusal(16, 2, options)?.contains("the queries' 24 a multiple of those"));
    assert!(refusal(8, 4, options)?.contains("6 rows are not 4 equal sequences"));
    assert!(refusal(8, 2, Attention::new(0, Mask::Full))?.contains("whole heads of 0"));
    assert!(refusal(8, 2, Attention::new(8, Mask::Window(0)))?.contains("at least one token"));
    assert!(
        refusal(
            8,
            2,
            Attention {
                scale: -1.0,
                ..options
            }
        )?
        .contains("the scale")
    );
    Ok(())
}

#[anywarp::test]
fn bad_tables_and_lengths_are_panics(device: Device) -> Result<()> {
    let shape = Shape {
        layers: 1,
        parts: 2,
        heads: 1,
        block_size: 4,
        head_dim: 8,
        dtype: Dtype::F16,
    };
    let (pool, queries) = (device.alloc_zeros::<f16>(2 * 64)?, device.alloc_zeros(16)?);
    let failure = |ids: [u32; 2], length: u32, starts: [u32; 2]| -> Result<String> {
        let (ids, lengths, starts) = (
            device.alloc_from(&ids)?,
            device.alloc_from(&[length])?,
            device.alloc_from(&starts)?,
        );
        let batch = PagedBatch {
            pages: Pages::new(Layout::VLLM_LBNHC, shape, 2, 0)?,
            block_tables: Matrix::new(&ids, 1, 2)?,
            lengths: lengths.slice(..),
            new_rows: Sequences::Ragged(starts.slice(..)),
        };
        let mut out = device.alloc_zeros(16)?;
        let (queries, to) = (
            Matrix::new(&queries, 2, 8)?,
            MatrixMut::new(&mut out, 2, 8)?,
        );
        ops::paged_attention(
            &device,
            queries,
            &pool,
            batch,
            to,
            Attention::new(8, Mask::Causal),
        )?;
        let error = device.synchronize().unwrap_err();
        assert!(matches!(error, Error::Kernel(_)), "{error}");
        Ok(error.to_string())
    };
    let (ids, lengths) = (device.alloc_from(&[0, 2])?, device.alloc_from(&[5])?);
    let batch = PagedBatch {
        pages: Pages::new(Layout::VLLM_LBNHC, shape, 2, 0)?,
        block_tables: Matrix::new(&ids, 1, 2)?,
        lengths: lengths.slice(..),
        new_rows: Sequences::Equal(1),
    };
    let (mut out, mut workspace) = (device.alloc_zeros(8)?, device.alloc_zeros(0)?);
    let (query, to) = (
        Matrix::new(&queries, 1, 8)?,
        MatrixMut::new(&mut out, 1, 8)?,
    );
    let options = Attention::new(8, Mask::Causal);
    ops::decode_attention(&device, query, &pool, batch, to, &mut workspace, options)?;
    let error = device.synchronize().unwrap_err().to_string();
    assert!(error.contains("a block id is outside the pool"), "{error}");

    assert!(failure([0, 2], 5, [0, 2])?.contains("a block id is outside the pool"));
    assert!(failure([0, 1], 9, [0, 2])?.contains("longer than its block table"));
    assert!(failure([0, 1], 5, [0, 3])?.contains("must ascend"));
    Ok(())
}

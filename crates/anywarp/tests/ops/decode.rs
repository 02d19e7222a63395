//! The fused operators of a decode step.

use anywarp::Result;
use anywarp::kv::{Dtype, Layout, Shape};
use anywarp::ops::decode::{Product, Tokens, attend};
use anywarp::ops::{Bits, Error, Matrix, MatrixMut, Pages, QuantisedMatrix};
use anywarp::prelude::*;

use crate::quantised::quantise;
use crate::reference::{assert_close, in_each_way, random, rounding, widened};

const EPSILON: f32 = 1e-2;

/// Activations, weights and gains, on both sides.
struct Operands {
    rows: usize,
    outputs: usize,
    columns: usize,
    /// The activations, the weights and the gains.
    on_device: [Buffer<bf16>; 3],
    quantised: Option<QuantisedMatrix>,
    is_normalised: bool,
    /// The product, in rows.
    expected: Vec<f64>,
}

impl Operands {
    fn new(device: &Device, shape: [usize; 3], is_normalised: bool) -> Result<Self> {
        Self::with_bits(device, shape, is_normalised, None)
    }

    fn with_bits(
        device: &Device,
        [rows, outputs, columns]: [usize; 3],
        is_normalised: bool,
        bits: Option<Bits>,
    ) -> Result<Self> {
        let values = [(1, rows), (2, outputs), (3, 1)]
            .map(|(seed, rows)| random::<bf16>(seed, rows * columns));
        let [x, mut weights, gains] = values.each_ref().map(|it| widened(it));
        let mut quantised = None;
        if let Some(bits) = bits {
            let (matrix, exact) = quantise(device, &values[1], columns, bits)?;
            (quantised, weights) = (Some(matrix), exact);
        }
        let mut expected = Vec::new();
        for x in x.chunks(columns) {
            let mean_square = x.iter().map(|it| it * it).sum::<f64>() / columns as f64;
            let input = |at: usize| match is_normalised {
                true => x[at] * gains[at] / (mean_square + f64::from(EPSILON)).sqrt(),
                false => x[at],
            };
            let dot = |row: &[f64]| (0..columns).map(|at| row[at] * input(at)).sum::<f64>();
            expected.extend(weights.chunks(columns).map(dot));
        }
        let [x, weights, gains] = values.map(|it| device.alloc_from(&it));
        Ok(Self {
            rows,
            outputs,
            columns,
            on_device: [x?, weights?, gains?],
            quantised,
            is_normalised,
            expected,
        })
    }

    fn product(&self) -> Result<Product<'_>> {
        let [x, weights, gains] = &self.on_device;
        let x = Matrix::new(x, self.rows, self.columns)?;
        let product = match &self.quantised {
            Some(weights) => Product::new(x, weights),
            None => Product::new(x, Matrix::new(weights, self.outputs, self.columns)?),
        };
        Ok(match self.is_normalised {
            true => product.after_rms_norm(gains, EPSILON),
            false => product,
        })
    }
}

/// The gains are applied in `bf16`, and the result is rounded to it.
fn tolerance() -> f64 {
    4.0 * rounding::<bf16>()
}

#[anywarp::test]
fn products_of_any_shape_are_stored_and_added(device: Device) -> Result<()> {
    // Rows of one warp, of several, of more than a block holds at once, and unaligned ones.
    for shape in [
        [1, 1, 1],
        [3, 37, 64],
        [1, 18, 2056],
        [2, 5, 9000],
        [2, 7, 1031],
        [0, 4, 8],
        [1, 8195, 8],
    ] {
        let kinds = [None, Some(Bits::Four), Some(Bits::Eight)];
        for (is_normalised, bits) in kinds.into_iter().flat_map(|it| [(false, it), (true, it)]) {
            let operands = Operands::with_bits(&device, shape, is_normalised, bits)?;
            let [rows, outputs, _] = shape;
            let stored = in_each_way(&device, &vec![f32::NAN; rows * outputs], |stream, out| {
                Ok(operands
                    .product()?
                    .store(stream, MatrixMut::new(out, rows, outputs)?)?)
            })?;
            let precision = if is_normalised { tolerance() } else { 1e-4 };
            stored
                .iter()
                .for_each(|it| assert_close(it, &operands.expected, precision));

            // The element after each row must stay as it is.
            let initial = random::<bf16>(4, rows * (outputs + 1));
            let mut expected = widened(&initial);
            for (at, term) in operands.expected.iter().enumerate() {
                expected[at + at / outputs] += term;
            }
            let sums = in_each_way(&device, &initial, |stream, sum| {
                let sum = MatrixMut::with_stride(sum, rows, outputs, outputs + 1)?;
                Ok(operands.product()?.add_to(stream, sum)?)
            })?;
            sums.iter()
                .for_each(|it| assert_close(it, &expected, tolerance()));
        }
    }
    Ok(())
}

#[anywarp::test]
fn swiglu_pairs_the_halves_of_the_weights(device: Device) -> Result<()> {
    for ([rows, half, columns], bits) in [
        ([1, 21, 72], None),
        ([2, 3, 13], None),
        ([2, 48, 1100], Some(Bits::Eight)),
        ([1, 4096, 16], Some(Bits::Four)),
    ] {
        let operands = Operands::with_bits(&device, [rows, 2 * half, columns], true, bits)?;
        let gated = |row: &[f64]| {
            Vec::from_iter((0..half).map(|at| row[at] / (1.0 + (-row[at]).exp()) * row[half + at]))
        };
        let expected: Vec<_> = operands.expected.chunks(2 * half).flat_map(gated).collect();
        let found = in_each_way(&device, &vec![bf16::NAN; rows * half], |stream, out| {
            Ok(operands
                .product()?
                .swiglu(stream, MatrixMut::new(out, rows, half)?)?)
        })?;
        found
            .iter()
            .for_each(|it| assert_close(it, &expected, 2.0 * tolerance()));
    }
    Ok(())
}

const BLOCK_SIZE: usize = 5;
const KV_HEADS: usize = 2;
const HEADS: usize = 6;

/// The second layer of a pool in the order of blocks, layers, parts, heads and tokens.
struct Cache {
    head_dim: usize,
    positions: Vec<u32>,
    /// Each sequence's blocks alternate with the others', backwards.
    tables: Vec<u32>,
    on_device: [Buffer<u32>; 2],
}

impl Cache {
    fn new(device: &Device, head_dim: usize, positions: &[u32]) -> Result<Self> {
        let (rows, each) = (positions.len() as u32, positions[0] / BLOCK_SIZE as u32 + 1);
        let table = |row| (0..each).rev().map(move |block| block * rows + row);
        let tables: Vec<_> = (0..rows).flat_map(table).collect();
        let on_device = [device.alloc_from(positions)?, device.alloc_from(&tables)?];
        Ok(Self {
            head_dim,
            positions: positions.into(),
            tables,
            on_device,
        })
    }

    fn len(&self) -> usize {
        self.tables.len() * 4 * KV_HEADS * BLOCK_SIZE * self.head_dim
    }

    fn pages(&self) -> Result<Pages> {
        let shape = Shape {
            layers: 2,
            parts: 2,
            heads: KV_HEADS,
            block_size: BLOCK_SIZE,
            head_dim: self.head_dim,
            dtype: Dtype::Bf16,
        };
        Ok(Pages::new(Layout::BLOCKS_HND, shape, self.tables.len(), 1)?)
    }

    fn tokens(&self) -> Result<Tokens<'_>> {
        let ([positions, tables], rows) = (&self.on_device, self.positions.len());
        Ok(Tokens {
            positions: positions.slice(..),
            block_tables: Matrix::new(tables, rows, tables.len() / rows)?,
        })
    }

    fn head(
        &self,
        row: usize,
        position: usize,
        part: usize,
        head: usize,
    ) -> std::ops::Range<usize> {
        let block =
            self.tables[row * self.tables.len() / self.positions.len() + position / BLOCK_SIZE];
        let page = (block as usize * 2 + 1) * 2 + part;
        let start = ((page * KV_HEADS + head) * BLOCK_SIZE + position % BLOCK_SIZE) * self.head_dim;
        start..start + self.head_dim
    }
}

#[anywarp::test]
fn heads_are_rotated_and_appended(device: Device) -> Result<()> {
    for (head_dim, bits) in [(16, None), (6, None), (64, Some(Bits::Four))] {
        let cache = Cache::new(&device, head_dim, &[12, 0, 5])?;
        let (rows, half, width) = (3, head_dim / 2, HEADS * head_dim);
        let shape = [rows, width + 2 * KV_HEADS * head_dim, 40];
        let operands = Operands::with_bits(&device, shape, true, bits)?;
        let rotations = random::<f32>(5, 13 * head_dim);

        // The queries come first, and then the pool.
        let initial = random::<bf16>(6, rows * width + cache.len());
        let mut expected = widened(&initial);
        let (queries, pool) = expected.split_at_mut(rows * width);
        for (index, values) in operands.expected.chunks(head_dim).enumerate() {
            let (row, head) = (
                index / (HEADS + 2 * KV_HEADS),
                index % (HEADS + 2 * KV_HEADS),
            );
            let position = cache.positions[row] as usize;
            let to = match head.checked_sub(HEADS) {
                None => &mut queries[row * width + head * head_dim..][..head_dim],
                Some(head) => {
                    &mut pool[cache.head(row, position, head / KV_HEADS, head % KV_HEADS)]
                }
            };
            to.copy_from_slice(values);
            for at in (0..half).filter(|_| head < HEADS + KV_HEADS) {
                let [cos, sin] =
                    [at, half + at].map(|at| f64::from(rotations[position * head_dim + at]));
                to[at] = values[at] * cos - values[half + at] * sin;
                to[half + at] = values[half + at] * cos + values[at] * sin;
            }
        }

        let rotations = device.alloc_from(&rotations)?;
        let rotations = Matrix::new(&rotations, 13, head_dim)?;
        let found = in_each_way(&device, &initial, |stream, out| {
            let (queries, mut pool) = out.slice_mut(..).split_at_mut(rows * width);
            let queries = MatrixMut::new(queries, rows, width)?;
            let (product, tokens) = (operands.product()?, cache.tokens()?);
            Ok(product.rotate_and_append(
                stream,
                rotations,
                tokens,
                cache.pages()?,
                &mut pool,
                queries,
            )?)
        })?;
        found
            .iter()
            .for_each(|it| assert_close(it, &expected, 2.0 * tolerance()));
    }
    Ok(())
}

#[anywarp::test]
fn each_token_attends_to_its_own_sequence(device: Device) -> Result<()> {
    for (head_dim, longest) in [(64, 300), (128, 70), (80, 9), (256, 33), (5, 40)] {
        let cache = Cache::new(&device, head_dim, &[longest, 0, 7])?;
        let (rows, width) = (3, HEADS * head_dim);
        let queries: Vec<bf16> = random::<f32>(7, rows * width)
            .into_iter()
            .map(|it| (6.0 * it).cast())
            .collect();
        let pool = random::<bf16>(8, cache.len());
        let wide_pool = widened(&pool);
        let mut expected = Vec::new();
        for (index, query) in widened(&queries).chunks(head_dim).enumerate() {
            let (row, head) = (index / HEADS, index % HEADS / (HEADS / KV_HEADS));
            let (mut sums, mut total) = (vec![0.0; head_dim], 0.0);
            for position in 0..=cache.positions[row] as usize {
                let [key, value] =
                    [0, 1].map(|part| &wide_pool[cache.head(row, position, part, head)]);
                let score: f64 = query.iter().zip(key).map(|(a, b)| a * b).sum();
                let weight = (score / (head_dim as f64).sqrt()).exp();
                total += weight;
                sums.iter_mut()
                    .zip(value)
                    .for_each(|(sum, value)| *sum += weight * value);
            }
            expected.extend(sums.iter().map(|sum| sum / total));
        }

        let (queries, pool) = (device.alloc_from(&queries)?, device.alloc_from(&pool)?);
        let queries = Matrix::new(&queries, rows, width)?;
        let found = in_each_way(&device, &vec![bf16::NAN; rows * width], |stream, out| {
            let out = MatrixMut::new(out, rows, width)?;
            Ok(attend(
                stream,
                queries,
                cache.tokens()?,
                cache.pages()?,
                &pool,
                out,
            )?)
        })?;
        found
            .iter()
            .for_each(|it| assert_close(it, &expected, 1.1 * rounding::<bf16>()));
    }
    Ok(())
}

#[anywarp::test]
fn mismatches_are_refused(device: Device) -> Result<()> {
    let operands = Operands::new(&device, [1, 6, 8], false)?;
    let mut out = device.alloc_zeros(HEADS * 8)?;
    let error = operands
        .product()?
        .swiglu(&device, MatrixMut::new(&mut out, 1, 4)?);
    assert!(matches!(
        error,
        Err(Error::Shape {
            expected: 8,
            found: 6,
            ..
        })
    ));

    let operands = Operands::with_bits(&device, [1, 6, 8], false, Some(Bits::Four))?;
    let error = (operands.product()?).swiglu(&device, MatrixMut::new(&mut out, 1, 3)?);
    assert!(matches!(error, Err(Error::Argument { .. })));

    let cache = Cache::new(&device, 8, &[3])?;
    let (queries, pool) = (
        device.alloc_zeros(HEADS * 8)?,
        device.alloc_zeros(cache.len())?,
    );
    let mut attend_in = |pool: anywarp::Slice<bf16>| -> Result<()> {
        let (queries, out) = (
            Matrix::new(&queries, 1, HEADS * 8)?,
            MatrixMut::new(&mut out, 1, HEADS * 8)?,
        );
        Ok(attend(
            &device,
            queries,
            cache.tokens()?,
            cache.pages()?,
            &pool,
            out,
        )?)
    };
    let error = attend_in(pool.slice(1..)).unwrap_err().to_string();
    assert_eq!(
        error,
        "decode::attend: the pool must have 320 elements, but has 319"
    );
    Ok(())
}

#[anywarp::test]
fn a_block_outside_the_pool_is_a_panic(device: Device) -> Result<()> {
    let mut cache = Cache::new(&device, 8, &[3])?;
    device.stream().upload(&[1], &mut cache.on_device[1])?;
    let [queries, pool, mut out] =
        [HEADS * 8, cache.len(), HEADS * 8].map(|len| device.alloc_zeros(len).unwrap());
    let (queries, out) = (
        Matrix::new(&queries, 1, HEADS * 8)?,
        MatrixMut::new(&mut out, 1, HEADS * 8)?,
    );
    attend(
        &device,
        queries,
        cache.tokens()?,
        cache.pages()?,
        &pool,
        out,
    )?;
    let error = device.synchronize().unwrap_err().to_string();
    assert!(error.contains("a block id is outside the pool"), "{error}");
    Ok(())
}

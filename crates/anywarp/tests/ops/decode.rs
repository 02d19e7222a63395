//! The fused operators of a decode step.

use anywarp::Result;
use anywarp::kv::{Dtype, Layout, Shape};
use anywarp::ops::decode::Product;
use anywarp::ops::{Bits, Error, Matrix, MatrixMut, PagedBatch, Pages, QuantisedMatrix, Sequences};
use anywarp::prelude::*;

use crate::quantised::quantise;
use crate::reference::{assert_close, cpu_as, in_each_way, random, rounding, widened};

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
    swiglus(device)
}

fn swiglus(device: Device) -> Result<()> {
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
    lengths: Vec<u32>,
    /// Each sequence's blocks alternate with the others', backwards.
    tables: Vec<u32>,
    on_device: [Buffer<u32>; 2],
}

impl Cache {
    fn new(device: &Device, head_dim: usize, lengths: &[u32]) -> Result<Self> {
        let (rows, each) = (lengths.len() as u32, lengths[0].div_ceil(BLOCK_SIZE as u32));
        let table = |row| (0..each).rev().map(move |block| block * rows + row);
        let tables: Vec<_> = (0..rows).flat_map(table).collect();
        let on_device = [device.alloc_from(lengths)?, device.alloc_from(&tables)?];
        Ok(Self {
            head_dim,
            lengths: lengths.into(),
            tables,
            on_device,
        })
    }

    fn len(&self) -> usize {
        self.tables.len() * 4 * KV_HEADS * BLOCK_SIZE * self.head_dim
    }

    fn batch(&self) -> Result<PagedBatch<'_>> {
        let shape = Shape {
            layers: 2,
            parts: 2,
            heads: KV_HEADS,
            block_size: BLOCK_SIZE,
            head_dim: self.head_dim,
            dtype: Dtype::Bf16,
        };
        let ([lengths, tables], rows) = (&self.on_device, self.lengths.len());
        Ok(PagedBatch {
            pages: Pages::new(Layout::BLOCKS_HND, shape, tables.len(), 1)?,
            lengths: lengths.slice(..),
            new_rows: Sequences::Equal(rows),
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
            self.tables[row * self.tables.len() / self.lengths.len() + position / BLOCK_SIZE];
        let page = (block as usize * 2 + 1) * 2 + part;
        let start = ((page * KV_HEADS + head) * BLOCK_SIZE + position % BLOCK_SIZE) * self.head_dim;
        start..start + self.head_dim
    }
}

#[anywarp::test]
fn heads_are_rotated_and_appended(device: Device) -> Result<()> {
    appends(device)
}

/// All the products have the same kernels, and differ only in their last step.
#[test]
fn sm_75_gives_the_same() -> Result<()> {
    swiglus(cpu_as("sm_75")?)?;
    appends(cpu_as("sm_75")?)
}

fn appends(device: Device) -> Result<()> {
    for (head_dim, bits) in [(16, None), (6, None), (64, Some(Bits::Four))] {
        let cache = Cache::new(&device, head_dim, &[13, 1, 0, 6])?;
        let (rows, half, width) = (4, head_dim / 2, HEADS * head_dim);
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
            let Some(position) = (cache.lengths[row] as usize).checked_sub(1) else {
                queries[row * width..][..width].fill(0.0);
                continue;
            };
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
            let (product, batch) = (operands.product()?, cache.batch()?);
            Ok(product.rotate_and_append(stream, rotations, batch, &mut pool, queries)?)
        })?;
        found
            .iter()
            .for_each(|it| assert_close(it, &expected, 2.0 * tolerance()));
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
    assert_eq!(
        append_to(&device, &cache, cache.len() - 1)
            .unwrap_err()
            .to_string(),
        "Product::rotate_and_append: the pool must have 320 elements, but has 319"
    );
    Ok(())
}

/// Appends one token with heads of 8 to a new pool.
fn append_to(device: &Device, cache: &Cache, pool_len: usize) -> Result<()> {
    let operands = Operands::new(device, [1, (HEADS + 2 * KV_HEADS) * 8, 8], false)?;
    let rotations = device.alloc_zeros(3 * 8)?;
    let (mut pool, mut queries) = (
        device.alloc_zeros(pool_len)?,
        device.alloc_zeros(HEADS * 8)?,
    );
    let (rotations, queries) = (
        Matrix::new(&rotations, 3, 8)?,
        MatrixMut::new(&mut queries, 1, HEADS * 8)?,
    );
    (operands.product()?).rotate_and_append(
        device,
        rotations,
        cache.batch()?,
        &mut pool,
        queries,
    )?;
    device.synchronize()
}

#[anywarp::test]
fn a_block_outside_the_pool_is_a_panic(device: Device) -> Result<()> {
    let mut cache = Cache::new(&device, 8, &[3])?;
    device.stream().upload(&[1], &mut cache.on_device[1])?;
    let error = append_to(&device, &cache, cache.len())
        .unwrap_err()
        .to_string();
    assert!(error.contains("a block id is outside the pool"), "{error}");
    Ok(())
}

//! Norms, softmax, SwiGLU and RoPE.

use anywarp::ops::{self, Llama3Scaling, Matrix, MatrixMut, Pairing, Rope};
use anywarp::prelude::*;
use anywarp::{Result, Slice, SliceMut};

use crate::reference::{assert_close, cpu_as, in_each_way, random, rounding, widened};

/// The rows and the columns of a matrix, and how far its memory is from the usual.
#[derive(Clone, Copy, Debug)]
struct Case {
    rows: usize,
    columns: usize,
    /// The elements before the first row of the input, and of the output.
    offsets: [usize; 2],
    /// The elements between two rows.
    gap: usize,
}

/// They reach each size of team, several blocks to a row, tiles of short rows, and each kind of
/// misalignment.
fn cases() -> impl Iterator<Item = Case> {
    let plain = [
        (1, 1),
        (70, 3),
        (33, 64),
        (9, 1001),
        (3, 2048),
        (3, 8192),
        (2, 9000),
        (2, 20_001),
        (2, 40_003),
        (9000, 72),
        (7000, 10),
        (2100, 32),
    ];
    let plain = plain.map(|(rows, columns)| (rows, columns, [0, 0], 0));
    let awkward = [
        (5, 300, [3, 3], 8),
        (5, 4099, [1, 6], 2),
        (3, 256, [0, 0], 64),
        (9, 25, [2, 7], 0),
        (3, 40_003, [0, 5], 0),
        (600, 121, [3, 6], 0),
        (0, 5, [0, 0], 0),
        (4, 0, [0, 0], 0),
    ];
    plain
        .into_iter()
        .chain(awkward)
        .map(|(rows, columns, offsets, gap)| Case {
            rows,
            columns,
            offsets,
            gap,
        })
}

impl Case {
    fn stride(self) -> usize {
        self.columns + self.gap
    }

    /// Enough elements for either matrix.
    fn len(self) -> usize {
        8 + self.rows * self.stride()
    }

    fn input<T: Float>(self, data: &Buffer<T>) -> Result<Matrix<'_, T>> {
        let data = data.slice(self.offsets[0]..);
        Ok(Matrix::with_stride(
            data,
            self.rows,
            self.columns,
            self.stride(),
        )?)
    }

    fn output<'a, T: Float>(self, data: &'a mut SliceMut<T>) -> Result<MatrixMut<'a, T>> {
        let data = data.slice_mut(self.offsets[1]..);
        Ok(MatrixMut::with_stride(
            data,
            self.rows,
            self.columns,
            self.stride(),
        )?)
    }

    /// Runs an operator on `x`, and compares each row with `expected`, which is given the row's start in
    /// `x`. All that is between the rows must stay as it was.
    fn check<T: Float>(
        self,
        device: &Device,
        x: &[T],
        operator: impl Fn(&Stream, Matrix<T>, MatrixMut<T>) -> ops::Result<()>,
        expected: impl Fn(&[f64], usize) -> Vec<f64>,
    ) -> Result<()> {
        println!("{self:?} of {}", std::any::type_name::<T>());
        let input = device.alloc_from(x)?;
        let mut output = device.alloc_from(&vec![T::MAX; self.len()])?;
        operator(
            device.stream(),
            self.input(&input)?,
            self.output(&mut output.slice_mut(..))?,
        )?;
        let mut y = output.to_host()?;
        for row in 0..self.rows {
            let [from, to] = self.offsets.map(|offset| offset + row * self.stride());
            let found = &mut y[to..][..self.columns];
            let expected = expected(&widened(&x[from..][..self.columns]), from);
            assert_close(found, &expected, rounding::<T>() + 4e-6);
            found.fill(T::MAX);
        }
        assert!(
            y.iter().all(|&it| it == T::MAX),
            "it wrote outside the rows"
        );
        Ok(())
    }
}

fn scaled<T: Float>(seed: u64, len: usize, scale: f64, offset: f64) -> Vec<T> {
    let values = random::<f64>(seed, len).into_iter();
    values.map(|it| (it * scale + offset).cast()).collect()
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let len = values.len() as f64;
    values.sum::<f64>() / len
}

fn normalised(x: &[f64], gain: &[f64], bias: Option<&[f64]>, epsilon: f64) -> Vec<f64> {
    let centre = bias.map_or(0.0, |_| mean(x.iter().copied()));
    let deviation = (mean(x.iter().map(|x| (x - centre).powi(2))) + epsilon).sqrt();
    let result = |i: usize| (x[i] - centre) / deviation * gain[i] + bias.map_or(0.0, |it| it[i]);
    (0..x.len()).map(result).collect()
}

fn softmax_of(x: &[f64]) -> Vec<f64> {
    let sum: f64 = x.iter().map(|x| x.exp()).sum();
    x.iter().map(|x| x.exp() / sum).collect()
}

fn norms<T: Float>(device: &Device, cases: impl Iterator<Item = Case>) -> Result<()> {
    for case in cases {
        let x = scaled::<T>(1, case.len(), 3.0, 2.0);
        // The gain has the output's misalignment, and the bias has none.
        let (gain, bias) = (
            random::<T>(2, case.columns + 8),
            random::<T>(3, case.columns),
        );
        let (gains, biases) = (device.alloc_from(&gain)?, device.alloc_from(&bias)?);
        let span = case.offsets[1]..case.offsets[1] + case.columns;
        let gains: Slice<T> = gains.slice(span.clone());
        let (gain, bias) = (widened(&gain[span]), widened(&bias));
        case.check(
            device,
            &x,
            |stream, x, y| ops::rms_norm(stream, x, &gains, y, 0.25),
            |x, _| normalised(x, &gain, None, 0.25),
        )?;
        case.check(
            device,
            &x,
            |stream, x, y| ops::layer_norm(stream, x, &gains, &biases, y, 0.25),
            |x, _| normalised(x, &gain, Some(&bias), 0.25),
        )?;
    }
    Ok(())
}

#[anywarp::test]
fn norms_are_right(device: Device) -> Result<()> {
    norms::<f32>(&device, cases())?;
    norms::<f16>(&device, cases())?;
    norms::<bf16>(&device, cases())
}

#[anywarp::test]
fn a_large_mean_does_not_swamp_the_variance(device: Device) -> Result<()> {
    for columns in [512, 32_768] {
        let x: Vec<f32> = (0..columns).map(|i| 4096.0 + (i % 2) as f32).collect();
        let (gain, bias) = (
            device.alloc_from(&vec![1.0; columns])?,
            device.alloc_zeros(columns)?,
        );
        let (x, mut y) = (device.alloc_from(&x)?, device.alloc_zeros(columns)?);
        let output = MatrixMut::new(&mut y, 1, columns)?;
        ops::layer_norm(
            &device,
            Matrix::new(&x, 1, columns)?,
            &gain,
            &bias,
            output,
            0.0,
        )?;
        assert_close(&y.to_host()?, &[-1.0, 1.0].repeat(columns / 2), 2e-3);
    }
    Ok(())
}

/// `exp` of these would overflow, and the first half of the first row is masked out.
fn softmaxes<T: Float>(device: &Device, cases: impl Iterator<Item = Case>) -> Result<()> {
    for case in cases {
        let mut x = scaled::<T>(4, case.len(), 2.0, 100.0);
        let masked = if case.rows > 0 { case.columns / 2 } else { 0 };
        x[..masked].fill(T::NEG_INFINITY);
        case.check(
            device,
            &x,
            |stream, x, y| ops::softmax(stream, x, y),
            |x, _| softmax_of(x),
        )?;
    }
    Ok(())
}

#[anywarp::test]
fn softmax_is_right(device: Device) -> Result<()> {
    softmaxes::<f32>(&device, cases())?;
    // The results of longer rows are subnormal in an `f16`.
    softmaxes::<f16>(&device, cases().filter(|case| case.columns < 10_000))?;
    softmaxes::<bf16>(&device, cases())
}

#[anywarp::test]
fn a_row_may_need_more_blocks_than_can_run_at_once(device: Device) -> Result<()> {
    let case = Case {
        rows: 2,
        columns: 1_200_001,
        offsets: [0, 0],
        gap: 0,
    };
    softmaxes::<f32>(&device, [case].into_iter())?;
    norms::<f32>(&device, [case].into_iter())
}

fn swiglus<T: Float>(device: &Device) -> Result<()> {
    for case in cases() {
        let (gate, up) = (
            scaled::<T>(5, case.len(), 8.0, 0.0),
            random::<T>(6, case.len()),
        );
        let ups = device.alloc_from(&up)?;
        let ups = case.input(&ups)?;
        let expected = |gate: &[f64], start: usize| {
            let pairs = gate.iter().zip(widened(&up[start..][..gate.len()]));
            pairs
                .map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up)
                .collect()
        };
        case.check(
            device,
            &gate,
            |stream, gate, y| ops::swiglu(stream, gate, ups, y),
            expected,
        )?;
    }
    Ok(())
}

#[anywarp::test]
fn swiglu_is_right(device: Device) -> Result<()> {
    swiglus::<f32>(&device)?;
    swiglus::<f16>(&device)?;
    swiglus::<bf16>(&device)
}

const LLAMA_3_2: Rope = Rope {
    dim: 64,
    base: 500_000.0,
    scaling: Some(Llama3Scaling {
        factor: 32.0,
        low_frequency_factor: 1.0,
        high_frequency_factor: 4.0,
        original_positions: 8192,
    }),
};

/// Meta states the rule by wavelengths.
#[test]
fn llama_3_slows_only_the_long_wavelengths() {
    let plain = Rope {
        scaling: None,
        ..LLAMA_3_2
    };
    let mut blended = 0;
    for (plain, found) in plain.frequencies().into_iter().zip(LLAMA_3_2.frequencies()) {
        let expected = match std::f64::consts::TAU / plain {
            ..2048.0 => plain,
            8192.0.. => plain / 32.0,
            wavelength => {
                blended += 1;
                let smooth = (8192.0 / wavelength - 1.0) / 3.0;
                (1.0 - smooth) * plain / 32.0 + smooth * plain
            }
        };
        assert!((found / expected - 1.0).abs() < 1e-12);
    }
    assert_eq!(blended, 3);
}

fn ropes<T: Float>(device: &Device, pairing: Pairing) -> Result<()> {
    let positions = [0u32, 499, 7, 7, 130];
    // The heads, their size, how much of each is turned, and the elements between two rows.
    for (heads, head_dim, dim, gap) in [
        (5, 64, 64, 128),
        (4, 80, 32, 0),
        (3, 10, 10, 1),
        (9, 20, 12, 2),
        (1, 2, 2, 0),
    ] {
        let embedding = Rope { dim, ..LLAMA_3_2 };
        let stride = heads * head_dim + gap;
        let x = random::<T>(7, positions.len() * stride);
        let mut expected = widened(&x);
        for (row, position) in expected.chunks_mut(stride).zip(positions) {
            for head in row[..heads * head_dim].chunks_mut(head_dim) {
                for (i, frequency) in embedding.frequencies().into_iter().enumerate() {
                    let (sin, cos) = (frequency * f64::from(position)).sin_cos();
                    let (a, b) = match pairing {
                        Pairing::Halves => (i, i + dim / 2),
                        Pairing::Neighbours => (2 * i, 2 * i + 1),
                    };
                    (head[a], head[b]) =
                        (head[a] * cos - head[b] * sin, head[b] * cos + head[a] * sin);
                }
            }
        }
        let table = device.alloc_from(&embedding.rotations(500))?;
        let (rotations, places) = (
            Matrix::new(&table, 500, dim)?,
            device.alloc_from(&positions)?,
        );
        let results = in_each_way(device, &x, |stream, x| {
            let x = MatrixMut::with_stride(x, positions.len(), heads * head_dim, stride)?;
            Ok(ops::rope(stream, rotations, &places, x, head_dim, pairing)?)
        })?;
        for found in results {
            assert_close(&found, &expected, rounding::<T>() + 1e-6);
        }
    }
    Ok(())
}

#[anywarp::test]
fn rope_is_right(device: Device) -> Result<()> {
    for pairing in [Pairing::Halves, Pairing::Neighbours] {
        ropes::<f32>(&device, pairing)?;
        ropes::<f16>(&device, pairing)?;
        ropes::<bf16>(&device, pairing)?;
    }
    Ok(())
}

#[anywarp::test]
fn a_position_past_the_table_is_a_panic(device: Device) -> Result<()> {
    let table = device.alloc_from(&LLAMA_3_2.rotations(4))?;
    let (positions, mut x) = (device.alloc_from(&[4])?, device.alloc_zeros::<f32>(64)?);
    let (rotations, heads) = (Matrix::new(&table, 4, 64)?, MatrixMut::new(&mut x, 1, 64)?);
    ops::rope(&device, rotations, &positions, heads, 64, Pairing::Halves)?;
    let message = x.to_host().unwrap_err().to_string();
    assert!(message.contains("past the table"), "{message}");
    Ok(())
}

#[test]
fn sm_75_gives_the_same() -> Result<()> {
    let device = cpu_as("sm_75")?;
    let awkward = || cases().filter(|case| case.offsets != [0, 0]);
    norms::<bf16>(&device, awkward())?;
    softmaxes::<bf16>(&device, awkward())?;
    swiglus::<bf16>(&device)?;
    ropes::<bf16>(&device, Pairing::Halves)
}

/// Rows this long need memory of the operator's own.
#[anywarp::test]
fn they_work_in_a_capture_and_in_a_task(device: Device) -> Result<()> {
    let columns = 17_000;
    let x = random::<f32>(8, columns);
    let (input, ones) = (
        device.alloc_from(&x)?,
        device.alloc_from(&vec![1.0; columns])?,
    );
    let row = Matrix::new(&input, 1, columns)?;
    let results = in_each_way(&device, &vec![0.0; 4 * columns], |stream, y| {
        let mut y = MatrixMut::new(y, 4, columns)?;
        ops::softmax(stream, row, y.reborrow().block(0..1, 0..columns))?;
        ops::rms_norm(
            stream,
            row,
            &ones,
            y.reborrow().block(1..2, 0..columns),
            0.0,
        )?;
        let last = y.reborrow().block(3..4, 0..columns);
        ops::layer_norm(stream, row, &ones, &input, last, 0.0)?;
        Ok(ops::swiglu(
            stream,
            row,
            Matrix::new(&ones, 1, columns)?,
            y.block(2..3, 0..columns),
        )?)
    })?;
    let x = widened(&x);
    let silu = x.iter().map(|x| x / (1.0 + (-x).exp())).collect();
    let expected = [
        softmax_of(&x),
        normalised(&x, &vec![1.0; columns], None, 0.0),
        silu,
        normalised(&x, &vec![1.0; columns], Some(&x), 0.0),
    ];
    for found in results {
        for (found, expected) in found.chunks(columns).zip(&expected) {
            assert_close(found, expected, 4e-6);
        }
    }
    Ok(())
}

#[anywarp::test]
fn mismatches_are_refused(device: Device) -> Result<()> {
    let (data, mut y) = (device.alloc_zeros::<f32>(24)?, device.alloc_zeros(24)?);
    let (x, gain) = (Matrix::new(&data, 4, 6)?, data.slice(..6));
    let positions = device.alloc_zeros(4)?;
    let mut y = MatrixMut::new(&mut y, 4, 6)?;
    let refusals = [
        ops::rms_norm(&device, x, &data, y.reborrow(), 0.0),
        ops::rms_norm(&device, x, &gain, y.reborrow(), f32::NAN),
        ops::layer_norm(&device, x, &gain, &data, y.reborrow(), 0.0),
        ops::softmax(&device, x.block(0..3, 0..6), y.reborrow()),
        ops::swiglu(&device, x, x.block(0..4, 0..5), y.reborrow()),
        ops::rope(&device, x, &positions, y.reborrow(), 4, Pairing::Halves),
        ops::rope(&device, x, &positions, y.reborrow(), 3, Pairing::Halves),
    ];
    assert_eq!(
        refusals.map(|it| it.unwrap_err().to_string()),
        [
            "rms_norm: the number of gains must be 6, but is 24",
            "rms_norm: epsilon must not be negative, but is NaN",
            "layer_norm: the number of biases must be 6, but is 24",
            "softmax: the number of the output's rows must be 3, but is 4",
            "swiglu: the number of columns of `up` must be 6, but is 5",
            "rope: 6 columns are no whole number of heads of 4",
            "rope: a row of rotations must be even and at most 3 long, but has 6",
        ]
    );
    Ok(())
}

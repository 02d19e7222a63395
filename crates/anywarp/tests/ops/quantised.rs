//! Weights of 4 and 8 bits.

use anywarp::ops::{Bits, Error, Matrix, MatrixMut, QuantisedMatrix, quantised_linear};
use anywarp::prelude::*;
use anywarp::{CpuSettings, Result};

use crate::reference::{assert_close, in_each_way, random, rounding, widened};

const GROUP: usize = 128;

/// The quantised weights, and the numbers that they stand for.
pub(crate) fn quantise<T: Float>(
    device: &Device,
    weights: &[T],
    columns: usize,
    bits: Bits,
) -> Result<(QuantisedMatrix, Vec<f64>)> {
    let rows = weights.len() / columns;
    let dense = device.alloc_from(weights)?;
    let matrix = QuantisedMatrix::quantise(device, Matrix::new(&dense, rows, columns)?, bits)?;
    let mut out = device.alloc_zeros::<f32>(weights.len())?;
    matrix.dequantise(device, MatrixMut::new(&mut out, rows, columns)?)?;
    Ok((matrix, widened(&out.to_host()?)))
}

/// Each group has a size and an offset of its own, and some are all zeros.
fn varied_weights(rows: usize, columns: usize) -> Vec<f32> {
    let values = random::<f32>(1, rows * columns).into_iter().enumerate();
    let vary = |(at, value): (usize, f32)| {
        let group = at / columns + 3 * (at % columns / GROUP);
        (value + [0.0, 1.5, -0.4][group % 3]) * [1.0, 0.25, 3.0, 0.0, 0.01][group % 5]
    };
    values.map(vary).collect()
}

#[anywarp::test]
fn each_weight_is_within_half_a_step(device: Device) -> Result<()> {
    for (bits, columns) in [(Bits::Four, 300), (Bits::Eight, 131), (Bits::Four, 1)] {
        let weights = varied_weights(21, columns);
        let (_, found) = quantise(&device, &weights, columns, bits)?;
        let weights = widened(&weights);
        let groups = |all| <[f64]>::chunks(all, columns).flat_map(|row| row.chunks(GROUP));
        for (weights, found) in groups(&weights).zip(groups(&found)) {
            let least = weights.iter().copied().fold(0.0, f64::min);
            let greatest = weights.iter().copied().fold(0.0, f64::max);
            let step = match bits {
                Bits::Four => (greatest - least) / 15.0,
                Bits::Eight => greatest.max(-least) / 127.0,
            };
            for (weight, found) in weights.iter().zip(found) {
                assert!(
                    (weight - found).abs() <= 0.5001 * step,
                    "{weight} became {found}"
                );
            }
        }
    }
    Ok(())
}

#[anywarp::test]
fn a_weight_that_is_not_finite_spoils_only_its_group(device: Device) -> Result<()> {
    for bits in [Bits::Four, Bits::Eight] {
        let mut weights = vec![bf16::MAX / bf16::from_f32(2.0); 3 * GROUP];
        weights[5] = bf16::NAN;
        weights[2 * GROUP] = bf16::NEG_INFINITY;
        let (_, found) = quantise(&device, &weights, 3 * GROUP, bits)?;
        let is_nan = Vec::from_iter(found.iter().map(|it| it.is_nan()));
        assert_eq!(
            is_nan,
            [[true; GROUP], [false; GROUP], [true; GROUP]].concat()
        );
    }
    Ok(())
}

struct Case {
    rows: usize,
    outputs: usize,
    columns: usize,
    /// What lies between two rows of the activations.
    gap: usize,
    /// The size of the activations.
    size: f64,
}

fn check_product<T: Half>(device: &Device, bits: Bits, case: &Case) -> Result<()> {
    let &Case {
        rows,
        outputs,
        columns,
        gap,
        size,
    } = case;
    let (weights, exact) = quantise(device, &varied_weights(outputs, columns), columns, bits)?;
    let stride = columns + gap;
    let scaled = |(at, value): (usize, f64)| match at % stride < columns {
        true => (value * size / (1 + at / stride % 7) as f64).cast(),
        false => f64::NAN.cast(),
    };
    let x: Vec<T> = random(2, rows * stride)
        .into_iter()
        .enumerate()
        .map(scaled)
        .collect();
    let bias = random::<T>(3, outputs);

    // The output has a column more, which must keep its 1.
    let mut expected = Vec::new();
    for x in widened(&x).chunks(stride) {
        for (weights, bias) in exact.chunks(columns).zip(widened(&bias)) {
            expected.push(bias + weights.iter().zip(x).map(|(a, b)| a * b).sum::<f64>());
        }
        expected.push(1.0);
    }

    let (x, bias) = (device.alloc_from(&x)?, device.alloc_from(&bias)?);
    let x = Matrix::with_stride(&x, rows, columns, stride)?;
    let results = in_each_way(device, &vec![T::ONE; expected.len()], |stream, out| {
        let out = MatrixMut::with_stride(out, rows, outputs, outputs + 1)?;
        Ok(quantised_linear(stream, x, &weights, Some(&bias), out)?)
    })?;
    for found in results {
        assert_close(&found, &expected, 1.05 * rounding::<T>());
    }
    Ok(())
}

fn check_products(device: &Device) -> Result<()> {
    let shapes = [
        [1, 1, 1, 0],
        [1, 48, 4224, 0],
        [1, 8200, 24, 0],
        [1, 3, 16_391, 0],
        [8, 17, 200, 8],
        [3, 40, 333, 0],
        [16, 80, 2304, 0],
        [9, 33, 128, 3],
        [70, 130, 576, 0],
        [130, 1000, 16, 0],
    ];
    for [rows, outputs, columns, gap] in shapes {
        let mut case = Case {
            rows,
            outputs,
            columns,
            gap,
            size: 1.0,
        };
        for bits in [Bits::Four, Bits::Eight] {
            check_product::<f16>(device, bits, &case)?;
            check_product::<bf16>(device, bits, &case)?;
        }
        case.size = 1e20;
        check_product::<bf16>(device, Bits::Four, &case)?;
    }
    Ok(())
}

#[anywarp::test]
fn products_of_any_shape(device: Device) -> Result<()> {
    check_products(&device)
}

#[test]
fn products_on_the_oldest_gpu() -> Result<()> {
    let settings = CpuSettings {
        arch: "sm_75".parse().unwrap(),
        ..CpuSettings::default()
    };
    check_products(&Device::cpu_with(settings)?)
}

#[anywarp::test]
fn shapes_are_checked(device: Device) -> Result<()> {
    let (weights, _) = quantise(&device, &[1.0f32; 6], 3, Bits::Four)?;
    let x = device.alloc_zeros::<f16>(8)?;
    let mut out = device.alloc_zeros::<f16>(8)?;
    let mut multiply = |[rows, columns]: [usize; 2], [out_rows, outputs]: [usize; 2]| {
        let out = MatrixMut::new(&mut out, out_rows, outputs)?;
        quantised_linear(
            &device,
            Matrix::new(&x, rows, columns)?,
            &weights,
            None,
            out,
        )
    };
    multiply([2, 3], [2, 2])?;
    multiply([0, 3], [0, 2])?;
    for (x, out) in [([2, 4], [2, 2]), ([2, 3], [1, 2]), ([2, 3], [2, 3])] {
        assert!(matches!(multiply(x, out), Err(Error::Shape { .. })));
    }
    let empty = QuantisedMatrix::quantise(&device, Matrix::new(&x, 2, 0)?, Bits::Eight);
    assert!(matches!(empty, Err(Error::Argument { .. })));
    Ok(())
}

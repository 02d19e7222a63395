//! Matrix products.

use anywarp::ops::{self, Activation, Gemm, GemmElement, Matrix, MatrixMut};
use anywarp::prelude::*;
use anywarp::{CpuSettings, Result, SliceMut, Uses, sys};

use crate::reference::{assert_close, in_each_way, random, rounding, widened};

/// What the elements between the output's rows must stay.
const UNTOUCHED: f64 = 77.0;

#[derive(Clone, Copy, Debug)]
struct Case {
    /// `m`, `n` and `k`.
    shape: [usize; 3],
    transposes: [bool; 2],
    batches: usize,
    /// The elements between the rows of each matrix.
    gap: usize,
    scale: f32,
    beta: f32,
    has_bias: bool,
    activation: Activation,
    fast_fp8_sums: bool,
}

fn linear(shape: [usize; 3]) -> Case {
    Case {
        shape,
        transposes: [false, true],
        batches: 1,
        gap: 0,
        scale: 1.0,
        beta: 0.0,
        has_bias: false,
        activation: Activation::None,
        fast_fp8_sums: false,
    }
}

/// By the Taylor series, which is exact enough wherever the result is not 1 or -1.
fn erf(x: f64) -> f64 {
    let x = x.clamp(-4.5, 4.5);
    let terms = (1..200).scan(x, |term, n| {
        *term *= -x * x / f64::from(n);
        Some(*term / f64::from(2 * n + 1))
    });
    (x + terms.sum::<f64>()) * std::f64::consts::FRAC_2_SQRT_PI
}

fn activate(activation: Activation, x: f64) -> f64 {
    let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
    match activation {
        Activation::None => x,
        Activation::Relu => x.max(0.0),
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Gelu => 0.5 * x * (1.0 + erf(x / std::f64::consts::SQRT_2)),
        Activation::GeluTanh => 0.5 * x * (1.0 + inner.tanh()),
    }
}

/// An operand's rows along `k`, and its memory on the device, whose gaps would spoil any sum.
struct Stored<T> {
    lines: Vec<Vec<f64>>,
    memory: Buffer<T>,
    shape: [usize; 3],
}

impl<T: GemmElement> Stored<T> {
    fn new(device: &Device, case: Case, outer: usize, is_k_major: bool) -> Result<Self> {
        let k = case.shape[2];
        let [rows, columns] = if is_k_major { [outer, k] } else { [k, outer] };
        let stride = columns + case.gap;
        let mut memory = vec![f32::NAN.cast::<T>(); case.batches * rows * stride];
        let mut lines = Vec::new();
        for line in 0..case.batches * outer {
            let values = random::<T>((2 * line + usize::from(is_k_major) + outer) as u64, k);
            for (term, &value) in values.iter().enumerate() {
                let [row, column] = if is_k_major {
                    [line % outer, term]
                } else {
                    [term, line % outer]
                };
                memory[(line / outer * rows + row) * stride + column] = value;
            }
            lines.push(widened(&values));
        }
        Ok(Self {
            lines,
            memory: device.alloc_from(&memory)?,
            shape: [case.batches * rows, columns, stride],
        })
    }

    fn matrix(&self) -> ops::Result<Matrix<'_, T>> {
        let [rows, columns, stride] = self.shape;
        Matrix::with_stride(&self.memory, rows, columns, stride)
    }
}

/// Queues a product into the output that it is given.
type Work<'w, U> = &'w mut dyn FnMut(&Stream, &mut SliceMut<U>) -> Result<()>;

/// `run` gives the outputs of one or more runs of the work, each from the same initial values.
fn check_with<T: GemmElement, U: GemmElement + Float>(
    device: &Device,
    case: Case,
    run: impl FnOnce(&[U], Work<'_, U>) -> Result<Vec<Vec<U>>>,
) -> Result<()> {
    println!(
        "{} into {}: {case:?}",
        std::any::type_name::<T>(),
        std::any::type_name::<U>()
    );
    let [m, n, _] = case.shape;
    let a = Stored::<T>::new(device, case, m, !case.transposes[0])?;
    let b = Stored::<T>::new(device, case, n, case.transposes[1])?;
    let bias = random::<U>(3, n);
    let on_device = device.alloc_from(&bias)?;
    let options = Gemm {
        transpose_a: case.transposes[0],
        transpose_b: case.transposes[1],
        batches: case.batches,
        scale: case.scale,
        beta: case.beta,
        bias: case.has_bias.then(|| on_device.slice(..)),
        activation: case.activation,
        fast_fp8_sums: case.fast_fp8_sums,
    };
    let (rows, stride) = (case.batches * m, n + case.gap);
    let old = random::<U>(5, rows * n);
    // With no `beta`, what the output holds must not matter.
    let initial = (0..rows * stride).map(|i| match i % stride {
        column if column >= n => UNTOUCHED.cast(),
        _ if case.beta == 0.0 => f32::NAN.cast(),
        column => old[i / stride * n + column],
    });
    let outputs = run(&Vec::from_iter(initial), &mut |stream, c| {
        let c = MatrixMut::with_stride(c, rows, n, stride)?;
        Ok(ops::gemm(stream, a.matrix()?, b.matrix()?, c, options)?)
    })?;

    let expected = (0..rows * n).map(|i| {
        let (row, column) = (i / n, i % n);
        let terms = a.lines[row].iter().zip(&b.lines[row / m * n + column]);
        let sum = f64::from(case.scale) * terms.map(|(a, b)| a * b).sum::<f64>();
        let kept = f64::from(case.beta) * old[i].cast::<f64>();
        let bias = case.has_bias.then(|| bias[column].cast::<f64>());
        activate(case.activation, sum + kept + bias.unwrap_or(0.0))
    });
    let expected = Vec::from_iter(expected);
    // Hopper's tensor cores keep about 14 bits of a sum of fp8 products.
    let of_sums = match size_of::<T>() {
        1 if case.fast_fp8_sums => 1e-2,
        1 => 2e-3,
        _ => 3e-5,
    };
    for output in outputs {
        let lines = output.chunks(stride.max(1));
        let mut gaps = lines.clone().flat_map(|line| &line[n..]);
        assert!(gaps.all(|gap| gap.cast::<f64>() == UNTOUCHED));
        let found = Vec::from_iter(lines.flat_map(|line| &line[..n]).copied());
        assert_close(&found, &expected, rounding::<U>() + of_sums);
    }
    Ok(())
}

fn check<T: GemmElement, U: GemmElement + Float>(device: &Device, case: Case) -> Result<()> {
    check_with::<T, U>(device, case, |initial, work| {
        let mut c = device.alloc_from(initial)?;
        work(device.stream(), &mut c.slice_mut(..))?;
        Ok(vec![c.to_host()?])
    })
}

fn check_types_and_transposes(device: &Device) -> Result<()> {
    for transposes in [[false, false], [false, true], [true, false], [true, true]] {
        let case = Case {
            transposes,
            batches: 2,
            gap: 16,
            ..linear([80, 144, 208])
        };
        check::<f32, f32>(device, case)?;
        check::<f16, f16>(device, case)?;
        check::<bf16, f32>(device, case)?;
        check::<f8e4m3, bf16>(device, case)?;
        check::<f8e5m2, f32>(device, case)?;
    }
    Ok(())
}

fn check_odd_shapes(device: &Device) -> Result<()> {
    let shapes = [
        [1, 1, 1],
        [3, 5, 0],
        [0, 4, 4],
        [4, 0, 4],
        [70, 33, 21],
        [1, 131, 77],
        [5, 9, 1100],
        [70, 33, 85],
        [3, 20, 4099],
    ];
    for (index, shape) in shapes.into_iter().enumerate() {
        let case = Case {
            transposes: [index % 2 == 1, index % 4 < 2],
            batches: 1 + index % 3,
            gap: index % 2,
            has_bias: true,
            ..linear(shape)
        };
        check::<f32, bf16>(device, case)?;
        check::<f16, f32>(device, case)?;
        check::<bf16, bf16>(device, case)?;
        check::<f8e4m3, f16>(device, case)?;
        check::<f8e5m2, bf16>(device, case)?;
    }
    Ok(())
}

/// The outputs are aligned and not, and the products whole, skinny and split.
fn check_accumulation(device: &Device) -> Result<()> {
    for shape in [[72, 200, 80], [70, 75, 80], [5, 40, 264], [24, 16, 8192]] {
        let case = Case {
            batches: 2,
            gap: 8,
            scale: 0.5,
            beta: -1.5,
            has_bias: true,
            activation: Activation::Relu,
            ..linear(shape)
        };
        check::<f32, f32>(device, case)?;
        check::<f16, f16>(device, case)?;
        check::<bf16, bf16>(device, case)?;
        check::<f16, f32>(device, case)?;
    }
    Ok(())
}

#[anywarp::test]
fn every_type_multiplies_in_every_orientation(device: Device) -> Result<()> {
    check_types_and_transposes(&device)
}

#[anywarp::test]
fn any_shape_and_stride_works(device: Device) -> Result<()> {
    check_odd_shapes(&device)
}

#[anywarp::test]
fn a_product_can_be_added_to_the_output(device: Device) -> Result<()> {
    check_accumulation(&device)
}

#[test]
fn other_gpus_give_the_same_products() -> Result<()> {
    for arch in ["sm_75", "sm_86"] {
        let device = Device::cpu_with(CpuSettings {
            arch: arch.parse().unwrap(),
            ..CpuSettings::default()
        })?;
        check_types_and_transposes(&device)?;
        check_odd_shapes(&device)?;
        check_accumulation(&device)?;
    }
    Ok(())
}

#[anywarp::test]
fn the_scale_the_bias_and_each_activation_are_fused(device: Device) -> Result<()> {
    use Activation::*;
    for activation in [None, Relu, Silu, Gelu, GeluTanh] {
        let case = Case {
            scale: 0.75,
            has_bias: true,
            activation,
            ..linear([40, 200, 64])
        };
        check::<f32, f32>(&device, case)?;
        check::<f16, f32>(&device, case)?;
        check::<bf16, bf16>(&device, case)?;
        check::<f8e4m3, f16>(
            &device,
            Case {
                fast_fp8_sums: true,
                ..case
            },
        )?;
    }
    Ok(())
}

/// The second has a kernel of its own, the third is split along `k`, and the fourth also copies its operands.
#[anywarp::test]
fn it_works_on_a_stream_in_a_graph_and_in_a_task(device: Device) -> Result<()> {
    for shape in [[72, 72, 72], [4, 40, 256], [8, 16, 8192], [7, 9, 8191]] {
        let case = Case {
            beta: 1.0,
            has_bias: true,
            ..linear(shape)
        };
        check_with::<bf16, bf16>(&device, case, |initial, work| {
            Ok(in_each_way(&device, initial, work)?.into())
        })?;
    }
    Ok(())
}

/// Nothing may be allocated there, so these are neither split nor copied.
#[anywarp::test]
fn it_works_in_another_librarys_capture(device: Device) -> Result<()> {
    let owner = device.new_stream()?;
    // SAFETY: the owner keeps the stream, and the graph's work is waited for below.
    let stream = unsafe { Stream::borrow_raw(&device, owner.raw(), owner) };
    for shape in [[8, 16, 8192], [7, 9, 1001]] {
        check_with::<bf16, bf16>(&device, linear(shape), |initial, work| {
            let mut c = device.alloc_from(initial)?;
            let (mut graph, mut exec) = (sys::Graph::NULL, sys::GraphExec::NULL);
            device.synchronize()?;
            // SAFETY: the stream is live, and the graph's memory outlives its one launch.
            unsafe {
                stream.submit(&Uses::new(), |driver, raw| {
                    driver.stream_begin_capture(raw, sys::CaptureMode::GLOBAL)
                })?;
                work(&stream, &mut c.slice_mut(..))?;
                stream.submit(&Uses::new(), |driver, raw| {
                    driver.stream_end_capture(raw, &mut graph)?;
                    driver.graph_instantiate_with_flags(&mut exec, graph, 0)?;
                    driver.graph_launch(exec, raw)?;
                    driver.stream_synchronize(raw)?;
                    driver.graph_exec_destroy(exec)?;
                    driver.graph_destroy(graph)
                })?;
            }
            Ok(vec![c.to_host()?])
        })?;
    }
    Ok(())
}

#[anywarp::test]
fn mismatched_sizes_are_errors(device: Device) -> Result<()> {
    let (x, mut y) = (
        device.alloc_zeros::<f32>(24)?,
        device.alloc_zeros::<f32>(24)?,
    );
    let mut refusal = |[a, b, c]: [[usize; 2]; 3], options| {
        let (a, b) = (Matrix::new(&x, a[0], a[1])?, Matrix::new(&x, b[0], b[1])?);
        let refused = ops::gemm(&device, a, b, MatrixMut::new(&mut y, c[0], c[1])?, options);
        Result::<_>::Ok(refused.unwrap_err().to_string())
    };
    let plain = Gemm::default();
    let message = refusal([[2, 3], [4, 5], [2, 5]], plain)?;
    assert_eq!(
        message,
        "gemm: the inner dimension of `b` must be 3, but is 4"
    );
    assert!(refusal([[2, 3], [3, 5], [3, 5]], plain)?.contains("rows of each matrix in `c`"));
    assert!(refusal([[2, 3], [3, 5], [2, 4]], plain)?.contains("columns of `c`"));
    let fitting = [[2, 3], [3, 5], [2, 5]];
    assert!(
        refusal(
            fitting,
            Gemm {
                bias: Some(x.slice(..4)),
                ..plain
            }
        )?
        .contains("bias")
    );
    assert!(
        refusal(
            fitting,
            Gemm {
                batches: 2,
                ..plain
            }
        )?
        .contains("3 rows cannot be divided")
    );
    assert!(
        refusal(
            fitting,
            Gemm {
                batches: 0,
                ..plain
            }
        )?
        .contains("into 0 batches")
    );
    Ok(())
}

//! The host's side of the operators: their temporary memory, their tensor maps and their errors.

use anywarp::graph::Flow;
use anywarp::ops::{self, Bits, Gemm, Matrix, MatrixMut, QuantisedMatrix};
use anywarp::{Slice, SliceMut};

use super::*;

const ROWS: usize = 2;
const COLUMNS: usize = 8;
/// The first is taken as it is. The second has ragged rows, which are copied, and is summed in parts.
const DEPTHS: [usize; 2] = [64, 1025];

/// `x` is ones, and serves as both operands.
fn multiply(stream: &Stream, x: &Slice<'_, f16>, y: &mut SliceMut<'_, f16>) -> anywarp::Result<()> {
    let depth = x.len() / COLUMNS;
    let (a, b) = (
        Matrix::new(x, ROWS, depth)?,
        Matrix::new(x, COLUMNS, depth)?,
    );
    let options = Gemm {
        transpose_b: true,
        ..Gemm::default()
    };
    Ok(ops::gemm(
        stream,
        a,
        b,
        MatrixMut::new(y, ROWS, COLUMNS)?,
        options,
    )?)
}

fn operands(device: &Device, depth: usize) -> Outcome<[Buffer<f16>; 2]> {
    let x = device.alloc_from(&vec![f16::ONE; COLUMNS * depth])?;
    Ok([x, device.alloc_zeros(ROWS * COLUMNS)?])
}

fn product(depth: usize) -> Vec<f16> {
    vec![f16::from_f32(depth as f32); ROWS * COLUMNS]
}

fn multiply_on_a_stream(device: &Device) -> Outcome {
    for depth in DEPTHS {
        let [x, mut y] = operands(device, depth)?;
        multiply(&device.new_stream()?, &x.slice(..), &mut y.slice_mut(..))?;
        drop(x);
        assert_eq!(y.to_host()?, product(depth));
    }
    Ok(())
}

fn multiply_in_a_graph_and_a_flow(device: &Device) -> Outcome {
    let [x, mut y] = operands(device, DEPTHS[1])?;
    let mut queue = |stream: &Stream| multiply(stream, &x.slice(..), &mut y.slice_mut(..));
    let mut graph = device.capture(&mut queue)?;
    graph.launch(device)?;
    graph.update(&mut queue)?;
    graph.launch(&device.new_stream()?)?;
    drop(graph);
    assert_eq!(y.to_host()?, product(DEPTHS[1]));

    let mut flow = Flow::new(device)?;
    let x = flow.own(x);
    let outputs = [(); 3].map(|()| flow.empty(ROWS * COLUMNS));
    let uses = |index: usize| (x.read(), outputs[index].write());
    flow.task("gemm")
        .stream(uses(0), |stream, (x, y)| Ok(multiply(stream, x, y)?));
    flow.task("gemm")
        .kernels(uses(1), |stream, (x, y)| multiply(stream, x, y));
    let recording = flow.record(|flow| {
        flow.task("gemm")
            .kernels(uses(2), |stream, (x, y)| multiply(stream, x, y));
    });
    (0..2).for_each(|_| flow.replay(&recording));
    drop(recording);
    for y in &outputs {
        assert_eq!(flow.to_host(y)?, product(DEPTHS[1]));
    }
    Ok(())
}

/// The weights and each result are dropped while the next operator is queued.
fn choose_a_token(device: &Device) -> Outcome {
    let stream = device.new_stream()?;
    let dense = Vec::from_iter((0..COLUMNS * 64).map(|at| f32::from(at / 64 == 5)));
    let dense = device.alloc_from(&dense)?;
    let weights =
        QuantisedMatrix::quantise(&stream, Matrix::new(&dense, COLUMNS, 64)?, Bits::Four)?;
    let (x, mut logits) = (
        device.alloc_from(&[f16::ONE; 64])?,
        device.alloc_zeros(COLUMNS)?,
    );
    let out = MatrixMut::new(&mut logits, 1, COLUMNS)?;
    ops::quantised_linear(device, Matrix::new(&x, 1, 64)?, &weights, None, out)?;
    drop((dense, weights, x));
    let mut token = device.alloc_zeros(1)?;
    ops::argmax(&stream, Matrix::new(&logits, 1, COLUMNS)?, &mut token)?;
    drop(logits);
    assert_eq!(token.to_host()?, [5]);
    Ok(())
}

const PROGRAMS: [fn(&Device) -> Outcome; 3] = [
    multiply_on_a_stream,
    multiply_in_a_graph_and_a_flow,
    choose_a_token,
];

#[anywarp::test]
fn any_refusal_is_survived_with_no_leak(device: Device) {
    for program in [multiply_on_a_stream, choose_a_token] {
        assert!(refuse_each_call(&device, program) > 30);
    }
}

#[anywarp::test]
fn many_threads_share_a_device(device: Device) -> Outcome {
    on_many_threads(&device, |device| {
        PROGRAMS.iter().try_for_each(|program| program(device))
    })
}

#[anywarp::test]
fn handles_drop_in_any_order_under_their_work(device: Device) {
    drop_in_every_order(&device, |device| -> Handles<4> {
        let [x, mut y] = operands(device, DEPTHS[1])?;
        let stream = device.new_stream()?;
        let graph = device.capture(|on| multiply(on, &x.slice(..), &mut y.slice_mut(..)))?;
        graph.launch(&stream)?;
        let y = Expectation(y, product(DEPTHS[1]));
        Ok([Box::new(graph), Box::new(stream), Box::new(x), Box::new(y)])
    });
}

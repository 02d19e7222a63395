//! The launch and the data of each kernel in `kernels/cpu_stress.cu`.

use fastrand::Rng;

use crate::workloads::{BLOCK, Output, Recipe, Workload, floats, integers, scaled};

pub(crate) const STRESS: [(&str, Recipe); 12] = [
    ("scatter", scatter),
    ("tally", scatter),
    ("lock", lock),
    ("ticket", ticket),
    ("mbarrier", mbarrier),
    ("pipeline", pipeline),
    ("counters", counters),
    ("prefix", prefix),
    ("radix", radix),
    ("norm", norm),
    ("permute", permute),
    ("wmma", wmma),
];

fn scatter(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(1e6, scale);
    let mut places = Vec::from_iter(0..n as u32);
    random.shuffle(&mut places);
    Workload::linear(n, Output::Integers(n), &[n]).input(places)
}

fn lock(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(20e3, scale);
    let locks = 1000;
    Workload::linear(n, Output::Integers(2 * locks), &[n, locks]).input(integers(random, n))
}

fn ticket(_: &mut Rng, scale: f64) -> Workload {
    let n = scaled(100e3, scale);
    Workload::linear(n, Output::Integers(2 + n), &[n])
}

fn mbarrier(_: &mut Rng, scale: f64) -> Workload {
    let n = BLOCK * scaled(32.0, scale);
    let rounds = 100;
    Workload::linear(n, Output::Integers(n), &[rounds])
}

fn pipeline(random: &mut Rng, scale: f64) -> Workload {
    let n = BLOCK * scaled(32.0, scale);
    let rounds = 100;
    Workload::linear(n, Output::Integers(n), &[rounds]).input(integers(random, n * rounds))
}

fn counters(random: &mut Rng, scale: f64) -> Workload {
    let blocks = scaled(32.0, scale);
    // No byte overflows, even if all of a thread's input falls in one bin.
    let n = blocks * BLOCK * 63;
    Workload::linear(blocks * BLOCK, Output::Integers(blocks * 64), &[n]).input(integers(random, n))
}

fn prefix(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(500e3, scale).next_multiple_of(BLOCK);
    Workload::linear(n, Output::Integers(n), &[]).input(integers(random, n))
}

fn radix(random: &mut Rng, scale: f64) -> Workload {
    let n = scaled(100e3, scale).next_multiple_of(4 * BLOCK);
    Workload::linear(n / 4, Output::Integers(n), &[]).input(integers(random, n))
}

fn norm(random: &mut Rng, scale: f64) -> Workload {
    let rows = scaled(1000.0, scale).next_multiple_of(BLOCK / 32);
    let columns = 1000;
    Workload::linear(32 * rows, Output::Floats(rows * columns), &[columns / 4])
        .input(floats(random, rows * columns))
}

fn permute(random: &mut Rng, scale: f64) -> Workload {
    let rows = 37;
    let columns = 53;
    let n = scaled(500.0, scale) * rows * columns;
    Workload::linear(n / 4, Output::Floats(n), &[n, rows, columns]).input(floats(random, n))
}

fn wmma(random: &mut Rng, scale: f64) -> Workload {
    let across = 16 * BLOCK / 32;
    let side = scaled(256.0, scale.cbrt()).next_multiple_of(across);
    // The bits of halves from 0.5 up to 2.
    let mut matrix = || Vec::from_iter((0..side * side).map(|_| random.u16(0x3800..0x4000)));
    let tiled = Workload {
        grid: [side / across, side / 16],
        ..Workload::linear(0, Output::Floats(side * side), &[side])
    };
    tiled.input(matrix()).input(matrix())
}

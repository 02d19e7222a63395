//! The same functions, run as host Rust and on the device. The build script writes them.

use std::panic::{self, AssertUnwindSafe};

use anywarp::prelude::*;
use anywarp::{Error, Result};
use fastrand::Rng;

const INPUT_WORDS: usize = 4;
/// The last word says that the case ran to its end.
const OUTPUT_WORDS: usize = 64;
const MAX_ULP: u64 = 4;

struct Case {
    name: &'static str,
    host: fn(&[u64], &mut [u64]),
    /// The function in the `#[gpu_kernel]` module, as the host calls it.
    host_copy: fn(&[u64], &mut [u64]),
    launch: fn(&Device, &Buffer<u64>, &mut Buffer<u64>, u32) -> Result<()>,
}

/// Random functions call methods of these names, and must reach the numbers' own.
#[expect(dead_code, reason = "rustc finds the other methods first")]
trait Shadow {
    fn abs(&self) {}
    fn floor(&mut self) {}
    fn swap_bytes(&self) {}
    fn wrapping_neg(&mut self) {}
}

impl<T: Number> Shadow for T {}

macro_rules! group {
    ($name:ident, $check:expr $(, also on $arch:ident)?) => {
        mod $name {
            use super::*;

            #[allow(warnings, arithmetic_overflow, unconditional_panic, clippy::all)]
            mod generated {
                use super::*;
                include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
            }

            $(#[test]
            fn $arch() {
                agrees_with_the_host(crate::targets::cpu_device(stringify!($arch)).unwrap());
            })?

            #[anywarp::test]
            fn agrees_with_the_host(device: Device) {
                let failures: Vec<_> = generated::CASES
                    .iter()
                    .filter_map(|case| $check(&device, case).err())
                    .collect();
                assert!(failures.is_empty(), "{}", failures.join("\n"));
            }
        }
    };
}

group!(bounds, exactly);
group!(closures, exactly);
group!(control, exactly);
group!(data, exactly);
group!(inference, exactly);
group!(iterators, exactly);
group!(memory, exactly);
group!(panics, exactly);
group!(slices, exactly);
group!(traits, exactly);
group!(random, exactly);
group!(random_traits, exactly);
group!(random_indices, exactly);
group!(narrow, exactly, also on sm_75);
group!(random_iterators, exactly);
group!(exact_methods, exactly);
group!(approximate_methods, nearly);

fn exactly(device: &Device, case: &Case) -> Result<(), String> {
    compare(device, case, 500, any_word, |expected, found| {
        expected == found
    })
}

fn nearly(device: &Device, case: &Case) -> Result<(), String> {
    let word = if case.name.starts_with("f32") {
        single
    } else {
        double
    };
    compare(device, case, 8000, word, |expected, found| {
        expected.abs_diff(found) <= MAX_ULP
    })
}

fn compare(
    device: &Device,
    case: &Case,
    runs: usize,
    word: fn(&mut Rng) -> u64,
    agree: fn(u64, u64) -> bool,
) -> Result<(), String> {
    let name = case.name;
    let mut rng = Rng::with_seed(1);
    let inputs: Vec<_> = (0..runs * INPUT_WORDS).map(|_| word(&mut rng)).collect();
    let (outputs, device_panicked) =
        on_device(device, case, &inputs).map_err(|error| format!("{name}: {error}"))?;

    let mut host_panicked = false;
    for (x, found) in inputs.chunks(INPUT_WORDS).zip(outputs.chunks(OUTPUT_WORDS)) {
        let expected = on_host(case.host, x);
        host_panicked |= expected[OUTPUT_WORDS - 1] == 0;
        if on_host(case.host_copy, x) != expected {
            return Err(format!(
                "{name}({x:x?}): the macro has changed it for the host"
            ));
        }
        if let Some(at) = (0..OUTPUT_WORDS).find(|&at| !agree(expected[at], found[at])) {
            return Err(format!(
                "{name}({x:x?}): out[{at}] is {:#x}, not {:#x}",
                found[at], expected[at]
            ));
        }
    }
    if host_panicked != device_panicked {
        return Err(format!("{name}: only one of host and device panicked"));
    }
    Ok(())
}

fn on_host(function: fn(&[u64], &mut [u64]), x: &[u64]) -> [u64; OUTPUT_WORDS] {
    let mut out = [0; OUTPUT_WORDS];
    let finished = panic::catch_unwind(AssertUnwindSafe(|| function(x, &mut out))).is_ok();
    out[OUTPUT_WORDS - 1] = finished.into();
    out
}

fn on_device(device: &Device, case: &Case, inputs: &[u64]) -> Result<(Vec<u64>, bool)> {
    let runs = inputs.len() / INPUT_WORDS;
    let mut out = device.alloc_zeros(runs * OUTPUT_WORDS)?;
    (case.launch)(device, &device.alloc_from(inputs)?, &mut out, runs as u32)?;
    let panicked = match device.synchronize() {
        Err(Error::Kernel(_)) => true,
        other => other.map(|()| false)?,
    };
    Ok((out.to_host()?, panicked))
}

/// Favours the values at which some type's behaviour changes.
fn any_word(rng: &mut Rng) -> u64 {
    let edge = 1u64 << [7, 8, 15, 16, 31, 32, 63][rng.usize(..7)];
    match rng.u32(..8) {
        0 | 1 => rng.i64(-3..10) as u64,
        2 => edge.wrapping_add_signed(rng.i64(-1..=1)),
        3 => edge.wrapping_neg(),
        4 => single(rng),
        5 => double(rng),
        _ => rng.u64(..) >> rng.u32(..64),
    }
}

fn single(rng: &mut Rng) -> u64 {
    match rng.u32(..4) {
        // Rust leaves open what a signalling NaN does, and adding zero quiets it.
        0 => (f32::from_bits(rng.u32(..)) + 0.0).to_bits().into(),
        _ => (moderate(rng, 110.0) as f32).to_bits().into(),
    }
}

fn double(rng: &mut Rng) -> u64 {
    match rng.u32(..4) {
        0 => (f64::from_bits(rng.u64(..)) + 0.0).to_bits(),
        _ => moderate(rng, 750.0).to_bits(),
    }
}

fn moderate(rng: &mut Rng, limit: f64) -> f64 {
    const SPECIAL: [f64; 8] = [
        0.0,
        1.0,
        0.5,
        1e-40,
        1e-310,
        0.499_999_97,
        f64::INFINITY,
        f64::NAN,
    ];
    let magnitude = match rng.u32(..8) {
        0 => SPECIAL[rng.usize(..SPECIAL.len())],
        1 => f64::from(rng.u32(..20)) / 2.0,
        2 => f64::from(rng.u32(..50_000)) * std::f64::consts::FRAC_PI_2,
        3 => 1.0 + (rng.f64() - 0.5) * 0.5f64.powi(rng.i32(0..30)),
        4 => rng.f64() * limit,
        5 => rng.f64() * 2f64.powi(rng.i32(-30..66)),
        _ => rng.f64() * 3.0,
    };
    if rng.bool() { magnitude } else { -magnitude }
}

//! Random types and shapes for the kernels in `cases/hopper.rs`.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;

/// Each type with its size. The first five are those that a copy can add.
const ELEMENTS: [(&str, usize); 10] = [
    ("f16", 2),
    ("bf16", 2),
    ("f32", 4),
    ("i32", 4),
    ("u32", 4),
    ("u8", 1),
    ("f8e4m3", 1),
    ("i16", 2),
    ("f64", 8),
    ("u64", 8),
];

/// The types that multiply each other, their size, and the types of their sums.
const FAMILIES: [(&[&str], usize, &[&str]); 5] = [
    (&["f16"], 2, &["f32", "f16x2"]),
    (&["bf16"], 2, &["f32"]),
    (&["f32"], 4, &["f32"]),
    (&["f8e4m3", "f8e5m2"], 1, &["f32", "f16x2"]),
    (&["i8", "u8"], 1, &["i32"]),
];

/// Writes the generic arguments of one instance.
type Generator = fn(&mut Rng) -> String;

/// A `#[gpu_kernel]` module, and for each kernel a function that checks all its instances.
pub(crate) fn cases(kernels: &str, seeds: Range<u64>) -> String {
    let mut kernels = kernels.to_owned();
    let mut checks = String::new();
    let generators: [(_, _, Generator); 3] = [
        ("PRODUCTS", "product", product),
        ("TENSOR_COPIES", "tensor_copy", tensor_copy),
        ("BULK_COPIES", "bulk_copy", bulk_copy),
    ];
    for (placeholder, name, generate) in generators {
        let instance = |seed| format!("<{}>", generate(&mut Rng::with_seed(seed)));
        let instances: BTreeSet<_> = seeds.clone().map(instance).collect();
        let calls = instances
            .iter()
            .map(|it| format!("check_{name}::{it}(device, rng)?;\n"));
        let calls: String = calls.collect();
        checks += &format!(
            "pub(super) fn each_{name}(device: &Device, rng: &mut Rng) -> Result<()> {{ {calls} Ok(()) }}\n"
        );
        kernels = kernels.replace(placeholder, &Vec::from_iter(instances).join(", "));
    }
    format!("#[gpu_kernel] pub(super) mod kernels {{ {kernels} }}\n{checks}")
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn product(rng: &mut Rng) -> String {
    let (types, size, sums) = pick(rng, &FAMILIES);
    let (a, sum) = (pick(rng, types), pick(rng, sums));
    let is_in_registers = rng.u32(..4) == 0;
    let b = if is_in_registers { a } else { pick(rng, types) };
    let columns: usize = match 8 * rng.usize(1..=32) {
        columns @ 32.. if sum == "i32" => columns.next_multiple_of(16),
        columns => columns,
    };
    let a_tile = tile(rng, 64, size, !is_in_registers);
    let b_tile = tile(rng, columns, size, true);
    let sums = columns / if sum == "f16x2" { 4 } else { 2 };
    let adds = rng.bool();
    format!("{a}, {a_tile}, {b}, {b_tile}, {sum}, {sums}, {is_in_registers}, {adds}")
}

/// The rows, columns and orientation of a tile that goes at least `outer` along M or N.
fn tile(rng: &mut Rng, outer: usize, size: usize, may_transpose: bool) -> String {
    if size == 2 && may_transpose && rng.bool() {
        let columns = (outer + 16 * rng.usize(..5)).next_multiple_of(16 << rng.u32(..3));
        return format!("{}, {columns}, true", 8 * rng.usize(2..=8));
    }
    let row_bytes = pick(rng, &[32, 64, 96, 128, 192, 256]);
    format!(
        "{}, {}, false",
        outer + 8 * rng.usize(..3),
        row_bytes / size
    )
}

/// A type, its size, and whether the copy adds.
fn element(rng: &mut Rng) -> (&'static str, usize, bool) {
    let adds = rng.u32(..3) == 0;
    let (ty, size) = pick(rng, &ELEMENTS[..if adds { 5 } else { ELEMENTS.len() }]);
    (ty, size, adds)
}

fn tensor_copy(rng: &mut Rng) -> String {
    let (ty, size, adds) = element(rng);
    let rank = rng.usize(2..=5);
    let rows = pick(rng, &[8, 16, 24, 40, 64, 256]);
    let row_bytes = (16 << rng.u32(..4)) * rng.usize(1..=3);
    format!("{ty}, {rank}, {rows}, {}, {adds}", row_bytes / size)
}

fn bulk_copy(rng: &mut Rng) -> String {
    let (ty, _, adds) = element(rng);
    format!("{ty}, {adds}")
}

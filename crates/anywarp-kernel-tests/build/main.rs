//! Writes each group of cases twice: as host Rust, and with the same text inside `#[gpu_kernel]`.
//!
//! A case is a `pub fn name(x: &[u64], out: &mut [u64])`. They come from `cases/`, from tables of
//! methods, and from a generator that `RANDOM_KERNELS=FIRST_SEED..END` steers.

mod hopper;
mod indices;
mod iterators;
mod methods;
mod modules;
mod narrow;
mod parameters;
mod random;
mod shadowing;
mod traits;

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const INTEGERS: [&str; 10] = [
    "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "usize", "isize",
];
const FLOATS: [&str; 2] = ["f32", "f64"];

/// Rust leaves the bits of a computed NaN open, so results pass through these.
const COMMON: &str = "
use anywarp::prelude::*;
fn f32_word(x: f32) -> u64 { if x.is_nan() { u64::MAX } else { x.to_bits() as u64 } }
fn f64_word(x: f64) -> u64 { if x.is_nan() { u64::MAX } else { x.to_bits() } }
";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cases");
    println!("cargo::rerun-if-env-changed=RANDOM_KERNELS");
    let seeds = env::var("RANDOM_KERNELS").unwrap_or("0..60".into());
    let (first, end) = seeds
        .split_once("..")
        .ok_or("write RANDOM_KERNELS=FIRST_SEED..END")?;

    let mut groups = vec![
        (
            "random",
            (first.parse()?..end.parse()?).map(random::case).collect(),
        ),
        ("random_traits", traits::cases(first.parse()?..end.parse()?)),
        (
            "random_indices",
            indices::cases(first.parse()?..end.parse()?),
        ),
        ("narrow", narrow::cases(first.parse()?..end.parse()?)),
        (
            "random_iterators",
            iterators::cases(first.parse()?..end.parse()?),
        ),
        ("exact_methods", methods::exact()),
        ("approximate_methods", methods::approximate()),
    ];
    for name in [
        "bounds",
        "closures",
        "control",
        "data",
        "inference",
        "iterators",
        "memory",
        "panics",
        "slices",
        "traits",
    ] {
        groups.push((name, fs::read_to_string(format!("cases/{name}.rs"))?));
    }
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    for (name, source) in groups {
        let mut text = twins(&source.replace("//!", "//"));
        if name == "random" {
            text = random::in_macro(&text);
        }
        fs::write(folder.join(format!("{name}.rs")), text)?;
    }
    // These cases take longer to compile, so a third of the seeds get one.
    let (first, end): (u64, u64) = (first.parse()?, end.parse()?);
    let cases = parameters::cases(first..first + (end - first) / 3);
    fs::write(folder.join("parameters.rs"), cases)?;
    let kernels = fs::read_to_string("cases/hopper.rs")?.replace("//!", "//");
    let cases = hopper::cases(&kernels, first..first + (end - first) / 2);
    fs::write(folder.join("hopper.rs"), cases)?;
    // A tree costs several times as much to build as a function.
    let trees = (first..end).step_by(5);
    fs::write(folder.join("modules.rs"), modules::cases(trees))?;
    let shadowed = shadowing::cases();
    fs::write(
        folder.join("shadowed_on_host.rs"),
        shadowing::on_host(&shadowed),
    )?;
    fs::write(
        folder.join("shadowed_kernels.txt"),
        shadowing::as_kernels(&shadowed),
    )?;
    Ok(())
}

fn twins(source: &str) -> String {
    let names = source
        .lines()
        .filter_map(|line| Some(line.strip_prefix("pub fn ")?.split_once('(')?.0));
    let (kernels, table): (String, String) = names
        .map(|name| {
            let kernel = format!(
                "#[gpu_kernel(block_size = 64)]
                pub fn run_{name}(x: &[u64], out: &mut [u64], n: u32) {{
                    let i = block_idx_x() * 64 + thread_idx_x();
                    if i < n {{
let x_len = x.len() as u32 / n;
let out_len = out.len() as u32 / n;
                        let out = &mut out[i * out_len..][..out_len];
                        {name}(&x[i * x_len..][..x_len], out);
                        out[out_len - 1] = 1;
                    }}
                }}\n"
            );
            let launch =
                format!("|device, x, out, n| device::run_{name}::launch(device, x, out, n)");
            (
                kernel,
                format!("Case {{ name: {name:?}, host: host::{name}, host_copy: device::{name}, launch: {launch} }},\n"),
            )
        })
        .unzip();
    // Rust has no `#[unroll]`, which therefore stands on a line of its own.
    let plain = source.replace("#[unroll", "// #[unroll");
    format!(
        "mod host {{ {COMMON}{plain} }}
        #[gpu_kernel]
        mod device {{ {COMMON}{source}{kernels} }}
        pub(super) const CASES: &[Case] = &[{table}];"
    )
}

/// An expression of type `ty` made from the `u64` expression `word`.
fn from_word(ty: &str, word: &str) -> String {
    match ty {
        "bool" => format!("({word} & 1 == 1)"),
        "f16" | "bf16" => format!("{ty}::from_bits({word} as u16)"),
        "f8e4m3" | "f8e5m2" => format!("{ty}::from_bits({word} as u8)"),
        "f16x2" | "bf16x2" => format!("{ty}::from_bits({word} as u32)"),
        "f32" => format!("f32::from_bits({word} as u32)"),
        "f64" => format!("f64::from_bits({word})"),
        _ => format!("({word} as {ty})"),
    }
}

/// A `u64` that holds all that Rust defines of `value`.
fn to_word(ty: &str, value: &str) -> String {
    match ty {
        "f16" | "bf16" | "f8e4m3" | "f8e5m2" => format!("f32_word({ty}::to_f32({value}))"),
        "f16x2" | "bf16x2" => {
            format!(
                "{{ let [l, h] = ({value}).to_f32(); f32_word(l) ^ f32_word(h).rotate_left(32) }}"
            )
        }
        "f32" | "f64" => format!("{ty}_word({value})"),
        _ => format!("({value}) as u64"),
    }
}

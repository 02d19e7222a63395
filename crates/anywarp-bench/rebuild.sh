#!/usr/bin/env bash
# Times `cargo build` of a crate with 50 kernels, outside this workspace and with cargo's default
# profile, after one kernel is edited. Counting each instance, the examples have 6 kernels. Eight
# copies of them, and two more, make up the 50.
source "$(dirname "$0")/../../ci/common.sh"

examples=(saxpy reduction)
for _ in {1..8}; do examples+=(saxpy reduction histogram transpose wgmma); done
crate=$target/rebuild
rm -rf "$crate/src"
mkdir -p "$crate/src"
cp Cargo.lock "$crate"
cat >"$crate/Cargo.toml" <<END
[package]
name = "rebuild"
edition = "2024"

[workspace]

[dependencies]
anywarp = { path = "$PWD/crates/anywarp" }
END

for i in "${!examples[@]}"; do
    mkdir "$crate/src/kernel$i"
    cp "crates/anywarp/examples/${examples[i]}.rs" "$crate/src/kernel$i/mod.rs"
    modules+="mod kernel$i;"
    demos+="kernel$i::demo(device.clone())?;"
done
echo "#![allow(dead_code)] $modules
fn main() -> anywarp::Result<()> { let device = anywarp::Device::auto()?; $demos Ok(()) }" >"$crate/src/main.rs"

cd "$crate"
unset CARGO_TARGET_DIR
cargo build --quiet
TIMEFORMAT='rebuilt in %R s (%U s user, %S s system)'
for edit in {1..5}; do
    sed -i "0,/^ *let .*_idx_x()/s//assert!(grid_dim_x() != ${edit}000);\n&/" src/kernel0/mod.rs
    time cargo build --quiet
done

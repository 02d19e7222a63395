#!/usr/bin/env bash
# Times `cargo build` of a crate with 50 kernels, outside this workspace and with cargo's default
# profile, after a helper that the kernels share is edited. Counting each instance, the examples
# have 6 kernels. Eight copies of them, and two more, make up the 50.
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
    sed "0,/^ *let .*_idx_x()/s//crate::shared::check();\n&/" \
        "crates/anywarp/examples/${examples[i]}.rs" >"$crate/src/kernel$i/mod.rs"
    modules+="mod kernel$i;"
    demos+="kernel$i::demo(device.clone())?;"
done
write_helper() {
    echo "use anywarp::prelude::*; #[gpu] pub fn check() { assert!(grid_dim_y() != ${1}000); }" >"$crate/src/shared.rs"
}
write_helper 9
echo "#![allow(dead_code)] mod shared; $modules
fn main() -> anywarp::Result<()> { let device = anywarp::Device::auto()?; $demos Ok(()) }" >"$crate/src/main.rs"

cd "$crate"
unset CARGO_TARGET_DIR
cargo build --quiet
TIMEFORMAT='rebuilt in %R s (%U s user, %S s system)'
for edit in {1..5}; do
    write_helper "$edit"
    time cargo build --quiet
done

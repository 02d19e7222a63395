#!/usr/bin/env bash
# The manual's `sh` blocks run as they are written.
source "$(dirname "$0")/common.sh"

anywarp=${ANYWARP:-$target/dist/bin/anywarp}
[[ -v ANYWARP ]] || step cargo xtask dist
step cargo build --quiet --locked -p xtask
install_nvcc12
pip_install cmake==4.5.2
export PATH=$(dirname "$anywarp"):$tools/python/bin:$PATH
export CUDA_PATH=$tools/nvcc12 CUDACXX=$tools/nvcc12/bin/nvcc ANYWARP_DEVICE=cpu

# The commands write files, so they get a copy of the checkout.
checkout=$PWD
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
git ls-files -z -co --exclude-standard | tar -c --null -T - | tar -x -C "$copy"

# Stands in for cargo, so that the copy builds nothing again. Other scripts install and test.
cargo() {
    case $* in
        "run --release -- "*) anywarp "${@:4}" ;;
        "run -p anywarp --example "*)
            # With the whole workspace's features, this shares the tests' build.
            env -C "$checkout" cargo build --quiet --locked --workspace --example "$5"
            "$target/debug/examples/$5"
            ;;
        "xtask ptx"*) CARGO_MANIFEST_DIR=$copy/xtask CARGO_TARGET_DIR=$target "$target/debug/xtask" "${@:2}" ;;
        "xtask dist" | test | "run -p anywarp --example decode" | 'install --locked --git file://'*' anywarp-cli') ;;
        *) echo "error: ci/manual.sh does not know 'cargo $*'" >&2 && false ;;
    esac
}

# follow PAGE FOLDER
follow() {
    local commands
    commands=$(snippets "$1" sh)
    echo "+ the commands of $1" >&2
    (cd "$copy/$2" && eval "$commands")
}

follow README.md .
follow docs/cli.md .
follow docs/cuda-programs.md crates/anywarp-cudart/programs
follow docs/maintaining.md .

#!/usr/bin/env bash
# The oldest ptxas that we support accepts the PTX of every kernel in the examples and the tests.
source "$(dirname "$0")/common.sh"

conda_install ptxas --no-deps cuda-nvcc-tools=12.0.76
ptxas=$(find "$tools/ptxas" -name ptxas -type f -print -quit)

# The differential tests' kernels are written by a build script.
generated=$(cargo check --locked -p anywarp-kernel-tests --tests --message-format json |
    sed -n 's/.*"out_dir":"\([^"]*anywarp-kernel-tests[^"]*\)".*/\1/p')
rm -rf "$target/kernels"
step cargo run --locked --quiet -p anywarp-lang --example emit_ptx -- "$target/kernels" \
    crates/anywarp/examples/{*,matrices/mod}.rs crates/anywarp-kernel-tests/tests/it/*.rs "$generated"/*.rs

# Each is assembled for the oldest GPU that it claims to run on.
for file in "$target"/kernels/*.ptx; do
    echo "-arch=$(sed -n 's/^\.target //p' "$file") ${file##*/}"
done | (cd "$target/kernels" && step xargs -L 1 -P "$(nproc)" "$ptxas" --warning-as-error -o /dev/null)

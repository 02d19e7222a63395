#!/usr/bin/env bash
# Usage: run.sh DIST cpu|gpu
# Builds the test programs against an installed tree, as C and as C++, and runs them. With `cpu`
# that is on the CPU driver, and once more with no driver at all.
set -euo pipefail

dist=$(realpath "$1")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

flags="-I$dist/include -L$dist/lib -lanywarp"
if [[ $2 == cpu ]]; then
    flags=$(PKG_CONFIG_PATH=$dist/lib/pkgconfig pkg-config --cflags --libs anywarp)
fi

# build COMPILER PROGRAM FLAGS
build() {
    $1 -Wall -Wextra -Werror "$here/$2.c" -o "$work/$2" $3 -Wl,-rpath,"$dist/lib" -ldl -pthread
}

for compiler in "cc -std=c11" "c++ -std=c++17 -x c++"; do
    build "$compiler" queries "$flags"
    build "$compiler" flows "$flags"
    build "$compiler" copies "${flags/-lanywarp/-lkvbm_kernels}"
    if [[ $2 == cpu ]]; then
        "$dist/bin/anywarp" exec -- "$work/queries"
        "$dist/bin/anywarp" exec -- "$work/copies"
        "$dist/bin/anywarp" exec -- "$work/flows"
        ANYWARP_CPU_DEVICES=3 "$dist/bin/anywarp" exec -- "$work/flows"
    else
        "$work/queries"
        "$work/copies"
        "$work/flows"
    fi
done

if [[ $2 == cpu ]]; then
    build "cc -std=c11" no_driver "$flags"
    # An empty file stands in front of any driver that this machine has.
    touch "$work/libcuda.so.1"
    LD_LIBRARY_PATH=$work "$work/no_driver"
fi

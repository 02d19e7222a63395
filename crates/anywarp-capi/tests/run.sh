#!/usr/bin/env bash
# Usage: run.sh DIST cpu|gpu
# Builds the test programs against an installed tree, as C and as C++, and runs them. With `cpu`
# that is on the CPU driver, and once more with no driver at all; the manual's C is compiled too.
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

# compile_snippets COMPILER: each block of C in the manual is a whole translation unit.
compile_snippets() {
    awk -v work="$work" '/^```/ { file = $0 == "```c" ? work "/snippet" ++n ".c" : ""; next }
        file { printf "#line %d \"%s\"\n%s\n", FNR, FILENAME, $0 > file }' \
        "$here"/../../../{README.md,docs/*.md}
    $1 -Wall -Wextra -Werror -fsyntax-only -I"$dist/include" "$work"/snippet*.c
}

runner=()
if [[ $2 == cpu ]]; then
    runner=("$dist/bin/anywarp" exec --)
    compile_snippets "cc -std=c11"
fi

for compiler in "cc -std=c11" "c++ -std=c++17 -x c++"; do
    build "$compiler" queries "$flags"
    build "$compiler" flows "$flags"
    build "$compiler" copies "${flags/-lanywarp/-lkvbm_kernels}"
    for program in queries copies flows; do
        "${runner[@]}" "$work/$program"
    done
    if [[ $2 == cpu ]]; then
        ANYWARP_CPU_DEVICES=3 "${runner[@]}" "$work/flows"
    fi
done

if [[ $2 == cpu ]]; then
    for program in copies flows; do
        ANYWARP_CPU_PLATFORM=wsl "${runner[@]}" "$work/$program"
    done
fi

build "cc -std=c11" stress "$flags"
"${runner[@]}" "$work/stress"

if [[ $2 == cpu ]]; then
    build "cc -std=c11" no_driver "$flags"
    # An empty file stands in front of any driver that this machine has.
    touch "$work/libcuda.so.1"
    LD_LIBRARY_PATH=$work "$work/no_driver"
fi

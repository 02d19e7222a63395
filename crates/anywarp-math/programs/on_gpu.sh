#!/usr/bin/env bash
# On a machine with a GPU and a CUDA toolkit, runs the programs on NVIDIA's own libraries. A line that
# one prints is a place where they and anywarp's libraries differ.
set -uo pipefail

here=$(dirname "$(realpath "$0")")
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
status=0
for name in products other_blas epilogues sequences; do
    nvcc -std=c++17 "$here/$name.cpp" -lcublas -lcublasLt -lcurand -o "$name" || exit
done
for name in products other_blas epilogues; do
    echo "$name:"
    "./$name" || status=1
done
echo "sequences:"
./sequences device >device || { echo "a graph's launches gave the same numbers"; status=1; }
./sequences host | diff - device || status=1
exit $status

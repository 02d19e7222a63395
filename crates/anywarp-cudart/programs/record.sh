#!/usr/bin/env bash
# Usage: record.sh FOLDER NAME...
# On a machine with a GPU and nvcc, writes what each program prints to FOLDER/NAME.expected.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
out=$(realpath "$1")
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
for name in "${@:2}"; do
    [[ $name == separate ]] && rdc=true || rdc=false
    grep -q hopper.h "$here/$name.cu" && arch=90a || arch=80
    nvcc -std=c++17 -cudart shared -gencode "arch=compute_$arch,code=sm_$arch" -rdc=$rdc "$here/$name".*cu -o app
    ./app >"$out/$name.expected"
done

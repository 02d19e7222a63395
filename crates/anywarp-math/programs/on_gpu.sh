#!/usr/bin/env bash
# On a machine with a GPU and a CUDA toolkit, runs the programs on NVIDIA's own libraries, and fails
# where those differ from what the tests expect of anywarp's. With a file's name as its argument, it
# also saves there what `statuses` printed, which is how `statuses.expected` is recorded.
set -uo pipefail

here=$(dirname "$(realpath "$0")")
record=$(realpath "${1:-/dev/null}")
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
for name in products other_blas epilogues sequences statuses; do
    nvcc -std=c++17 "$here/$name.cpp" -lcublas -lcublasLt -lcurand -o "$name" &
done
wait

status=0
for name in products other_blas epilogues; do
    echo "$name:"
    "./$name" || status=1
done
echo "sequences:"
./sequences device >device || { echo "a graph's launches gave the same numbers"; status=1; }
./sequences host | diff - device || status=1
echo "statuses:"
./statuses | grep -v '^ \*\* On entry to' >printed || status=1
cat printed >"$record"
diff "$here/statuses.expected" printed || status=1
exit $status

#!/usr/bin/env bash
# Whole CUDA C++ programs, built by `anywarp cc`, print under `anywarp exec` what an H100 printed.
source "$(dirname "$0")/common.sh"

anywarp=${ANYWARP:-$target/dist/bin/anywarp}
[[ -v ANYWARP ]] || step cargo xtask dist
install_nvcc12
conda_install clang cuda-version=12.8 clangxx=20 cuda-cudart-dev cuda-crt-dev_linux-64 cuda-nvvm-tools
pip_install nvidia-{cuda-nvcc,cuda-crt,nvvm}==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85
declare -A toolkits=(
    [nvcc12]=$tools/nvcc12
    [nvcc13]=$(echo "$tools"/python/lib/python3*/site-packages/nvidia/cu13)
    [clang]=$tools/clang
)

programs=crates/anywarp-cudart/programs
out=$target/programs
mkdir -p "$out"

# passes TOOLKIT NAME...: each of NAME.cu, with any NAME.*.cu, prints NAME.expected.
passes() {
    local toolkit=$1 name expected
    shift
    for name; do
        step "$anywarp" cc --cuda-path "${toolkits[$toolkit]}" -std=c++17 -arch=compute_80 \
            "$programs/$name".*cu -o "$out/$name"
        expected=$programs/$name.$toolkit.expected
        [[ -f $expected ]] || expected=$programs/$name.expected
        ANYWARP_CPU_DEVICES=3 "$anywarp" exec -- "$out/$name" | diff "$expected" -
    done
}

light=(lane_hash fir_symbols stream_graph errors memory_kinds graphs threads_devices interop)
passes nvcc13 "${light[@]}" groups sort_scan_groups thrust_algorithms cub_algorithms
passes nvcc12 "${light[@]}"
passes clang lane_hash stream_graph graphs threads_devices

# Every export of NVIDIA's libraries is ours too, in the same version.
exports() { nm -D --defined-only "$1" | awk '$2 == "T" { print $3 }' | sort; }
for theirs in "${toolkits[nvcc12]}/lib/libcudart.so.12" "${toolkits[nvcc13]}/lib/libcudart.so.13"; do
    ours=$(dirname "$anywarp")/../lib/anywarp/cpu/$(basename "$theirs")
    comm -23 <(exports "$theirs") <(exports "$ours") | diff /dev/null -
done

# A fault fails the run, though the program waits for nothing and reads no error code.
overrun=$programs/faults/overrun.cu
for toolkit in "${toolkits[@]}"; do
    step "$anywarp" cc --cuda-path "$toolkit" -c "$overrun" -o "$out/overrun.o"
    step "$anywarp" cc --cuda-path "$toolkit" "$out/overrun.o" -lcudart -o "$out/overrun"
    fails overrun.cu:4 "$anywarp" exec --json "$out/found.json" -- "$out/overrun"
    grep -q '"kind": "out-of-bounds"' "$out/found.json"
done

# What cannot run is refused with its remedy.
nvcc=${toolkits[nvcc12]}/bin/nvcc
step "$nvcc" -arch=sm_80 "$overrun" -o "$out/static"
fails "-cudart shared" "$anywarp" exec -- "$out/static"
step "$nvcc" -cudart shared -gencode arch=compute_80,code=sm_80 "$overrun" -o "$out/machine_code"
fails "no PTX" "$anywarp" exec -- "$out/machine_code"
step "$anywarp" cc --compiler "$nvcc" "$programs/faults/texture.cu" -o "$out/texture"
fails "textures and surfaces are not supported" "$anywarp" exec -- "$out/texture"
fails "use nvcc" "$anywarp" cc --cuda-path "${toolkits[clang]}" "$programs/interop.cu" -o "$out/interop"
step cc -shared -x c /dev/null -Wl,-soname,libcublas.so.12 -o "$out/libcublas.so"
step "$anywarp" cc --compiler "$nvcc" -Xlinker --no-as-needed "$overrun" -L "$out" -lcublas -o "$out/closed"
fails "needs libcublas.so.12" "$anywarp" exec -- "$out/closed"

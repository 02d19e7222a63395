#!/usr/bin/env bash
# Whole CUDA C++ programs, built by `anywarp cc`, print under `anywarp exec` what an H100 printed.
source "$(dirname "$0")/common.sh"

anywarp=${ANYWARP:-$target/dist/bin/anywarp}
[[ -v ANYWARP ]] || step cargo xtask dist
install_nvcc12
conda_install clang cuda-version=12.8 clangxx=20 cuda-cudart-dev cuda-crt-dev_linux-64 cuda-nvvm-tools
pip_install nvidia-{cuda-nvcc,cuda-crt,nvvm}==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85
[[ -d $tools/newest ]] || pip_install --target "$tools/newest" nvidia-cuda-nvcc==13.5.79.post1 \
    nvidia-{cuda-crt,nvvm}==13.5.79 nvidia-cuda-runtime==13.5.76 nvidia-cuda-cccl==13.3.5.0.6
declare -A toolkits=(
    [newest]=$tools/newest/nvidia/cu13
    [nvcc12]=$tools/nvcc12
    [nvcc13]=$(echo "$tools"/python/lib/python3*/site-packages/nvidia/cu13)
    [clang]=$tools/clang
)

programs=crates/anywarp-cudart/programs
out=$target/programs
mkdir -p "$out"

# passes TOOLKIT NAME...: each of NAME.cu, with any NAME.*.cu and $options, prints NAME.expected.
passes() {
    local toolkit=$1 name expected
    shift
    for name; do
        step "$anywarp" cc --cuda-path "${toolkits[$toolkit]}" -std=c++17 -arch=compute_80 ${options-} \
            "$programs/$name".*cu -o "$out/$name"
        expected=$programs/$name.$toolkit.expected
        [[ -f $expected ]] || expected=$programs/$name.expected
        ANYWARP_CPU_DEVICES=3 "$anywarp" exec -- "$out/$name" | diff "$expected" -
    done
}

light=(lane_hash fir_symbols stream_graph errors memory_kinds graphs threads_devices interop)
passes nvcc13 "${light[@]}" groups sort_scan_groups thrust_algorithms cub_algorithms
passes nvcc13 lifetimes driver_reset device_cpp tuning libcudacxx
options=-rdc=true passes nvcc13 separate
options="-rdc=true -G" passes nvcc12 separate
passes nvcc12 "${light[@]}"
passes newest fir_symbols graphs
passes clang lane_hash stream_graph graphs threads_devices device_cpp

# A Makefile's build, of a program that checks its own result.
for toolkit in nvcc12 clang; do
    CUDA_PATH=${toolkits[$toolkit]} step make --silent --always-make -C "$out" \
        -f "$PWD/$programs/project/Makefile" NVCC="$anywarp cc"
    (cd "$out" && "$anywarp" exec -- ./app)
done

# A program for CUDASTF's header, on our task graph, our runtime and our driver at once.
prefix=$(realpath "$(dirname "$anywarp")/..")
step "$anywarp" cc --cuda-path "${toolkits[nvcc12]}" -I"$prefix/include" -L"$prefix/lib" -lanywarp \
    crates/anywarp-capi/tests/stf_program.cu -o "$out/stf_program"
LD_LIBRARY_PATH=$prefix/lib step "$anywarp" exec -- "$out/stf_program"

# Every export of NVIDIA's libraries is ours too, in the same version.
exports() { nm -D --defined-only "$1" | awk '$2 == "T" { print $3 }' | sort; }
for theirs in "${toolkits[nvcc12]}/lib/libcudart.so.12" "${toolkits[newest]}/lib/libcudart.so.13"; do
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

# So does a launch that never ran. This program also insists on NVIDIA's runtime, by its DT_RPATH.
nvcc=${toolkits[nvcc12]}/bin/nvcc
step "$nvcc" -cudart shared -arch=sm_80 -Xlinker "--disable-new-dtags,-rpath,${toolkits[nvcc12]}/lib" \
    "$programs/faults/too_many_threads.cu" -o "$out/too_many_threads"
fails "refused-launch" "$anywarp" exec -- "$out/too_many_threads"

# What cannot run is refused with its remedy.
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

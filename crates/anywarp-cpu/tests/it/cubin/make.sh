#!/bin/sh
# Compiles the images in this folder, with CUDA 13.0's nvcc and, for the older ABI, CUDA 12.8's ptxas:
#
#     make.sh NVCC PTXAS
#
# The images hold their source's path, so it is copied to a folder with a fixed name.
set -eu
out=$(cd "$(dirname "$0")" && pwd)
mkdir /tmp/cubin
trap 'rm -r /tmp/cubin' EXIT
cp "$out/fill.cu" /tmp/cubin
cd /tmp/cubin

"$1" -ptx -arch=sm_80 -lineinfo fill.cu -o - | sed 's/^.version .*/.version 8.0/' > fill.ptx
"$2" -arch=sm_80 -lineinfo fill.ptx -o "$out/sm_80.cubin"
"$1" -cubin -arch=sm_90 -lineinfo fill.cu -o "$out/sm_90.cubin"
"$1" -cubin -arch=sm_90 -G fill.cu -o "$out/debug.cubin"
"$1" -cubin -arch=sm_90 fill.cu -o "$out/bare.cubin"
"$1" -fatbin -gencode arch=compute_90,code=sm_90 -lineinfo -Xfatbin=-compress-all fill.cu \
    -o "$out/machine_code.fatbin"
"$1" -cubin -arch=sm_90 -lineinfo -rdc=true -DEXTERN_STORE fill.cu -o kernels.cubin
"$1" -cubin -arch=sm_90 -lineinfo -rdc=true -DONLY_STORE fill.cu -o store.cubin
"$(dirname "$1")/nvlink" -arch=sm_90 kernels.cubin store.cubin -o "$out/linked.cubin"

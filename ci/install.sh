#!/usr/bin/env bash
# Each way to install works outside the checkout: `cargo install --git` (of HEAD), the crates that
# `cargo package` builds, and a moved copy of `dist`. So does a new crate that uses them.
source "$(dirname "$0")/common.sh"

step cargo xtask dist
install_nvcc12
if ! command -v pkg-config >/dev/null; then
    conda_install pkg-config pkg-config
    PATH=$tools/pkg-config/bin:$PATH
fi
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export XDG_CACHE_HOME=$work/cache ANYWARP_DEVICE=cpu

# The installs share one folder of unoptimised builds, which are several times quicker to make.
unoptimised=(--target-dir "$target/install" --config profile.dev.debug=false
    --config build.incremental=false)

# converts COMMAND: a cache that goes to three ranks and back is unchanged.
converts() {
    step "$1" kv convert "$sample" --to layers --out direct.safetensors
    step "$1" kv convert "$sample" --to universal --tp 3 --out blocks
    step "$1" kv convert blocks --to layers --out restored.safetensors
    cmp direct.safetensors restored.safetensors
}

# runs_cuda COMMAND: it builds a CUDA C++ program, which then prints what an H100 printed.
runs_cuda() {
    local program=$checkout/crates/anywarp-cudart/programs/fir_symbols
    step "$1" cc --cuda-path "$tools/nvcc12" "$program.cu" -o fir
    "$1" exec -- ./fir | diff "$program.expected" -
}

rm -rf "$target/package"
step cargo package --quiet --locked --workspace --allow-dirty --no-verify
version=$("$target/dist/bin/anywarp" --version | cut -d ' ' -f 2)
cd "$work"

# With no registry to publish to, a patch sends each package's dependencies to the others.
mkdir packages
printf '[workspace]\nresolver = "3"\nmembers = ["*"]\n[patch.crates-io]\n' >packages/Cargo.toml
cp "$checkout/Cargo.lock" packages
for archive in "$target"/package/*-"$version".crate; do
    name=$(basename "$archive" "-$version.crate")
    [[ $(tar -xzOf "$archive" "$name-$version/Cargo.toml") != *"publish = false"* ]] || continue
    mkdir "packages/$name"
    tar -xmzf "$archive" -C "packages/$name" --strip-components 1
    for file in LICENSE-APACHE LICENSE-MIT README.md; do
        cmp "$checkout/$file" "packages/$name/$file"
    done
    echo "$name.path = '$name'" >>packages/Cargo.toml
done
sample=$work/packages/anywarp-cli/data/smollm2.safetensors

# A new crate, with the README's kernel and cargo's own debug profile.
step cargo new --quiet --vcs none packages/first-kernel
echo "anywarp = '$version'" >>packages/first-kernel/Cargo.toml
snippets "$checkout/README.md" rust 1 >packages/first-kernel/src/main.rs
step cargo build --manifest-path packages/Cargo.toml "${unoptimised[@]}" --workspace
step "$target/install/debug/first-kernel"
install -D "$target/install/debug/anywarp" packaged/bin/anywarp
converts packaged/bin/anywarp
fails "copy target/dist/lib into $work/packaged" packaged/bin/anywarp exec -- true
cp -R "$target/dist/lib" packaged
runs_cuda packaged/bin/anywarp

CARGO_PROFILE_RELEASE_OPT_LEVEL=0 step cargo install --locked --git "file://$checkout" anywarp-cli \
    --root git --debug "${unoptimised[@]}" --config profile.dev.package.anywarp-vm.opt-level=0
converts git/bin/anywarp
runs_cuda git/bin/anywarp
# The libraries came out of the command itself.
ls cache/anywarp/*/libcud{a.so,a.so.1,art.so,art.so.12,art.so.13} >/dev/null

cp -R "$target/dist" moved
converts moved/bin/anywarp
runs_cuda moved/bin/anywarp
[[ $(moved/bin/anywarp exec -- printenv LD_LIBRARY_PATH) == "$work"/moved/* ]]
PKG_CONFIG_PATH=moved/lib/pkgconfig step pkg-config --exact-version "$version" anywarp
step "$checkout/crates/anywarp-capi/tests/run.sh" moved cpu

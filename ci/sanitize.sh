#!/usr/bin/env bash
# The tests of the runtime, the CPU driver and the vm, under LLVM's sanitizers.
#
#     ci/sanitize.sh [address|thread [NEXTEST ARGUMENT...]]
#
# Each sanitizer has a build of its own, standard library included, so .ci/run leaves this out.
source "$(dirname "$0")/common.sh"

if (($# == 0)); then
    ci/sanitize.sh address
    exec ci/sanitize.sh thread
fi
sanitizer=$1
shift

version=$(rustc --version | cut -d ' ' -f 2)
host=$(rustc --print host-tuple)
conda_install rust --no-deps {rust,rust-src,"rust-std-$host"}="$version"
nextest=$(command -v cargo-nextest)

# Sanitizers and build-std are unstable options, which RUSTC_BOOTSTRAP allows.
export PATH=$tools/rust/bin:$PATH CARGO=$tools/rust/bin/cargo RUSTC_BOOTSTRAP=1
export RUSTFLAGS="-Z sanitizer=$sanitizer -C force-frame-pointers=yes"
# Some tests ask for more memory than there is, and expect to be refused.
export ASAN_OPTIONS=allocator_may_return_null=1 TSAN_OPTIONS=allocator_may_return_null=1

# Debug assertions check the preconditions of the vm's unchecked operations too.
step "$nextest" nextest run --locked --no-fail-fast --package=anywarp-{runtime,cpu,device,vm} \
    -Z build-std --target "$host" --target-dir "$target/sanitize/$sanitizer" \
    --config=profile.dev.opt-level=1 \
    --config=profile.dev.package.anywarp-vm.{opt-level=1,debug-assertions=true} "$@"

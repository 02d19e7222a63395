#!/usr/bin/env bash
# The integration tests of the runtime, the CPU driver and the vm, under AddressSanitizer and
# LeakSanitizer. Arguments go to nextest.
#
# It needs a build of its own, standard library included, so .ci/run leaves it out.
source "$(dirname "$0")/common.sh"

version=$(rustc --version | cut -d ' ' -f 2)
host=$(rustc --print host-tuple)
conda_install rust --no-deps {rust,rust-src,"rust-std-$host"}="$version"
nextest=$(command -v cargo-nextest)

# Sanitizers and build-std are unstable options, which RUSTC_BOOTSTRAP allows.
export PATH=$tools/rust/bin:$PATH CARGO=$tools/rust/bin/cargo RUSTC_BOOTSTRAP=1
export RUSTFLAGS="-Z sanitizer=address -C force-frame-pointers=yes"
# Some tests ask for more memory than there is, and expect to be refused.
export ASAN_OPTIONS=allocator_may_return_null=1

# Debug assertions check the preconditions of the vm's unchecked operations too.
step "$nextest" nextest run --locked --no-fail-fast --package=anywarp-{runtime,cpu,device,vm} \
    --test it -Z build-std --target "$host" --target-dir "$target/sanitize/address" \
    --config=profile.dev.opt-level=1 \
    --config=profile.dev.package.anywarp-vm.{opt-level=1,debug-assertions=true} "$@"

#!/usr/bin/env bash
# Formatting, lints, documentation, and that the checked-in PTX matches its sources.
source "$(dirname "$0")/common.sh"

step cargo fmt --all --check
step cargo xtask ptx --check
step cargo xtask chart --check
step cargo clippy --locked --workspace --all-targets -- -D warnings
RUSTDOCFLAGS="-D warnings" step cargo doc --locked --workspace --no-deps

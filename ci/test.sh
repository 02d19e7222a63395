#!/usr/bin/env bash
# Every test that needs no GPU: by the README's command, where tests share a process, and with one each.
source "$(dirname "$0")/common.sh"

step cargo test --locked
step cargo nextest run --locked --workspace --profile ci

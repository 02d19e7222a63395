#!/usr/bin/env bash
# Times the first `cargo build` of a new crate that holds the README's kernel and takes anywarp from
# git, and counts the crates that it needs. Downloads are not timed.
# Usage: clean-build.sh [REVISION], by default HEAD.
source "$(dirname "$0")/../../ci/common.sh"

revision=$(git rev-parse "${1:-HEAD}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset CARGO_TARGET_DIR
TIMEFORMAT='%R s (%U s user, %S s system)'

# measure LABEL DEFAULT_FEATURES [MANIFEST_LINES]
measure() {
    rm -rf "$work/first"
    cargo new --quiet --vcs none "$work/first"
    snippets README.md rust 1 >"$work/first/src/main.rs"
    git show "$revision:Cargo.lock" >"$work/first/Cargo.lock"
    cat >>"$work/first/Cargo.toml" <<END
anywarp = { git = "file://$PWD", rev = "$revision", default-features = $2 }
${3-}
END
    (
        cd "$work/first"
        crates=$(cargo tree --quiet --prefix none | sed '1d; s/ (\*)$//' | sort -u)
        echo -n "$1: $(wc -l <<<"$crates") crates, $(grep -c ^anywarp <<<"$crates") of them ours, in "
        time cargo build --quiet
    ) 2>&1
}

measure "without the CPU device" false
measure "with it" true
measure "with it optimised" true "$(snippets docs/testing.md toml | grep -A 9 '^\[profile')"

#!/usr/bin/env bash
# Runs on a GPU machine that has no cargo. `cargo xtask bundle` packs this as bundle/run.sh.
set -euo pipefail

usage="Usage: run.sh [COMMAND]

With no command, does all of these:
  test [FILTER...]         the GPU-tagged tests, several at once
  capi                     of those, only the C programs that test the C libraries
  sanitize [FILTER...]     the others under compute-sanitizer (SANITIZER_TOOL, default memcheck)
  bench [NAME [ARG...]]    one benchmark from bin/, or all that use the GPU"

self=$(realpath "$0")
bundle=$(dirname "$self")

nextest() {
    ANYWARP_DIST=$bundle/dist "$bundle/bin/cargo-nextest" nextest run --run-ignored all \
        --binaries-metadata "$bundle/target/nextest/binaries-metadata.json" \
        --cargo-metadata "$bundle/target/nextest/cargo-metadata.json" \
        --target-dir-remap "$bundle/target" --workspace-remap "$bundle/source" "$@"
}

sanitize() {
    local runner
    runner=CARGO_TARGET_$(uname -m | tr a-z A-Z)_UNKNOWN_LINUX_GNU_RUNNER
    export "$runner=$self sanitize-one"
    nextest --profile sanitizer "$@"
}

# Nextest starts each test binary through this, also to list its tests. Tests provoke driver errors
# on purpose, so only faults in kernels and copies count.
sanitize_one() {
    [[ " $* " != *" --list "* ]] || exec "$@"
    exec compute-sanitizer --tool "${SANITIZER_TOOL:-memcheck}" --error-exitcode 1 \
        --target-processes all --require-cuda-init no --report-api-errors no "$@"
}

bench() {
    export ANYWARP_DEVICE=${ANYWARP_DEVICE:-gpu}
    export ANYWARP_KVBM_LIBRARY=$bundle/dist/lib/libkvbm_kernels.so
    export ANYWARP_STF_LIBRARY=$bundle/dist/lib/libanywarp.so
    if (($# > 0)); then
        "$bundle/bin/$1" "${@:2}"
        return
    fi
    "$bundle/dist/bin/anywarp" kv bench
    for program in "$bundle"/bin/*; do
        case ${program##*/} in
            cargo-nextest | cpu) ;;
            *) "$program" ;;
        esac
    done
}

case ${1:-all} in
    test) nextest --profile gpu "${@:2}" ;;
    capi) nextest --profile gpu c_programs:: ;;
    sanitize) sanitize "${@:2}" ;;
    sanitize-one) sanitize_one "${@:2}" ;;
    bench) bench "${@:2}" ;;
    all)
        # A rented machine's time is short, so one failure does not stop the rest.
        status=0
        for command in test sanitize bench; do
            "$self" "$command" || status=1
        done
        exit "$status"
        ;;
    *)
        echo "$usage" >&2
        exit 2
        ;;
esac

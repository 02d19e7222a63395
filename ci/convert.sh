#!/usr/bin/env bash
# `kv convert` is killed at each call that changes the disk, and finds the disk full at each in turn.
# The output is always whole, old or new, and the next run leaves nothing else behind.
source "$(dirname "$0")/common.sh"

anywarp=${ANYWARP:-$target/dist/bin/anywarp}
[[ -v ANYWARP ]] || step cargo xtask dist
conda_install strace strace
sample=$PWD/crates/anywarp-cli/data/smollm2.safetensors
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export ANYWARP_DEVICE=cpu

declare -A forms=([layers]="layers" [three]="universal --tp 3" [one]="universal")
for name in "${!forms[@]}"; do
    "$anywarp" kv convert "$sample" --to ${forms[$name]} --out "$name" >/dev/null
done

is() { diff -rq "$1" disk/out >/dev/null 2>&1; }
wrong() {
    echo "error: replacing $old by $new, with $fault at $call number $turn: $1" >&2
    cat said >&2
    exit 1
}

# attempt STRACE_OPTION...: replaces $old by $new. Fails once there is no such call to spoil.
attempt() {
    rm -rf disk && mkdir disk && cp -R "$old" disk/out
    local convert=("$anywarp" kv convert "$sample" --to ${forms[$new]} --out disk/out) status=0
    (
        "$tools/strace/bin/strace" -f -o calls -e "inject=$call:$fault:when=$turn" "$@" "${convert[@]}"
        exit
    ) >said 2>&1 || status=$?
    grep -qE "ENOSPC|SIGKILL" calls || return 1

    # Without an exchange of names, the old output is aside for a moment.
    is "$old" || is "$new" || diff -rq "$old" disk/.out.*/old || wrong "the output is not whole"
    ((status != 0)) || is "$new" || wrong "it claimed success"
    if [[ $fault == error=* ]] && ((status != 0)); then
        is "$old" || wrong "it failed, yet changed the output"
        [[ $(ls -A disk) == out ]] || wrong "it left files behind"
        grep -q "Free some space" said || wrong "it did not say what to do"
    elif [[ $call == pwrite64 ]]; then
        [[ -z $(find disk/.out.* -type f -size +0) ]] || wrong "its data still takes space"
    fi
    "${convert[@]}" >said 2>&1 && is "$new" || wrong "the next run failed"
    [[ $(ls -A disk) == out ]] || wrong "the next run left files behind"
}

runs=0
for change in "three one" "layers layers" "layers three" "one layers" "three one no-exchange"; do
    read -r old new mode <<<"$change"
    options=(${mode:+-e inject=renameat2:error=EINVAL})
    for fault in signal=KILL error=ENOSPC; do
        calls=(mkdir fallocate pwrite64 fsync linkat chmod rename renameat2)
        [[ $fault == error=* ]] || calls+=(flock unlink unlinkat rmdir)
        for call in "${calls[@]}"; do
            [[ $mode && $call == renameat2 ]] && continue
            for ((turn = 1; turn <= 8; turn++, runs++)); do
                attempt "${options[@]}" || break
            done
        done
    done
done
((runs > 100))
echo "$runs faults, each survived"

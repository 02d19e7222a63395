# Sourced by the benchmarks' scripts: strict mode, and the workspace root as the working folder.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

# snippets PAGE LANGUAGE [MOST]: prints the page's blocks of code in that language, or the first few.
snippets() {
    awk -v language="$2" -v most="${3:-1000}" '
        /^```/ { inside = substr($0, 4) == language && ++blocks <= most; next }
        inside
        END { exit !blocks }' "$1"
}

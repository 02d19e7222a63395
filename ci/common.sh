# Sourced by each script: strict mode, the workspace root as the working folder, and installers.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
tools=$target/tools

# step COMMAND...: shows a command and runs it.
step() {
    echo "+ $*" >&2
    "$@"
}

# conda_install NAME PACKAGE...: installs from conda-forge into $tools/NAME, unless that is done.
conda_install() {
    local prefix=$tools/$1
    shift
    if [[ $(cat "$prefix/.installed" 2>/dev/null) != "$*" ]]; then
        rm -rf "$prefix"
        step micromamba create -qy -p "$prefix" -c conda-forge "$@" || return
        echo "$*" >"$prefix/.installed"
    fi
}

# pip_install PACKAGE...: installs into the virtual environment $tools/python.
pip_install() {
    [[ -x $tools/python/bin/pip ]] || step python3 -m venv "$tools/python"
    step "$tools/python/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# install_nvcc12: puts CUDA 12.8's compiler in $tools/nvcc12.
install_nvcc12() {
    conda_install nvcc12 cuda-version=12.8 cuda-nvcc-impl cuda-cudart-dev
}

# snippets PAGE LANGUAGE [MOST]: prints the page's blocks of code in that language, or the first few.
snippets() {
    awk -v language="$2" -v most="${3:-1000}" '
        /^```/ { inside = substr($0, 4) == language && ++blocks <= most; next }
        inside
        END { exit !blocks }' "$1"
}

# fails TEXT COMMAND...: the command fails, and says TEXT.
fails() {
    local text=$1 said
    shift
    if said=$(step "$@" 2>&1) || [[ $said != *"$text"* ]]; then
        echo "expected a failure that says '$text', from:"$'\n'"$said" >&2
        return 1
    fi
}

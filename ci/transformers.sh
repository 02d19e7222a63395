#!/usr/bin/env bash
# Tiny models of ten families continue with identical logits once their caches have been through the
# manual's recipe and `kv convert`, and `kv bench` reads their shapes from their configurations.
# Arguments go to transformers_models.py.
source "$(dirname "$0")/common.sh"

anywarp=${ANYWARP:-$target/dist/bin/anywarp}
[[ -v ANYWARP ]] || step cargo xtask dist
# conda-forge's CPU build is a fraction of the size of PyPI's, which brings CUDA with it.
conda_install torch python=3.13 pip pytorch-cpu=2.14.1
python=$tools/torch/bin/python
step "$python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
    --no-compile transformers==5.27.1 safetensors==0.8.0

export ANYWARP_DEVICE=cpu PYTHONPATH=crates/anywarp-cli/examples PYTHONPYCACHEPREFIX=$target/pycache
step "$python" crates/anywarp-cli/tests/transformers_models.py --anywarp "$anywarp" "$@"

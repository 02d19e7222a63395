"""Offload vLLM's KV cache to the host with anywarp.

    vllm serve MODEL --kv-transfer-config '{
        "kv_connector": "OffloadingConnector", "kv_role": "kv_both",
        "kv_connector_extra_config": {"spec_module_path": "anywarp.vllm",
            "spec_name": "AnywarpSpec", "cpu_bytes_to_use": 64e9}}'

vLLM's offloading interface changes between releases, so importing this raises `ImportError` unless
vLLM's version is in `SUPPORTED_VERSIONS`.
"""

from importlib import metadata

SUPPORTED_VERSIONS = ("0.36",)
"""The releases of vLLM that the spec is tested with. Their patch releases count too."""

_installed = metadata.version("vllm")
if ".".join(_installed.split(".")[:2]) not in SUPPORTED_VERSIONS:
    raise ImportError(
        f"anywarp.vllm supports vLLM {' and '.join(SUPPORTED_VERSIONS)}, but {_installed} is "
        "installed; install a supported vLLM, or a release of anywarp that supports this one"
    )

from anywarp.vllm._spec import AnywarpSpec  # noqa: E402

__all__ = ["SUPPORTED_VERSIONS", "AnywarpSpec"]

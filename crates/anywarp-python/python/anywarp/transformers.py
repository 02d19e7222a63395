"""Save and load the caches of Hugging Face transformers.

A layer of a cache is more than its keys and values: a sliding window has a position, and a
recurrent layer has state. So every tensor of a layer goes into the file, and the layer's class and
other attributes go into the file's metadata. The file is in the `layers` form, which
`anywarp.kv.Source` and `anywarp kv convert` can shard.
"""

import json
import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from transformers import DynamicCache
from transformers.cache_utils import DYNAMIC_LAYER_TYPE_MAPPING

from anywarp import kv

__all__ = ["load_cache", "save_cache"]

_LAYERS_KEY = "transformers.layers"
_LAYER_CLASSES = {kind.__name__: kind for kind in DYNAMIC_LAYER_TYPE_MAPPING.values()}
_TENSOR_NAMES = {"keys": "key", "values": "value"}


def save_cache(
    cache: DynamicCache, path: str | PathLike[str], metadata: dict[str, str] | None = None
) -> None:
    """Write a whole cache to a file in the `layers` form, with any `metadata` of your own.

    A cache that cannot be saved whole, such as a static, quantized or encoder-decoder one, raises
    `ValueError`, and nothing is written. State that a model keeps outside its cache, such as
    Qwen-VL's `rope_deltas`, is yours to save.
    """
    if type(cache) is not DynamicCache:
        raise ValueError(f"cannot save a {type(cache).__name__}, only a DynamicCache")
    if extra := vars(cache).keys() - vars(DynamicCache()).keys():
        raise ValueError(f"cannot save these attributes of the cache: {sorted(extra)}")

    tensors: dict[str, torch.Tensor] = {}
    layers = []
    for index, layer in enumerate(cache.layers):
        kind = type(layer).__name__
        if _LAYER_CLASSES.get(kind) is not type(layer):
            raise ValueError(f"cannot save layer {index}, which is a {kind}")
        attributes = {
            name: _encode(value, f"layers.{index}.{_TENSOR_NAMES.get(name, name)}", tensors)
            for name, value in vars(layer).items()
        }
        layers.append({"class": kind, "attributes": attributes})
    _copy_shared(tensors)
    save_file(tensors, path, metadata={**(metadata or {}), _LAYERS_KEY: json.dumps(layers)})


def load_cache(path: str | PathLike[str], device: str | torch.device = "cpu") -> DynamicCache:
    """Read a cache onto a device, from a file of layers or a folder of ranks.

    If `save_cache` did not write the cache, every layer is taken to have full attention. A file
    that cannot be a whole cache raises `ValueError`.
    """
    if Path(path).is_dir():
        with tempfile.TemporaryDirectory() as folder:
            joined = Path(folder) / "layers.safetensors"
            # A cache for the host, or for another maker's device, must not start CUDA.
            worker = device if torch.device(device).type == "cuda" else "cpu"
            kv.Source(path).convert(joined, to="layers", device=worker)
            return load_cache(joined, device)

    device = str(device)
    try:
        with safe_open(path, framework="pt", device=device) as file:
            description = (file.metadata() or {}).get(_LAYERS_KEY)
            # Copies, so that the cache does not depend on the file staying as it is.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except SafetensorError as error:
        raise ValueError(f"{path} is not a whole safetensors file: {error}") from error
    if description is None:
        return _full_attention_cache(tensors)

    cache = DynamicCache()
    for index, saved in enumerate(json.loads(description)):
        if saved["class"] not in _LAYER_CLASSES:
            raise ValueError(f"layer {index} is a {saved['class']}, which this transformers lacks")
        # The saved attributes replace everything that the constructor sets, the window included.
        layer = _LAYER_CLASSES[saved["class"]](sliding_window=1)
        if missing := vars(layer).keys() - saved["attributes"].keys():
            raise ValueError(
                f"layer {index} has no {sorted(missing)}: another version of transformers saved it"
            )
        for name, encoded in saved["attributes"].items():
            value = _decode(encoded, tensors, device)
            if isinstance(vars(layer).get(name), dict):
                vars(layer)[name].update(value)  # A defaultdict must stay one.
            else:
                setattr(layer, name, value)
        cache.layers.append(layer)
    return cache


def _encode(value: object, name: str, tensors: dict[str, torch.Tensor]) -> object:
    """Describe an attribute in JSON's types. Its tensors go into `tensors`, under `name`."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        tensors[name] = value.detach().contiguous()
        return {"tensor": name}
    if isinstance(value, torch.dtype):
        return {"dtype": str(value)}
    if isinstance(value, torch.device):
        return {"device": str(value)}
    if isinstance(value, dict):
        items = [[key, _encode(item, f"{name}.{key}", tensors)] for key, item in value.items()]
        return {"dict": items}
    raise ValueError(f"cannot save {name}, which is a {type(value).__name__}")


def _copy_shared(tensors: dict[str, torch.Tensor]) -> None:
    """Copy each tensor that shares memory with an earlier one, since safetensors refuses those."""
    seen = set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        if storage in seen:
            tensors[name] = tensor.to("cpu", copy=True)
        seen.add(storage)


def _decode(encoded: object, tensors: dict[str, torch.Tensor], device: str) -> Any:
    """Rebuild an attribute from what `_encode` gave."""
    match encoded:
        case {"tensor": name}:
            if name not in tensors:
                raise ValueError(f"the file has lost its tensor {name}")
            return tensors[name]
        case {"dtype": name}:
            dtype = getattr(torch, name.removeprefix("torch."), None)
            if not isinstance(dtype, torch.dtype):
                raise ValueError(f"the file names the dtype {name}, which this PyTorch lacks")
            return dtype
        case {"device": _}:
            return torch.device(device)
        case {"dict": items}:
            return {key: _decode(item, tensors, device) for key, item in items}
        case _:
            return encoded


def _full_attention_cache(tensors: dict[str, torch.Tensor]) -> DynamicCache:
    """Build a cache from a file that does not describe its layers, so has only keys and values."""
    count = len(tensors) // 2
    names = {f"layers.{index}.{part}" for index in range(count) for part in ("key", "value")}
    if tensors.keys() != names or len({tensor.shape[-2] for tensor in tensors.values()}) != 1:
        raise ValueError(
            f"the file has no {_LAYERS_KEY} in its metadata, so it must hold only a key and a "
            "value for every layer, all of one length; write it with save_cache"
        )
    cache = DynamicCache()
    for index in range(count):
        cache.update(tensors[f"layers.{index}.key"], tensors[f"layers.{index}.value"], index)
    return cache

"""Describes vLLM's pools as caches, and one of its jobs as transfers between them.

vLLM erases a model's heads and dtype. It gives a list of tensors, each with a *page* of bytes for
every block, and says how much of which tensors each *group* of layers uses. A hybrid model has
several groups, with block ids of their own. On the host, a *chunk* holds `blocks_per_chunk` pages
of the first tensor, then as many of the second, and so on.

Here a page is one token of one layer, so a chunk is a block of `blocks_per_chunk` tokens, and a job
that starts inside a chunk selects a range of tokens. The tensors of a group that are alike and
evenly spaced on the host are the layers of one cache. Most models thus need one transfer for each
group, and the host's bytes are the same as vLLM's own worker would write.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from vllm.v1.kv_offload.base import CanonicalKVCacheRef, CanonicalKVCaches, DevicePointers
from vllm.v1.kv_offload.pointer_utils import iter_pointer_groups

from anywarp import kv

# A token must fit a staging buffer, so a larger page is cut into several layers.
MAX_TOKEN_BYTES = 8 << 20


@dataclass(frozen=True)
class Layer:
    """The same bytes of every page of one tensor."""

    device: torch.Tensor  # (blocks, bytes)
    host: torch.Tensor  # (chunks, blocks_per_chunk, bytes)


@dataclass(frozen=True)
class CachePair:
    """The two ends of a store or a load."""

    device: kv.Cache
    host: kv.Cache


class Pages:
    """The device's pool and the host's, which must be pinned by now if it ever will be."""

    def __init__(
        self, caches: CanonicalKVCaches, host: Sequence[torch.Tensor], blocks_per_chunk: int
    ) -> None:
        self._blocks_per_chunk = blocks_per_chunk
        tensors = [
            Layer(
                device=on_device.tensor.view(torch.uint8),
                host=on_host.view(torch.uint8).unflatten(1, (blocks_per_chunk, -1)),
            )
            for on_device, on_host in zip(caches.tensors, host, strict=True)
        ]
        self._groups = [Group(tensors, refs) for refs in caches.group_data_refs]

    def select(self, pointers: DevicePointers, chunk_ids: np.ndarray) -> list[CachePair]:
        """Select a job's blocks and chunks, in every group that has some."""
        selected = []
        first_chunk = 0
        for part in iter_pointer_groups(pointers, self._blocks_per_chunk):
            group = self._groups[part.group_idx]
            addresses = pointers.ptrs[part.dev_ptr_offset :][: part.group_size]
            chunks = chunk_ids[first_chunk:][: part.n_chunks]
            tokens = range(part.skip, part.skip + part.group_size)
            selected += group.select(addresses, chunks, tokens)
            first_chunk += part.n_chunks
        if first_chunk != len(chunk_ids):
            raise ValueError(f"the job's blocks fill {first_chunk} chunks, not {len(chunk_ids)}")
        return selected


class Group:
    """The layers that share one table of block ids. A pipeline stage may have none of them."""

    def __init__(self, tensors: Sequence[Layer], refs: Sequence[CanonicalKVCacheRef]) -> None:
        self._first_tensor = tensors[refs[0].tensor_idx].device if refs else None
        self._pairs = [
            CachePair(
                device=kv.Cache.from_axes("LBD", [layer.device for layer in layers]),
                host=kv.Cache.from_axes("LBTD", [layer.host for layer in layers]),
            )
            for alike in alike_layers(tensors, refs)
            for layers in evenly_spaced(alike)
        ]

    def select(self, addresses: np.ndarray, chunks: np.ndarray, tokens: range) -> list[CachePair]:
        """`addresses` are those of the blocks' pages in the group's first layer."""
        if self._first_tensor is None:
            return []
        offsets = addresses.view(np.int64) - self._first_tensor.data_ptr()
        blocks = offsets // self._first_tensor.stride(0)
        return [
            CachePair(pair.device.blocks(blocks), pair.host.blocks(chunks).tokens(tokens))
            for pair in self._pairs
        ]


def alike_layers(
    tensors: Sequence[Layer], refs: Sequence[CanonicalKVCacheRef]
) -> list[list[Layer]]:
    """Sort the bytes that a group uses into lists of one size and stride, in the host's order."""
    # Layers that share their keys and values name the same tensor.
    used_bytes: dict[int, int] = defaultdict(int)
    for ref in refs:
        used_bytes[ref.tensor_idx] = max(used_bytes[ref.tensor_idx], ref.page_size_bytes)

    alike = defaultdict(list)
    for index, used in sorted(used_bytes.items()):
        tensor = tensors[index]
        for start in range(0, used, MAX_TOKEN_BYTES):
            end = min(start + MAX_TOKEN_BYTES, used)
            layer = Layer(tensor.device[..., start:end], tensor.host[..., start:end])
            alike[start, end, layer.device.stride(), layer.host.stride()].append(layer)
    return list(alike.values())


def evenly_spaced(layers: Sequence[Layer]) -> Iterator[Sequence[Layer]]:
    """Cut a list wherever the distance between neighbours on the host changes."""
    steps = np.diff([layer.host.data_ptr() for layer in layers])
    start = 0
    for index, step in enumerate(steps):
        if index > start and step != steps[start]:
            yield layers[start : index + 1]
            start = index + 1
    yield layers[start:]

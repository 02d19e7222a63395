"""The presets, against caches that vLLM's and LMCache's own code has laid out."""

import pytest
import torch
from lmcache.v1.multiprocess.transfer_context.base import gather_paged_kv_to_cpu
from tensors import SHAPE, assert_same, random, rearrange, zeros
from vllm.v1.kv_cache_interface import (
    AttentionSpec,
    KVCacheTensor,
    compute_layout_strides,
    create_kv_cache_views,
)
from vllm.v1.kv_cache_layout import KVCacheLayout

from anywarp import kv

BLOCKS = 5
CHUNK = [3, 0]


def vllm_pool(
    layout: KVCacheLayout, values: torch.Tensor
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """vLLM's allocation and its view of each layer, filled with `values`, whose axes are LBHTPD."""
    spec = AttentionSpec(
        block_size=SHAPE.block_size,
        num_kv_heads=SHAPE.heads,
        head_size=SHAPE.head_dim,
        dtype=values.dtype,
    )
    memory = torch.zeros(values.nbytes, dtype=torch.int8)
    layer_stride, block_stride, *_ = compute_layout_strides(spec, BLOCKS, SHAPE.layers, layout)
    names = [str(layer) for layer in range(SHAPE.layers)]
    placement = KVCacheTensor(values.nbytes, names, layer_stride, block_stride)
    views = create_kv_cache_views(memory, spec, BLOCKS, layout, placement)
    for view, layer in zip(views, values, strict=True):
        # vLLM's attention splits the last axis into a key and then a value.
        view.copy_(layer.flatten(-2))
    return memory, views


def read(cache: kv.Cache, blocks: int) -> torch.Tensor:
    """A cache's values, with the axes LBHTPD."""
    values = zeros("LBHTPD", blocks)
    kv.copy(cache, kv.Cache.from_axes("LBHTPD", values))
    return values


def lmcache_chunk(layers: list[torch.Tensor], order: str) -> torch.Tensor:
    caches = {str(index): layer for index, layer in enumerate(layers)}
    [chunk] = gather_paged_kv_to_cpu(caches, CHUNK, len(CHUNK), layout_hints={"kv_layout": order})
    return chunk


def assert_chunk_has(chunk: torch.Tensor, layout: kv.Layout, values: torch.Tensor) -> None:
    shape = SHAPE.replace(block_size=len(CHUNK) * SHAPE.block_size)
    assert_same(read(kv.Cache(layout, shape, chunk), len(CHUNK)), values[:, CHUNK])


@pytest.mark.parametrize("layout", KVCacheLayout, ids=lambda layout: layout.name)
def test_each_of_vllms_layouts_has_its_preset(layout: KVCacheLayout) -> None:
    values = random("LBHTPD", BLOCKS)
    memory, _ = vllm_pool(layout, values)
    preset = kv.Layout.PRESETS[f"VLLM_{layout.name}"]
    assert_same(read(kv.Cache(preset, SHAPE, memory), BLOCKS), values)


@pytest.mark.parametrize(("layout", "order"), [("LBNHC", "NHD"), ("LBHNC", "HND")])
def test_lmcache_keeps_vllms_keys_and_values_fused(layout: str, order: str) -> None:
    values = random("LBHTPD", BLOCKS)
    _, views = vllm_pool(KVCacheLayout[layout], values)
    in_memory_order = [view.permute(KVCacheLayout[layout].layer_view_order) for view in views]
    assert_chunk_has(lmcache_chunk(in_memory_order, order), kv.Layout.LMCACHE_FUSED, values)


@pytest.mark.parametrize(
    ("preset", "axes"),
    [
        ("FLASH_ATTENTION_NHD", "LPBTHD"),
        ("FLASH_ATTENTION_HND", "LPBHTD"),
        ("FLASHINFER_NHD", "LBPTHD"),
        ("FLASHINFER_HND", "LBPHTD"),
    ],
)
def test_lmcache_reads_pools_with_separate_keys_and_values(preset: str, axes: str) -> None:
    values = random("LBHTPD", BLOCKS)
    pool = torch.zeros(rearrange(values, "LBHTPD", axes).shape, dtype=values.dtype)
    kv.copy(kv.Cache.from_axes("LBHTPD", values), kv.Cache(kv.Layout.PRESETS[preset], SHAPE, pool))
    assert_chunk_has(lmcache_chunk(list(pool), preset[-3:]), kv.Layout.LMCACHE, values)

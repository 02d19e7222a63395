"""Arrays of each library are taken as they are, and live as long as their caches."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

from anywarp import Device, kv

DTYPES = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float32", "uint8"]
VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4) % 8


def transposed(src: object, dst: object) -> None:
    kv.copy(kv.Cache.from_axes("HTD", src), kv.Cache.from_axes("THD", dst))  # type: ignore[arg-type]


@pytest.mark.parametrize("name", DTYPES)
def test_jax_goes_to_numpy_and_on_to_pytorch(name: str) -> None:
    in_jax = jnp.asarray(VALUES, getattr(jnp, name))
    in_numpy = np.zeros((3, 2, 4), getattr(ml_dtypes, name, name))
    in_torch = torch.zeros(2, 3, 4, dtype=getattr(torch, name))
    transposed(in_jax, in_numpy)
    transposed(in_numpy, in_torch)
    assert np.array_equal(in_numpy.astype(np.float32), VALUES.swapaxes(0, 1))
    assert np.array_equal(in_torch.float(), VALUES)

    for dtype in (name, in_jax.dtype, getattr(jnp, name), in_numpy.dtype, in_torch.dtype):
        assert kv.Shape(layers=1, heads=1, block_size=1, head_dim=1, dtype=dtype).dtype == name


def test_read_only_arrays_are_sources_only() -> None:
    frozen = np.broadcast_to(VALUES[0], (3, 3, 4))
    out = np.zeros((3, 3, 4), np.float32)
    transposed(frozen, out)
    assert np.array_equal(out, frozen.swapaxes(0, 1))
    for dst in (frozen, jnp.zeros((3, 3, 4))):
        with pytest.raises(ValueError, match="read-only"):
            transposed(out, dst)


def test_a_tensor_that_needs_gradients_is_taken() -> None:
    out = torch.zeros(3, 2, 4)
    transposed(torch.nn.Parameter(torch.from_numpy(VALUES)), out)
    assert np.array_equal(out, VALUES.swapaxes(0, 1))


@pytest.mark.parametrize(
    "ids",
    [
        (1, 0),
        range(1, -1, -1),
        np.arange(2, dtype=np.int8)[::-1],
        np.array([1, 0], np.uint64),
        torch.tensor([[1, 9], [0, 9]], dtype=torch.int32)[:, 0],
        [np.int64(1), torch.tensor(0)],
    ],
)
def test_block_ids_are_any_integers(ids: list[int]) -> None:
    out = np.zeros_like(VALUES)
    kv.copy(kv.Cache.from_axes("BTD", VALUES).blocks(ids), kv.Cache.from_axes("BTD", out))
    assert np.array_equal(out, VALUES[::-1])


def test_an_array_lives_exactly_as_long_as_a_selection_of_it() -> None:
    array = VALUES.copy()
    alive = weakref.ref(array)
    selection = kv.Cache.from_axes("BTD", array).blocks([1])
    del array
    gc.collect()
    out = np.zeros((3, 4), np.float32)
    kv.copy(selection, kv.Cache.from_axes("TD", out))
    assert np.array_equal(out, VALUES[1])
    del selection
    assert alive() is None


def test_a_buffer_outlives_its_python_object() -> None:
    device = Device("cpu")
    for allocate in (device.alloc, device.alloc_pinned):
        array = np.from_dlpack(allocate(1000))
        device.synchronize()
        assert array.shape == (1000,)
        assert not array.any()


def test_threads_copy_at_once() -> None:
    src = kv.Cache.from_axes("BTD", VALUES)

    def gather(block: int) -> bool:
        out = np.zeros((3, 4), np.float32)
        kv.copy(src.blocks([block]), kv.Cache.from_axes("TD", out))
        return np.array_equal(out, VALUES[block])

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(gather, [0, 1] * 200))


def test_a_forked_child_works_unless_its_parent_has() -> None:
    program = """
import os, numpy as np
from anywarp import kv

def work():
    kv.copy(*(kv.Cache.from_axes("D", np.ones(8)) for _ in range(2)))
    print("copied", flush=True)

for _ in range(2):
    if os.fork() == 0:
        work()
        raise SystemExit
    os.wait()
    work()
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert ended.stdout.count(b"copied") == 3
    assert b'start it with multiprocessing\'s "spawn"' in ended.stderr


def test_descriptions_are_values_that_can_be_sent_to_another_process() -> None:
    shape = kv.Shape(layers=2, heads=4, block_size=16, head_dim=64, dtype="bfloat16")
    keys, values = kv.Layout.VLLM_PAGED.strides(shape, 5, arrays=2)
    for value in (
        shape,
        keys,
        kv.Layout("BLPHTD"),
        kv.Layout.strided(keys, values),
        kv.Layout.SGLANG_PAGE_UNIFIED.with_head_groups(2),
        kv.Layout.MLA.with_format(kv.PageFormat.scales_in_rows(4).padded_to(64)),
        kv.PageFormat.INT8,
    ):
        assert pickle.loads(pickle.dumps(value)) == value
        assert hash(copy.deepcopy(value)) == hash(value)
        assert eval(repr(value), vars(kv)) == value
    assert kv.Layout("BLPHTD") == kv.Layout.PRESETS["TENSORRT_LLM"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_cupy_goes_to_pytorch_on_cupys_stream(name: str) -> None:
    import cupy

    out = torch.zeros(3, 2, 4, dtype=getattr(torch, name)).pin_memory()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        transposed((cupy.asarray(VALUES) + 1).astype(getattr(ml_dtypes, name, name)), out)
    stream.synchronize()
    assert np.array_equal(out.float(), VALUES.swapaxes(0, 1) + 1)


@pytest.mark.gpu
def test_jax_reads_and_fills_arrays_on_the_gpu() -> None:
    src = jnp.asarray(VALUES, jnp.bfloat16) + 1
    buffer = Device("gpu").alloc(src.nbytes)
    cache = kv.Cache.from_axes("HTD", src)
    assert cache.device == Device("gpu")
    kv.copy(cache, kv.Cache(kv.Layout("THD"), cache.shape, buffer))
    Device("gpu").synchronize()
    filled = jnp.from_dlpack(buffer).view(jnp.bfloat16).reshape(3, 2, 4)
    assert np.array_equal(filled.astype(np.float32), VALUES.swapaxes(0, 1) + 1)

"""Streams, the GIL and the lifetime of arrays that are in use.

These need only a CUDA driver, so `test_package.py` also runs them on the drop-in. A stream is held
still by a host function, so no outcome depends on timing.
"""

import ctypes
import subprocess
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
import pytest

from anywarp import Buffer, Device, kv

pytestmark = pytest.mark.gpu

SHAPE = kv.Shape(layers=2, heads=2, block_size=4, head_dim=64, dtype="uint8")
DATA = np.arange(SHAPE.block_bytes).astype(np.uint8)
NON_BLOCKING = 1


def call(function: str, *arguments: object) -> None:
    assert getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments) == 0


class HeldStream:
    """A stream whose work does not start until `release` is called."""

    def __init__(self) -> None:
        self.handle = ctypes.c_void_p()
        released = threading.Event()
        self.release = released.set
        self.hold = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: released.wait(15))
        call("cuStreamCreate", ctypes.byref(self.handle), NON_BLOCKING)
        call("cuLaunchHostFunc", self.handle, self.hold, None)

    def __cuda_stream__(self) -> tuple[int, int | None]:
        return 0, self.handle.value

    def finish(self) -> None:
        self.release()
        call("cuStreamSynchronize", self.handle)


def cache(array: Any) -> kv.Cache:
    return kv.Cache(kv.Layout.BLOCKS_HND, SHAPE, array)


@pytest.fixture
def gpu() -> Device:
    device = Device("gpu")
    context = ctypes.c_void_p()
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    return device


@pytest.fixture
def pool(gpu: Device) -> Iterator[Buffer]:
    buffer = gpu.alloc(DATA.size)
    kv.copy(cache(DATA), cache(buffer))
    yield buffer
    gpu.synchronize()


@pytest.fixture
def out(gpu: Device, pool: Buffer) -> Any:
    """Pinned zeros. Loading a kernel may wait for every stream, so this loads those that we use."""
    array = np.from_dlpack(gpu.alloc_pinned(DATA.size))
    kv.copy(cache(pool), cache(array))
    gpu.synchronize()
    array[:] = 0
    return array


@pytest.fixture
def mover(gpu: Device, pool: Buffer, out: Any) -> kv.Mover:
    warmed = kv.Mover(gpu)
    warmed.copy(cache(pool), cache(out)).synchronize()
    out[:] = 0
    return warmed


@pytest.fixture
def stream(out: Any, mover: kv.Mover) -> Iterator[HeldStream]:
    held = HeldStream()
    yield held
    held.finish()


def test_a_copy_waits_its_turn_on_the_stream(pool: Buffer, out: Any, stream: HeldStream) -> None:
    kv.copy(cache(pool), cache(out), stream=stream)
    assert not out.any()
    stream.finish()
    assert np.array_equal(out, DATA)


def test_a_cupy_array_brings_its_current_stream(
    pool: Buffer, out: Any, stream: HeldStream, monkeypatch: pytest.MonkeyPatch
) -> None:
    """CuPy itself needs NVIDIA's driver, so this has only the part of it that anywarp asks."""

    class Array:
        __module__ = "cupy"
        __dlpack__ = pool.__dlpack__
        __dlpack_device__ = pool.__dlpack_device__

    current = types.SimpleNamespace(ptr=stream.handle.value)
    cuda = types.SimpleNamespace(get_current_stream={0: current}.get)
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=cuda))
    monkeypatch.setitem(sys.modules, "cupy.cuda", cuda)
    kv.copy(cache(Array()), cache(out))
    assert not out.any()
    stream.finish()
    assert np.array_equal(out, DATA)


def test_arrays_of_no_framework_follow_pytorchs_stream(
    pool: Buffer, out: Any, stream: HeldStream, monkeypatch: pytest.MonkeyPatch
) -> None:
    """The same for PyTorch, which tells its stream through DLPack's C exchange API."""

    def current_work_stream(device_type: int, ordinal: int, result: Any) -> int:
        result[0] = stream.handle.value
        return 0 if (device_type, ordinal) == pool.__dlpack_device__() else -1

    pointer = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(pointer))
    callback = signature(current_work_stream)
    # Version 1.3, no earlier table, and four functions that are not asked for.
    table = (pointer * 7)(3 << 32 | 1, 0, 0, 0, 0, 0, ctypes.cast(callback, pointer))
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, ctypes.c_char_p, pointer)
    name = b"dlpack_exchange_api"
    capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(table, name, None)
    torch = types.SimpleNamespace(
        Tensor=type("Tensor", (), {"__dlpack_c_exchange_api__": capsule}),
        cuda=types.SimpleNamespace(is_initialized=lambda: True),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    kv.copy(cache(pool), cache(out))
    assert not out.any()
    stream.finish()
    assert np.array_equal(out, DATA)


@pytest.mark.parametrize("by_mover", [False, True])
def test_an_array_lives_until_its_work_ends(
    gpu: Device, pool: Buffer, out: Any, mover: kv.Mover, stream: HeldStream, by_mover: bool
) -> None:
    view = out[:]
    alive = weakref.ref(view)
    (mover.copy if by_mover else kv.copy)(cache(pool), cache(view), stream=stream)
    del view
    assert alive() is not None
    stream.release()
    gpu.synchronize()
    assert alive() is None
    assert np.array_equal(out, DATA)


def test_a_stream_may_be_destroyed_before_its_arrays_are_dropped(
    gpu: Device, pool: Buffer, out: Any
) -> None:
    handle = ctypes.c_void_p()
    call("cuStreamCreate", ctypes.byref(handle), NON_BLOCKING)
    dst = cache(out)
    kv.copy(cache(pool), dst, stream=handle.value)
    call("cuStreamDestroy_v2", handle)
    del dst
    gpu.synchronize()
    assert np.array_equal(out, DATA)


def test_a_mover_follows_the_stream_and_its_wait_releases_the_gil(
    pool: Buffer, out: Any, mover: kv.Mover, stream: HeldStream
) -> None:
    arrival = mover.copy(cache(pool), cache(out), stream=stream)
    arrival.wait(stream)
    assert not arrival.query()
    # The timer's thread needs the GIL to release the stream.
    threading.Timer(0.05, stream.release).start()
    arrival.synchronize()
    assert np.array_equal(out, DATA)


def test_a_job_that_has_not_started_can_be_cancelled(gpu: Device, pool: Buffer, out: Any) -> None:
    queue = kv.JobQueue(gpu)
    queue.submit([(cache(pool), cache(out))]).synchronize()
    out[:] = 0
    untouched = np.zeros_like(DATA)
    stream = HeldStream()
    jobs = [queue.submit([(cache(pool), cache(out))], stream=stream) for _ in range(4)]
    last = queue.submit([(cache(pool), cache(untouched))], stream=stream)
    assert last.status == "queued"
    assert last.cancel()
    stream.finish()
    for job in jobs:
        job.wait(stream)
        job.synchronize()
    with pytest.raises(CancelledError):
        last.synchronize()
    assert np.array_equal(out, DATA)
    assert not untouched.any()


WORK_IN_FLIGHT = """
import gc, os, signal, threading
import numpy as np
from anywarp import Device, DeviceError, kv

def host():
    return kv.Cache.from_axes("TD", np.ones((2048, 2048), np.uint8))

def keep_copying(pool):
    while True:
        kv.copy(pool, host())

gpu = Device("gpu")
pool = kv.Cache(kv.Layout("TD"), host().shape, gpu.alloc(1 << 22))
transfer = kv.Transfer(pool, kv.Cache(kv.Layout("TD"), pool.shape, gpu.alloc_pinned(1 << 22)))
mover = kv.Mover(gpu)
mover.copy(host(), pool).wait()
arrival = mover.copy(pool, host())
queue = kv.JobQueue(gpu)
jobs = [queue.submit([(pool, host())]) for _ in range(8)]
for _ in range(3):
    threading.Thread(target=keep_copying, args=[pool], daemon=True).start()
"""


def run_cleanly(program: str) -> None:
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
    assert b"Error" not in ended.stderr and b"panic" not in ended.stderr


def test_python_exits_cleanly_with_work_in_flight() -> None:
    run_cleanly(WORK_IN_FLIGHT)


def test_a_child_forked_with_work_in_flight_is_refused_and_can_exit() -> None:
    forks = """
def is_refused(call):
    try:
        call()
    except DeviceError as error:
        return "spawn" in str(error)

for _ in range(8):
    if os.fork() == 0:
        signal.alarm(30)
        waits = [jobs[-1].synchronize, jobs[-1].wait, arrival.synchronize, gpu.synchronize]
        assert all(map(is_refused, [*waits, transfer.launch, lambda: queue.submit([])]))
        queue.close()
        del waits, jobs, queue, arrival, mover, transfer, pool
        gc.collect()
        raise SystemExit
    assert os.wait()[1] == 0
for job in jobs:
    job.synchronize()
"""
    run_cleanly(WORK_IN_FLIGHT + forks)

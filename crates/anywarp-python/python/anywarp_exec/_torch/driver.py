"""The CPU driver's calls for tensor frameworks."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

import torch

_LIBRARY = ctypes.CDLL("libcuda.so.1")

# Runs the captured operator that has an id, and says whether it succeeded.
Replay = ctypes.CFUNCTYPE(c_bool, c_uint64)


class Use(NamedTuple):
    """A CUDA tensor, and what an operator may do to it."""

    tensor: torch.Tensor
    is_read: bool
    is_written: bool


class Usage(ctypes.Structure):
    """The bytes that a device's tensors take."""

    _fields_ = [(name, c_uint64) for name in ("current", "peak", "allocated", "freed")]


class _Operand(ctypes.Structure):
    _fields_ = (
        ("address", c_uint64),
        ("element_bytes", c_uint64),
        ("rank", c_size_t),
        ("dimensions", POINTER(c_uint64)),
        ("is_read", c_bool),
        ("is_written", c_bool),
    )


_ON_OPERANDS = (c_int, c_void_p, POINTER(_Operand), c_size_t)
_LIBRARY.anywarpTensorBorrow.argtypes = (*_ON_OPERANDS, POINTER(c_uint64))
_LIBRARY.anywarpTensorRecordOperator.argtypes = (*_ON_OPERANDS, c_char_p)
_LIBRARY.anywarpTensorCaptureOperator.argtypes = (*_ON_OPERANDS, c_char_p, Replay, c_uint64)


class Stream:
    """A device's current stream. None of the tensors that it is given may be empty."""

    def __init__(self, device: int) -> None:
        self._handles = device, torch._C._cuda_getCurrentRawStream(device)

    def borrow(self, uses: Sequence[Use]) -> list[int]:
        """Finish the queued work, and give each tensor's address on the host."""
        hosts = (c_uint64 * len(uses))()
        _check(_LIBRARY.anywarpTensorBorrow(*self._handles, _operands(uses), len(uses), hosts))
        return list(hosts)

    def record(self, name: bytes, uses: Sequence[Use]) -> None:
        """Show the checker an operator that has run."""
        record = _LIBRARY.anywarpTensorRecordOperator
        _check(record(*self._handles, _operands(uses), len(uses), name))

    def capture(self, name: bytes, uses: Sequence[Use], replay: object, step_id: int) -> None:
        """Add an operator to the graph, whose launches then call `replay(step_id)`."""
        capture = _LIBRARY.anywarpTensorCaptureOperator
        _check(capture(*self._handles, _operands(uses), len(uses), name, replay, step_id))


def take_usage(device: int) -> Usage:
    """Give a device's usage since the last call."""
    usage = Usage()
    _check(_LIBRARY.anywarpTensorTakeUsage(ctypes.byref(usage), device))
    return usage


def address_of(function: str) -> int | None:
    return ctypes.cast(_LIBRARY[function], c_void_p).value


def _operands(uses: Sequence[Use]) -> "ctypes.Array[_Operand]":
    operands = (_Operand * len(uses))()
    for index, (tensor, is_read, is_written) in enumerate(uses):
        rank = tensor.dim()
        dimensions = (c_uint64 * (2 * rank))()
        dimensions[0::2] = tensor.shape
        dimensions[1::2] = tensor.stride()
        address = tensor.data_ptr()
        operands[index] = _Operand(address, tensor.itemsize, rank, dimensions, is_read, is_written)
    return operands


def _check(status: int) -> None:
    if status != 0:
        text = c_char_p()
        _LIBRARY.cuGetErrorString(status, ctypes.byref(text))
        error = torch.AcceleratorError(f"CUDA error: {(text.value or b'unknown error').decode()}")
        error.error_code = status
        raise error

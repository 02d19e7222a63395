"""Types of the native module. Its docstrings are in `src`, and `help()` shows them."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, ClassVar, Literal, Protocol, Self, SupportsIndex, TypeAlias, final

class _Array(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...

_Arrays: TypeAlias = _Array | Sequence[_Arrays]
_Indices: TypeAlias = Iterable[SupportsIndex] | _Array
_Stride: TypeAlias = int | tuple[int, int]
_Path: TypeAlias = str | PathLike[str]
# Each framework has classes of its own for these.
_Dtype: TypeAlias = object
_Stream: TypeAlias = object
_DeviceName: TypeAlias = object

__version__: str

def run_command(arguments: Sequence[str]) -> int: ...

class DeviceError(RuntimeError): ...

@final
class Device:
    def __new__(cls, name: _DeviceName = None) -> Self: ...
    @property
    def is_cpu(self) -> bool: ...
    def alloc(self, nbytes: int) -> Buffer: ...
    def alloc_pinned(self, nbytes: int) -> Buffer: ...
    def pin(self, array: _Array) -> Buffer: ...
    def synchronize(self) -> None: ...

@final
class Buffer:
    @property
    def address(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def __dlpack__(
        self,
        *,
        stream: _Stream = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Event:
    def wait(self, stream: _Stream = None) -> None: ...
    def synchronize(self) -> None: ...
    def query(self) -> bool: ...
    @property
    def handle(self) -> int: ...

@final
class Shape:
    def __new__(
        cls,
        *,
        layers: int,
        heads: int,
        block_size: int,
        head_dim: int,
        dtype: _Dtype,
        parts: int = 2,
    ) -> Self: ...
    def replace(
        self,
        *,
        layers: int | None = None,
        heads: int | None = None,
        block_size: int | None = None,
        head_dim: int | None = None,
        dtype: _Dtype = None,
        parts: int | None = None,
    ) -> Shape: ...
    def int8(self) -> Shape: ...
    @property
    def layers(self) -> int: ...
    @property
    def parts(self) -> int: ...
    @property
    def heads(self) -> int: ...
    @property
    def block_size(self) -> int: ...
    @property
    def head_dim(self) -> int: ...
    @property
    def dtype(self) -> str: ...
    @property
    def block_bytes(self) -> int: ...

def rank_heads(heads: int, tp: int, rank: int) -> range: ...

@final
class Strides:
    def __new__(
        cls,
        *,
        dim: int,
        token: int = 0,
        head: _Stride | None = None,
        layer: _Stride | None = None,
        block: _Stride | None = None,
        start: _Stride | None = None,
        head_groups: tuple[int, _Stride] | None = None,
        dim_groups: tuple[int, _Stride] | None = None,
    ) -> Self: ...
    @property
    def start(self) -> tuple[int, int]: ...
    @property
    def block(self) -> tuple[int, int]: ...
    @property
    def layer(self) -> tuple[int, int]: ...
    @property
    def head(self) -> tuple[int, int]: ...
    @property
    def token(self) -> int: ...
    @property
    def dim(self) -> int: ...
    @property
    def head_groups(self) -> tuple[int, tuple[int, int]] | None: ...
    @property
    def dim_groups(self) -> tuple[int, tuple[int, int]] | None: ...

@final
class PageFormat:
    INT8: ClassVar[PageFormat]
    DEEPSEEK_V4: ClassVar[PageFormat]
    SPARSE_INDEXER: ClassVar[PageFormat]
    NVFP4: ClassVar[PageFormat]
    NVFP4_SWIZZLED: ClassVar[PageFormat]
    @staticmethod
    def scales_after_values(nbytes: int) -> PageFormat: ...
    @staticmethod
    def scales_in_rows(nbytes: int) -> PageFormat: ...
    def padded_to(self, nbytes: int) -> PageFormat: ...

@final
class Layout:
    PRESETS: ClassVar[dict[str, Layout]]
    UNIVERSAL: ClassVar[Layout]
    UNIVERSAL_PP: ClassVar[Layout]
    BLOCKS_NHD: ClassVar[Layout]
    BLOCKS_HND: ClassVar[Layout]
    VLLM_LBNHC: ClassVar[Layout]
    VLLM_LBHNC: ClassVar[Layout]
    VLLM_BLNHC: ClassVar[Layout]
    VLLM_BLHNC: ClassVar[Layout]
    VLLM_BHLNC: ClassVar[Layout]
    VLLM_LHBNC: ClassVar[Layout]
    VLLM_PAGED: ClassVar[Layout]
    MLA: ClassVar[Layout]
    FLASH_ATTENTION_NHD: ClassVar[Layout]
    FLASH_ATTENTION_HND: ClassVar[Layout]
    FLASH_ATTENTION_CROSS_LAYER_NHD: ClassVar[Layout]
    FLASH_ATTENTION_CROSS_LAYER_HND: ClassVar[Layout]
    FLASHINFER_NHD: ClassVar[Layout]
    FLASHINFER_HND: ClassVar[Layout]
    FLASHINFER_CROSS_LAYER_NHD: ClassVar[Layout]
    FLASHINFER_CROSS_LAYER_HND: ClassVar[Layout]
    SGLANG_NHD: ClassVar[Layout]
    SGLANG_HND: ClassVar[Layout]
    SGLANG_LAYER_FIRST: ClassVar[Layout]
    SGLANG_PAGE_FIRST: ClassVar[Layout]
    SGLANG_PAGE_FIRST_DIRECT: ClassVar[Layout]
    SGLANG_PAGE_HEAD: ClassVar[Layout]
    SGLANG_PAGE_UNIFIED: ClassVar[Layout]
    LMCACHE_FUSED: ClassVar[Layout]
    LMCACHE: ClassVar[Layout]
    LMCACHE_BY_LAYER_T2HD: ClassVar[Layout]
    LMCACHE_BY_LAYER_2THD: ClassVar[Layout]
    TENSORRT_LLM: ClassVar[Layout]
    TRANSFORMERS: ClassVar[Layout]
    def __new__(cls, axes: str) -> Self: ...
    @staticmethod
    def strided(keys: Strides, values: Strides | None = None) -> Layout: ...
    def with_head_groups(self, groups: int) -> Layout: ...
    def with_format(self, format: PageFormat) -> Layout: ...
    def strides(
        self, shape: Shape, block_count: int, arrays: int = 1
    ) -> tuple[Strides, Strides]: ...

@final
class Cache:
    def __new__(
        cls, layout: Layout, shape: Shape, arrays: _Arrays, block_count: int | None = None
    ) -> Self: ...
    @staticmethod
    def from_axes(axes: str, arrays: _Arrays) -> Cache: ...
    def blocks(self, ids: _Indices) -> Cache: ...
    def slots(self, slots: _Array) -> Cache: ...
    def tokens(self, tokens: range) -> Cache: ...
    def layers(self, layers: range) -> Cache: ...
    def heads(self, heads: range) -> Cache: ...
    def scales(self, scales: _Array) -> Cache: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def block_count(self) -> int: ...
    @property
    def device(self) -> Device | None: ...

def copy(src: Cache, dst: Cache, *, stream: _Stream = None) -> None: ...
def copy_within(
    cache: Cache, src_blocks: _Indices, dst_blocks: _Indices, *, stream: _Stream = None
) -> None: ...
def copy_pairs(pairs: Iterable[tuple[_Array, _Array]], *, stream: _Stream = None) -> None: ...
def copy_ranges(
    src: _Array,
    dst: _Array,
    length: int,
    src_starts: _Indices,
    dst_starts: _Indices,
    *,
    stream: _Stream = None,
) -> None: ...

@final
class Transfer:
    def __new__(cls, src: Cache, dst: Cache) -> Self: ...
    @staticmethod
    def pairs(pairs: Iterable[tuple[_Array, _Array]]) -> Transfer: ...
    @staticmethod
    def ranges(
        src: _Array, dst: _Array, length: int, src_starts: _Indices, dst_starts: _Indices
    ) -> Transfer: ...
    def launch(self, *, stream: _Stream = None) -> None: ...

@final
class Mover:
    def __new__(
        cls,
        device: _DeviceName = None,
        *,
        staging_bytes: int | None = None,
        profile: dict[str, Any] | None = None,
    ) -> Self: ...
    def copy(self, src: Cache, dst: Cache, *, stream: _Stream = None) -> Arrival: ...
    @property
    def profile(self) -> dict[str, Any]: ...
    @property
    def device(self) -> Device: ...

@final
class Arrival:
    def layer(self, layer: int) -> Event: ...
    def all(self) -> Event: ...
    def wait(self, stream: _Stream = None) -> None: ...
    def synchronize(self) -> None: ...
    def query(self) -> bool: ...
    @property
    def passes(self) -> list[PassReport]: ...

@final
class JobQueue:
    def __new__(
        cls,
        device: _DeviceName = None,
        *,
        staging_bytes: int | None = None,
        profile: dict[str, Any] | None = None,
    ) -> Self: ...
    def submit(
        self, transfers: Iterable[tuple[Cache, Cache]], *, stream: _Stream = None
    ) -> Job: ...
    def close(self) -> None: ...

@final
class Job:
    @property
    def status(self) -> Literal["queued", "running", "done", "cancelled", "failed"]: ...
    @property
    def seconds(self) -> float | None: ...
    @property
    def error(self) -> Exception | None: ...
    def wait(self, stream: _Stream = None) -> None: ...
    def synchronize(self) -> None: ...
    def cancel(self) -> bool: ...

@final
class PassReport:
    @property
    def route(self) -> str: ...
    @property
    def chunks(self) -> int: ...
    @property
    def copy_calls(self) -> list[str]: ...

def unsafe_copy_batch(
    src: _Indices,
    dst: _Indices,
    nbytes: int,
    *,
    ordered: bool = False,
    device: _DeviceName = None,
    stream: _Stream = None,
) -> None: ...
def unsafe_copy_pairs(
    src_table: int,
    dst_table: int,
    nbytes: int,
    count: int,
    *,
    device: _DeviceName = None,
    stream: _Stream = None,
) -> None: ...
def unsafe_copy(
    shape: Shape,
    block_count: int,
    src: tuple[Layout, int, int],
    dst: tuple[Layout, int, int],
    *,
    device: _DeviceName = None,
    stream: _Stream = None,
) -> None: ...

@final
class Wire:
    def __new__(cls, model: Shape, tokens: int, *, format: PageFormat | None = None) -> Self: ...
    def nbytes(self, tp: int = 1) -> int: ...
    def segments(self, senders: int, receivers: int, rank: int) -> list[Segment]: ...
    def pack(self, src: Cache, packed: _Array, *, stream: _Stream = None) -> None: ...
    def unpack(self, packed: _Array, dst: Cache, *, stream: _Stream = None) -> None: ...
    def cache(self, tp: int, packed: _Array) -> Cache: ...

@final
class Segment:
    @property
    def sender(self) -> int: ...
    @property
    def src(self) -> range: ...
    @property
    def dst(self) -> range: ...

@final
class Source:
    def __new__(cls, *paths: _Path) -> Self: ...
    def convert(
        self,
        out: _Path,
        *,
        to: Literal["universal", "layers", "original"],
        tp: int | None = None,
        block_size: int | None = None,
        device: _DeviceName = None,
        progress: Callable[[int], object] | None = None,
    ) -> None: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def layers_without_kv(self) -> list[range]: ...
    @property
    def other_tensors(self) -> list[str]: ...

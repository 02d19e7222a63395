"""Triton's kernels, their findings, and its autotuner."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
import triton
import triton.language as tl
from nested_pytest import run_pytest
from triton.tools.tensor_descriptor import TensorDescriptor

BUGS = """
import torch, triton, triton.language as tl

@triton.jit
def copy(source, target, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    values = tl.load(source + i)
    tl.store(target + i, values + tl.program_id(0))

def launch(length, programs):
    source, target = torch.arange(length).cuda(), torch.arange(128).neg().cuda()
    copy[(programs,)](source, target, 128)
    return target.tolist()

def test_forgotten_mask(): launch(100, 1)
def test_programs_share_an_output(): launch(128, 2)
def test_correct(): assert launch(128, 1) == list(range(128))
"""


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    folder = tmp_path_factory.mktemp("triton")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TRITON_CACHE_DIR", str(folder))
        yield folder


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor, out: tl.tensor, SIZE: tl.constexpr) -> None:
    product = tl.dot(a.load([0, 0]), b.load([0, 0]))
    i = tl.arange(0, SIZE)
    tl.store(out + i[:, None] * SIZE + i[None, :], product)


@triton.jit
def count(launches: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Add to a different digit for each configuration, and refuse a block of 1."""
    tl.static_assert(BLOCK > 1)
    tl.atomic_add(launches, BLOCK)


def tuned_count(**options: Any) -> Any:
    configs = [triton.Config({"BLOCK": block}) for block in (1, 10, 100, 1000)]
    return triton.autotune(configs, key=[], **options)(count)


def zero() -> Any:
    return torch.zeros(1, dtype=torch.int32).cuda()


def test_hopper_code_gives_the_right_product() -> None:
    a, b = torch.randint(-4, 5, (2, 64, 64)).half()
    out = torch.empty(64, 64, device="cuda")
    descriptors = [TensorDescriptor.from_tensor(it.cuda(), [64, 64]) for it in (a, b)]
    kernel = multiply[(1,)](*descriptors, out, 64)
    assert "wgmma" in kernel.asm["ptx"]
    assert "cp.async.bulk.tensor" in kernel.asm["ptx"]
    assert torch.equal(out.cpu(), a.float() @ b.float())


@triton.jit
def take_logarithm(value: tl.tensor) -> None:
    tl.store(value, tl.log(tl.load(value)))


@pytest.mark.parametrize("blocks", [1, 2])
def test_a_scalar_that_every_thread_loads_can_be_updated_in_place(blocks: int) -> None:
    value = torch.tensor(math.e).cuda()
    take_logarithm[(1,)](value, num_ctas=blocks)
    assert value.item() == pytest.approx(1)


# Each has a block of its own, so that it is compiled anew.
@pytest.mark.parametrize(
    ("variable", "block"), [("TRITON_DISABLE_LINE_INFO", 4), ("TRITON_STORE_BINARY_ONLY", 5)]
)
def test_a_kernel_runs_with_a_setting_that_drops_its_ptx(
    variable: str, block: int, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv(variable, "1")
    launches = zero()
    count[(2,)](launches, block)
    assert launches.item() == 2 * block


def test_a_finding_names_the_python_line(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")
    ended = run_pytest(BUGS)
    assert ended.passed == {"correct"}, ended.output
    assert "test_it.py:7:14\n    | values = tl.load(source + i)" in ended.failed["forgotten_mask"]
    assert "test_it.py:8:5\n    | tl.store(" in ended.failed["programs_share_an_output"]


def test_autotuning_launches_only_the_first_configuration_that_compiles() -> None:
    launches = zero()
    tuned_count()[(1,)](launches)
    assert launches.item() == 10


def test_autotuning_passes_over_a_configuration_that_does_not_fit() -> None:
    configs = [triton.Config({"BLOCK": 2}, num_warps=64), triton.Config({"BLOCK": 3})]
    launches = zero()
    triton.autotune(configs, key=[])(count)[(1,)](launches)
    assert launches.item() == 3


def test_autotuning_clears_what_it_would_on_a_gpu() -> None:
    launches = torch.ones(1, dtype=torch.int32).cuda()
    tuned_count(reset_to_zero=["launches"])[(1,)](launches)
    assert launches.item() == 10


def test_every_configuration_runs_once_on_request(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ANYWARP_AUTOTUNE", "all")
    launches = zero()
    tuned_count()[(1,)](launches)
    assert launches.item() == 1110 + 10

    monkeypatch.setenv("ANYWARP_AUTOTUNE", "every")
    with pytest.raises(ValueError, match="ANYWARP_AUTOTUNE must be `first` or `all`"):
        tuned_count()[(1,)](launches)


def test_the_cache_stays_fit_for_a_gpu(cache: Path) -> None:
    kernel = tuned_count(cache_results=True)[(1,)](zero())
    assert not list(cache.rglob("*.autotune.json"))
    stored = {path.read_bytes() for path in cache.rglob("count.cubin")}
    assert kernel.kernel in stored
    assert all(cubin.startswith(b"\x7fELF") for cubin in stored)

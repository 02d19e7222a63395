"""Caches that are stored in files."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from anywarp import Device, kv

CLI = Path(__file__).parents[2] / "anywarp-cli"
SAMPLE = CLI / "data/smollm2.safetensors"


def test_a_cache_goes_to_three_ranks_and_back(device: Device, tmp_path: Path) -> None:
    source = kv.Source(SAMPLE)
    progress: list[int] = []
    source.convert(
        tmp_path / "ranks", to="universal", tp=3, device=device, progress=progress.append
    )
    assert sum(progress) == source.nbytes

    kv.Source(*(tmp_path / "ranks").iterdir()).convert(tmp_path / "back", to="original")
    expected = load_file(SAMPLE)
    found = load_file(tmp_path / "back")
    assert found.keys() == expected.keys()
    assert all(torch.equal(found[name], expected[name]) for name in expected)


def test_a_hybrid_cache_lists_what_is_not_kv() -> None:
    source = kv.Source(CLI / "tests/data/hybrid.safetensors")
    assert source.layers_without_kv == [range(3), range(4, 7)]
    assert "layers.0.recurrent_states.0" in source.other_tensors


def test_mistakes_are_named_and_leave_nothing(tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match="absent"):
        kv.Source(tmp_path / "absent")
    with pytest.raises(ValueError, match="test_files"):
        kv.Source(__file__)
    source = kv.Source(SAMPLE)
    out = tmp_path / "out"
    for tp in (0, 2, 1 << 40):
        with pytest.raises(ValueError, match=f"size of {tp}"):
            source.convert(out, to="universal", tp=tp)
    with pytest.raises(ValueError, match="block"):
        source.convert(out, to="universal", block_size=0)
    with pytest.raises(ValueError, match="leave out tp"):
        source.convert(out, to="layers", tp=3)
    assert not list(tmp_path.iterdir())


def test_an_exception_of_the_progress_function_is_passed_on(tmp_path: Path) -> None:
    with pytest.raises(ZeroDivisionError):
        kv.Source(SAMPLE).convert(tmp_path / "out", to="layers", progress=lambda done: done / 0)
    assert not list(tmp_path.glob(".*"))

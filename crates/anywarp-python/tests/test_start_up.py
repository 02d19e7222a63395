"""The hook that adapts frameworks under `anywarp exec`, with a stand-in for a framework."""

import subprocess
import sys
from pathlib import Path

import pytest

import anywarp_exec

# This is what Python does with `site-packages` as it starts.
START = f"import site, sys; site.addsitedir({str(Path(anywarp_exec.__file__).parents[1])!r})\n"
ADD_ROW = """
import anywarp_exec
anywarp_exec.ADAPTERS["framework.gpu"] = "adapter"
anywarp_exec.__path__.append(".")
"""
EXEC = ["anywarp", "exec", "--allow-no-cuda", "--"]


@pytest.fixture(autouse=True)
def framework(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Path("framework").mkdir()
    Path("framework/__init__.py").touch()
    Path("framework/gpu.py").write_text("devices = 0")
    Path("adapter.py").write_text("def patch(module): module.devices += 1")


def run(wrapper: list[str], program: str) -> subprocess.CompletedProcess[str]:
    command = [*wrapper, sys.executable, "-c", START + program]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended


def test_exec_makes_python_load_one_more_module() -> None:
    outside, inside = (run(it, "print(*sys.modules)").stdout.split() for it in ([], EXEC))
    assert set(inside) - set(outside) == {"anywarp_exec"}


def test_a_framework_is_adapted_once_and_keeps_its_loader() -> None:
    program = """
import importlib.util
assert importlib.util.find_spec("framework.gpu")
from framework import gpu
print(gpu.devices, type(gpu.__loader__).__name__, gpu.__spec__.loader is gpu.__loader__)
"""
    assert run(EXEC, START + ADD_ROW + program).stdout == "1 SourceFileLoader True\n"


def test_an_adapter_that_fails_gives_a_warning_and_the_import_succeeds() -> None:
    Path("framework/gpu.py").write_text("renamed = 0")
    ended = run(EXEC, ADD_ROW + "from framework import gpu; print(gpu.renamed)")
    assert ended.stdout == "0\n"
    assert "cannot adapt this version of framework.gpu" in ended.stderr
    assert "has no attribute 'devices'" in ended.stderr

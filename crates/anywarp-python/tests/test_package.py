"""The wheel as it is installed: its command, its stubs, its docstrings and its manual."""

import inspect
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import anywarp
from anywarp import kv

TESTS = Path(__file__).parent
WORKSPACE = TESTS.parents[2]
MANUAL = (WORKSPACE / "docs/python.md").read_text()


@pytest.fixture(autouse=True)
def scratch(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def run(*command: str | Path) -> str:
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def test_the_command_reports_and_fails_as_the_native_one_does() -> None:
    assert run("anywarp", "--version").split() == ["anywarp", anywarp.__version__]
    assert json.loads(run("anywarp", "devices", "--json"))["devices"][-1]["id"] == "cpu"
    assert subprocess.run(["anywarp", "nonsense"]).returncode == 2
    assert subprocess.run(["anywarp", "kv", "bench", "--model", b"\xff"]).returncode in (1, 2)
    assert subprocess.run(["anywarp", "exec", "--", "sh", "-c", "exit 7"]).returncode == 7


def test_a_program_under_exec_inherits_no_signal_that_python_ignores() -> None:
    status = run("anywarp", "exec", "--allow-no-cuda", "--", "cat", "/proc/self/status")
    ignored = int(status.partition("SigIgn:")[2].split()[0], 16)
    assert not ignored & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


@pytest.mark.skipif("CUDA_PATH" not in os.environ, reason="needs a toolkit in CUDA_PATH")
def test_cc_builds_a_program_that_exec_runs() -> None:
    source = WORKSPACE / "crates/anywarp-cudart/programs/fir_symbols.cu"
    run("anywarp", "cc", source, "-o", "fir")
    assert run("anywarp", "exec", "--", "./fir") == source.with_suffix(".expected").read_text()


def test_the_tests_of_streams_pass_on_the_drop_in() -> None:
    tests = [sys.executable, "-m", "pytest", "-m", "gpu", str(TESTS / "test_streams.py")]
    run("anywarp", "exec", "--", *tests)


def test_importing_loads_no_framework() -> None:
    program = "import anywarp, sys; print(*sys.modules)"
    assert not {"torch", "numpy"} & set(run(sys.executable, "-c", program).split())


def test_the_stubs_describe_the_native_module() -> None:
    Path("allowed").write_text("anywarp._native.__all__")
    run(sys.executable, "-m", "mypy.stubtest", "--allowlist=allowed", "anywarp._native")


def test_everything_public_is_exported_and_has_a_docstring() -> None:
    exported = {name: getattr(it, name) for it in (anywarp, kv) for name in it.__all__}
    assert set(vars(anywarp._native)["__all__"]) - exported.keys() == {"run_command"}
    for name, item in exported.items():
        members = vars(item) if inspect.isclass(item) else {}
        assert item.__doc__, name
        for member in members:
            assert member.startswith("_") or getattr(item, member).__doc__, f"{name}.{member}"


def test_the_manuals_examples_run_in_order() -> None:
    blocks = re.findall(r"^```python\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)
    assert blocks
    exec("\n".join(blocks), {})

"""The pytest plug-in, on small projects that each run under an `exec` of their own."""

from pathlib import Path

import pytest
from nested_pytest import Run, run_pytest

# A module for the projects' tests. It uses the runtime, whose last error outlives a test.
DEVICE = '''
import ctypes

PTX = b"""
.version 8.0
.target sm_80
.address_size 64
.visible .entry fill(.param .u64 out, .param .u32 stride) {
    .reg .b32 %thread, %stride;
    .reg .b64 %at;
    ld.param.u64 %at, [out];
    ld.param.u32 %stride, [stride];
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %at, %thread, %stride, %at;
    st.global.u32 [%at], %thread;
}
"""
runtime = ctypes.CDLL("libcudart.so.13")
driver = ctypes.CDLL("libcuda.so.1")


def handle(call, *arguments):
    out = ctypes.c_void_p()
    assert call(ctypes.byref(out), *arguments) == 0
    return out


words = handle(runtime.cudaMalloc, 8)
kernel = handle(driver.cuModuleGetFunction, handle(driver.cuModuleLoadData, PTX), b"fill")


def launch(stride, stream=None):
    stride = ctypes.c_uint(stride)
    params = (ctypes.c_void_p * 2)(ctypes.addressof(words), ctypes.addressof(stride))
    assert driver.cuLaunchKernel(kernel, 1, 1, 1, 2, 1, 1, 0, stream, params, None) == 0


def race():
    launch(0)


def overrun():
    launch(8)


def new_stream():
    return handle(driver.cuStreamCreate, 1)


def works():
    assert runtime.cudaGetLastError() == 0
    launch(4)
    host = (ctypes.c_uint * 2)()
    assert runtime.cudaMemcpy(host, words, 8, 2) == 0
    assert list(host) == [0, 1]
'''

FAULTS = """
def test_race(): race()
def test_after_race(): works()
def test_same_race(): race()
def test_overrun_left_queued(): overrun()
def test_after_overrun(): works()
def test_overrun_that_raises():
    overrun()
    assert runtime.cudaDeviceSynchronize() == 0, "the test's own failure"
def test_after_unread_error(): works()
"""


@pytest.fixture(autouse=True)
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    # With a seed, work that nobody waits for stays queued for longer.
    monkeypatch.setenv("ANYWARP_SEED", "1")
    Path("device.py").write_text(DEVICE)


def run(tests: str, *options: str, under_exec: bool = True) -> Run:
    source = "import pytest\nfrom device import *\n" + tests
    return run_pytest(source, *options, under_exec=under_exec)


@pytest.mark.parametrize("options", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_a_finding_fails_its_own_test_and_no_other(options: list[str]) -> None:
    ended = run(FAULTS, *options)
    assert ended.passed == {"after_race", "after_overrun", "after_unread_error"}, ended.output
    for name, kind in [
        ("race", "race"),
        ("same_race", "race"),
        ("overrun_left_queued", "out-of-bounds"),
        ("overrun_that_raises", "out-of-bounds"),
    ]:
        assert ended.failed[name].count("anywarp: ") == 1
        assert f"anywarp: {kind}: " in ended.failed[name]
        assert "| st.global.u32 [%at], %thread;" in ended.failed[name]
    assert "the test's own failure" in ended.failed["overrun_that_raises"]
    assert ended.status == 1
    assert "2 findings" in ended.output


def test_a_suppressed_finding_fails_no_test(monkeypatch: pytest.MonkeyPatch) -> None:
    Path("known").write_text("kind=race kernel=fill")
    monkeypatch.setenv("ANYWARP_SUPPRESS", "known")
    ended = run(FAULTS)
    assert set(ended.failed) == {"overrun_left_queued", "overrun_that_raises"}, ended.output


def test_a_finding_belongs_to_the_test_however_it_came_about() -> None:
    tests = """
import subprocess, sys, unittest

@pytest.fixture
def bad_setup(): overrun()
@pytest.fixture
def bad_teardown():
    yield
    race()
@pytest.fixture
def work_in_flight(): launch(4, new_stream())

def test_setup(bad_setup): pass
def test_teardown(bad_teardown): pass
def test_race_with_a_fixture(work_in_flight): launch(4, new_stream())
def test_child(): subprocess.run([sys.executable, "-c", "import device; device.race()"])
def test_skipped():
    race()
    pytest.skip()
@pytest.mark.xfail
def test_expected_to_fail():
    race()
    assert False
class Case(unittest.TestCase):
    def test_unittest(self): race()
def test_leaves_work(): launch(4, new_stream())
def test_follows_that_work(): works()
"""
    ended = run(tests)
    assert ended.passed == {"leaves_work", "follows_that_work"}, ended.output
    assert "anywarp: out-of-bounds" in ended.failed.pop("setup")
    assert "anywarp: stream-race" in ended.failed.pop("race_with_a_fixture")
    assert set(ended.failed) == {"teardown", "child", "skipped", "expected_to_fail", "unittest"}
    assert all("anywarp: race" in text for text in ended.failed.values())


def test_a_finding_at_import_is_a_warning_and_fails_only_the_run() -> None:
    ended = run("overrun()\ndef test_first(): works()", "-W", "error")
    assert ended.passed == {"first"}, ended.output
    assert "FindingWarning: anywarp: out-of-bounds" in ended.output
    assert ended.status == 1


def test_a_test_can_fork_and_use_cuda_if_its_process_has_not() -> None:
    Path("device.py").write_text("")
    tests = """
import ctypes, os
def test_fork():
    if os.fork() == 0:
        os._exit(ctypes.CDLL("libcuda.so.1").cuInit(0))
    assert os.wait()[1] == 0
"""
    ended = run(tests)
    assert (ended.status, ended.passed) == (0, {"fork"}), ended.output


def test_outside_exec_it_does_nothing(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("ANYWARP_JOURNAL", raising=False)
    Path("device.py").write_text("")
    tests = """
import sys
def test_modules():
    ours = {name for name in sys.modules if name.startswith("anywarp")}
    assert ours == {"anywarp_exec", "anywarp_exec.pytest_plugin"}
"""
    ended = run(tests, under_exec=False)
    assert ended.passed == {"modules"}, ended.output

"""The pytest plug-in with which `cargo xtask compat` samples a suite, and reads the outcomes."""

import hashlib
import json
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--sample", type=int, help="run this many tests, the same ones every time")
    parser.addoption("--too-slow", action="append", default=[], help="fail this test at once")
    parser.addoption("--outcomes", type=Path, help="write the outcomes to this file, as JSON")


def pytest_configure(config: pytest.Config) -> None:
    # A worker of pytest-xdist sends its reports to the process that started it.
    if (path := config.getoption("outcomes")) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Outcomes(path.absolute()))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Keep the tests whose names have the lowest hashes, so a sample holds each smaller one."""
    by_hash = sorted(items, key=lambda item: hashlib.sha256(name_of(item.nodeid).encode()).digest())
    chosen = set(by_hash[: config.getoption("sample")])
    items[:] = [item for item in items if item in chosen]


def pytest_runtest_setup(item: pytest.Item) -> None:
    if name_of(item.nodeid) in item.config.getoption("too_slow"):
        pytest.fail("not run, because it is too slow")


def name_of(node_id: str) -> str:
    """Leave out a test's folder, which depends on where its package is installed."""
    path, separator, rest = node_id.partition("::")
    return Path(path).name + separator + rest


class Outcomes:
    """Collects the reports that decide each test's outcome."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._records: list[dict[str, str]] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._add(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._add(report)

    def pytest_sessionfinish(self) -> None:
        self._path.write_text(json.dumps(self._records, indent=1))

    def _add(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        test = name_of(report.nodeid)
        self._records.append(
            {"test": test, "outcome": report.outcome, "report": report.longreprtext}
        )

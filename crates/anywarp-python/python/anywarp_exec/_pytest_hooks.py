"""Fails the test that caused a finding, with the report, and lets the others go on.

Each phase of a test ends by running the work that it left queued, while its output is still being
captured. The findings so far then become that phase's failure. A worker of pytest-xdist does all
this itself, and sends on ordinary reports.
"""

import warnings
from collections.abc import Generator

import pytest

from anywarp_exec._watcher import Watcher


class FindingWarning(UserWarning):
    """The CPU device made a finding while no test was running."""


class Hooks:
    """The plug-in's hooks."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, object, object]:
        """Warn of a finding at import, since an error in collection would stop every test."""
        report = yield
        if isinstance(collector, pytest.File):
            self._watcher.finish_work(synchronize=True)
            for text in self._watcher.take_reports():
                # A filter of our own, so that `-W error` cannot make this an error of pytest's own.
                with warnings.catch_warnings():
                    warnings.simplefilter("always")
                    warnings.warn_explicit(text, FindingWarning, str(collector.path), 0)
        return report

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None, object, object]:
        """Run the work that the fixtures queued."""
        return (yield from self._run_phase(synchronize=False))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        """Run the work that the test queued."""
        return (yield from self._run_phase(synchronize=False))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, object, object]:
        """Leave no work that the next test could race with."""
        return (yield from self._run_phase(synchronize=True))

    def _run_phase(self, *, synchronize: bool) -> Generator[None, object, object]:
        try:
            result = yield
        except KeyboardInterrupt:
            # The user may be stopping a kernel that never ends.
            raise
        except BaseException:
            self._watcher.finish_work(synchronize=synchronize)
            raise
        self._watcher.finish_work(synchronize=synchronize)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Make the findings a failure, or add them to the failure that the test already has."""
        report = yield
        text = "\n\n".join(self._watcher.take_reports())
        if not text:
            return report
        if report.failed and (add_section := getattr(report.longrepr, "addsection", None)):
            add_section("anywarp", text)
        else:
            report.longrepr = f"{text}\n\n{report.longrepr}" if report.failed else text
        # Even a test that is skipped or expected to fail: `exec` will fail the run for its finding.
        report.outcome = "failed"
        vars(report).pop("wasxfail", None)
        return report

"""The entry point of the pytest plug-in, which does nothing outside `anywarp exec`."""

import os
from pathlib import Path

import pytest


def pytest_configure(config: pytest.Config) -> None:
    """Start to fail tests for their findings, if this process is under `exec`."""
    if journal := os.environ.get("ANYWARP_JOURNAL"):
        # Every run of pytest loads this file, and most have no use for the rest.
        from anywarp_exec._pytest_hooks import Hooks
        from anywarp_exec._watcher import Watcher

        watcher = Watcher(Path(journal))
        config.add_cleanup(watcher.close)
        config.pluginmanager.register(Hooks(watcher), "anywarp-findings")

"""Where the tests' arrays live.

A test that takes `device` runs on the CPU device, and again on a GPU under `pytest -m gpu`.
"""

from collections.abc import Iterator

import pytest

import anywarp


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> Iterator[anywarp.Device]:
    opened = anywarp.Device(request.param)
    yield opened
    opened.synchronize()

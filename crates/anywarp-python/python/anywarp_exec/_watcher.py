"""Collects the findings of this process and of those that it starts.

`journal/watch.rs` in anywarp-sys describes the file through which they come.
"""

import contextlib
import ctypes
import fcntl
import json
import os
from pathlib import Path

_VARIABLE = "ANYWARP_WATCHER"
_RUNTIMES = ("libcudart.so.12", "libcudart.so.13")


class Watcher:
    """Hears of every finding that is not suppressed, even one that the run has had before."""

    def __init__(self, journal: Path) -> None:
        self._path = journal.with_name(f"{journal.name}.watch-{os.getpid()}")
        self._outer = os.environ.get(_VARIABLE)
        # A test may replace `open`, or use up the process's file descriptors.
        self._file = self._path.open("a+b", buffering=0)
        self._checkpoint = _load_checkpoint()
        os.environ[_VARIABLE] = str(os.getpid())

    def close(self) -> None:
        """Leave later findings to the watcher that this one replaced, if there was one."""
        self._file.close()
        # pytest can run inside one of its own tests, and then both watchers have the one file.
        if self._outer != str(os.getpid()):
            self._path.unlink(missing_ok=True)
        if self._outer is None:
            os.environ.pop(_VARIABLE, None)
        else:
            os.environ[_VARIABLE] = self._outer

    def finish_work(self, *, synchronize: bool) -> None:
        """Run the work that is queued, and let any context that has failed go on.

        Without `synchronize`, later work can still be found to race with that work.
        """
        recovered = ctypes.c_bool(False)
        if self._checkpoint is not None:
            # It fails only where CUDA is not in use: before `cuInit`, or after a fork.
            self._checkpoint(ctypes.c_bool(synchronize), ctypes.byref(recovered))
        if recovered:
            _clear_last_error()

    def take_reports(self) -> list[str]:
        """Return the report of each distinct finding since the last call."""
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            self._file.seek(0)
            lines = self._file.readall().splitlines()
            if lines:
                self._file.truncate(0)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)
        return [json.loads(line)["report"] for line in lines]


def _load_checkpoint() -> "ctypes._NamedFuncPointer | None":
    try:
        return ctypes.CDLL("libcuda.so.1").anywarpCheckpoint
    except (OSError, AttributeError):
        # Something has replaced `LD_LIBRARY_PATH`, and `exec` will say that nothing was checked.
        return None


def _clear_last_error() -> None:
    """Keep the runtime from giving the next test an error that the last one left unread."""
    for name in _RUNTIMES:
        with contextlib.suppress(OSError):
            ctypes.CDLL(name, mode=os.RTLD_NOLOAD).cudaGetLastError()

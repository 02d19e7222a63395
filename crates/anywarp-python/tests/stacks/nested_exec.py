"""Runs a program under an `exec` of its own, so that its findings do not count against ours."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Run:
    printed: str
    findings: list[dict[str, Any]]

    def places(self) -> list[tuple[str, int]]:
        """Return the kind and the source line of each finding."""
        return [(finding["kind"], finding["line"]) for finding in self.findings]


def run_program(folder: Path, source: str, *arguments: str) -> Run:
    """Write `program.py` in a folder, unless it is there already, and run it."""
    program = folder / "program.py"
    if not program.exists():
        program.write_text(source)
    report = folder / "report.json"
    command = ["anywarp", "exec", f"--json={report}", "--", sys.executable, program, *arguments]
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    print(ended.stderr)
    return Run(ended.stdout, json.loads(report.read_text())["findings"])

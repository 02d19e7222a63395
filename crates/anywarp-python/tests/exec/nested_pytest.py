"""Runs pytest under an `exec` of its own, so that its findings do not count against ours."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree


@dataclass
class Run:
    """How a run of pytest ended. Tests are named without their `test_`."""

    status: int
    output: str
    passed: set[str]
    # The text of each test's failures and errors.
    failed: dict[str, str]


def run_pytest(source: str, *options: str, under_exec: bool = True) -> Run:
    """Write `test_it.py` in the current folder, and run it."""
    Path("test_it.py").write_text(source)
    wrapper = ["anywarp", "exec", "--"] if under_exec else []
    command = [*wrapper, sys.executable, "-m", "pytest", "--junitxml=out.xml", *options]
    ended = subprocess.run(command, capture_output=True, text=True)
    run = Run(ended.returncode, ended.stdout + ended.stderr, set(), {})
    assert Path("out.xml").exists(), run.output
    for case in ElementTree.parse("out.xml").iter("testcase"):
        name = case.attrib["name"].removeprefix("test_")
        if problems := case.findall("failure") + case.findall("error"):
            run.failed[name] = "".join(problem.text or "" for problem in problems)
        elif case.find("skipped") is None:
            run.passed.add(name)
    return run

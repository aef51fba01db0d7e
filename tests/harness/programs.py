"""Finds and runs the built programs."""

import os
import re
import subprocess
from pathlib import Path

from tests.harness.waiting import PATIENCE_S

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "offramp")
BUILD = Path(os.environ.get("OFFRAMP_BUILD", ROOT / "build-san")).resolve()
# ThreadSanitizer cannot share a program with the others, so its gateway has a build of its own.
GATEWAY_BUILD = Path(os.environ.get("OFFRAMP_GATEWAY_BUILD", BUILD)).resolve()

SANITIZER_REPORT = re.compile(r"(?:ERROR|WARNING): \w+Sanitizer.*|runtime error: .*")


def program(name: str) -> Path:
    """`name` is relative to the build folder."""
    path = (GATEWAY_BUILD if name == "offramp-gateway" else BUILD) / name
    assert path.exists(), f"{path} is missing; build it, or name another folder in OFFRAMP_BUILD"
    return path


def has_asan() -> bool:
    return b"libasan" in program("offramp-gateway").read_bytes()


def file_size_limit(limit_bytes: int) -> list[str]:
    """A wrapper. It discards a coverage build's counts: cut short, they would spoil the others'."""
    no_counts = ["GCOV_PREFIX=/dev/null", "GCOV_ERROR_FILE=/dev/null"]
    return ["env", *no_counts, "prlimit", f"--fsize={limit_bytes}"]


def assert_no_sanitizer_report(log: str, tolerated: str | None = None) -> None:
    """`tolerated` is a pattern for the first line of a report that a test provokes."""
    for report in SANITIZER_REPORT.finditer(log):
        if not (tolerated and re.search(tolerated, report[0])):
            raise AssertionError(log[report.start() :][:6000])


def run(
    name: str, *arguments: object, status: int | None = 0, timeout_s: float = PATIENCE_S
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end, and asserts its exit status unless `status` is None."""
    command = [str(program(name)), *map(str, arguments)]
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout_s,
    )
    assert_no_sanitizer_report(result.stderr)
    assert status in (None, result.returncode), (
        f"{' '.join(command)}: expected exit {status}, got {result.returncode}\n{result.stderr}"
    )
    return result

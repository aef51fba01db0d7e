"""Runs parts of the test suite, and ends with one line that counts their cases.

`./dev test` calls it at the root, once the build is ready: run_tests BUILD PART...
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from tests.harness.processes import children_of

CMOCKA_LINE = re.compile(r"\[ *(RUN|OK|SKIPPED) *\] (\S+)$", re.MULTILINE)
PYTEST_FOLDERS = {
    "unit": ["tests/dev"],
    "deploy": ["tests/deploy", "tests/kubernetes"],
    "e2e": ["tests/e2e", "tests/site"],
    "firmware": ["tests/firmware"],
    "gpu": ["tests/gpu"],
    "models": ["tests/models"],
    "ordeal": ["tests/ordeal"],
    "packaging": ["tests/packaging"],
    "rdma": ["tests/guest", "tests/rdma"],
    "triton": ["tests/triton"],
}
# These spend much of their time waiting, and need no machine to themselves.
SOCIABLE = ["tests/dev", "tests/e2e", "tests/firmware", "tests/packaging"]
# These keep to the clock in a guest or under load, and can spare a processor only for each other.
LONG = ["tests/guest", "tests/rdma", "tests/ordeal"]
IN_PAIRS = ["--numprocesses=2", "--dist=loadfile"]
# Of tests/e2e, what runs under TSan: every kind of traffic, and of change to what handshakes read.
RACE_TESTS = ["threads", "protocol", "flood", "origins", "reload", "revocation"]
# The e2e part runs a sample of it.
OUT_OF_MEMORY = "tests/e2e/test_out_of_memory.py"
# Its guest keeps its own time, so it can run while other tests wait.
UNHURRIED = "tests/rdma/test_faults.py"
# While it idles its clock is the host's, so it must not be kept waiting for seconds when it wakes.
GUEST_NICENESS = 5


@dataclass
class Tally:
    passed: int = 0
    skipped: int = 0
    failures: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        line = f"{self.passed} passed, {len(self.failures)} failed"
        return f"{line}, {self.skipped} skipped" if self.skipped else line

    def add_failures(self, name: str, cases: list[str], succeeded: bool) -> None:
        """A runner that fails with no case to blame (a leak, say) is a failure of its own."""
        self.failures += [f"{name}: {case}" for case in cases]
        if not succeeded and not cases:
            self.failures.append(name)

    def conclude(self) -> int:
        """Prints the failures and the count, and returns the exit status."""
        for failure in self.failures:
            print(f"FAILED {failure}")
        print(self)
        return 1 if self.failures else 0


def count_program(tally: Tally, name: str, result: str, output: str) -> None:
    """Counts the cases in a cmocka program's output, given meson's verdict on the program."""
    unfinished: list[str] = []
    lines = CMOCKA_LINE.findall(output)
    for event, case in lines:
        if event == "RUN":
            unfinished.append(case)
        elif unfinished[-1:] == [case]:
            unfinished.pop()
            tally.passed += event == "OK"
            tally.skipped += event == "SKIPPED"
    if not lines:
        tally.passed += result == "OK"
        tally.skipped += result == "SKIP"
    tally.add_failures(name, unfinished, succeeded=result in ("OK", "SKIP"))


def run_meson(tally: Tally, build: Path) -> None:
    log = build / "meson-logs/testlog.json"
    log.unlink(missing_ok=True)
    options = ["--no-rebuild", "--print-errorlogs", "--timeout-multiplier=4"]
    status = subprocess.call(
        ["meson", "test", "-C", build, *options],
        env=os.environ | {"CMOCKA_MESSAGE_OUTPUT": "STDOUT"},
    )
    programs = log.read_text().splitlines() if log.exists() else []
    known_failures = len(tally.failures)
    for program in map(json.loads, programs):
        count_program(tally, program["name"], program["result"], program.get("stdout", ""))
    if len(tally.failures) == known_failures and (status != 0 or not programs):
        tally.failures.append("meson test")


def pytest_command(report: Path, *words: str) -> list[str]:
    return [sys.executable, "-m", "pytest", *words, f"--junitxml={report}"]


def count_report(tally: Tally, name: str, report: Path, status: int) -> None:
    cases = ElementTree.parse(report).findall(".//testcase") if report.exists() else []
    failed = []
    for case in cases:
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            failed.append(".".join(filter(None, map(case.get, ("classname", "name")))) or "pytest")
        elif "skipped" in outcomes:
            tally.skipped += 1
        else:
            tally.passed += 1
    tally.add_failures(name, failed, succeeded=status == 0)


def run_pytest(tally: Tally, folder: str, *options: str, launcher: Sequence[str] = ()) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        status = subprocess.call([*launcher, *pytest_command(report, folder, *options)])
        count_report(tally, folder, report, status)


def run_races(tally: Tally, build: Path) -> None:
    """The build is TSan's. A report fails a test through the gateway's log, and its exit status."""
    launcher = ["env", f"OFFRAMP_GATEWAY_BUILD={build}", "OFFRAMP_THREADS=2"]
    # GCC 12's TSan cannot start where the kernel randomises 32 bits of an address.
    if subprocess.run(["setarch", "-R", "true"], capture_output=True).returncode == 0:
        launcher += ["setarch", "-R"]
    post = subprocess.run(
        [*launcher, build / "tests/unit/gateway/test_post"], stdout=subprocess.PIPE, text=True
    )
    count_program(tally, "test_post", "FAIL" if post.returncode else "OK", post.stdout)
    files = [f"tests/e2e/test_{name}.py" for name in RACE_TESTS]
    run_pytest(tally, *files, *IN_PAIRS, launcher=launcher)


def stop_yielding(pid: int) -> None:
    """Gives a process and its descendants our own priority, if this user may."""
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            os.setpriority(os.PRIO_PROCESS, int(thread.name), os.nice(0))
    for child in children_of(pid):
        stop_yielding(child)


@contextlib.contextmanager
def aside(command: list[str], niceness: int) -> Iterator["subprocess.Popen[bytes]"]:
    """Runs it at a lower priority than the block, and prints its output when both end."""
    command = ["nice", "-n", str(niceness), *command]
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            yield process
            stop_yielding(process.pid)
        log.seek(0)
        print(log.read(), end="", flush=True)


@contextlib.contextmanager
def linting(tally: Tally, build: Path) -> Iterator[None]:
    with aside(["tests/dev/lint", str(build)], 19) as lint:
        yield
    tally.add_failures("lint", [], lint.returncode == 0)


@contextlib.contextmanager
def pytest_aside(tally: Tally, path: str) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        with aside(pytest_command(report, path), GUEST_NICENESS) as process:
            yield
        count_report(tally, path, report, process.returncode)


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    os.environ.setdefault("UBSAN_OPTIONS", "print_stacktrace=1")
    os.environ["OFFRAMP_BUILD"] = str(build)
    tally = Tally()
    parts = sys.argv[2:]
    with contextlib.ExitStack() as stack:
        if "lint" in parts:
            stack.enter_context(linting(tally, build))
        options = []
        if "rdma" in parts and "e2e" in parts:
            stack.enter_context(pytest_aside(tally, UNHURRIED))
            options.append(f"--ignore={UNHURRIED}")
        if "unit" in parts:
            run_meson(tally, build)
        if "threads" in parts:
            run_races(tally, build.with_name("build-tsan"))
        if "allocations" in parts:
            depth = f"OFFRAMP_SWEEP_DEPTH={os.environ.get('OFFRAMP_SWEEP_DEPTH', 0)}"
            run_pytest(tally, OUT_OF_MEMORY, "--capture=no", "-v", launcher=["env", depth])
        folders = [folder for part in parts for folder in PYTEST_FOLDERS.get(part, [])]
        for group in (SOCIABLE, LONG):
            together = [folder for folder in group if folder in folders]
            # The fault run by itself prints its figures, which a worker of a pair cannot.
            if together and together != ["tests/ordeal"]:
                run_pytest(tally, *together, *IN_PAIRS, *options)
                folders = [folder for folder in folders if folder not in together]
        for folder in folders:
            run_pytest(tally, folder, *options)
    return tally.conclude()


if __name__ == "__main__":
    sys.exit(main())

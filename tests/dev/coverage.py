"""Runs the tests on a build that counts, and holds the product's line coverage to its targets.

`./dev coverage` calls it at the root, once the build is ready: coverage BUILD
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tests.dev.run_tests import IN_PAIRS, UNHURRIED, Tally, run_meson, run_pytest

ALL = "all"
TARGET_PERCENT = {"gateway/sched": 90, "device-sdk/core": 90, "backhaul": 90, ALL: 80}
PRODUCT = ["backend", "backhaul", "common", "device-sdk", "gateway", "tools"]
HOST_TESTS = ["tests/e2e", "tests/firmware/test_ports.py"]

Lines = dict[str, tuple[int, int]]  # by file or folder: how many ran, and how many there are


def run_suites(build: Path) -> Tally:
    for stale in build.rglob("*.gcda"):
        stale.unlink()
    tally = Tally()
    os.environ["OFFRAMP_BUILD"] = str(build)
    run_meson(tally, build)
    run_pytest(tally, *HOST_TESTS, *IN_PAIRS)
    with tempfile.TemporaryDirectory() as archives:
        launcher = ["env", f"OFFRAMP_GUEST_COUNTS={archives}"]
        run_pytest(tally, "tests/rdma", f"--ignore={UNHURRIED}", launcher=launcher)
        for archive in Path(archives).iterdir():
            add_guest_counts(build, archive)
    return tally


def add_guest_counts(build: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as root:
        shutil.unpack_archive(archive, root)
        counts = Path(root, *build.parts[1:])
        if counts.exists():
            subprocess.run(["gcov-tool", "merge", "--output", build, build, counts], check=True)


def read_counts(build: Path) -> Lines:
    """Also writes a page for each file, which marks the lines that never ran."""
    report = build / "coverage"
    report.mkdir(exist_ok=True)
    # The port for mbedTLS is built among the tests.
    objects = [*(build / name for name in PRODUCT), *build.glob("offramp*.p")]
    objects += build.glob("tests/firmware/libport-*.p")
    options = [f"--filter={name}/" for name in PRODUCT]
    options += [f"--json-summary={report}/summary.json", f"--html-details={report}/index.html"]
    subprocess.run(["gcovr", "-j2", f"--object-directory={build}", *options, *objects], check=True)
    files = json.loads((report / "summary.json").read_text())["files"]
    return {file["filename"]: (file["line_covered"], file["line_total"]) for file in files}


def by_folder(files: Lines) -> Lines:
    """A folder includes those below it. Only the first two levels get a row."""
    folders: Lines = {}
    for name, (ran, count) in files.items():
        parents = name.split("/")[:-1]
        for folder in {ALL, parents[0], "/".join(parents[:2])}:
            ran_before, count_before = folders.get(folder, (0, 0))
            folders[folder] = (ran_before + ran, count_before + count)
    return folders


def missed_targets(folders: Lines) -> list[str]:
    """A folder with no counts misses its target."""
    missed = []
    for folder, percent in TARGET_PERCENT.items():
        ran, count = folders.get(folder, (0, 0))
        if count == 0 or 100 * ran < percent * count:
            missed.append(f"{folder}: {ran} of {count} lines ran, which is below {percent}%")
    return missed


def unbuilt(counted: Iterable[str]) -> list[str]:
    sources = {str(path) for folder in PRODUCT for path in Path(folder).rglob("*.c")}
    return sorted(sources.difference(counted))


def print_table(folders: Lines) -> None:
    print(f"{'folder':24}{'lines':>7}{'ran':>7}{'share':>8}{'target':>8}")
    for folder in sorted(folders, key=lambda name: (name == ALL, name)):
        ran, count = folders[folder]
        target = f"{TARGET_PERCENT[folder]:7}%" if folder in TARGET_PERCENT else ""
        if count:
            print(f"{folder:24}{count:7}{ran:7}{ran / count:8.1%}{target}")


def report(build: Path) -> list[str]:
    """Prints the figures, and returns the targets that they miss."""
    files = read_counts(build)
    folders = by_folder(files)
    print_table(folders)
    print("Not in this build, or without code:", *unbuilt(files), sep="\n  ")
    print(f"Each line: {build}/coverage/index.html")
    return missed_targets(folders)


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    tally = run_suites(build)
    tally.failures += report(build)
    return tally.conclude()


if __name__ == "__main__":
    sys.exit(main())

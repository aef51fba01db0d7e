"""CPU time and peak memory for each kind of job, at one size and at ten times that.

The program's fixed cost is taken off neither, and the sizes are such that it is the lesser part of
the larger job. Each process is capped in memory and in CPU time.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from tests.bench.report import Figure, Ratio, conclude, show
from tests.harness import models
from tests.harness.credentials import revoke_many
from tests.harness.inference import Door
from tests.harness.memory import peak_resident_kib
from tests.harness.programs import program, run
from tests.harness.rest import call
from tests.harness.site import Site, simulated
from tests.harness.wire import Cause, DataType

MIB = 1 << 20
CAPS = ["prlimit", f"--data={4 << 30}", "--cpu=120"]
# Ten times, and room for sorting, for caches and for buffers that double. Quadratic work gives 100.
TARGET = 20


class Cost(NamedTuple):
    cpu_ms: float
    peak_mib: float


def cost_of(name: str, *arguments: object) -> Cost:
    """Through GNU time, since a child of this large process would inherit its peak."""
    with tempfile.NamedTemporaryFile("r") as peak:
        timed = ["time", "-f%M", f"-o{peak.name}", program(name), *arguments]
        process = subprocess.Popen([*CAPS, *map(str, timed)], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0, timed
        return Cost(1000 * (usage.ru_utime + usage.ru_stime), int(peak.read()) / 1024)


def cpu_ms(pid: int) -> float:
    """Of all its threads, by its CPU clock, which is finer than /proc's ticks."""
    return 1000 * time.clock_gettime(~pid << 3 | 2)


def cost_within(pid: int, work: Callable[[], object]) -> Cost:
    before_ms = cpu_ms(pid)
    work()
    return Cost(cpu_ms(pid) - before_ms, peak_resident_kib(pid) / 1024)


def checked(site: Site) -> Cost:
    site.gateway.config_path.write_text(json.dumps(site.gateway.config, indent=1))
    return cost_of("offramp-gateway", site.gateway.config_path, "--check")


# Configs and sites


def pools(site: Site, count: int) -> Cost:
    prefixes = [f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}/32" for n in range(count)]
    slices = count // 2000
    site.gateway.config["slices"] = [
        {"name": f"s{number}", "from": prefixes[number::slices]} for number in range(slices)
    ]
    return checked(site)


def revoked(site: Site, count: int) -> Cost:
    revoke_many(site.folder, count)
    return checked(site)


def issued(site: Site, count: int) -> Cost:
    options = ["--count", count, "--slice", "embb", "--psk"]
    return cost_of("offramp", "device", "add", site.folder, "meter", *options)


def listed(site: Site, count: int) -> Cost:
    issued(site, count)
    return cost_of("offramp", "device", "list", site.folder)


def repository(site: Site, count: int) -> Cost:
    """The backend's own process, not its executor."""
    site.remove_model("fashion")
    model = models.identity(DataType.FP32, ["N", 1]).SerializeToString()
    for number in range(count):
        site.add_model(f"model-{number}", model)
        config = "max_batch_size: 1 instance_group { kind: KIND_CPU }"
        (site.folder / f"models/model-{number}/config.pbtxt").write_text(config)
    site.backend.config["executors"] = [{"kind": "onnx", "threads": 1}]
    site.backend.config["rescan"] = "1h"
    site.backend.patience_s = 600
    site.backend.start()
    return Cost(cpu_ms(site.backend.pid), peak_resident_kib(site.backend.pid) / 1024)


# Requests


def posted(site: Site, data_type: int, tensor: dict[str, Any]) -> Cost:
    site.open_inference_door()
    site.remove_model("fashion")
    site.add_model("echo", models.identity(data_type, ["N"]), settings="batch: false")
    body = json.dumps({"inputs": [tensor | {"name": "x", "shape": [len(tensor["data"])]}]}).encode()
    door = Door.of(site.start())

    def post() -> None:
        reply = call(door, "/v2/models/echo/infer", body)
        assert reply.status == 200, reply.body

    return cost_within(site.gateway.pid, post)


def numbers(site: Site, count: int) -> Cost:
    return posted(site, DataType.FP32, {"datatype": "FP32", "data": [0.125] * count})


def string(site: Site, size: int) -> Cost:
    return posted(site, DataType.STRING, {"data": ["seven \n" * (size // 8)], "datatype": "BYTES"})


def refused(site: Site, size: int) -> Cost:
    site.simulate(simulated("m"))
    client = site.start().connect()

    def send() -> None:
        answer = client.infer("m", {"input": numpy.zeros((1, size), numpy.uint8)})
        answer.assert_refused(Cause.TOO_LARGE)
        client.ping()

    return cost_within(site.gateway.pid, send)


# The command's files


def inferred(site: Site, size: int) -> Cost:
    site.remove_model("fashion")
    site.add_model("echo", models.identity(DataType.FP32, ["N", "M"]), settings="batch: false")
    path = site.folder / "input.npy"
    numpy.save(path, numpy.ones((size // 400, 100), ">f4", order="F"))
    device = site.start().device_file()
    return cost_of("offramp", "infer", "--device", device, "echo", path, "--json")


def scenario(site: Site, fleets: list[dict[str, Any]], gpus: int = 4, kinds: int = 1) -> Path:
    profiles = [simulated(f"m{number}", "2ms", "0.1ms") for number in range(kinds)]
    content = {
        "duration": "10s",
        "cluster": {"gpus": gpus, "models": profiles},
        "slices": [{"name": "embb", "deadline": "50ms"}],
        "fleets": [
            {"name": f"f{number}", "model": f"m{number % kinds}"} | fleet
            for number, fleet in enumerate(fleets)
        ],
    }
    path = site.folder / "scenario.yaml"
    path.write_text(json.dumps(content, indent=1))
    return path


def planned_fleets(site: Site, count: int) -> Cost:
    path = scenario(site, [{"rate": "20/s"}] * count)
    return cost_of("offramp", "plan", path, "--json", "--html", site.folder / "report.html")


def planned_devices(site: Site, count: int) -> Cost:
    fleet = {"devices": count, "rate": f"{count // 10}/s", "arrivals": "periodic"}
    return cost_of("offramp", "plan", scenario(site, [fleet]))


def planned_gpus(site: Site, count: int) -> Cost:
    return cost_of("offramp", "plan", scenario(site, [{"rate": f"{200 * count}/s"}], gpus=count))


def replayed(site: Site, count: int) -> Cost:
    rows = (f"{row * 7919 % count * 10 / count:.6f},d{row // 10}\n" for row in range(count))
    (site.folder / "times.csv").write_text("time,device\n" + "".join(rows))
    fleet = {"arrivals": {"pattern": "replay", "file": "times.csv"}}
    return cost_of("offramp", "plan", scenario(site, [fleet]))


def merged(site: Site, count: int) -> Cost:
    path = scenario(site, [{"rate": "50/s", "devices": 1}] * 4)
    printed = run("offramp", "load", path, "--local", "--duration", "1s", "--json").stdout
    paths = [site.folder / f"report-{seed}.json" for seed in range(count)]
    for seed, each in enumerate(paths):
        each.write_text(json.dumps(json.loads(printed) | {"seed": seed}))
    return cost_of("offramp", "load", "--merge", *paths, "--html", site.folder / "all.html")


# What is counted, the job of a size, and the smaller size.
JOBS: dict[str, tuple[Callable[[Site, int], Cost], int]] = {
    "pools, 2,000 to a slice": (pools, 12_000),
    "revoked names": (revoked, 20_000),
    "devices issued": (issued, 500),
    "devices listed": (listed, 500),
    "models loaded": (repository, 500),
    "numbers in JSON": (numbers, 200_000),
    "bytes of one JSON string": (string, 1_600_000),
    "bytes of a refused body": (refused, 16 * MIB + 1),
    "bytes of an .npy file": (inferred, 1_600_000),
    "fleets planned": (planned_fleets, 100),
    "devices planned": (planned_devices, 20_000),
    "GPUs planned": (planned_gpus, 40),
    "rows replayed": (replayed, 20_000),
    "reports merged": (merged, 50),
}


def measure(job: Callable[[Site, int], Cost], size: int) -> Cost:
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = stack.enter_context(Site(scratch / "site"))
        site.relax()
        site.gateway.wrapper = site.backend.wrapper = CAPS
        return job(site, size)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench growth", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="the jobs whose names hold this text")
    options = parser.parse_args()
    figures, ratios = [], []
    for name, (job, size) in JOBS.items():
        if options.only not in name:
            continue
        print(name, file=sys.stderr)
        turns = [(measure(job, size), measure(job, 10 * size)) for _ in range(options.rounds)]
        for part, (what, unit) in enumerate([("CPU time", "ms"), ("peak memory", "MiB")]):
            small, large = (
                Figure(f"{times * size:,} {name}: {what}", unit, [turn[at][part] for turn in turns])
                for at, times in enumerate((1, 10))
            )
            figures += [small, large]
            ratios.append(Ratio(f"{large.name} / a tenth's", large.median / small.median, TARGET))
    show(figures)
    return conclude(ratios)


if __name__ == "__main__":
    sys.exit(main())

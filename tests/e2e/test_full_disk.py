"""Writes that fail. A limit on the size of files stands in for a full disk: it needs no privilege,
and as there, a write stops part of the way."""

import subprocess

import pytest
import yaml

from tests.e2e.staging import assert_serves
from tests.harness.load import write_scenario
from tests.harness.programs import assert_no_sanitizer_report, file_size_limit, program, run
from tests.harness.site import simulated
from tests.harness.waiting import PATIENCE_S

# A key fits and a certificate does not, so a command fails after it has written something.
ROOM_BYTES = 300
CLUSTER = {"gpus": 1, "models": [simulated("m", per_item="1ms")]}


def contents_of(folder):
    """But for the daemons' logs."""
    paths = (path for path in folder.rglob("*") if path.suffix != ".log")
    return {path: path.is_file() and path.read_bytes() for path in paths}


def assert_fails(folder, *words, room_bytes):
    command = [*file_size_limit(room_bytes), program("offramp"), *words]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert_no_sanitizer_report(result.stderr)
    assert result.returncode == 1 and "file too large" in result.stderr.lower(), result
    assert str(folder) in result.stderr


def assert_fails_and_leaves_alone(folder, *words, room_bytes=ROOM_BYTES):
    before = contents_of(folder)
    assert_fails(folder, *words, room_bytes=room_bytes)
    assert contents_of(folder) == before


@pytest.fixture(scope="module")
def shared(new_site):
    site = new_site()
    site.gateway.config |= yaml.safe_load(run("offramp", "issuer", "add", site.folder).stdout)
    site.add_device("camera", "embb")
    run("offramp", "host", "add", site.folder, "gateway", "edge", "--address", "127.0.0.1")
    return site.start()


@pytest.mark.parametrize(
    "typed",
    [
        "init {}/another",
        "device add {} new --count 3 --slice embb",
        "device reissue {} camera",
        "device renew --device {}/devices/camera.yaml",
        "host add {} gateway rack --address 127.0.0.1",
        "host renew {} edge --new-key",
        "authority rotate {}",
    ],
)
def test_a_command_that_cannot_write_all_leaves_the_site_as_it_was(shared, typed):
    words = [word.format(shared.folder) for word in typed.split()]
    assert_fails_and_leaves_alone(shared.folder, *words)


@pytest.mark.parametrize("typed", ["device revoke {} camera", "secret rotate {}"])
def test_neither_the_revoked_names_nor_the_secret_is_left_cut_short(shared, typed):
    words = [word.format(shared.folder) for word in typed.split()]
    assert_fails_and_leaves_alone(shared.folder, *words, room_bytes=100)


def test_a_backend_whose_models_do_not_fit_is_not_added_and_can_be_later(shared):
    words = ["host", "add", shared.folder, "backend", "gpus", "--address", "127.0.0.1"]
    folder, model = shared.folder / "hosts/gpus", "models/fashion/1/model.onnx"
    assert_fails(shared.folder, *words, room_bytes=16384)
    assert not (folder / "backend.yaml").exists() and not (folder / model).exists()
    run("offramp", *words)
    assert (folder / model).read_bytes() == (shared.folder / model).read_bytes()


def test_no_part_of_an_output_is_left(shared, tmp_path):
    words = ["--device", shared.device_file(), "fashion", shared.folder / "samples/bag.png"]
    assert_fails_and_leaves_alone(tmp_path, "infer", *words, "--out", tmp_path, room_bytes=150)


def test_a_page_is_whole_or_the_older_one_stays(tmp_path):
    slices = [{"name": "s", "priority": 1, "deadline": "1s"}]
    scenario = write_scenario(tmp_path, {}, cluster=CLUSTER, slices=slices)
    page, link = tmp_path / "page.html", tmp_path / "latest.html"
    assert_fails_and_leaves_alone(tmp_path, "plan", scenario, "--html", page)
    page.write_text("older")
    link.symlink_to(page)
    assert_fails_and_leaves_alone(tmp_path, "plan", scenario, "--html", link)
    run("offramp", "plan", scenario, "--html", link)
    assert link.is_symlink() and page.read_text().endswith("</html>\n")
    assert page.read_text() in run("offramp", "plan", scenario, "--html", "/dev/stdout").stdout


def test_daemons_serve_on_when_their_logs_can_grow_no_more(site):
    """The limit also holds for shared memory, so the logs begin as large holes."""
    limit_bytes = 1 << 32
    site.simulate(simulated("m"))
    for daemon in (site.gateway, site.backend):
        log = site.folder / f"{daemon.program}.full"
        with log.open("wb") as file:
            file.truncate(limit_bytes)
        appending = ["sh", "-c", f'exec "$@" 2>>"{log}"', "sh"]
        daemon.wrapper = [*file_size_limit(limit_bytes), *appending]
    assert_serves(site.start().connect())

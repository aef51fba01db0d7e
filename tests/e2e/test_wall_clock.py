"""The date jumps by years, and certificates run out, while a site serves. Only the test's own
programs see the other date."""

import contextlib
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

from tests.e2e.staging import (
    TOO_LATE,
    anonymous,
    assert_echo,
    assert_serves,
    tagged,
    try_connect,
    wait_until_serving,
)
from tests.harness import credentials
from tests.harness.programs import program, run
from tests.harness.site import simulated
from tests.harness.waiting import wait_until
from tests.harness.wire import Cause

HOUR_S = 3600
YEAR_S = 365 * 24 * HOUR_S
WINDOW = 4


@pytest.fixture
def site(site):
    site.simulate(simulated("m"))
    return site


@pytest.fixture
def jump(tmp_path, monkeypatch):
    """Sets by how much the date is off, for all the programs that the test starts."""
    link, fresh = tmp_path / "shift", tmp_path / "shift.new"
    sanitizer = f"{os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"
    monkeypatch.setenv("LD_PRELOAD", str(program("tests/drivers/libclock-shift.so")))
    monkeypatch.setenv("ASAN_OPTIONS", sanitizer)
    monkeypatch.setenv("OFFRAMP_CLOCK_SHIFT_LINK", str(link))

    def shift(by_s):
        fresh.symlink_to(str(by_s))
        fresh.replace(link)

    return shift


@contextlib.contextmanager
def under_load(client):
    """Checks every answer. Yields a function that waits for some more of them."""
    done, rounds = threading.Event(), []

    def send():
        while not done.is_set():
            inputs = [tagged(len(rounds) * WINDOW + i) for i in range(WINDOW)]
            ids = [client.submit("m", each) for each in inputs]
            for answer, each in zip(client.answers(ids), inputs, strict=True):
                assert_echo(answer, each)
            rounds.append(ids)

    def go_on():
        enough = len(rounds) + 3
        wait_until(lambda: len(rounds) >= enough or device.done(), "more answers")

    with ThreadPoolExecutor(1) as pool:
        device = pool.submit(send)
        try:
            go_on()
            yield go_on
            go_on()
        finally:
            done.set()
            device.result()


def infer(site, tmp_path):
    """Through the SDK, on a new connection."""
    numpy.save(tmp_path / "input.npy", tagged(1)["input"])
    words = ["--device", site.device_file(), "m", tmp_path / "input.npy", "--json"]
    return json.loads(run("offramp", "infer", *words, status=None).stdout)


def test_jumps_of_years_touch_no_request_link_deadline_or_kept_result(site, jump):
    client = site.start().connect()
    assert_serves(client, key=7)
    with under_load(site.connect()) as go_on:
        for years in (5, -5, 40, 0):
            jump(years * YEAR_S)
            go_on()
            assert client.collect(7).cause == Cause.OK
    with site.backend.frozen():
        late = client.submit("m", tagged(1), deadline_s=0.2)
        client.ping()
        jump(-5 * YEAR_S)
        assert client.answer(late).cause in TOO_LATE
    assert site.gateway.log().count("transport ") == 1


def test_a_wrong_date_is_named_and_service_returns_with_the_right_one(site, jump, tmp_path):
    client = site.start().connect()
    site.backend.stop()
    with site.gateway.frozen():
        site.backend.start()
        jump(-5 * YEAR_S)
    site.gateway.wait_log(f"{site.port + 3}.*not yet valid")
    assert not try_connect(site)
    assert infer(site, tmp_path)["cause"] == "clock_not_set"

    jump(0)
    wait_until_serving(client)
    assert infer(site, tmp_path)["ok"]


def test_a_token_on_an_open_connection_ends_by_the_date(site, jump):
    claims = {"sub": "phone", "slices": ["embb"], "exp": int(time.time()) + HOUR_S}
    client = anonymous(site.start())
    client.greet(token=credentials.token(site.folder, claims))
    assert_serves(client)
    jump(2 * HOUR_S)
    client.infer("m", tagged(1)).assert_refused(Cause.TOKEN_EXPIRED)


@pytest.mark.parametrize("name", ["demo", "gateway", "backend"])
def test_a_certificate_that_expires_under_load_fails_no_request(site, jump, name, tmp_path):
    credentials.shorten_life(site.folder, name, int(time.time()) + HOUR_S)
    with under_load(site.start().connect()) as go_on:
        jump(2 * HOUR_S)
        go_on()
        newcomer = infer(site, tmp_path)
        assert newcomer["ok"] if name == "backend" else "expired" in newcomer["detail"], newcomer
        if name == "demo":
            run("offramp", "device", "reissue", site.folder, name)
        else:
            daemon = getattr(site, name)
            assert "certificate has expired" in daemon.reload()
            go_on()
            run("offramp", "host", "renew", site.folder, name)
            assert "reloaded " in daemon.reload()
        assert infer(site, tmp_path)["ok"]

"""SIGHUP: what changes at once, what is left alone, and what never changes by halves."""

import copy
import os
import re
import ssl
import time
from pathlib import Path

import pytest

from tests.e2e.staging import (
    anonymous,
    assert_echo,
    assert_serves,
    link_count,
    tagged,
    wait_until_serving,
)
from tests.harness.credentials import certificate, revoke_many, shorten_life
from tests.harness.doors import DOORS, Entrance
from tests.harness.memory import resident_kib
from tests.harness.site import Site, simulated
from tests.harness.waiting import wait_until
from tests.harness.wire import Cause

REPLACED = "a new link has taken its place"
REVOKED_COUNT, NAME_BYTES = 20_000, 64


@pytest.fixture(scope="module")
def shared_site(new_site):
    site = new_site()
    site.simulate(simulated("m"))
    site.open_inference_door()
    site.gateway.config["slices"].append({"name": "extra", "deadline": "30s"})
    site.add_device("rover", "extra", "embb")
    return site.start()


@pytest.fixture
def shared(shared_site):
    """Its config is put back afterwards."""
    config = copy.deepcopy(shared_site.gateway.config)
    with shared_site.visit():
        yield shared_site
    shared_site.gateway.config = config
    assert "reloaded" in shared_site.gateway.reload()


def remove(site, name):
    site.gateway.config["slices"].remove(site.slice(name))


def slice_of(client, **options):
    return client.infer("m", tagged(1), **options).ok().receipt.slice


@pytest.mark.parametrize("door", DOORS)
def test_a_live_connection_follows_its_slices_as_they_go_and_come(shared, door):
    with Entrance(shared, door) as entrance:
        client = entrance.connect("rover")
        assert slice_of(client) == "extra"
        extra = shared.slice("extra")
        remove(shared, "extra")
        shared.gateway.reload()
        assert slice_of(client) == "embb"
        client.infer("m", tagged(1), slice="extra").assert_refused(Cause.SLICE_MISMATCH, "unknown")

        shared.gateway.config["slices"].insert(0, extra | {"from": ["127.0.9.0/24"]})
        shared.gateway.reload()
        client.infer("m", tagged(1), slice="extra").assert_refused(Cause.SLICE_MISMATCH, "127.0.9")
        del shared.slice("extra")["from"]
        shared.gateway.reload()
        assert slice_of(client) == "extra"


def test_requests_and_kept_results_outlive_their_slice(shared):
    client = shared.connect("rover")
    client.infer("m", tagged(1), key=1).ok()
    with shared.backend.frozen():
        ids = [client.submit("m", tagged(tag), key=tag) for tag in range(2, 40)]
        ids += [client.submit("m", tagged(tag)) for tag in range(40, 80)]
        client.ping()
        remove(shared, "extra")
        shared.gateway.config["slices"].reverse()
        shared.slice("embb").update(priority=9, dscp=11)
        shared.gateway.reload()
        shared.gateway.reload()
    for tag, answer in enumerate([client.collect(1), *client.answers(ids)], 1):
        assert_echo(answer, tagged(tag))
        assert answer.receipt.slice == "extra"


def test_new_promises_and_limits_hold_for_a_live_connection(shared):
    client = shared.connect("rover")
    shared.slice("extra")["device_rate"] = "1/h"
    shared.gateway.reload()
    assert_serves(client)
    client.infer("m", tagged(1)).assert_refused(Cause.RATE_LIMITED)
    del shared.slice("extra")["device_rate"]
    shared.set_limits(device_queue_bytes="100B")
    shared.gateway.reload()
    assert "device_queue_bytes" in client.infer("m", tagged(1)).detail


def test_a_mistake_anywhere_keeps_every_change_out(shared):
    client = shared.connect("rover")
    remove(shared, "extra")
    shared.gateway.config["tls"]["key"] = "pki/demo.key"
    assert re.search(r"nothing has changed: .*gateway.yaml:\d+: key", shared.gateway.reload())
    assert slice_of(client) == slice_of(shared.connect("rover")) == "extra"


def test_a_default_that_is_written_out_needs_no_restart(shared):
    shared.set_limits(in_flight=256, request_bytes="16 MiB")
    shared.gateway.config["link"]["dns_refresh"] = "5000ms"
    log = shared.gateway.reload()
    assert "reloaded" in log and "restart" not in log


def test_what_needs_a_restart_is_named_and_stays_as_it_was(shared):
    before = shared.connect().hello
    shared.set_limits(in_flight=5, request_bytes="1GiB", stall_timeout="50s")
    shared.gateway.config["listen"]["devices"] = f"127.0.0.2:{shared.port}"
    log = shared.gateway.reload()
    assert "changes under listen, limits.request_bytes, limits.in_flight need a restart" in log
    assert shared.connect().hello == before


def test_slices_can_be_renamed_without_end(shared):
    client = shared.connect("rover")
    kept = shared.gateway.config["slices"][:]
    for turn in range(4):
        others = [{"name": f"s{turn}-{number}"} for number in range(64 - len(kept))]
        shared.gateway.config["slices"] = others + kept
        assert "reloaded" in shared.gateway.reload()
        assert slice_of(client) == "extra"

    with shared.backend.frozen():
        waiting = client.submit("m", tagged(1))
        client.ping()
        shared.slice("extra")["name"] = "one-too-many"
        assert re.search("failed.*one-too-many.*still have requests", shared.gateway.reload())
    assert client.answer(waiting).ok().receipt.slice == "extra"
    assert "reloaded" in shared.gateway.reload()
    assert slice_of(client) == "embb"


def links_opened(site):
    return site.gateway.log().count("is in service")


def test_links_are_replaced_only_when_they_must_be_and_never_missing(site):
    site.simulate(simulated("m"))
    client = site.start().connect()
    site.slice("embb")["guarantee"] = "1%"
    site.gateway.reload()
    assert_serves(client)
    assert links_opened(site) == 1

    site.slice("embb")["dscp"] = 12
    site.gateway.reload()
    wait_until(lambda: assert_serves(client) and REPLACED in site.backend.log(), "a new link")
    assert links_opened(site) == 2
    assert "STATUS=waiting for a backend" not in site.gateway.notices()[1:]


def test_new_handshakes_get_the_new_certificates_and_old_connections_go_on(site):
    site.simulate(simulated("m"))
    client = site.start().connect()
    before = client.socket.getpeercert()
    for name in ("gateway", "backend"):
        shorten_life(site.folder, name, int(time.time()) + 3600)
    assert "reloaded" in site.backend.reload()
    site.gateway.reload()
    shown = site.connect().socket.getpeercert()
    assert shown != before
    assert int(shown["serialNumber"], 16) == certificate(site.folder, "gateway").serial_number
    site.backend.wait_log(REPLACED)
    assert_serves(client)


def test_a_certificate_that_the_backend_does_not_trust_yet_costs_no_link(site, tmp_path):
    site.simulate(simulated("m"))
    client = site.start().connect()
    pki, other = site.folder / "pki", Site(tmp_path / "other").folder / "pki"
    (pki / "ca.pem").write_bytes((pki / "ca.pem").read_bytes() + (other / "ca.pem").read_bytes())
    for name in ("gateway.pem", "gateway.key"):
        (pki / name).write_bytes((other / name).read_bytes())
    site.gateway.reload()
    site.gateway.wait_log("no backend at")
    assert_serves(client)
    assert links_opened(site) == 1

    site.backend.reload()
    site.backend.wait_log(REPLACED)
    assert_serves(client)


@pytest.mark.parametrize(("own", "other"), [("gateway", "backend"), ("backend", "gateway")])
def test_a_link_ends_when_either_end_stops_trusting_the_other(site, tmp_path, own, other):
    site.simulate(simulated("m"))
    daemon = getattr(site.start(), own)
    foreign = Site(tmp_path / "other").folder / "pki"
    usual = daemon.config["tls"]
    daemon.config["tls"] = {
        "cert": str(foreign / f"{own}.pem"),
        "key": str(foreign / f"{own}.key"),
        "ca": str(foreign / "ca.pem"),
    }
    assert f'"{other}", which is no longer trusted' in daemon.reload()
    site.gateway.wait_log("no backend at")
    assert site.gateway.notices().count("STATUS=waiting for a backend") == 2

    daemon.config["tls"] = usual
    daemon.reload()
    wait_until_serving(site.connect())


def test_a_backend_reloads_its_log_settings_or_nothing(shared):
    backend, config = shared.backend, copy.deepcopy(shared.backend.config)
    backend.config |= {"log": {"format": "json"}, "rescan": "often"}
    assert re.match(r"[^{]*nothing has changed: .*rescan", backend.reload())
    backend.config["rescan"] = "9s"
    assert re.match(r"{.*changes under rescan need a restart", backend.reload())
    backend.config = config
    assert "restart" not in backend.reload()
    assert_serves(shared.connect())


def test_many_reloads_leave_nothing_behind(site):
    """Memory that is lost shows when the daemons exit; this looks at what is held."""
    site.simulate(simulated("m"))
    client = site.start().connect()
    process = Path(f"/proc/{site.gateway.pid}")

    def holdings():
        return len(os.listdir(process / "fd")), (process / "maps").read_text().count("memfd:")

    assert_serves(client)
    before = holdings()
    for turn in range(int(os.environ.get("OFFRAMP_RELOADS", "20"))):
        site.slice("embb")["dscp"] = turn % 7
        site.gateway.reload()
        site.backend.reload()
        assert_serves(client)
    wait_until(lambda: holdings() == before, "its descriptors and memory to be as they were")


@pytest.mark.parametrize("renews", [False, True], ids=["one certificate", "new certificates"])
def test_an_old_connection_keeps_no_old_revocation_list_in_memory(site, monkeypatch, renews):
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=0")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")
    site.simulate(simulated("m"))
    revoke_many(site.folder, REVOKED_COUNT)
    site.start()
    clients, held_kib = [], []
    for turn in range(12):
        clients.append(site.connect())
        if renews:
            shorten_life(site.folder, "gateway", int(time.time()) + 3600 + turn)
        assert "reloaded" in site.gateway.reload()
        # An old link holds its list until the new one is in service, and it has been closed.
        site.gateway.wait_log("payload bytes", count=turn + 1 if renews else 0)
        wait_until(lambda: link_count(site.backend) == 1, "one link")
        for _ in range(2):  # the second is answered after the loop's turn that frees the link
            assert_serves(clients[0])
        held_kib.append(resident_kib(site.gateway.pid))
    assert min(held_kib[-2:]) - max(held_kib[:3]) < 4 * REVOKED_COUNT * NAME_BYTES / 1024, held_kib
    for client in clients:
        assert_serves(client)


def test_tokens_and_tickets_go_and_come_by_reloads(shared):
    def gives_tickets():
        return shared.connect().socket.session.has_ticket

    def asks_no_certificate():
        try:
            anonymous(shared, tls_version=ssl.TLSVersion.TLSv1_2)
        except ssl.SSLError:
            return False
        return True

    for tokens, tickets in [(False, True), (False, False), (True, False), (True, True)]:
        lifetime = "1h" if tickets else "0s"
        shared.gateway.config["identity"] |= {"tokens": tokens, "ticket_lifetime": lifetime}
        assert "reloaded" in shared.gateway.reload()
        assert (asks_no_certificate(), gives_tickets()) == (tokens, tickets)


def test_systemd_hears_of_reloads_and_of_a_loop_that_turns(site):
    site.simulate(simulated("m"))
    for daemon in (site.gateway, site.backend):
        daemon.wrapper = ["sh", "-c", 'WATCHDOG_USEC=400000 WATCHDOG_PID=$$ exec "$@"', "sh"]
    site.start()
    for daemon in (site.gateway, site.backend):
        start_us = time.monotonic() * 1e6
        daemon.reload()
        told = daemon.notices()[daemon.notices().index("RELOADING=1") :]
        assert start_us <= int(told[1].removeprefix("MONOTONIC_USEC=")) <= time.monotonic() * 1e6
    with site.gateway.upgrading():
        pass
    for daemon in (site.gateway, site.backend):
        seen = len(daemon.notices())
        wait_until(lambda d=daemon, s=seen: d.notices()[s:].count("WATCHDOG=1") > 1, "pings")

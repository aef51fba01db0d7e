"""Devices that read or send slowly, or vanish. Where a test sleeps, being slow is its point."""

import contextlib
import ctypes
import select
import signal
import socket
import struct
import time
from pathlib import Path

import numpy
import pytest

from tests.e2e.staging import try_connect
from tests.harness import models
from tests.harness.client import infer_frame
from tests.harness.relay import Relay
from tests.harness.waiting import PATIENCE_S, wait_until
from tests.harness.wire import Cause, DataType, frame

KIB = 1 << 10
MIB = 1 << 20
STALL_S = 2
LINGER_S = 1  # for which a closed socket still takes input
TCP_REPAIR = 19
SO_ATTACH_FILTER, SO_DETACH_FILTER = 26, 27
BPF_RETURN = 6


@pytest.fixture
def site(site):
    site.add_model("echo", models.identity(DataType.UINT8, ["N"]), settings="batch: false")
    return site


def payload(size):
    return {"x": numpy.full(size, 7, numpy.uint8)}


def assert_payload(answer, size):
    assert answer.ok().body == b"\7" * size


def wait_for_bytes(client):
    assert select.select([client.socket], [], [], PATIENCE_S)[0]


@contextlib.contextmanager
def out_of_reach(client):
    """Its own socket drops every packet that comes."""
    keep_nothing = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RETURN, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(keep_nothing))
    client.socket.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)
    yield
    client.socket.setsockopt(socket.SOL_SOCKET, SO_DETACH_FILTER, 0)


def test_a_slow_reader_is_not_taken_for_a_stalled_one(site):
    site.set_limits(stall_timeout=f"{STALL_S}s")
    client = site.start().connect(receive_buffer_bytes=16 * KIB)
    client.submit("echo", payload(8 * MIB))
    taken = len(client.socket.recv(16 * KIB))
    end = time.monotonic() + 1.5 * STALL_S
    while time.monotonic() < end:
        taken += len(client.socket.recv(16 * KIB))
        time.sleep(0.1)
    while taken < 8 * MIB:
        piece = client.socket.recv(16 * KIB)
        assert piece, f"dropped after {taken} bytes"
        taken += len(piece)


def test_a_gateway_that_stood_still_does_not_blame_the_device(site):
    site.set_limits(stall_timeout=f"{STALL_S}s")
    client = site.start().connect()
    request = infer_frame(9, "echo", payload(100))
    client.send(frame(id=8, ping={}) + request[:-1])
    client.reply(8)
    # Woken from its sleep, the loop runs its timers before it looks at the sockets again.
    status = Path(f"/proc/{site.gateway.pid}/status")
    wait_until(lambda: "(sleeping)" in status.read_text(), "the gateway to sleep")
    with site.gateway.frozen():
        client.send(request[-1:])
        time.sleep(1.1 * STALL_S)
    assert_payload(client.answer(9), 100)


def test_a_stalled_upload_ends_with_the_cause_of_its_go_away(site):
    site.set_limits(stall_timeout="1s")
    client = site.start().connect()
    client.send(infer_frame(9, "echo", payload(100))[:-1])
    assert client.go_away().cause == Cause.DEADLINE
    client.answer(9).assert_refused(Cause.DEADLINE, "stall_timeout", "1s")
    client.assert_closed()


def test_unread_results_do_not_hold_up_a_body_that_was_accepted(site):
    with Relay(site.port + 3) as relay:
        site.gateway.config["backends"] = [{"addresses": [relay.address], "transport": "tcp"}]
        client = site.start().connect(receive_buffer_bytes=16 * KIB)
        upload = infer_frame(9, "echo", payload(64 * KIB))
        with site.backend.frozen():
            client.send(infer_frame(8, "echo", payload(8 * MIB)) + upload[:-100])
            site.connect().ping()
        wait_for_bytes(client)
        before = relay.carried_bytes
        client.send(upload[-100:])
        wait_until(lambda: relay.carried_bytes - before >= 64 * KIB, "the second batch", 20)
        assert_payload(client.answer(8), 8 * MIB)
        assert_payload(client.answer(9), 64 * KIB)


def test_a_drain_waits_for_a_slow_reader_that_still_sends(site):
    client = site.start().connect(receive_buffer_bytes=4 * KIB)
    request = client.submit("echo", payload(24 * KIB))
    wait_for_bytes(client)
    site.gateway.signal(signal.SIGTERM)
    site.gateway.wait_notice("STOPPING=1")
    time.sleep(1.5 * LINGER_S)
    late = client.submit("echo", payload(1))
    client.answer(late).assert_refused(Cause.UNAVAILABLE, "stopping")
    assert_payload(client.answer(request), 24 * KIB)
    assert client.go_away().cause == Cause.UNAVAILABLE
    client.assert_closed()
    site.gateway.wait_exit()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_drain_waits_for_a_device_whose_path_is_down(site, threads):
    site.gateway.config["threads"] = threads
    client = site.start().connect()
    site.backend.freeze()
    request = client.submit("echo", payload(100))
    client.ping()
    with out_of_reach(client):
        site.backend.thaw()
        site.gateway.signal(signal.SIGTERM)
        site.gateway.wait_notice("STOPPING=1")
        time.sleep(1.5 * LINGER_S)
        late = client.submit("echo", payload(1))
    assert_payload(client.answer(request), 100)
    client.answer(late).assert_refused(Cause.UNAVAILABLE, "stopping")
    assert client.go_away().cause == Cause.UNAVAILABLE
    client.assert_closed()
    site.gateway.wait_exit()


def test_a_drain_gives_up_on_a_vanished_device_and_passes_over_a_dormant_one(site):
    site.set_limits(stall_timeout=f"{STALL_S}s")
    dormant = site.start().connect()
    time.sleep(1.1 * STALL_S)
    vanished = site.connect()
    with out_of_reach(dormant), out_of_reach(vanished):
        site.gateway.stop()
    assert site.gateway.log().count("it read nothing within stall_timeout") == 1
    assert "drain_timeout has passed" not in site.gateway.log()


def test_an_upgrades_go_away_does_not_wake_a_dormant_device(site):
    site.set_limits(stall_timeout=f"{STALL_S}s", drain_timeout=f"{1.5 * STALL_S}s")
    dormant = site.start().connect()
    time.sleep(1.1 * STALL_S)
    with out_of_reach(dormant), site.gateway.upgrading():
        pass
    assert "it read nothing" not in site.gateway.log()


def test_device_unsent_bytes_count_across_its_connections_and_return(site):
    site.set_limits(device_unsent_bytes="12MiB")
    site.add_device("other", "embb")
    hoarder, client = site.start().connect(receive_buffer_bytes=16 * KIB), site.connect()
    unread = hoarder.submit("echo", payload(10 * MIB))
    wait_for_bytes(hoarder)

    answer = client.infer("echo", payload(3 * MIB))
    answer.assert_refused(Cause.OVERLOADED, "device_unsent_bytes", "12MiB")
    assert answer.result.retry_after_ms > 0
    assert_payload(client.infer("echo", payload(MIB)), MIB)
    assert_payload(site.connect("other").infer("echo", payload(3 * MIB)), 3 * MIB)

    assert_payload(hoarder.answer(unread), 10 * MIB)
    assert_payload(client.infer("echo", payload(12 * MIB)), 12 * MIB)
    client.infer("echo", payload(13 * MIB)).assert_refused(Cause.TOO_LARGE, "device_unsent_bytes")


def test_a_device_that_lost_a_connection_unseen_gets_its_place_back(site):
    site.slice("miot")["device_connections"] = 2
    site.add_device("meter", "miot")
    lost, kept = site.start().connect("meter"), site.connect("meter")
    try:
        # In this mode a socket closes without a word, as if its device had lost power.
        lost.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        lost.socket.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
    except OSError as error:
        pytest.skip(f"closing a socket silently needs CAP_NET_ADMIN: {error}")
    lost.close()
    wait_until(lambda: try_connect(site, "meter"), "the lost connection to be found", 20)
    assert_payload(kept.infer("echo", payload(1)), 1)

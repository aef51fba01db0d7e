"""The SDK as a sleeping device uses it: small credentials, resuming, collecting, failing over."""

import contextlib
import itertools
import json
import re
import select
import socket
import subprocess
import threading
import types

import pytest
import yaml

from tests.e2e.staging import tagged
from tests.harness import fashion, models
from tests.harness.copies import count_copies
from tests.harness.daemon import Daemon
from tests.harness.load import load
from tests.harness.ports import free_ports
from tests.harness.programs import assert_no_sanitizer_report, file_size_limit, program, run
from tests.harness.waiting import PATIENCE_S
from tests.harness.wire import DataType

TLS_VERSIONS = pytest.mark.parametrize("tls", ["1.2", "1.3"])
PICTURE = fashion.pictures()[0].tobytes()
LARGE = tagged(1, row_bytes=150_000)["input"].tobytes()
MEDIUM = LARGE[:2000]
SMALL = LARGE[:8]
RECORD_HEADING_BYTES = 5
TLS_1_3_RECORD_OVERHEAD = RECORD_HEADING_BYTES + 1 + 16  # the inner type, and the tag
WRONG_HEX = "5a" * 32


def with_echo(site):
    for name, data in [("large", LARGE), ("medium", MEDIUM), ("small", SMALL)]:
        site.add_model(name, models.identity(DataType.UINT8, [1, len(data)]))
    return site


def edited(site, name, new_name, change):
    content = yaml.safe_load(site.device_file(name).read_text())
    change(content)
    site.device_file(new_name).write_text(yaml.safe_dump(content))


@pytest.fixture(scope="module")
def shared(new_site):
    site = with_echo(new_site())
    site.slice("miot")["device_rate"] = "1/min"
    site.add_device("psk", "embb", options=["--psk"])
    site.add_device("token", "embb", options=["--token"])
    site.add_device("meter", "miot")
    edited(site, "demo", "pinned", lambda file: file["tls"].pop("ca"))
    edited(site, "pinned", "rotated", lambda file: file["tls"]["pins"].reverse())
    edited(site, "pinned", "wrong-pin", lambda file: file["tls"].update(pins=[WRONG_HEX]))
    edited(site, "psk", "wrong-psk", lambda file: file["psk"].update(key=WRONG_HEX))
    edited(
        site, "token", "wrong-token", lambda file: file.update(token=file["token"][:-9] + "A" * 9)
    )
    return site.start()


@pytest.fixture
def wake(tmp_path):
    """Runs tests/drivers/sleeper.c. Each run is a new process, with the last one's saved state."""

    def waking(
        site, device="demo", model="small", data=SMALL, ports=(), timeout_s=PATIENCE_S, **options
    ):
        (tmp_path / "input").write_bytes(data)
        files = {"device": site.device_file(device), "state": tmp_path / "state"}
        given = files | {"input": tmp_path / "input", "model": model} | options
        words = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in given.items()
        ]
        gateways = [f"127.0.0.1:{port}" for port in ports or [site.port]]
        *pieces, last = run(
            "tests/drivers/sleeper", *words, *gateways, timeout_s=timeout_s
        ).stdout.splitlines()
        output = b""
        for offset, piece in map(str.split, pieces):
            output = output[: int(offset)] + bytes.fromhex(piece)
        return types.SimpleNamespace(output=output, **json.loads(last))

    return waking


def assert_echo(outcome, data=SMALL, resumed=False):
    assert (outcome.status, outcome.detail, outcome.resumed) == ("ok", "", resumed)
    assert outcome.output == data


@contextlib.contextmanager
def between(site, carry):
    """Yields a port, each of whose connections is joined to the gateway by carry(near, far)."""

    def serve():
        while True:
            try:
                near, _ = listener.accept()
            except OSError:
                return
            with near, socket.create_connection(("127.0.0.1", site.port)) as far:
                for end in (near, far):
                    end.settimeout(PATIENCE_S)
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with contextlib.suppress(OSError, EOFError):
                    carry(near, far)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def read_exactly(source, size):
    data = b""
    while len(data) < size:
        if not (more := source.recv(size - len(data))):
            raise EOFError
        data += more
    return data


def read_record(source):
    heading = read_exactly(source, RECORD_HEADING_BYTES)
    return heading + read_exactly(source, int.from_bytes(heading[3:], "big"))


def records(near, far):
    """Yields each TLS record from either end, with that end and the other."""
    while ready := select.select([near, far], [], [], PATIENCE_S)[0]:
        yield read_record(ready[0]), ready[0], far if ready[0] is near else near


def two_round_trips(near, far):
    """Lets each side speak twice. The device's second turn ends with its request."""
    far.sendall(read_record(near))
    while select.select([near, far], [], [], PATIENCE_S)[0] == [far]:
        near.sendall(read_record(far))
    while len(record := read_record(near)) < len(MEDIUM):
        far.sendall(record)
    far.sendall(record)
    for record, source, sink in records(near, far):
        if source is far:
            sink.sendall(record)


@TLS_VERSIONS
@pytest.mark.parametrize("device", ["demo", "pinned", "psk", "token"])
def test_waking_and_getting_an_answer_takes_two_round_trips(shared, wake, device, tls):
    assert_echo(wake(shared, device, tls=tls))
    with between(shared, two_round_trips) as port:
        outcome = wake(shared, device, "medium", MEDIUM, [port], tls=tls)
    # Under TLS 1.3 a pre-shared key is as quick as a ticket, and gets none.
    assert_echo(outcome, MEDIUM, resumed=(device, tls) != ("psk", "1.3"))


def test_a_full_tls_1_2_handshake_does_not_fit_two_round_trips(shared, wake):
    with between(shared, two_round_trips) as port:
        outcome = wake(shared, "demo", "medium", MEDIUM, [port], tls="1.2", deadline_us=300_000)
    assert (outcome.status, outcome.output) == ("too late", b"")


def test_a_small_request_and_its_answer_are_a_record_each_and_48_bytes_at_most(shared, wake):
    up, down = [], []

    def count(near, far):
        for record, source, sink in records(near, far):
            (up if source is near else down).append(len(record) - TLS_1_3_RECORD_OVERHEAD)
            sink.sendall(record)

    options = {"times": 2, "deadline_us": 20_000_000, "no_receipt": True}
    with between(shared, count) as port:
        outcome = wake(shared, "psk", "fashion", PICTURE, [port], **options)
    assert (outcome.status, len(outcome.output)) == ("ok", 40)
    alert_bytes = 2
    request, answer = ([size for size in each if size != alert_bytes][-1] for each in (up, down))
    assert request > len(PICTURE) and answer > 40
    assert request + answer - len(PICTURE) - 40 <= 48


def test_the_connection_is_cut_at_each_byte_of_an_exchange(shared, wake):
    limits = itertools.count()

    def cut(near, far):
        left = next(limits)
        for record, _, sink in records(near, far):
            sink.sendall(record[:left])
            if (left := left - len(record)) < 0:
                return

    options = {"key": 1, "retries": 5000, "backoff_ms": 1, "deadline_us": 180_000_000}
    with between(shared, cut) as port:
        assert_echo(wake(shared, "psk", ports=[port], timeout_s=190, **options))
    assert next(limits) > 500


def test_a_result_is_collected_after_a_power_off_from_another_address(site, wake):
    with_echo(site).start()
    call = {"model": "large", "data": LARGE, "key": 7}
    with site.backend.frozen():
        held = wake(site, **call, later=True, proceed=True, source="127.0.62.1")
        assert (held.status, held.uncollected, held.output) == ("ok", True, b"")
        assert 0 < held.ready_in_ms <= 31_000
        assert wake(site, **call, collect=True, later=True).uncollected
    collected = wake(site, **call, collect=True, source="127.0.62.2")
    again = wake(site, **call, proceed=True)
    for outcome in (collected, again):
        assert_echo(outcome, LARGE, resumed=True)
        assert outcome.input_bytes_read == 0
    assert wake(site, key=8, collect=True).cause == "unknown key"
    site.stop()
    taken = count_copies(site.backend.log())["executor"].taken
    assert taken == len(LARGE), "the input reached the model once"


def test_a_large_input_that_would_be_refused_is_never_read(shared, wake):
    outcome = wake(shared, model="absent", data=LARGE, proceed=True)
    assert (outcome.cause, outcome.input_bytes_read) == ("unknown model", 0)


@TLS_VERSIONS
def test_it_fails_over_and_resumes_at_another_gateway(shared, wake, tls):
    port = free_ports()
    second = Daemon("gateway", shared.folder)
    second.config_path = shared.folder / "second.yaml"
    second.log_path = shared.folder / "second.log"
    second.config = yaml.safe_load(
        re.sub(
            rf":({shared.port}|{shared.port + 1}|{shared.port + 2})\b",
            lambda found: f":{int(found[1]) - shared.port + port}",
            yaml.safe_dump(second.config),
        )
    )
    second.start()
    try:
        second.wait_notice("STATUS=serving")
        assert_echo(wake(shared, ports=[port, shared.port], tls=tls))
    finally:
        second.stop()
    assert_echo(wake(shared, ports=[port, shared.port], tls=tls), resumed=True)


def test_state_that_is_damaged_or_of_another_device_leads_to_a_full_handshake(
    shared, wake, tmp_path
):
    assert_echo(wake(shared))
    state = bytearray((tmp_path / "state").read_bytes())
    state[len(state) // 2] ^= 1
    (tmp_path / "state").write_bytes(state)
    for device in ("demo", "token", "rotated"):
        outcome = wake(shared, device)
        assert not outcome.restored
        assert_echo(outcome)
    assert_echo(wake(shared, "rotated"), resumed=True)


def test_a_saved_session_does_not_outlive_its_pins(shared, wake):
    assert_echo(wake(shared, "pinned"))
    outcome = wake(shared, "wrong-pin")
    assert (outcome.restored, outcome.status) == (False, "bad credentials")


@TLS_VERSIONS
@pytest.mark.parametrize(
    ("device", "words"),
    [("wrong-psk", "pre-shared key"), ("wrong-pin", "pins"), ("wrong-token", "token")],
)
def test_a_wrong_credential_is_named_and_backs_off_for_long(shared, wake, device, words, tls):
    outcome = wake(shared, device, tls=tls, retries=3)
    assert outcome.status == "bad credentials" and words in outcome.detail
    assert outcome.retry_after_ms > 14 * 60_000


@pytest.mark.parametrize("device", ["pinned", "psk", "token"])
def test_infer_and_load_take_every_kind_of_device_file(shared, device):
    file = shared.device_file(device)
    picture = shared.folder / "samples/sneaker.png"
    assert "sneaker" in run("offramp", "infer", "--device", file, "fashion", picture).stdout.lower()
    brief = ["--rate", "100/s", "--duration", "0.2s", "--devices", 2, "--deadline", "20s"]
    (fleet,) = load("--model", "fashion", "--device", file, *brief)["fleets"]
    assert fleet["on_time"] == fleet["offered"] > 0


def sense(site, port, label, state, wrapper=()):
    picture = fashion.pictures()[list(fashion.labels()).index(label)]
    files = [site.folder / "pki" / name for name in ("ca.pem", "meter.pem", "meter.key")]
    result = subprocess.run(
        [*wrapper, program("device-sdk/sensor"), f"127.0.0.1:{port}", *files, state],
        input=picture.tobytes(),
        capture_output=True,
        restore_signals=False,  # Python ignores SIGXFSZ, so a write past the limit only fails
        timeout=PATIENCE_S,
    )
    assert_no_sanitizer_report(result.stderr.decode())
    assert result.returncode == 0
    return result.stdout.decode()


def test_the_sensor_decides_by_itself_when_it_is_refused(shared, tmp_path):
    sneaker, trouser, state = 7, 1, tmp_path / "state"
    assert sense(shared, shared.port, sneaker, state) == "left, by the model, over a new session\n"
    assert state.stat().st_mode & 0o077 == 0, "it holds the session's secret"
    for label, side in [(sneaker, "left"), (trouser, "right")]:
        said = sense(shared, shared.port, label, state)
        assert re.fullmatch(rf"{side}, by itself: rate limited\nradio off for \d+ ms\n", said)
    assert sense(shared, free_ports(), trouser, state).startswith("right, by itself: network down")


def test_the_sensor_keeps_its_old_state_when_it_cannot_write_the_new(shared, tmp_path):
    state = tmp_path / "state"
    state.write_bytes(b"the old state")
    sense(shared, free_ports(), 1, state, wrapper=file_size_limit(0))
    assert state.read_bytes() == b"the old state"
    sense(shared, free_ports(), 1, state)
    assert state.read_bytes() != b"the old state"
    assert list(tmp_path.iterdir()) == [state]

"""Connections and frames: what the protocol allows, and what ends a connection."""

import socket
import ssl

import pytest

from tests.e2e.staging import ECHO_BYTES, anonymous, assert_echo, assert_serves, backlog, tagged
from tests.harness.client import Answer, infer_frame
from tests.harness.site import Site, simulated
from tests.harness.waiting import PATIENCE_S
from tests.harness.wire import ALPN, Cause, DataType, Header, frame, hello_frame, raw_frame, varint

TLS_VERSIONS = pytest.mark.parametrize(
    "version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=lambda version: version.name
)
UNKNOWN_FIELD = varint(1000 << 3 | 2) + b"\x03new"


@pytest.fixture(scope="module")
def shared(new_site):
    site = new_site()
    site.simulate(simulated("m"))
    return site.start()


@pytest.fixture
def site(shared):
    with shared.visit():
        yield shared


@TLS_VERSIONS
@pytest.mark.parametrize("alpn", [ALPN, None])
def test_both_tls_versions_serve_with_and_without_alpn(site, version, alpn):
    client = site.connect(tls_version=version, alpn=alpn)
    assert client.socket.version() == version.name.replace("_", ".")
    assert client.socket.selected_alpn_protocol() == alpn
    assert_serves(client)


def test_hello_states_version_limits_and_slice(site):
    hello = site.connect().hello
    assert (hello.version, hello.slice, hello.max_in_flight) == (1, "embb", 256)
    assert (hello.max_header_bytes, hello.max_body_bytes) == (8 << 10, 16 << 20)


def test_a_newer_device_is_told_the_version_in_use(site):
    client = site.connect(greet=False)
    client.greet(version=9)
    assert client.hello.version == 1
    assert_serves(client)


def test_infer_may_follow_hello_without_waiting(site):
    client = site.connect(greet=False)
    client.send(hello_frame() + infer_frame(7, "m", tagged(7)))
    assert client.receive().kind == "hello"
    assert_echo(client.answer(7), tagged(7))


def test_pipelined_requests_each_get_exactly_one_result(site):
    client = site.connect()
    ids = [*range(1000, 1199), 2**32 - 1]
    client.send(b"".join(infer_frame(tag, "m", tagged(tag)) for tag in ids))
    for answer in client.answers(ids):
        assert_echo(answer, tagged(answer.id))
    client.ping()
    assert not client.unclaimed


def test_an_id_is_free_again_once_answered(site):
    client = site.connect()
    for tag in range(3):
        client.send(infer_frame(5, "m", tagged(tag)))
        assert_echo(client.answer(5), tagged(tag))


def test_a_frame_may_be_split_at_any_byte(site):
    client, other = site.connect(), site.connect()
    for cut in range(1, len(infer_frame(1, "m", tagged(0)))):
        request = infer_frame(1, "m", tagged(cut))
        client.send(request[:cut])
        other.ping()  # The gateway's loop has turned, so it has seen the first part alone.
        client.send(request[cut:])
        assert_echo(client.answer(1), tagged(cut))


def test_a_whole_conversation_may_come_a_byte_at_a_time(site):
    client = site.connect(greet=False)
    refused = infer_frame(1, "absent", tagged(1))
    for byte in hello_frame() + refused + infer_frame(2, "m", tagged(2)):
        client.send(bytes([byte]))
    client.answer(1).assert_refused(Cause.UNKNOWN_MODEL)
    assert_echo(client.answer(2), tagged(2))


@pytest.mark.parametrize(("rows", "record_bytes"), [(1, 1), (24, 24)], ids=["small", "large"])
def test_more_records_than_one_turn_reads_are_not_left_waiting(site, rows, record_bytes):
    client, inputs = site.connect(), tagged(1, rows=rows)
    request = infer_frame(1, "m", inputs)
    with site.gateway.frozen():
        for start in range(0, len(request), record_bytes):
            client.send(request[start : start + record_bytes])
    assert_echo(client.answer(1), inputs)


@pytest.mark.parametrize("size", [16383, 16384, 16385, 32768])
def test_frames_that_end_with_a_tls_record_are_not_left_waiting(site, size):
    client = site.connect()
    request = infer_frame(2, "m", tagged(2, rows=20))
    padding = bytes(size - len(request) - len(frame(bytes(200), id=1, infer={})) + 200)
    client.send(frame(padding, id=1, infer={}) + request)
    assert_echo(client.answer(2), tagged(2, rows=20))


@TLS_VERSIONS
@pytest.mark.parametrize(
    ("asked", "most"), [(100, 512), (1000, 1000), (0, 16384), (1 << 20, 16384)]
)
def test_no_tls_record_holds_more_than_the_device_can_take(site, version, asked, most):
    # What AES-GCM adds to a record's plain text.
    overhead = {ssl.TLSVersion.TLSv1_2: 24, ssl.TLSVersion.TLSv1_3: 17}[version]
    client = site.connect(greet=False, tls_version=version)
    client.greet(max_record_bytes=asked)
    assert "GCM" in client.socket.cipher()[0]
    client.submit("m", tagged(1, rows=500))
    sizes = []
    with socket.fromfd(client.socket.fileno(), socket.AF_INET, socket.SOCK_STREAM) as plain:
        plain.settimeout(PATIENCE_S)
        with plain.makefile("rb") as wire:
            while sum(sizes) < 500 * ECHO_BYTES:
                length = int.from_bytes(wire.read(5)[3:], "big")
                assert len(wire.read(length)) == length > 0
                sizes.append(length - overhead)
    assert max(sizes) == most


def test_tensor_specs_and_the_receipt_may_be_left_out(site):
    body = tagged(1)["input"].tobytes()
    infer = {"model": "m", "omit_receipt": True, "omit_output_specs": True}
    answer = Answer(site.connect().request(body, infer=infer)).ok()
    assert answer.body == body[:40]
    assert not answer.result.HasField("receipt")


def test_describe_gives_the_signature(site):
    model = site.connect().describe("m")
    specs = [(spec.name, spec.type, spec.shape) for spec in (*model.inputs, *model.outputs)]
    assert specs == [("input", DataType.UINT8, [-1, 784]), ("output", DataType.UINT8, [-1, 40])]
    assert (model.max_batch, model.simulated) == (64, True)


def test_describing_an_unknown_model_names_it(site):
    reply = site.connect().request(describe={"model": "absent"})
    Answer(reply).assert_refused(Cause.UNKNOWN_MODEL, "absent")


def test_unknown_fields_are_skipped(site):
    client = site.connect()
    header = Header(id=9, infer={"model": "m"})
    header.infer.MergeFromString(UNKNOWN_FIELD)
    client.send(raw_frame(header.SerializeToString() + UNKNOWN_FIELD, tagged(9)["input"].tobytes()))
    assert_echo(client.answer(9), tagged(9))


def test_an_unknown_message_costs_only_itself(site):
    client = site.connect()
    client.send(raw_frame(Header(id=900).SerializeToString() + UNKNOWN_FIELD, b"its body"))
    client.answer(900).assert_refused(Cause.UNSUPPORTED)
    assert_serves(client)


def test_cancel_ends_a_waiting_request_and_has_no_reply_of_its_own(site):
    client = site.connect()
    with backlog(site, client, "m", tagged(0)):
        before, unwanted, after = (client.submit("m", tagged(tag)) for tag in (1, 2, 3))
        client.cancel(unwanted)
        client.answer(unwanted).assert_refused(Cause.CANCELLED)
    assert_echo(client.answer(before), tagged(1))
    assert_echo(client.answer(after), tagged(3))
    client.cancel(after)
    client.cancel(12345)
    client.ping()
    assert not client.unclaimed


def test_cancel_ends_a_running_request_and_its_id_gets_no_stale_answer(site):
    client = site.connect()
    with site.backend.frozen():
        client.send(infer_frame(500, "m", tagged(1)))
        client.ping()
        client.cancel(500)
        client.answer(500).assert_refused(Cause.CANCELLED)
        client.send(infer_frame(500, "m", tagged(2)))
    assert_echo(client.answer(500), tagged(2))
    client.ping()
    assert not client.unclaimed


def test_one_connection_cannot_cancel_anothers_request(site):
    client, other = site.connect(), site.connect()
    with backlog(site, client, "m", tagged(0)):
        wanted = client.submit("m", tagged(1))
        client.ping()
        other.cancel(wanted)
        other.ping()
    assert_echo(client.answer(wanted), tagged(1))


def test_leaving_in_the_middle_of_a_frame_harms_nobody(site):
    request = infer_frame(1, "m", tagged(1))
    for cut in (1, 2, 10, len(request) - 1, len(request)):
        with site.connect() as client:
            client.send(request[:cut])
    assert_serves(site.connect())


@pytest.mark.parametrize(
    ("broken", "cause", "words"),
    [
        pytest.param(infer_frame(0, "m", tagged(0)), Cause.BAD_FRAME, ["id", "0"], id="zero id"),
        pytest.param(b"\xff" * 24, Cause.BAD_FRAME, ["length"], id="endless header length"),
        pytest.param(b"\x02" + b"\xff" * 24, Cause.BAD_FRAME, ["length"], id="endless body length"),
        pytest.param(raw_frame(b"\x1a\x7f\x00"), Cause.BAD_FRAME, ["header"], id="bad protobuf"),
        pytest.param(raw_frame(bytes(8193)), Cause.TOO_LARGE, ["8193", "8KiB"], id="long header"),
    ],
)
def test_a_broken_frame_ends_only_its_connection(site, broken, cause, words):
    client, other = site.connect(), site.connect()
    client.send(broken)
    go_away = client.go_away()
    assert go_away.cause == cause
    assert all(word in go_away.detail for word in words), go_away.detail
    client.assert_closed()
    assert_serves(other)


def test_a_frame_before_hello_ends_the_connection(site):
    client = site.connect(greet=False)
    client.send(infer_frame(1, "m", tagged(1)))
    go_away = client.go_away()
    assert go_away.cause == Cause.BAD_FRAME
    assert "hello" in go_away.detail.lower()
    client.assert_closed()


def test_an_id_that_is_in_use_ends_the_connection(site):
    client = site.connect()
    with site.backend.frozen():
        client.send(infer_frame(77, "m", tagged(1)) + infer_frame(77, "m", tagged(2)))
        go_away = client.go_away()
    assert go_away.cause == Cause.BAD_FRAME
    assert "77" in go_away.detail
    assert_serves(site.connect())


@pytest.mark.parametrize("role", ["gateway", "backend"])
def test_a_certificate_of_another_role_is_told_so(site, role):
    client = site.connect(role, greet=False)
    client.send(hello_frame() + infer_frame(1, "m", tagged(1)))
    go_away = client.go_away()
    assert go_away.cause == Cause.BAD_CREDENTIALS
    assert "device" in go_away.detail and role in go_away.detail
    client.assert_closed()


@TLS_VERSIONS
def test_a_certificate_of_another_authority_gets_an_alert(site, version, tmp_path):
    stranger = Site(tmp_path / "other").credential()
    stranger.authority = site.credential().authority
    with pytest.raises(ssl.SSLError, match=r"ALERT_(UNKNOWN_CA|DECRYPT_ERROR)"):
        site.connect(stranger, tls_version=version, greet=False).receive()
    assert_serves(site.connect())


@TLS_VERSIONS
def test_no_credential_gets_a_go_away(site, version):
    client = anonymous(site, tls_version=version)
    client.send(hello_frame())
    assert client.go_away().cause == Cause.BAD_CREDENTIALS
    client.assert_closed()

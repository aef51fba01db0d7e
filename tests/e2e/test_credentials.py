"""Pre-shared keys, tokens and tickets, and records that small devices can take."""

import base64
import contextlib
import re
import shutil
import ssl
import subprocess
import time

import numpy
import pytest
import yaml
from onnx import TensorProto

from tests.e2e.staging import anonymous, assert_echo, assert_serves, tagged
from tests.harness import credentials, models
from tests.harness.client import infer_frame
from tests.harness.modem import Modem
from tests.harness.programs import run
from tests.harness.site import Site, simulated
from tests.harness.waiting import wait_until
from tests.harness.wire import Cause, frame, hello_frame

IDENTITY = "meter:miot:embb"
WRONG_KEY = "5a" * 32
SHA384 = ["-tls1_3", "-ciphersuites", "TLS_AES_256_GCM_SHA384"]
VERSIONS = pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])
TLS13_SUITES = ["AES_128_GCM_SHA256", "CHACHA20_POLY1305_SHA256", "AES_128_CCM_SHA256"]
TLS12_SUITES = [
    "ECDHE-PSK-CHACHA20-POLY1305",
    "ECDHE-PSK-AES128-CBC-SHA256",
    "PSK-AES128-GCM-SHA256",
    "PSK-AES256-GCM-SHA384",
    "PSK-AES128-CCM",
    "PSK-AES128-CCM8",
    "PSK-AES128-CBC-SHA256",
    "PSK-AES128-CBC-SHA",
    "PSK-AES256-CBC-SHA",
]
OFFERS = [
    ["-tls1_2"],
    ["-tls1_3"],
    ["-tls1_3", "-allow_no_dhe_kex"],
    *(["-tls1_3", "-ciphersuites", f"TLS_{suite}"] for suite in TLS13_SUITES),
    *(["-tls1_2", "-cipher", suite] for suite in TLS12_SUITES),
]
# With these the handshake can complete without the key.
OFFERS_THAT_SKIP_THE_KEY = [SHA384, ["-tls1_2", "-cipher", "ECDHE-ECDSA-AES128-GCM-SHA256"]]


@pytest.fixture(scope="module")
def shared_site(new_site):
    site = new_site()
    site.simulate(simulated("m"))
    return site.start()


@pytest.fixture
def shared(shared_site):
    with shared_site.visit():
        yield shared_site


@pytest.fixture
def own(site):
    site.simulate(simulated("m"))
    return site


def with_key(site, identity=IDENTITY, key=None):
    return ["-psk_identity", identity, "-psk", key or credentials.psk(site.folder, identity)]


def with_certificate(site, name="demo"):
    credential = site.credential(name)
    return ["-cert", credential.certificate, "-key", credential.key]


def slice_granted(site, *options):
    """The default slice of a device with these TLS options; None if it gets no identity."""
    with Modem(site.port, *options) as modem, contextlib.suppress(ConnectionError):
        modem.send(hello_frame())
        reply = modem.receive()
        if reply.kind == "hello":
            return reply.header.hello.slice
        assert reply.header.go_away.cause == Cause.BAD_CREDENTIALS
    assert "ServerHello" in modem.trace or "Alert" in modem.trace, modem.errors
    return None


def phone_token(site, **changes):
    claims = {"sub": "phone", "slices": ["urllc"], "exp": time.time() + 3600} | changes
    return credentials.token(site.folder, {k: v for k, v in claims.items() if v is not None})


def assert_turned_away(site, token, cause, *words):
    client = anonymous(site)
    client.send(hello_frame(token=token) + infer_frame(1, "m", tagged(1)))
    go_away = client.go_away()
    assert go_away.cause == cause and all(word in go_away.detail for word in words), go_away
    client.assert_closed()


@pytest.mark.parametrize("offer", OFFERS, ids=" ".join)
def test_a_pre_shared_key_serves_without_alpn(shared, offer):
    with Modem(shared.port, *offer, *with_key(shared)) as modem:
        modem.greet()
        assert assert_serves(modem).receipt.slice == "miot"
        assert_serves(modem, slice="embb")
        modem.infer("m", tagged(1), slice="urllc").assert_refused(Cause.SLICE_MISMATCH)
    assert "Certificate" not in modem.trace


@pytest.mark.parametrize("offer", OFFERS + OFFERS_THAT_SKIP_THE_KEY, ids=" ".join)
def test_a_right_name_with_a_wrong_key_gets_no_identity(shared, offer):
    assert slice_granted(shared, *offer, *with_key(shared, key=WRONG_KEY)) is None


@pytest.mark.parametrize("offer", OFFERS_THAT_SKIP_THE_KEY, ids=" ".join)
def test_a_key_that_was_passed_over_counts_for_nothing(shared, offer, tmp_path):
    wrong, ticket = with_key(shared, key=WRONG_KEY), tmp_path / "ticket"
    assert slice_granted(shared, *offer, *wrong, *with_certificate(shared)) == "embb"
    assert slice_granted(shared, *offer, *wrong, "-sess_out", ticket) is None
    if "-tls1_2" in offer:
        assert slice_granted(shared, *offer, "-sess_in", ticket) is None
    else:
        assert not ticket.exists()


@VERSIONS
@pytest.mark.parametrize(
    "claimed", ["meter:urllc", "meter:embb:miot", "meter", "other:miot:embb", "meter::", "m" * 200]
)
def test_a_key_is_good_for_no_other_name_or_slices(shared, version, claimed):
    key = credentials.psk(shared.folder, IDENTITY)
    assert slice_granted(shared, version, *with_key(shared, claimed, key)) is None


def test_what_device_add_issues_is_accepted_at_once(shared):
    def issue(name, kind):
        return yaml.safe_load(shared.add_device(name, "urllc", options=[kind]).read_text())

    psk = issue("sensor", "--psk")["psk"]
    assert slice_granted(shared, *with_key(shared, psk["identity"], psk["key"])) == "urllc"
    client = anonymous(shared)
    client.greet(token=issue("handset", "--token")["token"])
    assert assert_serves(client).receipt.slice == "urllc"


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_token_gives_its_slices_and_no_others(shared, version):
    client = anonymous(shared, tls_version=version)
    client.send(hello_frame(token=phone_token(shared, iss="shop")) + infer_frame(9, "m", tagged(1)))
    assert client.receive().header.hello.slice == "urllc"
    assert_echo(client.answer(9), tagged(1))
    client.infer("m", tagged(1), slice="embb").assert_refused(Cause.SLICE_MISMATCH)


def test_a_token_does_not_replace_a_certificate(shared):
    client = shared.connect(greet=False)
    client.greet(token=phone_token(shared))
    assert client.hello.slice == "embb"


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"sub": None}, '"sub"'),
        ({"sub": "a:urllc"}, '"sub"'),
        ({"slices": "urllc"}, '"slices"'),
        ({"slices": ["urllc"] * 17}, '"slices"'),
        ({"exp": None}, '"exp"'),
        ({"exp": 2e12}, "seconds"),
        ({"nbf": 4e9}, "not valid for another"),
        ({"padding": "x" * 2000}, "2048"),
    ],
)
def test_a_signed_token_with_wrong_claims_is_explained(shared, changes, word):
    assert_turned_away(shared, phone_token(shared, **changes), Cause.BAD_CREDENTIALS, word)


def test_a_token_needs_this_sites_signature(shared, tmp_path):
    header, claims, signature = phone_token(shared).split(".")
    wider = phone_token(shared, slices=["embb"]).split(".")[1]
    unsigned = credentials.base64url(b'{"alg":"none"}')
    for token in [
        f"{header}.{wider}.{signature}",
        f"{header}.{claims}.{signature[:-1]}",
        f"{header}.{claims}.",
        f"{unsigned}.{claims}.",
        phone_token(Site(tmp_path / "other")),
    ]:
        assert_turned_away(shared, token, Cause.BAD_CREDENTIALS, "signature")
    for token in ["word", f"{header}.{claims}", f"{header}.{claims}.{signature}."]:
        assert_turned_away(shared, token, Cause.BAD_CREDENTIALS, "three parts")
    token = credentials.token(shared.folder, {}, "none")
    assert_turned_away(shared, token, Cause.BAD_CREDENTIALS, "HS256")


def test_a_token_expires_on_an_open_connection_too(shared):
    token = phone_token(shared, exp=int(time.time()) + 3)
    client = anonymous(shared)
    client.greet(token=token)
    with shared.backend.frozen():
        accepted = client.submit("m", tagged(1))
        wait_until(lambda: client.collect(1).cause == Cause.TOKEN_EXPIRED, "the token's end")
        assert client.go_away().cause == Cause.TOKEN_EXPIRED
    assert_echo(client.answer(accepted), tagged(1))
    client.assert_closed()
    assert_turned_away(shared, token, Cause.TOKEN_EXPIRED, '"phone"')


def test_nothing_is_served_before_the_token(shared):
    client = anonymous(shared)
    client.send(frame(id=1, describe={"model": "m"}))
    assert client.go_away().cause == Cause.BAD_FRAME
    client.assert_closed()


def test_the_token_must_come_within_the_handshakes_time(own):
    own.set_limits(handshake_timeout="500ms", stall_timeout="1h")
    own.gateway.start()
    silent = anonymous(own)
    silent.send(hello_frame(token=phone_token(own))[:-1])
    silent.assert_closed()
    own.gateway.wait_log("no token within handshake_timeout")


@pytest.mark.parametrize("secret", [True, False], ids=["tokens: false", "no site secret"])
def test_a_gateway_that_takes_no_tokens_asks_for_a_certificate(own, secret):
    if secret:
        own.gateway.config["identity"]["tokens"] = False
    else:
        del own.gateway.config["identity"]
    own.start()
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        assert_serves(own.connect(tls_version=version))
        with pytest.raises(ssl.SSLError, match=r"ALERT_(CERTIFICATE_REQUIRED|HANDSHAKE_FAILURE)"):
            anonymous(own, tls_version=version).receive()
    for version in ("-tls1_2", "-tls1_3"):
        assert slice_granted(own, version, *with_key(own)) == ("miot" if secret else None)
    assert slice_granted(own, *SHA384, *with_key(own, key=WRONG_KEY)) is None


# A device that resumes below shows no credential, or a wrong one: only its ticket can name it.


def ticket_bytes(path):
    command = ["openssl", "sess_id", "-in", path, "-noout", "-text"]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert not re.search(r"Max Early Data: [1-9]", text)
    rows = re.findall(r"^ +[0-9a-f]{4} - (.{47})", text, re.MULTILINE)
    return bytes.fromhex("".join(rows).replace("-", " "))


@VERSIONS
def test_a_small_ticket_outlives_a_restart_and_opens_at_another_gateway(own, version, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    own.add_device("robot", "urllc")
    own.start()
    assert slice_granted(own, version, *with_certificate(own, "robot"), "-sess_out", first)
    assert 0 < len(ticket_bytes(first)) <= 256
    own.gateway.stop()
    own.gateway.start()
    own.gateway.wait_notice("STATUS=serving")
    with Modem(own.port, version, "-sess_in", first, "-sess_out", second) as modem:
        modem.greet()
        assert assert_serves(modem).receipt.slice == "urllc"
    assert "Certificate" not in modem.trace

    with Site(tmp_path / "twin") as twin:
        shutil.copytree(own.folder / "pki", twin.folder / "pki", dirs_exist_ok=True)
        twin.gateway.config["tls"].update(cert="pki/gateway-next.pem", key="pki/gateway-next.key")
        twin.gateway.start()
        renewed = second if version == "-tls1_3" else first
        assert slice_granted(twin, version, "-sess_in", renewed) == "urllc"


def test_a_pre_shared_key_gets_a_ticket_only_where_it_saves_a_round_trip(shared, tmp_path):
    ticket = tmp_path / "ticket"
    assert slice_granted(shared, "-tls1_3", *with_key(shared), "-sess_out", ticket) == "miot"
    assert not ticket.exists()
    assert slice_granted(shared, "-tls1_2", *with_key(shared), "-sess_out", ticket) == "miot"
    wrong = with_key(shared, "other:urllc", WRONG_KEY)
    assert slice_granted(shared, "-tls1_2", *wrong, "-sess_in", ticket) == "miot"


@VERSIONS
def test_a_damaged_ticket_leads_to_a_full_handshake(shared, version, tmp_path):
    path = tmp_path / "ticket"
    assert slice_granted(shared, version, *with_certificate(shared), "-sess_out", path)
    lines, ticket = path.read_text().splitlines(), ticket_bytes(path)
    session = base64.b64decode("".join(lines[1:-1]))
    for position in (8, 15, 20, 60, len(ticket) - 1):
        damaged = bytearray(ticket)
        damaged[position] ^= 0x80
        body = base64.encodebytes(session.replace(ticket, damaged)).decode()
        path.write_text(f"{lines[0]}\n{body}{lines[-1]}\n")
        assert slice_granted(shared, version, "-sess_in", path) is None
    assert slice_granted(shared, version, "-sess_in", path, *with_certificate(shared)) == "embb"


def take_tickets(site, folder, device="demo"):
    """The options that resume, for each version of TLS."""
    resumptions = []
    for version in ("-tls1_2", "-tls1_3"):
        path = folder / f"{device}{version}"
        assert slice_granted(site, version, *with_certificate(site, device), "-sess_out", path)
        resumptions.append([version, "-sess_in", path])
        assert slice_granted(site, *resumptions[-1])
    return resumptions


@pytest.mark.parametrize("changed", ["site.secret", "ca.pem"])
def test_a_ticket_ends_with_the_secret_or_the_authority(own, changed, tmp_path):
    own.gateway.start()
    resumptions = take_tickets(own, tmp_path)
    own.gateway.stop()
    other = Site(tmp_path / "other").folder / "pki"
    for name in [changed] if changed == "site.secret" else [changed, "gateway.pem", "gateway.key"]:
        shutil.copy(other / name, own.folder / "pki")
    own.gateway.start()
    assert [slice_granted(own, *each) for each in resumptions] == [None, None]


def test_a_ticket_ends_with_its_certificate_or_its_lifetime(own, tmp_path):
    own.add_device("brief", "miot")
    own.gateway.start()
    lasting = take_tickets(own, tmp_path)
    end_s = int(time.time()) + 4
    credentials.shorten_life(own.folder, "brief", end_s)
    brief = take_tickets(own, tmp_path, "brief")
    wait_until(lambda: time.time() > end_s + 0.1, "the certificate's end")
    assert [slice_granted(own, *each) for each in brief + lasting] == [None, None, "embb", "embb"]

    own.gateway.stop()
    own.gateway.config["identity"]["ticket_lifetime"] = "1s"
    own.gateway.start()
    assert [slice_granted(own, *each) for each in lasting] == [None, None]


@VERSIONS
def test_a_ticket_makes_no_device_of_a_backend(shared, version, tmp_path):
    path = tmp_path / "ticket"
    backend = with_certificate(shared, "backend")
    assert slice_granted(shared, version, *backend, "-sess_out", path) is None
    assert slice_granted(shared, version, "-sess_in", path) is None


@pytest.fixture(scope="module")
def mirror(new_site):
    site = new_site()
    site.remove_model("fashion")
    site.add_model("same", models.identity(TensorProto.UINT8, ["N"]))
    site.add_device("meter", "miot")
    return site.start()


@VERSIONS
@pytest.mark.parametrize(
    ("device", "options", "stated", "cap"),
    [
        pytest.param("demo", [], 1500, 1500, id="by its hello"),
        pytest.param("demo", ["-maxfraglen", 1024], 0, 1024, id="by TLS"),
        pytest.param("demo", ["-maxfraglen", 4096], 1500, 1500, id="by the less of both"),
        pytest.param("meter", [], 0, 1024, id="by its slice"),
        pytest.param("lamp:embb", [], 0, 1024, id="by its kind of key"),
        pytest.param("lamp:embb", ["-maxfraglen", 512], 0, 512, id="by TLS with a key"),
        pytest.param("lamp:miot", [], 4000, 4000, id="raised by its hello"),
        pytest.param("demo", [], 0, 16384, id="not at all"),
    ],
)
def test_a_20_kb_result_comes_in_capped_records(mirror, version, device, options, stated, cap):
    credential = with_key(mirror, device) if ":" in device else with_certificate(mirror, device)
    values = numpy.random.default_rng(1).integers(0, 256, 20_000, numpy.uint8)
    with Modem(mirror.port, version, *credential, *options) as modem:
        modem.greet(max_record_bytes=stated)
        numpy.testing.assert_array_equal(modem.infer("same", {"x": values})["y"], values)
    assert cap < max(modem.record_sizes()) <= cap + 64


def test_check_warns_of_a_chain_that_a_small_device_cannot_take(own):
    assert run("offramp-gateway", own.gateway.config_path, "--check").stderr == ""
    pki = own.folder / "pki"
    chain = (pki / "gateway.pem").read_text() + 4 * (pki / "ca.pem").read_text()
    (pki / "gateway.pem").write_text(chain)
    assert "2 KB" in run("offramp-gateway", own.gateway.config_path, "--check").stderr

"""Slices by listener and by pool, balancers' PROXY headers, and `slices explain` for them all."""

import copy
import json
import ssl
import struct

import pytest
import yaml

from tests.e2e.staging import assert_serves, tagged
from tests.harness.admin import Admin
from tests.harness.client import dial
from tests.harness.origins import (
    LOCAL_HEADER,
    SIGNATURE,
    assert_hung_up,
    proxy_header,
    rest_outcome,
)
from tests.harness.ports import free_ports
from tests.harness.programs import run
from tests.harness.site import simulated
from tests.harness.wire import Cause

BALANCER = "127.0.0.2"
URL = "http://127.0.0.1:1"  # only checked


@pytest.fixture(scope="module")
def shared(new_site):
    """`urllc` is tied to a second port at each door. `miot` has pools of both families."""
    site = new_site()
    site.tied_port = free_ports()
    site.simulate(simulated("m"))
    site.gateway.config["listen"] |= {
        "devices": [
            f"127.0.0.1:{site.port}",
            f"[::1]:{site.port}",
            {"address": f"127.0.0.1:{site.tied_port}", "slices": ["URLLC"]},
            f"[::ffff:127.0.0.1]:{site.tied_port + 2}",  # sees IPv4 as [::] would, but on loopback
        ],
        "inference": [
            f"127.0.0.1:{site.inference_port}",
            {"address": f"127.0.0.1:{site.tied_port + 1}", "slices": "urllc"},
        ],
        "balancers": [f"{BALANCER}/31"],
    }
    site.slice("miot")["from"] = ["127.63.0.0/16", "::1", "2001:db8::/32", "192.0.2.0/24"]
    site.add_device("meter", "miot")
    return site.start()


@pytest.fixture
def site(shared):
    with shared.visit():
        yield shared


def slice_of(site, **options):
    return assert_serves(site.connect(**options)).receipt.slice


def test_a_listener_counts_before_a_pool_and_the_credential_must_agree(site):
    tied, pooled = site.tied_port, "127.63.0.1"
    assert slice_of(site) == "embb"
    assert slice_of(site, source=pooled) == "miot"
    assert slice_of(site, port=tied, source=pooled) == "urllc"
    assert slice_of(site, port=tied, source=pooled, device="meter") == "miot"
    assert rest_outcome(site) == (200, "embb")
    assert rest_outcome(site, port=tied + 1, source=pooled) == (200, "urllc")
    site.connect().infer("m", tagged(0), slice="urllc").assert_refused(
        Cause.SLICE_MISMATCH, f"served at 127.0.0.1:{tied}", f"came to 127.0.0.1:{site.port}"
    )


def test_a_reload_moves_a_tie_but_not_to_a_new_address(site, monkeypatch):
    client = site.connect(port=site.tied_port)
    tied = site.gateway.config["listen"]["devices"][2]
    with monkeypatch.context() as patch:
        patch.setitem(tied, "slices", ["embb"])
        site.gateway.reload()
        assert assert_serves(client).receipt.slice == "embb"
        patch.setitem(tied, "address", f"127.0.0.1:{site.tied_port + 3}")
        assert "does not listen yet" in site.gateway.reload()
        assert assert_serves(client).receipt.slice == "embb"
    site.gateway.reload()
    assert assert_serves(client).receipt.slice == "urllc"


def test_pools_hold_ipv6_and_ipv4_on_an_ipv6_socket(site):
    mapped = site.tied_port + 2
    assert slice_of(site, source="::1") == "miot"
    assert slice_of(site, port=mapped, source="127.63.0.1") == "miot"
    assert (
        slice_of(site, port=mapped, source=BALANCER, preamble=proxy_header("192.0.2.1")) == "miot"
    )
    answer = site.connect("meter", port=mapped).infer("m", tagged(0))
    answer.assert_refused(Cause.SLICE_MISMATCH, "the address 127.0.0.1 allows")


@pytest.mark.parametrize("address", ["192.0.2.9", "2001:db8::9", "::ffff:192.0.2.9"])
def test_a_balancer_names_the_source_at_both_doors(site, address):
    tlvs = b"\x04" + struct.pack("!H", 3000) + bytes(3000)
    for header in (proxy_header(address), proxy_header(address, tlvs)):
        assert slice_of(site, source=BALANCER, preamble=header) == "miot"
        assert rest_outcome(site, source=BALANCER, preamble=header) == (200, "miot")


def test_refusals_and_logs_have_the_named_source(site):
    via = {"source": BALANCER, "preamble": proxy_header("198.51.100.7")}
    client = site.connect("meter", **via)
    client.infer("m", tagged(0)).assert_refused(Cause.SLICE_MISMATCH, "198.51.100.7")
    client.send(b"\xff" * 11)
    site.gateway.wait_log('"meter" at 198.51.100.7 is sent away')


def test_a_header_may_come_in_pieces_or_together_with_the_handshake(site):
    header, incoming, outgoing = proxy_header("192.0.2.9"), ssl.MemoryBIO(), ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(incoming, outgoing, False, "localhost").do_handshake()
    bystander = site.connect()
    with dial(site.port, BALANCER) as plain:
        for byte in header[:-1]:
            plain.sendall(bytes([byte]))
            bystander.ping()
        plain.sendall(header[-1:] + outgoing.read())
        assert plain.recv(1) == b"\x16"
    site.gateway.wait_log("the handshake with 192.0.2.9 failed")  # before the next test counts them


def test_a_health_check_is_the_balancers_own_and_is_not_logged(site):
    def failed_handshakes():
        return Admin(site).metrics()("offramp_handshakes_total", result="failed")

    failed, start = failed_handshakes(), len(site.gateway.log())
    for preamble in (b"", LOCAL_HEADER):
        dial(site.port, BALANCER, preamble).close()
    client = site.connect("meter", source=BALANCER, preamble=LOCAL_HEADER)
    client.infer("m", tagged(0)).assert_refused(Cause.SLICE_MISMATCH, BALANCER)
    assert failed_handshakes() == failed
    assert BALANCER not in site.gateway.log()[start:]


def test_a_header_from_anyone_else_is_not_believed(site):
    with pytest.raises((ssl.SSLError, ConnectionError)):
        site.connect(source="127.0.0.4", preamble=proxy_header("192.0.2.9"))
    site.gateway.wait_log("with 127.0.0.4 failed: .*only from listen.balancers")


def test_a_balancer_without_a_sound_header_is_refused_in_words(site):
    with dial(site.inference_port, BALANCER, SIGNATURE):  # it holds up none of the others
        with pytest.raises((ssl.SSLError, ConnectionError)):
            site.connect(source=BALANCER)
        site.gateway.wait_log(f"balancer at {BALANCER} is refused: .*header, got TLS")
        for header, words in {
            b"PROXY TCP4 192.0.2.9 192.0.2.1 40000 7440\r\n": "got version 1; .*send-proxy-v2",
            SIGNATURE + b"\x21\x11\xff\xff": "28 to 4096 bytes, got 65551",
        }.items():
            with dial(site.port, BALANCER, header) as plain:
                assert_hung_up(plain)
            site.gateway.wait_log(words)
    site.set_limits(handshake_timeout="100ms")
    site.gateway.reload()
    with dial(site.inference_port, BALANCER, SIGNATURE) as stalled:
        assert_hung_up(stalled)
    site.gateway.wait_log("no PROXY protocol header within handshake_timeout")


def changed(site, **sections):
    """The path of a config with those sections merged in."""
    config = copy.deepcopy(site.gateway.config)
    for name, keys in sections.items():
        config[name] = config.get(name, {}) | keys
    path = site.folder / "changed.yaml"
    path.write_text(yaml.safe_dump(config))
    return path


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"listen": {"devices": ["0.0.0.0:1", "[::]:1"]}}, "[::]:1 overlaps 0.0.0.0:1"),
        ({"listen": {"devices": ["[::1]:1", "[::1]:1"]}}, "listed twice"),
        ({"listen": {"devices": {"address": "[::1]:1", "slices": "urlc"}}}, 'mean "urllc"?'),
        ({"listen": {"devices": []}}, "at least one address"),
        ({"listen": {"balancers": ["lb.example"]}}, "expected a prefix"),
        ({"binding": {"url": "127.0.0.15:7777"}}, "such as http://"),
        ({"binding": {"url": URL, "tls": {"ca": "pki/ca.pem"}}}, "begin it with https://"),
        ({"binding": {"url": URL, "unknown_lifetime": "1h"}}, "at most the lifetime"),
    ],
)
def test_mistakes_are_named(site, sections, words):
    assert words in run("offramp-gateway", changed(site, **sections), "--check", status=2).stderr


def test_explain_follows_the_same_precedence(site):
    path = changed(site, binding={"url": URL, "slices": ["embb"]})
    question = ["offramp", "slices", "explain", path, "--from", "192.0.2.9", "--json"]
    tied = ["--listener", f"127.0.0.1:{site.tied_port + 1}"]
    for options, allowed, chosen in [
        ([*tied, "--binding", "eMBB"], ["urllc", "embb", "miot"], "embb"),
        ([*tied, "--binding", "none"], ["urllc", "miot"], "urllc"),
        (["--binding", "down"], ["miot"], "miot"),
    ]:
        answer = json.loads(run(*question, *options).stdout)
        assert (answer["allowed"], answer["slice"]) == (allowed, chosen)
    assert "state its answer with --binding" in run(*question, status=2).stderr
    assert tied[1] in run(*question, "--listener", "[::1]:1", status=2).stderr

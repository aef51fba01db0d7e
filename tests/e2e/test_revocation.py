"""Revoking devices, outside authorities and their CRLs, and rotation, on a running gateway."""

import http.client
import json
import ssl
import subprocess
import time
from types import SimpleNamespace

import pytest
import yaml
from cryptography.hazmat.primitives.serialization import Encoding

from tests.e2e.staging import assert_serves, tagged
from tests.e2e.test_credentials import (
    anonymous,
    assert_turned_away,
    slice_granted,
    take_tickets,
    with_certificate,
    with_key,
)
from tests.harness import credentials
from tests.harness.modem import Modem
from tests.harness.outside import Party
from tests.harness.programs import run
from tests.harness.site import simulated
from tests.harness.wire import Cause


@pytest.fixture(scope="module")
def shared_site(new_site):
    site = new_site()
    site.simulate(simulated("m"))
    site.relax()
    return site.start()


@pytest.fixture
def shared(shared_site):
    with shared_site.visit():
        yield shared_site
    shared_site.gateway.config["identity"].pop("authorities", None)
    shared_site.gateway.config["tls"].pop("stale_crl", None)


def offramp(site, group, verb, *words, **options):
    return run("offramp", group, verb, site.folder, *words, **options)


def reload(site):
    assert "reload failed" not in site.gateway.reload()


def issue(site, name, kind):
    return yaml.safe_load(site.add_device(name, "urllc", options=[kind]).read_text())


def key_options(site, device):
    return with_key(site, device["psk"]["identity"], device["psk"]["key"])


def assert_sent_away(client, words, cause=Cause.BAD_CREDENTIALS):
    go_away = client.go_away()
    assert go_away.cause == cause and words in go_away.detail, go_away


def https(site, credential=None):
    context = ssl.create_default_context(cafile=site.folder / "pki/ca.pem")
    if credential:
        context.load_cert_chain(credential.certificate, credential.key)
    return http.client.HTTPSConnection(
        "127.0.0.1", site.inference_port, context=context, timeout=30
    )


def ask(connection, token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    connection.request("GET", "/v2/models/m", headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_a_revoked_device_loses_its_connection_ticket_and_results(shared, tmp_path):
    shared.add_device("robot", "urllc")
    resumptions = take_tickets(shared, tmp_path, "robot")
    robot, bystander = shared.connect("robot"), shared.connect()
    assert_serves(robot, key=7)
    assert_serves(bystander, key=7)
    with shared.backend.frozen():
        running = [robot.submit("m", tagged(1)), robot.submit("m", tagged(2), key=8)]
        robot.collect(9)
        offramp(shared, "device", "revoke", "robot")
        reload(shared)
        assert_sent_away(robot, 'device "robot" is revoked')
        for request in running:
            robot.answer(request).assert_refused(Cause.BAD_CREDENTIALS)
        robot.assert_closed()
    assert bystander.collect(7).cause == Cause.OK
    assert_sent_away(shared.connect("robot", greet=False), "is revoked")
    assert [slice_granted(shared, *each) for each in resumptions] == [None, None]
    again = offramp(shared, "device", "add", "robot", "--slice", "miot", "--psk", status=1)
    assert "pick another name" in again.stderr

    offramp(shared, "device", "restore", "robot")
    reload(shared)
    robot = shared.connect("robot")
    assert [robot.collect(key).cause for key in (7, 8)] == [Cause.UNKNOWN_KEY] * 2


def test_revocation_covers_keys_and_tokens_whenever_they_were_issued(shared):
    meter, token = issue(shared, "meter", "--psk"), issue(shared, "phone", "--token")["token"]
    phone = anonymous(shared)
    phone.greet(token=token)
    with Modem(shared.port, "-tls1_2", *key_options(shared, meter)) as modem:
        modem.greet()
        offramp(shared, "device", "revoke", "meter", "phone")
        reload(shared)
        assert_sent_away(modem, '"meter" is revoked')
    assert_sent_away(phone, '"phone" is revoked')
    for version in ("-tls1_2", "-tls1_3"):
        assert slice_granted(shared, version, *key_options(shared, meter)) is None
        assert slice_granted(shared, version, *with_key(shared, "meter:embb")) is None
    later = {"sub": "phone", "slices": ["embb"], "exp": time.time() + 60}
    for each in (token, credentials.token(shared.folder, later)):
        assert_turned_away(shared, each, Cause.BAD_CREDENTIALS, "revoked")


def test_revocation_reaches_the_inference_door(shared):
    shared.add_device("camera", "embb")
    lost, kept = (issue(shared, name, "--token")["token"] for name in ("lost", "kept"))
    camera, proxy = https(shared, shared.credential("camera")), https(shared)
    assert [ask(camera)[0], ask(proxy, lost)[0], ask(proxy, kept)[0]] == [200] * 3
    camera.putrequest("POST", "/v2/models/m/infer")
    camera.putheader("content-length", "100")
    camera.putheader("expect", "100-continue")
    camera.endheaders()
    assert camera.sock.recv(100).startswith(b"HTTP/1.1 100")
    offramp(shared, "device", "revoke", "camera", "lost")
    reload(shared)

    response = camera.getresponse()
    assert response.status == 401 and response.will_close
    assert "'camera' is revoked" in json.load(response)["error"]
    for status, body in (ask(camera), ask(proxy, lost)):
        assert status == 401 and "is revoked" in body
    assert ask(proxy, kept)[0] == 200
    camera.close()
    proxy.close()


def test_a_damaged_list_never_reads_as_a_shorter_one(shared):
    shared.add_device("stolen", "embb")
    offramp(shared, "device", "revoke", "stolen")
    reload(shared)
    path = shared.folder / "pki/revoked.yaml"
    good = path.read_bytes()
    cuts = [0, good.index(b"devices"), good.index(b"gateways"), len(good) - 9]
    try:
        for damaged in [*(good[:cut] for cut in cuts), good.replace(b"stolen", b"stole"), None]:
            path.unlink() if damaged is None else path.write_bytes(damaged)
            assert "damaged or missing" in shared.gateway.reload()
        assert_sent_away(shared.connect("stolen", greet=False), "is revoked")
        run("offramp-backend", shared.backend.config_path, "--check", status=2)
        offramp(shared, "device", "revoke", "demo", status=2)
    finally:
        path.write_bytes(b"\xef\xbb\xbf" + good.replace(b"\n", b"\r\n"))
    reload(shared)


def trust_outside(site, *authorities, **rule):
    (site.folder / "acme.pem").write_bytes(b"".join(each.pem for each in authorities))
    rule = {"ca": "acme.pem", "prefix": "acme-", "slices": ["miot"]} | rule
    site.gateway.config["identity"]["authorities"] = [rule]
    return rule


def connect(site, party, **options):
    return site.connect(party.credential(site.folder), **options)


def test_a_reload_sees_that_only_an_authoritys_trust_settings_have_changed(shared):
    root = Party("CN=Acme root")
    trust_outside(shared, root)
    reload(shared)
    assert_serves(connect(shared, root.device("CN=lamp")))
    command = ["openssl", "x509", "-addreject", "clientAuth", "-out", shared.folder / "acme.pem"]
    subprocess.run(command, input=root.pem, check=True)
    reload(shared)
    with pytest.raises(ssl.SSLError):
        connect(shared, root.device("CN=lamp"))


def test_a_rule_names_the_devices_of_an_outside_authority(shared):
    root = Party("CN=Acme root")
    works = Party("CN=Acme works", root)
    camera = works.device(
        "CN=cam-1,OU=Cameras", "urn:offramp:device:demo", "urn:offramp:slice:urllc"
    )
    rule = trust_outside(shared, root, match="OU=cam*", slices=["EMBB"])
    reload(shared)
    client = connect(shared, camera)
    assert assert_serves(client, key=1).receipt.slice == "embb"
    assert_sent_away(connect(shared, works.device("CN=lamp"), greet=False), "no rule")
    odd = works.device("CN=cam 2,OU=cameras")
    assert_sent_away(connect(shared, odd, greet=False), '"cam 2", makes no device name')

    rule["slices"] = ["miot"]
    reload(shared)
    assert_sent_away(client, '"acme-cam-1" have changed', Cause.UNAVAILABLE)
    client = connect(shared, camera)
    assert client.hello.slice == "miot" and client.collect(1).cause == Cause.OK

    trust_outside(shared, Party("CN=Acme root"))
    reload(shared)
    assert_sent_away(client, "no longer trusted")
    trust_outside(shared, works)
    reload(shared)
    assert connect(shared, camera).collect(1).cause == Cause.UNKNOWN_KEY


@pytest.mark.parametrize("source", ["serial_number", "dns", "certificate_serial"])
def test_a_rule_says_which_part_of_a_certificate_is_the_name(shared, source):
    root = Party("CN=Acme root")
    camera = root.device("CN=cam,2.5.4.5=sn-7", "urn:acme:cam", "first.example", "second.example")
    serial = camera.certificate.serial_number
    names = {
        "serial_number": "sn-7",
        "dns": "first.example",
        "certificate_serial": serial.to_bytes((serial.bit_length() + 7) // 8).hex(),
    }
    rule = trust_outside(shared, root, name=source)
    reload(shared)
    client = connect(shared, camera)
    if source != "certificate_serial":
        assert_sent_away(connect(shared, root.device("CN=cam"), greet=False), "no device name")
    rule["slices"] = ["embb"]
    reload(shared)
    assert_sent_away(client, f'"acme-{names[source]}" have changed', Cause.UNAVAILABLE)


def test_a_device_follows_its_authority_to_another_rule(shared):
    one, other = Party("CN=One"), Party("CN=Other")
    camera = one.device("CN=cam")
    rules = shared.gateway.config["identity"]["authorities"] = []
    for name, party, granted in [("one", one, "embb"), ("other", other, "miot")]:
        (shared.folder / f"{name}.pem").write_bytes(party.pem)
        rules.append({"ca": f"{name}.pem", "prefix": "x-", "slices": [granted]})
    reload(shared)
    client = connect(shared, camera)
    assert client.hello.slice == "embb"
    rules[0]["ca"], rules[1]["ca"] = rules[1]["ca"], rules[0]["ca"]
    reload(shared)
    assert_sent_away(client, '"x-cam" have changed', Cause.UNAVAILABLE)
    assert connect(shared, camera).hello.slice == "miot"


def test_a_whole_subject_is_not_taken_for_one_attribute(shared):
    root = Party("CN=Acme root")
    for subject in ("O=Acme,OU=cameras", "O = Acme, OU = cameras", "O=Acme/OU=cameras"):
        trust_outside(shared, root, match=subject)
        assert "expected one attribute" in shared.gateway.reload()
    trust_outside(shared, root, match="O=Acme, Inc.")
    reload(shared)
    assert_serves(connect(shared, root.device(r"CN=cam,O=Acme\, Inc.")))


def test_no_crl_of_a_file_is_passed_over(shared):
    root = Party("CN=Acme root")
    stolen = root.device("CN=stolen")
    first, second = (crl.public_bytes(Encoding.PEM) for crl in (root.crl(), root.crl(stolen)))
    path = shared.folder / "joined.crl"
    trust_outside(shared, root, crl=path.name)
    binary = root.crl(stolen).public_bytes(Encoding.DER)
    for hidden in (second[1:], b" " + second, second.decode().encode("utf-16"), binary):
        path.write_bytes(first + hidden)
        assert "damaged" in shared.gateway.reload()
    path.write_bytes(b"\xef\xbb\xbf" + (first + b"Of today:\n" + second).replace(b"\n", b"\r\n"))
    reload(shared)
    assert_sent_away(connect(shared, stolen, greet=False), "revoked by a CRL")


def test_a_crl_ends_a_certificate_or_all_of_an_intermediates(shared, tmp_path):
    root = Party("CN=Acme root")
    works = Party("CN=Acme works", root)
    first, second = works.device("CN=first"), works.device("CN=second")
    rule = trust_outside(shared, root, works)
    reload(shared)
    files, ticket = first.credential(shared.folder), tmp_path / "ticket"
    assert slice_granted(shared, "-cert", files.certificate, "-key", files.key, "-sess_out", ticket)
    other = connect(shared, second)
    crl = shared.folder / "acme.crl"
    with Modem(shared.port, "-sess_in", ticket) as resumed:
        resumed.greet()
        rule["crl"] = crl.name
        crl.write_bytes(works.crl(first).public_bytes(Encoding.DER))
        reload(shared)
        assert_sent_away(resumed, 'certificate of device "acme-first" is revoked')
    assert slice_granted(shared, "-sess_in", ticket) is None
    assert_sent_away(connect(shared, first, greet=False), "revoked by a CRL")
    assert_serves(other)

    both = b"".join(each.public_bytes(Encoding.PEM) for each in (works.crl(), root.crl(works)))
    forged = Party("CN=Acme works").crl().public_bytes(Encoding.PEM)
    for bad, words in [(b"", "damaged"), (both[:-40], "damaged"), (forged, "no trusted authority")]:
        crl.write_bytes(bad)
        assert words in shared.gateway.reload()
    crl.write_bytes(both)
    reload(shared)
    assert_sent_away(other, 'issuer of device "acme-second" is revoked')


def test_an_overdue_crl_is_kept_with_a_warning_or_refuses_its_issuers_devices(shared):
    root = Party("CN=Acme root")
    good, bad = root.device("CN=good"), root.device("CN=bad")
    (shared.folder / "old.crl").write_bytes(root.crl(bad, due_days=-1).public_bytes(Encoding.PEM))
    trust_outside(shared, root, crl="old.crl")
    reload(shared)
    shared.gateway.wait_log("fetch a newer one")
    assert_serves(connect(shared, good))
    assert_sent_away(connect(shared, bad, greet=False), "revoked")
    shared.gateway.config["tls"]["stale_crl"] = "refuse"
    reload(shared)
    assert_sent_away(connect(shared, good, greet=False), "past its nextUpdate")
    assert_serves(shared.connect())


def test_a_crl_ends_a_link_and_a_later_one_lets_it_back(site):
    authority = Party("CN=Operator root")
    (site.folder / "pki/ca.pem").write_bytes(authority.pem)
    credentials.write_key(site.folder / "pki/ca.key", authority.key)
    offramp(site, "host", "renew", "--all")
    backend = SimpleNamespace(certificate=credentials.certificate(site.folder, "backend"))
    site.simulate(simulated("m"))
    site.backend.start()
    site.gateway.start()
    site.gateway.wait_log("is in service")
    site.gateway.config["tls"] |= {"crl": "own.crl", "stale_crl": "refuse"}
    for crl, words, count in [
        (authority.crl(backend), "no longer trusted.*revoked by a CRL", 1),
        (authority.crl(), "is in service", 2),
        (authority.crl(due_days=-1), "no longer trusted.*past its nextUpdate", 1),
        (authority.crl(), "is in service", 3),
    ]:
        (site.folder / "own.crl").write_bytes(crl.public_bytes(Encoding.PEM))
        reload(site)
        site.gateway.wait_log(words, count)


def test_an_old_secret_works_until_it_is_retired(site, tmp_path):
    old_key, old_token = issue(site, "meter", "--psk"), issue(site, "phone", "--token")["token"]
    site.gateway.start()
    tickets = take_tickets(site, tmp_path)
    offramp(site, "secret", "rotate")
    reload(site)
    assert "meter, phone" in offramp(site, "secret", "retire", status=1).stderr
    offramp(site, "device", "reissue", "meter", "phone")
    new_key, new_token = (
        yaml.safe_load(site.device_file(n).read_text()) for n in ("meter", "phone")
    )
    old = [*tickets, *([v, *key_options(site, old_key)] for v in ("-tls1_2", "-tls1_3"))]
    new = [[version, *key_options(site, new_key)] for version in ("-tls1_2", "-tls1_3")]
    assert all(slice_granted(site, *each) for each in old + new)
    phone = anonymous(site)
    phone.greet(token=old_token)

    offramp(site, "secret", "retire")
    reload(site)
    assert_sent_away(phone, "retired", Cause.UNAVAILABLE)
    assert [slice_granted(site, *each) for each in old + new] == [None] * 4 + ["urllc"] * 2
    assert_turned_away(site, old_token, Cause.BAD_CREDENTIALS, "retired")
    anonymous(site).greet(token=new_token["token"])
    secret = site.folder / "pki/site.secret"
    assert secret.stat().st_mode & 0o777 == 0o600
    assert secret.read_text().split()[0] not in site.gateway.log()


def test_the_authority_rolls_over_with_an_overlap(site, tmp_path):
    site.simulate(simulated("m"))
    site.start()
    before, tickets = site.connect(), take_tickets(site, tmp_path)

    def step(*words):
        offramp(site, *words)
        site.backend.reload()
        reload(site)

    step("authority", "rotate")
    assert "host renew" in offramp(site, "authority", "retire", "--force", status=1).stderr
    step("host", "renew", "--all", "--expires", "1h")
    site.gateway.wait_log("renew it with")
    assert_serves(before)
    assert all(slice_granted(site, *each) for each in tickets)
    assert "demo" in offramp(site, "authority", "retire", status=1).stderr
    offramp(site, "device", "reissue", "--all")
    after = site.connect()

    step("authority", "retire")
    assert_sent_away(before, "no longer trusted")
    assert [slice_granted(site, *each) for each in tickets] == [None, None]
    assert slice_granted(site, *with_certificate(site))
    assert_serves(after)

"""A device renews its credential over its own connection, and gains nothing by it."""

import base64
import datetime
import json
import re
import signal
import ssl
import stat
import time

import numpy
import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.e2e.staging import anonymous, assert_serves, tagged
from tests.harness import credentials
from tests.harness.client import Answer, Credential
from tests.harness.credentials import PEM
from tests.harness.programs import run
from tests.harness.site import simulated
from tests.harness.waiting import wait_until
from tests.harness.wire import Cause, frame

DAY_S = 86400
NOW = 1


def let_renew(site):
    section = yaml.safe_load(run("offramp", "issuer", "add", site.folder).stdout)["renewal"]
    site.gateway.config["renewal"] = section | {"tokens": True, "pre_shared_keys": True}
    site.simulate(simulated("m"))
    return site


def reload(site):
    count = site.gateway.log().count("reloaded ")
    site.gateway.write_config()
    site.gateway.signal(signal.SIGHUP)
    site.gateway.wait_log("reloaded ", count + 1)


@pytest.fixture(scope="module")
def shared(new_site):
    return let_renew(new_site()).start()


def with_token(site, name, life_s=DAY_S):
    claims = {"sub": name, "slices": ["miot", "embb"], "exp": int(time.time()) + life_s}
    return connect_by(site, credentials.token(site.folder, claims))


def connect_by(site, token):
    client = anonymous(site)
    client.greet(token=token)
    return client


def renew(client, **fields):
    return Answer(client.request(renew=fields))


def signing_request(key):
    """It asks for more than any device has."""
    wishes = ["urn:offramp:gateway:g", "urn:offramp:device:other", "urn:offramp:slice:urllc"]
    names = x509.SubjectAlternativeName(map(x509.UniformResourceIdentifier, wishes))
    builder = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string("CN=other"))
    builder = builder.add_extension(names, False)
    builder = builder.add_extension(x509.BasicConstraints(True, None), True)
    return builder.sign(key, hashes.SHA256()).public_bytes(PEM).decode()


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def renew_file(path, *options, status=0):
    return run("offramp", "device", "renew", "--device", path, *options, status=status)


def test_a_token_is_renewed_with_the_same_name_and_slices(shared):
    old = with_token(shared, "phone")
    assert old.hello.renew_in_s == NOW
    token = renew(old).ok().body.decode()
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    assert (claims["sub"], claims["slices"]) == ("phone", ["miot", "embb"])
    assert claims["exp"] - time.time() == pytest.approx(30 * DAY_S, abs=600)
    fresh = connect_by(shared, token)
    assert fresh.hello.renew_in_s == pytest.approx(20 * DAY_S, abs=600)
    assert_serves(fresh)


def test_a_certificate_takes_only_the_key_from_its_request(shared, tmp_path):
    shared.add_device("camera", "miot", "embb")
    client, key = shared.connect("camera"), new_key()
    pem = renew(client, signing_request=signing_request(key)).ok().body
    certificate = x509.load_pem_x509_certificate(pem)
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [name.value.removeprefix("urn:offramp:") for name in names] == [
        "device:camera",
        "slice:miot",
        "slice:embb",
    ]
    assert not any(isinstance(each.value, x509.BasicConstraints) for each in certificate.extensions)

    fresh = Credential(shared.folder / "pki/ca.pem", tmp_path / "c.pem", tmp_path / "c.key")
    fresh.certificate.write_bytes(pem)
    credentials.write_key(fresh.key, key)
    client = shared.connect(fresh)
    assert assert_serves(client).receipt.slice == "miot"
    assert client.hello.renew_in_s == pytest.approx(365 * DAY_S * 2 / 3, abs=600)
    renew(client, signing_request=signing_request(key)).ok()


def test_bad_signing_requests_are_refused_and_count_against_the_device(shared):
    shared.add_device("clumsy", "embb")
    good = x509.load_pem_x509_csr(signing_request(new_key()).encode())
    der = good.public_bytes(serialization.Encoding.DER)
    forged = x509.load_der_x509_csr(der[:-1] + bytes([der[-1] ^ 1])).public_bytes(PEM).decode()
    weak = signing_request(rsa.generate_private_key(65537, 1024))
    for text, words in (("", "signing request"), (forged, "its own key"), (weak, "2048")):
        answer = renew(shared.connect("clumsy"), signing_request=text)
        answer.assert_refused(Cause.BAD_REQUEST, words)
    answer = renew(shared.connect("clumsy"), signing_request=signing_request(new_key()))
    answer.assert_refused(Cause.RATE_LIMITED, "3 times a minute")
    assert 0 < answer.retry_after_ms <= 60000
    assert_serves(shared.connect("clumsy"))


def test_each_of_several_renewals_at_once_gets_one_answer(shared):
    client, leaver = with_token(shared, "eager"), with_token(shared, "leaver")
    leaver.send(frame(id=1, renew={}))
    leaver.close()
    client.send(frame(id=101, renew={}) + frame(id=102, renew={}) + frame(id=101, cancel={}))
    client.answer(101).ok()
    client.answer(102).assert_refused(Cause.RATE_LIMITED, "under way")
    client.ping()
    assert client.unclaimed == []


def test_what_expires_on_an_open_connection_is_not_renewed(shared):
    shared.add_device("late", "embb")
    end_s = int(time.time()) + 3
    credentials.shorten_life(shared.folder, "late", end_s)
    by_certificate, by_token = shared.connect("late"), with_token(shared, "later", 3)
    patient = with_token(shared, "patient", 10 * DAY_S + 4)
    assert by_certificate.hello.renew_in_s == NOW < patient.hello.renew_in_s

    wait_until(lambda: patient.ping() or patient.unclaimed, "the reminder")
    patient.ping()
    assert [each.kind for each in patient.unclaimed] == ["renew_now"]
    wait_until(lambda: time.time() > end_s + 1, "their end")
    assert renew(by_token).cause in (Cause.TOKEN_EXPIRED, Cause.BAD_CREDENTIALS)
    answer = renew(by_certificate, signing_request=signing_request(new_key()))
    answer.assert_refused(Cause.BAD_CREDENTIALS, "expired")


def sign_as_issuer(site, name):
    """Signs pki/NAME.pem again, with the issuer's key in place of the authority's."""
    old, issuer = (credentials.certificate(site.folder, each) for each in (name, "issuer"))
    end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer.subject, old.subject, old.public_key(), 1, old.not_valid_before_utc, end
    )
    for extension in old.extensions:
        if not isinstance(extension.value, x509.AuthorityKeyIdentifier):
            builder = builder.add_extension(extension.value, extension.critical)
    key = serialization.load_pem_private_key((site.folder / "pki/issuer.key").read_bytes(), None)
    chain = builder.sign(key, hashes.SHA256()), issuer
    return b"".join(each.public_bytes(PEM) for each in chain)


@pytest.mark.parametrize("role", ["gateway", "backend"])
def test_no_peer_takes_a_host_that_the_issuer_has_signed(site, role):
    let_renew(site)
    pki = site.folder / "pki"
    (pki / "both.pem").write_bytes(
        (pki / "ca.pem").read_bytes() + (pki / "issuer.pem").read_bytes()
    )
    (pki / "minted.pem").write_bytes(sign_as_issuer(site, role))
    getattr(site, role).config["tls"] |= {"cert": "pki/minted.pem", "ca": "pki/both.pem"}
    if role == "gateway":
        del site.gateway.config["renewal"]
    site.backend.start()
    site.gateway.start()
    if role == "gateway":
        site.backend.wait_log("no link with .*certificate")
        with pytest.raises(ssl.SSLCertVerificationError):
            site.connect()
    else:
        site.gateway.wait_log("no backend at .*certificate")


def test_the_sites_authority_cannot_be_the_issuer(site):
    site.gateway.config["renewal"] = {"issuer": {"cert": "pki/ca.pem", "key": "pki/ca.key"}}
    site.gateway.write_config()
    result = run("offramp-gateway", site.gateway.config_path, "--check", status=2)
    assert "apart from tls.ca" in result.stderr


def test_only_a_gateways_folder_gets_the_issuer(site):
    let_renew(site).gateway.write_config()
    for role in ("backend", "gateway"):
        run("offramp", "host", "add", site.folder, role, f"{role}-1", "--address", "127.0.0.1")
    hosts = site.folder / "hosts"
    assert list(hosts.glob("backend-1/pki/issuer.*")) == []
    assert stat.S_IMODE((hosts / "gateway-1/pki/issuer.key").stat().st_mode) == 0o600
    run("offramp-gateway", hosts / "gateway-1/gateway.yaml", "--check")


def test_a_certificate_that_a_crl_governs_is_not_renewed(site):
    key = serialization.load_pem_private_key((site.folder / "pki/ca.key").read_bytes(), None)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    authority = credentials.certificate(site.folder, "ca").subject
    crl = x509.CertificateRevocationListBuilder(authority, now - day, now + day)
    (site.folder / "pki/ca.crl").write_bytes(crl.sign(key, hashes.SHA256()).public_bytes(PEM))
    let_renew(site).gateway.config["tls"]["crl"] = ["pki/ca.crl"]
    site.gateway.start()
    client = site.connect()
    assert client.hello.renew_in_s == 0
    answer = renew(client, signing_request=signing_request(new_key()))
    answer.assert_refused(Cause.FORBIDDEN, "revocation list")


def test_a_fleet_outlives_its_secret_and_no_secret_is_logged(site):
    let_renew(site).gateway.config["log"] = site.backend.config["log"] = {"level": "debug"}
    meter = site.add_device("meter", "miot", options=["--psk"])
    phone = site.add_device("phone", "embb", options=["--token"])
    camera, banned = site.add_device("camera", "embb"), site.add_device("banned", "embb")
    idle = site.folder / "idle.yaml"
    idle.write_text(meter.read_text())
    meter.write_text(f"# {yaml.safe_load(idle.read_text())['psk']['identity']}\n{idle.read_text()}")
    secrets = secrets_of(site)
    site.start()
    assert "not due" in renew_file(meter, "--if-due").stdout
    renew_file(banned)
    listener = with_token(site, "listener", 300 * DAY_S)

    run("offramp", "secret", "rotate", site.folder)
    run("offramp", "device", "revoke", site.folder, "banned")
    reload(site)
    wait_until(lambda: listener.ping() or listener.unclaimed, "the reminder")
    assert listener.unclaimed[0].kind == "renew_now"
    before = meter.read_text(), meter.stat().st_ino, credentials.pin(site.folder, "camera")
    for path in (meter, phone):
        assert "renewed" in renew_file(path, "--if-due").stdout
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    renew_file(camera)
    assert meter.read_text().splitlines()[:4] == before[0].splitlines()[:4]
    assert meter.stat().st_ino != before[1]
    assert credentials.pin(site.folder, "camera") == before[2]
    assert (
        "Offramp devices" in credentials.certificate(site.folder, "camera").issuer.rfc4514_string()
    )
    assert "revoked" in renew_file(banned, status=1).stderr
    secrets |= secrets_of(site)

    run("offramp", "secret", "retire", site.folder)
    site.gateway.config["renewal"] = {"issuer": {"cert": "pki/issuer.pem"}}
    reload(site)
    sample = site.folder / "input.npy"
    numpy.save(sample, tagged(1)["input"])
    for path in (meter, phone, camera):
        run("offramp", "infer", "--device", path, "m", sample)
        text = path.read_text()
        assert "this gateway renews no" in renew_file(path, status=1).stderr
        assert path.read_text() == text
    run("offramp", "infer", "--device", idle, "m", sample, status=1)

    # Secrets that are refused, and one that a typing slip has put where it does not belong.
    token = yaml.safe_load(phone.read_text())["token"]
    for wrong in (token[:-2], f"{token}.", max(secrets)):
        with pytest.raises(AssertionError, match="go_away"):
            connect_by(site, wrong)
    with (site.folder / "pki/site.secret").open("a") as damaged:
        damaged.write(f"{max(secrets)} oops\n")
    site.gateway.signal(signal.SIGHUP)
    site.gateway.wait_log("reload failed")
    site.stop()
    logs = site.gateway.log() + site.backend.log()
    assert len(secrets) > 10 and "has renewed its pre-shared key" in logs
    assert [secret for secret in secrets if secret[:24] in logs] == []


def secrets_of(site):
    """The site secrets, each line of each private key, pre-shared keys, and tokens' signatures."""
    found = set(re.findall(r"[0-9a-f]{64}", (site.folder / "pki/site.secret").read_text()))
    for path in site.folder.glob("pki/*.key"):
        found |= {line for line in path.read_text().splitlines() if not line.startswith("-")}
    for path in site.folder.glob("devices/*.yaml"):
        device = yaml.safe_load(path.read_text())
        found |= {device.get("psk", {}).get("key"), device.get("token", "").rpartition(".")[2]}
    return found - {None, ""}

"""Allocations fail, one at a time, in the shipped programs. No list names them: the sweep finds
each call stack by itself. Here a few fail; `./dev test allocations` fails them all."""

import contextlib
import gzip
import io
import itertools
import json
import os
import re
import signal
import socket
import ssl
import subprocess
from types import SimpleNamespace

import numpy
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.e2e.staging import link_count
from tests.harness import models
from tests.harness.allocator import IS_WHOLE, Allocator
from tests.harness.binding_service import BindingService
from tests.harness.client import Client
from tests.harness.credentials import PEM
from tests.harness.doors import Aborted, Entrance
from tests.harness.inference import Door
from tests.harness.outside import Party
from tests.harness.processes import is_running
from tests.harness.programs import assert_no_sanitizer_report, has_asan, program, run
from tests.harness.references import input_stage, output_stage
from tests.harness.rest import call, json_input
from tests.harness.site import Site
from tests.harness.waiting import PATIENCE_S, wait_until
from tests.harness.wire import Cause, DataType, hello_frame

pytestmark = [pytest.mark.timeout(7200)] if IS_WHOLE else []

ROLES = ("gateway", "backend")
TRY_LATER = (Cause.OVERLOADED, Cause.UNAVAILABLE)
MODEL_LEFT_OUT = "cannot be loaded|cannot read|changed while it loaded"
DICE = numpy.random.default_rng(1)


class Refused(Exception):
    """The one answer, which told the client to try later, or that its stages had no memory."""


class Rig(Site):
    """Its config uses each kind of file and list, and both daemons' allocations can fail."""

    def __init__(self, folder):
        super().__init__(folder)
        self.relax()
        self.open_inference_door()
        self.add_device("bearer", "embb", options=["--token"])
        self.add_device("lost", "embb")
        run("offramp", "device", "revoke", folder, "lost")
        self._add_authority()
        self._add_models()
        self.gateway.config.setdefault("threads", 1)
        self.gateway.config["admin"] = {"hosts": ["edge.example"]}
        listen = self.gateway.config["listen"]
        listen["balancers"] = ["127.0.0.2"]
        listen["devices"] = [{"address": listen["devices"], "slices": ["miot"]}]
        self.slice("miot").update({"from": ["127.0.0.0/8"], "models": ["*"]})
        self.gateway.config["backends"][0]["transport"] = "tcp"
        self.backend.config |= {"rescan": "1h", "hardware": {"refresh": "1h"}}
        self.allocators = {role: Allocator(folder, role) for role in ROLES}
        for role in ROLES:
            getattr(self, role).wrapper = self.allocators[role].wrapper
        self.bystander = None
        self.documents = {}  # the first answer at each path

    def _add_authority(self):
        root = Party("CN=Acme root")
        good, stolen = root.device("CN=good"), root.device("CN=stolen")
        (self.folder / "acme.pem").write_bytes(root.pem)
        (self.folder / "acme.crl").write_bytes(root.crl(stolen).public_bytes(PEM))
        rule = {"ca": "acme.pem", "crl": "acme.crl", "prefix": "", "match": ["CN=*"]}
        self.gateway.config["identity"]["authorities"] = [rule | {"slices": ["embb"]}]
        self.outsider = good.credential(self.folder)
        self.banned = [stolen.credential(self.folder), self.credential("lost")]

    def _add_models(self):
        self.remove_model("fashion")
        padding = "padding: {axis: 1, buckets: [64]}"
        self.add_model("echo", models.identity(DataType.UINT8, ["N", "L"]), settings=padding)
        mean = models.model(
            "(float[N,3,8,8] x) => (float[N,3] y) { z = GlobalAveragePool(x) y = Flatten(z) }"
        )
        stages = input_stage("picture", {}) + output_stage("classify", {"top_k": 1})
        self.add_model("colour", mean, settings=stages)

    def recover(self):
        """Starts both daemons afresh, and opens a connection that no failure may end."""
        if self.bystander:
            self.bystander.close()
        for daemon in (self.backend, self.gateway):
            if daemon.started:
                with contextlib.suppress(AssertionError):
                    daemon.kill()
        self.start()
        self.bystander = Client(self.port, self.credential())

    def assert_serves(self):
        for daemon in (self.backend, self.gateway):
            assert is_running(daemon.pid), f"{daemon.program} ended\n{daemon.log()[-3000:]}"
        wait_until(lambda: is_served(echo, self.bystander), "service")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Its end asserts that no failure has left a leak."""
    if not has_asan():
        pytest.skip("without ASan, requests reuse memory and leaks go unseen")
    with Rig(tmp_path_factory.mktemp("rig") / "site") as made:
        made.recover()
        yield made
        made.bystander.close()


def is_served(request, *arguments):
    with contextlib.suppress(Refused):
        request(*arguments)
        return True
    return False


def only_answer(client, model, tensor, **options):
    answer = client.infer(model, {"x": tensor}, **options)
    client.ping()
    assert not client.answered(), "a second answer came"
    stages_failed = answer.cause == Cause.MODEL_FAILED and re.search("memory|exited", answer.detail)
    if answer.cause in TRY_LATER or stages_failed:
        raise Refused
    return answer.ok()


def echo(client, **options):
    tensor = DICE.integers(0, 256, (1, 60), numpy.uint8)
    assert_array_equal(only_answer(client, "echo", tensor, **options)["y"], tensor, strict=True)


def greeted(site, device, **options):
    client = site.connect(device, greet=False, **options)
    client.send(hello_frame())
    reply = client.receive()
    if reply.kind != "hello":
        assert reply.header.go_away.cause in TRY_LATER, reply.header
        raise Refused
    return client


def by_device(site):
    with site.visit():
        client = greeted(site, "demo")
        echo(client)
        echo(client, key=int(DICE.integers(1, 1 << 62)))


def by_outsider(site):
    with site.visit():
        echo(greeted(site, site.outsider))


def by_stages(site):
    with site.visit():
        client = greeted(site, "demo")
        for format_name in ("PNG", "JPEG"):
            file = io.BytesIO()
            Image.new("RGB", (30, 20), "blue").save(file, format_name)
            answer = only_answer(client, "colour", numpy.array([file.getvalue()], object))
            assert answer["y.classes"].tolist() == [[2]]


def by_rest(site):
    with Entrance(site, "rest") as entrance:
        echo(entrance.connect())


def by_grpc(site):
    with Entrance(site, "grpc") as entrance:
        echo(entrance.connect())


def by_json(site):
    """HTTP/1.1, with a token, and gzip both ways."""
    tensor = DICE.integers(0, 256, (1, 60), numpy.uint8)
    request = {"id": "an\tescape", "inputs": [json_input("UINT8", tensor)]}
    body = gzip.compress(json.dumps(request).encode())
    headers = {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"}
    reply = call(Door.of(site, "bearer"), "/v2/models/echo/infer", body, headers)
    if reply.status == 503:
        raise Refused
    assert reply.status == 200, reply.body
    text = gzip.decompress(reply.body) if reply.headers["Content-Encoding"] else reply.body
    assert json.loads(text)["outputs"][0]["data"] == list(tensor[0])


def by_questions(site):
    for path in ("/v2/models/echo", "/v2/models/echo/config"):
        reply = call(Door.of(site), path)
        if reply.status == 503:
            raise Refused
        assert (reply.status, reply.json) == (200, site.documents.setdefault(path, reply.json))


def by_banned(site):
    for credential in site.banned:
        with site.visit(), contextlib.suppress(ConnectionError, ssl.SSLError):
            client = site.connect(credential, greet=False)
            client.send(hello_frame())
            assert client.receive().kind == "go_away", f"{credential.certificate} was let in"


VISITS = (by_device, by_outsider, by_stages, by_rest, by_grpc, by_json, by_questions, by_banned)


def endure(site, allocator, *visits):
    """Only a failed allocation excuses a refusal, or the end of a stream or connection."""
    try:
        for visit in visits:
            visit(site)
    except (Refused, Aborted, ConnectionError, ssl.SSLError) as error:
        assert allocator.has_fired, repr(error)


def assert_all_are_served(site, visits=VISITS):
    for visit in visits:
        wait_until(lambda visit=visit: is_served(visit, site), visit.__name__)


def sweep_visit(rig, role, visit):
    allocator = rig.allocators[role]

    def trial():
        with allocator.armed():
            endure(rig, allocator, visit)
        rig.assert_serves()
        assert_all_are_served(rig, [visit])

    assert_all_are_served(rig, [visit])
    allocator.sweep(trial, rig.recover, few=5)


@pytest.mark.parametrize(
    ("role", "visit"),
    [*(("gateway", visit) for visit in VISITS), ("backend", by_device), ("backend", by_stages)],
)
def test_a_request_gets_one_answer_or_loses_its_connection_and_the_next_is_served(rig, role, visit):
    sweep_visit(rig, role, visit)


@pytest.mark.parametrize("visit", [by_device, by_grpc])
def test_so_it_is_with_io_threads(tmp_path, visit):
    with Rig(tmp_path / "site") as site:
        site.gateway.config["threads"] = 2
        site.recover()
        sweep_visit(site, "gateway", visit)


def test_so_it_is_with_a_binding_service_and_no_device_gets_another_slice(tmp_path):
    addresses = (f"127.71.{number // 200}.{number % 200 + 1}" for number in itertools.count())

    def phone_in(site, name):
        address = next(addresses)
        core.sessions[address] = str(site.slice(name)["snssai"])
        return greeted(site, "phone", source=address)

    def by_bound_devices(site):
        with site.visit():
            echo(phone_in(site, "urllc"))
            stray = phone_in(site, "embb").infer("echo", {"x": numpy.zeros((1, 60), numpy.uint8)})
            assert stray.cause in (Cause.SLICE_MISMATCH, *TRY_LATER), stray

    with BindingService() as core, Rig(tmp_path / "site") as site:
        site.add_device("phone", "urllc")
        site.gateway.config["binding"] = {
            "url": f"http://127.0.0.1:{core.port}",
            "addresses": ["127.71.0.0/16"],
            "slices": ["urllc"],
            "timeout": "10s",
        }
        site.recover()
        sweep_visit(site, "gateway", by_bound_devices)


def sweep_reload(rig, role, change, is_in_force):
    """`change` writes one of two settings into the config, which `is_in_force` looks for."""
    daemon, allocator = getattr(rig, role), rig.allocators[role]
    state = SimpleNamespace(setting=False)

    def recover():
        change(state.setting)
        rig.recover()

    def trial():
        change(not state.setting)
        with allocator.armed():
            log = daemon.reload()
        if "nothing has changed" in log:
            assert allocator.has_fired, log
        else:
            state.setting = not state.setting
        rig.assert_serves()
        assert is_in_force(state.setting, log), log

    change(state.setting)
    daemon.reload()
    allocator.sweep(trial, recover, few=8)


def test_a_gateways_reload_changes_all_or_nothing(rig):
    def change(is_limited):
        rig.slice("embb")["models"] = ["echo"] if is_limited else ["echo", "colour"]

    def is_in_force(is_limited, _):
        assert_all_are_served(rig, (by_device, by_outsider, by_json, by_banned))
        # A gateway that could not compare its certificates with the old ones replaces its link.
        wait_until(lambda: link_count(rig.backend) == 1, "one link")
        return (
            rig.bystander.infer("colour", {}, slice="embb").cause == Cause.FORBIDDEN
        ) == is_limited

    sweep_reload(rig, "gateway", change, is_in_force)
    change(False)
    rig.gateway.reload()


def test_a_backends_reload_changes_all_or_nothing(rig):
    context = ssl.create_default_context(cafile=rig.folder / "pki/ca.pem")
    context.load_cert_chain(rig.folder / "pki/gateway.pem", rig.folder / "pki/gateway.key")

    def change(is_json):
        rig.backend.config["log"] = {"format": "json" if is_json else "text"}

    def is_in_force(is_json, log):
        with socket.create_connection(("127.0.0.1", rig.port + 3), PATIENCE_S) as plain:
            context.wrap_socket(plain, server_hostname="127.0.0.1").close()
        return (
            next(line for line in log.splitlines() if "reload" in line).startswith("{") == is_json
        )

    sweep_reload(rig, "backend", change, is_in_force)


def is_linked(site):
    statuses = [line for line in site.gateway.notices() if line.startswith("STATUS=")]
    return bool(statuses) and statuses[-1].startswith("STATUS=serving")


def serves_all(site):
    """A model whose warm-up died is served unbatched, so its config may differ from before."""
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        return all(is_served(visit, site) for visit in VISITS if visit is not by_questions)
    return False


def how_it_ended(daemon):
    end = os.waitid(os.P_PID, daemon.pid, os.WEXITED | os.WNOWAIT)
    return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status


def has_crashed_by_itself(library, log):
    """These two use some of their allocations unchecked, and so does glibc 2.36's fts_open."""
    if library.startswith("libc.so"):
        return re.search("SUMMARY: AddressSanitizer: SEGV .*fts_open", log)
    crash = f"SUMMARY: AddressSanitizer: SEGV .*{re.escape(library)}"
    return library.startswith(("libhwloc", "libonnxruntime")) and re.search(crash, log)


def assert_says_why(allocator, text):
    """A library may hide the cause behind one of its own."""
    assert_no_sanitizer_report(text)
    assert allocator.has_fired and text.strip(), text
    assert re.search("memory", text) or allocator.library, text


@pytest.mark.parametrize("role", ROLES)
def test_a_daemon_starts_and_serves_or_says_why_not(rig, role):
    """The whole sweep goes on to what only the first requests allocate, which must not end it."""
    daemon, allocator = getattr(rig, role), rig.allocators[role]

    def visit_warm():
        with allocator.armed():
            endure(rig, allocator, *VISITS)

    def trial():
        if daemon.started:
            daemon.stop()
        wait_until(lambda: daemon is rig.gateway or not is_linked(rig), "the link's end")
        with allocator.armed():
            daemon.start(wait=False)
            wait_until(lambda: is_linked(rig) or not is_running(daemon.pid), "a link or its end")
            may_end = allocator.has_fired or not IS_WHOLE
            if not may_end:
                endure(rig, allocator, *VISITS)
        if allocator.has_fired and has_crashed_by_itself(allocator.library, daemon.log()):
            rig.recover()
            return
        if may_end and re.search(MODEL_LEFT_OUT, daemon.log()):
            assert_says_why(allocator, daemon.log())
        else:
            wait_until(lambda: not is_running(daemon.pid) or serves_all(rig), "service or its end")
        if is_running(daemon.pid):
            daemon.stop()
        elif allocator.library.startswith("libuv") and how_it_ended(daemon) == -signal.SIGABRT:
            daemon.wait_exit(-signal.SIGABRT)  # libuv's way with a lack of memory
        else:
            assert may_end and how_it_ended(daemon) in (1, 2), daemon.log()[-3000:]
            assert_says_why(allocator, daemon.log())
            daemon.wait_exit(how_it_ended(daemon))

    if IS_WHOLE:
        assert_all_are_served(rig)
        allocator.pass_over(visit_warm)
    allocator.sweep(trial, rig.recover, few=2)
    if not daemon.started:
        daemon.start()
    assert_all_are_served(rig, [by_device])


def test_a_check_of_a_model_that_names_its_labels_passes_or_says_why_not(site):
    if not has_asan():
        pytest.skip("without ASan leaks go unseen, and gcov does not check its own allocations")
    (site.folder / "models/fashion/model.yaml").write_text("labels: names.txt")
    (site.folder / "models/fashion/names.txt").write_text("thing\n" * 10)
    allocator = Allocator(site.folder, "check")
    command = [*allocator.wrapper, program("offramp-backend"), site.backend.config_path, "--check"]

    def trial():
        with allocator.armed():
            done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
        assert_no_sanitizer_report(done.stderr)
        assert done.returncode in (0, 1, 2), done
        if done.returncode != 0:
            assert_says_why(allocator, done.stderr + done.stdout)

    allocator.sweep(trial, lambda: None, few=100)


def test_the_sdk_answers_or_says_why_not(rig):
    """Its POSIX port, as `offramp infer` uses it."""
    allocator, tensor = Allocator(rig.folder, "infer"), numpy.arange(60, dtype=numpy.uint8)
    numpy.save(rig.folder / "x.npy", tensor[None])
    command = [program("offramp"), "infer", "--device", rig.device_file(), "echo"]
    command += [rig.folder / "x.npy", "--json", "--deadline", "30s"]

    def trial():
        with allocator.armed():
            done = subprocess.run(
                [*allocator.wrapper, *command], capture_output=True, text=True, timeout=PATIENCE_S
            )
        assert_no_sanitizer_report(done.stderr)
        assert done.returncode in (0, 1, 2), done
        if done.returncode == 0:
            assert json.loads(done.stdout)["outputs"][0]["data"] == list(tensor)
        else:
            assert_says_why(allocator, done.stderr + done.stdout)

    allocator.sweep(trial, lambda: None, few=3)

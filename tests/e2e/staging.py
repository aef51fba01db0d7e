"""Puts a running site into the states that tests need, without relying on timing."""

import contextlib
import ssl

import numpy

from tests.harness.client import Credential
from tests.harness.waiting import wait_until
from tests.harness.wire import Cause, hello_frame

ROW_BYTES = 784
ECHO_BYTES = 40
# More batches than a gateway sends to one executor before any has come back.
PLUG_COUNT = 4
TOO_LATE = (Cause.DEADLINE, Cause.OVERLOADED)


def anonymous(site, **options):
    """A client without a certificate, which has yet to say hello."""
    return site.connect(Credential(site.credential().authority), greet=False, **options)


def tagged(tag, rows=1, row_bytes=ROW_BYTES):
    """Inputs for a simulated model, different for each tag."""
    return {"input": numpy.random.default_rng(tag).integers(0, 256, (rows, row_bytes), numpy.uint8)}


def assert_echo(answer, inputs):
    numpy.testing.assert_array_equal(answer["output"], inputs["input"][:, :ECHO_BYTES], strict=True)


def assert_serves(client, model="m", **options):
    """Sends a request to a simulated model, and returns its checked answer."""
    inputs = tagged(client.new_id())
    answer = client.infer(model, inputs, **options)
    assert_echo(answer, inputs)
    return answer


def wait_until_serving(client, model="m"):
    wait_until(lambda: client.infer(model, tagged(0)).cause == Cause.OK, "service")
    assert_serves(client, model)


def try_connect(site, device="demo", **options):
    """A greeted client, or None if the gateway turns it away."""
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        client = site.connect(device, greet=False, **options)
        client.send(hello_frame())
        if client.receive().kind == "hello":
            client.ping()
            return client
        client.close()
    return None


@contextlib.contextmanager
def backlog(site, client, model, inputs, **options):
    """What `client` sends within the block waits at the gateway until the block ends.

    The backend is frozen, and requests like the one given fill the way to it.
    """
    with site.backend.frozen():
        plugs = []
        for _ in range(PLUG_COUNT):
            plugs.append(client.submit(model, inputs, **options))
            client.ping()
        yield
        client.ping()
    for answer in client.answers(plugs):
        answer.ok()


def run_together(site, model, requests):
    """Returns the answers to requests that all waited at once. The first must be a good one."""
    with site.connect() as client:
        with backlog(site, client, model, requests[0]):
            ids = [client.submit(model, inputs) for inputs in requests]
        return client.answers(ids)


def stage_together(site, model, requests):
    """As run_together, for a model with input stages, whose own plugs would be set aside."""
    with site.connect() as client:
        client.infer(model, requests[0]).ok()
        with backlog(site, client, "fashion", {"image": numpy.zeros((1, 1, 28, 28), numpy.uint8)}):
            ids = [client.submit(model, inputs) for inputs in requests]
        return client.answers(ids)


def link_count(backend):
    log = backend.log()
    return log.count('" connected') - log.count('" disconnected')

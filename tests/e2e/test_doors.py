"""What holds whichever way a request comes in: by the device protocol, by REST or by gRPC."""

import contextlib
import signal

import numpy
import pytest

from tests.e2e.staging import PLUG_COUNT, TOO_LATE, assert_echo, assert_serves, backlog, tagged
from tests.harness import fashion, models
from tests.harness.doors import DOORS, Entrance
from tests.harness.inference import DATATYPES, add_identity_models, identity_name, sample
from tests.harness.site import simulated
from tests.harness.tensors import Tensor
from tests.harness.waiting import wait_until
from tests.harness.wire import Cause, DataType

KIB = 1 << 10
BLOCK = tagged(1, row_bytes=63 * KIB)
ROW = numpy.array([[1, 2, 3]], numpy.float32)
GOOD = {"left": ROW, "right": ROW * 10}
ADDER = "(float[N,3] left, float[N,3] right) => (float[N,3] sum) { sum = Add(left, right) }"
SUBTRACTER = ADDER.replace("Add", "Sub")
ELSEWHERE = "127.0.0.1"
IN_WIDE = "127.61.200.1"
IN_NARROW = "127.61.7.1"
IN_SECOND_POOL = "127.62.0.1"


@pytest.fixture(params=DOORS)
def door(request):
    return request.param


@pytest.fixture(scope="module")
def real_site(new_site):
    site = new_site()
    site.open_inference_door()
    site.set_limits(device_unsent_bytes="64KiB")
    add_identity_models(site)
    site.add_model("adder", models.model(SUBTRACTER), settings="versions: all")
    site.add_model("adder", models.model(ADDER), version=2)
    return site.start()


@pytest.fixture(scope="module")
def busy_site(new_site):
    site = new_site()
    site.open_inference_door()
    site.simulate(
        simulated("m", per_batch="10ms", per_item="0.1ms", max_batch=16),
        simulated("single", per_batch="20ms", max_batch=1),
        simulated("slow", per_batch="2s", max_batch=1),
    )
    slices = site.gateway.config["slices"]
    for entry in slices:
        del entry["guarantee"]
    last = {"priority": 4, "deadline": "30s"}
    slices += [
        last | {"name": "wide", "from": ["127.61.0.0/16", "127.62.0.0/16"]},
        last | {"name": "narrow", "from": ["127.61.7.0/24"]},
        last | {"name": "spare"},
        last | {"name": "hasty", "deadline": "200ms"},
    ]
    site.add_device("phone", "embb")
    site.add_device("robot", "narrow")
    site.add_device("roamer", "embb", "wide", "narrow")
    site.add_device("spare-first", "spare", "embb")
    site.add_device("hasty", "hasty")
    return site.start()


@pytest.fixture(scope="module")
def tight_site(new_site):
    site = new_site()
    site.open_inference_door()
    site.simulate(
        simulated("m"),
        simulated("block", input_bytes=63 * KIB, max_batch=1),
        simulated("oversize", input_bytes=64 * KIB + 1, max_batch=1),
    )
    site.set_limits(
        request_bytes="64KiB",
        in_flight=16,
        device_queue_bytes="288KiB",
        slice_queue_bytes="416KiB",
    )
    last = {"priority": 4, "deadline": "30s"}
    site.gateway.config["slices"].append(last | {"name": "metered", "device_rate": "1/h"})
    for name, slice_name in {"a": "embb", "b": "embb", "meter": "miot"}.items():
        site.add_device(name, slice_name)
    return site.start()


@pytest.fixture
def real(real_site, door):
    with Entrance(real_site, door) as entrance:
        yield entrance


@pytest.fixture
def busy(busy_site, door):
    with Entrance(busy_site, door) as entrance:
        yield entrance


@pytest.fixture
def tight(tight_site, door):
    """Room for 4 blocks from a device, and 6 from a slice."""
    with Entrance(tight_site, door) as entrance:
        yield entrance


# Answers


def test_every_type_comes_back_as_it_went(real):
    client = real.connect()
    for datatype in DATATYPES:
        answer = client.infer(identity_name(datatype), {"x": sample(datatype)})
        numpy.testing.assert_array_equal(answer["y"], sample(datatype), strict=True)


def test_a_model_gives_what_it_gives_when_called_directly(real):
    images = fashion.pictures()[:8]
    scores = real.connect().infer("fashion", {"image": images})["scores"]
    numpy.testing.assert_allclose(scores, fashion.direct_scores(images), atol=1e-5)


def test_inputs_go_by_name_and_a_version_may_be_chosen(real):
    client, inputs = real.connect(), {"right": ROW * 10, "left": ROW}
    newest, first = client.infer("adder", inputs), client.infer("adder", inputs, model_version=1)
    assert (newest["sum"].tolist(), newest.receipt.model_version) == ([[11, 22, 33]], 2)
    assert (first["sum"].tolist(), first.receipt.model_version) == ([[-9, -18, -27]], 1)


def test_an_unknown_model_or_version_is_named(real):
    client = real.connect()
    client.infer("addr", GOOD).assert_refused(Cause.UNKNOWN_MODEL, "addr", "adder")
    client.infer("adder", GOOD, model_version=77).assert_refused(Cause.UNKNOWN_MODEL, "adder", "77")


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        pytest.param({"left": ROW, "rihgt": ROW}, ["rihgt", "right"], id="name"),
        pytest.param({"left": ROW}, ["2", "1"], id="too few"),
        pytest.param(GOOD | {"extra": ROW}, ["2", "3"], id="too many"),
        pytest.param(GOOD | {"right": ROW.astype("i4")}, ["right", "FP32", "INT32"], id="type"),
        pytest.param(GOOD | {"left": ROW[:, :2]}, ["left", "[?,3]", "[1,2]"], id="dimension"),
        pytest.param(GOOD | {"left": ROW[0]}, ["left", "[?,3]", "[3]"], id="rank"),
    ],
)
def test_inputs_that_do_not_fit_the_model_cost_only_that_request(real, inputs, words):
    client = real.connect()
    client.infer("adder", inputs).assert_refused(Cause.BAD_REQUEST, *words)
    assert client.infer("adder", GOOD)["sum"].tolist() == [[11, 22, 33]]


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"\x01\0\0\0a\xff\xff\xff\xffb", id="length past the end"),
        pytest.param(b"\x04\0\0\0abcd", id="one of two"),
        pytest.param(b"\x01\0\0\0a\x01\0\0\0bc", id="bytes left over"),
    ],
)
def test_strings_that_do_not_fill_their_tensor(real, data):
    inputs = {"x": Tensor(DataType.STRING, (1, 2), data)}
    real.connect().infer(identity_name("BYTES"), inputs).assert_refused(Cause.BAD_REQUEST, '"x"')


def test_a_result_must_fit_what_a_device_may_leave_unread(real):
    client, model = real.connect(), identity_name("UINT8")
    answer = client.infer(model, {"x": numpy.zeros((1, 64 * KIB + 1), "u1")})
    answer.assert_refused(Cause.TOO_LARGE, "device_unsent_bytes", "64KiB")
    for _ in range(3):
        assert client.infer(model, {"x": numpy.ones((1, 40 * KIB), "u1")})["y"].all()


# Slices


@pytest.mark.parametrize(
    ("device", "source", "expected"),
    [
        pytest.param("phone", ELSEWHERE, "embb", id="no rule allows anywhere"),
        pytest.param("phone", IN_NARROW, "embb", id="an address alone grants nothing"),
        pytest.param("robot", IN_NARROW, "narrow", id="credential and pool agree"),
        pytest.param("roamer", ELSEWHERE, "embb", id="outside every pool"),
        pytest.param("roamer", IN_WIDE, "wide", id="a pool beats no rule"),
        pytest.param("roamer", IN_SECOND_POOL, "wide", id="any of a slice's pools"),
        pytest.param("roamer", IN_NARROW, "narrow", id="the longest prefix wins"),
        pytest.param("spare-first", ELSEWHERE, "spare", id="then the credential's order"),
    ],
)
def test_the_default_slice(busy, device, source, expected):
    client = busy.connect(device, source=source)
    if busy.door == "device":
        assert client.hello.slice == expected
    assert assert_serves(client).receipt.slice == expected


def test_a_request_may_name_any_allowed_slice(busy):
    client = busy.connect("roamer", source=IN_NARROW)
    for name in ("wide", "embb", "narrow"):
        assert assert_serves(client, slice=name).receipt.slice == name


@pytest.mark.parametrize(
    ("device", "source", "named", "words"),
    [
        pytest.param("phone", IN_NARROW, "narrow", ["narrow", "embb"], id="not in the credential"),
        pytest.param("roamer", IN_WIDE, "narrow", ["narrow", IN_WIDE], id="not from here"),
        pytest.param("phone", ELSEWHERE, "gold", ["gold", "embb"], id="no such slice"),
    ],
)
def test_a_slice_that_is_not_the_devices_costs_only_that_request(
    busy, device, source, named, words
):
    client = busy.connect(device, source=source)
    client.infer("m", tagged(1), slice=named).assert_refused(Cause.SLICE_MISMATCH, *words)
    assert_serves(client)


def test_a_device_outside_its_pool_is_told_the_address_that_the_gateway_saw(busy):
    client = busy.connect("robot", source=IN_WIDE)
    if busy.door == "device":
        assert client.hello.slice == ""
    client.infer("m", tagged(1)).assert_refused(Cause.SLICE_MISMATCH, IN_WIDE, "narrow")


# Batches, priorities and deadlines


def test_a_lone_request_goes_at_once_and_has_a_receipt(busy):
    # Were it held for company until near its deadline, the client would give up first.
    receipt = assert_serves(busy.connect(), deadline_s=3600).receipt
    assert (receipt.slice, receipt.model_version, receipt.batch_size) == ("embb", 1, 1)
    assert receipt.simulated
    assert receipt.executor_us >= 10_000
    assert receipt.link_us > 0


def test_waiting_requests_run_together_up_to_the_models_limit(busy):
    client, requests = busy.connect(), [tagged(tag) for tag in range(40)]
    with backlog(busy.site, client, "m", requests[0]):
        ids = [client.submit("m", inputs) for inputs in requests]
    answers = client.answers(ids)
    for answer, inputs in zip(answers, requests, strict=True):
        assert_echo(answer, inputs)
        assert answer.receipt.queue_us > 0
    assert max(answer.receipt.batch_size for answer in answers) == 16


def test_one_batch_holds_requests_of_every_door_and_each_gets_its_own_rows(busy_site):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Entrance(busy_site, door)).connect() for door in DOORS]
        requests = [tagged(rows, rows) for rows in (1, 3, 2)]
        with backlog(busy_site, clients[0], "single", tagged(0)):
            sent = [
                (each, each.submit("m", own)) for each, own in zip(clients, requests, strict=True)
            ]
            for client in clients:
                client.ping()
        for (client, request_id), inputs in zip(sent, requests, strict=True):
            answer = client.answer(request_id)
            assert_echo(answer, inputs)
            assert answer.receipt.batch_size == len(DOORS)


def test_the_more_urgent_slice_goes_first_whatever_priority_a_client_claims(busy):
    client = busy.connect()
    with backlog(busy.site, client, "single", tagged(0), slice="miot"):
        for claim, name in enumerate(("miot", "embb", "urllc"), 1):
            options = {} if busy.door == "device" else {"parameters": {"priority": claim}}
            for _ in range(8):
                client.submit("single", tagged(0), slice=name, **options)
    order = [client.next_answer().ok().receipt.slice for _ in range(24)]
    # Each slice has its own lane, so neighbouring answers may swap on their way back.
    places = {name: [i for i, got in enumerate(order) if got == name] for name in set(order)}
    assert places["urllc"][-1] < places["embb"][PLUG_COUNT], order
    assert places["embb"][-1] < places["miot"][PLUG_COUNT], order


def test_a_request_that_cannot_be_on_time_is_refused(busy):
    client = busy.connect()
    with busy.site.backend.frozen():
        answer = client.infer("slow", tagged(1), deadline_s=1)
    assert answer.cause in TOO_LATE, answer
    assert "1s" in answer.detail or "1000ms" in answer.detail
    assert_serves(client)


def test_deadlines_pass_while_the_backend_says_nothing(busy):
    client = busy.connect()
    with busy.site.backend.frozen():
        ids = [client.submit("single", tagged(tag), deadline_s=0.5) for tag in range(8)]
        causes = {answer.cause for answer in client.answers(ids)}
    assert Cause.DEADLINE in causes
    assert causes <= set(TOO_LATE)
    assert_serves(client)
    assert not client.answered()


def test_a_request_with_no_deadline_takes_its_slices(busy):
    client = busy.connect("hasty")
    with busy.site.backend.frozen():
        answer = client.infer("m", tagged(1), deadline_s=0)
    assert answer.cause in TOO_LATE, answer
    assert "200ms" in answer.detail
    assert_serves(busy.connect())


@pytest.mark.parametrize("ending", ["cancel", "disconnect"])
def test_requests_that_were_given_up_are_not_run(busy, ending):
    client, leaver = busy.connect(), busy.connect()
    with backlog(busy.site, client, "single", tagged(0)):
        ids = [leaver.submit("m", tagged(tag)) for tag in range(5)]
        leaver.ping()
        if ending == "cancel":
            for request_id in ids:
                leaver.cancel(request_id)
            leaver.ping()
        else:
            leaver.close()
        client.ping()
        client.ping()
        stayer = client.submit("m", tagged(9))
    assert client.answer(stayer).ok().receipt.batch_size == 1


# Limits


def offer_blocks(client, count, **options):
    """With the backend frozen: the ids that were accepted, and the answers of the others."""
    ids = []
    for _ in range(count):
        ids.append(client.submit("block", BLOCK, **options))
        client.ping()
    refused = client.answered() & set(ids)
    return [each for each in ids if each not in refused], client.answers(sorted(refused))


def test_request_bytes(tight):
    client = tight.connect()
    answer = client.infer("oversize", tagged(1, row_bytes=64 * KIB + 1))
    answer.assert_refused(Cause.TOO_LARGE, "request_bytes", "64KiB")
    assert_echo(client.infer("block", BLOCK), BLOCK)


def test_in_flight(tight):
    client = tight.connect()
    with tight.site.backend.frozen():
        ids = [client.submit("m", tagged(tag)) for tag in range(16)]
        if tight.door == "device":
            client.infer("m", tagged(16)).assert_refused(Cause.OVERLOADED, "in_flight", "16")
        else:
            assert client.stream_limit == 16
    for tag, answer in enumerate(client.answers(ids)):
        assert_echo(answer, tagged(tag))
    assert_serves(client)


def test_device_queue_bytes_count_across_its_connections_and_doors(tight):
    first, second = tight.site.connect("a"), tight.connect("a")
    with tight.site.backend.frozen():
        first_ids, _ = offer_blocks(first, 3)
        second_ids, refusals = offer_blocks(second, 3)
    assert (len(first_ids), len(second_ids)) == (3, 1)
    for answer in refusals:
        answer.assert_refused(Cause.OVERLOADED, "device_queue_bytes", "288KiB")
        assert answer.retry_after_ms > 0
    for answer in first.answers(first_ids) + second.answers(second_ids):
        assert_echo(answer, BLOCK)


def test_slice_queue_bytes_spare_other_slices(tight):
    clients = [tight.connect(name) for name in ("a", "b", "meter")]
    with tight.site.backend.frozen():
        offers = [offer_blocks(client, 4) for client in clients]
    assert [len(ids) for ids, _ in offers] == [4, 2, 4]
    for client, (ids, refusals) in zip(clients, offers, strict=True):
        for answer in refusals:
            answer.assert_refused(Cause.OVERLOADED, "slice_queue_bytes", "416KiB")
        for answer in client.answers(ids):
            assert_echo(answer, BLOCK)


def wait_for_room(site, client, blocks):
    def has_that_room():
        with site.backend.frozen():
            accepted, _ = offer_blocks(client, 5)
        return len([answer.ok() for answer in client.answers(accepted)]) == blocks

    wait_until(has_that_room, f"room for {blocks} blocks")


def test_bodies_that_are_still_arriving_count_until_their_senders_leave(tight):
    uploaders = [tight.connect("a") for _ in range(3)]
    for uploader in uploaders:
        uploader.submit("block", BLOCK, withheld_bytes=1)
    client = tight.connect("a")
    wait_for_room(tight.site, client, 1)
    for uploader in uploaders:
        uploader.close()
    wait_for_room(tight.site, client, 4)


@pytest.mark.parametrize("ending", ["cancel", "deadline", "disconnect"])
def test_every_ending_returns_its_bytes(tight, ending):
    client, other = tight.connect("a"), tight.connect("a")
    with tight.site.backend.frozen():
        ids, _ = offer_blocks(other, 4, deadline_s=0.3 if ending == "deadline" else 30)
        if ending == "cancel":
            for request_id in ids:
                other.cancel(request_id)
        elif ending == "deadline":
            assert Cause.OK not in {answer.cause for answer in other.answers(ids)}
        else:
            other.close()
    wait_for_room(tight.site, client, 4)


def test_device_rate_holds_across_connections_and_spares_other_devices(tight):
    own, other = f"meter-{tight.door}", f"gauge-{tight.door}"
    for name in (own, other):
        tight.site.add_device(name, "metered", "embb")
    first = tight.connect(own)
    assert_serves(first)
    first.close()
    client = tight.connect(own)
    answer = client.infer("m", tagged(1))
    answer.assert_refused(Cause.RATE_LIMITED, "device_rate", "metered")
    assert 3_000_000 < answer.retry_after_ms <= 3_600_000
    assert_serves(client, slice="embb")
    assert_serves(tight.connect(other))


# Stopping


def test_a_stopping_gateway_answers_what_every_door_accepted_and_counts_them_together(site):
    site.open_inference_door()
    site.simulate(simulated("m"))
    site.start()
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Entrance(site, door)).connect() for door in DOORS]
        with site.backend.frozen():
            sent = [
                (each, tag, each.submit("m", tagged(tag))) for each in clients for tag in range(5)
            ]
            for client in clients:
                client.infer("absent", tagged(1)).assert_refused(Cause.UNKNOWN_MODEL)
                client.infer("m", tagged(1), slice="gold").assert_refused(Cause.SLICE_MISMATCH)
            site.gateway.signal(signal.SIGTERM)
            assert clients[0].go_away().cause == Cause.UNAVAILABLE
            for client in clients[1:]:
                client.await_go_away()
        for client, tag, request_id in sent:
            assert_echo(client.answer(request_id), tagged(tag))
    site.gateway.wait_exit()
    assert 'requests of slice "embb": ok 15, unknown_model 3' in site.gateway.log()
    assert "slice_mismatch 3" in site.gateway.log()

"""What all stages share: their settings, batching through them, and the faults of their process."""

import contextlib
import io
import os
import signal
import time
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.e2e.staging import run_together, stage_together
from tests.harness import models
from tests.harness.load import load, write_scenario
from tests.harness.processes import freeze
from tests.harness.waiting import wait_until
from tests.harness.wire import Cause, DataType

VECTOR = models.identity(DataType.FP32, ["N", 4])
PAIR = models.model(
    "(float[N,4] x, float[N,4] bias) => (float[N,4] y, float[N,4] z) "
    "{ y = Add(x, bias) z = Neg(bias) }"
)
LOOKUP = models.model(
    "(float[N,1] x) => (float[N,1] y) <float[3] table = {10, 20, 30}> "
    "{ i = Cast<to = 7>(x) y = Gather(table, i) }"
)
HALVE = "input: {stage: dequantize, scale: 0.5}\n"
OVER_ONE = "output: {stage: classify, threshold: 1}\n"
MISTAKES = {
    "unknown": (VECTOR, "input: {stage: dequantise}", "dequantize"),
    "wrong-side": (VECTOR, "input: {stage: classify}", "dequantize"),
    "bare-word": (VECTOR, "output: classify", '"stage:"'),
    "key": (VECTOR, "input: {stage: dequantize, scael: 1}", 'did you mean "scale"'),
    "which": (PAIR, HALVE, "the model's inputs are: x, bias"),
    "absent": (PAIR, "output: {stage: classify, tensor: w, top_k: 1}", 'no output "w"'),
    "twice": (VECTOR, "input: [&a {stage: dequantize, scale: 1}, *a]", "already has a stage"),
    "clash": (PAIR, "input: {stage: dequantize, scale: 1, tensor: x, name: bias}", "two tensors"),
    "no-rows": (models.identity(DataType.FP32, [4]), HALVE, "free or 1"),
}


def levels(*rows):
    return {"x": numpy.array(rows, numpy.int8)}


def stage_process(site):
    found = []

    def find():
        with contextlib.suppress(OSError):  # an executor's process may end meanwhile
            for pid in site.backend.children():
                if Path(f"/proc/{pid}/comm").read_text() == "offramp-stages\n":
                    found.append(pid)
        return found

    wait_until(find, "the stage process")
    return found[0]


@pytest.fixture(scope="module")
def shared(new_site):
    site = new_site()
    site.backend.config |= {"rescan": "30ms", "stages": {"threads": 3}}
    site.add_model("plain", VECTOR)
    site.add_model("in", VECTOR, settings=HALVE)
    site.add_model("out", VECTOR, settings=OVER_ONE)
    site.add_model("both", VECTOR, settings=HALVE + OVER_ONE)
    site.add_model("alone", VECTOR, settings=HALVE + OVER_ONE + "batch: false")
    site.add_model("lookup", LOOKUP, settings=HALVE + "output: {stage: classify, top_k: 1}")
    site.add_model(
        "pair",
        PAIR,
        settings="input: {stage: dequantize, scale: 0.5, tensor: x, name: levels}\n"
        "output: {stage: classify, top_k: 1, tensor: y, name: best}",
    )
    pixels = models.identity(DataType.UINT8, ["N", 3, 8, 8])
    site.add_model("picture", pixels, settings="input: {stage: picture}")
    signed = models.identity(DataType.INT8, ["N", 8, 8, 3])
    site.add_model("signed", signed, settings="input: {stage: picture}")
    wide = models.identity(DataType.FP32, ["N", 40, 3000])
    sound = "input: {stage: log_mel, rate: 16000, window: 400, hop: 160, bands: 40}"
    site.add_model("sound", wide, settings=sound + "\nbatch: false")
    for name, (model, settings, _) in MISTAKES.items():
        site.add_model(name, model, settings=settings)
    return site.start()


@pytest.fixture
def client(shared):
    with shared.visit():
        yield shared.connect()


def test_devices_see_the_stages_tensors_and_the_models_others(client):
    model = client.describe("pair")
    assert [(spec.name, spec.type, list(spec.shape)) for spec in model.inputs] == [
        ("levels", DataType.INT8, [-1, 4]),
        ("bias", DataType.FP32, [-1, 4]),
    ]
    assert [spec.name for spec in model.outputs] == ["best.classes", "best.scores", "z"]


def test_warm_up_times_the_stages(shared):
    shared.backend.wait_log(r'model "both" .* a row in stages')


def test_requests_of_unequal_rows_share_a_run_and_get_their_own_answers(shared):
    random = numpy.random.default_rng(1)
    requests = [
        {
            "levels": random.integers(-128, 128, (rows, 4), numpy.int8),
            "bias": random.random((rows, 4), numpy.float32),
        }
        for rows in (1, 3, 2, 1, 4)
    ]
    for sent, answer in zip(requests, stage_together(shared, "pair", requests), strict=True):
        sums = sent["levels"] * 0.5 + sent["bias"]
        assert_array_equal(answer["best.classes"][:, 0], sums.argmax(1))
        assert_allclose(answer["best.scores"][:, 0], sums.max(1), rtol=1e-6)
        assert_array_equal(answer["z"], -sent["bias"])
        assert answer.receipt.batch_size >= len(requests)


def test_input_stages_alone(shared):
    requests = [levels([i, 2, 3, 4]) for i in range(5)]
    for sent, answer in zip(requests, stage_together(shared, "in", requests), strict=True):
        assert_array_equal(answer["y"], sent["x"] * 0.5)
        assert answer.receipt.batch_size >= len(requests)


def test_results_of_one_batch_differ_in_length(shared):
    requests = [{"x": numpy.float32([[9, 8, 7, 6]]) * (numpy.arange(4) < n)} for n in range(5)]
    for count, answer in enumerate(run_together(shared, "out", requests)):
        assert answer["y.classes"].tolist() == [list(range(count))]
        assert answer.receipt.batch_size >= len(requests)


@pytest.mark.parametrize("name", ["both", "alone"])
def test_shorter_rows_of_one_request_are_filled_with_zeros(client, name):
    answer = client.infer(name, levels([0, 8, 0, 6], [0, 0, 0, 0], [0, 0, 4, 0]))
    assert answer["y.scores"].tolist() == [[4, 3], [0, 0], [2, 0]]


def test_files_of_any_length_share_a_run_and_a_bad_one_fails_alone(shared):
    files = []
    for shade in range(1, 7):
        file = io.BytesIO()
        Image.new("RGB", (20 * shade, 20), (shade,) * 3).save(file, "PNG", compress_level=0)
        files.append(file.getvalue())
    files[1], files[3] = files[1][:200], b"no picture"
    requests = [{"x": numpy.array([file], object)} for file in files]
    for shade, answer in enumerate(stage_together(shared, "picture", requests), 1):
        if shade in (2, 4):
            answer.assert_refused(Cause.BAD_REQUEST, 'input "x"', "PNG")
        else:
            assert_array_equal(answer["y"], numpy.full((1, 3, 8, 8), shade))
            assert answer.receipt.batch_size >= 4


def test_load_sends_a_folder_of_jpeg_files_and_int8_gets_levels_less_128(shared, tmp_path):
    for name in "inputs", "answers":
        (tmp_path / name).mkdir()
    for shade in 0, 100, 255:
        Image.new("L", (30 + shade, 20), shade).save(tmp_path / f"inputs/{shade}.jpg", quality=100)
        numpy.save(tmp_path / f"answers/{shade}", numpy.full((1, 8, 8, 3), shade - 128, "i1"))
    fleet = {"model": "signed", "inputs": "inputs", "answers": "answers"}
    (report,) = load(write_scenario(tmp_path, fleet), "--site", shared.folder)["fleets"]
    assert report["on_time"] == report["offered"] > 3


def test_a_request_that_fails_the_model_fails_alone(shared):
    answers = stage_together(shared, "lookup", [levels([level]) for level in (0, 2, 100, 4)])
    answers.pop(2).assert_refused(Cause.MODEL_FAILED, "out of data bounds")
    assert [answer["y.scores"].item() for answer in answers] == [10, 20, 30]


def test_a_few_bytes_cannot_ask_for_much_memory(client):
    answer = client.infer("sound", {"x": numpy.ones((5000, 1), numpy.int16)})
    answer.assert_refused(Cause.TOO_LARGE, "5000 rows")


def test_a_request_of_no_rows_is_refused(client):
    answer = client.infer("both", {"x": numpy.zeros((0, 4), numpy.int8)})
    answer.assert_refused(Cause.BAD_REQUEST, "no rows")


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_reported_with_its_line(client, name):
    answer = client.infer(name, levels([1, 2, 3, 4]))
    answer.assert_refused(Cause.MODEL_FAILED, "model.yaml:1:", MISTAKES[name][2])


def test_stages_are_edited_under_load_and_a_mistake_changes_nothing(shared, client):
    shared.add_model("edited", VECTOR, settings=HALVE + OVER_ONE)
    settings = shared.folder / "models/edited/model.yaml"
    wait_until(lambda: client.infer("edited", levels([8] * 4)).cause == Cause.OK, "the model")

    def scores():
        ids = [client.submit("edited", levels([8, 0, 0, 0])) for _ in range(8)]
        return {answer["y.scores"].item() for answer in client.answers(ids)}

    def write(text):
        draft = shared.folder / "draft"
        draft.write_text(text)
        draft.replace(settings)

    for scale in (1, 2, 3):
        write(f"input: {{stage: dequantize, scale: {scale}}}\n" + OVER_ONE)
        wait_until(lambda score=8 * scale: scores() == {score}, f"a scale of {scale}")
    write("input: {stage: dequantize, scale: much}\n" + OVER_ONE)
    wait_until(lambda: scores() and "edited/model.yaml:1: scale" in shared.backend.log(), "the log")
    assert scores() == {24}


def hold_in_stages(site, client, count):
    """Stops the stage process, and returns it and the ids of requests that wait for it."""
    client.infer("both", levels([4, 0, 0, 0])).ok()
    pid = stage_process(site)
    freeze(pid)
    with site.gateway.frozen():
        ids = [client.submit("both", levels([4 + 2 * i, 0, 0, 0])) for i in range(count)]
    return pid, ids


def test_requests_outlive_a_killed_stage_process(shared, client):
    pid, ids = hold_in_stages(shared, client, 6)
    # The executor serves others meanwhile.
    client.infer("plain", {"x": numpy.ones((1, 4), numpy.float32)}).ok()
    os.kill(pid, signal.SIGKILL)
    assert [answer["y.scores"].item() for answer in client.answers(ids)] == [2, 3, 4, 5, 6, 7]
    shared.backend.wait_log("the stages of executor 0 died of signal 9")


@pytest.mark.parametrize("text", ["input: [", "input: {stage: dequantize, scale: 9}\n" + OVER_ONE])
def test_a_new_stage_process_serves_the_files_as_they_were_loaded(site, text):
    site.backend.config["rescan"] = "1h"
    site.add_model("both", VECTOR, settings=HALVE + OVER_ONE)
    folder = site.folder / "models/both"
    (folder / "labels.txt").write_text("a\nb\nc\nd\n")
    client = site.start().connect()
    pid, ids = hold_in_stages(site, client, 1)
    (folder / "model.yaml").write_text(text)
    (folder / "labels.txt").unlink()
    os.kill(pid, signal.SIGKILL)
    (answer,) = client.answers(ids)
    assert (answer["y.scores"].item(), answer["y.labels"].item()) == (2, b"a")


def test_a_batch_that_lingers_in_its_stages_does_not_hold_up_an_urgent_slice(site):
    site.backend.config["stages"] = {"timeout": "10min"}
    site.add_model("plain", VECTOR)
    site.add_model("both", VECTOR, settings=HALVE + OVER_ONE)
    site.add_device("two", "urllc", "miot")
    client = site.start().connect("two")
    ones = {"x": numpy.ones((1, 4), numpy.float32)}
    client.infer("plain", ones, slice="urllc").ok()
    client.infer("both", levels([4, 0, 0, 0]), slice="miot").ok()
    pid = stage_process(site)
    freeze(pid)
    ids = []
    for i in range(5):
        ids.append(client.submit("both", levels([4 + 2 * i, 0, 0, 0]), slice="miot"))
        client.ping()
        client.infer("plain", ones, slice="urllc").ok()
    os.kill(pid, signal.SIGCONT)
    assert [answer["y.scores"].item() for answer in client.answers(ids)] == [2, 3, 4, 5, 6]


def test_a_batch_that_lingers_in_its_stages_does_not_hold_up_its_own_slice(site):
    site.backend.config["stages"] = {"timeout": "10min"}
    site.add_model("plain", VECTOR)
    site.add_model("both", VECTOR, settings=HALVE + OVER_ONE)
    client = site.start().connect()
    pid, ids = hold_in_stages(site, client, 5)
    client.ping()
    time.sleep(0.2)  # the batch is expected to take microseconds, so by now it is overdue
    client.infer("plain", {"x": numpy.ones((1, 4), numpy.float32)}).ok()
    os.kill(pid, signal.SIGCONT)
    assert [answer["y.scores"].item() for answer in client.answers(ids)] == [2, 3, 4, 5, 6]


def test_a_hung_stage_fails_its_request_and_is_replaced(site):
    site.backend.config["stages"] = {"threads": 1, "timeout": "1s"}
    site.add_model("both", VECTOR, settings=HALVE + OVER_ONE)
    client = site.start().connect()
    _, ids = hold_in_stages(site, client, 3)
    hung, *others = client.answers(ids)
    hung.assert_refused(Cause.MODEL_FAILED, 'input stages of model "both"', "stages.timeout")
    assert [answer["y.scores"].item() for answer in others] == [3, 4]


def test_a_backend_stops_cleanly_with_requests_in_its_stages(site):
    site.backend.config |= {"drain_timeout": "50ms", "stages": {"threads": 2}}
    site.add_model("plain", VECTOR)
    site.add_model("both", VECTOR, settings=HALVE + OVER_ONE)
    client = site.start().connect()
    _, ids = hold_in_stages(site, client, 5)
    client.infer("plain", {"x": numpy.ones((1, 4), numpy.float32)}).ok()
    site.backend.stop()
    for answer in client.answers(ids):
        answer.assert_refused(Cause.UNAVAILABLE)

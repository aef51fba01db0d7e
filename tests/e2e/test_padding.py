"""Requests of unequal lengths are padded into buckets, batched, and trimmed again."""

import re

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.e2e.staging import run_together, stage_together
from tests.harness import models
from tests.harness.client import infer_frame
from tests.harness.tensors import Tensor, tensor_of
from tests.harness.wire import Cause, DataType, frame

# Attention in small: each token's answer depends on all the others that the mask lets in.
MASKED = """(int64[N,L] ids, int64[N,L] mask, float[N,1] gain)
    => (float[N,L] tokens, float[N,1] pooled, float[N,L,L] pairs)
    <int64[1] one = {1}, int64[1] two = {2}> {
        values = Cast <to = 1> (ids)
        weights = Cast <to = 1> (mask)
        kept = Mul(values, weights)
        total = ReduceSum(kept, one)
        count = ReduceSum(weights, one)
        mean = Div(total, count)
        pooled = Mul(mean, gain)
        tokens = Sub(values, mean)
        down = Unsqueeze(tokens, two)
        across = Unsqueeze(values, one)
        pairs = Mul(down, across)
    }"""
MEAN = "(float[N,L] x) => (float[N,1] y) <int64[1] one = {1}> { y = ReduceMean(x, one) }"
# It fixes its length, and its output is left whole, so that shows what it was given.
REVEAL = "(int16[N,2,16] x) => (int16[N,2,16] y) { y = Identity(x) }"
FRAMES = """(float[N,1,L] x) => (float[N,1,F] y) {
    y = MaxPool <kernel_shape = [5], strides = [3]> (x)
}"""
MODELS = {
    "masked": (MASKED, "{axis: L, buckets: [8, 32], inputs: [{name: ids, value: 77}]}"),
    "mean": (MEAN, "{axis: 1}"),
    "mean-inexact": (MEAN, "{axis: 1, longest: 20, exact: false}"),
    "reveal": (REVEAL, "{axis: -1, inputs: [{name: x, value: -3}]}"),
    "frames": (FRAMES, "{axis: 2, buckets: 40, outputs: [{name: y, stride: 3, window: 5}]}"),
    "frames-unstated": (FRAMES, "{axis: 2, buckets: 40}"),
    "wide": ("(float[N,L] x) => (float[N,L] y) { y = Neg(x) }", "{axis: L, buckets: [4, 2000]}"),
}
LOUDNESS = """(float[N,8,T] x) => (float[N,T] y) <int64[1] one = {1}> {
    y = ReduceMean <keepdims = 0> (x, one)
}"""
VOTES = """(float[N,L] x) => (float[N,3] y) <int64[1] one = {1}, float[3] weights = {1, 3, 2}> {
    total = ReduceSum(x, one)
    y = Mul(total, weights)
}"""
LOG_MEL = "input: {stage: log_mel, rate: 8000, window: 64, hop: 32, bands: 8, center: %s}\n"
CLIPS = "padding: {axis: 1, buckets: [400, 1600], outputs: [{name: y, stride: 32, window: %d}]}"
FEATURES = """input: {stage: dequantize, name: levels, scale: 0.5, zero_point: 5}
output: {stage: classify, threshold: 0}
padding: {axis: %s, buckets: 8, %s}"""
STAGED = {
    "clips-none": (LOUDNESS, LOG_MEL % "none" + CLIPS % 64),
    "clips-zeros": (LOUDNESS, LOG_MEL % "zeros" + CLIPS % 0),
    "clips-reflect": (LOUDNESS, LOG_MEL % "reflect" + CLIPS % 0),
    "unpadded-none": (LOUDNESS, LOG_MEL % "none"),
    "unpadded-zeros": (LOUDNESS, LOG_MEL % "zeros"),
    "unpadded-reflect": (LOUDNESS, LOG_MEL % "reflect"),
    "endless": (LOUDNESS, LOG_MEL % "none" + "padding: {axis: 1, buckets: 40000000}"),
    "votes": (VOTES, FEATURES % (1, "inputs: [{name: levels, value: 5}]")),
    "votes-biased": (VOTES, FEATURES % ("L", "")),
    "votes-trimmed": (VOTES, FEATURES % (1, "outputs: [{name: y.scores}]")),
}
MISTAKES = {
    "{axis: length}": 'no input has axis "length" after its first; the model takes ids [N,L] mask',
    "{axis: L, inputs: [{name: id}]}": 'no input "id"; it has ids, mask, gain',
    "{axis: L, inputs: [{name: ids, value: 0.5}]}": '"ids" is INT64, and cannot hold 0.5',
    f"{{axis: L, inputs: [{{name: ids, value: {2**63}}}]}}": "INT64, and cannot hold 9.22337e+18",
    "{axis: L, inputs: [{name: gain, axis: 1}]}": '"gain" [?,1] cannot have a length of 16',
    "{axis: L, outputs: [{name: pooled, axis: 2}]}": 'axis "2" after the first of output pooled',
    "{axis: 0}": "model.yaml:1: axis: axis 0 is the batch's",
    "{axis: L, buckets: [8, 8]}": "expected rising lengths, got 8 after 8",
    "{axis: L, buckets: 8, longest: 8}": "remove one of the two",
    "{buckets: [8]}": '"axis" is required',
    "{axis: L, bucket: [8]}": 'did you mean "buckets"?',
}


@pytest.fixture(scope="module")
def running(new_site):
    site = new_site()
    site.set_limits(request_bytes="64KiB")
    for name, (graph, padding) in MODELS.items():
        site.add_model(name, models.model(graph), settings=f"max_batch: 16\npadding: {padding}")
    for name, (graph, settings) in STAGED.items():
        site.add_model(name, models.model(graph), settings=f"max_batch: 16\n{settings}")
    for number, padding in enumerate(MISTAKES):
        site.add_model(f"mistake{number}", models.model(MASKED), settings=f"padding: {padding}")
    return site.start()


@pytest.fixture
def site(running):
    with running.visit():
        yield running


def sentence(length, rows=1):
    dice = numpy.random.default_rng([length, rows])
    return {
        "gain": dice.random((rows, 1), numpy.float32),
        "mask": numpy.ones((rows, length), numpy.int64),
        "ids": dice.integers(1, 50, (rows, length)),
    }


def assert_as_if_alone(answer, inputs):
    values = inputs["ids"].astype(numpy.float32)
    mean = values.mean(1, keepdims=True)
    tokens = values - mean
    assert_allclose(answer["pooled"], mean * inputs["gain"], atol=1e-4, strict=True)
    assert_allclose(answer["tokens"], tokens, atol=1e-4, strict=True)
    assert_allclose(answer["pairs"], tokens[:, :, None] * values[:, None], atol=1e-3, strict=True)


def test_mixed_lengths_share_batches_and_get_the_answers_that_they_would_alone(site):
    # No two have the same length, so every batch of several is padding's doing.
    requests = [sentence(length, rows=1 + length % 2) for length in range(1, 33)]
    answers = run_together(site, "masked", requests)
    for answer, inputs in zip(answers, requests, strict=True):
        assert_as_if_alone(answer, inputs)
    assert len(answers) / sum(1 / answer.receipt.batch_size for answer in answers) > 4


def test_the_log_has_each_buckets_time_and_what_the_probe_found(site):
    line = r'"masked" version 1 is padded to 8 \([\d.]+.s\), 32 \([\d.]+.s\); .* are unchanged'
    assert re.search(line, site.backend.log())


def test_padding_is_the_stated_value_and_never_what_an_earlier_request_left(site):
    client = site.connect()
    assert list(client.describe("reveal").inputs[0].shape) == [-1, 2, -1]
    for length in (16, 15, 9, 1):
        x = numpy.arange(100, 100 + 6 * length, dtype=numpy.int16).reshape(3, 2, length)
        expected = numpy.pad(x, [(0, 0), (0, 0), (0, 16 - length)], constant_values=-3)
        assert_array_equal(client.infer("reveal", {"x": x})["y"], expected, strict=True)


def test_an_output_of_frames_keeps_those_that_lie_wholly_in_the_request(site):
    client = site.connect()
    for length in (5, 7, 8, 39, 40):
        x = -numpy.random.default_rng(length).random((1, 1, length), numpy.float32)
        windows = numpy.lib.stride_tricks.sliding_window_view(x, 5, axis=2)[:, :, ::3]
        assert_array_equal(client.infer("frames", {"x": x})["y"], windows.max(3), strict=True)
    assert client.infer("frames", {"x": x[:, :, :4]})["y"].shape == (1, 1, 0)
    assert re.search(
        r'"frames-unstated" .* not padded.* "y" comes back as \[1,1,12\], not \[1,1,6\]',
        site.backend.log(),
    )


def test_padding_that_changes_the_answers_is_used_only_on_request(site):
    client, x = site.connect(), numpy.full((1, 7), 10, numpy.float32)
    assert_allclose(client.infer("mean", {"x": x})["y"], [[10]])
    assert_allclose(client.infer("mean-inexact", {"x": x})["y"], [[7]])
    log = site.backend.log()
    assert re.search(r'"mean" version 1 is not padded.* changes output "y".*exact: false', log)
    assert re.search(r'"mean-inexact" .* padded to 10 .*, 20 .* changes output "y"', log)


@pytest.mark.parametrize("center", ["none", "zeros", "reflect"])
def test_clips_of_unequal_lengths_get_the_frames_that_they_would_unpadded(site, center):
    dice, client = numpy.random.default_rng(0), site.connect()
    clips = [{"x": dice.integers(-9000, 9000, (1, n), "int16")} for n in range(64, 1601, 48)]
    answers = stage_together(site, f"clips-{center}", clips)
    for answer, clip in zip(answers, clips, strict=True):
        alone = client.infer(f"unpadded-{center}", clip)
        assert_allclose(answer["y"], alone["y"], atol=1e-5, strict=True)
    mean_batch = len(answers) / sum(1 / answer.receipt.batch_size for answer in answers)
    # Padding is silence, where a mirror would show the clip's end again.
    is_off = re.search(f'"clips-{center}" .* not padded.* changes output "y"', site.backend.log())
    assert bool(is_off) == (center == "reflect")
    assert mean_batch < 1.2 if is_off else mean_batch > 4


def test_padding_comes_before_input_stages_and_leaves_what_output_stages_found(site):
    client, levels = site.connect(), {"levels": numpy.int8([[9]])}
    for name in ("votes", "votes-biased"):
        assert client.infer(name, levels)["y.scores"].tolist() == [[6, 4, 2]]
    assert '"votes" version 1 is padded to 8' in site.backend.log()
    assert '"votes-biased" version 1 is not padded' in site.backend.log()
    client.infer("votes-trimmed", levels).assert_refused(Cause.MODEL_FAILED, "comes from a stage")
    client.infer("endless", levels).assert_refused(Cause.MODEL_FAILED, "of 40000000", "frames")


def test_lengths_that_cannot_be_padded_are_refused_by_name(site):
    client = site.connect()
    client.infer("masked", sentence(0)).assert_refused(Cause.BAD_REQUEST, "length of 0", "1 to 32")
    client.infer("masked", sentence(33)).assert_refused(Cause.TOO_LARGE, "of 33", "1 to 32")
    uneven = sentence(5) | {"mask": sentence(6)["mask"]}
    client.infer("masked", uneven).assert_refused(Cause.BAD_REQUEST, '"ids"', '"mask" [1,6]')
    swollen = {"x": numpy.ones((10, 5), numpy.float32)}
    client.infer("wide", swollen).assert_refused(Cause.TOO_LARGE, "80000 bytes", "request_bytes")
    assert client.infer("wide", {"x": numpy.ones((0, 3), numpy.float32)})["y"].shape == (0, 3)
    assert_as_if_alone(client.infer("masked", sentence(5)), sentence(5))


def test_settings_that_do_not_fit_the_model_keep_it_from_being_served(site):
    client = site.connect()
    for number, words in enumerate(MISTAKES.values()):
        client.infer(f"mistake{number}", sentence(5)).assert_refused(Cause.MODEL_FAILED, words)


def test_large_bodies_are_padded_and_checked_in_parts_and_may_end_meanwhile(new_site):
    site = new_site()
    site.remove_model("fashion")
    wide, _ = MODELS["wide"]
    site.add_model("wide", models.model(wide), settings="padding: {axis: L, buckets: [500]}")
    site.add_model("words", models.identity(DataType.STRING, ["N"]))
    client = site.start().connect()
    x = numpy.random.default_rng(1).random((1000, 3), numpy.float32)
    cancelled, served = (client.submit("wide", {"x": x}) for _ in range(2))
    client.cancel(cancelled)
    assert client.answer(cancelled).cause in (Cause.CANCELLED, Cause.OK)
    assert_array_equal(client.answer(served)["y"], -x, strict=True)

    words = numpy.array([b"%d" % number for number in range(30_000)], object)
    assert_array_equal(client.infer("words", {"x": words})["y"], words)
    cut = tensor_of(words)
    cut = Tensor(cut.type, cut.shape, cut.data[:-1])
    client.infer("words", {"x": cut}).assert_refused(Cause.BAD_REQUEST, "are not the strings")


def test_a_long_check_holds_up_neither_other_streams_nor_other_slices(new_site):
    site = new_site()
    site.gateway.config["threads"] = 1
    site.remove_model("fashion")
    site.add_model("words", models.identity(DataType.STRING, ["N", "M"]))
    site.add_device("both", "embb", "miot")
    client = site.start().connect("both")

    def faulty_at_its_end(request_id, strings, **fields):
        words = Tensor(DataType.STRING, (1, strings), bytes(4 * strings + 1))
        return infer_frame(request_id, "words", {"x": words}, **fields)

    long, same_stream, other_stream, other_slice = 1, 2, 3, 4
    first = faulty_at_its_end(long, 2_000_000, slice="embb", stream=1)
    client.send(first[:-1])
    client.send(  # in one TLS record, so that all four are complete at once
        first[-1:]
        + faulty_at_its_end(same_stream, 1, slice="embb", stream=1)
        + faulty_at_its_end(other_stream, 1, slice="embb", stream=2)
        + faulty_at_its_end(other_slice, 3000, slice="miot")
    )
    answers = [client.next_answer() for _ in range(4)]
    for answer in answers:
        answer.assert_refused(Cause.BAD_REQUEST, "are not the strings")
    assert [answer.id for answer in answers] == [other_stream, other_slice, long, same_stream]

    cancelled = faulty_at_its_end(5, 2_000_000, slice="miot", stream=1)
    client.send(cancelled[:-1])
    follower = faulty_at_its_end(6, 1, slice="miot", stream=1)
    client.send(cancelled[-1:] + follower + frame(id=5, cancel={}))
    client.answer(5).assert_refused(Cause.CANCELLED)
    client.answer(6).assert_refused(Cause.BAD_REQUEST, "are not the strings")

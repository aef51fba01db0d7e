"""The picture stage, against Pillow, and without antialiasing against ONNX Runtime's Resize."""

import io
import itertools
import struct
import zlib

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from tests.e2e.staging import stage_together
from tests.harness import models
from tests.harness.programs import run
from tests.harness.references import input_stage, run_graph
from tests.harness.tensors import DTYPES
from tests.harness.wire import Cause, DataType

WIDTH, HEIGHT = 40, 30
PIXELS = ["N", HEIGHT, WIDTH, 3]
PLANES = ["N", 3, HEIGHT, WIDTH]
FREE = ["N", "C", "H", "W"]
SIZE = {"width": WIDTH, "height": HEIGHT}
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
CAFFE = {"channels": "bgr", "scale": 1, "mean": [103.9, 116.8, 123.7]}
MODELS = {
    "plain": (DataType.UINT8, PIXELS, {}),
    "grey": (DataType.UINT8, ["N", HEIGHT, WIDTH], {"filter": "nearest", "max_megapixels": 0.5}),
    "timm": (
        DataType.FP32,
        PLANES,
        {"resize": "crop", "shorter_side": 45, "filter": "bicubic"} | IMAGENET,
    ),
    "caffe": (DataType.FP64, FREE, {"layout": "NHWC", "resize": "crop"} | SIZE | CAFFE),
    "boxed": (DataType.FP16, FREE, {"resize": "letterbox"} | SIZE),
    "linear": (DataType.UINT8, PLANES, {"antialias": False}),
    "cubic": (DataType.UINT8, PLANES, {"antialias": False, "filter": "bicubic"}),
}
MISTAKES = {
    "vector": (DataType.FP32, ["N", 784], {}, "is FP32 [784]"),
    "layout": (DataType.FP32, PLANES, {"layout": "NHWC"}, "needs NHWC with 1 or 3 channels"),
    "no-width": (DataType.FP32, FREE, {"height": 8}, 'choose one with "width:"'),
    "width": (DataType.FP32, PLANES, {"width": 41}, "the model takes 40"),
    "channels": (DataType.FP32, PLANES, {"channels": "grey"}, "takes 3 channels"),
    "no-crop": (DataType.FP32, PLANES, {"shorter_side": 45}, 'only with "resize: crop"'),
    "two-means": (DataType.FP32, PLANES, {"mean": [0.5, 0.5]}, "one for each channel (3)"),
    "large-mean": (DataType.FP32, PLANES, {"mean": 127.5}, 'add "scale: 1"'),
    "byte-mean": (DataType.UINT8, PLANES, {"mean": 0.5}, "UINT8 gets 0 to 255"),
}
# Larger and smaller than the input, the same, and of extreme proportions.
SIZES = [(211, 97), (64, 113), (WIDTH, HEIGHT), (13, 17), (1, 1), (300, 2), (1, 90)]
ORIENTATION = 0x0112
# The first column and row of each pass of an interlaced PNG file, and its steps across and down.
ADAM7 = [
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
]


@pytest.fixture(scope="module")
def site(new_site):
    site = new_site()
    for name, (data_type, shape, keys, *_) in (MODELS | MISTAKES).items():
        settings = input_stage("picture", keys)
        site.add_model(name, models.identity(data_type, shape), settings=settings)
    return site.start()


@pytest.fixture(scope="module")
def client(site):
    return site.connect()


def noise(width=WIDTH, height=HEIGHT, low=0, high=256):
    dice = numpy.random.default_rng(width)
    return Image.fromarray(dice.integers(low, high, (height, width, 4), numpy.uint8)).convert("RGB")


def encoded(picture, format_name="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format_name, **options)
    return file.getvalue()


def upright(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA").convert("RGB")


def strings(*files):
    return {"x": numpy.array(files, object)}


def prepared(client, model, *files):
    return client.infer(model, strings(*files))["y"]


def resized(picture, width, height, resample=Image.Resampling.BILINEAR):
    """Pillow rounds after each axis, and which comes first depends on its version and the sizes."""
    return picture.resize((width, picture.height), resample).resize((width, height), resample)


def centre(picture):
    """As torchvision's CenterCrop."""
    left, top = round((picture.width - WIDTH) / 2), round((picture.height - HEIGHT) / 2)
    return numpy.array(picture.crop((left, top, left + WIDTH, top + HEIGHT)))


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(width, height, bits, colour_type, rows, interlaced=False, extra=b""):
    """For the kinds that Pillow reads but does not write."""
    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, interlaced)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    chunks = [chunk(b"IHDR", header), extra, chunk(b"IDAT", pixels), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def claiming(jpeg, width, height):
    stated = struct.pack(">BHH", 8, HEIGHT, WIDTH)
    assert jpeg.count(stated) == 1
    return jpeg.replace(stated, struct.pack(">BHH", 8, height, width))


def test_devices_see_one_string_for_each_row(client):
    (spec,) = client.describe("timm").inputs
    assert (spec.type, list(spec.shape)) == (DataType.STRING, [-1])


def test_each_kind_of_file_decodes_as_in_pillow(client):
    picture = noise()
    clear = picture.copy()
    clear.putalpha(noise(WIDTH + 1).convert("L").crop((0, 0, WIDTH, HEIGHT)))
    files = [encoded(clear.convert(mode)) for mode in ("RGB", "RGBA", "L", "LA", "1")]
    files += [encoded(picture.quantize(2**bits), bits=bits, transparency=1) for bits in (1, 4, 8)]
    for mode, progressive in itertools.product(("RGB", "L", "CMYK"), (False, True)):
        files.append(encoded(picture.convert(mode), "JPEG", progressive=progressive))
    inks = Image.frombytes("CMYK", clear.size, clear.tobytes())
    files.append(encoded(inks, "JPEG"))
    files += [encoded(picture, "JPEG", subsampling=kind) for kind in ("4:4:4", "4:2:2")]
    files.append(encoded(picture, "JPEG", keep_rgb=True, restart_marker_blocks=2))
    files += [encoded(picture, kind) + b"what a phone appends" for kind in ("JPEG", "PNG")]
    for (colour_type, channels), bits in itertools.product({2: 3, 4: 2, 6: 4}.items(), (8, 16)):
        levels = numpy.random.default_rng(bits).integers(0, 2**bits, (HEIGHT, WIDTH, channels))
        levels = levels.astype(f">u{bits // 8}")
        passes = [row for x, y, across, down in ADAM7 for row in levels[y::down, x::across]]
        files.append(png(WIDTH, HEIGHT, bits, colour_type, levels))
        files.append(png(WIDTH, HEIGHT, bits, colour_type, passes, interlaced=True))
    for colour_type, bits in itertools.product((0, 3), (1, 2, 4, 8)):
        palette = chunk(b"PLTE", picture.tobytes()[: 3 * 2**bits]) if colour_type else b""
        codes = numpy.unpackbits(numpy.array(picture)[..., :1], axis=2, count=bits)
        rows = [row for x, y, across, down in ADAM7 for row in codes[y::down, x::across]]
        files.append(
            png(WIDTH, HEIGHT, bits, colour_type, map(numpy.packbits, rows), True, palette)
        )
    for file in files:
        assert_array_equal(prepared(client, "plain", file)[0], upright(file))
        assert_array_equal(prepared(client, "grey", file)[0], upright(file).convert("L"))


def test_16_bit_grey_is_scaled_where_pillow_would_clip_it(client):
    levels = numpy.random.default_rng(2).integers(0, 2**16, (HEIGHT, WIDTH), numpy.uint16)
    assert_array_equal(prepared(client, "grey", encoded(Image.fromarray(levels)))[0], levels >> 8)


def test_text_in_a_png_file_is_not_even_inflated(client):
    text = chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(10_000_000)))
    file = png(WIDTH, HEIGHT, 8, 2, numpy.array(noise()), extra=text * 20)
    assert_array_equal(prepared(client, "plain", file)[0], noise())


def as_timm(picture):
    shorter = min(picture.size)
    width, height = (int(45 * side / shorter) for side in picture.size)
    levels = centre(resized(picture, width, height, Image.Resampling.BICUBIC))
    return ((levels / 255 - IMAGENET["mean"]) / IMAGENET["std"]).transpose(2, 0, 1)


def as_caffe(picture):
    width = max(WIDTH, picture.width * HEIGHT // picture.height)
    height = max(HEIGHT, picture.height * WIDTH // picture.width)
    return centre(resized(picture, width, height))[..., ::-1] - CAFFE["mean"]


def as_letterbox(picture):
    scale = min(WIDTH / picture.width, HEIGHT / picture.height)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    box = Image.new("RGB", (WIDTH, HEIGHT), (114, 114, 114))
    box.paste(resized(picture, width, height), ((WIDTH - width) // 2, (HEIGHT - height) // 2))
    return numpy.array(box).transpose(2, 0, 1) / 255


REFERENCES = {
    "plain": lambda picture: resized(picture, WIDTH, HEIGHT),
    "grey": lambda picture: resized(picture.convert("L"), WIDTH, HEIGHT, Image.Resampling.NEAREST),
    "timm": as_timm,
    "caffe": as_caffe,
    "boxed": as_letterbox,
}


@pytest.mark.parametrize("model", REFERENCES)
def test_pictures_are_fitted_as_with_pillow(client, model):
    pictures = [noise(*size) for size in SIZES]
    expected = numpy.array([REFERENCES[model](picture) for picture in pictures])
    rows = prepared(client, model, *map(encoded, pictures))
    assert_allclose(rows, expected.astype(DTYPES[MODELS[model][0]]), rtol=1e-6, strict=True)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG"])
@pytest.mark.parametrize("model", ["timm", "boxed"])
def test_exif_sets_a_picture_upright(client, model, format_name):
    exif = Image.Exif()
    for orientation, exif.endian in zip(range(10), itertools.cycle("<>")):
        exif[ORIENTATION] = orientation
        file = encoded(noise(101, 58, low=64, high=192), format_name, exif=exif)
        # A turned picture is resized along its other axis first, and so rounded differently.
        level = 1.1 / 255 / min(MODELS[model][2].get("std", [1]))
        assert_allclose(
            prepared(client, model, file)[0], REFERENCES[model](upright(file)), atol=level
        )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_without_antialiasing_only_neighbours_count(client, mode):
    for width, height in SIZES:
        picture = noise(width, height, low=64, high=192)
        (expected,) = run_graph(
            f"""(float[1,3,H,W] x, int64[4] sizes) => (float[1,3,{HEIGHT},{WIDTH}] y) {{
                y = Resize <mode = "{mode}"> (x, , , sizes) }}""",
            x=numpy.array(picture, numpy.float32).transpose(2, 0, 1)[None],
            sizes=numpy.array([1, *PLANES[1:]]),
        )
        assert_allclose(prepared(client, mode, encoded(picture)), expected, atol=1.2)


def test_a_bad_picture_fails_alone_with_its_cause(site):
    jpeg, progressive = (encoded(noise(), "JPEG", progressive=each) for each in (False, True))
    damaged = bytearray(encoded(noise()))
    damaged[-100] ^= 1
    row = numpy.zeros((1, 8), numpy.uint8)
    cases = {
        b"": "0 bytes that are neither",
        encoded(noise(), "GIF"): "expected a JPEG or PNG file",
        jpeg[:-200]: "the JPEG file is truncated",
        progressive[:-200]: "the JPEG file is truncated",
        encoded(noise())[:-200]: "the PNG file is truncated",
        bytes(damaged): "cannot decode the PNG file",
        claiming(jpeg, 65000, 65000): "at most 64 megapixels, got 65000 x 65000",
        claiming(jpeg, 8000, 8000): "premature end",
        claiming(progressive, 8000, 8000): "premature end",
        png(2**31 - 1, 2**31 - 1, 16, 6, row): "at most 65535 pixels a side",
        png(65000, 65000, 16, 6, row): "at most 64 megapixels",
        png(60_000_000, 1, 8, 0, row): "at most 65535 pixels a side",
        png(8000, 8000, 16, 6, row, interlaced=True): "cannot decode the PNG file",
    }
    files = [each for bad in cases for each in (jpeg, bad)]
    answers = stage_together(site, "plain", [strings(file) for file in files])
    for good, bad, words in zip(answers[::2], answers[1::2], cases.values(), strict=True):
        assert_array_equal(good["y"][0], upright(jpeg))
        bad.assert_refused(Cause.BAD_REQUEST, words)
    assert max(good.receipt.batch_size for good in answers[::2]) > 1


def test_a_model_may_lower_the_limit(client):
    answer = client.infer("grey", strings(encoded(Image.new("L", (1000, 501)))))
    answer.assert_refused(Cause.BAD_REQUEST, "at most 0.5 megapixels, got 1000 x 501")


def test_infer_leaves_the_work_to_the_stage(site, tmp_path):
    path = tmp_path / "photo.jpg"
    noise(211, 97).save(path)
    run("offramp", "infer", "--device", site.device_file(), "timm", path, "--out", tmp_path)
    assert_allclose(numpy.load(tmp_path / "y.npy")[0], as_timm(Image.open(path)), rtol=1e-6)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named(client, name):
    answer = client.infer(name, strings(encoded(noise())))
    answer.assert_refused(Cause.MODEL_FAILED, "model.yaml:", MISTAKES[name][-1])

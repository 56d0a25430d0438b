"""`mx.image`'s functions and `vision.transforms`. Literals were printed by MXNet 1.9.1."""

import io
import random

import numpy as np
import pytest
from hybrid.gluon.data.vision import transforms
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import hybrid as mx
from hybrid import image, nd


def encoded(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


@pytest.fixture
def photo(rng):
    return nd.array(rng.integers(0, 256, (20, 30, 3)), dtype="uint8")


@pytest.mark.parametrize(
    ("picture", "rgb"),
    [
        (Image.new("L", (3, 2), 90), [90] * 3),
        (Image.new("LA", (3, 2), (90, 128)), [90] * 3),
        (Image.new("I;16", (3, 2), 90 * 256 + 7), [90] * 3),
        (Image.new("RGBA", (3, 2), (200, 100, 50, 0)), [200, 100, 50]),
        (Image.new("RGB", (3, 2), (200, 100, 50)).quantize(), [200, 100, 50]),
    ],
)
def test_every_mode_is_read_as_rgb(picture, rgb):
    data = encoded(picture)
    assert image.imdecode(data).asnumpy().tolist() == [[rgb] * 3] * 2
    assert image.imdecode(np.frombuffer(data, "uint8"), to_rgb=False)[0, 0, 2] == rgb[0]
    assert image.imdecode(data, flag=0).shape == (2, 3, 1)


def test_exif_rotation_is_ignored():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert image.imdecode(encoded(Image.new("RGB", (3, 2)), "JPEG", exif=exif)).shape == (2, 3, 3)


def test_bad_files_are_refused_by_name(tmp_path, photo):
    jpeg = encoded(Image.fromarray(photo.asnumpy()), "JPEG")
    size = jpeg.index(b"\xff\xc0") + 5
    huge = jpeg[:size] + b"\xff\x00\xff\x00" + jpeg[size + 4 :]
    with pytest.raises(mx.MXNetError, match=r"no file .*a\.jpg"):
        image.imread(tmp_path / "a.jpg")
    for contents in (b"", b"<html>", jpeg[:-200], huge):
        (tmp_path / "a.jpg").write_bytes(contents)
        with pytest.raises(mx.MXNetError, match=r"a\.jpg (is not an image|cannot be decoded)"):
            image.imread(tmp_path / "a.jpg")


def test_crops_give_their_boxes(photo):
    random.seed(0)
    assert image.center_crop(photo, (8, 5))[1] == (11, 7, 8, 5)
    enlarged, box = image.center_crop(photo, (40, 40))
    assert (enlarged.shape, box) == ((40, 40, 3), (5, 0, 20, 20))
    assert image.resize_short(photo, 11).shape == (11, 16, 3)
    for _ in range(20):
        part, (x, y, w, h) = image.random_crop(photo, (7, 4))
        assert_array_equal(part.asnumpy(), photo.asnumpy()[y : y + h, x : x + w])
        part, (x, y, w, h) = image.random_size_crop(photo, (6, 5), (0.2, 0.3), (1, 2))
        assert part.shape == (5, 6, 3) and 100 < w * h < 200 and h <= w


@pytest.mark.parametrize(
    ("kind", "row"), [(0, [7, 7]), (1, [1, 1]), (2, [2, 1]), (3, [2, 3]), (4, [3, 2])]
)
def test_borders(kind, row):
    padded = image.copyMakeBorder(nd.array([[[1], [2], [3]]]), 0, 0, 2, 0, type=kind, value=7)
    assert padded.asnumpy().ravel().tolist() == [*row, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.2177, 1.451, 3.2716, 1.1483, 3.549, 2.6172]),
        ({"zoom_in": True}, [0.5709, 1.8509, 3.315, 1.685, 3.1491, 4.0423]),
        ({"zoom_out": True}, [0.0, 1.1235, 0.7515, 0.2309, 2.8777, 0.0]),
    ],
)
def test_rotation(options, expected):
    rotated = transforms.Rotate(30, **options)(nd.arange(6).reshape(1, 2, 3))
    assert_allclose(rotated.asnumpy().ravel(), expected, atol=1e-4)


def test_a_pipeline_is_the_same_hybridized(photo):
    steps = [
        transforms.RandomResizedCrop(12),
        transforms.RandomApply([transforms.CenterCrop(12)]),
        transforms.CropResize(1, 1, 10, 9, size=8),
        transforms.Cast(),
        transforms.RandomFlipLeftRight(),
        transforms.RandomBrightness(0.3),
        transforms.RandomHue(0.1),
        transforms.ToTensor(),
        transforms.Normalize((0.4, 0.5, 0.6), 0.2),
        transforms.RandomRotation((-10, 10)),
    ]
    pipeline, results = transforms.Compose(steps), []
    for hybridize in (False, True):
        pipeline.hybridize(hybridize)
        random.seed(0), np.random.seed(0), mx.random.seed(0)
        results.append(pipeline(photo).asnumpy())
    assert (results[0].shape, len(pipeline[:3])) == ((3, 8, 8), 3)
    assert_allclose(*results, atol=1e-4)


@pytest.mark.parametrize(
    ("augmenter", "expected"),
    [
        (image.BrightnessJitterAug(0.5), [6.344, 63.436, 126.873, 161.763, 1.903, 44.405]),
        (image.ContrastJitterAug(0.5), [37.51, 94.602, 158.039, 192.929, 33.069, 75.572]),
        (image.SaturationJitterAug(0.5), [37.236, 94.329, 157.765, 193.202, 33.343, 75.845]),
        (image.HueJitterAug(0.5), [112.991, 37.324, 252.791, 146.856, 109.619, -195.57]),
        (image.RandomGrayAug(1), [88.1] * 3 + [60.61] * 3),
    ],
)
def test_colour_augmenters(augmenter, expected):
    random.seed(1)
    result = augmenter(nd.array([[[10, 100, 200], [255, 3, 70]]]))
    assert_allclose(result.asnumpy().ravel(), expected, atol=1e-3)


@pytest.mark.parametrize(
    "augmenter",
    [image.DetRandomCropAug(), image.DetRandomPadAug(), image.DetHorizontalFlipAug(0.5)],
)
def test_boxes_follow_their_pixels(augmenter):
    random.seed(0)
    canvas = nd.zeros((40, 50, 3), dtype="uint8")
    canvas[8:24, 5:25] = 255
    seen = set()
    for _ in range(20):
        moved, ((kind, *box),) = augmenter(canvas, np.array([[7, 0.1, 0.2, 0.5, 0.6]]))
        ys, xs = np.nonzero(moved.asnumpy()[:, :, 0] == 255)
        corners = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1
        assert_allclose(box * np.tile(moved.shape[1::-1], 2), corners, atol=1e-6)
        seen.add((kind, *corners))
    assert len(seen) > 1
    assert augmenter(canvas, np.zeros((0, 5)))[1].shape == (0, 5)

"""Small Darknet networks. Sections are written on one line each, with spaces between options."""

import math
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hybrid as mx
from model_zoo.darknet import DarknetError, load_darknet

HEIGHT, WIDTH = 32, 48
STEM = "convolutional filters=8 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky"
OUTPUT = "convolutional filters=14 size=1 activation=linear"
YOLO = "yolo classes=2 num=3 mask=0,2 anchors=4,6,9,9,14,8"
STEM_SHAPE = (8, 3, 3, 3, True)  # A convolution's weights, and whether it is normalized.

# Each has its sections after the stem, and the shapes of their convolutions.
NETWORKS = {
    "two scales": (
        [
            "maxpool size=2 stride=2",
            "convolutional filters=8 size=3 pad=1 groups=4 batch_normalize=1 activation=mish",
            "shortcut from=-2 activation=linear",
            "dropout probability=.3",
            OUTPUT,
            f"{YOLO} scale_x_y=1.2",
            "route layers=-3",
            "upsample stride=2",
            "route layers=-1,0",
            OUTPUT,
            YOLO,
        ],
        [(8, 2, 3, 3, True), (14, 8, 1, 1, False), (14, 16, 1, 1, False)],
    ),
    "pools and groups": (
        [
            "route layers=-1 groups=2 group_id=1",
            "maxpool size=2 stride=1",
            "maxpool size=5 stride=1",
            "maxpool size=3 stride=2",
            "convolutional filters=4 size=3 padding=1 activation=swish",
            OUTPUT,
            YOLO,
        ],
        [(4, 4, 3, 3, False), (14, 4, 1, 1, False)],
    ),
    "unequal shortcuts": (
        [
            "convolutional filters=4 size=1 activation=tanh",
            "shortcut from=-2 activation=leaky",
            "convolutional filters=6 size=1 activation=relu",
            "shortcut from=-2 activation=linear",
            OUTPUT,
            YOLO,
        ],
        [(4, 8, 1, 1, False), (6, 4, 1, 1, False), (14, 6, 1, 1, False)],
    ),
    "new coordinates": (
        ["convolutional filters=14 size=1 activation=logistic", f"{YOLO} new_coords=1 scale_x_y=2"],
        [(14, 8, 1, 1, False)],
    ),
    "version 2": (
        ["reorg stride=2", OUTPUT, "region classes=2 num=2 softmax=1 anchors=1.5,2,3,1.25"],
        [(14, 32, 1, 1, False)],
    ),
}


def write(folder, sections, shapes, version=(0, 2, 5)):
    """Write net.cfg and net.weights. The stem is on lines 5 to 11."""
    lines = []
    for section in (f"net height={HEIGHT} width={WIDTH} channels=3", STEM, *sections):
        kind, *options = section.split()
        lines += [f"[{kind}]", *options]
    (folder / "net.cfg").write_text("\n".join(lines) + "\n")
    random, parts = np.random.RandomState(0), []
    for *shape, normalized in (STEM_SHAPE, *shapes):
        ranges = [(-0.5, 0.5)] + [(0.5, 1.5), (-0.3, 0.3), (0.2, 1)] * normalized
        parts += [random.uniform(*limits, shape[0]) for limits in ranges]
        parts.append(random.normal(0, math.prod(shape[1:]) ** -0.5, math.prod(shape)))
    header = struct.pack("<3i", *version) + bytes(8 if version >= (0, 2) else 4)
    (folder / "net.weights").write_bytes(header + np.concatenate(parts).astype("<f4").tobytes())
    return folder / "net.cfg"


def image():
    return np.random.RandomState(1).uniform(0, 1, (1, 3, HEIGHT, WIDTH)).astype(np.float32)


# The two best rows from OpenCV 4.8.1, with no suppression: class, score and corners.
BEST = {
    "two scales": [
        [0.0, 0.4667, 26.6642, 25.3253, 33.7855, 35.984],
        [1.0, 0.4283, 15.1495, 7.7036, 18.0818, 35.8496],
    ],
    "pools and groups": [
        [0.0, 0.3059, -2.9419, -0.2169, 7.3327, 11.4713],
        [0.0, 0.3056, -3.1078, 7.8379, 7.4469, 19.4509],
    ],
    "unequal shortcuts": [
        [0.0, 0.2973, 0.7992, 14.0222, 16.6853, 19.9774],
        [0.0, 0.2966, 20.9659, 27.966, 36.5193, 34.0388],
    ],
    "new coordinates": [
        [1.0, 0.5948, 7.8903, 3.5617, 19.1209, 11.4554],
        [1.0, 0.594, 13.6272, -0.3506, 25.2979, 7.2614],
    ],
    "version 2": [
        [0.0, 0.4034, 8.4781, 8.1848, 21.3283, 8.7975],
        [0.0, 0.3992, 23.6102, 24.089, 37.8094, 25.0697],
    ],
}


def rows(net, x, ctx=None):
    return np.concatenate([part.asnumpy() for part in net(mx.nd.array(x, ctx))], axis=2)


@pytest.fixture
def cfg(tmp_path):
    return write(tmp_path, *NETWORKS["two scales"])


@pytest.mark.parametrize("name", NETWORKS)
def test_best_boxes_are_opencvs(tmp_path, name, hybridize):
    net = load_darknet(write(tmp_path, *NETWORKS[name]))
    net.hybridize(hybridize)
    net.set_nms(1.0)
    found = rows(net, image())
    assert (found.shape, net.input_size) == ((1, 100, 6), (HEIGHT, WIDTH))
    np.testing.assert_allclose(found[0, :2], BEST[name], atol=2e-4)


def test_weights_go_to_the_context(cfg, ctx):
    found = rows(load_darknet(cfg, ctx=ctx), image(), ctx)
    np.testing.assert_allclose(found[0, 0], BEST["two scales"][0], atol=2e-4)


def test_early_header_has_a_shorter_count(tmp_path):
    cfg = write(tmp_path, *NETWORKS["version 2"], version=(0, 1, 0))
    np.testing.assert_allclose(
        rows(load_darknet(cfg), image())[0, 0], BEST["version 2"][0], atol=2e-4
    )


@pytest.mark.parametrize("name", ["two scales", "pools and groups", "version 2"])
def test_any_image_size_gives_boxes_around_the_image(tmp_path, name):
    net = load_darknet(write(tmp_path, *NETWORKS[name]))

    @settings(max_examples=8)
    @given(st.integers(17, 70), st.integers(17, 70))
    def check(height, width):
        found = rows(net, np.random.default_rng(0).uniform(size=(2, 3, height, width)))
        kept = found[found[..., 0] >= 0]
        centres = (kept[:, 2:4] + kept[:, 4:]) / 2
        assert len(kept) and (centres > -1).all() and (centres < (width + 4, height + 4)).all()

    check()


def test_training_returns_the_maps_of_the_heads(cfg):
    net = load_darknet(cfg)
    with mx.autograd.record():
        maps = net(mx.nd.array(image()))
    mx.autograd.backward(maps)
    assert [x.shape for x in maps] == [(1, 14, 8, 12), (1, 14, 16, 24)]
    assert net.layers[0].conv.weight.grad().abs().sum().asscalar() > 0


def test_comments_spaces_and_windows_line_ends_change_nothing(cfg):
    expected = rows(load_darknet(cfg), image())
    text = cfg.read_text().replace("=", " = ").replace(",", ",  ").replace("\n", " # x\r\n; y\r\n")
    cfg.write_bytes(text.encode("utf-8-sig"))
    assert np.array_equal(rows(load_darknet(cfg), image()), expected)


def test_class_names(cfg):
    assert load_darknet(cfg).classes == ["0", "1"]
    cfg.with_name("other.names").write_text("a\nb\nc\n")
    cfg.with_name("pets.names").write_text("cat\r\n\r\nguinea pig\r\n")
    assert load_darknet(cfg).classes == ["cat", "guinea pig"]
    assert load_darknet(cfg, names=["x", "y"]).classes == ["x", "y"]
    with pytest.raises(DarknetError, match=r"other\.names has 3 names, but .*net\.cfg has 2"):
        load_darknet(cfg, names=cfg.with_name("other.names"))


def test_weights_of_another_name_are_taken_only_if_alone(cfg):
    cfg.with_suffix(".weights").rename(cfg.with_name("best.weights"))
    assert load_darknet(cfg).num_classes == 2
    cfg.with_name("last.weights").touch()
    with pytest.raises(DarknetError, match=r"no .*net\.weights.*best\.weights, last\.weights"):
        load_darknet(cfg)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-4], "is truncated"),
        (lambda data: b"", "is truncated"),
        (lambda data: data + bytes(4), "is for another network"),
        (lambda data: b"<!DOCTYPE html>" + data, "does not have the header"),
        (lambda data: data[:-4] + struct.pack("<f", math.nan), "is damaged"),
    ],
)
def test_bad_weights_are_named(cfg, damage, message):
    weights = cfg.with_suffix(".weights")
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(DarknetError, match=rf"net\.weights {message}"):
        load_darknet(cfg)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("lstm output=3", r"line 12: \[lstm\] is not supported"),
        ("convolutional size=3 xnor=1", "line 14: .*xnor=1 is not supported"),
        ("convolutional activation=stair", "line 13: .*activation=stair is not supported"),
        ("convolutional filters=many", "line 13: .*filters=many"),
        ("convolutional stride=0", "line 13: .*stride=0"),
        ("convolutional filters=6 groups=3", "line 14: .*groups=3 must divide 8"),
        ("convolutional size=99", "line 12: .*larger than its input of 8x16x24"),
        ("route layers=-2", "line 13: .*layer -2"),
        ("route", "line 12: .*needs layers="),
        ("route layers=0 groups=3", r"line 14: .*from \[8\] channels"),
        ("upsample stride", "line 13: expected"),
        (YOLO, "line 12: .*filters=14, not 8"),
        ("yolo num=1 anchors=1,2 mask=1", "line 15: .*mask=1"),
        ("avgpool", "is not a detector"),
    ],
)
def test_bad_cfg_is_named_with_its_line(tmp_path, section, message):
    with pytest.raises(DarknetError, match=rf"net\.cfg,? {message}"):
        load_darknet(write(tmp_path, [section], []))


def test_huge_network_is_refused_before_any_allocation(tmp_path):
    cfg = write(tmp_path, [f"convolutional filters={10**12}", OUTPUT, YOLO], [])
    with pytest.raises(DarknetError, match="truncated"):
        load_darknet(cfg)


def test_files_that_are_no_cfg(cfg):
    with pytest.raises(DarknetError, match=r"net\.weights is not a text file"):
        load_darknet(cfg.with_suffix(".weights"))
    with pytest.raises(DarknetError, match=r"cannot read .*absent\.cfg"):
        load_darknet(cfg.with_name("absent.cfg"))


def test_activations_and_average_pooling_follow_their_formulas(tmp_path):
    x = np.linspace(-7, 7, 16, dtype=np.float32).reshape(1, 8, 1, 2)
    formulas = {
        "elu": np.where(x > 0, x, np.expm1(x)),
        "gelu": x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
        "hardtan": x.clip(-1, 1),
        "loggy": np.tanh(x / 2),
        "ramp": np.where(x > 0, 1.1 * x, 0.1 * x),
        "relie": np.maximum(x, 0.01 * x),
        "relu6": x.clip(0, 6),
        "selu": 1.0507 * np.where(x > 0, x, 1.6732 * np.expm1(x)),
    }
    sections = [f"shortcut from=0 activation={name}" for name in formulas]
    net = load_darknet(
        write(tmp_path, [*sections, "avgpool", OUTPUT, YOLO], [(14, 8, 1, 1, False)])
    )
    half = mx.nd.array(x / 2)
    for layer, expected in zip(net.layers[1:], formulas.values(), strict=False):
        np.testing.assert_allclose(layer(half, half).asnumpy(), expected, atol=1e-3)
    pooled = net.layers[-3](mx.nd.array(x)).asnumpy()
    np.testing.assert_allclose(pooled, x.mean(axis=(2, 3), keepdims=True), atol=1e-6)

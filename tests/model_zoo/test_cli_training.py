"""`hybrid-zoo train`, `eval`, `detect` and `list`."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from labelled import blocks, lay_out, photo, voc, write
from numpy.testing import assert_allclose
from PIL import Image
from typer.testing import CliRunner

import hybrid as mx
import model_zoo
from model_zoo.cli import app
from model_zoo.training.loop import Loop

SHARED = Path(__file__).parents[3] / "shared"
DARKNET = SHARED / "legacy_models" / "yolo_fastest_darknet"
SMALL = "--backbone", "tiny", "--size", 32, "--batch-size", 4, "--ctx", "cpu"

needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared")


def invoke(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


def as_json(*args):
    result = invoke(*args, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(autouse=True)
def in_an_empty_folder_on_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(mx, "num_gpus", lambda: 0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return blocks(tmp_path_factory.mktemp("blocks"), count=14, empty=2)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    result = invoke(
        "train", "ssd", "--data", data, "--out", out, *SMALL, "--epochs", 40, "--lr", 4e-3
    )
    assert result.exit_code == 0, result.stderr
    assert "epoch 40" in result.stdout and "0:00 left" in result.stdout
    return out


def dog_photo(path, mode="RGB", turned=False):
    """Upright, it is 128x64 with a dog at (32, 16, 96, 48)."""
    image, exif = Image.new("RGB", (128, 64)), Image.Exif()
    image.paste("lime", (32, 16, 96, 48))
    if turned:
        image, exif[0x0112] = image.rotate(90, expand=True), 6
    image.convert(mode).save(path, exif=exif)
    return path


def test_eval_gives_map_and_ap_per_class(run, data):
    scores = as_json("eval", run, "--data", data)
    assert (scores["split"], scores["images"], list(scores["ap"])) == ("val", 4, ["cat", "dog"])
    assert scores["map50"] >= 0.75
    assert scores["map"] == pytest.approx(np.mean(list(scores["ap"].values())))
    table = invoke("eval", run, "--data", data, "--split", "train").stdout
    assert "dog" in table and "images 16" in table


def test_untidy_data_trains_with_one_warning_and_is_scored_on_the_photos_held_out():
    modes = {"0.png": "L", "1.png": "P", "2.png": "RGBA", "3.JPG": "CMYK", "4.jpg": "RGB"}
    objects = [("Dog", -1, -1, 20.5, 10), ("CAT", 30, 5, 90, 20), ("dog", 5, 5, 5, 9)]
    for number, (name, mode) in enumerate(modes.items()):
        photo(Path("cells", name), mode=mode)
        text = voc(objects[: number + 1] if number < 3 else [], size=None)
        write(Path("cells", f"{number}.xml"), "\ufeff" + text.replace("\n", "\r\n\r\n"))
    result = invoke("train", "ssd", "--data", "cells", "--out", "run", *SMALL, "--epochs", 1)
    assert result.exit_code == 0
    assert result.stderr.count("warning") == 1 and "2.xml" in result.stderr
    assert as_json("eval", "run", "--data", "cells")["split"] == "val"
    lay_out(Path("new"), {"a.jpg": None, "a.xml": voc(), "b.jpg": None, "b.xml": voc()})
    assert as_json("eval", "run", "--data", "new")["images"] == 2


def test_detect_gives_boxes_in_the_upright_photos_pixels(run):
    photos = dog_photo("a.png", "P"), dog_photo("b.JPG", "CMYK"), dog_photo("c.jpg", turned=True)
    found = as_json("detect", run, *photos)
    assert list(found) == ["a.png", "b.JPG", "c.jpg"]
    for best, *_ in found.values():
        assert list(best) == ["class_id", "class", "score", "box"]
        assert (best["class_id"], best["class"]) == (1, "dog")
        assert_allclose(best["box"], (32, 16, 96, 48), atol=12)
    assert as_json("detect", run, "a.png", "--threshold", 1) == {"a.png": []}
    assert not Path("detections").exists()


def test_detect_draws_and_never_replaces_its_input(run):
    before = Path(dog_photo("a.png")).read_bytes()
    assert "dog" in invoke("detect", run, "a.png").stdout
    invoke("detect", run, "a.png", "--out", ".")
    assert Path("a.png").read_bytes() == before
    for drawn in map(Image.open, ("detections/a.png", "a-2.png")):
        assert drawn.size == (128, 64) and len(drawn.getcolors(9999)) > 2


def test_detect_names_a_bad_photo_and_goes_on(run):
    result = invoke("detect", run, "gone.jpg", dog_photo("a.png"), "--json")
    assert (result.exit_code, list(json.loads(result.stdout))) == (1, ["a.png"])
    assert "gone.jpg" in result.stderr


def test_detect_takes_a_zoo_name_with_weights():
    name = "ssd_300_mobilenet0.25_custom"
    net = model_zoo.get_model(name, classes=["cat", "dog"], pretrained_base=False)
    net.initialize(mx.init.Zero())
    net(mx.nd.zeros((1, 3, 64, 64)))
    net.class_predictors[5].predictor.bias.data()[2] = 9  # The dog, at the first coarse anchor.
    net.save_params("dog.params")
    Image.new("RGB", (600, 600)).save("a.png")
    found = as_json("detect", name, "a.png", "--weights", "dog.params", "--classes", "cat,dog")
    assert (found["a.png"][0]["class"], found["a.png"][0]["box"]) == ("dog", [39, 39, 561, 561])


@pytest.mark.parametrize(
    ("family", "metric"), [("ladder", "error"), ("ladder_autoencoder", "reconstruction")]
)
def test_a_ladder_trains_and_evaluates_but_does_not_detect(family, metric, rng):
    for name, number in np.ndindex(2, 10):
        Path("digits", str(name)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (6, 6), np.uint8)).save(f"digits/{name}/{number}.png")
    options = "--data", "digits", "--out", "run", "--epochs", 2, "--batch-size", 12
    assert f"best validation {metric}" in invoke("train", family, *options).stdout
    assert Path("run/predictions.png").exists()
    assert 0 <= as_json("eval", "run", "--data", "digits")[metric] <= 1
    assert metric in invoke("eval", "run", "--data", "digits").stdout
    assert "is not a detector" in invoke("detect", "run", "digits/0/0.png").stderr


def test_ctrl_c_says_how_to_go_on(data, monkeypatch):
    def step(self, batch, step=Loop._step):
        signal.raise_signal(signal.SIGINT)
        return step(self, batch)

    monkeypatch.setattr(Loop, "_step", step)
    result = invoke("train", "ssd", "--data", data, "--out", "run", *SMALL)
    assert result.exit_code == 130 and "--resume" in result.stderr


def test_list_names_families_detectors_and_backbones():
    words = set(invoke("list").stdout.split())
    assert words >= {"center_net_triplet", "ladder", "yolo3_darknet53_coco", "tiny"}


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("train rcnn --data {data} --out new", 1, "no family 'rcnn'"),
        ("train ssd --data gone --out new", 1, "gone"),
        ("train ssd --data {data} --out {run}", 1, "holds a run"),
        ("train ssd --data {data} --out new --size 3by4", 2, "WIDTHxHEIGHT"),
        ("train ssd --data {data} --out new --ctx tpu", 2, "gpu:N"),
        ("train ssd --data {data} --out new --backbone tiny --pretrained", 1, "no trained weights"),
        ("eval {run} --data {data} --split other", 1, "other"),
        ("eval {data} --data {data}", 1, "is not a run"),
        ("eval {run} --data {data} --classes a,b", 1, "its own classes"),
        ("detect gone a.png", 1, "not a run's folder"),
        ("detect ssd a.png", 1, "is a family"),
        ("detect gone.cfg a.png", 1, "gone.cfg"),
        ("detect {run} a.png --weights gone.params", 1, "gone.params"),
        ("detect yolo3_mobilenet0.25_voc a.png", 1, "--weights"),
        ("detect yolo3_mobilenet0.25_custom a.png --weights a.params", 1, "--classes"),
    ],
)
def test_a_mistake_gets_one_message(run, data, monkeypatch, tmp_path, command, status, message):
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    result = invoke(*(word.format(run=run, data=data) for word in command.split()))
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert not Path("new").exists()


@needs_shared
def test_darknet_files_give_opencvs_detections():
    expected = json.loads((DARKNET / "expected_detections.json").read_text())["detections"]
    photos = [SHARED / "data" / "photos" / name for name in expected]
    found = as_json("detect", DARKNET / "yolo-fastest-1.1.cfg", *photos, "--threshold", 0.25)
    for name, objects in expected.items():
        assert [x["class"] for x in found[name]] == [x["class"] for x in objects], name
        for ours, theirs in zip(found[name], objects, strict=True):
            assert ours["score"] == pytest.approx(theirs["score"], abs=0.02)
            assert ours["box"] == pytest.approx(theirs["box"], abs=2)


@needs_shared
def test_bccd_scores_the_same_in_every_form():
    bccd = SHARED / "data" / "bccd"
    invoke(
        "train", "ssd", "--data", bccd / "BCCD", "--out", "run", *SMALL, "--size", 64, "--epochs", 2
    )
    first, *others = (
        as_json("eval", "run", "--data", bccd / form, "--images", bccd / "BCCD" / "JPEGImages")
        for form in ("BCCD", "coco/instances_test.json", "yolo")
    )
    assert (first["split"], first["map50"] > 0.02) == ("test", True)
    for scores in others:
        assert scores["ap50"] == pytest.approx(first["ap50"], abs=1e-3)
        assert scores["map"] == pytest.approx(first["map"], abs=1e-3)

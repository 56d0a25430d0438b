import json
import math

import huggingface_hub
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import hybrid as mx
from hybrid.gluon import nn
from model_zoo import classify, demo
from model_zoo.cli import app


def invoke(*args):
    return CliRunner().invoke(app, list(args), catch_exceptions=False)


@pytest.fixture(autouse=True)
def photos_on_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(mx, "num_gpus", lambda: 0)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").mkdir()
    for name, colour in {"a.png": "red", "other/a.png": "blue", "[bold]b.png": "lime"}.items():
        Image.new("RGB", (40, 30), colour).save(name)


@pytest.fixture
def colour_model(monkeypatch):
    """In place of a download: the first three logits are a photo's red, green and blue."""
    net = nn.HybridSequential()
    net.add(nn.GlobalMaxPool2D(), nn.Dense(1000, in_units=3))
    net.initialize(mx.init.Constant(np.eye(1000, 3)))
    monkeypatch.setattr(classify, "get_model", lambda name, **options: net)


def test_json_lists_five_classes_for_each_distinct_photo(colour_model):
    result = invoke("classify", "a.png", "other/a.png", "./[bold]b.png", "--json")
    found = json.loads(result.stdout)
    best = {name: guesses[0]["index"] for name, guesses in found.items()}
    assert (result.exit_code, best) == (0, {"a.png": 0, "other/a.png": 2, "[bold]b.png": 1})
    logits = [(1 - 0.485) / 0.229, -0.456 / 0.224, -0.406 / 0.225]
    probability = math.exp(logits[0]) / (997 + sum(map(math.exp, logits)))
    assert found["a.png"][0] == {
        "index": 0,
        "label": "tench",
        "logit": pytest.approx(logits[0], rel=1e-5),
        "probability": pytest.approx(probability, rel=1e-5),
    }
    assert len(found["a.png"]) == 5


def test_table_shows_the_file_name_as_text(colour_model):
    output = invoke("classify", "[bold]b.png").stdout
    assert "[bold]b.png" in output
    assert "goldfish" in output


def test_bad_photo_is_named_and_the_others_are_classified(colour_model):
    result = invoke("classify", "[/x]\x1b.jpg", "other/a.png", "--json")
    assert (result.exit_code, list(json.loads(result.stdout))) == (1, ["a.png"])
    assert r"[/x]\x1b.jpg" in result.stderr


def test_failed_download_is_one_message(monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    result = invoke("classify", "a.png")
    assert result.exit_code == 1
    assert "timm/resnet18.a1_in1k" in result.stderr
    assert "no network" in result.stderr


def test_unknown_model_lists_the_known_ones():
    result = invoke("classify", "a.png", "--model", "resnet19")
    assert result.exit_code == 2
    assert "resnet50_v1b" in result.stderr


def test_demo_finds_that_the_losses_agree_and_saves_a_picture(monkeypatch):
    monkeypatch.setitem(demo.SETTINGS, "size", (32, 32))
    monkeypatch.setitem(demo.SETTINGS, "batch_size", 2)
    result = invoke("demo", "--steps", "2", "--out", "shapes.png")
    assert result.exit_code == 0
    assert "The losses agree" in result.stdout
    assert Image.open("shapes.png").width > 500

"""The loop and the run's folder."""

import csv
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from labelled import blocks
from numpy.testing import assert_array_equal
from PIL import Image

import hybrid as mx
import model_zoo
from model_zoo.detection.metrics import CocoMetric
from model_zoo.recipes import RECIPES
from model_zoo.training import loop
from model_zoo.training.folder import RunFolder
from model_zoo.training.settings import RunError

SETTINGS = {"backbone": "tiny", "size": 32, "batch_size": 4, "epochs": 3}
STEPS = 12

# Dies just before its nth replacement of a file, so in the middle of saving.
KILLED_WHILE_SAVING = """
import json, os, signal, sys
import hybrid as mx, model_zoo

data, out, settings, name, count = sys.argv[1:]
seen = []

def die(event, arguments):
    if event == "os.rename" and os.fspath(arguments[1]).endswith(name):
        seen.append(arguments)
        if len(seen) == int(count):
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die)
model_zoo.train("ssd", data, out, ctx=mx.cpu(), **json.loads(settings))
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return blocks(tmp_path_factory.mktemp("blocks"), count=16)


def train(data, out, **options):
    return model_zoo.train("ssd", data, out, ctx=mx.cpu(), **SETTINGS | options)


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    train(data, out := tmp_path_factory.mktemp("unbroken"))
    return out


def weights(path):
    return np.concatenate([x.asnumpy().ravel() for _, x in sorted(mx.nd.load(str(path)).items())])


def column(run, name):
    with open(run / "metrics.csv", newline="") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("[!.]*") if path.is_file()}


def assert_same_run(run, other):
    for name in ("last.params", "best.params"):
        assert_array_equal(weights(run / name), weights(other / name))
    assert column(run, "loss") == column(other, "loss")


def at_step(number, act):
    return lambda status: act() if round(status.done * STEPS) == number else None


def test_a_run_holds_its_settings_weights_metrics_and_pictures(unbroken, data):
    described = json.loads((unbroken / "run.json").read_text())
    assert (described["version"], described["design"]["classes"]) == (1, ["cat", "dog"])
    assert described["settings"].items() >= {"family": "ssd", "epochs": 3, "seed": 0}.items()
    assert column(unbroken, "step") == [4, 8, 12]
    parts = np.add(column(unbroken, "loss_class"), column(unbroken, "loss_box"))
    assert column(unbroken, "loss") == pytest.approx(parts, 1e-5)
    assert column(unbroken, "lr") == sorted(column(unbroken, "lr"), reverse=True)
    assert all(Image.open(unbroken / f"{name}.png").width for name in ("curves", "predictions"))
    best = model_zoo.load(unbroken, ctx=mx.cpu()).evaluate(data, "val")["map"]
    assert best == pytest.approx(max(column(unbroken, "map")), 1e-5)


def test_the_seed_decides_the_weights(data, unbroken, tmp_path):
    train(data, tmp_path, seed=1)
    assert not np.allclose(weights(tmp_path / "last.params"), weights(unbroken / "last.params"))


def test_after_ctrl_c_a_run_resumes_to_the_same_weights(data, unbroken, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path, report=at_step(5, lambda: signal.raise_signal(signal.SIGINT)))
    assert RunFolder(tmp_path).progress().step == 6
    model_zoo.train("ssd", data, tmp_path, ctx=mx.cpu(), resume=True)
    assert_same_run(tmp_path, unbroken)


def test_a_ctrl_c_that_also_ends_the_compiler_is_no_error(data, tmp_path, monkeypatch):
    def step(self, batch):
        signal.raise_signal(signal.SIGINT)
        raise mx.MXNetError("the compiler failed")

    monkeypatch.setattr(loop.Loop, "_step", step)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize(("name", "count"), [("progress.json", 1), ("progress.json", 3)])
def test_after_kill_9_a_run_resumes_to_the_same_weights(data, unbroken, tmp_path, name, count):
    arguments = data, tmp_path, json.dumps(SETTINGS), name, str(count)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, *arguments], env=environment)
    assert child.returncode == -signal.SIGKILL
    train(data, tmp_path, resume=True)
    assert_same_run(tmp_path, unbroken)
    assert len(list((tmp_path / "checkpoint").iterdir())) == 3


def test_nan_stops_the_run_names_the_term_and_keeps_the_last_good_weights(
    data, tmp_path, monkeypatch
):
    def prepare(settings, design, prepare=RECIPES["ssd"].prepare):
        lesson = prepare(settings, design)
        lessons.append(lesson)
        return lesson

    def spoil():
        lessons[0].net.box_predictors[0].predictor.bias.data()[:] = np.nan

    lessons = []
    monkeypatch.setattr(RECIPES["ssd"], "prepare", prepare)
    with pytest.raises(RunError, match=r"box loss became nan at step 7.*last\.params"):
        train(data, tmp_path, report=at_step(6, spoil))
    assert RunFolder(tmp_path).progress().step == 4
    assert np.isfinite(weights(tmp_path / "last.params")).all()


def test_a_validation_score_of_nan_is_never_the_best(data, tmp_path, monkeypatch):
    monkeypatch.setattr(CocoMetric, "result", lambda self: {"map50": np.nan, "map": np.nan})
    with pytest.raises(RunError, match="validation map became nan"):
        train(data, tmp_path)
    assert not (tmp_path / "best.params").exists()


def test_training_never_overwrites(data, unbroken, tmp_path):
    before = contents(unbroken)
    with pytest.raises(RunError, match=r"holds a run.*--resume"):
        train(data, unbroken)
    with pytest.raises(RunError, match=r"started with seed 0, and cannot go on with 1"):
        train(data, unbroken, resume=True, seed=1)
    with pytest.raises(RunError, match="started with family ssd"):
        model_zoo.train("yolo3", data, unbroken, resume=True)
    train(data, unbroken, resume=True)
    assert contents(unbroken) == before

    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(RunError, match="not an empty folder"):
            train(data, out, resume=True)


def test_two_processes_cannot_share_a_run(data, unbroken):
    with RunFolder(unbroken).locked(), pytest.raises(RunError, match="another process"):
        train(data, unbroken, resume=True)


def test_a_finished_run_can_be_made_longer(data, tmp_path):
    train(data, tmp_path, epochs=1)
    train(data, tmp_path, epochs=2, resume=True)
    assert column(tmp_path, "epoch") == [1, 2]


def test_the_schedule_fits_the_minutes(data, tmp_path, monkeypatch):
    def report(status):
        statuses.append(status)
        clock[0] += 10

    clock, statuses = [0.0], []
    monkeypatch.setattr(loop, "monotonic", lambda: clock[0])
    monkeypatch.setattr(model_zoo.runs, "monotonic", lambda: clock[0])
    train(data, tmp_path, epochs=None, minutes=1, report=report)
    assert [status.seconds_left for status in statuses[1:]] == pytest.approx(
        [50, 40, 30, 20, 10, 0]
    )
    assert "map" in statuses[-1].scores


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*reads version 1"),
        (lambda text: text[:50], r"run\.json is damaged"),
        (lambda text: text.replace('"fitted"', '"other"'), r"run\.json is damaged"),
        (lambda text: text, "no weights yet"),
    ],
)
def test_an_unreadable_run_says_why(unbroken, tmp_path, change, message):
    (tmp_path / "run.json").write_text(change((unbroken / "run.json").read_text()))
    with pytest.raises(RunError, match=message):
        model_zoo.load(tmp_path)

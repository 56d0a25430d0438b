import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from ops.numeric import array, check_gradients
from PIL import Image

import hybrid as mx
from hybrid import autograd, nd
from model_zoo.next_frame import NextFramePredictor, bouncing_balls

EXAMPLES = Path(__file__).parents[2] / "examples"


def predictor(cell, dtype="float64", ctx=None):
    mx.random.seed(0)
    net = NextFramePredictor((2, 5, 4), hidden_channels=3, cell=cell)
    net.cast(dtype)
    net.initialize(mx.init.Normal(0.4), ctx=ctx)
    return net


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_each_step_sees_only_the_frames_up_to_it(rng, cell):
    net, clips = predictor(cell), rng.normal(size=(2, 3, 2, 5, 4))
    frames, weights = (y.asnumpy() for y in net(array(clips), every_step=True, with_attention=True))
    assert frames.shape == clips.shape
    assert_allclose(weights.sum(-1), 1)
    for seen in (1, 2, 3):
        frame, row = net(array(clips[:, :seen]), with_attention=True)
        assert_allclose(frames[:, seen - 1], frame.asnumpy(), atol=1e-12)
        assert_allclose(weights[:, seen - 1, :seen], row.asnumpy(), atol=1e-12)
    check_gradients(lambda x: net(x, every_step=True), clips)


def test_hybridizing_changes_neither_frames_nor_gradients(rng, ctx):
    net, results = predictor("gru", "float32", ctx), []
    clips = nd.array(rng.normal(size=(2, 2, 2, 5, 4)), ctx)
    for active in (False, True):
        net.hybridize(active, strict=True)
        with autograd.record():
            frames = net(clips, every_step=True)
        frames.backward()
        results.append(
            [x.asnumpy() for x in (frames, *(p.grad() for p in net.collect_params().values()))]
        )
    for eager, compiled in zip(*results, strict=True):
        assert np.abs(eager).max() > 0
        assert_allclose(compiled, eager, rtol=1e-3, atol=1e-4)


def test_a_forecast_feeds_on_its_own_frames(rng):
    net, clips = predictor("rnn"), rng.normal(size=(1, 2, 2, 5, 4))
    forecast = net.forecast(array(clips), 3).asnumpy()
    assert_allclose(forecast[:, 0], net(array(clips)).asnumpy())
    assert_allclose(forecast[:, 2], net(array(forecast[:, :2])).asnumpy())


def test_balls_move_and_stay_in_view():
    clips = bouncing_balls(4, 40, balls=1)
    assert clips.shape == (4, 40, 1, 16, 16)
    assert clips.max((2, 3, 4)).min() > 0.9
    assert np.abs(np.diff(clips, axis=1)).max((2, 3, 4)).mean() > 0.2


def test_refusals():
    with pytest.raises(ValueError, match="'rnn', 'lstm', 'gru', got 'mgu'"):
        NextFramePredictor((1, 8, 8), cell="mgu")
    with pytest.raises(ValueError, match=r"\(batch, time, 2, 5, 4\).*got \(1, 2, 5, 4\)"):
        predictor("rnn")(nd.zeros((1, 2, 5, 4)))


def run_example(name, tmp_path, monkeypatch, capsys, *arguments):
    """The baseline's score and the network's."""
    monkeypatch.setattr(mx, "num_gpus", lambda: 0)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](list(arguments))
    with Image.open(f"{name}.png") as picture:
        assert np.ptp(picture) == 255
    return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-2:]]


def test_it_learns_to_beat_repeating_the_last_frame(tmp_path, monkeypatch, capsys):
    repeating, ours = run_example("next_frame", tmp_path, monkeypatch, capsys, "--steps", "100")
    assert ours < repeating / 2


def test_a_patch_classifier_learns_to_label_a_volume(tmp_path, monkeypatch, capsys):
    threshold, ours = run_example(
        "dense_prediction", tmp_path, monkeypatch, capsys, "--steps", "100"
    )
    assert ours > threshold + 0.15

"""Each family with its targets and its losses."""

import numpy as np
import pytest
from labelled import blocks
from numpy.testing import assert_allclose

import hybrid as mx
import model_zoo
from model_zoo.datasets import DataError
from model_zoo.detectors import FAMILIES
from model_zoo.recipes import RECIPES
from model_zoo.training.settings import RunError, Settings

SMALL = {"backbone": "tiny", "size": 32, "batch_size": 4}

each_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return blocks(tmp_path_factory.mktemp("blocks"), count=16)


def started(family, data, ctx=None, **settings):
    lesson = RECIPES[family].prepare(Settings(family, str(data), **SMALL | settings))
    mx.random.seed(0)
    lesson.initialize(mx.cpu())
    lesson.objective.infer_shape(*(mx.nd.array(x, dtype=x.dtype) for x in lesson.batch(0)))
    lesson.net.collect_params().reset_ctx(ctx or mx.cpu())
    return lesson


def step(lesson, batch, ctx=None):
    """The losses, and all gradients as one vector."""
    with mx.autograd.record():
        terms = lesson.objective(*(mx.nd.array(x, ctx, x.dtype) for x in batch))
    mx.autograd.backward(list(terms.values()))
    learnt = [p for p in lesson.net.collect_params().values() if p.grad_req != "null"]
    gradient = np.concatenate([p.grad().asnumpy().ravel() for p in learnt])
    return [term.asscalar() for term in terms.values()], gradient


@each_family
def test_a_compiled_step_equals_the_eager_one(data, family, ctx):
    # Past 32 pixels the coarsest map has four cells. With one, BatchNorm magnifies all rounding.
    eager, compiled = started(family, data, size=36), started(family, data, ctx, size=36)
    compiled.objective.hybridize(strict=True)
    losses, gradient = step(eager, eager.batch(0))
    compiled_losses, compiled_gradient = step(compiled, eager.batch(0), ctx)
    assert_allclose(compiled_losses, losses, rtol=1e-3)
    # One ReLU that rounds the other way, under a BatchNorm of few values, moves the earlier
    # layers' gradients by up to several percent. The last layer has no ReLU after it.
    assert np.linalg.norm(compiled_gradient - gradient) < 0.15 * np.linalg.norm(gradient)
    last, compiled_last = (
        [*own.net.collect_params(".*weight").values()][-1].grad().asnumpy()
        for own in (eager, compiled)
    )
    assert_allclose(compiled_last, last, atol=1e-3 * np.abs(last).max())

    name, weight = next(iter(compiled.net.collect_params(".*weight").items()))
    expected = (weight.data() - 0.1 * weight.grad()).asnumpy()
    mx.gluon.Trainer(compiled.net.collect_params(), "sgd", {"learning_rate": 0.1}).step(1)
    assert_allclose(weight.data().asnumpy(), expected, atol=1e-5, err_msg=name)


@each_family
def test_training_finds_the_objects_in_unseen_photos(data, family, tmp_path):
    # At 32 pixels YOLO would have four cells, and would take long to place a box within one.
    settings = SMALL | {"epochs": 40, "lr": 4e-3, "size": 64 if "yolo" in family else 32}
    model = model_zoo.train(family, data, tmp_path, ctx=mx.cpu(), **settings)
    assert model.evaluate(data, "val")["map50"] >= 0.5


@each_family
def test_a_batch_with_no_objects_teaches_background(data, family):
    lesson = started(family, data)
    lesson.objective.hybridize(strict=True)
    photos, boxes, ids, *weights = lesson.batch(0)
    batch = photos, np.full_like(boxes, -1), np.full_like(ids, -1), *weights
    (background, *others), gradient = step(lesson, batch)
    assert background > 0 and not any(others) and np.isfinite(gradient).all()
    mx.gluon.Trainer(lesson.net.collect_params(), "sgd", {"learning_rate": 1e-2}).step(1)
    assert step(lesson, batch)[0][0] < background


def test_yolo_trains_at_several_sizes(data, monkeypatch):
    monkeypatch.setattr(RECIPES["yolo3"], "size_steps", (0, 1, -1))
    lesson = started("yolo3", data, size=(64, 128), batch_size=1)
    by_size = {(batch := lesson.batch(number))[0].shape[1:3]: batch for number in range(30)}
    assert set(by_size) == {(64, 128), (64, 160), (64, 96)}
    assert all(np.isfinite(step(lesson, batch)[1]).all() for batch in by_size.values())


@pytest.mark.parametrize("family", ["ssd", "yolo3", "yolo_single"])
def test_anchors_are_fitted_to_the_objects_at_the_training_size(data, family):
    design = (
        RECIPES[family].prepare(Settings(family, str(data), **SMALL | {"size": (64, 128)})).design
    )
    assert_allclose(np.median(design["fitted"]["anchors"], axis=0), (64, 32), rtol=0.25)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "resnet19"}, "no backbone 'resnet19'.*resnet18_v1b"),
        ({"size": 8}, "from 32 to 4096"),
        ({"labels": 5}, "no setting --labels"),
        ({"lr": float("nan")}, "lr must be above zero"),
        ({"epochs": 0}, "epochs must be above zero"),
        ({"epochs": 1.5}, "epochs must be a whole number"),
    ],
)
def test_bad_settings_are_refused_and_leave_no_folder(data, tmp_path, settings, message):
    with pytest.raises(RunError, match=message):
        model_zoo.train("ssd", data, tmp_path / "run", ctx=mx.cpu(), **SMALL | settings)
    assert not (tmp_path / "run").exists()


def test_a_truncated_photo_is_named_before_training_starts(tmp_path):
    photo = blocks(tmp_path / "data") / "images" / "val" / "val2.png"
    photo.write_bytes(photo.read_bytes()[:60])
    with pytest.raises(DataError, match=r"val2\.png"):
        model_zoo.train("ssd", tmp_path / "data", tmp_path / "run", ctx=mx.cpu(), **SMALL)
    assert not (tmp_path / "run").exists()


def test_data_with_no_object_at_all_is_refused(tmp_path):
    with pytest.raises(DataError, match="have no objects"):
        started("ssd", blocks(tmp_path, count=0, empty=4))


@pytest.mark.parametrize(("least", "most", "stride"), [(12, 90, 8), (30, 150, 16), (60, 400, 32)])
def test_a_single_scale_suits_the_objects(least, most, stride):
    recipe, sides = RECIPES["yolo_single"], np.geomspace(least, most, 200)
    design = {"classes": ["a"], "backbone": "tiny", "fitted": recipe.fit(np.c_[sides, sides])}
    assert recipe.build(design).yolo_outputs[0].stride == stride

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import hybrid as mx
from model_zoo.datasets import DataError
from model_zoo.ladder.pictures import side_by_side
from model_zoo.recipes.ladder import RECIPES
from model_zoo.training.settings import RunError, Settings


def write_bars(folder, count, names=("Across", "Down")):
    """Noisy 6x6 photos of a bar, in a subfolder for each way that it lies."""
    rng = np.random.default_rng(count)
    for turns, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(0, 40, (6, 6), np.uint8)
            pixels[2:4] = 230
            Image.fromarray(np.rot90(pixels, turns)).save(folder / name / f"{number}.png")
    return str(folder)


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    return write_bars(tmp_path_factory.mktemp("bars"), 20)


def started(family, data, ctx=None, **settings):
    lesson = RECIPES[family].prepare(Settings(family, data, **{"batch_size": 12, **settings}))
    mx.random.seed(0)
    lesson.initialize(ctx or mx.cpu())
    return lesson


def losses(lesson, step, ctx=None):
    mx.random.seed(step)
    with mx.autograd.record():
        terms = lesson.objective(*(mx.nd.array(array, ctx) for array in lesson.batch(step)))
    mx.autograd.backward(list(terms.values()))
    return [term.asscalar() for term in terms.values()]


@pytest.mark.parametrize(("family", "bound"), [("ladder", 0), ("ladder_autoencoder", 0.02)])
def test_training_lowers_the_metric_on_unseen_photos(bars, tmp_path, family, bound):
    lesson, recipe = started(family, bars), RECIPES[family]
    lesson.objective.hybridize(strict=True)
    trainer = mx.gluon.Trainer(lesson.net.collect_params(), "adam", {"learning_rate": 3e-3})

    for step in range(40):
        losses(lesson, step)
        trainer.step(1)

    design = json.loads(json.dumps(lesson.design))
    lesson.net.save_parameters(str(tmp_path / "net.params"))
    net = recipe.build(design)
    net.load_parameters(str(tmp_path / "net.params"))
    unseen = write_bars(tmp_path / "new", 3, names=("across", "DOWN"))
    assert recipe.evaluate(net, design, unseen, None, None)[recipe.metric] <= bound
    assert recipe.evaluate(net, design, bars, None, None) == pytest.approx(lesson.validate(), 1e-3)
    assert lesson.picture().mode == "RGB"


@pytest.mark.parametrize("family", RECIPES)
@pytest.mark.parametrize("backbone", ["dense", "conv"])
def test_a_compiled_step_equals_the_eager_one(bars, ctx, family, backbone):
    eager = started(family, bars, backbone=backbone)
    compiled = started(family, bars, ctx, backbone=backbone)
    pairs = list(zip(*(x.net.collect_params().values() for x in (eager, compiled)), strict=True))
    for source, target in pairs:
        target.set_data(source.data())
    compiled.objective.hybridize(strict=True)

    assert_allclose(losses(compiled, 0, ctx), losses(eager, 0), rtol=1e-3)

    for lesson in (eager, compiled):
        mx.gluon.Trainer(lesson.net.collect_params(), "sgd", {"learning_rate": 0.1}).step(1)
    for expected, actual in pairs:
        assert_allclose(actual.data().asnumpy(), expected.data().asnumpy(), rtol=1e-3, atol=1e-4)


def test_a_batch_depends_on_the_step_and_keeps_only_the_chosen_labels(bars):
    lesson, again = (started("ladder", bars, labels=4, seed=3) for _ in range(2))

    batches = [lesson.batch(step) for step in range(lesson.steps_per_epoch)]

    for expected, actual in zip(batches[2], again.batch(2), strict=True):
        assert_array_equal(actual, expected)
    labelled, labels, unlabelled = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(labels) == [0] * 6 + [1] * 6
    assert (len(np.unique(labelled, axis=0)), len(np.unique(unlabelled, axis=0))) == (4, 36)


def test_a_small_folder_lowers_the_defaults(bars):
    settings = started("ladder", bars, batch_size=None).settings

    assert (settings.labels, settings.batch_size, settings.size) == (36, 36, (6, 6))


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("ladder", {"labels": 1}, "between 2"),
        ("ladder", {"labels": 37}, "the 36 labelled"),
        ("ladder", {"backbone": "resnet18_v1b"}, "dense or conv"),
        ("ladder", {"size": 5000}, "smaller --size"),
        ("ladder", {"images": "elsewhere"}, "--images"),
        ("ladder_autoencoder", {"labels": 10}, "--labels"),
        ("ladder_autoencoder", {"pretrained": True}, "--pretrained"),
    ],
)
def test_bad_settings_are_refused(bars, family, settings, message):
    with pytest.raises(RunError, match=message):
        started(family, bars, **settings)


def test_only_the_autoencoder_learns_from_a_plain_folder(bars):
    assert started("ladder_autoencoder", f"{bars}/Down").batch(0)[0].shape == (12, 1, 6, 6)
    with pytest.raises(DataError, match="two classes or more"):
        started("ladder", f"{bars}/Down")


def test_an_unknown_validation_class_stops_the_run_before_it_starts(tmp_path):
    write_bars(tmp_path / "train", 2)
    write_bars(tmp_path / "val", 1, names=("Across", "Aslant"))

    with pytest.raises(DataError, match="'Aslant'"):
        started("ladder", str(tmp_path))


def test_the_picture_has_each_output_right_of_its_input():
    sheet = np.asarray(side_by_side(np.zeros((7, 1, 56, 56)), np.full((7, 1, 56, 56), 0.2)))

    assert sheet[[30, 30, 90, 90], [30, 90, 90, 200], 0].tolist() == [0, 51, 51, 255]

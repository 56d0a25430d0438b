import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid import metric, nd

BATCHES = [
    ([0, 1, 1, 0], [[0.7, 0.3], [0.4, 0.6], [0.8, 0.2], [0.9, 0.1]]),
    ([1, 0, 1], [[0.1, 0.9], [0.45, 0.55], [0.3, 0.7]]),
]
# Printed by MXNet 1.9.1.
FROM_MXNET = [
    ("acc", {}, "accuracy", 0.714286),
    ("f1", {}, "f1", 0.733333),
    ("f1", {"average": "micro"}, "f1", 0.75),
    ("mcc", {}, "mcc", 0.288675),
    ("mcc", {"average": "micro"}, "mcc", 0.416667),
    ("pcc", {}, "pcc", 0.416667),
    ("ce", {}, "cross-entropy", 0.548977),
    ("nll_loss", {"eps": 0.1}, "nll-loss", 0.37211),
    ("perplexity", {"ignore_label": None}, "perplexity", 1.731482),
    ("perplexity", {"ignore_label": 0}, "perplexity", 1.907083),
    ("mae", {}, "mae", 0.5),
    ("mse", {}, "mse", 0.32125),
    ("rmse", {}, "rmse", 0.56678),
    ("loss", {}, "loss", 0.5),
]


def fed(measure, *batches, ctx=None):
    for labels, preds in batches:
        measure.update([nd.array(labels, ctx)], [nd.array(preds, ctx)])
    return measure


@pytest.mark.parametrize(("kind", "options", "name", "value"), FROM_MXNET)
def test_local_and_global_values_match_mxnet(kind, options, name, value, ctx):
    measure = metric.create(metric.create(kind, **options).get_config())
    assert math.isnan(measure.get()[1])
    fed(measure, *BATCHES, ctx=ctx)
    assert measure.get() == measure.get_global() == (name, pytest.approx(value, abs=1e-5))

    measure.reset()
    fed(measure, BATCHES[0]).reset_local()
    fed(measure, BATCHES[1])
    assert measure.get_global()[1] == pytest.approx(value, abs=1e-5)
    np.testing.assert_equal(measure.get(), fed(metric.create(kind, **options), BATCHES[1]).get())


def test_accuracy_takes_classes_or_scores_along_an_axis():
    assert fed(metric.Accuracy(), ([1, 2, 0, 0], [1, 2, 2, 0])).get()[1] == 0.75
    assert fed(metric.Accuracy(axis=-1), ([[0, 1]], [[[1, 0, 0], [0, 0, 1]]])).get()[1] == 0.5


def test_top_k_counts_labels_among_the_best():
    measure = fed(metric.create("top_k_acc", 2), ([0, 1, 2], [[1, 2, 3]] * 3))
    assert measure.get() == ("top_k_accuracy_2", 2 / 3)
    assert metric.create(measure.get_config()).name == measure.name


@given(st.integers(0, 99), st.integers(1, 19))
def test_pooled_correlations_do_not_depend_on_the_batching(seed, cut):
    rng = np.random.default_rng(seed)
    x, y = 1e6 + rng.normal(size=(2, 20))
    a, b = rng.permutation(20) % 2, rng.permutation(20) % 2
    pearson, pcc = metric.PearsonCorrelation(average="micro"), metric.PCC()
    for part in (slice(cut), slice(cut, None)):
        pearson.update(x[part], y[part])
        pcc.update(a[part], b[part])
    assert pearson.get()[1] == pytest.approx(np.corrcoef(x, y)[0, 1], abs=1e-8)
    assert pcc.get()[1] == pytest.approx(np.corrcoef(a, b)[0, 1])


def test_half_precision_losses_do_not_overflow():
    loss = metric.Loss()
    loss.update(None, nd.full(100, 1000, dtype="float16"))
    assert loss.get()[1] == 1000


def test_composite_takes_names_functions_and_subclasses_with_their_own_fields():
    class Pair(metric.EvalMetric):
        def __init__(self):
            super().__init__("pair")
            self.name = ["labels", "batches"]

        def reset(self):
            self.sum_metric = [0, 0]

        def update(self, labels, preds):
            self.sum_metric = [self.sum_metric[0] + len(labels[0]), self.sum_metric[1] + 1]

        def get(self):
            return self.name, self.sum_metric

    measure = fed(metric.create(["acc", lambda label, pred: (label.sum(), 4), Pair()]), *BATCHES)
    expected = [("accuracy", 5 / 7), ("custom(<lambda>)", 0.5), ("labels", 7), ("batches", 2)]
    assert measure.get_name_value() == measure.get_global_name_value() == expected


def test_update_dict_picks_outputs_by_name():
    measure = metric.CompositeEvalMetric([metric.MAE(output_names=["b"])], label_names=["y"])
    measure.update_dict({"y": nd.ones(2), "z": None}, {"a": None, "b": nd.full(2, 4)})
    assert str(measure) == "EvalMetric: {'mae': 3.0}"


def test_custom_metric_may_skip_extra_outputs():
    measure = metric.np(np.dot, allow_extra_outputs=True)
    measure.update([nd.ones(2)], [nd.ones(2), None])
    assert measure.get() == ("dot", 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metric.create("acuracy"), "'acuracy'.*accuracy"),
        (lambda: metric.F1(average="weighted"), "'weighted'"),
        (lambda: metric.MSE().update([nd.ones(1)] * 2, [nd.ones(1)]), "length 2"),
        (lambda: fed(metric.Accuracy(), ([0, 1, 1], [[1, 0]] * 2)), r"\(3,\).*\(2, 2\)"),
        (lambda: fed(metric.MAE(), ([0, 1, 1], [1, 0])), "broadcast"),
        (lambda: fed(metric.F1(), ([0, 1, 2], [[1, 0]] * 3)), "two classes"),
        (lambda: fed(metric.CrossEntropy(), ([2], [[1, 0]])), "label 2"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, IndexError), match=message):
        call()

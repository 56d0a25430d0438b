from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from ops.everywhere import same_everywhere
from ops.numeric import array, check_gradients

import hybrid as mx
from hybrid import autograd, nd, nn

WEIGHTS = ("class_weight", "class_bias", "output_weight", "output_bias")


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def two_levels(x, width, class_weight, class_bias, output_weight, output_bias):
    classes, logits = softmax(x @ class_weight.T + class_bias), x @ output_weight.T + output_bias
    parts = np.split(logits, range(width, len(output_bias), width), axis=-1)
    return np.concatenate([classes[..., [i]] * softmax(y) for i, y in enumerate(parts)], -1)


def random_softmax(*args, dtype="float64", **kwargs):
    layer = nn.HierarchicalSoftmax(*args, dtype=dtype, bias_initializer="uniform", **kwargs)
    layer.initialize(mx.init.Normal(1))
    return layer


@settings(max_examples=40)
@given(st.integers(1, 30), st.integers(1, 8), st.sampled_from([(1,), (4,), (2, 3)]))
def test_probabilities_sum_to_one_and_the_targets_is_among_them(outputs, width, samples):
    rng = np.random.default_rng(outputs)
    x, target = rng.normal(size=(*samples, 3)), rng.integers(outputs, size=samples)
    layer = random_softmax(outputs, outputs_per_class=width)
    picked, every = layer(array(x), array(target)).asnumpy(), layer(array(x)).asnumpy()
    expected = two_levels(x, width, *(getattr(layer, name).data().asnumpy() for name in WEIGHTS))
    assert_allclose(every, expected, strict=True)
    assert_allclose(every.sum(-1), 1)
    assert_allclose(picked, np.take_along_axis(expected, target[..., None], -1)[..., 0])


@pytest.mark.parametrize("target", [[], [np.array([6, 0, 6, 4])]], ids=["all", "target"])
def test_softmax_gradients_of_the_input_and_every_weight(rng, target):
    inputs = [rng.normal(size=shape) for shape in [(4, 5), (3, 5), (3,), (7, 5), (7,)]]
    layer = nn.HierarchicalSoftmax(7)

    def formula(F, x, *rest):
        weights = dict(zip(WEIGHTS, rest, strict=False))
        return layer.hybrid_forward(F, x, *rest[4:], **weights)

    check_gradients(lambda *x: formula(nd, *x, *map(array, target)), *inputs)
    same_everywhere(formula, *map(np.float32, inputs), *target)


def test_a_target_computes_only_its_own_class():
    layer = random_softmax(10_000, dtype="float32", in_units=4)
    plan = layer.plan(nd.ones((3, 4)), nd.zeros(3))
    assert max(np.prod((k.before or k.body).shape) for k in plan.kernels) <= 3 * 100 * 4


def test_logarithms_stay_finite_where_probabilities_vanish():
    layer, x = random_softmax(10, log=True), nd.ones((1, 2), dtype="float64") * 1e4
    every = layer(x).asnumpy()
    assert np.isfinite(every).all() and every.min() < -1000
    assert_allclose(layer(x, nd.array([every.argmin()])).asscalar(), every.min())


@pytest.mark.parametrize("bad", [-1, 7])  # The last class has room for 7 and 8.
def test_a_target_out_of_range_raises(hybridize, bad):
    layer = random_softmax(7, dtype="float32")
    layer.hybridize(hybridize)
    with pytest.raises(IndexError, match=f"HierarchicalSoftmax: index {bad} is out of range"):
        layer(nd.ones((2, 3)), nd.array([0, bad])).asnumpy()


def test_softmax_sizes_are_chosen_and_checked():
    assert "10 classes of 10" in repr(nn.HierarchicalSoftmax(100))
    assert "3 classes of 34" in repr(nn.HierarchicalSoftmax(100, 3))
    with pytest.raises(ValueError, match="3 classes of 4 cannot hold 13 outputs"):
        nn.HierarchicalSoftmax(13, 3, 4)
    with pytest.raises(ValueError, match=r"target must have shape \(2,\), got \(3,\)"):
        random_softmax(7, dtype="float32")(nd.ones((2, 3)), nd.zeros(3))


def one_hot_embedding(size, ctx=None, **kwargs):
    """Its output shows which ids were averaged."""
    layer = nn.FieldPoolingEmbedding(size, size, **kwargs)
    layer.initialize(ctx=ctx)
    layer.weight.set_data(nd.eye(size))
    return layer


@given(st.lists(st.integers(1, 8), min_size=1, max_size=4), st.integers(0, 99))
def test_prediction_averages_the_filled_slots_of_each_field(widths, seed):
    ids = np.random.default_rng(seed).integers(-1, 4, (3, sum(widths)))
    fields = np.split(ids[..., None] == np.arange(4), np.cumsum(widths)[:-1], axis=1)
    counts = np.stack([field.sum(1) for field in fields], 1)
    expected = counts / np.maximum(counts.sum(2, keepdims=True), 1)
    assert_allclose(one_hot_embedding(4, fields=widths)(nd.array(ids)).asnumpy(), expected, 1e-6)


def runs(means):
    """How often each set of ids was averaged."""
    assert_allclose(means, (means > 0) / (means > 0).sum(1, keepdims=True), 1e-6)
    return Counter(tuple(np.flatnonzero(row).tolist()) for row in means)


@pytest.mark.parametrize("fields", [None, (7, 9)])
def test_training_averages_a_random_run_only_of_more_than_five(hybridize, fields):
    five, six = [0, 1, -1, 2, 3, -1, 4], [-1, 0, 1, 2, -1, 3, 4, 5, -1]
    ids = nd.array([five + six if fields else [[*five, -1, -1], six]] * 3000)
    layer = one_hot_embedding(6, fields=fields)
    layer.hybridize(hybridize)
    mx.random.seed(0)
    with autograd.train_mode():
        means, again = layer(ids).asnumpy(), layer(ids).asnumpy()
    assert runs(means[:, 0]) == {(0, 1, 2, 3, 4): 3000}
    chances = {tuple(range(i, i + n)): 1 / 6 / (7 - n) for n in range(1, 7) for i in range(7 - n)}
    drawn = runs(means[:, 1])
    assert drawn.keys() == chances.keys()
    assert_allclose([drawn[run] / 3000 for run in chances], list(chances.values()), atol=0.02)
    assert (means != again).any()


def test_the_threshold_and_the_length_can_be_set():
    ids = nd.array([[[0, 1, 2, 3]]] * 200)
    with autograd.train_mode():
        means = one_hot_embedding(4, threshold=3, run_length=3)(ids).asnumpy()
        assert runs(means[:, 0]).keys() == {(0, 1, 2), (1, 2, 3)}
        assert (one_hot_embedding(4, threshold=None)(ids.tile((1, 1, 2))).asnumpy() == 0.25).all()


@pytest.mark.parametrize(("fields", "shape"), [(None, (4, 2, 9)), ((1, 9, 8), (4, 18))])
def test_one_seed_draws_the_same_runs_and_gradients_everywhere(rng, fields, shape):
    layer, ids = nn.FieldPoolingEmbedding(6, 3, fields), rng.integers(-1, 6, shape)
    same_everywhere(layer.hybrid_forward, ids, rng.random((6, 3), np.float32))

    def pooled(weight):
        mx.random.seed(0)
        return layer.hybrid_forward(nd, array(ids), weight)

    check_gradients(pooled, rng.random((6, 3)))


def test_bad_ids_and_fields_are_refused():
    for bad in (-2, 4):
        with pytest.raises(IndexError, match=f"FieldPoolingEmbedding: index {bad} is out of"):
            one_hot_embedding(4)(nd.array([[[0, bad]]]))
    with pytest.raises(ValueError, match=r"ids must have shape \(batch, 5\), got \(1, 4\)"):
        one_hot_embedding(4, fields=[2, 3])(nd.zeros((1, 4)))
    with pytest.raises(ValueError, match=r"ids must have shape \(batch, fields, slots\)"):
        one_hot_embedding(4)(nd.zeros((1, 4)))
    with pytest.raises(ValueError, match=r"fields\[1\] must be an integer of 1 or more, got 0"):
        nn.FieldPoolingEmbedding(4, 4, [2, 0])


def test_both_layers_are_exported_for_any_batch_size(rng, tmp_path):
    net = nn.HybridSequential()
    net.add(nn.FieldPoolingEmbedding(9, 4, [1, 7]), nn.Flatten(), nn.HierarchicalSoftmax(11))
    net.initialize(mx.init.Normal(1))
    net.hybridize()
    ids = nd.array(rng.integers(-1, 9, (5, 8)))
    expected = net(ids).asnumpy()
    graph, weights = net.export(tmp_path / "net")
    assert_allclose(
        nn.SymbolBlock.imports(graph, "data", weights)(ids[:3]).asnumpy(), expected[:3], 1e-5
    )

import json
import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx


def drawn(init, shape, dtype="float32", seed=0):
    mx.random.seed(seed)
    param = mx.gluon.Parameter("anything", shape=shape, dtype=dtype, init=init)
    param.initialize()
    return param.data().asnumpy()


# For the shape (40, 10, 5, 5), a unit has 250 inputs and 1000 outputs.
@pytest.mark.parametrize(
    ("init", "std", "bound"),
    [
        (None, 0.07 / 3**0.5, 0.07),
        (mx.init.Uniform(2), 2 / 3**0.5, 2),
        (mx.init.Normal(3), 3, None),
        ("xavier", (1 / 625) ** 0.5, (3 / 625) ** 0.5),
        (mx.init.Xavier("gaussian", "in", 2), (2 / 250) ** 0.5, None),
        (mx.init.MSRAPrelu("out", 0.5), (1.6 / 1000) ** 0.5, None),
    ],
)
def test_draws_have_the_stated_spread(init, std, bound):
    values = drawn(init, (40, 10, 5, 5))
    assert values.std() == pytest.approx(std, rel=0.03)
    assert abs(values.mean()) < 0.05 * std
    if bound is None:
        assert abs(values).max() > 3 * std
    else:
        assert abs(values).max() == pytest.approx(bound, rel=0.01)


def test_seed_decides_the_draws():
    assert_array_equal(drawn("normal", (5,)), drawn("normal", (5,)))
    assert not np.array_equal(drawn("normal", (5,)), drawn("normal", (5,), seed=1))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_draws_take_the_parameters_dtype(dtype):
    values = drawn("uniform", (50,), dtype)
    assert values.dtype == dtype
    assert values.any()


@pytest.mark.parametrize(
    ("init", "expected"),
    [
        ("zeros", [0, 0]),
        ("One", [1, 1]),
        (mx.init.Constant(2.5), [2.5, 2.5]),
        (mx.init.Constant([1, 2]), [1, 2]),
        (mx.init.Constant(mx.nd.array([3, 4])), [3, 4]),
        ('["constant", {"value": 7}]', [7, 7]),
    ],
)
def test_fixed_values(init, expected):
    assert drawn(init, (3, 2)).tolist() == [expected] * 3


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal_has_equal_singular_values(shape):
    matrix = drawn(mx.init.Orthogonal(2, "normal"), shape).reshape(shape[0], -1)
    assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


@pytest.mark.parametrize(  # From MXNet 1.9.1.
    "profile", [[0.25, 0.75, 0.75], [0.25, 0.75, 0.75, 0.25], [1 / 3, 2 / 3, 1, 2 / 3, 1 / 3]]
)
def test_bilinear(profile):
    values = drawn("bilinear", (2, 1, len(profile), len(profile)))
    assert_allclose(values[1, 0], np.outer(profile, profile), rtol=1e-6)


def test_dumps_is_mxnets_text_and_create_reads_it():
    init = mx.init.MSRAPrelu(slope=0.5)
    assert json.loads(init.dumps()) == ["msraprelu", {"factor_type": "avg", "slope": 0.5}]
    assert mx.init.create(init.dumps()) == init != mx.init.MSRAPrelu()


def test_registered_subclass_writes_in_place():
    @mx.init.register
    class LengthOfName(mx.init.Initializer):
        def __init__(self):
            self.extra = 1

        def _init_weight(self, name, arr):
            arr[1] = len(name) + self.extra

    assert drawn("lengthofname", (2,)).tolist() == [0, 9]


@pytest.mark.parametrize(("name", "expected"), [("a_weight", 5), ("a_bias", 0), ("a_gamma", 1)])
def test_called_directly_it_goes_by_the_name(name, expected):
    array = mx.nd.array([9])
    mx.init.Constant(5)(mx.init.InitDesc(name), array)
    assert array.asscalar() == expected


def test_verbose_logs_each_parameter(caplog):
    with caplog.at_level(logging.INFO):
        mx.gluon.nn.Dense(1, in_units=1, prefix="fc_").initialize(verbose=True)
    assert "fc_weight" in caplog.text
    assert "fc_bias" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mx.init.create("glorot"), "'glorot'.*xavier"),
        (lambda: mx.init.Xavier(rnd_type="cauchy"), "rnd_type"),
        (lambda: drawn("xavier", (3,)), r"'anything' has shape \(3,\)"),
        (lambda: mx.init.One()("odd", mx.nd.ones(1)), "'odd'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def filled(initializer, name, shape):
    array = mx.nd.full(shape, 9)
    initializer(mx.init.InitDesc(name), array)
    return array.asnumpy().tolist()


def test_lstm_bias_opens_the_forget_gate():
    assert filled(mx.init.LSTMBias(2), "weight", 8) == [0, 0, 2, 2, 0, 0, 0, 0]


def test_mixed_takes_the_first_pattern_that_matches():
    mixed = mx.init.Mixed(["head", ".*weight"], [mx.init.Constant(3), "ones"])
    assert [filled(mixed, name, 1) for name in ("head_weight", "body_weight")] == [[3], [1]]
    layer = mx.gluon.nn.Dense(1, in_units=1, prefix="head_")
    layer.initialize(mixed)
    assert (layer.weight.data().asscalar(), layer.bias.data().asscalar()) == (3, 0)
    with pytest.raises(ValueError, match="no pattern matches 'body_bias'"):
        filled(mixed, "body_bias", 1)


def test_load_copies_by_name_and_leaves_the_rest_to_the_default(tmp_path):
    mx.nd.save(tmp_path / "saved", {"arg:fc_bias": mx.nd.array([5])})
    layer = mx.gluon.nn.Dense(1, in_units=1, prefix="fc_")
    layer.initialize(mx.init.Load(tmp_path / "saved", mx.init.One()))
    assert (layer.weight.data().asscalar(), layer.bias.data().asscalar()) == (1, 5)
    for name, message in [("fc_bias", r"saved as \(1,\)"), ("other", "no default_init")]:
        with pytest.raises(ValueError, match=message):
            filled(mx.init.Load(tmp_path / "saved"), name, 2)


def test_fused_rnn_fills_the_weights_and_then_the_biases():
    fused = mx.init.create(mx.init.FusedRNN(mx.init.Constant(3), 1, 1, "lstm").dumps())
    assert filled(fused, "weight", 20) == [3] * 12 + [0, 1, 0, 0] * 2
    with pytest.raises(ValueError, match="does not fit"):
        filled(fused, "weight", 21)

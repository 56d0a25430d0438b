import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.numeric import array, check_gradients, gradients

from hybrid import nd

SMOOTH = {
    **{
        name: getattr(np, name)
        for name in (
            *("sin", "cos", "tan", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan"),
            *("arcsinh", "arctanh", "exp", "expm1", "log", "log2", "log10", "log1p", "sqrt"),
            *("cbrt", "square", "reciprocal", "negative", "abs", "degrees", "radians"),
        )
    },
    "arccosh": np.arccosh,
    "erf": np.vectorize(math.erf),
    "rcbrt": lambda x: x ** (-1 / 3),
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softsign": lambda x: x / (1 + x),
}
ARITHMETIC = ["add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "hypot"]
BINARY = {
    **{name: getattr(np, name) for name in ARITHMETIC},
    **{name: getattr(np, name) for name in ("equal", "not_equal", "greater", "greater_equal")},
    **{name: getattr(np, name) for name in ("logical_and", "logical_or", "logical_xor")},
    "modulo": np.mod,
    "lesser": np.less,
    "lesser_equal": np.less_equal,
}


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_functions_match_numpy_and_their_slopes(name, rng):
    x = rng.uniform(0.1, 0.9, (3, 4)) + (name == "arccosh")
    rtol = 1e-7 if name in ("degrees", "radians") else 1e-12  # Their factors are float32.
    assert_allclose(getattr(nd, name)(array(x)).asnumpy(), SMOOTH[name](x), rtol=rtol)
    check_gradients(getattr(nd, name), x)


@pytest.mark.parametrize(
    ("name", "recorded"),
    [
        ("rint", [-3, -2, -1, 0, 1, 2, 0]),
        ("round", [-3, -2, -1, 1, 2, 3, 0]),
        ("fix", [-2, -1, 0, 0, 1, 2, 0]),
    ],
)
def test_ties_round_as_in_mxnet(name, recorded, ctx):
    x = nd.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997], ctx=ctx)
    assert_array_equal(getattr(x, name)().asnumpy(), recorded)


def test_rounding_leaves_large_integers_exact():
    assert nd.floor(array([2**62 + 1])).asnumpy() == 2**62 + 1


@pytest.mark.parametrize("name", BINARY)
def test_binary_functions_take_arrays_or_a_number_on_either_side(name, rng, ctx):
    a, b = rng.integers(0, 4, (3, 1, 4)).astype("float32"), np.float32([[1], [2]])
    function, reference = getattr(nd, name), BINARY[name]
    for result, expected in [
        (function(array(a, ctx), array(b, ctx)), reference(a, b)),
        (function(array(a, ctx), 2), reference(a, 2)),
        (function(2, array(a + 1, ctx)), reference(2, a + 1)),
    ]:
        assert result.dtype == np.float32
        assert_allclose(result.asnumpy(), expected, rtol=1e-6)
    assert function(3, 2) == pytest.approx(float(reference(3, 2)))


@pytest.mark.parametrize("name", [*ARITHMETIC, "modulo"])
def test_gradients_sum_over_broadcast_axes(name, rng):
    check_gradients(getattr(nd, name), rng.uniform(1, 3, (3, 1, 4)), rng.uniform(1, 3, (2, 1)))


@pytest.mark.parametrize("exponent", [-1, 0, 0.5, 1, 2, 3, 1.75])
def test_scalar_powers(exponent, rng):
    x = rng.uniform(0.5, 2, 5)
    assert_allclose((array(x) ** exponent).asnumpy(), x**exponent, rtol=1e-14)
    check_gradients(lambda x: x**exponent, x)


@pytest.mark.parametrize(
    ("function", "recorded"),
    [
        (lambda x: x * 1.5, [1, 2, 3, -3]),
        (lambda x: x / 2.0, [0, 1, 1, -1]),
        (lambda x: x == 1.5, [1, 0, 0, 0]),
        (lambda x: x**-1, [1, 0, 0, 0]),
        (lambda x: x**0.5, [1, 1, 1, 1]),
        (lambda x: x**5, [1, 32, 243, -243]),
        (lambda x: nd.clip(x, -1.5, 1.5), [1, 1, 1, -1]),
        (lambda x: nd.sqrt(abs(x)), [1, 1, 1, 1]),
    ],
)
def test_integer_arrays_stay_integers_as_in_mxnet(function, recorded, ctx):
    result = function(nd.array([1, 2, 3, -3], ctx=ctx, dtype="int32"))
    assert result.dtype == np.int32
    assert_array_equal(result.asnumpy(), recorded)


def test_clip_bounds_beyond_an_integer_type_do_not_wrap():
    x = nd.array([0, 7, 255], dtype="uint8")
    assert_array_equal(nd.clip(x, -1, 1000).asnumpy(), [0, 7, 255])


@pytest.mark.parametrize(
    ("function", "recorded"),
    [
        (lambda x: nd.clip(x, 0, 1), [0, 1, 1, 0]),
        (lambda x: nd.maximum(x, 0), [0, 1, 1, 1]),
        (lambda x: nd.minimum(0, x), [1, 1, 0, 0]),
        (lambda x: nd.hard_sigmoid(x, 0.5, 0.5), [0, 0.5, 0, 0]),
        (nd.relu, [0, 0, 1, 1]),
        (nd.zeros_like, [0, 0, 0, 0]),
        (lambda x: nd.BlockGrad(x) * x, [-1, 0, 1, 2]),
    ],
)
def test_gradients_on_kinks_are_mxnets(function, recorded):
    assert_array_equal(gradients(function, [-1.0, 0, 1, 2])[0], recorded)


@pytest.mark.parametrize(
    "function",
    [
        nd.relu,
        nd.hard_sigmoid,
        lambda x: nd.clip(x, 0, 6),
        lambda x: nd.maximum(x, 0),
        lambda x: nd.minimum(x, 0),
        lambda x: nd.LeakyReLU(x, act_type="elu"),
    ],
)
def test_nan_is_kept(function):
    assert np.isnan(function(nd.array([np.nan])).asnumpy())


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite"])
@pytest.mark.parametrize("x", [[np.nan, np.inf, -np.inf, 0, 1.5], [0, 3]])
def test_special_values_are_told_apart(name, x):
    assert_array_equal(getattr(nd.contrib, name)(array(x)).asnumpy(), getattr(np, name)(x))


def test_smooth_l1(rng):
    x = rng.normal(size=20)
    expected = np.where(abs(x) < 0.25, 2 * x * x, abs(x) - 0.125)
    assert_allclose(nd.smooth_l1(array(x), scalar=2).asnumpy(), expected)


def test_a_vector_of_conditions_chooses_rows(rng):
    x, y = rng.normal(size=(2, 2, 2))
    chosen = nd.where(nd.array([0, 5], dtype="int32"), array(x), array(y))
    assert_array_equal(chosen.asnumpy(), [y[0], x[1]])


@pytest.mark.parametrize(
    ("name", "expected"), [("_Plus", 8), ("_Minus", 4), ("_Maximum", 6), ("_Greater_Equal", 1)]
)
def test_names_from_old_files_work(name, expected):
    assert getattr(nd._internal, name)(nd.array([6]), nd.array([2])).asscalar() == expected


def test_amp_casts_change_floats_only():
    arrays = [nd.ones(1, dtype=dtype) for dtype in ("float16", "float32", "int32")]
    wide, narrow = (nd.amp_multicast(*arrays, num_outputs=3, cast_narrow=flag) for flag in (0, 1))
    assert [x.dtype for x in wide] == [np.float32, np.float32, np.int32]
    assert [x.dtype for x in narrow] == [np.float16, np.float16, np.int32]


@pytest.mark.parametrize(
    ("name", "options", "value", "slope"),
    [
        ("round_ste", {}, -2, 1),
        ("sign_ste", {}, -1, 1),
        ("gradientmultiplier", {"scalar": -3}, -1.5, -3),
        ("quadratic", {"a": 2, "b": 1, "c": 4}, 7, -5),
    ],
)
def test_values_and_slopes_of_contrib_functions(name, options, value, slope):
    def function(x):
        return getattr(nd.contrib, name)(x, **options)

    assert function(nd.array([-1.5])).asscalar() == value
    assert gradients(function, np.array([-1.5]))[0].tolist() == [slope]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_erf_is_right_to_the_last_digits(dtype):
    ends = [np.nan, np.inf, -np.inf]
    x = np.r_[np.linspace(-7, 7, 9973), np.geomspace(1e-30, 1, 500), ends].astype(dtype)
    expected = np.array([math.erf(value) for value in x.tolist()], dtype)
    np.testing.assert_array_max_ulp(nd.erf(nd.array(x, dtype=dtype)).asnumpy(), expected, 3)


def test_erfinv_undoes_erf_far_into_the_tail():
    y = 1 - np.geomspace(1e-15, 0.5, 200)
    x = nd.erfinv(nd.array(y, dtype="float64")).asnumpy()
    np.testing.assert_allclose([math.erfc(value) for value in x], 1 - y, rtol=1e-13)


def test_a_stray_keyword_of_an_operator_without_attributes_only_warns():
    with pytest.warns(UserWarning, match="broadcast_maximum ignores 'axis'"):
        greater = nd.broadcast_maximum(nd.array([1, 5]), nd.array([3]), axis=1)
    assert greater.asnumpy().tolist() == [3, 5]

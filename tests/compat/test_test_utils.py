import gzip
import os
import struct

import numpy as np
import pytest

import hybrid as mx
from hybrid import nd, sym
from hybrid import test_utils as tu

X, Y = sym.var("x"), sym.var("y")
A, B = np.array([[0.5, -1, 2]]), np.array([[3, 0.25, -1]])


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)
    mx.random.seed(0)


@pytest.mark.parametrize(
    ("dtype", "error", "close"),
    [
        ("float16", 0.05, True),
        ("float32", 0.05, False),
        ("float32", 5e-4, True),
        ("float64", 5e-4, False),
    ],
)
def test_tolerance_follows_the_less_precise_type(dtype, error, close):
    assert tu.almost_equal(nd.array(A, dtype=dtype), A + error) == close


def test_failure_names_the_arrays_and_the_worst_place():
    with pytest.raises(AssertionError, match=r"2 of 3.*\n  at \(0, 2\): got=2.0, want=9.0"):
        tu.assert_almost_equal(nd.array(A), [[0.5, -2, 9]], names=("got", "want"))
    with pytest.raises(AssertionError, match=r"\(1, 3\) and \(2,\)"):
        tu.assert_almost_equal(A, np.ones(2))
    with pytest.raises(AssertionError, match=r"\(1, 3\) and \(3,\)"):
        tu.assert_almost_equal(A, A[0], use_broadcast=False)


def test_nan_and_large_integers_differ_unless_excused():
    holed = np.array([[0.5, np.nan, 2]])
    assert not tu.almost_equal(holed, holed)
    assert not tu.almost_equal(np.array([2**60]), np.array([2**60 + 1]))
    assert tu.almost_equal(holed, holed, equal_nan=True)
    tu.assert_almost_equal_ignore_nan(holed, A)
    tu.assert_almost_equal_with_err(holed, A, etol=0.4)
    tu.assert_exception(tu.assert_almost_equal_with_err, AssertionError, holed, A, etol=0.3)


def test_seeded_inputs_are_numpys():
    array = tu.rand_ndarray((2, 2), dtype="float64")
    assert tu.almost_equal(array, np.random.RandomState(0).randn(2, 2), 1e-6)
    assert {tu.rand_shape_2d(1, 2) for _ in range(20)} == {(1, 1), (1, 2)}
    with pytest.raises(mx.NotSupportedError, match="sparse"):
        tu.rand_ndarray((2, 2), "csr")


def test_default_context_places_new_arrays():
    with mx.cpu():
        tu.set_default_context(mx.gpu(tu.list_gpus()[-1]))
        assert nd.ones(1).context is tu.default_context() is not mx.cpu()
    assert tu.default_context() is mx.cpu()


def test_symbolic_checks_tell_right_from_wrong(ctx):
    assert tu.same(tu.check_symbolic_forward(X * Y, [A, B], [A * B], ctx=ctx)[0], A * B)
    with pytest.raises(AssertionError, match=r"expected .*_output"):
        tu.check_symbolic_forward(X * Y, [A, B], [A + B], ctx=ctx)
    tu.check_symbolic_backward(X * Y, [A, B], [A], [A * B, A * A], grad_req="add", ctx=ctx)
    with pytest.raises(AssertionError, match="gradient of y"):
        tu.check_symbolic_backward(X * Y, [A, B], [A], [A * B, A], ctx=ctx)
    with pytest.raises(ValueError, match=r"\['x', 'y'\], but holds \['x'\]"):
        tu.check_symbolic_forward(X * Y, {"x": A}, [A])


def test_finite_differences_find_a_wrong_gradient():
    tu.check_numeric_gradient(sym.Dropout(sym.tanh(X), p=0.3) * Y, [A, B], dtype=np.float64)
    faulty = sym.BlockGrad(X) * Y
    tu.check_numeric_gradient(faulty, [A, B], grad_nodes=["y"])
    with pytest.raises(AssertionError, match="finite differences by x"):
        tu.check_numeric_gradient(faulty, [A, B])
    slopes = tu.numeric_grad((X * X).simple_bind(mx.cpu(), x=A.shape), {"x": A}, eps=0.5)
    assert tu.same(slopes["x"], 2 * A)


def test_consistency_covers_outputs_and_gradients():
    bindings = [
        {"ctx": mx.gpu(), "x": (2, 3)},
        {"ctx": mx.cpu(), "x": (2, 3), "type_dict": {"x": np.float64}},
    ]
    truth = tu.check_consistency(sym.square(X, name="s"), bindings, arg_params={"x": 3})
    assert truth["s_output"].dtype == np.float64
    assert tu.same(truth["s_output"], np.full((2, 3), 9))
    with pytest.raises(AssertionError, match=r"x of binding 0 \(is_train=True\)"):
        tu.check_consistency([X * sym.BlockGrad(X), X * X], bindings)


def test_optimizers_and_blocks_are_compared():
    tu.compare_optimizer(mx.optimizer.SGD(), mx.optimizer.NAG(), (2, 3), "float32")
    with pytest.raises(AssertionError):
        tu.compare_optimizer(mx.optimizer.SGD(), mx.optimizer.Adam(), (2, 3), "float32")
    tu.check_gluon_hybridize_consistency(lambda: mx.nn.Dense(2), [nd.array(A)])
    with pytest.raises(AssertionError, match="numpy_func"):
        tu.check_gluon_hybridize_consistency(mx.nn.Flatten, [nd.array(A)], np.abs)


def test_same_array_means_the_same_memory():
    array = nd.ones((2, 2))
    others = array.detach(), array.copy(), array[:1]
    assert [tu.same_array(array, other) for other in others] == [True, False, False]


def test_retry_and_environment():
    outcomes = [False, False, True]

    @tu.retry(3)
    @tu.environment("HYBRID_TEST_FLAG", "1")
    def flaky():
        assert outcomes.pop(0)
        return os.environ["HYBRID_TEST_FLAG"]

    assert flaky() == "1"
    assert "HYBRID_TEST_FLAG" not in os.environ


def test_mnist_comes_from_the_working_directory(tmp_path, monkeypatch):
    images = struct.pack(">4I", 2051, 1, 28, 28) + b"\xff" * 784
    for split in ("train", "t10k"):
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2IB", 2049, 1, 7))
    monkeypatch.chdir(tmp_path)
    mnist = tu.get_mnist()
    assert tu.same(mnist["train_data"], np.ones((1, 1, 28, 28)))
    assert mnist["test_label"].tolist() == [7]

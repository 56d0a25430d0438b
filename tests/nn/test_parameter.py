import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hybrid as mx
from hybrid.gluon import Constant, Parameter, ParameterDict, nn

TWO = [mx.cpu(0), mx.gpu(1)]


def ones(ctx=None, **options):
    param = Parameter("w", shape=(2,), init="ones", **options)
    param.initialize(ctx=ctx)
    return param


def values(array):
    return array.asnumpy().tolist()


def backward(param, factor):
    with mx.autograd.record():
        y = param.data() * factor
    y.backward()


def pair(prefix="net_", second=(3,)):
    params = ParameterDict(prefix)
    params.get("a", shape=(2,))
    params.get("b", shape=second)
    return params


def test_explicit_init_beats_own_init_which_beats_the_default():
    param = Parameter("w", shape=1, init=mx.init.Constant(2))
    param.initialize(default_init=mx.init.Constant(3))
    assert values(param.data()) == [2]
    param.initialize(mx.init.Constant(1), force_reinit=True)
    assert values(param.data()) == [1]


def test_second_initialize_warns_and_keeps_the_values():
    param = ones()
    with pytest.warns(UserWarning, match="force_reinit"):
        param.initialize("zeros")
    assert values(param.data()) == [1, 1]


def test_every_context_starts_from_the_same_draw():
    param = Parameter("w", shape=(4,))
    param.initialize(ctx=TWO)
    first, second = param.list_data()
    assert [first.context, second.context] == param.list_ctx() == TWO
    assert values(first) == values(second) != [0] * 4
    with TWO[1]:
        assert param.data() is second


def test_set_data_writes_in_place_everywhere_and_keeps_no_alias():
    param, source = ones(TWO), mx.nd.array([3, 4])
    before = param.list_data()
    param.set_data(source)
    source[:] = 0
    assert [values(array) for array in before] == [[3, 4], [3, 4]]


def test_wrong_shape_is_refused_and_changes_nothing():
    param = ones()
    with pytest.raises(ValueError, match=r"'w'.*\(2,\).*\(1,\)"):
        param.set_data(mx.nd.zeros(1))
    with pytest.raises(AssertionError):  # What code written for MXNet catches.
        param.shape = (3,)
    assert values(param.data()) == [1, 1]


def test_unknown_shape_waits_until_it_is_given(ctx):
    param = Parameter("w", shape=(2, 0), init="ones", allow_deferred_init=True)
    param.initialize(ctx=ctx)
    assert param.list_ctx() == [ctx]
    with pytest.raises(mx.gluon.parameter.DeferredInitializationError, match="'w'"):
        param.data()
    param.shape = (0, 1)
    assert values(param.data(ctx)) == [[1], [1]]


def test_set_data_settles_an_unknown_shape():
    param = Parameter("w", shape=(0,), allow_deferred_init=True)
    param.initialize()
    param.set_data(mx.nd.array([1, 2, 3]))
    assert (param.shape, values(param.data())) == ((3,), [1, 2, 3])


def test_threads_that_race_to_initialize_see_one_draw():
    layer = nn.Dense(64)
    layer.initialize()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: values(layer(mx.nd.ones((1, 512)))), range(4)))
    assert results == results[:1] * 4


def test_grad_req_writes_adds_or_skips():
    param = ones()
    for req, expected in [("write", [3, 3]), ("add", [5, 5])]:
        param.grad_req = req
        backward(param, 2)
        backward(param, 3)
        assert values(param.grad()) == expected
    param.zero_grad()
    assert values(param.grad()) == [0, 0]
    param.grad_req = "null"
    with pytest.raises(RuntimeError, match="'null'"):
        param.grad()


def test_cast_converts_values_and_a_gathered_gradient():
    param = ones(grad_req="add")
    backward(param, 2)
    param.cast("float64")
    backward(param, 3)
    assert param.dtype == param.data().dtype == param.grad().dtype == np.float64
    assert values(param.grad()) == [5, 5]


def test_reset_ctx_moves_the_mean_of_the_copies():
    param = ones(TWO)
    param.data(TWO[1])[:] = 3
    param.reset_ctx(mx.gpu(0))
    assert values(param.data(mx.gpu(0))) == [2, 2]
    with pytest.raises(RuntimeError, match=r"needed on cpu\(0\).*gpu\(0\)"):
        param.data(mx.cpu())


def test_a_copy_is_independent_and_trainable():
    param = ones()
    twin = copy.deepcopy(param)
    backward(twin, 2)
    assert (values(twin.grad()), values(param.grad())) == ([2, 2], [0, 0])


def test_variable_carries_mxnets_notes():
    param = Parameter("w", shape=(2, 0), dtype="float16", lr_mult=0.5, init="ones")
    assert param.var() is param.var()
    assert param.var().list_attr() == {
        "__shape__": "(2, 0)",
        "__dtype__": "2",
        "__lr_mult__": "0.5",
        "__wd_mult__": "1.0",
        "__init__": "ones",
        "__storage_type__": "0",
    }


def test_constant_ignores_the_default_initializer_and_grad_req():
    params = ParameterDict()
    constant = params.get_constant("c", [[1, 2]])
    params.setattr("grad_req", "write")
    params.initialize("zeros")
    assert isinstance(constant, Constant)
    assert (values(constant.data()), constant.grad_req) == ([[1, 2]], "null")
    assert params.get_constant("c", [[1, 2]]) is constant
    with pytest.raises(ValueError, match="another value"):
        params.get_constant("c", [[1, 3]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Parameter("w", shape=(2,)).data(), "not initialized"),
        (lambda: Parameter("w", shape=(0,)).initialize(), "not known"),
        (lambda: Parameter("w", stype="row_sparse"), "row_sparse"),
        (lambda: Parameter("w", grad_req="sum"), "grad_req"),
        (lambda: ones(ctx="gpu"), "ctx must be"),
        (lambda: pair().update(pair()), "named 'net_a'"),
        (lambda: pair().get("a", dtype="float64"), "dtype"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((RuntimeError, ValueError, TypeError), match=message):
        call()


def test_sharing_finds_a_parameter_and_completes_its_shape():
    first = ParameterDict("net_")
    param = first.get("w", shape=(2, 0))
    assert ParameterDict("net_", shared=first).get("w", shape=(0, 3)) is param
    assert param.shape == (2, 3)


def test_save_and_load_under_another_prefix(tmp_path, ctx):
    source, target = pair("old_"), pair("new_")
    source.initialize()
    source.save(tmp_path / "p.params", strip_prefix="old_")
    target.load(tmp_path / "p.params", ctx, restore_prefix="new_")
    assert values(target["new_b"].data(ctx)) == values(source["old_b"].data())


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({}, "no value for 'net_b'"),
        ({"net_b": mx.nd.ones(4)}, r"\(3,\).*\(4,\)"),
        ({"net_b": mx.nd.ones(3, dtype="float64")}, "cast_dtype"),
        ({"net_b": mx.nd.ones(3), "net_c": mx.nd.ones(1)}, "no parameter for 'net_c'"),
    ],
)
def test_failed_load_names_the_file_and_changes_nothing(tmp_path, second, message):
    params = pair()
    params.initialize("zeros")
    mx.nd.save(tmp_path / "p.params", {"arg:net_a": mx.nd.ones(2), **second})
    with pytest.raises(ValueError, match=rf"p\.params.*{message}"):
        params.load(tmp_path / "p.params")
    assert values(params["net_a"].data()) == [0, 0]


@pytest.mark.parametrize(("source", "dtype"), [("current", np.float32), ("saved", np.float64)])
def test_load_may_cast_and_skip(source, dtype):
    params, saved = pair(), {"net_a": mx.nd.ones(2, dtype="float64"), "other": mx.nd.ones(1)}
    params.load_dict(saved, None, True, True, cast_dtype=True, dtype_source=source)
    assert params["net_a"].data().dtype == dtype

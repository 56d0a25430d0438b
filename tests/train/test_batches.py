import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import nd
from hybrid.gluon import utils


@given(st.integers(1, 9), st.integers(1, 5))
def test_uneven_parts_are_numpys(size, count):
    batch = np.arange(2 * size).reshape(2, size)
    parts = utils.split_data(nd.array(batch), count, batch_axis=1, even_split=False)
    assert [x.asnumpy().tolist() for x in parts] == [
        x.tolist() for x in np.array_split(batch, count, 1)
    ]


def test_each_context_gets_its_part():
    parts = utils.split_and_load(np.arange(4), [mx.cpu(), mx.gpu()])
    assert [(x.context, x.asnumpy().tolist()) for x in parts] == [
        (mx.cpu(), [0, 1]),
        (mx.gpu(), [2, 3]),
    ]
    with pytest.raises(ValueError, match=r"\(5,\).*even_split=False"):
        utils.split_and_load(np.arange(5), [mx.cpu(), mx.gpu()])


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(("limit", "scale"), [(50, 0.1), (1000, 1)])
def test_clipping_spans_contexts_and_types(check, limit, scale):
    arrays = [nd.array([300], dtype="float16"), nd.array([[0, -400]], mx.gpu())]
    assert float(utils.clip_global_norm(arrays, limit, check)) == 500
    assert_allclose(arrays[0].asnumpy(), [300 * scale], rtol=1e-3)
    assert_allclose(arrays[1].asnumpy(), [[0, -400 * scale]], rtol=1e-6)


def test_clipping_warns_of_a_norm_that_is_not_finite():
    with pytest.warns(UserWarning, match="nan"):
        utils.clip_global_norm([nd.array([np.nan])], 1)


def test_a_size_of_zero_is_unknown():
    shapes = None, (), (2, 0), (2, 3)
    assert list(map(utils.shape_is_known, shapes)) == [False, False, False, True]

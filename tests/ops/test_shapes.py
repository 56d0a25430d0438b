import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.numeric import array, check_gradients

from hybrid import nd

WIDTHS = ((0, 0), (0, 0), (2, 1), (0, 3))
FLAT_WIDTHS = sum(WIDTHS, ())

# Each acts on an array of shape (2, 1, 4, 6).
MOVES = {
    "flatten": (nd.flatten, lambda x: x.reshape(2, 24)),
    "expand_dims": (lambda x: x.expand_dims(-2), lambda x: np.expand_dims(x, -2)),
    "squeeze": (nd.squeeze, np.squeeze),
    "transpose": (nd.transpose, np.transpose),
    "swapaxes": (lambda x: x.swapaxes(0, -1), lambda x: x.swapaxes(0, -1)),
    "moveaxis": (
        lambda x: nd.moveaxis(x, [0, 1], [-1, 1]),
        lambda x: np.moveaxis(x, [0, 1], [-1, 1]),
    ),
    "flip": (lambda x: x.flip((0, -1)), lambda x: np.flip(x, (0, -1))),
    "tile": (lambda x: x.tile((2, 1, 3)), lambda x: np.tile(x, (2, 1, 3))),
    "tile adds axes": (lambda x: x.tile((2,) * 5), lambda x: np.tile(x, (2,) * 5)),
    "repeat": (lambda x: x.repeat(3, -2), lambda x: x.repeat(3, -2)),
    "repeat flat": (lambda x: x.repeat(2), lambda x: x.repeat(2)),
    "broadcast_to": (lambda x: x.broadcast_to((0, 3, 0, 6)), lambda x: x.repeat(3, 1)),
    "broadcast_axes": (lambda x: x.broadcast_axes(1, 3), lambda x: x.repeat(3, 1)),
    "broadcast_like": (lambda x: x.broadcast_like(x, (1,), (-1,)), lambda x: x.repeat(6, 1)),
    "reshape_like": (
        lambda x: x.reshape_like(nd.ones((9, 3, 8)), lhs_begin=1, rhs_begin=-2),
        lambda x: x.reshape(2, 3, 8),
    ),
    "slice": (
        lambda x: x.slice((None, 0, -1), (None, 9, 0), (-1, None, -2)),
        lambda x: x[::-1, 0:9, -1:0:-2],
    ),
    "slice_axis": (lambda x: x.slice_axis(-1, -4, None), lambda x: x[..., -4:]),
    "slice_like": (lambda x: x.slice_like(nd.ones((1, 1, 3)), (0, 2)), lambda x: x[:1, :, :3]),
    "split": (lambda x: x.split(3, axis=3)[1], lambda x: x[..., 2:4]),
    "split squeezed": (lambda x: x.split(4, 2, squeeze_axis=True)[3], lambda x: x[:, :, 3]),
    "split_v2 at": (lambda x: nd.split_v2(x, (1, 4), axis=3)[2], lambda x: x[..., 4:]),
    "split_v2 into": (lambda x: nd.split_v2(x, 2)[1], lambda x: x[1:]),
    "concat": (lambda x: nd.concat(x, -x, dim=-1), lambda x: np.concatenate([x, -x], -1)),
    "concatenate": (lambda x: nd.concatenate([x, -x]), lambda x: np.concatenate([x, -x])),
    "stack": (lambda x: nd.stack(x, -x, axis=-1), lambda x: np.stack([x, -x], -1)),
    "pad constant": (
        lambda x: x.pad("constant", FLAT_WIDTHS, 7),
        lambda x: np.pad(x, WIDTHS, constant_values=7),
    ),
    "pad edge": (lambda x: x.pad("edge", FLAT_WIDTHS), lambda x: np.pad(x, WIDTHS, "edge")),
    "pad reflect": (
        lambda x: x.pad("reflect", FLAT_WIDTHS),
        lambda x: np.pad(x, WIDTHS, "reflect"),
    ),
    "diag of axes": (lambda x: x.diag(-1, 3, 2), lambda x: np.diagonal(x, -1, 3, 2)),
    "diag of a vector": (lambda x: x.reshape(-1).diag(2), lambda x: np.diag(x.ravel(), 2)),
    "space_to_depth": (
        lambda x: x.space_to_depth(2),
        lambda x: np.concatenate([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1),
    ),
    "depth_to_space undoes it": (lambda x: x.space_to_depth(2).depth_to_space(2), lambda x: x),
}


@pytest.mark.parametrize("name", MOVES)
def test_moves_match_numpy(name, rng, ctx):
    (move, reference), x = MOVES[name], rng.normal(size=(2, 1, 4, 6))
    assert_array_equal(move(array(x, ctx)).asnumpy(), reference(x), strict=True)


@pytest.mark.parametrize("name", MOVES)
def test_gradients_of_moves(name, rng):
    check_gradients(MOVES[name][0], rng.normal(size=(2, 1, 4, 6)))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"shape": (0, -1)}, (2, 12)),
        ({"shape": (-1, 0)}, (8, 3)),
        ({"shape": (-1, 0), "reverse": True}, (6, 4)),
        ({"shape": (-2, 1)}, (2, 3, 4, 1)),
        ({"shape": (-3, -2)}, (6, 4)),
        ({"shape": (0, 0, -4, -1, 2)}, (2, 3, 2, 2)),
        ({"target_shape": (0, 4)}, (6, 4)),
        ({"target_shape": (7, 0), "keep_highest": True}, (2, 12)),
    ],
)
def test_reshape_codes(arguments, expected):
    assert nd.reshape(nd.ones((2, 3, 4)), **arguments).shape == expected


def test_empty_arrays_pass_through():
    empty = nd.slice(nd.ones((2, 3, 4)), begin=(1,), end=(1,))
    assert nd.reshape(empty, (0, -1)).shape == (0, 12)
    assert nd.reshape(empty, (-1, 4)).shape == (0, 4)
    assert nd.concat(empty, nd.ones((1, 3, 4)), dim=0).shape == (1, 3, 4)
    assert nd.softmax(empty, axis=0).shape == (0, 3, 4)
    assert nd.sum(empty).asscalar() == 0


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda **on: nd.zeros(3, **on), np.zeros(3, "float32")),
        (lambda **on: nd.ones((2, 1), dtype="int8", **on), np.ones((2, 1), "int8")),
        (lambda **on: nd.full(1, 2**62 + 1, dtype="int64", **on), np.array([2**62 + 1])),
        (lambda **on: nd.arange(3, **on), np.float32([0, 1, 2])),
        (lambda **on: nd.arange(1, 0, -0.5, 2, **on), np.float32([1, 1, 0.5, 0.5])),
        (lambda **on: nd.linspace(0, 5, 4, dtype="int32", **on), np.int32([0, 1, 3, 5])),
        (lambda **on: nd.linspace(0, 1, 4, False, **on), np.float32([0, 0.25, 0.5, 0.75])),
        (lambda **on: nd.eye(2, 4, 1, **on), np.eye(2, 4, 1, "float32")),
        (lambda **on: nd.ones((2, 3), **on).shape_array(), np.array([2, 3])),
        (lambda **on: nd.ones((2, 3), **on).size_array(), np.array([6])),
        (
            lambda **on: nd.contrib.arange_like(nd.ones((2, 3), **on), 2, 0.5, axis=-1),
            np.float32([2, 2.5, 3]),
        ),
    ],
)
def test_creation(make, expected, ctx):
    made = make(ctx=ctx)
    assert made.context == ctx
    assert_array_equal(made.asnumpy(), expected, strict=True)


def test_full_takes_its_type_from_out():
    out = nd.zeros(2, dtype="float64")
    nd.full(2, 0.1, out=out)
    assert_allclose(out.asnumpy(), 0.1, rtol=1e-15)

"""Gathers, scatters, scans, sorts and greedy choices, against plain NumPy and Python."""

from dataclasses import dataclass

import numpy as np
import pytest
from compiler.harness import both_ways, plan_of
from numpy.testing import assert_allclose, assert_array_equal

from hybrid import cpu, nd, nn
from hybrid.core import primitives as p
from hybrid.core.dispatch import apply
from hybrid.core.errors import NotCompiledError
from hybrid.core.value import Spec


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize(
    ("shape", "index_shape", "axis"),
    [((9, 20), (31, 1), 0), ((4, 7, 3), (4, 2, 3), 1), ((1, 5), (6, 4), 1), ((1, 3), (2, 3), 0)],
)
def test_gather(ctx, rng, dtype, shape, index_shape, axis):
    x = rng.integers(0, 99, shape).astype(dtype)
    index = rng.integers(-2, shape[axis] + 2, index_shape)
    expected = np.take_along_axis(x + 1, index.clip(0, shape[axis] - 1), axis) * 2
    for result in both_ways(lambda x, i: p.gather(x + 1, i, axis) * 2, ctx, x, index):
        assert_array_equal(result, expected)


def test_gather_fuses_with_its_indices_and_its_users(ctx):
    plan, _ = plan_of(lambda x, i: p.exp(p.gather(x, i + 1, 0)), ctx, np.ones(5), np.arange(9))
    assert len(plan.kernels) == 1


def test_gather_from_values_that_have_no_memory(ctx):
    def function(index):
        odd = p.take_slice(p.iota(20, ctx), (range(1, 20, 2),))
        return p.gather(odd, index, 0) + p.cumsum(p.iota(3, ctx), 0)

    for result in both_ways(function, ctx, [4, 0, 9]):
        assert result.tolist() == [9, 2, 22]


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    ("shape", "index_shape", "size"),
    [
        ((1, 500, 300), (1, 500, 1), 11),
        ((3, 40, 5), (3, 40, 5), 7),
        ((2, 900, 1), (2, 900, 1), 600),
        ((4, 1, 3), (4, 1, 3), 5),
        ((2, 0, 3), (2, 0, 3), 4),
    ],
)
def test_scatter_add(ctx, rng, dtype, shape, index_shape, size):
    updates, index = rng.integers(-9, 9, shape).astype(dtype), rng.integers(0, size, index_shape)
    expected = np.einsum("anb,anbs->asb", updates, np.eye(size)[np.broadcast_to(index, shape)])
    for result in both_ways(lambda u, i: p.scatter_add(u, i, 1, size), ctx, updates, index):
        assert_array_equal(result, expected)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("shape", "axis"), [((1000,), 0), ((3, 7, 2), 1), ((5, 1), 1)])
def test_cumsum(ctx, rng, dtype, shape, axis):
    x = (rng.normal(size=shape) * 30).astype(dtype)
    for result in both_ways(lambda x: p.cumsum(x, axis), ctx, x):
        assert_allclose(result, np.cumsum(x.astype(float), axis).astype(dtype), rtol=1e-6)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("length", "keep"), [(1, 1), (37, 37), (700, 700), (5000, 1), (5000, 90)])
def test_argsort_keeps_ties_in_order_and_nan_greatest(ctx, rng, descending, length, keep):
    x = rng.integers(-200, 200, (length, 3)).astype("float32")
    x[:, 1] = np.sort(x[:, 1])  # Every element beats those before it, or none does.
    x[rng.integers(0, length, 4), 2] = np.nan, -0.0, -np.inf, np.nan
    keys = np.where(np.isnan(x), 999, x)
    expected = np.argsort(-keys if descending else keys, axis=0, kind="stable")[:keep]
    for result in both_ways(lambda x: p.argsort(x, 0, descending, keep), ctx, x):
        assert_array_equal(result, expected)


def test_argsort_tells_apart_integers_that_a_double_cannot(ctx):
    for result in both_ways(lambda x: p.argsort(x, 0), ctx, [2**62 + 1, -(2**63), 2**62]):
        assert result.tolist() == [1, 2, 0]


def overlap(a, b):
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


@pytest.mark.parametrize("count", [1, 20, 300])
def test_suppress(ctx, rng, count):
    corners = rng.uniform(0, 2, (2, count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(0.5, 1, corners.shape)], 2)
    groups = rng.integers(-1, 2, (2, count))
    expected = np.zeros((2, count), bool)
    for image, i in zip(*np.nonzero(groups >= 0), strict=True):
        rivals = boxes[image, expected[image] & (groups[image] == groups[image, i])]
        expected[image, i] = all(overlap(rival, boxes[image, i]) <= 0.3 for rival in rivals)
    for result in both_ways(lambda b, g: p.suppress(b, g, 0.3), ctx, boxes, groups):
        for kept, mask in zip(result.tolist(), expected, strict=True):
            assert kept == np.flatnonzero(mask).tolist() + [-1] * (~mask).sum()


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5, 0.9])
def test_suppress_finds_every_neighbour_in_its_grid(rng, monkeypatch, threshold):
    monkeypatch.setenv("HYBRID_DISABLE", "eager")
    corners = rng.integers(0, 60, (1, 3000, 2))
    boxes = np.concatenate([corners, corners + rng.lognormal(1.5, 0.8, corners.shape).round()], 2)
    boxes[0, [5, 9, 70], [0, 3, 1]] = np.nan, np.inf, -np.inf
    groups = rng.integers(-1, 2, (1, 3000))
    assert_array_equal(
        *both_ways(lambda b, g: p.suppress(b, g, threshold), cpu(), boxes.astype("float32"), groups)
    )


@pytest.mark.parametrize("topk", [-1, 3, 1200])
def test_box_nms_stops_at_the_rows_that_are_read(ctx, rng, topk):
    def first_rows(F, x):
        rows = F.contrib.box_nms(x, 0.3, topk=topk, id_index=0)[:, :10]
        return rows[:, :, :2], rows[:, :7, 2:]

    corners = rng.uniform(0, 9, (2, 1500, 2))
    x = nd.array(
        np.dstack([rng.integers(0, 2, (2, 1500)), rng.random((2, 1500)), corners, corners + 2]), ctx
    )
    block = nn.HybridLambda(first_rows)
    expected = block(x)
    block.hybridize()
    for actual, wanted in zip(block(x), expected, strict=True):
        assert_array_equal(actual.asnumpy(), wanted.asnumpy())
    (kernel,) = (kernel for kernel in block.plan(x).kernels if kernel.name == "suppress")
    assert kernel.body.shape == (2, 3 if topk == 3 else 10, 1)


@pytest.mark.parametrize(("rows", "cols", "most"), [(9, 4, None), (5, 300, None), (8, 8, 3)])
def test_match(ctx, rng, rows, cols, most):
    scores = rng.integers(0, 6, (2, rows, cols)).astype("float32")
    scores[0, :, 1], scores[1, 2] = -np.inf, np.nan
    expected = np.full((2, cols), -1)
    for table, matched in zip(scores, expected, strict=True):
        for _, row, col in sorted((-s, *at) for at, s in np.ndenumerate(table) if s >= 0):
            if matched[col] < 0 and row not in matched and (matched >= 0).sum() < (most or cols):
                matched[col] = row
    for result in both_ways(lambda scores: p.match(scores, most), ctx, scores):
        assert_array_equal(result, expected)


def test_a_plan_raises_for_an_index_out_of_range(ctx):
    def function(x, index):
        return p.gather(x, p.checked_index(index, 3, "take", from_end=True), 0)

    assert both_ways(function, ctx, [1.0, 2.0, 3.0], [-1, 0])[1].tolist() == [3, 1]
    plan, values = plan_of(function, ctx, [1.0, 2.0, 3.0], [0, 3])
    with pytest.raises(IndexError, match=r"take: index 3 is out of range.*\n.*test_routines"):
        plan(values)


@dataclass(frozen=True)
class Flip(p.Opaque):
    allowed_when_strict: bool = True

    def infer(self, x):
        return Spec(x.shape, x.dtype)

    def compute(self, xp, x):
        return x.copy()[::-1]


def test_opaque_steps_run_between_compiled_stages(ctx, rng):
    def function(x):
        early = p.transpose(p.exp(x), (1, 0))
        once = apply(Flip(), early * 2)
        return apply(Flip(), apply(Flip(), once + early)) * once + apply(Flip(), x) * early

    x = rng.normal(size=(4, 4))
    early = np.exp(x).T
    once = 2 * early[::-1]
    for result in both_ways(function, ctx, x):
        assert_allclose(result, (once + early) * once + x[::-1] * early)


def test_strict_refuses_an_opaque_step(ctx):
    with pytest.raises(NotCompiledError, match="flip has no kernel"):
        plan_of(lambda x: apply(Flip(allowed_when_strict=False), x), ctx, np.ones(3))

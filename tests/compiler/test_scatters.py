"""Weighted rows: scattered without their products, and gathered as vectors."""

import numpy as np
import pytest
from compiler.harness import both_ways, plan_of
from numpy.testing import assert_allclose, assert_array_equal

from hybrid import cpu
from hybrid.core import primitives as p


@pytest.mark.parametrize(
    ("shape", "scale_shape", "index_shape", "is_folded"),
    [
        ((2, 30, 12), (2, 30, 1), (2, 30, 1), True),
        ((2, 30, 300), (2, 30, 1), (2, 30, 300), True),
        ((2, 30, 3, 5), (2, 30, 1, 1), (1, 30, 1, 1), True),
        ((2, 30, 30), (2, 1, 30), (2, 30, 1), False),
        ((2, 30, 3, 5), (2, 30, 3, 1), (2, 30, 1, 1), False),
    ],
)
def test_a_scatter_scales_whole_rows_itself(rng, shape, scale_shape, index_shape, is_folded):
    x, scales = rng.normal(size=shape[::-1]), rng.normal(size=scale_shape)
    index = rng.integers(7, size=index_shape)

    def function(x, scales, index):
        return p.scatter_add(scales * p.transpose(x, range(x.ndim)[::-1]), index, 1, 7)

    places = np.eye(7)[np.broadcast_to(index, shape)]
    expected = np.einsum("an...,an...s->as...", x.T * scales, places)
    eager, compiled = both_ways(function, cpu(), x, scales, index)
    assert_allclose(compiled, expected, atol=1e-12)
    assert_array_equal(compiled, eager)
    names = [kernel.name for kernel in plan_of(function, cpu(), x, scales, index)[0].kernels]
    assert is_folded == all("mul" not in name for name in names)


def test_gathered_rows_are_read_along_the_row_though_the_result_is_turned(rng):
    table, index = rng.normal(size=(9, 12)), rng.integers(9, size=(50, 1))

    def function(table, index):
        return p.transpose(p.gather(table, index, 0) - p.gather(table, 8 - index, 0), (1, 0))

    expected = table[index[:, 0]] - table[8 - index[:, 0]]
    assert_array_equal(both_ways(function, cpu(), table, index)[1], expected.T)
    assert any("(&p0[c])" in source for source in plan_of(function, cpu(), table, index)[0].sources)

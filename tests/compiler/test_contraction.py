"""The CPU's template for products over strided axes, real and complex."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from ops.everywhere import block_of
from ops.numeric import array


def compiled(subscripts, sizes, dtype, conjugated=(False, False)):
    """The plan, after its result has been checked against NumPy in double precision."""

    def formula(F, *factors):
        pairs = zip(factors, conjugated, strict=True)
        return F.einsum(subscripts, *[x.conj() if flag else x for x, flag in pairs])

    rng, inputs = np.random.default_rng(0), []
    for term in subscripts.partition("->")[0].split(","):
        real, imaginary = rng.normal(size=(2, *map(sizes.get, term)))
        inputs.append(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real)
    block, arrays = block_of(formula), [array(x.astype(dtype)) for x in inputs]
    expected = formula(np, *inputs)
    tolerance = 30 * np.finfo(dtype).eps * np.abs(expected).max()
    for _ in range(2):  # The second call takes the shortcut.
        assert_allclose(block(*arrays).asnumpy(), expected, 0, tolerance)
    return block.plan(*arrays)


@st.composite
def products(draw):
    """Batch, rows, depth and columns are two axes each, and lie in any order."""
    sizes = {letter: draw(st.sampled_from([1, 2, 3, 7])) for letter in "abijklmn"}
    sizes[draw(st.sampled_from("ijklmn"))] = draw(st.sampled_from([16, 37]))
    a, b, result = ("".join(draw(st.permutations(x))) for x in ("abijkl", "abklmn", "abijmn"))
    return f"{a},{b}->{result}", sizes


@settings(max_examples=40)
@given(
    products(),
    st.sampled_from(["float32", "float64", "complex64", "complex128"]),
    st.tuples(st.booleans(), st.booleans()),
)
def test_axes_may_lie_in_any_order(product, dtype, conjugated):
    compiled(*product, dtype, conjugated)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("subscripts", ["bij,bjk->bik", "bji,bkj->bik"])
@pytest.mark.parametrize(
    "sizes",
    [(2, 2100, 9, 5), (2, 13, 2100, 210), (2, 3, 9001, 5), (2, 3, 5, 2100), (2100, 2, 3, 2)],
)
def test_products_of_several_blocks(subscripts, sizes, dtype):
    compiled(subscripts, dict(zip("bijk", sizes, strict=True)), dtype)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("subscripts", ["bhqk,bkhc->bqhc", "hk,bkc->bhc", "bqhk,kcq->bch"])
def test_nothing_is_copied_to_transpose_or_conjugate(subscripts, dtype):
    plan = compiled(subscripts, dict(zip("bhqkc", range(2, 7), strict=True)), dtype, (True, True))
    assert [kernel.name for kernel in plan.kernels] == ["matmul"]


@settings(max_examples=40)
@given(
    st.sampled_from(
        ["ij,j->i", "j,ij->i", "bij,bj->bi", "bij,bj->ib", "ibj,jb->bi", "bij,bjk->bki"]
    ),
    st.sampled_from([8, 13, 64, 2100]),
    st.sampled_from([8, 15, 16, 67]),
    st.sampled_from(["float32", "float64", "complex64", "complex128"]),
    st.tuples(st.booleans(), st.booleans()),
)
def test_a_matrix_by_one_or_two_columns(subscripts, rows, depth, dtype, conjugated):
    compiled(subscripts, {"b": 3, "i": rows, "j": depth, "k": 2}, dtype, conjugated)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_long_vector_is_summed_in_spans(dtype):
    compiled("ij,j->i", {"i": 9, "j": 9001}, dtype)


@pytest.mark.parametrize("depth", [9, 21, 70])
def test_an_infinite_row_leaves_its_neighbours_product_with_a_vector_alone(depth):
    matrix = np.ones((70, depth), "float32")
    matrix[5] = np.inf
    block = block_of(lambda F, m, v: F.relu(F.matmul(m, v)))
    arrays = array(matrix), array(matrix[0])
    assert_allclose(block(*arrays).asnumpy(), matrix.sum(1))
    assert [kernel.name for kernel in block.plan(*arrays).kernels] == ["matmul_relu"]


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_sliced_matrix_takes_dots_only_if_its_rows_lie_in_runs(is_transposed):
    def formula(F, m, v):
        return F.matmul((m.T if is_transposed else m)[1:], v)

    matrix = np.random.default_rng(0).normal(size=(70, 70))
    block, arrays = block_of(formula), (array(matrix), array(matrix[0]))
    assert_allclose(block(*arrays).asnumpy(), formula(np, matrix, matrix[0]))
    assert ("matmul" in block.plan(*arrays).kernels[0].name) != is_transposed


@pytest.mark.parametrize(("rows", "depth"), [(9, 21), (70, 16), (2100, 33), (17, 9001)])
def test_a_matrix_that_layout_makes_column_major_by_a_vector(rng, rows, depth):
    matrix, vector = rng.normal(size=(depth, rows)), rng.normal(size=depth)
    block = block_of(lambda F, m, v: F.matmul(F.relu(m.transpose()), v))
    found = block(array(matrix.astype("float32")), array(vector.astype("float32")))
    assert_allclose(found.asnumpy(), np.maximum(matrix.T, 0) @ vector, atol=3e-6 * depth**0.5)

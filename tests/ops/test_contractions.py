"""einsum, tensordot, matmul, outer and trace, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from ops.everywhere import block_of, same_everywhere
from ops.numeric import array, check_gradients, check_second_gradients

import hybrid as mx
from hybrid import nd, sym


def drawn(*shapes):
    rng = np.random.default_rng(len(shapes))
    return [rng.normal(size=shape) for shape in shapes]


def assert_as_numpy(formula, *inputs, hybridize=(False, True)):
    """`formula(F, *inputs)` is the same with NumPy for F."""
    expected = np.atleast_1d(formula(np, *inputs))
    for mode in hybridize:
        result = block_of(formula, mode)(*map(array, inputs))
        assert_allclose(result.asnumpy(), expected, 1e-10, 1e-10, strict=True)


@st.composite
def equations(draw):
    """With diagonals, lone sums, broadcasting, "..." and implicit results."""
    sizes = {letter: draw(st.integers(1, 4)) for letter in "abcDE"}
    batch, terms, shapes = draw(st.lists(st.integers(1, 3), max_size=2)), [], []
    for _ in range(draw(st.integers(1, 4))):
        letters = draw(st.text("abcDE", min_size=1, max_size=4))
        stretched = draw(st.sampled_from("abcDE     "))
        shape = [1 if letter == stretched else sizes[letter] for letter in letters]
        if draw(st.booleans()):
            at = draw(st.integers(0, len(letters)))
            shape[at:at] = batch[draw(st.integers(0, len(batch))) :]
            letters = letters[:at] + "..." + letters[at:]
        terms.append(letters)
        shapes.append(shape)
    subscripts = ",".join(terms)
    if draw(st.booleans()):
        result = draw(st.lists(st.sampled_from(sorted(set(subscripts) - set(",."))), unique=True))
        result.insert(draw(st.integers(0, len(result))), "...")
        subscripts += "->" + "".join(result)
    return subscripts, shapes


@st.composite
def axis_pairs(draw):
    summed, *free = (draw(st.lists(st.integers(1, 4), max_size=3)) for _ in range(3))
    shapes, axes = [], []
    for own in free:
        sizes = summed + own or [2]
        order = draw(st.permutations(range(len(sizes))))
        shapes.append([sizes[i] for i in order])
        axes.append([order.index(i) - len(sizes) * draw(st.booleans()) for i in range(len(summed))])
    return axes, shapes


@settings(max_examples=120)
@given(equations())
def test_einsum_has_numpys_values_and_their_slopes(equation):
    subscripts, shapes = equation
    assert_as_numpy(lambda F, *xs: F.einsum(subscripts, *xs), *drawn(*shapes), hybridize=[False])
    check_gradients(lambda *xs: nd.einsum(subscripts, *xs), *drawn(*shapes))


@settings(max_examples=30)
@given(equations())
def test_compiled_einsum_has_numpys_values(equation):
    subscripts, shapes = equation
    assert_as_numpy(lambda F, *xs: F.einsum(subscripts, *xs), *drawn(*shapes), hybridize=[True])


@settings(max_examples=50)
@given(axis_pairs())
def test_tensordot_has_numpys_values_and_their_slopes(case):
    axes, shapes = case
    assert_as_numpy(lambda F, a, b: F.tensordot(a, b, axes), *drawn(*shapes))
    check_gradients(lambda a, b: nd.tensordot(a, b, axes), *drawn(*shapes))


@pytest.mark.parametrize(
    ("formula", "shapes"),
    [
        (lambda F, a, b: F.tensordot(a, b), [(2, 3, 4), (3, 4, 5)]),
        (lambda F, a, b: F.tensordot(a, b, 0), [(2, 3), (4,)]),
        (lambda F, a, b: F.tensordot(a, b, axes=(0, 1)), [(2, 3), (4, 2)]),
        (lambda F, a, b: F.tensordot(a, b, 1), [(2, 0), (0, 3)]),
        (lambda F, a, b: F.matmul(a, b), [(3,), (3,)]),
        (lambda F, a, b: F.matmul(a, b), [(3,), (2, 3, 4)]),
        (lambda F, a, b: F.matmul(a, b), [(2, 4, 3), (3,)]),
        (lambda F, a, b: F.matmul(a, b), [(0, 4, 3), (3, 2)]),
        (lambda F, a, b: a @ b, [(2, 1, 4, 3), (5, 3, 1)]),
        (lambda F, a, b: F.outer(a, b), [(2, 3), (4,)]),
        (lambda F, a: F.trace(a), [(3, 4)]),
        (lambda F, a: F.trace(a, -1, 2, 0), [(3, 2, 4)]),
        (lambda F, a: a.trace(offset=5), [(3, 4, 2)]),
        (lambda F, a, b: F.einsum(a, [..., 0, 1], b, [1, 30], [30, ..., 0]), [(2, 3, 4), (4, 5)]),
        (lambda F, a, b: F.einsum(a, [2, 1], b, [1, 0]), [(3, 4), (4, 5)]),
        (lambda F, a, b: F.einsum("ij, jk -> ki", a, b, optimize=False), [(3, 4), (4, 5)]),
    ],
)
def test_each_form_is_numpys(formula, shapes):
    assert_as_numpy(formula, *drawn(*shapes))


def test_an_array_of_one_number_serves_as_a_scalar():
    assert_array_equal(nd.einsum(",i->i", nd.array([2]), nd.array([1, 3])).asnumpy(), [2, 6])


def test_values_and_gradients_are_the_same_everywhere():
    def formula(F, a, b):
        return F.trace(F.einsum("bij,kjb->ikb", a, b))

    inputs = drawn((2, 3, 4), (3, 4, 2))
    assert_allclose(same_everywhere(formula, *inputs)[0], formula(np, *inputs))


def test_second_gradients():
    check_second_gradients(lambda a, b: nd.einsum("iij,jk,kl", a, b, b), *drawn((2, 2, 3), (3, 3)))


def test_integers_are_exact(ctx, hybridize):
    a, b = np.array([[2**40 + 1, 3], [5, -7]]), np.array([[2**20 + 1, 1], [1, 2]])
    product = block_of(lambda F, a, b: a @ b, hybridize)(array(a, ctx), array(b, ctx))
    assert_array_equal(product.asnumpy(), a @ b, strict=True)


def test_float16_is_summed_in_float32(hybridize):
    ones = nd.ones((2, 4096), dtype="float16")  # Counting in float16 stops at 2048.
    product = block_of(lambda F, a: F.einsum("ik,jk", a, a), hybridize)(ones)
    assert_array_equal(product.asnumpy(), np.full((2, 2), 4096, np.float16), strict=True)


def products_in(formula, *shapes):
    plan = block_of(formula).plan(*map(array, drawn(*shapes)))
    return [kernel for kernel in plan.kernels if kernel.name.startswith("matmul")]


@pytest.mark.parametrize(
    ("optimize", "largest"), [(True, 4), ("greedy", 4), ("optimal", 4), (False, 2500)]
)
def test_the_cheapest_product_comes_first(optimize, largest):
    def formula(F, *xs):
        return F.einsum("ij,jk,kl->il", *xs, optimize=optimize)

    first, _ = products_in(formula, (50, 2), (2, 50), (50, 2))
    assert np.prod(first.body.shape) == largest


def test_symbols_keep_their_subscripts_through_json():
    a, b = sym.var("a"), sym.var("b")
    graph = sym.trace(sym.tensordot(sym.einsum("i...,ij->j...", a, b), a @ b, ([0], [1])))
    inputs = dict(zip("ab", drawn((3, 3), (3, 3)), strict=True))
    (result,) = sym.load_json(graph.tojson()).eval(**{k: array(x) for k, x in inputs.items()})
    a, b = inputs.values()
    assert_allclose(result.asnumpy(), [np.trace(np.tensordot(b.T @ a, a @ b, (0, 1)))])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda F, a, b: F.einsum("i1,jk", a, b), "einsum: .*malformed at '1'"),
        (lambda F, a, b: F.einsum("ij,jk->i->k", a, b), "malformed at '-'"),
        (lambda F, a, b: F.einsum("i..,jk", a, b), r"malformed at '\.'"),
        (lambda F, a, b: F.einsum("ij", a, b), "describe 1 operand.*there are 2"),
        (lambda F, a, b: F.einsum("ijk,kl", a, b), "name 3 axes, but operand 0 has 2"),
        (lambda F, a, b: F.einsum("ij,k", a, b), "name 1 axes, but operand 1 has 2"),
        (lambda F, a, b: F.einsum("ij,kl->ii", a, b), "name 'i' twice"),
        (lambda F, a, b: F.einsum("ij,kl->z", a, b), "'z' is in no operand"),
        (lambda F, a, b: F.einsum("ij,jk", a, b), "'j' has size 3 in operand 0, but size 4 in"),
        (lambda F, a, b: F.einsum("ii,jk", a, b), "diagonal of operand 0.*sizes 2 and 3"),
        (lambda F, a, b: F.einsum("...j,kl->j", a, b), "'...' stands for 1 axes"),
        (lambda F, a, b: F.einsum(a, b), "give subscripts"),
        (lambda F, a, b: F.einsum(a, [0, 52]), "from 0 to 51"),
        (lambda F, a, b: F.einsum("ij", a, optimize="best"), "optimize must be one of"),
        (lambda F, a, b: F.einsum("ij," * 8 + "ij", *[a] * 9, optimize="optimal"), "at most 8"),
        (lambda F, a, b: F.tensordot(a, b, 1), "axis 1 of a has size 3, but axis 0 of b"),
        (lambda F, a, b: F.tensordot(a, b, 3), "tensordot: axis -3 is out of range"),
        (lambda F, a, b: F.tensordot(a, b, -1), "axes must be a count"),
        (lambda F, a, b: F.tensordot(a, b, ([0, 1], [0])), "equally many"),
        (lambda F, a, b: F.tensordot(a, a, ([0, 0], [0, 1])), "twice"),
        (lambda F, a, b: a @ b, "matmul: the axes to sum over have sizes 3 and 4"),
        (lambda F, a, b: a.reshape(2, 3, 1) @ b.reshape(4, 1, 5), r"\(2,\) and \(4,\) do not"),
        (lambda F, a, b: F.outer(a, b.astype("float64")), "float32 and float64 differ"),
        (lambda F, a, b: F.trace(a, 0, 1, -1), "trace: .*twice"),
        (lambda F, a, b: F.trace(a[0]), "at least 2 axes"),
    ],
)
def test_bad_input_is_named(formula, message, hybridize):
    with pytest.raises(mx.MXNetError, match=message):
        block_of(formula, hybridize)(nd.ones((2, 3)), nd.ones((4, 5)))


def test_a_symbol_refuses_malformed_subscripts_at_once():
    with pytest.raises(mx.MXNetError, match="malformed"):
        sym.einsum("i?", sym.var("a"))

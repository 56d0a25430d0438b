import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from ops.everywhere import block_of, same_everywhere
from ops.numeric import array, check_gradients, check_second_gradients, gradients

import hybrid as mx
from hybrid import nd
from hybrid.ndarray import linalg


@pytest.fixture
def positive(rng):
    a = rng.normal(size=(2, 5, 5))
    return a @ a.mT + np.eye(5)


def test_inverse_and_determinants(rng):
    a = rng.normal(size=(2, 3, 4, 4))
    assert_allclose((linalg.inverse(array(a)).asnumpy() @ a), np.eye(4) + 0 * a, atol=1e-10)
    assert_allclose(linalg.det(array(a)).asnumpy(), np.linalg.det(a))
    assert_allclose([x.asnumpy() for x in linalg.slogdet(array(a))], np.linalg.slogdet(a))
    assert linalg.det(nd.array([[1, 2], [3, 4]])).asnumpy().tolist() == [-2]


def test_potri_inverts_what_potrf_factored(positive):
    factor = linalg.potrf(array(positive))
    assert_allclose(linalg.syrk(factor).asnumpy(), positive)
    assert_allclose(linalg.potri(factor).asnumpy(), np.linalg.inv(positive))


def test_signs_of_eigenvectors_and_of_lq_are_mxnets():
    vectors, values = linalg.syevd(nd.array([[4, 1], [1, 3]]))
    assert_allclose(vectors.asnumpy(), [[-0.525731, 0.850651], [0.850651, 0.525731]], 1e-5)
    assert_allclose(values.asnumpy(), [2.38197, 4.61803], 1e-5)
    q, lower = linalg.gelqf(nd.array([[3, 4]]))
    assert_allclose(q.asnumpy(), [[-0.6, -0.8]], 1e-6)
    assert_allclose(lower.asnumpy(), [[-5]])


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=3)))
def test_trsm_undoes_trmm(rng, positive, flags):
    transpose, rightside, lower = flags
    b = rng.normal(size=(2, 3, 5) if rightside else (2, 5, 3))
    triangle = np.tril(positive) if lower else np.triu(positive)
    triangle = triangle.mT if transpose else triangle
    product = linalg.trmm(array(positive), array(b), *flags, alpha=2)
    assert_allclose(product.asnumpy(), 2 * (b @ triangle if rightside else triangle @ b))
    assert_allclose(linalg.trsm(array(positive), product, *flags, alpha=0.5).asnumpy(), b)


def test_gemm_takes_its_rows_from_any_axis(rng):
    a, b, c = rng.normal(size=(3, 2, 4)), rng.normal(size=(3, 2, 5)), rng.normal(size=(4, 2, 5))
    result = linalg.gemm(*map(array, (a, b, c)), transpose_a=True, alpha=2, beta=3, axis=0)
    assert_allclose(result.asnumpy(), 2 * np.einsum("kbi,kbj->ibj", a, b) + 3 * c)


@pytest.mark.parametrize(
    ("offset", "lower", "expected"),
    [
        (0, True, [0, 3, 4, 6, 7, 8]),
        (0, False, [0, 1, 4, 2, 5, 8]),
        (1, True, [1, 2, 5]),
        (-2, False, [6]),
    ],
)
def test_triangles_are_packed_as_in_mxnet(offset, lower, expected):
    matrix = np.arange(9).reshape(3, 3)
    packed = linalg.extracttrian(nd.array(matrix), offset, lower)
    assert packed.asnumpy().tolist() == expected
    assert_allclose(
        linalg.maketrian(packed, offset, lower).asnumpy(), matrix * np.isin(matrix, expected)
    )


@pytest.mark.parametrize("offset", [-2, 0, 1])
def test_extractdiag_undoes_makediag(offset):
    matrix = linalg.makediag(nd.array([[1, 2, 3]]), offset)
    assert_allclose(matrix.asnumpy(), [np.diag([1, 2, 3], offset)])
    assert_allclose(linalg.extractdiag(matrix, offset).asnumpy(), [[1, 2, 3]])


def test_khatri_rao_is_the_kronecker_product_of_columns(rng):
    a, b = rng.normal(size=(2, 3)), rng.normal(size=(4, 3))
    expected = np.stack([np.kron(a[:, i], b[:, i]) for i in range(3)], 1)
    assert_allclose(nd.khatri_rao(array(a), array(b)).asnumpy(), expected)


def test_fft_interleaves_and_ifft_does_not_normalise(rng):
    x = rng.normal(size=(2, 3, 5))
    spectrum = nd.contrib.fft(array(x))
    assert_allclose(spectrum.asnumpy().view(np.complex128), np.fft.fft(x))
    assert_allclose(nd.contrib.ifft(spectrum).asnumpy(), 5 * x)


FORMULAS = {
    "inverse": lambda F, a: F.linalg.inverse(a),
    "det": lambda F, a: F.linalg.det(a),
    "slogdet": lambda F, a: F.linalg.slogdet(a)[1],
    "potrf": lambda F, a: F.linalg.potrf(F.linalg.syrk(a)),
    "potri": lambda F, a: F.linalg.potri(a),
    "trsm": lambda F, a: F.linalg.trsm(a, a * a, rightside=True),
    "eigenvectors": lambda F, a: F.linalg.syevd(F.linalg.syrk(a))[0],
    "eigenvalues": lambda F, a: F.linalg.syevd(F.linalg.syrk(a))[1],
    "gelqf": lambda F, a: F.concat(*F.linalg.gelqf(a[:, :3]), dim=2),
    "fft": lambda F, a: F.contrib.ifft(F.contrib.fft(a) ** 2) / 50,
}


@pytest.fixture
def regular(rng):
    return rng.normal(size=(2, 4, 4)) / 4 + np.eye(4)


@pytest.mark.parametrize("name", FORMULAS)
def test_gradients(regular, name):
    check_gradients(lambda a: FORMULAS[name](nd, a), regular)
    check_second_gradients(lambda a: FORMULAS[name](nd, a), regular)


def test_every_mode_agrees(regular):
    same_everywhere(lambda F, a: [formula(F, a) for formula in FORMULAS.values()], regular)


def test_a_singular_matrix_has_a_determinant_with_no_gradient():
    (grad,) = gradients(linalg.det, np.array([np.ones((2, 2)), 2 * np.eye(2)]))
    assert_allclose(grad, [np.zeros((2, 2)), 2 * np.eye(2)])


def test_equal_eigenvalues_have_a_finite_gradient():
    assert_allclose(gradients(lambda a: linalg.syevd(a)[1], np.eye(3))[0], np.eye(3))


@pytest.mark.parametrize(
    ("name", "reason"), [("inverse", "singular"), ("potrf", "positive definite")]
)
def test_a_failed_decomposition_is_an_error(ctx, hybridize, name, reason):
    block = block_of(lambda F, a: getattr(F.linalg, name)(a), hybridize)
    with pytest.raises(mx.MXNetError, match=reason):
        block(nd.zeros((2, 2), ctx)).asnumpy()


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: linalg.det(nd.ones((2, 3))), "square"),
        (lambda: linalg.gelqf(nd.ones((3, 2))), "no more rows"),
        (lambda: linalg.gemm2(nd.ones((1, 2, 2)), nd.ones((3, 2, 2))), "batch axes"),
        (lambda: linalg.trsm(nd.ones((2, 2)), nd.ones((3, 2))), "2 rows"),
        (lambda: linalg.maketrian(nd.ones(4)), "do not fill a triangle"),
        (lambda: linalg.inverse(nd.ones((2, 2), dtype="int32")), "float"),
    ],
)
def test_bad_operands_are_named(call, reason):
    with pytest.raises(mx.MXNetError, match=reason):
        call()

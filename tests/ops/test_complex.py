"""Complex arrays. Values are NumPy's, and gradients are measured on NumPy's functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.everywhere import block_of
from ops.numeric import array

import hybrid as mx
from hybrid import autograd, gluon, nd, nn, sym

STEP = 1e-6


class InNumpy:
    """NumPy, as an `F`."""

    def __getattr__(self, name):
        return getattr(np.fft if "fft" in name else np if hasattr(np, name) else np.linalg, name)

    def svd(self, a, full_matrices=False, **options):
        return np.linalg.svd(a, full_matrices, **options)

    def complex(self, x, y):
        return x + 1j * y

    def concat(self, *arrays, dim):
        return np.concatenate(arrays, dim)


def drawn(rng, shape, dtype=np.complex128):
    z = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return (z if np.dtype(dtype).kind == "c" else z.real).astype(dtype)


def listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def check(formula, inputs, ctx, hybridize):
    """A gradient g must give the slope real(conj(g) * direction), which is PyTorch's convention."""
    rng, arrays = np.random.default_rng(1), [array(x, ctx) for x in inputs]
    expected = [np.atleast_1d(y) for y in listed(formula(InNumpy(), *inputs))]
    heads = [drawn(rng, y.shape, y.dtype) for y in expected]
    for x in arrays:
        x.attach_grad()
    with autograd.record():
        outputs = listed(block_of(formula, hybridize)(*arrays))
    for got, wanted in zip(outputs, expected, strict=True):
        assert_allclose(got.asnumpy(), wanted, 1e-9, 1e-9, strict=True)
    autograd.backward(outputs, [array(head, ctx) for head in heads])

    def loss(i, shift):
        results = listed(formula(InNumpy(), *inputs[:i], inputs[i] + shift, *inputs[i + 1 :]))
        return sum(np.vdot(head, y).real for head, y in zip(heads, results, strict=True))

    for i, x in enumerate(inputs):
        for direction in drawn(rng, (2, *x.shape), x.dtype):
            measured = (loss(i, STEP * direction) - loss(i, -STEP * direction)) / (2 * STEP)
            slope = np.vdot(arrays[i].grad.asnumpy(), direction).real
            assert_allclose(slope, measured, 1e-5, 1e-6, err_msg=f"input {i}")


FUNCTIONS = (
    "exp",
    "log",
    "sqrt",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "square",
    "reciprocal",
)
FORMULAS = {
    "parts": lambda F, z, w, x: F.complex(z.imag * x, F.real(F.conj(z) * w)),
    "polar": lambda F, z, w, x: F.abs(z) * F.angle(w),
    "arithmetic": lambda F, z, w, x: (1j - z) / w + x * -z,
    "functions": lambda F, z, w, x: sum(getattr(F, name)(z) for name in FUNCTIONS),
    "powers": lambda F, z, w, x: z**w + z**2.5 + 2j**x,
    "movement": lambda F, z, w, x: F.concat(z.T[::-1], (z * w).conj().reshape((3, 2)), dim=1),
    "sums": lambda F, z, w, x: F.cumsum(z, axis=1).mean(axis=0) + z.sum(axis=0) + F.norm(w),
    "products": lambda F, z, w, x: F.einsum("ij,kj,kl,l", z, z.conj(), z, w) + F.dot(z, x),
}


def operands(rng):
    return [drawn(rng, (2, 3)), drawn(rng, (3,)), rng.normal(size=3)]


@pytest.mark.parametrize("name", FORMULAS)
def test_values_and_gradients(name, rng, hybridize):
    check(FORMULAS[name], operands(rng), mx.cpu(), hybridize)


def test_values_and_gradients_on_a_gpu(rng, hybridize):
    def formula(F, a, b):
        return F.abs(a.conj() @ b.conj())

    check(formula, [drawn(rng, (2, 3)), drawn(rng, (3, 4))], mx.gpu(), hybridize)


@pytest.mark.parametrize("name", FORMULAS)
def test_cupy_has_what_eager_operators_need(name, rng):
    check(FORMULAS[name], operands(rng), mx.gpu(), hybridize=False)


def test_the_gradient_is_pytorchs():
    z = nd.array([1 + 2j])
    z.attach_grad()
    with autograd.record():
        loss = (z * z * (3 - 1j)).real  # 3 (x^2 - y^2) + 2 x y
    loss.backward()
    assert_array_equal(z.grad.asnumpy(), np.complex64([10 - 10j]), strict=True)


def test_second_gradients(rng, hybridize):
    host = drawn(rng, (3,))
    z, block = array(host), block_of(lambda F, z: (z * z.conj()).real ** 2, hybridize)
    z.attach_grad()
    with autograd.record():
        (slope,) = autograd.grad(block(z), [z], create_graph=True)
        penalty = slope.abs() ** 2  # 16 |z|^6
    penalty.backward()
    assert_allclose(z.grad.asnumpy(), 96 * np.abs(host) ** 4 * host)


def test_gathers_sum_their_gradients(ctx, hybridize):
    z = nd.array([1 + 1j, 2 - 1j, 3j], ctx)
    z.attach_grad()
    with autograd.record():
        taken = block_of(lambda F, z, at: F.take(z, at), hybridize)(z, nd.array([2, 0, 2], ctx))
    taken.backward(nd.array([1j, 2, 3], ctx))
    assert_array_equal(taken.asnumpy(), [3j, 1 + 1j, 3j])
    assert_array_equal(z.grad.asnumpy(), [2, 0, 3 + 1j])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_cuts_zeros_and_extremes_are_numpys(dtype):
    def formula(F, z):
        return F.sqrt(z), F.angle(z), F.tanh(z.real + 0.5j), F.abs(z), (z + 1) / (z + 2j), z**0

    large = np.finfo(dtype).max ** 0.75
    z = np.array([complex(-4, 0.0), complex(-4, -0.0), 0, 9, large * (1 - 1j), -200], dtype)
    for got, expected in zip(block_of(formula)(array(z)), formula(np, z), strict=True):
        assert_allclose(got.asnumpy(), expected, 1e-6, 1e-6, strict=True)


def test_the_origin_has_no_gradient_of_size_or_angle():
    z = nd.zeros(1, dtype="complex64")
    z.attach_grad()
    with autograd.record():
        loss = z.abs() + z.angle()
    loss.backward()
    assert_array_equal(z.grad.asnumpy(), [0])


@pytest.mark.parametrize(
    "formula",
    [
        lambda F, z, x: F.fft(z),
        lambda F, z, x: F.ifft(x, n=6, axis=0, norm="forward"),
        lambda F, z, x: F.fftshift(F.fft2(z, norm="ortho")),
        lambda F, z, x: F.ifft2(F.ifftshift(z, axes=1), s=(2, 7)),
        lambda F, z, x: F.ifftn(F.fftn(z, axes=(1,))),
        lambda F, z, x: F.rfft(x, axis=0),
        lambda F, z, x: F.irfft(z),
        lambda F, z, x: F.irfft(z, n=5, axis=0),
    ],
)
def test_fourier_transforms(formula, rng, ctx):
    inputs = [drawn(rng, (3, 4)), rng.normal(size=(5, 2))]
    check(formula, inputs, ctx, hybridize=ctx == mx.cpu())


def shrunk(F, a, full_matrices=False):
    """The best approximation of rank 2, and the projections onto what it leaves out."""
    u, s, vh = F.svd(a, full_matrices=full_matrices)
    left, right = u[:, :, 2:], vh[:, 2:]
    low = F.einsum("bik,bk,bkj->bij", u[:, :, :2], s[:, :2], vh[:, :2])
    return (
        s,
        low,
        F.einsum("bik,bjk->bij", left, left.conj()),
        F.einsum("bki,bkj->bij", right.conj(), right),
    )


def exponential(F, a, UPLO="L"):
    values, vectors = F.eigh(a + a.conj().swapaxes(1, 2), UPLO=UPLO)
    return values, F.einsum("bik,bk,bjk->bij", vectors, F.exp(values / 4), vectors.conj())


def complete_qr(F, a):
    q, r = F.qr(a, mode="complete")
    return q[:, :, :2], r, F.einsum("bik,bjk->bij", q[:, :, 2:], q[:, :, 2:].conj())


FACTORIZATIONS = [
    *((shrunk, shape) for shape in [(2, 3, 3), (2, 5, 3), (1, 3, 4)]),
    *((lambda F, a: shrunk(F, a, full_matrices=True), shape) for shape in [(2, 5, 3), (1, 3, 4)]),
    (lambda F, a: F.svd(a, compute_uv=False), (4, 3)),
    *((lambda F, a: F.qr(a), shape) for shape in [(3, 3), (2, 1, 4, 2), (2, 5)]),
    (lambda F, a: F.qr(a, mode="r"), (4, 3)),
    (complete_qr, (2, 4, 2)),
    (exponential, (2, 3, 3)),
    (lambda F, a: exponential(F, a, "U"), (1, 4, 4)),
]


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(("formula", "shape"), FACTORIZATIONS)
def test_factorizations(formula, shape, dtype, rng, ctx):
    check(formula, [drawn(rng, shape, dtype)], ctx, hybridize=False)


@pytest.mark.parametrize(("formula", "shape"), FACTORIZATIONS)
def test_second_gradients_of_factorizations(formula, shape, rng):
    def slope(a):
        def loss(a):
            return sum((nd.abs(y + (1 + 2j)) ** 3).sum() for y in listed(formula(nd, a)))

        return autograd.value_and_grad(loss, a)[1][0]

    host, direction, head = drawn(rng, (3, *shape))
    a = array(host)
    a.attach_grad()
    with autograd.record():
        first = slope(a)
    first.backward(array(head))
    after, before = (slope(array(host + step * direction)).asnumpy() for step in (STEP, -STEP))
    measured = np.vdot(head, after - before).real / (2 * STEP)
    assert_allclose(np.vdot(a.grad.asnumpy(), direction).real, measured, 1e-5)


def test_the_second_gradient_of_eigh_is_hermitian(rng):
    def loss(a):
        values, vectors = nd.eigh(a)
        return (nd.abs((vectors * values**2) @ vectors.conj().T + 1j) ** 3).sum()

    a = array(drawn(rng, (3, 3)))
    a.attach_grad()
    with autograd.record():
        slope = autograd.value_and_grad(loss, a)[1][0]
    slope.backward(array(drawn(rng, (3, 3))))
    assert_allclose(a.grad.asnumpy(), a.grad.asnumpy().conj().T, atol=1e-9)


@pytest.mark.parametrize("formula", [shrunk, exponential, lambda F, a: F.qr(a)])
def test_factorizations_run_in_strict_plans(formula, rng):
    check(formula, [drawn(rng, (2, 3, 3))], mx.cpu(), hybridize=True)


def test_eigh_reads_one_triangle(rng):
    a = drawn(rng, (4, 4))
    for side in "LU":
        assert_allclose(nd.linalg.eigh(array(a), side)[0].asnumpy(), np.linalg.eigvalsh(a, side))


def test_equal_singular_values_have_a_finite_gradient():
    a = nd.eye(3, dtype="complex64")
    a.attach_grad()
    with autograd.record():
        u, s, vh = nd.svd(a)
        loss = s.sum() + (u @ vh)[0, 1].real
    loss.backward()
    assert_allclose(a.grad.asnumpy(), [[1, 0.5, 0], [-0.5, 1, 0], [0, 0, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "dtype"),
    [
        (lambda F, x, z: x * 1j, np.complex64),
        (lambda F, x, z: F.broadcast_mul(x.astype("float64"), z), np.complex128),
        (lambda F, x, z: x @ z, np.complex64),
        (lambda F, x, z: z.abs(), np.float32),
        (lambda F, x, z: z == 1j, np.float32),
        (lambda F, x, z: F.fft(x.astype("float64")), np.complex128),
        (lambda F, x, z: F.svd(z)[1], np.float32),
        (lambda F, x, z: F.eigh(z)[1], np.complex64),
    ],
)
def test_types_are_the_same_for_arrays_and_symbols(formula, dtype):
    assert formula(nd, nd.eye(2), nd.eye(2, dtype="complex64")).dtype == dtype
    graph = formula(sym, sym.var("x", dtype="float32"), sym.var("z", dtype="complex64"))
    assert sym.load_json(graph.tojson()).infer_type()[1] == [dtype]


def test_arrays_are_made_written_and_saved(tmp_path, ctx):
    z = nd.full((3,), 1j, ctx, "complex128")
    z[0], z[1:2] = 2, np.array([3 - 1j])
    z *= 1j
    nd.save(tmp_path / "z", [z])
    assert_array_equal(
        nd.load(tmp_path / "z")[0].asnumpy(), np.array([2j, 1 + 3j, -1]), strict=True
    )
    assert complex(z[0]) == 2j
    assert nd.array([1j]).dtype == np.complex64


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_complex_weight_is_updated_as_two_real_ones(optimizer, rng, ctx):
    start, slope = drawn(rng, (2, 3), np.complex64)
    results = []
    for weight, grad in [(start, slope), (start.view(np.float32), slope.view(np.float32))]:
        parameter = gluon.Parameter("w", shape=weight.shape, dtype=weight.dtype)
        parameter.initialize(mx.init.Constant(weight), ctx)
        trainer = gluon.Trainer([parameter], optimizer, {"wd": 0.1, "clip_gradient": 0.5})
        for _ in range(2):
            with autograd.record():
                loss = (parameter.data() * array(grad, ctx).conj()).real
            loss.backward()
            trainer.step(1)
        results.append(parameter.data().asnumpy().view(np.float32))
    assert_allclose(*results, 1e-6)
    assert not np.allclose(results[0], start.view(np.float32))


def test_a_complex_layer_is_drawn_in_both_parts_and_exported(tmp_path, rng):
    mx.random.seed(0)
    net, z = nn.Dense(40, dtype="complex64"), array(drawn(rng, (2, 50), np.complex64))
    net.initialize(mx.init.Normal(2))
    net.hybridize()
    result, weight = net(z).asnumpy(), net.weight.data().asnumpy()
    assert_allclose([weight.real.var(), weight.imag.var()], 2, rtol=0.1)
    assert_allclose(result, z.asnumpy() @ weight.T, 1e-4)
    net.export(str(tmp_path / "net"))
    files = str(tmp_path / "net-symbol.json"), ["data"], str(tmp_path / "net-0000.params")
    assert_allclose(gluon.SymbolBlock.imports(*files)(z).asnumpy(), result, 1e-4)


def test_complex_gradients_are_clipped_with_real_ones():
    z, x = nd.array([3j, 4]), nd.array([12])
    assert gluon.utils.clip_global_norm([z, x], 6.5) == pytest.approx(13)
    assert_allclose([*z.asnumpy(), *x.asnumpy()], [1.5j, 2, 6], 1e-6)


def test_a_loader_stacks_complex_samples(rng):
    samples = drawn(rng, (2, 3))
    (batch,) = gluon.data.DataLoader(gluon.data.ArrayDataset(samples), 2)
    assert_array_equal(batch.asnumpy(), samples, strict=True)


def test_a_function_may_take_and_give_complex_numbers(hybridize):
    class Turn(autograd.Function):
        def forward(self, z, x):
            return z * 1j, x * 2

        def backward(self, of_z, of_x):
            return of_z * -1j, of_x * 2

    z, x = nd.array([1 + 2j]), nd.array([3])
    z.attach_grad()
    with autograd.record():
        turned, doubled = block_of(lambda F, z, x: Turn()(z, x), hybridize)(z, x)
    turned.backward()
    assert (complex(turned), float(doubled), complex(z.grad)) == (-2 + 1j, 6, -1j)


def assign(z):
    z.real[0] = 1j


@pytest.mark.parametrize(
    ("action", "message"),
    [
        *((getattr(nd, name), f"{name}: .*complex") for name in ("relu", "max", "floor", "sort")),
        *((getattr(nd, name), f"{name}: .*complex") for name in ("prod", "softmax", "moments")),
        (lambda z: z < z, "does not take complex numbers"),
        (lambda z: z.clip(0, 1), "does not take complex numbers"),
        (lambda z: z.astype("float32"), "would lose its imaginary part"),
        (assign, "would lose its imaginary part"),
        (lambda z: nd.full(1, 1j), "float32 cannot hold 1j"),
        (lambda z: nd.complex(z, z), "complex: expected .*float"),
        (nd.rfft, "expected real data"),
        (lambda z: nd.fft(z, n=0), "at least one point"),
        (lambda z: nd.fft(z, axis=2), "axis 2 is out of range"),
        (lambda z: nd.fft2(z, s=(2,)), "one size for each"),
        (lambda z: nd.fft(z, norm="unit"), "norm must be one of"),
        (nd.eigh, "square matrices"),
        (lambda z: nd.svd(z[0]), "at least 2 axes"),
        (lambda z: nd.svd(z * np.nan), "did not converge"),
    ],
)
def test_what_has_no_meaning_is_refused(action, message):
    with pytest.raises(mx.MXNetError, match=message):
        action(nd.ones((2, 3), dtype="complex64"))

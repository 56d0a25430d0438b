"""Each exported operator gives our results in ONNX Runtime, at batch sizes it was not traced at."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_files.onnx_tools import (
    arrays,
    assert_same,
    in_runtime,
    normal,
    operators_in,
    outputs_of,
)

import hybrid as mx
from hybrid import autograd, nn

pytestmark = pytest.mark.filterwarnings("error")  # Falling back to a fixed batch is a warning.


def check(block, path, *shapes, dtype="float32", make=normal):
    """`shapes` are those of one sample. The file is also read back."""
    block = block if isinstance(block, nn.Block) else nn.HybridLambda(block)
    block.initialize(mx.init.Normal(0.5))

    def inputs(batch):
        return [make(batch, *shape).astype(dtype) for shape in shapes]

    mx.onnx.export_block(block, path, arrays(*inputs(2)))
    onnx.checker.check_model(path, full_check=True)
    for batch in (1, 5):
        assert_same(in_runtime(path, *inputs(batch)), outputs_of(block, *inputs(batch)))
    assert_same(outputs_of(mx.onnx.import_block(path), *inputs(3)), outputs_of(block, *inputs(3)))


UNARY = (
    "abs arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh erf exp expm1 floor gamma "
    "gammaln log log10 log1p log2 negative relu rint round sigmoid sign sin sinh softsign sqrt tan "
    "tanh trunc"
)
BINARY = "add subtract multiply divide modulo maximum minimum equal not_equal lesser logical_or"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_functions_of_one_array(path, dtype):
    check(lambda F, x: [getattr(F, name)(x) for name in UNARY.split()], path, (7,), dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int32", "int8", "uint8"])
def test_functions_of_two_arrays_with_zeros_and_overflow(path, dtype):
    def formula(F, a, b):
        return [getattr(F, name)(a, b) for name in BINARY.split()] + [a.sum(1), a.max(1), a.sort()]

    def whole_numbers(*shape):
        return (normal(*shape) * 60).astype(int) * (np.arange(shape[-1]) > 0)

    check(formula, path, (3, 6), (1, 6), dtype=dtype, make=whole_numbers)


def test_small_arguments_keep_their_digits(path):
    block, x = nn.HybridLambda(lambda F, x: [F.expm1(x), F.log1p(x)]), np.float32([[1e-9, -3e-5]])
    mx.onnx.export_block(block, path, x)
    exact = [np.expm1(x.astype(float)), np.log1p(x.astype(float))]
    np.testing.assert_allclose(in_runtime(path, x), exact, rtol=1e-5)


def assigned(F, x):
    y = x * 1
    y[:, 1:3, ::2] = x[:, :2, 1::2]
    return y


def slope_of(formula, order=1):
    def slope(F, x):
        x = x * 1
        x.attach_grad()
        with autograd.record(train_mode=False):
            y = F.sin(formula(F, x))
            for _ in range(order):
                y = F.square(autograd.grad(y, [x], create_graph=True)[0])
        return y

    return slope


def filter_slope(F, x):
    weight = mx.nd.array(normal(4, 2, 3, 2))
    weight.attach_grad()
    with autograd.record():
        y = F.Convolution(
            x,
            weight,
            kernel=(3, 2),
            stride=(2, 1),
            pad=(1, 0),
            num_filter=4,
            num_group=2,
            no_bias=True,
        )
        return autograd.grad(F.sin(y), [weight])[0]


FORMULAS = {
    "reshape": lambda F, x: x.reshape((-3, -2)).transpose((1, 0, 2)).reshape((6, -1, 4, 6)),
    "reads the batch": lambda F, x: x.reshape((x.shape[0] * 2, -1)) / x.shape[0] ** 0.5,
    "mean over the batch": lambda F, x: [x.mean(), x - x.mean(axis=0, keepdims=True)],
    "batch by batch": lambda F, x: F.dot(x.flatten(), x.flatten(), transpose_b=True).reshape(-1),
    "slices": lambda F, x: [x[:, ::-1, 1:-1], x[:3], x[-1], F.flip(x, 0), *F.split(x, 2)],
    "assignment": lambda F, x: assigned(F, x[:, 0]),
    "pads": lambda F, x: [
        F.pad(x, m, (0, 0, 0, 0, 1, 2, 3, 0)) for m in ("edge", "reflect", "constant")
    ],
    "repeats": lambda F, x: [F.tile(x, (2, 1, 2, 1)), F.repeat(x, 2, 0), F.zeros((x.shape[0], 3))],
    "reductions": lambda F, x: [
        x.prod(1),
        x.min((0, 2)),
        x.argmax(1),
        x.norm(axis=3),
        F.cumsum(x, 2),
    ],
    "order": lambda F, x: [x.round().argsort(2), *x.topk(3, 2, "both"), x.topk(1, 2, "mask")],
    "indices": lambda F, x: [F.pick(x, x[:, 0] * 2, 1), F.take(x, x[:1, 0, 0] * 3, 2, "wrap")],
    "softmaxes": lambda F, x: [F.softmax(x, axis=1), F.log_softmax(x), F.softmax(x, temperature=2)],
    "resizing": lambda F, x: [
        F.UpSampling(x, scale=2, sample_type="nearest"),
        F.contrib.BilinearResize2D(x, height=9, width=4),
        F.contrib.BilinearResize2D(x, height=1, width=13, align_corners=False),
        F.contrib.AdaptiveAvgPooling2D(x, 4),
    ],
    "sampling": lambda F, x: F.BilinearSampler(x, x[:, :2]),
    "contractions": lambda F, x: [F.einsum("bchw,bdhw->bcd", x, x), F.matmul(x, x[:, :1])],
    "angles": lambda F, x: F.angle(x),
    "matching": lambda F, x: F.contrib.bipartite_matching(x[:, :, 0], threshold=0),
    "max pooling's gradient": slope_of(
        lambda F, x: F.Pooling(x, (3, 2), stride=(2, 2), pad=(1, 0)), 2
    ),
    "avg pooling's gradient": slope_of(lambda F, x: F.Pooling(x, (3, 3), "avg", stride=(2, 2))),
    "a filter's gradient": filter_slope,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas(path, name):
    check(FORMULAS[name], path, (4, 6, 6))


LAYERS = {
    "Conv": lambda: nn.Conv2D(6, (3, 2), (2, 1), (1, 0), (1, 2), groups=2),
    "ConvTranspose": lambda: nn.Conv2DTranspose(6, 3, 2, 1, output_padding=1),
    "Gemm": lambda: nn.Dense(3),
    "MatMul": lambda: nn.Dense(3, flatten=False),
    "BatchNormalization": lambda: nn.BatchNorm(scale=False, running_mean_initializer="ones"),
    "LayerNormalization": nn.LayerNorm,
    "InstanceNormalization": nn.InstanceNorm,
    "GlobalAveragePool": nn.GlobalAvgPool2D,
    "MaxPool": lambda: nn.MaxPool2D(3, 2, ceil_mode=True),
    "PRelu": lambda: nn.PReLU(in_channels=4),
    "Selu": nn.SELU,
    "Erf": nn.GELU,
}


@pytest.mark.parametrize("operator", LAYERS)
def test_layers_become_the_operators_that_runtimes_know(path, operator):
    check(LAYERS[operator](), path, (4, 6, 6))
    assert operator in operators_in(path)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_networks_of_sixteen_bits(path, dtype):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(3))
    net.initialize()
    net.cast(dtype)
    wrapped = nn.HybridSequential()
    wrapped.add(nn.HybridLambda(lambda F, x: x.astype(dtype)), net)
    wrapped.add(nn.HybridLambda(lambda F, x: x.astype("float32")))
    x = normal(2, 3, 8, 8)
    mx.onnx.export_block(wrapped, path, x)
    assert_same(in_runtime(path, x), outputs_of(wrapped, x), 1e-2)


@settings(max_examples=40)
@given(
    kind=st.sampled_from(["max", "avg", "sum"]),
    convention=st.sampled_from(["valid", "full"]),
    sizes=st.tuples(*[st.integers(1, 4)] * 2, st.integers(0, 2), st.integers(4, 8)),
    counts_padding=st.booleans(),
)
def test_any_pooling(tmp_path_factory, kind, convention, sizes, counts_padding):
    kernel, stride, pad, extent = sizes
    options = {"stride": (stride, 2), "pad": (pad, 0), "count_include_pad": counts_padding}
    check(
        lambda F, x: F.Pooling(x, (kernel, 2), kind, pooling_convention=convention, **options),
        tmp_path_factory.mktemp("pool") / "model.onnx",
        (2, extent, 5),
    )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("index_type", ["float32", "int32"])
def test_gather_on_each_axis(path, dtype, axis, index_type):
    data, indices = normal(3, 4, 5, dtype=dtype), np.array([[2, 0], [-1, 2]], index_type)
    block = nn.HybridLambda(lambda F, x, i: F.gather(x, i, axis))
    mx.onnx.export_block(block, path, [data, indices])
    assert "Gather" in operators_in(path)
    for x in (data, normal(7, 4, 5, dtype=dtype)):
        (got,) = in_runtime(path, x, indices)
        np.testing.assert_array_equal(got, np.take(x, indices.astype(int), axis), strict=True)


@pytest.mark.parametrize(
    "formula", [lambda F, x, i: F.gather(x, i, 1), lambda F, x, i: F.take(x, i, 1, "raise")]
)
def test_an_index_out_of_range_fails_in_the_runtime_too(path, formula):
    mx.onnx.export_block(nn.HybridLambda(formula), path, [(2, 4), (1,)])
    assert in_runtime(path, normal(2, 4), np.float32([3]))[0].shape == (2, 1)
    with pytest.raises(Exception, match="out of data bounds"):
        in_runtime(path, normal(2, 4), np.float32([4]))


@pytest.mark.parametrize(
    "options",
    [
        {"id_index": 0},
        {"id_index": 0, "force_suppress": True, "topk": 9},
        {"id_index": 0, "background_id": 0, "overlap_thresh": 0.1, "valid_thresh": -5},
        {"overlap_thresh": 2},
        {"overlap_thresh": -1, "id_index": 0},
        {"valid_thresh": 100},
        {"in_format": "center"},
    ],
)
def test_nms_with_tied_scores_far_classes_and_boxes_inside_out(path, options):
    def rows(*shape):
        x = normal(*shape)
        x[..., 0], x[..., 1] = np.round(x[..., 0]) * 100_000, np.round(x[..., 1], 1)
        x[..., 4:] += 9 if options.get("overlap_thresh") == -1 else 2  # Or 0 / 0 decides.
        return x

    check(lambda F, x: F.contrib.box_nms(x, **options), path, (40, 6), make=rows)
    assert "NonMaxSuppression" in operators_in(path)
    symbol, _, _ = mx.onnx.import_model(path, [(2, 40, 6)])  # It has a fixed graph again.
    assert "_contrib_box_nms" in symbol.tojson()


@pytest.mark.parametrize(
    ("kind", "layers", "both"), [("LSTM", 1, False), ("GRU", 1, False), ("RNN", 2, True)]
)
def test_recurrent_layers_take_any_batch_and_length(path, kind, layers, both):
    net = getattr(mx.gluon.rnn, kind)(5, layers, bidirectional=both)
    net.initialize(mx.init.Normal(0.5))
    mx.onnx.export_block(net, path, (4, 2, 3))
    assert_same(in_runtime(path, normal(4, 7, 3)), outputs_of(net, normal(4, 7, 3)))
    mx.onnx.export_block(net, path, (4, 2, 3), free_axes={"data": {0: "time", 1: "batch"}})
    assert operators_in(path).count(kind) == layers
    x = normal(9, 1, 3)
    assert_same(in_runtime(path, x), outputs_of(net, x))
    assert_same(outputs_of(mx.onnx.import_block(path), x), outputs_of(net, x))


def test_random_draws_keep_their_distribution(path):
    def draws(F, x):
        return [F.random.normal_like(x, 1, 2), F.random.uniform_like(x), F.random.uniform_like(x)]

    mx.onnx.export_block(nn.HybridLambda(draws), path, (1, 100))
    gaussian, first, second = in_runtime(path, np.zeros((400, 100), "float32"))
    moments = gaussian.mean(), gaussian.std(), first.mean(), (first * second).mean()
    np.testing.assert_allclose(moments, [1, 2, 0.5, 0.25], atol=0.06)

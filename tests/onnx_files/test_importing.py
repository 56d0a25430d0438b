"""Imported models against ONNX Runtime: operators, training, symbols and bad files."""

import copy
import os
import pickle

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
    outputs_of,
    write_model,
)

import hybrid as mx
from hybrid import autograd
from hybrid.onnx import UnsupportedOperatorError, import_block

IMAGE = "float[n, 4, 7, 6] x"


def f32(*numbers):
    return np.float32(numbers)


def check(path, body, opset=17, result="float", **weights):
    write_model(path, f"({IMAGE}) => ({result}[] y) {{ {body} }}", opset, **weights)
    block = import_block(path)
    for x in (normal(2, 4, 7, 6), normal(1, 4, 7, 6)):
        assert_same(outputs_of(block, x), in_runtime(path, x))


W = {"w": normal(6, 2, 3, 2), "b": normal(6)}
T = {"w": normal(4, 3, 3, 2), "b": normal(6)}
CHANNELS = {"g": normal(4), "b": normal(4) + 1}
NODES = [
    ("y = Conv<group=2, pads=[1,0,2,1], strides=[2,1], dilations=[1,2]>(x, w, b)", 17, W),
    ('y = Conv<group=2, auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', 17, W),
    (
        "y = ConvTranspose<group=2, pads=[1,0,0,1], strides=[2,2], output_padding=[1,1]>(x, w, b)",
        17,
        T,
    ),
    ('y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', 17, T),
    ("y = GlobalMaxPool(x)", 17, {}),
    ("y = LpPool<kernel_shape=[2,3], p=3>(x)", 18, {}),
    ("y = InstanceNormalization(x, g, b)", 17, CHANNELS),
    ("y = GroupNormalization<num_groups=2>(x, g, b)", 21, CHANNELS),
    ("y = LayerNormalization<axis=2>(x, g)", 17, {"g": normal(7, 6)}),
    ("y = RMSNormalization(x, g)", 23, {"g": normal(6)}),
    ("y = LRN<size=3, alpha=0.5>(x)", 17, {}),
    ("y = Attention<is_causal=1>(x, x, x)", 23, {}),
    (
        "s = Slice(x, a, b, c) t = ReduceMax<keepdims=0>(s, one) y = RotaryEmbedding(x, t, t)",
        23,
        {"a": [0], "b": [3], "c": [3], "one": [1]},
    ),
    ("y = Softmax<axis=2>(x)", 11, {}),
    ("y = LogSoftmax<axis=2>(x)", 13, {}),
    ("y = PRelu(x, g)", 17, {"g": normal(4, 1, 1)}),
    ('a = Gelu<approximate="tanh">(x) b = HardSwish(a) c = Mish(b) y = Celu<alpha=2.0>(c)', 20, {}),
    ("y = Clip<min=-0.5, max=0.3>(x)", 9, {}),
    ("y = Clip(x, , top)", 17, {"top": np.float32(0.1)}),
    ("a = Mul(x, k) b = Floor(a) c = Div(b, two) y = Round(c)", 17, {"k": f32(5), "two": f32(2)}),
    ("y = Mod<fmod=1>(x, k)", 17, {"k": f32(-0.3)}),
    ("c = Greater(x, g) y = Where(c, k, x)", 17, {"g": normal(6), "k": np.float32(3)}),
    ("y = MatMul(x, v)", 17, {"v": normal(6)}),
    ("y = MatMul(m, x)", 17, {"m": normal(4, 3, 7)}),
    (
        "f = Flatten<axis=3>(x) y = Gemm<transA=1, alpha=0.5, beta=2.0>(f, f, g)",
        17,
        {"g": normal(6)},
    ),
    ('y = Einsum<equation="nchw,nchw->">(x, x)', 17, {}),
    ("m = ReduceMean<keepdims=0>(x) y = Unsqueeze(m, at)", 17, {"at": [0, 1]}),
    ("y = ReduceLogSumExp<keepdims=0>(x, at)", 18, {"at": [-1, 1]}),
    ("y = CumSum<exclusive=1, reverse=1>(x, at)", 17, {"at": 2}),
    (
        "y = Slice(x, a, b, c, d)",
        17,
        {"a": [-1, 1], "b": [-(2**63), 99], "c": [3, 1], "d": [-2, 2]},
    ),
    ("a, b, y = Split<axis=2, num_outputs=3>(x)", 18, {}),
    ('y = Pad<mode="reflect">(x, p)', 17, {"p": [0, 0, 2, 1, 0, 0, 0, 3]}),
    ("y = Pad(x, p, k, at)", 18, {"p": [-1, 2], "k": np.float32(3), "at": [2]}),
    ("y = Trilu<upper=0>(x, k)", 17, {"k": -1}),
    ('y = DepthToSpace<blocksize=2, mode="CRD">(x)', 17, {}),
    ("y = Gather<axis=2>(x, at)", 17, {"at": [[0, -1], [3, 3]]}),
    ("y = Gather<axis=1>(x, at)", 17, {"at": -2}),
    ("v, i = TopK<axis=2, largest=0>(x, k) y = GatherElements<axis=2>(x, i)", 17, {"k": [3]}),
    (
        'v, i = TopK(x, k) j = Div(i, k) y = ScatterElements<axis=3, reduction="add">(x, j, v)',
        17,
        {"k": [3]},
    ),
    (
        "i = ArgMax<axis=1, keepdims=0>(x) y = OneHot<axis=1>(i, k, v)",
        17,
        {"k": 4, "v": f32(-1, 2)},
    ),
    ("s = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(s, at)", 17, {"at": -1}),
    (
        "a = QuantizeLinear(x, k, z) y = DequantizeLinear(a, k, z)",
        17,
        {"k": np.float32(0.01), "z": np.int8(3)},
    ),
    ('y = Upsample<mode="linear">(x, s)', 9, {"s": f32(1, 1, 2, 1.5)}),
    (
        'g = Gather<axis=3>(x, at) y = GridSample<padding_mode="reflection">(x, g)',
        16,
        {"at": [0, 1]},
    ),
    (
        "r = Reshape(x, s) y = Col2Im<strides=[2,1]>(r, size, k)",
        18,
        {"s": [0, 8, 21], "size": [7, 8], "k": [2, 2]},
    ),
]


@pytest.mark.parametrize(("body", "opset", "weights"), NODES, ids=[row[0][:40] for row in NODES])
def test_operators(path, body, opset, weights):
    check(path, body, opset, **weights)


@settings(max_examples=40)
@given(
    operator=st.sampled_from(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,"]),
    steps=st.tuples(st.integers(2, 3), st.integers(1, 3), st.integers(1, 2), st.integers(0, 1)),
    pads=st.lists(st.integers(0, 1), min_size=4, max_size=4),
)
def test_any_pooling(tmp_path_factory, operator, steps, pads):
    size, stride, gap, ceil = steps
    window = f"kernel_shape=[{size},2], strides=[{stride},2], dilations=[{gap},1], pads={pads}"
    path = tmp_path_factory.mktemp("pool") / "model.onnx"
    check(path, f"y = {operator}{window}, ceil_mode={ceil}>(x)", 19)


@settings(max_examples=40)
@given(
    mode=st.sampled_from(["nearest", "linear", "cubic"]),
    placing=st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    rounding=st.sampled_from(["round_prefer_floor", "floor", "ceil"]),
    scales=st.tuples(*[st.sampled_from([0.3, 0.5, 1, 1.7, 2, 3])] * 2),
    by_sizes=st.booleans(),
)
def test_any_resizing(tmp_path_factory, mode, placing, rounding, scales, by_sizes):
    options = (
        f'mode="{mode}", coordinate_transformation_mode="{placing}", nearest_mode="{rounding}"'
    )
    path = tmp_path_factory.mktemp("resize") / "model.onnx"
    if by_sizes:
        body = f"s = Shape<end=2>(x) t = Concat<axis=0>(s, k) y = Resize<{options}>(x, , , t)"
        check(path, body, k=[int(scale * 7) for scale in scales])
    else:
        check(path, f"y = Resize<{options}>(x, , k)", k=f32(1, 1, *scales))


def test_branches_and_loops_on_sizes_are_compiled(path):
    text = """(float[n, 3] x) => (float[n, 3] y, float[?, n, 3] steps) {
        shape = Shape(x)  n = Gather(shape, zero)  is_one = Equal(n, one)
        start = If(is_one) <
            then_branch = a () => (float[n, 3] u) { u = Neg(x) },
            else_branch = b () => (float[n, 3] v) { v = Mul(x, w) }>
        y, steps = Loop(n, , start) <body = c (int64 i, bool go, float[n, 3] old)
            => (bool on, float[n, 3] new, float[n, 3] seen) {
            on = Identity(go)  new = Add(old, x)  seen = Abs(old) }>
    }"""
    block = import_block(write_model(path, text, zero=0, one=1, w=normal(3)))
    block.hybridize()
    for x in (normal(1, 3), normal(3, 3)):
        assert_same(outputs_of(block, x), in_runtime(path, x))


def test_shapes_that_depend_on_data_run_eagerly(path):
    text = """(float[n] x) => (float[?] y) {
        c = Greater(x, zero)  at = NonZero(c)  s = Shape<start=1>(at)
        flat = Reshape<allowzero=1>(at, s)  y = Gather(x, flat) }"""
    block = import_block(write_model(path, text, zero=np.float32(0)))
    for x in (f32(1, -2, 3), f32(-1, 2, -3), f32(-1, -1, -1)):
        assert_same(outputs_of(block, x), [x[x > 0]])
    block.hybridize(strict=True)
    with pytest.raises(mx.NotCompiledError):
        block(mx.nd.ones(3))


@pytest.mark.parametrize("centres", [0, 1])
def test_non_max_suppression_lists_the_same_boxes(path, centres):
    text = f"""(float[2, 30, 4] boxes, float[2, 3, 30] scores) => (int64[?, 3] y) {{
        y = NonMaxSuppression<center_point_box={centres}>(boxes, scores, most, overlap, least) }}"""
    write_model(path, text, most=[9], overlap=f32(0.2), least=f32(0))
    inputs = abs(normal(2, 30, 4)), normal(2, 3, 30)
    assert_same(outputs_of(import_block(path), *inputs), in_runtime(path, *inputs))


@pytest.fixture
def transformer(path):
    """As PyTorch writes one: sizes are read with Shape, and equal weights are stored once."""
    text = """(int64[n, t] tokens, int64[n, t] mask) => (float[n, t, 8] hidden, float total) {
        zero = Constant<value_int=0>()
        heads = Constant<value_ints=[2, -1]>()  between = Constant<value_ints=[1, 2]>()
        unit = Constant<value_float=1.0>()  least = Constant<value_float=-3e38>()
        two = Constant<value_float=2.0>()  gamma2 = Identity(gamma)
        shape = Shape(tokens)  t = Shape<start=1>(tokens)  origin = Unsqueeze(zero, first)
        places = Slice(table, origin, t)  words = Gather(embedding, tokens)
        x = Add(words, places)  normal = LayerNormalization(x, gamma)
        p = MatMul(normal, weight)  split = Concat<axis=0>(shape, heads)  r = Reshape(p, split)
        q = Transpose<perm=[0, 2, 1, 3]>(r)  k = Transpose<perm=[0, 2, 3, 1]>(r)
        scores = MatMul(q, k)  wide = Unsqueeze(mask, between)  seen = Cast<to=1>(wide)
        unseen = Sub(unit, seen)  penalty = Mul(unseen, least)  masked = Add(scores, penalty)
        shares = Softmax(masked)  mixed = MatMul(shares, q)
        back = Transpose<perm=[0, 2, 1, 3]>(mixed)  whole = Shape(x)  joined = Reshape(back, whole)
        scaled = Mul(joined, temperature)  hidden = LayerNormalization(scaled, gamma2)
        cubes = Pow(joined, two)  total = ReduceMean<keepdims=0>(cubes)
    }"""
    weights = {"embedding": normal(9, 8), "table": normal(400, 8), "weight": normal(8, 8) / 3}
    return write_model(
        path, text, first=[0], gamma=np.ones(8, "float32"), temperature=np.float32(2), **weights
    )


def sentences(batch, length):
    tokens = np.arange(batch * length).reshape(batch, length) % 9
    return tokens, (tokens % 4 < 3).astype("int64")


@pytest.mark.parametrize(("device", "hybridize"), [("cpu", False), ("cpu", True), ("gpu", False)])
def test_a_transformer_runs_at_any_size(transformer, device, hybridize):
    ctx = mx.Context(device)
    block = import_block(transformer, ctx)
    block.hybridize(hybridize)
    assert block.inputs[1] == ("mask", (None, None), np.int64)
    for inputs in (sentences(2, 5), sentences(1, 3)):
        assert_same(outputs_of(block, *inputs, ctx=ctx), in_runtime(transformer, *inputs))


def test_inputs_may_come_by_name_and_integers_as_floats(transformer):
    tokens, mask = sentences(2, 5)
    hidden, _ = import_block(transformer)(mask=mx.nd.array(mask), tokens=mx.nd.array(tokens))
    assert_same([hidden.asnumpy()], in_runtime(transformer, tokens, mask)[:1])


def test_gradients_match_differences_in_the_runtime(transformer, tmp_path):
    block, inputs, head = import_block(transformer), sentences(2, 5), normal(2, 5, 8)
    with autograd.record():
        hidden, total = block(*arrays(*inputs))
        loss = (hidden * mx.nd.array(head)).sum() + total
    loss.backward()
    parameters = block.collect_params()
    assert set(parameters) == {"embedding", "table", "weight", "gamma", "gamma2", "temperature"}

    def moved(name, step):
        model = onnx.load(transformer)
        (tensor,) = (x for x in model.graph.initializer if x.name == name)
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) + step, name)
        )
        onnx.save(model, tmp_path / "moved.onnx")
        hidden, total = in_runtime(tmp_path / "moved.onnx", *inputs)
        return (hidden.astype(float) * head).sum() + total

    for name in ("embedding", "table", "weight"):
        step = normal(*parameters[name].shape) * 1e-3
        expected = (moved(name, step) - moved(name, -step)) / 2
        assert (parameters[name].grad().asnumpy() * step).sum() == pytest.approx(expected, rel=2e-2)


def test_a_cast_block_keeps_its_mask_finite(transformer):
    block, inputs = import_block(transformer), sentences(2, 5)
    block.cast("float16")
    expected = [y.astype("float16") for y in in_runtime(transformer, *inputs)]
    assert_same(outputs_of(block, *inputs), expected)


def test_an_imported_block_exports_again_with_free_axes(transformer, tmp_path):
    axes = {name: {0: "n", 1: "t"} for name in ("tokens", "mask")}
    again = tmp_path / "again.onnx"
    mx.onnx.export_block(import_block(transformer), again, [(1, 4), (1, 4)], free_axes=axes)
    assert_same(in_runtime(again, *sentences(3, 7)), in_runtime(transformer, *sentences(3, 7)))


def test_a_symbol_needs_the_sizes_that_the_graph_computes_with(transformer):
    with pytest.raises(mx.MXNetError, match="input_shapes"):
        mx.onnx.import_model(transformer)
    symbol, arguments, _ = mx.onnx.import_model(transformer, [(2, 5), (2, 5)])
    given = dict(zip(["tokens", "mask"], arrays(*sentences(2, 5)), strict=True))
    got = [y.asnumpy() for y in symbol.eval(mx.cpu(), **arguments, **given)]
    assert_same(got, in_runtime(transformer, *sentences(2, 5)))


@pytest.fixture
def classifier(path):
    """For one image only, with statistics that share their storage with other weights."""
    text = """(float[1, 3, 6, 6] image) => (float[1, 2] logits) {
        a = Conv(image, w)  b = BatchNormalization(a, ones, zeros, zeros, ones)  c = Relu(b)
        g = Reshape(gain, spread)  d = Mul(c, g)  e = Dropout(d, rate)
        f = Reshape(e, flat)  logits = Gemm<transB=1>(f, v) }"""
    weights = {"w": normal(4, 3, 3, 3), "v": normal(2, 64) / 30, "gain": normal(4)}
    weights |= {"ones": np.ones(4, "float32"), "zeros": np.zeros(4, "float32")}
    return write_model(
        path, text, flat=[1, -1], spread=[1, -1, 1, 1], rate=np.float32(0.1), **weights
    )


def one_by_one(path, x):
    return [np.concatenate([in_runtime(path, sample[None])[0] for sample in x])]


def test_a_model_for_one_image_trains_on_batches_and_saves(classifier, hybridize, tmp_path):
    block, x, labels = import_block(classifier), normal(4, 3, 6, 6), mx.nd.array([0, 1, 1, 0])
    block.hybridize(hybridize)
    assert_same(outputs_of(block, x), one_by_one(classifier, x))
    mx.random.seed(0)
    trainer = mx.gluon.Trainer(block.collect_params(), "adam", {"learning_rate": 0.02})
    for _ in range(30):
        with autograd.record():
            loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(block(mx.nd.array(x)), labels)
        loss.backward()
        trainer.step(4)
    assert loss.mean().asscalar() < 0.02
    states = [p for p in block.collect_params().values() if p.grad_req == "null"]
    assert len(states) == 2 and all(p.data().asnumpy().std() > 0 for p in states)
    block.save_parameters(tmp_path / "trained.params")
    fresh = import_block(classifier)
    fresh.load_parameters(tmp_path / "trained.params")
    for twin in (fresh, copy.deepcopy(fresh), pickle.loads(pickle.dumps(fresh))):
        assert_same(outputs_of(twin, x), outputs_of(block, x))


def test_mxnets_functions(classifier, tmp_path):
    x = normal(3, 3, 6, 6)
    expected = one_by_one(classifier, x)
    assert mx.contrib.onnx.get_model_metadata(classifier) == {
        "input_tensor_data": [("image", (1, 3, 6, 6), onnx.TensorProto.FLOAT)],
        "output_tensor_data": [("logits", (1, 2))],
    }
    symbol, arguments, states = mx.contrib.onnx.import_model(classifier)
    assert len(states) == 2
    module = mx.mod.Module(symbol, data_names=["image"], label_names=None)
    module.bind([("image", x.shape)], for_training=False)
    module.set_params(arguments, states)
    module.forward(mx.io.DataBatch([mx.nd.array(x)]))
    assert_same([module.get_outputs()[0].asnumpy()], expected)

    block = mx.contrib.onnx.import_to_gluon(classifier, mx.cpu())
    files = block.export(tmp_path / "net")
    data = mx.sym.var("data")
    for twin in (
        mx.gluon.SymbolBlock.imports(files[0], "image", files[1]),
        mx.gluon.SymbolBlock(block(data), data, block.collect_params()),
    ):
        assert_same(outputs_of(twin, x), expected)


def test_wrong_calls_name_the_input_or_the_node(classifier, tmp_path):
    block = import_block(classifier)
    with pytest.raises(TypeError, match=r"\['image'\], got 0"):
        block()
    with pytest.raises(ValueError, match=r"'image' has the shape \(1, 3, 6, 6\), got \(3, 6, 6\)"):
        block(mx.nd.ones((3, 6, 6)))
    with pytest.raises(ValueError, match="'image' is float32, got float64"):
        block(mx.nd.ones((1, 3, 6, 6), dtype="float64"))
    with pytest.raises(ValueError, match="in the Gemm node 'logits'"):
        block(mx.nd.ones((1, 3, 7, 7)))
    mixing = "(float[1, 3] x) => (float[1, 3] y) { y = Flatten<axis=0>(x) }"
    with pytest.raises(ValueError, match="for batches of 1"):
        import_block(write_model(tmp_path / "mixing.onnx", mixing))(mx.nd.ones((2, 3)))


def test_a_token_beyond_the_table_raises(transformer):
    with pytest.raises(IndexError, match=r"(?s)index 9 is out of range.*Gather node 'words'"):
        import_block(transformer)(mx.nd.array([[9]]), mx.nd.array([[1]]))


def test_all_that_cannot_be_imported_is_named_with_its_node(path):
    text = """(float[2, 1, 4, 4] x) => (float[] y) {
        unread = Hardmax(x)  a = Det(x)  b = other.Magic(a)  c = Det(b)
        d, e = MaxPool<kernel_shape=[2, 2]>(c)  f = Cast<to=4>(e)  g = Relu<gain=2>(f)
        y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(g) }"""
    with pytest.raises(UnsupportedOperatorError) as caught:
        import_block(write_model(path, text))
    assert str(caught.value).splitlines() == [
        f"{path} has operators that cannot be imported:",
        "  Det, in the node 'a', the node 'c'",
        "  other.Magic, in the node 'b'",
        "  MaxPool with more than 1 output, in the node 'd'",
        "  Cast with to='uint16', in the node 'f'",
        "  Relu with the attribute 'gain', in the node 'g'",
        "  Resize with coordinate_transformation_mode='tf_crop_and_resize', in the node 'y'",
    ]


def with_functions(path, *bodies):
    header = '<domain: "other", opset_import: ["" : 17, "other" : 1]>'
    functions = "".join(f"{header} f{i} (a) => (b) {{ {body} }}" for i, body in enumerate(bodies))
    return write_model(path, f"(float[2] x) => (float[2] y) {{ y = other.f0(x) }} {functions}")


def test_functions_are_written_out_within_limits(path):
    block = import_block(with_functions(path, "t = other.f1(a) b = other.f1(t)", "b = Add(a, a)"))
    assert_same(outputs_of(block, f32(1, 2)), [f32(4, 8)])
    with pytest.raises(ValueError, match="calls itself"):
        import_block(with_functions(path, "b = other.f1(a)", "b = other.f0(a)"))
    doubling = [f"t = other.f{i}(a) b = other.f{i}(t)" for i in range(1, 60)]
    with pytest.raises(ValueError, match="more than 1000000 nodes"):
        import_block(with_functions(path, *doubling, "b = Neg(a)"))


def with_external_weight(folder, **entries):
    folder.mkdir(exist_ok=True)
    path = write_model(folder / "model.onnx", "(float[2] x) => (float[2] y) { y = Add(x, w) }")
    model = onnx.load(path)
    tensor = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=1)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_read_from_the_models_folder(tmp_path):
    (tmp_path / "weights").mkdir()
    f32(9, 1, 2).tofile(tmp_path / "weights" / "w.bin")
    path = with_external_weight(tmp_path, location="weights/w.bin", offset=4, length=8)
    assert_same(outputs_of(import_block(path), f32(10, 10)), [f32(11, 12)])


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../private.bin"}, "outside"),
        ({"location": "{root}/private.bin"}, "outside"),
        ({"location": "link.bin"}, "outside"),
        ({"location": "up/private.bin"}, "outside"),
        ({"location": "absent.bin"}, "missing"),
        ({"location": "pipe"}, "not a plain file"),
        ({"location": "w.bin", "offset": 4}, "does not hold"),
        ({"location": "w.bin", "offset": -4}, "does not hold"),
        ({"location": "w.bin", "length": 2**50}, "does not hold"),
    ],
)
def test_external_data_elsewhere_or_beyond_its_file_is_refused(tmp_path, entries, message):
    folder = tmp_path / "model"
    entries = entries | {"location": entries["location"].format(root=tmp_path)}
    path = with_external_weight(folder, **entries)
    f32(1, 2).tofile(tmp_path / "private.bin")
    f32(1, 2).tofile(folder / "w.bin")
    (folder / "link.bin").symlink_to(tmp_path / "private.bin")
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    with pytest.raises(ValueError, match=f"model.onnx: cannot read the tensor 'w'.*{message}"):
        import_block(path)


def test_missing_cut_and_damaged_files_give_errors_that_name_them(classifier, tmp_path, rng):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        import_block(tmp_path / "absent.onnx")
    whole, damaged, refused = classifier.read_bytes(), tmp_path / "damaged.onnx", 0
    for length in range(0, len(whole) - 30, 37):
        damaged.write_bytes(whole[:length])
        with pytest.raises(mx.MXNetError, match=r"damaged\.onnx"):
            import_block(damaged)
    for _ in range(400):
        changed = bytearray(whole)
        changed[rng.integers(len(whole))] = rng.integers(256)
        damaged.write_bytes(changed)
        try:
            import_block(damaged)
        except mx.MXNetError as error:
            refused += "damaged.onnx" in str(error)
    assert refused > 50

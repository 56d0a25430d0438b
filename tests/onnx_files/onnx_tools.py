"""Running ONNX files in ONNX Runtime, and making small ones."""

import numpy as np
import onnx
import onnxruntime
from numpy.testing import assert_allclose

import hybrid as mx

onnxruntime.set_default_logger_severity(4)


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def in_runtime(path, *inputs):
    session = session_of(path)
    return session.run(None, {p.name: x for p, x in zip(session.get_inputs(), inputs, strict=True)})


def arrays(*inputs, ctx=None):
    return [mx.nd.array(x, ctx, x.dtype) for x in inputs]


def outputs_of(block, *inputs, ctx=None):
    result = block(*arrays(*inputs, ctx=ctx))
    return [y.asnumpy() for y in (result if isinstance(result, list | tuple) else [result])]


def assert_same(got, expected, tolerance=1e-4):
    for ours, theirs in zip(got, map(np.atleast_1d, expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        limit = 1e-2 if ours.dtype == np.float16 else tolerance
        assert_allclose(ours.astype(float), theirs.astype(float), limit, limit)


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def write_model(path, text, opset=17, **weights):
    """`text` is a graph in ONNX's own syntax, and `weights` become its initializers."""
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "other" : 1]>'
    model = onnx.parser.parse_model(f"{header} test {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    onnx.save(model, path)
    return path


def operators_in(path):
    return [node.op_type for node in onnx.load(path).graph.node if node.op_type != "Constant"]

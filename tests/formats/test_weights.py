import json
import struct
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import hybrid as mx
from hybrid import nd, nn


def network(ctx=None):
    net = nn.HybridSequential()
    with net.name_scope():
        net.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Dense(2))
    net.initialize(ctx=ctx)
    return net


def by_hand(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def one_bias(dtype="float32"):
    block = nn.Block()
    block.bias = block.params.get("bias", shape=(1,), dtype=dtype)
    return block


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_a_network_comes_back_from_safetensors(ctx, rng, tmp_path, dtype):
    x = nd.array(rng.normal(size=(2, 3, 5, 5)), ctx, dtype)
    net, other, file = network(ctx), network(ctx), tmp_path / "net.safetensors"
    net.cast(dtype)
    other.cast(dtype)
    expected = net(x).asnumpy()

    net.save_parameters(file)
    other.load_parameters(file)

    assert_array_equal(other(x).asnumpy(), expected)
    tensors = safetensors.numpy.load_file(file)
    assert len(tensors) == 8
    assert_array_equal(tensors["0.weight"], net[0].weight.data().asnumpy(), strict=True)


def test_a_parameter_dict_takes_safetensors(tmp_path):
    layer, other = (nn.Dense(2, in_units=3, prefix="fc_") for _ in range(2))
    layer.initialize()
    layer.collect_params().save(tmp_path / "fc.safetensors")
    other.collect_params().load(tmp_path / "fc.safetensors")
    saved = safetensors.numpy.load_file(tmp_path / "fc.safetensors")
    assert_array_equal(other.weight.data().asnumpy(), saved["fc_weight"])


def test_loading_goes_by_the_contents_and_not_by_the_name(tmp_path):
    safetensors.numpy.save_file({"bias": np.array(3, np.float32)}, tmp_path / "blob")
    nd.save(tmp_path / "old.safetensors", {"bias": nd.array([4])})
    block = one_bias()
    for name, expected in (("blob", 3), ("old.safetensors", 4)):
        block.load_parameters(tmp_path / name)
        assert block.bias.data().asscalar() == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "truncated, damaged"),
        (b"some text that is no model", "truncated, damaged"),
        (struct.pack("<Q", 2**60) + b"{}", "truncated, damaged"),
        (by_hand({"bias": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}), "truncated"),
        (
            by_hand({"bias": {"dtype": "U16", "shape": [1], "data_offsets": [0, 2]}}, b"ab"),
            "'bias' has the type U16",
        ),
        (
            by_hand({"bias": {"dtype": "F32", "shape": [0, 2**62], "data_offsets": [0, 0]}}),
            "impossible shape",
        ),
        (by_hand({}), "lacks 'bias'"),
    ],
    ids=["empty", "text", "huge header", "cut", "type", "shape", "other network"],
)
def test_a_bad_file_is_refused_by_name(tmp_path, contents, message):
    (tmp_path / "bad.safetensors").write_bytes(contents)
    with pytest.raises(mx.MXNetError, match=rf"bad\.safetensors.*{message}"):
        one_bias().load_parameters(tmp_path / "bad.safetensors")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"none\.safetensors"):
        one_bias().load_parameters(tmp_path / "none.safetensors")


def test_the_reserved_name_is_refused_and_leaves_no_file(tmp_path):
    block = nn.Block()
    setattr(block, "__metadata__", block.params.get("w", shape=(1,)))  # noqa: B010
    block.initialize()
    with pytest.raises(mx.MXNetError, match="cannot hold this name"):
        block.save_parameters(tmp_path / "net.safetensors")
    assert not list(tmp_path.iterdir())


def test_bfloat16_loads_in_a_process_that_has_not_used_it(tmp_path):
    header = {"bias": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}
    (tmp_path / "x.safetensors").write_bytes(by_hand(header, struct.pack("<f", 1.5)[2:]))
    script = """
import sys, hybrid
block = hybrid.nn.Block()
block.bias = block.params.get("bias", shape=(1,))
block.load_parameters(sys.argv[1], cast_dtype=True)
print(block.bias.data().asscalar())
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "x.safetensors"])
    assert float(printed) == 1.5

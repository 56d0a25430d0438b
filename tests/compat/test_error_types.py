"""Code written for MXNet catches the types that MXNet raises. Each here is what 1.9.1 raised."""

import pytest

import hybrid as mx
from hybrid.gluon import nn


@pytest.mark.parametrize(
    ("use", "caught"),
    [
        (lambda parameter: parameter.reset_ctx(mx.cpu()), ValueError),
        (lambda parameter: parameter.set_data(mx.nd.ones(2)), AssertionError),
        (lambda parameter: parameter.data(), RuntimeError),
    ],
)
def test_a_parameter_that_is_not_initialized(use, caught):
    with pytest.raises(caught, match="'w' is not initialized"):
        use(mx.gluon.Parameter("w", shape=(2,)))


@pytest.mark.parametrize(
    "build", [lambda: nn.Dense(4), lambda: nn.Dense(2, use_bias=False), nn.BatchNorm]
)
def test_the_checkpoint_of_another_block(tmp_path, build):
    mx.nd.save(tmp_path / "a.params", {"weight": mx.nd.ones((2, 3)), "bias": mx.nd.ones(2)})
    with pytest.raises(AssertionError, match=r"a\.params"):
        build().load_parameters(tmp_path / "a.params")


@pytest.mark.parametrize(
    "read",
    [
        mx.nd.load,
        mx.sym.load,
        mx.image.imread,
        lambda path: nn.Dense(1).load_parameters(path),
        lambda path: mx.recordio.MXRecordIO(path, "r"),
    ],
)
def test_a_missing_file(tmp_path, read):
    with pytest.raises(mx.MXNetError, match="absent") as raised:
        read(str(tmp_path / "absent"))
    assert isinstance(raised.value, FileNotFoundError)


def test_a_missing_file_reads_like_pythons_own(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"^\[Errno 2\] No such file") as raised:
        mx.nd.load(tmp_path / "absent")
    assert raised.value.filename == str(tmp_path / "absent")

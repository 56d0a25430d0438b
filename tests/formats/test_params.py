import os
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybrid as mx

# MXNet 1.9.1: nd.save(f, {"w": nd.array([[1.5, -2]]), "n": nd.array([7], dtype="int64")})
FROM_MXNET = bytes.fromhex(
    "120100000000000000000000000000000200000000000000c9fa93f9000000000200000001000000000000000200"
    "0000000000000100000000000000000000000000c03f000000c0c9fa93f900000000010000000100000000000000"
    "0100000000000000060000000700000000000000020000000000000001000000000000007701000000000000006e"
)
DTYPES = ["float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"]


def file_of(*arrays):
    return struct.pack("<QQQ", 0x112, 0, len(arrays)) + b"".join(arrays) + struct.pack("<Q", 0)


def version_2(shape, data=b"", storage=0, device=(1, 0), flag=0):
    head = struct.pack(f"<Iii{len(shape)}q", 0xF993FAC9, storage, len(shape), *shape)
    return head + struct.pack("<iii", *device, flag) + data


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.params"


def test_writes_the_bytes_that_mxnet_writes(path):
    mx.nd.save(path, {"w": mx.nd.array([[1.5, -2]]), "n": mx.nd.array([7], dtype="int64")})
    assert path.read_bytes() == FROM_MXNET


def test_reads_what_mxnet_wrote(path):
    path.write_bytes(FROM_MXNET)
    loaded = mx.nd.load(str(path))
    assert list(loaded) == ["w", "n"]
    assert_array_equal(loaded["w"].asnumpy(), np.float32([[1.5, -2]]), strict=True)
    assert_array_equal(loaded["n"].asnumpy(), np.int64([7]), strict=True)


@pytest.mark.parametrize(
    "shape_header",
    [
        struct.pack("<III", 2, 1, 2),
        struct.pack("<Iiqq", 0xF993FAC8, 2, 1, 2),
        struct.pack("<Iiiqq", 0xF993FACA, 0, 2, 1, 2),
    ],
    ids=["no magic", "version 1", "version 3"],
)
def test_reads_other_versions(path, shape_header):
    path.write_bytes(file_of(shape_header + struct.pack("<iiiff", 1, 0, 0, 3, 4)))
    assert mx.nd.load(path)[0].asnumpy().tolist() == [[3, 4]]


def test_every_dtype_and_context_comes_back(path, ctx, rng):
    expected = [rng.integers(0, 100, (2, 3)).astype(dtype) for dtype in DTYPES]
    mx.nd.save(path, [mx.nd.array(x, ctx, x.dtype) for x in expected])
    for array, x in zip(mx.nd.load(path), expected, strict=True):
        assert_array_equal(array.asnumpy(), x, strict=True)
        assert array.context == ctx


def test_array_from_an_absent_gpu_goes_to_the_cpu(path):
    path.write_bytes(file_of(version_2((1,), struct.pack("<f", 5), device=(2, 99))))
    assert mx.nd.load(path)[0].context == mx.cpu()


def test_lone_empty_and_sliced_arrays(path):
    mx.nd.save(path, mx.nd.array([[1, 2], [3, 4]])[1])
    assert [x.asnumpy().tolist() for x in mx.nd.load(path)] == [[3, 4]]
    mx.nd.save(path, {"größe": mx.nd.array(np.zeros((0, 3)))})
    assert mx.nd.load(path)["größe"].shape == (0, 3)


def test_a_loaded_array_can_be_written_to(path):
    path.write_bytes(FROM_MXNET)
    array = mx.nd.load(path)["w"]
    array[0, 1] = 9
    assert array.asnumpy().tolist() == [[1.5, 9]]


def test_every_truncation_names_the_file(path):
    for length in range(len(FROM_MXNET)):
        path.write_bytes(FROM_MXNET[:length])
        with pytest.raises(mx.MXNetError, match=r"model\.params"):
            mx.nd.load(path)


def test_any_damaged_byte_loads_or_names_the_file(path):
    refused = []
    for position in range(len(FROM_MXNET)):
        path.write_bytes(FROM_MXNET[:position] + b"\xff" + FROM_MXNET[position + 1 :])
        try:
            mx.nd.load(path)
        except mx.MXNetError as error:
            refused.append(str(error))
    assert len(refused) > len(FROM_MXNET) / 2
    assert all("model.params" in message for message in refused)


@pytest.mark.parametrize(
    ("contents", "reason"),
    [
        (b"PK\x03\x04 some other format", "does not start"),
        (struct.pack("<QQQ", 0x112, 0, 2**60), "truncated"),
        (file_of(version_2((2**20, 2**20))), "truncated"),
        (file_of(version_2((0, 2**62, 2**62))), "impossible shape"),
        (file_of(version_2((-1,))), "impossible shape"),
        (file_of(version_2((1,), storage=2)), r"sparse \(csr\)"),
        (file_of(version_2((1,), b"\0\0", flag=8)), "int16"),
        (FROM_MXNET + b"more", "4 bytes follow"),
    ],
    ids=range(8),
)
def test_refusal_gives_its_reason(path, contents, reason):
    path.write_bytes(contents)
    with pytest.raises(mx.MXNetError, match=rf"model\.params.*{reason}"):
        mx.nd.load(path)


def test_only_ndarrays_with_text_names_are_saved(path):
    for data in ([np.ones(2)], {1: mx.nd.ones(2)}, "text"):
        with pytest.raises(TypeError, match="save takes"):
            mx.nd.save(path, data)
    assert not path.exists()


def test_failed_save_keeps_the_old_file_and_leaves_nothing(path):
    path.write_bytes(FROM_MXNET)
    with pytest.raises(UnicodeEncodeError):
        mx.nd.save(path, {"\ud800": mx.nd.ones(2)})  # Names are written last.
    assert path.read_bytes() == FROM_MXNET
    assert os.listdir(path.parent) == [path.name]


def test_save_keeps_links_and_permissions(path):
    path.write_bytes(FROM_MXNET)
    path.chmod(0o640)
    link = path.with_name("latest.params")
    link.symlink_to(path)
    mx.nd.save(link, [])
    assert link.is_symlink()
    assert mx.nd.load(path) == []
    assert path.stat().st_mode & 0o777 == 0o640


def test_save_into_a_missing_folder_names_the_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.params"):
        mx.nd.save(tmp_path / "absent" / "model.params", [])

import pickle
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import hybrid as mx
from hybrid import recordio

MARKER = struct.pack("<I", 0xCED7230A)
RECORDS = [b"a", MARKER, b"abcd" + MARKER * 2 + b"x", b"a" + MARKER + b"bcd" + MARKER, b"12345"]
# What MXNet 1.9.1 wrote for those, with keys 0, 3, 6, 9 and 12.
REC = bytes.fromhex(
    "0a23d7ce01000000610000000a23d7ce000000200a23d7ce000000600a23d7ce04000020616263640a23d7ce"
    "000000400a23d7ce01000060780000000a23d7ce08000020610a23d7ce6263640a23d7ce000000600a23d7ce"
    "050000003132333435000000"
)
IDX = b"0\t0\n3\t12\n6\t28\n9\t60\n12\t84\n"


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a.idx").write_bytes(IDX)
    (tmp_path / "a.rec").write_bytes(REC)
    return tmp_path / "a.idx", tmp_path / "a.rec"


def read_all(path):
    return list(iter(recordio.MXRecordIO(path, "r").read, None))


def test_writes_mxnets_bytes_even_if_never_closed(tmp_path):
    writer = recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w")
    for i, record in enumerate(RECORDS):
        writer.write_idx(3 * i, record)
    del writer
    assert {x.name: x.read_bytes() for x in tmp_path.iterdir()} == {"a.idx": IDX, "a.rec": REC}


def test_reads_mxnets_bytes_in_any_order(files):
    reader = pickle.loads(pickle.dumps(recordio.MXIndexedRecordIO(*files, "r")))
    assert [reader.read_idx(key) for key in reader.keys[::-1]] == RECORDS[::-1]
    reader.seek(9)
    assert [reader.read(), reader.read(), reader.read()] == [*RECORDS[3:], None]
    reader.reset()
    assert reader.read() == b"a"
    with pytest.raises(KeyError, match=r"a\.idx has no key 1"):
        reader.read_idx(1)


@given(st.lists(st.lists(st.just(MARKER) | st.binary(max_size=5)).map(b"".join), max_size=4))
def test_any_records_come_back(tmp_path_factory, records):
    path = tmp_path_factory.getbasetemp() / "any.rec"
    with recordio.MXRecordIO(path, "w") as writer:
        for record in records:
            writer.write(record)
    assert read_all(path) == records


def test_a_cut_within_any_record_names_the_file(files):
    for length in set(range(len(REC))) - {0, 12, 28, 60, 84}:
        files[1].write_bytes(REC[:length])
        with pytest.raises(mx.MXNetError, match=r"a\.rec is"):
            read_all(files[1])


@pytest.mark.parametrize(
    ("which", "contents", "message"),
    [
        (0, b"0 0\n", r"a\.idx is not a RecordIO index: line 1"),
        (0, b"\xff\xd8", r"a\.idx is not a RecordIO index"),
        (0, b"0\t4\n", r"a\.rec is damaged: the record at byte 4"),
        (1, REC[:60], r"a\.idx puts key 9 at byte 60"),
        (1, b"PK\3\4" * 30, r"a\.rec is not a RecordIO file"),
        (1, MARKER + struct.pack("<I", 2**29 - 1) + REC, r"a\.rec is damaged.*cut short"),
    ],
)
def test_damaged_files_are_refused_by_name(files, which, contents, message):
    files[which].write_bytes(contents)
    with pytest.raises(mx.MXNetError, match=message):
        recordio.MXIndexedRecordIO(*files, "r").read_idx(0)


def test_a_failed_writer_leaves_the_old_files(files):
    with pytest.raises(TypeError, match="bytes"), recordio.MXIndexedRecordIO(*files, "w") as writer:
        writer.write_idx(0, b"new")
        writer.write_idx(1, "text")
    assert sorted(x.read_bytes() for x in files[0].parent.iterdir()) == sorted([IDX, REC])


def test_headers_hold_one_label_or_many():
    assert recordio.pack((0, 1.5, 3, 4), b"ab") == struct.pack("<IfQQ", 0, 1.5, 3, 4) + b"ab"
    packed = recordio.pack(recordio.IRHeader(0, [1, 2.5], 3, 4), b"ab")
    header, rest = recordio.unpack(packed)
    assert (header.flag, header.label.tolist(), header.id, rest) == (2, [1, 2.5], 3, b"ab")
    with pytest.raises(mx.MXNetError, match="too few for its 2 labels"):
        recordio.unpack(packed[:28])


def test_packed_images_are_bgr(rng):
    bgr = rng.integers(0, 256, (4, 5, 3), np.uint8)
    packed = recordio.pack_img((0, 1, 0, 0), bgr, img_fmt=".png")
    assert_array_equal(recordio.unpack_img(packed)[1], bgr)
    assert_array_equal(mx.image.imdecode(recordio.unpack(packed)[1]).asnumpy(), bgr[:, :, ::-1])
    assert recordio.unpack_img(packed, iscolor=0)[1].shape == (4, 5)

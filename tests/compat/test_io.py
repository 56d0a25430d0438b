"""`mx.io` and the iterators of `mx.image`. Orders and pads are those of MXNet 1.9.1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import hybrid as mx
from hybrid import io, recordio


def epochs(iterator, count=2):
    """The labels and the pad of each batch."""
    found = []
    for _ in range(count):
        found.append([(x.label[0].asnumpy().astype(int).tolist(), x.pad) for x in iterator])
        iterator.reset()
    return found


def five(**options):
    return io.NDArrayIter(np.arange(10).reshape(5, 2), np.arange(5), 3, **options)


START = ([0, 1, 2], 0)
PADDED = [START, ([3, 4, 0], 1)]
ROUNDED = [PADDED, [([1, 2, 3], 0), ([4, 0, 1], 2)]]


@pytest.mark.parametrize(
    ("handle", "expected"),
    [
        ("pad", [PADDED, PADDED]),
        ("discard", [[START], [START]]),
        ("roll_over", [[START], [([3, 4, 0], 2), ([1, 2, 3], 0)]]),
    ],
)
def test_array_iterators_last_batch(handle, expected):
    assert epochs(five(last_batch_handle=handle)) == expected


def test_shuffling_keeps_data_with_labels():
    mx.random.seed(0)
    batches = list(five(shuffle=True))
    labels = np.concatenate([batch.label[0].asnumpy() for batch in batches])
    assert_array_equal(np.concatenate([x.data[0].asnumpy() for x in batches])[:, 0], 2 * labels)
    assert sorted(labels[:5]) == list(range(5)) != list(labels[:5])


def test_inputs_are_named_and_described():
    iterator = io.NDArrayIter({"b": np.ones((2, 6)), "a": np.ones((3, 6))}, None, 4, layout="TN")
    assert iterator.provide_data == [("a", (3, 4)), ("b", (2, 4))]
    assert (iterator.provide_data[0].dtype, iterator.next().data[0].shape) == (np.float32, (3, 4))
    assert io.NDArrayIter([np.ones(2)] * 2).provide_data[1].name == "_1_data"
    with pytest.raises(ValueError, match="equally long"):
        io.NDArrayIter(np.ones(3), np.ones(4))


def test_wrappers():
    assert epochs(io.ResizeIter(five(), 3)) == [[*PADDED, START]] * 2
    joined = io.PrefetchingIter([five(), five()], [{"data": "x"}, {"data": "y"}])
    assert [x.name for x in joined.provide_data] == ["x", "y"]
    assert epochs(joined) == [PADDED, PADDED]
    assert len(joined.next().data) == 2


def test_csv(tmp_path):
    (path := tmp_path / "a.csv").write_text("0\n1\n2\n3\n4\n")
    options = {"data_csv": path, "label_csv": path, "batch_size": 3}
    assert epochs(io.CSVIter(data_shape=(1,), **options)) == ROUNDED
    with pytest.raises(mx.MXNetError, match=r"a\.csv has 1 columns"):
        io.CSVIter(data_shape=(2,), **options)
    path.write_text("height\n1\n")
    with pytest.raises(mx.MXNetError, match=r"a\.csv is not a table"):
        io.CSVIter(data_shape=(1,), **options)


@pytest.fixture
def photos(rng):
    return rng.integers(0, 256, (5, 6, 8, 3), np.uint8)


def write_records(path, photos, labels):
    with recordio.MXRecordIO(path, "w") as writer:
        for i, (photo, label) in enumerate(zip(photos, labels, strict=False)):
            writer.write(recordio.pack_img((0, label, i, 0), photo[:, :, ::-1], 1, ".png"))
    return {"path_imgrec": path, "data_shape": (3, 4, 4), "batch_size": 3}


@pytest.fixture
def records(tmp_path, photos):
    return write_records(tmp_path / "a.rec", photos, range(5))


def test_record_iterator_crops_mirrors_and_scales(records, photos):
    iterator = io.ImageRecordIter(mirror=True, mean_r=10, std_b=2, scale=0.5, **records)
    assert epochs(iterator) == ROUNDED
    expected = (photos[2:, 1:5, 5:1:-1] - [10, 0, 0]) * 0.5 / [1, 1, 2]
    assert_allclose(iterator.next().data[0].asnumpy(), expected.transpose(0, 3, 1, 2))


def test_record_iterators_seed_fixes_its_augmentation(records):
    varied = {"random_resized_crop": True, "min_random_area": 0.3, "max_aspect_ratio": 0.2}
    varied |= {"shuffle": True, "rand_mirror": True, "contrast": 0.4, "pca_noise": 0.1}
    first, again, other = (
        io.ImageRecordUInt8Iter(seed=seed, **varied, **records).next().data[0].asnumpy()
        for seed in (1, 1, 2)
    )
    assert first.dtype == np.uint8 and (first == again).all() and (first != other).any()


def test_record_iterator_refuses_what_it_would_not_do(records):
    io.ImageRecordIter(max_rotate_angle=0, **records)
    with pytest.raises(mx.NotSupportedError, match="max_rotate_angle"):
        io.ImageRecordIter(max_rotate_angle=10, **records)
    with pytest.raises(TypeError, match="rand_mirorr"):
        io.ImageRecordIter(rand_mirorr=True, **records)


def test_image_iterator_from_records_or_files(records, photos, tmp_path):
    for i, photo in enumerate(photos):
        Image.fromarray(photo).save(tmp_path / f"{i}.png")
    (listed := tmp_path / "a.lst").write_text("".join(f"{i}\t{i}\t{i}.png\n" for i in range(5)))
    for iterator in (
        mx.image.ImageIter(**records),
        mx.image.ImageIter(3, (3, 4, 4), path_imglist=listed, path_root=tmp_path),
        mx.image.ImageIter(3, (3, 4, 4), imglist=[[i, tmp_path / f"{i}.png"] for i in range(5)]),
    ):
        assert epochs(iterator) == [PADDED, PADDED]
        expected = photos[:3, 1:5, 2:6].transpose(0, 3, 1, 2)
        assert_array_equal(iterator.next().data[0].asnumpy(), expected)
    listed.write_text("0.png\n")
    with pytest.raises(mx.MXNetError, match=r"a\.lst is not an image list: line 1"):
        mx.image.ImageIter(3, (3, 4, 4), path_imglist=listed)


def test_detection_labels_are_padded_and_an_image_may_have_none(tmp_path, photos):
    box, pad = [1, 0, 0.25, 0.5, 1], [-1] * 5
    labels = [[2, 5, *box], [4, 5, 8, 6, *box, *box], [2, 5]]
    iterator = mx.image.ImageDetIter(**write_records(tmp_path / "a.rec", photos, labels))
    assert iterator.next().label[0].asnumpy().tolist() == [[box, pad], [box, box], [pad, pad]]
    fewer = mx.image.ImageDetIter(**write_records(tmp_path / "b.rec", photos, labels[:1]))
    assert iterator.sync_label_shape(fewer).next().label[0].shape == (3, 2, 5)
    with pytest.raises(mx.MXNetError, match=r"byte 0 of .*c\.rec is not a header and objects"):
        mx.image.ImageDetIter(**write_records(tmp_path / "c.rec", photos, [[2, 5, 1]]))

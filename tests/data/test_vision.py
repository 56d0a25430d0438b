import gzip
import struct
import tarfile

import numpy as np
import pytest
from hybrid.gluon.data import DataLoader, vision
from numpy.testing import assert_array_equal
from PIL import Image

import hybrid as mx


def idx(array):
    return (
        struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()
    )


@pytest.fixture
def digits(tmp_path, rng):
    pixels = rng.integers(0, 256, (5, 28, 28), np.uint8)
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(pixels)))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(np.arange(5, dtype=np.uint8)))
    return pixels


@pytest.mark.parametrize("kind", [vision.MNIST, vision.FashionMNIST])
def test_mnist_gzipped_or_not(kind, tmp_path, digits):
    ((pixels, labels),) = DataLoader(kind(tmp_path, train=False), 5)
    assert_array_equal(pixels.asnumpy(), digits[..., None], strict=True)
    assert_array_equal(labels.asnumpy(), np.arange(5, dtype=np.int32), strict=True)
    assert kind(tmp_path, False, lambda image, label: label * 2)[3] == 6
    with pytest.raises(FileNotFoundError, match=r"train-images.*downloads nothing"):
        kind(tmp_path)


def test_mnist_iterator(tmp_path, digits):
    image, label = sorted(tmp_path.iterdir())
    batches = list(mx.io.MNISTIter(image=image, label=label, batch_size=2, flat=True))
    assert len(batches) == 2
    for batch in batches:
        chosen = batch.label[0].asnumpy().astype(int)
        assert_array_equal(batch.data[0].asnumpy(), digits[chosen].reshape(2, -1) / 256)


@pytest.mark.parametrize(
    "contents",
    [
        b"<html>",
        gzip.compress(idx(np.zeros((5, 28, 28), np.uint8)))[:-9],
        idx(np.zeros((4, 28, 28), np.uint8)),
        b"\0\0\x08\x03" + b"\xff" * 12,
    ],
    ids=["foreign", "cut", "too few", "impossible"],
)
def test_damaged_mnist_is_named(tmp_path, digits, contents):
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(contents)
    with pytest.raises(mx.MXNetError, match="t10k-images"):
        vision.MNIST(tmp_path, train=False)


def test_cifar10_from_files_or_archive(tmp_path, rng):
    planes = rng.integers(0, 256, (5, 3, 32, 32), np.uint8)
    (packed := tmp_path / "packed").mkdir()
    with tarfile.open(packed / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for i in range(5):
            (path := tmp_path / f"data_batch_{i + 1}.bin").write_bytes(bytes([i]) + planes[i].data)
            archive.add(path, f"cifar-10-batches-bin/{path.name}")
    for root in (tmp_path, packed):
        image, label = vision.CIFAR10(root)[3]
        assert_array_equal(image.asnumpy(), planes[3].transpose(1, 2, 0))
        assert label == 3
    with pytest.raises(mx.MXNetError, match=r"holds no test_batch\.bin"):
        vision.CIFAR10(packed, train=False)
    path.write_bytes(bytes(3000))
    with pytest.raises(mx.MXNetError, match=r"data_batch_5\.bin is damaged"):
        vision.CIFAR10(tmp_path)


def test_cifar100_has_two_labels(tmp_path):
    (tmp_path / "train.bin").write_bytes(bytes([7, 70]) + bytes(3072))
    assert [vision.CIFAR100(tmp_path, fine)[0][1] for fine in (False, True)] == [7, 70]


def test_image_folder(tmp_path):
    for name, grey in (("dog/b.PNG", 3), ("dog/a.png", 2), ("cat/z.png", 1), ("cat/x.bmp", 0)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (1, 1), grey).save(tmp_path / name)
    with pytest.warns(UserWarning, match=r"x\.bmp"):
        folder = vision.ImageFolderDataset(tmp_path, flag=0)
    assert folder.synsets == ["cat", "dog"]
    assert [(int(image), label) for image, label in folder] == [(1, 0), (2, 1), (3, 1)]


def test_workers_share_a_record_file(tmp_path):
    with mx.recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as writer:
        for i in range(40):
            writer.write_idx(i, mx.recordio.pack_img((0, i, i, 0), np.full((1, 1), i), 1, ".png"))
        writer.write_idx(40, mx.recordio.pack((0, 0, 40, 0), b"junk"))
    records = vision.ImageRecordDataset(tmp_path / "a.rec")
    seen = [(int(x.max()), int(y)) for x, y in DataLoader(records.take(40), 1, num_workers=2)]
    assert seen == [(i, i) for i in range(40)]
    with pytest.raises(mx.MXNetError, match=r"record 40 of .*a\.rec is not an image"):
        records[40]

import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

from model_zoo.datasets import DataError
from model_zoo.ladder.data import UNLABELLED, Images, ImageSource

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
DIGITS = np.arange(5 * 3 * 4, dtype=np.uint8).reshape(5, 3, 4)


def idx(array):
    array = np.asarray(array, np.uint8)
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def save(path, colour=(200, 100, 0), size=(6, 4), mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).convert(mode, palette=Image.Palette.ADAPTIVE).save(path)


def numbered(labels):
    return Images(np.arange(len(labels)).reshape(-1, 1, 1, 1), np.array(labels), ("a", "b", "c"))


@pytest.mark.parametrize(
    ("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes), ("", gzip.compress)]
)
@pytest.mark.parametrize("separator", ["-", "."])
def test_idx_files_are_read_packed_or_not(tmp_path, suffix, pack, separator):
    (tmp_path / f"t10k-images{separator}idx3-ubyte{suffix}").write_bytes(pack(idx(DIGITS)))
    (tmp_path / f"t10k-labels{separator}idx1-ubyte").write_bytes(pack(idx([7, 1, 7, 3, 1])))

    images = ImageSource(tmp_path).read("test")

    assert_array_equal(images.pixels, DIGITS[:, None])
    assert [images.classes[label] for label in images.labels] == list("71731")


def test_digits_need_no_labels_and_take_any_form(tmp_path):
    (tmp_path / IMAGES).write_bytes(idx(np.full((2, 3, 4), 51)))

    images = ImageSource(tmp_path).read("train", (6, 5), 3)

    assert_array_equal(images.floats(), np.full((2, 3, 6, 5), 0.2, np.float32))
    assert len(images.labelled()) == 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (IMAGES, b"", "not an IDX file"),
        (IMAGES, idx([1] * 20), "not an IDX file"),
        (IMAGES, idx(DIGITS)[:-1], "cut short"),
        (IMAGES, idx(DIGITS) + b"x", "too long"),
        (IMAGES, idx(DIGITS[:0]), "no data"),
        (IMAGES, gzip.compress(idx(DIGITS), mtime=0)[:-12], "cannot read"),
        (IMAGES, gzip.compress(idx(DIGITS), mtime=0)[:-8] + bytes(8), "CRC"),
        (IMAGES, struct.pack(">4I", 0x803, 2**31, 2**31, 28), "over the limit"),
        (LABELS, idx([1, 2]), "has 2 labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_idx_file_is_named(tmp_path, name, content, message):
    (tmp_path / IMAGES).write_bytes(idx(DIGITS))
    (tmp_path / name).write_bytes(content)

    with pytest.raises(DataError, match=f"{name}.*{message}|{message}.*{name}"):
        ImageSource(tmp_path).read("train")


def test_subfolders_are_classes_and_other_photos_are_unlabelled(tmp_path):
    for name in ("dog/a.JPG", "dog/more/b.png", "cat/c.png", "loose.png", "Unlabeled/d.png"):
        save(tmp_path / name)
    (tmp_path / "cat" / "notes.txt").write_text("no photo")
    (tmp_path / "cat" / "._c.png").write_text("no photo")

    images = ImageSource(tmp_path).read("train")

    assert images.classes == ("cat", "dog")
    assert sorted(images.labels) == [UNLABELLED, UNLABELLED, 0, 1, 1]
    assert images.pixels.shape == (5, 3, 4, 6)


def test_every_kind_of_photo_is_read_upright(tmp_path):
    for mode, name in [("P", "a.png"), ("RGBA", "b.png"), ("CMYK", "c.tif")]:
        save(tmp_path / name, size=(4, 6), mode=mode)
    turned, exif = Image.new("L", (6, 4)), Image.Exif()
    turned.paste(255, (0, 0, 3, 4))
    exif[0x0112] = 6
    turned.save(tmp_path / "d.png", exif=exif)

    pixels = ImageSource(tmp_path).read("train").pixels

    assert_array_equal(pixels[:3, :, 0, 0], [[200, 100, 0]] * 3)
    assert_array_equal(pixels[3, 0, :, 0], [255, 255, 255, 0, 0, 0])


def test_large_grey_photos_become_small_with_one_channel(tmp_path):
    save(tmp_path / "a.png", (9, 9, 9), (100, 70))
    save(tmp_path / "b.png", (9, 9, 9), (20, 30), "L")

    assert_array_equal(ImageSource(tmp_path).read("train").pixels, np.full((2, 1, 32, 32), 9))


def test_a_truncated_photo_is_named(tmp_path):
    save(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:45])

    with pytest.raises(DataError, match=r"b\.png"):
        ImageSource(tmp_path).read("train")


@pytest.mark.parametrize(("name", "message"), [("none", "does not exist"), (".", "no photos")])
def test_a_folder_without_data_is_named(tmp_path, name, message):
    with pytest.raises(DataError, match=message):
        ImageSource(tmp_path / name)


def test_split_folders_are_kept_apart(tmp_path):
    for shade, split in enumerate(["train", "valid", "test"]):
        save(tmp_path / split / "cat" / "a.png", (shade,) * 3)
    source = ImageSource(tmp_path)

    assert [part.pixels.max() for part in source.train_and_val()] == [0, 1]
    assert source.to_evaluate(None, (1, 4, 6), 0).pixels.max() == 2
    assert source.to_evaluate("validation", (1, 4, 6), 0).pixels.max() == 1
    with pytest.raises(DataError, match="no split 'other'"):
        source.to_evaluate("other", (1, 4, 6), 0)


def test_evaluation_leaves_out_only_what_was_trained_on(tmp_path):
    (tmp_path / IMAGES).write_bytes(idx(DIGITS))
    source = ImageSource(tmp_path)
    train, val = source.train_and_val()

    assert_array_equal(source.to_evaluate(None, (1, 3, 4), train.checksum()).pixels, val.pixels)
    assert len(source.to_evaluate(None, (1, 3, 4), trained_on=0)) == 5


@given(st.lists(st.integers(UNLABELLED, 2), min_size=1, max_size=80))
def test_holding_out_divides_the_images_and_empties_no_class(labels):
    train, val = numbered(labels).hold_out()

    assert sorted([*train.pixels.ravel(), *val.pixels.ravel()]) == list(range(len(labels)))
    assert set(train.labels) == set(labels)
    assert set(val.labels) == {label for label in labels if labels.count(label) > 1}


@given(st.lists(st.integers(UNLABELLED, 2), min_size=1), st.integers(1, 30), st.integers(0, 9))
def test_kept_labels_are_as_balanced_as_the_classes_allow(labels, count, seed):
    kept = numbered(labels).balanced(count, seed)

    counts = np.bincount(kept.labels, minlength=3)
    assert len(set(kept.pixels.ravel())) == min(count, len(labels) - labels.count(UNLABELLED))
    assert all(n == labels.count(c) or n >= counts.max() - 1 for c, n in enumerate(counts))

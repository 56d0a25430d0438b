import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from model_zoo import imagenet
from model_zoo.photos import PhotoError, read_photo

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("LA", "png"), ("P", "gif"), ("RGBA", "png"), ("CMYK", "tiff"), ("F", "tiff")],
)
def test_every_mode_becomes_rgb(tmp_path, mode, suffix):
    Image.fromarray(GREY).convert(mode).save(path := tmp_path / f"photo.{suffix}")
    assert_array_equal(read_photo(path), np.dstack([GREY] * 3))


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, suffix):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(path := tmp_path / f"photo.{suffix}")
    assert_array_equal(read_photo(path), np.dstack([GREY] * 3))


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Shown turned a quarter clockwise.
    Image.fromarray(GREY).save(tmp_path / "photo.png", exif=exif)
    assert_array_equal(np.asarray(read_photo(tmp_path / "photo.png"))[..., 0], np.rot90(GREY, -1))


def test_unreadable_photos_are_named(tmp_path, rng):
    Image.fromarray(rng.integers(256, size=(64, 64), dtype=np.uint8)).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-500])
    (tmp_path / "text.jpg").write_text("no photo")
    (tmp_path / "huge.pgm").write_bytes(b"P5 50000 50000 255 ")
    reasons = {"cut.jpg": "damaged", "text.jpg": "format", "huge.pgm": "large", "absent": "No such"}
    for name, reason in reasons.items():
        with pytest.raises(PhotoError, match=f"{name}.*{reason}"):
            read_photo(tmp_path / name)


def test_preprocessing_crops_the_centre_and_normalizes(rng):
    pixels = rng.integers(256, size=(256, 300, 3), dtype=np.uint8)
    expected = (pixels[16:240, 38:262] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    got = imagenet.preprocess(Image.fromarray(pixels))
    assert_allclose(got, expected.transpose(2, 0, 1), atol=1e-6)


@pytest.mark.parametrize("size", [(1, 1), (1, 500_000), (500_000, 2)])
def test_any_proportions_can_be_preprocessed(size):
    assert imagenet.preprocess(Image.new("RGB", size)).shape == (3, 224, 224)


def test_class_names_are_in_imagenets_order():
    names = imagenet.class_names()
    assert (len(names), names[0], names[285], names[967]) == (
        1000,
        "tench",
        "Egyptian cat",
        "espresso",
    )

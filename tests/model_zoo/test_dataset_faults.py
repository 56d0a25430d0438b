import json

import numpy as np
import pytest
from labelled import OBJECTS, coco, lay_out, photo, records, voc, write, yolo
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from model_zoo.datasets import DataError, DataWarning, open_detection
from model_zoo.photos import read_photo

pytestmark = pytest.mark.filterwarnings("error")

BOXES = [box for _, *box in OBJECTS]
LABELS = {"a.xml": voc(), "a.txt": yolo(), "a.json": json.dumps(json.loads(coco(["a"])), indent=1)}
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))


def only_sample(root, files):
    if not any(root.iterdir()):
        photo(root / "a.jpg")
    (sample,) = open_detection(lay_out(root, files), "all").samples
    return sample


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_may_be_saved_as_windows_does(tmp_path, name, encoding):
    text = "\r\n" + LABELS[name].replace("\n", " \r\n\r\n")
    assert_allclose(only_sample(tmp_path, {name: text.encode(encoding)}).boxes, BOXES, atol=1e-4)


@pytest.mark.parametrize("files", [{"a.xml": voc([])}, {"a.txt": ""}, {"a.json": coco(["a"], [])}])
def test_a_photo_may_have_no_objects(tmp_path, files):
    sample = only_sample(tmp_path, files)
    assert (sample.boxes.shape, sample.labels.shape, sample.crowd.shape) == ((0, 4), (0,), (0,))
    assert open_detection(tmp_path)[0][1].shape == (0, 6)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "JPG"), ("P", "png"), ("RGBA", "PNG"), ("CMYK", "jpeg")]
)
def test_any_kind_of_image_is_read_as_rgb(tmp_path, mode, suffix):
    photo(tmp_path / f"a.{suffix}", mode=mode)
    pixels = np.asarray(only_sample(tmp_path, {"a.xml": voc()}).read())
    assert_allclose([pixels[2, 2], pixels[15, 30]], [[255] * 3, [0] * 3], atol=4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(tmp_path, suffix, orientation):
    upright = read_photo(photo(tmp_path / f"a.{suffix}", orientation=orientation))
    sample = only_sample(tmp_path, {"a.xml": voc([], upright.size)})
    assert (sample.width, sample.height) == upright.size
    assert_array_equal(sample.read(), upright)
    half = (sample.height // 2, sample.width // 2)
    assert abs(np.asarray(sample.read(half), int) - upright.reduce(2)).mean() < 3


def test_exif_rotation_is_left_out_if_the_labels_have_the_stored_size(tmp_path):
    photo(tmp_path / "a.jpg", orientation=6)
    sample = only_sample(tmp_path, {"a.xml": voc()})
    assert (sample.read().size, sample.boxes.tolist()) == ((40, 20), BOXES)


@pytest.mark.parametrize("size", [None, (0, 0), ("", "")])
def test_voc_may_be_loose(tmp_path, size):
    objects = [(" Dog ", -1, -1, 20.5, 10), ("dog", 1, 2, 3, 4), ("dog", 1, 2, 3, 4)]
    sample = only_sample(tmp_path, {"a.xml": voc(objects, size)})
    assert sample.boxes[0].tolist() == [0, 0, 20.5, 10] and not sample.difficult.any()
    assert open_detection(tmp_path).classes == ("dog",)


def test_a_voc_object_is_not_confused_with_its_parts(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>9</xmin></bndbox></part><difficult>1</difficult>"
    sample = only_sample(tmp_path, {"a.xml": voc(extra=part)})
    assert sample.boxes.tolist() == BOXES and sample.difficult.all()


def test_coco_marks_crowds(tmp_path):
    assert only_sample(tmp_path, {"a.json": coco(["a.jpg"], iscrowd=1)}).crowd.all()


def test_an_outline_becomes_its_box(tmp_path):
    sample = only_sample(tmp_path, {"a.txt": "0 0.1 0.1 0.5 0.2 0.3 0.5 # a triangle"})
    assert_allclose(sample.boxes, BOXES[:1])


def test_boxes_follow_a_photo_that_was_resized(tmp_path):
    with pytest.warns(DataWarning, match="scaled the boxes of 1 photo"):
        sample = only_sample(tmp_path, {"a.xml": voc([("dog", 8, 4, 40, 20)], (80, 40))})
    assert sample.boxes.tolist() == BOXES[:1]


def test_everything_dropped_or_clipped_is_counted_in_one_warning(tmp_path):
    boxes = [(5, 5, 5, 9), (9, 9, 5, 5), (50, 0, 60, 9), (-9, 5, 99, 9)]
    objects = [("dog", *box) for box in boxes] + [("bird", 1, 1, 5, 5)]
    with pytest.warns(DataWarning) as caught:
        sample = only_sample(tmp_path, {"a.xml": voc(objects), "classes.txt": "dog"})
    (message,) = (str(warning.message) for warning in caught)
    assert sample.boxes.tolist() == [[0, 5, 40, 9]]
    for words in ("classes: bird", "2 boxes of no area", "1 box outside", "clipped 1 box", "a.xml"):
        assert words in message


def test_a_yolo_photo_with_no_label_file_is_background(tmp_path):
    lay_out(tmp_path, {"images/a.jpg": None, "images/b.jpg": None, "labels/a.txt": yolo()})
    with pytest.warns(DataWarning, match=r"1 photo with no label file.*b\.jpg"):
        assert [len(s.labels) for s in open_detection(tmp_path, "all").samples] == [2, 0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xml", voc()[:-5], "not valid XML"),
        ("a.xml", "", "not valid XML"),
        ("a.xml", '<?xml version="1.0" encoding="none"?><a/>', "not valid XML"),
        ("a.xml", voc().replace(">5<", ">5,5<"), "object 1 needs a number in <xmin>, not '5,5'"),
        ("a.xml", voc().replace(">5<", ">nan<"), "needs a number"),
        ("a.xml", voc().replace("cat", ""), "object 2 has no <name>"),
        ("a.xml", f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><a>&e9;</a>', "entity"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY e SYSTEM "a.jpg">]><a>&e;</a>', "entity"),
        ("lost.xml", voc(), "labels the photo lost"),
        ("a.txt", "\n0 0.5 0.5 0.1", "line 2: expected a class number"),
        ("a.txt", "0 0,5 0,5 0,1 0,1", "line 1: expected a class number"),
        ("a.txt", "0 0.5 0.5 inf 0.1", "line 1: expected a class number"),
        ("a.txt", "0 20 10 8 8", "not pixels"),
        ("a.txt", b"0 0.5 \xe9", "not UTF-8"),
        ("a.json", coco(["a.jpg"])[:-9], "not valid JSON"),
        ("a.json", coco(["a.jpg"]).replace('"dog"', "null"), r"categories\[0\]: its name is empty"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", coco(["a.jpg"], bbox=[1, 2, 3]), r"annotations\[0\]: bbox must be four"),
        ("a.json", coco(["a.jpg"], image_id=99), "no image has the id 99"),
        ("a.json", coco(["a.jpg"]).replace("category_id", "kind"), "has no 'category_id'"),
        ("data.yaml", "names: [cat", "not valid YAML"),
        ("data.yaml", "", "should have the class names"),
        ("data.yaml", "names: {0: cat, 2: dog}", "no number 1"),
        ("data.yaml", f"a0: &a0 x\n{ALIASES}names: *a9", "must be a list of class names"),
        ("a.rec", "some text", "not a RecordIO file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_label_names_its_file(tmp_path, name, content, cause):
    with pytest.raises(DataError, match=f"{name}.*{cause}"):
        only_sample(tmp_path, {name: content})


def test_yaml_is_never_evaluated(tmp_path):
    description = f"names: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']"
    only_sample(tmp_path, {"a.txt": "", "data.yaml": description})
    assert not (tmp_path / "made").exists()


def test_a_huge_label_file_is_refused_unread(tmp_path):
    with open(photo(tmp_path / "a.jpg").with_suffix(".xml"), "wb") as file:
        file.truncate(1 << 30)
    with pytest.raises(DataError, match=r"a\.xml has .* over the limit"):
        open_detection(tmp_path)


def test_another_photo_never_stands_in_for_a_lost_one(tmp_path):
    files = {"train/a.xml": voc(), "train/b.jpg": None, "val/a.jpg": None}
    with pytest.raises(DataError, match="labels the photo a"):
        open_detection(lay_out(tmp_path / "splits", files))
    stale = voc([]).replace("<size>", "<filename>a.jpg</filename><size>")
    with pytest.raises(DataError, match=r"two different sets of labels, in .*a\.xml and .*b\.xml"):
        open_detection(lay_out(tmp_path / "stale", {"a.jpg": None, "a.xml": voc(), "b.xml": stale}))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_truncated_photo_is_named_before_training(tmp_path, rng, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(rng.integers(256, size=(200, 200, 3), dtype=np.uint8)).save(path)
    write(tmp_path / "a.xml", voc(size=None))
    open_detection(tmp_path).verify()
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(DataError, match=rf"a\.{suffix}: it is damaged"):
        open_detection(tmp_path).verify()


def test_damaged_records_are_named(tmp_path):
    path = records(tmp_path / "a.rec", count=2)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(DataError, match=r"a\.rec is damaged"):
        open_detection(path)
    with pytest.raises(DataError, match=r"b\.rec holds no boxes"):
        open_detection(records(tmp_path / "b.rec", label=1.0))


def test_a_folder_without_labels_says_what_it_should_hold(tmp_path):
    with pytest.raises(DataError, match=r"found no labels in .*Pascal VOC"):
        open_detection(lay_out(tmp_path, {"a.jpg": None, "notes.txt": "Hello"}))
    with pytest.raises(DataError, match="absent does not exist"):
        open_detection(tmp_path / "absent")

import pickle
from pathlib import Path

import numpy as np
import pytest
from labelled import CLASSES, OBJECTS, coco, lay_out, records, voc, write, yolo
from numpy.testing import assert_allclose

import hybrid as mx
from model_zoo.datasets import DataError, DataWarning, detection_splits, open_detection
from model_zoo.datasets import coco as coco_reader
from model_zoo.detection.metrics import CocoMetric

pytestmark = pytest.mark.filterwarnings("error")

BCCD = Path(__file__).parents[3] / "shared" / "data" / "bccd"
NAMES = {"classes.txt": "cat\ndog\n"}
DOG = OBJECTS[:1]
YOLO_TREES = {
    **{"images/train/a.jpg": None, "labels/train/a.txt": yolo()},
    **{"images/val/a.jpg": None, "labels/val/a.txt": yolo(DOG)},
}
# In each, the train split has one photo with both objects, and val has one with the dog.
LAYOUTS = {
    "VOCdevkit": {
        f"VOCdevkit/VOC2007/{name}": content
        for name, content in {
            **{"JPEGImages/a.jpg": None, "Annotations/a.xml": voc()},
            **{"JPEGImages/b.JPG": None, "Annotations/b.xml": voc(DOG)},
            **{"ImageSets/Main/train.txt": "\ufeffa\r\n\r\n", "ImageSets/Main/val.txt": "b.JPG"},
            "ImageSets/Main/cat_val.txt": "a 1\nb -1\n",
            "ImageSets/Main/test.txt": "secret\n",
            "SegmentationClass/b.png": None,
        }.items()
    },
    "VOC side by side": {
        **{"train/a.png": None, "train/a.xml": voc(), "train/._a.xml": "\0"},
        **{"valid/a.png": None, "valid/a.xml": voc(DOG), "other.xml": "<settings/>"},
    },
    "COCO": {
        **{"train2017/a.jpg": None, "annotations/instances_train2017.json": coco(["a.jpg"])},
        **{"val2017/a.jpg": None, "annotations/instances_val2017.json": coco(["a.jpg"], DOG)},
        "annotations/captions_val2017.json": '{"images": [], "annotations": []}',
    },
    "COCO by folder": {
        **{"train/a.jpg": None, "train/_annotations.coco.json": coco(["C:\\mine\\a.jpg"])},
        **{"valid/a.jpg": None, "valid/_annotations.coco.json": coco(["a.jpg"], DOG)},
        "run/settings.json": "{}",
    },
    "YOLO trees": YOLO_TREES | NAMES,
    "YOLO described": YOLO_TREES
    | {"data.yaml": "path: /x/y\ntrain: images/train\nval: [images/val]\nnames: {1: dog, 0: cat}"},
    "YOLO described for another place": YOLO_TREES
    | {"data.yaml": "train: /content/one\nval: /content/two\nnames: [cat, dog]"},
    "YOLO by folder": {
        **{"train/images/a.jpg": None, "train/labels/a.txt": yolo()},
        **{"valid/images/A.JPG": None, "valid/labels/a.TXT": yolo(DOG), "README.txt": "Hello"},
        "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
        "names: ['cat', 'dog']",
    },
    "Darknet": {
        **{"obj/a.jpg": None, "obj/a.txt": yolo(), "obj/b.jpg": None, "obj/b.txt": yolo(DOG)},
        **{"train.txt": "data/obj/a.jpg", "valid.txt": "D:\\obj\\b.jpg", "obj.names": "cat\ndog"},
    },
}


def assert_holds(data, objects):
    (sample,) = data.samples
    assert [data.classes[label] for label in sample.labels] == [name for name, *_ in objects]
    assert_allclose(sample.boxes, [box for _, *box in objects], atol=1e-4)
    assert sample.read().size == (sample.width, sample.height) == (40, 20)


def names(data):
    return [sample.name for sample in data.samples]


def unsplit(root, count):
    stems = [f"photo{number}" for number in range(count)]
    return lay_out(root, {f"{s}.jpg": None for s in stems} | {f"{s}.xml": voc() for s in stems})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_and_the_classes_are_read_from_the_folder(tmp_path, layout):
    root = lay_out(tmp_path / "test", LAYOUTS[layout])
    train, val = open_detection(root), open_detection(root, "Validation")

    assert detection_splits(root) == ["train", "val"]
    assert train.classes == val.classes == CLASSES
    assert_holds(train, OBJECTS)
    assert_holds(val, DOG)
    assert train.samples[0].photo != val.samples[0].photo
    assert (open_detection(root, None).split, len(open_detection(root, "all"))) == ("val", 2)
    with pytest.raises(DataError, match="no split 'test', only train, val, all"):
        open_detection(root, "test")


@pytest.mark.parametrize(
    ("files", "path"),
    [
        ({"data/x.json": coco(["a.jpg"])}, "data/x.json"),
        ({"data/a.xml": voc()}, "data"),
        ({"labels/a.txt": yolo(), **NAMES}, "labels"),
        ({"labels/a.txt": yolo(), "data.yaml": "names: [cat, dog]"}, "labels"),
        ({"y/labels/a.txt": yolo(), "y/data.yaml": "names: [cat, dog]"}, "y/data.yaml"),
    ],
)
def test_photos_may_lie_elsewhere(tmp_path, files, path):
    photos = lay_out(tmp_path / "photos", {"a.jpg": None, "unrelated.jpg": None})
    path = lay_out(tmp_path / "set", files) / path
    assert_holds(open_detection(path, "test", photos), OBJECTS)
    with pytest.raises(DataError, match=r"labels the photo a.*--images"):
        open_detection(path)


def test_cocos_years_overlap_so_the_last_is_meant(tmp_path):
    files = {"a.jpg": None, "b.jpg": None, "val2014.json": coco(["a.jpg", "b.jpg"])}
    lay_out(tmp_path, files | {"val2017.json": coco(["b.jpg"])})
    assert [len(open_detection(tmp_path, s)) for s in ("val", "val2014", "all")] == [1, 2, 2]


def test_a_large_coco_file_is_parsed_only_for_its_own_split(tmp_path, monkeypatch):
    monkeypatch.setattr(coco_reader, "_LARGE_JSON", 0)
    lay_out(tmp_path, {"a.jpg": None, "val.json": coco(["a.jpg"]), "train.json": coco([])[:-1]})
    assert_holds(open_detection(tmp_path, "val"), OBJECTS)
    with pytest.raises(DataError, match=r"train\.json is not valid JSON"):
        open_detection(tmp_path, "train")


def test_a_hold_out_divides_the_data_and_survives_new_photos(tmp_path):
    small, large = unsplit(tmp_path / "small", 40), unsplit(tmp_path / "large", 80)
    train, val = (set(names(open_detection(small, split))) for split in ("train", "val"))
    assert detection_splits(small) == []
    assert len(train | val) == len(train) + len(val) == 40 and 2 <= len(val) <= 12
    assert val == set(names(open_detection(large, "val"))) & (train | val)
    assert len(open_detection(small, "test")) == len(open_detection(small, None)) == 40


@pytest.mark.parametrize(("count", "sizes"), [(1, [1, 1]), (2, [1, 1]), (3, [2, 1])])
def test_neither_side_of_a_hold_out_is_empty(tmp_path, count, sizes):
    unsplit(tmp_path, count)
    assert [len(open_detection(tmp_path, split)) for split in ("train", "val")] == sizes


def test_the_test_split_stays_out_of_a_hold_out(tmp_path):
    write(unsplit(tmp_path, 6) / "ImageSets/Main/test.txt", "photo1\nphoto4")
    used = names(open_detection(tmp_path, "train")) + names(open_detection(tmp_path, "val"))
    assert sorted(used) == [f"photo{number}.jpg" for number in (0, 2, 3, 5)]
    assert names(open_detection(tmp_path, None)) == ["photo1.jpg", "photo4.jpg"]


def test_a_yaml_that_repeats_train_as_val_defines_no_val(tmp_path):
    description = "train: images/train\nval: images/train\nnames: [no, 007]"
    lay_out(tmp_path, YOLO_TREES | {"data.yaml": description})
    assert detection_splits(tmp_path) == ["train"]
    assert open_detection(tmp_path).classes == ("no", "007")


def test_a_loop_of_links_is_walked_once(tmp_path):
    (unsplit(tmp_path, 2) / "again").symlink_to(tmp_path)
    assert len(open_detection(tmp_path, "all")) == 2


def test_a_models_classes_are_matched_by_name(tmp_path):
    with pytest.warns(DataWarning, match="dropped 1 object of unlisted classes: cat"):
        data = open_detection(unsplit(tmp_path, 1), classes=["bird", "DOG"])
    assert (data.classes, data.samples[0].labels.tolist()) == (("bird", "DOG"), [1])
    with pytest.raises(DataError, match=r"no class of .*\(cat, dog\).*\(bird\)"):
        open_detection(tmp_path, classes=["bird"])


@pytest.mark.parametrize("indexed", [True, False])
def test_records_are_matched_by_number_unless_they_have_names(tmp_path, indexed):
    path = records(tmp_path / "boxes.rec")
    records(tmp_path / "classification.rec", label=3.0)
    if not indexed:
        path.with_suffix(".idx").unlink()
    assert open_detection(path).classes == ("0", "1")
    with pytest.warns(DataWarning, match="took class 0 as cat, 1 as dog"):
        assert_holds(open_detection(tmp_path, classes=CLASSES), OBJECTS)
    data = open_detection(lay_out(tmp_path, NAMES), classes=CLASSES[::-1])
    assert_holds(pickle.loads(pickle.dumps(data)), OBJECTS)


def test_records_may_be_in_pixels_and_mark_difficult_objects(tmp_path):
    label = [2, 6, 1, 4, 2, 20, 10, 1, *[-1] * 6]
    (sample,) = open_detection(records(tmp_path / "a.rec", label=label)).samples
    assert (sample.boxes.tolist(), sample.difficult.tolist()) == ([[4, 2, 20, 10]], [True])


def test_it_serves_a_gluon_loader(tmp_path):
    data = open_detection(unsplit(tmp_path, 2), "all")
    ((images, labels),) = mx.gluon.data.DataLoader(data, 2)
    assert (images.shape, images.dtype) == ((2, 20, 40, 3), np.uint8)
    assert labels[1].asnumpy().tolist() == [[4, 2, 20, 10, 1, 0], [10, 5, 40, 20, 0, 0]]


@pytest.mark.skipif(not BCCD.is_dir(), reason="the BCCD data set is not here")
@pytest.mark.parametrize("form", ["coco", "coco/instances_test.json", "yolo"])
def test_bccd_is_the_same_in_every_form(form, rng):
    first = open_detection(BCCD / "BCCD", "test")
    second = open_detection(BCCD / form, "test", BCCD / "BCCD/JPEGImages", first.classes)
    metrics = CocoMetric(first.classes), CocoMetric(first.classes)
    assert sum(len(sample.labels) for sample in first.samples) == 945
    for one, other in zip(first.samples, second.samples, strict=True):
        assert (one.name, one.labels.tolist()) == (other.name, other.labels.tolist())
        assert_allclose(one.boxes, other.boxes, atol=1e-3)
        found = one.labels, rng.random(len(one.labels)), rng.normal(one.boxes, 6)
        metrics[0].add(one, *found)
        metrics[1].add(other, *found)
    assert metrics[0].result() == metrics[1].result()

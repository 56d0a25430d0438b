"""Writers of small detection data sets. An object is `(class name, left, top, right, bottom)`."""

import io
import json

import numpy as np
from PIL import Image

import hybrid as mx

SIZE = (40, 20)
CLASSES = ("cat", "dog")
OBJECTS = [("dog", 4, 2, 20, 10), ("cat", 10, 5, 40, 20)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def photo(path, size=SIZE, mode="RGB", orientation=None):
    """Black, but for a white block at the top left as stored."""
    image, exif = Image.new("RGB", size), Image.Exif()
    image.paste("white", (0, 0, 8, 8))
    if orientation:
        exif[0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    image.convert(mode).save(path, exif=exif)
    return path


def voc(objects=OBJECTS, size=SIZE, extra=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    lines = ["<size><width>{}</width><height>{}</height></size>".format(*size)] if size else []
    for name, *box in objects:
        box = corners.format(*(corner + 1 for corner in box))
        lines.append(f"<object><name>{name}</name>{extra}<bndbox>{box}</bndbox></object>")
    return "\n".join(["<annotation>", *lines, "</annotation>"])


def yolo(objects=OBJECTS):
    rows = [
        (CLASSES.index(name), (x0 + x1) / 80, (y0 + y1) / 40, (x1 - x0) / 40, (y1 - y0) / 20)
        for name, x0, y0, x1, y1 in objects
    ]
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def coco(names, objects=OBJECTS, **extra):
    """Every photo has the same objects. Ids have gaps, and categories are out of order."""
    ids = {"dog": 18, "cat": 3}
    images = [
        {"id": 7 * n, "file_name": name, "width": 40, "height": 20} for n, name in enumerate(names)
    ]
    annotations = [
        {"image_id": image["id"], "category_id": ids[name], "bbox": [x, y, r - x, b - y], **extra}
        for image in images
        for name, x, y, r, b in objects
    ]
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def records(path, count=1, objects=OBJECTS, label=None):
    rows = [[CLASSES.index(name), *np.divide(box, SIZE * 2)] for name, *box in objects]
    label = [4, 5, *SIZE, *np.ravel(rows)] if label is None else label
    Image.new("RGB", SIZE).save(encoded := io.BytesIO(), "JPEG")
    with mx.recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "w") as file:
        for key in range(count):
            file.write_idx(key, mx.recordio.pack((0, label, key, 0), encoded.getvalue()))
    return path


def lay_out(root, files):
    """Write text by path. A path given None is a photo."""
    for name, content in files.items():
        photo(root / name) if content is None else write(root / name, content)
    return root


def blocks(root, count=8, empty=0, side=32):
    """A data set to learn from: a red cat or a green dog on black. Then `empty` black photos."""
    rng = np.random.default_rng(0)
    write(root / "classes.txt", "\n".join(CLASSES))
    for split, with_object, total in (("train", count, count + empty), ("val", 4, 4)):
        for number in range(total):
            image, label = Image.new("RGB", (side, side)), ""
            if number < with_object:
                x, y = rng.integers(0, side // 2, 2).tolist()
                image.paste(("red", "lime")[number % 2], (x, y, x + side // 2, y + side // 2))
                label = f"{number % 2} {x / side + 0.25} {y / side + 0.25} 0.5 0.5"
            write(root / "labels" / split / f"{split}{number}.txt", label)
            (root / "images" / split).mkdir(parents=True, exist_ok=True)
            image.save(root / "images" / split / f"{split}{number}.png")
    return root

"""Pictures of detections."""

import colorsys
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from model_zoo.detection.inference import Detection

__all__ = ["draw_detections", "side_by_side"]

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # Its multiples spread hues evenly, however many there are.


def _colour(class_id: int) -> tuple[int, ...]:
    hue = (0.35 + class_id * _GOLDEN_RATIO) % 1
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.65, 1))


def draw_detections(photo: Image.Image, detections: Sequence[Detection]) -> Image.Image:
    picture = photo.copy()
    pen, unit = ImageDraw.Draw(picture), max(1, round(max(photo.size) / 400))
    font = ImageFont.load_default(4 + 6 * unit)
    for class_id, name, score, box in reversed(detections):
        if not all(map(math.isfinite, box)):
            continue
        left, right = sorted(min(max(x, 0), photo.width - 1) for x in box[0::2])
        top, bottom = sorted(min(max(y, 0), photo.height - 1) for y in box[1::2])
        pen.rectangle((left, top, right, bottom), outline=_colour(class_id), width=unit)
        text, corner = f"{name} {score:.2f}", (left + 1, max(top - 6 - 6 * unit, 0))
        pen.rectangle(pen.textbbox(corner, text, font), fill=_colour(class_id))
        pen.text(corner, text, "black", font)
    return picture


def side_by_side(pictures: Sequence[Image.Image], columns: int) -> Image.Image:
    width, height = (max(sides) + 4 for sides in zip(*(x.size for x in pictures), strict=True))
    columns = min(columns, len(pictures))
    sheet = Image.new(
        "RGB", (columns * width - 4, -(-len(pictures) // columns) * height - 4), "white"
    )
    for i, picture in enumerate(pictures):
        sheet.paste(picture, (i % columns * width, i // columns * height))
    return sheet

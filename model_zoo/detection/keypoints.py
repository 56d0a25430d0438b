"""Reading points off heat maps."""

from typing import Any, NamedTuple

from model_zoo.detection.tables import as_rows, best_of, take_rows

__all__ = ["Peaks", "as_heat", "peaks", "read_at"]

STRIDE = 4  # Pixels to a cell of a heat map.
HEAT_BIAS = -4.6  # A heat of 1% to start from.
_MARGIN = 1e-4  # Keeps the logarithms in the loss finite.


class Peaks(NamedTuple):
    """Each is (batch, count, ...), best first."""

    ids: Any
    scores: Any
    places: Any  # The cell's number, row by row.
    points: Any  # (x, y) in cells, with the offset added.


def as_heat(F: Any, logits: Any) -> Any:
    return F.clip(F.sigmoid(logits), _MARGIN, 1 - _MARGIN)


def read_at(F: Any, feature_map: Any, places: Any) -> Any:
    """(batch, channels, height, width) at cells (batch, n) -> (batch, n, channels)."""
    return take_rows(F, as_rows(feature_map, feature_map.shape[1]), places)


def peaks(F: Any, logits: Any, offsets: Any, count: int) -> Peaks:
    """The hottest cells of any class that no neighbour beats."""
    heat = F.sigmoid(logits)
    _, classes, _, width = heat.shape
    # Shifted maxima are vector code however few the classes are, which pooling is not.
    nearby = F.pad(heat, mode="constant", pad_width=(0, 0, 0, 0, 1, 1, 1, 1))
    nearby = F.maximum(F.maximum(nearby[:, :, :-2], nearby[:, :, 1:-1]), nearby[:, :, 2:])
    nearby = F.maximum(F.maximum(nearby[..., :-2], nearby[..., 1:-1]), nearby[..., 2:])
    scores, places, ids = best_of(F, as_rows(heat * (heat == nearby), classes), count, classes)
    cells = F.stack(places % width, F.floor((places + 0.5) / width), axis=2)
    return Peaks(ids, scores, places, cells + read_at(F, offsets, places))

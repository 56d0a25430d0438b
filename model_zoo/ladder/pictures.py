"""Images beside their reconstructions."""

import numpy as np
from PIL import Image

_PAIRS_PER_ROW = 6
_TILE_SIDE = 56  # Smaller images are enlarged to about this.


def side_by_side(inputs: np.ndarray, outputs: np.ndarray) -> Image.Image:
    """Each input with its output to the right. Both are NCHW, with values from 0 to 1."""
    pairs = np.rint(255 * np.nan_to_num(np.concatenate([inputs, outputs], axis=3)).clip(0, 1))
    pairs = np.pad(
        pairs, [(0, -len(pairs) % _PAIRS_PER_ROW), (0, 0), (1, 1), (2, 2)], constant_values=255
    )
    _, channels, height, width = pairs.shape
    grid = pairs.reshape(-1, _PAIRS_PER_ROW, channels, height, width).transpose(0, 3, 1, 4, 2)
    sheet = grid.reshape(-1, _PAIRS_PER_ROW * width, channels).astype(np.uint8)
    zoom = max(1, _TILE_SIDE // max(inputs.shape[2:]))
    return Image.fromarray(sheet.repeat(3 // channels, 2).repeat(zoom, 0).repeat(zoom, 1))

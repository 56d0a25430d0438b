"""The cost model for 3x3 and 3-D convolutions. It counts in vector multiply-adds."""

from typing import NamedTuple

from hybrid.compiler.cpu.geometry import Target
from hybrid.compiler.cpu.host import level2_bytes
from hybrid.compiler.cpu.winograd import PLAIN_TILES, count_tiles, stacked_channels
from hybrid.compiler.memory import ceil_div
from hybrid.core import primitives as p
from hybrid.core.value import Shaped

_TRANSFORM = {2: (45, 40), 4: (190, 170)}  # (input, output), for a vector of channels of one tile.
_COLLECT = {2: 70, 4: 140}  # Taking a vector of the filters' gradient back to nine taps.
_FILTER_TRANSFORM = 3.5  # For a vector of filters in Winograd's domain, made in the cache.
# For a vector of filters beyond the core's own cache: reading it, and packing it.
_STREAM, _PACK = 11, 19
_UNHIDDEN = 0.3  # The part of reading filters and multiplying, whichever is less, that adds time.
_MOST_TRANSFORMED = 64 << 20  # Bytes of one layer's filters. More would dwarf the network's own.


class Algorithm(NamedTuple):
    winograd: int = 0  # The side of a tile of outputs, or 0 for the direct algorithm.
    plain_filters: bool = False


def suits_winograd(window: p.Window, groups: int, channels: int, target: Target) -> bool:
    # 5x5 takes four pieces of 3x3. With many channels, packing those costs more than they save.
    sides = {3, 5} if channels <= 4 * target.lanes else {3}
    has_pieces = len(window.size) == 3 and window.taps > 0 and sides.issuperset(window.size[1:])
    fits = window.size == (3, 3) or (has_pieces and window.dilate[-2:] == (1, 1))
    return fits and window.stride[-2:] == (1, 1) and groups == 1 and channels >= target.lanes


def convolution_costs(
    target: Target, x: Shaped, window: p.Window, filters: int, is_stable: bool
) -> dict[Algorithm, float]:
    stacked = stacked_channels(target, x.shape[1], window)
    vectors_in, vectors_out = ceil_div(stacked, target.lanes), ceil_div(filters, target.lanes)

    def cost(side: int, plain_filters: bool) -> float:
        pairs = (stacked if side else x.shape[1] * window.taps // 9) * vectors_out
        tiles, points = count_tiles(x, window, side or 1), (side + 2) ** 2 if side else 9
        transform_in, transform_out = _TRANSFORM.get(side, (0, 0))
        # A short tile of rows waits for its loads.
        work = max(tiles, target.tile_rows) * points * pairs
        work += tiles * (transform_in * vectors_in + transform_out * vectors_out)
        remade = plain_filters * ceil_div(tiles, PLAIN_TILES) * points * pairs * _FILTER_TRANSFORM
        kept = (9 if plain_filters else points) * pairs
        streaming = kept * _STREAM * (kept * target.host.vector_bytes > level2_bytes() // 4)
        packing = kept * _PACK * (not is_stable)
        return max(work, streaming) + _UNHIDDEN * min(work, streaming) + remade + packing

    choices = [Algorithm(), *(Algorithm(m, plain) for m in (2, 4) for plain in (False, True))]
    if 36 * stacked * vectors_out * target.host.vector_bytes > _MOST_TRANSFORMED:
        choices.remove(Algorithm(4))
    return {algorithm: cost(*algorithm) for algorithm in choices}


def filter_grad_costs(
    target: Target, x: Shaped, window: p.Window, filters: int
) -> dict[Algorithm, float]:
    stacked, patch = stacked_channels(target, x.shape[1], window), x.shape[1] * window.taps
    vectors_in, vectors_out = ceil_div(stacked, target.lanes), ceil_div(filters, target.lanes)
    costs = {Algorithm(): count_tiles(x, window, 1) * filters * patch / target.lanes}
    for m, (transform, _) in _TRANSFORM.items():
        tiles = count_tiles(x, window, m)
        products = tiles * (m + 2) ** 2 + ceil_div(tiles, 64) * (_COLLECT[m] + 2 * (m + 2) ** 2)
        transforms = tiles * transform * (vectors_in + vectors_out)
        costs[Algorithm(m)] = products * filters * vectors_in + 1.5 * transforms
    return costs

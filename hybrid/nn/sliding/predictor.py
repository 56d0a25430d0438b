"""`dense_predictor`: a patch classifier as a network that labels every voxel."""

import numbers
from collections.abc import Iterable
from typing import Any

from hybrid import symbol as sym
from hybrid.core.errors import OperandError
from hybrid.core.state import Modes
from hybrid.core.value import Shape, Value
from hybrid.ndarray import NDArray
from hybrid.nn.arguments import fill
from hybrid.nn.choices import one_of
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.layers.spatial import Sizes
from hybrid.nn.sliding import patch
from hybrid.nn.sliding.fields import BATCH, CHANNELS, SPACE, Field
from hybrid.nn.sliding.rules import slide
from hybrid.symbol.names import Names
from hybrid.symbol.replay import replay
from hybrid.symbol.trace import outside_trace

_LAYOUTS = ("NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC")
_TRACED_BATCH = 2  # More than one, so that code which mixes patches shows.


def dense_predictor(
    net: HybridBlock,
    patch_shape: Sizes | None = None,
    padding: str = "valid",
    pad_mode: str = "constant",
    layout: str | None = None,
) -> HybridBlock:
    """A block that gives what `net` predicts for every patch of a volume, from `net`'s parameters.

    `patch_shape`, without the channels, defaults to the smallest that `net` takes. With "valid",
    output `i` is for the patch that starts at `i`. With "same" it is for the one centred there, and
    `pad_mode` fills in what lies outside: "constant" for zeros, "edge" or "reflect". `layout`
    defaults to that of the network's first convolution or pooling.
    """
    if not isinstance(net, HybridBlock):
        raise TypeError(
            f"dense_predictor takes a HybridBlock, such as a HybridSequential, and a "
            f"{type(net).__name__} is not one"
        )
    one_of("dense_predictor: padding", padding, "valid", "same")
    one_of("dense_predictor: pad_mode", pad_mode, "constant", "edge", "reflect")
    if padding == "valid" and pad_mode != "constant":
        raise ValueError(f"dense_predictor: pad_mode={pad_mode!r} needs padding='same'")
    nodes = patch.nodes_without_shapes(net)
    windowed = [node for node in nodes if node.kind in patch.WINDOWED]
    for node in windowed:
        patch.window_of(node)  # What cannot slide is refused as early as it shows.
    if layout is not None:
        one_of("dense_predictor: layout", layout, *_LAYOUTS)
    elif windowed:
        layout = patch.options_of(windowed[0])["layout"]
    else:
        layers = (getattr(block, "_kwargs", {}) for _, block in net._descendants())
        layout = next((options["layout"] for options in layers if "layout" in options), None)
    channels_last = layout is not None and layout.endswith("C")
    if patch_shape is None:
        extents = patch.smallest_patch(net, nodes, channels_last)
    else:
        extents = _checked_patch(patch_shape, layout)
    return DensePredictor(net, extents, pad_mode if padding == "same" else None, channels_last)


def _checked_patch(given: Sizes, layout: str | None) -> Shape:
    ranks = [1, 2, 3] if layout is None else [len(layout) - 2]
    sizes = tuple(given) if isinstance(given, Iterable) else (given,) * ranks[0] * (len(ranks) == 1)
    if len(sizes) not in ranks or not all(isinstance(n, numbers.Integral) and n > 0 for n in sizes):
        raise ValueError(
            f"dense_predictor: patch_shape must be a positive size for each spatial axis"
            f"{f' of {layout}' if layout else ''}, without the channels, got {given!r}"
        )
    return tuple(map(int, sizes))


class DensePredictor(HybridBlock):
    """`pad_mode` is None for no padding."""

    def __init__(
        self, net: HybridBlock, patch_shape: Shape, pad_mode: str | None, channels_last: bool
    ) -> None:
        super().__init__()
        self.net, self.patch_shape, self._pad_mode = net, patch_shape, pad_mode
        spatial = range(SPACE, SPACE + len(patch_shape))
        self._axes = (BATCH, *spatial, CHANNELS) if channels_last else (BATCH, CHANNELS, *spatial)

    def hybrid_forward(self, F: Any, volume: Any) -> Any:
        if not isinstance(volume, NDArray):
            raise TypeError(f"dense_predictor takes an NDArray, got a {type(volume).__name__}")
        if len(volume.shape) != len(self._axes):
            raise OperandError(
                f"dense_predictor: patches of {self.patch_shape} need an input with "
                f"{len(self._axes)} axes, counting batch and channels, got {volume.shape}"
            )
        x = _transposed(F, volume, [self._axes.index(axis) for axis in range(len(self._axes))])
        if self._pad_mode is not None:
            x = _padded(F, x, self._pad_mode, [((n - 1) // 2, n // 2) for n in self.patch_shape])
        counts = [n - size + 1 for n, size in zip(x.shape[SPACE:], self.patch_shape, strict=True)]
        if min(counts) < 1:
            raise OperandError(
                f"dense_predictor: a volume of {x.shape[SPACE:]} is smaller than one patch, "
                f"{self.patch_shape}"
            )
        field = Field(sym.var("volume"), x.shape[CHANNELS], self.patch_shape, self._axes)
        with outside_trace(), Names():
            graph = self._trace_net(field, volume)
            fields, tile = slide(graph, field)
        # Fragments must be equally large, so a few more patches are computed and then dropped.
        extra = [-count % step for count, step in zip(counts, tile, strict=True)]
        x = _padded(F, x, "constant", [(0, n) for n in extra])
        with Modes(training=False):
            dense = replay(sym.Group([f.data for f in fields]), graph.arrays | {"volume": x})
        outputs = []
        for output, y in zip(fields, dense, strict=True):
            if any(extra):
                end = (None, None, *(-n or None for n in extra))
                y = F.slice(y, begin=(None,) * len(end), end=end)
            has_channels = CHANNELS in output.axes
            outputs.append(_transposed(F, y, self._axes) if has_channels else F.squeeze(y, axis=1))
        return fill(graph.nest, outputs)

    def _trace_net(self, field: Field, volume: NDArray) -> patch.PatchGraph:
        sizes = (_TRACED_BATCH, field.channels, *field.extents)
        shape = tuple(sizes[axis] for axis in self._axes)
        try:
            return patch.trace_patches(self.net, Value(shape, volume._spec.dtype, volume.context))
        except OperandError as reason:
            raise OperandError(
                f"dense_predictor: the network does not take patches of {shape[1:]}. {reason}"
            ) from None


def _transposed(F: Any, x: Any, axes: Iterable[int]) -> Any:
    axes = list(axes)
    return x if axes == sorted(axes) else F.transpose(x, axes=axes)


def _padded(F: Any, x: Any, mode: str, margins: list[tuple[int, int]]) -> Any:
    widths = [0, 0, 0, 0, *(n for pair in margins for n in pair)]
    return F.pad(x, mode=mode, pad_width=widths) if any(widths) else x

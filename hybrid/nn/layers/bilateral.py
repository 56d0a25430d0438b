"""The layer that applies a bilateral grid of colour transforms."""

from typing import Any

from hybrid.nn.hybrid_block import HybridBlock


class BilateralSliceApply(HybridBlock):
    """`layer(grid, guide, image)` gives each pixel the affine transform that it slices from `grid`.

    `grid` and `guide` are as for `bilateral_slice`, and `image` is (batch, inputs, height, width).
    The grid's channels are a matrix, row by row, with a row for each channel of the result. A row
    holds a factor for each input and then, with `has_offset`, an offset.
    """

    def __init__(self, has_offset: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._has_offset = has_offset

    def hybrid_forward(self, F: Any, grid: Any, guide: Any, image: Any) -> Any:
        apply = F._internal._bilateral_slice_apply
        return apply(grid, guide, image, has_offset=self._has_offset, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(has_offset={self._has_offset})"

"""Iterating over arrays in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hybrid.compat.io.base import DataBatch, DataDesc, WholeBatchIter
from hybrid.data import seeds
from hybrid.data.sampler import check_count
from hybrid.ndarray import NDArray, array
from hybrid.nn.choices import one_of


class Schedule:
    """Which examples make up each batch, and what becomes of those that are left over."""

    def __init__(self, length: int, batch_size: int, shuffle: bool, last_batch_handle: str) -> None:
        check_count("batch_size", batch_size, least=1)
        one_of("last_batch_handle", last_batch_handle, "pad", "discard", "roll_over")
        self._batch_size, self._shuffle, self._handle = batch_size, shuffle, last_batch_handle
        self.order = self._left_over = np.arange(length)
        self.restart(forget=True)

    def restart(self, forget: bool = False) -> None:
        if self._shuffle:
            self.order = self.order[seeds.permutation(len(self.order))]
        if forget:
            self._left_over = self.order[:0]
        self._cursor = 0

    def take(self) -> tuple[np.ndarray, int] | None:
        """The next batch's examples, and how many of them belong to another epoch."""
        if self._cursor >= len(self.order):
            return None
        carried, self._left_over = self._left_over, self.order[:0]
        start, self._cursor = self._cursor, self._cursor + self._batch_size - len(carried)
        chosen = np.concatenate([carried, self.order[start : self._cursor]])
        missing = self._batch_size - len(chosen)
        if not missing:
            return chosen, len(carried)
        if self._handle == "pad":
            return np.concatenate([chosen, np.resize(self.order, missing)]), missing
        if self._handle == "roll_over":
            self._left_over = chosen
        return None


def _named(given: Any, default_name: str) -> list[tuple[str, NDArray]]:
    if given is None:
        given = []
    elif not isinstance(given, list | Mapping):
        if not hasattr(given, "shape"):
            raise TypeError(
                f"{default_name} must be an array, or a list or dict of arrays, "
                f"got {type(given).__name__}"
            )
        given = [given]
    if isinstance(given, list):
        names = [f"_{i}_{default_name}" for i in range(len(given))]
        given = dict(zip([default_name] if len(given) == 1 else names, given, strict=True))
    return [(name, x if isinstance(x, NDArray) else array(x)) for name, x in sorted(given.items())]


class NDArrayIter(WholeBatchIter):
    """Batches from an array, or from a list or dict of them.

    A last batch that is short is filled from the start ("pad"), dropped ("discard"), or kept for
    the first batch after `reset()` ("roll_over").
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(batch_size)
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        self.shuffle, self.last_batch_handle, self.layout = shuffle, last_batch_handle, layout
        self.data_list = [x for _, x in self.data + self.label]
        self.num_source = len(self.data_list)
        self._axis = layout.find("N")
        if not self.data or self._axis < 0:
            raise ValueError(f"NDArrayIter needs data, and an N in its layout (got {layout!r})")
        lengths = {x.shape[self._axis : self._axis + 1] for x in self.data_list}
        if len(lengths) > 1 or () in lengths:
            shapes = {name: x.shape for name, x in self.data + self.label}
            raise ValueError(f"arrays must be equally long on axis {self._axis}, got {shapes}")
        self.num_data = self.data_list[0].shape[self._axis]
        self._schedule = Schedule(self.num_data, batch_size, shuffle, last_batch_handle)

    def _describe(self, arrays: list[tuple[str, NDArray]]) -> list[DataDesc]:
        axis, size = self._axis, self.batch_size
        return [
            DataDesc(name, (*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype, self.layout)
            for name, x in arrays
        ]

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._describe(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._describe(self.label)

    @property
    def idx(self) -> np.ndarray:
        """The order of the examples in this epoch."""
        return self._schedule.order

    def reset(self) -> None:
        self._schedule.restart()

    def hard_reset(self) -> None:
        """Go back to the start, and forget what was rolled over."""
        self._schedule.restart(forget=True)

    def _next_batch(self) -> DataBatch | None:
        if (taken := self._schedule.take()) is None:
            return None
        chosen, pad = taken
        data, label = (
            [x.take(array(chosen, x.context, "int64"), axis=self._axis) for _, x in arrays]
            for arrays in (self.data, self.label)
        )
        return DataBatch(data, label, pad)

"""Batches, their descriptions, and the protocol of MXNet's iterators."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Sequence
from typing import Any, Self

import numpy as np


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    """An input's name and shape. Its dtype and layout are attributes, outside the tuple."""

    dtype: Any
    layout: str

    def __new__(
        cls, name: str, shape: Sequence[int], dtype: Any = np.float32, layout: str = "NCHW"
    ) -> Self:
        described = super().__new__(cls, name, shape)
        described.dtype, described.layout = dtype, layout
        return described

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """The place of N in a layout: 0 with no layout, and -1 with no N."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Any, types: Any) -> list[DataDesc]:
        """Descriptions from (name, shape) pairs and, unless None, (name, dtype) pairs."""
        if types is None:
            return [DataDesc(name, shape) for name, shape in shapes]
        dtypes = dict(types)
        return [DataDesc(name, shape, dtypes[name]) for name, shape in shapes]


class DataBatch:
    """Lists of data and label arrays. The last `pad` examples only fill up the batch."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for name, arrays in (("data", data), ("label", label)):
            if arrays is not None and not isinstance(arrays, list | tuple):
                raise TypeError(f"{name} must be a list of arrays, got {type(arrays).__name__}")
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key = bucket_key
        self.provide_data, self.provide_label = provide_data, provide_label

    def __str__(self) -> str:
        data = [x.shape for x in self.data]
        labels = [x.shape for x in self.label] if self.label else None
        return f"{type(self).__name__}: data shapes: {data} label shapes: {labels}"


class DataIter:
    """Gives `DataBatch`es until it runs out, and again after `reset()`.

    A subclass defines either `next`, or `iter_next` and the four getters.
    """

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Go back to the start."""

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        """Move to the next batch, and say whether there is one."""
        return False

    def getdata(self) -> Any:
        return None

    def getlabel(self) -> Any:
        return None

    def getindex(self) -> Any:
        return None

    def getpad(self) -> int | None:
        return None


class WholeBatchIter(DataIter):
    """An iterator that makes each batch in one step, `_next_batch`."""

    current_batch: DataBatch | None = None

    def _next_batch(self) -> DataBatch | None:
        raise NotImplementedError

    def iter_next(self) -> bool:
        self.current_batch = self._next_batch()
        return self.current_batch is not None

    def _current(self) -> DataBatch:
        if self.current_batch is None:
            raise ValueError("there is no current batch: iter_next() must first return True")
        return self.current_batch

    def getdata(self) -> Any:
        return self._current().data

    def getlabel(self) -> Any:
        return self._current().label

    def getindex(self) -> Any:
        return self._current().index

    def getpad(self) -> int | None:
        return self._current().pad

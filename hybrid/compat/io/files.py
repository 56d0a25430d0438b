"""The iterators over files that MXNet had in C++. Like those, they take only keywords."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid.compat.io.base import DataBatch, DataDesc, WholeBatchIter
from hybrid.compat.io.sources import files_in, part_of
from hybrid.core.dtypes import as_dtype
from hybrid.core.errors import FormatError
from hybrid.data.host import adopt
from hybrid.data.sampler import check_count
from hybrid.formats.atomic import FileName
from hybrid.formats.idx import read_labelled


class MXDataIter(WholeBatchIter):
    """One data array and one label array a batch. A subclass defines `_load`.

    With `round_batch`, a short last batch is filled from the next epoch, which goes on from there.
    Without, it is filled with examples that will come again. `prefetch_buffer` and `ctx` tuned
    MXNet's queue, and change nothing.
    """

    def __init__(
        self,
        length: int,
        batch_size: int,
        shapes: tuple[Sequence[int], Sequence[int]],
        dtypes: tuple[Any, Any],
        *,
        round_batch: bool = True,
        data_name: str = "data",
        label_name: str = "softmax_label",
        prefetch_buffer: int = 4,
        ctx: str = "gpu",
    ) -> None:
        super().__init__(batch_size)
        check_count("batch_size", batch_size, least=1)
        self.provide_data, self.provide_label = (
            [DataDesc(name, (batch_size, *shape), as_dtype(dtype).type)]
            for name, shape, dtype in zip((data_name, label_name), shapes, dtypes, strict=True)
        )
        self._length, self._round_batch = length, round_batch
        self._order, self._cursor, self._has_wrapped = self._new_order(), 0, False

    def _new_order(self) -> np.ndarray:
        return np.arange(self._length)

    def _load(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """New arrays of these examples' data and labels."""
        raise NotImplementedError

    def reset(self) -> None:
        if not self._has_wrapped:
            self._order, self._cursor = self._new_order(), 0
        self._has_wrapped = False

    def _next_batch(self) -> DataBatch | None:
        chosen = self._order[self._cursor : self._cursor + self.batch_size]
        if self._has_wrapped or not len(chosen):
            return None
        self._cursor += self.batch_size
        if pad := self.batch_size - len(chosen):
            if self._round_batch:
                self._order, self._cursor = self._new_order(), pad % self._length
                self._has_wrapped = True
            chosen = np.concatenate([chosen, np.resize(self._order, pad)])
        data, label = (
            [adopt(x.astype(described.dtype, copy=False).reshape(described.shape))]
            for x, described in zip(
                self._load(chosen), self.provide_data + self.provide_label, strict=True
            )
        )
        return DataBatch(data, label, pad, chosen.astype(np.uint64))

    def getdata(self) -> Any:
        return self._current().data[0]

    def getlabel(self) -> Any:
        return self._current().label[0]

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self._current()


def _read_csv(path: FileName, shape: Sequence[int], dtype: Any) -> np.ndarray:
    tables = []
    for name in files_in(path):
        try:
            tables.append(np.loadtxt(name, as_dtype(dtype), delimiter=",", ndmin=2))
        except ValueError as error:
            raise FormatError(f"{name} is not a table of numbers: {error}") from None
        if tables[-1].shape[1] != math.prod(shape):
            raise FormatError(f"{name} has {tables[-1].shape[1]} columns, which is not {shape}")
    return np.concatenate(tables)


def _shape(given: Any) -> tuple[int, ...]:
    return tuple(np.ravel(given).tolist())


class CSVIter(MXDataIter):
    """Rows of numbers from a file or a folder, read into memory. Absent labels are zeros."""

    def __init__(
        self,
        *,
        data_csv: FileName,
        data_shape: Any,
        batch_size: int,
        label_csv: FileName = "NULL",
        label_shape: Any = (1,),
        dtype: Any = None,
        **options: Any,
    ) -> None:
        data_shape, label_shape = _shape(data_shape), _shape(label_shape)
        self._data = _read_csv(data_csv, data_shape, dtype)
        if label_csv == "NULL":
            self._labels, label_shape = np.zeros(len(self._data)), (1,)
        else:
            self._labels = _read_csv(label_csv, label_shape, dtype)
        if len(self._labels) < len(self._data):
            raise FormatError(f"{label_csv} has fewer rows than {data_csv}")
        shapes = data_shape, () if label_shape == (1,) else label_shape
        super().__init__(len(self._data), batch_size, shapes, (dtype, dtype), **options)

    def _load(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._data[chosen], self._labels[chosen]


class MNISTIter(MXDataIter):
    """Digits from IDX files, divided by 256. They are shuffled once, and a short batch is dropped.

    It prints nothing, whatever `silent` is.
    """

    def __init__(
        self,
        *,
        image: FileName = "./train-images-idx3-ubyte",
        label: FileName = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        silent: bool = False,
        num_parts: int = 1,
        part_index: int = 0,
        dtype: Any = None,
        input_shape: Any = None,
        data_shape: Any = None,
        **options: Any,
    ) -> None:
        check_count("batch_size", batch_size, least=1)
        self._images, self._labels = read_labelled(image, label)
        self._part = np.array(part_of(len(self._labels), num_parts, part_index), np.int64)
        if shuffle:
            np.random.default_rng(seed).shuffle(self._part)
        pixels = math.prod(self._images.shape[1:])
        # Old scripts state a shape, though only `flat` has ever decided it.
        for stated in (input_shape, data_shape):
            if stated is not None and math.prod(_shape(stated)) != pixels:
                raise ValueError(f"the images of {image} have {pixels} pixels, not shape {stated}")
        shape = (pixels,) if flat else (1, *self._images.shape[1:])
        length = len(self._part) - len(self._part) % batch_size
        super().__init__(length, batch_size, (shape, ()), (dtype, dtype), **options)

    def _load(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._images[self._part[chosen]] / np.float32(256), self._labels[self._part[chosen]]

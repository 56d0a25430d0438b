"""`ImageIter` and `ImageDetIter`: batches of images that are decoded and augmented in Python."""

import logging
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from hybrid import ndarray as nd
from hybrid.compat.image.augmenters import CreateAugmenter
from hybrid.compat.image.box_augmenters import CreateDetAugmenter
from hybrid.compat.io.base import DataBatch, WholeBatchIter
from hybrid.compat.io.sources import Records, part_of, read_list
from hybrid.core.errors import FormatError
from hybrid.data import images, seeds
from hybrid.data.sampler import check_count
from hybrid.formats.atomic import FileName
from hybrid.ndarray import NDArray
from hybrid.nn.choices import one_of

__all__ = ["ImageDetIter", "ImageIter"]

_Example: TypeAlias = tuple[NDArray, np.ndarray]


class ImageIter(WholeBatchIter):
    """Images from a `.rec` file, or from the files that a `.lst` file or `imglist` names.

    Each entry of `imglist` is labels and then a path. Those labels are read as `dtype`; batches
    are float32. Without `aug_list`, the other keywords go to `CreateAugmenter`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: FileName | None = None,
        path_imglist: FileName | None = None,
        path_root: FileName | None = None,
        path_imgidx: FileName | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Any = None,
        imglist: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size)
        check_count("batch_size", batch_size, least=1)
        self.check_data_shape(data_shape)
        self.data_shape, self.label_width = tuple(data_shape), label_width
        self.path_root, self.shuffle, self._dtype = path_root, shuffle, dtype
        handles = "pad", "discard", "roll_over"
        self.last_batch_handle = one_of("last_batch_handle", last_batch_handle, *handles)
        self._records = Records(path_imgrec, path_imgidx, path_imglist) if path_imgrec else None
        self._files: list[tuple[Any, str]] = []
        if self._records is None:
            if not path_imglist and not isinstance(imglist, list):
                raise ValueError("give one of path_imgrec, path_imglist and imglist")
            self._files += read_list(path_imglist).values() if path_imglist else ()
            self._files += [(np.ravel(entry[:-1]), entry[-1]) for entry in imglist or ()]
        total = len(self._files if self._records is None else self._records)
        # Parts are equal, so that every process of a job takes equally many steps.
        self.seq = list(part_of(total - total % max(num_parts, 1), num_parts, part_index))
        self.num_image, self._position = len(self.seq), 0
        self.auglist: Any = CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        label_shape = (label_width,) if label_width > 1 else ()
        self.provide_data = [(data_name, (batch_size, *self.data_shape))]
        self.provide_label = [(label_name, (batch_size, *label_shape))]
        self._left_over: list[_Example] = []
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            self.seq = [self.seq[i] for i in seeds.permutation(len(self.seq))]
        self.cur = 0

    def hard_reset(self) -> None:
        """Go back to the start, and forget what was rolled over."""
        self._left_over = []
        self.reset()

    def next_sample(self) -> tuple[Any, bytes]:
        """The next label and encoded image."""
        if self.cur >= self.num_image:
            raise StopIteration
        self._position, self.cur = self.seq[self.cur], self.cur + 1
        if self._records is not None:
            return self._records[self._position]
        label, name = self._files[self._position]
        return nd.array(label, dtype=self._dtype), self.read_image(name)

    def _source(self) -> str:
        if self._records is None:
            return self._files[self._position][1]
        return self._records.describe(self._position)

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ValueError(f"data_shape must be (3, height, width), got {data_shape}")

    def read_image(self, fname: str) -> bytes:
        return images.read_file(os.path.join(self.path_root or "", fname))

    def imdecode(self, s: bytes) -> NDArray:
        return images.decode(s, 1, self._source())

    def augmentation_transform(self, data: Any) -> Any:
        for augmenter in self.auglist:
            data = augmenter(data)
        return data

    def postprocess_data(self, datum: NDArray) -> Any:
        return nd.transpose(datum, axes=(2, 0, 1))

    def _prepare(self, image: NDArray, label: Any) -> _Example:
        shape = self.provide_label[0][1][1:]
        if np.size(label) not in (1, self.label_width):
            raise ValueError(
                f"{self._source()} has {np.size(label)} labels, "
                f"but label_width is {self.label_width}"
            )
        return self.augmentation_transform(image), np.resize(np.asarray(label), shape)

    def _fill(self, examples: list[_Example]) -> None:
        while len(examples) < self.batch_size:
            try:
                label, encoded = self.next_sample()
            except StopIteration:
                return
            image, label = self._prepare(self.imdecode(encoded), label)
            image = self.postprocess_data(image)
            if image.shape != self.data_shape:
                raise ValueError(
                    f"the augmenters made {image.shape} of {self._source()}, "
                    f"but data_shape is {self.data_shape}"
                )
            examples.append((image.astype("float32", copy=False), label))

    def _next_batch(self) -> DataBatch | None:
        examples, self._left_over = self._left_over, []
        carried = len(examples)
        self._fill(examples)
        pad = self.batch_size - len(examples)
        if pad and (not examples or self.last_batch_handle != "pad"):
            self._left_over = examples if self.last_batch_handle == "roll_over" else []
            return None
        if pad:
            self.cur = 0
            self._fill(examples)
            self.cur = self.num_image
            examples = [examples[i % len(examples)] for i in range(self.batch_size)]
        elif carried:  # As in MXNet, a batch that was rolled over keeps the pad that it had.
            pad = self.batch_size - carried
        data, labels = zip(*examples, strict=True)
        return DataBatch([nd.stack(*data)], [nd.array(np.stack(labels))], pad)


class ImageDetIter(ImageIter):
    """Images with boxes. Each label comes padded with -1 to the most objects that any image has.

    A stored label is the length of its header, the length of an object, the rest of the header,
    and then the objects. Without `aug_list`, the other keywords go to `CreateDetAugmenter`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: FileName | None = None,
        path_imglist: FileName | None = None,
        path_root: FileName | None = None,
        path_imgidx: FileName | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Any = None,
        imglist: Any = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            batch_size,
            data_shape,
            path_imgrec=path_imgrec,
            path_imglist=path_imglist,
            path_root=path_root,
            path_imgidx=path_imgidx,
            shuffle=shuffle,
            part_index=part_index,
            num_parts=num_parts,
            aug_list=CreateDetAugmenter(data_shape, **kwargs) if aug_list is None else aug_list,
            imglist=imglist,
            data_name=data_name,
            label_name=label_name,
            last_batch_handle=last_batch_handle,
        )
        self.label_shape = (1, 5)
        for position in self.seq:
            self._position = position
            label = (self._files if self._records is None else self._records)[position][0]
            count, width = self._parse_label(label).shape
            self.label_shape = (max(count, self.label_shape[0]), width)
        self.provide_label = [(label_name, (batch_size, *self.label_shape))]

    def _parse_label(self, label: Any) -> np.ndarray:
        """The objects, without those whose boxes are empty."""
        flat = np.ravel(np.asarray(label, np.float32))
        start, width = flat[:2] if flat.size >= 2 else (0, 0)
        if not (2 <= start <= flat.size and 5 <= width < 2**16) or (flat.size - start) % width:
            raise FormatError(
                f"the label of {self._source()} is not a header and objects of 5 or more numbers: "
                f"it has {flat.size} numbers, and begins {flat[:4].tolist()}"
            )
        objects = flat[int(start) :].reshape(-1, int(width))
        valid: np.ndarray = objects[(objects[:, 3:5] > objects[:, 1:3]).all(axis=1)]
        return valid

    def augmentation_transform(self, data: Any, label: Any) -> Any:  # type: ignore[override]
        for augmenter in self.auglist:
            data, label = augmenter(data, label)
        return data, label

    def _prepare(self, image: NDArray, label: Any) -> _Example:
        image, objects = self.augmentation_transform(image, self._parse_label(label))
        padded = np.full(self.label_shape, -1, np.float32)
        padded[: len(objects)] = objects
        return image, padded

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        count, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < count or label_shape[1] != width:
            raise ValueError(f"label_shape must be ({count} or more, {width}), got {label_shape}")

    def reshape(self, data_shape: Any = None, label_shape: Any = None) -> None:
        """Change the shape of an image, or make room for more objects."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
            self.provide_data = [(self.provide_data[0][0], (self.batch_size, *data_shape))]
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape = tuple(label_shape)
            self.provide_label = [(self.provide_label[0][0], (self.batch_size, *label_shape))]

    def sync_label_shape(self, it: "ImageDetIter", verbose: bool = False) -> "ImageDetIter":
        """Give both iterators the larger of their label shapes, and return `it`."""
        shape = max(self.label_shape[0], it.label_shape[0]), self.label_shape[1]
        for iterator in (it, self):
            iterator.reshape(label_shape=shape)
        if verbose:
            logging.info("Both iterators now have labels of shape %s", shape)
        return it

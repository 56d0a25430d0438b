"""Image data sets. A sample is a uint8 HWC image and its label, or what `transform` makes of them.

Nothing is downloaded: the files are read from `root`, under the names that MXNet gave them.
"""

import os
import tarfile
import warnings
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from hybrid.core.errors import FormatError, MissingFileError
from hybrid.data import images
from hybrid.data.dataset import Dataset, RecordFileDataset
from hybrid.data.host import adopt
from hybrid.formats.atomic import FileName
from hybrid.formats.idx import read_labelled
from hybrid.formats.recordio import unpack

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageRecordDataset",
]

Transform: TypeAlias = Callable[[Any, Any], Any] | None


def _sample(image: Any, label: Any, transform: Transform) -> Any:
    return (image, label) if transform is None else transform(image, label)


def _folder(root: FileName | None, name: str) -> str:
    if root is None:
        root = os.path.join(os.environ.get("MXNET_HOME") or "~/.mxnet", "datasets", name)
    return os.path.expanduser(root)


class _LoadedDataset(Dataset):
    """Holds all its images in `_data`, and its labels in `_label`."""

    _source: str  # Where people get the files.
    _data: Any
    _label: np.ndarray

    def __init__(self, root: FileName, transform: Transform) -> None:
        self._root, self._transform = os.path.expanduser(root), transform
        self._get_data()

    def _get_data(self) -> None:
        raise NotImplementedError

    def _find(self, *names: str) -> str:
        for name in names:
            if os.path.isfile(path := os.path.join(self._root, name)):
                return path
        raise MissingFileError(
            f"{self._root} has no {' or '.join(names)}. {type(self).__name__} downloads nothing: "
            f"get its files from {self._source}, and put them there or give their folder as root"
        )

    def __len__(self) -> int:
        return len(self._label)

    def __getitem__(self, idx: Any) -> Any:
        return _sample(self._data[idx], self._label[idx], self._transform)


class MNIST(_LoadedDataset):
    """Handwritten digits, from the four IDX files, gzipped or not."""

    _name, _source = "mnist", "yann.lecun.com/exdb/mnist"

    def __init__(
        self, root: FileName | None = None, train: bool = True, transform: Transform = None
    ) -> None:
        self._train = train
        super().__init__(_folder(root, self._name), transform)

    def _get_data(self) -> None:
        split = "train" if self._train else "t10k"
        names = f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte"
        pixels, labels = read_labelled(*(self._find(f"{name}.gz", name) for name in names))
        self._data, self._label = adopt(pixels[..., None]), labels.astype(np.int32)


class FashionMNIST(MNIST):
    """Pictures of clothes, in MNIST's format."""

    _name, _source = "fashion-mnist", "github.com/zalandoresearch/fashion-mnist"


def _archived(path: str, names: Sequence[str]) -> list[tuple[str, bytes]]:
    """Files from a tar archive, read without unpacking it."""
    found = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = os.path.basename(member.name)
                if name in names and member.isfile() and (file := archive.extractfile(member)):
                    found[name] = file.read()
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise FormatError(f"{path} is damaged, or is not a tar archive: {error}") from None
    if missing := [name for name in names if name not in found]:
        raise FormatError(f"{path} holds no {missing[0]}")
    return [(f"{name} in {path}", found[name]) for name in names]


class CIFAR10(_LoadedDataset):
    """32x32 photographs in ten classes, from the binary version: `.bin` files or archive."""

    _name, _source = "cifar10", "www.cs.toronto.edu/~kriz/cifar.html (the binary version)"
    _archive, _unpacked = "cifar-10-binary.tar.gz", "cifar-10-batches-bin"
    _classes: tuple[int, ...] = (10,)  # For each of the label bytes that start a row.
    _label_byte = 0

    def __init__(
        self, root: FileName | None = None, train: bool = True, transform: Transform = None
    ) -> None:
        self._train = train
        super().__init__(_folder(root, self._name), transform)

    def _file_names(self) -> list[str]:
        return [f"data_batch_{i}.bin" for i in range(1, 6)] if self._train else ["test_batch.bin"]

    def _files(self) -> list[tuple[str, bytes]]:
        names, files = self._file_names(), []
        for name in names:
            path = self._find(name, os.path.join(self._unpacked, name), self._archive)
            if path.endswith(self._archive):
                return _archived(path, names)
            files.append((path, images.read_file(path)))
        return files

    def _rows(self, source: str, data: bytes) -> np.ndarray:
        labels = len(self._classes)
        width = labels + 3 * 32 * 32
        if not data or len(data) % width:
            raise FormatError(f"{source} is damaged: {len(data)} bytes are not rows of {width}")
        rows = np.frombuffer(data, np.uint8).reshape(-1, width)
        if (rows[:, :labels] >= self._classes).any():
            raise FormatError(f"{source} is not {type(self).__name__}: a label is out of range")
        return rows

    def _get_data(self) -> None:
        rows = np.concatenate([self._rows(*file) for file in self._files()])
        planes = rows[:, len(self._classes) :].reshape(-1, 3, 32, 32)
        self._data = adopt(np.ascontiguousarray(planes.transpose(0, 2, 3, 1)))
        self._label = rows[:, self._label_byte].astype(np.int32)


class CIFAR100(CIFAR10):
    """32x32 photographs in 20 classes, or with `fine_label` in 100."""

    _name, _archive, _unpacked = "cifar100", "cifar-100-binary.tar.gz", "cifar-100-binary"
    _classes = (20, 100)

    def __init__(
        self,
        root: FileName | None = None,
        fine_label: bool = False,
        train: bool = True,
        transform: Transform = None,
    ) -> None:
        self._label_byte = int(bool(fine_label))
        super().__init__(root, train, transform)

    def _file_names(self) -> list[str]:
        return ["train.bin" if self._train else "test.bin"]


class ImageRecordDataset(RecordFileDataset):
    """The images of a `.rec` file that has an `.idx` beside it. `flag` 0 reads them as grey."""

    def __init__(self, filename: FileName, flag: int = 1, transform: Transform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: int) -> Any:
        source = f"record {self._record.keys[idx]} of {self.filename}"
        header, encoded = unpack(super().__getitem__(idx), source)
        return _sample(images.decode(encoded, self._flag, source), header.label, self._transform)


class ImageFolderDataset(Dataset):
    """Images in a folder for each class. `synsets` lists the classes, and `items` (path, label)."""

    def __init__(self, root: FileName, flag: int = 1, transform: Transform = None) -> None:
        self._root, self._flag, self._transform = os.path.expanduser(root), flag, transform
        self._exts = [".jpg", ".jpeg", ".png"]
        self._list_images(self._root)

    def _list_images(self, root: str) -> None:
        self.synsets: list[str] = []
        self.items: list[tuple[str, int]] = []
        skipped = []
        for name in sorted(os.listdir(root)):
            if not os.path.isdir(folder := os.path.join(root, name)):
                skipped.append(folder)
                continue
            for file in sorted(os.listdir(folder)):
                if os.path.splitext(file)[1].lower() in self._exts:
                    self.items.append((os.path.join(folder, file), len(self.synsets)))
                else:
                    skipped.append(os.path.join(folder, file))
            self.synsets.append(name)
        if skipped:
            warnings.warn(
                f"ignoring {len(skipped)} file(s) that are not {', '.join(self._exts)} in a "
                f"class's folder, such as {skipped[0]}",
                stacklevel=3,
            )

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, idx: int) -> Any:
        path, label = self.items[idx]
        return _sample(images.imread(path, self._flag), label, self._transform)

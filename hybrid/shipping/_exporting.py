"""Writing a model beside its destination, checking it there, and only then moving it in."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from hybrid.nn import Block
from hybrid.shipping import _c_library, _files
from hybrid.shipping._checking import ExportError, is_blank
from hybrid.shipping._examples import Shapes, example_call, patchworks
from hybrid.shipping._original import Original

FORMATS = ("onnx", "c", "mxnet", "safetensors")
_FORMAT_OF_SUFFIX = {
    ".onnx": "onnx",
    ".safetensors": "safetensors",
    ".params": "mxnet",
    ".json": "mxnet",
    ".cfg": "darknet",
    ".weights": "darknet",
    ".names": "darknet",
}


@dataclass(frozen=True)
class Exported:
    """What `export` wrote. Printing it gives a report."""

    files: tuple[Path, ...]
    checked_with: str  # What read the files back.
    error: float  # The largest difference from the original, as a share of its largest value.
    notes: tuple[str, ...] = ()  # Limits of the files, or of the check.

    def __str__(self) -> str:
        verdict = f"within {self.error:.1e} of" if self.error else "equal to"
        return "\n".join(
            [
                *(f"wrote {path}" for path in self.files),
                f"checked with {self.checked_with}: {verdict} the original",
                *(f"note: {note}" for note in self.notes),
            ]
        )


def export(
    block: Block,
    to: str,
    out: str | os.PathLike[str],
    shape: Shapes | None = None,
    *,
    dtype: Any = None,
    inputs: Any = None,
    name: str | None = None,
    cpu: str | None = None,
    sources: Iterable[str | os.PathLike[str]] = (),
) -> Exported:
    """Write the block's prediction, and check it against the block. A failure leaves no file.

    `out` is a file for "onnx" and "safetensors", a folder for "c", and a prefix for "mxnet".
    `shape` and `dtype` are those of the input, or lists with one for each input. By default they
    are as in the last hybridized call. The check runs on random numbers, unless arrays are given
    as `inputs` instead. For "c", `name` starts every file and symbol, and `cpu` names the vectors
    to plan for: "avx512", "avx2", "sse2" or "neon". An export that would replace one of
    `sources`, the files that the model was read from, is refused.
    """
    if to not in FORMATS:
        raise ValueError(f"cannot export to {to!r}; the formats are {', '.join(FORMATS)}")
    if to != "c" and (name is not None or cpu is not None):
        raise ValueError(f"name and cpu are options of the format 'c', not of {to!r}")
    if not isinstance(block, Block):
        raise TypeError(f"export takes a block, got {type(block).__name__}")
    _protect(sources, [out] if to != "mxnet" else _files.mxnet_files(_destination(to, out)))
    out = _destination(to, out)
    folder = out if to == "c" else out.parent
    with _staging(folder) as stage:
        if to == "safetensors":
            if not (shape is dtype is inputs is None):  # Weights may be waiting for a shape.
                original = Original(block, *example_call(block, shape, dtype, inputs))
                original.run(original.inputs)
            checked_with, agreement = _files.to_safetensors(block, stage / out.name)
        else:
            original = Original(block, *example_call(block, shape, dtype, inputs))
            original = _with_results(original) if inputs is None else original
            if to == "c":
                checked_with, agreement = _c_library.to_c(original, stage, out, name, cpu)
            else:
                write = _files.to_onnx if to == "onnx" else _files.to_mxnet
                checked_with, agreement = write(original, stage / out.name)
        stale = _c_library.stale_files(stage, out) if to == "c" else []
        files = _move_in(stage, folder, stale)
    return Exported(tuple(files), checked_with, agreement.error, tuple(agreement.notes))


def _protect(
    sources: Iterable[str | os.PathLike[str]], replaced: Iterable[str | os.PathLike[str]]
) -> None:
    """An export is no substitute for its source: it drops what only training needs."""
    targets = set(map(os.path.realpath, replaced))
    for source in sources:
        if os.path.realpath(source) in targets:
            raise ExportError(f"the export would replace {source}, which it is made from")


def _destination(to: str, given: str | os.PathLike[str]) -> Path:
    out = Path(os.path.realpath(given) if os.path.islink(given) else given)  # As open() would.
    is_folder = out.is_dir() or os.fspath(given).endswith(("/", os.sep))
    if to == "mxnet" and is_folder:
        return out / "model"
    if to != "mxnet" and (is_folder or out.exists()) and is_folder != (to == "c"):
        found, wanted = ("folder", "file") if is_folder else ("file", "folder")
        raise ExportError(f"{out} is a {found}, and the format {to} is written to a {wanted}")
    # Loaders go by the suffix, and a file of that name may be the model's own.
    if not is_folder and (named := _FORMAT_OF_SUFFIX.get(Path(given).suffix.lower(), to)) != to:
        raise ExportError(f"{given} is named as a file of the format {named}, not of {to}")
    return out


def _with_results(original: Original) -> Original:
    """The same model, on made-up inputs for which its outputs show something, if any do."""
    others = (Original(original.block, original.nest, x) for x in patchworks(original.inputs))
    return next((x for x in chain([original], others) if not is_blank(x.outputs)), original)


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """An empty folder on the file system of `folder`, which need not exist yet."""
    home = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    try:
        holder = Path(tempfile.mkdtemp(".tmp", ".hybrid-", home))
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(folder)) from None
    try:
        (holder / "files").mkdir()  # With the usual permissions, which a temporary folder lacks.
        yield holder / "files"
    finally:
        shutil.rmtree(holder, ignore_errors=True)


def _move_in(stage: Path, folder: Path, stale: list[Path]) -> list[Path]:
    files = [folder / path.name for path in sorted(stage.iterdir())]
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        stage.rename(folder)
        return files
    if blocked := [path for path in files if path.exists() and not path.is_file()]:
        raise ExportError(f"{blocked[0]} is in the way, and is not a file")
    for path in files:
        (stage / path.name).replace(path)
    for path in stale:
        path.unlink()
    return files

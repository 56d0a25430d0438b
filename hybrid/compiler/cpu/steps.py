"""The steps of a CPU plan, before memory is placed and code is loaded."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hybrid.compiler.cpu.build import Unit
from hybrid.compiler.cpu.host import Host, thread_count
from hybrid.compiler.memory import ceil_div
from hybrid.compiler.printer import read_source
from hybrid.compiler.structs import Struct
from hybrid.compiler.views import Buffer, View
from hybrid.core.dtypes import TRAITS, DType

# Waking a thread for less than about this many vector operations is not worth it.
_SMALLEST_TASK = 8192
_TASKS_PER_THREAD = 16
_STEPS_AHEAD = 2  # What is fetched for a still later step may be evicted before it runs.
_HEADERS = {
    "microkernel.c": ["product.h"],
    "conv.c": ["product.h", "patches.h"],
    "contraction.c": ["product.h", "transpose.h", "contraction.h"],
    "dots.c": ["product.h", "transpose.h", "contraction.h"],
    "filter_grad.c": ["product.h", "patches.h"],
    "pack.c": ["winograd.h", "transpose.h"],
    "winograd.c": ["product.h", "winograd.h", "tiles.h"],
    "winograd_grad.c": ["product.h", "winograd.h", "tiles.h", "transpose.h"],
    "depthwise.c": ["channelwise.h"],
    "pool.c": ["channelwise.h"],
}


class Code(NamedTuple):
    """In a struct: the address of a function."""

    unit: Unit
    name: str


class Data(NamedTuple):
    """In a struct: a pointer to these words."""

    words: np.ndarray | Struct | Sequence[Any]


class Opening(NamedTuple):
    """As in conv.c."""

    filters: View
    share_step: int
    bytes: int


@dataclass
class Step:
    task: Code
    arguments: Struct
    tasks: int
    scratch: int = 0  # Bytes for each thread.
    workspace: Buffer | None = None  # Shared with other steps of the same kernel.
    opening: Opening | None = None
    coming: list[Any] | None = None  # The part of its arguments that takes a later step's opening.

    @property
    def buffers(self) -> list[Buffer]:
        return [self.workspace] if self.workspace else []


def announce_openings(steps: Sequence[Step]) -> None:
    """Lets a product fetch the next one's first filters, which that would else have to wait for."""
    for i, step in enumerate(steps):
        openings = (later.opening for later in steps[i + 1 : i + 1 + _STEPS_AHEAD])
        if step.coming is not None and (opening := next(filter(None, openings), None)):
            step.coming[:] = opening


def struct(file: str, name: str, /, **fields: Any) -> Struct:
    return Struct(f"cpu/c/{file}", name, **fields)


def source(*files: str) -> str:
    return "".join(read_source(f"cpu/c/{file}") for file in files)


@functools.cache
def runtime_code(name: str) -> Code:
    return Code(Unit("#define _GNU_SOURCE\n" + source("runtime.h", "runner.c", "loops.c")), name)


@functools.cache
def template_code(host: Host, dtype: DType, file: str, name: str, **options: int) -> Code:
    """A template is built once for each element type. Its sizes and its hook come at run time."""
    lanes = host.lanes(dtype)
    alternating = [str(i // 2 + i % 2 * lanes) for i in range(2 * lanes)]
    settings = {
        **options,
        "REAL": TRAITS[dtype].stored,
        "LANES": lanes,
        "VECTOR_BYTES": host.vector_bytes,
        "LOW_HALVES": ", ".join(alternating[:lanes]),
        "HIGH_HALVES": ", ".join(alternating[lanes:]),
        "PARTNERS": ", ".join(str(i ^ 1) for i in range(lanes)),
        "TILE_ROWS": host.tile_rows,
        "TILE_VECTORS": host.tile_vectors,
    }
    defines = "".join(f"#define {key} {value}\n" for key, value in settings.items())
    text = defines + source("runtime.h", "vector.h", *_HEADERS.get(file, ()), file)
    return Code(Unit(text, contracts=True), name)


def task_count(work: float) -> int:
    """How many tasks to make of this many vector operations."""
    threads = thread_count()
    worthwhile = min(int(work // _SMALLEST_TASK), threads * _TASKS_PER_THREAD)
    return 1 if threads == 1 else max(1, worthwhile - worthwhile % min(threads, max(worthwhile, 1)))


def even_block(size: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal blocks, a multiple of `multiple` and about `most` at most."""
    units = ceil_div(max(size, 1), multiple)
    return ceil_div(units, ceil_div(units, max(1, most // multiple))) * multiple

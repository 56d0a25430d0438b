"""How kernels used memory through PTX instructions, while CUDA_EMULATOR_COUNT was set."""

import ctypes
from typing import NamedTuple

from . import _launch, _queue


class Counts(NamedTuple):
    """As `Count` in native/interface.h."""

    global_bytes: int
    global_sectors: int  # Of 32 bytes, each counted once for a warp's access.
    shared_accesses: int
    bank_conflicts: int  # The further turns that those took.


def take_counts() -> Counts:
    """The counts since this was last called."""
    _queue.run_all()
    words = (ctypes.c_uint64 * len(Counts._fields)).in_dll(_launch._scheduler(), "emulator_counts")
    counts = Counts(*words)
    ctypes.memset(words, 0, ctypes.sizeof(words))
    return counts

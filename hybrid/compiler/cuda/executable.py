"""Launching a plan's kernels through CuPy."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid.compiler.cuda.schedule import THREADS, Launch
from hybrid.compiler.cuda.source import ENTRY, OPTIONS
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.layout import Layout
from hybrid.compiler.memory import MemoryPlan
from hybrid.compiler.structs import flatten
from hybrid.compiler.views import View
from hybrid.core.context import Array, Context, array_module, computing_on, to_device

_FREE_SHARED_BYTES = 48 * 1024  # A kernel has to ask for more, on each device.


@functools.cache
def _raw_kernel(cupy: Any, source: str) -> Any:
    """CuPy compiles it at its first launch on each device, through its own disk cache."""
    return cupy.RawKernel(source, ENTRY, options=OPTIONS)


def _by_value(launch: Launch, memory: MemoryPlan) -> np.ndarray:
    """CuPy checks no arguments, so there are only two, and this one is all 64-bit words."""
    words: list[int] = []
    for item in flatten(launch.words, []):
        words += memory.address(item) if isinstance(item, View) else (item,)
    return np.array([(words,)], [("words", np.int64, (len(words),))])


class CudaExecutable:
    def __init__(
        self,
        ctx: Context,
        kernels: Sequence[Kernel],
        schedule: Sequence[list[Launch]],
        layout: Layout,
    ) -> None:
        memory = MemoryPlan(kernels, schedule, layout)
        launches = [launch for launches in schedule for launch in launches]
        self._ctx, self._cupy, self._memory = ctx, array_module(ctx), memory
        self._launches = [
            (_raw_kernel(self._cupy, launch.source), launch, _by_value(launch, memory))
            for launch in launches
        ]
        self._constants = to_device(memory.constants, ctx)
        self.arena_size, self.most_alive = memory.arena_size, memory.most_alive
        self.sources = list(dict.fromkeys(launch.source for launch in launches))

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        cupy = self._cupy
        with computing_on(self._ctx):
            # CuPy's pool hands memory out again in stream order, so the arena may be dropped early.
            arena = cupy.empty(self.arena_size, np.uint8)
            arrays = [cupy.empty(buffer.size, buffer.dtype) for buffer in self._memory.allocated]
            addresses = [array.data.ptr for array in (self._constants, arena, *inputs, *arrays)]
            slots = cupy.asarray(np.array([0, *addresses], np.uint64))
            for kernel, launch, arguments in self._launches:
                shared = launch.shared_bytes
                if shared > _FREE_SHARED_BYTES and shared > kernel.max_dynamic_shared_size_bytes:
                    kernel.max_dynamic_shared_size_bytes = shared
                kernel((launch.blocks,), (THREADS,), (slots, arguments), shared_mem=shared)
        return arrays[: self._memory.outputs]

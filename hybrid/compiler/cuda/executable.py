"""Running a plan's kernels as one CUDA graph.

A graph's arguments are frozen, so kernels find every address in a block of device memory, the
slots. A call rewrites that block in stream order and launches the graph. It waits for nothing.
"""

import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from hybrid.compiler.cuda.device import Lane, device_of
from hybrid.compiler.cuda.schedule import THREADS, Launch
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.layout import Layout
from hybrid.compiler.memory import ARENA, MemoryPlan
from hybrid.compiler.structs import flatten
from hybrid.compiler.views import View
from hybrid.core.context import Array, Context, computing_on
from hybrid.core.errors import OutOfMemoryError, user_line

_REPEATS, _ROUNDS = 4, 3  # Of a kernel that is timed: in one graph, and launches of that graph.


def _by_value(launch: Launch, memory: MemoryPlan) -> np.ndarray:
    """CuPy checks no arguments, so there are only two, and this one is all 64-bit words."""
    words: list[int] = []
    for item in flatten(launch.words, []):
        words += memory.address(item) if isinstance(item, View) else (item,)
    return np.array([(words,)], [("words", np.int64, (len(words),))])


@dataclass
class _Replay:
    """A plan on one stream. Kernels count in `constants`, so streams cannot share them."""

    constants: Array
    slots: Array
    launch: Callable[[], None]
    addresses: list[int] = field(default_factory=list)  # What the slots were last told to hold.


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
        self._ctx, self._device, self._memory = ctx, device_of(ctx), memory
        self._cupy = self._device.cupy
        self._code = [(launch.source, launch.shared_bytes) for launch in launches]
        self._launches = [
            ((launch.blocks,), _by_value(launch, memory), launch.shared_bytes)
            for launch in launches
        ]
        self._ends = list(itertools.accumulate(map(len, schedule)))  # Of each kernel's launches.
        self._slot_count = ARENA + 1 + len(layout.inputs) + len(memory.allocated)
        self._replays: weakref.WeakKeyDictionary[Lane, _Replay] = weakref.WeakKeyDictionary()
        self.arena_size, self.most_alive = memory.arena_size, memory.most_alive
        self.sources = list(dict.fromkeys(launch.source for launch in launches))
        with computing_on(ctx):
            self._device.publish()  # The arrays that the trace made, which later calls read.

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        with computing_on(self._ctx):
            for _ in range(2):  # The second time, without what other plans have left in arenas.
                try:
                    return self._run(inputs)
                except self._cupy.cuda.memory.OutOfMemoryError:
                    pass  # The traceback holds what was allocated, so nothing is raised from here.
                self._device.release()
            raise OutOfMemoryError(self._shortage())

    def for_all_streams(self, inputs: Sequence[Array]) -> list[Array]:
        """A call whose results later plans may read on any stream."""
        results = self(inputs)
        with computing_on(self._ctx):
            self._device.publish()
        return results

    def sources_of(self, kernel: int) -> list[str]:
        start, end = [0, *self._ends][kernel : kernel + 2]
        return [source for source, _ in self._code[start:end]]

    def timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[float]]:
        """The results of a call, and the seconds of each kernel in a second one."""
        results, seconds = self(inputs), [0.0] * len(self._ends)

        def time_each(slots: Array) -> None:
            for i, span in enumerate(itertools.pairwise([0, *self._ends])):
                launch = self._launcher(slots, list(range(*span)) * _REPEATS)
                seconds[i] = self._seconds(launch) / _REPEATS if span[0] < span[1] else 0.0

        with computing_on(self._ctx):
            self._run(inputs, time_each)
        return results, seconds

    def _seconds(self, launch: Callable[[], None]) -> float:
        """As a graph, since a small kernel ends before Python could launch the next."""
        cuda, graph = self._cupy.cuda, self._device.capture(launch)
        stream, marks = cuda.get_current_stream(), []
        for _ in range(_ROUNDS + 1):  # The first round only loads the graph.
            graph.launch()
            marks.append(stream.record(cuda.Event()))
        marks[-1].synchronize()
        return float(min(map(cuda.get_elapsed_time, marks, marks[1:]))) / 1000

    def _run(
        self, inputs: Sequence[Array], instead: Callable[[Array], None] | None = None
    ) -> list[Array]:
        """Launch the graph, or `instead` something else that is given the slots."""
        cupy, device = self._cupy, self._device
        arrays = [cupy.empty(buffer.size, buffer.dtype) for buffer in self._memory.allocated]
        if self._launches:
            stream = cupy.cuda.get_current_stream()
            lane = device.lane(stream)
            with lane.lock:
                arena = device.arena(lane, self.arena_size)
                replay = self._replays.get(lane) or self._replays.setdefault(lane, self._capture())
                addresses = [0, replay.constants.data.ptr, arena]
                addresses += [array.data.ptr for array in (*inputs, *arrays)]
                if addresses != replay.addresses:
                    replay.addresses = []  # Unknown, if the write is interrupted.
                    device.link.write(replay.slots, np.array(addresses, np.uint64), stream)
                    replay.addresses = addresses
                if instead is None:
                    replay.launch()
                else:
                    instead(replay.slots)
        return arrays[: self._memory.outputs]

    def _capture(self) -> _Replay:
        constants = self._cupy.array(self._memory.constants)
        slots = self._cupy.empty(self._slot_count, np.uint64)
        launch = self._launcher(slots, range(len(self._launches)))
        is_single = len(self._launches) == 1  # A graph would only add to its cost.
        return _Replay(
            constants, slots, launch if is_single else self._device.capture(launch).launch
        )

    def _launcher(self, slots: Array, numbers: Sequence[int]) -> Callable[[], None]:
        kernels = self._device.kernels(self._code[i] for i in numbers)
        steps = [(kernel, self._launches[i]) for kernel, i in zip(kernels, numbers, strict=True)]

        def launch() -> None:
            for kernel, (grid, arguments, shared_bytes) in steps:
                kernel(grid, (THREADS,), (slots, arguments), shared_mem=shared_bytes)

        return launch

    def _shortage(self) -> str:
        results = sum(buffer.nbytes for buffer in self._memory.allocated)
        free, total = self._cupy.cuda.runtime.memGetInfo()
        return (
            f"{self._ctx} is out of memory: this plan needs {results + self.arena_size:,} bytes "
            f"({results:,} for its results and {self.arena_size:,} for temporaries), and the "
            f"driver has {free:,} of {total:,} free. The network is still usable: try a smaller "
            f"batch (at {user_line()})"
        )

"""Loading the code that a table names, and calling the runner with it."""

import ctypes
import struct
from collections.abc import Callable, Sequence

import numpy as np

from hybrid.compiler.cpu import allocator
from hybrid.compiler.cpu.build import load_libraries
from hybrid.compiler.cpu.host import Host
from hybrid.compiler.cpu.steps import runtime_code
from hybrid.compiler.cpu.table import Table


class CpuExecutable:
    def __init__(self, host: Host, table: Table) -> None:
        self.table, self.arena_size, self.most_alive = table, table.arena_size, table.most_alive
        self.sources = [code.unit.text for code in table.functions if code.name == "body"]
        runner = runtime_code("run_plan")
        libraries = load_libraries(host, [code.unit for code in (runner, *table.functions)])
        self._words = table.words.copy()
        base = allocator.address_of(self._words)
        self._words[table.pointers] += base
        for code, places in table.functions.items():
            function = libraries[code.unit][code.name]
            self._words[places] = ctypes.cast(function, ctypes.c_void_p).value
        self._run = libraries[runner.unit][runner.name]
        self._run.restype = None
        self._plan = base + table.start
        self._pack = struct.Struct(f"{3 + table.inputs + len(table.allocated)}P").pack
        self._makers = [allocator.maker(size, dtype) for size, dtype in table.allocated]
        self._make_rest: Callable[[], list[np.ndarray]] = list

    def free_together(self, first: int) -> None:
        """Promise that no output from `first` on outlives the others, so they may share memory."""
        if first < self.table.outputs == len(self.table.allocated):
            self._makers = self._makers[:first]
            self._make_rest = allocator.joint_maker(self.table.allocated[first:])

    def __call__(
        self, inputs: Sequence[np.ndarray], given: Sequence[np.ndarray] = (), clock: int = 0
    ) -> list[np.ndarray]:
        table = self.table
        arrays = [*given, *[make() for make in self._makers[len(given) :]], *self._make_rest()]
        # The runner reads each array's address itself: asking NumPy costs more than a small plan.
        memory = allocator.arena(table.working_size)
        self._run(self._pack(self._plan, memory, clock, *map(id, inputs), *map(id, arrays)))
        return arrays[: table.outputs]

    def timed(self, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[float]]:
        """The outputs, and the seconds that each kernel took."""
        ends = [0, *self.table.ends]
        clock = np.zeros(ends[-1] + 1, np.int64)
        outputs = self(inputs, clock=allocator.address_of(clock))
        return outputs, (np.diff(clock[ends]) / 1e9).tolist()

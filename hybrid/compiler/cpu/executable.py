"""Linking a plan's steps into the table that the C runner walks."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid.compiler.cpu import allocator
from hybrid.compiler.cpu.build import load_libraries
from hybrid.compiler.cpu.host import Host, thread_count
from hybrid.compiler.cpu.steps import Code, Data, Step, runtime_code
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.layout import Layout
from hybrid.compiler.memory import ALIGNMENT, MemoryPlan, round_up
from hybrid.compiler.structs import flatten
from hybrid.compiler.views import View

_WORD = 8


class _Table:
    """64-bit words, with pointers to each other and to functions."""

    def __init__(self, memory: MemoryPlan) -> None:
        self._memory = memory
        self._parts: list[np.ndarray] = []
        self._size = 0
        self._pointers: list[int] = []
        self.functions: dict[Code, list[int]] = {}

    def add(self, fields: Any) -> int:
        """Append these, after what they point to, and return their offset in bytes."""
        if isinstance(fields, np.ndarray):
            words: Any = fields.reshape(-1)
        else:
            words, pointers, functions = [], [], []
            for item in flatten(fields, []):
                if isinstance(item, View):
                    words += self._memory.address(item)
                    continue
                if isinstance(item, Data):
                    pointers.append(len(words))
                    item = self.add(item.words)
                elif isinstance(item, Code):
                    functions.append((item, len(words)))
                    item = 0
                words.append(item)
            self._pointers += [self._size + at for at in pointers]
            for code, at in functions:
                self.functions.setdefault(code, []).append(self._size + at)
        self._parts.append(np.asarray(words, np.int64))
        self._size += len(words)
        return (self._size - len(words)) * _WORD

    def link(self, addresses: dict[Code, int]) -> np.ndarray:
        words = np.concatenate([*self._parts, np.zeros(1, np.int64)])
        words[self._pointers] += allocator.address_of(words)
        for code, places in self.functions.items():
            words[places] = addresses[code]
        return words


class CpuExecutable:
    def __init__(
        self, host: Host, kernels: Sequence[Kernel], schedule: Sequence[list[Step]], layout: Layout
    ) -> None:
        memory = self._memory = MemoryPlan(kernels, schedule, layout)
        steps = [step for steps in schedule for step in steps]
        table, runner = _Table(memory), runtime_code("run_plan")
        start = table.add([(step.task, Data(step.arguments), step.tasks) for step in steps])

        needed = [runner, *table.functions]
        libraries = load_libraries(host, [code.unit for code in needed])
        functions = {code: libraries[code.unit][code.name] for code in needed}
        self._table = table.link(
            {c: ctypes.cast(f, ctypes.c_void_p).value or 0 for c, f in functions.items()}
        )
        self._run = functions[runner]
        self._run.restype = None
        self._run.argtypes = [
            ctypes.c_void_p,
            ctypes.c_int64,
            ctypes.c_char_p,
            ctypes.c_void_p,
            ctypes.c_int64,
            ctypes.c_int64,
        ]
        self._steps, self._count = allocator.address_of(self._table) + start, len(steps)
        self._constants = allocator.address_of(memory.constants)
        self._slots = struct.Struct(f"{3 + len(layout.inputs) + len(memory.allocated)}P")
        self._scratch = round_up(max((step.scratch for step in steps), default=0), 2 * ALIGNMENT)
        self.arena_size = memory.arena_size
        self.sources = [code.unit.text for code in table.functions if code.name == "body"]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        threads = thread_count()
        arrays = [allocator.empty(buffer.size, buffer.dtype) for buffer in self._memory.allocated]
        arena = allocator.arena(self.arena_size + threads * self._scratch)
        addresses = map(allocator.address_of, (*inputs, *arrays))
        slots = self._slots.pack(0, self._constants, arena, *addresses)
        self._run(self._steps, self._count, slots, arena + self.arena_size, self._scratch, threads)
        return arrays[: self._memory.outputs]

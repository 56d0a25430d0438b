"""A plan's steps as the table that the C runner walks. It is plain data, so it can be stored."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid.compiler.cpu.host import thread_count
from hybrid.compiler.cpu.steps import Code, Data, Step, struct
from hybrid.compiler.memory import ALIGNMENT, MemoryPlan, round_up
from hybrid.compiler.structs import flatten
from hybrid.compiler.views import View
from hybrid.core.dtypes import DType

_WORD = 8


@dataclass
class Table:
    words: np.ndarray
    start: int  # Of the `Plan` struct, in bytes.
    pointers: np.ndarray  # The words that hold an offset into the table, in bytes.
    functions: dict[Code, list[int]]  # The words that are to hold each function's address.
    ends: list[int]  # For each kernel, the number of steps up to and with its last.
    inputs: int
    allocated: list[tuple[int, DType]]  # The size and type of each array that a call makes.
    outputs: int  # They are the first of those.
    arena_size: int
    most_alive: int
    working_size: int  # The arena, each thread's scratch, and the slots.


def make_table(schedule: Sequence[Sequence[Step]], memory: MemoryPlan, inputs: int) -> Table:
    steps = [step for steps in schedule for step in steps]
    scratch = round_up(max((step.scratch for step in steps), default=0), 2 * ALIGNMENT)
    arrays, writer = inputs + len(memory.allocated), _Writer(memory)
    plan = struct(
        "runner.c",
        "Plan",
        steps=Data([(step.task, Data(step.arguments), step.tasks) for step in steps]),
        count=len(steps),
        constants=Data(memory.constants),
        arrays=arrays,
        data_offset=object.__basicsize__,  # NumPy's C API puts `data` right after the header.
        arena_size=memory.arena_size,
        scratch_size=scratch,
        threads=thread_count(),
    )
    start = writer.add(plan)
    return Table(
        words=np.array(writer.words, np.int64),
        start=start,
        pointers=np.array(writer.pointers, np.int64),
        functions=writer.functions,
        ends=list(itertools.accumulate(map(len, schedule))),
        inputs=inputs,
        allocated=[(buffer.size, buffer.dtype) for buffer in memory.allocated],
        outputs=memory.outputs,
        arena_size=memory.arena_size,
        most_alive=memory.most_alive,
        working_size=memory.arena_size + thread_count() * scratch + (3 + arrays) * _WORD,
    )


class _Writer:
    def __init__(self, memory: MemoryPlan) -> None:
        self._memory = memory
        self._arrays: dict[bytes, int] = {}
        self.words: list[int] = []
        self.pointers: list[int] = []
        self.functions: dict[Code, list[int]] = {}

    def add(self, fields: Any) -> int:
        """Append these, after what they point to, and return their offset in bytes."""
        if isinstance(fields, np.ndarray):
            return self._add_once(fields)
        words: list[int] = []
        pointers, functions = [], []
        for item in flatten(fields, []):
            kind = type(item)
            if kind is View:
                words += self._memory.address(item)
            elif kind is Data:
                pointers.append(len(words))
                words.append(self.add(item.words))
            elif kind is Code:
                functions.append((item, len(words)))
                words.append(0)
            else:
                words.append(item)
        first = len(self.words)
        self.words += words
        self.pointers += [first + at for at in pointers]
        for code, at in functions:
            self.functions.setdefault(code, []).append(first + at)
        return first * _WORD

    def _add_once(self, array: np.ndarray) -> int:
        content = array.astype(np.int64, copy=False).tobytes()
        if content not in self._arrays:
            self._arrays[content] = len(self.words) * _WORD
            self.words += array.reshape(-1).tolist()
        return self._arrays[content]

"""Placing buffers: temporaries by liveness in one arena, the rest in slots of their own."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from hybrid.compiler import settings
from hybrid.compiler.arena import Life, most_alive, place
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.layout import Layout
from hybrid.compiler.views import Buffer, Role, View

ALIGNMENT = 64
# A call's argument block is a list of addresses. Inputs and outputs follow these three.
NOWHERE, CONSTANTS, ARENA = range(3)
_PASSED = -1  # As in runtime.h.


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def power_of_two_above(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


class Step(Protocol):
    @property
    def buffers(self) -> list[Buffer]:
        """Memory that the steps of one kernel pass between them."""


class MemoryPlan:
    """The slot and offset of each buffer. `schedule` has the steps of each kernel."""

    def __init__(
        self, kernels: Sequence[Kernel], schedule: Sequence[Sequence[Step]], layout: Layout
    ) -> None:
        touched = [
            kernel.buffers + [buffer for step in steps for buffer in step.buffers]
            for kernel, steps in zip(kernels, schedule, strict=True)
        ]
        last_use = {buffer: i for i, buffers in enumerate(touched) for buffer in buffers}
        temporaries = [buffer for buffer in last_use if buffer.role is Role.TEMPORARY]
        # Without the arena, a sanitizer sees a kernel that runs into its neighbour.
        separate = [] if settings.is_enabled("memory") else temporaries
        self.allocated = [*(view.buffer for view in layout.outputs), *separate]  # For each call.
        self.outputs = len(layout.outputs)
        slots = enumerate((*(view.buffer for view in layout.inputs), *self.allocated), ARENA + 1)
        self._places = {buffer: (slot, 0) for slot, buffer in slots}

        constants: dict[bytes, int] = {}
        lives: dict[Buffer, Life] = {}
        for i, buffers in enumerate(touched):
            for buffer in buffers:
                if buffer.role is Role.CONSTANT:
                    word = buffer.constant.ljust(8, b"\0")
                    self._places[buffer] = CONSTANTS, 8 * constants.setdefault(word, len(constants))
                elif buffer.role is Role.PASSED:
                    self._places[buffer] = _PASSED, 0
                elif buffer.role is Role.COUNTER:
                    self._places[buffer] = NOWHERE, 0
                elif buffer.role is Role.TEMPORARY and buffer not in self._places:
                    size = round_up(buffer.nbytes, ALIGNMENT)
                    lives.setdefault(buffer, Life(i, last_use[buffer], size))
        zeroed = [buffer for buffer in last_use if buffer.role is Role.ZEROED]
        self._places.update(dict.fromkeys(zeroed, (CONSTANTS, 8 * len(constants))))
        zeros = bytes(max((buffer.nbytes for buffer in zeroed), default=0))
        self.most_alive = most_alive(list(lives.values()))
        starts, self.arena_size = place(list(lives.values()))
        self._places.update({b: (ARENA, at) for b, at in zip(lives, starts, strict=True)})
        self.constants = np.frombuffer(bytearray(b"".join(constants) + zeros or 8), np.int64)
        settings.show("memory", self)

    def address(self, view: View) -> tuple[int, int]:
        """The slot of the view's first element, and its offset in bytes."""
        slot, start = self._places[view.buffer]
        return slot, start + view.offset * view.buffer.itemsize

    def __str__(self) -> str:
        return f"arena of {self.arena_size} bytes, of which at most {self.most_alive} are alive"

"""The modes that steer dispatch. Each thread has its own."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hybrid.core.graph import Recorder


class _State(threading.local):
    recording = False  # Primitives go on the autograd tape.
    training = False  # Dropout drops, and BatchNorm uses the batch's statistics.
    recorder: Recorder | None = None  # Primitives are added to a graph instead of being computed.
    trace: Any = None  # The trace of a block, which sees operators and arrays. It owns `recorder`.
    resumed = False  # A trace broke, so code that was handed `F = sym` goes on eagerly.


state = _State()


class Modes:
    """Sets fields of `state` for the length of a `with` block."""

    def __init__(self, **fields: Any) -> None:
        self._fields = fields
        self._before: list[dict[str, Any]] = []

    def __enter__(self) -> None:
        self._before.append({name: getattr(state, name) for name in self._fields})
        state.__dict__.update(self._fields)

    def __exit__(self, *exception: object) -> None:
        state.__dict__.update(self._before.pop())

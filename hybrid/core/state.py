"""The modes that steer dispatch. Each thread has its own."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hybrid.core.graph import Recorder
    from hybrid.core.replicas import Shard


class _State(threading.local):
    def __init__(self) -> None:
        self.recording = False  # Primitives go on the autograd tape.
        self.training = False  # Dropout drops, and BatchNorm uses the batch's statistics.
        self.recorder: Recorder | None = None  # Primitives are added to a graph, not computed.
        self.trace: Any = None  # A block's trace, which sees operators and arrays too.
        self.resumed = False  # A trace broke, so code that was handed `F = sym` goes on eagerly.
        self.shard: Shard | None = None  # Other threads run the rest of this one's batch.
        self.started_at = ""  # The user's line for which this thread runs a shard.
        self.depositing = False  # A backward pass will leave its results in `.grad`.


state = _State()


class Modes:
    """Sets fields of `state` for the length of a `with` block."""

    def __init__(self, **fields: Any) -> None:
        self._fields = fields
        self._before: list[dict[str, Any]] = []

    def __enter__(self) -> None:
        current = state.__dict__
        self._before.append({name: current[name] for name in self._fields})
        current.update(self._fields)

    def __exit__(self, *exception: object) -> None:
        state.__dict__.update(self._before.pop())

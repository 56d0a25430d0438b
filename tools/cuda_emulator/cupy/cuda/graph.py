"""Captured work, which can be launched again."""

from typing import Any

import cupy

from .. import _queue

__all__ = ["Graph"]


class Graph:
    """Its kernels' arguments are frozen, and it keeps no array alive."""

    _work: list[_queue.Work]

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError("a Graph comes only from a stream's end_capture()")

    @classmethod
    def _of(cls, work: list[_queue.Work]) -> "Graph":
        graph = cls.__new__(cls)
        graph._work = work
        return graph

    def launch(self, stream: Any = None) -> None:
        stream = stream or cupy.cuda.get_current_stream()
        stream._refuse_capture()
        _queue.counts["graph launches"] += 1
        stream._submit(lambda: [work() for work in self._work])

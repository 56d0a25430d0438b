"""Streams, events and capture."""

import itertools
import threading
import time
from typing import Any, ClassVar

from .. import _hardware, _queue
from . import graph, runtime

__all__ = ["Event", "Stream", "get_current_stream", "get_elapsed_time"]

_handles = itertools.count(16, 16)
# A blocking stream and the default one wait for each other. Here they simply share a queue.
_default_queues = [_queue.Queue(device) for device in range(_hardware.DEVICE_COUNT)]
_capturing: set["Stream"] = set()


class Event:
    def __init__(self, block: bool = False, disable_timing: bool = False) -> None:
        self._is_timed, self._device = not disable_timing, runtime.getDevice()
        self._line: _queue.Queue | None = None
        self._reached: list[float] = []  # Gets the time, when the stream comes to the event.

    @property
    def done(self) -> bool:
        return self._line is None or bool(self._reached)

    def record(self, stream: Any = None) -> None:
        stream = stream or get_current_stream()
        stream._refuse_capture()
        if stream._line.device != self._device:
            raise runtime.CUDARuntimeError(runtime._INVALID_HANDLE)
        reached: list[float] = []
        self._line, self._reached = stream._line, reached
        stream._submit(lambda: reached.append(time.perf_counter()))

    def synchronize(self) -> None:
        _queue.counts["waits"] += 1
        self._waiting()()

    def _waiting(self) -> _queue.Work:
        """Work that waits for the latest record, whatever is recorded afterwards."""
        queue, reached = self._line, self._reached
        return lambda: queue is None or queue.run(lambda: bool(reached))


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    if not all(event._is_timed and event._line for event in (start_event, end_event)):
        raise runtime.CUDARuntimeError(runtime._INVALID_HANDLE)
    if not (start_event.done and end_event.done):
        raise runtime.CUDARuntimeError(runtime._NOT_READY)
    return (end_event._reached[0] - start_event._reached[0]) * 1000


class Stream:
    null: ClassVar["Stream"]

    def __init__(self, null: bool = False, non_blocking: bool = False) -> None:
        self.ptr = 0 if null else next(_handles)
        self.device_id = -1 if null else runtime.getDevice()
        self._own = _queue.Queue(self.device_id) if non_blocking and not null else None
        self._captured: list[_queue.Work] | None = None
        self._is_invalidated = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.ptr == self.ptr

    def __hash__(self) -> int:
        return self.ptr

    def __enter__(self) -> "Stream":
        device = runtime.getDevice()
        self.use()
        _current.entered.append((device, self))
        return self

    def __exit__(self, *exception: object) -> None:
        """Goes back to the enclosing `with`, and so forgets any `use()`."""
        device, _ = _current.entered.pop()
        outer = (stream for own, stream in reversed(_current.entered) if own == device)
        _current.streams[device] = next(outer, Stream.null)

    def use(self) -> "Stream":
        device = runtime.getDevice()
        if self.device_id not in (-1, device):
            raise RuntimeError(f"the stream is of device {self.device_id}, but {device} is current")
        _current.streams[device] = self
        return self

    @property
    def done(self) -> bool:
        self._refuse_capture()
        return not self._line.work

    def synchronize(self) -> None:
        self._refuse_capture()
        _queue.counts["waits"] += 1
        self._line.run()

    def record(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        self._refuse_capture()
        if not event.done:
            self._line.defer(event._waiting())

    def begin_capture(self) -> None:
        if not self.ptr:
            raise RuntimeError("the default stream cannot be captured")
        if self._captured is not None:
            raise runtime.CUDARuntimeError(runtime._ILLEGAL_STATE)
        self._captured, self._is_invalidated = [], False
        _capturing.add(self)

    def end_capture(self) -> "graph.Graph":
        captured, self._captured = self._captured, None
        _capturing.discard(self)
        if captured is None:
            raise runtime.CUDARuntimeError(runtime._ILLEGAL_STATE)
        if self._is_invalidated:
            raise runtime.CUDARuntimeError(runtime._CAPTURE_INVALIDATED)
        return graph.Graph._of(captured)

    def is_capturing(self) -> bool:
        return self._captured is not None

    @property
    def _line(self) -> _queue.Queue:
        return self._own or _default_queues[self.device_id if self.ptr else runtime.getDevice()]

    def _submit(self, work: _queue.Work) -> None:
        if self._captured is None:
            self._line.submit(work)
        else:
            self._captured.append(work)

    def _refuse_capture(self) -> None:
        if self._captured is not None:
            self._is_invalidated = True
            raise runtime.CUDARuntimeError(runtime._CAPTURE_UNSUPPORTED)


Stream.null = Stream(null=True)


class _Current(threading.local):
    def __init__(self) -> None:
        self.streams = [Stream.null] * _hardware.DEVICE_COUNT
        self.entered: list[tuple[int, Stream]] = []


_current = _Current()


def get_current_stream(device_id: int = -1) -> Stream:
    return _current.streams[runtime.getDevice() if device_id == -1 else device_id]


def _catch_up(device: int) -> None:
    """Finish this thread's stream, for an operation that NumPy is about to do."""
    stream = _current.streams[device]
    stream._refuse_capture()
    queue = stream._own or _default_queues[device]
    if queue.work:
        queue.run()


def _synchronize(device: int) -> None:
    """A capture in any thread makes this an error, for that thread too."""
    for stream in tuple(_capturing):
        if stream.device_id == device:
            stream._refuse_capture()
    _queue.counts["waits"] += 1
    _queue.run_all(device)

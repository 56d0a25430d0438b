"""What the plans on one GPU share: built kernels, and an arena for each stream."""

import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from hybrid.compiler.cpu.host import thread_count
from hybrid.compiler.cuda.source import ENTRY, OPTIONS
from hybrid.core.context import Array, Context, array_module, computing_on
from hybrid.core.streams import capture_lock, link_to, mark, queuing_on

_PER_THREAD_STREAM = 2  # One handle, which means a different stream in each thread.


class Lane:
    """A stream's scratch memory. Its plans run one after another, so one arena serves them all."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Keeps one call's work together on the stream.
        self.arena: Array = None
        self.has_seen = 0  # How many of the device's publications it has waited for.


class Device:
    """Methods other than `release` expect the device to be current."""

    def __init__(self, ctx: Context) -> None:
        self.ctx, self.cupy = ctx, array_module(ctx)
        with computing_on(ctx):
            self.link = link_to(self.cupy, ctx.device_id)
        self._lock, self._build_lock = threading.Lock(), threading.Lock()
        self._kernels: dict[str, Any] = {}
        self._shared_bytes: dict[str, int] = {}
        self._lanes: weakref.WeakKeyDictionary[Any, Lane] = weakref.WeakKeyDictionary()
        self._published: list[Any] = []
        self._publications = 0

    def kernels(self, wanted: Iterable[tuple[str, int]]) -> list[Any]:
        """A kernel for each source, ready to be launched with that much dynamic shared memory."""
        wanted = list(wanted)
        with self._build_lock:
            new = list(dict.fromkeys(source for source, _ in wanted if source not in self._kernels))
            if new and not self._kernels:  # The first build loads NVRTC, and does so alone.
                first = new.pop()
                self._kernels[first] = self._build(first)
            if len(new) > 1 and thread_count() > 1:
                # NVRTC runs without the GIL, and CuPy writes its disk cache atomically.
                with ThreadPoolExecutor(thread_count()) as pool:
                    self._kernels.update(zip(new, pool.map(self._build, new), strict=True))
            else:
                self._kernels.update(zip(new, map(self._build, new), strict=True))
            for source, shared in wanted:
                # Static shared memory counts toward the free 48 KB, so any amount is asked for.
                if shared > self._shared_bytes.get(source, 0):
                    self._kernels[source].max_dynamic_shared_size_bytes = shared
                    self._shared_bytes[source] = shared
            return [self._kernels[source] for source, _ in wanted]

    def _build(self, source: str) -> Any:
        kernel = self.cupy.RawKernel(source, ENTRY, options=OPTIONS)
        with computing_on(self.ctx):  # The current device is each thread's own.
            kernel.compile()
        return kernel

    def capture(self, launch: Callable[[], None]) -> Any:
        """The kernels that `launch` launches, as a graph for any stream. None of them runs."""
        with (
            capture_lock,
            queuing_on(self.cupy, self.cupy.cuda.Stream(non_blocking=True)) as stream,
        ):
            stream.begin_capture()
            try:
                launch()
            finally:
                graph = stream.end_capture()
        return graph

    def lane(self, stream: Any) -> Lane:
        """The stream's lane. From now on the stream comes after all that has been published."""
        key = threading.current_thread() if stream.ptr == _PER_THREAD_STREAM else stream
        with self._lock:
            lane = self._lanes.get(key) or self._lanes.setdefault(key, Lane())
            if lane.has_seen != self._publications:
                lane.has_seen = self._publications
                for event in self._published:
                    stream.wait_event(event)
        return lane

    def publish(self) -> None:
        """Let plans on any stream read what the current one has been told to compute."""
        event = mark(self.cupy, self.cupy.cuda.get_current_stream())
        with self._lock:
            self._published = [*(x for x in self._published if not x.done), event]
            self._publications += 1

    def arena(self, lane: Lane, size: int) -> int:
        """The address of at least `size` bytes, for the holder of the lane's lock."""
        if not size:
            return 0
        if lane.arena is None or lane.arena.size < size:
            # CuPy's pool hands memory out again in stream order, so queued work is not disturbed.
            lane.arena = None
            lane.arena = self.cupy.empty(size, np.uint8)
        return int(lane.arena.data.ptr)

    def release(self) -> None:
        """Give the arenas back to CuPy's pool, but for any that a call is being set up on."""
        with self._lock:
            lanes = list(self._lanes.values())
        for lane in lanes:
            if lane.lock.acquire(blocking=False):
                lane.arena = None
                lane.lock.release()
        with computing_on(self.ctx):
            self.link.release()


_devices: dict[Context, Device] = {}


def device_of(ctx: Context) -> Device:
    return _devices.get(ctx) or _devices.setdefault(ctx, Device(ctx))

"""Worker processes, which load batches and are watched while the training loop waits."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

from hybrid.compiler.cpu.host import thread_count
from hybrid.core.context import cpu
from hybrid.core.errors import MXNetError
from hybrid.core.state import Modes
from hybrid.data import seeds, transport

POLL_SECONDS = 0.2


class WorkerError(MXNetError):
    """A worker of a DataLoader died, or raised something that cannot be sent back as it is."""


def death_of(process: BaseProcess) -> WorkerError:
    code = process.exitcode or 0
    how = f"exited with status {code}"
    if code < 0:
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
    hint = "A lack of memory is the usual cause" if code == -9 else "Try num_workers=0 to see why"
    return WorkerError(f"the DataLoader's worker process {process.pid} {how}. {hint}")


@dataclass
class _Failure:
    """A worker's exception on its way to the training loop."""

    pickled: bytes | None
    text: str

    @staticmethod
    def of(error: BaseException) -> _Failure:
        failure = _Failure(None, "".join(traceback.format_exception(error)).rstrip())
        # A StopIteration would end the epoch in silence, and a SystemExit the program.
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            with contextlib.suppress(Exception):
                failure.pickled = pickle.dumps(error)
        return failure

    def raise_again(self) -> NoReturn:
        report = f"Raised in a DataLoader's worker process:\n{self.text}"
        try:
            error = pickle.loads(self.pickled or b"")
        except Exception:
            raise WorkerError(report) from None
        error.add_note(report)
        raise error


def _listen(connection: Connection, tasks: queue.SimpleQueue[bytes]) -> None:
    """Take tasks as they come, so that the parent never waits to send, and end when it does."""
    parent = os.getppid()
    with contextlib.suppress(EOFError, OSError):
        while os.getppid() == parent:  # Its other children may keep the connection open.
            if connection.poll(1):
                tasks.put(connection.recv_bytes())
    os._exit(0)


def _serve(connection: Connection, load: Callable[[Any], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ["HYBRID_NUM_THREADS"] = "1"
    thread_count.cache_clear()
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, tasks), daemon=True).start()
    # A fork copies the modes of the code that made the loader.
    with Modes(recording=False, training=False), cpu(), contextlib.suppress(ConnectionError):
        while True:
            number, seed, indices = pickle.loads(tasks.get())
            seeds.seed_process(seed)
            try:
                parcel = transport.wrap(load(indices))
            except BaseException as error:
                parcel = transport.wrap(_Failure.of(error))
            transport.send(connection, number, parcel)


@dataclass
class _Worker:
    process: BaseProcess
    connection: Connection
    backlog: int = 0


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:  # A forked process has dropped its copy of the pool.
        return
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        worker.process.join()
        worker.connection.close()


class Ticket:
    """A batch that has been asked for. If the ticket is dropped, so is the batch."""

    def __init__(self, pool: ProcessPool) -> None:
        self._pool = pool
        self.unwrap: Callable[[], Any] | None = None

    def done(self) -> bool:
        return self.unwrap is not None

    def result(self, timeout: float | None) -> Any:
        deadline = None if timeout is None else time.monotonic() + timeout
        while self.unwrap is None:
            self._pool.collect(self)
            if self.unwrap is None and deadline is not None and time.monotonic() > deadline:
                raise TimeoutError
        batch = self.unwrap()
        return batch.raise_again() if isinstance(batch, _Failure) else batch


class ProcessPool:
    """Processes that each run `load(indices)`. They end when the pool is dropped."""

    def __init__(self, load: Callable[[Any], Any], count: int) -> None:
        # Scripts written for MXNet on Linux count on fork: they have lambdas, and no main guard.
        default = "fork" if sys.platform == "linux" else "spawn"
        context: Any = multiprocessing.get_context(
            multiprocessing.get_start_method(allow_none=True) or default
        )
        self._workers: list[_Worker] = []
        self._tickets: weakref.WeakValueDictionary[int, Ticket] = weakref.WeakValueDictionary()
        self._numbers, self._owner = itertools.count(), os.getpid()
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self._end: Exception = WorkerError("the DataLoader's worker processes have been stopped")
        self.terminate = weakref.finalize(self, _stop, self._workers, self._owner)
        for _ in range(count):
            near, far = context.Pipe()
            with far:
                process = context.Process(target=_serve, args=(far, load), daemon=True)
                process.start()
            self._workers.append(_Worker(process, near))

    @property
    def is_usable(self) -> bool:
        return self.terminate.alive and self._owner == os.getpid()

    def submit(self, indices: Any, seed: int) -> Ticket:
        ticket, number = Ticket(self), next(self._numbers)
        task = pickle.dumps((number, seed, indices))
        # A worker's death is reported to whoever next waits, after the batches that have come.
        with self._sending, contextlib.suppress(OSError):
            self._tickets[number] = ticket
            worker = min(self._workers, key=lambda worker: worker.backlog)
            worker.backlog += 1
            worker.connection.send_bytes(task)
        return ticket

    def collect(self, awaited: Ticket) -> None:
        """Wait a moment for batches, and hand each to its ticket."""
        with self._receiving:
            if awaited.done():
                return
            if not self.is_usable:
                raise self._end
            ready = wait([worker.connection for worker in self._workers], POLL_SECONDS)
            for worker in self._workers:
                arrived = worker.connection in ready and self._receive(worker)
                if not arrived and (worker.connection in ready or not worker.process.is_alive()):
                    worker.process.join(POLL_SECONDS)
                    self._end = death_of(worker.process)
                    self.terminate()
                    return

    def _receive(self, worker: _Worker) -> bool:
        try:
            number, unwrap = transport.receive(worker.connection)
        except (EOFError, ConnectionError):
            return False
        except BaseException:  # Ctrl-C, say. The rest of the message would be read as the next.
            self.terminate()
            raise
        worker.backlog -= 1
        if (ticket := self._tickets.get(number)) is not None:
            ticket.unwrap = unwrap
        return True

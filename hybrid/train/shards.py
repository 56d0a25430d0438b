"""Running the shards of a batch in threads, forwards and backwards."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar

from hybrid.core import primitives as p
from hybrid.core import random
from hybrid.core.context import current_context
from hybrid.core.dtypes import is_float
from hybrid.core.errors import MXNetError, user_line
from hybrid.core.replicas import AbandonedError, Shard, Team
from hybrid.core.reverse import Port, backpropagate, port_of, reachable
from hybrid.core.state import Modes, state
from hybrid.core.value import Origin, Value
from hybrid.ndarray import NDArray
from hybrid.ndarray.tape import Variable
from hybrid.nn.arguments import fill, hollow

_Result = TypeVar("_Result")


class _Workers(threading.local):
    """Each caller's own. They are kept, since a new thread needs new working memory for plans."""

    def __init__(self) -> None:
        self._by_process: dict[int, list[ThreadPoolExecutor]] = {}  # None survives a fork.

    def take(self, count: int) -> list[ThreadPoolExecutor]:
        own = self._by_process.setdefault(os.getpid(), [])
        own += [ThreadPoolExecutor(1, f"shard{i}") for i in range(len(own), count)]
        return own[:count]

    def forget(self) -> None:
        self._by_process.clear()


_workers = _Workers()


def _run_team(team: Team, jobs: Sequence[Callable[[], _Result]]) -> list[_Result]:
    """Each job in its own thread, with the caller's modes and default context."""
    modes = {"recording": state.recording, "training": state.training, "started_at": user_line()}
    ctx = current_context()

    def run(number: int) -> _Result:
        try:
            with Modes(**modes, shard=Shard(team, number)), ctx:
                return jobs[number]()
        finally:
            team.disband()

    try:
        futures = [worker.submit(run, i) for i, worker in enumerate(_workers.take(len(jobs)))]
        wait(futures)
    except BaseException:  # Ctrl-C. The next call must not queue behind what is still running.
        team.disband()
        _workers.forget()
        raise
    errors = [(i, error) for i, x in enumerate(futures) if (error := x.exception()) is not None]
    if errors:
        number, error = min(errors, key=lambda found: isinstance(found[1], AbandonedError))
        error.add_note(f"This was raised in shard {number} of {len(jobs)}.")
        raise error
    return [future.result() for future in futures]


def run_in_threads(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    """The jobs' results, which can be differentiated even if the jobs shared statistics."""
    if state.trace is not None:
        state.trace.interrupt("starts threads")
    team, start = Team(len(jobs)), Origin().serial
    with random.forking() as branch_off:

        def run(number: int) -> Any:
            branch_off(number)
            return jobs[number]()

        results = _run_team(team, [partial(run, number) for number in range(len(jobs))])
    if not team.sums:  # Their tapes are apart, and any thread can walk them.
        return results
    nests, arrays = zip(*map(hollow, results), strict=True)
    joint = _Joint([[x._read() for x in own] for own in arrays], start)
    return [
        fill(nest, joint.outputs_of(number, own))
        for number, (nest, own) in enumerate(zip(nests, arrays, strict=True))
    ]


class _Joint(Origin):
    """The tapes of shards that shared statistics, as one step whose gradient runs in threads.

    Each shard's backward pass needs sums from the others, so none can be walked by itself.
    """

    def __init__(self, outputs: list[list[Value]], start: int) -> None:
        """What is on the tape from `start` on was recorded by the shards."""
        self._start = start
        self._heads = [
            {place: x for place, x in enumerate(own) if x.origin and not self._is_outside(x.origin)}
            for own in outputs
        ]
        self._ports = [(number, place) for number, own in enumerate(self._heads) for place in own]
        self._finished: set[int] = set()  # Shards whose losses have had their own backward().
        reached = reachable([x for own in self._heads for x in own.values()], self._is_outside)
        inner = {origin for origin, _ in reached if not self._is_outside(origin)}
        inputs = {
            port: x
            for origin in sorted(inner, key=lambda origin: origin.serial)
            for x in origin.inputs or ()
            if (port := port_of(x)) in reached and port and self._is_outside(port[0])
        }
        self._positions = {port: i for i, port in enumerate(inputs)}
        super().__init__([*inputs.values()])

    def _is_outside(self, origin: Origin) -> bool:
        return origin.is_leaf or origin.serial < self._start

    def outputs_of(self, number: int, arrays: list[NDArray]) -> list[NDArray]:
        """A shard's results, with those that it recorded moved to this step."""
        moved = list(arrays)
        for place, value in self._heads[number].items():
            moved[place] = NDArray._wrap(
                value.with_origin(self, self._ports.index((number, place)))
            )
        return moved

    def sources(self, port: int) -> list[int]:
        _, place = self._ports[port]
        reached = reachable([own[place] for own in self._heads if place in own], self._is_outside)
        return [i for source, i in self._positions.items() if source in reached]

    def pull(self, grads: Mapping[int, Value], needed: Sequence[bool]) -> list[Value | None]:
        if state.recording:
            raise MXNetError(
                "statistics that were shared between threads have no second derivative: leave "
                f"out create_graph (at {user_line()})"
            )
        seeds = {self._ports[port]: grad for port, grad in grads.items()}
        jobs = [partial(self._pull_shard, number, seeds) for number in range(len(self._heads))]
        totals = self._earlier_gradients({number for number, _ in seeds})
        for found in _run_team(Team(len(jobs)), jobs):
            for port, grad in found.items():
                if grad is not None:
                    totals[port] = totals[port] + grad if port in totals else grad
        pairs = zip(self._positions, needed, strict=True)
        return [totals.get(port) if need else None for port, need in pairs]

    def _pull_shard(
        self, number: int, seeds: Mapping[tuple[int, int], Value]
    ) -> dict[Port, Value | None]:
        """A shard whose results got no gradient still takes part, from zeros."""
        places = {place for _, place in seeds}
        heads = {i: x for i, x in self._heads[number].items() if i in places and is_float(x.dtype)}
        grads = [seeds.get((number, i)) or p.full_like(x, 0) for i, x in heads.items()]
        is_wanted = self._positions.__contains__
        return backpropagate([*heads.values()], grads, is_wanted, True, self._is_outside)

    def _earlier_gradients(self, shards: set[int]) -> dict[Port, Value]:
        """Gluon code may call backward() on each shard's loss in turn.

        Every loss reaches the weights of all shards here, so a later call must not overwrite what
        an earlier one left.
        """
        goes_on = state.depositing and self._finished and self._finished.isdisjoint(shards)
        self._finished = (self._finished if goes_on else set()) | shards
        return {
            (leaf, port): leaf.grad._read()
            for leaf, port in (self._positions if goes_on else ())
            if isinstance(leaf, Variable) and leaf.fresh and not leaf._adds
        }

    def release(self) -> None:
        if len(self._finished) == len(self._heads) or not state.depositing:
            self.inputs, self._heads, self._positions = None, [], {}

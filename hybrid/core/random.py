"""Counter-based random numbers: element `i` of a draw is a hash of the draw's key and `i`."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.context import Context
from hybrid.core.dtypes import FLOAT64, DType, float_limits, math_dtype
from hybrid.core.primitives.elementwise import GOLDEN_GAMMA, MIXING_ROUNDS
from hybrid.core.state import state
from hybrid.core.value import Shape, Value, from_numpy

_MASK = 2**64 - 1


@dataclass
class _Seed:
    number: int
    chosen: bool = True  # By the user, and not by the operating system.
    streams: int = 0  # How many threads have drawn since it was set.


@dataclass
class Trunk:
    """A stream from which threads or ranks have branched off. Initializers still draw from it.

    So a seed gives the same first weights on any number of devices, whichever comes to them first.
    """

    place: tuple[int, int]

    @contextmanager
    def drawing(self) -> Iterator[None]:
        stream = _own_stream()
        before = stream.key, stream.draws, stream.trunk
        (stream.key, stream.draws), stream.trunk = self.place, None
        try:
            yield
        finally:
            self.place = stream.key, stream.draws
            stream.key, stream.draws, stream.trunk = before


class _Stream(threading.local):
    seed: _Seed | None = None
    trunk: Trunk | None = None
    key = 0
    draws = 0


_seed = _Seed(int.from_bytes(os.urandom(8)), chosen=False)
_stream = _Stream()
_lock = threading.Lock()


def _hash(key: int, counter: int) -> int:
    """`p.random_bits` on Python's integers, which are far quicker for one number."""
    z = (key + (counter + 1) * GOLDEN_GAMMA) & _MASK
    for shift, factor in MIXING_ROUNDS:
        z = ((z ^ z >> shift) * factor) & _MASK
    return z ^ z >> 31


def _own_stream() -> _Stream:
    if _stream.seed is not _seed:
        with _lock:
            _stream.seed, _stream.key, _stream.draws = _seed, _hash(_seed.number, _seed.streams), 0
            _seed.streams += 1
        _stream.trunk = None
    return _stream


def seed(number: int) -> None:
    """Restart all streams. This thread gets the first; others follow in order of first draw."""
    global _seed
    _seed = _Seed(number & _MASK)
    _own_stream()


def is_seeded() -> bool:
    """Whether `seed` or `set_state` has been called."""
    return _seed.chosen


def get_state() -> tuple[int, int]:
    """This thread's place in its stream, as two integers that a checkpoint can hold."""
    stream = _own_stream()
    return stream.key, stream.draws


def set_state(saved: tuple[int, int]) -> None:
    """Go on from a place that `get_state` gave."""
    stream = _own_stream()
    stream.key, stream.draws = saved
    _seed.chosen = True


@contextmanager
def drawing_from(key: int) -> Iterator[None]:
    """Inside `with`, this thread draws from the stream that `key` starts."""
    stream = _own_stream()
    before, was_chosen = (stream.key, stream.draws), _seed.chosen
    set_state((key & _MASK, 0))
    try:
        yield
    finally:
        set_state(before)
        _seed.chosen = was_chosen


def trunk() -> Trunk:
    """The one that this thread branched off, or a new one at its present place."""
    return _own_stream().trunk or Trunk(get_state())


def branch_off(common: Trunk, place: tuple[int, int], number: int) -> None:
    """Give this thread the stream with this number, of those that start at `place`."""
    stream, (key, draws) = _own_stream(), place
    stream.key, stream.draws, stream.trunk = _hash(_hash(key, draws + 1), number), 0, common


@contextmanager
def forking() -> Iterator[Callable[[int], None]]:
    """Gives what each new thread calls with its number. This thread waits until they end."""
    stream, common = _own_stream(), trunk()
    try:
        yield partial(branch_off, common, get_state())
    finally:
        if stream.trunk is None:
            stream.key, stream.draws = common.place
        stream.draws += 1


@contextmanager
def initializing() -> Iterator[None]:
    common = _stream.trunk if _stream.seed is _seed else None
    with nullcontext() if common is None else common.drawing():
        yield


def next_key(ctx: Context) -> Value:
    """The key of this thread's next draw. In a trace it is an input, renewed on every call."""
    stream = _own_stream()
    stream.draws += 1
    key = from_numpy(np.array(_hash(stream.key, stream.draws), np.uint64).view(np.int64), ctx)
    if state.recorder is None:
        return key
    state.recorder.keys.append(len(state.recorder.inputs))
    return state.recorder.lift(key)


def bits(shape: Shape, ctx: Context) -> Value:
    """64 random bits per element."""
    return p.random_bits(next_key(ctx), p.reshape(p.iota(math.prod(shape), ctx), shape))


def uniform(shape: Shape, dtype: DType, ctx: Context) -> Value:
    """Draws from [0, 1), in the type that `dtype` is computed in."""
    digits = 53 if dtype == FLOAT64 else float_limits(dtype).nmant + 1
    return p.cast(p.top_bits(bits(shape, ctx), digits), math_dtype(dtype)) * 2.0**-digits


def normal(shape: Shape, dtype: DType, ctx: Context) -> Value:
    """Standard normal draws by the Box-Muller transform, in the type `dtype` is computed in."""
    wide = math_dtype(dtype)
    radius = p.sqrt(-2 * p.log(1 - uniform(shape, wide, ctx)))
    return radius * p.cos(2 * math.pi * uniform(shape, wide, ctx))


def _seeds(like: Value) -> Value:
    return p.cast(p.top_bits(bits(like.shape, like.ctx), 53), FLOAT64)


def gamma(alpha: Value) -> Value:
    """A float64 draw from the gamma distribution of scale 1, for each element of `alpha`."""
    return p.gamma_variate(_seeds(alpha), p.cast(alpha, FLOAT64))


def poisson(rate: Value) -> Value:
    """A float64 draw from the Poisson distribution, for each element of `rate`."""
    return p.poisson_variate(_seeds(rate), p.cast(rate, FLOAT64))

"""Measuring the tiles that the cost model finds close. The winners are kept on disk, by card."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from hybrid.compiler import settings
from hybrid.compiler.cache import publish
from hybrid.compiler.cuda.launch import Launch
from hybrid.compiler.cuda.products import Choice, Problem, rival_tiles
from hybrid.compiler.cuda.schedule import schedule
from hybrid.compiler.cuda.select import Card
from hybrid.compiler.kernel import Kernel


def tuned_schedule(
    kernels: Sequence[Kernel], card: Card, measure: Callable[[list[list[Launch]]], list[float]]
) -> list[list[Launch]]:
    """Trial `i` gives each kernel its `i`th rival, so there are as few as the most rivals."""
    rivals = [_rivals(kernel, card) for kernel in kernels]
    paths = {i: _path(kernels[i], own, card) for i, own in enumerate(rivals) if len(own) > 1}
    winners = {path: _recall(path, len(rivals[i])) for i, path in paths.items()}
    undecided = {path: i for i, path in paths.items() if winners[path] is None}
    trials = [
        measure([own[trial % len(own)] for own in rivals])
        for trial in range(max((len(rivals[i]) for i in undecided.values()), default=0))
    ]
    for path, i in undecided.items():
        seconds = [trial[i] for trial in trials[: len(rivals[i])]]
        winners[path] = seconds.index(min(seconds))
        with suppress(OSError):
            publish(path, str(winners[path]).encode())
    return [own[winners[paths[i]] or 0 if i in paths else 0] for i, own in enumerate(rivals)]


def _rivals(kernel: Kernel, card: Card) -> list[list[Launch]]:
    found: list[list[Launch]] = []
    count = 1

    def next_rival(problem: Problem, itemsize: int) -> Choice:
        nonlocal count
        choices = rival_tiles(problem, itemsize, card.multiprocessors)
        count = max(count, len(choices))
        return choices[len(found) % len(choices)]

    while len(found) < count:
        found.append(schedule(kernel, next_rival))
    return found


def _path(kernel: Kernel, rivals: list[list[Launch]], card: Card) -> Path:
    """The name covers the rivals' source, so a file needs no version."""
    assert kernel.template is not None
    launches = [(x.source, x.blocks) for x in itertools.chain(*rivals)]
    operands = [(x.shape, x.strides) for x in kernel.operands]
    described = repr((card.name, kernel.template.primitive, operands, launches))
    return settings.cache_folder() / "tuned" / hashlib.sha256(described.encode()).hexdigest()


def _recall(path: Path, count: int) -> int | None:
    with suppress(OSError, ValueError):
        if settings.is_enabled("store") and 0 <= (winner := int(path.read_bytes())) < count:
            return winner
    return None

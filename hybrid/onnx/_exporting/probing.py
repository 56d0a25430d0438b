"""Leaving axes free: tracing at several sizes, and checking that one graph serves them all."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from hybrid.core.dtypes import INT64
from hybrid.core.value import Shape
from hybrid.onnx._exporting.draft import Draft, Tensor
from hybrid.onnx._exporting.merging import DependsOnSize, check_same_steps, merge
from hybrid.onnx._exporting.sizes import Sizes
from hybrid.onnx._exporting.tracing import Call, Prediction

FreeAxes: TypeAlias = Sequence[Mapping[int, str]]  # For each input, a name for each free axis.
Choice: TypeAlias = dict[str, int]  # A size for each name.

# Steps from the example's size. The last is large, to pass bounds such as that of `x[:100]`.
_STEPS = (10, 13, 21, 26, 36, 43, 1020)
_LEAST_PROBES = 3


class OnlyOneSize(Exception):
    """The block itself fails at other sizes."""


@dataclass
class _Probe:
    choice: Choice
    prediction: Prediction
    draft: Draft


@dataclass
class General:
    """A draft for any size, and the shapes of its outputs, with a name or None where free."""

    draft: Draft
    output_shapes: list[list[int | str | None]]


def _example_sizes(shapes: Sequence[Shape], free: FreeAxes) -> Choice:
    sizes: Choice = {}
    for shape, axes in zip(shapes, free, strict=True):
        for axis, name in axes.items():
            if sizes.setdefault(name, shape[axis]) != shape[axis]:
                raise ValueError(
                    f"the axes named {name!r} have sizes {sizes[name]} and {shape[axis]}"
                )
    return sizes


def _larger(size: int, turn: int, position: int) -> Iterator[int]:
    return itertools.count(size + _STEPS[turn] + position * (turn * turn + 2), 2)


def _multiples(size: int, turn: int, position: int) -> Iterator[int]:
    return itertools.count(size * (2 + turn + position * (turn + 1) % 3), size)


def _smaller(size: int, turn: int, position: int) -> Iterator[int]:
    downwards = range(size - 1 - turn * (position + 1), 1, -1)
    return itertools.chain(downwards, _larger(size, turn, position))


def _families(example: Choice, taken: set[int]) -> Iterator[list[Choice]]:
    """Sizes to try. The later families are for code that needs multiples, or has a longest input.

    No size is one that is `taken`, or is used twice, since a step with nothing to do is left out.
    """
    turns = (0, 1, 2, len(_STEPS) - 1) if len(example) == 1 else range(len(_STEPS))
    for candidates in (_larger, _multiples, _smaller):
        family, used = [], set(taken)
        for turn in turns:
            choice: Choice = {}
            for position, (name, size) in enumerate(example.items()):
                choice[name] = next(n for n in candidates(size, turn, position) if n not in used)
                used.add(choice[name])
            family.append(choice)
        yield family


def generalize(
    example: Prediction,
    free: FreeAxes,
    trace: Callable[[Sequence[Shape]], Prediction],
    lower: Callable[[Prediction], Draft],
) -> General:
    shapes = [x.shape for x in example.inputs]
    sizes = _example_sizes(shapes, free)
    failures: list[Exception] = []

    def probe(choice: Choice) -> _Probe | None:
        resized = [
            tuple(choice[axes[i]] if i in axes else n for i, n in enumerate(shape))
            for shape, axes in zip(shapes, free, strict=True)
        ]
        try:
            prediction = example if choice == sizes else trace(resized)
        except Exception as error:  # The user's code may refuse a size in any way.
            failures.append(error)
            return None
        return _Probe(choice, prediction, lower(prediction))

    probes: list[_Probe] = []
    taken = {n for call in example.calls for x in call.outputs for n in x.shape}
    for family in _families(sizes, taken):
        for found in filter(None, map(probe, family)):
            if probes:
                check_same_steps(probes[0].draft, found.draft)
            probes.append(found)
        if len(probes) >= _LEAST_PROBES + 2 * (len(sizes) - 1):
            break
    else:
        reason = str(failures[0]).replace("\n ", "") if failures else "too few sizes can be tried"
        raise OnlyOneSize(reason)

    # At a size of 1, or one that another axis has, steps drop out. Then operators are compared.
    unusual: list[Prediction] = []

    def add(choices: list[Choice]) -> list[DependsOnSize]:
        differences = []
        for found in filter(None, map(probe, choices)):
            if not all(x.size for call in found.prediction.calls for x in call.outputs):
                unusual.append(found.prediction)  # An operator skips its work on empty arrays.
                continue
            try:
                check_same_steps(probes[0].draft, found.draft)
            except DependsOnSize as difference:
                unusual.append(found.prediction)
                differences.append(difference)
            else:
                probes.append(found)
        return differences

    add([sizes])
    for name in sizes:
        one, *few = (probes[0].choice | {name: size} for size in (1, 2, 3))
        add([] if one == sizes else [one])
        if len(differences := add(few)) == len(few):  # Twice is no chance.
            raise differences[0]
    for prediction in unusual:
        _check_same_calls([found.prediction for found in probes], prediction)

    names = {tuple(found.choice[name] for found in probes): name for name in sizes}
    outputs = zip(*(found.prediction.outputs for found in probes), strict=True)
    output_shapes: list[list[int | str | None]] = [
        [
            series[0] if len(set(series)) == 1 else names.get(series)
            for series in zip(*(x.shape for x in nodes), strict=True)
        ]
        for nodes in outputs
    ]
    return General(merge([found.draft for found in probes]), output_shapes)


def _settings(call: Call) -> list[Any]:
    if call.operator == "Reshape":  # Its result's shape says all that its codes do.
        return []
    values = (x if isinstance(x, tuple) else (x,) for x in call.attributes.values())
    return list(itertools.chain.from_iterable(values))


def _check_same_calls(usual: Sequence[Prediction], unusual: Prediction) -> None:
    """Whatever is constant in the usual traces, or follows a formula, must do so in this one."""
    predictions, sizes = [*usual, unusual], Sizes()

    def follows(series: tuple[Any, ...], is_size: bool = False) -> bool:
        if len(set(map(repr, series[:-1]))) == 1:
            return repr(series[0]) == repr(series[-1])
        if is_size:
            sizes.note(series, Tensor(INT64), 0)
            return True
        if not all(isinstance(x, int | float) for x in series):
            return False
        is_whole = all(isinstance(x, int) for x in series)
        return sizes.formula(series, None if is_whole else 1e-6) is not None

    for nodes in zip(*(each.inputs for each in predictions), strict=True):
        for series in zip(*(x.shape for x in nodes), strict=True):
            follows(series, is_size=True)
    for calls in itertools.zip_longest(*(each.calls for each in predictions)):
        line = next((call.line for call in calls if call and call.line), None)
        if None in calls or len({call.operator for call in calls}) > 1:
            raise DependsOnSize(line)
        settings = list(map(_settings, calls))
        shapes = [[n for x in call.outputs for n in (len(x.shape), *x.shape)] for call in calls]
        for lists, is_size in ((settings, False), (shapes, True)):
            if len(set(map(len, lists))) > 1:
                raise DependsOnSize(line)
            if not all(follows(series, is_size) for series in zip(*lists, strict=True)):
                raise DependsOnSize(line)

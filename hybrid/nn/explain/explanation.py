"""What `Block.explain` returns."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hybrid.core.text import in_bytes, printable
from hybrid.formats.atomic import atomic_write

_WIDTH = 100
_MOST_NAME = 48


@dataclass(frozen=True, eq=False)
class Kernel:
    number: int
    name: str  # Its steps, such as "conv_add_relu".
    shape: tuple[int, ...]  # Of its result.
    method: str  # Such as "3x3, Winograd F(4,3)". Empty for a plain loop.
    layers: tuple[str, ...]
    flops: int
    bytes: int  # Read and written, each element once.
    _source: Callable[[], str] = field(repr=False)

    @property
    def source(self) -> str:
        """The C or CUDA that runs."""
        return self._source()

    @property
    def title(self) -> str:
        return self.name if len(self.name) <= _MOST_NAME else f"{self.name[: _MOST_NAME - 3]}..."


@dataclass(eq=False)
class Eager:
    """Something that is not compiled."""

    names: tuple[str, ...]  # Of the blocks, outermost first, or of one operator's layer.
    reason: str
    line: str  # "file:number"

    def __str__(self) -> str:
        return printable(f"{', '.join(self.names)}: the code at {self.line} {self.reason}")


class Memory(NamedTuple):
    """In bytes."""

    parameters: int
    prepared: int  # Folded and packed weights, and constants, which are kept between calls.
    temporaries: int  # The largest arena. All plans of a thread share one.
    results: int  # What the plans return, with all that they save for a backward pass.


Step = Kernel | Eager


@dataclass(eq=False)
class Section:
    """One block's plan."""

    block: str
    inputs: str
    steps: list[Step] = field(default_factory=list)
    reads: dict[Step, list[Step | None]] = field(default_factory=dict)  # None is the input.
    calls: int = 0


@dataclass(repr=False, eq=False)
class Explanation:
    """The plan of one call. Print it, or let a notebook draw it."""

    kernels: list[Kernel]  # Those of every call, in order.
    preparing: list[Kernel]  # Those that run again only after a parameter has changed.
    eager: list[Eager]
    memory: Memory
    _heading: str
    _sections: list[Section]

    def source(self, number: int) -> str:
        """The source of the kernel with this number."""
        kernels = self.kernels + self.preparing
        if not 0 <= number < len(kernels):
            have = f"they are numbered 0 to {len(kernels) - 1}" if kernels else "the plan has none"
            raise IndexError(f"there is no kernel {number}; {have}")
        return kernels[number].source

    def svg(self, path: str | os.PathLike[str] | None = None) -> str:
        """The kernels and what flows between them, as SVG. It is also written to `path`."""
        from hybrid.nn.explain.drawing import draw

        text = draw(self._heading, self._sections, self.eager)
        if path is not None:
            with atomic_write(path) as file:
                file.write(text.encode())
        return text

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield printable(self._heading)
        for section in self._sections:
            times = f", called {section.calls} times" if section.calls > 1 else ""
            yield ""
            yield printable(f"{section.block} on {section.inputs}{times}")
            for step in section.steps:
                yield from _step_lines(step)
        yield ""
        if self.preparing:
            first, last = self.preparing[0].number, self.preparing[-1].number
            which = (
                f"Kernels {first} to {last} prepare" if last > first else f"Kernel {last} prepares"
            )
            yield f"{which} weights and constants, again only when a parameter changes."
        yield "Eager:" if self.eager else "Nothing runs eagerly."
        yield from (f"  {eager}" for eager in self.eager)
        sizes = zip(self.memory._fields, map(in_bytes, self.memory), strict=True)
        yield f"Memory: {', '.join(f'{name} {size}' for name, size in sizes)}"


def _step_lines(step: Step) -> Iterator[str]:
    if isinstance(step, Eager):
        yield printable(f"       eager: {', '.join(step.names)}")
        return
    yield f"{step.number:5}  {step.title} {list(step.shape)}  {step.method}".rstrip()
    # A name is never cut, so that it can be searched for.
    names = " ".join(printable(name).replace(" ", "\0") + "," for name in step.layers)[:-1]
    for line in textwrap.wrap(names, _WIDTH - 9, break_long_words=False, break_on_hyphens=False):
        yield " " * 9 + line.replace("\0", " ")

"""What the pipeline asks of a target."""

from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from hybrid.compiler.kernel import Kernel
from hybrid.compiler.layout import Layout
from hybrid.core.context import Array
from hybrid.core.graph import Graph, Node


class Executable(Protocol):
    sources: list[str]  # Of the generated kernels, each once.
    arena_size: int
    most_alive: int

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, as flat arrays that belong to the caller."""

    def timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[float]]:
        """The outputs, and the seconds that each kernel took."""


class Backend(Protocol):
    def select(self, graph: Graph, stable: Collection[int]) -> Graph:
        """Replace the heavy primitives with this target's templates."""

    def needs_adjacent_channels(self, template: Node) -> Iterable[int]:
        """The inputs of a template that must have a stride of 1 on axis 1."""

    def build(self, kernels: Sequence[Kernel], layout: Layout) -> Executable:
        """Schedule, plan memory, print and compile."""

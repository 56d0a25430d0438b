"""What fusion produces and the back ends schedule."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hybrid.compiler.views import Buffer, View
from hybrid.core import primitives as p
from hybrid.core.dtypes import DType
from hybrid.core.graph import Node
from hybrid.core.value import Shape, Shaped, Spec


@dataclass(frozen=True)
class Fetch(p.Elementwise):
    """(base, index, stride) -> the element `index * stride` past the one that `base` loads."""

    name = "gather"

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(p.broadcast_shapes(inputs), inputs[0].dtype)


@dataclass(frozen=True)
class Arranged(p.Elementwise):
    """Its input in dense memory, aligned to 16 bytes, with its axes in this order."""

    order: tuple[int, ...]
    name = "copy"

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape, inputs[0].dtype)


class Instruction(NamedTuple):
    primitive: p.Elementwise
    operands: tuple[int, ...]
    dtype: DType


@dataclass
class Body:
    """Straight-line code for one element of `shape`.

    Registers are numbered in order: what the kernel gives it, the loads, the instructions.
    """

    shape: Shape
    given: list[DType]
    loads: list[View] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    stores: list[tuple[int, View]] = field(default_factory=list)
    reduced: list[tuple[int, p.Reduce]] = field(default_factory=list)

    @property
    def views(self) -> list[View]:
        return [*self.loads, *(view for _, view in self.stores)]

    @property
    def dtypes(self) -> list[DType]:
        """Of each register."""
        loads = [view.dtype for view in self.loads]
        return [*self.given, *loads, *(step.dtype for step in self.instructions)]

    @property
    def order(self) -> tuple[int, ...]:
        """The order of axes that suits most of the memory that it touches."""

        def moving_axes(view: View) -> int:
            return sum(
                n > 1 and stride != 0 for n, stride in zip(view.shape, view.strides, strict=True)
            )

        most = max(map(moving_axes, self.views))
        orders = [view.order for view in reversed(self.views) if moving_axes(view) == most]
        return max(orders, key=orders.count)

    def within(self, region: p.Region) -> "Body":
        """The same code over a part of its shape."""
        return self._moved(p.Slice(region), tuple(map(len, region)))

    def reshaped(self, shape: Shape) -> "Body":
        """The same code with axes split, which strides can always express."""
        return self._moved(p.Reshape(shape), shape)

    def _moved(self, movement: p.Movement, shape: Shape) -> "Body":
        def moved(view: View) -> View:
            result = view.moved(movement)
            assert result is not None
            return result

        stores = [(register, moved(view)) for register, view in self.stores]
        return replace(self, shape=shape, loads=list(map(moved, self.loads)), stores=stores)


@dataclass
class Kernel:
    """A loop, a reduction or a template. `body` gets the results of the latter two as `given`."""

    body: Body
    before: Body | None = None  # For a reduction, what runs on each element that it takes in.
    template: Node | None = None
    operands: list[View] = field(default_factory=list)  # The template's inputs.
    nodes: list[Node] = field(default_factory=list)  # All that it computes.

    @property
    def name(self) -> str:
        """Its steps, such as `conv_add_relu`."""
        steps = [self.template.primitive.name] if self.template else []
        for body in filter(None, (self.before, self.body)):
            steps += [i.primitive.name for i in body.instructions if i.primitive is not p.copy]
            steps += [reduction.name for _, reduction in body.reduced]
        return "_".join(steps) or "copy"

    @property
    def buffers(self) -> list[Buffer]:
        views = [*self.operands, *self.body.views, *(self.before.views if self.before else ())]
        return [view.buffer for view in views]

    def __str__(self) -> str:
        taken = [self.before.shape] if self.before else [view.shape for view in self.operands]
        source = "".join(f"{list(shape)} " for shape in taken) + "-> " * bool(taken)
        return f"{self.name} {source}{list(self.body.shape)}"

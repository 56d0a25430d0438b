"""The model that is being exported: its trace for one call, and its results."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hybrid.core import random
from hybrid.core.graph import Graph
from hybrid.core.state import Modes
from hybrid.ndarray import NDArray
from hybrid.nn import Block, HybridBlock
from hybrid.nn.arguments import fill, hollow
from hybrid.nn.plans import PlanCache
from hybrid.shipping._checking import ExportError
from hybrid.shipping._examples import Nest, specs_of
from hybrid.symbol.names import Names
from hybrid.symbol.trace import Trace

_STREAM = 0  # A model that draws random numbers is checked on those of this key.


class Prediction(NamedTuple):
    trace: Trace
    graph: Graph


class Original:
    def __init__(self, block: Block, nest: Nest, inputs: list[NDArray]) -> None:
        self.block, self.nest, self.inputs = block, nest, inputs
        self.kind = type(block).__name__

    @cached_property
    def prediction(self) -> Prediction:
        def refuse(reason: str, line: str) -> None:
            raise ExportError(f"{self.kind} has no fixed graph: the code at {line} {reason}")

        trace = Trace(self.inputs[0].context, refuse, is_replayed=False)
        with _predicting(), trace.active(), Names():
            args, kwargs = fill(self.nest, list(map(trace.argument, self.inputs)))
            outputs = [array._read() for array in hollow(self.block(*args, **kwargs))[1]]
        if not outputs:
            raise ExportError(f"{self.kind} returns no array")
        return Prediction(trace, trace.recorder.graph(outputs))

    @cached_property
    def outputs(self) -> list[np.ndarray]:
        return self.run(self.inputs)

    def run(self, inputs: Sequence[NDArray]) -> list[np.ndarray]:
        args, kwargs = fill(self.nest, [x.copy() for x in inputs])
        plans = getattr(self.block, "_plans", None)
        with self._holding(plans) if plans else nullcontext():
            return predict(self.block, *args, **kwargs)

    @contextmanager
    def as_if_just_called(self) -> Iterator[None]:
        """Exporters take their example from the block's last traced call."""
        plans = PlanCache(strict=False)
        plans.example = self.nest, specs_of(self.inputs)
        with self._holding(plans):
            yield

    @contextmanager
    def _holding(self, plans: PlanCache) -> Iterator[None]:
        """Afterwards the block is as it was. A plain assignment would drop its plans."""
        assert isinstance(self.block, HybridBlock)
        fields, own = vars(self.block), self.block._plans
        example, fields["_plans"] = own and own.example, plans
        try:
            yield
        finally:
            fields["_plans"] = own
            if own is not None and example:
                own.example = example


@contextmanager
def _predicting() -> Iterator[None]:
    with Modes(recording=False, training=False), random.drawing_from(_STREAM):
        yield


def predict(block: Block, *args: Any, **kwargs: Any) -> list[np.ndarray]:
    with _predicting():
        return [output.asnumpy() for output in hollow(block(*args, **kwargs))[1]]

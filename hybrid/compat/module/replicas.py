"""One executor on each of a module's contexts, for one set of input shapes."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from hybrid import ndarray as nd
from hybrid.compat.executor import Executor, copy_into, simple_bind
from hybrid.core.context import Context
from hybrid.core.errors import OperandError, user_line
from hybrid.ndarray import NDArray
from hybrid.symbol import Symbol


def batch_axis(described: Any) -> int:
    """Where a `DataDesc` has its batch, or -1 if it has none."""
    return (described.layout or "N").find("N")


class Replicas:
    """Each executor takes a share of the batch. Parameters are those of `lender`, if given."""

    def __init__(
        self,
        symbol: Symbol,
        loads: Sequence[tuple[Context, float]],
        inputs: Sequence[Any],
        requests: Mapping[str, str],
        shared_names: Sequence[str],
        lender: "Replicas | None",
    ) -> None:
        self._axes = {described.name: batch_axis(described) for described in inputs}
        self.batch_size: int = inputs[0].shape[max(batch_axis(inputs[0]), 0)]
        totals = [0, *itertools.accumulate(load for _, load in loads)]
        cuts = [round(self.batch_size * total / totals[-1]) for total in totals]
        self._shares = list(itertools.pairwise(cuts))
        if any(begin == end for begin, end in self._shares):
            raise OperandError(
                f"a batch of {self.batch_size} is too small for {len(loads)} contexts "
                f"(at {user_line()})"
            )
        self.execs: list[Executor] = []
        dtypes = {described.name: described.dtype for described in inputs}
        for i, (ctx, _) in enumerate(loads):
            shapes: dict[str, Any] = {x.name: self._shape_of_share(x, i) for x in inputs}
            shared = None if lender is None else lender.execs[i]
            self.execs.append(
                simple_bind(
                    symbol, ctx, requests, dtypes, None, None, shared_names, shared, **shapes
                )
            )
        if lender is not None:
            self._check_shared(shared_names, lender.execs[0])

    def _check_shared(self, names: Sequence[str], lender: Executor) -> None:
        held = lender.arg_dict | lender.aux_dict
        for name in (*names, *self.execs[0].aux_dict):
            if name in held and (wanted := self.copies(name)[0]) is not held[name]:
                raise OperandError(
                    f"these inputs need {name!r} to have the shape {wanted.shape}, but it has "
                    f"{held[name].shape} (at {user_line()})"
                )

    def _shape_of_share(self, described: Any, i: int) -> tuple[int, ...]:
        shape, axis, (begin, end) = list(described.shape), batch_axis(described), self._shares[i]
        if len(self._shares) > 1 and axis >= 0:
            shape[axis] = end - begin
        return tuple(shape)

    def shares_of(self, array: Any, axis: int = 0) -> list[Any]:
        if len(self._shares) == 1 or axis < 0:
            return [array] * len(self._shares)
        return [array[(slice(None),) * axis + (slice(*share),)] for share in self._shares]

    def feed(self, name: str, array: Any) -> None:
        shares = self.shares_of(array, self._axes[name])
        for executor, share in zip(self.execs, shares, strict=True):
            copy_into(executor.arg_dict[name], share, name)

    def copies(self, name: str) -> list[NDArray]:
        """The argument or state of this name, on each context."""
        return [(x.arg_dict if name in x.arg_dict else x.aux_dict)[name] for x in self.execs]

    def grads(self, name: str) -> list[NDArray]:
        return [grad for x in self.execs if (grad := x.grad_dict[name]) is not None]


def gathered(parts: Sequence[NDArray], merge: bool, axis: int = 0) -> Any:
    """The arrays of all contexts, as one on the first or as a list."""
    if not merge:
        return list(parts)
    moved = [part.as_in_context(parts[0].context) for part in parts]
    return moved[0] if len(moved) == 1 else nd.concat(*moved, dim=max(axis, 0))


def summed(parts: Sequence[NDArray]) -> NDArray:
    return sum((part.as_in_context(parts[0].context) for part in parts[1:]), parts[0])

"""Running a block with stand-ins for its plan caches, which note what each call becomes."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from hybrid.compiler import Plan
from hybrid.core import random
from hybrid.core.errors import is_library_file, user_line
from hybrid.core.lineage import Lineage, keeping_lineage
from hybrid.core.state import Modes, state
from hybrid.core.value import Value
from hybrid.ndarray import NDArray
from hybrid.nn.arguments import map_leaves
from hybrid.nn.plans import PlanCache, _Entry
from hybrid.symbol.trace import write_back

if TYPE_CHECKING:
    from hybrid.nn.block import Block
    from hybrid.nn.hybrid_block import HybridBlock

_MOST_RUNS = 32  # Each finds the breaks of one more level of blocks.


class Break(NamedTuple):
    block: Block
    reason: str
    line: str


@dataclass
class Watch:
    """What one call of a block ran, once every break in it had been found."""

    block: Block
    lineage: Lineage
    is_hybridized: bool
    calls: list[tuple[Block, Plan]] = field(default_factory=list)
    breaks: list[Break] = field(default_factory=list)
    found_a_break: bool = False

    def run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.calls, self.found_a_break = [], False
        args, kwargs = map_leaves(_own_copy, (args, kwargs))
        return self.block(*args, **kwargs)


def _own_copy(leaf: Any) -> Any:
    """The code may write to its input. One that is on the tape must stay there."""
    return leaf.copy() if isinstance(leaf, NDArray) and leaf._read().origin is None else leaf


class _Watcher(PlanCache):
    def __init__(self, block: HybridBlock, watch: Watch, compiles: bool) -> None:
        own = block._plans
        super().__init__(False, bool(own and own._tune), own._tf32 if own else None)
        self._block, self._watch, self._compiles = block, watch, compiles

    @property
    def _is_strict(self) -> bool:
        return False

    def call(self, block: HybridBlock, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not self._compiles:
            self._note(Break(block, "is not hybridized", _line_of(type(block).hybrid_forward)))
            return block._run(args, kwargs)
        self._shortcut = self._last = None
        return super().call(block, args, kwargs)

    def _find(self, key: Hashable, arrays: list[NDArray]) -> tuple[_Entry | None, list[Value]]:
        entry, inputs = super()._find(key, arrays)
        self._count(entry)
        return entry, inputs

    def _trace(self, *args: Any, **kwargs: Any) -> tuple[_Entry, list[Value], Any]:
        traced = super()._trace(*args, **kwargs)
        self._count(traced[0])
        return traced

    def _count(self, entry: _Entry | None) -> None:
        if entry is not None and entry.program is not None:
            self._watch.calls.append((self._block, entry.program.function.plan))

    def _report(self, block: HybridBlock, reason: str, line: str, strict: bool = False) -> None:
        self._watch.found_a_break |= self._note(Break(block, reason, line))

    def _note(self, found: Break) -> bool:
        if is_new := found not in self._watch.breaks:
            self._watch.breaks.append(found)
        return is_new


def _line_of(function: Any) -> str:
    code = inspect.unwrap(function).__code__
    is_users = not is_library_file(code.co_filename)
    return f"{code.co_filename}:{code.co_firstlineno}" if is_users else user_line()


@contextmanager
def watching(root: Block, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Watch]:
    """Afterwards the block's plans, its running statistics and the random stream are as before."""
    blocks = list(dict.fromkeys(block for _, block in root._descendants()))
    hybrids: dict[Any, Any] = {b: vars(b)["_plans"] for b in blocks if "_plans" in vars(b)}
    with keeping_lineage() as lineage, random.drawing_from(0):
        watch = Watch(root, lineage, any(hybrids.values()))
        for block in blocks:
            if block not in hybrids:
                reason = "is the forward() of a Block, and only a HybridBlock compiles"
                watch.breaks.append(Break(block, reason, _line_of(type(block).forward)))
        try:
            for block, own in hybrids.items():  # A plain assignment would drop the block's plans.
                compiles = own is not None or not watch.is_hybridized
                vars(block)["_plans"] = _Watcher(block, watch, compiles)
            with _keeping_statistics(watch, args, kwargs):
                # What comes before a break runs eagerly in the call that finds it, but not later.
                for _ in range(_MOST_RUNS):
                    watch.run(args, kwargs)
                    if not watch.found_a_break:
                        break
                yield watch
        finally:
            for block, own in hybrids.items():
                vars(block)["_plans"] = own


@contextmanager
def _keeping_statistics(
    watch: Watch, args: Sequence[Any], kwargs: dict[str, Any]
) -> Iterator[None]:
    states = [p for p in watch.block.collect_params().values() if p.grad_req == "null"]
    if state.training and any(parameter._is_deferred for parameter in states):
        with Modes(recording=False, training=False):
            watch.run(args, kwargs)
    before = [(x, x._read()) for p in states if p._arrays and state.training for x in p.list_data()]
    try:
        yield
    finally:
        for array, value in before:
            if array._read().version is not value.version and not value.version.overwritten:
                write_back(array, value, on_tape=False)

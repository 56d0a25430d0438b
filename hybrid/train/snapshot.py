"""All that an optimizer must remember for training to go on exactly as if it had not stopped."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from hybrid.core.errors import FormatError
from hybrid.formats import states
from hybrid.ndarray import NDArray
from hybrid.train import lr_scheduler
from hybrid.train.optimizer import Optimizer

# What ties an optimizer to its network, or is saved in another place.
_NOT_SETTINGS = frozenset(
    {
        "param_dict",
        "idx2name",
        "_notes",
        "lr_scheduler",
        "num_update",
        "_index_update_count",
        "_all_index_update_counts",
        "_progress",
        "_all_progress",
    }
)


@contextlib.contextmanager
def loading(source: object) -> Iterator[None]:
    """Names `source` in the refusals raised within."""
    try:
        yield
    except FormatError as reason:
        raise FormatError(f"cannot load {source}: {reason}") from None


def layout_of(weight: NDArray, optimizer: Optimizer) -> tuple[Any, ...]:
    """What a state depends on: the weight's shape, and whether it has a float32 copy."""
    return weight.shape, bool(optimizer._keeps_copy(weight))


def describe(layout: tuple[Any, ...]) -> str:
    return f"shape {layout[0]}" + (" in 16 bits with multi_precision" if layout[1] else "")


def _checked(kind: Any, tree: Any) -> Any:
    """The dataclass `kind` from a dict, each of whose values has the type of the default."""
    blank = vars(kind())
    if not isinstance(tree, dict) or tree.keys() != blank.keys():
        raise FormatError(f"it does not hold the fields {', '.join(blank)}")
    for name, default in blank.items():
        if type(tree[name]) is not type(default):
            raise FormatError(f"its field {name} is not a {type(default).__name__}")
    return kind(**tree)


@dataclass
class Memory:
    """What is remembered about one copy of the weights. All but `progress` go by index."""

    states: dict[Any, Any] = field(default_factory=dict)
    layouts: dict[Any, tuple[Any, ...]] = field(default_factory=dict)
    counts: dict[Any, int] = field(default_factory=dict)
    progress: dict[str, float] = field(default_factory=dict)

    def renumbered(self, indices: Mapping[Any, Any]) -> Memory:
        tables: list[dict[Any, Any]] = [self.states, self.layouts, self.counts]
        if any(table.keys() - indices.keys() for table in tables):
            raise FormatError("it holds the state of a parameter that it does not list")
        states, layouts, counts = ({indices[i]: x for i, x in table.items()} for table in tables)
        return Memory(states, layouts, counts, self.progress)

    def check_fits(self, weights: Mapping[Any, tuple[str, NDArray]], optimizer: Optimizer) -> None:
        for index, (name, weight) in weights.items():
            layout = layout_of(weight, optimizer)
            if self.layouts.get(index, layout) != layout:
                raise FormatError(
                    f"it has the state of a weight of {describe(self.layouts[index])} for "
                    f"{name!r}, which has {describe(layout)}"
                )

    def _is_sound(self) -> bool:
        return (
            all(type(x) is tuple and len(x) == 2 for x in self.layouts.values())
            and all(_is_count(x) for x in self.counts.values())
            and all(isinstance(x, int | float) for x in self.progress.values())
        )


def _is_count(number: Any) -> bool:
    return isinstance(number, int) and number >= 0


@dataclass
class Snapshot:
    optimizer: str = ""  # The name of its class.
    num_update: int = 0
    memories: list[Memory] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # Of a Trainer's parameters, by index.
    settings: dict[str, Any] = field(default_factory=dict)  # Empty if they were not asked for.
    scheduler: str = ""  # The name of its class, if there is one.
    schedule: dict[str, Any] = field(default_factory=dict)
    own: list[Snapshot] = field(default_factory=list)  # Of the parameters' own optimizers.

    @staticmethod
    def of(optimizer: Optimizer, memories: Sequence[Memory], with_settings: bool) -> Snapshot:
        taken = Snapshot(type(optimizer).__name__, int(optimizer.num_update), list(memories))
        if with_settings:
            taken.settings = _plain_fields(optimizer, skipped=_NOT_SETTINGS)
            taken.scheduler = _scheduler_name(optimizer.lr_scheduler)
            taken.schedule = _plain_fields(optimizer.lr_scheduler)
        return taken

    def encode(self) -> bytes:
        return states.encode(self._tree())

    def _tree(self) -> dict[str, Any]:
        tree = vars(self) | {"memories": [vars(memory) for memory in self.memories]}
        del tree["own"]  # Without any, the file is one that earlier releases read too.
        return tree | {"own": [snapshot._tree() for snapshot in self.own]} if self.own else tree

    @staticmethod
    def decode(file: BinaryIO) -> Snapshot:
        return Snapshot._from_tree(states.decode(file))

    @staticmethod
    def _from_tree(tree: Any) -> Snapshot:
        read: Snapshot = _checked(Snapshot, {"own": []} | tree if isinstance(tree, dict) else tree)
        read.own = list(map(Snapshot._from_tree, read.own))
        read.memories = [_checked(Memory, memory) for memory in read.memories]
        texts = (*read.names, *read.settings, *read.schedule)
        if not (
            read.memories
            and _is_count(read.num_update)
            and all(memory._is_sound() for memory in read.memories)
            and all(isinstance(text, str) for text in texts)
        ):
            raise FormatError("it holds impossible counts, shapes or names")
        return read

    def preview(self, optimizer: Optimizer) -> Optimizer:
        """A shallow copy of `optimizer` with the saved settings. Raises if they do not suit it."""
        if self.optimizer != type(optimizer).__name__:
            raise FormatError(
                f"it holds the state of {self.optimizer}, but the optimizer is "
                f"{type(optimizer).__name__}"
            )
        result = copy.copy(optimizer)
        _set_fields(result, self.settings, skipped=_NOT_SETTINGS)
        return result

    def restore(self, optimizer: Optimizer) -> None:
        """Give `optimizer` the saved settings, schedule and number of updates."""
        restored = self.preview(optimizer)
        if self.settings:
            restored.lr_scheduler = self._restored_scheduler(optimizer.lr_scheduler)
        restored.num_update = self.num_update
        vars(optimizer).update(vars(restored))

    def _restored_scheduler(self, current: Any) -> Any:
        if self.scheduler != _scheduler_name(current):
            if self.scheduler not in lr_scheduler.__all__:
                warnings.warn(
                    f"the states were saved with {self.scheduler or 'no lr_scheduler'}, but "
                    f"training goes on with {_scheduler_name(current) or 'no lr_scheduler'}. "
                    "To resume exactly, give the optimizer the one that it had",
                    stacklevel=4,
                )
                return current
            current = object.__new__(getattr(lr_scheduler, self.scheduler))
        _set_fields(current, self.schedule)
        return current


def _scheduler_name(scheduler: Any) -> str:
    return "" if scheduler is None else type(scheduler).__name__


def _plain_fields(owner: Any, skipped: frozenset[str] = frozenset()) -> dict[str, Any]:
    """The attributes that are data. Others, such as functions, come from the user's code again."""
    given = getattr(owner, "__dict__", {})
    return {name: x for name, x in given.items() if name not in skipped and states.can_hold(x)}


def _set_fields(owner: Any, saved: dict[str, Any], skipped: frozenset[str] = frozenset()) -> None:
    for name in saved:
        is_method = callable(getattr(type(owner), name, None))
        if is_method or name in skipped or not hasattr(owner, "__dict__"):
            raise FormatError(f"{name!r} is no setting of {type(owner).__name__}")
    if saved:
        vars(owner).update(saved)

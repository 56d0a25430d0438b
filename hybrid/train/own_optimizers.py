"""Running the optimizers that some of a Trainer's parameters have of their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hybrid.core.errors import FormatError
from hybrid.ndarray import NDArray
from hybrid.nn.optimizer_choice import NO_OPTIMIZER
from hybrid.nn.parameter import Parameter
from hybrid.train.optimizer import Optimizer, create
from hybrid.train.snapshot import Memory, Snapshot
from hybrid.train.updater import Updater


@dataclass
class _Group:
    """One optimizer and its parameters."""

    choice: Any
    optimizer: Optimizer
    params: dict[int, Parameter] = field(default_factory=dict)
    updaters: dict[int, Updater] = field(default_factory=dict)  # For each copy of the weights.

    def updater(self, position: int) -> Updater:
        if position not in self.updaters:
            self.updaters[position] = Updater(self.optimizer, position)
        return self.updaters[position]

    def key(self, index: int) -> str:
        """An index alone would clash if the optimizer also serves another Trainer."""
        return f"{index}:{self.params[index].name}"


class OwnOptimizers:
    """Indices are those of `params`. A parameter's choice is looked at anew on each step."""

    def __init__(self, params: Sequence[Parameter], default: Optimizer) -> None:
        self._params, self._default = params, default
        self._groups: dict[int, _Group] = {}  # By the identity of the choice, which each holds.
        self._current()  # Refuses a wrong name or argument at once.

    def serves(self, param: Parameter) -> bool:
        return param.optimizer not in (None, NO_OPTIMIZER, self._default)

    def update(self, position: int, index: int, grad: NDArray, weight: NDArray) -> None:
        group = self._group_of(index)
        optimizer, own_scale = group.optimizer, group.optimizer.rescale_grad
        # The Trainer's factor holds the batch size and the loss scale.
        optimizer.rescale_grad = own_scale * self._default.rescale_grad
        try:
            group.updater(position)(group.key(index), grad, weight)
        finally:
            optimizer.rescale_grad = own_scale

    def snapshots(self, places: Mapping[int, int]) -> list[Snapshot]:
        """One for each optimizer, with its parameters' `places` in the file as indices."""
        taken = []
        for group, indices in self._current():
            numbers = {group.key(index): places[index] for index in indices}
            copies = range(max(group.updaters, default=0) + 1)
            memories = [_among(group.updater(i)._memory(), numbers) for i in copies]
            taken.append(Snapshot.of(group.optimizer, memories, with_settings=True))
            taken[-1].names = _labels(places, indices)
        return taken

    def restorer(
        self, saved: Sequence[Snapshot], places: Mapping[int, int], copies: int
    ) -> Callable[[], None]:
        """Checks that `saved` fits, and gives the function that then takes it on."""
        by_labels = {tuple(snapshot.names): snapshot for snapshot in saved}
        groups = {tuple(_labels(places, found)): (group, found) for group, found in self._current()}
        if by_labels.keys() != groups.keys():
            odd = {label for labels in by_labels.keys() ^ groups.keys() for label in labels}
            names = [self._params[i].name for i, place in places.items() if str(place) in odd]
            raise FormatError(f"it was saved with another choice of own optimizers for {names}")
        matched = []
        for labels, (group, indices) in groups.items():
            snapshot, keys = by_labels[labels], {places[i]: group.key(i) for i in indices}
            memories = [memory.renumbered(keys) for memory in snapshot.memories]
            ready = {group.key(i): x for i in indices if not (x := self._params[i])._is_deferred}
            weights = {key: (x.name, x.list_data()[0]) for key, x in ready.items()}
            memories[0].check_fits(weights, snapshot.preview(group.optimizer))
            matched.append((group, snapshot, memories))

        def restore() -> None:
            for group, snapshot, memories in matched:
                snapshot.restore(group.optimizer)
                for i in range(copies):
                    _recall(group.updater(i), memories[i if len(memories) == copies else 0])

        return restore

    def _current(self) -> list[tuple[_Group, list[int]]]:
        members: dict[int, list[int]] = {}
        for index, param in enumerate(self._params):
            if self.serves(param):
                members.setdefault(id(self._group_of(index).choice), []).append(index)
        return [(self._groups[key], indices) for key, indices in members.items()]

    def _group_of(self, index: int) -> _Group:
        param = self._params[index]
        if (group := self._groups.get(id(param.optimizer))) is None:
            group = self._groups[id(param.optimizer)] = _Group(param.optimizer, _made(param))
        if index not in group.params:
            group.params[index] = param
            group.optimizer.param_dict = {**group.optimizer.param_dict, group.key(index): param}
        return group


def _made(param: Parameter) -> Optimizer:
    if isinstance(param.optimizer, Optimizer):
        return param.optimizer
    try:
        name, options = param.optimizer
        return create(name, **options)
    except (TypeError, ValueError) as reason:
        raise type(reason)(f"cannot make the optimizer of {param.name!r}: {reason}") from None


def _labels(places: Mapping[int, int], indices: Sequence[int]) -> list[str]:
    return [str(place) for place in sorted(places[index] for index in indices)]


def _among(memory: Memory, numbers: Mapping[Any, int]) -> Memory:
    """The optimizer may also have served other parameters."""
    tables: list[dict[Any, Any]] = [memory.states, memory.layouts, memory.counts]
    states, layouts, counts = ({n: x[k] for k, n in numbers.items() if k in x} for x in tables)
    return Memory(states, layouts, counts, memory.progress)


def _recall(updater: Updater, memory: Memory) -> None:
    counts = updater._memory().counts  # Those of another Trainer's parameters must stay.
    others = {key: count for key, count in counts.items() if key not in updater.states}
    updater._recall(Memory(memory.states, memory.layouts, others | memory.counts, memory.progress))

"""Several devices in one process, under the names that GluonCV's scripts use."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from hybrid.core.context import Context
from hybrid.core.errors import user_line
from hybrid.core.state import state
from hybrid.ndarray import NDArray
from hybrid.nn.arguments import fill, hollow
from hybrid.nn.block import Block
from hybrid.nn.layers.normalization import SyncBatchNorm
from hybrid.train.batches import split_and_load
from hybrid.train.shards import run_in_threads

__all__ = [
    "DataParallelCriterion",
    "DataParallelModel",
    "criterion_parallel_apply",
    "parallel_apply",
]

_Keywords: TypeAlias = Sequence[Mapping[str, Any]] | None


def parallel_apply(
    block: Callable[..., Any], inputs: Sequence[Any], kwargs: _Keywords = None, sync: bool = False
) -> tuple[Any, ...]:
    """`block(*inputs[i], **kwargs[i])` for each shard, in order. Each result is a tuple.

    With `sync`, each shard runs in its own thread. So does each of a block that trains a
    SyncBatchNorm, since they have to meet there.
    """
    return tuple(map(_as_tuple, _apply(block, _arguments("inputs", inputs), kwargs, sync)))


def criterion_parallel_apply(
    loss: Callable[..., Any],
    outputs: Sequence[Any],
    targets: Sequence[Any],
    kwargs: _Keywords = None,
    sync: bool = False,
) -> tuple[Any, ...]:
    """`loss(*outputs[i], *targets[i], **kwargs[i])` for each shard, in order."""
    first, second = _arguments("outputs", outputs), _arguments("targets", targets)
    _check_count("targets", second, len(first))
    return tuple(_apply(loss, [a + b for a, b in zip(first, second, strict=True)], kwargs, sync))


class DataParallelModel:
    """Moves `module` to the contexts, and on each call splits every array among them by axis 0.

    A call gives a tuple of outputs for each context. With no contexts, it is a call of `module`.
    """

    def __init__(
        self, module: Block, ctx_list: Sequence[Context] | None = None, sync: bool = False
    ) -> None:
        self.module, self.ctx_list, self.sync = module, _contexts(ctx_list), sync
        if self.ctx_list:
            module.collect_params().reset_ctx(self.ctx_list)

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if not self.ctx_list:
            return self.module(*inputs, **kwargs)
        return parallel_apply(self.module, *_scatter(inputs, kwargs, self.ctx_list), self.sync)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.module!r}, ctx_list={self.ctx_list})"


class DataParallelCriterion:
    """Takes what a `DataParallelModel` gave and the whole batch's targets, and gives the losses."""

    def __init__(
        self,
        module: Callable[..., Any],
        ctx_list: Sequence[Context] | None = None,
        sync: bool = False,
    ) -> None:
        self.module, self.ctx_list, self.sync = module, _contexts(ctx_list), sync

    def __call__(self, inputs: Any, *targets: Any, **kwargs: Any) -> Any:
        if not self.ctx_list:
            return self.module(inputs, *targets, **kwargs)
        _check_count("outputs", _arguments("outputs", inputs), len(self.ctx_list))
        shards = _scatter(targets, kwargs, self.ctx_list)
        losses = criterion_parallel_apply(self.module, inputs, *shards, self.sync)
        return _as_tuple(losses[0]) if len(losses) == 1 else losses  # As in GluonCV.


def _apply(
    block: Callable[..., Any], shards: list[tuple[Any, ...]], kwargs: _Keywords, sync: bool
) -> list[Any]:
    keywords = kwargs or [{}] * len(shards)
    if not isinstance(keywords, list | tuple) or not all(isinstance(x, Mapping) for x in keywords):
        raise TypeError(f"kwargs must be a list of dicts, one for each shard (at {user_line()})")
    _check_count("kwargs", keywords, len(shards))
    jobs = [partial(block, *args, **named) for args, named in zip(shards, keywords, strict=True)]
    if len(jobs) > 1 and (sync or _shares_statistics(block)):
        return run_in_threads(jobs)
    return [job() for job in jobs]


def _shares_statistics(block: object) -> bool:
    if not state.training or not isinstance(block, Block):
        return False
    return any(isinstance(below, SyncBatchNorm) for _, below in block._descendants())


def _as_tuple(result: Any) -> Any:
    if isinstance(result, NDArray):
        return (result,)
    return tuple(result) if isinstance(result, list) else result


def _arguments(name: str, shards: object) -> list[tuple[Any, ...]]:
    if not isinstance(shards, list | tuple):
        raise TypeError(
            f"{name} must be a list with an item for each shard, as split_and_load gives, got "
            f"{type(shards).__name__} (at {user_line()})"
        )
    return [tuple(shard) if isinstance(shard, list | tuple) else (shard,) for shard in shards]


def _check_count(name: str, items: Sequence[Any], shards: int) -> None:
    if len(items) != shards:
        raise ValueError(
            f"there are {shards} shards, but {name} has {len(items)} items (at {user_line()})"
        )


def _contexts(given: Any) -> Any:
    contexts = [given] if isinstance(given, Context) else given
    if not all(isinstance(ctx, Context) for ctx in contexts or ()):
        raise TypeError(f"ctx_list must list contexts, got {given!r} (at {user_line()})")
    return contexts


def _scatter(
    args: Sequence[Any], kwargs: Mapping[str, Any], contexts: Sequence[Context]
) -> tuple[list[Any], list[Any]]:
    """The arguments and the keywords for each context. What is no array goes to all."""
    nest, arrays = hollow((args, kwargs))
    parts = [split_and_load(array, contexts, even_split=False) for array in arrays]
    shards = [fill(nest, [split[i] for split in parts]) for i in range(len(contexts))]
    return [own for own, _ in shards], [own for _, own in shards]

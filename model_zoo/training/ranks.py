"""One run in several processes. With a single one, all of this changes nothing."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

import hybrid as mx
from hybrid import distributed
from hybrid.gluon import nn
from model_zoo.training.folder import RunFolder
from model_zoo.training.recipe import Divisible, Lesson
from model_zoo.training.settings import RunError, Settings


def leads() -> bool:
    """Whether this is the rank that writes, and whose clock counts."""
    return distributed.rank() == 0


def own_context(asked: mx.Context | None) -> mx.Context:
    """The ranks of a host take its GPUs in turn, from the one that was asked for."""
    if asked is None:
        return distributed.context()
    if asked.device_type == "cpu" or asked.device_id >= mx.num_gpus():
        return asked
    return mx.gpu((asked.device_id + distributed.local_rank()) % mx.num_gpus())


def _check_equal(own: dict[str, Any]) -> None:
    first, *others = distributed.gather(own)
    for rank, other in enumerate(others, 1):
        for name in first | other:
            if first.get(name) != other.get(name):
                raise RunError(
                    f"the ranks differ in {name}: {first.get(name)} on rank 0, but "
                    f"{other.get(name)} on rank {rank}. Give all the same command and data"
                )


def check_same_command(settings: Settings, folder: RunFolder, resume: bool) -> None:
    """Each host may keep its copy of the data in a place of its own."""
    given = replace(settings, data="", images=None).given()
    _check_equal(given | {"out": os.path.abspath(folder.path), "resume": resume})


def check_shareable(lesson: Lesson) -> None:
    if (ranks := distributed.size()) == 1:
        return
    _check_equal({"the steps of an epoch": lesson.steps_per_epoch, **lesson.design})
    is_known = isinstance(lesson, Divisible)
    fewest = (lesson.settings.batch_size or 1) if is_known else min(map(len, lesson.batch(0)))
    if fewest < ranks:
        raise RunError(
            f"a batch of {fewest} cannot be shared out among {ranks} ranks. --batch-size counts "
            "the samples of all ranks together"
        )


def own_batch(lesson: Lesson, step: int) -> tuple[np.ndarray, ...]:
    if distributed.size() > 1 and isinstance(lesson, Divisible):
        return lesson.rows_of_batch(step, distributed.shard(range(lesson.settings.batch_size or 1)))
    return tuple(map(distributed.shard, lesson.batch(step)))


def own_share(lesson: Lesson) -> float:
    """The weight of this rank's losses, each of which is a mean over its own samples."""
    whole = range(lesson.settings.batch_size or distributed.size())
    return len(distributed.shard(whole)) / len(whole)


def average_statistics(net: nn.Block) -> None:
    """Each rank's BatchNorm has seen only its own samples."""
    if (ranks := distributed.size()) == 1:
        return
    for parameter in net.collect_params().values():
        if parameter.grad_req == "null":
            # In float64 the mean of equal values, such as frozen weights, is that value.
            mean = distributed.total(parameter.data().astype("float64")) / ranks
            parameter.set_data(mean.astype(parameter.dtype))

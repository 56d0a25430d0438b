"""What the training loop asks of a model family."""

from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from PIL import Image

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.training.settings import Settings

Design: TypeAlias = dict[str, Any]  # All that is needed to build the network again, as JSON.


class Lesson(Protocol):
    """One network and the data that it learns from."""

    settings: Settings  # With the recipe's defaults filled in.
    design: Design
    net: nn.HybridBlock  # What a run saves.
    objective: (
        nn.HybridBlock
    )  # Holds `net`. Turns a batch into a dict of losses, of one number each.
    steps_per_epoch: int

    def initialize(self, ctx: mx.Context) -> None:
        """Give the network its first weights. A resumed run loads them instead."""

    def batch(self, step: int) -> tuple[np.ndarray, ...]:
        """The arguments of `objective`. It runs in another thread, and depends on `step` alone.

        Each has the samples along its first axis, by which several ranks share it out.
        """

    def validate(self) -> dict[str, float]:
        """Scores on held-out data, among them the recipe's `metric`. All ranks call it."""

    def picture(self) -> Image.Image:
        """What the network makes of a few held-out samples."""


@runtime_checkable
class Divisible(Protocol):
    """A lesson that spares each rank the work of reading the others' samples."""

    def rows_of_batch(self, step: int, rows: range) -> tuple[np.ndarray, ...]:
        """These samples of a batch of `settings.batch_size`."""


class Recipe(Protocol):
    metric: str  # Chooses the best weights.
    higher_is_better: bool
    weight_decay: float  # For weights alone, and decoupled as in AdamW.

    def prepare(self, settings: Settings, design: Design | None = None) -> Lesson:
        """Read and check the data. Unless a run is resumed with its `design`, fit one to it."""

    def build(self, design: Design) -> nn.HybridBlock:
        """The network, with no weights."""

    def evaluate(
        self, net: nn.HybridBlock, design: Design, data: str, split: str | None, images: str | None
    ) -> dict[str, Any]:
        """What `hybrid-zoo eval` prints. With no `split`, the most held-out one that exists."""

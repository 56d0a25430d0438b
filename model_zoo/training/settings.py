"""What a user chooses about a training run."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Self


class RunError(ValueError):
    """A run cannot start, go on or be read. The message says why."""


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the family's recipe."""

    family: str
    data: str
    images: str | None = None  # Where the photos are, if not with their labels.
    backbone: str | None = None
    pretrained: bool | None = None  # Whether the backbone starts from ImageNet weights.
    size: tuple[int, int] | None = None  # Height and width.
    epochs: int | None = None
    minutes: float | None = None  # With `epochs` too, training ends at whichever comes first.
    batch_size: int | None = None
    lr: float | None = None
    labels: int | None = None  # How many samples of a semi-supervised run keep their label.
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            sides = (self.size,) * 2 if isinstance(self.size, int) else tuple(self.size)
            object.__setattr__(self, "size", sides)
            if len(sides) != 2 or min(sides) < 1:
                raise RunError(f"size must be a positive height and width, got {sides}")
        for name in ("epochs", "minutes", "batch_size", "lr", "labels"):
            if (number := getattr(self, name)) is not None and not 0 < number < math.inf:
                raise RunError(f"{name} must be above zero, got {number}")
        for name in ("epochs", "batch_size", "labels", "seed"):
            if not isinstance(number := getattr(self, name), int | None):
                raise RunError(f"{name} must be a whole number (an int), got {number!r}")
        if self.seed is not None and self.seed < 0:
            raise RunError(f"seed must not be negative, got {self.seed}")

    def given(self) -> dict[str, Any]:
        chosen = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in chosen.items() if value is not None}

    def with_defaults(self, **defaults: Any) -> Self:
        """A time limit takes the place of the default number of epochs."""
        if self.minutes is not None:
            defaults.pop("epochs", None)
        return replace(self, **{"seed": 0, **defaults, **self.given()})

    def refuse(self, *names: str) -> None:
        """Raise if any of these, which mean nothing to the family, was given."""
        for name in names:
            if getattr(self, name) is not None:
                raise RunError(f"{self.family} has no setting --{name.replace('_', '-')}")

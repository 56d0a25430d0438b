"""What convolution and pooling layers share: sizes per spatial axis, and layouts."""

import numbers
from collections.abc import Iterable, Sequence
from typing import ClassVar, TypeAlias

from hybrid.nn.choices import one_of
from hybrid.nn.hybrid_block import HybridBlock

Sizes: TypeAlias = int | Sequence[int]  # One for every spatial axis, or one for each.
Padding: TypeAlias = Sizes | str  # Or "valid", "same" or "full".


class SpatialLayer(HybridBlock):
    _rank: ClassVar[int]  # The number of spatial axes.

    def _per_axis(self, name: str, given: Sizes, least: int) -> tuple[int, ...]:
        sizes = tuple(given) if isinstance(given, Iterable) else (given,) * self._rank
        valid = all(isinstance(size, numbers.Integral) and size >= least for size in sizes)
        if len(sizes) != self._rank or not valid:
            raise ValueError(
                f"{type(self).__name__}: {name} must be an integer of at least {least}, or a "
                f"sequence of {self._rank} of them, got {given!r}"
            )
        return tuple(map(int, sizes))

    def _padding(
        self, name: str, given: Padding, spans: Sequence[int], if_even: str | None
    ) -> tuple[int, ...]:
        """The padding before each axis. With "same", an even span needs one more after it.

        A layer that cannot add that one says what to do instead in `if_even`.
        """
        if not isinstance(given, str):
            return self._per_axis(name, given, least=0)
        one_of(f"{type(self).__name__}: {name}", given, "valid", "same", "full")
        if given == "same" and if_even and any(span % 2 == 0 for span in spans):
            raise ValueError(
                f"{type(self).__name__}: {name}='same' needs an odd kernel, since an even one has "
                f"no centre, and this one spans {tuple(spans)}. {if_even}"
            )
        return tuple({"valid": 0, "same": (n - 1) // 2, "full": n - 1}[given] for n in spans)

    def _checked_layout(self, layout: str | None) -> str:
        axes = "DHW"[-self._rank :]
        if layout is None:
            return f"NC{axes}"
        if layout not in (f"NC{axes}", f"N{axes}C"):
            raise ValueError(
                f"{type(self).__name__}: layout must be 'NC{axes}' or 'N{axes}C', got {layout!r}"
            )
        return layout

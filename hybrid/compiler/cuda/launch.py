"""One launch of a template, and the structs that describe its operands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybrid.compiler.cuda.source import Hook, divisor, kernel_source
from hybrid.compiler.structs import Struct
from hybrid.compiler.templates import in_three_axes, one_tap
from hybrid.compiler.views import Buffer, View
from hybrid.core import primitives as p
from hybrid.core.errors import MXNetError

THREADS = 256  # As in prelude.cuh.


@dataclass
class Launch:
    source: str
    words: list[Any]  # Of the `Arguments` struct.
    blocks: int
    workspace: Buffer | None = None
    tickets: Buffer | None = None  # Counters that are zero between launches.
    shared_bytes: int = 0  # Dynamic shared memory. Past 48 KB a kernel has to ask for it.

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for buffer in (self.workspace, self.tickets) if buffer]


def launch(
    file: str,
    struct: str,
    function: str,
    hooks: Sequence[Hook],
    blocks: int,
    before: str = "",
    /,
    **fields: Any,
) -> Launch:
    words = [Struct(f"cuda/cu/{file}", struct, **fields), *(hook.words for hook in hooks)]
    return Launch(kernel_source(file, struct, function, hooks, before), words, blocks)


def patches(x: View, window: p.Window, groups: int = 1, group_step: int | None = None) -> Struct:
    """`x` under `window`. Groups divide its channels, unless they have a step of their own."""
    if max(window.extents, default=0) >= 2**31:
        raise MXNetError(f"on a GPU a spatial axis must be shorter than 2^31, got {x.shape}")
    channels = x.shape[1] // groups
    fields: dict[str, Any] = dict(in_three_axes(window))
    for name in ("positions", "size", "stride"):
        fields[name] = list(map(divisor, fields[name]))
    fields["extents"] = [(n, *divisor(n)[1:]) for n in fields["extents"]]  # Here 0 stays 0.
    return Struct(
        "cuda/cu/patches.cuh",
        "Patches",
        ref=x,
        batch_step=x.strides[0],
        channel_step=x.strides[1],
        steps=(0,) * (5 - len(x.shape)) + x.strides[2:],
        group_step=channels * x.strides[1] if group_step is None else group_step,
        window=Struct("cuda/cu/patches.cuh", "Window", **fields),
        channels=divisor(channels),
    )


def whole(x: View, groups: int = 1) -> Struct:
    """Rows are positions, and columns are channels."""
    return patches(x, one_tap(x.shape[2:]), groups)


def stacked(stack: View) -> Struct:
    """(group, row, channel, *taps) as one matrix for each group."""
    size = stack.shape[3:]
    ones = (1,) * len(size)
    window = p.Window(size, ones, size, ones, ones, (0,) * len(size))
    matrix = View(stack.buffer, stack.offset, stack.shape[1:], stack.strides[1:])
    return patches(matrix, window, group_step=stack.strides[0])

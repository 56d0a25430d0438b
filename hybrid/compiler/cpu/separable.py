"""Running a depthwise convolution and the 1x1 after it in one step, a few lines at a time.

What passes between them stays in a thread's scratch, and while the product runs it fetches the next
lines of the input. That pays where the image is too large for the caches that are the cores' own.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hybrid.compiler import settings
from hybrid.compiler.cpu.channelwise import depthwise_step
from hybrid.compiler.cpu.geometry import Target, patch_step, position_axes, row_step
from hybrid.compiler.cpu.host import Host, level2_bytes, thread_count
from hybrid.compiler.cpu.products import pointwise_step
from hybrid.compiler.cpu.steps import Data, Step, runtime_code, struct
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.memory import ALIGNMENT, round_up
from hybrid.compiler.templates import PhasedConv
from hybrid.compiler.views import Buffer, Role, View
from hybrid.core import primitives as p

_MOST_ROWS = 216
_TASKS_PER_THREAD = 8


@dataclass
class _PairStep(Step):
    earlier: Sequence[Buffer] = ()  # Those of the first kernel, which now live until the second.

    @property
    def buffers(self) -> list[Buffer]:
        return list(self.earlier)


def schedule_in_pairs(
    kernels: Sequence[Kernel], host: Host, alone: Callable[[Kernel], list[Step]]
) -> list[list[Step]]:
    """The steps of each kernel. The first of a pair has none."""
    users = Counter(buffer for kernel in kernels for buffer in set(kernel.buffers))
    schedule: list[list[Step]] = []
    for i, kernel in enumerate(kernels):
        if i and settings.is_enabled("fuse") and _is_pair(kernels[i - 1], kernel, users):
            schedule[-1:] = [], [pair_step(kernels[i - 1], kernel, host)]
        else:
            schedule.append(alone(kernel))
    return schedule


def _only_window(kernel: Kernel) -> tuple[PhasedConv, p.Window] | None:
    conv = kernel.template.primitive if kernel.template else None
    if not isinstance(conv, PhasedConv) or conv.winograd or len(conv.phases) != 1:
        return None
    window = conv.phases[0].window
    return (conv, window) if window.positions == kernel.body.shape[2:] else None


def _is_pair(first: Kernel, second: Kernel, users: Counter[Buffer]) -> bool:
    if not (depthwise := _only_window(first)) or not (pointwise := _only_window(second)):
        return False
    passed, *_ = second.operands
    channels, size = passed.shape[1], math.prod(passed.shape)
    is_private = (
        [view for _, view in first.body.stores] == [passed]
        and passed.buffer.role in (Role.TEMPORARY, Role.PASSED)
        and (users[passed.buffer], second.buffers.count(passed.buffer)) == (2, 1)
        and (passed.buffer.size, first.buffers.count(passed.buffer)) == (size, 1)
    )
    # An update in place must not overwrite lines that a later task still has to read.
    is_apart = all(view.buffer not in first.buffers for _, view in second.body.stores)
    item, cache = passed.dtype.itemsize, level2_bytes()
    return (
        depthwise[0].is_depthwise(first.operands[0])
        and pointwise[0].groups == 1
        and not pointwise[0].is_depthwise(passed)
        and (patch_step(passed, pointwise[1]), passed.strides[1]) == (channels, 1)
        and is_private
        and is_apart
        and (size + math.prod(first.operands[0].shape)) * item >= cache * thread_count() // 2
        and size // (channels * passed.shape[-1]) >= _TASKS_PER_THREAD * thread_count()
        and 0 < channels * max(passed.shape[-1], second.body.shape[1]) * item <= cache // 2
    )


def _past_overlap(x: View, window: p.Window) -> View:
    """`x` from further on, since a task's windows have already read into the next one's lines."""
    if len(window.size) < 2:
        return x
    lines = (window.size[-2] - 1) * window.dilate[-2] + 1 - window.pad[-2] - window.stride[-2]
    return x._replace(offset=x.offset + max(lines, 0) * x.strides[-2])


def pair_step(first: Kernel, second: Kernel, host: Host) -> Step:
    assert first.template and second.template
    (x, depthwise_filters), (passed, filters) = first.operands, second.operands
    depthwise, pointwise = _only_window(first), _only_window(second)
    assert depthwise and pointwise
    passed.buffer.role = Role.PASSED
    across, lines = passed.shape[-1], passed.shape[0] * math.prod(passed.shape[2:-1])
    most = min(_MOST_ROWS // across, lines // (_TASKS_PER_THREAD * thread_count()))
    block_lines = max(n for n in range(1, max(most, 1) + 1) if lines % n == 0)
    tasks, block_rows = lines // block_lines, block_lines * across
    # The input's share of each row, if it is dense: strides make that several pixels.
    share = row_step(x, position_axes(len(x.shape))) * math.prod(x.shape) // math.prod(passed.shape)
    producer = depthwise_step(
        Target(host, first.template.dtype), x, depthwise_filters, depthwise[1], first.body, tasks
    )
    consumer = pointwise_step(
        Target(host, second.template.dtype),
        *(passed, filters, pointwise[1], second.body),
        block_rows,
        upcoming=(_past_overlap(x, depthwise[1]), share, share or 1),
    )
    block_bytes = block_rows * passed.shape[1] * passed.dtype.itemsize
    reserved = round_up(block_bytes, ALIGNMENT)
    arguments = struct(
        "loops.c",
        "Pair",
        first=producer.task,
        second=consumer.task,
        first_arguments=Data(producer.arguments),
        second_arguments=Data(consumer.arguments),
        block_bytes=block_bytes,
        reserved=reserved,
    )
    scratch = reserved + max(producer.scratch, consumer.scratch)
    return _PairStep(
        *(runtime_code("pair"), arguments, tasks, scratch),
        opening=consumer.opening,
        coming=consumer.coming,
        earlier=first.buffers,
    )

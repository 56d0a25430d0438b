"""Padding a volume in memory, ahead of a direct convolution.

The template copies each patch that touches the padding. In three dimensions that is so many of
them that one copy of the whole volume is quicker.
"""

from dataclasses import replace

from hybrid.compiler.cpu.host import Host
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad
from hybrid.core import primitives as p
from hybrid.core.graph import Node, node_of


def with_margins(node: Node, host: Host) -> Node:
    """`node`, or if it is such a convolution, the same over a padded copy of its input."""
    template = node.primitive
    if not isinstance(template, PhasedConv | SplitFilterGrad) or template.winograd:
        return node
    x, *others = node.inputs
    if isinstance(template, SplitFilterGrad):
        windows, is_depthwise = [template.window], template.is_depthwise(x, others[0])
    else:
        windows = [phase.window for phase in template.phases]
        is_depthwise = template.is_depthwise(x)
    if len(x.shape) != 5 or is_depthwise or len(windows) != 1 or not x.size:
        return node
    (window,) = windows
    # With a stride, patches overlap less, and those of many channels are copied as whole vectors.
    is_cheap = max(window.stride) > 1 and x.shape[1] >= host.lanes(x.dtype)
    if is_cheap or min(window.pad) < 0 or not any(window.pad):
        return node
    axes = list(zip(window.extents, window.pad, strict=True))
    extents = tuple(n + 2 * margin for n, margin in axes)
    zero = node_of(p.Constant.of(0, x.dtype))
    inside = (*p.whole(x.shape[:2]), *(range(margin, margin + n) for n, margin in axes))
    padded = node_of(p.UpdateSlice(inside), node_of(p.Broadcast(x.shape[:2] + extents), zero), x)
    window = replace(window, extents=extents, pad=(0, 0, 0))
    if isinstance(template, SplitFilterGrad):
        return node_of(replace(template, window=window), padded, *others)
    phases = (template.phases[0]._replace(window=window),)
    return node_of(replace(template, phases=phases), padded, *others)

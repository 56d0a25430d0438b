"""How much arithmetic and memory traffic a kernel stands for."""

import math

from hybrid.compiler.cpu.contraction import Contraction
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad
from hybrid.compiler.views import Role
from hybrid.core import primitives as p


def count_flops(kernel: Kernel) -> int:
    """A multiply-add is two, and any other step one. A convolution counts as a direct one."""
    fused = sum(
        math.prod(body.shape)
        * (sum(step.primitive.name != "copy" for step in body.instructions) + len(body.reduced))
        for body in filter(None, (kernel.before, kernel.body))
    )
    if kernel.template is None:
        return fused
    primitive, x = kernel.template.primitive, kernel.template.inputs[0]
    if isinstance(primitive, Contraction):
        return fused + 2 * kernel.template.size * primitive.span
    if primitive.name == "matmul":
        return fused + 2 * kernel.template.size * x.shape[2]
    if isinstance(primitive, p.Pool | p.Unpool):
        return fused + math.prod(x.shape[:2]) * _taps(primitive.window)
    if isinstance(primitive, PhasedConv):
        taps, filters = sum(_taps(phase.window) for phase in primitive.phases), primitive.channels
    elif isinstance(primitive, SplitFilterGrad):
        taps, filters = _taps(primitive.window), kernel.template.inputs[1].shape[1]
    else:
        return fused
    return fused + 2 * x.shape[0] * (x.shape[1] // primitive.groups) * filters * taps


def count_bytes(kernel: Kernel) -> int:
    """Of all that it reads and writes, each element once."""
    views = {*kernel.operands, *kernel.body.views, *(kernel.before.views if kernel.before else ())}
    return sum(
        math.prod(n for n, stride in zip(view.shape, view.strides, strict=True) if stride)
        * view.dtype.itemsize
        for view in views
        if view.buffer.role is not Role.COUNTER
    )


def _taps(window: p.Window) -> int:
    return math.prod(window.positions) * window.taps

"""Recognising sums that need an earlier reduction of the same values, and so a second pass."""

import math

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT32
from hybrid.core.graph import Node


def _summed(node: Node) -> Node | None:
    how = node.primitive
    is_sum = type(how) is p.Reduce and how.how == "sum"
    return node.inputs[0] if is_sum and node.dtype == FLOAT32 and node.size else None


def total_behind(node: Node) -> Node | None:
    """sum(x), if `node` is the sum of the squared distances of x from its mean."""
    match _summed(node):
        case Node(primitive=p.mul, inputs=(Node(primitive=p.sub) as centred, again)):
            x, mean = centred.inputs
        case _:
            return None
    if again is not centred or mean.primitive is not p.div or x.shape != centred.shape:
        return None
    total, count = mean.inputs
    is_mean = total.primitive == node.primitive and total.inputs == (x,)
    size = math.prod(x.shape) // node.size
    divides = isinstance(count.primitive, p.Constant) and count.primitive.number == size > 0
    return total if is_mean and divides else None


def maximum_behind(node: Node) -> Node | None:
    """max(x), if `node` is sum(exp(x - max(x))), as in a softmax."""
    match _summed(node):
        case Node(primitive=p.exp, inputs=(Node(primitive=p.sub, inputs=(x, largest)),)):
            assert isinstance(node.primitive, p.Reduce)
            is_maximum = largest.primitive == p.Reduce("max", node.primitive.axes)
            return largest if is_maximum and largest.inputs == (x,) else None
    return None

"""Each primitive in ONNX. Every operator is made of these, so each can be exported."""

import math
from collections.abc import Sequence

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT16, FLOAT32, INT64, is_complex, is_float
from hybrid.core.graph import Node
from hybrid.core.value import Shape
from hybrid.onnx._exporting import routines, windows
from hybrid.onnx._exporting.draft import Draft, Tensor, constant
from hybrid.onnx._exporting.formulas import FORMULAS


def translate(d: Draft, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
    """The node's value, or None if ONNX has no way to compute it."""
    shapes = [x.shape for x in node.inputs]
    if any(is_complex(x.dtype) for x in (node, *node.inputs)):
        return None
    match node.primitive:
        case p.Constant() as number:
            return constant(number.number, node.dtype)
        case p.Iota(size):
            return d.iota(size)
        case p.Formula(label) if label in FORMULAS:
            return FORMULAS[label](d, *inputs)
        case p.Cast(dtype):
            wraps = is_float(inputs[0].dtype) and dtype.kind in "iu"
            return d.cast(d.cast(inputs[0], INT64) if wraps else inputs[0], dtype)
        case p.CustomGradient():
            return inputs[0]
        case p.Reshape(shape):
            return inputs[0] if shape == shapes[0] else d.reshape(inputs[0], shape)
        case p.Transpose(axes):
            return d.add("Transpose", inputs[0], perm=axes)
        case p.Slice(region):
            return _slice(d, inputs[0], shapes[0], region)
        case p.Broadcast(shape):
            return d.add("Expand", inputs[0], shape)
        case p.Concat(axis):
            return d.add("Concat", *inputs, axis=axis)
        case p.UpdateSlice(region):
            return _update_slice(d, node, region, *inputs)
        case p.Reduce(how, axes):
            return _reduce(d, inputs[0], how, axes)
        case p.Matmul():
            return d.add("MatMul", *inputs)
        case p.Gather(axis):
            return _gather(d, node, axis, *inputs)
        case p.ScatterAdd():
            zeros = d.full(node.shape, 0, node.dtype)
            return d.add("ScatterElements", zeros, inputs[1], inputs[0], axis=1, reduction="add")
        case p.CheckRange(allowed):
            return _checked(d, allowed, *inputs)
        case p.CumSum():
            return d.add("CumSum", inputs[0], constant(1))
        case p.ArgSort(descending, keep):
            return routines.argsort(d, inputs[0], descending, keep)
        case p.Suppress(most):
            return routines.suppress(d, shapes[0], most, *inputs)
        case p.Match(most):
            return routines.match(d, shapes[0], most, inputs[0])
    return windows.translate(d, node, inputs)


def _slice(d: Draft, x: Tensor, shape: Shape, region: p.Region) -> Tensor:
    axes = enumerate(zip(p.as_index(region), region, shape, strict=False))
    return d.take_slice(x, {axis: part for axis, (part, taken, n) in axes if taken != range(n)})


def _update_slice(d: Draft, node: Node, region: p.Region, base: Tensor, update: Tensor) -> Tensor:
    if not all(region):
        return base
    source = node.inputs[0]
    while isinstance(source.primitive, p.Broadcast | p.Reshape):
        source = source.inputs[0]
    if isinstance(source.primitive, p.Constant) and all(r.step == 1 for r in region):
        after = [n - r.stop for r, n in zip(region, node.shape, strict=True)]
        filling = constant(source.primitive.number, node.dtype)
        return d.add("Pad", update, [*(r.start for r in region), *after], filling)
    size = math.prod(node.shape)
    places = _slice(d, d.reshape(d.iota(size), node.shape), node.shape, region)
    flat = (d.reshape(x, [-1]) for x in (base, places, update))
    return d.reshape(d.add("ScatterElements", *flat), node.shape)


def _reduce(d: Draft, x: Tensor, how: str, axes: Shape) -> Tensor:
    if how in ("max", "min"):
        return d.add(f"Reduce{how.title()}", x, axes=axes)
    wide = d.cast(x, FLOAT32) if x.dtype == FLOAT16 else x
    total = d.add("ReduceSum", wide, axes) if how == "sum" else d.add("ReduceProd", wide, axes=axes)
    return d.cast(total, x.dtype)


def _gather(d: Draft, node: Node, axis: int, x: Tensor, index: Tensor) -> Tensor:
    table, places = (source.shape for source in node.inputs)
    if math.prod(places) == places[axis]:
        return d.add("Gather", x, d.reshape(index, [places[axis]]), axis=axis)
    spread = (*node.shape[:axis], table[axis], *node.shape[axis + 1 :])
    x = x if table == spread else d.add("Expand", x, spread)
    index = index if places == node.shape else d.add("Expand", index, node.shape)
    return d.add("GatherElements", x, index, axis=axis)


def _checked(d: Draft, allowed: range, x: Tensor, lowest: Tensor, highest: Tensor) -> Tensor:
    """ONNX has no assertion, but reading past the end of a table fails."""
    is_low = d.add("Less", lowest, allowed.start)
    is_wrong = d.add("Or", is_low, d.add("Greater", highest, allowed.stop - 1))
    return d.add("Add", x, d.add("Gather", constant([0], x.dtype), d.cast(is_wrong, INT64)))

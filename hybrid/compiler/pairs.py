"""Turning a graph over complex numbers into one over reals, which is all that the back ends know.

A complex array lies in memory as a real one with a last axis of two: its *pairs*. Products and
movement work on those. Arithmetic works on the two *parts*, which fuse like any other values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hybrid.compiler.complex_formulas import FORMULAS, Parts
from hybrid.core import lineage
from hybrid.core import primitives as p
from hybrid.core.context import Context
from hybrid.core.dispatch import Kind, Primitive, apply
from hybrid.core.dtypes import is_complex, real_dtype
from hybrid.core.graph import Graph, Node, graph_of_function, node_behind
from hybrid.core.value import Shaped, Spec, Value


@dataclass(frozen=True)
class PairedMatmul(Primitive):
    """(batch, m, k, 2) and (batch, k, n, 2) -> (batch, m, n, 2). Either may count as conjugated."""

    conjugates: tuple[bool, bool]
    kind = Kind.TEMPLATE

    def infer(self, *inputs: Shaped) -> Spec:
        a, b = inputs
        return Spec((*a.shape[:2], *b.shape[2:]), a.dtype)


class _Complex(NamedTuple):
    """A complex value in both forms. The one that nothing reads is dead code."""

    parts: Parts
    stored: Value  # Its pairs, or those of its conjugate.
    is_conjugated: bool = False
    began_as_pairs: bool = False

    @property
    def pairs(self) -> Value:
        return _interleaved(self.parts) if self.is_conjugated else self.stored


# The first operand. Reading the second brings the two into one kernel, which writes whole pairs.
_beside = p.Formula("pair", "{0}", lambda xp, x, other: x)


def _interleaved(parts: Sequence[Value]) -> Value:
    x, y = parts
    return p.concat([p.reshape(part, (*x.shape, 1)) for part in (x, _beside(y, x))], x.ndim)


def _from_parts(real: Value, imaginary: Value) -> _Complex:
    return _Complex((real, imaginary), _interleaved((real, imaginary)))


def _from_pairs(pairs: Value) -> _Complex:
    shape = pairs.shape[:-1]
    real, imaginary = (
        p.reshape(p.take_slice(pairs, (*p.whole(shape), range(i, i + 1))), shape) for i in (0, 1)
    )
    return _Complex((real, imaginary), pairs, began_as_pairs=True)


def _for_pairs(primitive: Primitive) -> Primitive | None:
    """The same step with one more axis at the end, if it treats both parts alike."""
    match primitive:
        case p.Reshape(shape) | p.Broadcast(shape):
            return type(primitive)((*shape, 2))
        case p.Slice(region) | p.UpdateSlice(region):
            return type(primitive)((*region, range(2)))
        case p.Transpose(axes):
            return p.Transpose((*axes, len(axes)))
        case p.Concat() | p.Reduce() | p.add | p.sub | p.neg | p.copy:
            return primitive
    return None


def _moved(x: _Complex, movement: Primitive) -> _Complex:
    real, imaginary = (apply(movement, part) for part in x.parts)
    if (widened := _for_pairs(movement)) is None:
        return _from_parts(real, imaginary)
    return x._replace(parts=(real, imaginary), stored=apply(widened, x.stored))


def _as_real_product(a: _Complex, b: _Complex) -> _Complex:
    """The rows of a's pairs, times b with i * b between its rows."""
    (batch, rows, depth), columns = a.parts[0].shape, b.parts[0].shape[2]
    if rows < columns:  # It is the smaller factor that doubles.
        return _moved(_as_real_product(_moved(b, p.FLIP), _moved(a, p.FLIP)), p.FLIP)
    x, y = b.parts
    turned = (y, -x) if a.is_conjugated else (-y, x)
    lines = [p.reshape(part, (batch, depth, 1, columns)) for part in (x, y, *turned)]
    doubled = p.concat([_interleaved(lines[:2]), _interleaved(lines[2:])], 2)
    product = p.matmul(
        p.reshape(a.stored, (batch, rows, 2 * depth)),
        p.reshape(doubled, (batch, 2 * depth, 2 * columns)),
    )
    return _from_pairs(p.reshape(product, (batch, rows, columns, 2)))


def _product(a: _Complex, b: _Complex, ctx: Context) -> _Complex:
    if ctx.device_type == "cpu" and a.stored.size and b.stored.size:
        # Its template makes i * b while it packs b.
        product = PairedMatmul((a.is_conjugated, b.is_conjugated))
        return _from_pairs(apply(product, a.stored, b.stored))
    return _as_real_product(a, b)


def _lower(node: Node, inputs: Sequence[Value | _Complex], ctx: Context) -> Value | _Complex:
    primitive, dtype = node.primitive, real_dtype(node.dtype)
    reals = [x for x in inputs if isinstance(x, Value)]
    numbers = [x for x in inputs if isinstance(x, _Complex)]
    if isinstance(primitive, p.CustomGradient):  # The backward pass is a graph of its own by now.
        return inputs[0]
    if not numbers and not is_complex(node.dtype):
        return apply(primitive, *reals, ctx=ctx)
    if primitive in FORMULAS:
        result = FORMULAS[primitive](*[x.parts for x in numbers])
        return result if isinstance(result, Value) else _from_parts(*result)
    match primitive:
        case p.Constant():
            number = primitive.number
            return _from_parts(*[p.constant(x, dtype, ctx) for x in (number.real, number.imag)])
        case p.Compose():
            return _from_parts(*[p.broadcast(x, node.shape) for x in reals])
        case p.Cast() if reals:
            return _from_parts(p.cast(reals[0], dtype), p.full(node.shape, 0, dtype, ctx))
        case p.Cast():
            return _from_parts(*[p.cast(x, dtype) for x in numbers[0].parts])
        case p.conjugate:
            (z,) = numbers
            return z._replace(parts=(z.parts[0], -z.parts[1]), is_conjugated=not z.is_conjugated)
        case p.Matmul():
            return _product(numbers[0], numbers[1], ctx)
        case p.Movement():
            return _moved(numbers[0], primitive)
    widened = _for_pairs(primitive)
    if widened is not None and all(x.began_as_pairs and not x.is_conjugated for x in numbers):
        return _from_pairs(apply(widened, *[x.stored for x in numbers]))
    each = ([x.parts[i] if isinstance(x, _Complex) else x for x in inputs] for i in (0, 1))
    return _from_parts(*[apply(primitive, *operands) for operands in each])


def has_complex(graph: Graph) -> bool:
    return any(is_complex(node.dtype) for node in (*graph.inputs, *graph.nodes))


def to_pairs(graph: Graph, ctx: Context) -> Graph:
    """The same function of the same memory, with pairs for its complex inputs and outputs."""

    def over_reals(*given: Value) -> list[Value]:
        values: dict[Node, Value | _Complex] = {
            node: _from_pairs(x) if is_complex(node.dtype) else x
            for node, x in zip(graph.inputs, given, strict=True)
        }
        for node in graph.nodes:
            values[node] = _lower(node, [values[x] for x in node.inputs], ctx)
        for node, x in values.items():
            for form in (*x.parts, x.stored) if isinstance(x, _Complex) else (x,):
                lineage.follow({node: node_behind(form)})
        results = (values[node] for node in graph.outputs)
        return [x.pairs if isinstance(x, _Complex) else x for x in results]

    specs = [Spec(x.shape + (2,) * is_complex(x.dtype), real_dtype(x.dtype)) for x in graph.inputs]
    return graph_of_function(over_reals, specs, ctx)

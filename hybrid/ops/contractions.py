"""NumPy's tensor contractions. Each is a sequence of batched matrix products."""

import math
import numbers
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64, DType, is_inexact
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import axes_of, check_count, check_numeric, check_rank, refusal
from hybrid.ops.precision import promoted, widen
from hybrid.ops.registry import Call, frontend, operator
from hybrid.ops.slicing import diag
from hybrid.ops.subscripts import (
    LETTERS,
    Equation,
    Labels,
    Search,
    contraction_path,
    read_equation,
    split_subscripts,
)


class _Tensor(NamedTuple):
    """A value with a label for each axis. No axis has size 1, so none has to be broadcast."""

    value: Value
    labels: Labels

    def sizes(self, labels: Iterable[str]) -> list[int]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[str]) -> Value:
        """Its axes in this order, with one of size 1 for each label that it lacks."""
        own = [self.labels.index(label) for label in labels if label in self.labels]
        sizes = dict(zip(self.labels, self.value.shape, strict=True))
        return p.reshape(p.transpose(self.value, own), [sizes.get(label, 1) for label in labels])

    def grouped(self, *groups: Sequence[str]) -> Value:
        """One axis for each group of labels."""
        ordered = self.arranged([label for group in groups for label in group])
        return p.reshape(ordered, [math.prod(self.sizes(group)) for group in groups])

    def summed_down_to(self, kept: Collection[str]) -> "_Tensor":
        axes = [i for i, label in enumerate(self.labels) if label not in kept]
        labels = tuple(label for label in self.labels if label in kept)
        return _Tensor(p.reshape(p.reduce("sum", self.value, axes), self.sizes(labels)), labels)


def _labelled(x: Value, term: Labels) -> _Tensor:
    """`x` without its axes of size 1, and with the diagonal of those that share a label."""
    labels = [label for label, size in zip(term, x.shape, strict=False) if size != 1]
    x = p.reshape(x, [size for size in x.shape if size != 1])
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second = [i for i, label in enumerate(labels) if label == repeated[0]][:2]
        x = diag(x, 0, first, second)
        labels = [label for i, label in enumerate(labels) if i not in (first, second)]
        labels.append(repeated[0])
    return _Tensor(x, tuple(labels))


def _multiply(a: _Tensor, b: _Tensor, kept: Collection[str], order: Labels) -> _Tensor:
    """The product, summed over labels that are not `kept`. `order` is the one wanted, if any."""
    a, b = a.summed_down_to({*kept, *b.labels}), b.summed_down_to({*kept, *a.labels})
    larger, smaller = (a, b) if a.value.size >= b.value.size else (b, a)
    shared = [label for label in larger.labels if label in smaller.labels]
    batch, depth = ([x for x in shared if (x in kept) == stays] for stays in (True, False))
    if not depth:
        labels = order or tuple(dict.fromkeys(larger.labels + smaller.labels))
        return _Tensor(a.arranged(labels) * b.arranged(labels), labels)
    # Vectors run along a product's columns, so those should be what lies innermost in memory.
    ends = (*order[-1:], larger.labels[-1], smaller.labels[-1])
    if next((label for label in ends if label not in shared), None) in a.labels:
        a, b = b, a
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    if order and math.prod(a.sizes(rows)) >= math.prod(a.sizes(depth)):
        columns.sort(key=order.index)  # Rearranging b moves less than rearranging the result.
    product = p.matmul(a.grouped(batch, rows, depth), b.grouped(batch, depth, columns))
    shape = a.sizes(batch + rows) + b.sizes(columns)
    return _Tensor(p.reshape(product, shape), (*batch, *rows, *columns))


def _widened(operands: Sequence[Value]) -> tuple[list[Value], DType]:
    """The operands in the type that they are multiplied in, and the type of the result."""
    operands = promoted(*operands)
    dtype = p.common_dtype(operands)
    check_numeric(dtype)
    return [widen(x) if is_inexact(dtype) else p.cast(x, INT64) for x in operands], dtype


def _contract(operands: Sequence[Value], equation: Equation, search: Search = "none") -> Value:
    values, dtype = _widened(operands)
    tensors = list(map(_labelled, values, equation.terms))
    order = tuple(x for x, size in zip(equation.result, equation.shape, strict=True) if size != 1)
    terms, shapes = tuple(x.labels for x in tensors), tuple(x.value.shape for x in tensors)
    for step in contraction_path(terms, shapes, order, search):
        product, *factors = (tensors[i] for i in step)
        tensors = [x for i, x in enumerate(tensors) if i not in step]
        for done, factor in enumerate(factors, 1):
            waiting = tensors + factors[done:]
            kept = {*order, *(label for x in waiting for label in x.labels)}
            product = _multiply(product, factor, kept, () if waiting else order)
        tensors.append(product)
    result = tensors[0].summed_down_to(order).arranged(order)
    return p.cast(p.reshape(result, equation.shape or (1,)), dtype)


def _numbered(count: int, prefix: str = "") -> list[str]:
    return [f"{prefix}{i}" for i in range(-count, 0)]


@operator("einsum")
def einsum(
    *operands: Value, subscripts: str, optimize: Search = "auto", num_args: int | None = None
) -> Value:
    """The sum of products that `subscripts` describes."""
    check_count(operands, num_args)
    equation = read_equation(subscripts, tuple(x.shape for x in operands))
    return _contract(operands, equation, optimize)


def _term_of(sublist: Any) -> str:
    def spelled(item: Any) -> str:
        if item is Ellipsis:
            return "..."
        if not isinstance(item, numbers.Integral) or int(item) not in range(len(LETTERS)):
            raise OperandError(f"a subscript must be ... or from 0 to 51, got {item!r:.200}")
        return LETTERS[int(item)]

    if not isinstance(sublist, list | tuple | range):
        raise OperandError("give subscripts such as 'ij,jk->ik' first, or a list after each array")
    return "".join(map(spelled, sublist))


def _from_sublists(args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """NumPy's other form: each operand before a list of numbers, then perhaps the result's."""
    subscripts = ",".join(map(_term_of, args[1::2]))
    if len(args) % 2:
        subscripts += "->" + _term_of(args[-1])
    return subscripts, args[:-1:2]


@frontend("einsum")
def make_einsum(call: Call, *args: Any, optimize: Any = True, **options: Any) -> Any:
    """einsum(subscripts, *operands), as in NumPy: `einsum("bij,bjk->bik", a, b)`.

    opt_einsum orders the products. `optimize` may be "greedy", "optimal", or False to go from
    left to right.
    """
    try:
        is_text = bool(args) and isinstance(args[0], str)
        subscripts, operands = (args[0], args[1:]) if is_text else _from_sublists(args)
        if len(operands) == 1 and isinstance(operands[0], list | tuple):
            operands = operands[0]
        split_subscripts(subscripts, len(operands))  # A symbol would not notice until it is bound.
    except OperandError as reason:
        raise refusal("einsum", str(reason)) from None
    if isinstance(optimize, bool):
        optimize = "auto" if optimize else "none"
    return call("einsum", *operands, subscripts=subscripts, optimize=optimize, **options)


@operator("tensordot")
def tensordot(a: Value, b: Value, a_axes: tuple[int, ...], b_axes: tuple[int, ...]) -> Value:
    """Sums over each of `a_axes` together with its partner in `b_axes`."""
    if len(a_axes) != len(b_axes):
        raise OperandError(f"axes {a_axes} of a and {b_axes} of b must be equally many")
    first, second = _numbered(a.ndim, "a"), _numbered(b.ndim, "b")
    for i, j in zip(axes_of(a_axes, a.ndim), axes_of(b_axes, b.ndim), strict=True):
        if a.shape[i] != b.shape[j]:
            raise OperandError(
                f"axis {i} of a has size {a.shape[i]}, but axis {j} of b, which is summed with "
                f"it, has size {b.shape[j]}"
            )
        second[j] = first[i]
    labels = first + second
    free = {x: n for x, n in zip(labels, a.shape + b.shape, strict=True) if labels.count(x) == 1}
    return _contract((a, b), Equation((tuple(first), tuple(second)), (*free,), (*free.values(),)))


@frontend("tensordot")
def make_tensordot(call: Call, a: Any, b: Any, axes: Any = 2, **options: Any) -> Any:
    """Sums over the last `axes` axes of `a` and the first of `b`, or over a pair of lists of axes.

    The result has the other axes of `a`, and then those of `b`.
    """
    if isinstance(axes, numbers.Integral) and 0 <= int(axes) <= 64:
        axes = range(-int(axes), 0), range(int(axes))
    pair = list(axes) if isinstance(axes, Iterable) else []
    if len(pair) != 2:
        raise refusal(
            "tensordot", f"axes must be a count of axes, or (axes of a, axes of b), got {axes!r}"
        )
    return call("tensordot", a, b, a_axes=pair[0], b_axes=pair[1], **options)


@operator("matmul")
def matmul(a: Value, b: Value) -> Value:
    """The products of the matrices in the last two axes. The other axes broadcast.

    A vector counts as one row if it comes first and as one column if second, as in NumPy.
    """
    depth = b.shape[-min(b.ndim, 2)]
    if a.shape[-1] != depth:
        raise OperandError(f"the axes to sum over have sizes {a.shape[-1]} and {depth}")
    batches = a.shape[:-2], b.shape[:-2]
    if any(m != n and 1 not in (m, n) for m, n in zip(*map(reversed, batches), strict=False)):
        raise OperandError(f"the batch axes {batches[0]} and {batches[1]} do not broadcast")
    row, column = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return einsum(a, b, subscripts=f"...{row}j,...j{column}->...{row}{column}")


@operator("outer")
def outer(a: Value, b: Value) -> Value:
    """The product of each element of `a` with each of `b`, as a matrix. Both are flattened."""
    return tensordot(p.reshape(a, (a.size,)), p.reshape(b, (b.size,)), (), ())


@operator("trace", methods=["trace"])
def trace(data: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The sum along the diagonal of two axes that lies `offset` above the main one."""
    check_rank(data.shape, 2)
    return einsum(diag(data, offset, axis1, axis2), subscripts="...i->...")

"""Random choices among categories, and random orders."""

import math
from typing import Any

import numpy as np

from hybrid.core import primitives as p
from hybrid.core import random
from hybrid.core.context import Context, current_context
from hybrid.core.dtypes import FLOAT64, INT64, DType
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import check_float, check_positive
from hybrid.ops.creation import new_shape
from hybrid.ops.indexing import take_along
from hybrid.ops.ordering import check_holds_indices, count_up_to
from hybrid.ops.precision import in_floats
from hybrid.ops.registry import Call, frontend, operator

_INT32: DType = np.dtype("int32")


@operator("_shuffle", "shuffle")
def shuffle(data: Value) -> Value:
    """The slices along the first axis, in a random order."""
    return take_along(data, p.argsort(random.bits(data.shape[:1], data.ctx), 0), 0)


@frontend("random.shuffle")
def draw_shuffle(call: Call, data: Any, **options: Any) -> Any:
    """The slices along the first axis, in a random order."""
    return call("_shuffle", data, **options)


@operator("_sample_multinomial", "sample_multinomial", outputs=lambda get_prob, **_: 1 + get_prob)
def multinomial(
    data: Value, shape: tuple[int, ...] = (), get_prob: bool = False, dtype: DType = _INT32
) -> list[Value]:
    """Indices into the last axis, drawn in proportion to its elements: `shape` for each row.

    `get_prob` adds the logarithm of each drawn element, which has a gradient.
    """
    check_float(data.dtype)
    *batch, size = data.shape
    check_holds_indices(dtype, size)
    each = new_shape(shape) if shape else ()
    weights = p.reshape(data, (math.prod(batch), size))
    running = p.cumsum(p.cast(weights, FLOAT64), 1)
    total = p.reduce("max", running, (1,))
    marks = random.uniform((math.prod(batch), math.prod(each)), FLOAT64, data.ctx) * total
    chosen = p.minimum(count_up_to(running, marks), size - 1)
    results = [p.cast(chosen, dtype)]
    if get_prob:
        results.append(in_floats(p.log)(p.gather(weights, chosen, 1)))
    return [p.reshape(x, (*batch, *each) or (1,)) for x in results]


@frontend("random.multinomial")
def draw_multinomial(
    call: Call,
    data: Any,
    shape: Any = None,
    get_prob: bool = False,
    out: Any = None,
    dtype: Any = "int32",
    **options: Any,
) -> Any:
    """Indices into the last axis of `data`, drawn in proportion to its elements."""
    return call("_sample_multinomial", data, shape, get_prob, dtype, out=out, **options)


@operator("_sample_unique_zipfian", outputs=lambda **_: 2)
def unique_zipfian(range_max: int, shape: tuple[int, ...]) -> list[Value]:
    """Rows of distinct log-uniform classes below `range_max`, and how many draws each row took.

    Each class arrives as a Poisson process at the rate of its chance. A row holds the first to
    arrive, and its other draws are their repeats until the last of them came.
    """
    check_positive(range_max=range_max)
    if len(shape) != 2 or not 1 <= shape[1] <= range_max or shape[0] < 0:
        raise OperandError(f"shape must be (rows, 1 to {range_max} classes), got {shape}")
    (rows, count), ctx = shape, current_context()
    classes = p.reshape(p.cast(p.iota(range_max, ctx), FLOAT64), (1, range_max))
    chances = p.log1p(1 / (classes + 1)) / math.log(range_max + 1)
    arrivals = -p.log1p(-random.uniform((rows, range_max), FLOAT64, ctx)) / chances
    chosen = p.argsort(arrivals, 1, keep=count)
    times = p.gather(arrivals, chosen, 1)
    exposure = (p.reduce("max", times, (1,)) - times) * p.gather(chances, chosen, 1)
    repeats = random.poisson(p.reshape(p.reduce("sum", exposure, (1,)), (rows,)))
    return [chosen, p.cast(repeats, INT64) + count]


@frontend("contrib.rand_zipfian")
def rand_zipfian(
    call: Call, true_classes: Any, num_sampled: int, range_max: int, ctx: Context | None = None
) -> tuple[Any, Any, Any]:
    """Log-uniform classes below `range_max`, and expected counts of the true and of the drawn."""
    span = math.log(range_max + 1)

    def expected(classes: Any) -> Any:
        return call("log1p", 1 / (call("Cast", classes, "float64") + 1)) * (num_sampled / span)

    exponents = call("_random_uniform", 0, span, num_sampled, ctx, "float64")
    drawn = call("Cast", call("expm1", exponents), "int64") % range_max
    return drawn, expected(true_classes), expected(drawn)

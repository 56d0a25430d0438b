"""Fourier transforms, sketches, histograms and comparisons of whole arrays."""

import math
from typing import Any

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.dtypes import FLOAT64, INT64
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import check_positive, check_rank, check_same_shape
from hybrid.ops.creation import linspace
from hybrid.ops.methods import Methods
from hybrid.ops.ordering import count_up_to
from hybrid.ops.precision import widen, widen_floats
from hybrid.ops.registry import Call, frontend, operator


@operator("_contrib_fft", hints=["compute_size"])
def fft(data: Value) -> Value:
    """The Fourier transform of the last axis, with real and imaginary parts interleaved."""
    *batch, size = data.shape
    (x,) = widen_floats(data)
    pairs = p.spectrum(p.reshape(x, (math.prod(batch), size)))
    return p.cast(p.reshape(pairs, (*batch, 2 * size)), data.dtype)


@operator("_contrib_ifft", hints=["compute_size"])
def ifft(data: Value) -> Value:
    """The real part of the inverse of `fft`, not normalised: it gives the signal times its size."""
    *batch, size = data.shape
    if size % 2:
        raise OperandError(f"the last axis holds pairs, so its size cannot be {size}")
    (z,) = widen_floats(data)
    signal = p.synthesis(p.reshape(z, (math.prod(batch), size // 2, 2)))
    return p.cast(p.reshape(signal, (*batch, size // 2)), data.dtype)


@operator("_contrib_count_sketch", hints=["processing_batch_size"])
def count_sketch(data: Value, h: Value, s: Value, out_dim: int) -> Value:
    """Adds element `i` of the last axis, times the sign `s[i]`, into place `h[i]` of `out_dim`."""
    check_positive(out_dim=out_dim)
    size = data.shape[-1]
    if h.size != size or s.size != size:
        raise OperandError(f"h and s must each hold {size} numbers")
    row = (1,) * (data.ndim - 1) + (size,)
    places = p.checked_index(p.reshape(h, row), out_dim, "count_sketch")
    return p.scatter_add(data * p.stop_gradient(p.reshape(s, row)), places, data.ndim - 1, out_dim)


def _bins_in_use(bin_cnt: int | None, **_: Any) -> list[str]:
    return ["bins"] if bin_cnt is None else []


def _even_edges(like: Value, count: int, span: tuple[float, ...] | None) -> Value:
    check_positive(bin_cnt=count)
    if span is None or len(span) != 2 or not -math.inf < span[0] <= span[1] < math.inf:
        raise OperandError(f"range must be a finite (lowest, highest), got {span}")
    margin = 0.5 if span[0] == span[1] else 0
    return linspace(span[0] - margin, span[1] + margin, count + 1, ctx=like.ctx, dtype=like.dtype)


@operator("_histogram", uses=_bins_in_use, outputs=lambda **_: 2)
def histogram(
    data: Value,
    bins: Value | None = None,
    bin_cnt: int | None = None,
    range: tuple[float, ...] | None = None,
) -> list[Value]:
    """How many elements lie in each bin, and the edges. The last bin includes its upper edge."""
    edges = _even_edges(data, bin_cnt or 0, range) if bins is None else bins
    check_rank(edges.shape, 1, 1)
    if edges.size < 2:
        raise OperandError("bins must hold at least two edges")
    count = edges.size - 1
    x, limits = (p.reshape(p.cast(v, FLOAT64), (1, v.size)) for v in (data, edges))
    lowest, highest = (p.reduce(how, limits, (1,)) for how in ("min", "max"))
    inside = p.cast((lowest <= x) & (x <= highest), INT64)
    totals = p.scatter_add(inside, count_up_to(limits, x) - 1, 1, count)
    return [p.reshape(totals, (count,)), p.stop_gradient(edges)]


@frontend("histogram")
def make_histogram(call: Call, a: Any, bins: Any = 10, range: Any = None, **options: Any) -> Any:
    """The counts and the edges of `bins`: an array of edges, or a number of equal bins in `range`.

    Without a range those span the data, and both results are float32, as in MXNet.
    """
    if isinstance(bins, Methods):
        return call("_histogram", a, bins, **options)
    if range is not None:
        return call("_histogram", a, bin_cnt=bins, range=range, **options)
    a = call("Cast", a, dtype="float64")
    lowest, highest = call("min", a), call("max", a)
    margin = (lowest == highest) / 2
    lowest, highest = lowest - margin, highest + margin
    places = call("_contrib_arange_like", call("tile", lowest, reps=bins + 1))
    edges = call(
        "where", places == bins, highest + places * 0, lowest + places * (highest - lowest) / bins
    )
    results = call("_histogram", a, edges, **options)
    return [call("Cast", results[i], dtype="float32") for i in (0, 1)]


@operator("_contrib_allclose")
def allclose(
    a: Value, b: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> Value:
    """One uint8: whether |a - b| <= atol + rtol * |b| everywhere."""
    check_same_shape(a, b)
    a, b = widen(a), widen(b)
    size = p.absolute(b)
    close = p.equal(a, b) | ((p.absolute(a - b) <= size * rtol + atol) & (size < math.inf))
    if equal_nan:
        close = close | (p.not_equal(a, a) & p.not_equal(b, b))
    agreeing = p.reduce("sum", p.reshape(p.cast(close, INT64), (a.size,)), (0,))
    return p.cast(p.equal(agreeing, a.size), np.dtype("uint8"))

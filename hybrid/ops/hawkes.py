"""The likelihood of events under independent Hawkes processes."""

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops.checks import check_rank
from hybrid.ops.creation import positions
from hybrid.ops.precision import widen_floats
from hybrid.ops.registry import operator


@operator("_contrib_hawkesll", outputs=lambda **_: 2)
def hawkes_log_likelihood(
    lda: Value,
    alpha: Value,
    beta: Value,
    state: Value,
    lags: Value,
    marks: Value,
    valid_length: Value,
    max_time: Value,
) -> list[Value]:
    """Each row's log likelihood over (0, max_time], and each process's memory at the end.

    Process k has intensity lda + alpha * beta * memory. Its memory starts at `state`, decays at
    rate beta, and rises by 1 at each event marked k. Every pair of events in a row is compared.
    """
    check_rank(lda.shape, 2, 2)
    check_rank(lags.shape, 2, 2)
    (rows, kinds), events, dtype = lda.shape, lags.shape[1], lda.dtype
    given = [x.shape for x in (alpha, beta, state, lags, marks, valid_length, max_time)]
    if given != [(kinds,), (kinds,), lda.shape, (rows, events), (rows, events), (rows,), (rows,)]:
        raise OperandError("expected shapes (N, K), (K,), (K,), (N, K), (N, T), (N, T), (N,), (N,)")
    lda, alpha, beta, state, lags, end = widen_floats(lda, alpha, beta, state, lags, max_time)
    alpha, beta = (p.reshape(x, (1, kinds)) for x in (alpha, beta))
    end = p.reshape(end, (rows, 1))
    valid = positions(lags.shape, 1, lags.ctx) < p.reshape(p.cast(valid_length, INT64), (rows, 1))
    marks = p.checked_index(p.where(valid, marks, 0), kinds, "hawkesll")
    times = p.cumsum(p.where(valid, lags, 0), 1)
    base, branching, decay, start = (p.gather(x, marks, 1) for x in (lda, alpha, beta, state))

    def later(x: Value) -> Value:
        return p.reshape(x, (rows, events, 1))

    def earlier(x: Value) -> Value:
        return p.reshape(x, (rows, 1, events))

    gaps = later(times) - earlier(times)
    excites = (p.diagonal_numbers(gaps) < 0) & p.equal(later(marks), earlier(marks))
    traces = p.where(excites, p.exp(-later(decay) * p.where(excites, gaps, 0)), 0)
    memory = start * p.exp(-decay * times) + p.reshape(p.reduce("sum", traces, (2,)), lags.shape)
    logarithms = p.log(p.where(valid, base + branching * decay * memory, 1))

    remaining = p.where(valid, p.exp(-decay * (end - times)), 0)
    final = state * p.exp(-beta * end) + p.scatter_add(remaining, marks, 1, kinds)
    counts = p.scatter_add(p.cast(valid, lags.dtype), marks, 1, kinds)
    expected = lda * end + alpha * (state + counts - final)
    total = p.reduce("sum", logarithms, (1,)) - p.reduce("sum", expected, (1,))
    return [p.cast(p.reshape(total, (rows,)), dtype), p.cast(final, dtype)]

"""The RNN operator as ONNX's LSTM, GRU and RNN, which take sequences of any length."""

import math
from typing import Any

from hybrid.core.dtypes import FLOAT32
from hybrid.onnx._exporting.draft import INT32, Draft, Tensor
from hybrid.onnx._exporting.layers import layer, shape_of
from hybrid.onnx._exporting.tracing import Call
from hybrid.ops.recurrent import Stack

# ONNX's operator, and which of our gates each of its gates is.
_MODES = {
    "lstm": ("LSTM", [0, 3, 1, 2]),
    "gru": ("GRU", [1, 0, 2]),
    "rnn_relu": ("RNN", [0]),
    "rnn_tanh": ("RNN", [0]),
}


def _unpacked(d: Draft, vector: Tensor, stack: Stack, inputs: int) -> dict[str, Tensor]:
    """Each weight and bias with its gates in ONNX's order, and a first axis for the direction."""
    order, pieces, start = _MODES[stack.mode][1], {}, 0
    for piece in stack.packed(inputs):
        stop = start + math.prod(piece.shape)
        gates = d.reshape(d.take_slice(vector, {0: slice(start, stop)}), (len(order), -1))
        pieces[piece.name] = d.reshape(d.add("Gather", gates, order), (1, *piece.shape))
        start = stop
    return pieces


@layer("RNN")
def rnn(
    d: Draft,
    call: Call,
    data: Tensor,
    vector: Tensor,
    state: Tensor,
    cell: Tensor | None,
    lengths: Tensor | None,
    **a: Any,
) -> list[Tensor] | None:
    if a["projection_size"] or a["lstm_state_clip_min"] is not None or call.is_training:
        return None
    stack = Stack(a["mode"], a["state_size"], a["num_layers"], a["bidirectional"])
    operator, count = _MODES[stack.mode][0], len(stack.directions)
    options: dict[str, Any] = {"direction": "bidirectional" if count == 2 else "forward"}
    if stack.mode == "gru":
        options["linear_before_reset"] = 1
    elif stack.mode == "rnn_relu":
        options["activations"] = ["Relu"] * count
    pieces = _unpacked(d, d.cast(vector, FLOAT32), stack, shape_of(call)[2])
    shape = stack.state_shapes(shape_of(call)[1])[0]
    states = [
        d.cast(given, FLOAT32) if shape_of(call, i) == shape else d.full(shape, 0, FLOAT32)
        for i, given in enumerate((state, cell), 2)
        if given is not None
    ]
    lengths = lengths and d.cast(lengths, INT32)
    x, lasts = d.cast(data, FLOAT32), []
    for level in range(stack.layers):
        weight, recurrent, *biases = (
            d.add("Concat", *(pieces[f"{way}{level}_{role}"] for way in stack.directions), axis=0)
            for role in ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")
        )
        firsts = [d.take_slice(s, {0: slice(level * count, (level + 1) * count)}) for s in states]
        inputs = [x, weight, recurrent, d.add("Concat", *biases, axis=1), lengths, *firsts]
        dtypes = [FLOAT32] * (1 + len(states))
        y, *last = d.step(operator, inputs, dtypes, hidden_size=stack.hidden, **options)
        x = d.add("Reshape", d.add("Transpose", y, perm=(0, 2, 1, 3)), [0, 0, count * stack.hidden])
        lasts.append(last)
    results = [x, *(d.add("Concat", *kind, axis=0) for kind in zip(*lasts, strict=True))]
    return [d.cast(result, data.dtype) for result in results[: len(call.outputs)]]

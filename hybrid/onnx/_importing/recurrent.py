"""ONNX's recurrent layers."""

from collections.abc import Mapping
from typing import Any, Literal

from hybrid.onnx._importing.rules import rule
from hybrid.onnx._importing.tensors import F, Tensor, along

# Which of ONNX's gates each of MXNet's is.
_GATE_ORDERS = {"lstm": [0, 2, 3, 1], "gru": [1, 0, 2], "rnn_tanh": [0], "rnn_relu": [0]}
Direction = Literal["forward", "bidirectional"]


def _recur(
    mode: str,
    x: Tensor,
    weights: tuple[Tensor, Tensor],
    bias: Tensor | None,
    lengths: Tensor | None,
    firsts: list[Tensor | None],
) -> tuple[Tensor, ...]:
    """One layer of MXNet's RNN, which has its weights in one vector."""
    order, (directions, rows, hidden) = _GATE_ORDERS[mode], weights[1].shape

    def reordered(array: Any) -> list[Any]:
        gates = F.reshape(array, (len(order), -1))
        return [F.reshape(along(gates, 0, slice(i, i + 1)), -1) for i in order]

    biases = F.zeros((directions, 2 * rows), dtype=x.dtype) if bias is None else bias.array
    pieces = [along(w.array, 0, slice(i, i + 1)) for i in range(directions) for w in weights]
    pieces += F.split(F.reshape(biases, -1), 2 * directions, 0)
    vector = F.concat(*(gate for piece in pieces for gate in reordered(piece)), dim=0)
    zeros = F.broadcast_axis(F.zeros_like(x.array[:1, :, :1]), (0, 2), (directions, hidden))
    states = dict(
        zip(("state", "state_cell"), (s.array if s else zeros for s in firsts), strict=False)
    )
    y, *lasts = F.RNN(
        *(x.array, vector),
        **states | ({} if lengths is None else {"sequence_length": lengths.array}),
        state_size=hidden,
        num_layers=1,
        bidirectional=directions == 2,
        mode=mode,
        state_outputs=True,
        use_sequence_length=lengths is not None,
    )
    return tuple(map(Tensor, (F.swapaxes(F.reshape(y, (0, 0, directions, hidden)), 1, 2), *lasts)))


def _only_activations(*choices: list[str]) -> Any:
    def check(inputs: list[str], attributes: Mapping[str, Any]) -> str | None:
        given = attributes.get("activations")
        is_known = given is None or any(given in (choice, choice * 2) for choice in choices)
        return None if is_known else f"with activations={given}"

    return check


@rule("LSTM", outputs=3, weights=(1, 2, 3), check=_only_activations(["Sigmoid", "Tanh", "Tanh"]))
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    state: Tensor | None = None,
    cell: Tensor | None = None,
    *,
    activations: list[str] | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
    layout: Literal[0] = 0,
) -> tuple[Tensor, ...]:
    return _recur("lstm", x, (w, r), bias, lengths, [state, cell])


@rule("GRU", outputs=2, weights=(1, 2, 3), check=_only_activations(["Sigmoid", "Tanh"]))
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    state: Tensor | None = None,
    *,
    activations: list[str] | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Literal[0] = 0,
    linear_before_reset: Literal[1],
) -> tuple[Tensor, ...]:
    return _recur("gru", x, (w, r), bias, lengths, [state])


@rule("RNN", outputs=2, weights=(1, 2, 3), check=_only_activations(["Tanh"], ["Relu"]))
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    state: Tensor | None = None,
    *,
    activations: list[str] | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Literal[0] = 0,
) -> tuple[Tensor, ...]:
    mode = "rnn_relu" if activations and activations[0] == "Relu" else "rnn_tanh"
    return _recur(mode, x, (w, r), bias, lengths, [state])

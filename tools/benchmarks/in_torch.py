"""Running a network's operator graph in PyTorch, as a peer. It knows the common vision layers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from hybrid import symbol as sym
from hybrid.nn import SymbolBlock


def _convolution(x: Any, w: Any, b: Any = None, **a: Any) -> Any:
    spacing = {"stride": a["stride"] or 1, "padding": a["pad"] or 0, "dilation": a["dilate"] or 1}
    return functional.conv2d(x, w, b, groups=a["num_group"], **spacing)


def _deconvolution(x: Any, w: Any, b: Any = None, **a: Any) -> Any:
    spacing = a["stride"] or 1, a["pad"] or 0, a["adj"] or 0
    return functional.conv_transpose2d(x, w, b, *spacing, groups=a["num_group"])


def _batch_norm(x: Any, gamma: Any, beta: Any, mean: Any, variance: Any, **a: Any) -> Any:
    training = torch.is_grad_enabled()
    return functional.batch_norm(x, mean, variance, gamma, beta, training, 0.1, a["eps"])


def _pooling(x: Any, **a: Any) -> Any:
    pool = functional.max_pool2d if a["pool_type"] == "max" else functional.avg_pool2d
    if a["global_pool"]:
        return pool(x, x.shape[2:])
    rounds_up = a["pooling_convention"] == "full"
    return pool(x, a["kernel"], a["stride"] or 1, a["pad"] or 0, ceil_mode=rounds_up)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Convolution": _convolution,
    "Deconvolution": _deconvolution,
    "BatchNorm": _batch_norm,
    "Pooling": _pooling,
    "FullyConnected": lambda x, w, b=None, **a: functional.linear(x.flatten(1), w, b),
    "Activation": lambda x, **a: getattr(torch, a["act_type"])(x),
    "LeakyReLU": lambda x, **a: functional.leaky_relu(x, a["slope"]),
    "UpSampling": lambda x, **a: functional.interpolate(x, scale_factor=a["scale"]),
    "clip": lambda x, **a: functional.hardtanh(x, a["a_min"], a["a_max"]),
    "Dropout": lambda x, **a: functional.dropout(x, a["p"], torch.is_grad_enabled()),
    "Concat": lambda *parts, **a: torch.cat(parts, a["dim"]),
    "Flatten": lambda x: x.flatten(1),
    "elemwise_add": torch.add,
    "broadcast_add": torch.add,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
}


def torch_step(
    graph: sym.Symbol, net: SymbolBlock, image: Any, train: bool
) -> Callable[[], object]:
    """One prediction or one step of SGD, channels last. NotImplementedError names what it lacks."""
    nodes = graph._nodes()
    if lacking := {node.kind for node in nodes if node.operator} - set(_OPERATORS):
        raise NotImplementedError(", ".join(sorted(lacking)))

    def tensor(array: Any) -> Any:
        copied = torch.tensor(array.asnumpy())
        return copied.to(memory_format=torch.channels_last) if copied.ndim == 4 else copied

    given = {"data": tensor(image)} | {
        name: tensor(parameter.data()).requires_grad_(parameter.grad_req != "null")
        for name, parameter in net.collect_params().items()
    }
    optimizer = torch.optim.SGD([x for x in given.values() if x.requires_grad], 1e-4, 0.9)
    last_user = {source: node for node in nodes for source, _ in node.inputs}
    heads = [node for node, _ in graph._entries]

    def forward() -> Sequence[Any]:
        values = {}
        for node in nodes:
            if node.operator is None:
                values[node] = given[node.name]
                continue
            attributes = node.operator.signature.defaults | node.attributes
            values[node] = _OPERATORS[node.kind](*[values[x] for x, _ in node.inputs], **attributes)
            for source, _ in node.inputs:
                if last_user[source] is node and source not in heads:
                    values.pop(source, None)
        return [values[node] for node in heads]

    def step() -> None:
        with torch.set_grad_enabled(train):
            outputs = forward()
        if train:
            optimizer.zero_grad()
            sum(y.square().mean() for y in outputs).backward()
            optimizer.step()

    return step

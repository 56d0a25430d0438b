"""Operators that ONNX has whole. Runtimes know them better than the primitives behind them.

A rule gets the draft, the call, and the operator's inputs and attributes. It gives None, before it
has added anything, to leave the call to its primitives.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from hybrid.core.dtypes import FLOAT32, FLOAT64, INT64, is_float
from hybrid.core.value import Shape
from hybrid.onnx._exporting.draft import Draft, Tensor, constant
from hybrid.onnx._exporting.tracing import Call

Rule: TypeAlias = Callable[..., Tensor | Sequence[Tensor] | None]
_Rule = TypeVar("_Rule", bound=Rule)
LAYERS: dict[str, Rule] = {}
_SELU = {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}


def layer(*operators: str, any_type: bool = False) -> Callable[[_Rule], _Rule]:
    """Register a rule. Unless it is for `any_type`, it is for float32 and the narrower floats."""

    def register(rule: _Rule) -> _Rule:
        def guarded(d: Draft, call: Call, *inputs: Any) -> Tensor | Sequence[Tensor] | None:
            dtype = inputs[0].dtype
            if not any_type and (not is_float(dtype) or dtype == FLOAT64):
                return None
            return rule(d, call, *inputs, **call.attributes)

        LAYERS.update(dict.fromkeys(operators, guarded))
        return rule

    return register


def shape_of(call: Call, position: int = 0) -> Shape:
    node = call.inputs[position]
    assert node is not None
    return node.shape


def _window(kernel: Shape, stride: Shape, pad: Shape, dilate: Shape = ()) -> dict[str, Any]:
    given = {"kernel_shape": kernel, "strides": stride, "pads": pad * 2, "dilations": dilate}
    return {name: sizes for name, sizes in given.items() if sizes}


def _is_channels_first(layout: str | None) -> bool:
    return layout is None or layout[1] == "C"


@layer("Convolution", "Deconvolution")
def _convolution(
    d: Draft, call: Call, x: Tensor, weight: Tensor, bias: Tensor | None, **a: Any
) -> Tensor | None:
    if not _is_channels_first(a["layout"]) or any(a.get("target_shape", ())):
        return None
    window = _window(a["kernel"], a["stride"], a["pad"], a["dilate"])
    if a.get("adj"):
        window["output_padding"] = a["adj"]
    operator = "Conv" if call.operator == "Convolution" else "ConvTranspose"
    return d.add(operator, x, weight, bias, group=a["num_group"], **window)


@layer("FullyConnected")
def _dense(
    d: Draft, call: Call, x: Tensor, weight: Tensor, bias: Tensor | None, **a: Any
) -> Tensor:
    rank = len(shape_of(call))
    if rank == 2 or a["flatten"]:
        return d.add("Gemm", x if rank == 2 else d.add("Flatten", x), weight, bias, transB=1)
    y = d.add("MatMul", x, d.add("Transpose", weight, perm=(1, 0)))
    return y if bias is None else d.add("Add", y, bias)


@layer("Pooling")
def _pooling(d: Draft, call: Call, x: Tensor, **a: Any) -> Tensor | None:
    kind = {"max": "MaxPool", "avg": "AveragePool"}.get(a["pool_type"])
    if kind is None or not _is_channels_first(a["layout"]):
        return None
    if a["global_pool"]:
        return d.add(f"Global{kind}", x)
    kernel, rounds_up = a["kernel"], a["pooling_convention"] == "full"
    stride, pad = a["stride"] or (1,) * len(kernel), a["pad"] or (0,) * len(kernel)
    counts_padding = kind == "AveragePool" and any(pad) and a["count_include_pad"] is not False
    if a["pooling_convention"] == "same" or max(a.get("dilate") or (1,)) > 1:
        return None
    # ONNX has no window that lies wholly outside, and runtimes differ on averaging an overhang.
    axes = zip(shape_of(call)[2:], call.outputs[0].shape[2:], kernel, stride, pad, strict=True)
    if (rounds_up and counts_padding) or any(
        margin >= size or (count - 1) * step - margin >= extent
        for extent, count, size, step, margin in axes
    ):
        return None
    options = {"count_include_pad": 1} if counts_padding else {}
    return d.add(kind, x, ceil_mode=int(rounds_up), **_window(kernel, stride, pad), **options)


def _in_float32(d: Draft, operator: str, *inputs: Tensor, **attributes: Any) -> Tensor:
    result = d.add(operator, *(d.cast(x, FLOAT32) for x in inputs), **attributes)
    return d.cast(result, inputs[0].dtype)


@layer("BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm")
def _batch_norm(
    d: Draft, call: Call, x: Tensor, gamma: Tensor, *others: Tensor, **a: Any
) -> Tensor | None:
    shape = shape_of(call)
    if a["output_mean_var"] or a.get("axis", 1) % len(shape) != 1 or call.is_training:
        return None
    gamma = constant([1] * shape[1], FLOAT32) if a["fix_gamma"] else gamma
    settings = {"epsilon": float(a["eps"]), "momentum": float(a["momentum"])}
    return _in_float32(d, "BatchNormalization", x, gamma, *others, **settings)


@layer("LayerNorm")
def _layer_norm(d: Draft, call: Call, *inputs: Tensor, **a: Any) -> Tensor | None:
    if a["output_mean_var"] or a["axis"] not in (-1, len(shape_of(call)) - 1):
        return None
    return _in_float32(d, "LayerNormalization", *inputs, epsilon=float(a["eps"]))


@layer("InstanceNorm")
def _instance_norm(d: Draft, call: Call, *inputs: Tensor, eps: float) -> Tensor:
    return _in_float32(d, "InstanceNormalization", *inputs, epsilon=float(eps))


@layer("LeakyReLU")
def _rectifier(d: Draft, call: Call, x: Tensor, gamma: Tensor | None, **a: Any) -> Tensor | None:
    match a["act_type"]:
        case "leaky":
            return d.add("LeakyRelu", x, alpha=float(a["slope"]))
        case "elu":
            return d.add("Elu", x, alpha=float(a["slope"]))
        case "selu":
            return d.add("Selu", x, **_SELU)
        case "prelu" if gamma is not None:
            spatial = len(shape_of(call)) - 2
            if len(shape_of(call, 1)) == 1 and spatial > 0:
                gamma = d.add("Unsqueeze", gamma, range(1, spatial + 1))
            return d.add("PRelu", x, gamma)
    return None


@layer("clip")
def _clip(d: Draft, call: Call, x: Tensor, a_min: float, a_max: float) -> Tensor:
    return d.add("Clip", x, a_min, a_max)


@layer("hard_sigmoid")
def _hard_sigmoid(d: Draft, call: Call, x: Tensor, alpha: float, beta: float) -> Tensor:
    return d.add("HardSigmoid", x, alpha=float(alpha), beta=float(beta))


@layer("softmax", "log_softmax")
def _softmax(
    d: Draft, call: Call, x: Tensor, length: Tensor | None = None, **a: Any
) -> Tensor | None:
    if length is not None or a["temperature"] not in (None, 1) or call.outputs[0].dtype != x.dtype:
        return None
    return d.add("Softmax" if call.operator == "softmax" else "LogSoftmax", x, axis=a["axis"])


@layer("SoftmaxOutput")
def _softmax_output(d: Draft, call: Call, x: Tensor, label: Tensor, **a: Any) -> Tensor | None:
    if a["multi_output"] or len(shape_of(call)) == 2:
        return d.add("Softmax", x, axis=1)
    return d.add("Softmax", x, axis=-1) if a["preserve_shape"] else None


@layer("UpSampling")
def _upsampling(d: Draft, call: Call, x: Tensor, *others: Tensor, **a: Any) -> Tensor | None:
    if others:
        return None
    scales = constant([1, 1, a["scale"], a["scale"]], FLOAT32)
    placing = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return d.add("Resize", x, None, scales, mode="nearest", **placing)


@layer("_contrib_BilinearResize2D")
def _bilinear(d: Draft, call: Call, x: Tensor, like: Tensor | None, **a: Any) -> Tensor:
    placing = "align_corners" if a["align_corners"] else "pytorch_half_pixel"
    options = {"mode": "linear", "coordinate_transformation_mode": placing}
    resized = d.add("Resize", d.cast(x, FLOAT32), None, None, call.outputs[0].shape, **options)
    return d.cast(resized, x.dtype)


@layer("Pad", any_type=True)
def _pad(d: Draft, call: Call, x: Tensor, mode: str, pad_width: Shape, **a: Any) -> Tensor:
    filling = a["constant_value"] if mode == "constant" else None
    return d.add("Pad", x, pad_width[::2] + pad_width[1::2], filling, mode=mode)


@layer("slice", any_type=True)
def _slice(d: Draft, call: Call, x: Tensor, begin: Shape, end: Shape, step: Shape) -> Tensor:
    return d.take_slice(x, dict(enumerate(map(slice, begin, end, step or (None,) * len(begin)))))


@layer("slice_axis", any_type=True)
def _slice_axis(d: Draft, call: Call, x: Tensor, axis: int, begin: int, end: int | None) -> Tensor:
    return d.take_slice(x, {axis: slice(begin, end)})


@layer("gather", any_type=True)
def _gather(d: Draft, call: Call, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return d.add("Gather", x, d.cast(indices, INT64), axis=axis)


@layer("gather_nd", any_type=True)
def _gather_nd(d: Draft, call: Call, x: Tensor, indices: Tensor) -> Tensor:
    last_first = (*range(1, len(shape_of(call, 1))), 0)
    return d.add("GatherND", x, d.add("Transpose", d.cast(indices, INT64), perm=last_first))

"""What each operator of a patch classifier becomes on a whole volume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from hybrid import symbol as sym
from hybrid.core.value import Shape
from hybrid.nn.sliding.fields import BATCH, CHANNELS, SPACE, Field
from hybrid.nn.sliding.patch import REDUCTIONS, PatchGraph, options_of, refusal, window_of
from hybrid.symbol import Symbol
from hybrid.symbol.graph import Entry, OpNode, to_networkx
from hybrid.symbol.symbol import outputs_of

# The inputs are fields, and symbols for what does not depend on the patch.
Rule: TypeAlias = Callable[[PatchGraph, OpNode, list[Any]], Field | list[Field]]
_RULES: dict[str, Rule] = {}


def slide(graph: PatchGraph, volume: Field) -> tuple[list[Field], Shape]:
    """The outputs, and the numbers of which the counts of patches must be multiples."""
    fields: dict[Entry, Field] = {graph.patches: volume}
    for node in to_networkx(graph.outputs):
        if not any(entry in fields for entry in node.inputs):
            continue
        inputs = [fields.get(entry) or Symbol([entry]) for entry in node.inputs]
        made = _RULES.get(node.kind, _elementwise)(graph, node, inputs)
        for index, field in enumerate(made if isinstance(made, list) else [made]):
            fields[node, index] = field
    strides = [map(math.prod, zip(*f.levels, strict=True)) for f in fields.values() if f.levels]
    tile = tuple(map(math.lcm, (1,) * volume.rank, *strides))
    return [_prediction(graph, entry, fields.get(entry)) for entry in graph.outputs], tile


def _prediction(graph: PatchGraph, entry: Entry, field: Field | None) -> Field:
    if field is None:
        raise refusal(entry[0], "is an output that does not depend on the patch")
    if not field.is_point and not field.is_flat:
        raise refusal(entry[0], f"gives a patch a map of {field.extents}, and not one prediction")
    return field.unflattened().woven()


def _rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _again(node: OpNode, inputs: Sequence[Any], **changed: Any) -> Symbol:
    """The same operator on other inputs."""
    symbols = [x.data if isinstance(x, Field) else x for x in inputs]
    entries = [symbol._entries[0] for symbol in symbols]
    return outputs_of(OpNode(node.operator, node.name, node.attributes | changed, entries))


def _data_and_weights(node: OpNode, inputs: list[Any]) -> tuple[Field, list[Any]]:
    if any(isinstance(x, Field) for x in inputs[1:]):
        raise refusal(node, "has weights that depend on the patch")
    return inputs[0], inputs[1:]


def _check_layout(node: OpNode, field: Field) -> bool:
    """Whether a windowed operator has its channels last. They must be the field's channels."""
    is_last = (options_of(node)["layout"] or "NC").index("C") > 1
    spatial = range(SPACE, SPACE + field.rank)
    if field.axes != ((BATCH, *spatial, CHANNELS) if is_last else (BATCH, CHANNELS, *spatial)):
        raise refusal(node, "takes other axes for space than the patch has. Check `layout`")
    return is_last


@_rule("Convolution")
def _convolution(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> Field:
    field, (weight, *bias) = _data_and_weights(node, inputs)
    spans, strides = window_of(node)
    if _check_layout(node, field):
        weight = sym.transpose(weight, axes=(0, field.rank + 1, *range(1, field.rank + 1)))
    data = _again(node, [field, weight, *bias], stride=(), layout=None)
    field = replace(field.slid(data, spans), channels=node.attributes["num_filter"])
    return field.thinned(strides)


@_rule("Pooling")
def _pooling(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> Field:
    (field,) = inputs
    _check_layout(node, field)
    is_global = options_of(node)["global_pool"]
    spans, strides = (field.extents, field.extents) if is_global else window_of(node)
    options = {"global_pool": False, "pooling_convention": "valid", "layout": None}
    data = _again(node, [field], kernel=spans, stride=(), pad=(), **options)
    pooled: Field = field.slid(data, spans).thinned(strides)
    if math.prod(graph.shape((node, 0))[1:]) != pooled.channels * math.prod(pooled.extents):
        raise refusal(node, "has a last window that reaches past the patch. Use ceil_mode=False")
    return pooled


@_rule("FullyConnected")
def _dense(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> Field:
    """A convolution with filters as large as the map, or of one tap if it does not flatten."""
    field, (weight, *bias) = _data_and_weights(node, inputs)
    units = node.attributes["num_hidden"]
    axes: tuple[int, ...]
    if options_of(node)["flatten"] or field.is_flat:
        kernel, axes = field.extents, (BATCH, CHANNELS)
    else:
        _check_channel_axis(node, field, -1)
        kernel, axes = (1,) * field.rank, field.axes
    sizes, order = (units, field.channels, *kernel), field.memory_order
    filters = sym.reshape(weight, shape=[sizes[axis] for axis in order])
    filters = sym.transpose(filters, axes=[order.index(axis) for axis in range(len(order))])
    options = {"kernel": kernel, "num_filter": units, "no_bias": not bias, "name": node.name}
    data = sym.Convolution(field.data, filters, *bias, **options)
    return replace(field.slid(data, kernel), channels=units, axes=axes, is_flat=False)


@_rule("Flatten", "Reshape", "squeeze", "expand_dims")
def _reshape(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> Field:
    field: Field = inputs[0]
    before, after = graph.shape(node.inputs[0]), graph.shape((node, 0))
    if after == before:
        return field
    if after[0] == before[0] and len(after) == 2 and not field.is_point:
        return replace(field, is_flat=True)
    field, spatial = field.unflattened(), range(SPACE, SPACE + field.rank)
    sizes = (before[0], field.channels, *field.extents)
    kept = [axis for axis in field.axes if sizes[axis] > 1]
    for count in range(field.rank + 1):  # Axes of one element may come and go.
        for axes in (
            (BATCH, CHANNELS, *spatial[:count]),
            (BATCH, *spatial[:count], CHANNELS),
            (BATCH,),
        ):
            if after == tuple(sizes[a] for a in axes) and kept == [a for a in axes if a in kept]:
                return replace(field, axes=axes)
    raise refusal(node, f"takes {before} to {after}. Only flattening can slide")


@_rule("transpose", "SwapAxis")
def _transpose(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> Field:
    field: Field = inputs[0].unflattened()
    options, axes = options_of(node), list(field.axes)
    if node.kind == "SwapAxis":
        first, second = options["dim1"], options["dim2"]
        axes[first], axes[second] = axes[second], axes[first]
    else:
        axes = [axes[axis] for axis in options["axes"]] or axes[::-1]
    if axes[0] != BATCH:
        raise refusal(node, "moves the batch axis")
    return replace(field, axes=tuple(axes))


@_rule("slice", "slice_axis", "slice_like")
def _crop(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> Field:
    if not isinstance(inputs[0], Field):
        raise refusal(node, "crops a weight to the patch")
    field: Field = inputs[0].unflattened()
    options, before = options_of(node), graph.shape(node.inputs[0])
    begin, step = [None] * len(before), [None] * len(before)
    if node.kind == "slice":
        begin[: len(options["begin"])] = options["begin"]
        step[: len(options["step"])] = options["step"]
    elif node.kind == "slice_axis":
        begin[options["axis"]] = options["begin"]
    taken = [range(n) for n in (before[0], field.channels, *field.extents)]
    for axis, first, by, n in zip(field.axes, begin, step, graph.shape((node, 0)), strict=True):
        taken[axis] = taken[axis][first::by][:n]
    batch, channels, *space = taken
    if batch != range(before[0]) or any(not part or part.step < 0 for part in taken):
        raise refusal(node, "takes a part of the batch, nothing, or an axis backwards")
    if len(channels) < field.channels:
        bounds = [(None, n) for n in (channels.start, channels[-1] + 1, channels.step)]
        field = replace(field, data=sym.slice(field.data, *bounds), channels=len(channels))
    start, reach = zip(*((part[0], part[-1] - part[0] + 1) for part in space), strict=True)
    return field.cropped(start, reach).thinned(tuple(part.step for part in space))


def _check_channel_axis(node: OpNode, field: Field, axis: int) -> None:
    if field.axes[axis] != CHANNELS:
        raise refusal(node, f"works along axis {axis}, which is not the channels")


@_rule(
    *("BatchNorm", "BatchNorm_v1", "_contrib_BatchNormWithReLU", "_contrib_SyncBatchNorm"),
    *("LayerNorm", "softmax", "softmin", "log_softmax", "maxout", "SliceChannel"),
)
def _along_channels(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> list[Field]:
    field, weights = _data_and_weights(node, inputs)
    field, options = field.unflattened(), options_of(node)
    _check_channel_axis(node, field, options.get("axis", 1))
    if any(options.get(key) for key in ("output_mean_var", "use_length", "squeeze_axis")):
        raise refusal(node, "has an option that cannot slide")
    outputs = _again(node, [field, *weights], **({"axis": CHANNELS} if "axis" in options else {}))
    channels = graph.shape((node, 0))[field.axes.index(CHANNELS)]
    return [replace(field, data=data, channels=channels) for data in outputs]


@_rule("SoftmaxActivation")
def _older_softmax(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> Field:
    field: Field = inputs[0].unflattened()
    _check_channel_axis(node, field, 1 if options_of(node)["mode"] == "channel" else -1)
    return replace(field, data=_again(node, [field], mode="channel"))


@_rule("LeakyReLU")
def _leaky(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> Field:
    """A vector of slopes lies along axis 1, where any other operand would lie along the last."""
    if len(inputs) == 1 or len(slopes := graph.shape(node.inputs[1])) > 1:
        return _elementwise(graph, node, inputs)
    field, weights = _data_and_weights(node, inputs)
    if slopes != (1,):
        field = field.unflattened()
        _check_channel_axis(node, field, 1)
    return replace(field, data=_again(node, [field, *weights]))


@_rule(*REDUCTIONS)
def _reduction(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> Field:
    field: Field = inputs[0].unflattened()
    options = options_of(node)
    given = (options["axis"],) if isinstance(options["axis"], int) else options["axis"] or ()
    named = {field.axes[axis] for axis in given}
    reduced = {axis for axis in field.axes if (axis in named) != options.get("exclude", False)}
    if not given or BATCH in reduced:
        raise refusal(node, "reduces over the batch")
    kernel = tuple(n if axis in reduced else 1 for axis, n in enumerate(field.extents, SPACE))
    if max(kernel) > 1:
        if node.kind not in ("sum", "mean", "max"):
            raise refusal(node, "reduces over space, as only sum, mean and max can")
        pool_type = "avg" if node.kind == "mean" else node.kind
        field = field.slid(sym.Pooling(field.data, kernel=kernel, pool_type=pool_type), kernel)
    if CHANNELS in reduced:
        data = getattr(sym, node.kind)(field.data, axis=CHANNELS, keepdims=True)
        field = replace(field, data=data, channels=1)
    elif node.kind.startswith("arg"):
        raise refusal(node, "does not work along the channels")
    kept = tuple(axis for axis in field.axes if options["keepdims"] or axis not in reduced)
    return replace(field, axes=kept)


def _aligned(node: OpNode, fields: list[Field]) -> list[Field]:
    """The operands of one operator, in equal fragments."""
    fields = [field.unflattened() for field in fields]
    if len({(field.extents, field.axes) for field in fields}) > 1:
        raise refusal(node, "combines maps of different sizes")
    if len({field.levels for field in fields}) == 1:
        return fields
    if not fields[0].is_point:
        raise refusal(node, "combines maps that have been through different strides")
    return [field.woven() for field in fields]


@_rule("Concat")
def _concat(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> Field:
    if not all(isinstance(x, Field) for x in inputs):
        raise refusal(node, "joins something that does not depend on the patch")
    _check_channel_axis(node, inputs[0].unflattened(), options_of(node)["dim"])
    fields = _aligned(node, inputs)
    channels = sum(field.channels for field in fields)
    return replace(fields[0], data=_again(node, fields, dim=CHANNELS), channels=channels)


def _elementwise(graph: PatchGraph, node: OpNode, inputs: list[Any]) -> Field:
    result = graph.shape((node, 0))
    is_stretched = len(inputs) == 1 and result != graph.shape(node.inputs[0])
    if is_stretched or not graph.is_elementwise(node):
        raise refusal(node, "cannot slide: it does not treat all places in a patch alike")
    if len(inputs) == 1:
        only: Field = inputs[0]
        return replace(only, data=_again(node, inputs))
    fields = _aligned(node, [x for x in inputs if isinstance(x, Field)])
    field, remaining = fields[0], iter(fields)
    operands = []
    for given, entry in zip(inputs, node.inputs, strict=True):
        if isinstance(given, Field):
            operands.append(next(remaining))
            continue
        sizes = zip(field.axes[::-1], graph.shape(entry)[::-1], strict=False)
        if len(result) > len(field.axes) or any(n > 1 and axis != CHANNELS for axis, n in sizes):
            raise refusal(node, "has an operand that differs from place to place in a patch")
        operands.append(sym.reshape(given, shape=(1, -1) + (1,) * field.rank))
    channels = result[field.axes.index(CHANNELS)] if CHANNELS in field.axes else 1
    return replace(field, data=_again(node, operands), channels=channels)

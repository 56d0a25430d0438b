"""Layers over large vocabularies: HierarchicalSoftmax and FieldPoolingEmbedding."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.parameter import Init


def _check_at_least(least: int, layer: str, **sizes: int | None) -> None:
    for name, size in sizes.items():
        if size is not None and (not isinstance(size, numbers.Integral) or size < least):
            raise ValueError(f"{layer}: {name} must be an integer of {least} or more, got {size!r}")


class HierarchicalSoftmax(HybridBlock):
    """A softmax in two levels: over classes, and over the outputs of a class.

    Output `i` is in class `i // outputs_per_class`. By default that is about the square root of
    `num_outputs`, or else as few as fill at most `num_classes`. The last class may be smaller.

    For `x` of shape `(..., in_units)`, `layer(x)` gives all probabilities, `(..., num_outputs)`.
    `layer(x, target)` gives the target's, `(...)`, and reads only the weights of its class.
    With `log` both give logarithms, which stay finite where a probability would be 0.
    """

    def __init__(
        self,
        num_outputs: int,
        num_classes: int | None = None,
        outputs_per_class: int | None = None,
        log: bool = False,
        dtype: Any = "float32",
        weight_initializer: Init | None = None,
        bias_initializer: Init | None = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        sizes = {"num_classes": num_classes, "outputs_per_class": outputs_per_class}
        _check_at_least(1, "HierarchicalSoftmax", num_outputs=num_outputs, **sizes)
        if outputs_per_class is None:
            outputs_per_class = math.ceil(num_outputs / (num_classes or math.sqrt(num_outputs)))
        classes = math.ceil(num_outputs / outputs_per_class)
        if classes > (num_classes or classes):
            raise ValueError(
                f"HierarchicalSoftmax: {num_classes} classes of {outputs_per_class} cannot hold "
                f"{num_outputs} outputs"
            )
        self.num_outputs, self.num_classes = num_outputs, classes
        self.outputs_per_class, self._log = outputs_per_class, log
        common = {"dtype": dtype, "allow_deferred_init": True}
        weights = {"init": weight_initializer, **common}
        biases = {"init": bias_initializer, **common}
        get = self.params.get
        self.class_weight = get("class_weight", shape=(classes, in_units), **weights)
        self.class_bias = get("class_bias", shape=(classes,), **biases)
        self.output_weight = get("output_weight", shape=(num_outputs, in_units), **weights)
        self.output_bias = get("output_bias", shape=(num_outputs,), **biases)

    def hybrid_forward(self, F: Any, x: Any, target: Any = None, **weights: Any) -> Any:
        return F._internal._hierarchical_softmax(
            x,
            indices=target,
            num_outputs=self.num_outputs,
            outputs_per_class=self.outputs_per_class,
            use_target=target is not None,
            log=self._log,
            name="fwd",
            **weights,
        )

    def __repr__(self) -> str:
        sizes = f"{self.class_weight._size(1)} -> {self.num_outputs}"
        levels = f"{self.num_classes} classes of {self.outputs_per_class}"
        return f"{type(self).__name__}({sizes}, {levels})"


class FieldPoolingEmbedding(HybridBlock):
    """For each field, the mean embedding of the ids in its slots: `(batch, fields, output_dim)`.

    Ids are `(batch, fields, slots)`. If `fields` lists how many slots each field has, they lie side
    by side instead: `(batch, sum(fields))`. An empty slot holds -1, and an empty field gives zeros.

    In training, a field with more than `threshold` ids averages a random contiguous run of them,
    drawn for each call, sample and field. The run is `run_length` long, or else of any length with
    equal chance. A `threshold` of None always averages them all.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        fields: Sequence[int] | None = None,
        threshold: int | None = 5,
        run_length: int | None = None,
        dtype: Any = "float32",
        weight_initializer: Init | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        name = "FieldPoolingEmbedding"
        _check_at_least(1, name, input_dim=input_dim, output_dim=output_dim, run_length=run_length)
        _check_at_least(0, name, threshold=threshold)
        if threshold is None and run_length is not None:
            raise ValueError(f"{name}: run_length needs a threshold, above which runs are drawn")
        if fields is not None:
            if isinstance(fields, numbers.Number) or not len(fields):
                raise ValueError(f"{name}: fields must list each field's slots, got {fields!r}")
            _check_at_least(1, name, **{f"fields[{i}]": slots for i, slots in enumerate(fields)})
            fields = tuple(map(int, fields))
        self._kwargs = {"fields": fields, "threshold": threshold, "run_length": run_length}
        self.weight = self.params.get(
            "weight", shape=(input_dim, output_dim), init=weight_initializer, dtype=dtype
        )

    def hybrid_forward(self, F: Any, ids: Any, weight: Any) -> Any:
        return F._internal._field_pooling_embedding(ids, weight, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        sizes = f"{self.weight._size(0)} -> {self.weight._size(1)}"
        settings = "".join(f", {k}={v}" for k, v in self._kwargs.items() if v is not None)
        return f"{type(self).__name__}({sizes}{settings})"

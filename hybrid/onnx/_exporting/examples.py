"""Working out an export's inputs, and their names and free axes, from what the caller gave."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybrid.core.context import current_context
from hybrid.core.dtypes import DType, as_dtype
from hybrid.core.value import Value
from hybrid.ndarray import NDArray
from hybrid.nn.arguments import Slot, hollow
from hybrid.nn.block import Block
from hybrid.nn.suitable import context_of, float_type_of


def _is_shape(given: Any) -> bool:
    is_sequence = isinstance(given, list | tuple) and bool(given)
    return is_sequence and all(isinstance(n, numbers.Integral) for n in given)


def _default_dtypes(block: Block, count: int) -> list[DType]:
    """Those of the block's last call, or those it declares, or else that of its first weight."""
    example = getattr(getattr(block, "_plans", None), "example", None)
    known = [x.dtype for x in example[1]] if example else getattr(block, "_input_dtypes", ())
    return list(known) if len(known) == count else [float_type_of(block)] * count


def example_call(block: Block, inputs: Any, dtypes: Any) -> tuple[Any, list[Value]]:
    """The arguments and keywords of a call, with a slot for each array, and those arrays' specs."""
    if inputs is None:
        example = getattr(getattr(block, "_plans", None), "example", None)
        if example is None or not example[1]:
            raise ValueError("give example inputs or their shapes, or hybridize and run the block")
        if dtypes is not None:
            raise ValueError("dtypes goes with shapes, and no shapes are given")
        return example[0], list(example[1])
    found: list[Any] = []

    def take(given: Any) -> Any:
        if isinstance(given, NDArray | np.ndarray) or _is_shape(given):
            found.append(given)
            return Slot(len(found) - 1)
        if isinstance(given, dict):
            return {key: take(item) for key, item in given.items()}
        return type(given)(map(take, given)) if type(given) in (list, tuple) else given

    nest = take(inputs)
    if not found:
        raise TypeError(
            f"inputs must be arrays or shapes such as (1, 3, 224, 224), got {inputs!r:.200}"
        )
    if dtypes is None:
        types = _default_dtypes(block, len(found))
    elif not any(map(_is_shape, found)):
        raise ValueError("dtypes goes with shapes, and no shapes are given")
    else:
        types = list(
            map(as_dtype, dtypes if isinstance(dtypes, list | tuple) else [dtypes] * len(found))
        )
    if len(types) != len(found):
        raise ValueError(f"got {len(types)} dtypes for {len(found)} inputs")
    arrays = hollow(found)[1]
    ctx = context_of(block) or (arrays[0].context if arrays else current_context())
    specs = []
    for given, dtype in zip(found, types, strict=True):
        shape = tuple(map(int, given)) if _is_shape(given) else given.shape
        if min(shape, default=0) < 1:
            raise ValueError(f"an example needs axes of positive sizes, got the shape {shape}")
        specs.append(Value(shape, dtype if _is_shape(given) else as_dtype(given.dtype), ctx))
    args = nest if isinstance(nest, list | tuple) else (nest,)
    return (tuple(args), {}), specs


def port_names(given: Any, own: Sequence[str], stem: str, count: int, role: str) -> list[str]:
    """The `given` names, or else the block's `own`, or else MXNet's numbered ones."""
    if given is None:
        if isinstance(own, list | tuple) and len(own) == len(set(own)) == count:
            return list(own)
        return [stem] if count == 1 else [f"{stem}{i}" for i in range(count)]
    names = [given] if isinstance(given, str) else list(given)
    if len(names) != count or not all(name and isinstance(name, str) for name in names):
        raise ValueError(f"{role}_names must be {count} names, got {given!r}")
    return names


def chosen_axes(
    free_axes: Mapping[str, Mapping[int, str]], names: Sequence[str], specs: Sequence[Value]
) -> list[dict[int, str]]:
    if unknown := [name for name in free_axes if name not in names]:
        raise ValueError(f"free_axes names {unknown}, but the inputs are {list(names)}")
    chosen = []
    for name, spec in zip(names, specs, strict=True):
        axes = free_axes.get(name, {})
        if not isinstance(axes, Mapping) or not all(
            axis in range(-spec.ndim, spec.ndim) and label and isinstance(label, str)
            for axis, label in axes.items()
        ):
            raise ValueError(
                f"free_axes[{name!r}] must give names to axes of {spec.shape}, as in "
                f"{{0: 'batch'}}; got {axes!r}"
            )
        chosen.append({axis % spec.ndim: label for axis, label in axes.items()})
    return chosen

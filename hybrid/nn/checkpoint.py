"""Saving and loading a block's parameters. These are methods of Block."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from hybrid.core.context import Context
from hybrid.core.errors import FormatError
from hybrid.formats import params as params_file
from hybrid.formats import weights
from hybrid.ndarray import NDArray
from hybrid.nn.parameter import Parameter

if TYPE_CHECKING:
    from hybrid.nn.block import Block


class CheckpointMismatchError(FormatError, AssertionError):
    """A file's parameters are not a block's. MXNet raises AssertionError for this."""


def save_parameters(
    self: Block, filename: str | os.PathLike[str], deduplicate: bool = False
) -> None:
    """Save parameters under their attribute paths. `deduplicate` saves a shared one once.

    So it is in any case if scopes share it. A name that ends in `.safetensors` gets that format,
    and any other MXNet's `.params`.
    """
    named = self._collect_params_with_prefix()
    if deduplicate:
        named = {name: parameter for parameter, name in {p: n for n, p in named.items()}.items()}
    first = {parameter: name for name, parameter in reversed(named.items())}
    kept = {n: p for n, p in named.items() if len(p._users) < 2 or first[p] == n}
    weights.save(filename, {name: parameter._reduce() for name, parameter in kept.items()})


def save_params(self: Block, filename: str | os.PathLike[str]) -> None:
    """Save parameters under their own names less this block's prefix, as early Gluon did."""
    self.collect_params().save(filename, strip_prefix=self.prefix)


def load_parameters(
    self: Block,
    filename: str | os.PathLike[str],
    ctx: Context | list[Context] | None = None,
    allow_missing: bool = False,
    ignore_extra: bool = False,
    cast_dtype: bool = False,
    dtype_source: str = "current",
) -> None:
    """Load what `save_parameters`, `save_params` or `export` wrote. A failure changes nothing."""
    stored = weights.load(filename)
    if not isinstance(stored, dict):
        if stored:
            raise FormatError(f"{filename} holds a list of arrays, which have no names")
        stored = {}
    _load(self, stored, filename, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)


def load_dict(
    self: Block,
    param_dict: Mapping[str, NDArray],
    ctx: Context | list[Context] | None = None,
    allow_missing: bool = False,
    ignore_extra: bool = False,
    cast_dtype: bool = False,
    dtype_source: str = "current",
) -> None:
    """`load_parameters` for arrays that are already in memory."""
    _load(self, param_dict, "the dict", ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)


def _load(
    self: Block,
    arrays: Mapping[str, NDArray],
    filename: str | os.PathLike[str],
    ctx: Context | list[Context] | None,
    allow_missing: bool,
    ignore_extra: bool,
    cast_dtype: bool,
    dtype_source: str,
) -> None:
    stored = {params_file.without_role(name): array for name, array in arrays.items()}
    by_name = dict(self.collect_params().items())
    namings = [
        self._collect_params_with_prefix(),
        by_name,
        {name.removeprefix(self.prefix): parameter for name, parameter in by_name.items()},
    ]
    named = max(namings, key=lambda naming: len(naming.keys() & stored.keys()))
    found: dict[Parameter, tuple[str, NDArray]] = {
        named[name]: (name, array) for name, array in stored.items() if name in named
    }
    if not allow_missing and (missing := [n for n, p in named.items() if p not in found]):
        raise CheckpointMismatchError(
            f"{filename} lacks {_brief(missing)}; it holds {_brief(stored)}. "
            "Pass allow_missing=True to load the rest"
        )
    if not ignore_extra and (extra := [name for name in stored if name not in named]):
        raise CheckpointMismatchError(
            f"{filename} holds {_brief(extra)}, which this block lacks. "
            "Pass ignore_extra=True to load the rest"
        )
    _check_shared_agree(stored, named, found, filename)
    for parameter, (name, array) in found.items():
        try:
            parameter._check_loadable(array, cast_dtype)
        except (ValueError, AssertionError) as reason:
            raise CheckpointMismatchError(
                f"cannot load '{name}' from {filename}: {reason}"
            ) from None
    for parameter, (_, array) in found.items():
        parameter._load_init(array, ctx, cast_dtype=cast_dtype, dtype_source=dtype_source)


def _check_shared_agree(
    stored: Mapping[str, NDArray],
    named: Mapping[str, Parameter],
    found: Mapping[Parameter, tuple[str, NDArray]],
    filename: str | os.PathLike[str],
) -> None:
    """For what scopes share. With `params=` the last value holds, as it does in MXNet."""
    for name in (name for name in stored if name in named and len(named[name]._users) > 1):
        last, kept = found[named[name]]
        if name != last and not np.array_equal(stored[name].asnumpy(), kept.asnumpy(), True):
            raise CheckpointMismatchError(
                f"{filename} holds different values for '{name}' and '{last}', which are one "
                "shared parameter in this block. Give load_dict() the arrays that it should take"
            )


def _brief(names: Iterable[str]) -> str:
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - 5} more" if len(quoted) > 5 else ""
    return (", ".join(quoted[:5]) or "nothing") + more

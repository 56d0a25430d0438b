"""`mxnet.model`: checkpoints, which are a symbol's JSON and a parameter file for each epoch."""

import logging
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from hybrid.core.context import cpu
from hybrid.core.errors import FormatError
from hybrid.formats import params, symbol_json
from hybrid.formats.atomic import FileName
from hybrid.ndarray import NDArray
from hybrid.symbol import Symbol

__all__ = ["BatchEndParam", "load_checkpoint", "load_params", "save_checkpoint"]

Params: TypeAlias = Mapping[str, NDArray]


class BatchEndParam(NamedTuple):
    """What a callback is given after a batch."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def write_params(fname: FileName, arg_params: Params, aux_params: Params) -> None:
    roles = {"arg": arg_params, "aux": aux_params}
    params.save(
        fname,
        {
            f"{role}:{name}": array.as_in_context(cpu())
            for role, arrays in roles.items()
            for name, array in arrays.items()
        },
    )


def read_params(fname: FileName) -> tuple[Params, Params]:
    stored = params.load(fname) or {}
    if not isinstance(stored, dict):
        raise FormatError(f"{os.fspath(fname)} holds a list of arrays, which have no names")
    roles: dict[str, dict[str, NDArray]] = {"arg": {}, "aux": {}}
    for key, array in stored.items():
        role, colon, name = key.partition(":")
        if not colon or role not in roles:
            raise FormatError(
                f"{os.fspath(fname)} is no checkpoint: {key!r} starts with neither 'arg:' nor "
                "'aux:'. If save_parameters wrote it, load it with Block.load_parameters"
            )
        roles[role][name] = array
    return roles["arg"], roles["aux"]


def save_checkpoint(
    prefix: str,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Params,
    aux_params: Params,
    remove_amp_cast: bool = True,
) -> None:
    """Write `prefix-0001.params` for epoch 1, and `prefix-symbol.json` if there is a symbol."""
    fname = f"{prefix}-{epoch:04d}.params"
    write_params(fname, arg_params, aux_params)
    if symbol is not None:
        symbol_json.save(symbol, f"{prefix}-symbol.json", remove_amp_cast)
    logging.getLogger().info('Saved checkpoint to "%s"', fname)


def load_params(prefix: str, epoch: int) -> tuple[Params, Params]:
    """A checkpoint's parameters and auxiliary states, each by name."""
    return read_params(f"{prefix}-{epoch:04d}.params")


def load_checkpoint(prefix: str, epoch: int) -> tuple[Symbol, Params, Params]:
    """A checkpoint's symbol, parameters and auxiliary states."""
    return symbol_json.load(f"{prefix}-symbol.json"), *load_params(prefix, epoch)

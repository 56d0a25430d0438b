"""The parameters of a block, by their full names."""

from __future__ import annotations

import os
import re
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from types import MappingProxyType
from typing import Any, TypeVar, cast

import numpy as np

from hybrid.core.context import Context
from hybrid.core.dtypes import as_dtype
from hybrid.core.text import first_few
from hybrid.formats import params as params_file
from hybrid.formats import weights
from hybrid.formats.atomic import FileName
from hybrid.ndarray import NDArray
from hybrid.nn import initializer, scopes
from hybrid.nn.optimizer_choice import are_alike, checked_choice
from hybrid.nn.parameter import Constant, Contexts, Init, Parameter, ParameterMismatchError

_Kind = TypeVar("_Kind", bound=Parameter)


class ParameterDict:
    """Makes parameters whose names start with `prefix`, or finds them in `shared`."""

    _is_path = False
    _placed: int | None = None  # When a block made it, with the scopes of that time in its prefix.
    _ignores_scopes = False
    _aliases: Mapping[str, Parameter] = MappingProxyType({})  # By the names of other users.

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: dict[str, Parameter] = {}

    @staticmethod
    def _at(place: scopes.Prefix, shared: ParameterDict | None = None) -> ParameterDict:
        made = ParameterDict(place.text, shared)
        made._is_path, made._placed = place.is_path, next(scopes.clock)
        return made

    @property
    def _place(self) -> scopes.Prefix:
        return scopes.Prefix(self._prefix, self._is_path)

    def __repr__(self) -> str:
        lines = "".join(f"  {param}\n" for param in self.values())
        return f"{self._prefix} (\n{lines})".lstrip()

    def __getitem__(self, key: str) -> Parameter:
        return self._params[key] if key in self._params else self._aliases[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __contains__(self, key: object) -> bool:
        return key in self._params

    def __len__(self) -> int:
        return len(self._params)

    def items(self) -> ItemsView[str, Parameter]:
        return self._params.items()

    def keys(self) -> KeysView[str]:
        return self._params.keys()

    def values(self) -> ValuesView[Parameter]:
        return self._params.values()

    @property
    def prefix(self) -> str:
        return self._prefix

    def get(self, name: str, **kwargs: Any) -> Parameter:
        """The parameter `prefix + name`. A new one is made from `kwargs`; an old one must fit."""
        name = self._full_name(name, declares=bool(kwargs))
        if (param := self._find(name)) is not None:
            _reconcile(param, kwargs)
            return self._hold(name, param)
        if kwargs.get("optimizer") is None:
            kwargs["optimizer"] = scopes.current_optimizer()
        return self._declare(Parameter(name, **kwargs))

    def get_constant(self, name: str, value: Any = None) -> Constant:
        """The constant `prefix + name`. A new one holds `value`; an old one must equal it."""
        name = self._full_name(name, declares=value is not None)
        param = self._find(name)
        if param is None:
            if value is None:
                raise KeyError(f"there is no constant {name!r}; give a value to make one")
            return self._declare(Constant(name, value))
        if not isinstance(param, Constant):
            raise ParameterMismatchError(f"{name!r} exists, but is not a constant")
        if value is not None:
            given = Constant(name, value).value.asnumpy()
            if not np.array_equal(given, param.value.asnumpy(), equal_nan=True):
                raise ParameterMismatchError(f"the constant {name!r} exists with another value")
        return self._hold(name, param)

    def update(self, other: ParameterDict | Mapping[str, Parameter]) -> None:
        """Add the parameters of `other`."""
        for name, param in other.items():
            if self._params.get(name, param) is not param:
                raise ParameterMismatchError(
                    f"two different parameters are named {name!r}. Give their blocks different "
                    "prefixes, or share one parameter with params="
                )
        self._params.update(other.items())
        if isinstance(other, ParameterDict) and other._aliases:
            self._aliases = {**self._aliases, **other._aliases}

    def initialize(
        self,
        init: Init | None = None,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Initialize all. `init`, by default `Uniform()`, serves those with none of their own."""
        default = initializer.create(init or "uniform")
        if verbose:
            default.set_verbosity(True)
        for param in self.values():
            param.initialize(None, ctx, default, force_reinit=force_reinit)

    def zero_grad(self) -> None:
        """Set all gradients to zero."""
        for param in self.values():
            param.zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move all to these contexts."""
        for param in self.values():
            param.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        """Every context that one of them is on."""
        return list(dict.fromkeys(ctx for param in self.values() for ctx in param.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute of all, as in `setattr("grad_req", "null")`."""
        for param in self.values():
            setattr(param, name, value)

    def save(self, filename: FileName, strip_prefix: str = "") -> None:
        """Write all to a `.params` or `.safetensors` file, by name less `strip_prefix`."""
        self._require_prefix(strip_prefix, "strip_prefix")
        arrays = {name.removeprefix(strip_prefix): param._reduce() for name, param in self.items()}
        weights.save(filename, arrays)

    def load(
        self,
        filename: FileName,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """`load_dict` for the contents of a `.params` or `.safetensors` file."""
        saved = weights.load(filename)
        if not isinstance(saved, dict):
            if saved:
                raise ParameterMismatchError(f"the arrays in {os.fspath(filename)} have no names")
            saved = {}
        options = (restore_prefix, filename, cast_dtype, dtype_source)
        self.load_dict(saved, ctx, allow_missing, ignore_extra, *options)

    def load_dict(
        self,
        param_dict: Mapping[str, NDArray],
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: FileName | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Take values by name, with `restore_prefix` put before each. If one is wrong, none."""
        self._require_prefix(restore_prefix, "restore_prefix")
        saved = {
            restore_prefix + params_file.without_role(name): array
            for name, array in param_dict.items()
        }
        try:
            self._check_names(saved, allow_missing, ignore_extra)
            found = [(self[name], array) for name, array in saved.items() if name in self]
            for param, array in found:
                param._check_loadable(array, cast_dtype)
        except ParameterMismatchError as reason:
            source = "the given arrays" if filename is None else os.fspath(filename)
            raise ParameterMismatchError(f"cannot load {source}: {reason}") from None
        for param, array in found:
            param._load_init(array, ctx, cast_dtype, dtype_source)

    def _find(self, name: str) -> Parameter | None:
        holders = [self] if self._shared is None else [self, self._shared]
        return next((x[name] for x in holders if name in x or name in x._aliases), None)

    def _full_name(self, name: str, declares: bool) -> str:
        """A NameScope that began after this dict was made takes the place of its prefix."""
        plain, frame = self._prefix + name, scopes.innermost()
        if frame.opened is None or self._ignores_scopes or (not declares and self._find(plain)):
            return plain
        if self._placed is None:
            return frame.parameters.text + plain
        return frame.parameters.text + name if self._placed < frame.opened else plain

    def _declare(self, wanted: _Kind) -> _Kind:
        name, ledger = wanted.name, scopes.current_ledger()
        if ledger is None or self._ignores_scopes:
            return self._hold(name, wanted)
        return self._hold(name, cast(_Kind, ledger.declare(wanted)))

    def _hold(self, name: str, param: _Kind) -> _Kind:
        if (ledger := scopes.current_ledger()) is not None:
            ledger.note(name)
        if name in param._users and name != param.name:
            self._aliases, name = {**self._aliases, name: param}, param.name
        self._params[name] = param
        return param

    def _matching(self, pattern: str) -> ParameterDict:
        """Those whose name matches, or the name by which a user of a shared one asked for it."""
        found = ParameterDict()
        found._aliases = {name: x for name, x in self._aliases.items() if re.match(pattern, name)}
        also = set(found._aliases.values())
        found._params = {k: x for k, x in self.items() if x in also or re.match(pattern, k)}
        return found

    def _require_prefix(self, prefix: str, argument: str) -> None:
        if others := [name for name in self if not name.startswith(prefix)]:
            raise ValueError(f"{argument} is {prefix!r}, which does not start {first_few(others)}")

    def _check_names(
        self, saved: Mapping[str, NDArray], allow_missing: bool, ignore_extra: bool
    ) -> None:
        missing = [name for name in self if name not in saved]
        if missing and not allow_missing:
            raise ParameterMismatchError(
                f"there is no value for {first_few(missing)}; the names are {first_few(saved)}. "
                "Check the prefixes, or pass allow_missing=True"
            )
        extra = [name for name in saved if name not in self]
        if extra and not ignore_extra:
            raise ParameterMismatchError(
                f"there is no parameter for {first_few(extra)}. Pass ignore_extra=True to skip them"
            )


def _reconcile(param: Parameter, wanted: Mapping[str, Any]) -> None:
    """Complete a shared parameter from a second declaration, which must not contradict it."""
    Parameter(param.name, **wanted)  # Refuses what a first declaration would be refused for.
    for key, value in wanted.items():
        if value is None or key in ("allow_deferred_init", "differentiable", "stype", "grad_stype"):
            continue
        present = getattr(param, key)
        if key == "shape" or present is None:
            setattr(param, key, value)
        elif key == "optimizer" and are_alike(present, checked_choice(value)):
            continue
        elif present != (as_dtype(value) if key == "dtype" else value):
            raise ParameterMismatchError(
                f"cannot share parameter {param.name!r}: its {key} is {present!r}, not {value!r}"
            )

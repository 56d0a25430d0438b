"""Resolving names through the mappings of `ParameterSharing`, and who uses which parameter.

Paths end in a slash, so that `a/` is no prefix of `ab/`.
"""

from __future__ import annotations

import gc
import threading
import warnings
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybrid.core.errors import user_line
from hybrid.core.text import first_few
from hybrid.nn.optimizer_choice import are_alike, describe_choice
from hybrid.nn.parameter import Constant, Parameter, ParameterMismatchError


class SharingError(ParameterMismatchError):
    """A mapping between scopes cannot be followed."""


@dataclass(eq=False)
class Redirect:
    """One entry of a mapping, between whole paths."""

    source: str
    target: str
    text: str  # As the user wrote it.
    line: str
    is_matched: bool = False
    reached: list[Parameter] = field(default_factory=list)


class _Earlier(threading.local):
    """The parameters of scopes that have closed, for as long as something else holds them."""

    def __init__(self) -> None:
        self.named: weakref.WeakValueDictionary[str, Parameter] = weakref.WeakValueDictionary()
        self.built_with: weakref.WeakKeyDictionary[Parameter, frozenset[str]] = (
            weakref.WeakKeyDictionary()
        )


_earlier = _Earlier()


class Ledger:
    """All that is declared until the outermost `NameScope` or `ParameterSharing` ends."""

    def __init__(self) -> None:
        self._active: list[Redirect] = []
        self._ended: list[Redirect] = []
        self._named: dict[str, Parameter] = {}  # By every name on the way to it.
        self._asked: dict[str, None] = {}
        self._scopes: set[str] = set()  # The paths under which something was asked for.
        self._awaited: set[str] = set()  # Made for a user that came before the owner.
        self._borrowed: dict[str, str] = {}  # Taken from an earlier ledger, and for whom.
        self._has_collected = False

    def begin(self, redirects: Sequence[Redirect]) -> None:
        self._active += redirects
        try:
            for redirect in redirects:
                self._follow(redirect.source)
        except SharingError:
            self.drop(redirects)
            raise

    def drop(self, redirects: Sequence[Redirect]) -> None:
        del self._active[len(self._active) - len(redirects) :]

    def end(self, redirects: Sequence[Redirect]) -> None:
        self.drop(redirects)
        self._ended += redirects
        for redirect in redirects:
            if not redirect.is_matched:
                raise self._unmatched(redirect, redirect.source)

    def close(self) -> None:
        """A target may be built after its mapping has ended, so targets are checked last."""
        for redirect in self._ended:
            is_shared = any(len(x._users) > 1 for x in redirect.reached)
            if is_shared or redirect.source.startswith(redirect.target):
                continue
            if redirect.target not in self._scopes:
                raise self._unmatched(redirect, redirect.target)
            if redirect.reached:
                raise SharingError(
                    f"the mapping {redirect.text} at {redirect.line} matches nothing: no parameter "
                    f"under {redirect.source[:-1]!r} has a namesake under {redirect.target[:-1]!r}."
                    f" Layers and params.get() made {first_few(self._asked)}"
                )
        for name, parameter in self._named.items():
            _earlier.named[name] = parameter
            _earlier.built_with.setdefault(parameter, frozenset(parameter._users))

    def note(self, name: str) -> None:
        """Count a request for `name`, however it is served."""
        path = f"{name}/"
        self._asked[name] = None
        self._scopes.update(path[: i + 1] for i, letter in enumerate(path) if letter == "/")
        for redirect in self._active:
            redirect.is_matched |= path.startswith(redirect.source)

    def declare(self, wanted: Parameter) -> Parameter:
        """The parameter that serves a declaration: an existing one, or `wanted` under its name."""
        user = wanted.name
        names, redirects = self._route(user)
        found = self._shared(user, names, redirects) if redirects else self._own(user)
        if user in self._awaited and found is not self._named[user]:
            raise SharingError(
                f"{self._named[user]._users[0]!r} already stands in for {user!r}, which is now "
                f"mapped to {names[-1]!r}. Declare that mapping first (at {user_line()})"
            )
        if found is None:
            found, wanted.name = wanted, names[-1]
            self._awaited.add(wanted.name)
        else:
            _merge(found, wanted)
        found._users += (user,)
        self._awaited.discard(user)
        self._named.update(dict.fromkeys(names, found))
        for redirect in redirects:
            redirect.is_matched = True
            redirect.reached.append(found)
        self.note(user)
        return found

    def _route(self, name: str) -> tuple[list[str], list[Redirect]]:
        paths, redirects = self._follow(f"{name}/")
        if redirects and paths[-1] == redirects[-1].target and name.startswith(paths[-1]):
            raise SharingError(f"{redirects[-1].text} leaves the parameter {name!r} with no name")
        return [path[:-1] for path in paths], redirects

    def _follow(self, path: str) -> tuple[list[str], list[Redirect]]:
        """Apply the longest mapping that fits, and of equal ones the innermost, until none does."""
        paths, taken = [path], list[Redirect]()
        left: dict[Redirect, int] = {}
        while fitting := [x for x in reversed(self._active) if path.startswith(x.source)]:
            redirect = max(fitting, key=lambda x: len(x.source))
            rest = path.removeprefix(redirect.source)
            # Taking one again is progress only on a shorter rest, as in "inner/inner/w".
            if len(rest) >= left.get(redirect, len(rest) + 1):
                steps = " -> ".join(repr(x.removesuffix("/")) for x in paths)
                raise SharingError(f"parameter sharing has a cycle: {steps} (at {user_line()})")
            left[redirect], path = len(rest), redirect.target + rest
            paths.append(path)
            taken.append(redirect)
        return paths, taken

    def _own(self, name: str) -> Parameter | None:
        if name in self._borrowed:
            raise SharingError(
                f"{self._borrowed[name]!r} took {name!r} from a network that was built earlier, "
                "and now that name is built again. Build the target first, or put each network "
                f"in a NameScope of its own (at {user_line()})"
            )
        return self._named[name] if name in self._awaited else None

    def _shared(self, user: str, names: list[str], redirects: list[Redirect]) -> Parameter | None:
        for name in (*names[1:], *({user} & self._awaited)):
            if name in self._named:
                return self._named[name]
        if any(redirect.target in self._scopes for redirect in redirects):
            return None  # The target is being built here, and an earlier one is another network's.
        for name in names[1:]:
            if (found := self._lent(name, user)) is not None:
                self._borrowed[name] = user
                return found
        return None

    def _lent(self, name: str, user: str) -> Parameter | None:
        if name in _earlier.named and not self._has_collected:
            self._has_collected = True
            if _earlier.built_with[_earlier.named[name]] == set(_earlier.named[name]._users):
                gc.collect()  # It may be a discarded network's, which only a cycle keeps alive.
        found = _earlier.named.get(name)
        # One that was built together with this very user belongs to an earlier copy of the network.
        return None if found is None or user in _earlier.built_with[found] else found

    def _unmatched(self, redirect: Redirect, path: str) -> SharingError:
        return SharingError(
            f"the mapping {redirect.text} at {redirect.line} matches nothing: there is no "
            f"parameter under {path[:-1]!r}. Layers and params.get() made {first_few(self._asked)}"
        )


def _merge(present: Parameter, wanted: Parameter) -> None:
    """Complete a parameter from another user's declaration, unless they contradict each other."""
    if (difference := _difference(present, wanted)) is not None:
        raise ParameterMismatchError(
            f"{wanted.name!r} cannot share the parameter of {first_few(present._users)}: it has "
            f"{difference[1]}, but that has {difference[0]} (at {user_line()})"
        )
    if wanted.shape:
        present.shape = wanted.shape
    if present.init is None:
        present.init = wanted.init
    elif wanted.init not in (None, present.init):
        warnings.warn(
            f"{wanted.name!r} shares the parameter of {first_few(present._users)}, and so its "
            f"initializer too, in place of its own (at {user_line()})",
            stacklevel=1,
        )


def _difference(present: Parameter, wanted: Parameter) -> tuple[str, str] | None:
    old, new = present.shape, wanted.shape
    if old and new:
        pairs = zip(old, new, strict=False)
        if len(old) != len(new) or any(a and b and a != b for a, b in pairs):
            return f"the shape {old}", f"the shape {new}"
    # Layers declare no optimizer, so one that was assigned afterwards is no contradiction.
    if not any(are_alike(wanted.optimizer, x) for x in (present.optimizer, present._declared_with)):
        return describe_choice(present.optimizer), describe_choice(wanted.optimizer)
    if present.dtype != wanted.dtype:
        return f"the type {present.dtype}", f"the type {wanted.dtype}"
    for key, default in (("grad_req", "write"), ("lr_mult", 1), ("wd_mult", 1)):
        if getattr(wanted, key) not in (default, getattr(present, key)):
            return f"{key}={getattr(present, key)!r}", f"{key}={getattr(wanted, key)!r}"
    if not np.array_equal(_fixed_value(present), _fixed_value(wanted), equal_nan=True):
        return "another", "one constant value"
    return None


def _fixed_value(parameter: Parameter) -> Any:
    return parameter.value.asnumpy() if isinstance(parameter, Constant) else ()


def explain_sharing(error: Exception, parameters: Iterable[Parameter]) -> None:
    """Name the users in an error, since sizes that were left open clash only in a forward pass."""
    shared = [parameter for parameter in parameters if len(parameter._users) > 1]
    for parameter in [x for x in shared if str(x.shape) in str(error)] or shared[:1]:
        users = first_few(parameter._users)
        error.args = (f"{error}\n  {users} share one parameter, of shape {parameter.shape}",)

"""From a primitive graph to a plan of generated kernels. Internal."""

from collections.abc import Callable
from typing import Any


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


class Plan: ...


class Shared: ...

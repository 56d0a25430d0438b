"""The stand-in for CuPy's extensions."""

import contextlib
from collections.abc import Iterator

from cupy.linalg import _errors

__all__ = ["errstate"]


@contextlib.contextmanager
def errstate(*, linalg: str) -> Iterator[None]:
    before, _errors.mode = _errors.mode, linalg
    try:
        yield
    finally:
        _errors.mode = before

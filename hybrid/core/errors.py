"""The library's exceptions, and finding the line of user code that caused one."""

import contextlib
import functools
import os
import sys
from types import FrameType

from hybrid.core.state import state

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# With the modules whose decorators stand between this package's own frames.
_NOT_THE_USERS = (_PACKAGE, contextlib.__file__, functools.__file__)


class MXNetError(RuntimeError):
    """The base of every error that this library raises on its own account."""


class OperandError(MXNetError, ValueError):
    """An operator got a shape, dtype, context or attribute that it cannot work with."""


class IndexRangeError(MXNetError, IndexError):
    """An array of indices holds one that is out of range."""


class FormatError(MXNetError, ValueError):
    """A file is damaged or is not what it was taken for."""


class MissingFileError(FileNotFoundError, MXNetError):  # In this order it keeps `filename`.
    """A file is not there. Code written for MXNet catches MXNetError for this."""


class OutOfMemoryError(MXNetError, MemoryError):
    """A GPU has no room for a plan."""


class DeferredInitializationError(MXNetError):
    """A parameter was needed before its shape was known."""


class NotCompiledError(MXNetError):
    """Strict mode met something that would have run eagerly."""


class NotCompiledWarning(UserWarning):
    """Something runs eagerly although it was hybridized. Its results are still right."""


def is_library_file(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


def user_line() -> str:
    """The innermost `file:line` on the stack that is outside this package."""
    frame: FrameType = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_NOT_THE_USERS) and (caller := frame.f_back):
        frame = caller
    if state.started_at and frame.f_globals.get("__name__") == "concurrent.futures.thread":
        return state.started_at
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"

"""Naming the user's line for faults in a trace that are only noticed afterwards."""

from __future__ import annotations

import dis
import inspect
import random
from collections.abc import Container, Iterable
from types import CodeType
from typing import Any

from hybrid.core.errors import is_library_file, user_line
from hybrid.core.state import state
from hybrid.nn.arguments import leaves_of
from hybrid.symbol.traced import Traced

_RANDOM_NAMES = {*random.__all__, "rand", "randn", "permutation"}


def code_of(block: Any) -> CodeType:
    code: CodeType = inspect.unwrap(type(block).hybrid_forward).__code__
    return code


def _line_naming(block: Any, names: Container[str]) -> str:
    """The first line of the block's `hybrid_forward` with one of these names, or else its head."""
    code = code_of(block)
    if is_library_file(code.co_filename):
        return user_line()
    lines = (
        instruction.positions.lineno
        for instruction in dis.get_instructions(code)
        if instruction.positions and isinstance(instruction.argval, str)
        if instruction.argval in names
    )
    return f"{code.co_filename}:{next(lines, code.co_firstlineno)}"


def check_global_random(block: Any) -> None:
    if state.trace is not None and state.trace.drew_global_random():
        state.trace.interrupt(
            "draws from Python's or NumPy's global random generator (F.random compiles)",
            _line_naming(block, _RANDOM_NAMES),
        )


def find_keeper(kept: Traced, blocks: Iterable[Any]) -> tuple[str, str]:
    """Why a traced array outlived its trace, and the line to look at."""
    for block in blocks:
        for name, value in vars(block).items():
            if any(leaf is kept for leaf in leaves_of(value)):
                return f"keeps an array in '{name}'", _line_naming(block, {name})
    return "keeps an array beyond the call", kept._made_at

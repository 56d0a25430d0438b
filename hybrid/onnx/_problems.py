"""Reporting everything that cannot be converted in one error."""

from collections.abc import Iterable

from hybrid.core.errors import MXNetError
from hybrid.core.text import printable


class UnsupportedOperatorError(MXNetError, NotImplementedError):
    """Some operators cannot be exported or imported. The message names each with its layer."""


def unsupported(heading: str, problems: Iterable[tuple[str, str]]) -> UnsupportedOperatorError:
    """`problems` are pairs of what is wrong and where. Each kind gets one line."""
    places: dict[str, dict[str, None]] = {}
    for what, where in problems:
        places.setdefault(what, {})[where] = None
    lines = (f"\n  {printable(what)}, in {', '.join(found)}" for what, found in places.items())
    return UnsupportedOperatorError(f"{heading}:{''.join(lines)}")

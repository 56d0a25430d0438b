"""Showing names and sizes to a reader."""

from collections.abc import Iterable

_NAMES_SHOWN = 5
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB")


def printable(text: str) -> str:
    """Text from a user's file on one line, with nothing that could steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def first_few(names: Iterable[str]) -> str:
    """The first names, quoted, and the number of the rest."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - _NAMES_SHOWN} more" if len(quoted) > _NAMES_SHOWN else ""
    return (", ".join(quoted[:_NAMES_SHOWN]) or "none") + more


def in_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.{int(power > 0)}f} {_UNITS[power]}"

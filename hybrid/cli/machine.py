"""The commands about this machine and its kernel cache."""

import enum
from collections.abc import Mapping
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from hybrid._version import VERSION
from hybrid.cli.output import messages, say
from hybrid.compiler import cache as kernel_cache
from hybrid.compiler import settings
from hybrid.compiler.machine import describe_machine
from hybrid.core.text import in_bytes


class Action(enum.StrEnum):
    show = "show"
    clear = "clear"


def info() -> None:
    """Show the processor, compiler and GPUs that hybridized blocks will use."""
    table = Table(Column(style="bold"), Column(overflow="fold"), box=None, show_header=False)
    for name, found in {"hybrid": VERSION, **describe_machine()}.items():
        table.add_row(name, Text(found))
    Console().print(table)


def cache(
    action: Annotated[Action, typer.Argument(help="Show the cache, or empty it.")] = Action.show,
    clear: Annotated[bool, typer.Option("--clear", help="The same as the action clear.")] = False,
) -> None:
    """Show or clear the cache of built kernels and plans.

    HYBRID_CACHE_DIR moves it, and HYBRID_CACHE_SIZE sets its limit, as in 500M.
    """
    with messages():
        if clear or action is Action.clear:
            say(f"cleared {in_bytes(kernel_cache.clear())} from {settings.cache_folder()}")
            return
        for name, found in _describe_cache().items():
            say(f"{name:12} {found}")


def _describe_cache() -> Mapping[str, object]:
    entries = kernel_cache.entries()
    described: dict[str, object] = {"folder": settings.cache_folder()}
    for kind, name in kernel_cache.KINDS.items():
        sizes = [entry.size for entry in entries if entry.kind == kind]
        described[name] = f"{len(sizes)} ({in_bytes(sum(sizes))})"
    total = sum(entry.size for entry in entries)
    return described | {"size": in_bytes(total), "limit": in_bytes(settings.cache_limit())}

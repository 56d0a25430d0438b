"""What the commands show of warnings and errors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from hybrid.core.errors import MXNetError, user_line
from hybrid.core.text import printable


def say(text: object, to_errors: bool = False) -> None:
    """Names come from the user's files, and must not steer the terminal."""
    typer.echo("\n".join(map(printable, str(text).split("\n"))), err=to_errors)


@contextmanager
def messages(model: object = "") -> Iterator[None]:
    """Shows warnings and bad input as plain lines, and exits with 1 on the latter."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", to_errors=True)
        try:
            yield
        except BrokenPipeError:
            raise  # As after `| head`, which Typer ends quietly.
        except (ValueError, OSError, MemoryError, ImportError, MXNetError) as error:
            # An error names the caller's line, and here the model's file is the nearest thing.
            text = str(error).replace(f"\n  at {user_line()}", "").replace(user_line(), str(model))
            say(f"error: {text}", to_errors=True)
            raise typer.Exit(1) from None

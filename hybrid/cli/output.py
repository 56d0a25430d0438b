"""What the commands show of warnings and errors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from hybrid.core.errors import MXNetError
from hybrid.core.text import printable


def say(text: object, to_errors: bool = False) -> None:
    """Names come from the user's files, and must not steer the terminal."""
    typer.echo("\n".join(map(printable, str(text).split("\n"))), err=to_errors)


@contextmanager
def messages() -> Iterator[None]:
    """Shows warnings and bad input as plain lines, and exits with 1 on the latter."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", to_errors=True)
        try:
            yield
        except BrokenPipeError:
            raise  # As after `| head`, which Typer ends quietly.
        except (ValueError, OSError, MemoryError, ImportError, MXNetError) as error:
            # The line that an operator's error names is one of this command's.
            lines = [line for line in str(error).split("\n") if not line.startswith("  at ")]
            say("error: " + "\n".join(lines), to_errors=True)
            raise typer.Exit(1) from None

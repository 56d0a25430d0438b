"""The error of a failed compilation."""

from collections.abc import Sequence

__all__ = ["CompileException"]


class CompileException(Exception):
    def __init__(self, msg: str, source: str, name: str, options: Sequence[str]) -> None:
        super().__init__(msg, source, name, options)
        self.source = source
        self.name = name
        self.options = options

    def __str__(self) -> str:
        return str(self.args[0])

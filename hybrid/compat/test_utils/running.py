"""What a test runs within: its device, its environment and its files."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from hybrid.core.context import num_gpus
from hybrid.formats import download as fetching


def list_gpus() -> range:
    """The numbers of the usable GPUs."""
    return range(num_gpus())


def assert_exception(f: Callable[..., Any], exception_type: Any, *args: Any, **kwargs: Any) -> None:
    """Raise unless `f(*args, **kwargs)` raises `exception_type`."""
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{f!r} did not raise {exception_type!r}")


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that gives a random test `n` chances to pass its assertions."""
    if n < 1:
        raise ValueError(f"retry needs at least one attempt, got {n}")

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def attempts(*args: Any, **kwargs: Any) -> Any:
            for _ in range(n - 1):
                with contextlib.suppress(AssertionError):
                    return test(*args, **kwargs)
            return test(*args, **kwargs)

        return attempts

    return decorate


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Set variables, given as a name and a value or as a dict, within a block. None unsets one."""
    if not (len(args) == 2 or (len(args) == 1 and isinstance(args[0], Mapping))):
        raise ValueError(f"environment takes a name and a value, or a dict; got {args}")
    wanted = args[0] if len(args) == 1 else {args[0]: args[1]}
    before = {name: os.environ.get(name) for name in wanted}
    try:
        _set_variables(wanted)
        yield
    finally:
        _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    """Silence `sys.stderr`, which is where all of this library's warnings go, within a block."""
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
        yield


def download(
    url: str,
    fname: str | None = None,
    dirname: str | None = None,
    overwrite: bool = False,
    retries: int = 5,
) -> str:
    """`gluon.utils.download`, into `dirname`, which is made if need be."""
    name = os.path.basename(urlsplit(url).path) if fname is None else fname
    return fetching.download(url, os.path.join(dirname or "", name), overwrite, retries=retries)

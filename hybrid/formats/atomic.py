"""Writing a file so that a reader finds all of the old contents or all of the new."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias

FileName: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def atomic_write(fname: FileName) -> Iterator[BinaryIO]:
    """A new file that takes the place of `fname` once the block has ended without an error."""
    if os.path.exists(fname) and not os.path.isfile(fname):
        # A device or a pipe must not be replaced, and a directory raises here.
        with open(fname, "wb") as stream:
            yield stream
        return
    target = os.path.realpath(fname)  # Writes through a link, as open() would.
    draft = os.path.join(os.path.dirname(target), f".hybrid-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(OSError):  # A new file, or a file system without modes.
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, draft):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(fname)) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)

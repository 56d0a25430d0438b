"""Opening a file that the user named."""

import os
from typing import BinaryIO

from hybrid.core.errors import MissingFileError
from hybrid.formats.atomic import FileName


def open_to_read(fname: FileName, buffering: int = -1) -> BinaryIO:
    try:
        return open(os.fspath(fname), "rb", buffering)
    except FileNotFoundError as error:
        raise MissingFileError(error.errno, error.strerror, error.filename) from None

"""Fetching a file, so that its name never stands for a part of it."""

import hashlib
import os
import warnings
from typing import BinaryIO
from urllib.parse import urlsplit

from hybrid.core.errors import MXNetError
from hybrid.formats.atomic import FileName, atomic_write

_PATIENCE = 60  # Seconds for which a server may be silent.
_CHUNK = 2**16


class DownloadError(MXNetError, OSError):
    """A server could not be reached, refused, or sent too little."""


class ChecksumError(DownloadError, UserWarning):
    """A download has the wrong hash. MXNet raises UserWarning for this."""


class _Refused(DownloadError):
    """Asking again would get the same answer."""


def check_sha1(filename: FileName, sha1_hash: str) -> bool:
    """Whether the file has this SHA-1, given in hexadecimal."""
    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash.lower()


def download(
    url: str,
    path: FileName | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Fetch `url` into the file or existing folder `path`, and return the file's name.

    A file that is there already is kept, unless `overwrite` is set or its SHA-1 is wrong.
    """
    if urlsplit(url).scheme not in ("http", "https"):
        raise ValueError(f"download needs an http or https address, got {url!r}")
    if retries < 0:
        raise ValueError(f"retries must not be negative, got {retries}")
    target = _target(url, path)
    if (
        not overwrite
        and os.path.exists(target)
        and (not sha1_hash or check_sha1(target, sha1_hash))
    ):
        return target
    if not verify_ssl:
        warnings.warn(f"the certificate of {url} is not checked (verify_ssl=False)", stacklevel=2)
    os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
    print(f"Fetching {url} as {target}")
    while True:
        try:
            with atomic_write(target) as file:
                digest = _fetch(url, file, verify_ssl)
                if sha1_hash and digest != sha1_hash.lower():
                    raise ChecksumError(f"{url} has the SHA-1 {digest}, and not {sha1_hash}")
            return target
        except DownloadError as failure:
            if not retries or isinstance(failure, _Refused):
                raise
            retries -= 1


def _target(url: str, path: FileName | None) -> str:
    given = "" if path is None else os.path.expanduser(path)
    if given and not os.path.isdir(given):
        return given
    name = os.path.basename(urlsplit(url).path)
    if name in ("", ".", ".."):
        raise ValueError(f"{url} does not end in a file's name, so give one as the path")
    return os.path.join(given, name)


def _fetch(url: str, file: BinaryIO, verify_ssl: bool) -> str:
    """Copy the body into `file`, and return its SHA-1."""
    # Imported here, since they would slow down every `import hybrid`.
    import http.client
    import ssl
    import urllib.error
    import urllib.request

    tls = None if verify_ssl else ssl._create_unverified_context()
    digest = hashlib.sha1()
    try:
        with urllib.request.urlopen(url, timeout=_PATIENCE, context=tls) as response:
            while chunk := response.read(_CHUNK):
                digest.update(chunk)
                file.write(chunk)
            missing = getattr(response, "length", None)
    except urllib.error.HTTPError as error:
        error.close()
        may_pass = error.code >= 500 or error.code in (408, 429)
        raise (DownloadError if may_pass else _Refused)(f"cannot download {url}: {error}") from None
    except (
        urllib.error.URLError,
        http.client.HTTPException,
        ssl.SSLError,
        ConnectionError,
        TimeoutError,
    ) as error:
        raise DownloadError(f"cannot download {url}: {error}") from None
    if missing:
        raise DownloadError(f"cannot download {url}: it broke off {missing} bytes short")
    return digest.hexdigest()

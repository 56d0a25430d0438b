"""Decompositions. A failure gives nonsense, unless `cupyx.errstate` asks for an error."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ._ndarray import contents, ndarray, upload

__all__ = ["LinAlgError", "cholesky", "eigh", "inv", "qr", "slogdet", "svd"]


class _Errors(threading.local):
    mode = "ignore"


_errors = _Errors()


def _square_result(function: Callable[[Any], Any], a: ndarray) -> ndarray:
    try:
        return upload(function(contents(a)))
    except LinAlgError:
        if _errors.mode == "raise":
            raise
        return ndarray(a.shape, a.dtype)


def cholesky(a: ndarray) -> ndarray:
    return _square_result(np.linalg.cholesky, a)


def inv(a: ndarray) -> ndarray:
    return _square_result(np.linalg.inv, a)


def eigh(a: ndarray, UPLO: Any = "L") -> tuple[ndarray, ...]:
    return tuple(map(upload, np.linalg.eigh(contents(a), UPLO)))


def qr(a: ndarray) -> tuple[ndarray, ...]:
    return tuple(map(upload, np.linalg.qr(contents(a))))


def svd(a: ndarray, full_matrices: bool = True) -> tuple[ndarray, ...]:
    return tuple(map(upload, np.linalg.svd(contents(a), full_matrices)))


def slogdet(a: ndarray) -> tuple[ndarray, ...]:
    return tuple(upload(np.asarray(part)) for part in np.linalg.slogdet(contents(a)))

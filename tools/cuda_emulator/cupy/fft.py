"""Fourier transforms."""

from typing import Any

import numpy as np

from ._ndarray import compute, contents, ndarray

__all__ = ["fft", "ifft"]


def fft(a: ndarray, n: int | None = None, axis: int = -1, norm: Any = None) -> ndarray:
    return compute(np.fft.fft, contents(a), n, axis, norm)


def ifft(a: ndarray, n: int | None = None, axis: int = -1, norm: Any = None) -> ndarray:
    return compute(np.fft.ifft, contents(a), n, axis, norm)

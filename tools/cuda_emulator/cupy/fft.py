"""Fourier transforms."""

from typing import Any

import numpy as np

from ._ndarray import compute, contents, ndarray

__all__ = ["fft", "fftn", "ifft", "ifftn"]


def fft(a: ndarray, n: int | None = None, axis: int = -1, norm: Any = None) -> ndarray:
    return compute(np.fft.fft, contents(a), n, axis, norm)


def ifft(a: ndarray, n: int | None = None, axis: int = -1, norm: Any = None) -> ndarray:
    return compute(np.fft.ifft, contents(a), n, axis, norm)


def fftn(a: ndarray, s: Any = None, axes: Any = None, norm: Any = None) -> ndarray:
    return compute(np.fft.fftn, contents(a), s, axes, norm)


def ifftn(a: ndarray, s: Any = None, axes: Any = None, norm: Any = None) -> ndarray:
    return compute(np.fft.ifftn, contents(a), s, axes, norm)

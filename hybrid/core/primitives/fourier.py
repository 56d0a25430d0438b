"""The discrete Fourier transform of real rows, and its transpose."""

from dataclasses import dataclass
from typing import Any

from hybrid.core.context import Array
from hybrid.core.dispatch import apply
from hybrid.core.primitives.opaque import Opaque
from hybrid.core.value import Shaped, Spec, Value

__all__ = ["Spectrum", "Synthesis", "spectrum", "synthesis"]


@dataclass(frozen=True)
class Spectrum(Opaque):
    """(rows, n) -> (rows, n, 2): the real and the imaginary part of each frequency."""

    allowed_when_strict = True

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec((*inputs[0].shape, 2), inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        (x,) = inputs
        if not x.size:
            return xp.zeros((*x.shape, 2), x.dtype)
        z = xp.fft.fft(x)
        return xp.stack([z.real, z.imag], 2).astype(x.dtype)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return synthesis(g)


@dataclass(frozen=True)
class Synthesis(Opaque):
    """(rows, n, 2) -> (rows, n): the real part of the inverse transform, not divided by n."""

    allowed_when_strict = True

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape[:2], inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        (z,) = inputs
        if not z.size:
            return xp.zeros(z.shape[:2], z.dtype)
        return xp.fft.ifft(z[..., 0] + 1j * z[..., 1], norm="forward").real.astype(z.dtype)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return spectrum(g)


def spectrum(x: Value) -> Value:
    return apply(Spectrum(), x)


def synthesis(z: Value) -> Value:
    return apply(Synthesis(), z)

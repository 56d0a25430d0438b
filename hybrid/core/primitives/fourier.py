"""The discrete Fourier transform: of complex arrays, and of real rows with its transpose."""

from dataclasses import dataclass
from typing import Any

from hybrid.core.context import Array
from hybrid.core.dispatch import apply
from hybrid.core.primitives.opaque import Opaque
from hybrid.core.value import Shaped, Spec, Value

__all__ = ["Fourier", "Spectrum", "Synthesis", "fourier", "spectrum", "synthesis"]

# The scaling that a transform has, by the name that gives it to one in the other direction.
_OPPOSITE_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


@dataclass(frozen=True)
class Fourier(Opaque):
    """NumPy's `fftn` or `ifftn` of a complex array."""

    axes: tuple[int, ...]
    inverse: bool
    norm: str
    allowed_when_strict = takes_complex = True

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape, inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        (z,) = inputs
        if not z.size:
            return z.copy()
        transform = xp.fft.ifftn if self.inverse else xp.fft.fftn
        return transform(z, axes=self.axes, norm=self.norm).astype(z.dtype, copy=False)

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return fourier(g, self.axes, not self.inverse, _OPPOSITE_NORMS[self.norm])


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


def fourier(z: Value, axes: tuple[int, ...], inverse: bool, norm: str) -> Value:
    return apply(Fourier(axes, inverse, norm), z) if axes else z


def spectrum(x: Value) -> Value:
    return apply(Spectrum(), x)


def synthesis(z: Value) -> Value:
    return apply(Synthesis(), z)

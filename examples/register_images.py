"""Measure the shift between two images to a fraction of a pixel, by an upsampled DFT.

    python examples/register_images.py [PHOTO] [--upsample 100] [--out registration.png]

Copies of the photo, or of a random texture, are shifted and given noise, and the shifts are found
again. The cross-correlation's peak gives whole pixels. Two small matrix products then work out
the correlation on a fine grid around it, where a padded FFT would be upsample^2 times the image.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import hybrid as mx
from hybrid import gluon, nd


def signed(F, index, size):
    """An index of a periodic axis, as a distance from 0."""
    return index - size * (index >= size / 2)


def waves(F, positions, size):
    """exp(2 pi i f x) for each position x, and on a new last axis each frequency f."""
    index = F.arange(size, ctx=positions.context, dtype=positions.dtype)
    return F.exp(2j * np.pi / size * F.expand_dims(positions, -1) * signed(F, index, size))


def peak(F, surfaces):
    """The row and the column of the highest point of each surface."""
    return [F.argmax(F.max(surfaces, axis=other), axis=1, keepdims=True) for other in (2, 1)]


class Registration(gluon.HybridBlock):
    """Two (batch, height, width) -> (batch, 2): how far down and right the second has moved."""

    def __init__(self, upsample=100):
        super().__init__()
        self.upsample = upsample

    def hybrid_forward(self, F, references, images):
        sizes, reach = images.shape[1:], int(np.ceil(0.75 * self.upsample))
        references = references - F.mean(references, axis=(1, 2), keepdims=True)
        spectra = F.fft2(images) * F.conj(F.fft2(references))
        coarse = peak(F, F.abs(F.ifft2(spectra)))
        coarse = [signed(F, index, size) for index, size in zip(coarse, sizes, strict=True)]

        offsets = (
            F.arange(-reach, reach + 1, ctx=images.context, dtype=images.dtype) / self.upsample
        )
        down, across = (waves(F, x + offsets, size) for x, size in zip(coarse, sizes, strict=True))
        fine = peak(F, F.abs(F.einsum("byh,bhw,bxw->byx", down, spectra, across)))
        return F.concat(*coarse, dim=1) + (F.concat(*fine, dim=1) - reach) / self.upsample


def shifted(image, shifts):
    """(height, width) and (batch, 2) -> the image moved by each shift, around its edges."""
    down, across = (waves(nd, -shifts[:, i], size) for i, size in enumerate(image.shape))
    return nd.ifft2(nd.einsum("bh,hw,bw->bhw", down, nd.fft2(image), across)).real


def texture(size, ctx):
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(size)] * 2))
    envelope = nd.array(np.exp(-((frequencies / 0.15) ** 2)), ctx)
    return nd.ifft2(nd.fft2(nd.random.normal(shape=(size, size), ctx=ctx)) * envelope).real


def main(argv=None):
    parser = argparse.ArgumentParser(description="Sub-pixel image registration.")
    parser.add_argument("photo", nargs="?")
    parser.add_argument("--upsample", type=int, default=100, help="steps to a pixel")
    parser.add_argument("--out", default="registration.png")
    args = parser.parse_args(argv)
    if args.upsample < 1:
        parser.error("--upsample must be positive")
    ctx = mx.gpu() if mx.num_gpus() else mx.cpu()
    mx.random.seed(0)

    if args.photo is None:
        image = texture(96, ctx)
    else:
        image = nd.array(mx.image.imread(args.photo, flag=0)[:, :, 0], ctx, "float32")
    shifts = nd.random.uniform(-0.2, 0.2, (16, 2), ctx=ctx) * min(image.shape)
    moved = shifted(image, shifts)
    moved += nd.random.normal(0, 0.1 * float(image.asnumpy().std()), moved.shape, ctx=ctx)

    register = Registration(args.upsample)
    register.hybridize(strict=True)
    found = register(image.expand_dims(0), moved)
    errors = {"whole pixels": found.round() - shifts, "upsampled": found - shifts}

    figure = Figure(figsize=(12, 4), layout="tight")
    before, after, misses = figure.subplots(1, 3)
    limit = float(image.max() - image.min()) / 2
    for axes, shown in (before, moved[0]), (after, shifted(moved[0], -found[:1])[0]):
        axes.imshow((shown - image).asnumpy(), cmap="RdBu", vmin=-limit, vmax=limit)
    before.set_title("difference before")
    after.set_title("difference after")
    for name, error in errors.items():
        misses.scatter(*error.asnumpy().T, label=name)
        print(f"{name}: largest error {float(error.abs().max()):.3f} pixels")
    misses.set_title("errors in pixels")
    misses.legend()
    figure.savefig(args.out)
    return {name: float(error.abs().max()) for name, error in errors.items()}


if __name__ == "__main__":
    main()

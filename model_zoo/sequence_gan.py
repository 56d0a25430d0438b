"""A GAN that continues a series window by window, and keeps its Hurst exponent.

Series are (batch, steps, features).
"""

from typing import Any

import numpy as np

from hybrid import autograd
from hybrid.gluon import loss, nn

__all__ = ["SequenceGAN", "fractional_noise"]

_FLATTEST = 1e-6  # A window with a smaller range than this is not stretched in full.


def _rescaled(F: Any, window: Any, like: Any) -> Any:
    """`window`, with each feature stretched to the lowest and highest value it has in `like`."""
    low, high, wanted_low, wanted_high = (
        extreme(x, axis=1, keepdims=True) for x in (window, like) for extreme in (F.min, F.max)
    )
    fraction = F.broadcast_div(F.broadcast_sub(window, low), F.maximum(high - low, _FLATTEST))
    return F.broadcast_add(F.broadcast_mul(fraction, wanted_high - wanted_low), wanted_low)


def _perceptron(inputs: int, hidden: int, outputs: int, prefix: str) -> nn.HybridSequential:
    net = nn.HybridSequential(prefix=prefix)
    with net.name_scope():
        for given in (inputs, hidden):
            net.add(nn.Dense(hidden, in_units=given), nn.LeakyReLU(0.2))
        net.add(nn.Dense(outputs, in_units=hidden))
    return net


class Generator(nn.HybridBlock):
    """From one window, the next `horizon`: (batch, horizon * window, features).

    The encoder sums a window up in a code, from which, with fresh noise, the decoder makes the next
    window. That is rescaled to the range of the one before, and becomes the input in its turn. The
    re-encoder reads the code back from the generated window.
    """

    def __init__(
        self,
        window: int,
        features: int = 1,
        horizon: int = 8,
        code_size: int = 8,
        hidden: int = 64,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        sizes = {"features": features, "horizon": horizon, "code_size": code_size, "hidden": hidden}
        for name, size in sizes.items():
            if size < 1:
                raise ValueError(f"Generator: {name} must be at least 1, got {size}")
        if window < 3:
            raise ValueError(f"Generator: window must be at least 3 steps, got {window}")
        self.window, self.features, self.horizon = window, features, horizon
        size = window * features
        with self.name_scope():
            self.encoder = _perceptron(size, hidden, code_size, "encoder_")
            self.decoder = _perceptron(code_size + size, hidden, size, "decoder_")
            self.re_encoder = _perceptron(size, hidden, code_size, "re_encoder_")

    def hybrid_forward(self, F: Any, start: Any) -> Any:
        return self.roll_out(F, start)[0]

    def roll_out(self, F: Any, start: Any) -> tuple[Any, Any]:
        """The generated series, and the code behind each window: (batch * horizon, code_size)."""
        _check_series(start, self.window, self.features, "Generator: one window")
        windows, codes = [start], []
        for _ in range(self.horizon):
            code, before = F.tanh(self.encoder(windows[-1])), windows[-1]
            noise = F.flatten(F.random.normal_like(before))
            decoded = F.reshape_like(self.decoder(F.concat(code, noise, dim=1)), before)
            windows.append(_rescaled(F, decoded, before))
            codes.append(code)
        return F.concat(*windows[1:], dim=1), F.reshape(F.stack(*codes, axis=1), shape=(-3, 0))


class SequenceGAN(nn.HybridBlock):
    """`gan(series)` gives `(generator_loss, discriminator_loss, terms)`, for each sample.

    A series has `horizon + 1` windows. The generator continues the first, and the rest are what was
    observed. The columns of `terms` are the parts of the generator's loss, before their weights:

        adversarial   how surely the discriminator tells the generated windows from observed ones
        re-encoding   the mean squared distance of the re-encoder's codes from the encoder's
        Hurst         |H_generated - H_observed| over the whole horizon

    Take each loss's gradient for its own network only, as `train_step` does.
    """

    def __init__(
        self,
        window: int,
        features: int = 1,
        horizon: int = 8,
        code_size: int = 8,
        hidden: int = 64,
        hurst_weight: float = 10.0,
        re_encoding_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.hurst_weight, self.re_encoding_weight = hurst_weight, re_encoding_weight
        with self.name_scope():
            sizes = window, features, horizon, code_size, hidden
            self.generator = Generator(*sizes, prefix="generator_")
            self.discriminator = _perceptron(window * features, hidden, 1, "discriminator_")
            self.hurst = loss.HurstLoss(axis=1)

    def hybrid_forward(self, F: Any, series: Any) -> tuple[Any, Any, Any]:
        net = self.generator
        _check_series(series, (net.horizon + 1) * net.window, net.features, "SequenceGAN: a series")
        start = F.slice_axis(series, axis=1, begin=0, end=net.window)
        observed = F.slice_axis(series, axis=1, begin=net.window, end=None)
        generated, codes = net.roll_out(F, start)

        def windows(x: Any) -> Any:
            return F.reshape(x, shape=(-1, net.window, net.features))

        def per_sample(x: Any) -> Any:
            return F.mean(F.reshape(F.mean(x, axis=1), shape=(-1, net.horizon)), axis=1)

        def surprise(logits: Any) -> Any:
            return per_sample(F.Activation(-logits, act_type="softrelu"))

        fake, real = (self.discriminator(windows(x)) for x in (generated, observed))
        adversarial = surprise(fake)
        re_encoding = per_sample(F.square(F.tanh(net.re_encoder(windows(generated))) - codes))
        hurst = self.hurst(generated, observed)
        total = adversarial + self.re_encoding_weight * re_encoding + self.hurst_weight * hurst
        terms = F.stack(adversarial, re_encoding, hurst, axis=1)
        return total, surprise(real) + surprise(-fake), terms

    def train_step(self, series: Any, generator_trainer: Any, discriminator_trainer: Any) -> Any:
        """Updates the discriminator and then the generator on one batch. Returns the `terms`."""
        for which, trainer in ((1, discriminator_trainer), (0, generator_trainer)):
            with autograd.record():
                outputs = self(series)
            outputs[which].backward()
            trainer.step(series.shape[0])
        return outputs[2].detach()


def _check_series(x: Any, steps: int, features: int, what: str) -> None:
    shape = getattr(x, "shape", None)  # A plain symbol has none.
    if shape is not None and tuple(shape[1:]) != (steps, features):
        raise ValueError(f"{what} must have shape (batch, {steps}, {features}), got {shape}")


def fractional_noise(count: int, steps: int, hurst: float, rng: np.random.Generator) -> np.ndarray:
    """Fractional Gaussian noise of unit variance, (count, steps, 1). At 0.5 it is white."""
    if not 0 < hurst < 1:
        raise ValueError(f"fractional_noise: hurst must be between 0 and 1, got {hurst}")
    lags = np.abs(np.subtract.outer(np.arange(steps), np.arange(steps)))
    before, at, after = (np.abs(lags + shift) ** (2 * hurst) for shift in (-1, 0, 1))
    factor = np.linalg.cholesky((before + after) / 2 - at)
    series: np.ndarray = rng.normal(size=(count, steps)) @ factor.T
    return series[:, :, None].astype(np.float32)

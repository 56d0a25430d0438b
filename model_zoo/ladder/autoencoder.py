"""An autoencoder whose clean path is nudged, after every layer, by three terms.

It computes what `ConvolutionalLadderNetworks` of the `accel-brain-base` package does.
"""

import math
from collections.abc import Sequence
from typing import Any

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.ladder.layers import AnyBatchNorm, add_noise, check_request, links

# Of convolutions, and of the dense layers between them and the code.
_SIZES = {"dense": ((), (256,)), "conv": ((16, 32), ())}
# S divides by products of samples. Around zero some of those all but vanish, and their gradients
# wreck the weights. So each BatchNorm starts by adding this, and the next layer takes it away.
_OFFSET = 4.0


class Rung(nn.HybridSequential):
    """A layer, then an activation, dropout and BatchNorm. Each of the three may be left out."""

    def __init__(
        self,
        layer: nn.HybridBlock,
        activation: str | None = None,
        dropout: float = 0.0,
        norm: nn.HybridBlock | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.add(
                layer,
                nn.Activation(activation) if activation else nn.HybridSequential(),
                nn.Dropout(dropout),
                nn.HybridSequential() if norm is None else norm,
            )


class LadderAutoencoder(nn.HybridBlock):
    """Returns `(reconstruction, code, terms)`.

    A clean and a noised path share each block of `encoder` and `decoder`. After each, the clean
    `x` becomes `x + alpha*A + sigma*S + mu*M`. With `h = flatten(x)` of width `n`:

        A = x - noised
        S = mean(I - 1 / (h @ h.T + 1e-8), axis=0) / n
        M = x**2 / n

    `terms` has a row for each block, the encoder's first: the mean squares of A, S and M.
    """

    def __init__(
        self,
        encoder: Sequence[nn.HybridBlock],
        decoder: Sequence[nn.HybridBlock],
        alpha: float = 1e-5,
        sigma: float = 0.7,
        mu: float = 0.7,
        noise: float = 1e-3,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not len(encoder) or not len(decoder):
            raise ValueError("the encoder and the decoder each need at least one layer")
        if not noise >= 0:
            raise ValueError(f"noise is a standard deviation, and cannot be {noise}")
        self.alpha, self.sigma, self.mu, self.noise = alpha, sigma, mu, noise
        with self.name_scope():
            self.encoder, self.decoder = nn.HybridSequential(), nn.HybridSequential()
        self.encoder.add(*encoder)
        self.decoder.add(*decoder)

    def hybrid_forward(self, F: Any, x: Any) -> tuple[Any, Any, Any]:
        code, encoder_terms = self._half(F, self.encoder, x)
        reconstruction, decoder_terms = self._half(F, self.decoder, code)
        return reconstruction, code, F.stack(*encoder_terms, *decoder_terms)

    def _half(self, F: Any, rungs: nn.HybridSequential, x: Any) -> tuple[Any, list[Any]]:
        noised, terms = add_noise(F, x, self.noise), []
        for rung in rungs:
            x = rung(x)
            noised = add_noise(F, rung(noised), self.noise)
            width = math.prod(x.shape[1:])
            a, s, m = x - noised, _similarity(F, x) / width, F.square(x) / width
            terms.append(F.concat(*(F.mean(F.square(term)) for term in (a, s, m)), dim=0))
            x = F.broadcast_add(x + self.alpha * a, self.sigma * s) + self.mu * m
        return x, terms


def _similarity(F: Any, x: Any) -> Any:
    """`mean(I - 1 / (h @ h.T + 1e-8), axis=0)`, shaped to broadcast over each sample of `x`."""
    h = F.flatten(x)
    products = F.dot(h, h, transpose_b=True)
    # Each column of I sums to 1. Counting its rows this way leaves the batch size out of the graph.
    mean = (1 - F.sum(1 / (products + 1e-8), axis=0)) / F.sum(F.ones_like(products), axis=0)
    return mean.reshape((-1,) + (1,) * (len(x.shape) - 1))


class _Centred(nn.HybridBlock):
    def __init__(self, layer: nn.HybridBlock) -> None:
        super().__init__()
        self.layer = layer

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.layer(x - _OFFSET)


def ladder_autoencoder(
    backbone: str = "dense",
    shape: Sequence[int] = (1, 28, 28),
    code_size: int = 32,
    dropout: float = 0.0,
    pretrained: bool = False,
    **kwargs: Any,
) -> LadderAutoencoder:
    """For samples of `shape` with values from 0 to 1. `kwargs` go to `LadderAutoencoder`."""
    check_request("ladder_autoencoder", backbone, pretrained)
    channels, widths = _SIZES[backbone]
    levels = links(shape, channels, (*widths, code_size))

    def rung(layer: nn.HybridBlock, outputs: int, activation: str | None, rate: float) -> Rung:
        norm = AnyBatchNorm(in_channels=outputs, beta_initializer=mx.init.Constant(_OFFSET))
        return Rung(layer, activation, rate, norm)

    first, *hidden, last = levels
    encoder = [
        rung(first.up(True), first.above[0], "relu", dropout),
        *(rung(_Centred(link.up(True)), link.above[0], "relu", dropout) for link in hidden),
        rung(_Centred(last.up(False)), code_size, None, 0.0),
    ]
    decoder = [
        *(
            rung(_Centred(link.down(True)), link.below[0], "relu", dropout)
            for link in levels[:0:-1]
        ),
        Rung(_Centred(first.down(True)), "sigmoid"),
    ]
    return LadderAutoencoder(encoder, decoder, **kwargs)

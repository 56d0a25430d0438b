"""Predicting the next frame of a video, with a convolutional cell and attention over its past."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import hybrid as mx
from hybrid import nn

__all__ = ["NextFramePredictor", "bouncing_balls"]

_CELLS = {"rnn": nn.Conv2DRNNCell, "lstm": nn.Conv2DLSTMCell, "gru": nn.Conv2DGRUCell}
_MASKED = -1e4  # A score whose weight is 0, and which float16 can hold.


class NextFramePredictor(nn.HybridBlock):
    """From `(batch, time, *frame_shape)` to the frame that follows, `(batch, *frame_shape)`.

    A `cell`, "rnn", "lstm" or "gru", reads the frames at half their size. Its state at each step
    gives a query, which weighs that frame and the earlier ones. The prediction is decoded from the
    state, and from the weighted means of the states and of the frames.
    """

    def __init__(
        self,
        frame_shape: Sequence[int],
        hidden_channels: int = 16,
        cell: str = "lstm",
        kernel_size: int = 3,
        key_channels: int = 4,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if cell not in _CELLS:
            raise ValueError(f"cell must be one of {', '.join(map(repr, _CELLS))}, got {cell!r}")
        if len(frame_shape) != 3 or min(frame_shape) < 1:
            raise ValueError(f"frame_shape must be (channels, height, width), got {frame_shape}")
        self.frame_shape = channels, height, width = tuple(frame_shape)
        hidden = hidden_channels
        self._map_shape = (hidden, -(-height // 2), -(-width // 2))
        with self.name_scope():
            self.encode = nn.Conv2D(hidden, 5, 2, "same", activation="relu", in_channels=channels)
            self.cell = _CELLS[cell](self._map_shape, hidden, kernel_size, kernel_size, "same")
            self.query = nn.Conv2D(key_channels, 1, in_channels=hidden)
            # A bias would add the same to all the scores of a query.
            self.key = nn.Conv2D(key_channels, 1, use_bias=False, in_channels=hidden)
            self.enlarge = nn.Conv2DTranspose(
                hidden, 4, 2, "same", activation="relu", in_channels=2 * hidden
            )
            self.decode = nn.Conv2D(channels, 3, padding="same", in_channels=hidden)
            self.recall = nn.Conv2D(channels, 3, 1, "same", use_bias=False, in_channels=channels)

    def hybrid_forward(
        self, F: Any, frames: Any, every_step: bool = False, with_attention: bool = False
    ) -> Any:
        """With `every_step`, step `t` of the result predicts frame `t + 1` from those up to `t`.

        `with_attention` adds the weights: `(batch, time)`, or a row of them for every step.
        """
        if len(frames.shape) != 5 or frames.shape[2:] != self.frame_shape or not frames.shape[1]:
            raise ValueError(
                f"NextFramePredictor takes (batch, time, {', '.join(map(str, self.frame_shape))}) "
                f"with at least one frame, got {frames.shape}"
            )
        steps = frames.shape[1]
        asked = steps if every_step else 1
        features = F.reshape(self.encode(_as_batch(F, frames)), shape=(-4, -1, steps, -2))
        states, _ = self.cell.unroll(steps, features, merge_outputs=True)
        current = _as_batch(F, F.slice_axis(states, axis=1, begin=steps - asked, end=None))
        weights = self._attend(F, current, _as_batch(F, states), asked, steps)

        def weighted(sequence: Any, shape: Sequence[int]) -> Any:
            means = F.batch_dot(weights, F.reshape(sequence, shape=(0, 0, -1)))
            return F.reshape(means, shape=(-1, *shape))

        enlarged = self.enlarge(F.concat(current, weighted(states, self._map_shape), dim=1))
        if any(n % 2 for n in self.frame_shape[1:]):
            enlarged = F.slice(enlarged, begin=(None,) * 4, end=(None, None, *self.frame_shape[1:]))
        predicted = self.decode(enlarged) + self.recall(weighted(frames, self.frame_shape))
        if every_step:
            predicted = F.reshape(predicted, shape=(-4, -1, steps, -2))
        else:
            weights = F.squeeze(weights, axis=1)
        return (predicted, weights) if with_attention else predicted

    def _attend(self, F: Any, current: Any, states: Any, asked: int, steps: int) -> Any:
        """`(batch, asked, steps)`: for each of the last steps, a weight for every frame."""
        queries = F.Flatten(self.query(current))
        keys = F.Flatten(self.key(states))
        scores = F.batch_dot(
            F.reshape(queries, shape=(-4, -1, asked, -2)),
            F.reshape(keys, shape=(-4, -1, steps, -2)),
            transpose_b=True,
        ) / math.sqrt(keys.shape[1])
        if asked > 1:
            times = F.arange(steps, dtype=scores.dtype)
            is_later = F.broadcast_greater(times.reshape((1, 1, -1)), times.reshape((1, -1, 1)))
            scores = F.broadcast_add(scores, is_later * _MASKED)
        return F.softmax(scores, axis=-1)

    def forecast(self, frames: mx.nd.NDArray, steps: int) -> mx.nd.NDArray:
        """The next `steps` frames, each predicted from as many latest ones as `frames` has."""
        if steps < 1:
            raise ValueError(f"forecast needs at least one step, got {steps}")
        predicted = []
        for _ in range(steps):
            predicted.append(self(frames).expand_dims(1))
            frames = mx.nd.concat(frames, predicted[-1], dim=1)[:, 1:]
        joined: mx.nd.NDArray = mx.nd.concat(*predicted, dim=1)
        return joined


def _as_batch(F: Any, sequence: Any) -> Any:
    return F.reshape(sequence, shape=(-3, -2))


def bouncing_balls(
    count: int, steps: int, side: int = 16, balls: int = 2, seed: int = 0
) -> np.ndarray:
    """Clips of soft balls that bounce off the edges: `(count, steps, 1, side, side)`, in 0 to 1."""
    if min(count, steps, balls) < 1 or side < 4:
        raise ValueError("bouncing_balls needs a side of at least 4, and positive counts")
    rng, radius = np.random.default_rng(seed), side / 10
    room, shape = side - 1 - 2 * radius, (count, 1, balls)
    angle, speed = rng.uniform(0, 2 * np.pi, shape), rng.uniform(0.6, 1.2, shape) * radius
    velocity = speed * np.stack([np.sin(angle), np.cos(angle)])
    free = rng.uniform(0, room, (2, *shape)) + velocity * np.arange(steps)[:, None]
    centres = radius + room - np.abs(free % (2 * room) - room)  # A straight path, folded.
    rows, columns = np.exp(-0.5 * ((np.arange(side) - centres[..., None]) / radius) ** 2)
    clips: np.ndarray = (rows[..., :, None] * columns[..., None, :]).max(axis=2, keepdims=True)
    return clips.astype(np.float32)

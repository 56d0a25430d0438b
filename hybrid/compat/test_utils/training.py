"""Checks of blocks and optimizers, and data to train on."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid.compat.io import DataIter
from hybrid.compat.test_utils.comparing import assert_almost_equal, compare_ndarray_tuple
from hybrid.compat.test_utils.samples import rand_ndarray
from hybrid.core import random
from hybrid.core.value import Shape
from hybrid.data.vision import MNIST
from hybrid.ndarray import NDArray, autograd
from hybrid.nn import HybridBlock
from hybrid.train.optimizer import Optimizer


def compare_optimizer(
    opt1: Optimizer,
    opt2: Optimizer,
    shape: Shape | list[Shape],
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """Raise unless two optimizers take the same first step on a weight of each shape."""
    for index, each in enumerate(shape if isinstance(shape, list) else [shape] * ntensors):
        start, grad = (rand_ndarray(each, stype, dtype=dtype) for stype in (w_stype, g_stype))
        outcomes = []
        for optimizer in (opt1, opt2):
            weight = start.copy()
            state = optimizer.create_state_multi_precision(index, weight)
            optimizer.update_multi_precision(index, weight, grad.copy(), state)
            outcomes.append((weight, state if compare_states else None))
        compare_ndarray_tuple(outcomes[0], outcomes[1], rtol, atol)


def check_gluon_hybridize_consistency(
    net_builder: Callable[[], HybridBlock],
    data_l: Sequence[NDArray],
    numpy_func: Callable[..., Any] | None = None,
    test_grad: bool = True,
    rtol: float = 1e-4,
    atol: float = 1e-4,
) -> None:
    """Raise unless a block gives one output and the same input gradients, eager and hybridized."""
    net = net_builder()
    net.initialize(ctx=data_l[0].context)
    net(*data_l)  # Deferred initialization draws random numbers, which must not shift the rest.
    place, outcomes = random.get_state(), []
    for active in (False, True):
        net.hybridize(active)
        random.set_state(place)
        inputs = [x.copy() for x in data_l]
        for x in inputs:
            x.attach_grad()
        with autograd.record():
            output = net(*inputs)
        if test_grad:
            output.backward()
        if numpy_func is not None:
            expected = numpy_func(*(x.asnumpy() for x in data_l))
            assert_almost_equal(output, expected, rtol, atol, ("the block", "numpy_func"))
        outcomes.append([output, *(x.grad for x in inputs if test_grad)])
    for eager, hybridized in zip(*outcomes, strict=True):
        assert_almost_equal(hybridized, eager, rtol, atol, ("hybridized", "eager"))


class DummyIter(DataIter):
    """Gives the first batch of `real_iter` without end."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.real_iter, self.the_batch = real_iter, next(real_iter)
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label

    def next(self) -> Any:
        return self.the_batch


def get_mnist(path: str | None = None) -> dict[str, np.ndarray]:
    """MNIST as `train_data`, `train_label`, `test_data` and `test_label`.

    Images are NCHW, in [0, 1]. The files are read from `path`, the working directory or the
    default folder of `vision.MNIST`.
    """
    if path is None and any(name.startswith("train-images-idx3-ubyte") for name in os.listdir()):
        path = os.curdir
    arrays = {}
    for split in ("train", "test"):
        digits = MNIST(path, train=split == "train")
        pixels = nd.transpose(digits._data, (0, 3, 1, 2)).asnumpy()
        arrays[f"{split}_data"] = pixels.astype(np.float32) / 255
        arrays[f"{split}_label"] = np.asarray(digits._label, np.int8)
    return arrays

"""`mxnet.optimizer`, which is also its `contrib`."""

from typing import Any

from hybrid.ndarray import NDArray
from hybrid.train.adaptive import (
    FTML,
    LAMB,
    AdaDelta,
    AdaGrad,
    Adam,
    Adamax,
    Ftrl,
    GroupAdaGrad,
    Nadam,
    RMSProp,
)
from hybrid.train.momentum import DCASGD, LARS, LBSGD, NAG, SGD, SGLD, Signum
from hybrid.train.optimizer import Optimizer, create, register
from hybrid.train.update import zeros_like
from hybrid.train.updater import Updater, get_updater

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "LARS",
    "LBSGD",
    "NAG",
    "SGD",
    "SGLD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Adamax",
    "Ftrl",
    "GroupAdaGrad",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "Test",
    "Updater",
    "ccSGD",
    "create",
    "get_updater",
    "register",
]


@register
class ccSGD(SGD):
    """`SGD` under an old name."""


@register
class Test(Optimizer):
    """Adds the rescaled gradient to the weight, and keeps the result as its state."""

    __test__ = False  # Keeps pytest from collecting it after `from mxnet.optimizer import *`.

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zeros_like(weight)

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        weight += grad * self.rescale_grad
        weight.copyto(state)

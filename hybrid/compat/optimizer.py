"""`mxnet.optimizer`."""

from hybrid.train.optimizer import Optimizer, Updater, create, get_updater, register
from hybrid.train.optimizers import SGD, Adam

__all__ = ["SGD", "Adam", "Optimizer", "Updater", "create", "get_updater", "register"]

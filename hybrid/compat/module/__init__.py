"""`mxnet.module`: running and training a symbol, as code from before Gluon does."""

from hybrid.compat.module.base_module import BaseModule
from hybrid.compat.module.module import Module

__all__ = ["BaseModule", "Module"]

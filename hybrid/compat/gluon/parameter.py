"""`mxnet.gluon.parameter`."""

from hybrid.core.errors import DeferredInitializationError
from hybrid.nn.parameter import Constant, Parameter
from hybrid.nn.parameter_dict import ParameterDict

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict"]

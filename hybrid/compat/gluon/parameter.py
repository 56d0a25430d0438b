"""`mxnet.gluon.parameter`, with the private attributes that scripts read."""

from hybrid.core.errors import DeferredInitializationError
from hybrid.ndarray import NDArray
from hybrid.nn.parameter import Constant, Parameter
from hybrid.nn.parameter_dict import ParameterDict
from hybrid.symbol import Symbol

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = (Symbol, NDArray)

# MXNet has no public way to ask whether a parameter is initialized, so scripts test these.
for _name, _read in {
    "_data": lambda self: self.list_data() if self._arrays else None,
    "_grad": lambda self: self.list_grad() if self._arrays and self.grad_req != "null" else None,
    "_ctx_list": lambda self: list(self._arrays) or None,
    "_deferred_init": lambda self: self._postponed or (),
}.items():
    setattr(Parameter, _name, property(_read))

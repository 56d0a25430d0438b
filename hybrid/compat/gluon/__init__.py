"""`mxnet.gluon`."""

from hybrid import nn
from hybrid.compat.gluon import block, contrib, data, model_zoo, parameter, rnn, utils
from hybrid.compat.gluon.block import Block, HybridBlock, SymbolBlock
from hybrid.compat.gluon.parameter import (
    Constant,
    DeferredInitializationError,
    Parameter,
    ParameterDict,
    tensor_types,
)
from hybrid.nn import loss
from hybrid.train import trainer
from hybrid.train.trainer import Trainer

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "Trainer",
    "block",
    "contrib",
    "data",
    "loss",
    "model_zoo",
    "nn",
    "parameter",
    "rnn",
    "tensor_types",
    "trainer",
    "utils",
]

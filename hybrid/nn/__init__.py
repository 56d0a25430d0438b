"""Gluon's `gluon.nn`: blocks and layers."""

from hybrid.nn.block import Block
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.layers.activations import ELU, GELU, SELU, Activation, LeakyReLU, PReLU, Swish
from hybrid.nn.layers.basic import Dense, Dropout, Embedding, Flatten
from hybrid.nn.layers.containers import HybridLambda, HybridSequential, Lambda, Sequential
from hybrid.nn.layers.convolution import (
    Conv1D,
    Conv1DTranspose,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
)
from hybrid.nn.layers.normalization import (
    BatchNorm,
    BatchNormReLU,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
)
from hybrid.nn.layers.pooling import (
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    GlobalAvgPool1D,
    GlobalAvgPool2D,
    GlobalAvgPool3D,
    GlobalMaxPool1D,
    GlobalMaxPool2D,
    GlobalMaxPool3D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
)
from hybrid.nn.layers.rearranging import ReflectionPad2D
from hybrid.nn.layers.tied import TransposedDense
from hybrid.nn.scopes import NameScope, ParameterSharing
from hybrid.nn.symbol_block import SymbolBlock

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "Activation",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "BatchNorm",
    "BatchNormReLU",
    "Block",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "GroupNorm",
    "HybridBlock",
    "HybridLambda",
    "HybridSequential",
    "InstanceNorm",
    "Lambda",
    "LayerNorm",
    "LeakyReLU",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "NameScope",
    "PReLU",
    "ParameterSharing",
    "ReflectionPad2D",
    "Sequential",
    "Swish",
    "SymbolBlock",
    "TransposedDense",
]

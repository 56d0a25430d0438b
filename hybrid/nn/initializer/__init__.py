"""Initializers: the rules that give parameters their first values."""

from hybrid.nn.initializer.base import InitDesc, Initializer, alias, create, register
from hybrid.nn.initializer.composite import FusedRNN, Load, Mixed
from hybrid.nn.initializer.values import (
    Bilinear,
    Constant,
    LSTMBias,
    MSRAPrelu,
    Normal,
    One,
    Orthogonal,
    Uniform,
    Xavier,
    Zero,
)

__all__ = [
    "Bilinear",
    "Constant",
    "FusedRNN",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]

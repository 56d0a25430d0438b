"""Networks that are trained on their derivatives."""

from model_zoo.derivatives.adjoint import AdjointMLP
from model_zoo.derivatives.pinn import PiNN, PiNNLoss

__all__ = ["AdjointMLP", "PiNN", "PiNNLoss"]

"""`mxnet.contrib.amp`: 16-bit floats where it is safe and quick, over float32 parameters."""

from hybrid.train.amp.convert import convert_hybrid_block, convert_model, convert_symbol
from hybrid.train.amp.policy import (
    init,
    list_conditional_fp32_ops,
    list_fp32_ops,
    list_loss_output_functions,
    list_lp16_fp32_ops,
    list_lp16_ops,
    list_widest_type_cast,
    reset,
)
from hybrid.train.amp.scaling import init_trainer, scale_loss, unscale

__all__ = [
    "convert_hybrid_block",
    "convert_model",
    "convert_symbol",
    "init",
    "init_trainer",
    "list_conditional_fp32_ops",
    "list_fp32_ops",
    "list_loss_output_functions",
    "list_lp16_fp32_ops",
    "list_lp16_ops",
    "list_widest_type_cast",
    "reset",
    "scale_loss",
    "unscale",
]

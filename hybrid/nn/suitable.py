"""The type and the context that suit a block's inputs, judging by its parameters."""

from hybrid.core.context import Context
from hybrid.core.dtypes import FLOAT32, DType, as_dtype, is_float
from hybrid.nn.block import Block


def float_type_of(block: Block) -> DType:
    """That of its first weight."""
    types = (as_dtype(parameter.dtype) for parameter in block.collect_params().values())
    return next(filter(is_float, types), FLOAT32)


def context_of(block: Block) -> Context | None:
    """That of its first parameter that has one."""
    placed = (p for p in block.collect_params().values() if p._arrays or p._is_deferred)
    return next((parameter.list_ctx()[0] for parameter in placed), None)

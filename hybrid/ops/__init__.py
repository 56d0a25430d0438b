"""MXNet's operators, by topic. Importing a topic enters its operators in the registry."""

from hybrid.ops import (  # noqa: F401
    activations,
    binary,
    convolution,
    creation,
    heads,
    indexing,
    normalization,
    pooling,
    products,
    reductions,
    reshaping,
    sampling,
    slicing,
    softmax,
    unary,
)

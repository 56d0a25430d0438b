"""MXNet's operators, by topic. Importing a topic enters its operators in the registry."""

from hybrid.ops import (  # noqa: F401
    binary,
    creation,
    indexing,
    products,
    reductions,
    reshaping,
    sampling,
    slicing,
    unary,
)

"""`mxnet.context`."""

from hybrid.core.context import Context, cpu, current_context, gpu, num_gpus

__all__ = ["Context", "cpu", "current_context", "gpu", "num_gpus"]

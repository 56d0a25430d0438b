"""`mxnet.context`."""

from hybrid.core.context import (
    Context,
    array_module,
    computing_on,
    cpu,
    current_context,
    gpu,
    num_gpus,
)

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]

cpu_pinned = cpu  # All host memory is of one kind.


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """The free and the total bytes of a GPU. What CuPy's pool holds is not free."""
    with computing_on(gpu(device_id)):
        free, total = array_module(gpu(device_id)).cuda.runtime.memGetInfo()
    return free, total

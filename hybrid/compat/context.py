"""`mxnet.context`."""

from hybrid.compiler.cuda.device import device_of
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


def _empty_cache(self: Context) -> None:
    """Give plans' arenas and the free blocks of CuPy's pool back to this GPU's driver."""
    if self.device_type == "gpu":
        device_of(self).release()
        with computing_on(self):
            array_module(self).get_default_memory_pool().free_all_blocks()


_TYPE_IDS = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}

for _name, _member in {
    "empty_cache": _empty_cache,
    "devstr2type": _TYPE_IDS,
    "devtype2str": {number: name for name, number in _TYPE_IDS.items()},
    "device_typeid": property(lambda self: _TYPE_IDS[self.device_type]),
}.items():
    setattr(Context, _name, _member)

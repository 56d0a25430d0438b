"""The least time that a kernel could take on this machine: its arithmetic, or its traffic."""

import ctypes
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from hybrid.compiler.cpu.build import Unit, load_libraries
from hybrid.compiler.cpu.contraction import Contraction
from hybrid.compiler.cpu.host import find_host, thread_count
from hybrid.compiler.cpu.select import PackedMatmul
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad
from hybrid.compiler.work import count_bytes

_CHAINS = 12  # Enough independent sums to hide the latency of a multiply-add.
_SOURCE = f"""
typedef float Vector __attribute__((vector_size(BYTES), aligned(4)));

void multiply_add(Vector *x, long rounds) {{
  Vector sums[{_CHAINS}], a = x[0], b = x[1];
  _Pragma("GCC unroll 16") for (int i = 0; i < {_CHAINS}; i++) sums[i] = x[i];
  for (long round = 0; round < rounds; round++) {{
    _Pragma("GCC unroll 16") for (int i = 0; i < {_CHAINS}; i++) sums[i] = sums[i] * a + b;
  }}
  _Pragma("GCC unroll 16") for (int i = 0; i < {_CHAINS}; i++) x[i] = sums[i];
}}
"""


class Machine(NamedTuple):
    flops: float  # A second, on all threads.
    bytes: float  # Read or written a second, by a copy that fits no cache.

    def floor(self, kernel: Kernel) -> float:
        return max(count_flops(kernel) / self.flops, count_bytes(kernel) / self.bytes)


def measure_machine() -> Machine:
    host, threads, rounds = find_host(), thread_count(), 2_000_000
    unit = Unit(_SOURCE.replace("BYTES", str(host.vector_bytes)), contracts=True)
    spin = load_libraries(host, [unit])[unit].multiply_add
    spin.argtypes = [ctypes.c_void_p, ctypes.c_long]
    blocks = np.ones((threads, 2, (64 << 20) // threads), np.uint8)
    zeros = np.zeros((threads, _CHAINS * host.vector_bytes), np.uint8)
    with ThreadPoolExecutor(threads) as pool:

        def quickest(work, parts) -> float:  # type: ignore[no-untyped-def]
            times = []
            for _ in range(10):
                start = time.perf_counter()
                list(pool.map(work, parts))
                times.append(time.perf_counter() - start)
            return min(times)

        arithmetic = quickest(lambda x: spin(x.ctypes.data, rounds), zeros)
        copying = quickest(lambda pair: np.copyto(*pair), blocks)
    flops = threads * rounds * _CHAINS * 2 * host.vector_bytes // 4
    return Machine(flops / arithmetic, blocks.size / copying)


def count_flops(kernel: Kernel) -> float:
    """Of its products, by the algorithm that it uses. Winograd's transforms are not counted."""
    primitive = kernel.template and kernel.template.primitive
    if isinstance(primitive, Contraction):
        return 2 * math.prod(kernel.body.shape) * primitive.span
    if isinstance(primitive, PackedMatmul):
        return 2 * math.prod(kernel.body.shape) * kernel.operands[0].shape[2]
    if isinstance(primitive, PhasedConv):
        windows, filters = [phase.window for phase in primitive.phases], primitive.channels
    elif isinstance(primitive, SplitFilterGrad):
        windows, filters = [primitive.window], kernel.operands[1].shape[1]
    else:
        return 0
    batch, channels = kernel.operands[0].shape[:2]
    side = primitive.winograd or 1  # A direct convolution is Winograd's with tiles of one.
    products = sum(
        math.prod((*w.positions, *w.size[:-2], *((side + n - 1) / side for n in w.size[-2:])))
        for w in windows
    )
    return 2 * batch * filters * channels / primitive.groups * products

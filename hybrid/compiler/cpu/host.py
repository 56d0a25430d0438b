"""What this machine has: a C compiler, vector registers, caches and cores."""

import functools
import math
import os
import platform
import shlex
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hybrid.core.dtypes import DType
from hybrid.core.errors import MXNetError
from hybrid.core.launcher import ranks_on_host

_MOST_THREADS = 256  # As in runner.c.
# By a macro that the compiler defines: the name, bytes to a vector, and vectors across a register
# tile. Six rows of those, one row of filters and one input must fit the register file.
_VECTOR_UNITS = {
    "__AVX512F__": ("AVX-512", 64, 4),
    "__AVX2__": ("AVX2", 32, 2),
    "__AVX__": ("AVX", 32, 2),
    "__aarch64__": ("NEON", 16, 4),
    "__SSE2__": ("SSE2", 16, 2),
}


class NoCompilerError(MXNetError):
    """There is no C compiler, or it does not work."""


@dataclass(frozen=True)
class Host:
    command: tuple[str, ...]  # The compiler, and the flags that choose the processor.
    macros: str  # They pin down the compiler's version and the instruction set.
    instruction_set: str
    vector_bytes: int
    tile_vectors: int
    tile_rows: int = 6

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    def panel(self, dtype: DType) -> int:
        return self.lanes(dtype) * self.tile_vectors


def find_host() -> Host:
    found = _host_or_reason(os.environ.get("CC", ""), os.environ.get("HYBRID_CPU", ""))
    if isinstance(found, str):
        raise NoCompilerError(found)
    return found


def has_compiler() -> bool:
    try:
        find_host()
    except NoCompilerError:
        return False
    return True


@functools.cache
def _host_or_reason(named: str, target: str) -> Host | str:
    """A failure is remembered too, or each large eager operator would run the compiler again."""
    try:
        return _probe(named, target)
    except (OSError, ValueError) as reason:
        return f"the C compiler '{named or 'cc'}' cannot be started ({reason})"


def _probe(named: str, target: str) -> Host | str:
    compiler = shlex.split(named) or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")]
    if shutil.which(compiler[0]) is None:
        return f"there is no C compiler ('{compiler[0]}' is not on the PATH)"
    choices = [[f"-march={target}"]] if target else [["-march=native"], ["-mcpu=native"], []]
    for flags in choices:
        probe = subprocess.run(
            [*compiler, *flags, "-dM", "-E", "-x", "c", "-"],
            input="#include <stdint.h>\n",
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if probe.returncode == 0 and "__GNUC__" in probe.stdout:
            units = (unit for macro, unit in _VECTOR_UNITS.items() if f" {macro} " in probe.stdout)
            name, width, across = next(units, ("generic", 16, 2))
            wide = ["-mprefer-vector-width=512"] if width == 64 else []
            macros = "\n".join(sorted(probe.stdout.splitlines()))
            return Host((*compiler, *flags, *wide), macros, name, width, across)
    said = probe.stderr.strip().partition("\n")[0]
    return f"the C compiler '{shlex.join([*compiler, *flags])}' does not work ({said})"


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def _cores(pid: int = 0) -> int:
    """The cores that a process may use. Threads beyond a container's quota only wait."""
    cores = (
        len(os.sched_getaffinity(pid)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    old_style = _read("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") + _read(
        "/sys/fs/cgroup/cpu/cpu.cfs_period_us"
    )
    limit = (_read("/sys/fs/cgroup/cpu.max") or old_style).split()
    if len(limit) == 2 and limit[0].isdigit():
        return min(cores, math.ceil(int(limit[0]) / int(limit[1])))
    return cores


def _share_of_cores() -> int:
    """Ranks divide their launcher's cores. If it has bound them, their own are divided already."""
    own = shared = _cores()
    if (ranks := ranks_on_host()) > 1:
        with suppress(OSError):
            shared = _cores(os.getppid())
    return max(1, min(own, shared // ranks))


@functools.cache
def thread_count() -> int:
    """Fixed for the life of the process, since the pool is."""
    for variable in ("HYBRID_NUM_THREADS", "OMP_NUM_THREADS"):
        if text := os.environ.get(variable, "").partition(",")[0].strip():
            if not text.isdecimal() or int(text) == 0:
                raise MXNetError(f"{variable} must be a positive integer, got {text!r}")
            return min(int(text), _MOST_THREADS)
    return min(_share_of_cores(), _MOST_THREADS)


@functools.cache
def level2_bytes() -> int:
    size = _read("/sys/devices/system/cpu/cpu0/cache/index2/size").strip()
    return int(size[:-1]) * 1024 if size.endswith("K") else 512 * 1024


def processor_name() -> str:
    lines = (line for line in _read("/proc/cpuinfo").splitlines() if line.startswith("model name"))
    return next(lines, "").partition(":")[2].strip() or platform.processor() or platform.machine()

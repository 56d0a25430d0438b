"""Compiling C sources into loaded libraries, in parallel and through the disk cache."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hybrid.compiler import settings
from hybrid.compiler.cache import mark_used, publish
from hybrid.compiler.cpu.host import Host, NoCompilerError, thread_count

# Never -ffast-math: it breaks NaN, and can change the float mode of the whole process.
_FLAGS = (
    *("-std=gnu11", "-O2", "-fPIC", "-shared", "-pthread", "-fopenmp-simd", "-fwrapv"),
    *("-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"),
)
COMMON_FLAGS = tuple(flag for flag in _FLAGS if flag != "-shared")  # For an exported library.
# These passes of GCC turn a chain of selections, such as a clip, into branches, which stay scalar.
_KEEPING_SELECTS = ("-fno-thread-jumps", "-fno-tree-pre", "-fno-tree-sink")


class Unit(NamedTuple):
    """One library's worth of source."""

    text: str
    contracts: bool = False  # Whether `a * b + c` may round once instead of twice.


_loaded: dict[tuple[Host, Unit], ctypes.CDLL] = {}
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):  # Another thread may be building when a worker is forked.
    os.register_at_fork(after_in_child=_renew_lock)


def load_libraries(host: Host, units: Iterable[Unit]) -> dict[Unit, ctypes.CDLL]:
    units = set(units)
    with _lock:
        # The longest go first, so that no core is left alone with one at the end.
        missing = sorted((u for u in units if (host, u) not in _loaded), key=lambda u: -len(u.text))
        if missing:
            with ThreadPoolExecutor(thread_count()) as pool:
                try:
                    libraries = pool.map(partial(_load, host), missing)
                except RuntimeError:  # Python refuses once the main thread has ended.
                    libraries = map(partial(_load, host), missing)
                _loaded.update(zip([(host, unit) for unit in missing], libraries, strict=True))
        return {unit: _loaded[host, unit] for unit in units}


def own_flags(unit: Unit, is_clang: bool) -> list[str]:
    """Those that differ between units."""
    selects = () if is_clang or unit.contracts else _KEEPING_SELECTS
    return [*selects, f"-ffp-contract={'fast' if unit.contracts else 'off'}"]


def _command(host: Host, unit: Unit) -> list[str]:
    return [*host.command, *_FLAGS, *own_flags(unit, "__clang__" in host.macros)]


def _load(host: Host, unit: Unit) -> ctypes.CDLL:
    command = _command(host, unit)
    key = _digest("\0".join((*command, host.macros, unit.text)).encode())
    cached = settings.cache_folder() / "cpu" / f"{key}.so"
    with suppress(OSError):
        # Loading a damaged library could crash the process, so it is checked first.
        if _digest(cached.read_bytes()).encode() == cached.with_suffix(".sha256").read_bytes():
            mark_used(cached)
            return ctypes.CDLL(str(cached))
    try:
        return _build(command, unit.text, cached)
    except OSError as reason:
        raise NoCompilerError(f"a kernel could not be built and loaded ({reason})") from None


def _build(command: list[str], text: str, cached: Path) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, cached.name)
        _compile(command, text, built)
        with suppress(OSError):  # A cache that cannot be written costs only the next build.
            library = built.read_bytes()
            publish(cached, library)
            publish(cached.with_suffix(".sha256"), _digest(library).encode())
            return ctypes.CDLL(str(cached))
        return ctypes.CDLL(str(built))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _compile(command: list[str], text: str, target: Path) -> None:
    result = subprocess.run(
        [*command, "-x", "c", "-", "-o", str(target), "-lm"],
        input=text,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
        start_new_session=True,  # Ctrl-C is for Python to handle, and no failure of the compiler.
    )
    if result.returncode != 0:
        said = result.stderr[-2000:].strip()
        raise NoCompilerError(f"the C compiler '{command[0]}' could not build a kernel ({said})")

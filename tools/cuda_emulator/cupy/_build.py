"""Builds CUDA source and the scheduler into shared libraries, cached on disk by content."""

import ctypes
import functools
import hashlib
import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from . import _hardware, _settings, _translate
from .cuda import compiler

_NATIVE = Path(__file__).parent.parent / "native"
_LIBRARY_FLAGS = ("-shared", "-fPIC", "-pipe", "-fvisibility=hidden")
_KERNEL_FLAGS = (
    "-w",
    "-fno-strict-aliasing",  # Kernels read floats through float4 and char pointers.
    "-fno-math-errno",
    "-fno-exceptions",
    "-fno-threadsafe-statics",
)
_SANITIZER_FLAGS = (
    "-O1",
    "-g",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
    "-DEMULATOR_SANITIZE",
)
_NVRTC_MACROS = (
    "-D__CUDACC__",
    "-D__CUDACC_RTC__",
    f"-D__CUDA_ARCH__={_hardware.COMPUTE_CAPABILITY}0",
)


def host_flags(options: Sequence[str]) -> list[str]:
    """The host compiler's equivalents of NVRTC options."""
    flags = ["-std=c++17", "-ffp-contract=fast"]
    for option in options:
        if match := re.fullmatch(r"--?std=(c\+\+(?:17|20))", option):
            flags.append(f"-std={match[1]}")
        elif match := re.fullmatch(r"--?fmad=(true|false)", option):
            flags.append("-ffp-contract=" + ("fast" if match[1] == "true" else "off"))
        elif re.fullmatch(r"-D\w+(=.*)?", option):
            flags.append(option)
        else:
            raise NotImplementedError(
                f"the CUDA emulator does not model the option {option!r}; "
                "it knows --std=c++17, --std=c++20, --fmad=true|false and -DNAME[=value]"
            )
    return flags


def build_module(source: str, options: Sequence[str]) -> Path:
    flags = host_flags(options)
    # Scanning the C++ library, which no kernel needs, would take the linker longest.
    libraries = [] if _settings.sanitize() else ["-nostdlib", "-lm", "-lgcc"]
    arguments = [*_build_flags(), *_KERNEL_FLAGS, *_fma_flags(), *flags]
    arguments += ["-DEMULATOR_COUNT"] * _settings.counts()
    arguments += ["-include", str(_NATIVE / "ptx.h"), "-xc++", "-", *libraries]

    def build(target: Path) -> None:
        try:
            # With macros and comments gone, the translator sees every kernel and only kernels.
            expanded = _run_compiler(
                ["-E", "-undef", "-nostdinc", *_NVRTC_MACROS, *flags, "-xc++", "-"], source
            )
            _run_compiler([*arguments, "-o", str(target)], _translate.translate(expanded))
        except subprocess.CalledProcessError as error:
            raise compiler.CompileException(error.stderr, source, "<stdin>", options) from None

    return _cached_library([source, *arguments], build)


def build_scheduler() -> Path:
    arguments = [*_build_flags(), "-std=c++17", str(_NATIVE / "scheduler.cpp")]

    def build(target: Path) -> None:
        try:
            _run_compiler([*arguments, "-o", str(target)])
        except subprocess.CalledProcessError as error:
            raise RuntimeError(f"cannot build the CUDA emulator:\n{error.stderr}") from None

    return _cached_library(arguments, build)


def save_source(source: str) -> None:
    if folder := _settings.source_folder():
        _create_once(folder / f"{_digest([source])}.cu", lambda to: to.write_text(source, "utf-8"))


def _build_flags() -> list[str]:
    if not _settings.sanitize():
        return [*_LIBRARY_FLAGS, "-O2"]
    # Loading a sanitized library into an ordinary process would end it with no traceback.
    if not hasattr(ctypes.CDLL(None), "__asan_init"):
        raise RuntimeError(
            "CUDA_EMULATOR_SANITIZE=1 needs Python started with ASAN_OPTIONS=detect_leaks=0 and "
            'LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)"'
        )
    return [*_LIBRARY_FLAGS, *_SANITIZER_FLAGS]


@functools.cache
def _fma_flags() -> tuple[str, ...]:
    """Without this, an x86-64 compiler never fuses, and --fmad would change nothing."""
    processor = Path("/proc/cpuinfo")
    if platform.machine() == "x86_64" and processor.exists():
        return ("-mfma",) if "fma" in processor.read_text().split() else ()
    return ()


def _run_compiler(arguments: Sequence[str], text: str = "") -> str:
    command = [*_settings.compiler(), *arguments]
    # The sanitizer's runtime is preloaded for Python. In the compiler it only costs time.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    try:
        return subprocess.run(
            command, input=text, capture_output=True, encoding="utf-8", env=environment, check=True
        ).stdout
    except FileNotFoundError:
        raise RuntimeError(
            f"the CUDA emulator needs a C++ compiler, and {command[0]!r} was not found. "
            "Install g++, or name another in CXX."
        ) from None


@functools.cache
def _toolchain_digest(command: tuple[str, ...]) -> str:
    """Covers all that shapes a library besides its own source and flags."""
    files = [*sorted(_NATIVE.iterdir()), Path(_translate.__file__), Path(__file__)]
    version = _run_compiler(["--version"])
    return _digest([*command, version, platform.machine(), *(f.read_text("utf-8") for f in files)])


def _cached_library(key: Sequence[str], build: Callable[[Path], None]) -> Path:
    # Leaving out where the emulator lies lets several checkouts share one cache.
    parts = [part.removeprefix(str(_NATIVE)) for part in key]
    name = _digest([_toolchain_digest(_settings.compiler()), *parts])
    path = _settings.cache_folder() / f"{name}.so"
    _create_once(path, build)
    return path


def _create_once(path: Path, write: Callable[[Path], object]) -> None:
    """Racing writers each make the same file, and a reader only ever sees a whole one."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        draft = Path(scratch) / "draft"
        write(draft)
        draft.replace(path)


def _digest(parts: Sequence[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]

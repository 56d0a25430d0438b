"""The environment variables. Each is read when it is needed, so a test can change it."""

import os
import shlex
from pathlib import Path


def descending() -> bool:
    return _choice("CUDA_EMULATOR_ORDER", "ascending", "descending") == "descending"


def sanitize() -> bool:
    return _choice("CUDA_EMULATOR_SANITIZE", "0", "1") == "1"


def counts() -> bool:
    return _choice("CUDA_EMULATOR_COUNT", "0", "1") == "1"


def source_folder() -> Path | None:
    folder = os.environ.get("CUDA_EMULATOR_SOURCE_DIR")
    return Path(folder) if folder else None


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CUDA_EMULATOR_CACHE_DIR") or user_cache / "hybrid-cuda-emulator")


def compiler() -> tuple[str, ...]:
    return tuple(shlex.split(os.environ.get("CXX") or "c++"))


def _choice(name: str, default: str, other: str) -> str:
    value = os.environ.get(name) or default
    if value not in (default, other):
        raise ValueError(f"{name} must be {default!r} or {other!r}, got {value!r}")
    return value

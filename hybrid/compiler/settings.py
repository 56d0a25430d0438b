"""The environment variables that steer the compiler. They are read when a plan is built."""

import os
import re
import sys
from pathlib import Path

import platformdirs

from hybrid.core.errors import MXNetError

OPTIONAL_STAGES = (
    *("repeats", "rewrite", "winograd", "hoist", "layout", "fuse", "memory"),
    *("store", "eager"),
)


def _is_set(name: str) -> bool:
    return os.environ.get(name, "").strip().lower() not in ("", "0", "false", "no", "off")


def strict_by_default() -> bool:
    return _is_set("HYBRID_STRICT")


def tf32_by_default() -> bool:
    return _is_set("HYBRID_TF32")


def is_enabled(stage: str) -> bool:
    disabled = os.environ.get("HYBRID_DISABLE", "").replace(",", " ").split()
    if unknown := [name for name in disabled if name not in OPTIONAL_STAGES]:
        raise MXNetError(f"HYBRID_DISABLE names {unknown[0]!r}; the stages are {OPTIONAL_STAGES}")
    return stage not in disabled


def is_dumping() -> bool:
    return _is_set("HYBRID_DUMP")


def show(stage: str, *results: object) -> None:
    if is_dumping():
        print(f"--- {stage}", *results, sep="\n", file=sys.stderr)


def cache_limit() -> int:
    """In bytes."""
    text = os.environ.get("HYBRID_CACHE_SIZE", "").strip() or "1G"
    if not (size := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.upper())):
        raise MXNetError(f"HYBRID_CACHE_SIZE must be a size such as 500M or 2G, got {text!r}")
    return int(float(size[1]) * 1024 ** " KMGT".index(size[2] or " "))


def cache_folder() -> Path:
    return Path(os.environ.get("HYBRID_CACHE_DIR") or platformdirs.user_cache_dir("hybrid"))

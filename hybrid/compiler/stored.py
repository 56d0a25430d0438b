"""Finished CPU plans on disk, so that a warm start skips the passes as well as the builds.

A file is named by a hash of all that the passes read, their own source included, so it needs no
version. It holds a checksum, a line of JSON, and the tables' words. A bad file costs a recompile.
"""

import functools
import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hybrid.compiler import cache, settings
from hybrid.compiler.cpu import CpuBackend
from hybrid.compiler.cpu.build import Unit
from hybrid.compiler.cpu.executable import CpuExecutable
from hybrid.compiler.cpu.steps import Code
from hybrid.compiler.cpu.table import Table
from hybrid.compiler.outline import Outline, outline_of
from hybrid.compiler.pipeline import Compiled, Part, Request, run_passes
from hybrid.compiler.tuning import compile_tuned
from hybrid.core.dtypes import as_dtype
from hybrid.core.graph import Graph

_FEWEST_NODES = 100  # Smaller graphs compile in a few milliseconds.
_CHECKSUM_BYTES = 32


def load_or_compile(graph: Graph, request: Request, backend: CpuBackend) -> Compiled:
    is_kept = (request.tune or len(graph.nodes) >= _FEWEST_NODES) and settings.is_enabled("store")
    if not is_kept or settings.is_dumping():
        return _compile(graph, request, backend)
    path = settings.cache_folder() / "plans" / _key(graph, request, backend)
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[_CHECKSUM_BYTES:]).digest() == content[:_CHECKSUM_BYTES]:
            cache.mark_used(path)
            return _decode(content[_CHECKSUM_BYTES:], backend)
    compiled = _compile(graph, request, backend)
    with suppress(OSError):
        content = _encode(compiled)
        cache.publish(path, hashlib.sha256(content).digest() + content)
    return compiled


def _compile(graph: Graph, request: Request, backend: CpuBackend) -> Compiled:
    return compile_tuned(graph, request) if request.tune else run_passes(graph, request, backend)


@functools.cache
def _compiler_digest() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for folder in ("compiler", "core"):
        for path in sorted((package / folder).rglob("*.[chp]*")):
            if path.suffix != ".pyc":
                digest.update(path.read_bytes())
    return digest.hexdigest()


def _key(graph: Graph, request: Request, backend: CpuBackend) -> str:
    described = (
        _compiler_digest(),
        backend.describe(),
        [stage for stage in settings.OPTIONAL_STAGES if not settings.is_enabled(stage)],
        [(node.shape, node.dtype.name) for node in graph.inputs],
        outline_of(graph),
        sorted(request.stable),
        sorted(request.input_strides.items()),
        request.private_outputs,
        request.tune,
    )
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()


def _encode(compiled: Compiled) -> bytes:
    units: dict[Unit, int] = {}
    parts, arrays = [], []
    for part in filter(None, (compiled.call, compiled.once)):
        assert isinstance(part.executable, CpuExecutable)
        table = part.executable.table
        arrays += [table.words, table.pointers]
        fields = vars(table) | {
            "words": table.words.size,
            "pointers": table.pointers.size,
            "functions": [
                (units.setdefault(code.unit, len(units)), code.name, places)
                for code, places in table.functions.items()
            ],
            "allocated": [(size, dtype.name) for size, dtype in table.allocated],
        }
        parts.append((fields, part.reads, part.private_strides))
    header = json.dumps((parts, list(units), compiled.hoisted, compiled.algorithms))
    return header.encode() + b"\n" + np.concatenate(arrays).tobytes()


def _decode(content: bytes, backend: CpuBackend) -> Compiled:
    header, _, rest = content.partition(b"\n")
    described, units, hoisted, algorithms = json.loads(header)
    words, parts = np.frombuffer(rest, np.int64), []
    for fields, reads, strides in described:
        own, pointers, words = np.split(words, np.cumsum([fields["words"], fields["pointers"]]))
        decoded: dict[str, Any] = {
            "words": own,
            "pointers": pointers,
            "functions": {Code(Unit(*units[i]), name): at for i, name, at in fields["functions"]},
            "allocated": [(size, as_dtype(dtype)) for size, dtype in fields["allocated"]],
        }
        executable = backend.load(Table(**fields | decoded))
        parts.append(Part(executable, reads, list(map(tuple, strides))))
    once, outline = (parts[1], Outline(*hoisted)) if hoisted else (None, None)
    return Compiled(parts[0], once, outline, algorithms)

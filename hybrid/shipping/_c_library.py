"""Writing a C library, and checking it by building and running its example program."""

import re
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from hybrid.compiler.cpu.build import COMMON_FLAGS
from hybrid.compiler.cpu.host import find_host, thread_count
from hybrid.shipping._c_plan import Frozen, freeze
from hybrid.shipping._c_source import BANNER, MAGIC, library_files
from hybrid.shipping._checking import Agreement, ExportError, check
from hybrid.shipping._original import Original

# The vectors that a plan may be made for, and the flags that give them to a compiler.
_CPUS = {
    "avx512": ("AVX-512", ["-march=x86-64-v4", "-mprefer-vector-width=512"]),
    "avx2": ("AVX2", ["-march=x86-64-v3"]),
    "sse2": ("SSE2", ["-march=x86-64"]),
    "neon": ("NEON", ["-march=armv8-a"]),
}
_NAME = re.compile(r"(?!example$)[A-Za-z][A-Za-z0-9_]{0,63}")
_KERNEL_FILE = re.compile(r"(\w+)_kernels\d+\.c")


def to_c(
    original: Original, stage: Path, out: Path, name: str | None, cpu: str | None
) -> tuple[str, Agreement]:
    name = "model" if name is None else name
    if not _NAME.fullmatch(name):
        raise ValueError(f"name must be a C identifier other than 'example', got {name!r}")
    if cpu is not None and cpu not in _CPUS:
        raise ValueError(f"cpu must be one of {', '.join(_CPUS)}, got {cpu!r}")
    command = find_host().command
    vectors, arch = _CPUS[cpu] if cpu else (None, [x for x in command if x.startswith("-m")])
    frozen = freeze(original, vectors)
    for file, pieces in library_files(frozen, name, arch).items():
        if (out / file).exists() and not _is_ours(out / file):
            raise ExportError(f"{out / file} would be replaced, and no export wrote it")
        with (stage / file).open("wb") as stream:
            stream.writelines(pieces)
    expected, scratch = original.outputs, stage.parent
    example = _build(command, sorted(stage.glob("*.c")), scratch)
    actual = _run(example, stage / f"{name}.weights", original, frozen)
    checked_with = f"its example program, built by {command[0]}"
    agreement = check(original.prediction.graph, expected, actual)
    agreement.notes.append(f"build it with make, or with cc -O2 {' '.join(arch)} *.c -pthread -lm")
    return checked_with, agreement


def stale_files(stage: Path, out: Path) -> list[Path]:
    """Kernels of an earlier export under the same name, which `cc *.c` would trip over."""
    (name,) = [header.stem for header in stage.glob("*.h")]
    return [
        path
        for path in out.glob("*.c")
        if (found := _KERNEL_FILE.fullmatch(path.name)) and found[1] == name
        if _is_ours(path) and not (stage / path.name).exists()
    ]


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.readline(80)
    return start.startswith(MAGIC) or BANNER.encode() in start


def _build(compiler: Sequence[str], sources: list[Path], folder: Path) -> Path:
    def compile_one(source: Path) -> Path:
        built = folder / f"{source.stem}.o"
        _call([*compiler, *COMMON_FLAGS, "-c", source, "-o", built], "does not build")
        return built

    with ThreadPoolExecutor(thread_count()) as pool:
        objects = list(pool.map(compile_one, sources))
    _call([*compiler, *objects, "-o", folder / "example", "-pthread", "-lm"], "does not link")
    return folder / "example"


def _run(example: Path, weights: Path, original: Original, frozen: Frozen) -> list[np.ndarray]:
    inputs = [example.with_name(f"input{i}.bin") for i in range(len(frozen.inputs))]
    outputs = [example.with_name(f"output{i}.bin") for i in range(len(frozen.outputs))]
    for path, array in zip(inputs, original.inputs, strict=True):
        path.write_bytes(array.asnumpy().tobytes())
    _call([example, weights, *inputs, *outputs], "does not run")
    return [
        np.frombuffer(path.read_bytes(), dtype).reshape(shape)
        for path, (shape, dtype) in zip(outputs, frozen.outputs, strict=True)
    ]


def _call(command: Sequence[str | Path], failure: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        said = done.stderr[-2000:].strip() or f"exit status {done.returncode}"
        raise ExportError(f"the exported library {failure}: {said}")

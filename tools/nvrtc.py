"""Compiles CUDA source with the real NVRTC, which needs no GPU, and reports what it costs.

The work is done in a child process, because in the caller's the name `cupy` may belong to the
emulator. Starting one takes about half a second, so prefer `compile_reports` for many sources.
"""

import functools
import importlib
import json
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_EMULATOR = "cuda_emulator"
# The declaration of registers, and the product with pi / 2**64 by which CUDA's sinf and cosf reduce
# a huge angle. Ordinary angles never reach it.
_CUDAS_OWN_FLOAT64 = re.compile(
    r"\.reg \.f64"
    r"|cvt\.rn\.f64\.s64[^;]*;\s*mul(?:\.rn)?\.f64[^;]*0d3BF921FB54442D19;\s*cvt\S*\.f32\.f64"
)


@dataclass(frozen=True)
class Report:
    """The figures are per thread, and each is the largest over the kernels in the source."""

    ptx: str
    log: str
    registers: int
    spill_bytes: int
    stack_bytes: int
    uses_float64: bool


class CompileError(RuntimeError):
    """NVRTC refused a source. The message holds its log."""


class UnavailableError(RuntimeError):
    """CuPy, NVRTC or the CUDA headers could not be loaded."""


@functools.cache
def available() -> bool:
    try:
        _run_worker([], "sm_80", (), sys.executable)
    except UnavailableError:
        return False
    return True


def compile_report(source: str, arch: str, options: Sequence[str] = ()) -> Report:
    """Compiles for `arch`, such as "sm_80", with what `cupy.RawKernel` adds to `options`."""
    return compile_reports([source], arch, options)[0]


def compile_reports(
    sources: Sequence[str], arch: str, options: Sequence[str] = (), python: str = sys.executable
) -> list[Report]:
    """One report for each source, from one child process. `python` may have another NVRTC."""
    if isinstance(sources, str) or isinstance(options, str):
        raise TypeError("sources and options must be sequences of strings, not strings")
    # For a virtual architecture NVRTC stops at PTX, and every figure would read as zero.
    if not re.fullmatch(r"sm_\d+[a-z]?", arch):
        raise ValueError(f"arch must be a real architecture such as 'sm_80', got {arch!r}")
    reports = []
    for position, (ptx, log) in enumerate(_run_worker(sources, arch, options, python)):
        if ptx is None:
            raise CompileError(f"NVRTC refused source {position} for {arch}:\n{log}")
        reports.append(
            Report(
                ptx=ptx,
                log=log,
                registers=_largest(r"Used (\d+) registers", log),
                spill_bytes=_largest(r"(\d+) bytes spill stores", log),
                stack_bytes=_largest(r"(\d+) bytes (?:stack frame|cumulative stack size)", log),
                uses_float64=".f64" in _CUDAS_OWN_FLOAT64.sub("", ptx),
            )
        )
    return reports


def _largest(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)


def _run_worker(sources: Sequence[str], arch: str, options: Sequence[str], python: str) -> Any:
    request = {"sources": list(sources), "arch": arch, "options": list(options)}
    worker = subprocess.run(
        [python, __file__], input=json.dumps(request), capture_output=True, text=True
    )
    if worker.returncode != 0:
        raise RuntimeError(f"the NVRTC process ended with {worker.returncode}:\n{worker.stderr}")
    reply = json.loads(worker.stdout)
    if "unavailable" in reply:
        raise UnavailableError(
            f"NVRTC is not available ({reply['unavailable']}). "
            "Install cupy-cuda13x and 'cuda-toolkit[cudart,nvrtc]==13.0.*'."
        )
    return reply["results"]


def _serve(sources: list[str], arch: str, options: list[str]) -> dict[str, Any]:
    """Runs in the child process."""
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve().name != _EMULATOR]
    try:
        nvrtc = importlib.import_module("cupy_backends.cuda.libs.nvrtc")
        version = nvrtc.getVersion()
        headers = importlib.import_module("cuda.pathfinder").find_nvidia_header_directory("cudart")
    except (ImportError, RuntimeError) as error:
        return {"unavailable": str(error)}
    if headers is None:
        return {"unavailable": "the CUDA headers were not found"}

    has_standard = any(re.match("--?std=", option) for option in options)
    # CuPy's own options come last, so its -ftz=true beats the caller's, as it will on a GPU.
    flags = (
        *([] if has_standard else ["--std=c++17"]),
        *options,
        f"-I{headers}",
        "-ftz=true",
        f"-arch={arch}",
        "--device-as-default-execution-space",
        "--ptxas-options=-v",
        # Where there is a driver, a cached result could skip the assembler and so its figures.
        *(["--no-cache"] if version >= (12, 9) else []),
    )
    return {"results": [_compile(nvrtc, source, flags) for source in sources]}


def _compile(nvrtc: Any, source: str, flags: Sequence[str]) -> tuple[str | None, str]:
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, flags)
        ptx = nvrtc.getPTX(program).decode()
    except nvrtc.NVRTCError:
        ptx = None
    log = nvrtc.getProgramLog(program).rstrip("\0\n")
    nvrtc.destroyProgram(program)
    return ptx, log


if __name__ == "__main__":
    json.dump(_serve(**json.load(sys.stdin)), sys.stdout)

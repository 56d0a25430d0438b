"""The files of a C library. Kernels, the runner and their structs are the compiler's own text."""

import hashlib
import math
import re
import struct
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from string import Template

import numpy as np

from hybrid._version import VERSION
from hybrid.compiler.cpu import build
from hybrid.compiler.cpu.build import Unit
from hybrid.compiler.cpu.steps import Code, runtime_code
from hybrid.compiler.memory import ALIGNMENT, round_up
from hybrid.core.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, DType, real_dtype
from hybrid.core.value import Spec
from hybrid.shipping._c_plan import Frozen

BANNER = "Written by hybrid"  # On the first line of each text file.
MAGIC, _FORMAT = b"hybrid-w", 1
_WORD = 8
_EXTERNAL = re.compile(r"^(?!static\b|INLINE\b|typedef\b)\w+[ *]+(\w+)\(.*?\)\s*\{", re.M | re.S)
_BODY = "\nvoid body("
_C_TYPES = {FLOAT32: "float", FLOAT64: "double", BOOL: "uint8_t"}


def library_files(frozen: Frozen, name: str, arch: Sequence[str]) -> dict[str, list[bytes]]:
    """Each file's contents, in pieces."""
    runner = runtime_code("run_plan").unit
    units = dict.fromkeys(code.unit for code in frozen.table.functions if code.unit != runner)
    numbers = {unit: i for i, unit in enumerate([runner, *units])}

    def renamed(unit: Unit, text: str) -> str:
        """Units reuse names, and two libraries may meet in one program."""
        own = _EXTERNAL.findall(text)
        defines = "".join(f"#define {f} {name}_{f}_{numbers[unit]}\n" for f in own)
        return defines + text + "".join(f"#undef {f}\n" for f in own)

    # Fused loops all start alike, so they share a file. Each template needs its own.
    kernels: dict[Unit, list[str]] = {}
    for unit in units:
        start, found, rest = unit.text.partition(_BODY)
        shared = Unit(start if found else renamed(unit, start), unit.contracts)
        kernels.setdefault(shared, []).extend([renamed(unit, found + rest)] if found else [])
    texts = {
        f"{name}_kernels{i}.c": _preamble(unit) + unit.text + "".join(bodies)
        for i, (unit, bodies) in enumerate(kernels.items())
    }
    symbols = {code: f"{name}_{code.name}_{numbers[code.unit]}" for code in frozen.table.functions}
    starts = _weight_starts(frozen.weights)
    fields = _interface(frozen, name) | _plan(frozen, symbols, starts, runner)
    described = repr((fields["words"], fields["bindings"], starts, [u.text for u in numbers]))
    fingerprint = int.from_bytes(hashlib.sha256(described.encode()).digest()[:_WORD])
    fields |= {
        "magic": MAGIC.decode(),
        "format": _FORMAT,
        "fingerprint": hex(fingerprint),
        "run_plan": f"{name}_run_plan_0",
        "runner": _preamble(runner) + renamed(runner, runner.text),
        "sources": " ".join([f"{name}.c", *texts]),
        "library": f"lib{name}.a",
        "arch": " ".join(arch),
        "flags": " ".join(build.COMMON_FLAGS),
        "vectors": frozen.host.instruction_set,
    }
    for file in ("model.h", "model.c", "example.c", "Makefile"):
        template = resources.files("hybrid.shipping").joinpath("c", file).read_text("utf-8")
        template = re.sub(r"(?<![A-Za-z0-9_])model(?=_|\.[a-z])", name, template)
        template = re.sub(r"\bMODEL_", f"{name.upper()}_", template)
        texts[file.replace("model", name)] = _Filled(template).substitute(fields)
    files = {
        file: [f"{'#' if file == 'Makefile' else '//'} {BANNER} {VERSION}.\n{text}".encode()]
        for file, text in texts.items()
    }
    return files | {f"{name}.weights": _weights_file(frozen.weights, starts, fingerprint)}


class _Filled(Template):
    delimiter = "@@"  # A Makefile has its own uses for $ and @.


def _preamble(unit: Unit) -> str:
    """Results depend on these options, so they must not depend on how a user calls `cc`."""
    flags = ["-fwrapv", "-fno-strict-aliasing", *build.own_flags(unit, is_clang=False)]
    if not unit.contracts:  # So that loops become vector code without -fopenmp-simd too.
        flags += "-ftree-vectorize", "-fvect-cost-model=dynamic", "-fno-trapping-math"
    options = [f'"{flag.removeprefix("-f")}"' for flag in flags]
    return _Filled(_PREAMBLE).substitute(
        contract="fast" if unit.contracts else "off", options=", ".join(options)
    )


_PREAMBLE = """
#ifdef __clang__
#pragma clang fp contract(@@contract)
#pragma clang diagnostic ignored "-Wbitwise-conditional-parentheses"
#define IS_SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#pragma GCC optimize(@@options)
#define IS_SANITIZED __SANITIZE_THREAD__
#endif
#if IS_SANITIZED && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__  // Kernels then load no lanes beyond those that they use.
#endif
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wpsabi"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#undef _GNU_SOURCE

"""


def c_string(text: str) -> str:
    """A literal that is also harmless inside a comment."""
    plain = re.compile(rb"[\w .,:()\[\]+=-]")
    encoded = text.encode(errors="backslashreplace")
    parts = (chr(c) if plain.match(bytes([c])) else f"\\{c:03o}" for c in encoded)
    return f'"{"".join(parts)}"'


def _c_type(dtype: DType) -> str:
    if dtype in HALVES:
        return "uint16_t"
    return _C_TYPES.get(real_dtype(dtype), f"{dtype.name}_t")  # A complex number is two reals.


def _interface(frozen: Frozen, name: str) -> dict[str, object]:
    macros, parameters, arguments = [], [], []
    fields: dict[str, object] = {}
    for role, specs in (("input", frozen.inputs), ("output", frozen.outputs)):
        macros.append(f"#define {name.upper()}_{role.upper()}S {len(specs)}")
        for i, (shape, dtype) in enumerate(specs):
            macro = f"{name.upper()}_{role.upper()}{i}_SIZE"
            macros.append(f"#define {macro} {math.prod(shape)}  // {dtype} {list(shape)}")
            parameters.append(f"{'const ' * (role == 'input')}{_c_type(dtype)} *{role}{i}")
            arguments.append(f"{role}s[{i}]")
        fields[f"{role}_names"] = ", ".join(f"{role}{i}" for i in range(len(specs)))
        fields[f"{role}_descriptions"] = _rows(map(_description, specs))
    return fields | {
        "macros": "\n".join(macros),
        "parameters": _wrapped(", ".join(parameters)),
        "arguments": _wrapped(", ".join(arguments)),
    }


def _description(spec: Spec) -> str:
    size, shape = math.prod(spec.shape), ", ".join(map(str, spec.shape)) or "0"
    numbers = f"{size}, {size * spec.dtype.itemsize}, {len(spec.shape)}"
    return f'{{"{spec.dtype}", {numbers}, (const size_t[]){{{shape}}}}}'


def _plan(
    frozen: Frozen, symbols: Mapping[Code, str], starts: Sequence[int], runner: Unit
) -> dict[str, object]:
    table = frozen.table
    words = [_integer(word) for word in table.words.tolist()]
    for at in table.pointers.tolist():
        words[at] = f"(Index)(table+{table.words[at] // _WORD})"
    for code, places in table.functions.items():
        for at in places:
            words[at] = f"(Index){symbols[code]}"
    declared = (f"void {symbol}(void);" for code, symbol in symbols.items() if code.unit != runner)
    return {
        "kernel_list": "\n".join(_kernel_list(frozen)),
        "declarations": "\n".join(declared),
        "word_count": len(words),
        "words": _wrapped(", ".join(words)),
        "plan_word": table.start // _WORD,
        "working_size": table.working_size,
        "weights_size": starts[-1],
        "draws": frozen.draws,
        "first_evidence": table.inputs,
        "evidence": len(frozen.allowed),
        "allowed": _rows(f"{{{x.start}, {x.stop}}}" for x in [*frozen.allowed, range(0)]),
        "bindings": _rows(
            f"{{IN_{home}, {starts[number] if home == 'WEIGHTS' else number}}}"
            for home, number in frozen.bindings
        ),
    }


def _kernel_list(frozen: Frozen) -> Iterator[str]:
    for number, (kernel, layers) in enumerate(frozen.kernels):
        yield f"// {number:4} {kernel}  {' '.join(map(c_string, layers))}".rstrip()


def _integer(word: int) -> str:
    return "INT64_MIN" if word == -(2**63) else str(word)


def _rows(items: Iterable[str]) -> str:
    return ",\n    ".join(items)


def _wrapped(text: str) -> str:
    return "\n    ".join(textwrap.wrap(text, 94, break_long_words=False, break_on_hyphens=False))


def _weight_starts(weights: Sequence[np.ndarray]) -> list[int]:
    """With the end of the last."""
    starts = [0]
    for array in weights:
        starts.append(starts[-1] + round_up(array.nbytes, ALIGNMENT))
    return starts


def _weights_file(
    weights: Sequence[np.ndarray], starts: Sequence[int], fingerprint: int
) -> list[bytes]:
    """The `Header` of model.c, and the arrays."""
    data = np.zeros(starts[-1], np.uint8)
    for array, start in zip(weights, starts, strict=False):
        data[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
    sums = np.cumsum(data.view("<u4"), dtype=np.uint64)
    checksum = int(sums[-1]) if sums.size else 0, int(sums.sum())
    return [struct.pack("<8s4Q", MAGIC, _FORMAT, fingerprint, *checksum), data.tobytes()]

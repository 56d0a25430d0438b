"""Turns preprocessed CUDA C++ into C++ that the host's compiler accepts after `device.h`."""

import re

ENTRY_PREFIX = "emulator_entry_"

_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"  # Nested up to three deep.
_ATTRIBUTE = re.compile(rf"\b(?:__launch_bounds__|__align__|__attribute__)\s*{_PARENTHESES}")
_LAUNCH_BOUNDS = re.compile(rf"\b__launch_bounds__\s*({_PARENTHESES})")
_BRACKETED = re.compile(rf"{_PARENTHESES}|\[[^\]]*\]|<[^<>]*>")
_SHARED = re.compile(r"((?:\b(?:extern|static|volatile|__device__)\s+)*)\b__shared__\b([^;]*);")
_ASSEMBLY = re.compile(r'\basm\s*(?:volatile\s*)?\(((?:\s*"[^"]*")+)([^;]*)\);')
_OPERAND = re.compile(rf'"[=+]?[hrlfn]"\s*({_PARENTHESES})')
_UNSIZED_ARRAY = re.compile(r"(.*?)(\w+)\s*\[\s*\]\s*", re.DOTALL)


def translate(source: str) -> str:
    """The source with shared memory and PTX rewritten, and an entry for each kernel after it."""
    heads = (head for head in re.split(r"[;{}]", source) if re.search(r"\b__global__\b", head))
    # A definition comes after any declaration of the same kernel, and replaces it here.
    entries = dict(_entry(head) for head in heads if not re.search(r"\btemplate\b", head))
    rewritten = _ASSEMBLY.sub(_rewrite_assembly, _SHARED.sub(_rewrite_shared, source))
    return "\n".join([rewritten, *entries.values(), ""])


def _rewrite_assembly(match: re.Match[str]) -> str:
    """One PTX instruction as a call of its namesake in `ptx.h`."""
    instruction = "".join(re.findall(r'"([^"]*)"', match[1])).strip().removesuffix(";")
    name, _, listed = instruction.partition(" ")
    bound = _OPERAND.findall(match[2])
    operands = [
        bound[int(operand[1:])] if operand.startswith("%") else operand
        for operand in re.findall(r"%?\w+", listed)
    ]
    return f"emulator::ptx::{name.replace('.', '_')}({', '.join(operands)});"


def _entry(head: str) -> tuple[str, str]:
    name = _ATTRIBUTE.sub("", head).partition("(")[0].split()[-1]
    bounds = _LAUNCH_BOUNDS.search(head)
    return name, (
        f'extern "C" __global__ const emulator::Kernel {ENTRY_PREFIX}{name} = '
        f"emulator::Entry<{name}>::describe{bounds[1] if bounds else '()'};"
    )


def _rewrite_shared(match: re.Match[str]) -> str:
    """Blocks run one at a time, so a static variable serves as shared memory."""
    qualifiers, declaration = match.groups()
    # Standard C++ does not allow alignas after `static`.
    declaration = re.sub(r"\balignas\b", "__align__", declaration)
    declaration = re.sub(r"\b(?:extern|static)\b", "", qualifiers + declaration)

    if unsized := _UNSIZED_ARRAY.fullmatch(declaration):
        element, name = _ATTRIBUTE.sub("", unsized[1]), unsized[2]
        return (
            f"static auto& {name} = "
            f"reinterpret_cast<{element} (&)[]>(emulator::context.dynamic_shared);"
        )

    declarators = _BRACKETED.sub("", _ATTRIBUTE.sub("", declaration)).split(",")
    names = [re.findall(r"\w+", declarator)[-1] for declarator in declarators]
    return f"static {declaration};" + "".join(
        f" const bool emulator_declared_{name} = emulator::declare_shared(&{name}, sizeof {name});"
        for name in names
    )

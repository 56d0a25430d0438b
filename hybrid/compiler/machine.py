"""What the back ends found on this machine, in words."""

from hybrid.compiler import settings
from hybrid.compiler.cpu import host
from hybrid.core.context import array_module, gpu, probe_gpus


def describe_machine() -> dict[str, str]:
    try:
        found = host.find_host()
        vectors = f"{found.vector_bytes * 8} bits ({found.instruction_set})"
        compiler = " ".join(found.command)
    except host.NoCompilerError as reason:
        vectors, compiler = "unknown without a compiler", f"none: {reason}"
    return {
        "processor": host.processor_name(),
        "vector width": vectors,
        "threads": str(host.thread_count()),
        "compiler": compiler,
        "GPU": _gpus(),
        "cache folder": str(settings.cache_folder()),
    }


def _gpus() -> str:
    count, missing = probe_gpus()
    return "\n".join(map(_gpu, range(count))) or f"none: {missing}"


def _gpu(number: int) -> str:
    found = array_module(gpu(number)).cuda.runtime.getDeviceProperties(number)
    memory, capability = found["totalGlobalMem"] / 2**30, f"{found['major']}.{found['minor']}"
    return f"gpu({number}): {found['name'].decode()}, {memory:.0f} GiB, capability {capability}"

"""A built module, loaded into this process."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

from ._faults import DriverFault, Status
from ._translate import ENTRY_PREFIX

_MAX_PARAMETER_BYTES = 32_764


class Parameter(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_uint), ("kind", ctypes.c_char))


class _KernelHeader(ctypes.Structure):
    """The leading fields of `emulator::Kernel`. Only the scheduler reads the rest."""

    _fields_ = (
        ("parameters", ctypes.POINTER(Parameter)),
        ("parameter_count", ctypes.c_uint),
        ("max_threads", ctypes.c_uint),
    )


@dataclass(frozen=True)
class Kernel:
    name: str
    address: int
    parameters: tuple[Parameter, ...]
    max_threads: int


class Library:
    def __init__(self, path: Path) -> None:
        self._handle = ctypes.CDLL(str(path))

    def kernel(self, name: str) -> Kernel:
        try:
            header = _KernelHeader.in_dll(self._handle, ENTRY_PREFIX + name)
            self._handle[name]  # Absent if the name is mangled, when CUDA would not find it either.
        except (ValueError, AttributeError):
            raise DriverFault(Status.NOT_FOUND, f'no extern "C" kernel named {name!r}') from None
        parameters = tuple(header.parameters[: header.parameter_count])
        if sum(parameter.bytes for parameter in parameters) > _MAX_PARAMETER_BYTES:
            raise DriverFault(
                Status.INVALID_VALUE, f"{name}: parameters exceed {_MAX_PARAMETER_BYTES} bytes"
            )
        return Kernel(name, ctypes.addressof(header), parameters, header.max_threads)

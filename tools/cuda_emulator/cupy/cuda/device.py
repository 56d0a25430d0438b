"""`Device`, which selects a device for the length of a `with` block."""

import threading
from dataclasses import dataclass
from typing import SupportsInt

from . import runtime

__all__ = ["Device"]


class _Outer(threading.local):
    """The devices that this thread's open `with` blocks will go back to."""

    def __init__(self) -> None:
        self.devices: list[int] = []


_outer = _Outer()


# Comparable but not hashable, like CuPy's.
@dataclass(init=False, repr=False)
class Device:
    id: int

    def __init__(self, device: SupportsInt | None = None) -> None:
        self.id = runtime.getDevice() if device is None else int(device)

    def __int__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def __enter__(self) -> "Device":
        outer = runtime.getDevice()
        self.use()
        _outer.devices.append(outer)
        return self

    def __exit__(self, *exception: object) -> None:
        runtime.setDevice(_outer.devices.pop())

    def use(self) -> "Device":
        runtime.setDevice(self.id)
        return self

    def synchronize(self) -> None:
        with self:
            runtime.deviceSynchronize()

    @property
    def pci_bus_id(self) -> str:
        return f"0000:{runtime._existing(self.id):02x}:00.0"

    @property
    def compute_capability(self) -> str:
        properties = runtime.getDeviceProperties(self.id)
        return f"{properties['major']}{properties['minor']}"

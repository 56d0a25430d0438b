"""RawModule and RawKernel. As in CuPy, nothing is compiled until it is needed."""

from collections.abc import Sequence

from . import _build, _hardware, _launch
from ._faults import DriverFault, Status
from ._library import Kernel, Library
from .cuda import runtime


class RawModule:
    def __init__(self, code: str, *, options: tuple[str, ...] = ()) -> None:
        if not isinstance(code, str):
            raise TypeError(f"code must be a str, got {type(code).__name__}")
        if not isinstance(options, tuple):
            raise TypeError(f"options must be a tuple, got {type(options).__name__}")
        self.code = code
        self.options = options
        self._library: Library | None = None
        _build.save_source(code)

    def compile(self) -> None:
        self._load()

    def get_function(self, name: str) -> "RawKernel":
        function = RawKernel(self.code, name, self.options)
        function._module = self
        function.compile()
        return function

    def _load(self) -> Library:
        if self._library is None:
            self._library = Library(_build.build_module(self.code, self.options))
        return self._library


class RawKernel:
    def __init__(self, code: str, name: str, options: tuple[str, ...] = ()) -> None:
        self._module = RawModule(code, options=options)
        self.code = code
        self.name = name
        self.options = options
        self._kernel: Kernel | None = None
        # CuPy loads a kernel once per device, so a request made on one does not reach the other.
        self._shared_limits: dict[int, int] = {}

    def __call__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[object],
        *,
        shared_mem: int = 0,
    ) -> None:
        limit = self._shared_limits.get(runtime.getDevice())
        _launch.launch(self._load(), grid, block, args, shared_mem, limit)

    def compile(self) -> None:
        self._load()

    @property
    def max_dynamic_shared_size_bytes(self) -> int:
        return self._shared_limits.get(runtime.getDevice(), _hardware.DEFAULT_SHARED_BYTES)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size: int) -> None:
        if not 0 <= size <= _hardware.MAX_SHARED_BYTES:
            raise DriverFault(
                Status.INVALID_VALUE,
                f"{self.name}: {size} is outside 0..{_hardware.MAX_SHARED_BYTES} shared bytes",
            )
        self._shared_limits[runtime.getDevice()] = size

    def _load(self) -> Kernel:
        if self._kernel is None:
            self._kernel = self._module._load().kernel(self.name)
        return self._kernel

"""A stand-in for CuPy that runs on the CPU. The README beside this package describes it."""

# ruff: noqa: F403
from . import cuda as cuda
from . import fft as fft
from . import linalg as linalg
from ._creation import *
from ._dlpack import from_dlpack as from_dlpack
from ._elementwise import *
from ._ndarray import ndarray as ndarray
from ._numpy_names import *
from ._raw import RawKernel as RawKernel
from ._raw import RawModule as RawModule
from ._routines import *
from ._ufunc import ufunc as ufunc
from .cuda import is_available as is_available
from .cuda.memory import get_default_memory_pool as get_default_memory_pool

__version__ = "14.2.0"  # The release that this follows.

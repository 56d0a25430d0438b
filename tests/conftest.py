import ctypes
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

# Without this, a fall back to eager would pass every test of the compiler.
os.environ["HYBRID_STRICT"] = "1"
# The GPU gate sets this variable. Otherwise gpu(0) is the emulator.
if os.environ.get("HYBRID_TEST_GPU") != "real":
    sys.path.insert(0, str(Path(__file__).parents[1] / "tools" / "cuda_emulator"))

# A shell's background job inherits an ignored Ctrl-C, which some tests need to press.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["cpu", "gpu"])
def ctx(request):
    import hybrid as mx

    return getattr(mx, request.param)(0)


@pytest.fixture(params=[False, True], ids=["eager", "hybridized"])
def hybridize(request):
    return request.param


@pytest.fixture(autouse=True)
def stale_memory_is_nan(monkeypatch):
    """A kernel that uses what it never wrote then fails every time, and not by chance."""
    from hybrid.compiler.cpu import allocator

    def poisoned(size, arena=allocator.arena):
        return ctypes.memset(arena(size), 0xFF, size)

    monkeypatch.setattr(allocator, "arena", poisoned)

"""What the tests of the CUDA emulator share."""

import contextlib
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import cupy
import pytest

EMULATOR = Path(__file__).resolve().parents[2] / "tools" / "cuda_emulator"

needs_emulator = pytest.mark.skipif(
    EMULATOR not in Path(cupy.__file__).resolve().parents, reason="`cupy` is the real one"
)


def python(script, *arguments, stdin="", **environment):
    return subprocess.run(
        [sys.executable, "-c", script, *arguments],
        env={**os.environ, "PYTHONPATH": str(EMULATOR), **environment},
        input=stdin,
        capture_output=True,
        text=True,
    )


@contextlib.contextmanager
def counting():
    """Launches, allocations, copies and waits of the host, filled in when the block ends."""
    before, counts = cupy._queue.counts.copy(), Counter()
    yield counts
    counts.update(cupy._queue.counts - before)

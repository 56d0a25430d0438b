"""What the tests of the CUDA emulator share."""

import os
import subprocess
import sys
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

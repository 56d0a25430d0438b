"""Starting ranks on this host."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

MPIEXEC = Path(sys.executable).with_name("mpiexec")
needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs the extra 'mpi'")


def launch(script, *arguments, ranks=2, **variables):
    """The running `mpiexec`. Its ranks import what the tests do, and have one thread each."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    return subprocess.Popen(
        [MPIEXEC, "-n", str(ranks), *command],
        env={name: x for name, x in (environment | variables).items() if x is not None},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    """Its status and its output. A hang fails the test."""
    try:
        output, _ = process.communicate(timeout=300)
    except subprocess.TimeoutExpired:
        process.terminate()
        pytest.fail(f"the ranks hung:\n{process.communicate()[0]}")
    return process.returncode, output

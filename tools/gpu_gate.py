"""The GPU gate: the tests that use `gpu(0)`, and then timings, on a real card.

    python tools/gpu_gate.py [PYTEST ARGUMENTS]

It needs CuPy, pytest and hypothesis. Only what passes here counts as having run on a GPU.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
os.environ |= {"HYBRID_STRICT": "1", "HYBRID_TEST_GPU": "real"}

import hybrid as mx  # noqa: E402
import model_zoo  # noqa: E402

BATCH = 32


def milliseconds(step: Callable[[], object]) -> float:
    """The median of ten runs, after two that build and warm up."""
    times = []
    for _ in range(12):
        start = time.perf_counter()
        step()
        mx.nd.waitall()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:]) * 1000


def time_network(name: str, hybridize: bool) -> str:
    net, x = model_zoo.get_model(name), mx.nd.ones((BATCH, 3, 224, 224), ctx=mx.gpu())
    net.initialize(mx.init.Xavier(), ctx=mx.gpu())
    net.hybridize(hybridize)

    def train() -> None:
        with mx.autograd.record():
            scores = net(x)
        scores.backward()

    return (
        f"{name}, batch {BATCH}, {'hybridized' if hybridize else 'eager'}: "
        f"forward {milliseconds(lambda: net(x)):.1f} ms, with backward {milliseconds(train):.1f} ms"
    )


def main() -> int:
    try:
        mx.nd.ones(1, ctx=mx.gpu())
    except mx.MXNetError as error:
        sys.exit(str(error))
    if Path(sys.modules["cupy"].__file__ or "").is_relative_to(ROOT / "tools"):
        sys.exit("cupy is the emulator here; take it off PYTHONPATH")
    subprocess.run([sys.executable, "-m", "hybrid", "info"], cwd=ROOT, check=True)
    tests = [sys.executable, "-m", "pytest", "-q", "-k", "gpu", "--ignore=tests/tools"]
    status = subprocess.run([*tests, *sys.argv[1:]], cwd=ROOT, check=False).returncode
    for name in ("resnet18_v1b", "resnet50_v1b"):
        for hybridize in (False, True):
            print(time_network(name, hybridize), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())

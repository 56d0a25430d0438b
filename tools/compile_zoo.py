"""Compile every CUDA kernel of the zoo's models with NVRTC, for prediction and for training.

PYTHONPATH=tools/cuda_emulator python -m tools.compile_zoo [MODEL...] [--python OTHER_PYTHON]

No kernel is launched, so this needs no GPU. It fails if a kernel spills or computes in float64.
"""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import hybrid as mx
import model_zoo
from hybrid import autograd, gluon, nd
from hybrid.compiler.cuda.across import Across
from hybrid.compiler.cuda.executable import CudaExecutable
from hybrid.compiler.cuda.source import OPTIONS
from model_zoo.detection.detector import Detector
from model_zoo.recipes import RECIPES
from tools import nvrtc

PRECISIONS = ("float32", "tf32", "float16", "bfloat16")
_BATCH = 2
_FAMILY_OF_PREFIX = {"ssd": "ssd", "yolo3": "yolo3", "center": "center_net"}


@contextlib.contextmanager
def noting_sources() -> Iterator[set[str]]:
    """Plans on a GPU give their sources, and zeros for results."""
    sources: set[str] = set()

    def note(self: CudaExecutable, inputs: Any) -> list[Any]:
        sources.update(self.sources)
        outputs = self._memory.allocated[: self._memory.outputs]
        return [self._cupy.zeros(buffer.size, buffer.dtype) for buffer in outputs]

    with (
        mock.patch.object(CudaExecutable, "__call__", note),
        mock.patch.object(Across, "__call__", lambda self, ctx, rows: sources.add(self.source)),
    ):
        yield sources


class _Objective(gluon.HybridBlock):
    def __init__(self, name: str, net: Any) -> None:
        super().__init__()
        self._name, self.net, self.loss = name, net, gluon.loss.SoftmaxCELoss()

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        labels = F.zeros((_BATCH,), ctx=mx.gpu())
        if isinstance(self.net, Detector):
            family = self._name if self._name in RECIPES else self._family()
            boxes, ids = (F.ones((_BATCH, 5, n), ctx=mx.gpu()) for n in (4, 1))
            return F.add_n(*RECIPES[family].losses(F, self.net, x, boxes, ids).values())
        if self._name == "ladder":
            return self.net(x, labels, x)
        if self._name == "ladder_autoencoder":
            return self.net(x)
        return self.loss(self.net(x).astype("float32"), labels)

    def _family(self) -> str:
        return _FAMILY_OF_PREFIX[self._name.split("_")[0]]


def sources_of(name: str, precision: str) -> set[str]:
    """Those of a prediction, and of a step of training with the model's own losses."""
    is_ladder, is_detector = name.startswith("ladder"), name.startswith(("ssd", "yolo", "center"))
    net = model_zoo.get_model(name, **({"pretrained_base": False} if is_detector else {}))
    side = next((n for n in (300, 512) if f"_{n}_" in name), 299 if "inception" in name else 224)
    dtype = "float32" if precision == "tf32" else precision
    x = nd.zeros((_BATCH, 1, 28, 28) if is_ladder else (_BATCH, 3, side, side), mx.gpu(), dtype)
    net.cast(dtype)
    net.initialize(mx.init.Zero(), ctx=mx.gpu())
    objective = _Objective(name, net)
    objective.hybridize(strict=True, tf32=precision == "tf32")
    options = {"momentum": 0.9, "multi_precision": True}
    with noting_sources() as sources:
        net(x)
        with autograd.record():
            losses = objective(x)
        autograd.backward(losses)
        gluon.Trainer(net.collect_params(), "sgd", options).step(_BATCH, ignore_stale_grad=True)
    return sources


def faults(source: str, report: nvrtc.Report) -> list[str]:
    is_product = "tensor_product<" in source
    checks = {
        f"spills {report.spill_bytes} bytes": report.spill_bytes > 0,
        "uses float64": report.uses_float64,
        "lacks mma.sync": is_product and "mma.sync" not in report.ptx,
        "lacks cp.async": is_product and "cp.async" not in report.ptx,
    }
    return [fault for fault, is_there in checks.items() if is_there]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    # The _coco and _custom detectors differ from their _voc siblings only in numbers.
    distinct = [n for n in model_zoo.get_model_list() if not n.endswith(("_coco", "_custom"))]
    parser.add_argument("models", nargs="*", default=distinct)
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS[::2])
    parser.add_argument("--arch", nargs="+", default=["sm_80", "sm_90"])
    parser.add_argument("--python", nargs="+", default=[sys.executable], help="each has an NVRTC")
    options = parser.parse_args()

    first_users: dict[str, str] = {}
    for name, precision in itertools.product(options.models, options.precision):
        for source in sources_of(name, precision):
            first_users.setdefault(source, f"{name} in {precision}")
        print(f"{name} in {precision}: {len(first_users)} kernels so far", flush=True)
    failures = 0
    for python, arch in itertools.product(options.python, options.arch):
        reports = nvrtc.compile_reports(list(first_users), arch, OPTIONS, python)
        for (source, user), report in zip(first_users.items(), reports, strict=True):
            if found := faults(source, report):
                failures += 1
                print(f"  a kernel of {user} {', '.join(found)}:\n{source[-400:]}")
        most = max(report.registers for report in reports)
        print(f"{python}, {arch}: {len(reports)} kernels, at most {most} registers", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

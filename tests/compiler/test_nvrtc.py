"""The real CUDA compiler takes what we generate. This needs no GPU."""

import numpy as np
import pytest
from compiler.harness import plan_of

import hybrid as mx
import model_zoo
from hybrid import autograd, gluon, nd
from hybrid.compiler.cuda.across import Across
from hybrid.compiler.cuda.executable import CudaExecutable
from hybrid.compiler.cuda.source import OPTIONS
from hybrid.core import primitives as p
from tools import nvrtc

pytestmark = pytest.mark.skipif(not nvrtc.available(), reason="needs CuPy and NVRTC")


@pytest.fixture(scope="module", params=["float32", "float16"])
def resnet50_sources(request):
    """Of prediction and of a training step. No kernel is built or launched."""
    sources = set()

    def note(self, inputs):
        sources.update(self.sources)
        outputs = self._memory.allocated[: self._memory.outputs]
        return [self._cupy.zeros(buffer.size, buffer.dtype) for buffer in outputs]

    net, x = (
        model_zoo.get_model("resnet50_v1b"),
        nd.zeros((2, 3, 224, 224), mx.gpu(), request.param),
    )
    net.cast(request.param)
    net.initialize(mx.init.Zero(), ctx=mx.gpu())
    loss = gluon.loss.SoftmaxCELoss()
    net.hybridize()
    loss.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CudaExecutable, "__call__", note)
        patch.setattr(Across, "__call__", lambda self, ctx, rows: sources.add(self.source))
        net(x)
        assert len(net.plan(x).kernels) <= 65
        with autograd.record():
            losses = loss(net(x).astype("float32"), nd.zeros(2, ctx=mx.gpu()))
        losses.backward()
        trainer.step(2)
    return sorted(sources)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_resnet50_compiles_with_no_spills_and_no_doubles(resnet50_sources, arch):
    reports = nvrtc.compile_reports(resnet50_sources, arch, OPTIONS)
    assert len(reports) > 20
    assert [(r.spill_bytes, r.uses_float64) for r in reports] == [(0, False)] * len(reports)
    for source, report in zip(resnet50_sources, reports, strict=True):
        assert (
            ("tensor_product<" in source)
            == ("mma.sync" in report.ptx)
            == ("cp.async" in report.ptx)
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_routines_compile_with_no_spills(dtype):
    def routines(x, index):
        return (
            p.gather(p.cumsum(x, 1), p.argsort(x, 1), 1),
            p.scatter_add(x, index, 1, 5),
            p.suppress(x, p.reshape(p.reduce("max", index, [2]), (2, 3)), 0.5),
            p.match(x),
        )

    plan, _ = plan_of(routines, mx.gpu(), np.ones((2, 3, 4), dtype), np.ones((2, 3, 4), "int64"))
    reports = nvrtc.compile_reports(plan.sources, "sm_80", OPTIONS)
    assert [report.spill_bytes for report in reports] == [0] * len(plan.sources)

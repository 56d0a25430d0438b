"""The real CUDA compiler takes what we generate. This needs no GPU."""

import numpy as np
import pytest
from compiler.harness import plan_of

import hybrid as mx
import model_zoo
from hybrid import nd
from hybrid.compiler.cuda.source import OPTIONS
from hybrid.core import primitives as p
from tools import compile_zoo, nvrtc

pytestmark = pytest.mark.skipif(not nvrtc.available(), reason="needs CuPy and NVRTC")


@pytest.mark.parametrize(
    ("name", "precision", "arch"),
    [
        ("resnet50_v1b", "float32", "sm_80"),
        ("resnet50_v1b", "float16", "sm_90"),
        ("yolo_single", "bfloat16", "sm_80"),
    ],
)
def test_a_model_compiles_with_no_spills_and_no_doubles(name, precision, arch):
    sources = sorted(compile_zoo.sources_of(name, precision))
    reports = nvrtc.compile_reports(sources, arch, OPTIONS)
    assert len(reports) > 20
    assert any("mma.sync" in report.ptx for report in reports) == (precision != "float32")
    assert list(map(compile_zoo.faults, sources, reports)) == [[]] * len(reports)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_resnet50_is_at_most_65_gpu_kernels(dtype):
    net, x = model_zoo.get_model("resnet50_v1b"), nd.zeros((1, 3, 224, 224), mx.gpu(), dtype)
    net.cast(dtype)
    net.initialize(mx.init.Zero(), ctx=mx.gpu())
    net.hybridize()
    with compile_zoo.noting_sources():
        assert len(net.plan(x).kernels) <= 65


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
    # Only a cumulative sum, which is long, widens float32.
    assert dtype == "float64" or sum(report.uses_float64 for report in reports) == 1

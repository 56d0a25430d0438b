import pytest

from tools import nvrtc

pytestmark = pytest.mark.skipif(not nvrtc.available(), reason="needs CuPy and NVRTC")


def kernel(body, name="k", bounds=""):
    return f'extern "C" __global__ void {bounds} {name}(float* x, int i) {{ {body} }}\n'


SMALL = kernel("x[0] = x[1] * 0.1f + x[2];", "small")
INDEXED = kernel("float a[64]; for (int k = 0; k < i; ++k) a[k] = k * x[k]; x[0] = a[i / 2];")
CROWDED = kernel(
    """
    float a[96];
    x += 96 * threadIdx.x;  // Values common to a warp would fit in its uniform registers.
    _Pragma("unroll") for (int k = 0; k < 96; ++k) a[k] = x[k];
    for (int step = 0; step < i; ++step) {
      _Pragma("unroll") for (int k = 0; k < 96; ++k) a[k] = a[k] * a[(k + 1) % 96] + 1;
    }
    _Pragma("unroll") for (int k = 0; k < 96; ++k) x[k] = a[k];
    """,
    "crowded",
    "__launch_bounds__(1024)",
)


@pytest.fixture(scope="module")
def reports():
    sources = {
        "small": SMALL,
        "double": kernel("x[0] *= 0.1;"),
        "indexed": INDEXED,
        "crowded": CROWDED,
        "together": SMALL + CROWDED + kernel("x[0] = 1;"),
    }
    return dict(zip(sources, nvrtc.compile_reports(list(sources.values()), "sm_80"), strict=True))


def test_a_small_kernel_costs_only_a_few_registers(reports):
    small = reports["small"]
    assert 0 < small.registers < 32
    assert (small.spill_bytes, small.stack_bytes, small.uses_float64) == (0, 0, False)
    assert ".entry small" in small.ptx


def test_a_literal_without_its_suffix_brings_in_float64(reports):
    assert reports["double"].uses_float64


def test_an_indexed_array_is_stack_but_not_spill(reports):
    assert (reports["indexed"].stack_bytes, reports["indexed"].spill_bytes) == (256, 0)


def test_figures_are_those_of_the_worst_kernel(reports):
    assert reports["together"].spill_bytes == reports["crowded"].spill_bytes > 0
    assert reports["together"].registers == reports["crowded"].registers


def test_architecture_and_options_reach_the_compiler(reports):
    unfused = nvrtc.compile_report(SMALL, "sm_90", ["--fmad=false"])
    assert ".target sm_90" in unfused.ptx
    assert "fma." in reports["small"].ptx
    assert "fma." not in unfused.ptx


def test_a_failure_names_the_source_and_holds_the_log():
    with pytest.raises(nvrtc.CompileError, match=r"(?s)source 1 for sm_80.*INFINITY"):
        nvrtc.compile_reports([SMALL, kernel("x[0] = INFINITY;")], "sm_80")


def test_a_virtual_architecture_is_refused():
    with pytest.raises(ValueError, match="real architecture"):
        nvrtc.compile_report(SMALL, "compute_80")


@pytest.mark.parametrize("options", [(), ("--ftz=true", "--fmad=false")])
def test_a_sine_of_float32_is_not_counted_as_float64(options):
    source = 'extern "C" __global__ void k(float *x) { x[0] = %s; }'
    single, double = nvrtc.compile_reports(
        [source % "sinf(x[1])", source % "sin((double)x[1])"], "sm_80", options
    )
    assert (single.uses_float64, double.uses_float64) == (False, True)

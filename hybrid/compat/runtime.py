"""`mxnet.runtime`: MXNet's build options, answered for this library."""

from typing import NamedTuple

from hybrid.core.context import num_gpus

__all__ = ["Feature", "Features", "feature_list"]

_ALWAYS = ("INT64_TENSOR_SIZE", "LAPACK")
_WITH_A_GPU = ("CUDA", "CUDA_RTC")
# Libraries that nothing here is built on, and instruction sets that no build fixes in advance.
_NEVER = (
    "CUDNN NCCL TENSORRT CPU_SSE CPU_SSE2 CPU_SSE3 CPU_SSE4_1 CPU_SSE4_2 CPU_SSE4A CPU_AVX "
    "CPU_AVX2 OPENMP SSE F16C JEMALLOC BLAS_OPEN BLAS_ATLAS BLAS_MKL BLAS_APPLE MKLDNN OPENCV "
    "CAFFE PROFILER DIST_KVSTORE CXX14 SIGNAL_HANDLER DEBUG TVM_OP"
)


class Feature(NamedTuple):
    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    answers = ((_WITH_A_GPU, num_gpus() > 0), (_ALWAYS, True), (_NEVER.split(), False))
    return [Feature(name, enabled) for names, enabled in answers for name in names]


class Features(dict[str, Feature]):
    def __init__(self) -> None:
        super().__init__((feature.name, feature) for feature in feature_list())

    def is_enabled(self, feature_name: str) -> bool:
        if feature_name.upper() not in self:
            raise RuntimeError(f"there is no feature {feature_name!r}; there are {', '.join(self)}")
        return self[feature_name.upper()].enabled

    def __repr__(self) -> str:
        return repr(list(self.values()))

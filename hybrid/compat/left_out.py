"""The parts of MXNet that this library lacks, and the way round each.

Each has a stand-in that can be imported, subclassed and given to `isinstance`, as scripts do for
features behind a flag. Calling it raises.
"""

from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from hybrid.core.errors import MXNetError, user_line


class NotSupportedError(MXNetError, NotImplementedError):
    """A part of MXNet that this library leaves out was used."""


@dataclass(frozen=True)
class Feature:
    name: str
    way_round: str
    modules: str = ""  # Paths below `mxnet`, with spaces between them.
    callables: str = ""

    @property
    def paths(self) -> list[str]:
        return f"{self.modules} {self.callables}".split()

    def __str__(self) -> str:
        return f"{self.name} is not supported. {self.way_round}"

    def refuse(self, what: str) -> NoReturn:
        raise NotSupportedError(f"{what}: {self} (at {user_line()})")


def _in_contrib(names: str) -> str:
    return " ".join(f"{F}.contrib.{name}" for name in names.split() for F in ("nd", "sym"))


SPARSE = Feature(
    "sparse storage",
    "Use dense arrays; convert saved ones in MXNet with tostype('default')",
    "nd.sparse sym.sparse",
    "gluon.Parameter.row_sparse_data gluon.Parameter.list_row_sparse_data "
    "kv.KVStore.row_sparse_pull "
    "test_utils.rand_sparse_ndarray test_utils.create_sparse_array "
    "test_utils.create_sparse_array_zd test_utils.shuffle_csr_column_indices "
    "io.LibSVMIter gluon.contrib.nn.SparseEmbedding " + _in_contrib("SparseEmbedding getnnz"),
)
NUMPY = Feature(
    "the NumPy interface (mx.np, mx.npx)",
    "Use mx.nd and F, or NumPy itself through asnumpy()",
    "np npx numpy numpy_extension nd.np nd.npx nd.numpy nd.numpy_extension "
    "sym.np sym.npx sym.numpy sym.numpy_extension",
    "use_np use_np_array use_np_shape util.use_np util.use_np_array util.use_np_shape "
    "nd.NDArray.as_np_ndarray sym.Symbol.as_np_ndarray",
)
KVSTORE = Feature(
    "the parameter server (an asynchronous or compressing kvstore)",
    "Use kvstore='dist_sync', and start the job by mpiexec",
    "kvstore_server",
    "kv.KVStoreServer kv.KVStoreBase kv.KVStore.set_gradient_compression",
)
MONITOR = Feature(
    "monitoring an executor",
    "Bind get_internals() to see every output, or use Block.register_forward_hook",
    "mon monitor",
    "executor.Executor.set_monitor_callback mod.Module.install_monitor "
    "gluon.Block.register_op_hook",
)
PLACEMENT = Feature(
    "placing one graph on several devices (group2ctx)",
    "Split it into blocks, and move arrays between them with as_in_context()",
)
RECORD_WARPS = Feature(
    "rotating, shearing, stretching or shifting HSL in ImageRecordIter",
    "Use vision.ImageRecordDataset with vision.transforms",
)
FEATURES = (
    SPARSE,
    NUMPY,
    KVSTORE,
    MONITOR,
    PLACEMENT,
    RECORD_WARPS,
    Feature(
        "a record iterator other than ImageRecordIter",
        "Use io.ImageRecordIter, or image.ImageDetIter for boxes",
        callables="io.ImageDetRecordIter io.ImageRecordInt8Iter io.ImageRecordIter_v1 "
        "io.ImageRecordUInt8Iter_v1",
    ),
    Feature(
        "showing an iterator's boxes",
        "Draw a batch's data and label with Pillow or matplotlib",
        callables="image.ImageDetIter.draw_next",
    ),
    Feature(
        "the WikiText data sets",
        "Read the text yourself, and put its word numbers in an ArrayDataset",
        "gluon.contrib.data.text",
        "gluon.contrib.data.WikiText2 gluon.contrib.data.WikiText103",
    ),
    Feature("the symbolic RNN package (mx.rnn)", "Use the cells and layers of gluon.rnn", "rnn"),
    Feature(
        "a module other than mod.Module",
        "Use a hybridized Gluon block, which keeps a plan for each input shape",
        "executor_manager contrib.svrg_optimization",
        "mod.BucketingModule mod.SequentialModule mod.PythonModule mod.PythonLossModule",
    ),
    Feature(
        "the FeedForward model",
        "Load the same checkpoint with mod.Module.load(prefix, epoch)",
        callables="model.FeedForward",
    ),
    Feature(
        "int8 quantization",
        "Run the float model, hybridized",
        "contrib.quantization contrib.quant",
        _in_contrib(
            "calibrate_entropy dequantize quantize quantize_asym quantize_v2 quantized_act "
            "quantized_batch_norm quantized_concat quantized_conv quantized_elemwise_add "
            "quantized_elemwise_mul quantized_embedding quantized_flatten "
            "quantized_fully_connected quantized_pooling quantized_rnn requantize"
        ),
    ),
    Feature(
        "sampling sparse graphs for DGL",
        "Sample with scipy.sparse or networkx, and pass dense arrays of indices",
        callables=_in_contrib(
            "dgl_adjacency dgl_csr_neighbor_non_uniform_sample dgl_csr_neighbor_uniform_sample "
            "dgl_graph_compact dgl_subgraph edge_id"
        ),
    ),
    Feature("the early image decoder", "Use image.imdecode", callables="nd.imdecode"),
    Feature(
        "turning the tape into a symbol",
        "Call the block on sym.var('data'), or export() it",
        callables="autograd.get_symbol",
    ),
    Feature(
        "a list of the operators that ONNX takes",
        "Export the model: one error names all that it cannot take",
        callables="onnx.get_operator_support",
    ),
    Feature(
        "loading native kernels and operator libraries",
        "Write the operator in F, which hybridize() compiles, or as an autograd.Function",
        "rtc library tvmop torch th",
    ),
    Feature(
        "partitioning for a back end (MKLDNN, TensorRT)",
        "Call hybridize(), which fuses and compiles the whole graph",
        "contrib.tensorrt",
        "sym.Symbol.optimize_for sym.Symbol.get_backend_symbol gluon.HybridBlock.optimize_for "
        "executor.Executor.get_optimized_symbol",
    ),
    Feature(
        "the profiler",
        "Run hybrid profile on the exported model; print(net.explain(x)) lists its kernels",
        "profiler",
    ),
    Feature(
        "drawing graphs and training curves",
        "Use net.explain(x).svg(), viz.print_summary, or symbol.graph, which is a networkx graph",
        "notebook contrib.tensorboard",
        "viz.plot_network",
    ),
    Feature(
        "the text package (contrib.text)",
        "Read the word vectors with NumPy and give them to Embedding.weight.set_data",
        "contrib.text",
    ),
    Feature(
        "the Estimator",
        "Write the training loop with autograd.record() and gluon.Trainer",
        "gluon.contrib.estimator",
    ),
    Feature(
        "fetching the data of MXNet's own tests",
        "Use the data sets of gluon.data.vision, or gluon.utils.download",
        callables="test_utils.download_model test_utils.get_mnist_pkl test_utils.get_mnist_ubyte "
        "test_utils.get_mnist_iterator test_utils.get_cifar10 test_utils.get_zip_data "
        "test_utils.get_bz2_data",
    ),
    Feature(
        "testing a distribution's shape",
        "Use scipy.stats.chisquare or scipy.stats.kstest on the draws",
        callables="test_utils.chi_square_check test_utils.verify_generator "
        "test_utils.gen_buckets_probs_with_ppf",
    ),
    Feature(
        "an early Python operator",
        "Subclass operator.CustomOp or autograd.Function",
        callables="operator.PythonOp operator.NumpyOp operator.NDArrayOp",
    ),
    Feature("the early autograd (contrib.autograd)", "Use mx.autograd", "contrib.autograd"),
    Feature(
        "MXNet's C API",
        "Use the Python functions; arrays are exchanged through DLPack",
        "libinfo",
        "base._LIB base.check_call base.c_str base.c_array nd.CachedOp",
    ),
)


class LeftOutName(type):
    """Stands for a class or a function. It is a class, so that it can be a base."""

    _feature: Feature
    _path: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        cls._feature.refuse(cls._path)

    def __getattr__(cls, name: str) -> Any:
        return _member(cls._feature, cls._path, name)

    def __repr__(cls) -> str:
        return f"<{cls._path}: {cls._feature}>"


class LeftOutModule(ModuleType):
    def __init__(self, feature: Feature, path: str) -> None:
        super().__init__(f"hybrid.{path}", str(feature))
        self._feature, self._path = feature, path
        self.__spec__ = ModuleSpec(self.__name__, None, is_package=True)
        self.__path__ = []

    def __getattr__(self, name: str) -> Any:
        return _member(self._feature, self._path, name)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._feature.refuse(self._path)

    def submodule(self, name: str) -> "LeftOutModule":
        if not isinstance(vars(self).get(name), LeftOutModule):
            setattr(self, name, LeftOutModule(self._feature, f"{self._path}.{name}"))
        module: LeftOutModule = vars(self)[name]
        return module


def _member(feature: Feature, path: str, name: str) -> LeftOutName:
    if name.startswith("_"):  # Tools probe for such names, and must find nothing.
        raise AttributeError(f"{path} has no attribute {name!r}")
    return _name(feature, f"{path}.{name}")


def _name(feature: Feature, path: str) -> LeftOutName:
    return LeftOutName(path.rpartition(".")[2], (), {"_feature": feature, "_path": path})


def stand_in(feature: Feature, path: str) -> LeftOutModule | LeftOutName:
    return LeftOutModule(feature, path) if path in feature.modules.split() else _name(feature, path)


def feature_of(thing: object) -> Feature | None:
    """The feature for which `thing` is a stand-in, if it is one."""
    return thing._feature if isinstance(thing, LeftOutModule | LeftOutName) else None

"""Exported C, built and run as its user would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import nd, nn, shipping

CC = os.environ.get("CC", "cc").split()
AWKWARD = 'a"*/ <b>\n#error ??/\\'
CONVOLUTIONAL = f"""
import numpy as np, hybrid as mx
from hybrid import nn, shipping
mx.random.seed(0)
net = nn.HybridSequential()
net.add(nn.Conv2D(19, 3, padding=1, prefix={AWKWARD!r}), nn.BatchNorm(), nn.Activation("relu"))
net.add(nn.Conv2D(19, 3, groups=19), nn.MaxPool2D(), nn.Dense(5))
net.initialize(mx.init.Xavier())
x = mx.nd.random.normal(shape=(2, 3, 30, 33))
eager = net(x).asnumpy()
net.hybridize()
np.savez("python.npz", x=x.asnumpy(), eager=eager, compiled=net(x).asnumpy())
shipping.export(net, "c", "library")
"""


class Lookup(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.table = self.params.get_constant("table", np.arange(12).reshape(4, 3))
        self.initialize()

    def hybrid_forward(self, F, indices, table):
        return F.take(table, indices, mode="raise"), F.random.uniform(shape=(2,))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Planned for three threads, which a process cannot choose once it has started."""
    folder = tmp_path_factory.mktemp("c")
    variables = os.environ | {"HYBRID_NUM_THREADS": "3"}
    subprocess.run([sys.executable, "-c", CONVOLUTIONAL], cwd=folder, env=variables, check=True)
    return folder / "library"


@pytest.fixture(scope="module")
def example(library):
    subprocess.run(["make", "-s"], cwd=library, check=True)
    np.load(library.parent / "python.npz")["x"].tofile(library / "x")
    return library / "example"


def run(folder, *command):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_example_gives_the_bits_of_the_hybridized_block(library, example):
    assert run(library, example, "model.weights", "x", "y").returncode == 0
    python, y = np.load(library.parent / "python.npz"), np.fromfile(library / "y", np.float32)
    assert_array_equal(y.reshape(2, 5), python["compiled"])
    assert_allclose(y.reshape(2, 5), python["eager"], atol=1e-5)


def test_the_example_says_what_size_an_input_must_have(library, example):
    done = run(library, example, "model.weights", "model.h")
    assert done.returncode == 1
    assert f"a raw array of {(library / 'x').stat().st_size} bytes" in done.stderr


def test_every_symbol_starts_with_the_name(library, example):
    lines = run(library, "nm", "-g", "--defined-only", "libmodel.a").stdout.splitlines()
    symbols = [line.split()[2].lstrip("_") for line in lines if len(line.split()) == 3]
    assert "model_run" in symbols
    assert [name for name in symbols if not name.startswith("model_")] == []


def test_a_layer_name_stays_text(library):
    (line,) = [
        x for x in (library / "model.c").read_text().splitlines() if "error " in x and "//" in x
    ]
    literal = line.split('"')[1]
    assert line.startswith("//")
    assert literal.encode().decode("unicode_escape") == AWKWARD + "fwd"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data[:20],
        lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:],
        lambda data: b"not weights" * 9,
    ],
)
def test_damaged_weights_are_refused(damage, library, example):
    (library / "damaged").write_bytes(damage((library / "model.weights").read_bytes()))
    done = run(library, example, "damaged")
    assert (done.returncode, done.stderr[:28]) == (1, "damaged: the file is damaged")


def test_two_libraries_serve_threads_with_no_options_but_the_sanitizer(library, tmp_path):
    folder = shutil.copytree(library, tmp_path / "both")
    shipping.export(Lookup(), "c", folder, (2,), dtype="int32", name="other")
    sources = [*folder.glob("model*.c"), *folder.glob("other*.c")]
    driver = Path(__file__).with_name("two_libraries.c")
    built = run(folder, *CC, "-Wall", "-fsanitize=address", "-I.", driver, *sources, "-lm")
    if "asan" in built.stderr:
        pytest.skip("this compiler has no address sanitizer")
    assert (built.returncode, built.stderr) == (0, "")
    done = run(folder, "./a.out")
    assert (done.returncode, done.stderr) == (0, "")


def test_several_types_pass_through_a_plan_for_another_processor(tmp_path, rng):
    def mixed(F, x, counts, unused):
        product = F.dot(x, nd.array(np.eye(5)[::-1], dtype="float16"))
        return product, F.sum(counts, axis=1), F.argsort(F.cast(counts, "float32")), counts

    x, counts = rng.random((3, 5)).astype(np.float16), rng.permutation(8).reshape(2, 4)
    inputs = [x, counts, np.zeros(1, np.uint8)]
    shipping.export(nn.HybridLambda(mixed), "c", tmp_path, inputs=inputs, cpu="neon")
    assert "const uint16_t *input0, const int64_t *input1" in (tmp_path / "model.h").read_text()
    assert run(tmp_path, "make", "-s", "ARCH=", "CFLAGS=-O0").returncode == 0
    for name, array in zip("abc", inputs, strict=True):
        array.tofile(tmp_path / name)
    assert run(tmp_path, "./example", "model.weights", *"abc", *"wxyz").returncode == 0
    expected = x[:, ::-1], counts.sum(1), counts.argsort().astype(np.float32), counts
    for name, array in zip("wxyz", expected, strict=True):
        assert (tmp_path / name).read_bytes() == array.tobytes()


@pytest.mark.parametrize("cpu", ["avx512", "avx2", "sse2", "neon"])
def test_a_plan_for_any_processor_is_right_on_this_one(tmp_path, rng, cpu):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(20, 3, activation="relu"), nn.Conv2D(20, 3, groups=20), nn.MaxPool2D())
    net.initialize(mx.init.Xavier())
    image = rng.normal(size=(1, 3, 12, 13)).astype(np.float32)
    assert shipping.export(net, "c", tmp_path, inputs=image, cpu=cpu).error < 1e-5


def test_a_block_on_a_gpu_is_planned_for_the_cpu(tmp_path):
    net = nn.PReLU(mx.init.Constant(0.25))
    net.initialize(ctx=mx.gpu())
    assert shipping.export(net, "c", tmp_path, inputs=np.float32([[-4, 2]])).error == 0


def test_a_second_export_replaces_the_first_and_nothing_else(library, tmp_path):
    folder = shutil.copytree(library, tmp_path / "again", ignore=shutil.ignore_patterns("*.o"))
    (folder / "main.c").write_text("mine")
    block = nn.HybridLambda(lambda F, z: z * z)
    written = shipping.export(block, "c", folder, (3,), dtype="complex64").files
    assert set(folder.glob("*.c")) == {folder / "main.c", *(x for x in written if x.suffix == ".c")}
    (folder / "Makefile").write_text("mine")
    with pytest.raises(shipping.ExportError, match="Makefile would be replaced"):
        shipping.export(block, "c", folder, (3,))
    assert (folder / "Makefile").read_text() == "mine"


def test_all_that_has_no_kernel_is_named_at_once(tmp_path):
    class Same(mx.autograd.Function):
        def forward(self, x):
            return x

    def spectral(F, x):
        x[:] = x * 2
        return Same()(F.linalg.syevd(x, name="eigen")[0] + F.linalg.inverse(x, name="undo"))

    with pytest.raises(shipping.ExportError) as raised:
        shipping.export(nn.HybridLambda(spectral, prefix="top_"), "c", tmp_path / "a" / "b", (3, 3))
    for part in ("syevd, in 'top_eigen'", "inverse, in 'top_undo'", "Same, in 'top'", __file__):
        assert part in str(raised.value)
    assert "writes to an input" in str(raised.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", [{"name": "a b"}, {"name": "example"}, {"cpu": "z80"}])
def test_a_bad_option_is_refused(option, tmp_path):
    with pytest.raises(ValueError, match=repr(*option.values())):
        shipping.export(nn.Flatten(), "c", tmp_path, (1, 2), **option)

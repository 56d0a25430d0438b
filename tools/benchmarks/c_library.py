"""Time ResNet-18 and a Darknet model from C beside the same block hybridized in Python.

python tools/benchmarks/c_library.py --darknet yolo-fastest-1.1.cfg --photo dog.jpg
python tools/benchmarks/c_library.py --darknet yolo-fastest-1.1.cfg --sanitize
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

import hybrid as mx
from hybrid import shipping
from model_zoo.darknet import load_darknet

_BURST_SECONDS, _ROUNDS = 0.25, 7
_SANITIZE = "-g -fsanitize=address,undefined -fno-sanitize=alignment -fno-sanitize-recover=all"


def image_of(photo: Path | None, size: tuple[int, int]) -> mx.nd.NDArray:
    if photo is None:
        return mx.nd.random.uniform(shape=(1, 3, *size))
    pixels = np.asarray(Image.open(photo).convert("RGB").resize(size[::-1]), np.float32)
    return mx.nd.array(pixels.transpose(2, 0, 1)[None] / 255)


def compare(name: str, net: mx.nn.HybridBlock, x: mx.nd.NDArray, sanitize: bool) -> None:
    net.hybridize()
    results = net(x)
    expected = [y.asnumpy() for y in (results if isinstance(results, list | tuple) else [results])]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "library")
        shipping.export(net, "c", folder, inputs=x)
        x.asnumpy().tofile(folder / "input")
        flags = [f"CFLAGS={_SANITIZE}"] * sanitize
        subprocess.run(["make", "-s", f"-j{os.cpu_count()}", *flags], cwd=folder, check=True)
        outputs = [f"output{i}" for i in range(len(expected))]
        example = ["./example", "model.weights", "input", *outputs]
        subprocess.run(example, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        pairs = zip(outputs, expected, strict=True)
        is_equal = all((folder / file).read_bytes() == y.tobytes() for file, y in pairs)
        found = f"{name}: {'the same' if is_equal else 'OTHER'} bits from C as from Python"
        if sanitize:
            print(f"{found}, and clean under the address and undefined-behaviour sanitizers")
            return
        from_c, from_python = race(folder, net, x, len(outputs))
    print(f"{found}; {from_c * 1e3:.3f} ms from C, {from_python * 1e3:.3f} ms from Python")


def race(folder: Path, net: mx.nn.HybridBlock, x: mx.nd.NDArray, count: int) -> tuple[float, float]:
    """The median of each one's quietest burst. They take turns, so noise hits both."""
    outputs = ",".join(f"outputs[{i}]" for i in range(count))
    source = Path(__file__).with_suffix(".c").resolve()
    build = ["cc", "-O2", f"-DOUTPUTS={outputs}", "-I.", source, "libmodel.a", "-pthread", "-lm"]
    subprocess.run([*build, "-o", "timer"], cwd=folder, check=True)

    def in_python() -> float:
        start = time.perf_counter()
        net(x)
        return time.perf_counter() - start

    runs = max(3, int(_BURST_SECONDS / min(in_python() for _ in range(3))))
    from_c, from_python = [], []
    command, pipe = ["./timer", "model.weights", "input"], subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True) as timer:
        assert timer.stdin is not None and timer.stdout is not None
        for _ in range(_ROUNDS):
            time.sleep(0.05)  # The other's threads may still spin.
            print(runs, file=timer.stdin, flush=True)
            from_c.append(statistics.median(map(float, timer.stdout.readline().split())))
            time.sleep(0.05)
            from_python.append(statistics.median(in_python() for _ in range(runs)))
    return min(from_c), min(from_python)


def main(
    darknet: Annotated[Path | None, typer.Option(help="A .cfg with its weights beside it.")] = None,
    photo: Annotated[Path | None, typer.Option(help="In place of random pixels.")] = None,
    sanitize: Annotated[bool, typer.Option(help="Run under the sanitizers, untimed.")] = False,
) -> None:
    mx.random.seed(0)
    resnet = mx.gluon.model_zoo.vision.resnet18_v1()
    resnet.initialize(mx.init.Xavier(magnitude=2))
    compare("ResNet-18", resnet, image_of(photo, (224, 224)), sanitize)
    if darknet is not None:
        detector = load_darknet(darknet)
        compare(darknet.stem, detector, image_of(photo, detector.input_size), sanitize)


if __name__ == "__main__":
    typer.run(main)

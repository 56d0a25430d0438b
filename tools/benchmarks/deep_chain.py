"""The time to import a framework, and then to set up and first train 5,000 Dense layers.

python tools/benchmarks/deep_chain.py hybrid    # or mxnet, with a Python that has it
"""

import importlib
import itertools
import sys
import time

LAYERS = 5000


def main(module: str) -> None:
    times = {"": time.perf_counter()}
    mx = importlib.import_module(module)
    times["import"] = time.perf_counter()
    net = mx.gluon.nn.HybridSequential()
    net.add(*[mx.gluon.nn.Dense(8) for _ in range(LAYERS)])
    net.initialize()
    net.hybridize()
    times["initialize"] = time.perf_counter()
    with mx.autograd.record():
        y = net(mx.nd.ones((2, 8)))
    y.backward()
    mx.nd.waitall()
    times["forward and backward"] = time.perf_counter()
    mx.gluon.Trainer(net.collect_params(), "sgd").step(2)
    mx.nd.waitall()
    times["update"] = time.perf_counter()
    for (_, start), (name, end) in itertools.pairwise(times.items()):
        print(f"{name}: {end - start:.2f} s")
    print(f"after the import: {times['update'] - times['import']:.2f} s")


if __name__ == "__main__":
    main(sys.argv[1])

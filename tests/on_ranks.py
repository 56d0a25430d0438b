"""What every rank does for `train/test_ranks.py`. One launch runs all, since it takes seconds."""

import os
import pickle
from pathlib import Path

import numpy as np
from hybrid.parallel import DataParallelCriterion, DataParallelModel
from replicated import BATCH, SGD, batches, network, weights_of

import hybrid as mx
from hybrid import autograd, distributed, gluon, nd
from hybrid.compiler.cpu.host import thread_count
from hybrid.gluon import nn
from model_zoo.detection.metrics import VOCMApMetric

RANK = distributed.rank()
CPU = [mx.cpu()]


def trained(contexts, normalizes, hybridize, optimizer=("sgd", SGD)):
    net = network(contexts, normalizes, seed=RANK)  # Only rank 0's seed may count.
    net.hybridize(hybridize)
    model = DataParallelModel(net, contexts, sync=True)
    criterion = DataParallelCriterion(gluon.loss.L2Loss(), contexts)
    trainer = gluon.Trainer(net.collect_params(), *optimizer, kvstore="dist_sync")
    for batch in batches():
        x, y = (nd.array(distributed.shard(array)) for array in batch)
        with autograd.record():
            losses = criterion(model(x), y)
        autograd.backward(losses)
        trainer.step(BATCH)
    return weights_of(net, contexts[-1])


def on_gpus(number):
    import cupy

    counts = getattr(cupy, "_queue", None) and cupy._queue.counts
    before = counts["all-reduces"] if counts is not None else None
    weights = trained([mx.gpu(number)], normalizes=True, hybridize=False)
    return weights, None if counts is None else counts["all-reduces"] - before


def parameter(name, values, dtype="float32"):
    made = gluon.Parameter(name, shape=np.shape(values), dtype=dtype)
    made.initialize("zeros")
    made.set_data(np.asarray(values, dtype))
    return made


def descend(parameters):
    return gluon.Trainer(parameters, "sgd", {"learning_rate": 1}, kvstore="dist_sync")


def backward(parameters, factor=1):
    with autograd.record():
        losses = [x.data() * factor for x in parameters]
    autograd.backward(losses)


def broadcasts():
    weight = parameter("weight", [RANK + 5.0])
    trainer = descend([weight])
    at_first = weight.data().asscalar()
    if RANK == 0:
        weight.set_data(nd.array([10]))
    backward([weight])
    trainer.step(1)
    return at_first, weight.data().asscalar()


def sums_of_many_sizes():
    """Alone, in pieces, and across the end of a bucket."""
    sizes = [1, 60_000, 3, 60_000, 60_000, 300_001, 7]
    kinds = ["float32"] * len(sizes) + ["float16", "float64"]
    parameters = [
        parameter(f"p{i}", np.zeros(size), kind)
        for i, (size, kind) in enumerate(zip([*sizes, 5, 5], kinds, strict=True))
    ]
    trainer = descend(parameters)
    with autograd.record():
        ramps = [nd.arange(x.shape[0], dtype=x.dtype) + i for i, x in enumerate(parameters)]
        losses = [x.data() * ramp * (RANK + 1) for x, ramp in zip(parameters, ramps, strict=True)]
    autograd.backward(losses)
    trainer.allreduce_grads()
    return [x.grad().asnumpy() for x in parameters]


def stale_gradients():
    both, one, neither = (parameter(name, [0.0]) for name in ("both", "one", "neither"))
    trainer = descend([both, one, neither])
    for used in ([both, one], [both, one][: RANK + 1]):
        backward(used)
        trainer.step(1, ignore_stale_grad=True)
    return [x.data().asscalar() for x in (both, one, neither)]


def overflow():
    """It comes last, since `amp.init` holds for the rest of the process."""
    amp, weight = mx.contrib.amp, parameter("weight", [0.0])
    amp.init()
    amp.init_trainer(trainer := descend([weight]))
    for factor in (1, np.inf if RANK else 1, 1):
        with autograd.record(), amp.scale_loss(weight.data() * factor, trainer) as scaled:
            scaled.backward()
        trainer.step(1)
    return weight.data().asscalar()


def dropout_masks():
    mx.random.seed(0)
    descend([parameter("weight", [0.0])])
    with autograd.train_mode():
        return nn.Dropout(0.5)(nd.ones(64)).asnumpy()


def store():
    kv, out = mx.kv.create("dist_sync"), nd.zeros(2)
    kv.init("a", nd.full(2, 10 + RANK))
    kv.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    kv.pushpull("a", [nd.full(2, RANK + 1)] * 2, out)
    return kv.rank, kv.num_workers, out.asnumpy().tolist()


def module():
    output = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="fc")
    model = mx.mod.Module(mx.sym.MakeLoss(output), label_names=None)
    model.bind([("data", (1, 1))])
    model.init_params(mx.init.Constant(10 + RANK))
    model.init_optimizer("dist_sync", "sgd", {"learning_rate": 1})
    model.forward_backward(mx.io.DataBatch([nd.array([[2 + 4 * RANK]])]))
    model.update()
    return model.get_params()[0]["fc_weight"].asscalar()


def metrics():
    labels, guesses = map(distributed.shard, np.array([[1, 1, 0, 1, 0], [1, 0, 1, 1, 0]]))
    metric = mx.metric.create(["acc", mx.metric.F1(average="micro")])
    metric.update(nd.array(labels), nd.array(np.eye(2)[guesses]))
    boxes, box = VOCMApMetric(), np.array([[[0, 0, 9, 9]]])
    boxes.update(box + 50 * RANK, np.zeros((1, 1)), np.array([[0.9 - RANK / 2]]), box, [[[0]]])
    return distributed.merged(metric).get()[1], metric.get()[1], distributed.merged(boxes).get()[1]


def samples():
    sampler = distributed.ShardSampler(11, 4, shuffle=True)
    loader = gluon.data.DataLoader(np.arange(11), batch_sampler=sampler, num_workers=1)
    epochs = [[batch.asnumpy().tolist() for batch in loader] for _ in range(2)]
    return epochs, list(distributed.ShardSampler(9, 4))


def totals():
    array = nd.full(2, RANK + 1)
    return (
        distributed.total(RANK + 0.5),
        distributed.total(array).asnumpy().tolist(),
        array.asnumpy(),
    )


def refusal(act):
    try:
        act()
    except distributed.RankError as error:
        return str(error)


def step_with(batch_size=1, frozen=False):
    weights = [parameter("weight", [0.0]), parameter("bias", [0.0])]
    weights[1].grad_req = "null" if frozen else "write"
    trainer = descend(weights)
    backward(weights)
    trainer.step(batch_size)


def refusals():
    acts = {
        "count": lambda: descend([parameter(f"p{i}", [0.0]) for i in range(RANK + 1)]),
        "shape": lambda: descend([parameter("weight", [0.0] * (RANK + 1))]),
        "type": lambda: descend([parameter("weight", [0.0], ["float32", "float64"][RANK])]),
        "frozen": lambda: step_with(frozen=RANK == 1),
        "batch": lambda: step_with(batch_size=3 + RANK),
        "order": distributed.barrier if RANK else lambda: distributed.total(1),
        "data": lambda: distributed.ShardSampler(10 + RANK, 4),
    }
    return {name: refusal(act) for name, act in acts.items()}


SCENARIOS = {
    "plain": lambda: trained(CPU, normalizes=False, hybridize=False),
    "shared": lambda: trained(CPU, normalizes=True, hybridize=False),
    "compiled": lambda: trained(CPU, normalizes=True, hybridize=True),
    "threads": lambda: trained([mx.cpu(0), mx.cpu(1)], normalizes=True, hybridize=False),
    "noise": lambda: trained(CPU, False, False, ("sgld", {"learning_rate": 0.01})),
    "own gpus": lambda: on_gpus(1 - RANK) if mx.num_gpus() > 1 else None,
    "one gpu": lambda: trained([mx.gpu()], normalizes=False, hybridize=False),
    "a cpu and a gpu": lambda: trained([mx.gpu()] if RANK else CPU, False, False),
    "cores": lambda: (thread_count(), len(os.sched_getaffinity(0))),
    **{f.__name__: f for f in (broadcasts, sums_of_many_sizes, stale_gradients, dropout_masks)},
    **{f.__name__: f for f in (store, module, metrics, samples, totals, refusals, overflow)},
}


def main(out):
    results = distributed.gather({name: scenario() for name, scenario in SCENARIOS.items()})
    if RANK == 0:
        Path(out).write_bytes(pickle.dumps(results))

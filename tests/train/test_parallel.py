"""Several devices in one process."""

import itertools
import threading

import numpy as np
import pytest
from hybrid.gluon.contrib.nn import SyncBatchNorm
from hybrid.gluon.utils import split_and_load
from hybrid.parallel import (
    DataParallelCriterion,
    DataParallelModel,
    criterion_parallel_apply,
    parallel_apply,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from replicated import BATCH, SGD, assert_trained_as_one, batches, network, weights_of

import hybrid as mx
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn

CPUS = [mx.cpu(0), mx.cpu(1)]


def train(net, contexts, sync=True, backward=autograd.backward):
    model = DataParallelModel(net, contexts, sync)
    criterion = DataParallelCriterion(gluon.loss.L2Loss(), contexts, sync)
    trainer = gluon.Trainer(net.collect_params(), "sgd", SGD)
    for x, y in batches():
        with autograd.record():
            losses = criterion(model(nd.array(x)), nd.array(y))
        backward(losses)
        trainer.step(BATCH)
        for parameter in net.collect_params().values():
            if parameter.grad_req == "add":
                parameter.zero_grad()


@pytest.mark.parametrize("normalizes", [False, True])
def test_two_devices_give_the_weights_of_the_whole_batch(ctx, hybridize, normalizes):
    contexts = [mx.Context(ctx.device_type, i) for i in range(2)]
    if ctx.device_type == "gpu" and mx.num_gpus() < 2:
        pytest.skip("needs two GPUs")
    net = network(contexts, normalizes)
    net.hybridize(hybridize)
    train(net, contexts)
    for each in contexts:
        assert_trained_as_one(weights_of(net, each), normalizes)


@pytest.mark.parametrize(
    ("contexts", "sync"),
    [
        ([mx.cpu()], True),
        ([mx.cpu(), mx.cpu()], True),
        (CPUS, False),
        ([mx.cpu(i) for i in range(BATCH + 1)], True),  # The last gets no sample.
    ],
    ids=["one", "the same twice", "no sync", "more than samples"],
)
def test_any_list_of_contexts_gives_those_weights(contexts, sync):
    net = network(contexts, normalizes=True)
    train(net, contexts, sync)
    assert_trained_as_one(weights_of(net, contexts[-1]), normalizes=True)


@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_each_loss_may_have_its_own_backward_pass(hybridize, grad_req):
    net = network(CPUS, normalizes=True, num_devices=2)
    net.collect_params().setattr("grad_req", grad_req)
    net.hybridize(hybridize)
    train(net, CPUS, backward=lambda losses: [loss.backward() for loss in losses])
    assert_trained_as_one(weights_of(net, CPUS[1]), normalizes=True)


@settings(max_examples=20)
@given(st.lists(st.integers(0, 4), min_size=2, max_size=4), st.integers(0, 2), st.booleans())
def test_any_split_has_the_results_and_gradients_of_batch_norm(sizes, spatial, uses_all):
    sizes[0] += 2
    rng = np.random.default_rng(sizes)
    x, seed = rng.normal(3, 2, (2, sum(sizes), 3, *[2] * spatial))
    seed[sizes[0] :] *= uses_all
    cuts, results = np.cumsum([0, *sizes]), []
    for norm in (nn.BatchNorm(in_channels=3), SyncBatchNorm(3)):
        norm.cast("float64")
        norm.initialize()
        whole = nd.array(x, dtype="float64")
        whole.attach_grad()
        with autograd.record():
            scaled = whole * norm.gamma.data().sum()  # A weight that is used before, and inside.
            if isinstance(norm, SyncBatchNorm):
                shards = [scaled[a:b] for a, b in itertools.pairwise(cuts)]
                parts = [y for (y,) in parallel_apply(norm, shards, sync=True)]
            else:
                parts = [norm(scaled)]
            used = nd.concat(*(parts if uses_all else parts[:1]), dim=0)
        used.backward(nd.array(seed[: len(used)], dtype="float64"))
        found = nd.concat(*parts, dim=0), whole.grad, norm.gamma.grad(), norm.running_var.data()
        results.append([array.asnumpy() for array in found])
    for expected, found in zip(*results, strict=True):
        assert_allclose(found, expected, atol=1e-9)


class Branches(nn.HybridBlock):
    """The second branch's layer is ready before the end of the first."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (SyncBatchNorm(3) for _ in range(3))

    def hybrid_forward(self, F, x):
        return self.b(F.tanh(self.a(x))) * self.c(x * x)


def test_a_compiled_shard_can_meet_an_eager_one(rng):
    net, x = Branches(), nd.array(rng.normal(size=(6, 3)))
    net.initialize()
    x.attach_grad()

    def gradient(run):
        with autograd.record():
            loss = nd.concat(*run(), dim=0).sin()
        loss.backward()
        return x.grad.asnumpy()

    expected = gradient(lambda: [net(x)])
    net.hybridize()
    jobs = [(net, 0), (lambda part: net.hybrid_forward(nd, part), 3)]

    def mixed():
        results = parallel_apply(lambda f, i: f(x[i : i + 3]), jobs, sync=True)
        return [y for (y,) in results]

    assert_allclose(gradient(mixed), expected, atol=1e-5)


def test_a_block_that_cannot_be_compiled_still_shares(rng, monkeypatch):
    class Peeking(Branches):
        def hybrid_forward(self, F, x):
            y = self.a(x)
            return self.b(y) if y.asnumpy().size else y

    monkeypatch.setenv("HYBRID_STRICT", "0")
    net, x = Peeking(), nd.array(rng.normal(size=(6, 3)))
    net.initialize(ctx=CPUS)
    net.hybridize()
    with autograd.train_mode(), pytest.warns(mx.NotCompiledWarning):
        y = np.vstack([y.asnumpy() for (y,) in DataParallelModel(net, CPUS, sync=True)(x)])
    assert_allclose(y, (x.asnumpy() - x.asnumpy().mean(0)) / x.asnumpy().std(0), atol=1e-4)


def test_a_plan_for_one_device_is_not_used_for_two(rng):
    norm, x = SyncBatchNorm(3), nd.array(rng.normal(size=(8, 3)))
    norm.initialize()
    norm.hybridize()
    with autograd.train_mode():
        alone = norm(x[:4])
        (together,), _ = parallel_apply(norm, [x[:4], x[4:]], sync=True)
        assert_allclose(together.asnumpy(), norm(x)[:4].asnumpy(), atol=1e-5)
        assert_array_equal(norm(x[:4]).asnumpy(), alone.asnumpy())


@pytest.mark.parametrize("recording", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_shards_run_at_once_in_the_callers_modes_and_come_back_in_order(recording, training):
    meeting, second_is_done = threading.Barrier(2, timeout=10), threading.Event()

    def observe(number, name):
        meeting.wait()
        second_is_done.set() if number else second_is_done.wait(10)
        return name, autograd.is_recording(), autograd.is_training(), mx.current_context()

    with (autograd.record if recording else autograd.pause)(training), mx.cpu(3):
        results = parallel_apply(observe, [(0,), (1,)], [{"name": "a"}, {"name": "b"}], True)
    assert results == tuple((name, recording, training, mx.cpu(3)) for name in "ab")


def test_without_sync_shards_run_in_the_calling_thread():
    assert parallel_apply(threading.get_ident, [(), ()]) == (threading.get_ident(),) * 2


def test_each_shard_draws_its_own_numbers_and_a_seed_repeats_them():
    def draws():
        mx.random.seed(1)
        calls = (parallel_apply(nd.random.uniform, [(), ()], sync=True) for _ in range(2))
        return [x.asscalar() for call in calls for (x,) in call]

    assert draws() == draws()
    assert len(set(draws())) == 4


def test_a_shards_exception_reaches_the_caller_though_another_waits_for_it():
    norm = SyncBatchNorm(3)
    norm.initialize()

    def run(x):
        return norm(x) if x is not None else {}["the cause"]

    with autograd.train_mode():
        with pytest.raises(KeyError, match="the cause"):
            parallel_apply(run, [nd.ones((2, 3)), None], sync=True)
        assert len(parallel_apply(run, [nd.ones((2, 3))] * 2, sync=True)) == 2


@pytest.mark.parametrize(
    ("second", "message"), [(nd.relu, "ended without reaching"), (None, "another is at")]
)
def test_shards_that_take_different_paths_get_an_error(second, message):
    net = Branches()
    net.initialize()
    with autograd.train_mode(), pytest.raises(mx.MXNetError, match=message):
        parallel_apply(lambda f: f(nd.ones((2, 3))), [net.a, second or net.b], sync=True)


def test_calling_the_devices_in_turn_is_reported():
    x = split_and_load(nd.ones((4, 3)), CPUS)[0]
    for_two, for_any = SyncBatchNorm(3, num_devices=2), SyncBatchNorm(3)
    for_two.initialize(ctx=CPUS)
    for_any.initialize(ctx=CPUS)
    with autograd.record():
        with pytest.raises(mx.MXNetError, match=r"among 2 devices.*parallel_apply"):
            for_two(x)
        with pytest.warns(UserWarning, match="share no statistics"):
            for_any(x)


def test_a_second_derivative_across_threads_is_refused():
    norm, x = SyncBatchNorm(3), nd.ones((2, 3))
    norm.initialize()
    with autograd.record(), pytest.raises(mx.MXNetError, match="no second derivative"):
        (y,), _ = parallel_apply(norm, [x, x], sync=True)
        autograd.grad(y, norm.gamma.data(), create_graph=True)


def test_the_wrappers_split_nested_arrays_and_keywords():
    class Echo(nn.Block):
        def forward(self, pair, *, scale, extra):
            return [pair[0] * scale, pair[1]["b"] + extra]

    x = nd.arange(3)
    first, second = DataParallelModel(Echo(), CPUS)([x, {"b": x}], scale=2, extra=x + 1)
    assert [y.asnumpy().tolist() for y in (*first, *second)] == [[0, 2], [1, 3], [4], [5]]
    assert [y.context for y in second] == [mx.cpu(1)] * 2


def test_with_no_contexts_the_wrappers_are_plain_calls():
    x = nd.array([[-1, 2]])
    y = DataParallelModel(nn.Activation("relu"))(x)
    assert DataParallelCriterion(gluon.loss.L1Loss())(y, x).asscalar() == 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: parallel_apply(nd.relu, x), "item for each shard"),
        (lambda x: parallel_apply(nd.relu, [x, x], [{}]), "2 shards, but kwargs has 1"),
        (lambda x: parallel_apply(nd.relu, [x], {"a": 1}), "list of dicts"),
        (lambda x: criterion_parallel_apply(nd.add, [x, x], [x]), "targets has 1"),
        (lambda x: DataParallelCriterion(nd.add, CPUS)([x], x), "outputs has 1"),
        (lambda x: DataParallelModel(nn.Flatten(), [0, 1]), "must list contexts"),
    ],
)
def test_arguments_that_do_not_match_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(nd.ones(2))


def test_an_error_in_a_shard_names_the_callers_line():
    net = nn.Dense(2, in_units=3)
    net.initialize()
    with pytest.raises(mx.MXNetError, match=r"at .*test_parallel\.py:\d+"):
        DataParallelModel(net, CPUS, sync=True)(nd.ones((2, 4)))

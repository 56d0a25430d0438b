import gc
import multiprocessing
import os
import pickle
import random
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hybrid.gluon.data import ArrayDataset, DataLoader, SimpleDataset, dataloader
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import nd

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")
WORKERS = [{"num_workers": 2}, {"num_workers": 2, "thread_pool": True}]


def numbers(function, length=8):
    return SimpleDataset(range(length)).transform(function)


def flat(batches):
    return [x for batch in batches for x in batch.asnumpy().ravel().tolist()]


def python(script):
    environment = os.environ | {"PYTHONPATH": str(Path(mx.__file__).parents[1])}
    environment["HYBRID_NUM_THREADS"] = "2"
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("options", [{}, *WORKERS, {"num_workers": 1, "prefetch": 0}])
def test_batches_keep_order_and_types(options, rng):
    images = rng.integers(0, 256, (7, 300, 300), "uint8")
    loader = DataLoader(ArrayDataset(nd.array(images, dtype="uint8"), range(7)), 3, **options)
    for _ in range(2):
        pixels, labels = zip(*loader, strict=True)
        assert (len(loader), pixels[0].dtype, labels[0].dtype) == (3, np.uint8, np.int64)
        assert_array_equal(nd.concat(*pixels, dim=0).asnumpy(), images)
        assert flat(labels) == list(range(7))


def test_any_structure_arrives_with_no_array_pickled(monkeypatch):
    def batchify(samples):
        x = nd.array(samples)
        return {"twice": (x, x[:1], nd.zeros((0, 2))), "host": np.eye(2).T, "text": "a"}

    monkeypatch.setattr(nd.NDArray, "__reduce__", None)
    (batch,) = DataLoader([1, 2], 2, batchify_fn=batchify, num_workers=1)
    batch["twice"][0][0] = 9
    assert flat(batch["twice"]) == [9, 2, 1]
    assert (batch["host"].tolist(), batch["text"]) == ([[1, 0], [0, 1]], "a")


def test_shared_memory_lasts_just_as_long_as_its_batch():
    def held():
        gc.collect()
        # A Python built without memfd_create uses unlinked files, which the list also calls this.
        mappings = len(re.findall(r" rw-p .*\(deleted\)", Path("/proc/self/maps").read_text()))
        return mappings, len(os.listdir("/proc/self/fd")), len(multiprocessing.active_children())

    before = held()
    loader = DataLoader(numbers(lambda i: nd.full(100_000, i)), 1, num_workers=2)
    next(iter(loader))  # The rest of this epoch is abandoned.
    batches = list(loader)
    del loader
    assert held() == (before[0] + 8, *before[1:])
    assert [float(batch.mean()) for batch in batches] == list(range(8))
    del batches
    assert held() == before


@pytest.mark.parametrize("options", WORKERS)
def test_workers_load_ahead(options):
    loaded = multiprocessing.get_context("fork").Semaphore(0)
    epoch = iter(DataLoader(numbers(lambda i: loaded.release() or i), 1, prefetch=3, **options))
    assert all(loaded.acquire(timeout=30) for _ in range(3))
    assert flat(epoch) == list(range(8))


@pytest.mark.parametrize("options", [*WORKERS, {"num_workers": 2, "auto_reload": True}])
def test_epochs_may_overlap_or_stop_early(options):
    loader = DataLoader(range(9), 2, **options)
    next(iter(loader))
    assert flat(a + b for a, b in zip(loader, loader, strict=True)) == list(range(0, 18, 2))
    assert flat(loader) == list(range(9))


def test_tasks_and_replies_larger_than_a_pipe_do_not_jam():
    loader = DataLoader(range(600_000), 200_000, batchify_fn=list, num_workers=1)
    assert [batch[-1] for batch in loader] == [199_999, 399_999, 599_999]


def test_one_seed_fixes_all_draws_and_none_repeats():
    def draws(seed, num_workers):
        mx.random.seed(seed)
        samples = numbers(
            lambda i: [i, random.random(), np.random.rand(), float(nd.random.uniform())]
        )
        loader = DataLoader(samples, 2, shuffle=True, num_workers=num_workers)
        return np.reshape(flat(loader) + flat(loader), (16, 4))

    first = draws(1, 2)
    assert len(np.unique(first[:, 1:].round(7))) == 48
    assert first[:8, 0].tolist() != first[8:, 0].tolist()
    assert_array_equal(draws(1, 3), first)
    assert not np.isin(draws(2, 2)[:, 1:], first).any()


def test_the_order_does_not_depend_on_the_number_of_workers():
    orders = []
    for num_workers in (0, 2):
        mx.random.seed(5)
        loader = DataLoader(range(9), 2, shuffle=True, num_workers=num_workers)
        orders.append(flat(loader) + flat(loader))
    assert orders[0] == orders[1]


class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize(
    ("error", "arrives_as"),
    [
        (KeyError("five"), KeyError),
        (TimeoutError("five"), TimeoutError),
        (Picky("five", 5), mx.MXNetError),  # It pickles, but cannot be unpickled.
        (SystemExit("five"), mx.MXNetError),
        (StopIteration("five"), RuntimeError),
    ],
)
def test_an_exception_arrives_in_turn_with_its_traceback(error, arrives_as):
    def fails_on_five(i):
        if i == 5:
            raise error
        return i

    epoch = iter(DataLoader(numbers(fails_on_five), 2, num_workers=2))
    assert flat([next(epoch), next(epoch)]) == [0, 1, 2, 3]
    with pytest.raises(arrives_as, match=r"(?s)in fails_on_five.*five"):
        next(epoch)
    assert flat(epoch) == [6, 7]


def test_a_dead_worker_is_reported_and_the_next_epoch_starts_anew(tmp_path):
    def dies_once(i):
        if i == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return i

    loader = DataLoader(numbers(dies_once), 1, num_workers=2, timeout=None)
    with pytest.raises(mx.MXNetError, match=r"worker process \d+ was killed by signal 9"):
        list(loader)
    assert flat(loader) == list(range(8))


@pytest.mark.parametrize("options", WORKERS)
def test_timeout(options):
    release = threading.Event()
    try:
        with pytest.raises(multiprocessing.TimeoutError, match=r"no batch for 0\.1 seconds"):
            list(DataLoader(numbers(lambda i: release.wait()), 1, timeout=0.1, **options))
    finally:
        release.set()


def test_workers_do_not_inherit_autograds_modes():
    with mx.autograd.record():
        loader = DataLoader(numbers(lambda i: int(mx.autograd.is_training())), 8, num_workers=1)
    assert_allclose(flat(loader), 0)


def test_workers_run_kernels_after_the_parent_has_and_end_when_it_is_killed():
    finished = python("""if True:
        import os, hybrid as mx
        net = mx.nn.HybridLambda(lambda F, x: (x * 2).sum())
        net.hybridize()
        net(mx.nd.ones(1 << 20))
        samples = mx.gluon.data.SimpleDataset([1, 2])
        samples = samples.transform(lambda i: net(mx.nd.full(1 << 20, i)))
        loader = mx.gluon.data.DataLoader(samples, 1, num_workers=2)
        print([int(batch) >> 20 for batch in loader], flush=True)
        os.kill(os.getpid(), 9)
    """)  # This returns only once the workers have closed their copies of the output.
    assert finished.stdout == "[2, 4]\n", finished.stderr


def test_spawned_workers_and_numpys_seed():
    finished = python("""if True:
        import multiprocessing, numpy as np, hybrid as mx
        multiprocessing.set_start_method("spawn")
        loader = mx.gluon.data.DataLoader(range(10), 10, shuffle=True, num_workers=1)
        np.random.seed(1)
        print(*next(iter(loader)).asnumpy())
    """)
    assert (finished.stdout, finished.stderr) == ("2 9 6 4 0 3 1 7 8 5\n", "")  # MXNet's order.


def test_gluoncvs_own_pool_is_seeded_and_watched():
    def epoch(task):
        return dataloader._MultiWorkerIter(pool, None, [[0]] * 4, worker_fn=task, prefetch=2)

    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert len(set(flat(epoch(Draw())))) == 4
        with pytest.raises(mx.MXNetError, match="exited with status 3"):
            next(epoch(Draw(exit_status=3)))


class Draw:
    def __init__(self, exit_status=0):
        self.exit_status = exit_status

    def __call__(self, *task):
        if self.exit_status:
            os._exit(self.exit_status)
        return pickle.dumps(nd.array([np.random.rand()]))

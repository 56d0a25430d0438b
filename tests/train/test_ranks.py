"""Two ranks of MPI on this host. `on_ranks.py` has their side."""

import pickle
import re

import numpy as np
import pytest
from launching import finish, launch, needs_mpi
from numpy.testing import assert_array_equal
from replicated import STEPS, assert_trained_as_one

import hybrid as mx
from hybrid import distributed
from hybrid.core import launcher


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What each of the two ranks found in a scenario."""
    out = tmp_path_factory.mktemp("ranks") / "results"
    script = "import sys, on_ranks; on_ranks.main(sys.argv[1])"
    status, output = finish(launch(script, out, OMP_NUM_THREADS=None, HYBRID_NUM_THREADS=None))
    assert status == 0, output
    first, second = pickle.loads(out.read_bytes())
    return {name: (first[name], second[name]) for name in first}


def assert_all_equal(first, second):
    for a, b in zip(first, second, strict=True):
        assert_array_equal(a, b)


@needs_mpi
class TestTwoRanks:
    @pytest.mark.parametrize("scenario", ["plain", "shared", "compiled", "threads"])
    def test_they_give_the_weights_of_the_whole_batch(self, seen, scenario):
        assert_trained_as_one(seen[scenario][0], normalizes=scenario != "plain")
        assert_all_equal(*seen[scenario])

    def test_on_gpus_all_gradients_go_through_nccl_in_one_bucket(self, seen):
        if seen["own gpus"][0] is None:
            pytest.skip("needs two GPUs")
        for weights, emulated_calls in seen["own gpus"]:
            assert_trained_as_one(weights, normalizes=True)
            assert emulated_calls in (STEPS, None)

    @pytest.mark.parametrize("scenario", ["one gpu", "a cpu and a gpu"])
    def test_without_a_gpu_each_they_sum_through_the_host(self, seen, scenario):
        for weights in seen[scenario]:
            assert_trained_as_one(weights, normalizes=False)

    def test_an_overflow_on_one_makes_both_skip_the_step(self, seen):
        assert seen["overflow"] == (-4, -4)

    def test_an_optimizers_noise_is_the_same_on_both_and_dropout_is_not(self, seen):
        assert_all_equal(*seen["noise"])
        assert not np.array_equal(*seen["dropout_masks"])

    def test_the_first_ranks_values_count_at_the_start_and_at_the_first_step(self, seen):
        assert seen["broadcasts"] == ((5, 8), (5, 8))

    def test_gradients_of_all_sizes_and_types_are_summed(self, seen):
        for grads in seen["sums_of_many_sizes"]:
            assert_all_equal(grads, [3 * (np.arange(len(x)) + i) for i, x in enumerate(grads)])

    def test_a_stale_gradient_counts_as_zero(self, seen):
        assert seen["stale_gradients"] == ([-4, -3, 0], [-4, -3, 0])

    def test_a_store_and_a_module_span_them(self, seen):
        assert seen["store"] == ((0, 2, [4, 4]), (1, 2, [4, 4]))
        assert seen["module"] == (6, 6)

    def test_merged_metrics_score_all_samples_and_leave_the_own_ones(self, seen):
        for (merged, own, boxes), accuracy in zip(seen["metrics"], (1 / 3, 1), strict=True):
            assert [*merged, own[0], boxes] == pytest.approx([3 / 5, 2 / 3, accuracy, 1 / 2])

    def test_the_sampler_shares_out_every_batch_in_a_new_order_each_epoch(self, seen):
        (first, in_order), (second, others) = seen["samples"]
        assert first[0] != first[1]
        for own, other in zip(first, second, strict=True):
            assert [*map(len, own + other)] == [2, 2, 2, 2, 2, 1]
            assert sorted(np.concatenate(own + other)) == [*range(11)]
        assert (in_order, others) == ([[0, 1], [4, 5]], [[2, 3], [6, 7]])

    def test_total_adds_numbers_and_arrays(self, seen):
        for rank, (number, array, given) in enumerate(seen["totals"]):
            assert (number, array, given[0]) == (2, [3, 3], rank + 1)

    def test_they_divide_the_cores(self, seen):
        for threads, cores in seen["cores"]:
            assert 1 <= threads <= max(1, cores // 2)

    @pytest.mark.parametrize(
        ("fault", "message"),
        [
            ("count", "rank 0 has 1 parameters, but rank 1 has 2"),
            ("shape", r"'weight' as float32\(1,\), but rank 1 has 'weight' as float32\(2,\)"),
            ("type", "rank 1 has 'weight' as float64"),
            ("frozen", "only 1 of 2 train 'bias'"),
            ("batch", "batch size 3 .* rank 1 takes step 1 with batch size 4"),
            ("order", r"rank 0 is in total\(\), but rank 1 waits at a barrier"),
            ("data", "samples 10 items.* rank 1 samples 11 items"),
        ],
    )
    def test_a_disagreement_is_an_error_on_both(self, seen, fault, message):
        assert all(re.search(message, errors[fault] or "") for errors in seen["refusals"])


FAILING = """
    import os, sys, time
    import hybrid as mx
    weight = mx.gluon.Parameter("weight", shape=1)
    weight.initialize()
    {before}
    trainer = mx.gluon.Trainer([weight], "sgd", kvstore="dist_sync")
    rank = mx.distributed.rank()
    for step in range(3):
        if step == 2:
            {fault}
        with mx.autograd.record():
            loss = weight.data() * 2
        loss.backward()
        trainer.step(1)
"""


@needs_mpi
@pytest.mark.parametrize(
    ("fault", "ranks", "cause"),
    [
        ("1 / (rank - 1); time.sleep(1e4)", 2, "ZeroDivisionError"),
        ("1 / (rank == 0)", 3, "ZeroDivisionError"),
        ("if rank: break", 2, "rank 0 takes step 3 .* but rank 1 has ended"),
        ("os.kill(os.getpid(), 9) if rank else time.sleep(1e4)", 2, "BAD TERMINATION"),
    ],
    ids=["one raises", "two raise", "one ends early", "one is killed"],
)
def test_a_failure_ends_all_ranks_and_is_printed_once(fault, ranks, cause):
    status, output = finish(launch(FAILING.format(before="", fault=fault), ranks=ranks))
    assert status != 0
    assert len(re.findall(cause, output)) == 1, output


@needs_mpi
def test_a_rank_that_raises_before_it_has_joined_ends_the_others():
    script = FAILING.format(before="1 / (os.environ['PMI_RANK'] == '0')", fault="pass")
    status, output = finish(launch(script))
    assert (status != 0, output.count("ZeroDivisionError")) == (True, 1), output


def test_without_a_launcher_there_is_one_rank():
    assert (distributed.rank(), distributed.size(), mx.kv.create("dist_sync").num_workers) == (
        0,
        1,
        1,
    )
    assert (distributed.gather("a"), distributed.total(3), distributed.shard([1, 2])) == (
        ["a"],
        3,
        [1, 2],
    )
    assert list(distributed.ShardSampler(5, 2, last_batch="discard")) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "8(x3),7"}, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "MPI_LOCALNRANKS": "2"}, 2),
        ({"MPI_LOCALNRANKS": "0"}, 1),
    ],
)
def test_each_launcher_says_how_many_ranks_share_a_host(monkeypatch, variables, count):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert launcher.ranks_on_host() == count


def test_a_metric_with_unknown_state_is_not_merged_wrongly():
    class Largest(mx.metric.EvalMetric):
        def get(self):
            return self.name, 0

    with pytest.raises(TypeError, match=r"merge\(other\)"):
        distributed.merged(Largest("largest"))

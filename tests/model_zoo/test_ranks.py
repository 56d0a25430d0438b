"""`mpiexec -n 2 hybrid-zoo train`."""

import csv

import numpy as np
import pytest
from labelled import blocks
from launching import finish, launch, needs_mpi
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
import model_zoo
from model_zoo.datasets import open_detection
from model_zoo.detection.augmentation import Augmentation, TrainingBatches

COMMAND = """
    import os, signal, sys
    from model_zoo.cli import app
    import hybrid as mx

    steps, step = [], mx.gluon.Trainer.step

    def counted(*arguments):
        steps.append(step(*arguments))
        if (mx.distributed.rank(), len(steps)) == (1, 6):
            {fault}

    mx.gluon.Trainer.step = counted
    app(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return blocks(tmp_path_factory.mktemp("blocks"), count=16)


def train(data, out, *options, fault="pass", batch_size=4):
    settings = ["--backbone", "tiny", "--size", 32, "--epochs", 3, "--batch-size", batch_size]
    arguments = ["train", "ssd", "--data", data, "--out", out, "--ctx", "cpu", *settings, *options]
    return finish(launch(COMMAND.format(fault=fault), *arguments))


def weights(run):
    arrays = mx.nd.load(str(run / "last.params"))
    return np.concatenate([x.asnumpy().ravel() for _, x in sorted(arrays.items())])


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    status, output = train(data, out := tmp_path_factory.mktemp("unbroken"))
    assert status == 0, output
    return out, output


@needs_mpi
def test_two_ranks_leave_one_run_and_score_all_held_out_photos(data, unbroken):
    out, output = unbroken
    assert [output.count(text) for text in ("epoch 1 ", "epoch 3 ", "The run is in")] == [1, 1, 1]
    with open(out / "metrics.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["step"] for row in rows] == ["4", "8", "12"]
    best = model_zoo.load(out, ctx=mx.cpu()).evaluate(data, "val")["map"]
    assert best == pytest.approx(max(float(row["map"]) for row in rows), 1e-5)


@needs_mpi
def test_after_an_error_and_a_ctrl_c_on_one_rank_it_resumes_to_the_same_weights(
    data, unbroken, tmp_path
):
    status, output = train(data, tmp_path, fault="raise OSError('the disk is gone')")
    assert (status, output.count("error: the disk is gone (on rank 1)")) == (1, 1), output
    status, output = train(data, tmp_path, "--resume", fault="signal.raise_signal(signal.SIGINT)")
    assert (status, output.count("interrupted:")) == (130, 1), output
    status, output = train(data, tmp_path, "--resume")
    assert (status, "epoch 2 " in output) == (0, False), output
    assert_allclose(weights(tmp_path), weights(unbroken[0]), rtol=1e-5, atol=1e-7)


@needs_mpi
def test_a_batch_that_is_too_small_is_refused_once_and_nothing_is_written(data, tmp_path):
    status, output = train(data, tmp_path / "run", batch_size=1)
    assert (status, output.count("cannot be shared out among 2 ranks")) == (1, 1), output
    assert not (tmp_path / "run").exists()


def test_the_ranks_rows_together_are_the_photos_of_the_batch(data):
    unchanged = Augmentation(zoom=(1, 1), aspect=0, shift=0, flip=0, colour=0)
    batches = TrainingBatches(open_detection(data, "train"), 5, unchanged, seed=0)
    parts = [batches.batch(3, (32, 32), rows).boxes for rows in (range(3), range(3, 5))]
    assert_array_equal(np.concatenate(parts), batches.batch(3, (32, 32)).boxes)

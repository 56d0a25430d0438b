import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid import gluon, nd
from hybrid.gluon import data


def test_views_choose_and_transform():
    pairs = data.ArrayDataset(range(6), nd.arange(6) * 10)
    odd = pairs.filter(lambda sample: sample[0] % 2).transform_first(lambda x: -x)
    assert list(odd.take(2)) == [(-1, 10), (-3, 30)]
    assert list(odd.take(99).transform(lambda x, y: x + y)) == [9, 27, 45]
    assert list(pairs.sample(data.SequentialSampler(1, start=4))) == [(4, 40)]


def test_a_transform_that_is_not_lazy_runs_once():
    calls = []
    done = data.SimpleDataset([1, 2]).transform(calls.append, lazy=False)
    assert (done[0], done[0], calls) == (None, None, [1, 2])


@given(st.integers(0, 30), st.integers(1, 9))
def test_shards_split_as_numpy_does(length, count):
    shards = [list(data.SimpleDataset(range(length)).shard(count, i)) for i in range(count)]
    assert shards == [part.tolist() for part in np.array_split(range(length), count)]


@pytest.mark.parametrize(
    ("last_batch", "first", "second"),
    [
        ("keep", [[0, 1, 2], [3, 4]], [[0, 1, 2], [3, 4]]),
        ("discard", [[0, 1, 2]], [[0, 1, 2]]),
        ("rollover", [[0, 1, 2]], [[3, 4, 0], [1, 2, 3]]),
    ],
)
def test_last_batch(last_batch, first, second):
    sampler = data.BatchSampler(data.SequentialSampler(5), 3, last_batch)
    for expected in (first, second):
        assert len(sampler) == len(expected)
        assert list(sampler) == expected


def test_interval_sampler():
    assert list(gluon.contrib.data.IntervalSampler(7, 3)) == [0, 3, 6, 1, 4, 2, 5]
    assert list(gluon.contrib.data.IntervalSampler(7, 3, rollover=False)) == [0, 3, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.ArrayDataset([1], [1, 2]), r"lengths \[1, 2\]"),
        (lambda: data.SimpleDataset([1]).shard(2, 2), "no shard 2"),
        (lambda: data.DataLoader([1], 0), "batch_size"),
        (lambda: data.DataLoader([1]), "needs a batch_size"),
        (lambda: data.DataLoader([1], 1, last_batch="pad"), "last_batch"),
        (lambda: data.DataLoader([1], 1, True, data.RandomSampler(1)), "shuffle"),
        (lambda: data.DataLoader([1], 1, batch_sampler=[[0]]), "replaces"),
        (lambda: list(data.DataLoader([nd.ones(1), nd.ones(2)], 2)), r"\[\(1,\), \(2,\)\]"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

"""The size limit of the kernel cache."""

import hashlib
import os

import pytest

import hybrid as mx
from hybrid import nd, nn
from hybrid.compiler import cache, settings


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRID_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("HYBRID_CACHE_SIZE", "10K")
    return tmp_path


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def store(folder, number, size=1000):
    path = folder / "plans" / hashlib.sha256(bytes([number])).hexdigest()
    cache.publish(path, bytes(size))
    if path.exists():
        os.utime(path, (number, number))
    return path


def test_the_cache_never_passes_its_limit(folder, rng):
    for number in range(60):
        newest = store(folder, number, rng.integers(1, 4000))
        assert newest.exists()
        assert size_of(folder) <= 10240


def test_what_was_used_last_stays(folder):
    first, second, *_ = [store(folder, number) for number in range(10)]
    cache.mark_used(first)
    store(folder, 10)
    assert (first.exists(), second.exists()) == (True, False)


def test_other_files_in_the_folder_are_neither_counted_nor_removed(folder):
    others = [folder / "notes.txt", folder / "plans" / "holiday.txt", folder / ("0" * 64)]
    store(folder, 0)
    for path in others:
        path.write_bytes(bytes(20000))
    assert store(folder, 1).exists()
    assert cache.clear() == 2000
    assert {path for path in folder.rglob("*") if path.is_file()} == set(others)


def test_kernels_run_with_no_room_in_the_cache(folder, monkeypatch):
    monkeypatch.setenv("HYBRID_CACHE_SIZE", "0")
    block = nn.HybridLambda(lambda F, x: F.abs(F.abs(x - 5) - 3) * x * x - x)
    block.hybridize()
    assert block(nd.array([1, 7])).asnumpy().tolist() == [0, 42]
    assert size_of(folder) == 0


@pytest.mark.parametrize(
    ("text", "size"), [("", 2**30), ("123", 123), ("500M", 500 << 20), ("1.5 GiB", 3 << 29)]
)
def test_the_limit_is_read_with_its_unit(text, size, monkeypatch):
    monkeypatch.setenv("HYBRID_CACHE_SIZE", text)
    assert settings.cache_limit() == size


@pytest.mark.parametrize("text", ["-1", "lots", "1e9", "5X"])
def test_a_bad_limit_is_refused(text, monkeypatch):
    monkeypatch.setenv("HYBRID_CACHE_SIZE", text)
    with pytest.raises(mx.MXNetError, match="HYBRID_CACHE_SIZE"):
        settings.cache_limit()

import errno
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from cfvision.data.inputs import cache
from cfvision.data.inputs.sources import Files
from cfvision.errors import UserError

COUNT = cache.CHUNK + 11
PIXELS = np.random.default_rng(0).integers(256, size=(COUNT, 4, 4, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CFVISION_CACHE", str(tmp_path))


def reader(decode=lambda row, side: PIXELS[row]):
    read = cache.cached_reader(decode, COUNT, 4, "digest")
    assert np.array_equal(read(np.arange(COUNT)), PIXELS)
    return read


def test_jobs_that_start_together_decode_each_image_once():
    decoded = []
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(reader, [lambda row, side: decoded.append(row) or PIXELS[row]] * 3))
    assert sorted(decoded) == list(range(COUNT))


def test_a_cache_is_used_after_it_has_filled_the_disk(monkeypatch):
    first = reader()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert reader() == first


@pytest.mark.parametrize("kept", [0, cache.KEPT_BYTES])
def test_a_reader_reaches_another_process_without_its_pixels(monkeypatch, kept):
    monkeypatch.setattr(cache, "KEPT_BYTES", kept)
    sent = pickle.dumps(reader())
    assert len(sent) < PIXELS.nbytes / 10
    assert np.array_equal(pickle.loads(sent)(np.array([5, 2, 5])), PIXELS[[5, 2, 5]])


def test_a_full_quota_costs_speed_only(tmp_path):
    failures = [OSError(errno.EDQUOT, "Disk quota exceeded")]

    def decode(row, side):
        if row == 100 and failures:
            raise failures.pop()
        return PIXELS[row]

    assert isinstance(reader(decode), cache.Uncached)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1000


def test_only_abandoned_files_are_removed(tmp_path):
    old, fresh = tmp_path / ".partial-old.npy", tmp_path / ".partial-fresh.npy"
    old.touch(), fresh.touch(), os.utime(old, (0, 0))
    reader()
    assert fresh.exists() and not old.exists()


def test_a_limit_that_is_no_number(monkeypatch):
    monkeypatch.setenv("CFVISION_CACHE_GB", "20GB")
    with pytest.raises(UserError, match="must be a number"):
        reader()


def test_small_files_are_decoded_for_each_batch_if_their_pixels_would_outgrow_the_job(monkeypatch, tmp_path, photo):
    paths = [tmp_path / f"{number}.jpg" for number in range(8)]
    for number, path in enumerate(paths):
        photo(number, path)
    cached, rows = Files(paths).reader(256), np.arange(8)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    direct = Files(paths).reader(256)
    assert isinstance(cached, cache.MappedArray) and isinstance(direct, cache.Uncached)
    assert np.array_equal(cached(rows), direct(rows))
    assert cache.worth_keeping(8, 256, file_bytes=3e6)  # Large photographs are slower still to decode.

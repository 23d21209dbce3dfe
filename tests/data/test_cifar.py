import pickle
from datetime import date

import numpy as np
import pandas as pd
import pytest

from cfvision.data.datasets.cifar import CLASSES
from cfvision.data.inputs.inject import Corruption
from cfvision.errors import UserError


def write_batches(folder, test_size=100):
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    for name, size in [*((f"data_batch_{number}", 100) for number in range(1, 6)), ("test_batch", test_size)]:
        batch = {"data": random.integers(60, 200, (size, 3072), np.uint8), "labels": list(range(10)) * (size // 10)}
        (folder / name).write_bytes(pickle.dumps(batch, protocol=3))
    return batch


@pytest.fixture
def root(tmp_path):
    write_batches(tmp_path / "cifar-10-batches-py")
    return tmp_path


def test_test_counts_are_those_of_the_authors_implementation(tmp_path, load):
    write_batches(tmp_path / "cifar-10-batches-py", test_size=10_000)
    manifest = load("cifar10b", tmp_path)
    test = manifest.attributes.iloc[manifest.rows("test")]
    counts = pd.crosstab(test["upper_half"], [test["contrast"], test["noise"]])
    assert counts.to_numpy().tolist() == [[3200, 800, 200, 800], [800, 200, 800, 3200]]


def test_the_last_fifth_of_each_class_validates(root, load):
    frame = load("cifar10b", root).frame
    assert frame["split"].tolist() == ["train"] * 400 + ["val"] * 100 + ["test"] * 100
    assert frame["target"][:10].tolist() == [0] * 5 + [1] * 5


def test_channels_come_from_the_planar_layout(tmp_path, load):
    batch = write_batches(tmp_path / "cifar-10-batches-py")
    image = np.asarray(load("cifar10b", tmp_path).inputs.base.image(500))
    assert image[1, 2].tolist() == batch["data"][0, [34, 1024 + 34, 2048 + 34]].tolist()


def test_corruption_follows_its_formula():
    images = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)
    low, noisy = np.array([0, 1, 0, 1], bool), np.array([0, 0, 1, 1], bool)
    changed = Corruption(0.75, 0.04, seed=1)(images, low, noisy).astype(int)
    mean = images.mean(axis=(1, 2), keepdims=True)
    dimmed = np.where(low[:, None, None, None], np.floor(mean + 0.75 * (images - mean)), images)
    assert np.array_equal(changed[:2], dimmed[:2])
    unclipped = ((changed[2:] > 0) & (changed[2:] < 255)).all(axis=0)
    first, second = (changed - dimmed)[2:, unclipped]
    assert np.array_equal(first, second)  # One pattern serves every image.
    assert first.std() == pytest.approx(0.04 * 255, rel=0.05)


def test_each_twin_changes_one_attribute(root, load):
    manifest = load("cifar10b", root)
    rows = np.arange(len(manifest))
    plain, cf, g = (source.reader(32)(rows).astype(float) for source in [manifest.inputs, *edited(manifest)])
    spread = cf.std(axis=(1, 2, 3)) / plain.std(axis=(1, 2, 3))
    assert np.array_equal(spread > 1, manifest.frame["group"] == 1)
    sign = np.where(manifest.attributes["noise"] == "1", -1, 1)[:, None, None, None]
    assert np.ptp(sign * (g - plain), axis=0).max() == 0
    assert np.array_equal(manifest.twins["cf"].group, 1 - manifest.frame["group"])


def edited(manifest):
    return [manifest.twins[role].edited for role in ("cf", "g")]


@pytest.mark.parametrize(("alpha", "agreement"), [(0.5, 0.5), (1.0, 1.0), (0.75, 0.75)])
def test_alpha_is_the_share_where_g_equals_a(root, load, alpha, agreement):
    manifest = load("cifar10b", root, alpha=alpha)
    train = manifest.attributes.iloc[manifest.rows("train")]
    assert (train["contrast"] == train["noise"]).mean() == agreement


def test_alpha_zero_turns_g_off(root, load):
    manifest = load("cifar10b", root, alpha=0)
    assert set(manifest.attributes["noise"]) == {"0"}
    assert "g" not in manifest.twins


def test_the_runs_seed_deals_the_attributes(root, load):
    first, again, other = (load("cifar10b", root, run_seed=seed).fingerprint for seed in (0, 0, 1))
    assert first == again != other


def test_class_folders(tmp_path, load, paint, levels):
    for name in CLASSES:
        for number in 8, 9, 10, 11, 12:
            paint(tmp_path / "train" / name / f"{number}.png", number)
        paint(tmp_path / "test" / name / "0.png")
    manifest = load("cifar10b", tmp_path)
    assert levels(manifest.inputs.base.take(manifest.rows("val"))) == [12] * 10


def test_absent_batches_are_downloaded_once(tmp_path, load, monkeypatch):
    monkeypatch.setenv("CFVISION_CACHE", str(tmp_path / "cache"))
    download = lambda folder, download: write_batches(tmp_path / folder / "cifar-10-batches-py")  # noqa: E731
    monkeypatch.setattr("torchvision.datasets.CIFAR10", download)  # A second call would fail on its folder.
    assert len(load("cifar10b", tmp_path)) == len(load("cifar10b", tmp_path)) == 600


def test_a_batch_may_hold_arrays_only(root, load):
    (root / "cifar-10-batches-py" / "test_batch").write_bytes(pickle.dumps({"data": date(2020, 1, 1)}))
    with pytest.raises(UserError, match=r"not a CIFAR-10 batch \(it holds datetime.date"):
        load("cifar10b", root)


def test_injection_applies_to_other_images(load):
    manifest = load("portraits", samples=500, inject={"alpha": 0.9})
    assert manifest.schema.group_columns == ["contrast"]
    assert (manifest.frame["group"] == manifest.frame["target"]).mean() == pytest.approx(0.8, abs=0.01)
    assert any("injected" in note for note in manifest.notes)

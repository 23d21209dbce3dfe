from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from cfvision.data.batches.augment import Augment, model_inputs
from cfvision.data.batches.batch import BatchMaker, Readers
from cfvision.data.batches.loaders import Balanced, Shuffled, Stratified
from cfvision.data.inputs.sources import Pixels
from cfvision.data.manifest import Twins

PIXELS = np.random.default_rng(0).integers(0, 100, (10, 20, 20, 3), np.uint8)
PAIRED = np.array([1, 4, 7])


def maker(load, factual=False, **place):
    """Ten images, of which three have a twin that is 100 brighter, and perhaps a factual side that is 1 brighter."""
    twins = Twins(PAIRED, Pixels(PIXELS[PAIRED] + 100), np.array([1, 0, 1]))
    manifest = replace(load("portraits", samples=10), inputs=Pixels(PIXELS), twins={"cf": twins})
    factuals = {"cf": (PIXELS[PAIRED] + 1).__getitem__} if factual else {}
    readers = Readers(PIXELS.__getitem__, {"cf": twins.edited.array.__getitem__}, factuals)
    return BatchMaker(manifest, readers, Augment(crop=0.8, flip=True), 16, pairs=True, **place)


@pytest.mark.parametrize("seed", range(5))
def test_a_pair_shares_its_crop_and_flip(load, seed):
    batch = maker(load)[np.array([7, 0, 1, 2, 7]), seed]
    inputs = model_inputs(batch.inputs, 16, batch.crops)
    assert batch.paired.tolist() == [0, 2, 4]
    torch.testing.assert_close(inputs[5:], inputs[batch.paired] + 100 / 255)
    assert len(batch.crops[:5].unique(dim=0)) > 1


def test_a_crop_is_the_window_that_was_drawn():
    inputs = model_inputs(torch.from_numpy(PIXELS[:2]), 16, torch.tensor([[1, 3, 0], [4, 0, 1]]))
    expected = np.stack([PIXELS[0, 1:17, 3:19], PIXELS[1, 4:, :16][:, ::-1]])
    assert np.array_equal((255 * inputs).round().permute(0, 2, 3, 1), expected)


def test_a_pairs_factual_side_stands_in_for_its_sample(load):
    batch = maker(load, factual=True)[np.array([0, 4, 2, 1]), 0]
    offsets = batch.inputs.numpy() - PIXELS[[0, 4, 2, 1, 4, 1]]
    assert offsets[:, 0, 0, 0].tolist() == [0, 1, 0, 1, 100, 100]
    assert batch.cf_group.tolist() == [0, 1]


def test_devices_share_a_batch_between_them(load):
    key = np.array([0, 4, 2, 1, 7]), 3
    whole, shares = maker(load, True)[key], [maker(load, True, rank=rank, world=3)[key] for rank in range(3)]
    assert torch.equal(torch.cat([share.inputs for share in shares]), whole.inputs)
    assert torch.equal(torch.cat([share.crops for share in shares]), whole.crops)


FRAME = pd.DataFrame({"group": [0] * 9000 + [1] * 1000, "target": [0] * 8500 + [1] * 1400 + [0] * 100})


@pytest.mark.parametrize("sampler", [Shuffled(), Stratified()])
def test_each_sample_comes_once(sampler):
    assert sorted(sampler.order(FRAME, np.random.default_rng(0))) == list(range(10_000))


def test_stratified_batches_have_the_overall_shares():
    order = Stratified().order(FRAME, np.random.default_rng(0))
    assert set(FRAME["group"].to_numpy()[order].reshape(-1, 20).sum(axis=1)) == {2}


def test_balanced_draws_each_cell_equally():
    drawn = FRAME.iloc[Balanced().order(FRAME, np.random.default_rng(0))]
    assert drawn.value_counts(normalize=True).tolist() == pytest.approx([0.25] * 4, abs=0.015)

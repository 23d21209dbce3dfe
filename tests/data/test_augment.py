import torch

from cfvision.data.batches.augment import Augment, model_inputs
from cfvision.training.inputs import run_manifest
from cfvision.training.method import build_classifier, describe_task
from cfvision.training.resolve import resolve


def test_crops_and_flips_are_those_of_plain_slicing():
    stored = torch.randint(256, (30, 50, 50, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    crops = Augment(crop=0.8, flip=True).draw(30, 40, seed=1)
    assert set(crops[:, 2].tolist()) == {0, 1}
    for image, (top, left, flip), found in zip(stored, crops.tolist(), model_inputs(stored, 40, crops), strict=True):
        expected = image[top : top + 40, left : left + 40].permute(2, 0, 1) / 255
        assert torch.equal(found, expected.flip(2) if flip else expected)


def test_evaluation_sees_images_at_the_scale_of_training():
    stored = torch.randint(256, (2, 40, 40, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))

    def seen(**augment):
        config = resolve({"data": "portraits", "data.samples": 40, "augment": {"crop": 0.8, **augment}})
        return build_classifier(config, describe_task(config, run_manifest(config)), False).evaluation_inputs(stored)

    assert torch.equal(seen(), stored[:, 4:36, 4:36].permute(0, 3, 1, 2) / 255)
    whole = torch.nn.functional.interpolate(stored.permute(0, 3, 1, 2) / 255, 32, mode="bilinear", antialias=True)
    torch.testing.assert_close(seen(evaluation="whole"), whole)

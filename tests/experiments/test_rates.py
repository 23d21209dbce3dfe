import json
from dataclasses import replace
from itertools import count

import pytest
import torch

from cfvision.errors import UserError
from cfvision.experiments import rates
from cfvision.experiments.rates import Rate, architecture, load_rates, measure_footprint, measure_rate, save_rates
from cfvision.training.resolve import resolve

CPU = torch.device("cpu")
RATE = Rate("cuda: Card", "resnet18", 224, 128, "bfloat16", 1000.0, 3000.0)


def run_of(name, **settings):
    return resolve({"data": "portraits", "backbone": {"name": name, **settings}})


def test_a_rate_is_the_images_over_the_clocks_time_and_leaves_the_generator_alone(monkeypatch):
    monkeypatch.setattr(rates.Stopwatch, "read", lambda self: 2.0)
    state = torch.get_rng_state()
    rate = measure_rate(run_of("small-cnn", widths=[4]), 64, 6, CPU, "float32", seconds=1)
    assert (rate.training, rate.evaluation) == (6 / 2, 2**17 / 64**2 / 2)
    assert rate.device.startswith("cpu: ")
    assert torch.equal(state, torch.get_rng_state())
    assert measure_rate(run_of("mlp"), 5, 8, CPU, "bfloat16", seconds=1).training == 8 / 2


def test_a_footprint_has_the_published_operations_and_the_weights_counted_by_hand():
    small = measure_footprint(run_of("small-cnn", widths=[4]), 64)
    assert small.trained_bytes == 4 * (3 * 4 * 9 + 2 * 4 + 4 * 2 + 2)
    assert small.activation_bytes >= 4 * 64**2 * 3  # The first convolution keeps its input.
    assert measure_footprint(run_of("resnet18"), 224).flops == pytest.approx(2 * 1.814e9, rel=0.005)  # torchvision's.


def test_rates_as_0_5_0_saved_them_are_read(tmp_path):
    saved = vars(RATE) | {"weight_bytes": 1, "trained_bytes": 1, "source": "cfvision doctor"}
    (tmp_path / "rates.json").write_text(json.dumps({"format": 1, "rates": [saved]}))
    assert load_rates(tmp_path / "rates.json") == [RATE]


def test_the_first_call_is_not_timed(monkeypatch):
    clock, costs = [0.0], (100 if number == 0 else 0.25 for number in count())
    monkeypatch.setattr(rates.Stopwatch, "_now", lambda self: (clock[0], clock[0]))
    assert rates.seconds_per_call(lambda: clock.insert(0, clock[0] + next(costs)), CPU, 1) == 0.25


def test_an_architecture_ignores_weights_but_not_what_trains():
    assert architecture(run_of("resnet18", model="resnet18.tv_in1k", pretrained=False)) == "resnet18"
    assert architecture(run_of("resnet18", frozen=True)) != architecture(run_of("resnet18")) == "resnet18"
    assert architecture(run_of("resnet56", blocks=3)) != architecture(run_of("resnet56"))


def test_saved_rates_replace_their_own_kind_and_keep_other_devices(tmp_path, monkeypatch):
    monkeypatch.setenv("CFVISION_CACHE", str(tmp_path))
    assert load_rates() == []
    other, faster = replace(RATE, device="cpu: Chip"), replace(RATE, training=2000.0)
    save_rates([RATE, other])
    assert load_rates(save_rates([faster])) == load_rates() == [other, faster]


@pytest.mark.parametrize("content", [{"format": 1}, {"format": 1, "rates": [vars(RATE) | {"training": 0}]}, {"a": 1}])
def test_another_file_is_neither_read_nor_replaced(tmp_path, content):
    (path := tmp_path / "mine.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match="mine"):
        save_rates([RATE], path)
    assert json.loads(path.read_text()) == content

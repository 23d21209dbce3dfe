from copy import deepcopy

import pytest
import timm
import torch
from torch import nn

from cfvision.training.winograd import MinimalFiltering


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def filtered(layer, inputs):
    """The outputs, and whether they came by Winograd's method."""
    with MinimalFiltering():
        outputs = layer(inputs)
    node = outputs.grad_fn
    return outputs, any("_Convolution" in step.name() for step in [node, *(f for f, _ in node.next_functions if f)])


def assert_near(found, exact, tolerance=2e-5):
    assert (found - exact).abs().max() <= tolerance * exact.abs().max()


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(
    ("shape", "channels", "bias"),
    [
        ((37, 64, 7, 7), 72, True),
        ((70, 136, 4, 4), 128, False),
        ((9, 64, 8, 15), 64, False),
        ((2, 64, 47, 48), 64, True),
    ],
)
def test_outputs_and_gradients_are_those_of_a_direct_convolution_in_float64(shape, channels, bias, layout):
    layer = nn.Conv2d(shape[1], channels, 3, padding=1, bias=bias).to(memory_format=layout)
    inputs = torch.randn(shape).relu().contiguous(memory_format=layout).requires_grad_()
    exact_layer, exact_inputs = deepcopy(layer).double(), inputs.detach().double().requires_grad_()
    (outputs, used), exact = filtered(layer, inputs), exact_layer(exact_inputs)
    assert used
    assert_near(outputs, exact)
    above = torch.randn(outputs.shape)
    found = torch.autograd.grad(outputs, [inputs, *layer.parameters()], above)
    expected = torch.autograd.grad(exact, [exact_inputs, *exact_layer.parameters()], above.double())
    for one, other in zip(found, expected, strict=True):
        assert_near(one, other)


@pytest.mark.parametrize(
    "change",
    [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"padding_mode": "reflect"}, {"kernel_size": 5}],
)
def test_other_convolutions_are_left_alone(change):
    layer = nn.Conv2d(128, 128, **{"kernel_size": 3, "padding": 1} | change)
    inputs = torch.randn(16, 128, 8, 8)
    outputs, used = filtered(layer, inputs)
    assert not used and torch.equal(outputs, layer(inputs))


def test_a_penalty_on_a_gradient_can_be_differentiated():
    layer, inputs = nn.Conv2d(64, 64, 3, padding=1), torch.randn(16, 64, 8, 8, requires_grad=True)

    def of_penalty(outputs):
        slope = torch.autograd.grad(outputs.square().sum(), inputs, create_graph=True)[0]
        return torch.autograd.grad(slope.square().sum(), layer.weight)[0]

    outputs, used = filtered(layer, inputs)
    assert used
    assert_near(of_penalty(outputs), of_penalty(layer(inputs)))


def test_rounding_does_not_build_up_through_a_whole_resnet():
    """ReLU is left out, since rounding can move an input across its kink."""
    network = timm.create_model("resnet18", num_classes=2, act_layer="tanh", zero_init_last=False)
    inputs = torch.rand(16, 3, 128, 128)
    with MinimalFiltering():
        outputs = network(inputs)
    direct = network(inputs)
    assert not torch.equal(outputs, direct)
    assert_near(outputs, direct, 1e-4)
    found, expected = (torch.autograd.grad(each.square().sum(), network.conv1.weight)[0] for each in (outputs, direct))
    assert_near(found, expected, 1e-3)

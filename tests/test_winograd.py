"""Winograd's convolutions against torch's own."""

import pytest
import torch
from torch import nn

from shiftkit.engine import winograd
from shiftkit.evaluation.standalone import Member
from support import built, spy


def layer(**options):
    torch.manual_seed(0)
    conv = nn.Conv2d(64, 72, **{"kernel_size": 3, "padding": 1} | options)
    return conv.to(memory_format=torch.channels_last)


@pytest.fixture
def calls(monkeypatch):
    return spy(monkeypatch, winograd.Convolution, "apply", lambda *_: None)


def both_ways(compute):
    with winograd.Winograd():
        ours = compute()
    for own, direct in zip(ours, compute(), strict=True):
        assert (own - direct).norm() < 1e-5 * direct.norm()


@pytest.mark.parametrize("shape", [(33, 3, 3), (9, 7, 7), (19, 14, 11), (2, 70, 65)])
@pytest.mark.parametrize("bias", [False, True])
def test_outputs_and_gradients_are_those_of_a_direct_convolution(shape, bias, calls):
    conv = layer(bias=bias)
    images = torch.randn(shape[0], 64, *shape[1:], requires_grad=True)

    def compute():
        outputs = conv(images).mul_(2)
        assert outputs.is_contiguous(memory_format=torch.channels_last)
        return outputs, *torch.autograd.grad(outputs.sin().sum(), [images, *conv.parameters()])

    both_ways(compute)
    assert len(calls) == 1


@pytest.mark.parametrize("frozen", [False, True])
def test_either_gradient_comes_alone(frozen, calls):
    conv, images = layer().requires_grad_(not frozen), torch.randn(8, 64, 8, 8)
    wanted = images.requires_grad_() if frozen else conv.weight
    both_ways(lambda: torch.autograd.grad(conv(images).sum(), wanted))
    assert calls


def test_a_gradient_penalty_gets_its_second_derivative(calls):
    conv, images = layer(), torch.randn(8, 64, 8, 8, requires_grad=True)

    def compute():
        (slope,) = torch.autograd.grad(conv(images).tanh().sum(), images, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [images, conv.weight])

    both_ways(compute)
    assert calls


@pytest.mark.parametrize(
    "options",
    [{"stride": 2}, {"dilation": 2}, {"padding": 0}, {"kernel_size": 1}, {"padding": "same"}],
)
def test_other_convolutions_are_left_alone(options, calls):
    conv, images = layer(**options), torch.randn(8, 64, 8, 8)
    both_ways(lambda: [conv(images)])
    assert not calls


@pytest.mark.parametrize(("kind", "used"), [("AVX2", True), ("DEFAULT", False)])
def test_a_backbone_uses_it_in_fp32_where_it_is_known_to_gain(kind, used, calls, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: kind)
    backbone = {"use": "timm", "name": "resnet10t", "pretrained": False}
    model = built("source-only", **{"model.backbone": backbone, "data.image_size": 32})
    images = torch.rand(8, 3, 32, 32)
    Member(model)(images)
    assert not calls, "what is exported must keep its plain convolutions"
    model.encode(images)
    assert bool(calls) == used

import pytest
import torch
from shiftkit_bnm import NuclearNormSpec
from shiftkit_bnm.loss import bnm

from shiftkit.testing import check_effect, check_part, check_plugin


def test_the_contract():
    check_plugin("bnm")
    check_part(NuclearNormSpec(on="target"))
    check_effect("bnm-demo", {"stages.adapt.losses.bnm.weight": 0})


def test_sure_and_varied_beats_sure_alone_which_beats_unsure():
    varied, collapsed, unsure = torch.eye(4), torch.eye(4)[[0] * 4], torch.full((4, 4), 0.25)
    assert [bnm(p) for p in (varied, collapsed, unsure)] == pytest.approx([-1, -0.5, -0.25])

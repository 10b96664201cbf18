"""TEAM against its authors' values, its equations and its recipes."""

import math

import pytest
import torch
from torch.testing import assert_close

from sact_mm.experiments.cells import plan_cells
from sact_mm.models import TEAMHead
from tests import references
from tests.models.small_parts import DIM, FRAMES, make


def wave(frequency, *shape):
    return torch.arange(math.prod(shape), dtype=torch.float64).square().mul(frequency).sin().view(shape)


def test_the_logits_and_losses_are_those_of_the_authors_module():
    head = TEAMHead(16, 4, tokens=3).double().eval()
    head.patterns.data = wave(1, 3, 16)
    for layer, frequency in zip(head.feed[::2], (2, 3), strict=True):
        layer.weight.data = wave(frequency, 16, 16) / 4
        layer.bias.data.zero_()
    episode = wave(5, 2, 4, 16), wave(4, 6, 4, 16), torch.arange(3).repeat_interleave(2)
    expected = [-2.9039, -2.9743, -3.1478, -2.9642, -3.0200, -2.6816]
    assert head.match(*episode).flatten().tolist() == pytest.approx(expected, abs=5e-5)
    means = [total.item() / 2 for total in head.loss(*episode, torch.tensor([0, 1])).values()]
    assert means == pytest.approx([1.1236, 1.0965], abs=5e-5)


@pytest.mark.parametrize("shots", [[1, 1], [2, 1, 3, 1]])
def test_the_logits_equal_a_loop_over_the_equations(shots):
    head, labels = make("TEAMHead", tokens=3), torch.arange(len(shots)).repeat_interleave(torch.tensor(shots))
    query, support = torch.randn(2, FRAMES, DIM).double(), torch.randn(len(labels), FRAMES, DIM).double()
    expected = [torch.stack(references.team(head, clip, [list(own) for own in support.split(shots)])) for clip in query]
    assert_close(head.match(query, support, labels), torch.stack(expected))


def test_a_clip_is_at_no_distance_from_a_single_class_that_it_is_the_example_of():
    clip = torch.randn(1, FRAMES, DIM).double()
    assert make("TEAMHead").match(clip, clip, torch.tensor([0])).item() == pytest.approx(0, abs=1e-9)


def test_the_recipe_has_the_published_size_rate_and_decay():
    own, other = plan_cells("team_r50_ucf_5w5s", ["", "pn"], [], [], [1], [])
    cfg = own.cfg
    assert sum(weight.numel() for weight in own.model.head.parameters()) == 8_519_680
    assert other.cfg.model.head == {"type": "PNHead"}
    optimizer, queries = cfg.optim_wrapper.optimizer, 5 * cfg.train_dataloader.dataset.query
    assert (optimizer.lr * queries, optimizer.lr * optimizer.weight_decay) == pytest.approx((1e-3, 1e-3 * 5e-4))
    assert math.prod(step.gamma for step in cfg.param_scheduler) == pytest.approx(0.01)

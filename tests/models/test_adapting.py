"""Heads that take gradient steps in ``prepare``."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmaction.registry import MODELS
from torch import nn

from sact_mm.engine import load_config
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from sact_mm.experiments.costs import count_costs
from sact_mm.models import PNHead
from tests.helpers import blocks, registered


def test_the_manuals_head_is_tested_as_each_episode_alone_would_be(frozen_config):
    names = {}
    exec(blocks("docs/plugin.md", "python")[2].replace("@MODELS.register_module()", ""), names)
    head = {"_delete_": True, "type": registered(MODELS, names["ProbeHead"])}
    runner = jobs.test(load_config(frozen_config, {"model.head": head}), work_dir="run", episodes=3)
    loop = runner.test_loop
    for logits, episode in zip(loop.logits, loop.dataset, strict=True):
        with torch.no_grad():
            embeddings = runner.model.embed(episode["inputs"])
        torch.manual_seed(0)
        alone = runner.model.head.match(embeddings[6:], embeddings[:6], torch.arange(3).repeat_interleave(2))
        np.testing.assert_allclose(logits, alone, atol=1e-4)
    assert count_costs(loop.results).matching > 0


class Tuned(PNHead):
    adapts = True

    def __init__(self, choose):
        super().__init__(4, 1)
        self.layer, self.project, self.choose = nn.Linear(4, 2), nn.Linear(4, 4), choose

    def prepare(self, support, support_labels):
        layer = self.choose(self.layer)
        F.cross_entropy(layer(self.project(support)), support_labels).backward()
        torch.optim.SGD(layer.parameters(), lr=1).step()
        return {"weight": layer.weight}


@torch.no_grad()
def test_adapting_leaves_nothing_behind_in_the_head():
    support, labels, head = torch.randn(2, 4).bfloat16(), torch.arange(2), Tuned(deepcopy)
    adapted = head.prepare(support, labels)["weight"]
    assert not adapted.requires_grad and not adapted.equal(head.layer.weight) and head.project.weight.grad is None
    with pytest.raises(UserError, match="changed the head's own weights"):
        Tuned(lambda own: own).prepare(support, labels)


def test_a_fault_of_the_head_is_raised_from_a_batch_of_episodes():
    with pytest.raises(RuntimeError, match="must match the size"):
        PNHead(4, 1).match_episodes(torch.zeros(2, 1, 3), torch.zeros(2, 2, 4), torch.arange(2))

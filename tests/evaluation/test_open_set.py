"""Open-set episodes and unequal shots."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmaction.registry import MODELS, TRANSFORMS
from sklearn import metrics

from sact_mm.engine import load_config
from sact_mm.engine.running.precision import compare_logits
from sact_mm.errors import UserError
from sact_mm.evaluation.open_set import open_set_areas
from sact_mm.evaluation.outcomes import NO_CLIP, Outcomes
from sact_mm.experiments import jobs
from sact_mm.experiments.costs import count_costs
from sact_mm.models import FewShotRecognizer, PNHead
from tests.helpers import registered, tool

SCORES = st.lists(st.integers(-3, 3), min_size=1, max_size=8).map(np.array)  # Few values, so that ties are common.


@given(known=SCORES, unknown=SCORES, seed=st.integers(0, 99))
def test_the_areas_equal_scikit_learns_and_a_count_of_pairs(known, unknown, seed):
    correct = np.random.default_rng(seed).random(len(known)) < 0.6
    truth, scores = [1] * len(known) + [0] * len(unknown), [*known, *unknown]
    precision, recall, _ = metrics.precision_recall_curve(truth, scores)
    pairs = [
        right * ((one > other) + (one == other) / 2)
        for one, right in zip(known, correct, strict=True)
        for other in unknown
    ]
    expected = {"auroc": metrics.roc_auc_score(truth, scores), "aupr": metrics.auc(recall, precision)}
    assert open_set_areas(known, unknown, correct) == pytest.approx({**expected, "oscr": np.mean(pairs)})


@torch.no_grad()
def logits_afresh(runner, support, labels, queries):
    embed, load = runner.model.embed, runner.test_loop.dataset.load
    return runner.model.head.match(embed(load(queries)), embed(load(support)), torch.tensor(labels)).numpy()


def test_an_open_set_adds_queries_of_other_classes_to_the_same_episodes(frozen_config, capsys):
    closed = jobs.test(load_config(frozen_config), work_dir="closed", way=2, episodes=5)
    assert (
        tool("test", frozen_config, "--open-set", "--way", 2, "--episodes", 5, "--work-dir", ".", "--dump", "a.pkl")
        == 0
    )
    results, aurocs = json.loads(Path("results.json").read_text()), []
    for episode in pickle.loads(Path("a.pkl").read_bytes()):
        (other,) = {0, 1, 2} - set(episode["classes"])
        assert len(episode["unknown"]) == 2 and set(episode["unknown"]) <= set(closed.test_loop.dataset.members[other])
        queries = [*episode["query"].ravel(), *episode["unknown"]]
        logits = logits_afresh(closed, episode["support"].ravel(), [0, 0, 1, 1], queries)
        np.testing.assert_allclose([*episode["pred_score"], *episode["unknown_score"]], logits, atol=1e-4)
        aurocs.append(100 * metrics.roc_auc_score([1, 1, 0, 0], logits.max(1)))
    assert results["open_set"]["auroc"]["per_episode"] == pytest.approx(aurocs)
    assert results["per_episode"] == closed.test_loop.results["per_episode"]
    assert f"AUROC {np.mean(aurocs):.2f} ±" in capsys.readouterr().out
    assert tool("compare", ".", ".") == 0 and "| AUROC | AUPR | OSCR |" in capsys.readouterr().out
    assert "they are 2-shot open-set and 2-shot" in tool("compare", ".", "closed")
    assert "need a class beyond their 3" in tool("test", frozen_config, "--open-set")


def test_rounding_that_reorders_the_queries_of_an_open_set_is_noticed():
    exact = np.array([[[1.0, 0], [0, 1.1]]])
    shifted = exact + np.array([[[0.2], [0]]])
    assert compare_logits(shifted, exact).agrees and not compare_logits(shifted, exact, open_set=True).agrees


def test_each_class_gets_its_own_number_of_shots(frozen_config):
    cfg = load_config(frozen_config)
    runner = jobs.test(cfg, work_dir="run", class_shots=[1, 3, 2], episodes=3)
    loop = runner.test_loop
    for support, query, logits in zip(loop.outcomes.support, loop.outcomes.query, loop.logits, strict=True):
        clips = [support[0, 0], *support[1], *support[2, :2]]
        np.testing.assert_allclose(logits, logits_afresh(runner, clips, [0, 1, 1, 1, 2, 2], query.ravel()), atol=1e-4)
    assert loop.results["class_shots"] == [1, 3, 2]
    assert "for each of the 3 classes" in tool("test", frozen_config, "--way", 3, "--class-shots", 1, 2)


def test_a_support_clip_that_was_left_out_shares_no_source():
    support, query = np.array([[[0, NO_CLIP], [1, 2]]]), np.array([[[3], [4]]])
    outcomes = Outcomes(np.array([[0, 1]]), support, query, np.array([[[0], [0]]]))
    assert outcomes.unshared(np.arange(5))["share"] == 100


def test_a_recognizer_with_its_own_predict_takes_an_open_set_but_no_unequal_shots(frozen_config):
    class Own(FewShotRecognizer):
        def predict(self, inputs, data_samples):
            return super().predict(inputs, data_samples)

    own, plain = load_config(frozen_config, {"model.type": registered(MODELS, Own)}), load_config(frozen_config)
    loops = [jobs.test(cfg, work_dir="run", way=2, open_set=True, episodes=2).test_loop for cfg in (own, plain)]
    np.testing.assert_allclose(loops[0].unknown_logits, loops[1].unknown_logits, atol=1e-4)
    with pytest.raises(UserError, match="cannot be tested with class_shots"):
        jobs.test(own, work_dir="run", class_shots=[1, 2])


def test_flops_are_counted_for_a_pipeline_that_reads_inputs_of_its_own(frozen_config):
    class ReadPose:
        def __call__(self, results):
            return {
                **results,
                "extras": {"pose": np.full((7, 3), Path(results["filename"]).stat().st_size, np.float32)},
            }

    class PoseHead(PNHead):
        def embed(self, features):
            pose = features.extras["pose"]
            return (pose @ pose.mT).flatten(1)

    cfg, costs = load_config(frozen_config), []
    cfg.test_dataloader.dataset.pipeline.append({"type": registered(TRANSFORMS, ReadPose)})
    for name in (registered(MODELS, PoseHead), "PNHead"):
        cfg.model.head = {"type": name}
        costs.append(count_costs(jobs.test(cfg, work_dir=name, episodes=1).test_loop.results))
    assert costs[0].doubt is None and costs[0].clip - costs[1].clip == 2 * 7 * 7 * 3

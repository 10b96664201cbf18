"""Testing from the bank, its figures, and comparing runs."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sact_mm.engine import load_config
from sact_mm.engine.embedding import filling
from sact_mm.engine.embedding.bank import Bank
from sact_mm.evaluation.outcomes import Outcomes, mean_and_ci95
from sact_mm.experiments import jobs
from sact_mm.utils.files import file_digest
from tests.helpers import tool

SACT = {
    "model.neck": {"_delete_": True, "type": "TMixer"},
    "model.head": {"_delete_": True, "type": "SCAHead", "key_dim": 8, "value_dim": 8},
}


@pytest.mark.parametrize(("options", "share"), [({}, 0.3), (SACT, 0.3), (SACT, 0)])
def test_the_bank_predicts_as_embedding_each_episode_afresh(cfg, monkeypatch, options, share):
    monkeypatch.setattr(filling, "BANK_SHARE", share)
    runner = jobs.test(load_config(cfg, {**options, "data.query": 2}), work_dir="run")
    loop = runner.test_loop
    afresh = [
        runner.model(episode["inputs"], {"way": 3, "shot": 2}, mode="predict").argmax(1) for episode in loop.dataset
    ]
    assert loop.outcomes.predicted.reshape(21, 6).tolist() == torch.stack(afresh).tolist()
    assert len(np.unique(loop.outcomes.predicted)) == 3


@pytest.mark.parametrize(("device_room", "host_room", "place"), [(1e9, 0, "device"), (0, 1e9, "host"), (0, 0, "file")])
def test_a_bank_returns_its_rows_wherever_it_lives(tmp_path, device_room, host_room, place):
    values, rows = torch.randn(5, 3, 2).bfloat16(), torch.tensor([[4, 0], [4, 2]])
    bank = Bank(5, values[0], device_room=device_room, host_room=host_room, folder=tmp_path)
    bank.write(2, values[2:])
    bank.write(0, values[:2])
    assert bank.place == place and bank.read(rows).equal(values[rows])


def test_results_say_what_was_run(config, trained, capsys):
    sizes = ["--way", 2, "--shot", 1, "--episodes", 30, "--seed", 4]
    assert (
        tool("test", config, trained / "best.pth", *sizes, "--work-dir", ".", "--dump", "a.pkl", "--show-dir", "show")
        == 0
    )
    results = json.loads(Path("results.json").read_text())
    assert [results[key] for key in ("way", "shot", "episodes", "seed")] == [2, 1, 30, 4]
    dumped = [
        100 * np.mean(each["pred_label"] == each["gt_label"]) for each in pickle.loads(Path("a.pkl").read_bytes())
    ]
    assert results["per_episode"] == dumped
    assert results["ci95"] == pytest.approx(1.96 * np.std(dumped) / 30**0.5)
    assert f"accuracy {np.mean(dumped):.2f} ± {results['ci95']:.2f}" in capsys.readouterr().out
    assert results["checkpoint"]["sha256"] == file_digest(trained / "best.pth")
    assert results["config"]["model"]["head"]["type"] == "TRXHead" and 0 < results["unshared"]["share"] < 100
    assert len([Image.open(path).verify() for path in Path("show").iterdir()]) == 7


@given(seed=st.integers(0, 999))
def test_figures_equal_counting_by_hand(seed):
    rng = np.random.default_rng(seed)
    classes = np.array([rng.permutation(4)[:3] for _ in range(9)])
    outcomes = Outcomes(classes, *rng.integers(0, 40, (2, 9, 3, 2)), rng.integers(0, 3, (9, 3, 2)))
    groups, confusion, clean = rng.integers(0, 15, 40), np.zeros((4, 4), int), []
    for episode, label, at in np.ndindex(9, 3, 2):
        given = outcomes.predicted[episode, label, at]
        confusion[classes[episode, label], classes[episode, given]] += 1
        if groups[outcomes.query[episode, label, at]] not in groups[outcomes.support[episode]]:
            clean.append(given == label)
    assert (outcomes.confusion(4) == confusion).all()
    assert outcomes.per_class("abcd")["b"] == pytest.approx(100 * confusion[1, 1] / confusion[1].sum())
    assert outcomes.unshared(groups)["accuracy"] == pytest.approx(100 * np.mean(clean))
    apart = outcomes._replace(query=outcomes.query + 40).unshared(np.arange(80))
    assert (apart["accuracy"], apart["ci95"]) == pytest.approx(mean_and_ci95(outcomes.per_episode))

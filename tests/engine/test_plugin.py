"""The manual's second worked example, and the parts of the contract that no shipped head needs."""

import json
import pickle
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmaction.registry import MODELS, TRANSFORMS
from torch import nn

from sact_mm.engine import load_config, load_model
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from sact_mm.models import FewShotHead, FewShotRecognizer
from sact_mm.models.heads.ops import class_means
from tests.helpers import ROOT, assert_same_weights, blocks, free_port, registered, run, scalars, tool, weights

# Runs in each process: a launcher's start-up costs more than all that is done here.
TWO_PROCESSES = """
import torch.distributed
from sact_mm.engine import load_config
from sact_mm.experiments import jobs

torch.distributed.destroy_process_group = lambda: None
cfg = load_config("named.py", {"val_dataloader.dataset.episodes": 20})
jobs.train(cfg, work_dir="two", episodes=6, launcher="pytorch")
cfg.test_evaluator = [cfg.test_evaluator, dict(type="DumpResults", out_file_path="two.pkl")]
jobs.test(cfg, "work_dirs/named/best.pth", work_dir="two", episodes=601, launcher="pytorch")
"""


def test_the_worked_example_trains_resumes_and_tests_alike_on_two_processes(demo_data, monkeypatch):
    for name, code in zip(("named_head.py", "named.py"), blocks("docs/plugin.md", "python")[:2], strict=True):
        Path(name).write_text(code)
    monkeypatch.syspath_prepend(Path.cwd())
    for line in blocks("docs/plugin.md", "bash")[0].splitlines()[2:]:  # The fixture has prepared the data.
        assert tool(*shlex.split(line)[1:]) == 0
    results = json.loads(Path("work_dirs/named/results.json").read_text())
    assert results["accuracy"] > 50 and results["uses_names"]
    assert results["varied"] == ["model.head.temperature is 8.0 there and 4 here"]

    cfg = load_config("named.py", {"val_dataloader.dataset.episodes": 20, "default_hooks.logger.interval": 1})
    jobs.train(cfg, work_dir="whole", episodes=40, validate=False)
    assert_same_weights("whole/iter_20.pth", "work_dirs/named/iter_20.pth")
    whole, match, by_class = (np.array(scalars("whole", key))[:, 1] for key in ("loss", "loss_match", "loss_class"))
    assert whole == pytest.approx(match + by_class) and by_class[-1] < by_class[0]

    Path("two.py").write_text(TWO_PROCESSES)
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    run(sys.executable, *launch, f"--master_port={free_port()}", "two.py", env={"PYTHONPATH": f".:{ROOT}"})
    start = jobs.train(cfg, work_dir="one", episodes=6).model
    assert_same_weights("two/iter_3.pth", "one/iter_3.pth", rtol=1e-3, atol=1e-4)
    assert start.head.project[1].num_batches_tracked == 6 and 0.05 < start.head.words.std() < 0.2
    loop = jobs.test(cfg, "work_dirs/named/best.pth", work_dir="one", episodes=601).test_loop
    assert json.loads(Path("two/results.json").read_text())["per_episode"] == loop.results["per_episode"]
    np.testing.assert_equal(pickle.loads(Path("two.pkl").read_bytes()), loop.samples())


class Mean(FewShotHead):
    uses_tokens = False

    def embed(self, features):
        return features.pooled.mean(1)

    def match(self, query, support, support_labels):
        return -(query[:, None] - class_means(support, support_labels)).square().sum(-1)


def with_head(cfg, cls, **options):
    return load_config(cfg, {"model.head": {"_delete_": True, "type": registered(MODELS, cls), **options}})


def test_every_term_of_a_recognizers_loss_trains_and_is_logged(cfg):
    class Reconstructing(FewShotRecognizer):
        weight = 0.0

        def forward(self, inputs, data_samples=None, mode="tensor"):
            out = super().forward(inputs, data_samples, mode)
            if mode == "loss":
                out["loss_recon"] = self.weight * self.backbone.network[0].weight.square().sum()
                out["brightness"] = inputs.float().mean()
            return out

    cfg = load_config(cfg, {"model.type": registered(MODELS, Reconstructing), "default_hooks.logger.interval": 1})
    start = jobs.train(cfg, work_dir="without", episodes=1, val_episodes=1).model.backbone.network[0].weight
    Reconstructing.weight = 1.0
    runner = jobs.train(cfg, work_dir="with", episodes=1, val_episodes=1)
    step = start - runner.model.backbone.network[0].weight
    (_, recon), (_, main), (_, whole) = (scalars("with", key)[0] for key in ("loss_recon", "loss_main", "loss"))
    # The term's gradient is twice the first weights, the rate is 0.01, and the log is for one of three queries.
    assert (step / 0.02).square().sum().item() == pytest.approx(3 * recon, rel=1e-3)
    assert whole == pytest.approx(main + recon) and 10 < scalars("with", "brightness")[0][1] < 255
    assert "matching" in runner.val_loop.seconds  # Its predictions are the usual ones, so they come from the bank.


@pytest.mark.parametrize("method", ["predict", "forward"])
def test_a_recognizers_own_prediction_is_what_is_scored(cfg, method):
    def reversed_scores(self, *args, **options):
        return -getattr(FewShotRecognizer, method)(self, *args, **options)

    usual = jobs.test(cfg, work_dir="run", episodes=3).test_loop.logits
    cfg.model.type = registered(MODELS, type("Contrary", (FewShotRecognizer,), {method: reversed_scores}))
    assert jobs.test(cfg, work_dir="run", episodes=3).test_loop.logits == pytest.approx(-usual, rel=1e-4)


def test_clip_losses_get_each_clips_training_class_pixels_and_extras(cfg):
    seen = []

    class Tell:
        def __call__(self, results):
            return {**results, "extras": {"about": np.array([results["label"], results["is_query"]])}}

    class Asking(Mean):
        def clip_losses(self, clips):
            seen.append(clips)
            return {}

    cfg = with_head(cfg, Asking)
    cfg.train_dataloader.dataset.pipeline.append({"type": registered(TRANSFORMS, Tell)})
    dataset = jobs.train(cfg, work_dir="run", episodes=2, validate=False).train_loop.dataset
    labels, is_query = seen[-1].features.extras["about"].T
    assert seen[-1].classes.equal(labels) and is_query.tolist() == [0] * 6 + [1] * 3 and seen[-1].queries == 3
    assert seen[-1].pixels.equal(dataset[1]["inputs"])


def test_names_that_do_not_learn_are_embedded_once_and_go_with_their_class(cfg):
    calls = []

    class Oracle(Mean):
        """Right only if a support clip's name is that of its class."""

        def embed_names(self, names):
            calls.append(list(names))
            return torch.tensor([[len(name) + 0.0] for name in names])

        def embed(self, features):
            return {"length": features.extras["length"], "clip": features.pooled.mean(1)}

        def match(self, query, support, support_labels):
            clips = super().match(query["clip"], support["clip"], support_labels)
            return 1e-3 * clips + 10 * super().match(query["length"], support["names"], support_labels)

    class Length:
        def __call__(self, results):
            return {**results, "extras": {"length": np.float32([len(Path(results["filename"]).parent.name)])}}

    cfg = with_head(cfg, Oracle)
    for loader in ("train_dataloader", "test_dataloader"):
        cfg[loader].dataset.pipeline = [*cfg[loader].dataset.pipeline, {"type": registered(TRANSFORMS, Length)}]
    jobs.train(cfg, work_dir="run", episodes=3, validate=False)
    assert jobs.test(cfg, "run/iter_1.pth", work_dir="run").test_loop.results["accuracy"] == 100
    assert calls == [["right", "left", "down"], ["brighten", "fade", "up and back"]]


def test_a_classifier_of_training_classes_is_made_anew_for_other_classes(cfg):
    class Classifying(Mean):
        def set_training_classes(self, names):
            self.rows = nn.Parameter(torch.full([len(names)], float(len(names[0]))))

    cfg = with_head(cfg, Classifying)
    jobs.train(cfg, work_dir="a", episodes=1, validate=False)
    assert load_model(cfg, "a/iter_1.pth").head.rows.tolist() == [5] * 3
    cfg = load_config(cfg, {"load_from": "a/iter_1.pth", "train_dataloader.dataset.split": "val"})
    jobs.train(cfg, work_dir="b", episodes=1, validate=False)
    assert weights("b/iter_1.pth")["head.rows"].tolist() == [2] * 3
    with pytest.raises(UserError, match="trained on 3 of the 3 classes of the train split"):
        jobs.test(load_config(cfg, {"test_dataloader.dataset.split": "train"}), "b/iter_1.pth", work_dir="b")


def test_an_option_added_later_has_its_default_in_old_checkpoints(cfg):
    jobs.train(with_head(cfg, Mean), work_dir="run", episodes=4, validate=False)

    def with_temperature(self, in_channels, num_frames, temperature=1.0):
        Mean.__init__(self, in_channels, num_frames)

    later = type("Mean", (Mean,), {"__init__": with_temperature})
    assert jobs.train(with_head(cfg, later), work_dir="run", episodes=4, validate=False, resume="auto").iter == 1
    assert jobs.test(with_head(cfg, later), "run/iter_1.pth", work_dir="run").test_loop.results["varied"] == []
    with pytest.raises(UserError, match=r"temperature is 1\.0 there and 2 here\. .*--vary"):
        jobs.test(with_head(cfg, later, temperature=2), "run/iter_1.pth", work_dir="run")


def test_only_settings_that_shape_no_weight_can_be_varied(config, trained):
    assert "size mismatch" in tool("test", config, trained / "best.pth", "--vary", "model.head.key_dim=4")
    assert "options of the head" in tool("test", config, trained / "best.pth", "--vary", "model.image_size=16")


class Identity(Mean):
    def match(self, query, support, support_labels):
        return torch.eye(len(query), 3)


class Balancing(Mean):
    def match(self, query, support, support_labels):
        logits = super().match(query, support, support_labels)
        return logits - logits.mean(0)


class Centring(Mean):
    def embed(self, features):
        return super().embed(features) - features.pooled.mean((0, 1))


@pytest.mark.parametrize("head", [Identity, Balancing, Centring])
def test_a_head_that_looks_across_clips_is_refused(cfg, head):
    with pytest.raises(UserError, match=r"differently (alone and )?among others"):
        jobs.test(with_head(cfg, head), work_dir="run")


def test_a_transductive_head_is_marked_and_the_order_of_queries_tells_it_nothing(cfg):
    cfg = with_head(cfg, type("Declared", (Identity,), {"transductive": True}))
    results = jobs.test(cfg, work_dir="run", episodes=600).test_loop.results
    assert results["transductive"] and results["accuracy"] == pytest.approx(100 / 3, abs=4)


def test_training_classes_are_tested_only_on_request_and_then_marked(config, trained):
    command = ["test", config, trained / "best.pth", "--work-dir", ".", "--cfg-options", "data.split=train"]
    assert "such as 'right'" in tool(*command) and not Path("results.json").exists()
    assert tool(*command, "--allow-seen-classes") == 0
    assert json.loads(Path("results.json").read_text())["seen_classes"] == ["right", "left", "down"]
    # The first checkpoints name no classes, but their training lists may still be there.
    checkpoint = torch.load(trained / "best.pth", weights_only=True)
    for key in ("classes", "trained_on", "classes_unknown", "training_data"):
        del checkpoint["meta"][key]
    torch.save(checkpoint, "first.pth")
    assert "such as 'right'" in tool("test", config, "first.pth", *command[3:])

"""A result says what its weights were trained on, and no file behind it changes unnoticed."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from mmaction.registry import MODELS, TRANSFORMS

from sact_mm.engine import load_config, load_model
from sact_mm.engine.named_files import content_digest, digest_named_files
from sact_mm.errors import UserError
from sact_mm.evaluation.compare import describe_result, marks
from sact_mm.experiments import jobs
from sact_mm.experiments.comparison import compare
from sact_mm.models.heads import PNHead
from tests.helpers import registered, tool

PN = {"_delete_": True, "type": "PNHead"}


def train(cfg, work_dir, **options):
    jobs.train(cfg, work_dir=work_dir, validate=False, **{"episodes": 4, **options})
    return f"{work_dir}/iter_1.pth"


def results_of(cfg, checkpoint=None, work_dir="test", **options):
    return jobs.test(cfg, checkpoint, work_dir=work_dir, episodes=2, **options).test_loop.results


def on_split(cfg, loader, split):
    return load_config(cfg, {f"{loader}_dataloader.dataset.split": split})


@pytest.mark.parametrize("setting", ["pretrained", "init_cfg"])
def test_classes_that_came_in_by_the_backbones_weights_count_as_seen(cfg, trained, setting):
    best = str(trained / "best.pth")
    weights = {"pretrained": best, "init_cfg": {"type": "Pretrained", "checkpoint": best}}[setting]
    cfg = load_config(cfg, {f"model.backbone.{setting}": weights, "model.head": PN})
    further = train(on_split(cfg, "train", "val"), "further")
    for checkpoint in (None, further):
        with pytest.raises(UserError, match="trained on 3 of the 3 classes of the train split"):
            results_of(on_split(cfg, "test", "train"), checkpoint)
        assert results_of(cfg, checkpoint)["seen_classes"] == []


def test_weights_of_unknown_classes_stay_unchecked_after_more_training(cfg, trained):
    checkpoint = torch.load(trained / "best.pth", weights_only=True)
    kept = ("format", "model", "iter", "episodes", "seed", "config", "recipe")
    checkpoint["meta"] = {key: checkpoint["meta"][key] for key in kept}
    checkpoint["meta"]["config"]["train_dataloader"]["dataset"]["data_root"] = "gone"
    torch.save(checkpoint, "first.pth")
    from_backbone = load_config(cfg, {"model.backbone.pretrained": "first.pth"})
    further = train(load_config(cfg, {"load_from": "first.pth"}), "further")
    for results in (results_of(cfg, further), results_of(from_backbone)):
        assert results["seen_classes"] is None and "not checked" in describe_result(results)
    with pytest.raises(UserError, match="trained on 3 of the 3 classes"):
        results_of(on_split(cfg, "test", "train"), further)


def test_weights_trained_on_other_data_are_marked_and_get_a_row_of_their_own(cfg, data, trained, capsys):
    other = load_config(cfg, {"data.data_root": str(shutil.copytree(data, "kitchen"))})
    best, mark = trained / "best.pth", "training on other data (custom)"
    assert marks(results_of(cfg, best, "runs/own")) == []
    assert marks(results_of(other, best, "runs/crossed")) == [mark]
    assert tool("table", "runs", "--no-costs") == 0
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| TRX")]
    # A note, (a), may say that so little training did not help.
    assert [row[0].removesuffix(" (a)") for row in rows] == [f"| TRX, with {mark}", "| TRX"]

    from_backbone = load_config(other, {"model.backbone.pretrained": str(best), "model.head": PN})
    assert marks(results_of(from_backbone)) == marks(results_of(from_backbone, train(from_backbone, "more"))) == [mark]


def test_data_of_the_same_name_is_other_data_only_if_its_classes_differ(cfg, data, trained):
    moved = Path(shutil.copytree(data, "custom"))
    cfg = load_config(cfg, {"data.data_root": "custom"})
    assert marks(results_of(cfg, trained / "best.pth")) == []
    (moved / "classes.txt").write_text("".join(f"dance {number}\n" for number in range(9)))
    assert marks(results_of(cfg, trained / "best.pth")) == ["training on other data (custom)"]


class DescribedHead(PNHead):
    def __init__(self, in_channels, num_frames, descriptions):
        super().__init__(in_channels, num_frames)


class ReadMasks:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self, results):
        return results


@pytest.fixture
def naming(cfg):
    """A config whose head names a file, and whose pipelines name a folder."""
    Path("descriptions.txt").write_text("one")
    Path("masks/deep").mkdir(parents=True)
    Path("masks/deep/0.txt").write_text("one")
    cfg.model.head = {"type": registered(MODELS, DescribedHead), "descriptions": "descriptions.txt"}
    for loader in ("train_dataloader", "test_dataloader"):
        step = {"type": registered(TRANSFORMS, ReadMasks), "folder": "masks"}
        cfg[loader].dataset.pipeline = [*cfg[loader].dataset.pipeline, step]
    cfg.param_scheduler = None
    return cfg


@pytest.mark.parametrize(("file", "named"), [("descriptions.txt", "descriptions.txt"), ("masks/deep/0.txt", "masks")])
def test_a_changed_file_stops_a_test_and_a_resume_and_keeps_seeds_apart(naming, file, named):
    for seed in (0, 1):
        results_of(naming, train(naming, f"seed{seed}", seed=seed), f"seed{seed}")
    Path(file).write_text("two")
    with pytest.raises(UserError, match=f"{named} has changed since"):
        results_of(naming, "seed0/iter_1.pth")
    with pytest.raises(UserError, match=f"{named} has changed since"):
        train(naming, "seed0", resume="auto", episodes=8)
    results_of(naming, train(naming, "seed2", seed=2), "seed2")
    text = compare(["seed0", "seed1", "seed2"])
    assert "(2 seeds)" in text and f"files.{named}=" in text

    train(load_config(naming, {"unchecked_paths": [named]}), "seed0", resume="auto", episodes=8)
    assert Path("seed0/iter_2.pth").exists()


def test_a_model_loads_with_another_file_only_as_a_varied_setting(naming):
    checkpoint = train(naming, "run")
    Path("descriptions.txt").write_text("two")
    with pytest.raises(UserError, match=r"descriptions\.txt has changed since"):
        load_model(naming, checkpoint)
    shutil.copy("descriptions.txt", "new.txt")
    results = results_of(naming, checkpoint, vary={"model.head.descriptions": "new.txt"})
    assert len(results["varied"]) == 1 and results["files"].keys() == {"new.txt", "masks"}


def test_first_weights_are_recorded_but_a_checkpoint_no_longer_needs_them(cfg, trained):
    shutil.copy(trained / "best.pth", "first.pth")
    cfg = load_config(cfg, {"model.backbone.pretrained": "first.pth", "param_scheduler": None})
    train(cfg, "run")
    Path("first.pth").write_text("replaced")
    train(cfg, "run", resume="auto", episodes=8)
    results_of(cfg, "run/iter_2.pth")
    results = json.loads(Path("test/results.json").read_text())
    assert results["files"] == {} and list(results["checkpoint"]["files"]) == ["first.pth"]


def test_text_that_only_happens_to_name_a_folder_is_not_read():
    for folder in ("train", "logs", "masks"):
        Path(folder).mkdir()
    dataset = {"split": "train", "pipeline": [{"separator": "/", "root": ".", "prefix": "", "text": "x" * 5000}]}
    settings = {"train_dataloader": {"dataset": dataset}, "custom_hooks": [{"out_dir": "logs"}]}
    assert digest_named_files(settings, []) == {}

    Path("masks/a").write_text("one")
    before = content_digest("masks")
    Path("masks/a").rename("masks/b")
    assert content_digest("masks") != before

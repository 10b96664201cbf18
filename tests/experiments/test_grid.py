"""Running a grid, and what it may use again."""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from mmaction.registry import MODELS, TRANSFORMS
from safetensors.torch import load_file, save_file

from sact_mm.engine import load_config
from sact_mm.experiments.cells import plan_cells
from tests.helpers import ROOT, registered, sact, tool, write_frozen_config

BACKBONES = sorted(path.stem for path in (ROOT / "configs/_base_/backbones").glob("*.py"))
HEAD = """
import torch
from mmaction.registry import MODELS
from grid_ops import SCALE
from sact_mm.models.heads import PNHead

@MODELS.register_module(force=True)
class ScaledHead(PNHead):
    def __init__(self, in_channels, num_frames):
        super().__init__(in_channels, num_frames)
        self.scale = torch.nn.Parameter(torch.tensor(SCALE))

    def embed(self, features):
        return self.scale * super().embed(features)
"""
CELL = Path("grid/mine_own_frozen_2shot_seed0")
SHORT = ["--cfg-options", "data.episodes=4"]


@pytest.fixture
def grid(data, tmp_path, monkeypatch, capsys, cells_in_this_process):
    """Run a grid of a user's own head, weights and data, all in the test's folder. Return its output or error."""
    config = write_frozen_config(tmp_path, shutil.copytree(data, data.parent / tmp_path.name))
    Path("grid_ops.py").write_text("SCALE = 1.0")
    Path("grid_head.py").write_text(HEAD)
    Path("mine.py").write_text(
        "custom_imports = dict(imports=['grid_head'])\nmodel = dict(head=dict(type='ScaledHead'))"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def run(*args, config=config):
        status = tool("grid", config, "--out", "grid", "--heads", "mine.py", *SHORT, *args)
        return capsys.readouterr().out if status == 0 else status

    yield run
    MODELS.module_dict.pop("ScaledHead", None)
    for name in ("grid_head", "grid_ops"):
        sys.modules.pop(name, None)


def test_the_grid_writes_its_table_and_skips_finished_cells(grid):
    axes = ["--heads", "pn", "mine.py", "--seeds", 0, 1]
    assert grid(*axes).count("Running") == 3
    table = Path("grid/table.md").read_text()
    assert "| TinyConvNet (tiny.safetensors) | frozen | pn | 2 |" in table and table.count("(2 seeds)") == 1
    trained = json.loads((CELL / "cell.json").read_text())["train_seconds"]
    assert tool("test", CELL / "frozen.py", CELL / "best.pth", "--work-dir", CELL, "--shot", 1) == 0
    Path("grid_head.py").write_text(HEAD + "# A comment changes nothing.")
    again = grid(*axes, "--cfg-options", "memory_limit_gib=5")
    assert (again.count("Running"), again.count("Finished already")) == (1, 2) and "1-shot" not in again.split("|")[-1]
    assert json.loads((CELL / "cell.json").read_text())["train_seconds"] == trained


def test_each_cell_runs_in_a_process_of_its_own(frozen_config):
    done = sact("grid", frozen_config, "--out", "grid", "--modes", "frozen", "finetuned", *SHORT)
    assert done.stdout.count("Running") == 2 and "| finetuned | frozen | 2 |" in Path("grid/table.md").read_text()


def test_a_cell_is_not_used_again_after_anything_behind_it_changed(grid, data, tmp_path):
    grid()
    weights = load_file("tiny.safetensors")
    save_file({name: value + 1 for name, value in weights.items()}, "other.safetensors")
    listing = data.parent / tmp_path.name / "train.txt"
    edits = {
        "the code of model.head changed": (Path("grid_ops.py"), b"SCALE = 2.0"),
        "tiny.safetensors (model.backbone.pretrained) changed": (
            Path("tiny.safetensors"),
            Path("other.safetensors").read_bytes(),
        ),
        "the train clips changed": (listing, listing.read_bytes().partition(b"\n")[2]),
    }
    for stage in ("finished", "stopped"):
        for message, (path, content) in edits.items():
            before = path.read_bytes()
            path.write_bytes(content)
            assert message in grid(), stage
            path.write_bytes(before)
        assert "optimizer.lr is 0.01 there and 0.5 here" in grid("--cfg-options", "optim_wrapper.optimizer.lr=0.5")
        (CELL / "results.json").unlink(missing_ok=True)
    Path("grid_ops.py").write_text("SCALE = 2.0")
    assert "Running" in grid("--rerun-changed") and Path("grid/.outdated", f"{CELL.name}.1/best.pth").exists()


def test_a_cell_is_not_used_again_after_a_folder_that_its_pipeline_reads_was_replaced(grid):
    class ReadMasks:
        def __init__(self, folder):
            self.folder = folder

        def __call__(self, results):
            return results

    Path("masks/deep").mkdir(parents=True)
    Path("masks/deep/0.txt").write_text("one")
    Path("masked.py").write_text(f"""
_base_ = ["frozen.py"]
_base_.test_dataloader.dataset.pipeline.append(dict(type={registered(TRANSFORMS, ReadMasks)!r}, folder="masks"))
""")
    masked = partial(grid, "--heads", "pn", config="masked.py")
    assert "Running" in masked() and "Finished already" in masked()
    Path("masks/deep/0.txt").write_text("two")
    assert "masks (test_dataloader.dataset.pipeline.2.folder) changed" in masked()


def test_a_cell_that_does_not_record_its_code_and_weights_counts_as_changed(grid):
    grid()
    record = json.loads((CELL / "cell.json").read_text())
    first = {key: record[key] for key in ("train_seconds", "test_seconds", "peak_mib", "settings")}
    (CELL / "cell.json").write_text(json.dumps(first))
    assert "does not record its code, weights and data" in grid()
    assert tool("table", "grid", "--no-costs") == 0
    (CELL / "cell.json").unlink()
    assert "does not record its code, weights and data" in grid()
    assert "Running" in grid("--rerun-changed") and Path("grid/.outdated", f"{CELL.name}.1/best.pth").exists()


def episodes_and_decay(cfg):
    training = cfg.train_dataloader.dataset
    shots = cfg.val_dataloader.dataset.shot, cfg.test_dataloader.dataset.shot
    return (training.shot, training.query, *shots), round(cfg.optim_wrapper.optimizer.get("weight_decay", 0), 9)


@pytest.mark.parametrize("method", ["hyrsm_r50_ucf", "sact_r50_ucf"])
@pytest.mark.parametrize("start", [1, 5])
def test_a_shot_of_the_grid_gives_the_recipe_that_is_shipped_for_it(method, start):
    for cell in plan_cells(f"{method}_5w{start}s", [], ["tiny"], [], [1, 5], []):
        assert episodes_and_decay(cell.cfg) == episodes_and_decay(load_config(f"{method}_5w{cell.shot}s"))


@pytest.mark.parametrize(("name", "queries"), [("molo_r50", 6), ("clipfsar_clip", 5), ("d2st_vitbclip", 1)])
def test_a_method_that_trains_at_one_shot_does_so_at_every_shot_of_the_grid(name, queries):
    Path("one.py").write_text(f"_base_ = ['sact_mm::{name}_ucf_5w5s.py']\ntest_dataloader = dict(dataset=dict(shot=1))")
    for config, shot in ((f"{name}_ucf_5w5s", 5), ("one.py", 3)):
        (cell,) = plan_cells(config, ["pn"], ["tiny"], [], [shot], [])
        assert episodes_and_decay(cell.cfg)[0] == (1, queries, shot, shot)


def test_a_grid_that_cannot_work_is_refused_before_any_cell_runs(grid):
    Path("bad.py").write_text("model = dict(head=dict(type='PNHead', wdith=1))")
    assert "wdith" in grid("--heads", "pn", "bad.py") and not Path("grid").exists()
    assert "mine.py is not a folder" in grid("--out", "mine.py")
    Path("grid").mkdir()
    Path("grid/table.md").write_text("My notes")
    assert "is not a grid's table" in grid() and os.listdir("grid") == ["table.md"]


def test_a_cell_trains_whatever_part_of_its_model_has_weights_to_learn(frozen_config):
    def plan(*options):
        (cell,) = plan_cells(frozen_config, ["pn"], [], [], [], ["train_cfg.cached_features=True", *options])
        return cell.trains, cell.mode, cell.head, cell.cfg.train_cfg.cached_features

    assert plan() == (False, "frozen", "pn", True)
    assert plan("model.backbone.last_blocks=1") == (True, "partly tuned", "pn", False)
    assert plan("model.head.type=TRXHead") == (True, "frozen", "TRX", True)
    Path("last.py").write_text(f"_base_ = [{str(frozen_config)!r}]\nmodel = dict(backbone=dict(last_blocks=1))")
    cells = plan_cells("last.py", [], [], ["frozen", "finetuned"], [], [])
    assert [(cell.mode, cell.trains) for cell in cells] == [("frozen", False), ("partly tuned", True)]


@pytest.mark.parametrize("name", BACKBONES)
def test_every_backbone_file_fits_any_config(name):
    (cell,) = plan_cells("pn_r50_ucf_5w5s", [], [name], [], [], [])
    features = cell.model.eval().features(torch.zeros(1, 8, 224, 224, 3, dtype=torch.uint8, device="meta"))
    assert features.pooled.shape[::2] == (1, cell.model.head.in_channels)

"""The shipped configs, and the commands around them."""

import sys
from pathlib import Path

import pytest
import yaml

from sact_mm.datasets.transforms import build_pipeline
from sact_mm.engine import load_config
from sact_mm.engine.config import LOADERS
from sact_mm.experiments import jobs
from tests.helpers import ROOT, SMALLEST, build_without_memory, run, sact, tool

CONFIGS = sorted(path.stem for path in (ROOT / "configs").glob("*.py"))
FOLDERS = {"ucf": "ucf101", "hmdb": "hmdb51", "kinetics": "kinetics100", "ssv2": "ssv2_full", "ssv2small": "ssv2_small"}


@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_builds_and_is_what_its_name_says(name):
    cfg = load_config(name)
    method, _, data, task = name.split("_")
    model = build_without_memory(cfg)
    expected = {"sact": "sca", "ridge": "motionridge", "cues": "cueridge"}.get(method.split("-")[0], method)
    assert type(model.head).__name__.lower() == f"{expected}head"
    assert (model.backbone.source is None) == ("tiny" in name)
    assert (model.backbone.adapter is not None) == ("d2st" in method)
    for dataset in (cfg[loader].dataset for loader in LOADERS):
        one_shot = dataset.split == "train" and (method in ("molo", "d2st") or "_clip_" in name)
        assert f"{dataset.way}w{dataset.shot}s" == ("5w1s" if one_shot else task)
        assert dataset.data_root == f"data/{FOLDERS.get(data, data)}"
        assert cfg.benchmark == FOLDERS.get(data, data) and dataset.decoder == "pyav"
        build_pipeline(dataset.pipeline)
        flips = dataset.split == "train" and data in ("ucf", "hmdb", "kinetics") and "_clip_" not in name
        assert ("Flip" in str(dataset.pipeline)) == flips


@pytest.mark.parametrize("name", [name for name in CONFIGS if "_r50_ucf_5w5s" in name] + ["ridge_dinov2s_ucf_5w5s"])
def test_each_heads_config_runs_a_step(name, data):
    cfg = load_config(name, {**SMALLEST, "model.backbone.channels": [2, 2, 2, 2, 8], "data.data_root": str(data)})
    if name.startswith("molo"):
        cfg.model.head.reconstruction_weight = 0  # Decoding at 224 pixels takes seconds; test_recent_methods does it.
    assert jobs.train(cfg, work_dir="run").train_loop.episodes_done == 1 and Path("run/best.pth").exists()


@pytest.mark.parametrize(
    ("method", "data", "recipe"),
    [
        ("strm", "ucf", (1e-4, 4, 20_000)),
        ("strm", "kinetics", (1e-4, 5, 20_000)),
        ("strm", "ssv2", (1e-3, 4, 75_000)),
        ("trx", "ssv2", (1e-3, 5, 75_000)),
        ("otam", "ssv2", (6.4e-4, 5, 50_000)),
        ("otam", "ssv2small", (6.4e-4, 5, 10_000)),
    ],
)
def test_one_changed_line_gives_a_baselines_recipe_for_another_benchmark(method, data, recipe):
    text = (ROOT / f"configs/{method}_r50_ucf_5w5s.py").read_text().replace("datasets/ucf", f"datasets/{data}")
    Path("mine.py").write_text(text.replace('"_base_/', '"sact_mm::_base_/'))
    cfg = load_config("mine.py")
    dataset = cfg.train_dataloader.dataset
    assert (cfg.optim_wrapper.optimizer.lr, dataset.query, dataset.episodes) == pytest.approx(recipe)


def test_the_model_index_lists_every_config_and_claims_nothing():
    (metafile,) = yaml.safe_load((ROOT / "model-index.yml").read_text())["Import"]
    models = yaml.safe_load((ROOT / metafile).read_text())["Models"]
    assert sorted(model["Name"] for model in models) == CONFIGS
    assert all((ROOT / model["Config"]).stem == model["Name"] and not model["Results"] for model in models)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("modle.head=1", "no setting 'modle'"),
        ("model.head.kye_dim=1", "model.head: TRXHead got an unexpected keyword argument 'kye_dim'"),
        ("model.head.type=NoHead", "'NoHead', which is not registered"),
        ("model.backbone.type=timm.nonesuch", "timm cannot build 'nonesuch'"),
        ("model.num_frames=4", "gives 8 frames of 32 x 32, but model.num_frames is 4"),
        ("data.wya=3", "unexpected keyword argument 'wya'"),
        ("data.shot=0", "shot must be greater than 0"),
        ("train_dataloader.batch_size=8", "train_dataloader.batch_size is not a setting"),
        ("train_cfg.cached_features=True", "needs model.backbone.frozen=True"),
        ("precision=half", "precision must be 'auto', 'bfloat16' or 'float32'"),
        ("nonsense", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_ends_in_one_message(config, option, message):
    assert message in tool("train", config, "--cfg-options", option)


def test_a_mistake_gives_a_status_and_no_traceback():
    done = sact("train", "sact_r50_ucf_5w5s", check=False)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "sact prepare_data ucf101" in done.stderr
    assert "Did you mean sact_r50_ucf_5w5s?" in tool("test", "sact_r50_ucf_5w5")


@pytest.mark.parametrize("script", sorted((ROOT / "tools").glob("*.py")), ids=lambda path: path.stem)
def test_help_loads_nothing_heavy(script):
    done = run(sys.executable, "-X", "importtime", "-m", "sact_mm", script.stem, "--help")
    assert "usage:" in done.stdout and "numpy" not in done.stderr and "torch" not in done.stderr


def test_a_server_without_libgl_is_told_what_to_install(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    for command in (
        ["train", "x"],
        ["prepare_data", "demo", "--out", "x"],
        ["test", "x"],
        ["classify", "."],
        ["visualize", "x", "--out", "x"],
    ):
        done = sact(*command, env={"PYTHONPATH": str(tmp_path)}, check=False)
        assert "apt-get install libgl1" in done.stderr and "Traceback" not in done.stderr


def test_download_weights_says_where_they_are(frozen_config, capsys):
    assert tool("download_weights", frozen_config) == 0 and "tiny.safetensors" in capsys.readouterr().out

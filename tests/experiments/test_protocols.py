"""Grids over ways, domains and stages."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from sact_mm.datasets.prepare import demo
from sact_mm.errors import UserError
from sact_mm.evaluation.compare import read_result
from sact_mm.experiments.cells import plan_cells
from sact_mm.experiments.paper import find_results
from sact_mm.experiments.sweeps import accuracy_over
from tests.helpers import SIDE, blocks, encode, tool, write_config

pytestmark = pytest.mark.usefixtures("cells_in_this_process")
SHORT = ["data.episodes=2", "data.query=1", "data.num_workers=0", "precision=float32"]


def run_section(number, *options):
    """Run the commands of a section of the manual, on few episodes."""
    for line in blocks("docs/protocols.md", "bash")[number].splitlines():
        command, *arguments = shlex.split(line)[1:]
        if command in ("test", "grid"):
            arguments += ["--cfg-options", *SHORT, *options]
        assert tool(command, *arguments) == 0


def table_rows(text):
    header, *rows = (line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| "))
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_the_manuals_open_set_and_unequal_shots(demo_data, capsys):
    assert tool("train", "sact_tiny_demo_5w5s", "--work-dir", "work_dirs/demo", "--cfg-options", *SHORT) == 0
    run_section(0)
    run_section(1)
    capsys.readouterr()
    assert tool("table", "work_dirs", "--no-costs") == 0
    (row,) = table_rows(capsys.readouterr().out)
    areas = [f"demo 5-shot open-set {name}" for name in ("Acc.", "AUROC", "AUPR", "OSCR")]
    assert list(row)[3:] == ["demo 1/2/3/4/5-shot", *areas]


def test_the_manuals_sweep_trains_once_for_each_shot_and_draws_every_way(demo_data):
    run_section(2)
    rows = table_rows(Path("work_dirs/sweep/table.md").read_text())
    assert [(row["Shot"], row["Way"], row["Train s"] != "-") for row in rows] == [
        (shot, way, way == "5") for shot in "15" for way in "53"
    ]
    (points,) = accuracy_over(find_results(["work_dirs/sweep"]), "ways")["demo, 5-shot"].values()
    result = read_result("work_dirs/sweep/team_tiny_finetuned_5shot_seed0/demo_3way")
    assert list(points) == [3, 5] and points[3] == pytest.approx((result["accuracy"], result["ci95"]))
    assert Path("ways.png").exists() and Path("shots.png").exists()
    assert "at two numbers of shots" in tool("curves", result["path"], "--over", "shots", "--out", "one.png")


def test_the_manuals_test_across_domains_counts_the_shared_classes(demo_root, data, capsys):
    Path("data").mkdir()
    Path("data/demo").symlink_to(demo_root / "demo")
    Path("data/mine").symlink_to(data)
    run_section(3, "data.way=2", "data.shot=1")
    trained = {line.split("/")[1] for line in (demo_root / "demo/train.txt").read_text().splitlines()}
    shared = {"brighten", "fade", "up and back"} & {name.replace("_", " ") for name in trained}
    rows = table_rows(Path("work_dirs/across/table.md").read_text())
    assert shared and [(row["Trained on"], row["Tested on"], row["Shared classes"]) for row in rows] == [
        ("demo", "demo", "0"),
        ("demo", "mine", str(len(shared))),
    ]
    assert tool("table", "work_dirs", "--no-costs") == 0
    assert f"training had {len(shared)} of the test classes of mine" in capsys.readouterr().out
    refusal = tool("grid", "sact_tiny_demo_5w5s", "--test-on", "data/mine", "--out", "refused")
    assert "5-way episodes need 5 classes" in refusal and not Path("refused").exists()


def test_the_manuals_stages_gather_their_seeds_and_follow_a_changed_stage(demo_data, capsys):
    run_section(4, "data.way=2", "data.shot=1")
    rows = table_rows("| Method" + capsys.readouterr().out.partition("| Method")[2])
    # A note, (a), may say that so little training did not help.
    assert [(row["Method"].removesuffix(" (a)"), row["Backbone"], "n=2" in row["demo 1-shot"]) for row in rows] == [
        ("PN after TMixer + SCA", "TinyConvNet (from scratch)", True),
        ("TMixer + SCA", "TinyConvNet (from scratch)", True),
    ]
    later = read_result("work_dirs/stages/pn_tiny_frozen_after_sact_tiny_finetuned_1shot_seed1")
    assert later["earlier_stage"]["seed"] == 1 and not later["untrained"]
    Path("sact_tiny_demo_5w5s.py").write_text(
        "_base_ = ['sact_mm::sact_tiny_demo_5w5s.py']\noptim_wrapper = dict(optimizer=dict(lr=0.5))"
    )
    cell = ["sact_tiny_demo_5w5s", "--heads", "pn", "--modes", "frozen", "--out", "work_dirs/stages"]
    options = ["--cfg-options", *SHORT, "data.way=2", "data.shot=1"]
    assert "seed0: the earlier stage" in tool("grid", *cell, "--after", "sact_tiny_demo_5w5s.py", *options)


def mark_recordings(actions):
    """Write two recordings that show each action in turn, their marks, and lists that give each split two classes."""
    lines = ["video,start,end,label"]
    for take in range(2):
        clips = [demo.draw_clip(action, np.random.default_rng([take, at])) for at, action in enumerate(actions)]
        encode(f"take{take}.mp4", np.concatenate(clips))
        seconds = np.cumsum([0, *map(len, clips)]) / 25
        lines += [f"take{take}.mp4,{seconds[at]},{seconds[at + 1]},{action}" for at, action in enumerate(actions)]
    Path("marks.csv").write_text("\n".join(lines))
    for at, split in enumerate(("train", "val", "test")):
        Path(f"{split}_classes.txt").write_text("\n".join(actions[2 * at : 2 * at + 2]))


def test_from_marked_ranges_through_two_stages_and_an_open_set_of_other_data_to_a_table(data, capsys):
    mark_recordings(["right", "fade", "left", "up", "grow", "down"])  # The other data has "fade" in its test split.
    assert tool("prepare_data", "custom", "marks.csv", "--out", "marked", "--classes", ".", "--short-side", SIDE) == 0
    write_config(Path("base.py"), "marked")
    for name, head in (("first", "type='SCAHead', key_dim=8, value_dim=8"), ("second", "type='PNHead'")):
        model = f"dict(neck=dict(_delete_=True, type='TMixer'), head=dict(_delete_=True, {head}))"
        Path(f"{name}.py").write_text(f"_base_ = ['base.py']\nmodel = {model}")
    grid = ["second.py", "--after", "first.py", "--with-neck", "--seeds", 0, 1, "--out", "grid"]
    options = ["--cfg-options", "data.way=2", "data.shot=1", "data.episodes=4"]
    assert tool("grid", *grid, "--test-on", data, "--open-set", *options) == 0
    first, _, across = table_rows(capsys.readouterr().out)
    assert [across[key] for key in ("Trained on", "Tested on", "Shared classes")] == ["marked", "custom", "1"]
    assert first["AUROC"] == "-" and "2 seeds" in across["Deviation over seeds"]
    results = [read_result(folder) for folder in sorted(Path("grid").glob("second*/custom_2way_open"))]
    assert [result["checkpoint"]["earlier_stage"]["seed"] for result in results] == [0, 1]
    assert tool("table", "grid", "--no-costs") == 0
    (row,) = (row for row in table_rows(capsys.readouterr().out) if "other data (marked)" in row["Method"])
    auroc = np.mean([result["open_set"]["auroc"]["mean"] for result in results])
    assert row["Method"].startswith("TMixer + PN after TMixer + SCA")
    assert row["custom 1-shot open-set AUROC"].startswith(f"{auroc:.1f} ±")


def test_without_validation_a_grid_tests_the_last_checkpoint(config):
    assert tool("grid", config, "--out", "grid", "--cfg-options", "val_dataloader=None", "data.episodes=5") == 0
    (result,) = find_results(["grid"])
    assert (Path(result["checkpoint"]["path"]).name, result["checkpoint"]["episodes"]) == ("iter_2.pth", 5)


@pytest.mark.parametrize(
    ("stage", "with_neck", "message"),
    [
        ("pn_dinov2s_ucf_5w5s", False, "has no weights to train"),
        ("sact_tiny_demo_5w5s", False, "their backbones differ"),
        ("pn_r50_ucf_5w5s", True, "has none like its own"),
    ],
)
def test_a_stage_that_cannot_be_followed_is_refused(stage, with_neck, message):
    with pytest.raises(UserError, match=message):
        list(plan_cells("sact_r50_ucf_5w5s", [], [], [], [], [], [stage], with_neck))

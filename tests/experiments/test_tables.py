"""Comparing runs, and a paper's table. Results are varied from the stored sample, so that nothing need be trained."""

import csv
import io
import json
import re
import shutil
from copy import deepcopy
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from torch.utils.flop_counter import FlopCounterMode

from sact_mm.engine import load_config
from sact_mm.engine.checkpoints import build_model
from sact_mm.errors import UserError
from sact_mm.evaluation.compare import describe_result, read_result
from sact_mm.experiments import jobs
from sact_mm.experiments.comparison import compare
from sact_mm.experiments.costs import count_costs
from sact_mm.experiments.labels import backbone_label
from sact_mm.utils.files import file_digest
from sact_mm.utils.tables import csv_table, latex_text, markdown_table, printable
from tests.helpers import ROOT, tool

STORED = ROOT / "tests/stored/format_1"
FIRST = json.loads((STORED / "results.json").read_text())
TODAY = {**FIRST, "uses_names": False, "transductive": False, "seen_classes": [], "varied": [], "code": "c0de" * 4}
TODAY["checkpoint"] = {**FIRST["checkpoint"], "origin": None, "code": "c0de" * 4, "best": True}
TODAY["checkpoint"]["config"] = {**deepcopy(FIRST["config"]), "load_from": None}


def write(path, changes=(), scores=(0, 100, 0, 100), seed=0, base=TODAY):
    """Write a result with some dotted keys changed."""
    result = deepcopy(base)
    figures = {"per_episode": list(scores), "accuracy": np.mean(scores), "checkpoint.seed": seed}
    for key, value in {**figures, **dict(changes)}.items():
        *above, last = key.split(".")
        reduce(lambda part, name: part.setdefault(name, {}), above, result)[last] = value
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(result))
    return path


def rows(markdown):
    return [line[2:-2].split(" | ") for line in markdown.splitlines() if line.startswith("| ")]


def table(capsys, *args):
    assert tool("table", *args) == 0
    return capsys.readouterr().out


def on(data, shot, **more):
    return {"data.name": data, "shot": shot, "episodes_digest": f"{data}{shot}{more}", **more}


def test_compare_pairs_episodes_and_gathers_seeds():
    files = [write("a", {"name": "base"}), write("b", {"name": "new"}, [20, 100, 20, 100])]
    files.append(write("c", {"name": "new"}, [60, 100, 60, 100], seed=1))
    _, base, new = rows(compare(files))
    assert base == ["base", "50.00 ± 49.00", "-", "-", "-"]
    assert new == ["new", "70.00 ± 29.40", "+20.00 ± 19.60", "14.14 (2 seeds)", "-"]


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        ("checkpoint.origin", "ab" * 32, "training.origin=abababab."),
        ("checkpoint.code", "edited", "training.code=edited"),
        ("checkpoint.best", False, "training.checkpoint=after 2 episodes"),
        ("checkpoint.planned_episodes", 9, "planned_episodes=9"),
        ("checkpoint.recipe.training_clips", "other", "training_clips=other"),
        ("checkpoint.config.load_from", "first.pth", "training.origin=first.pth"),
        ("checkpoint.config.model.backbone.pretrained", "mine.pth", "backbone.pretrained=mine.pth"),
        ("checkpoint.config.model.head.dropout", 0.5, "head.dropout=0.5"),
        ("checkpoint.config.custom_hooks", [{"type": "EMAHook"}], "custom_hooks.0.type=EMAHook"),
        ("checkpoint.config.train_cfg.val_interval", 1, "val_interval=1"),
        ("checkpoint.config.precision", "bfloat16", "training.precision=bfloat16"),
        ("config.test_dataloader.dataset.decoder", "decord", "decoder=decord"),
        ("data.frame_store", None, "frame_store.short_side=unset"),
        ("code", "edited", ": code=edited"),
        ("precision", "bfloat16", ": precision=bfloat16"),
        ("a_later_key", 1, "a_later_key=1"),
    ],
)
def test_anything_but_the_seed_keeps_runs_apart_and_is_named(key, value, shown):
    text = compare([write("a"), write("b", {key: value}, seed=1)])
    assert [row[0] for row in rows(text)[1:]] == ["config (a)", "config (b)"] and shown in text


def test_where_a_run_wrote_and_how_it_loaded_do_not_keep_seeds_apart():
    changes = {"checkpoint.path": "b/best.pth", "checkpoint.sha256": "0", "checkpoint.episodes": 1}
    for config in ("config", "checkpoint.config"):
        changes |= {f"{config}.work_dir": "b", f"{config}.randomness.seed": 1, f"{config}.resume": True}
        changes |= {f"{config}.load_from": "b/iter_1.pth", f"{config}.train_dataloader.num_workers": 3}
        changes |= {f"{config}.test_dataloader.dataset.data_root": "/elsewhere/prepared"}
    assert "(2 seeds)" in compare([write("a"), write("b", changes, seed=1)])
    assert "seeds)" not in compare([write("a"), write("b")])


def test_a_seed_whose_bfloat16_was_checked_goes_with_those_in_float32():
    checked = {"precision": "bfloat16", "precision_check": {"episodes": 2, "error": 0.01, "changed_predictions": 0}}
    assert "(2 seeds)" in compare([write("a"), write("b", checked, seed=1)])


def test_real_runs_are_gathered_by_seed_unless_they_began_elsewhere(cfg, trained):
    runs = {
        "a": {},
        "b": {"randomness.seed": 1},
        "warm": {"randomness.seed": 2, "load_from": str(trained / "best.pth")},
    }
    for name, options in runs.items():
        jobs.train(load_config(cfg, options), work_dir=name, episodes=1, val_episodes=2)
        jobs.test(cfg, f"{name}/best.pth", work_dir=name, episodes=2)
    for seed in (0, 1):
        jobs.test(load_config(cfg, {"randomness.seed": seed}), work_dir=f"random{seed}", episodes=2)
    text = compare([*runs, "random0", "random1"])
    assert [(row[0], "(2 seeds)" in row[3]) for row in rows(text)[1:]] == [
        ("small (a/results.json)", True),
        ("small (warm/results.json)", False),
        ("small, with UNTRAINED weights", True),
    ]
    assert f"training.origin={file_digest(trained / 'best.pth')[:8]}" in text


def test_results_of_the_first_format_are_told_apart_by_their_checkpoints():
    checkpoint = torch.load(STORED / "iter_1.pth", weights_only=True)
    for seed, origin in enumerate([None, None, "first.pth"]):
        checkpoint["meta"]["config"]["load_from"] = origin
        torch.save(checkpoint, f"{seed}.pth")
        changes = {"checkpoint.path": f"{seed}.pth", "checkpoint.sha256": file_digest(f"{seed}.pth")}
        write(f"{seed}.json", changes, seed=seed, base=FIRST)
    text = compare(["0.json", "1.json", "2.json"])
    assert [row[3] for row in rows(text)[1:]] == ["0.00 (2 seeds)", "-"] and "training.origin=first.pth" in text
    assert "do not record whether they began from the same weights" in text and "were not checked" in text


def test_compare_refuses_other_episodes_and_other_clips(cfg, data, tmp_path):
    jobs.test(cfg, work_dir="a")
    jobs.test(cfg, work_dir="b", seed=1)
    assert "different episodes: seed is 0 and 1" in tool("compare", "a/results.json", "b")
    root = shutil.copytree(data, tmp_path / "custom")
    (root / "test.txt").write_text("".join((root / "test.txt").read_text().splitlines(keepends=True)[1:]))
    jobs.test(load_config(cfg, {"data.data_root": str(root)}), work_dir="c")
    with pytest.raises(UserError, match="the clips differ"):
        compare(["a", "c"])


@pytest.mark.parametrize(
    ("key", "value", "mark"),
    [
        ("untrained", True, "UNTRAINED"),
        ("uses_names", True, "with class names"),
        ("transductive", True, "transductive"),
        ("seen_classes", ["up", "fade"], "2 test classes SEEN in training"),
        ("varied", ["eps was 0"], "varied at test (eps was 0)"),
        ("other_data", ["hmdb51"], "training on other data (hmdb51)"),
        # A result of 0.2.0 has only its configs to tell.
        ("checkpoint.config.train_dataloader.dataset.data_root", "data/hmdb51", "training on other data (hmdb51)"),
    ],
)
def test_a_mark_goes_wherever_the_accuracy_does(capsys, key, value, mark):
    files = [write("plain"), write("marked", {key: value}, seed=1)]
    assert mark in describe_result(read_result("marked")) and mark not in describe_result(read_result("plain"))
    assert [mark in row[0] for row in rows(compare(files))[1:]] == [False, True]
    for kind in ("markdown", "csv", "latex"):
        lines = [line for line in table(capsys, *files, "--format", kind, "--no-costs").splitlines() if "SCA" in line]
        assert [mark.removeprefix("with ") in line for line in lines] == [False, True]


def test_the_table_sets_methods_against_data_and_shots(capsys):
    pn = {"config.model.neck": None, "config.model.head": {"type": "PNHead"}}
    write("runs/a/results.json", on("ucf101", 5), [80, 100])
    write("runs/a/results.1.json", on("ucf101", 1), [50, 50])
    write("runs/a/results.2.json", on("ucf101", 5), [0, 0])  # Replaced by the latest.
    write("runs/a/results.3.json", {**on("ucf101", 3), "checkpoint.sha256": "earlier weights"})
    write("runs/a1/results.json", on("ucf101", 5), [60, 80], seed=1)
    write("runs/b/results.json", {**on("custom", 5), "checkpoint.planned_episodes": 9}, [30, 30])
    write("runs/deep/er/results.json", {**on("custom", 5), **pn}, [10, 10])
    write("runs/.outdated/results.json", on("hmdb51", 5))
    tiny = ["TinyConvNet (from scratch)", "fine-tuned"]
    assert rows(table(capsys, "runs", "runs/a", "--no-costs", "--rename", "TMixer + SCA", "SA-CT")) == [
        ["Method", "Backbone", "Tuning", "ucf101 1-shot", "ucf101 5-shot", "prepared 5-shot"],
        ["SA-CT", *tiny, "50.0 ± 0.0", "80.0 ± 13.9 (sd 14.1, n=2)", "30.0 ± 0.0"],
        ["PN", *tiny, "-", "-", "10.0 ± 0.0"],
    ]
    assert tool("table", "runs", "--out", "out/table.csv") == 0
    lines = list(csv.DictReader(io.StringIO(Path("out/table.csv").read_text("utf-8-sig"))))
    assert [(line["shot"], float(line["accuracy"]), line["seeds"]) for line in lines[:2]] == [
        ("1", 50, "1"),
        ("5", 80, "2"),
    ]
    assert (
        int(lines[0]["matching_flops"]) < int(lines[1]["matching_flops"])
        and lines[0]["clip_flops"] == lines[1]["clip_flops"] != ""
    )
    latex = table(capsys, "runs", "--format", "latex")
    assert r"\multicolumn{2}{c}{ucf101}" in latex and r"& \textbf{30.0}\,{\scriptsize$\pm$0.0} &" in latex
    assert latex.count("textbf") == 1  # The other columns have one figure each.
    assert "no label is 'SACT'" in tool("table", "runs", "--rename", "SACT", "x")


@pytest.mark.parametrize("varied", [["model.head.cpe is True there and False here"], []])
def test_a_test_under_other_settings_leaves_the_plain_result_in_the_table(capsys, varied):
    write("run/results.1.json", scores=[80, 80])
    write("run/results.json", {"varied": varied, "config.model.head.cpe": False}, [20, 20])
    assert [row[3] for row in rows(table(capsys, "run", "--no-costs"))[1:]] == ["20.0 ± 0.0", "80.0 ± 0.0"]


def test_a_note_names_a_file_that_differs_along_a_row(capsys):
    first = write("a", {**on("ucf101", 5), "files": {"texts.txt": "one", "ucf_masks": "one"}})
    second = write("b", {**on("hmdb51", 5), "files": {"texts.txt": "two", "hmdb_masks": "two"}})
    text = table(capsys, first, second, "--no-costs")
    assert "files.texts.txt differs along the row (one, two)" in text and "masks" not in text


def test_the_table_never_puts_unlike_runs_in_one_cell_row_or_column(capsys):
    no_cpe = {"name": "nocpe", "config.model.head.cpe": False}
    files = [write("a", on("ucf101", 5)), write("b", {**on("hmdb51", 5), **no_cpe})]
    assert [row[0] for row in rows(table(capsys, *files, "--no-costs"))[1:]] == [
        "TMixer + SCA (head.cpe=unset)",
        "TMixer + SCA (head.cpe=False)",
    ]
    write("b", {**on("hmdb51", 5), "config.model.head.cpe": False})
    assert "model.head.cpe differs along the row (unset, False)" in table(capsys, *files, "--no-costs")
    write("b", {**on("ucf101", 5), "checkpoint.origin": "warm"}, seed=1)
    assert rows(table(capsys, *files, "--no-costs"))[2][0] == "TMixer + SCA (training.origin=warm)"
    write("b", on("ucf101", 5), [1, 2, 3, 4])
    assert len(rows(table(capsys, *files, "--no-costs"))) == 3
    write("b", on("ucf101", 5, episodes=4))
    header = rows(table(capsys, *files, "--no-costs"))[0]
    assert header[3:] == ["ucf101 5-shot (episodes=10)", "ucf101 5-shot (episodes=4)"]


def test_costs_equal_those_of_the_real_model():
    model = build_model(load_config(STORED / "config.py")).eval()
    with FlopCounterMode(display=False) as embedding:
        clip = model.embed(torch.zeros(1, 8, 16, 16, 3, dtype=torch.uint8))
    costs = count_costs({**FIRST, "way": 3, "shot": 2, "query": 1})
    assert costs[:2] == (sum(weight.numel() for weight in model.parameters()), embedding.get_total_flops())
    # Each query patch meets each support patch of its frame, once for the keys and once for the values.
    _, times, side, _, width = clip.shape
    assert costs.matching == 2 * 3 * 6 * times * side**4 * width
    absent = deepcopy(FIRST)
    absent["config"]["custom_imports"] = {"imports": ["my_absent_head"]}
    assert count_costs({**absent, "parameters": 7})[:3] == (7, None, None)
    assert "my_absent_head" in count_costs(absent).doubt


@pytest.mark.parametrize(
    ("backbone", "label"),
    [
        ({"type": "timm.resnet50.tv_in1k"}, "resnet50.tv_in1k"),
        ({"type": "timm.resnet50.tv_in1k", "pretrained": False}, "resnet50 (from scratch)"),
        ({"type": "timm.resnet50.tv_in1k", "pretrained": "/weights/mine.pth"}, "resnet50 (mine.pth)"),
        ({"type": "ResNet", "depth": 18, "init_cfg": {"checkpoint": "a/b.pth"}}, "ResNet-18 (b.pth)"),
        ({"type": "Mine", "pretrained": True, "adapter": {"type": "LoRA"}}, "Mine + LoRA"),
    ],
)
def test_a_backbone_is_named_by_what_it_is(backbone, label):
    assert backbone_label(backbone) == label


def test_only_results_with_the_same_marks_compete_for_the_bold_figure(capsys):
    write("a", scores=[60, 60])
    write("b", {"config.model.neck": None}, [70, 70])
    write("c", {"uses_names": True}, [90, 90])
    assert re.findall(r"textbf\{(.*?)\}", table(capsys, "a", "b", "c", "--format", "latex", "--no-costs")) == ["70.0"]


def test_a_note_says_when_the_tested_weights_are_those_that_training_began_with():
    text = compare([write("a", {"checkpoint.episodes": 0}), write("b", seed=1)])
    assert "in 1 of 2 runs, training never beat the first weights" in text


def test_a_table_replaces_only_a_table():
    write("a")
    Path("paper.tex").write_text(r"\documentclass{article}")
    assert "is not a table" in tool("table", "a", "--out", "paper.tex", "--no-costs")
    assert Path("paper.tex").read_text() == r"\documentclass{article}"
    assert "must end in .md or .csv or .tex" in tool("table", "a", "--out", "a")
    assert "is not a folder" in tool("table", "absent", "--out", "a/table.md")
    assert "no results.json in or below" in tool("table", ".")
    for name in ["table.md", "table.csv", "table.tex"] * 2:
        assert tool("table", "a", "--out", name, "--no-costs") == 0


NAMES = st.text(st.sampled_from("a1 _*`[]()<>|\\&;#~$%^{}=+-@.!'\"\n\x1bé"), min_size=1, max_size=12).filter(str.strip)


@given(name=NAMES | st.sampled_from(["_a_", "a\\|b", "&amp;", "1. a", "# a", "~~a~~", "[a](b)", "=1+1", "a--b"]))
def test_names_stay_text(name):
    shown = printable(" ".join(name.split()))
    tokens = MarkdownIt("js-default", {"html": True}).parse(markdown_table(["h"], [[name]], [name]))
    for inline in [token for token in tokens if token.type == "inline"][1:]:
        assert [(part.type, part.content) for part in inline.children] == [("text", shown)]
    _, (cell,) = csv.reader(io.StringIO(csv_table(["h"], [[name]])))
    assert cell in (name, f"'{name}") and cell.lstrip()[0] not in "=+-@"
    bare = re.sub(r"\\texttt\{\\char34\}|\\text[a-z]+\{\}|\\[#$%&_{}]|\{[][*]?\}", "x", latex_text(name))
    assert not re.search(r"[][\\#$%&_{}^~<>|`*\n]|--", bare)

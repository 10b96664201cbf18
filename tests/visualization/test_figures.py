"""Figures: what they hold, and that their text can be read."""

import json
import pickle
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.text import Text
from mmaction.registry import MODELS
from PIL import Image

from sact_mm.engine import load_config, load_model
from sact_mm.experiments import jobs
from sact_mm.experiments.history import find_histories
from sact_mm.models.heads import FewShotHead, SCAHead
from sact_mm.models.heads.ops import class_means, frame_cosines
from sact_mm.visualization import canvas, matching, outcomes
from sact_mm.visualization.attention import pool_attention
from tests.helpers import tool

LONG = "Pretending to put [something] WWWWWWWWWW onto $x$ a surface that cannot support it, so it falls down"


class NamedHead(FewShotHead):
    """Its embedding is a dict, and it adds a class's name to its frames."""

    def embed(self, features):
        return {"frames": features.pooled}

    def embed_names(self, names):
        return torch.tensor([[len(name) / 10] for name in names])

    def match(self, query, support, labels):
        return self.alignment(query, support, labels).mean((2, 3))

    def alignment(self, query, support, labels):
        cosines = frame_cosines(query["frames"], support["frames"] + support["names"][:, None], 0)
        return class_means(cosines, labels).transpose(0, 1)


class DictSCAHead(SCAHead):
    def embed(self, features):
        return {"pooled": features.pooled, "patches": super().embed(features)}

    def attention(self, query, support, labels):
        return super().attention(query["patches"], support["patches"], labels)


class HalvingNet(torch.nn.Conv3d):
    """A video backbone that gives half as many frames."""

    def __init__(self):
        super().__init__(3, 8, (2, 8, 8), (2, 8, 8))


@pytest.fixture
def figures(monkeypatch):
    """Collect the figures that are saved, and check that no label in them is cut off or lies on another."""
    saved, save = [], Figure.savefig

    def checked(figure, *args, **options):
        save(figure, *args, **options)
        saved.append(figure)
        texts = [*figure.texts, *(text for legend in figure.legends for text in legend.findobj(Text))]
        texts += [text for axes in figure.axes for text in (axes.title, axes.xaxis.label, axes.yaxis.label)]
        boxes = [(text, text.get_window_extent()) for text in texts if text.get_text()]
        for text, box in boxes if options["format"] == "png" else []:
            assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
        for (one, box), (other, other_box) in combinations(boxes if options["format"] == "png" else [], 2):
            assert not box.overlaps(other_box), (one, other)

    monkeypatch.setattr(Figure, "savefig", checked)
    for cls in (NamedHead, DictSCAHead, HalvingNet):
        monkeypatch.setitem(MODELS.module_dict, cls.__name__, cls)
    return saved


def variant(config, head, backbone=None):
    backbone = f"backbone=dict(_delete_=True, type={backbone!r})" if backbone else ""
    Path("mine.py").write_text(
        f"_base_ = [{str(config)!r}]\nmodel = dict(head=dict(_delete_=True, type={head!r}), {backbone})"
    )
    return "mine.py"


def test_attention_is_drawn_for_files_with_long_names(config, videos, figures):
    files = [Path(f"{LONG[:60]} {at}.mp4") for at in range(3)]
    for link, source in zip(files, sorted((videos / "up").iterdir()), strict=False):
        link.symlink_to(source)
    command = [variant(config, "DictSCAHead", "HalvingNet"), "--out", ".", "--query", files[0], "--support", *files[1:]]
    assert tool("visualize", *command, "--patch", 1, 2) == 0 and Image.open("attention.png").width > 500
    assert [axes.get_title()[-5:] for axes in figures[0].axes[:3]] == ["0.mp4", "1.mp4", "2.mp4"]
    assert "UNTRAINED attention at frame index 2 (0 to 3)" in figures[0].get_suptitle()
    assert "--time must be from 0 to 3" in tool("visualize", *command, "--time", 4)
    assert "does not attend to patches" in tool("visualize", config, "--out", ".")


@pytest.mark.parametrize("side", [3, 6, 7])
def test_pooled_attention_keeps_its_mass_and_its_place(side):
    weights = np.zeros((side, side, 2, side, side))
    weights[:, :, 1, 0, -1] = 1
    assert pool_attention(weights)[:, 1, 2] == pytest.approx([1] * 9)
    assert pool_attention(weights).sum() == pytest.approx(9)


def test_alignment_shows_what_the_head_computes_for_each_class(config, figures):
    cfg = load_config(variant(config, "NamedHead", "HalvingNet"), {"data.way": 2})
    model, scene = load_model(cfg, allow_untrained=True), matching.scene_of_episode(cfg, 3)
    scene = scene._replace(names=[LONG, "up"])
    assert len(list(matching.draw_scene(model, scene, "alignment", [Path("a.png"), Path("b.png")]))) == 2
    with torch.no_grad():
        query, *support = (
            torch.nn.functional.normalize(
                model.embed(torch.tensor(np.array([clip["imgs"]])))["frames"][0] + shift, dim=1
            )
            for clip, shift in [(scene.queries[1], 0), *((clip, len(LONG) / 10) for clip in scene.support[0])]
        )
    panels = figures[1].axes
    expected = np.mean([(query @ each.T).numpy() for each in support], axis=0)
    np.testing.assert_allclose(panels[0].images[0].get_array(), expected, atol=1e-5)
    assert ["true class" in axes.get_title() for axes in panels[:2]] == [False, True]


def test_visualize_writes_pdf_and_replaces_only_figures(config, figures):
    command = [variant(config, "NamedHead"), "--out", ".", "--figure-format", "pdf", "--cfg-options", "data.way=2"]
    Path("episode0_class1.pdf").write_bytes(b"%PDF-1.5\nA paper")
    assert "is not a figure" in tool("visualize", *command) and not figures
    Path("episode0_class1.pdf").unlink()
    assert tool("visualize", *command) == 0
    content = Path("episode0_class1.pdf").read_bytes()
    assert content.startswith(b"%PDF") and b"/Type3" not in content
    canvas.check_figure(Path("episode0_class1.pdf"))


def test_the_worst_episode_labels_its_columns_and_its_mistakes(cfg, figures, monkeypatch):
    monkeypatch.setattr(outcomes, "WORST_EPISODES", 1)
    loop = jobs.test(cfg, work_dir="run").test_loop
    loop.dataset.class_names = [f"{LONG} {at}" for at in range(3)]
    paths = outcomes.draw_outcomes(loop.dataset, loop.outcomes, Path("."), "png", ["class names"])
    assert [path.name for path in paths] == ["confusion.png", "per_class.png", "worst_1.png"]
    assert all("with class names" in figure.get_suptitle() for figure in figures)
    panels, worst = figures[2].axes, loop.outcomes.per_episode.argmin()
    assert [axes.get_title() for axes in panels[:3]] == ["Support 1 of 2", "Support 2 of 2", "Query 1 of 1"]
    assert [axes.get_xlabel().endswith("correct") for axes in panels[2::3]] == list(loop.outcomes.correct[worst, :, 0])
    assert outcomes.outcome_paths(Path("."), "png") == paths


def test_a_test_refuses_bad_outputs_before_it_runs(config):
    Path("confusion.pdf").write_text("mine")
    Path("labels.pkl").write_bytes(pickle.dumps({"split": []}))
    assert "is not a figure" in tool("test", config, "--show-dir", ".", "--figure-format", "pdf")
    assert "is not a dump" in tool("test", config, "--dump", "labels.pkl") and not Path("work_dirs").exists()
    assert [tool("test", config, "--dump", "dump.pkl") for _ in range(2)] == [0, 0]


@given(name=st.text("Wi _/", min_size=1, max_size=40), lines=st.integers(1, 3))
def test_a_name_is_fitted_to_its_width_and_keeps_its_end(name, lines):
    fitted = canvas.fit(name, 1, lines).split("\n")
    assert len(fitted) <= lines and max(map(canvas._width, fitted)) <= 1.01
    assert "".join(fitted) == name or ("…" in fitted[-1] and name.endswith(fitted[-1].partition("…")[2]))


def test_curves_follow_a_run_through_its_restarts(trained, figures):
    (log,) = (path.parents[1] for path in trained.glob("*/vis_data/scalars.json"))
    starts = {
        "a_seed0/20250101_000000": [{"loss": 3, "step": 1}, {"accuracy": 40, "step": 2}, {"loss": 9, "step": 3}],
        "a_seed0/20250101_000000_1": [{"accuracy": 40, "step": 2}, {"loss": 1, "step": 4}],
        "a_seed1/20250101_000000": [{"loss": 2, "step": 2}],
    }
    for name, lines in starts.items():
        folder = Path("runs", name, "vis_data")
        folder.mkdir(parents=True)
        (folder / "config.py").write_text((log / "vis_data/config.py").read_text())
        (folder / "scalars.json").write_text("".join(f"{json.dumps(line)}\n" for line in lines) + '{"loss": ')
    assert find_histories([Path("runs")])[0] == ("a_seed0", {"loss": {4: 3, 13: 1}, "accuracy": {8: 40}})
    assert tool("curves", "runs", trained, "--out", "curves.png") == 0
    loss, accuracy = figures[0].axes
    assert len(loss.lines) == 3 and list(accuracy.lines[-1].get_xdata()) == [0, 8, 13]
    assert loss.lines[0].get_color() == loss.lines[1].get_color() != loss.lines[2].get_color()
    assert "There are: loss, accuracy" in tool("curves", "runs", "--out", "curves.png", "--keys", "los")
    assert "must end in .png or .pdf" in tool("curves", "runs", "--out", "runs.json")
    assert "No training was logged" in tool("curves", "absent", "--out", "curves.png")

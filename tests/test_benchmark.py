"""Each section of the benchmark, at toy size. Nothing is asserted of a time but that it was measured."""

import json
import os
import runpy
import sys
import traceback
from itertools import product
from pathlib import Path

import pytest
import torch

import sact_mm.engine
from benchmarks import baseline, deploying, event_speed, measuring, sections
from benchmarks.events import ALTERATIONS, altered_accuracy
from benchmarks.workbench import Workbench
from sact_mm.classify import inferencer
from sact_mm.engine import load_config
from tests.bars import COLOURS, clip
from tests.helpers import encode, numbered_frames
from tests.recordings import BUSY, write_task

TOY = sections.Sizes(
    1, 1, 1, 2, 2, clips=[30], many_episodes=[3], videos=[3], heads=["molo"], capped="pn_r*_ucf_5w5s.py"
)
TOY = TOY._replace(draws=1, exported=1, examples=(3, 3), recording=0.015, loaded=["molo_r50_ucf_5w5s"])


def tiny_network():
    layers = [torch.nn.Conv2d(3, 2, 32, 32), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()]
    return torch.nn.Sequential(*layers)


def tiny_config(name, options=()):
    """Any config, with frames of 16 pixels and a backbone to match."""
    cfg = load_config(name, options)
    backbone = {
        "_delete_": True,
        "type": "TinyConvNet",
        "channels": [16],
        "frozen": cfg.model.backbone.get("frozen", False),
    }
    pipeline = [{"type": "ReadClip", "short_side": 16}, {"type": "Squash", "size": 16}]
    small = {"model.image_size": 16, "data.pipeline": pipeline, "data.num_workers": 0}
    if cfg.model.head.type in ("SCAHead", "TRXHead"):
        small.update({"model.head.key_dim": 4, "model.head.value_dim": 4})
    return load_config(cfg, {"model.backbone": backbone, **small})


def start_forked(module, args, env, output):
    """Start a command in a copy of this process, which has its imports already."""
    if child := os.fork():
        return child
    status = 1
    try:
        os.environ.update(env)
        sys.argv = [module, *args]
        sys.stdout = sys.stderr = open(output.fileno(), "w", buffering=1)  # noqa: SIM115
        runpy.run_module(module, run_name="__main__")
        status = 0
    except SystemExit as end:
        status = int(bool(end.code))
        print(end.code or "", end="")
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark")
    for number in range(150):
        encode(folder / f"videos/{number // 10}/{number}.mp4", numbered_frames(number + 2, 18, 18)[-2:])
    bench = Workbench(folder, folder / "videos", None, None)
    bench.side = 16
    return bench


@pytest.fixture
def measure(bench, monkeypatch, frozen_config):
    monkeypatch.setattr(measuring, "start", start_forked)
    monkeypatch.setattr(sact_mm.engine, "load_config", tiny_config)
    monkeypatch.setattr(inferencer, "load_config", lambda *_: load_config(frozen_config))
    for name, value in {"NETWORK": tiny_network, "CHANNELS": 2, "SIDE": 32, "CROP": 32}.items():
        monkeypatch.setattr(baseline, name, value)

    def measure(section):
        rows = measuring.Rows(Path("rows.json"), {})
        getattr(sections.Sections(bench, rows, False, 1, TOY), section)()
        return json.loads(Path("rows.json").read_text())["rows"]

    return measure


@pytest.mark.parametrize(
    ("section", "rows", "compared"),
    [
        ("startup", 2, 0),
        ("loading", 4, 2),
        ("train", 4, 3),
        ("test", 4, 3),
        ("heads", 2, 0),
        ("scale", 2, 0),
        ("classify", 3, 0),
        ("cap", 2, 0),
    ],
)
def test_a_timed_section_gives_its_rows(measure, section, rows, compared):
    found = measure(section)
    assert len(found) == rows and all(row["median"] > 0 for row in found)
    for row in (each for each in found if each["speedup"]):
        assert row["speedup"] == pytest.approx(found[0]["median"] / row["median"])
    assert sum(bool(row["speedup"]) for row in found) == compared


def test_the_accuracy_section_gives_differences_in_points(measure, monkeypatch):
    read_result, accuracies = sections.read_result, []

    def with_a_lead(work_dir):
        """Give each run a lead of its own, so that runs that tie cannot hide a wrong pair or sign."""
        episodes = [each + len(accuracies) ** 2 for each in read_result(work_dir)["per_episode"]]
        accuracies.append(sum(episodes) / len(episodes))
        return {"per_episode": episodes}

    monkeypatch.setattr(sections, "read_result", with_a_lead)
    rows, expected = measure("accuracy"), []
    for stored, unstored, bfloat16 in (accuracies[:3], accuracies[3:]):
        expected += [stored - unstored, bfloat16 - stored]
    assert [row["unit"] for row in rows] == ["points"] * 4
    assert [row["median"] for row in rows] == pytest.approx(expected)


def test_a_baseline_that_runs_out_of_memory_is_a_row(measure, monkeypatch):
    def too_large():
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(baseline, "NETWORK", too_large)
    first, *others = measure("train")
    assert first["failed"] == "out of memory" and [row["speedup"] for row in others] == [None] * 3


@pytest.fixture
def people(bench, monkeypatch):
    """Three actions by six people, in place of the data set."""
    for name, seed in product(COLOURS, range(6)):
        encode(f"people/{name}/p{seed}.mp4", clip(name, seed, 25))
    monkeypatch.setitem(vars(bench), "videos", Path("people").absolute())
    monkeypatch.setattr(bench, "group_pattern", r"^p\d")
    monkeypatch.setattr(deploying, "PHONES", {"larger": (96, 64)})
    monkeypatch.setattr(deploying, "PHONE_FRAMES", 8)
    monkeypatch.setattr(event_speed, "_latencies", lambda *_: ([0.5], 0))  # It plays a video in real time.


@pytest.mark.parametrize("section", ["recognition", "int8"])
def test_a_section_on_recognition_finds_that_colours_can_be_told_apart(measure, people, section):
    found = {row["name"]: row["median"] for row in measure(section)}
    assert all(0 <= value <= 100 for value in found.values())
    assert max(value for name, value in found.items() if "5-shot" in name and "accuracy" in name) > 60


@pytest.mark.parametrize(("section", "rows"), [("export", 11), ("many_examples", 2)])
def test_a_timed_section_on_classifiers_gives_its_rows(measure, people, section, rows):
    found = measure(section)
    assert len(found) == rows and found[0]["median"] > 0


@pytest.fixture
def steps(measure, steps_config, monkeypatch):
    monkeypatch.setattr(inferencer, "load_config", lambda *_: load_config(steps_config))


def test_the_section_on_the_speed_of_events_gives_its_rows(measure, people, steps):
    found = measure("events_speed")
    assert len(found) == 9 and all(row["median"] > 0 for row in found[:-1])


def test_the_section_on_recordings_gives_each_task_and_the_mean(measure, bench, steps, monkeypatch):
    write_task(task := Path("tasks/blocks"), BUSY[:2])
    (task / "marks.csv").rename(task / "examples.csv")
    monkeypatch.setitem(vars(bench), "videos", Path("tasks").absolute())
    found = {row["name"]: row["median"] for row in measure("recordings")}
    assert (
        found["events, blocks, examples.csv: event F1"] == found["events, mean of 1 tasks, examples.csv: event F1"] > 80
    )


def test_altered_footage_is_scored_in_each_of_its_forms(people, steps):
    figures = altered_accuracy("people", r"^p\d", ".")["altered footage"]
    assert figures["true events"] == 3 * len(ALTERATIONS) and 0 <= figures["event F1"] <= 100

"""Saved and exported classifiers: what they keep, what they give away, and how damage is noticed."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from benchmarks.events import write_marks
from sact_mm.apis import FewShotInferencer, load_classifier
from sact_mm.classify import onnx_writer
from sact_mm.classify.events import step_model
from sact_mm.classify.onnx_classifier import KEY
from sact_mm.classify.runtime import onnx_session, saved
from sact_mm.datasets.prepare.demo import write_video
from sact_mm.errors import UserError
from sact_mm.utils import cores
from tests.helpers import ROOT, tool
from tests.recordings import FPS, TAUGHT, events, near, record

DAY, MARKS = record([(None, 2), ("dip", 2), (None, 2), ("wave", 3), (None, 2)], 7)
FILES = ["a.safetensors", "a.onnx"]


@pytest.fixture(scope="module")
def made(steps_config, tmp_path_factory):
    """A classifier of two recordings of one name, saved with thresholds and exported."""
    root = tmp_path_factory.mktemp("private")
    for seed, day in enumerate(("monday", "tuesday")):
        write_video(root / day / "camera.mp4", record(TAUGHT, seed)[0], codec="libx264", rate=FPS)
    write_marks(
        root / "marks.csv",
        [(f"{day}/camera.mp4", *mark) for day in ("monday", "tuesday") for mark in record(TAUGHT)[1]],
    )
    flags = ["--model", steps_config, "--min-score", "dip=1", "--min-score", 0.5, "--save", root / FILES[0]]
    assert tool("classify", root / "marks.csv", *flags) == 0
    assert tool("export", root / FILES[0], "--out", root / FILES[1], "--precision", "float32") == 0
    return root


@pytest.fixture
def released():
    """The files of 0.2.0, which have no checksum."""
    shutil.copytree(ROOT / "tests/stored/format_2", ".", dirs_exist_ok=True)


def edit_exported(change):
    model = onnx.load("classifier.onnx")
    change(model, description := json.loads(model.metadata_props[0].value))
    onnx.helper.set_model_props(model, {KEY: json.dumps(description)})
    Path("classifier.onnx").write_bytes(model.SerializeToString())


@pytest.mark.parametrize("name", FILES)
def test_a_file_keeps_its_step_model_its_check_and_its_thresholds(made, name):
    classifier = load_classifier(made / name)
    assert classifier.step_scorer() and classifier.check()["events"]["f1"] == 100
    assert classifier.thresholds() == {"wave": 0.5, "dip": 1} and events(classifier, DAY) == near(MARKS[1:])
    assert events(classifier, DAY, min_score={"dip": None}) == near(MARKS)
    dip = DAY[2 * FPS : 4 * FPS]
    assert [classifier(dip, fps=FPS, min_score=each)["predictions"][0]["pred_class"] for each in (None, 0)] == [
        None,
        "dip",
    ]


def test_a_saved_classifier_learns_more_without_its_recordings(made):
    classifier, (frames, marks) = (
        load_classifier(shutil.copy(made / FILES[0], ".")),
        record([(None, 2), ("bob", 3), (None, 2)]),
    )
    classifier.add({"bob": (frames, *marks[0][:2])}, fps=FPS).save("b.safetensors")
    both = np.concatenate([record([(None, 2), ("bob", 3)], 7)[0], DAY])
    assert [name for *_, name in events(load_classifier("b.safetensors"), both, min_score=0.5)] == [
        "bob",
        "dip",
        "wave",
    ]


@pytest.mark.parametrize("name", FILES)
def test_a_file_names_no_folder_of_its_recordings(made, name):
    assert made.name.encode() not in (made / name).read_bytes()
    assert {each.group for each in load_classifier(made / name).examples} == {"camera.mp4", "camera.mp4 (2)"}


def test_the_folders_in_a_released_file_are_not_exported(released):
    with safe_open("classifier.safetensors", "np") as file:
        description = json.loads(file.metadata()[saved.KEY])
    description["examples"][0].update(name="left//home/me/a.mp4 1.0-2.0 s", group="/home/me/a.mp4")
    save_file(load_file("classifier.safetensors"), "classifier.safetensors", {saved.KEY: json.dumps(description)})
    onnx_writer.export(load_classifier("classifier.safetensors"), "a.onnx", "float32")
    assert b"/home/me" not in Path("a.onnx").read_bytes() and "left/a.mp4 (1) 1.0-2.0 s" in str(
        load_classifier("a.onnx").examples
    )


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("share", [0.2, 0.5, 0.999])
def test_any_changed_byte_is_noticed(made, name, share):
    data = bytearray((made / name).read_bytes())
    data[int(share * len(data))] ^= 1
    Path(name).write_bytes(data)
    assert f"{name} is damaged" in tool("classify", name)


@pytest.mark.parametrize("name", ["classifier.safetensors", "classifier.onnx"])
def test_a_released_file_whose_second_half_is_zeros_is_refused(released, name):
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert f"{name} is damaged" in tool("classify", name, "left.mp4")


def not_finite(model, description):
    for each in model.graph.initializer:
        if each.data_type == onnx.TensorProto.FLOAT:
            each.raw_data = b"\xff" * len(each.raw_data)


@pytest.mark.parametrize(
    "change",
    [
        not_finite,
        lambda model, description: description["classes"].append("third"),
        lambda model, description: description.update(check=[]),
        lambda model, description: description.update(background=description["classes"]),
        lambda model, description: description["reading"].update(size=7),
        lambda model, description: description["reading"].pop("type"),
        lambda model, description: description["examples"][0].update(seconds="long"),
    ],
)
def test_damage_to_a_released_export_ends_in_one_message(released, change):
    edit_exported(change)
    assert "classifier.onnx is damaged" in tool("classify", "classifier.onnx", "left.mp4", "--json", "a.json")
    assert not Path("a.json").exists()


def test_an_export_reads_no_other_file(released):
    def outside(model, description):
        tensor = max(model.graph.initializer, key=lambda each: len(each.raw_data))
        Path("secret").write_bytes(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, "secret")
        tensor.ClearField("raw_data")

    edit_exported(lambda model, description: description["check"].update(location="location"))
    assert tool("classify", "classifier.onnx", "left.mp4") == 0
    edit_exported(outside)
    assert "refers to data in other files" in tool("classify", "classifier.onnx", "left.mp4")


@pytest.mark.parametrize("name", ["classifier.safetensors", "classifier.onnx"])
def test_a_file_of_another_version_of_the_flow_is_refused(released, name, monkeypatch):
    monkeypatch.setattr(saved, "MOTION_VERSION", 2)
    with pytest.raises(UserError, match="version 1 of the reading of motion"):
        load_classifier(name)


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_other_step_features_is_refused(made, name, monkeypatch):
    monkeypatch.setattr(step_model, "STEP_VERSION", 2)
    with pytest.raises(UserError, match="step features of version 1"):
        events(load_classifier(made / name), DAY)


def test_of_two_runs_that_add_to_one_file_the_second_is_refused(released):
    one, other = (FewShotInferencer.load("classifier.safetensors") for _ in range(2))
    one.add({"dip": DAY[24:48]}).save("classifier.safetensors")
    with pytest.raises(UserError, match="saved by another run"):
        other.add({"wave": DAY[72:96]}).save("classifier.safetensors")
    one.save("classifier.safetensors")
    assert load_classifier("classifier.safetensors").classes == ["left", "up", "dip"] and not list(
        Path().glob(".*lock")
    )


def test_with_one_example_a_class_each_answer_says_that_unknown_is_unreliable(steps_config):
    classifier = FewShotInferencer(steps_config).fit({"dip": DAY[24:48], "wave": DAY[72:96]})
    assert "a label in place of unknown" in classifier(record([("bob", 2)])[0])["predictions"][0]["note"]


@pytest.mark.parametrize(
    ("group", "files", "threads"),
    [
        ("0::/jobs/a", {"jobs/cpu.max": "250000 100000", "jobs/a/cpu.max": "max 100000"}, 3),
        ("3:cpu,cpuacct:/a", {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_an_export_keeps_to_a_containers_quota(released, group, files, threads, monkeypatch, tmp_path):
    for name, text in {"membership": group, **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(cores, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cores, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert onnx_session.open_session("classifier.onnx", None).get_session_options().intra_op_num_threads == threads

"""A tiny model of the default's kind, from its weights to an exported file."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file

from sact_mm.apis import FewShotInferencer, load_classifier
from sact_mm.classify import onnx_writer
from sact_mm.engine import load_config
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from sact_mm.models.backbones.xclip import XCLIP, embed_texts
from tests.helpers import encode, run, tool
from tests.scenes import film, noisy, write_tiny_default

ACTIONS = ["right", "left", "up"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_default(tmp_path_factory.mktemp("xclip"))


@pytest.fixture(scope="module")
def saved(tiny, tmp_path_factory):
    """A saved classifier, beside its examples."""
    root = tmp_path_factory.mktemp("saved")
    for at in range(9):
        encode(root / "examples" / ACTIONS[at % 3] / f"{at}.mkv", film(ACTIONS[at % 3], at), "ffv1")
    FewShotInferencer(load_config(tiny[0], {"feature_cache": None}), device="cpu").fit(root / "examples").save(
        root / "a.safetensors"
    )
    return root / "a.safetensors"


def labels(classifier, clips, **options):
    return [each["pred_class"] for each in classifier(clips, **options)["predictions"]]


def scores(classifier, clips):
    return np.array([list(each["pred_scores"].values()) for each in classifier(clips)["predictions"]])


def test_xclip_equals_the_library_and_loads_strictly(tiny):
    weights, whole = str(tiny[0].with_name("xclip.safetensors")), tiny[1]
    network, clips = XCLIP(16, 1, 8, 16, image_size=32).eval(), torch.randn(2, 3, 8, 32, 32)
    network.load_pretrained(weights)
    torch.testing.assert_close(
        network(clips).extras["video"], whole.get_video_features(clips.transpose(1, 2)).pooler_output
    )
    expected = [whole.get_text_features(torch.tensor([ids])).pooler_output[0] for ids in ([3, 7], [6, 0, 2, 7])]
    torch.testing.assert_close(embed_texts(weights, ["up", "person goes left"]), torch.stack(expected))
    save_file(
        {name: value for name, value in load_file(weights).items() if "message_fc" not in name}, "cut.safetensors"
    )
    with pytest.raises(UserError, match="2 tensors are missing"):
        network.load_pretrained("cut.safetensors")


def test_left_and_right_are_learnt_and_other_footage_is_unknown(saved, capsys):
    classifier = load_classifier(saved)
    assert labels(classifier, [film(action, 20) for action in ACTIONS]) == ACTIONS
    others = [film("down", 20), noisy(film("rest", 0)), np.zeros((5, 48, 48, 3), np.uint8)]
    assert labels(classifier, others) == [None] * 3
    assert set(labels(classifier, others, min_score=0)) <= set(ACTIONS)
    assert capsys.readouterr() == ("", "")


def test_one_example_matches_its_mirror_image_unless_that_is_another_class(tiny):
    classifier, queries = FewShotInferencer(tiny[0]), [film("left", 20, 0), film("right", 21, 0)]
    classifier.fit({"across": film("right", 1, 0), "up": film("up", 2, 0), "down": film("down", 3, 0)})
    assert labels(classifier, queries) == ["across", "across"]
    assert labels(classifier.add({"back": film("left", 4, 0)}), queries) == ["back", "across"]


def test_one_class_a_background_class_and_descriptions(tiny):
    classifier, queries = FewShotInferencer(tiny[0]), [film("up", 20), film("left", 20)]
    assert labels(classifier.fit({"up": [film("up", seed) for seed in range(3)]}), queries) == ["up", None]
    named = classifier.clips.support.names[0]
    classifier.add({"other": [film("left", 5), film("right", 6)]}, background=["other"], descriptions={"up": "person"})
    assert not classifier.clips.support.names[0].equal(named) and not classifier.clips.support.names[1].any()
    classifier.save("a.safetensors")
    loaded = load_classifier("a.safetensors")
    assert loaded(queries) == classifier(queries) and labels(loaded, queries) == ["up", None]
    assert labels(loaded, queries[1:], min_score=0) == ["up"] and loaded.descriptions == {"up": "person"}
    with pytest.raises(UserError, match="no class 'upp'"):
        loaded.add({}, descriptions={"upp": "rising"})


def test_the_model_is_tested_on_episodes_like_any_other(tiny, data):
    options = {"data.data_root": str(data), "data.way": 3, "data.shot": 1, "data.episodes": 2}
    jobs.test(load_config(tiny[0], options), None, work_dir="run")
    assert json.loads(Path("run/results.json").read_text())["accuracy"] >= 50


def test_an_exported_file_answers_alike_without_torch(saved, capsys):
    assert tool("export", saved, "--out", "a.onnx") == 0
    said = capsys.readouterr().out
    assert "a.onnx: int8" in said and "Of 9 that are left out, 9 are right in float32 and 9 in int8" in said
    assert "MatMulInteger" in {node.op_type for node in onnx.load("a.onnx").graph.node}
    assert str(Path(onnx_writer.__file__).parent).encode() not in Path("a.onnx").read_bytes()
    clips = [encode(f"{move}.mkv", film(move, 20), "ffv1") for move in ("left", "down")]
    exact, exported = load_classifier(saved), load_classifier("a.onnx")
    assert scores(exported, clips) == pytest.approx(scores(exact, clips), abs=0.01)
    command = "import sys, sact_mm.cli; sys.modules.update(torch=None, mmengine=None, scipy=None); sact_mm.cli.main()"
    for options in (["--timeline"], []):
        run(
            sys.executable,
            "-c",
            command,
            "classify",
            "a.onnx",
            *clips,
            *options,
            "--json",
            "a.json",
            "--report",
            "a.html",
        )
    assert [each["pred_class"] for each in json.loads(Path("a.json").read_text())] == ["left", None]
    assert "cannot change" in tool("classify", "a.onnx", "--save", "b.safetensors")


def test_int8_gives_way_to_float32_when_it_moves_the_scores(saved, monkeypatch):
    monkeypatch.setattr(onnx_writer, "MOST_MOVED", 0)
    classifier, clip = load_classifier(saved, device="cpu"), film("up", 20)
    assert onnx_writer.export(classifier, "a.onnx")["precision"] == "float32"
    assert scores(load_classifier("a.onnx"), clip) == pytest.approx(scores(classifier, clip), abs=1e-5)


def test_int8_is_checked_on_marked_ranges_while_their_recording_is_at_hand(tiny):
    encode("day.mkv", np.concatenate([film(ACTIONS[at % 2], at, frames=25) for at in range(4)]), "ffv1")
    Path("marks.csv").write_text(
        "video,start,end,label\n" + "".join(f"day.mkv,{at},{at + 1},{ACTIONS[at % 2]}\n" for at in range(4))
    )
    FewShotInferencer(tiny[0], device="cpu").fit("marks.csv").save("a.safetensors")
    classifier = load_classifier("a.safetensors")
    assert onnx_writer.export(classifier, "a.onnx")["check"]["examples"] == 4
    assert len(classifier.clips.sources_at_hand(3)) == 3
    Path("day.mkv").unlink()
    assert not classifier.clips.sources_at_hand(3)


def test_a_trained_head_exports(config, trained):
    classifier = FewShotInferencer(config, trained / "best.pth", "cpu")
    classifier.fit({"left": [film("left", 1), film("left", 2)], "up": film("up", 3)})
    onnx_writer.export(classifier, "a.onnx")
    clip = film("up", 20)
    assert scores(load_classifier("a.onnx"), clip) == pytest.approx(scores(classifier, clip), abs=1e-4)


def test_a_classifier_fitted_in_bfloat16_moves_to_another_processor_and_exports(config, trained, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    classifier, clip = (
        FewShotInferencer(load_config(config, {"precision": "auto"}), trained / "best.pth"),
        film("up", 20),
    )
    classifier.fit({"left": [film("left", 1), film("left", 2)], "up": film("up", 3)}).save("a.safetensors")
    assert (scores(load_classifier("a.safetensors"), clip) == scores(classifier, clip)).all()
    onnx_writer.export(classifier, "a.onnx")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    moved = load_classifier("a.safetensors")
    assert (classifier.clips.embedder.precision, moved.clips.embedder.precision) == ("bfloat16", "float32")
    assert scores(moved, clip) == pytest.approx(scores(classifier, clip), abs=0.05)
    assert scores(load_classifier("a.onnx"), clip) == pytest.approx(scores(moved, clip), abs=1e-4)


def test_other_files_are_neither_replaced_nor_run(tiny, saved):
    Path("mine.onnx").write_text("another model")
    assert "is not an exported classifier" in tool("export", saved, "--out", "mine.onnx")
    assert "must end in .onnx" in tool("export", saved, "--out", saved)
    assert "mine.onnx is damaged" in tool("classify", "mine.onnx")
    with pytest.raises(UserError, match="is not a saved classifier"):
        load_classifier(saved).save(tiny[0].with_name("xclip.safetensors"))
    assert Path("mine.onnx").read_text() == "another model"

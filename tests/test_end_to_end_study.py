"""The end-to-end study's data and configs. The study itself takes hours."""

from pathlib import Path

from benchmarks import end_to_end
from sact_mm.datasets.prepared import PreparedData
from sact_mm.engine import load_config
from tests.helpers import blocks, build_without_memory, encode, numbered_frames


def test_a_held_out_class_keeps_one_clip_of_each_recording():
    clips = ["walk/a_walk_0", "walk/a_walk_1", "golf/a_golf_0", "golf/a_golf_1", "golf/b_golf_0"]
    clips += ["Punch/v_Punch_g01_c01", "Punch/v_Punch_g01_c02", "Punch/v_Punch_g02_c01"]
    for at, name in enumerate(clips):
        encode(f"videos/{name}.avi", numbered_frames(8 + at, 24, 36))
    end_to_end.prepare(Path("videos"), Path("study"))
    data = PreparedData("study/data")
    assert {split: [Path(clip.path).stem for clip in data.clips(split)] for split in ("train", "val", "test")} == {
        "train": ["a_walk_0", "a_walk_1"],
        "val": ["a_golf_1", "b_golf_0"],
        "test": ["v_Punch_g01_c02", "v_Punch_g02_c01"],
    }


def test_the_trained_rows_are_the_shipped_optimiser_and_the_manuals_recipe():
    Path("manual.py").write_text(blocks("docs/training.md", "python")[0])
    *untrained, sgd, adamw = map(load_config, end_to_end.write_configs("r18", Path("study")))
    for row, model in ((sgd, load_config("sact_r50_ucf_5w5s")), (adamw, load_config("manual.py"))):
        assert (row.optim_wrapper, row.model.head) == (model.optim_wrapper, model.model.head)
        assert row.get("param_scheduler") == model.get("param_scheduler")
        assert row.model.backbone.get("frozen_statistics") == model.model.backbone.get("frozen_statistics")
    assert not any(build_without_memory(row).needs_training for row in untrained)

"""Every recipe reads from the frame store, and colours change on the device as torchvision changes them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode
from torchvision.transforms import functional

from benchmarks.loading import clip_times, shipped_configs
from sact_mm.datasets import transforms
from sact_mm.datasets.colour import OPERATIONS, change_colours
from sact_mm.datasets.episodes import seeded
from sact_mm.datasets.episodic import EpisodicDataset
from sact_mm.datasets.prepare import prepare_data
from sact_mm.datasets.prepare.official import LISTS
from sact_mm.datasets.prepared import PreparedData
from sact_mm.datasets.recipes import RandomColour, ReadSegments, ReadWindow
from sact_mm.datasets.store import StoreSettings
from sact_mm.engine import loading
from sact_mm.engine.loading import EpisodeLoader
from sact_mm.errors import UserError
from tests.datasets.documented import run_documented
from tests.helpers import SIDE, encode, frame_numbers, numbered_frames

JITTER = {"brightness": 0.5, "contrast": 0.5, "saturation": 0.5, "hue": 0.25}
READ = {"type": "ReadSegments", "short_side": SIDE, "jitter": True, "choices": 5}
CHANGES = st.one_of(
    st.tuples(st.sampled_from(["brightness", "contrast", "saturation"]), st.floats(0, 2)),
    st.tuples(st.just("hue"), st.floats(-0.5, 0.5)),
)


def loader(root, *pipeline, workers=0, split="train"):
    sizes = {"way": 2, "shot": 1, "query": 1}
    dataset = {"type": "EpisodicDataset", "data_root": str(root), "split": split, "pipeline": list(pipeline), **sizes}
    return EpisodeLoader({"dataset": dataset, "num_workers": workers}, "train_dataloader", None)


def pixels(episodes, indices):
    return torch.stack([each["inputs"] for each in episodes.episodes(indices, torch.device("cpu"))])


@pytest.fixture(scope="module")
def long_clips(tmp_path_factory):
    """Two training classes of clips so long that the store holds under half of their frames."""
    root = tmp_path_factory.mktemp("long")
    for at, name in enumerate(("a/1.mp4", "a/2.mp4", "b/1.mp4", "b/2.mp4")):
        encode(root / "videos" / name, numbered_frames(200 + at, 36, 36))
    for split, names in {"train": "a\nb", "val": "", "test": ""}.items():
        (root / f"{split}_classes.txt").write_text(names)
    prepare_data("custom", root / "videos", root / "custom", classes=root)
    return root / "custom"


@given(st.lists(CHANGES, min_size=1, max_size=4), st.integers(0, 99))
def test_each_change_of_colour_is_torchvisions(changes, seed):
    shape, generator = (len(changes) + 1, 2, 6, 5, 3), torch.Generator().manual_seed(seed)
    clips = torch.randint(256, shape, dtype=torch.uint8, generator=generator)
    clips[:, :, 0] = torch.tensor([[0, 0, 0], [255, 255, 255], [255, 255, 0], [9, 200, 200], [70, 3, 70]])
    changed = change_colours(clips.clone(), [*([change] for change in changes), []])
    assert changed[-1].equal(clips[-1])
    for clip, found, (name, amount) in zip(clips, changed, changes, strict=False):
        expected = getattr(functional, f"adjust_{name}")(clip.permute(0, 3, 1, 2), amount).permute(0, 2, 3, 1)
        assert (found.int() - expected).abs().max() <= 1  # Both truncate, so a rounding error can cost one level.


def test_an_episodes_seed_gives_the_colours_that_torchvision_draws_from_it(data):
    grey = {"type": "TorchVisionWrapper", "op": "RandomGrayscale", "p": 0.3}
    jitter = {"type": "TorchVisionWrapper", "op": "ColorJitter", **JITTER}
    colour = {"type": "RandomColour", "grey": 0.3, **JITTER}
    expected = pixels(loader(data, READ, grey, jitter), range(6))
    found = pixels(loader(data, READ, colour), range(6))
    error = (found.float() - expected).abs()
    assert error.max() <= 3 and error.mean() < 0.01
    assert (found.float() - pixels(loader(data, READ), range(6))).abs().mean() > 10
    assert pixels(loader(data, READ, colour, workers=1), [5, 3]).equal(found[[5, 3]])


def test_only_one_change_is_drawn_on_request():
    with seeded(0):
        drawn = [RandomColour(**JITTER, only_one=True)({})["colour_changes"] for _ in range(40)]
    assert {name for ((name, _),) in drawn} == set(OPERATIONS)


def test_colours_change_on_the_clips_device_without_reading_from_it():
    with FakeTensorMode():  # A fake tensor has no values, so reading one is an error.
        clips = torch.empty(4, 2, 8, 8, 3, dtype=torch.uint8, device="meta")
        changed = change_colours(clips, [[(name, 0.25)] for name in OPERATIONS])
    assert changed.device == clips.device and changed.dtype == torch.uint8


def test_random_colours_are_refused_in_evaluation(data):
    with pytest.raises(UserError, match="Take it out of the test pipeline"):
        loader(data, READ, {"type": "RandomColour", "hue": 0.1}, split="test").dataset.load([0])


@given(total=st.integers(1, 600), train=st.booleans(), seed=st.integers(0, 99))
def test_the_store_holds_all_that_the_recipes_draw(total, train, seed):
    for step in (ReadSegments, ReadWindow):
        stored = StoreSettings().frames(total, train=train, windows=step is ReadWindow)
        with seeded(seed):
            assert set(step(jitter=train, choices=5).frame_chooser()(total)) <= set(stored)
    assert len(StoreSettings().frames(total, train=train, windows=False)) <= (88 if train else 16)


def test_training_draws_five_frames_of_a_segment_and_gets_those_frames(long_clips):
    clips = EpisodicDataset(long_clips, "train", [{**READ, "short_side": 256}], way=2, shot=1)
    with seeded(0):
        loaded = [clips.run_pipeline(0) for _ in range(8)]
    assert all(frame_numbers(each["imgs"]) == each["frame_inds"].tolist() for each in loaded)
    assert set(np.ravel([each["frame_inds"] for each in loaded]) % 25) == {2, 7, 12, 17, 22}


def test_a_users_test_clips_have_their_segments_stored_and_those_of_kinetics_their_windows():
    video = (LISTS / "kinetics100/test_videos.txt").read_text().splitlines()[0]
    encode(Path("my_videos", f"{video}.mp4"), numbered_frames(90, 36, 36))
    run_documented("custom my_videos --short-side")
    prepare_data("kinetics100", "my_videos", "data/kinetics100")
    for name, step in {"custom": ReadSegments(), "kinetics100": ReadWindow()}.items():
        data = PreparedData(f"data/{name}")
        (clip,) = data.clips("test")
        loaded = step({"filename": clip.path, "total_frames": 90, "stored": data.stored(clip)})
        assert loaded["from_store"] and frame_numbers(loaded["imgs"]) == loaded["frame_inds"].tolist()


def test_no_shipped_config_decodes_a_video(long_clips, monkeypatch):
    monkeypatch.setattr(transforms, "read_clip", lambda *args, **options: pytest.fail("decoded a video"))
    # A method's recipe is the same on each backbone.
    configs = list({name.split("_")[0].split("-")[0]: name for name in shipped_configs()}.values())
    times = clip_times(str(long_clips), configs, 1, {"data.way": 2, "data.shot": 1, "data.query": 1})
    assert list(times) == configs and len(configs) > 10


def test_the_remedy_names_what_is_slow(data, monkeypatch):
    monkeypatch.setattr(loading, "usable_cores", lambda: 4)
    assert "Run prepare_data again" in loader(data, {**READ, "short_side": 20}).remedy()
    assert "with RandomColour" in loader(data, READ, {"type": "ColorJitter"}).remedy()
    assert "num_workers from 0 to 4" in loader(data, READ).remedy()
    assert "more than its 4 cores" in loader(data, READ, workers=8).remedy()

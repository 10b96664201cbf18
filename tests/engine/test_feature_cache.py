import multiprocessing
import os
from pathlib import Path

import pytest
import torch
from mmaction.registry import TRANSFORMS
from safetensors.torch import load_file, save_file

from sact_mm.engine import load_config
from sact_mm.engine.embedding.feature_cache import FeatureCache
from sact_mm.experiments import jobs
from sact_mm.models import Features
from sact_mm.models.backbones import FrameEncoder
from tests.helpers import registered

ENTRY_GIB = 4300 / 2**30


def entry(value):
    return Features(torch.full((1000,), float(value)), torch.zeros(1))


def size():
    return sum(path.stat().st_size for path in Path(os.environ["SACT_CACHE"]).rglob("*.features"))


@pytest.fixture
def frames_encoded(frozen_config, monkeypatch):
    """Test the frozen config with some changes; return how many frames the backbone saw, and the scores."""
    forward, counts = FrameEncoder.forward, []
    monkeypatch.setattr(
        FrameEncoder, "forward", lambda self, frames: counts.append(frames.shape[:2].numel()) or forward(self, frames)
    )

    def test(options=()):
        counts.clear()
        results = jobs.test(load_config(frozen_config, options), work_dir="run").test_loop.results
        return sum(counts), results["per_episode"]

    return test


def test_a_second_test_and_another_head_reuse_the_features(frames_encoded):
    count, scores = frames_encoded()
    assert count == 96 and frames_encoded() == (0, scores)
    assert frames_encoded({"model.head.type": "OTAMHead"})[0] == 0


def test_other_weights_preprocessing_or_precision_never_reuse_them(frames_encoded, frozen_config):
    frames_encoded()
    state = load_file(frozen_config.with_name("tiny.safetensors"))
    save_file({**state, "1.bias": state["1.bias"] + 1e-3}, "other.safetensors")
    for options in (
        {"model.backbone.pretrained": "other.safetensors"},
        {"model.backbone.mean": [100, 100, 100]},
        {"test_dataloader.dataset.pipeline.0.short_side": 40},
        {"precision": "bfloat16"},
    ):
        assert frames_encoded(options)[0] == 96


def test_a_damaged_entry_is_computed_again(frames_encoded):
    scores = frames_encoded()[1]
    next(Path(os.environ["SACT_CACHE"]).rglob("*.features")).write_bytes(b"torn")
    count, again = frames_encoded()
    assert count > 0 and again == scores and frames_encoded()[0] == 0


def test_the_limit_evicts_old_entries_but_none_of_this_run():
    old = FeatureCache("x", limit_gib=4 * ENTRY_GIB)
    for key in "abcdef":
        old.put(key, entry(0))
    assert [key for key in "abcdef" if old.get(key)] == list("abcd")
    new = FeatureCache("x", limit_gib=4 * ENTRY_GIB)
    new.touch("a")
    new.put("g", entry(1))
    assert new.get("a") and new.get("g") and not new.get("b") and size() <= new.limit


def test_a_cache_that_cannot_be_written_fails_nothing(tmp_path):
    (tmp_path / "file").touch()
    cache = FeatureCache("x", folder=str(tmp_path / "file"))
    cache.put("a", entry(0))
    assert cache.get("a") is None


def test_two_writers_keep_entries_whole_and_the_limit():
    context = multiprocessing.get_context("fork")
    ready = context.Barrier(2)

    def write():
        cache = FeatureCache("x", limit_gib=60 * ENTRY_GIB)
        ready.wait()
        for value in range(80):
            cache.put(str(value), entry(value))

    writers = [context.Process(target=write) for _ in range(2)]
    for step in (context.Process.start, context.Process.join):
        list(map(step, writers))
    cache = FeatureCache("x")
    found = {value: stored for value in range(80) if (stored := cache.get(str(value)))}
    assert len(found) > 50 and size() <= 60 * 4300
    assert all((stored.tokens == value).all() for value, stored in found.items())


def test_an_edited_transform_never_gets_the_old_features(frames_encoded, cfg):
    class Dim:
        gain = 1

        def __call__(self, results):
            return {**results, "imgs": [frame // self.gain for frame in results["imgs"]]}

    pipeline = [*cfg.test_dataloader.dataset.pipeline, {"type": registered(TRANSFORMS, Dim)}]
    options = {"test_dataloader.dataset.pipeline": pipeline}
    before = frames_encoded(options)[1]
    Dim.gain = 64
    count, after = frames_encoded(options)
    assert count == 96 and after != before and after == frames_encoded({**options, "feature_cache": None})[1]

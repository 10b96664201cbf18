"""Timings that no command gives. Each runs in a process of its own: ``python -m ...probes NAME JSON``."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from mmaction.registry import DATASETS

from benchmarks.baseline import JpegEpisodes, time_baseline
from benchmarks.deploying import int8_accuracy, many_examples, phone_video
from benchmarks.event_speed import fitting
from benchmarks.events import altered_accuracy, joined_accuracy, recorded_accuracy
from benchmarks.loading import clip_times
from benchmarks.recognition import recognition
from sact_mm.engine import load_config
from sact_mm.engine.checkpoints import build_model
from sact_mm.utils.opencv import cv2


def _seconds(work: Callable[..., object], *args: Any) -> float:
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def loading(root: str, decoder: str | None, repeats: int) -> list[float]:
    """Time loading 5-way 5-shot training episodes on one core; with no decoder, by the baseline's loader."""
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    if decoder is None:
        episodes = iter(JpegEpisodes(root, 5, 5, train=True))
    else:
        cfg = load_config("sact_r50_ucf_5w5s", {"data.data_root": root, "data.decoder": decoder})
        episodes = iter(DATASETS.build(cfg.train_dataloader.dataset))
    return [_seconds(next, episodes) for _ in range(repeats + 1)][1:]


def trains(configs: list[str]) -> list[bool]:
    """Say of each config whether it has weights to train."""
    with torch.device("meta"):
        return [any(each.requires_grad for each in build_model(load_config(name)).parameters()) for name in configs]


PROBES: dict[str, Callable[..., object]] = {
    "baseline": time_baseline,
    "clip_times": clip_times,
    "altered_events": altered_accuracy,
    "fit_steps": fitting,
    "joined_events": joined_accuracy,
    "recorded_events": recorded_accuracy,
    "int8": int8_accuracy,
    "loading": loading,
    "many_examples": many_examples,
    "phone_video": phone_video,
    "recognition": recognition,
    "trains": trains,
}

if __name__ == "__main__":
    print(json.dumps(PROBES[sys.argv[1]](**json.loads(sys.argv[2]))))

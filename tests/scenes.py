"""Drawn footage of a figure before a wall, and a tiny model of the default's kind."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from sact_mm.utils.opencv import cv2

MOVES = {"right": (1, 0), "left": (-1, 0), "up": (0, -1), "down": (0, 1), "rest": (0, 0)}


def film(move, seed=0, scene=None, frames=10, size=(72, 96)):
    """A textured figure that crosses a smooth wall. The wall and its colours depend on ``scene``, or else the seed."""
    rng, place = (
        np.random.default_rng([list(MOVES).index(move), seed]),
        np.random.default_rng(seed if scene is None else scene),
    )
    wall = cv2.resize((place.integers(90, 210, 3) + place.integers(-25, 25, (5, 6, 3))).astype(np.uint8), size[::-1])
    figure = rng.integers(0, 70, (5, 3, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    centre, step = (
        np.array(size[::-1]) // 2 - (6, 10) + rng.integers(-5, 6, 2),
        rng.uniform(2, 3) * np.array(MOVES[move]),
    )
    clip = np.stack([wall] * frames)
    for at, frame in enumerate(clip):
        x, y = (centre + (at - frames / 2) * step).astype(int)
        frame[y : y + 20, x : x + 12] = figure
    return clip


def noisy(clip, deviation=2):
    return (clip + np.random.default_rng(0).normal(0, deviation, clip.shape)).round().clip(0, 255).astype(np.uint8)


def write_tiny_default(folder):
    """Write an X-CLIP with random weights, its tokenizer, and the default config made to fit them."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import XCLIPConfig, XCLIPModel

    sizes = {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
    words = {word: at for at, word in enumerate(["?", *MOVES, "person", "END"])}
    vision = {**sizes, **{f"mit_{name}": value for name, value in sizes.items()}, "image_size": 32, "patch_size": 8}
    config = XCLIPConfig(text_config={**sizes, "vocab_size": len(words)}, vision_config=vision, projection_dim=16)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        whole = XCLIPModel(config).eval()
    save_file(whole.state_dict(), weights := folder / "xclip.safetensors")
    tokenizer = Tokenizer(models.WordLevel(words, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A END", special_tokens=[("END", words["END"])])
    tokenizer.save(str(folder / "tokenizer.json"))
    (path := folder / "cues.py").write_text(f"""
_base_ = ["sact_mm::cues_xclip_custom_5w5s.py"]
precision = "float32"
backbone_settings = dict(width=16, depth=1, patch_size=8, text_width=16, pretrained={str(weights)!r})
model = dict(image_size=32, backbone=backbone_settings, head=dict(text_encoder={str(weights)!r}))
step_model = dict(backbone=None)
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=[dict(type="ReadAction", size=32)]))
""")
    return path, whole


def write_tiny_steps(folder):
    """Write the config of cues on DINOv2, with a tiny network in both of that one's places."""
    weights = str(Path(__file__).with_name("stored") / "format_2/backbone.safetensors")
    (path := folder / "steps.py").write_text(f"""
_base_ = ["sact_mm::cues_dinov2s_custom_5w5s.py"]
precision, feature_cache = "float32", None
tiny = dict(type="TinyConvNet", channels=[4, 8], pretrained={weights!r})
model = dict(image_size=32, backbone=tiny)
step_model = dict(image_size=32, backbone=tiny)
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=[dict(type="ReadAction", size=32)]))
""")
    return path

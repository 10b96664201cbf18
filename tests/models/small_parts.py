"""Heads, features and backbones that are small enough for any test."""

import inspect
import zlib
from unittest import mock

import torch
from mmaction.registry import MODELS

from sact_mm.models import Features
from sact_mm.models.features import map_tensors, take, tensors_of

VIT = {"type": "timm.vit_tiny_patch16_224", "depth": 2, "embed_dim": 12}
CONV = {"type": "TinyConvNet", "channels": [4, 6], "bn_frames": 8}
MM_VIT = {"embed_dims": 12, "num_layers": 1, "num_heads": 2, "feedforward_channels": 12}
DIM, FRAMES = 16, 4
CLASSES = ["ApplyEyeMakeup", "brush_hair", "Twisting [something]", "run", "sit"]
# Small widths, with every loss and the class names switched on.
OPTIONS = {"key_dim": 5, "value_dim": 7, "class_weight": 0.5, "text_encoder": "stand-in"}
# What a video backbone and ``ReadAction`` add to a clip's features.
EXTRAS = {"video": (DIM,), "flow": (2, 5), "outline": (2, 4), "course": (2, 3)}


def name_rows(names):
    """Stand in for a text encoder."""
    seeds = (torch.Generator().manual_seed(zlib.crc32(name.encode())) for name in names)
    return torch.stack([torch.randn(DIM, generator=seed) for seed in seeds]).double()


def perturbed(module):
    for weight in module.parameters():  # Gates at 0 and norms at 1 would hide mistakes.
        weight.data += 0.1 * torch.randn_like(weight)
    return module.double().eval()


def make(name, **options):
    cls = MODELS.get(name)
    known = {key: value for key, value in OPTIONS.items() if key in inspect.signature(cls).parameters}
    with mock.patch("sact_mm.models.layers.BLOCK_WIDTH", 12):
        head = cls(DIM, FRAMES, **{**known, **options})
    head.set_training_classes(CLASSES)
    head.embed_names = name_rows
    return perturbed(head)


def features(count, side=3):
    extras = {name: torch.randn(count, *shape) for name, shape in EXTRAS.items()}
    clips = Features(torch.randn(count, FRAMES, side, side, DIM), torch.randn(count, FRAMES, DIM), extras)
    return map_tensors(torch.Tensor.double, clips)


def named(head, support, labels, names=CLASSES):
    dtype = tensors_of(support)[0].dtype
    return head.with_names(support, labels, name_rows(names).to(dtype)) if head.uses_names else support


def episode(head, clips, labels):
    """Return the arguments of ``match``. The support clips come first."""
    embeddings = head.embed(clips)
    return take(embeddings, slice(len(labels), None)), named(head, take(embeddings, slice(len(labels))), labels), labels

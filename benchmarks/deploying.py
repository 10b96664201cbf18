"""What a clip costs in ``classify``, with a saved and with an exported classifier, and what int8 costs in accuracy."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import Rows, probe, run_module
from sact_mm.datasets.prepare.demo import write_video
from sact_mm.video import find_classes, iter_frames

MODELS = {"DINOv2 and motion ridge": ["--model", "ridge_dinov2s_custom_5w5s"], "default": []}
PHONES = {"1080p": (1920, 1080), "4K": (3840, 2160)}
PHONE_FRAMES = 150


def _phone_frames(path: Path, size: tuple[int, int]) -> Iterator[np.ndarray]:
    """Yield a clip at another size, over and over."""
    while True:
        yield from (frame.pixels(size=(size[0], size[1])) for frame in iter_frames(path))


def phone_video(source: str, size: tuple[int, int], out: str) -> None:
    """Write a clip as a phone would. The encoder's memory must not count towards the benchmark's own."""
    write_video(Path(out), islice(_phone_frames(Path(source), size), PHONE_FRAMES), codec="libx264", rate=30)


def timings(rows: Rows, root: Path, scratch: Path, repeats: int = 3, count: int = 12) -> None:
    """Time whole commands. A clip's time is what each of ``count`` more clips adds to a command."""
    classes = find_classes(root)
    for name, paths in islice(classes.items(), 2):
        (folder := scratch / "examples" / name).mkdir(parents=True)
        for path in paths[:3]:
            (folder / path.name).symlink_to(path.absolute())
    paths = [path for paths in classes.values() for path in paths]
    kinds = {"a clip": paths[:: max(1, len(paths) // count)][:count]}
    for name, size in PHONES.items():
        probe("phone_video", source=paths[0], size=size, out=(video := scratch / f"{name}.mp4"))
        kinds[f"5 s of {name}"] = [video] * max(1, count // 4)

    def sact(*args: object) -> Any:
        return run_module("sact_mm", *args, env={"SACT_CACHE": str(scratch / "cache")})

    files = {name: scratch / f"{at}.safetensors" for at, name in enumerate(MODELS)}
    for name, options in MODELS.items():
        sact("classify", scratch / "examples", *options, "--save", files[name])
    files["exported"] = scratch / "exported.onnx"
    run = sact("export", files["default"], "--out", files["exported"], "--precision", "int8")
    rows.add("export: the command", "s", [run.seconds], run)
    rows.add("export: the file", "MB", [files["exported"].stat().st_size / 1e6])

    first: dict[str, float] = {}
    slowest: dict[str, float] = {}
    for name, file in files.items():
        runs = [sact("classify", file, paths[0]) for _ in range(repeats)]
        first[name] = rows.add(
            f"{name}: the first answer", "s", [each.seconds for each in runs], runs[-1], first.get("default")
        )
        for kind, videos in kinds.items():
            runs = [sact("classify", file, paths[0], *videos) for _ in range(repeats)]
            added = [(each.seconds - first[name]) / len(videos) for each in runs]
            slowest.setdefault(
                kind, rows.add(f"{name}: {kind}, with decoding", "s", added, runs[-1], slowest.get(kind))
            )


def int8_accuracy(root: str, pattern: str | None, scratch: str, draws: int = 24) -> dict[str, list[float]]:
    """Return the accuracy in percent when the saved classifier embeds the queries, and when the int8 file does."""
    from benchmarks.recognition import SHOTS, Clips, answers, by_class, embed
    from sact_mm.apis import FewShotInferencer, load_classifier
    from sact_mm.classify import onnx_writer

    clips, classifier, file = Clips(Path(root), pattern), FewShotInferencer(device="cpu"), Path(scratch, "int8.onnx")
    sources = [(path, None) for path in clips.paths]
    exact = embed(classifier, sources, "Embedding")
    clips.teach(classifier, exact, clips.draw(1, 0)[0])
    onnx_writer.export(classifier, file, "int8")
    # The head in the file is exact, so one file's embeddings serve every draw.
    rough = onnx_writer.embed_with(load_classifier(file, show_progress=True), sources, exact.embeddings)
    figures: dict[str, list[float]] = {}
    for shot, seed in np.ndindex(len(SHOTS), draws):
        examples, queries = clips.draw(SHOTS[shot], seed)
        clips.teach(classifier, exact, examples)
        for name, side in {"saved": exact, "int8": exact._replace(embeddings=rough)}.items():
            given, _, known = answers(classifier, side, queries)
            truth = clips.labels[queries]
            figures.setdefault(f"{SHOTS[shot]}-shot, accuracy, {name}", []).append(by_class(given == truth, truth))
            figures.setdefault(f"{SHOTS[shot]}-shot, keep their label, {name}", []).append(known.mean())
    return {name: [100 * float(np.mean(values))] for name, values in figures.items()}


def many_examples(way: int = 100, shot: int = 50) -> dict[str, list[float]]:
    """Return the seconds to fit and check random embeddings of the default model's size, and then to score a clip."""
    import torch

    from sact_mm.apis import FewShotInferencer
    from sact_mm.classify.clips.classifier import describe
    from sact_mm.models.features import map_tensors

    classifier, rng = FewShotInferencer(), np.random.default_rng(0)
    clip = classifier.clips.read(rng.integers(0, 256, (8, 64, 64, 3), np.uint8))
    one, labels = classifier.clips.embedder.embed([clip]), torch.arange(way * shot) // shot

    def many(each: Any) -> Any:
        rows = torch.randn(way, *each.shape[1:])[labels] + 4 * torch.randn(len(labels), *each.shape[1:])
        return torch.nn.functional.normalize(rows, dim=-1).to(each.device)

    examples = []
    for at, label in enumerate(labels.tolist()):
        views = list(rng.integers(0, 256, (2, 3, 4, 3), np.uint8).repeat(16, 1).repeat(16, 2))
        examples.append(replace(describe({**clip, "views": views}, str(at)), name=str(at), label=f"class {label}"))
    embeddings, start = map_tensors(many, one), time.perf_counter()
    classifier.clips.set_examples(examples, embeddings)
    fitted = time.perf_counter()
    for _ in range(10):
        classifier.clips.score_embeddings(one)
    return {"fit and check": [fitted - start], "score a clip": [(time.perf_counter() - fitted) / 10]}

"""Writing a fitted classifier as one ONNX file: its backbone, head, temperature and bars."""

import base64
import copy
import json
import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import torch
from mmaction.registry import TRANSFORMS
from onnxruntime.quantization import QuantType, quantize_dynamic
from safetensors.numpy import save
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from sact_mm.classify.clips import fitting
from sact_mm.classify.inferencer import FewShotInferencer
from sact_mm.classify.onnx_classifier import FORMAT, KEY, STEP_ARRAYS, STEP_BACKBONE, ExportedClassifier
from sact_mm.classify.runtime import checksum
from sact_mm.classify.step_backbone import StepBackbone
from sact_mm.errors import UserError
from sact_mm.models.features import Embedding, map_tensors, tensors_of
from sact_mm.motion import MOTION_VERSION
from sact_mm.utils.files import atomic_path, check_writable
from sact_mm.utils.parallel import map_ahead
from sact_mm.utils.parts import part_settings
from sact_mm.utils.progress import progress
from sact_mm.video import Source

OUTPUTS = ["scores", "familiarity", "clip_embedding"]
OPSET = 18
# One file holds at most this many bytes.
LARGEST = 2**31 - 2**24
MOST_CHECKED = 100
# int8 may lose this many points of accuracy on the examples, or one example, and move their scores this far.
MOST_LOST, MOST_MOVED = 1.5, 0.05
Precision = Literal["auto", "int8", "float32"]


def check_target(path: str | Path) -> None:
    """Refuse a path that cannot be written, or that holds anything but an exported classifier."""
    if Path(path).suffix.lower() != ".onnx":
        raise UserError(f"An exported classifier's name must end in .onnx; got {path}.")
    check_writable(path)
    if Path(path).is_file() and Path(path).stat().st_size and KEY.encode() not in Path(path).read_bytes():
        raise UserError(f"{path} exists and is not an exported classifier, so it is not replaced. Choose another name.")


def _reading(classifier: FewShotInferencer) -> dict[str, Any]:
    """Describe the pipeline, if it is one that runs without OpenMMLab."""
    first, *rest = (part_settings(TRANSFORMS, "pipeline", step) for step in classifier.clips.embedder.steps)
    size = classifier.clips.embedder.model.image_size
    if all(step == part_settings(TRANSFORMS, "pipeline", {"type": "Squash", "size": size}) for step in rest):
        if first["type"] == "ReadAction" and first["size"] == size:
            return first
        if first["type"] == "ReadClip" and not first.pop("jitter"):
            return {**first, "size": size}
    steps = ", ".join(step["type"] for step in (first, *rest))
    raise UserError(f"Only a test pipeline of ReadAction, or of ReadClip and a centre crop, exports; got {steps}.")


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the advice that the exporter and the quantiser give to developers."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def _trace(classifier: FewShotInferencer) -> tuple[onnx.ModelProto, list[str]]:
    """Record the model on one clip, and name the nodes in which its backbone multiplies by a weight."""
    clip = classifier.clips.read(np.random.default_rng(0).integers(0, 256, (8, 64, 64, 3), np.uint8))
    inputs = {"frames": np.stack(clip["imgs"]), **clip["extras"]}
    arguments = tuple(torch.from_numpy(each)[None] for each in inputs.values())

    def run(frames: Tensor, *extras: Tensor) -> tuple[Tensor, ...]:
        features = classifier.clips.embedder.model.features(frames)
        embedding = classifier.clips.embedder.model.embed_features(
            features.with_extras(dict(zip(clip["extras"], extras, strict=True)))
        )
        flat = torch.cat([each.reshape(1, -1).float() for each in tensors_of(embedding)], 1)
        return *classifier.clips.fitted(embedding), flat, *(each.clone() for each in tensors_of(features))

    try:
        with torch.no_grad():
            # A run on real tensors settles each branch that a head takes on its examples, which are constants here.
            steps = make_fx(run, pre_dispatch=True, _error_on_data_dependent_ops=False)(*arguments)
            steps.graph.eliminate_dead_code()
            steps.recompile()
            names: dict[str, Any] = {"input_names": list(inputs), "output_names": OUTPUTS}
            program = torch.onnx.export(
                steps.eval(), arguments, opset_version=OPSET, dynamo=True, verbose=False, **names
            )
    except RuntimeError as error:
        raise UserError(f"This model cannot be put as ONNX: {str(error.__cause__ or error).splitlines()[0]}") from error
    assert program is not None
    model = program.model_proto
    products = _weight_products(model, model.graph.output[len(OUTPUTS) :])
    del model.graph.output[len(OUTPUTS) :]
    return model, products


def _weight_products(model: onnx.ModelProto, outputs: Sequence[Any]) -> list[str]:
    """Name the nodes that multiply by a weight on the way to some outputs, and strip the exporter's notes."""
    graph, products = model.graph, []
    needed, weights = {each.name for each in outputs}, {each.name for each in graph.initializer}
    for node in reversed(graph.node):
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
        if needed.intersection(node.output):
            needed.update(node.input)
            if node.op_type == "MatMul" and node.input[1] in weights:
                products.append(node.name)
            elif node.op_type == "Gemm" and node.input[1] in weights:
                products.append(f"{node.name}_MatMul")  # As the quantiser rewrites it.
    del graph.value_info[:], graph.metadata_props[:]
    return products


def _quantised(model: onnx.ModelProto, nodes: list[str], scratch: Path) -> onnx.ModelProto:
    # Seven bits, since CPUs without VNNI overflow on eight.
    options: dict[str, Any] = {"per_channel": True, "reduce_range": True, "weight_type": QuantType.QInt8}
    quantize_dynamic(copy.deepcopy(model), scratch, ["MatMul"], nodes_to_quantize=nodes, **options)
    return onnx.load(scratch)


class _StepGraph(torch.nn.Module):
    """What ``StepBackbone`` computes, as a module to export."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        patches, pooled = self.encoder.encode(images[None])
        return patches[0], pooled[0]


def _step_graph(backbone: StepBackbone, int8: bool, scratch: Path) -> bytes:
    """Return the graph of the step features' backbone, for any number of images."""
    images = torch.zeros(4, backbone.image_size, backbone.image_size, 3, dtype=torch.uint8)
    options: dict[str, Any] = {"input_names": ["images"], "dynamic_shapes": [{0: "image"}], "opset_version": OPSET}
    program = torch.onnx.export(_StepGraph(backbone.encoder).eval(), (images,), dynamo=True, verbose=False, **options)
    assert program is not None
    model = program.model_proto
    nodes = _weight_products(model, model.graph.output)
    return (_quantised(model, nodes, scratch) if int8 and nodes else model).SerializeToString()


def _write(model: onnx.ModelProto, description: dict[str, Any], parts: dict[str, bytes], path: str | Path) -> None:
    texts = {key: base64.b64encode(part).decode() for key, part in parts.items()}
    onnx.helper.set_model_props(model, {"sact_mm.checksum": checksum.BLANK, KEY: json.dumps(description), **texts})
    with atomic_path(path) as partial:
        onnx.save(model, partial, "protobuf")
        checksum.seal(partial)


def embed_with(
    exported: ExportedClassifier, sources: Sequence[tuple[Source, float | None]], like: Embedding
) -> Embedding:
    """Embed clips, given with their frame rates, by an exported file. The result has the parts of ``like``."""
    read = map_ahead(lambda each: exported.clips.read(*each), sources, 2)
    clips = progress(read, "Checking int8", total=len(sources), unit="clip", disable=not exported.show_progress)
    flat = torch.from_numpy(np.concatenate([exported.clips.score([clip])[0].embedding for clip in clips]))
    parts = iter(flat.split([each[0].numel() for each in tensors_of(like)], 1))
    return map_tensors(lambda each: next(parts).reshape(-1, *each.shape[1:]).to(each.dtype), like)


def _compare(classifier: FewShotInferencer, exported: ExportedClassifier) -> dict[str, Any] | None:
    """Measure the examples that are at hand, each left out, as the model and as the file embed them."""
    sources, support = classifier.clips.sources_at_hand(MOST_CHECKED), classifier.clips.support
    chosen = [at for at, each in enumerate(classifier.examples) if each.name in sources]
    chosen = chosen[:: -(-len(chosen) // MOST_CHECKED) or 1]
    if not chosen:
        return None

    exported.show_progress = classifier.show_progress
    embeddings = embed_with(exported, [sources[classifier.examples[at].name] for at in chosen], support.embeddings)
    replaced = map_tensors(
        lambda old, new: old.index_copy(0, torch.tensor(chosen), new), support.embeddings, embeddings
    )
    sides = support.embeddings, replaced
    with torch.no_grad():
        exact, rough = (classifier.clips.fitted(side)[0].numpy()[chosen] for side in sides)
        logits = [fitting.held_out(classifier.clips.fitted.head, support, side)[0][chosen] for side in sides]
    scored = ~np.isnan(logits[0][:, 0]) & (len(classifier.classes) > 1)
    right = [int((each[scored].argmax(1) == support.labels[chosen][scored]).sum()) for each in logits]
    moved = float(np.abs(exact - rough).max(1).mean())
    holds = right[0] - right[1] <= max(1, MOST_LOST / 100 * scored.sum()) and moved <= MOST_MOVED
    return {"examples": len(chosen), "left_out": int(scored.sum()), "right": right, "moved": moved, "holds": holds}


def export(classifier: FewShotInferencer, path: str | Path, precision: Precision = "auto") -> dict[str, Any]:
    """Write a classifier that is on the CPU, and return the ``precision`` that it got and the ``check`` of int8.

    Args:
        precision: ``auto`` is int8, unless that loses accuracy on the examples that are at hand.
    """
    classifier.require_examples()
    check_target(path)
    model = classifier.clips.embedder.model
    if precision not in ("auto", "int8", "float32"):
        raise UserError(f"The precision must be auto, int8 or float32; got {precision!r}.")
    if model.device.type != "cpu":
        raise UserError("To export a classifier, open it with device='cpu'.")
    if sum(each.nbytes for each in (*model.parameters(), *tensors_of(classifier.clips.fitted.state))) > LARGEST:
        raise UserError("The model and what it keeps of the examples exceed 2 GB, the limit of one ONNX file.")
    description: dict[str, Any] = {
        "format": FORMAT,
        "motion_version": MOTION_VERSION,
        "reading": _reading(classifier),
        "classes": classifier.classes,
        "background": classifier.background,
        "rejects": classifier.clips.rejects,
        "settings": asdict(classifier.clips.fitted.settings),
        "examples": [asdict(replace(each, sketch=None, scene=None)) for each in classifier.examples],
        "check": classifier.clips.check,
        **classifier.search_settings(),
    }
    with tempfile.TemporaryDirectory() as folder, _quiet():
        rough, check = Path(folder, "int8.onnx"), None
        (graph, nodes), chosen = _trace(classifier), "float32"
        if precision != "float32" and nodes:
            _write(small := _quantised(graph, nodes, rough), description, {}, rough)
            check = _compare(classifier, ExportedClassifier(rough))
            if precision == "int8" or check is None or check["holds"]:
                graph, chosen = small, "int8"
        parts = {}
        if events := classifier.events:
            description["step_model"], arrays = events.model.stored()
            description["step_check"] = events.check
            parts[STEP_ARRAYS] = save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
            if events.backbone.encoder is not None:
                parts[STEP_BACKBONE] = _step_graph(events.backbone, chosen == "int8", rough)
        _write(graph, {**description, "precision": chosen}, parts, path)
    return {"precision": chosen, "check": check}


def describe_export(result: dict[str, Any], path: str | Path) -> list[str]:
    """Put the result of ``export`` in sentences."""
    lines, check = [f"Wrote {path}: {result['precision']}, {Path(path).stat().st_size / 1e6:.0f} MB."], result["check"]
    if check is None:
        if result["precision"] == "int8":
            lines.append("The examples are not at hand, so int8 was not checked.")
        return lines
    lines.append(f"int8 moves the scores of {check['examples']} examples by {check['moved']:.3f} on average.")
    if check["left_out"]:
        lines.append(
            "Of {2} that are left out, {0} are right in float32 and {1} in int8.".format(
                *check["right"], check["left_out"]
            )
        )
    if not check["holds"]:
        lines.append("That is too much of a loss: float32 is the safer choice.")
    return lines

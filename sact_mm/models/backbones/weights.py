"""Finding pretrained weights, and loading them whole or not at all."""

import pickle
import re
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sact_mm.errors import UserError

CLASSIFIER = re.compile(r"(fc|fc_norm|head|head_dist|classifier|cls_head)\.")
FILE_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors", ".tar")


def read_tensors(path: str | Path) -> dict[str, Any]:
    """Read a safetensors or torch file without running any code from it."""
    if not Path(path).is_file():
        raise UserError(f"The weights file {path} does not exist.")
    try:
        if str(path).endswith(".safetensors"):
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, OSError) as error:
        raise UserError(f"{path} is damaged, or is not a file of plain weights.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} holds a {type(content).__name__}, not named weights.")
    return content


def fetch_weights(source: str) -> Path:
    """Return the local file for a path, a URL or a Hugging Face name, downloading it once if need be."""
    is_url = "://" in source
    if not is_url and (source.endswith(FILE_SUFFIXES) or not re.fullmatch(r"[\w-]+/[\w.-]+", source)):
        return Path(source).expanduser()
    try:
        return _from_url(source) if is_url else _from_hub(source)
    except Exception as error:  # The HTTP clients' errors share no base class.
        raise UserError(
            f"The weights {source} are not on this machine, and downloading them failed ({type(error).__name__}). "
            "Run `sact download_weights CONFIG` where there is a network and the same HF_HOME and TORCH_HOME, "
            "or set model.backbone.pretrained to a local file."
        ) from error


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, "model.safetensors")
    return Path(cached if isinstance(cached, str) else hf_hub_download(name, "model.safetensors"))


def _from_url(url: str) -> Path:
    if url.startswith("torchvision://"):
        from mmengine.runner.checkpoint import get_torchvision_models

        url = get_torchvision_models()[url.removeprefix("torchvision://")]
    path = Path(torch.hub.get_dir(), "checkpoints", Path(url).name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path))
    return path


def _for_network(state: dict[str, Any], network: nn.Module, prefix: str) -> dict[str, Tensor]:
    """Rename a file's weights as ``network`` names them."""
    for wrapper in ("state_dict", "model"):
        state = state.get(wrapper, state)
    for start in ("module.", prefix, "network."):
        if any(name.startswith(start) for name in state):
            state = {name.removeprefix(start): value for name, value in state.items() if name.startswith(start)}
    module = sys.modules[type(network).__module__]
    if module.__name__.startswith("timm.") and hasattr(module, "checkpoint_filter_fn"):
        return module.checkpoint_filter_fn(state, network)  # It also resizes position embeddings.
    if module.__name__.startswith("mmaction.") and "bn1.weight" in state:
        # MMAction2's ResNet joins each of torchvision's convolutions with its BatchNorm.
        rules = [(r"conv(\d)\.", r"conv\1.conv."), (r"bn(\d)\.", r"conv\1.bn.")]
        for old, new in [*rules, (r"downsample\.0", "downsample.conv"), (r"downsample\.1", "downsample.bn")]:
            state = {re.sub(old, new, name): value for name, value in state.items()}
    return state


def _some(names: list[str], what: str) -> list[str]:
    return [f"{len(names)} {what}, such as {names[0]}"] if names else []


def load_whole(module: nn.Module, state: dict[str, Tensor], failure: str) -> None:
    """Load weights, or raise ``failure`` with what is missing, left over or of another shape."""
    try:
        missing, unused = module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise UserError(f"{failure}: {str(error).splitlines()[1].strip()}") from error
    unused = [name for name in unused if not CLASSIFIER.match(name)]
    if problems := _some(missing, "tensors are missing") + _some(unused, "tensors have no place"):
        raise UserError(f"{failure}: {'; '.join(problems)}.")


def load_pretrained(network: nn.Module, source: str, prefix: str) -> None:
    """Fill a backbone from a path, a URL or a Hugging Face name. Only a classifier may be left over."""
    state = _for_network(read_tensors(fetch_weights(source)), network, prefix)
    load_whole(network, state, f"The weights {source} do not fit model.backbone")

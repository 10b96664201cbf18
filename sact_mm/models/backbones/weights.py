"""Finding pretrained weights, and loading them whole or not at all."""

import pickle
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError
from mmengine.runner.checkpoint import get_torchvision_models
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models import load_state_dict_from_hf
from torch import Tensor, nn

from sact_mm.compat import hub_offline
from sact_mm.errors import UserError
from sact_mm.models.backbones.openmmlab import STAND_INS, config_statistics
from sact_mm.models.backbones.tuning import is_named
from sact_mm.utils.code import package_of

CLASSIFIERS = ("fc", "fc_norm", "head", "head_dist", "classifier", "cls_head")
FILE_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors", ".tar")
# timm prefers the safetensors twin of each. Its settings for OpenAI's CLIP do not name the second.
HUB_FILES = ("pytorch_model.bin", "open_clip_pytorch_model.bin")
Loaded = TypeVar("Loaded")


def read_tensors(path: str | Path) -> dict[str, Any]:
    """Read a safetensors or torch file without running any code from it."""
    if not Path(path).is_file():
        raise UserError(f"The weights file {path} does not exist.")
    try:
        if str(path).endswith(".safetensors"):
            return load_file(path)
        with torch.serialization.safe_globals(STAND_INS):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, OSError) as error:
        raise UserError(f"{path} is damaged, or is not a file of plain weights.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} holds a {type(content).__name__}, not named weights.")
    return content


def pop_init_cfg(options: dict[str, Any], pretrained: str | bool | None) -> tuple[str | bool | None, str]:
    """Take a ``Pretrained`` entry out of MMEngine's ``init_cfg``. Return the weights, and the prefix of their keys."""
    init_cfg = options.get("init_cfg") or []
    for init in [init_cfg] if isinstance(init_cfg, dict) else init_cfg:
        if init["type"] == "Pretrained":
            del options["init_cfg"]
            return init["checkpoint"], init.get("prefix", "backbone").rstrip(".") + "."
    return pretrained, "backbone."


def named_source(network: nn.Module, kind: str, pretrained: str | bool | None) -> str | None:
    """Resolve the ``pretrained`` setting to a path, a URL or a Hugging Face name."""
    if pretrained is True or (pretrained is None and kind.startswith("timm.") and kind.count(".") > 1):
        known = getattr(network, "pretrained_cfg", {})
        pretrained = known.get("hf_hub_id") or known.get("url")
        if not pretrained:
            raise UserError(f"model.backbone.pretrained: no weights are known for {kind}. Give a file or a URL.")
    return str(pretrained) if pretrained else None


@contextmanager
def _downloading(source: str) -> Iterator[None]:
    """Say why a download failed."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The HTTP clients' errors share no base class.
        answer = next((each for each in (error, error.__cause__) if isinstance(each, HfHubHTTPError)), None)
        if answer is not None and answer.response.status_code in (401, 403, 404):
            raise UserError(
                f"Hugging Face has no weights at {source}, or none that you may read (HTTP "
                f"{answer.response.status_code}). Check the name, or set model.backbone.pretrained to a local file."
            ) from error
        raise UserError(
            f"The weights {source} are not on this machine, and downloading them failed ({type(error).__name__}). "
            "Run `sact download_weights CONFIG` where there is a network and the same HF_HOME and TORCH_HOME, "
            "or set model.backbone.pretrained to a local file."
        ) from error


def _from_hub(source: str, load: Callable[[str, str], Loaded], filenames: Sequence[str]) -> Loaded:
    """Load the first of some files that a repository has. The network is asked only if the cache has none."""
    for filename in filenames:
        with suppress(EntryNotFoundError), hub_offline():
            return load(source, filename)
    with _downloading(source):
        for filename in filenames[:-1]:
            with suppress(EntryNotFoundError):
                return load(source, filename)
        return load(source, filenames[-1])


def _is_hub_name(source: str) -> bool:
    return bool(re.fullmatch(r"[\w-]+/[\w.@-]+", source)) and not source.endswith(FILE_SUFFIXES)


def fetch_weights(source: str, filename: str = "model.safetensors") -> Path:
    """Return the local file for a path, a URL or a file of a Hugging Face repository, downloading it once."""
    if _is_hub_name(source):
        return Path(_from_hub(source, hf_hub_download, [filename]))
    if "://" not in source:
        return Path(source).expanduser()
    with _downloading(source):
        if source.startswith("torchvision://"):
            source = get_torchvision_models()[source.removeprefix("torchvision://")]
        path = Path(torch.hub.get_dir(), "checkpoints", Path(source).name)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(source, str(path))
        return path


def read_weights(source: str, filename: str | None = None) -> dict[str, Any]:
    """Read the weights at a path, a URL or a Hugging Face name."""
    if not _is_hub_name(source):
        return read_tensors(fetch_weights(source))
    return _from_hub(source, partial(load_state_dict_from_hf, weights_only=True), [filename] if filename else HUB_FILES)


def _for_network(state: dict[str, Any], network: nn.Module, prefix: str) -> dict[str, Tensor]:
    """Rename a file's weights as ``network`` names them."""
    for wrapper in ("state_dict", "model"):
        state = state.get(wrapper, state)
    for start in ("module.", prefix, "network."):
        if any(name.startswith(start) for name in state):
            state = {name.removeprefix(start): value for name, value in state.items() if name.startswith(start)}
    libraries = {package_of(base): base for base in reversed(type(network).__mro__)}
    if "timm" in libraries and hasattr(module := sys.modules[libraries["timm"].__module__], "checkpoint_filter_fn"):
        return module.checkpoint_filter_fn(state, network)  # It also resizes position embeddings.
    return _for_mmaction(state, network) if "mmaction" in libraries and "bn1.weight" in state else state


def _for_mmaction(state: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Fit an image ResNet's weights to one of MMAction2's, as MMAction2 would for TSM and I3D."""
    rules = [(r"conv(\d)\.", r"conv\1.conv."), (r"bn(\d)\.", r"conv\1.bn.")]
    for old, new in [*rules, (r"downsample\.0", "downsample.conv"), (r"downsample\.1", "downsample.bn")]:
        state = {re.sub(old, new, name): value for name, value in state.items()}
    for name, own in network.state_dict().items():
        if (unshifted := name.replace(".net.", ".")) in state:  # TSM wraps the layers before which it shifts.
            value = state.pop(unshifted)
            inflate = value.ndim == 4 and own.ndim == 5
            state[name] = value[:, :, None].repeat(1, 1, own.shape[2], 1, 1) / own.shape[2] if inflate else value
    return state


def _some(names: list[str], what: str) -> list[str]:
    return [f"{len(names)} {what}, such as {names[0]}"] if names else []


def load_whole(
    module: nn.Module, state: dict[str, Tensor], failure: str, *, spare: Sequence[str] = (), added: Sequence[str] = ()
) -> None:
    """Load weights, or raise ``failure`` with what is missing, left over or of another shape.

    Args:
        spare: Patterns for tensors that may be left over.
        added: Patterns for tensors that may be missing.
    """
    try:
        missing, unused = module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise UserError(f"{failure}: {str(error).splitlines()[1].strip()}") from error
    missing = [name for name in missing if not is_named(name, added)]
    unused = [name for name in unused if not is_named(name, spare)]
    if problems := _some(missing, "tensors are missing") + _some(unused, "tensors have no place"):
        raise UserError(f"{failure}: {'; '.join(problems)}.")


def load_pretrained(network: Any, source: str, prefix: str, added: Sequence[str]) -> dict[str, Any]:
    """Fill a backbone from a path, a URL or a Hugging Face name. Only a classifier may be left over.

    Returns:
        All that the file holds; nothing if the network reads it itself.
    """
    if package_of(getattr(network, "load_pretrained", None)) not in ("", "timm"):  # timm's reads JAX files.
        network.load_pretrained(source)
        return {}
    known = getattr(network, "pretrained_cfg", {})
    filename = known.get("hf_hub_filename") if source == known.get("hf_hub_id") else None
    content = read_weights(source, filename)
    failure = f"The weights {source} do not fit model.backbone (name modules of your own in model.backbone.added)"
    load_whole(network, _for_network(content, network, prefix), failure, spare=CLASSIFIERS, added=added)
    return content


def own_meta(content: dict[str, Any]) -> dict[str, Any] | None:
    """Return the ``meta`` of a file of weights, if it is a checkpoint of this project's."""
    meta = content.get("meta")
    return meta if isinstance(meta, dict) and {"format", "model"} <= meta.keys() else None


def trained_statistics(content: dict[str, Any], source: str) -> dict[str, list[float]]:
    """Return the pixel ``mean`` and ``std`` with which a checkpoint was trained; nothing if it does not say."""
    if own_meta(content):
        return {name: content["state_dict"][f"backbone.{name}"].tolist() for name in ("mean", "std")}
    if not isinstance(content.get("meta"), dict):
        return {}
    try:
        return config_statistics(content["meta"])
    except (SyntaxError, ValueError) as error:
        raise UserError(
            f"The pixel statistics in the config within {source} cannot be read. Set model.backbone.mean and std."
        ) from error

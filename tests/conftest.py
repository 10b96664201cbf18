import os

# Two test processes share two cores, and bit-for-bit comparisons need one thread count.
os.environ["OMP_NUM_THREADS"] = "1"

from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests import helpers

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# A process's first backward pass starts a thread for each device, after which no forked child can train. Fake CUDA
# tensors make torch count a device, so that pass must come before any test makes them.
if not torch.cuda.is_available():
    torch.ones(1, requires_grad=True).backward()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        (pytest.fail if os.environ.get("FAIL_WITHOUT_CUDA") else pytest.skip)("needs CUDA")


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """Keep each test off the network, the user's cache and data, and, unless it is marked, the GPU."""
    monkeypatch.setenv("SACT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("SACT_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    if torch.cuda.is_available() and not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    torch.manual_seed(0)
    yield
    while helpers.REGISTERED:
        registry, name = helpers.REGISTERED.pop()
        registry.module_dict.pop(name, None)


@pytest.fixture(scope="session")
def demo_root(tmp_path_factory):
    from sact_mm.datasets.prepare import prepare_data

    root = tmp_path_factory.mktemp("demo")
    prepare_data("demo", None, root / "demo")
    return root


@pytest.fixture
def demo_data(isolated, demo_root):
    """The demo data set, where the shipped config looks for it."""
    Path("data").symlink_to(demo_root)


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Nine classes of four clips, a folder per class, with class lists beside them."""
    return helpers.draw_classes(tmp_path_factory.mktemp("source") / "videos")


@pytest.fixture(scope="session")
def data(videos, tmp_path_factory):
    from sact_mm.datasets.prepare import prepare_data

    out = tmp_path_factory.mktemp("data") / "custom"
    prepare_data("custom", videos, out, classes=videos.parent, short_side=helpers.SIDE, group_pattern=r"^take\d")
    return out


@pytest.fixture(scope="session")
def config(data, tmp_path_factory):
    """The path of a small config that crops, flips and drops out, so that every source of randomness is in play."""
    return helpers.write_config(tmp_path_factory.mktemp("config") / "small.py", data)


@pytest.fixture
def cfg(config):
    from sact_mm.engine import load_config

    return load_config(config)


@pytest.fixture(scope="session")
def trained(config, tmp_path_factory):
    """The work directory of an uninterrupted run of that config."""
    work_dir = tmp_path_factory.mktemp("trained")
    assert helpers.tool("train", config, "--work-dir", work_dir, "--device", "cpu") == 0
    return work_dir


@pytest.fixture(scope="session")
def frozen_config(data, tmp_path_factory):
    """A config that needs no training: a small frozen backbone with weights from a file, and the ridge head."""
    return helpers.write_frozen_config(tmp_path_factory.mktemp("frozen"), data)


@pytest.fixture(scope="session")
def steps_config(tmp_path_factory):
    """The default config with tiny backbones, which finds events with a step model. It keeps no cache."""
    from tests.scenes import write_tiny_steps

    return write_tiny_steps(tmp_path_factory.mktemp("steps"))

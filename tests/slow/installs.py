"""Each way of installing, used outside the checkout. Run by `make test-installs`; it needs the network.

The git URL installs the last commit. SACT_PYTHONS may list other interpreters, separated by spaces.
"""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.helpers import ROOT, run

USER_CONFIG = """
_base_ = ["sact_mm::sact_tiny_demo_5w5s.py"]
model = dict(backbone=dict(_delete_=True, type="timm.resnet10t"))
"""
PIP = ("venv/bin/python", "-m", "pip", "install", "--no-compile")


@pytest.fixture(autouse=True)
def online(isolated, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    yield
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)


def use(package_below):
    def call(*command):
        return run(*command, env={"PATH": f"{Path('venv/bin').absolute()}:/usr/bin:/bin"}, timeout=900)

    assert call("python", "-c", "import sact_mm; print(sact_mm.__file__)").stdout.startswith(str(package_below))
    call("sact", "prepare_data", "demo", "--out", "data/demo")
    call("python", "-m", "mim", "train", "sact_mm", "sact_tiny_demo_5w5s.py", "--episodes", 4, "--work-dir", "run")
    Path("mine.py").write_text(USER_CONFIG)
    assert call("sact", "train", "mine.py", "--episodes", 1, "--no-validate").stderr == ""
    for name in ("grow", "left"):
        Path("examples", name).mkdir(parents=True)
        shutil.copy(f"data/demo/videos/{name}/00.mp4", f"examples/{name}")
    outputs = ["--json", "out.json", "--report", "out.html"]
    call("python", "-m", "mim", "run", "sact_mm", "classify", "examples", "examples/left", *outputs)
    assert json.loads(Path("out.json").read_text())[0]["pred_class"] == "left" and Path("run/best.pth").exists()


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git", "editable"])
def test_each_kind_of_package(kind, tmp_path):
    run("git", "clone", ROOT, "source")
    if kind in ("wheel", "sdist"):
        run(sys.executable, "-m", "build", "source", f"--{kind}", "--outdir", "dist")
    built = list(Path("dist").glob("*"))
    run(sys.executable, "-m", "venv", "venv")
    run(*PIP, "--no-deps", *{"git": [f"git+{ROOT.as_uri()}"], "editable": ["-e", "./source"]}.get(kind, built))
    run("venv/bin/python", "-m", "pip", "uninstall", "-y", "setuptools")
    # The dependencies, 6 GB, are borrowed. The next test installs them afresh.
    next(Path("venv/lib").glob("*/site-packages")).joinpath("zz.pth").write_text(sysconfig.get_path("purelib"))
    if kind != "editable":
        shutil.rmtree("source")
    use(tmp_path / ("source" if kind == "editable" else "venv"))


@pytest.mark.parametrize("python", os.environ.get("SACT_PYTHONS", sys.executable).split())
def test_a_new_environment(python, tmp_path):
    run(python, "-m", "venv", "venv")
    oldest = "3.10" in run(python, "--version").stdout
    run(*PIP, f"git+{ROOT.as_uri()}", *["torch==2.7.0"] * oldest, timeout=1800)
    use(tmp_path / "venv")

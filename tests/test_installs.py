"""What the full and the light install declare, and what the light one says when asked for more."""

import ast
import sys
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from setuptools.config.pyprojecttoml import load_file

from sact_mm import apis
from sact_mm.errors import UserError
from sact_mm.utils.install import explain_light_install
from tests.helpers import ROOT


def declared(folder):
    requirements = map(Requirement, load_file(folder / "pyproject.toml")["project"]["dependencies"])
    return {canonicalize_name(each.name): each.specifier for each in requirements}


def imported_packages():
    for folder in ("sact_mm", "tools", "benchmarks"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.level == 0:
                    yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    providers, needed = packages_distributions(), declared(ROOT)
    packages = set(imported_packages()) - sys.stdlib_module_names - {"sact_mm", "benchmarks"}
    undeclared = [name for name in packages if not needed.keys() & map(canonicalize_name, providers.get(name, [name]))]
    assert undeclared == []
    assert "5.5.4" not in needed["transformers"] and "5.6.0" in needed["transformers"]


def test_the_light_install_asks_for_the_versions_of_the_full_one():
    light = declared(ROOT / "light")
    del light["opencv-python-headless"]
    assert light.items() <= declared(ROOT).items()


def test_without_torch_the_python_api_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "sact_mm.classify.inferencer", None)
    with pytest.raises(UserError, match=r"needs the full install.*pip install \."):
        apis.FewShotInferencer()
    with pytest.raises(UserError, match="needs the full install"):
        apis.load_classifier("gestures.safetensors")


def test_in_the_full_install_a_missing_module_is_not_blamed_on_the_light_one():
    with pytest.raises(ModuleNotFoundError), explain_light_install():
        import a_plugin_of_the_user  # noqa: F401

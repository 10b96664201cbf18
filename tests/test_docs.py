"""The manual's examples run, and its links and commands exist."""

import json
import re
import shlex
from pathlib import Path

import pytest

from sact_mm.engine import load_config
from tests.helpers import ROOT, run
from tests.test_configs import build_without_memory

PAGES = [ROOT / "README.md", ROOT / "configs/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", Path(ROOT, page).read_text(), re.S)


def test_the_worked_example_of_a_new_head_learns_the_demo():
    for name, code in zip(("velocity_head.py", "velocity.py"), blocks("docs/adding-a-head.md", "python"), strict=True):
        Path(name).write_text(code)
    run("bash", "-ec", *blocks("docs/adding-a-head.md", "bash"))
    assert json.loads(Path("work_dirs/velocity/results.json").read_text())["accuracy"] > 50


@pytest.mark.parametrize("code", blocks("docs/configs.md", "python"))
def test_each_example_config_builds(code):
    Path("mine.py").write_text(code)
    assert build_without_memory(load_config("mine.py")).backbone.source.startswith("timm/")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_and_flags_exist(page):
    for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text()):
        assert (page.parent / target).exists(), target
    for line in "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if "sact" in words:
            name, *arguments = words[words.index("sact") + 1 :]
            usage = run("sact", name, "--help").stdout
            assert {word for word in arguments if word.startswith("--")} <= set(re.findall(r"--[\w-]+", usage)), line

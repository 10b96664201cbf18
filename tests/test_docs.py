"""The manual's examples run, and its links and commands exist."""

import json
import re
import shlex
from pathlib import Path

import pytest

from sact_mm.engine import load_config
from tests.helpers import ROOT, blocks, build_without_memory, tool

PAGES = [ROOT / "README.md", ROOT / "configs/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_worked_example_of_a_new_head_learns_the_demo(demo_data, monkeypatch):
    for name, code in zip(("velocity_head.py", "velocity.py"), blocks("docs/adding-a-head.md", "python"), strict=True):
        Path(name).write_text(code)
    monkeypatch.syspath_prepend(Path.cwd())
    for line in blocks("docs/adding-a-head.md", "bash")[0].splitlines()[1:]:  # The fixture has prepared the data.
        assert tool(*shlex.split(line.removeprefix("PYTHONPATH=. sact"))) == 0
    assert json.loads(Path("work_dirs/velocity/results.json").read_text())["accuracy"] > 50


@pytest.mark.parametrize("code", blocks("docs/configs.md", "python"))
def test_each_example_config_builds(code):
    Path("mine.py").write_text(code)
    assert build_without_memory(load_config("mine.py")).backbone.source.startswith("timm/")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_and_flags_exist(page, capsys):
    for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text()):
        assert (page.parent / target).exists(), target
    for line in "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if "sact" in words:
            name, *arguments = words[words.index("sact") + 1 :]
            assert tool(name, "--help") == 0
            usage = capsys.readouterr().out
            assert {word for word in arguments if word.startswith("--")} <= set(re.findall(r"--[\w-]+", usage)), line

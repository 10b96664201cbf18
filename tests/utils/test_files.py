"""Writing never loses what was there."""

import json
import os
import stat
import sys
from pathlib import Path

import pytest

from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from sact_mm.utils.code import code_digest
from sact_mm.utils.files import check_writable, write_text
from tests.helpers import ROOT, run, tool


def test_a_replaced_file_keeps_its_mode_and_its_link():
    Path("real").mkdir()
    write_text("real/a.json", "old")
    assert stat.S_IMODE(os.stat("real/a.json").st_mode) == stat.S_IMODE(os.stat("real").st_mode) & 0o666
    os.chmod("real/a.json", 0o640)
    os.symlink("real/a.json", "link.json")
    write_text("link.json", "new")
    assert Path("link.json").is_symlink() and Path("real/a.json").read_text() == "new"
    assert stat.S_IMODE(os.stat("real/a.json").st_mode) == 0o640 and os.listdir("real") == ["a.json"]


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text("pipe", "text")
    assert os.read(reader, 9) == b"text" and Path("pipe").is_fifo()
    os.close(reader)


@pytest.mark.parametrize(
    ("path", "folder", "cause"),
    [
        ("folder", False, "it is a folder"),
        ("new/", False, "it is a folder"),
        ("file/a.json", False, "is not a folder"),
        ("file", True, "is not a folder"),
        ("new/" + "x" * 300, False, "too long"),
        ("-", False, "cannot go to standard output"),
        ("rtmp://me:secret@camera/live", True, "it is a network address"),
    ],
)
def test_an_output_that_cannot_work_is_refused_and_nothing_is_made(path, folder, cause):
    Path("folder").mkdir()
    Path("file").touch()
    with pytest.raises(UserError, match=cause):
        check_writable(path, folder)
    check_writable("new/deep/a.json")
    assert sorted(os.listdir()) == ["file", "folder"]


def test_a_job_refuses_its_outputs_before_the_work(config, monkeypatch):
    Path("file").touch()
    monkeypatch.setattr("sact_mm.engine.running.eval_loops.fill_banks", lambda *_: pytest.fail("worked"))
    for flags in (["--work-dir", "file/run"], ["--dump", "file/a.pkl"], ["--show-dir", "file"]):
        assert "file is not a folder" in tool("test", config, *flags)


def test_a_second_test_keeps_the_earlier_results(cfg, trained):
    first = jobs.test(cfg, trained / "best.pth", work_dir="run").test_loop.results
    jobs.test(cfg, trained / "best.pth", work_dir="run")
    assert [path.name for path in Path("run").glob("results*")] == ["results.json"]
    jobs.test(cfg, work_dir="run")
    jobs.test(cfg, work_dir="run", episodes=2)
    kept = [json.loads(Path(f"run/results{number}.json").read_text()) for number in (".1", ".2", "")]
    assert kept[0] == first and [(each["untrained"], each["episodes"]) for each in kept[1:]] == [(True, 21), (True, 2)]


def test_training_keeps_a_users_config_of_the_same_name(config):
    Path("run").mkdir()
    Path("run/small.py").write_text("mine = 1")
    for resume in ([], ["--resume"]):
        assert tool("train", config, "--work-dir", "run", "--episodes", 1, "--no-validate", *resume) == 0
    assert Path("run/small.py").read_text() == "mine = 1"
    (saved,) = set(Path("run").glob("*.py")) - {Path("run/small.py")}
    assert tool("test", saved, "run/iter_1.pth", "--episodes", 1) == 0


def test_make_demo_moves_an_earlier_folder_aside():
    Path("work_dirs/demo").mkdir(parents=True)
    Path("work_dirs/demo/mine.txt").write_text("mine")
    run("make", "-f", ROOT / "Makefile", "-o", "install", "demo", "VENV=absent", check=False)
    assert [path.read_text() for path in Path("work_dirs").rglob("mine.txt")] == ["mine"]


def test_a_digest_of_code_follows_its_imports_and_ignores_comments(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my_constants.py").write_text("GAIN = 1")
    Path("my_late.py").write_text("x = 1")
    source = "from my_constants import GAIN\nclass Step:\n    def run(self):\n        import my_late\n"
    Path("my_step.py").write_text(source)
    step = __import__("my_step").Step()
    digests = [code_digest([step])]
    for name, text in {"my_step": source + "# A note.", "my_constants": "GAIN = 2", "my_late": "x = 2"}.items():
        Path(f"{name}.py").write_text(text)
        digests.append(code_digest([step]))
    assert digests[0] == digests[1] and len(set(digests)) == 3

"""The light install of docs/export.md runs an exported classifier. It needs the network."""

import json
import shlex
import shutil
import sys
from pathlib import Path

from tests.helpers import ROOT, blocks, run

# The whole, with the default model's file of 135 MB, stays under 600 MB.
MOST_BYTES = 465e6


def installed():
    return sum(path.stat().st_size for path in Path("venv/lib").rglob("*") if path.is_file())


def test_the_light_install_classifies_without_torch():
    run("git", "clone", ROOT, "source")
    run(sys.executable, "-m", "venv", "venv")
    empty = installed()
    python = Path("venv/bin/python").absolute()
    (command,) = blocks("docs/export.md", "bash")[1].splitlines()
    run(python, "-m", *shlex.split(command), cwd="source", timeout=900)
    run(python, "-m", "pip", "check")
    size = installed() - empty
    print(f"{size / 1e6:.0f} MB")
    assert size < MOST_BYTES and not list(Path("venv/lib").glob("*/site-packages/torch"))
    stored = ROOT / "tests/stored/format_2"
    shutil.copy(stored / "left.mp4", "left.mp4")
    Path("marks.csv").write_text("video,start,end,label\nleft.mp4,0,0.2,left\n")
    runs = {"events": ["--timeline", "--vtt", "a.vtt", "--truth", "marks.csv"], "clip": ["--csv", "a.csv"]}
    for name, options in runs.items():
        outputs = ["--json", f"{name}.json", "--report", f"{name}.html", *options]
        run("venv/bin/sact", "classify", stored / "classifier.onnx", "left.mp4", *outputs)
    assert json.loads(Path("clip.json").read_text())[0]["pred_class"] == "left"

    Path("examples/left").mkdir(parents=True)
    shutil.copy("left.mp4", "examples/left")
    for arguments in (
        ["classify", "examples", "left.mp4"],
        ["classify", "marks.csv", "left.mp4"],
        ["classify", stored / "classifier.safetensors", "left.mp4"],
        ["export", stored / "classifier.safetensors", "--out", "new.onnx"],
        ["train", "sact_tiny_demo_5w5s"],
    ):
        done = run("venv/bin/sact", *arguments, check=False)
        assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
        assert done.stderr.startswith("error: This needs the full install")
    done = run(python, "-c", "from sact_mm.apis import FewShotInferencer", check=False)
    assert "UserError: This needs the full install" in done.stderr and "ModuleNotFoundError" not in done.stderr

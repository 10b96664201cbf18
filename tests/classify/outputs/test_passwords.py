"""A password reaches no output, however its address was given."""

import sys
from pathlib import Path

import pytest

from sact_mm import cli
from sact_mm.apis import FewShotInferencer, load_classifier
from sact_mm.errors import UserError
from tests.bars import clip
from tests.classify.outputs.helpers import read
from tests.helpers import encode, tool

ADDRESSES = ["rtmp://me:secret@127.0.0.1", " ftp://me:a#b/c?d@secret@127.0.0.1/x", "srt://127.0.0.1?pwd=secret"]


@pytest.mark.parametrize("flags", [[], ["--timeline", "--vtt", "subs"]])
def test_no_file_and_no_line_holds_a_password(classify, capsys, flags):
    video = encode(Path("12:30@gym.mp4").absolute(), clip("blue", 9, 25)).name
    paths = [Path("clips", address) for address in ADDRESSES]  # As a script may build them. They are not live.
    assert classify(*paths, video, "--json", "o.json", "--csv", "o.csv", "--report", "o.html", *flags) == 1
    written = [f"{path} {path.read_text('utf-8')}" for path in Path().glob("o.*")] + list(map(str, Path().rglob("*")))
    assert "secret" not in "".join([*written, *capsys.readouterr()])
    first, *_, last = read("o.json")
    assert (first["video"], last["video"]) == ("clips/rtmp:/***@127.0.0.1", "12:30@gym.mp4") and "error" not in last


@pytest.mark.parametrize(
    "arguments", ["{}", "{} --timeline", ". --sorce={}", ". a.mp4 --fps {}", ". --truth {}", ". a.mp4 --json {}"]
)
def test_a_mistaken_command_does_not_repeat_the_password(capsys, arguments):
    said = f"{tool('classify', *arguments.format(ADDRESSES[0]).split())} {capsys.readouterr()}"
    assert "***@127.0.0.1" in said and "secret" not in said and not list(Path().iterdir())


def test_a_forgotten_command_does_not_repeat_the_password(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["sact", ADDRESSES[0]])
    with pytest.raises(SystemExit):
        cli.main()
    assert "'rtmp://***@127.0.0.1'" in capsys.readouterr().err


def test_a_traceback_does_not_repeat_the_password(capsys, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    with pytest.raises(KeyError) as caught:
        cli.run(lambda: {}[ADDRESSES[0]])
    sys.excepthook(caught.type, caught.value, caught.tb)
    said = capsys.readouterr().err
    assert "Traceback" in said and "KeyError: 'rtmp://***@127.0.0.1'" in said


def test_python_gets_no_password_in_results_or_errors(saved):
    classifier = FewShotInferencer.load(saved)
    for call in (classifier, classifier.timeline):
        assert "secret" not in str(call([*ADDRESSES, Path(ADDRESSES[1])]))
    for call in (classifier, classifier.timeline, classifier.fit, load_classifier):
        with pytest.raises(UserError, match=r"\*\*\*@127.0.0.1") as caught:
            call(ADDRESSES[0])
        assert "secret" not in repr(caught.value)

"""A run loses neither a user's files nor its own answers, and it can write to standard output."""

import csv
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from sact_mm.apis import FewShotInferencer
from sact_mm.datasets.annotations import read_annotations
from tests.bars import LONG, clip
from tests.classify.outputs.helpers import interrupt, read, rows
from tests.helpers import encode, tool

OUTPUTS = {"--json": "o.json", "--csv": "o.csv", "--metrics": "m.json", "--report": "o.html", "--vtt": "o.vtt"}
ALL_OUTPUTS = ["--timeline", "--truth", "truth.csv", *(word for pair in OUTPUTS.items() for word in pair)]


@pytest.fixture
def video():
    Path("truth.csv").write_text("video,start,end,label\na.mp4,0,1,blue")
    return encode("a.mp4", clip("blue", 9, 25))


def test_outputs_are_replaced_until_somebody_edits_them(classify, video):
    Path("o.json").touch()  # As mktemp leaves it.
    assert classify(video, *ALL_OUTPUTS, "--min-score", 1) == 0 and read("o.json")[0]["events"] == []
    assert classify(video, *ALL_OUTPUTS, "--min-score", 0) == 0
    assert [each.label for each in read_annotations("o.csv")] == [rows("o.csv")[0]["pred_class"]] == ["blue"]
    for flag, name in OUTPUTS.items():
        own = Path(name).read_bytes()
        Path(name).write_bytes(corrected := own.replace(b"blue", b"bleu"))
        assert f"{flag} would replace {name}, which was written or edited elsewhere" in classify(video, *ALL_OUTPUTS)
        assert Path(name).read_bytes() == corrected
        Path(name).write_bytes(own)


def test_a_users_own_marks_are_not_replaced(classify, video):
    assert "written or edited elsewhere" in classify(video, "--timeline", "--csv", "truth.csv")


def test_answers_go_beside_a_file_that_was_edited_during_the_run(classify, video, monkeypatch, capsys):
    names = [*OUTPUTS.values(), "o.1.json"]
    interrupt(monkeypatch, "a.mp4", 5, lambda: [Path(name).write_text("mine") for name in names])
    assert classify(video, *ALL_OUTPUTS, "--min-score", 0) == 0
    assert {Path(name).read_text() for name in names} == {"mine"}
    said = capsys.readouterr().err
    for name in ("o.2.json", "o.1.csv", "m.1.json", "o.1.html", "o.1.vtt"):
        assert "blue" in Path(name).read_text("utf-8") and name in said


@pytest.mark.parametrize("nohup", [False, True])
def test_a_hangup_keeps_the_answers_and_under_nohup_is_ignored(classify, monkeypatch, nohup):
    def hang_up():
        try:
            signal.raise_signal(signal.SIGHUP)
        finally:
            signal.raise_signal(signal.SIGHUP)  # The shell sends one, and then the terminal does.

    interrupt(monkeypatch, "a.mp4", 120, hang_up)
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else lambda *_: pytest.fail("killed"))
    try:
        assert classify(encode("a.mp4", LONG), "--timeline", "--json", "o.json") == (0 if nohup else 129)
    finally:
        signal.signal(signal.SIGHUP, previous)
    (prediction,) = read("o.json")
    assert (len(prediction["events"]), "partial" in prediction) == ((2, False) if nohup else (1, True))


@pytest.fixture
def lose(monkeypatch):
    """Replace a standard stream with one that cannot be written to."""
    streams = []

    def replace(name, kind):
        if kind == "closed":
            return monkeypatch.setattr(sys, name, None)
        if kind == "full":
            if not os.path.exists("/dev/full"):
                pytest.skip("needs /dev/full")
            writer = os.open("/dev/full", os.O_WRONLY)
        else:
            reader, writer = os.pipe() if kind == "pipe" else os.openpty()
            os.close(reader)
        streams.append(os.fdopen(writer, "w"))
        monkeypatch.setattr(sys, name, streams[-1])

    yield replace
    for stream in streams:
        stream.close()  # It fails, as Python's exit would, if text is still waiting.


@pytest.mark.parametrize("kind", ["pipe", "full", "terminal", "closed"])
def test_a_run_with_files_outlasts_its_standard_streams(classify, video, lose, kind):
    lose("stdout", kind)
    lose("stderr", kind)
    assert classify(video, video, "--min-score", 0, "--json", "o.json") == 0
    assert [each["pred_class"] for each in read("o.json")] == ["blue", "blue"]


@pytest.mark.parametrize(
    ("kind", "status"), [("pipe", 141), ("full", "error: Cannot write to standard output: No space left on device.")]
)
def test_a_run_without_files_ends_with_its_standard_output(classify, video, lose, monkeypatch, kind, status):
    each = FewShotInferencer.classify_each

    def only_one(*args, **options):
        yield next(each(*args, **options))
        pytest.fail("worked on for nobody")

    lose("stdout", kind)
    assert classify(video, "--json", "-") == status
    lose("stdout", kind)
    monkeypatch.setattr(FewShotInferencer, "classify_each", only_one)
    assert classify(video, video) == status


def test_a_live_run_outlasts_the_reader_of_its_events(classify, lose, monkeypatch):
    with encode("live.ts", LONG, "mpeg2video", options={"qmax": "3"}).open() as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        lose("stdout", "pipe")
        assert classify("-", "--json", "o.json") == 0
    assert len(read("o.json")[0]["events"]) == 2


def test_a_dash_is_standard_output_and_nothing_else_goes_there(classify, video, capsys):
    def printed(flag, name="-"):
        assert classify(video, "--timeline", "--truth", "truth.csv", "--min-score", 0, flag, name) == 0
        said = capsys.readouterr()
        assert "1 x blue" in said.err
        return said.out

    assert json.loads(printed("--json"))[0]["counts"]["blue"] == 1
    assert json.loads(printed("--metrics", "/dev/stdout"))["f1"] == 100
    table = csv.DictReader(printed("--csv").splitlines())
    assert [(row["video"], row["pred_class"]) for row in table] == [("a.mp4", "blue")]
    assert not Path("-").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--json - --csv -", "--json and --csv would both write to standard output"),
        ("--report -", "--report cannot go to standard output"),
        ("--save -", "--save cannot go to standard output"),
        ("--timeline --vtt -", "--vtt cannot go to standard output"),
    ],
)
def test_a_dash_is_refused_where_it_makes_no_sense(arguments, message):
    assert message in tool("classify", ".", "a.mp4", *arguments.split()) and not os.listdir()

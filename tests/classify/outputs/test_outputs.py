"""What ``classify`` writes, what it refuses to overwrite, and what it keeps when it is stopped."""

import csv
import html
import json
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.events import joined_accuracy
from sact_mm.apis import FewShotInferencer, load_classifier
from sact_mm.classify.events.live import follow_live
from sact_mm.classify.events.timeline import Timeline
from sact_mm.classify.outputs import writers
from sact_mm.classify.outputs.ownership import write_output
from sact_mm.datasets.annotations import read_annotations
from sact_mm.video import iter_frames, pyav_reader
from tests.bars import LONG, clip, recording
from tests.classify.outputs.helpers import NASTY, interrupt, read, rows
from tests.helpers import encode, run, tool


@given(name=st.text(min_size=1))
def test_any_name_stays_one_line_of_text_in_subtitles(name):
    text = writers.subtitles([{"start": 59.9996, "end": 3661.5, "pred_class": name}], [name + "-->"])
    *_, times, cue = text.splitlines()
    assert times == "00:01:00.000 --> 01:01:01.500" and not {"<", ">"} & set(cue) and text.count("-->") == 1
    assert html.unescape(cue) == name or not name.isprintable()


def test_timelines_are_written_in_every_form_and_read_back(classify):
    videos = [encode(f"{folder}/long.mp4", LONG).resolve() for folder in ("a", "b")]
    assert classify("a", "b", "--timeline", "--json", "out.json", "--csv", "out/out.csv", "--vtt", "subs") == 0
    first = read("out.json")[0]
    assert [each["pred_class"] for each in first["segments"]] == [None, NASTY, None, "blue"]
    assert [each["end"] for each in first["segments"]] == pytest.approx([1, 3, 5, 6], abs=0.15)
    assert first["counts"] == {NASTY: 1, "blue": 1} and rows("out/out.csv")[1]["pred_class"] == f"'{NASTY}"

    def events(path):
        return [
            (each.video.resolve(), each.start, each.end, each.label) for each in read_annotations(path) if each.label
        ]

    found = [[(video, each["start"], each["end"], each["pred_class"]) for each in first["events"]] for video in videos]
    assert events("out/out.csv") == found[0] + found[1]
    assert [events("subs/long.vtt"), events("subs/long (2).vtt")] == found


def test_marked_ranges_teach_and_score(frozen_config, capsys):
    lines = ["video,start,end,label"]
    for seed in range(3):
        encode(f"{seed}.mp4", recording(("red", 25), (None, 25), ("blue", 25), ("green", 50), seed=seed))
        lines += [f"{seed}.mp4,0,1,red", f"{seed}.mp4,0:00:02,0:00:03,blue"]
    Path("marks.csv").write_text("\n".join(lines))
    encode("new.mp4", np.concatenate([LONG, recording((None, 25), ("green", 50))]))
    Path("truth.csv").write_text("video,start,end,label\nnew.mp4,1,3,red\nnew.mp4,5,6,blue\nnew.mp4,3.5,4.5,blue")
    classify = partial(tool, "classify", "marks.csv", "--model", frozen_config)
    assert classify("--timeline", "--truth", "truth.csv", "--metrics", "m.json") == 0
    figures = read("m.json")
    assert (figures["precision"], figures["f1"]) == (100, 80) and figures["idle_kept"] > 95
    assert "new.mp4 00:00:03.500 - 00:00:04.500: missed blue" in capsys.readouterr().out
    Path("marks.csv").write_text("\n".join([*lines, "1.mp4,4,9,red"]))
    assert "marks.csv, line 8: 4 to 9 s is past the end of 1.mp4" in classify()


@pytest.mark.parametrize("table", [False, True])
def test_the_truth_of_clips_is_a_folder_or_a_table(classify, capsys, table):
    for folder, colour in (("blue", "blue"), ("blue", "red"), (NASTY, "red")):
        encode(Path("held", folder, f"{colour}.mp4").absolute(), clip(colour, 9))
    with open("truth.csv", "w", encoding="utf-8") as file:
        csv.writer(file).writerows([("video", "label"), *((path, path.parent.name) for path in Path().rglob("*.mp4"))])
    assert classify("--truth", "truth.csv" if table else "held", "--min-score", 0, "--metrics", "m.json") == 0
    assert read("m.json")["confusion"] == [[1, 0], [1, 1]]
    out = capsys.readouterr().out
    assert "Accuracy 66.7% of 3 clips (95% interval 20.8 to 93.9)" in out and f"red.mp4 is blue, not {NASTY}" in out
    assert "names none of the videos" in classify(encode("other.mp4", clip("red")), "--truth", "held")


def test_a_folder_of_frames_takes_a_rate(classify):
    Path("frames").mkdir()
    for at, frame in enumerate(clip("blue", 9, 20)):
        Image.fromarray(frame).save(f"frames/{at}.png")
    assert classify("frames", "--timeline", "--fps", 10, "--json", "out.json") == 0
    assert read("out.json")[0]["segments"][-1]["end"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--json old.json", "no video was given"),
        ("--csv old.csv", "no video was given"),
        ("--report old.html", "no video was given"),
        ("--save weights.safetensors", "weights.safetensors"),
        ("--weights last.pth --save link.safetensors", "which this run reads"),
        ("a.mp4 --timeline --vtt .", "written or edited elsewhere"),
        ("a.mp4 --timeline --vtt a.vtt", "written or edited elsewhere"),
        ("a.mp4 --timeline --vtt edited", "written or edited elsewhere"),
        ("a.mp4 --timeline --vtt own --add own/a.vtt", "which this run reads"),
        ("a.mp4 --truth old.csv --csv ./old.csv", "which this run reads"),
        ("a.mp4 --json new --csv own/../new", "--json and --csv would both write"),
        ("a.mp4 --timeline --json new --vtt new", "would both write"),
        ("a.mp4 --json a.mp4/out.json", "is not a folder"),
        ("a.mp4 --csv own", "it is a folder"),
        ("a.mp4 --timeline --vtt a.mp4", "is not a folder"),
        (f"a.mp4 --report {'x' * 300}.html", "too long"),
    ],
)
def test_an_output_that_would_lose_something_is_refused_before_the_work(frozen_config, arguments, message):
    own = writers.subtitles([{"start": 0, "end": 1, "pred_class": "red"}])
    files = {"a.vtt": "WEBVTT\n\n00:01.000 --> 00:02.000\nHello\n", "own/a.vtt": own, "edited/a.vtt": own + "er"}
    files |= {"old.csv": "video,label\na.mp4,red", **dict.fromkeys(["old.json", "old.html", "a.mp4", "last.pth"], "?")}
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    shutil.copy(frozen_config.with_name("tiny.safetensors"), "weights.safetensors")
    Path("link.safetensors").symlink_to("last.pth")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    # These examples cannot be read, so any work would end in another message.
    assert message in tool("classify", "own", *arguments.split())
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_unedited_subtitles_are_replaced(classify):
    encode("a.mp4", LONG)
    Path("a.vtt").write_text(writers.subtitles([]), newline="")
    assert classify("a.mp4", "--timeline", "--vtt", ".") == 0 and Path("a.vtt").read_text("utf-8").endswith("blue\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_timeline_keeps_what_it_found(classify, monkeypatch, capsys, number):
    videos = [encode(f"{name}.mp4", LONG) for name in "abc"]
    interrupt(monkeypatch, "b.mp4", 120, lambda: signal.raise_signal(number))
    outputs = ["--json", "o.json", "--csv", "o.csv", "--vtt", "subs", "--report", "o.html"]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    assert classify(*videos, "--timeline", *outputs) == 128 + number
    signal.signal(signal.SIGINT, previous)
    whole, half, unseen = read("o.json")
    assert "partial" not in whole and half["partial"] and unseen["partial"] and unseen["segments"] == []
    assert half["events"] == whole["events"][:1] and 4 < half["segments"][-1]["end"] < 4.8
    assert "interrupted" in rows("o.csv")[-2]["error"] and "interrupted" in Path("subs/b.vtt").read_text("utf-8")
    assert "results are partial" in Path("o.html").read_text("utf-8")
    assert "partial: 1 of 3 videos and part of b.mp4" in capsys.readouterr().err


@pytest.mark.parametrize("done", [0, 2])
def test_a_stopped_batch_keeps_its_answers_or_else_the_old_file(classify, monkeypatch, done):
    each = FewShotInferencer.classify_each

    def stopping(*args, **options):
        for at, seen in enumerate(each(*args, **options)):
            if at == done:
                signal.raise_signal(signal.SIGTERM)
            yield seen

    monkeypatch.setattr(FewShotInferencer, "classify_each", stopping)
    write_output("json", Path("o.json"), "[]")
    assert classify(*[encode("a.mp4", clip("blue", 9))] * 3, "--min-score", 0, "--json", "o.json") == 143
    answers = [(each["pred_class"], "partial" in each) for each in read("o.json")]
    assert answers == ([("blue", False), ("blue", False), (None, True)] if done else [])


@pytest.mark.parametrize("flags", [[], ["--timeline"]])
def test_any_failure_of_the_decoder_spares_the_batch(classify, monkeypatch, flags):
    def fail():
        raise OSError(95, "Operation not supported")

    videos, decode = [encode(f"{name}.mp4", clip("blue", 9, 25)) for name in "ab"], pyav_reader.av.open
    monkeypatch.setattr(pyav_reader.av, "open", lambda at, *a, **k: fail() if "a.mp4" in at else decode(at, *a, **k))
    assert classify(*videos, "--json", "o.json", *flags) == 1
    broken, good = read("o.json")
    assert "a.mp4" in broken["error"] and "not supported" in broken["error"] and "error" not in good


@pytest.fixture
def stream():
    return encode("live.ts", LONG, "mpeg2video", options={"qmax": "3"}).read_bytes()


def test_a_pipe_gives_events_as_json_lines(saved, stream):
    command = [sys.executable, "-m", "sact_mm", "classify", saved, "-"]
    done = subprocess.run(command, input=stream, capture_output=True, timeout=300, check=True)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert [each["pred_class"] for each in events] == [NASTY, "blue"]
    assert [each["end"] for each in events] == pytest.approx([3, 6], abs=0.15)


def test_a_server_that_breaks_off_leaves_its_events_and_the_cause(classify, stream, capsys):
    class Breaking(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", 2 * len(stream))
            self.end_headers()
            self.wfile.write(stream)

    with HTTPServer(("127.0.0.1", 0), Breaking) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        status = classify(f"http://user:secret@127.0.0.1:{server.server_port}/live.ts", "--json", "o.json")
        server.shutdown()
    (prediction,), said = read("o.json"), capsys.readouterr()
    assert status == 1 and prediction["partial"] and prediction["error"] in said.err
    assert [json.loads(line) for line in said.out.splitlines()] == prediction["events"]
    assert prediction["events"][0]["pred_class"] == NASTY and "secret" not in said.err + json.dumps(prediction)


def test_the_benchmark_joins_clips_and_finds_their_events(frozen_config):
    for seed in range(3):
        for name in ("red", "blue", "green"):
            encode(f"clips/{name}/p{seed}.mp4", clip(name, seed, 25))
    figures = joined_accuracy("clips", r"^p\d", ".", model=frozen_config)["trimmed clips"]
    assert figures["true events"] == 9 and figures["event F1"] > 60 and figures["idle time left idle"] > 90


def test_dropped_frames_are_told_and_counted(saved):
    class Hurried(nullcontext):
        name, dropped, received = "camera", 0, 0

        def __iter__(self):
            for self.received, frame in enumerate(iter_frames(LONG), 1):
                if 40 < self.received <= 45 or self.received == 100:
                    self.dropped += 1
                else:
                    yield frame

    events, warnings, timeline = [], [], Timeline(load_classifier(saved).scorer(), {}, live=True)
    (seen,) = follow_live(Hurried(), timeline, events.append, warnings.append, keep=False)
    assert [each.split(": ")[1] for each in warnings] == [f"{n} frames were dropped." for n in ("5 of 46", "6 of 150")]
    assert (len(events), seen.prediction["dropped_frames"], seen.prediction["events"]) == (2, 6, [])


def test_events_and_outputs_need_no_torch():
    modules = "sact_mm.classify.events.live, sact_mm.classify.outputs.results"
    loaded = run(sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)").stdout
    assert not {"torch", "mmengine", "mmaction"} & set(loaded.split())

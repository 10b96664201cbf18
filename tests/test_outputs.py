"""Timelines, and what is written of them: the page, the CSV and the subtitles."""

import csv
import html
import itertools
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sact_mm.apis import exports
from sact_mm.apis.timeline import Tick, slide
from tests.helpers import encode, run, tool
from tests.test_classify import clip

NASTY = "=1+1 <img src=x onerror=document.title=1> & --> \"挥手'"
INSPECT = """
<iframe src="report.html" onload="const page = this.contentDocument, all = name => [...page.querySelectorAll(name)];
document.body.textContent = JSON.stringify({
  title: page.title, names: all('h3').map(each => each.textContent), answer: all('.answer')[0].textContent,
  pictures: all('img').map(each => each.naturalWidth), widths: all('.timeline div').map(each => each.offsetWidth),
  examples: all('figure div').map(each => getComputedStyle(each).backgroundImage.slice(0, 20))})"></iframe>
"""


@given(count=st.integers(1, 30), length=st.integers(1, 8))
def test_each_step_gets_the_mean_of_the_windows_that_cover_it(count, length):
    ticks = list(slide((Tick(at, at + 1, at) for at in range(count)), length, lambda values: np.array(values[0])))
    assert [tick.start for tick in ticks] == list(range(count))
    for at, tick in enumerate(ticks):
        assert tick.value == np.mean(
            [start for start in range(count - length + 1) if start <= at < start + length] or [0]
        )


def test_a_timeline_streams():
    source = itertools.count()
    assert next(slide((Tick(at, at + 1, at) for at in source), 8, np.array)).start == 0
    assert next(source) == 8


@given(name=st.text(min_size=1))
def test_any_name_stays_one_line_of_text_in_subtitles(name):
    text = exports.subtitles([{"start": 59.9996, "end": 3661.5, "pred_class": name}])
    _, _, times, cue = text.splitlines()
    assert times == "00:01:00.000 --> 01:01:01.500" and not {"<", ">"} & set(cue)
    assert html.unescape(cue) == name or not name.isprintable()


def in_browser():
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    Path("inspect.html").write_text(INSPECT)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files user-data-dir=profile dump-dom" + " no-sandbox" * (
        os.geteuid() == 0
    )
    page = run(browser, *(f"--{flag}" for flag in flags.split()), Path("inspect.html").absolute().as_uri()).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*\})", page, re.S)[1]))


@pytest.fixture
def classify(frozen_config):
    for colour, name in (("red", NASTY), ("blue", "blue")):
        for seed in range(2):
            encode(Path("examples", name, f"{seed}.mp4").absolute(), clip(colour, seed))
    return lambda *args: tool("classify", "examples", "--model", frozen_config, "--report", "report.html", *args)


def test_the_report_shows_frames_and_keeps_names_as_text(classify):
    video = encode(Path(f"{NASTY}.mp4").absolute(), clip("red", 9))
    assert classify(video.name, "--csv", "out.csv") == 0
    page = in_browser()
    assert (page["title"], page["names"], page["answer"]) == ("Classified videos", [video.name], NASTY)
    assert page["pictures"] == [896] and page["examples"] == ['url("data:image/jpeg'] * 3
    row = next(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert (row["video"], row["pred_class"]) == (f"'{video.name}", f"'{NASTY}")


def test_timelines_are_written_in_every_form(classify):
    for folder in ("a", "b"):
        encode(f"{folder}/long.mp4", np.concatenate([clip("red", 9, frames=100), clip("blue", 9, frames=50)]))
    assert classify("a", "b", "--timeline", "--json", "out.json", "--csv", "out.csv", "--vtt", "subs") == 0
    red, blue = json.loads(Path("out.json").read_text())[0]["segments"]
    assert sorted(path.name for path in Path("subs").iterdir()) == ["long (2).vtt", "long.vtt"]
    assert Path("subs/long.vtt").read_text().endswith(f"{exports.clock(red['end'])} --> 00:00:06.000\nblue\n")
    assert f"a/long.mp4,{blue['start']},6.0,blue," in Path("out.csv").read_text()
    widths = in_browser()["widths"]
    assert widths[0] / widths[1] == pytest.approx(2, abs=0.4)

"""The report, as Chromium shows it."""

import html
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.bars import LONG, clip
from tests.classify.outputs.helpers import NASTY
from tests.helpers import encode, run, tool

INSPECT = """
<iframe src="out/report.html" width="900"></iframe>
<script>document.querySelector("iframe").onload = ({target: {contentDocument: page}}) => {
  const all = name => [...page.querySelectorAll(name)], texts = name => all(name).map(each => each.textContent.trim());
  const choose = (name, value) => {
    const field = page.forms[0].elements[name];
    field.value = value;
    field.dispatchEvent(new Event("input", {bubbles: true}));
    return all(".items > *").filter(each => each.offsetHeight).map(each => each.dataset.name + each.dataset.class);
  };
  document.body.textContent = JSON.stringify({title: page.title, %s});
}</script>
"""


def in_browser(questions):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    Path("inspect.html").write_text(INSPECT % questions)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files user-data-dir=profile dump-dom"
    if os.geteuid() == 0:
        flags += " no-sandbox"
    page = run(browser, *(f"--{flag}" for flag in flags.split()), Path("inspect.html").absolute().as_uri()).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*\})", page, re.S)[1]))


def test_clips_are_shown_sorted_and_filtered_with_names_as_text(frozen_config):
    for colour, name in (("red", NASTY), ("blue", "blue")):
        for seed in range(2):
            encode(Path("examples", name, f"{seed}.mp4").absolute(), clip(colour, seed))
    wrong = str(encode(Path("held/blue", f"{NASTY}.mp4").absolute(), clip("red", 9)))
    right = str(encode("held/blue/b.mp4", clip("blue", 9)))
    flags = ["--model", frozen_config, "--truth", "held", "--min-score", 0, "--report", "out/report.html"]
    assert tool("classify", "examples", wrong, right, "gone.mp4", *flags) == 1
    page = in_browser("""
        names: texts("h3"), summary: texts("#summary")[0], cells: texts(".confusion tbody td"),
        pictures: all("img").map(each => each.naturalWidth),
        examples: all("main figure div").map(each => getComputedStyle(each).backgroundImage.slice(0, 20)),
        low: choose("order", "low"), mistakes: choose("state", "wrong"), errors: choose("state", "error"),
        all: choose("state", "all"), found: choose("words", "B.MP4"), none: choose("action", texts("option")[1])""")
    assert (page["title"], page["names"]) == ("Classified videos", [wrong, right, "gone.mp4"])
    assert "Accuracy 50.0% of 2 clips" in page["summary"] and "1 unreadable" in page["summary"]
    assert page["cells"] == ["", "", "1", "1"]
    assert page["pictures"] == [896] * 2 and page["examples"] == ['url("data:image/jpeg'] * 6
    assert page["low"][0] == "gone.mp4" and len(page["all"]) == 3 and page["errors"] == ["gone.mp4"]
    assert (page["mistakes"], page["found"], page["none"]) == ([wrong + NASTY], [right + "blue"], [])


def test_a_timeline_is_drawn_to_scale_and_its_player_jumps_to_an_event(saved):
    video = encode(Path("a #1: 100%.mp4").absolute(), LONG, "libx264").name
    Path("truth.csv").write_text(f"video,start,end,label\n{video},5,6,blue\n{video},3.5,4.5,blue")
    assert tool("classify", saved, video, "--timeline", "--truth", "truth.csv", "--report", "out/report.html") == 0
    page = in_browser("""
        places: all(".found, .true").map(each => [each.offsetLeft, each.offsetLeft + each.offsetWidth]
            .map(at => 6 * at / each.parentNode.offsetWidth)).flat(),
        curves: all("path").map(each => each.getBBox()).map(box => box.height),
        axis: texts(".axis span"), counts: texts(".count"), missed: all(".missed").length,
        pictures: all(".events img").map(each => each.naturalWidth), length: all("video")[0].duration,
        time: (all(".events button")[1].click(), all("video")[0].currentTime), mistakes: choose("state", "wrong")""")
    assert page["title"] == "Events" and page["axis"] == [f"0:0{second}" for second in range(6)]
    assert page["places"] == pytest.approx([1, 3, 5, 6, 3.5, 4.5, 5, 6], abs=0.15) and min(page["curves"]) > 50
    assert [each[:6] for each in page["counts"]] == ["1 of 0", "1 of 2"] and page["missed"] == 1
    assert page["pictures"] == [384, 384] and page["mistakes"] == [video + NASTY]
    assert (page["length"], page["time"]) == pytest.approx((6, 5), abs=0.15)

"""The report, as Chromium shows it."""

import json
import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from sact_mm.apis import FewShotInferencer
from sact_mm.classify.answers import Answer, Trace
from sact_mm.classify.clips.classifier import ClipClassifier
from sact_mm.classify.events.finder import summary
from sact_mm.classify.outputs.report import Report
from sact_mm.classify.outputs.truth import Truth
from sact_mm.datasets.prepare.demo import write_video
from tests.bars import LONG, clip
from tests.browser import chromium
from tests.classify.outputs.helpers import NASTY, read
from tests.helpers import encode, tool
from tests.recordings import FPS, TAUGHT, record, write_marks

WAVE, DIP, LIFT = "wave", "dip", "lifting_something_overhead"
CARDS = 'texts(".events button")'


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def choose(tab, **values):
    """Set some controls, and return the video and the class of each item that is then shown."""
    return tab(f"""
        for (const [name, value] of Object.entries({json.dumps(values)}))
          document.forms[0].elements[name].value = value;
        document.forms[0].dispatchEvent(new Event("input"));
        shown(".items > *").map(each => each.dataset.name + each.dataset.class)""")


def timeline(video, end, *events):
    """Make an answer from events ``(start, end, class)``, which score 0.9 where all else scores 0.1."""
    scores = {name: np.full(100, 0.1) for name in (WAVE, DIP, LIFT)}
    for start, stop, name in events:
        scores[name][max(round(100 * start / end), 0) : round(100 * stop / end)] = 0.9
    events = [{"start": start, "end": stop, "pred_class": name, "pred_score": 0.9} for start, stop, name in events]
    return Answer({"video": str(video), **summary(list(scores), events, end)}, trace=Trace(0, end / 100, scores, []))


def write_report(page, classifier, answers, truth=None):
    report, predictions = Report(classifier), [each.prediction for each in answers]
    for answer in answers:
        report.add(answer)
    figures = truth and Truth(truth).score(predictions, classifier)
    page.write_text(report.render(page, predictions, figures), encoding="utf-8")
    return page


@pytest.fixture(scope="module")
def events(steps_config, tmp_path_factory):
    """The report of a day with mistakes of each kind, of the file after it, and of a long file with no events."""
    folder, rows = tmp_path_factory.mktemp("events"), []
    for seed in range(2):
        frames, marks = record([*TAUGHT, ("reach", 2)], seed)
        write_video(folder / f"taught{seed}.mp4", frames, codec="libx264", rate=FPS)
        rows += [(f"taught{seed}.mp4", start, end, name.replace("reach", LIFT)) for start, end, name in marks]
    write_marks(folder / "marks.csv", rows)
    true = [(0, 2, WAVE), (3, 5, WAVE), (6, 8, DIP), (12, 14, WAVE), (15, 16, LIFT)]
    write_marks(folder / "truth.csv", [("taught0.mp4", *each) for each in true])
    found = [(0, 2, WAVE), (3, 5, WAVE), (6, 8, WAVE), (7, 11, DIP), (19, 22, DIP)]
    answers = [
        timeline(folder / "taught0.mp4", 20.5, *found),
        timeline("next_file_of_the_entrance_camera_on_monday_morning.mp4", 10, (-1.5, 1.5, DIP)),
        timeline("night.mp4", 35_000),
    ]
    answers[2].prediction["note"] = "Nothing moves in it."
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SACT_CACHE", str(folder / "cache"))
        patch.setattr(ClipClassifier, "learn", lambda *_: pytest.fail("A timeline's report ran the model of clips."))
        classifier = FewShotInferencer(steps_config).fit(folder / "marks.csv")
        return write_report(folder / "report.html", classifier, answers, folder / "truth.csv")


def test_clips_are_shown_sorted_and_filtered_with_names_as_text(tab, frozen_config):
    for colour, name in (("red", NASTY), ("blue", "blue")):
        for seed in range(2):
            encode(Path("examples", name, f"{seed}.mp4").absolute(), clip(colour, seed))
    wrong = str(encode(Path("held/blue", f"{NASTY}.mp4").absolute(), clip("red", 9)))
    right = str(encode("held/blue/b.mp4", clip("blue", 9)))
    flags = ["--model", frozen_config, "--truth", "held", "--min-score", 0, "--report", "out/report.html"]
    assert tool("classify", "examples", wrong, right, "gone.mp4", *flags) == 1
    tab.open(Path("out/report.html"), width=390)
    assert tab("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
    assert (tab("document.title"), tab('texts("h3")')) == ("Classified videos", [wrong, right, "gone.mp4"])
    (totals,) = tab('texts("#summary")')
    assert "Accuracy 50.0% of 2 clips" in totals and "1 unreadable" in totals
    assert tab('texts("#origin")')[0].endswith(f"with 4 examples from examples/{NASTY}, examples/blue.")
    assert "--add corrections/" in tab('all("#correcting")[0].textContent')
    assert tab('texts(".confusion tbody td")') == ["", "", "1", "1"]
    assert tab('all("img").map(each => each.naturalWidth)') == [896] * 2
    examples = tab('all("main figure div").map(each => getComputedStyle(each).backgroundImage.slice(0, 20))')
    assert examples == ['url("data:image/jpeg'] * 6
    assert choose(tab, order="low")[0] == "gone.mp4" and choose(tab, state="error") == ["gone.mp4"]
    assert choose(tab, state="wrong") == [wrong + NASTY] and len(choose(tab, state="all")) == 3
    assert choose(tab, words="B.MP4") == [right + "blue"] and choose(tab, action=NASTY) == []


def test_a_clip_is_corrected_as_the_page_says(saved):
    encode("corrections/blue/a.mp4", clip("blue", 9))
    other = encode("corrections/(background)/b.mp4", clip("green", 9))
    assert tool("classify", saved, other, "--add", "corrections/", "--json", "o.json") == 0
    assert read("o.json")[0]["pred_class"] is None and "(background)" in read("o.json")[0]["pred_scores"]


def test_unknown_has_its_reason_and_the_nearest_examples_are_of_the_class_given(tab, frozen_config):
    colours = ("red", "green", "blue")
    classifier = FewShotInferencer(frozen_config)
    classifier.fit({name: [clip(name, seed) for seed in range(3)] for name in colours}, background="green")
    classifier.min_score = {"blue": 0.5}
    (red,) = classifier.classify_each([clip("red", 9)])

    def answer(video, given, *scores):
        """Each has the embedding of a red clip, whatever its scores."""
        scores = dict(zip(colours, scores, strict=True))
        best = max(scores["red"], scores["blue"])
        prediction = {"video": video, "pred_class": given, "pred_score": best, "pred_scores": scores}
        return Answer(prediction, red.frames, red.embedding)

    answers = [
        answer("a", "blue", 0.1, 0.1, 0.8),
        answer("b", None, 0.95, 0.03, 0.02),
        answer("c", None, 0.2, 0.7, 0.1),
        answer("d", None, 0.3, 0.3, 0.4),
    ]
    tab.open(write_report(Path("report.html"), classifier, answers))
    assert tab('texts(".verdict")') == ["blue 0.80", "(unknown)", "(unknown)", "(unknown)"]
    unlike, idle, low = tab('texts(".reason")')
    assert "closest class is red, but" in unlike and "most like green" in idle and "below its threshold of 0.5" in low
    assert [name.split("/")[0] for name in tab('texts("article:first-child figcaption")')] == ["blue", "blue", "red"]
    assert choose(tab, words="unknown") == choose(tab, words="(Unknown)") == ["b", "c", "d"]


def test_a_timeline_is_drawn_to_scale_and_its_player_jumps_to_an_event(tab, saved):
    video = encode(Path("a #1: 100%.mp4").absolute(), LONG, "libx264").name
    Path("truth.csv").write_text(f"video,start,end,label\n{video},5,6,blue\n{video},3.5,4.5,blue")
    assert tool("classify", saved, video, "--timeline", "--truth", "truth.csv", "--report", "out/report.html") == 0
    tab.open(Path("out/report.html"))
    assert tab("document.title") == "Events" and tab('texts(".axis span")') == [f"0:0{at}" for at in range(6)]
    places = tab("""all(".found, .true").map(each => [each.offsetLeft, each.offsetLeft + each.offsetWidth]
        .map(at => 6 * at / each.parentNode.offsetWidth)).flat()""")
    assert places == pytest.approx([1, 3, 5, 6, 3.5, 4.5, 5, 6], abs=0.15)
    assert min(tab('all("path").map(each => each.getBBox().height)')) > 50
    assert tab('texts(".count")') == ["0 right, 1 false", "1 right, 1 missed"]
    assert tab('all(".events img").map(each => each.naturalWidth)') == [384] * 3
    assert click(tab, 2) == pytest.approx(5, abs=0.15) and tab("video.duration") == pytest.approx(6, abs=0.15)
    assert choose(tab, state="wrong") == [video + NASTY, video + "blue"]


def test_each_mistake_has_a_card_that_says_what_was_true_or_reported(tab, events):
    tab.open(events)
    assert tab('texts(".count")')[:3] == [
        "2 right, 1 false, 1 missed",
        "0 right, 2 false, 1 missed",
        "0 right, 1 missed",
    ]
    choose(tab, state="wrong")
    assert tab(CARDS) == [
        "False wave 0:06 to 0:08 0.90 True: dip 0:06 to 0:08",
        "Missed dip 0:06 to 0:08 scores at most 0.90 Reported: wave 0:06 to 0:08, dip 0:07 to 0:11",
        "False dip 0:07 to 0:11 0.90 True: dip 0:06 to 0:08",
        "Missed wave 0:12 to 0:14 scores at most 0.10 Reported: nothing",
        f"Missed {LIFT} 0:15 to 0:16 scores at most 0.10 Reported: nothing",
        "False dip 0:19 to 0:22 0.90 True: none of the actions It goes on for 1.5 s after this file.",
    ]
    assert tab('all("button.missed img").map(each => each.naturalHeight > 0)') == [True] * 3
    assert len(choose(tab, state="missed")) == 3 and len(choose(tab, action=LIFT)) == 1


def test_the_page_has_its_date_sources_notes_continued_events_and_checks(tab, events):
    tab.open(events)
    written = datetime.fromisoformat(tab('all("time")[0].dateTime'))
    assert timedelta(0) <= datetime.now(UTC) - written < timedelta(hours=1)
    assert tab('texts("#origin")')[0].endswith("with 12 examples from taught0.mp4, taught1.mp4.")
    assert "--add events.csv" in tab('all("#correcting")[0].textContent')
    assert "At any overlap, 60.0% are caught, with 351.2 false alarms an hour." in tab('texts("#summary")')[0]
    assert tab('texts("article .note")') == ["Nothing moves in it."]
    assert tab('texts(".carried")') == ["dip goes on until 0:01.5 from an earlier file, where it is counted."]
    assert tab('all(".continued").length') == 1
    head, *rows = tab('texts("#left-out tr")')
    assert head == "Class Marks Reported Right F1"
    assert {row.split()[0]: row.split()[1] for row in rows} == {WAVE: "4", DIP: "6", LIFT: "2"}


def test_search_takes_words_in_any_order_hides_other_videos_and_holds_after_back(tab, events):
    tab.open(events)
    assert len(tab('texts("h3")')) == 3
    waves = choose(tab, words="wave")
    assert len(waves) == 4 and len(tab('texts("h3")')) == 1
    assert choose(tab, words="wave ") == choose(tab, words=" WAVE  taught0") == waves
    assert choose(tab, words="night") == [] and tab('texts("h3, #nothing")') == ["night.mp4 9:43:20"]
    assert choose(tab, words="no such thing") == [] and tab('texts("h3, #nothing")') == ["Nothing matches."]
    choose(tab, words="")
    tab('all("input")[0].focus()')
    tab.send("Input.insertText", text="overhead")
    tab.open("about:blank")
    tab.back()
    tab('until(() => all("input")[0].value === "overhead" && shown(".events button").length === 1)')


def test_a_narrow_page_keeps_words_whole_labels_apart_and_the_focus_in_sight(tab, events):
    tab.open(events, width=390, height=500)
    assert tab("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
    broken = tab("""
        all("details").forEach(each => each.open = true);
        const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
        while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(/[a-z]+/gi)) {
          const range = new Range();
          range.setStart(walker.currentNode, word.index);
          range.setEnd(walker.currentNode, word.index + word[0].length);
          if (range.getClientRects().length > 1) broken.push(word[0]);
        }
        broken""")
    assert broken == []
    for edges in tab("""all(".axis").map(axis => [...axis.children].filter(each => each.checkVisibility())
            .map(each => each.getBoundingClientRect()).flatMap(box => [box.left, box.right]))"""):
        assert len(edges) >= 6 and edges == sorted(edges)
    tab('all(".events button").at(-1).focus()')
    for before in reversed(tab(CARDS)[:-1]):
        tab.press_tab(shift=True)
        assert tab('texts(":focus")') == [before]
        assert tab('all(":focus")[0].getBoundingClientRect().top - all("video")[0].getBoundingClientRect().bottom') >= 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system_and_its_text_is_legible(tab, events, scheme):
    def luminance(colour):
        shares = np.array(colour.strip("rgb()").split(","), float) / 255
        return np.where(shares < 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]

    tab.open(events, scheme=scheme)
    page = tab("getComputedStyle(document.body).backgroundColor")
    assert (luminance(page) < 0.1) == (scheme == "dark")
    colours = """all("p, .answer, .quiet, .wrong").map(each => getComputedStyle(each))
        .map(style => [style.color, style.backgroundColor])"""
    for text, behind in tab(colours):
        darker, lighter = sorted([luminance(text), luminance(page if behind.startswith("rgba") else behind)])
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5  # The least contrast of WCAG's level AA.


def click(tab, card):
    """Click a card, and return the time from which the video plays."""
    return tab(f"""
        var video = all("video")[0];
        video.pause();
        all(".events button")[{card}].click();
        until(() => !video.paused && !video.seeking)
            .then(() => video.played.length ? video.played.start(0) : video.currentTime)""")


def test_an_event_stops_at_its_end_unless_the_user_seeks(tab, events):
    tab.open(events)
    assert click(tab, 1) == pytest.approx(3, abs=0.15)
    tab("video.playbackRate = 4; until(() => video.paused)")
    assert 5 <= tab("video.currentTime") < 15
    click(tab, 1)
    tab("video.playbackRate = 1; video.currentTime = 10; until(() => video.paused || video.currentTime > 10.4)")
    assert not tab("video.paused")


def test_an_event_plays_behind_a_server_that_sends_no_ranges(tab, events):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=events.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            tab.open(f"http://127.0.0.1:{server.server_port}/report.html")
            assert click(tab, 2) == pytest.approx(6, abs=0.15)
        finally:
            server.shutdown()

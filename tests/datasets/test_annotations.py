"""Annotation files, each written here in the layout that its tool's documentation or samples show."""

import json
import sys
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sact_mm.datasets.annotations import has_times, is_annotation_file, read_labels
from sact_mm.datasets.annotations.ranges import parse_time
from sact_mm.errors import UserError
from sact_mm.utils.tables import csv_table
from tests.datasets.annotation_files import make_videos, read, save
from tests.helpers import run

MARKS = [("yard 1.mp4", 1.5, 4.0, "wave"), ("yard 1.mp4", 62.0, 3725.25, "s\u00e4gen")]
CLEAN = "video,start,end,label\nyard 1.mp4,1.5,4,wave\nyard 1.mp4,1:02,1:02:05.25,s\u00e4gen\n"


@pytest.fixture(autouse=True)
def folder(isolated):
    make_videos()


@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", "\t"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
        lambda text: "Marks, Monday\n,,,\n" + text.replace("\n", ",,\n,,,\n"),
        lambda text: text.replace(",", " , ").replace("wave", '"wave" '),
        lambda text: text.replace("video,start,end,label", "File name,Start (s),endTime,Class"),
        lambda text: "\n".join(",".join([*reversed(line.split(",")), "x"]) for line in text.splitlines()),
        lambda text: text + "# checked\n" + text.partition("\n")[0],
        lambda text: text.replace("1:02,", "12:01:02 AM,").replace(".mp4", ""),
        lambda text: text.replace("yard", "C:\\Users\\me\\yard"),
        lambda text: text.replace("1.5", "\uff11\uff0e\uff15"),
        lambda text: unicodedata.normalize("NFD", text),
    ],
)
def test_a_table_as_people_save_it(change):
    assert read("marks.csv", change(CLEAN)) == MARKS


@given(milliseconds=st.integers(0, 10**8), mark=st.sampled_from(".,"))
def test_a_time_reads_the_same_in_every_form(milliseconds, mark):
    seconds, part = divmod(milliseconds, 1000)
    forms = [
        seconds,
        f"{seconds // 60}:{seconds % 60:02}",
        f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}",
    ]
    assert [parse_time(f"{form}{mark}{part:03}") for form in forms] == pytest.approx([milliseconds / 1000] * 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hall.mp4,9,2,wave", "ends at 2 s, before it starts at 9 s"),
        ("hall.mp4,-1,2,wave", "the start must be seconds from 0"),
        ("hall.mp4,1,nan,wave", "the end must be"),
        ("hall.mp4,1,1:75,wave", "the end must be"),
        ("hall.mp4,1,00:00:02:10,wave", "the end must be"),
        ('hall.mp4,1,"1,250",wave', "may be 1250 or 1.250"),
        ("hall.mp4,1,5,2,5,wave", "more cells than the header"),
        ("hall.mp4,1,2", "has no label"),
        (",1,2,wave", "the video is missing"),
        ('hall.mp4,1,2,"wave\nhall.mp4,3,4,wave', "is never closed"),
        ("day3/hall.mp4,1,2,wave", "day3/hall.mp4 does not exist"),
        ("rtsp://me:hunter2@camera/main.mp4,1,2,wave", "the video /main.mp4 does not exist"),
        ("hall.mp4,1,2,\0\0\0", "is not UTF-8"),
    ],
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(UserError, match=rf"marks\.csv, line 4\b.*{message}"):
        read("marks.csv", CLEAN + line)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "hall.mp4,1,2,wave", "has no header"),
        ("a.tsv", "hall.mp4\t1.0\t2.0\twave", "has no header"),
        ("a.csv", "video,start,end,label", "marks no time ranges"),
        ("a.csv", "video,start_frame,end_frame,label\nhall.mp4,1,2,a", "no column is called start"),
        ("a.csv", "video,start,end,label,Label\nhall.mp4,1,2,a,b", "two columns"),
        ("a.csv", "video,start,end,label\n/a/hall.mp4,1,2,a\n/b/hall.mp4,1,2,a", "would both be"),
        ("a.xlsx", "", "Save it as CSV"),
        ("a.json", '{"predictions": []}', "holds no time ranges"),
        ("a.json", "[1,", "not an export of Label Studio"),
        ("a.eaf", "<a>", "not an ELAN document"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\nwave", r"none such as a\.mp4 lies beside"),
        ("hall.srt", "1\n00:00:01,000 -> 00:00:02,000\nwave", "line 1: expected a cue"),
        ("hall.vtt", "WEBVTT\n\n00:05.000 --> 00:02.000\nwave", "line 3: the range ends at 2 s"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(name, text, message):
    assert is_annotation_file(save(name, text)) and has_times(save("b.csv", CLEAN))
    with pytest.raises(UserError, match=message):
        read(name, text)


def test_a_table_without_times_labels_whole_clips():
    path = save("truth.csv", "video;label\nhall.mp4;wave\nday2\\hall.mp4;\n")
    assert not has_times(path) and not is_annotation_file("set/hall.mp4")
    assert read_labels(path) == {Path("set/hall.mp4").absolute(): "wave", Path("set/day2/hall.mp4").absolute(): None}
    with pytest.raises(UserError, match=r"line 3: an earlier line gives hall\.mp4 another label"):
        read_labels(save("truth.csv", "video,label\nhall.mp4,a\n./hall.mp4,b"))


def test_the_csv_of_classify_reads_back():
    rows = [
        ["hall.mp4", 0, 1.5, None, 0.1, None],
        ["set/day2/hall.mp4", 1.5, 2, '=1+1, "x"', 0.9, None],
        ["gone.mp4", None, None, None, None, "gone.mp4 does not exist."],
    ]
    text = csv_table(["video", "start", "end", "pred_class", "pred_score", "error"], rows)
    assert read("out.csv", text) == [("hall.mp4", 0, 1.5, None), ("day2/hall.mp4", 1.5, 2, '=1+1, "x"')]


def test_subtitles_mark_the_video_beside_them():
    srt = "1\r\n00:00:01,500 --> 00:00:04,000\r\n<i>wave</i>\r\n\r\n2\r\n00:01:02,000 --> 01:02:05,250\r\ns\u00e4gen"
    assert read("yard 1.srt", srt) == read("yard 1.en.srt", srt) == MARKS
    vtt = (
        "WEBVTT - day 1\n\nSTYLE\n::cue { color: red }\n\nNOTE checked\n\nfirst\n00:01.500 --> 00:04.000 align:left\n"
        "<v Ann>a &lt;b&gt; &amp;\nc</v>\n\n00:04.000 --> 00:05.000\n(unknown)\n"
    )
    assert read("hall.mp4.vtt", vtt) == [("hall.mp4", 1.5, 4, "a <b> & c"), ("hall.mp4", 4, 5, None)]
    assert read("hall.vtt", vtt.replace("checked", "video: day2/hall.mp4"))[0][0] == "day2/hall.mp4"
    Path("set/hall.mov").touch()
    with pytest.raises(UserError, match=r"fits both hall\.mov and hall\.mp4"):
        read("hall.vtt", vtt)


SPAN = {"ranges": [{"start": 26, "end": 50}], "timelinelabels": ["wave"]}
UPLOAD = "/data/upload/3/0a1b2c3d-yard_1.mp4"


def task(video, *values, **data):
    result = [{"from_name": "what", "to_name": "video", "value": value} for value in values]
    skipped = {"was_cancelled": True, "result": []}
    return {"id": len(video), "data": {"video": video, **data}, "annotations": [{"result": result}, skipped]}


def test_label_studio():
    tasks = [
        task(UPLOAD, SPAN, {"choices": ["daytime"]}, fps=25),
        task("/data/local-files/?d=films/day2/hall.mp4", {"start": 0.5, "end": 2.25, "channel": 0, "labels": ["up"]}),
    ]
    expected = [("yard 1.mp4", 1, 2, "wave")]
    assert read("export.json", json.dumps(tasks)) == [*expected, ("day2/hall.mp4", 0.5, 2.25, "up")]
    small = {"id": 1, "annotator": 1, "annotation_id": 4, "video": UPLOAD, "what": [SPAN]}
    assert read("export.json", json.dumps([small]), fps=25) == expected
    assert read("export.csv", csv_table(list(small), [[1, 1, 4, UPLOAD, json.dumps([SPAN])]]), fps=25) == expected
    with pytest.raises(UserError, match=r"task 1 counts frames.*--fps"):
        read("export.json", json.dumps([small]))


def test_an_elan_document():
    def mark(number, first, text):
        slots = f'TIME_SLOT_REF1="ts{first}" TIME_SLOT_REF2="ts{first + 1}"'
        value = f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>"
        inner = f'<ALIGNABLE_ANNOTATION ANNOTATION_ID="a{number}" {slots}>{value}</ALIGNABLE_ANNOTATION>'
        return f"<ANNOTATION>{inner}</ANNOTATION>"

    slots = (
        f'<TIME_SLOT TIME_SLOT_ID="ts{at}" TIME_VALUE="{ms}"/>' for at, ms in enumerate([500, 3000, 61000, 3724250])
    )
    document = f"""<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT FORMAT="3.0" VERSION="3.0"><HEADER MEDIA_FILE="" TIME_UNITS="milliseconds">
<MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/films/yard.wav" MIME_TYPE="audio/x-wav"/>
<MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/films/yard%201.mp4" RELATIVE_MEDIA_URL="../films/yard 1.mp4"
 MIME_TYPE="video/mp4" TIME_ORIGIN="1000"/></HEADER><TIME_ORDER>{"".join(slots)}</TIME_ORDER>
<TIER TIER_ID="hands">{mark(1, 0, "wave")}</TIER><TIER TIER_ID="s\u00e4gen">{mark(2, 2, "")}</TIER>
<TIER TIER_ID="phases" PARENT_REF="hands">{mark(3, 0, "stroke")}</TIER></ANNOTATION_DOCUMENT>"""
    assert read("session.eaf", document) == MARKS
    with pytest.raises(UserError, match="annotation a1 of tier 'hands': the range ends"):
        read("session.eaf", document.replace('"3000"', '"30"'))


def test_elans_text_exports():
    media = '"#file:///D:/films/yard 1.mp4 -- offset: 0, duration: 02:00:00.000 / 7200.000 / 7200000"\n\n'
    lines = (
        "hands\t\t00:00:01.500\t1.5\t00:00:04.000\t4.0\t00:00:02.500\t2.5\twave\n"
        "s\u00e4gen\tAnn\t00:01:02.000\t62.0\t01:02:05.250\t3725.25\t01:01:03.250\t3663.25\t\n"
    )
    columns = (
        "Begin Time - ss.msec\tEnd Time - ss.msec\tDuration - ss.msec\thands\ttools\n"
        "1.5\t4.0\t2.5\twave [a1]\t\n62.0\t3725.25\t3663.25\t\ts\u00e4gen\n"
    )
    assert read("yard 1.txt", lines) == read("a.txt", media + lines) == read("a.txt", media + columns) == MARKS


def test_boris_exports():
    shared = "Observation id,Source,Time offset (s),Media duration (s),Subject,Behavior,Behavior type"
    row = "day 1,player #1:/films/yard 1.mp4;/films/hall.mp4|player #2:/films/top.mp4,10,60.000;90.000|150.000"
    aggregated = f"""{shared},Start (s),Stop (s),Media file name
{row},Ann,wave,STATE,11.500,14.000,/films/yard 1.mp4
{row},Bo,wave,STATE,13.000,75.000,/films/yard 1.mp4
{row},Ann,peck,POINT,80.000,80.000,/films/hall.mp4"""
    events = ["Ann,wave,START,11.5", "Bo,wave,START,13", "Ann,wave,STOP,14", "Bo,wave,STOP,75", "Ann,peck,POINT,80"]
    tabular = "\n".join([f"{shared},Time,Media file name", *(f"{row},{event},/films/yard 1.mp4" for event in events)])
    expected = [MARKS[0], ("yard 1.mp4", 3, 60, "wave"), ("hall.mp4", 0, 5, "wave"), ("hall.mp4", 10, 10, "peck")]
    assert read("a.csv", aggregated) == read("a.tsv", tabular.replace(",", "\t")) == expected
    with pytest.raises(UserError, match="line 3: this START has no STOP"):
        read("a.csv", tabular.replace("Bo,wave,STOP", "Bo,peck,POINT"))
    version_7 = (
        "Observation id,day 1\nPlayer #1,yard 1.mp4\nTime offset (s),-1.0\n\n"
        "Time,Media file path,Subject,Behavior,Status\n"
        "0.500,yard 1.mp4,,wave,START\n3.000,yard 1.mp4,,wave,STOP\n"
    )
    assert read("a.csv", version_7) == MARKS[:1]


def test_reading_needs_neither_torch_nor_openmmlab():
    modules = "sact_mm.video.live, sact_mm.datasets.annotations, sact_mm.datasets.images, sact_mm.datasets.prepare"
    script = f"import sys, {modules}; print(sorted({{'torch', 'mmengine', 'mmcv'}} & set(sys.modules)))"
    assert run(sys.executable, "-c", script).stdout.strip() == "[]"

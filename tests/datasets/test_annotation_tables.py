"""Plain tables as people type them and spreadsheets save them."""

import unicodedata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sact_mm.datasets.annotations import read_labels
from sact_mm.errors import UserError
from tests.datasets.annotation_files import make_videos, read, save

HEADER = "video,start,end,label\n"
TWO_VIDEOS = [("hall.mp4", 2, 4, "wave"), ("yard 1.mp4", 6, 9, "sit")]


@pytest.fixture(autouse=True)
def folder(isolated):
    make_videos()


@pytest.mark.parametrize("label", ["Grüßen", "café", "ÅÄÖ", "€", "í", "déjà vu…", "„Gruß“", "AÇÃO"])
@pytest.mark.parametrize(("encoding", "separator"), [("cp1252", ";"), ("utf-16", "\t"), ("utf-8", "\t")])
def test_a_table_as_excel_saves_it(label, encoding, separator):
    text = f"{HEADER}hall.mp4,2,4,{label}\n".replace(",", separator).replace("\n", "\r\n")
    assert read("marks.txt", text.encode(encoding)) == [("hall.mp4", 2, 4, label)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_other_text_files_are_decoded_as_tables_are(encoding):
    files = {
        "hall.srt": "1\r\n00:00:02,000 --> 00:00:04,000\r\ncafé\r\n",
        "hall.txt": "hands\t\t2.0\t4.0\tcafé\r\n",
        "a.json": '[{"video": "hall.mp4", "what": [{"start": 2, "end": 4, "labels": ["café"]}]}]',
    }
    for name, text in files.items():
        assert read(name, text.encode(encoding)) == [("hall.mp4", 2, 4, "café")]


@settings(derandomize=True, max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(st.characters(categories=["Lu", "Ll", "Lo", "Sc"]), min_size=1, max_size=4) | st.just("Ã¤ 한"))
def test_utf_8_stays_utf_8(label):
    assert read("marks.csv", f"{HEADER}hall.mp4,2,4,{label}")[0][3] == unicodedata.normalize("NFC", label)


def test_a_file_of_two_encodings_is_refused():
    text = f"{HEADER}hall.mp4,2,4,sägen\n".encode() + "hall.mp4,5,6,sägen\n".encode("cp1252")
    with pytest.raises(UserError, match=r"line 2\b.*Save the file as UTF-8"):
        read("marks.csv", text)


@pytest.mark.parametrize(("label", "encoding"), [("挥手", "gbk"), ("бежать", "cp1251")])
def test_another_code_page_is_refused(label, encoding):
    with pytest.raises(UserError, match=r"line 2\b.*Save the file as UTF-8"):
        read("marks.csv", f"{HEADER}hall.mp4,2,4,{label}".encode(encoding))


@pytest.mark.parametrize(("column", "suffix"), [("video_id", ".mp4"), ("Aufnahme", ".mp4"), ("recording", "")])
def test_a_column_of_videos_is_known_by_its_cells(column, suffix):
    text = f"{column},start,end,label\nhall{suffix},2,4,wave\nyard 1{suffix},6,9,sit"
    assert read("hall.csv", text) == TWO_VIDEOS


@pytest.mark.parametrize(
    "text",
    [
        "place,start,end,label\nhall,2,4,wave\nyard 1,6,9,sit",
        "video_id,start,end,label\n17,2,4,wave\n18,6,9,sit",
        "left,start,end,label,right\nhall.mp4,2,4,wave,yard 1.mp4",
    ],
)
def test_a_column_that_may_name_the_videos_is_not_passed_over(text):
    with pytest.raises(UserError, match=f"line 1: the column '{text.partition(',')[0]}' may name the videos"):
        read("hall.csv", text)


def test_other_columns_leave_the_video_beside_the_table():
    text = "clip_id,video fps,start,end,label,note\n1,25,2,4,wave,as in old.mp4\n2,25,6,9,sit,"
    assert read("hall.csv", text) == [("hall.mp4", 2, 4, "wave"), ("hall.mp4", 6, 9, "sit")]


def test_times_saved_as_fractions_of_a_day():
    times = [(2.48, 5.04), (0, 1.2), (600, 4000.5), (75, 75)]
    rows = "".join(f"hall.mp4,{start / 86400:.8G},{end / 86400:.8G},wave\n" for start, end in times)
    assert [each[1:3] for each in read("marks.csv", HEADER + rows)] == times
    with pytest.raises(UserError, match=r"line 2: .*fractions of a day \(2.48 to 5.04 s\)"):
        read("marks.csv", HEADER + rows + "hall.mp4,90,95,wave")
    for short in ((0.033367, 0.066733), (0, 0.001)):
        assert read("marks.csv", HEADER + "hall.mp4,{},{},wave".format(*short))[0][1:3] == short


def test_labels_that_differ_in_case_or_spaces_are_one_class():
    labels = ["Sit down", "sit  down", "sit down", "SIT\u00a0DOWN", "sit down", "TV", "(Background)", "Maße", "Masse"]
    text = HEADER + "".join(f"hall.mp4,1,2,{label}\n" for label in labels)
    assert [each[3] for each in read("marks.csv", text)] == [*["sit down"] * 5, "TV", None, "Maße", "Masse"]
    truth = save("truth.csv", "video,label\nhall.mp4,Wave\nyard 1.mp4,wave\nhall.mp4,wave")
    assert list(read_labels(truth).values()) == ["wave", "wave"]
    cues = "00:01.000 --> 00:02.000\nWave\n\n00:03.000 --> 00:04.000\nwave"
    assert [each[3] for each in read("hall.vtt", cues)] == ["wave", "wave"]


def test_a_videos_name_may_differ_in_case():
    names = ["hall.MP4", "Hall.mp4", "HALL", "Day2\\Hall.MP4", "C:\\Films\\YARD 1.mp4"]
    text = HEADER + "".join(f"{name},1,2,wave\n" for name in names)
    assert [each[0] for each in read("marks.csv", text)] == [*["hall.mp4"] * 3, "day2/hall.mp4", "yard 1.mp4"]
    assert read("HALL.csv", "start,end,label\n1,2,wave")[0][0] == "hall.mp4"
    Path("set/Hall.mp4").touch()
    assert read("marks.csv", HEADER + "Hall.mp4,1,2,wave")[0][0] == "Hall.mp4"
    with pytest.raises(UserError, match=r"fits both Hall\.mp4 and hall\.mp4"):
        read("marks.csv", HEADER + "hall.MP4,1,2,wave")


@pytest.mark.parametrize(
    "title", ["File,hall.mp4,Action,waving", "Start,9:30,End,11:00,File,x,Class,4b", "Event,Video", "Event\tVideo"]
)
def test_a_title_with_the_words_of_a_header(title):
    assert read("marks.csv", f"{title}\n{HEADER}hall.mp4,2,4,wave\nyard 1.mp4,6,9,sit") == TWO_VIDEOS


def test_a_title_above_labels_of_whole_clips():
    truth = save("truth.csv", "File,hall.mp4,Action,waving\nvideo,label\nhall.mp4,stop")
    assert read_labels(truth) == {Path("set/hall.mp4").absolute(): "stop"}

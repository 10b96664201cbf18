"""What BORIS, ELAN and Label Studio export under their less usual settings."""

import json

import pytest

from sact_mm.datasets.annotations import read_annotations
from sact_mm.errors import UserError
from sact_mm.utils.tables import csv_table
from tests.datasets.annotation_files import make_videos, read, save

BORIS = "Observation id,Source,Time offset (s),Media duration (s),Subject,Behavior,Start (s),Stop (s),Media file name"


@pytest.fixture(autouse=True)
def folder(isolated):
    make_videos()


def boris(events, source="hall.mp4", offset=0, lengths="40.000"):
    return "\n".join([BORIS, *(f"day 1,player #1:{source},{offset},{lengths},Ann,{event}" for event in events)])


@pytest.mark.parametrize(("offset", "first_file"), [(30, "hall.mp4"), (50400, "Not found"), (1.7e9, "Not found")])
def test_boris_names_no_file_for_a_shifted_time(offset, first_file):
    events = [f"wave,{offset + 2},{offset + 4},{first_file}", f"sit,{offset + 31},{offset + 33},Not found"]
    assert read("a.csv", boris(events, offset=offset)) == [("hall.mp4", 2, 4, "wave"), ("hall.mp4", 31, 33, "sit")]


def test_boris_times_that_are_dates_are_refused():
    with pytest.raises(UserError, match=r"line 2: .*Media creation date as offset"):
        read("a.csv", boris(["wave,1700000002.000,1700000004.000,hall.mp4"]))


def test_a_boris_range_past_the_end_tells_of_the_offset_that_is_not_exported():
    stated = boris(["wave,2,4,hall.mp4", "wave,42,44,hall.mp4"])
    hidden = stated.replace("Time offset (s)", "FPS")
    assert ["8.22.14" in each.where for each in read_annotations(save("a.csv", hidden))] == [False, True]
    assert ["8.22.14" in each.where for each in read_annotations(save("a.csv", stated))] == [False, False]


def test_boris_events_where_two_files_meet():
    # In floating point, 8.2 - 5.1 is just under 3.1.
    events = ["peck,5.1,5.1,x", "wave,8.2,9.2,x", "sit,6.1,8.2,x", "peck,8.2,8.2,x", "peck,10.2,10.2,x"]
    assert read("a.csv", boris(events, "hall.mp4;yard 1.mp4;day2/hall.mp4", lengths="5.100;3.100;2.000")) == [
        ("yard 1.mp4", 0, 0, "peck"),
        ("day2/hall.mp4", 0, 1, "wave"),
        ("yard 1.mp4", 1, 3.1, "sit"),
        ("day2/hall.mp4", 0, 0, "peck"),
        ("day2/hall.mp4", 2, 2, "peck"),
    ]


def test_boris_files_without_their_lengths_are_refused():
    with pytest.raises(UserError, match="several videos"):
        read("a.csv", boris(["wave,42,44,yard 1.mp4"], "hall.mp4;yard 1.mp4", lengths=""))


def test_behaviors_defined_in_boris_keep_their_case():
    assert [each[3] for each in read("a.csv", boris(["a,1,2,hall.mp4", "A,3,4,hall.mp4"]))] == ["a", "A"]


@pytest.mark.parametrize("before", [[], ["hands"], ["hands", ""], ["2", "7"]])
@pytest.mark.parametrize("after", [["wave"], ["wave", "lifts a hand, twice"], ["3"], ["2.5"]])
def test_elans_lines_with_any_choice_of_columns(before, after):
    forms = [
        ["00:00:12.000", "00:00:30.500", "00:00:18.500"],
        ["12.0", "30.5", "18.5"],
        ["12000", "30500", "18500"],
        ["00:00:12:00", "00:00:30:12", "00:00:18:12"],
    ]
    for chosen in (forms[:1], forms[1:2], forms[:2], forms[1:3], forms):
        for count in (2, 3):
            times = [form[at] for at in range(count) for form in chosen]
            with_tabs = "\t".join([*before, *times, *after])
            with_commas = ",".join([*(f'"{cell}"' for cell in before), *times, *(f'"{cell}"' for cell in after)])
            assert read("hall.txt", with_tabs) == read("hall.csv", with_commas) == [("hall.mp4", 12, 30.5, after[0])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hands\t\t1.0\t2.0\twave\tmonday.eaf", "joins several documents"),
        ("hands\t\t1.0\t2.0\twave\tmonday.eaf\t/films/monday.eaf", "joins several documents"),
        ("1.0\t2.0\twave\n3.0\t4.0\t", "line 2: expected"),
        ("hands\t\t1.0\t2.0\t1.0\twave\nhands\t\t3.0\t9.0\t1.0\tsit", "line 2: the duration, 1 s, is not"),
        ("yard 1\t1.0\t2.0\twave", "has no header"),
        ("1.0\t2.0\twave\tyard 1.mp4", "has no header"),
        ("wave,1.0,2.0,0.9", "has no header"),
    ],
)
def test_lines_that_would_be_misread_as_elans(text, message):
    with pytest.raises(UserError, match=message):
        read("hall.txt", text)


def annotation(number, label, **more):
    spans = [{"ranges": [{"start": 11, "end": 30}], "timelinelabels": [label]}]
    when = f"2025-03-0{number}T08:00:00Z"
    return {"id": 7, "annotator": number, "annotation_id": number, "updated_at": when, "video": "hall.mp4"} | {
        "what": spans,
        **more,
    }


def as_csv(rows):
    cells = ([json.dumps(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in rows)
    return csv_table(list(rows[0]), cells)


def test_a_label_studio_cell_of_any_length():
    track = [{"frame": at, "x": 1 / 3, "y": 2 / 3} for at in range(3000)]
    row = annotation(1, "wave", box=[{"framesCount": 3000, "duration": 300, "sequence": track}])
    assert read("a.csv", as_csv([row])) == [("hall.mp4", 1, 3, "wave")]


@pytest.mark.parametrize(("name", "write"), [("a.json", json.dumps), ("a.csv", as_csv)])
def test_a_flat_export_cannot_choose_between_annotations(name, write):
    agreed = [annotation(1, "wave"), annotation(2, "wave")]
    assert read(name, write(agreed), fps=10) == [("hall.mp4", 1, 3, "wave")]
    with pytest.raises(UserError, match=r"task 7 .*disagree.*ground truth.*Export as JSON"):
        read(name, write([*agreed, annotation(3, "sit")]), fps=10)


def test_the_full_export_gives_the_ground_truth_or_else_the_newest():
    def label(ground_truth):
        done = [annotation(1, "wave", ground_truth=ground_truth), annotation(2, "sit")]
        done = [{**each, "result": [{"value": each["what"][0]}]} for each in done]
        return read("a.json", json.dumps([{"id": 7, "data": {"video": "hall.mp4"}, "annotations": done}]), fps=10)[0][3]

    assert (label(True), label(False)) == ("wave", "sit")

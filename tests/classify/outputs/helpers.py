"""Reading a run's files, and acting in the middle of a run."""

import csv
import json
from pathlib import Path

from sact_mm.video import pyav_reader

NASTY = "=1+1 <img src=x onerror=document.title=1> & --> \"挥手'"


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def read(path):
    return json.loads(Path(path).read_text("utf-8"))


def interrupt(monkeypatch, name, at, stop):
    """Call ``stop`` when that frame of that file is decoded."""
    frames = pyav_reader.frames

    def reading(path, *args, **options):
        for index, frame in enumerate(frames(path, *args, **options)):
            if path.name == name and index == at:
                stop()
            yield frame

    monkeypatch.setattr(pyav_reader, "frames", reading)

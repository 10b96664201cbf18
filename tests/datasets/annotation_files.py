"""Writing an annotation file beside some empty videos, and reading it back."""

from pathlib import Path

from sact_mm.datasets.annotations import read_annotations


def make_videos():
    for name in ("yard 1.mp4", "hall.mp4", "day2/hall.mp4"):
        Path("set", name).parent.mkdir(exist_ok=True)
        Path("set", name).touch()


def save(name, text):
    Path("set", name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path("set", name)


def read(name, text, **options):
    ranges = read_annotations(save(name, text), **options)
    return [(each.video.relative_to(Path("set").absolute()).as_posix(), *each[1:4]) for each in ranges]

"""From what a user gives as examples to clips with their classes and groups."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sact_mm.classify.events import ExampleClip, split_ranges, teach
from sact_mm.classify.inputs import list_clips
from sact_mm.datasets.annotations import read_annotations
from sact_mm.datasets.lists import find_groups
from sact_mm.errors import UserError
from sact_mm.video import find_classes
from sact_mm.video.finding import canonical

# A folder per class, a file of marked time ranges, or clips and ``(video, start, end)`` by class.
Examples = str | Path | Mapping[str, Any]
MOST_EXAMPLES = 10_000


def check_count(count: int) -> None:
    if count > MOST_EXAMPLES:
        raise UserError(f"A classifier takes up to {MOST_EXAMPLES:,} examples; got {count:,}. Use fewer, or train.")


def _from_folder(root: Path, pattern: str | None) -> list[ExampleClip]:
    paths = [(label, path) for label, clips in find_classes(root).items() for path in clips]
    groups = find_groups(root, [path for _, path in paths], pattern)
    return [ExampleClip(label, path.relative_to(root).as_posix(), path, groups.get(path)) for label, path in paths]


def _from_mapping(given: Mapping[str, Any], pattern: str | None) -> list[ExampleClip]:
    found = [(canonical(str(label)), list_clips(clips)) for label, clips in given.items()]
    if empty := [label for label, clips in found if not clips]:
        raise UserError(f"Class {empty[0]!r} has no clips.")
    names = [Path(name) for _, clips in found for name, _ in clips]
    groups = find_groups(Path(), names, pattern) if pattern and names else {}
    return [
        ExampleClip(label, f"{label}/{Path(name).name}", source, groups.get(Path(name)))
        for label, clips in found
        for name, source in clips
    ]


def list_examples(
    given: Examples, pattern: str | None, fps: float | None
) -> tuple[list[ExampleClip], list[Any], Iterator[ExampleClip]]:
    """Return the whole clips, the marked ranges, and all that they teach, which is decoded only as it is needed."""
    clips: list[ExampleClip] = []
    marks: list[Any] = []
    if isinstance(given, Mapping):
        rest, marks = split_ranges(given)
        clips = _from_mapping(rest, pattern)
    elif Path(given).is_file():
        marks = read_annotations(Path(given), fps)
    else:
        clips = _from_folder(Path(given), pattern)
    clips = [clip._replace(fps=fps) for clip in clips]
    marks = [mark._replace(label=mark.label and canonical(mark.label)) for mark in marks]
    return clips, marks, teach(clips, marks, fps)

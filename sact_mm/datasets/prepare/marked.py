"""From annotation files to the clips of each class."""

from collections import Counter
from pathlib import Path

from sact_mm.datasets.annotations import Range, has_times, read_annotations, read_labels
from sact_mm.datasets.prepare.cutting import Cutting, plan_cuts
from sact_mm.datasets.prepare.found import ClassLists, Found
from sact_mm.datasets.prepare.holding_out import split_classes
from sact_mm.errors import UserError
from sact_mm.video.finding import describe, find_clips


def _found(ranges: list[Range], splits: ClassLists, cutting: Cutting) -> Found:
    clips: dict[str, list[Path]] = {name: [] for names in splits.values() for name in names}
    cuts = plan_cuts([each for each in ranges if each.label in clips], cutting)
    for path, cut in cuts.items():
        clips[str(cut.mark.label)].append(path)
    return Found(splits, clips, recordings={path: cut.mark.video for path, cut in cuts.items()}, cuts=cuts)


def find_annotated(source: Path, splits: ClassLists | None, cutting: Cutting) -> Found:
    """Read a user's file of time ranges, or of whole clips and their classes. Idle time is left out."""
    if has_times(source):
        ranges = [each for each in read_annotations(source, cutting.fps) if each.label is not None]
        names = sorted({str(each.label) for each in ranges})
        found = _found(ranges, splits or split_classes(names), cutting)
    else:
        labels = {clip: label for clip, label in read_labels(source).items() if label is not None}
        names = sorted(set(labels.values()))
        found = Found(splits or split_classes(names), {})
        found.clips = {name: [clip for clip in labels if labels[clip] == name] for name in found.class_names()}
    if broken := [name for name in names if "\n" in name or "\r" in name]:
        raise UserError(f"{source}: the label {broken[0]!r} has a line break, which a list of classes cannot hold.")
    if not names:
        raise UserError(f"{source} marks only idle time, and no action.")
    return found


def find_recordings(source: Path, ranges: list[Range], splits: ClassLists, cutting: Cutting) -> Found:
    """Find the recordings that a benchmark's ranges name by their ids. A download may lack some."""
    # A folder of frames does not say at which rate it was extracted.
    videos = {path.stem: path for path in find_clips(source) if path.is_file()}
    present = [each._replace(video=videos[each.video.name]) for each in ranges if each.video.name in videos]
    if not present:
        example = ranges[0].video if ranges else "the annotated ones"
        raise UserError(f"Expected whole recordings named by their ids, such as {example}.mp4, but {describe(source)}.")
    found = _found(present, splits, cutting)
    found.expected = dict(Counter(str(each.label) for each in ranges))
    return found

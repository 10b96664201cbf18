"""Label videos, or find events in long and live video, from a few examples of each action, with no training."""

import argparse
import json
import math
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from sact_mm import cli
from sact_mm.errors import UserError
from sact_mm.utils.progress import say
from sact_mm.utils.tables import printable
from sact_mm.utils.terminal import check_standard_output, standard_output

SUFFIXES = {
    "json": (".json",),
    "csv": (".csv",),
    "report": (".html", ".htm"),
    "metrics": (".json",),
    "save": (".safetensors",),
}


def description(text: str) -> tuple[str, str]:
    name, _, words = text.partition("=")
    if not (name and words.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not CLASS=TEXT")
    return name, words


def threshold(text: str) -> tuple[str, float | None]:
    """Parse ``S`` or ``CLASS=S``. The word ``fitted`` in place of S takes back a saved threshold."""
    name, _, value = text.rpartition("=")
    with suppress(ValueError):
        if value == "fitted" or 0 <= float(value) <= 1:
            return name, None if value == "fitted" else float(value)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1, or CLASS= and such a number")


def file_or_dash(text: str) -> str:
    return "-" if text == "/dev/stdout" else text


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", help="a folder per class, a file of marked time ranges, or a saved classifier")
    parser.add_argument(
        "videos",
        nargs="*",
        metavar="VIDEO",
        help="files or folders, or a live source (-, camera:N, rtsp://, http://); with none, check the examples",
    )
    add = parser.add_argument_group("examples").add_argument
    add("--add", metavar="EXAMPLES", help="more examples, as a folder per class or marked time ranges")
    add("--background", action="append", metavar="CLASS", help="a class that means that nothing happens; repeatable")
    add("--describe", action="append", type=description, metavar="CLASS=TEXT", help="words for a class; repeatable")
    add("--complete", action="store_true", help="every action in the recordings is marked; with --add, in those added")
    add("--save", metavar="FILE.safetensors", help="save the classifier, to use without the examples")
    cli.add_group_pattern(parser)
    add = parser.add_argument_group("answers").add_argument
    add("--timeline", action="store_true", help="find and count events in long videos")
    add("--join", action="store_true", help="take the videos as consecutive files of one recording")
    add("--window", type=float, metavar="SECONDS", help="search with the classifier of clips, through such a window")
    add(
        "--min-score",
        action="append",
        type=threshold,
        metavar="[CLASS=]S",
        help="answer unknown or idle below S; 0 forces a label; repeatable, and saved (default: fitted)",
    )
    add("--fps", type=float, help="the rate of folders of frames (default: 25), and of Label Studio's frame numbers")
    add("--truth", metavar="PATH", help="score against a folder per class, a table of labels, or marked time ranges")
    add(
        "--overlap",
        type=float,
        default=0.5,
        metavar="SHARE",
        help="that a right event has with a true one (default: 0.5)",
    )
    add = parser.add_argument_group("outputs").add_argument
    add("--json", type=file_or_dash, metavar="FILE.json", help="write the predictions; - is standard output")
    add("--csv", type=file_or_dash, metavar="FILE.csv", help="write a row for each video or segment; also takes -")
    add("--report", metavar="FILE.html", help="write a page with frames, scores, events and mistakes")
    add("--vtt", metavar="DIR", help="write events as subtitles; for one video, also FILE.vtt")
    add("--metrics", type=file_or_dash, metavar="FILE.json", help="write the figures of --truth; also takes -")
    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="CONFIG", help="a config or its name (default: X-CLIP with optical flow)")
    add("--weights", metavar="CHECKPOINT", help="the model's checkpoint")
    add("--device", help="cpu, cuda or cuda:N (default: the GPU, if there is one)")
    args = parser.parse_intermixed_args()

    from sact_mm.video.live import is_live

    args.live = any(map(is_live, args.videos))
    if args.live and (len(args.videos) > 1 or args.truth):
        parser.error("a live source takes no other video and no --truth")
    args.timeline = args.timeline or args.live
    if not args.timeline and (args.vtt is not None or args.window is not None or args.join):
        parser.error("--vtt, --window and --join need --timeline")
    if args.metrics is not None and not args.truth:
        parser.error("--metrics needs --truth")
    for name, least in (("fps", 0.001), ("window", 0.01)):
        if (value := getattr(args, name)) is not None and not least <= value < math.inf:
            parser.error(f"--{name} takes a number from {least}")
    for name, suffixes in SUFFIXES.items():
        # A forgotten file name would otherwise make the next argument, a video, the file to overwrite.
        path = getattr(args, name)
        if path not in (None, "-") and Path(path).is_file() and Path(path).suffix.lower() not in suffixes:
            parser.error(f"--{name} would overwrite {path}, which is not a {suffixes[0]} file")
    return args


def tell(*lines: str, stream: Any = None) -> None:
    """Print lines, each but the first indented; by default on stderr."""
    say("\n  ".join(map(printable, lines)), stream or sys.stderr)


def open_classifier(args: argparse.Namespace) -> Any:
    from sact_mm import apis
    from sact_mm.datasets.annotations import is_annotation_file

    model = {"model": args.model, "weights": args.weights, "device": args.device, "show_progress": True}
    reading = {"group_pattern": args.group_pattern, "fps": args.fps}
    meaning = {"background": args.background, "descriptions": dict(args.describe or []), "complete": args.complete}
    if Path(args.examples).is_dir() or is_annotation_file(args.examples):
        classifier = apis.FewShotInferencer(**model).fit(args.examples, **reading, **({} if args.add else meaning))
        return classifier.add(args.add, **reading, **meaning) if args.add else classifier
    if args.complete and not args.add:
        raise UserError("--complete speaks of marked recordings. Give them as the examples, or with --add.")
    classifier = apis.load_classifier(args.examples, **model)
    return classifier.add(args.add or {}, **reading, **meaning) if args.add or any(meaning.values()) else classifier


def main() -> int:
    args = parse_args()
    for path in filter(None, (args.examples, args.add)):
        if not Path(path).exists():
            raise UserError(f"{path} does not exist. Give a folder per class, marked ranges or a saved classifier.")

    from sact_mm.classify.events.live import follow_live
    from sact_mm.classify.events.timeline import Timeline
    from sact_mm.classify.examples.check import describe_check
    from sact_mm.classify.inputs import list_clips
    from sact_mm.classify.outputs import accuracy, writers
    from sact_mm.classify.outputs.results import Results
    from sact_mm.classify.outputs.targets import Targets
    from sact_mm.classify.outputs.truth import Truth
    from sact_mm.video.live import LiveSource

    truth = Truth(args.truth, args.fps, args.overlap) if args.truth else None
    source = LiveSource(args.videos[0]) if args.live else None
    given = args.videos or (truth.videos if truth else [])
    videos = [source.name] if source else [name for name, _ in list_clips(given)]
    if truth:
        truth.check(videos, args.timeline)
    targets = Targets(args.json, args.csv, args.report, args.metrics, args.vtt, args.save)
    targets.check(videos, [args.add, args.truth, args.model, args.weights], args.examples)

    classifier = open_classifier(args)
    # The threshold for all actions comes first, so that those for single ones stand wherever they were written.
    for name, value in sorted(args.min_score or [], key=lambda each: bool(each[0])):
        classifier.min_score = classifier.thresholds({name: value}) if name else value
    classifier.window = args.window or classifier.window
    check = classifier.clips.check if videos and not args.timeline else classifier.check()
    if args.timeline:
        classifier.scorer()  # A live source is opened only once the model is ready for its frames.
    summary, *findings = describe_check(check)
    if not videos and "events" in check:
        findings[:0] = [
            f"{name}: F1 {row['f1']:.0f}% of {row['true']}" for name, row in check["events"]["per_class"].items()
        ]
    elif not videos:
        rows = check["per_class"].items()
        findings[:0] = [f"{name}: {row['accuracy']:.0f}% of {row['checked']}" for name, row in rows if row["checked"]]
    tell(summary, *findings, stream=sys.stderr if videos else sys.stdout)
    if args.save:
        classifier.save(args.save)

    # With files to write, the run goes on when nobody can read its lines.
    standard_output().needed = bool(targets.printed) or not targets.for_videos
    lines = sys.stderr if targets.printed else sys.stdout

    def show(text: str) -> None:
        say(text, lines)
        check_standard_output()

    if source:
        timeline = Timeline(classifier.scorer(), classifier.thresholds(), live=True)
        keep = bool(targets.for_videos)
        answers = follow_live(source, timeline, lambda event: show(json.dumps(event)), tell, keep)
    elif args.timeline:
        answers = classifier.segment_each(
            videos, fps=args.fps, join=args.join, sweep=bool(truth), pictures=bool(args.report)
        )
    else:
        answers = classifier.classify_each(videos, fps=args.fps) if videos else iter(())
    results = Results(classifier, videos, args.timeline, targets, truth, tell)
    try:
        with results.kept():
            for answer in answers:
                results.add(answer)
                if not source and (answer.prediction.get("segments") or "error" not in answer.prediction):
                    show(writers.describe_prediction(answer.prediction))
                if "error" in answer.prediction:
                    tell(f"error: {answer.prediction['error']}")
    except KeyboardInterrupt:
        tell(results.describe_stop())
        return 128 + (results.stopped_by or signal.SIGINT)
    if results.figures:
        tell(*accuracy.describe_figures(results.figures), stream=lines)
    return int(any("error" in prediction for prediction in results.predictions))


if __name__ == "__main__":
    cli.run(main)

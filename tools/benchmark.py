"""Measure speed and memory through the commands that users run, beside a baseline that works as the peers do."""

import argparse
import sys
import tempfile
from pathlib import Path

from sact_mm import cli

SECTIONS = ("startup", "loading", "train", "test", "heads", "scale", "classify", "accuracy", "cap")
# These need real clips, or download the default classifier's weights.
ON_REQUEST = ("recognition", "many-examples", "export", "int8", "recordings", "events", "events-speed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--videos",
        type=Path,
        help="a folder per class, 15 or more of 10 clips (default: drawn clips); for recordings, a folder per task",
    )
    parser.add_argument("--classes", type=Path, metavar="DIR", help="its class lists, as for prepare_data")
    cli.add_group_pattern(parser)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*SECTIONS, *ON_REQUEST],
        default=SECTIONS,
        help="sections to run; cap needs a GPU",
    )
    parser.add_argument(
        "--model", metavar="CONFIG", help="for recognition, recordings and events (default: that of classify)"
    )
    parser.add_argument("--repeats", type=cli.positive, default=3, help="timings for each median (default: 3)")
    parser.add_argument("--out", type=Path, default="work_dirs/benchmark.json", help="scratch files go beside it")
    args = parser.parse_args()

    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from benchmarks.measuring import Rows, hardware
    from benchmarks.sections import Sections
    from benchmarks.workbench import Workbench

    machine = hardware()
    print(", ".join(f"{key} {value}" for key, value in machine.items()), flush=True)
    rows = Rows(args.out, {"hardware": machine, "clips": "given" if args.videos else "drawn"})
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.out.resolve().parent) as scratch:
        sections = Sections(
            Workbench(Path(scratch), args.videos, args.classes, args.group_pattern),
            rows,
            bool(machine["gpu"]),
            args.repeats,
            model=args.model,
        )
        for name in args.only:
            if name != "cap" or machine["gpu"]:
                getattr(sections, name.replace("-", "_"))()
    print(f"\n{rows.table()}\n\nWrote {args.out}")


if __name__ == "__main__":
    cli.run(main)

"""Draw the learning curves of training runs in one figure, or their test accuracy over shots or ways."""

import argparse
from pathlib import Path

from sact_mm import cli


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="FOLDER", help="work directories, or folders to search")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="a .png or .pdf file")
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument("--over", choices=["shots", "ways"], help="draw the accuracy of the folders' test results")
    shown.add_argument("--keys", nargs="+", default=[], help="logged scalars, a panel each (default: loss accuracy)")
    args = parser.parse_args()

    from sact_mm.experiments.history import find_histories
    from sact_mm.experiments.paper import find_results
    from sact_mm.experiments.sweeps import accuracy_over
    from sact_mm.visualization.accuracy import draw_accuracy
    from sact_mm.visualization.canvas import check_figure
    from sact_mm.visualization.curves import draw_curves

    check_figure(args.out)
    if args.over:
        draw_accuracy(accuracy_over(find_results(args.runs), args.over), args.over, args.out)
    else:
        draw_curves(find_histories(args.runs), args.keys, args.out)
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    cli.run(main)
